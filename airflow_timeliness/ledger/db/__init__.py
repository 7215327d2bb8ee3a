"""Our tables, their migrations, and transactions."""
