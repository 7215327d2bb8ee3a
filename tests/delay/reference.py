"""Counts gaps by walking through time, with none of the product's code. Every time must be a whole minute."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

QUARTER = timedelta(minutes=15)


@dataclass(frozen=True)
class Calendar:
    """Hours begin and end on a quarter of an hour, as do all changes of the clocks."""

    zone: str
    is_open: object
    """Takes the wall clock's time."""
    counts_days: bool

    def wall(self, time):
        return time.astimezone(ZoneInfo(self.zone)).replace(tzinfo=None) if time.tzinfo else time

    def instants(self, time):
        """A repeated time has two."""
        if time.tzinfo:
            return [time]
        return [time.replace(tzinfo=ZoneInfo(self.zone), fold=fold).astimezone(UTC) for fold in (0, 1)]

    def length(self, start, end):
        if self.counts_days:
            return self.open_time(self.wall(start), self.wall(end))
        (first, second), ends = (self.instants(start) * 2)[:2], self.instants(end)
        is_same_hour = ends[0] != ends[-1] and abs(end - start) < timedelta(hours=1)
        return self.open_time(first if is_same_hour else second, ends[0])

    def open_time(self, start, end):
        total = timedelta(0)
        while start < end:
            quarter = start.replace(minute=start.minute // 15 * 15)
            until = min(quarter + QUARTER, end)
            total += (until - start) * self.is_open_in(quarter)
            start = until
        return total

    @cache  # noqa: B019
    def is_open_in(self, quarter):
        return self.is_open(self.wall(quarter))


def gaps(rows, limit, calendar, window=None, by_id=False, by_device=False):
    """The number of rows of (device, id, time) that count, and the gaps' lengths in seconds, longest first."""
    if window and rows[0][2].tzinfo is None:
        window = [calendar.wall(time) for time in window]
    series = defaultdict(list)
    for device, number, time in rows:
        if not window or window[0] <= time < window[1]:
            series[device if by_device else None].append((number if by_id else 0, time))
    steps = [window] if window and not series else []
    for each in series.values():
        times = [time for _, time in sorted(each)]
        steps += pairwise(times)
        steps += [(window[0], min(times)), (max(times), window[1])] if window else []
    lengths = [calendar.length(*step) for step in steps]
    long = [n.total_seconds() for n in lengths if n > limit or (n == limit and not series)]
    return sum(map(len, series.values())), sorted(long, reverse=True)
