"""``make demo``: a throwaway Airflow with the example DAGs."""
