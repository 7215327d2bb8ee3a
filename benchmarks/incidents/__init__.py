"""How often causes and warnings are right, in a simulated Airflow: ``python -m benchmarks.incidents``."""
