"""Uploads and workspaces. They are kept in the database, so they follow a run to any worker."""
