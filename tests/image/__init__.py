"""Builds the image with podman, and runs it as the compose file and the Kubernetes manifests do."""
