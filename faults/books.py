"""Compares what the ledger holds with what recorders were told and channels received.

Outages are worked out here from the times of the deliveries, not taken from the ledger's statuses.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from airflow.models.taskinstance import TaskInstance
from sqlalchemy import select

from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.deliveries.judge import request_digest
from faults.traffic import CHANNELS, INTERVAL, STATED

STORED_ONCE = "Every acknowledged delivery is stored once"
ONE_MISSED = "Every outage that a sweep saw has one `missed`, and none has two"
ONE_ARRIVED_LATE = "Every late delivery has one `arrived_late`"
REACHED = "Every alert reached its channels"
NO_FALSE_ALERT = "No source that delivered in time has an alert"


@dataclass(frozen=True)
class Finding:
    checked: int
    violations: list[str]


@dataclass(frozen=True)
class _Outage:
    source: str
    deadline: datetime
    ended_at: datetime | None

    def spans(self, start, end):
        return self.deadline < start and (self.ended_at is None or end < self.ended_at)


class Books:
    """Read them once everything has stopped."""

    def __init__(self, cluster, traffic):
        self._receipts = traffic.receipts
        with cluster.engine.connect() as db:
            name = tables.source.c.name.label("source")
            self._sources = db.execute(select(name, tables.source.c.first_seen_at)).all()
            self._deliveries = db.execute(select(tables.delivery, name).join_from(tables.delivery, tables.source)).all()
            self._alerts = db.execute(select(tables.alert, name).join_from(tables.alert, tables.source)).all()
            task = TaskInstance.__table__.c
            succeeded = select(task.dag_id, task.run_id, task.start_date, task.end_date).where(task.state == "success")
            tasks = db.execute(succeeded).all()
        self._recording_runs = [task.run_id for task in tasks if task.dag_id == "load"]
        self._sweeps = traffic.sweeps + [(t.start_date, t.end_date) for t in tasks if t.dag_id == "timeliness_monitor"]
        self._raised = Counter((alert.source, alert.deadline, alert.kind) for alert in self._alerts)
        texts = {
            "default": [post["text"] for post in cluster.webhook.posts],
            "mail": [message.get_body(("html",)).get_content() for message in cluster.mail.messages],
        }
        self._received = Counter((name, int(id_)) for name in CHANNELS for id_ in " ".join(texts[name]).split())

    def findings(self):
        outages = list(self._outages())
        return {
            STORED_ONCE: self._stored_once(),
            ONE_MISSED: self._one_missed(outages),
            ONE_ARRIVED_LATE: self._one_arrived_late(outages),
            REACHED: self._reached(),
            NO_FALSE_ALERT: self._no_false_alert(outages),
        }

    def repeated_messages(self):
        return sum(times - 1 for times in self._received.values())

    def _outages(self):
        """Before a source's first delivery, the interval counts from when its rule was first seen."""
        times = defaultdict(list)
        for delivery in self._deliveries:
            times[delivery.source].append(delivery.delivered_at)
        for source, first_seen_at in self._sources:
            if source in STATED:
                for last, following in pairwise([first_seen_at, *sorted(times[source]), None]):
                    if following is None or following > last + INTERVAL:
                        yield _Outage(source, last + INTERVAL, following)

    def _stored_once(self):
        stored = Counter((row.request_digest, row.delivered_at) for row in self._deliveries if not row.run_id)
        told = Counter((request_digest(id_), receipt.delivered_at) for id_, receipt in self._receipts.items())
        by_run = Counter(row.run_id for row in self._deliveries if row.run_id)
        violations = [f"the delivery at {at} was acknowledged but is not stored" for _, at in told - stored]
        violations += [f"the delivery at {at} is stored but no receipt names it" for _, at in stored - told]
        violations += [
            f"the run {run} has {by_run[run]} deliveries" for run in self._recording_runs if by_run[run] != 1
        ]
        violations += [] if self._recording_runs else ["no recorder task succeeded"]
        return Finding(len(told) + len(self._recording_runs), violations)

    def _one_missed(self, outages):
        violations, seen = [], 0
        for outage in outages:
            is_seen = any(outage.spans(*sweep) for sweep in self._sweeps)
            seen += is_seen
            if not is_seen <= (raised := self._raised[outage.source, outage.deadline, "missed"]) <= 1:
                violations.append(f"{outage.source} has {raised} for its deadline of {outage.deadline}")
        return Finding(seen, violations)

    def _one_arrived_late(self, outages):
        raised = {o: self._raised[o.source, o.deadline, "arrived_late"] for o in outages if o.ended_at}
        return Finding(len(raised), [f"{o.source} has {n} for {o.ended_at}" for o, n in raised.items() if n != 1])

    def _reached(self):
        wanted = [(channel, alert.id) for alert in self._alerts for channel in CHANNELS]
        lost = [f"alert {id_} never reached {channel}" for channel, id_ in wanted if not self._received[channel, id_]]
        return Finding(len(self._alerts), lost)

    def _no_false_alert(self, outages):
        real = {(outage.source, outage.deadline) for outage in outages}
        violations = [
            f"{alert.source} has a `{alert.kind}` for {alert.deadline}"
            for alert in self._alerts
            if (alert.source, alert.deadline) not in real or alert.raised_at <= alert.deadline
        ]
        return Finding(len(self._deliveries) - sum(bool(outage.ended_at) for outage in outages), violations)
