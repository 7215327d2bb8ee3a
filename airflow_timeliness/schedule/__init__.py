"""Rules, calendars, the learned model and judging. No Airflow, no database and no clock."""
