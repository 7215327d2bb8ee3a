"""The plugin's routes in the API server."""
