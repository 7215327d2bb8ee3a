"""Random rules and histories, in zones with every kind of daylight saving."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate

from hypothesis import strategies as st

ZONES = [
    "UTC",
    "Europe/Vienna",
    "Europe/Dublin",
    "America/New_York",
    "America/Santiago",
    "America/Nuuk",
    "America/Havana",
    "Africa/Casablanca",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Pacific/Kiritimati",
]
# Shortly before the clocks change somewhere, and before the holidays at the end of the year.
STARTS = [
    datetime(2026, month, day, tzinfo=UTC) for month, day in [(3, 6), (3, 27), (4, 3), (9, 4), (10, 23), (12, 22)]
]


def _rules(mode, **keys):
    return st.fixed_dictionaries({"mode": st.just(mode), "timezone": st.sampled_from(ZONES), **keys})


def _some(choices):
    return st.lists(st.sampled_from(choices), min_size=1, max_size=3)


_calendar_keys = {
    "holidays": st.sampled_from([None, "US", "DE-BY"]),
    "earliest": st.sampled_from([None, None, "16:00", "2 days before", "1 month before"]),
    "grace": st.sampled_from([None, None, "10 minutes", "5 hours", "2 days"]),
}
_time = st.sampled_from(["00:00", "00:30", "02:15", "06:00", "23:30", "12:00, 17:30"])
_cron = st.sampled_from(["0 * * * *", "*/20 * * * *", "30 2 * * *", "0 6,18 * * 1-5", "15,45 0,23 * * *", "0 9 L * *"])

calendar_rules = st.one_of(
    _rules("daily", time=_time, **_calendar_keys),
    _rules("weekly", time=_time, weekdays=_some(["mon", "wed", "fri", "sun"]), **_calendar_keys),
    _rules("monthly", time=_time, days=_some([1, 25, 29, 31, "last"]), **_calendar_keys),
    _rules("monthly", time=_time, business_days=_some([1, 3, 23, "last"]), **_calendar_keys),
    _rules("cron", cron=_cron, **_calendar_keys),
)
rules = st.one_of(
    calendar_rules,
    _rules("time_between", interval=st.sampled_from(["30 minutes", "1 day", "1 month"])),
    _rules("time_between", interval=st.just("90 minutes"), during=st.sampled_from(["mon-fri", "22:00-02:30"])),
    _rules("learned", holidays=_calendar_keys["holidays"]),
)

gaps = st.one_of(
    st.integers(1, 4 * 24).map(lambda quarters: timedelta(minutes=15 * quarters)),
    st.timedeltas(timedelta(seconds=1), timedelta(days=12)),
)


@st.composite
def histories(draw):
    return list(accumulate(draw(st.lists(gaps, min_size=2, max_size=20)), initial=draw(st.sampled_from(STARTS))))
