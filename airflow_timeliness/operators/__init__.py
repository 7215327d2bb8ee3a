"""What DAG authors put in their DAGs."""
