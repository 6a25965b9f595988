"""Models: litellm for every provider, and plain functions."""
