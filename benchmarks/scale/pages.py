"""The overview, next to the request with which Airflow's UI lists Variables."""

from datetime import UTC, datetime, timedelta

from airflow_timeliness.common.addresses import URL_PREFIX
from benchmarks.scale.fleet import FULL
from benchmarks.scale.measuring import Ratio, medians, timed


def overview(stage):
    client = stage.airflow(FULL).client("admin")

    def getter(path, **query):
        def get():
            assert client.get(path, params=query).raise_for_status().text.count(".table_") >= 50

        return timed(get)

    a_year_ago = datetime.now(UTC) - timedelta(days=365)
    present, past, variables = medians(
        getter(f"{URL_PREFIX}/"),
        getter(f"{URL_PREFIX}/", as_of=f"{a_year_ago:%Y-%m-%dT%H:%M:%SZ}"),
        getter("/api/v2/variables", limit=51, offset=0, order_by="-key"),
        rounds=100,
        warm_up=10,
    )
    yield Ratio("The overview's first page", present, "Airflow's list of Variables", variables, 1)
    yield Ratio("The overview as of a year ago", past, "the present view", present, 3)
