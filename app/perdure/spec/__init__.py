"""Typed definitions of agents and of the config file."""
