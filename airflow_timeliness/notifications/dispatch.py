"""Sends the waiting alerts, each channel on a thread of its own so that a dead one delays no other."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow_timeliness.common.sdk_internals import threads_may_read_connections
from airflow_timeliness.hooks.timeliness import TimelinessHook
from airflow_timeliness.notifications.channel import Channel, Notifier
from airflow_timeliness.notifications.sender import Sender


def dispatch(
    hook: TimelinessHook,
    monitor: str,
    channels: Mapping[str, Channel | Notifier],
    context: Mapping[str, Any],
    *,
    seconds: float,
) -> None:
    """Raises only if the service cannot be reached. A channel's failure is noted, and it is tried again later."""
    senders = [
        Sender(hook, monitor, name, channel if isinstance(channel, Channel) else Channel(channel), context)
        for name, channel in channels.items()
    ]
    if not senders:
        return
    at_once = len(senders) if threads_may_read_connections() else 1
    # Channels that have to take turns share the time, within reason.
    share = max(seconds * at_once / len(senders), seconds / 4)
    with ThreadPoolExecutor(at_once) as threads:
        for run in [threads.submit(sender.run, share) for sender in senders]:
            run.result()
