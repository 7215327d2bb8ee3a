"""Adds an exported history to a source, without repeating a row, an alert or an outage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from sqlalchemy import Table, func, select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import batches
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.sources.lock import (
    OUTAGE_KINDS,
    LockedSource,
    past_standing_row,
    rule_columns,
    stored_state,
)
from airflow_timeliness.ledger.transfer import entries
from airflow_timeliness.ledger.transfer.history_import import deliveries_where
from airflow_timeliness.ledger.transfer.past_deliveries import PastDelivery, not_yet_stored
from airflow_timeliness.rules.models import Rule
from airflow_timeliness.rules.parsing import parse_rule

_BATCH = 500
_RECORDER_LAG = timedelta(hours=1)


class HistoryMerge:
    def __init__(self, source: LockedSource) -> None:
        self._source = source
        self._db = source.tx.db
        # What an as-of view has shown of the time since then must stay as it is.
        past = tables.past_standing.c
        oldest = select(past.valid_from).where(past.source_id == source.id).order_by(past.valid_until).limit(1)
        first_seen_at: datetime = source.columns["first_seen_at"]
        self._watched_from: datetime = min(self._db.scalar(oldest) or first_seen_at, first_seen_at)
        # A history that was imported here from a task or a file tells of the same deliveries under other identities.
        self._last_stored_id = self._db.scalar(select(func.max(tables.delivery.c.id))) or 0
        self._rules: dict[int, entries.RuleVersion] = {}
        self._rule_ids: dict[int, int] = {}
        self._present: entries.PresentStanding | None = None
        self._deliveries: dict[str, dict[str, Any]] = {}
        self._standings: list[dict[str, Any]] = []
        self._open_alerts: list[tuple[int, str]] = []
        self._added: Counter[type] = Counter()

    def take(self, rows: Iterable[entries.HistoryRow]) -> Counter[type]:
        """Returns how many rows of each kind were new."""
        for row in rows:
            match row:
                case entries.RuleVersion():
                    self._rules[row.id] = row
                case entries.PresentStanding():
                    self._present = row
                    self._add_standing(row, self._watched_from)
                case entries.PastStanding():
                    self._add_standing(row, min(row.valid_until, self._watched_from))
                case entries.Delivery():
                    self._add_delivery(row)
                case entries.Alert():
                    self._add_alert(row)
            if len(self._deliveries) + len(self._standings) >= _BATCH:
                self._flush()
        self._flush()
        if self._present and self._added.total():
            self._carry_on_from(self._present)
        return self._added

    def _add_standing(self, standing: entries.PastStanding | entries.PresentStanding, until: datetime) -> None:
        if standing.valid_from < until:
            values = vars(standing) | {"rule_id": self._stored_rule(standing.rule_id)}
            self._standings.append(past_standing_row(self._source.id, values, until))
            self._source.columns["first_seen_at"] = min(self._source.columns["first_seen_at"], standing.valid_from)

    def _add_delivery(self, delivery: entries.Delivery) -> None:
        if delivery.delivered_at > self._source.now:
            raise LedgerError(f"A delivery lies in the future, at {delivery.delivered_at.isoformat()}.")
        known_from = delivery.recorded_at if delivery.recorded_at < self._watched_from else self._source.now
        row = vars(delivery) | {"source_id": self._source.id, "recorded_at": known_from}
        self._deliveries[delivery.request_digest] = row

    def _flush(self) -> None:
        self._insert(tables.delivery, self._new_deliveries(), entries.Delivery)
        self._insert(tables.past_standing, self._standings, entries.PastStanding)
        self._deliveries, self._standings = {}, []

    def _new_deliveries(self) -> list[dict[str, Any]]:
        delivery = tables.delivery.c
        of_source = delivery.source_id == self._source.id
        in_batch = delivery.request_digest.in_(self._deliveries)
        known = set(self._db.scalars(select(delivery.request_digest).where(of_source, in_batch)))
        offered = [
            PastDelivery(row["delivered_at"], dag_id=row["dag_id"], run_id=row["run_id"], request_digest=digest)
            for digest, row in self._deliveries.items()
            if digest not in known
        ]
        if not offered:
            return []
        offered.sort(key=attrgetter("at"))
        near = delivery.delivered_at.between(offered[0].at - _RECORDER_LAG, offered[-1].at + _RECORDER_LAG)
        imported = deliveries_where(
            self._source.tx, of_source, near, delivery.imported, ~in_batch, delivery.id <= self._last_stored_id
        )
        return [self._deliveries[str(new.request_digest)] for new in not_yet_stored(offered, imported)]

    def _insert(self, table: Table, rows: list[dict[str, Any]], kind: type) -> None:
        if rows:
            self._db.execute(table.insert(), rows)
            self._added[kind] += len(rows)

    def _add_alert(self, entry: entries.Alert) -> None:
        alert = tables.alert.c
        same = (alert.source_id == self._source.id, alert.raised_at == entry.raised_at, alert.kind == entry.kind)
        if self._db.scalar(select(alert.id).where(*same, alert.summary == entry.summary).limit(1)):
            return
        values = entry.model_dump(exclude={"messages"}) | {"rule_id": self._stored_rule(entry.rule_id)}
        alert_id = self._source.tx.insert(
            tables.alert, source_id=self._source.id, source_name=self._source.name, **values
        )
        self._insert(tables.message, [vars(sent) | {"alert_id": alert_id} for sent in entry.messages], entries.Message)
        self._added[entries.Alert] += 1
        if entry.closed_at is None:
            self._open_alerts.append((alert_id, entry.kind))

    def _rule(self, id_in_file: int) -> Rule:
        if id_in_file not in self._rules:
            raise LedgerError(f"Its history refers to rule {id_in_file}, which is not in it.")
        return parse_rule(self._rules[id_in_file].body)

    def _stored_rule(self, id_in_file: int) -> int:
        if id_in_file not in self._rule_ids:
            rule, version = self._rule(id_in_file), self._rules[id_in_file]
            columns = rule_columns(rule, has_variable=version.has_variable) | {"seen_at": version.seen_at}
            self._rule_ids[id_in_file] = self._source.tx.insert(tables.rule, source_id=self._source.id, **columns)
        return self._rule_ids[id_in_file]

    def _carry_on_from(self, theirs: entries.PresentStanding) -> None:
        """Take over their pending deadline and outage, unless deliveries here are newer than theirs."""
        source, own = self._source, self._source.state
        has_own_outage = source.columns["missed_at"] is not None
        is_behind = own.last_delivered_at and own.last_delivered_at > (theirs.last_delivered_at or self._watched_from)
        if is_behind:
            source.state = own.afresh(source.history, source.skips, source.now)
        else:
            try:
                state = stored_state(self._rule(theirs.rule_id), vars(theirs))
            except (KeyError, TypeError) as error:
                raise LedgerError(f"Its standing is damaged ({error!r}).") from None
            source.state = state.under(own.rule, source.history, source.skips, source.now).skipping(source.skips)
            source.columns |= theirs.model_dump(include={"outcomes", "last_dag_id"})
            if not has_own_outage:
                source.columns |= theirs.model_dump(include={"missed_at", "remind_at"})
        outage_goes_on = source.columns["missed_at"] and not has_own_outage
        ended = [id_ for id_, kind in self._open_alerts if not (outage_goes_on and kind in OUTAGE_KINDS)]
        for batch in batches(ended):
            self._db.execute(tables.alert.update().where(tables.alert.c.id.in_(batch)).values(closed_at=source.now))
