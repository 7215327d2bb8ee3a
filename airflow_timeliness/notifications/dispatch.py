"""Sends the waiting alerts, each channel on a thread of its own so that a dead one delays no other."""

from __future__ import annotations

import copy
import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Thread
from typing import Any
from uuid import uuid4

from airflow.sdk import BaseNotifier

from airflow_timeliness.common.sdk_internals import runs_in_process, without_secrets
from airflow_timeliness.hooks.timeliness import TimelinessHook
from airflow_timeliness.notifications.default_messages import fill_in
from airflow_timeliness.notifications.metrics import note_sent
from airflow_timeliness.notifications.notices import Notice, notices
from airflow_timeliness.notifications.supervisor_turns import take_turns_with_the_supervisor
from airflow_timeliness.protocol import Lease, Settle

log = logging.getLogger(__name__)


def dispatch(
    hook: TimelinessHook,
    monitor: str,
    channels: Mapping[str, Callable[[Any], None]],
    context: Mapping[str, Any],
    *,
    seconds: float,
) -> None:
    """Raises only if the service cannot be reached. A channel's failure is noted, and it is tried again later."""
    stop_at = time.monotonic() + seconds
    senders = [
        _Sender(hook, Lease(monitor=monitor, channel=name, token=uuid4().hex), notifier, context, stop_at)
        for name, notifier in channels.items()
    ]
    if runs_in_process():
        # There, a notifier that reads its Connection swaps a global of Airflow's, which threads would tread on.
        for sender in senders:
            sender.run()
    else:
        take_turns_with_the_supervisor()
        # Daemon threads, because one that hangs must not keep the task from ending.
        threads = [Thread(target=sender.run, daemon=True) for sender in senders]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(stop_at - time.monotonic(), 0))
    for sender in senders:
        sender.give_up(f"No answer within {seconds:.0f} seconds")
    if crashes := [sender.crash for sender in senders if sender.crash]:
        raise crashes[0]


@dataclass
class _Sender:
    hook: TimelinessHook
    lease: Lease
    notifier: Callable[[Any], None]
    context: Mapping[str, Any]
    stop_at: float
    unsettled: list[Notice] = field(default_factory=list)
    crash: Exception | None = None

    def run(self) -> None:
        try:
            while self._send_a_lease() and time.monotonic() < self.stop_at:
                pass
        except Exception as error:
            self.unsettled, self.crash = [], error

    def _send_a_lease(self) -> bool:
        """Returns whether it is worth asking for more."""
        leased = notices(self.hook.lease(self.lease))
        self.unsettled = leased
        all_sent = True
        for position, notice in enumerate(leased):
            error = self._send(notice)
            self.unsettled = leased[position + 1 :]
            self._settle(notice.message_ids, error)
            all_sent &= error is None
            if time.monotonic() > self.stop_at:
                return False
        return bool(leased) and all_sent

    def _send(self, notice: Notice) -> str | None:
        try:
            notifier = self.notifier
            if isinstance(notifier, BaseNotifier):
                # A notifier renders its templates in place, so the next alert would get this one's text.
                notifier = copy.deepcopy(notifier)
                fill_in(notifier, notice)
            notifier({**self.context, "alert": notice})
        except Exception as error:
            log.exception("Could not send to %s, and will try again: %s", self.lease.channel, notice.summary)
            return _shareable(error)
        log.info("Sent to %s: %s", self.lease.channel, notice.summary)
        note_sent(notice)
        return None

    def give_up(self, why: str) -> None:
        if message_ids := [message_id for notice in self.unsettled for message_id in notice.message_ids]:
            log.warning("%s from %s. Its alerts will be tried again.", why, self.lease.channel)
            self._settle(message_ids, why)

    def _settle(self, message_ids: list[int], error: str | None) -> None:
        request = Settle(token=self.lease.token, channel=self.lease.channel, message_ids=message_ids, error=error)
        self.hook.settle(request)


def _shareable(error: Exception) -> str:
    """Every viewer of the UI can read it, and a webhook's URL is its password."""
    text = without_secrets(f"{type(error).__name__}: {error}")
    return re.sub(r"(?:\b\w+://|(?<=url: ))\S+", "<address>", " ".join(text.split()), flags=re.IGNORECASE)[:500]
