"""The HTTP API: `server.serve` runs it, `app.create_app` builds it, and `routes/` holds a file for each feature."""
