"""The tasks' way to the service."""
