"""Agents inside your own program: the same engine and tables as the service, with no server."""
