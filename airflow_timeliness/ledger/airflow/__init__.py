"""All that is read of Airflow itself: runs, assets, Variables, secrets and the tasks' token."""
