"""What a rule can say, and how its text is read. No Airflow, no database, no clock."""
