import pytest

from airflow_timeliness.web.app import create_app
from tests.lineage.conftest import with_erp
from tests.support.pipelines import Pipelines
from tests.web.conftest import logged_in

HELD_UP = "raw.erp is late: erp_extract.pull failed at 02:34 UTC"


@pytest.fixture(autouse=True)
def failed_extract(local_world):
    with_erp(Pipelines(local_world)).run("erp_extract", "5 02:00", pull=("failed", 34))
    local_world.sweep("5 04:01")


def test_status_shows_the_risk_the_arrival_and_the_cause(timeliness):
    [row] = timeliness("status", "dashboard", "-o", "json").json
    assert (row["at_risk"], row["eta"], row["cause"]["text"]) == (True, "2026-01-06T03:05:00+00:00", HELD_UP)
    table = timeliness("status", "dashboard")
    assert (HELD_UP in table.out, "/tasks/pull" in table.err) == (True, True)
    [row] = timeliness("status", "dashboard", "--as-of", "2026-01-05T03:00Z", "-o", "json").json
    assert (row["at_risk"], row["cause"]) == (False, None)


def test_rest_has_the_risks_and_the_incidents():
    client = logged_in(create_app())
    sources = {row["source"]: row for row in client.get("/api/v1/sources").json()["sources"]}
    assert (sources["dashboard"]["at_risk"], sources["dashboard"]["cause"]["text"]) == (True, HELD_UP)
    [listed] = client.get("/api/v1/incidents", params={"open": True}).json()["incidents"]
    assert (listed["id"], listed["out"], listed["holds_up"]) == (sources["raw.erp"]["incident_id"], 1, 2)
    members = client.get(f"/api/v1/incidents/{listed['id']}").json()["members"]
    assert [(member["source"], member["is_out"]) for member in members] == [("raw.erp", True)]
    assert client.get("/api/v1/incidents", params={"open": False}).json() == {"incidents": []}
    assert client.get(f"/api/v1/incidents/{listed['id'] + 1}").status_code == 404
