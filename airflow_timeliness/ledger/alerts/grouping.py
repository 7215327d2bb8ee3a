"""The stage between alerts and messages: which waiting alerts go out, and which of them as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_timeliness.ledger.alerts.messages import Omission
from airflow_timeliness.ledger.db.transactions import AnyRow, Transaction
from airflow_timeliness.protocol import Lease


@dataclass
class Bundle:
    """Rows of the outbox that go out as one message."""

    told: list[AnyRow]
    """What the message says, oldest first."""
    covered: list[AnyRow] = field(default_factory=list)
    """What needs no words of its own once this message is sent."""

    @property
    def rows(self) -> list[AnyRow]:
        return self.told + self.covered

    @property
    def subjects(self) -> set[str]:
        return {subject for row in self.rows for subject in subjects_of(row)}


def subjects_of(row: AnyRow) -> list[str]:
    """Messages that share a subject keep their order."""
    return [f"source {row.source_name}"]


def bundled(tx: Transaction, rows: Sequence[AnyRow], request: Lease) -> tuple[list[Bundle], dict[int, Omission]]:
    """The messages to send, oldest first, and by id the rows that need none."""
    by_alert: dict[int, Bundle] = {}
    omitted = {}
    for row in rows:
        if request.kinds is not None and row.kind not in request.kinds:
            omitted[row.message_id] = Omission.UNWANTED
        elif row.id in by_alert:
            by_alert[row.id].covered.append(row)
        else:
            by_alert[row.id] = Bundle([row])
    return list(by_alert.values()), omitted
