"""Whose a source is in an Airflow with teams: the team of its rule's Variable."""

from __future__ import annotations

from airflow.models.team import Team
from airflow.models.variable import Variable
from sqlalchemy import select, update

from airflow_timeliness.common.names import VARIABLE_PREFIX, variable_key
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads


@reads
def team_names(tx: Transaction) -> list[str]:
    return sorted(tx.db.scalars(select(Team.name)))


@reads
def teams_by_source(tx: Transaction) -> dict[str, str]:
    """Only the sources that have a team."""
    ours = Variable.key.startswith(VARIABLE_PREFIX, autoescape=True)
    rows = tx.db.execute(select(Variable.key, Variable.team_name).where(ours, Variable.team_name.is_not(None)))
    return {key.removeprefix(VARIABLE_PREFIX): str(team) for key, team in rows}


def assign(tx: Transaction, source: str, team: str) -> None:
    tx.db.execute(update(Variable).where(Variable.key == variable_key(source)).values(team_name=team))


@reads
def source_of_alert(tx: Transaction, alert_id: int) -> str | None:
    query = select(tables.source.c.name).join_from(tables.alert, tables.source)
    name: str | None = tx.db.scalar(query.where(tables.alert.c.id == alert_id))
    return name


@reads
def source_of_skip(tx: Transaction, skip_id: int) -> str | None:
    query = select(tables.source.c.name).join_from(tables.skip, tables.source)
    name: str | None = tx.db.scalar(query.where(tables.skip.c.id == skip_id))
    return name
