"""The results of the delay counts that name a source, and the alerts of those that fail."""
