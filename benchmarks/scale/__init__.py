"""What Timeliness costs with 10,000 sources and three years of history, as ratios to a baseline in the same run."""

# Gives this process an Airflow home of its own before anything imports Airflow.
import tests.conftest  # noqa: F401
