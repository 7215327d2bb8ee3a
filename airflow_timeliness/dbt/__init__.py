"""Reads what dbt writes. dbt itself is never imported, so it may live in an environment of its own."""
