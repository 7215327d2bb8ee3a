"""The states of a message: one alert on its way to one channel."""

from __future__ import annotations

from datetime import timedelta
from enum import StrEnum

from sqlalchemy import exists, func

from airflow_timeliness.ledger.db import tables

LEASE = timedelta(seconds=100)
LONGEST_PAUSE = timedelta(minutes=5)
LONGEST_PAUSE_IF_SET_ASIDE = timedelta(hours=1)
MOST_REFUSALS = 3

_message = tables.message.c
IS_WAITING = _message.sent_at.is_(None)
HAS_WAITING_MESSAGE = exists().where(_message.alert_id == tables.alert.c.id, IS_WAITING)
"""A condition on alerts."""
IS_SET_ASIDE = IS_WAITING & (func.coalesce(_message.refusals, 0) >= MOST_REFUSALS)
"""The channel takes other messages but not this one, so nothing waits for it any more."""


class Omission(StrEnum):
    """Why a message left the outbox unsent."""

    GROUPED = "grouped"
    UNWANTED = "unwanted"
    DISCARDED = "discarded"
