"""A source's lock and state, and what changes them: rules, skips and deletion."""
