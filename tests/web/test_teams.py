"""An Airflow with teams, whose auth manager grants an Op the Variables of their team alone, as Keycloak's does."""

import pytest
from airflow.api_fastapi.app import create_auth_manager
from airflow.models.team import Team
from airflow.models.variable import Variable
from sqlalchemy import select

from airflow_timeliness.ledger.sources.skips import skip_source
from tests.support.world import DAILY
from tests.web.reading import fields_of, soup_of

VARIABLES = Variable.__table__


@pytest.fixture
def estate(local_world, op, monkeypatch):
    """Three overdue sources: one of the Op's team, one of another, and one of none."""
    world = local_world
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "True")
    monkeypatch.setattr(
        create_auth_manager(), "is_authorized_variable", lambda details, **_: details.team_name == "shop"
    )
    for name in ("orders", "ledger", "rates"):
        world.watch(DAILY | {"tags": ["daily"]}, source=name)
    with world.engine.begin() as db:
        db.execute(Team.__table__.insert(), [{"name": "finance"}, {"name": "shop"}])
        for name, team in [("orders", "shop"), ("ledger", "finance")]:
            db.execute(VARIABLES.update().where(VARIABLES.c.key == f"timeliness__{name}").values(team_name=team))
    world.sweep("5 07:00")
    yield world
    with world.engine.begin() as db:
        db.execute(VARIABLES.delete())
        db.execute(Team.__table__.delete())


def team_of(world, name):
    with world.engine.connect() as db:
        return db.scalar(select(VARIABLES.c.team_name).where(VARIABLES.c.key == f"timeliness__{name}"))


@pytest.mark.parametrize(("name", "is_theirs"), [("orders", True), ("ledger", False), ("rates", False)])
def test_an_op_changes_the_sources_of_their_team_alone(op, estate, name, is_theirs):
    alert = estate.alerts(name)[0].id
    skip = skip_source(
        estate.ledger, name, by="ada", start=estate.now.replace(day=20), end=estate.now.replace(day=22)
    ).id
    form = fields_of(op.get("rule", params={"name": name})) | {"action": "save", "time": "08:00"}
    answers = [
        op.post("acknowledge", params={"id": alert}),
        op.post(f"api/v1/alerts/{alert}/acknowledgement"),
        op.post("cancel-skip", params={"id": skip}),
        op.delete(f"api/v1/skips/{skip}"),
        op.post("api/v1/skips", json={"source": name}),
        op.post("api/v1/deliveries", json={"source": name}),
        op.post("rule", params={"name": name}, data=form),
        op.put("api/v1/rule/enabled", params={"source": name}, json={"enabled": False}),
        op.post("switch", params={"name": name}, data={"enabled": "true"}),
    ]
    assert [answer.is_success if is_theirs else answer.status_code == 403 for answer in answers] == [True] * 9
    assert team_of(estate, "orders") == "shop"


def test_buttons_and_a_tags_skip_reach_no_other_team(op, estate):
    buttons = soup_of(op.get("")).select("#sources [aria-label^=Skip]")
    assert [button["aria-label"] for button in buttons] == ["Skip orders"]
    refusal = op.post("api/v1/skips", json={"tag": "daily"})
    assert (refusal.status_code, "the team finance" in refusal.text) == (403, True)
    assert estate.standing().overdue


def test_a_new_source_joins_the_team_of_its_author(op, estate):
    form = fields_of(op.get("rule")) | {"action": "save"}
    op.post("rule", data=form | {"name": "returns"}).raise_for_status()
    assert op.put("api/v1/rule?source=rates", json={"rule": DAILY, "version": "none"}).status_code == 409
    assert (team_of(estate, "returns"), team_of(estate, "rates")) == ("shop", None)
