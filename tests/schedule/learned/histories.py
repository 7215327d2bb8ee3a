"""Made-up histories, and a short way to run the learner over them."""

import random
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.learned import Experience, Learner
from airflow_timeliness.schedule.terms import Arrival

MONDAY = date(2024, 1, 1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
DAILY_FLOOR = DAY / 10


def at(text):
    """A moment in UTC, unless the text has an offset."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def days(count, where=lambda day: True, start=MONDAY):
    return [day for day in (start + n * DAY for n in range(count)) if where(day)]


def on(dates, clock="06:00", zone="UTC"):
    return [datetime.combine(day, time.fromisoformat(clock), ZoneInfo(zone)).astimezone(UTC) for day in dates]


def every(step, dates, first="00:00", last="23:59", zone="UTC"):
    """On each date, from the first local time to the last."""
    ends = zip(on(dates, first, zone), on(dates, last, zone), strict=True)
    return [start + n * step for start, end in ends for n in range((end - start) // step + 1)]


def scattered(moments, hours, seed=1):
    noise = random.Random(seed)
    return [moment + timedelta(seconds=round(noise.gauss(0, hours * 3600))) for moment in moments]


def is_weekday(day):
    return day.weekday() < 5


def learner(zone="UTC", holidays=(), **keys):
    days_off = {"holidays": sorted(holidays)} if holidays else {}
    return Learner(parse_rule({"mode": "learned", "timezone": zone, **days_off, **keys}))


class Source:
    """Keeps the experience after the deliveries so far, and what was due after each."""

    def __init__(self, moments=(), **keys):
        self.learner = learner(**keys)
        self.experience = Experience()
        self.steps = []
        for moment in moments:
            self.deliver(moment)

    def deliver(self, moment, run=None, after_break=False):
        self.experience = self.learner.observe(self.experience, Arrival(moment, run), after_break=after_break)
        self.steps.append((moment, self.learner.expect(self.experience)))
        return self.due

    @property
    def due(self):
        return self.steps[-1][1]

    def after(self, moment):
        return self.learner.expect_after(self.experience, moment)

    def upcoming(self, count):
        dues = [self.due]
        while len(dues) < count:
            dues.append(self.learner.expect_after(self.experience, dues[-1].expected_at, dues[-1]))
        return dues

    def delayed_from(self, start):
        return [moment for moment in self.delayed() if moment >= start]

    def delayed(self, since=0):
        return [moment for (_, due), (moment, _) in pairwise(self.steps[since:]) if moment > due.deadline]

    def mispredicted(self, since, by=timedelta(0)):
        pairs = pairwise(self.steps[since:])
        return [(moment, due) for (_, due), (moment, _) in pairs if abs(moment - due.expected_at) > by]
