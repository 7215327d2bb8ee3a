"""What a notifier's templates see as ``alert``: one alert, or a digest of many."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from airflow_timeliness.common.times import moment_text
from airflow_timeliness.protocol import AlertKind, Leased, LeasedAlert

MOST_SINGLE_MESSAGES = 10
_LISTED_IN_TEXT = 25
_KIND_WORDS = {
    AlertKind.MISSED: "missed",
    AlertKind.STILL_MISSING: "still missing",
    AlertKind.ARRIVED_LATE: "arrived late",
    AlertKind.INVALID_RULE: "with an invalid rule",
}


@dataclass(frozen=True)
class Notice:
    id: int | str
    source: str
    kind: str
    deadline: datetime | None
    summary: str
    url: str
    airflow: str
    message_ids: list[int]
    facts: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    last_delivered_at: datetime | None = None
    owner: str | None = None
    tags: list[str] = field(default_factory=list)
    description: str | None = None
    alerts: list[Notice] = field(default_factory=list)
    """Those of a digest."""

    @property
    def lines(self) -> list[str]:
        """All but the summary and the link."""
        listed = [f"- {alert.summary}" for alert in self.alerts[:_LISTED_IN_TEXT]]
        listed += [f"... and {len(self.alerts) - len(listed):,} more"] if len(self.alerts) > len(listed) else []
        return [*self.notes, *listed, *(f"{label}: {value}" for label, value in self.facts)]

    @property
    def text(self) -> str:
        """The whole message as plain text."""
        return "\n".join([self.summary, *self.lines, self.url])


def notices(leased: Leased) -> list[Notice]:
    singles = [_single(alert, leased.airflow) for alert in leased.alerts]
    return singles if len(singles) <= MOST_SINGLE_MESSAGES else [_digest(singles, leased)]


def _single(alert: LeasedAlert, airflow: str) -> Notice:
    zone = ZoneInfo(alert.timezone)
    facts = {
        "Rule": alert.rule,
        "Last delivery": moment_text(alert.last_delivered_at, zone) if alert.last_delivered_at else "none yet",
        "Recording DAG": alert.dag_id and f"{alert.dag_id} ({'PAUSED' if alert.dag_is_paused else 'not paused'})",
        "Owner": alert.owner,
        "About": alert.description,
        "Airflow": airflow,
        "Alert id": str(alert.id),
    }
    return Notice(
        **alert.model_dump(include=set(Notice.__dataclass_fields__)),
        airflow=airflow,
        notes=[note for note in (alert.detail, alert.rerouted) if note],
        facts=[(label, value) for label, value in facts.items() if value],
    )


def _digest(alerts: list[Notice], leased: Leased) -> Notice:
    kinds = Counter(alert.kind for alert in leased.alerts)
    counts = ", ".join(f"{kinds[kind]:,} {words}" for kind, words in _KIND_WORDS.items() if kinds[kind])
    digest_id = f"{alerts[0].id}-{alerts[-1].id}"
    paused = sorted({alert.dag_id for alert in leased.alerts if alert.dag_id and alert.dag_is_paused})
    facts = [("Paused recording DAGs", ", ".join(paused[:10]))] if paused else []
    return Notice(
        id=digest_id,
        source=f"{len({alert.source for alert in alerts}):,} sources",
        kind="digest",
        deadline=min((alert.deadline for alert in alerts if alert.deadline), default=None),
        summary=f"{len(alerts):,} alerts: {counts}",
        url=leased.overview_url,
        airflow=leased.airflow,
        message_ids=[message_id for alert in alerts for message_id in alert.message_ids],
        facts=[*facts, ("Airflow", leased.airflow), ("Alert ids", digest_id)],
        notes=list(dict.fromkeys(alert.rerouted for alert in leased.alerts if alert.rerouted))[:10],
        alerts=alerts,
    )
