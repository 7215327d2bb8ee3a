"""Time for slow channels that passes only while the monitor waits for one, however busy the machine is."""

from threading import Event, Thread, current_thread

import pytest

from airflow_timeliness.notifications import sender


class ChannelClock:
    def __init__(self):
        self._now = 0
        self._sleepers = {}

    def monotonic(self):
        return self._now

    def sleep(self, seconds):
        """For a channel to call."""
        woken = Event()
        self._sleepers[current_thread()] = (self._now + seconds, woken)
        woken.wait()

    def wait_for(self, thread, seconds):
        until = self._now + max(seconds, 0)
        while thread.is_alive():
            if thread in self._sleepers:
                wakes_at, woken = self._sleepers[thread]
                if wakes_at > until:
                    self._now = until
                    return
                self._now = max(self._now, wakes_at)
                del self._sleepers[thread]
                woken.set()
            Thread.join(thread, 0.001)

    def wake_all(self):
        for _, woken in self._sleepers.values():
            woken.set()


@pytest.fixture
def channel_clock(monkeypatch):
    clock = ChannelClock()
    monkeypatch.setattr(sender, "time", clock)
    monkeypatch.setattr(sender._Attempt, "join", lambda attempt, seconds: clock.wait_for(attempt, seconds))
    yield clock
    clock.wake_all()
