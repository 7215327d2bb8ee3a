"""Records and sweeps on a real Airflow while its parts fail, and then checks the books."""

# Gives this process an Airflow home of its own before anything imports Airflow.
import tests.conftest  # noqa: F401
