"""What watching a whole Airflow costs: 2,000 DAGs, 10,000 assets and 90 days of runs on PostgreSQL."""

# Gives this process an Airflow home of its own before anything imports Airflow.
import tests.conftest  # noqa: F401
