"""Adds an exported history to a source, without repeating a row, an alert or an outage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import Table, select

from airflow_timeliness.ledger import tables
from airflow_timeliness.ledger.errors import LedgerError
from airflow_timeliness.ledger.source import OUTAGE_KINDS, Source, past_standing_row, rule_columns, stored_watch
from airflow_timeliness.ledger.store import batches
from airflow_timeliness.ledger.transfer import entries
from airflow_timeliness.schedule.parsing import parse_rule
from airflow_timeliness.schedule.rules import Rule

_BATCH = 500


class HistoryMerge:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._db = source.tx.db
        # What an as-of view has shown of the time since then must stay as it is.
        self._watched_from: datetime = source.columns["first_seen_at"]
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
        digest = tables.delivery.c.request_digest
        if self._deliveries:
            known = select(digest).where(tables.delivery.c.source_id == self._source.id, digest.in_(self._deliveries))
            for repeated in self._db.scalars(known).all():
                del self._deliveries[repeated]
        self._insert(tables.delivery, list(self._deliveries.values()), entries.Delivery)
        self._insert(tables.past_standing, self._standings, entries.PastStanding)
        self._deliveries, self._standings = {}, []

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
        alert_id = self._source.tx.insert(tables.alert, source_id=self._source.id, **values)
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
        source, own = self._source, self._source.watch
        has_own_outage = source.columns["missed_at"] is not None
        is_behind = own.last_delivered_at and own.last_delivered_at > (theirs.last_delivered_at or self._watched_from)
        if is_behind:
            source.watch = own.afresh(source.history, source.skips, source.now)
        else:
            try:
                watch = stored_watch(self._rule(theirs.rule_id), vars(theirs))
            except (KeyError, TypeError) as error:
                raise LedgerError(f"Its standing is damaged ({error!r}).") from None
            source.watch = watch.under(own.rule, source.history, source.skips, source.now).skipping(source.skips)
            source.columns |= theirs.model_dump(include={"outcomes", "last_dag_id"})
            if not has_own_outage:
                source.columns |= theirs.model_dump(include={"missed_at", "remind_at"})
        outage_goes_on = source.columns["missed_at"] and not has_own_outage
        ended = [id_ for id_, kind in self._open_alerts if not (outage_goes_on and kind in OUTAGE_KINDS)]
        for batch in batches(ended):
            self._db.execute(tables.alert.update().where(tables.alert.c.id.in_(batch)).values(closed_at=source.now))
