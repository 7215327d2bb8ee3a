"""The state machine, one schedule per mode, and backtests. No Airflow, no database and no clock."""
