"""What the state machine has to tell. The ledger stores these, and raises their alerts."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from airflow_timeliness.schedule.outage import Ending, Outage


@dataclass(frozen=True)
class Missed:
    outage: Outage
    at: datetime


@dataclass(frozen=True)
class Reminder:
    outage: Outage
    at: datetime


@dataclass(frozen=True)
class Escalated:
    outage: Outage
    at: datetime
    notify: tuple[str, ...]


@dataclass(frozen=True)
class OutageEnded:
    outage: Outage
    at: datetime
    ending: Ending


Event = Missed | Reminder | Escalated | OutageEnded
