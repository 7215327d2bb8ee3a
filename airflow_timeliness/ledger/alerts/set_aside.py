"""What people can do about a message that cannot be sent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from airflow_timeliness.common.text import quoted
from airflow_timeliness.ledger.airflow.audit_log import audit
from airflow_timeliness.ledger.alerts.messages import IS_SET_ASIDE, IS_WAITING, Omission
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, batches, reads, writes
from airflow_timeliness.ledger.errors import NotFound
from airflow_timeliness.ledger.sources.visibility import shown

_message = tables.message.c
_alert = tables.alert.c


class Failing(NamedTuple):
    message_id: int
    alert_id: int
    source: str
    channel: str


@reads
def failing_messages(tx: Transaction, alert_id: int | None, channel: str | None = None) -> list[Failing]:
    """Those of one alert or, without one, all that are set aside."""
    which = IS_SET_ASIDE if alert_id is None else (_alert.id == alert_id) & IS_WAITING & _message.error.is_not(None)
    query = select(_message.id, _alert.id, _alert.source_name, _message.channel).join_from(tables.message, tables.alert)
    rows = tx.db.execute(query.where(which, shown(tx, _alert.source_name)).order_by(_message.id))
    found = [Failing(*row) for row in rows if channel is None or row.channel.casefold() == channel.casefold()]
    if alert_id is not None and not found:
        where = "" if channel is None else f" for the channel {quoted(channel)}"
        raise NotFound(f"Alert {alert_id} has no failing message{where}.")
    return found


@writes
def retry(tx: Transaction, messages: Sequence[Failing], *, by: str) -> None:
    """The monitor's next run tries them."""
    _change(tx, messages, "messages_retried", by, send_after=tx.now())


@writes
def discard(tx: Transaction, messages: Sequence[Failing], *, by: str) -> None:
    """They are never sent. Their alerts stay."""
    _change(tx, messages, "messages_discarded", by, sent_at=tx.now(), omitted=Omission.DISCARDED.value)


def _change(tx: Transaction, messages: Sequence[Failing], event: str, by: str, **values: object) -> None:
    for batch in batches([message.message_id for message in messages]):
        tx.db.execute(tables.message.update().where(_message.id.in_(batch), IS_WAITING).values(values))
    if messages:
        audit(tx, event, by, alerts=sorted({message.alert_id for message in messages}))


ACTIONS = {"retry": retry, "discard": discard}
