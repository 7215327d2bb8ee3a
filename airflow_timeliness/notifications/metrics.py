"""The monitor's readings, for Airflow's own statistics. A task sends them, as the API server of 3.2 sets none up."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from airflow.sdk.observability.stats import Stats

from airflow_timeliness.notifications.notices import Notice
from airflow_timeliness.protocol import AlertKind, SweepReport


def measure_sweep(report: SweepReport, took: timedelta) -> None:
    Stats.timing("timeliness.sweep_duration", took)
    Stats.gauge("timeliness.overdue_sources", report.overdue)
    Stats.gauge("timeliness.unsent_alerts", report.unsent)


def measure_message(notice: Notice) -> None:
    """One reading for a message that tells of a missed deadline. For a digest, that is its oldest."""
    alerts = notice.alerts or [notice]
    if missed := [alert.deadline for alert in alerts if alert.kind == AlertKind.MISSED and alert.deadline]:
        Stats.timing("timeliness.deadline_to_message", datetime.now(UTC) - min(missed))
