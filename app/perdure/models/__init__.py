"""Models: providers' models, called directly or through litellm, and plain functions."""
