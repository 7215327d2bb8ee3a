# Worked cases. Each delivery is: when it came, its status, and the deadline after it.
- case: "on the deadline is In Time, a second later is Delayed"
  rule: {"mode": "daily", "time": "06:00", "timezone": "Europe/Vienna"}
  deliveries:
    - ["2026-01-05T05:00+01:00", "In Time", "2026-01-06T06:00+01:00"]
    - ["2026-01-06T06:00+01:00", "In Time", "2026-01-07T06:00+01:00"]
    - ["2026-01-07T06:00:01+01:00", "Delayed", "2026-01-08T06:00+01:00"]
- case: "repeats and a backfill never run the deadline ahead"
  rule: {"mode": "daily", "time": "06:00"}
  deliveries:
    - ["2026-01-05T05:00Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-05T05:10Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-05T08:00Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-05T08:01Z", "In Time", "2026-01-06T06:00Z"]
- case: "the evening before counts for an early deadline"
  rule: {"mode": "daily", "time": "02:00"}
  deliveries:
    - ["2026-01-05T23:30Z", "In Time", "2026-01-07T02:00Z"]
    - ["2026-01-07T00:30Z", "In Time", "2026-01-08T02:00Z"]
- case: "after a missed day, the usual arrival is Delayed and meets its own day"
  rule: {"mode": "daily", "time": "06:00"}
  deliveries:
    - ["2026-01-04T05:00Z", "In Time", "2026-01-05T06:00Z"]
    - ["2026-01-06T05:00Z", "Delayed", "2026-01-07T06:00Z"]
    - ["2026-01-07T05:00Z", "In Time", "2026-01-08T06:00Z"]
- case: "a straggler after midnight does not excuse the new day"
  rule: {"mode": "daily", "time": "22:00"}
  deliveries:
    - ["2026-01-05T21:00Z", "In Time", "2026-01-06T22:00Z"]
    - ["2026-01-07T00:30Z", "Delayed", "2026-01-07T22:00Z"]
    - ["2026-01-07T21:00Z", "In Time", "2026-01-08T22:00Z"]
- case: "a source far ahead of its deadline is back in step after a missed day"
  rule: {"mode": "daily", "time": "23:59"}
  deliveries:
    - ["2026-01-05T03:00Z", "In Time", "2026-01-06T23:59Z"]
    - ["2026-01-07T03:00Z", "Delayed", "2026-01-08T23:59Z"]
    - ["2026-01-08T03:00Z", "In Time", "2026-01-09T23:59Z"]
- case: "a stray delivery in the evening does not excuse the morning"
  rule: {"mode": "daily", "time": "06:00"}
  deliveries:
    - ["2026-01-05T05:00Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-05T19:00Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-06T07:00Z", "Delayed", "2026-01-07T06:00Z"]
- case: "earliest lets Friday's file count for Monday"
  rule: {"mode": "weekly", "time": "06:00", "weekdays": ["mon", "tue", "wed", "thu", "fri"], "earliest": "16:00"}
  deliveries:
    - ["2026-01-08T17:00Z", "In Time", "2026-01-12T06:00Z"]
    - ["2026-01-09T17:00Z", "In Time", "2026-01-13T06:00Z"]
    - ["2026-01-13T06:10Z", "Delayed", "2026-01-14T06:00Z"]
- case: "a restatement in mid-month does not excuse the next month"
  rule: {"mode": "monthly", "time": "12:00", "days": [5]}
  deliveries:
    - ["2026-01-05T10:00Z", "In Time", "2026-02-05T12:00Z"]
    - ["2026-01-21T10:00Z", "In Time", "2026-02-05T12:00Z"]
    - ["2026-02-02T10:00Z", "In Time", "2026-03-05T12:00Z"]
- case: "a time that daylight saving skips"
  rule: {"mode": "daily", "time": "02:30", "timezone": "Europe/Vienna"}
  deliveries:
    - ["2026-03-28T02:00+01:00", "In Time", "2026-03-29T03:30+02:00"]
    - ["2026-03-29T03:15+02:00", "In Time", "2026-03-30T02:30+02:00"]
- case: "a time that occurs twice"
  rule: {"mode": "daily", "time": "02:30", "timezone": "Europe/Vienna"}
  deliveries:
    - ["2026-10-24T02:00+02:00", "In Time", "2026-10-25T02:30+01:00"]
    - ["2026-10-25T02:45+02:00", "In Time", "2026-10-26T02:30+01:00"]
- case: "Mondays and Thursdays"
  rule: {"mode": "weekly", "time": "22:00", "weekdays": ["mon", "thu"], "timezone": "America/New_York"}
  deliveries:
    - ["2026-01-05T20:00-05:00", "In Time", "2026-01-08T22:00-05:00"]
    - ["2026-01-06T09:00-05:00", "In Time", "2026-01-08T22:00-05:00"]
    - ["2026-01-09T08:00-05:00", "Delayed", "2026-01-12T22:00-05:00"]
- case: "the 1st and the 15th"
  rule: {"mode": "monthly", "time": "09:00", "days": [1, 15]}
  deliveries:
    - ["2026-01-01T08:00Z", "In Time", "2026-01-15T09:00Z"]
    - ["2026-01-14T17:00Z", "In Time", "2026-02-01T09:00Z"]
    - ["2026-02-02T08:00Z", "Delayed", "2026-02-15T09:00Z"]
- case: "the last day, in a leap year"
  rule: {"mode": "monthly", "time": "18:00", "days": ["last"]}
  deliveries:
    - ["2028-01-31T17:00Z", "In Time", "2028-02-29T18:00Z"]
    - ["2028-02-29T17:00Z", "In Time", "2028-03-31T18:00Z"]
- case: "day 31 in a shorter month"
  rule: {"mode": "monthly", "time": "18:00", "days": [30, 31]}
  deliveries:
    - ["2026-01-31T17:00Z", "In Time", "2026-02-28T18:00Z"]
    - ["2026-02-28T17:00Z", "In Time", "2026-03-30T18:00Z"]
- case: "the third business day"
  rule: {"mode": "monthly", "time": "12:00", "business_days": [3], "holidays": "US", "timezone": "America/Chicago"}
  deliveries:
    - ["2025-12-03T10:00-06:00", "In Time", "2026-01-06T12:00-06:00"]
    - ["2026-01-06T10:00-06:00", "In Time", "2026-02-04T12:00-06:00"]
- case: "trading days pass over Good Friday"
  rule: {"mode": "weekly", "time": "18:00", "weekdays": ["mon", "tue", "wed", "thu", "fri"], "holidays": "NYSE", "timezone": "America/New_York"}
  deliveries:
    - ["2026-04-02T17:00-04:00", "In Time", "2026-04-06T18:00-04:00"]
- case: "a weekly deadline on a holiday moves to the next business day"
  rule: {"mode": "weekly", "time": "10:00", "weekdays": ["mon"], "holidays": "US"}
  deliveries:
    - ["2026-05-18T09:00Z", "In Time", "2026-05-26T10:00Z"]
    - ["2026-05-26T09:00Z", "In Time", "2026-06-01T10:00Z"]
- case: "twice a day: a late morning does not excuse the evening"
  rule: {"mode": "cron", "cron": "0 6,18 * * *"}
  deliveries:
    - ["2026-01-05T17:00Z", "In Time", "2026-01-06T06:00Z"]
    - ["2026-01-06T06:10Z", "Delayed", "2026-01-06T18:00Z"]
    - ["2026-01-06T17:00Z", "In Time", "2026-01-07T06:00Z"]
- case: "hourly, always five past"
  rule: {"mode": "cron", "cron": "0 * * * *"}
  deliveries:
    - ["2026-01-05T09:05Z", "In Time", "2026-01-05T11:00Z"]
    - ["2026-01-05T11:05Z", "Delayed", "2026-01-05T13:00Z"]
    - ["2026-01-05T12:05Z", "In Time", "2026-01-05T14:00Z"]
- case: "at most four hours between"
  rule: {"mode": "time_between", "interval": "4 hours"}
  deliveries:
    - ["2026-01-05T00:00Z", "In Time", "2026-01-05T04:00Z"]
    - ["2026-01-05T04:00Z", "In Time", "2026-01-05T08:00Z"]
    - ["2026-01-05T08:00:01Z", "Delayed", "2026-01-05T12:00:01Z"]
- case: "a day between is 24 hours, also across daylight saving"
  rule: {"mode": "time_between", "interval": "1 day", "timezone": "Europe/Vienna"}
  deliveries:
    - ["2026-03-28T12:00+01:00", "In Time", "2026-03-29T13:00+02:00"]
- case: "a month between is a calendar month"
  rule: {"mode": "time_between", "interval": "1 month"}
  deliveries:
    - ["2026-01-31T12:00Z", "In Time", "2026-02-28T12:00Z"]
- case: "hourly at ten past, through midnight"
  rule: {"mode": "cron", "cron": "@hourly"}
  deliveries:
    - ["2026-01-05T22:10Z", "In Time", "2026-01-06T00:00Z"]
    - ["2026-01-05T23:10Z", "In Time", "2026-01-06T01:00Z"]
    - ["2026-01-06T00:10Z", "In Time", "2026-01-06T02:00Z"]
- case: "every six hours, through midnight"
  rule: {"mode": "daily", "time": ["03:00", "09:00", "15:00", "21:00"]}
  deliveries:
    - ["2026-01-05T16:00Z", "In Time", "2026-01-06T03:00Z"]
    - ["2026-01-05T22:00Z", "In Time", "2026-01-06T09:00Z"]
- case: "a day of 23 hours is still a day, so a stray delivery does not excuse it"
  rule: {"mode": "daily", "time": "06:00", "timezone": "Europe/Vienna"}
  deliveries:
    - ["2026-03-28T05:00+01:00", "In Time", "2026-03-29T06:00+02:00"]
    - ["2026-03-28T12:00+01:00", "In Time", "2026-03-29T06:00+02:00"]
- case: "a late batch of several events does not excuse the new day"
  rule: {"mode": "daily", "time": "22:00"}
  deliveries:
    - ["2026-01-05T21:00Z", "In Time", "2026-01-06T22:00Z"]
    - ["2026-01-07T00:30:00Z", "Delayed", "2026-01-07T22:00Z"]
    - ["2026-01-07T00:30:01Z", "In Time", "2026-01-07T22:00Z"]
    - ["2026-01-07T02:00:00Z", "In Time", "2026-01-07T22:00Z"]
    - ["2026-01-07T21:00Z", "In Time", "2026-01-08T22:00Z"]
- case: "nor does one that lasts over midnight"
  rule: {"mode": "daily", "time": "22:00"}
  deliveries:
    - ["2026-01-05T21:00Z", "In Time", "2026-01-06T22:00Z"]
    - ["2026-01-06T23:59:59Z", "Delayed", "2026-01-07T22:00Z"]
    - ["2026-01-07T00:00:01Z", "In Time", "2026-01-07T22:00Z"]
    - ["2026-01-07T08:00Z", "In Time", "2026-01-08T22:00Z"]
- case: "a batch that lasts over a deadline meets only that one"
  rule: {"mode": "cron", "cron": "@hourly"}
  deliveries:
    - ["2026-01-05T09:59:59Z", "In Time", "2026-01-05T11:00Z"]
    - ["2026-01-05T10:00:01Z", "In Time", "2026-01-05T11:00Z"]
    - ["2026-01-05T10:59Z", "In Time", "2026-01-05T12:00Z"]
- case: "grace past midnight belongs to the day of the stated time"
  rule: {"mode": "weekly", "time": "23:00", "weekdays": "mon-fri", "grace": "2 hours", "holidays": "US"}
  deliveries:
    - ["2026-11-25T00:30Z", "In Time", "2026-11-26T01:00Z"]
    - ["2026-11-26T01:00Z", "In Time", "2026-11-28T01:00Z"]
    - ["2026-11-28T01:01Z", "Delayed", "2026-12-01T01:00Z"]
- case: "grace of more than a day, for a source that comes early"
  rule: {"mode": "daily", "time": "06:00", "grace": "36 hours"}
  deliveries:
    - ["2026-01-05T05:00Z", "In Time", "2026-01-07T18:00Z"]
    - ["2026-01-05T07:00Z", "In Time", "2026-01-07T18:00Z"]
    - ["2026-01-06T05:00Z", "In Time", "2026-01-08T18:00Z"]
- case: "a month after the quarter's end"
  rule: {"mode": "monthly", "time": "18:00", "days": ["last"], "months": [3, 6, 9, 12], "grace": "1 month"}
  deliveries:
    - ["2026-04-20T12:00Z", "In Time", "2026-07-30T18:00Z"]
    - ["2026-07-31T12:00Z", "Delayed", "2026-10-30T18:00Z"]
- case: "twenty minutes of office hours"
  rule: {"mode": "time_between", "interval": "20 minutes", "during": "mon-fri 09:00-17:00", "timezone": "Europe/Vienna", "holidays": "AT"}
  deliveries:
    - ["2026-01-02T16:50+01:00", "In Time", "2026-01-05T09:10+01:00"]
    - ["2026-01-05T16:50+01:00", "Delayed", "2026-01-07T09:10+01:00"]
    - ["2026-01-07T07:00+01:00", "In Time", "2026-01-07T09:20+01:00"]
- case: "a day between, not counting holidays"
  rule: {"mode": "time_between", "interval": "1 day", "holidays": "2026-01-06"}
  deliveries:
    - ["2026-01-05T12:00Z", "In Time", "2026-01-07T12:00Z"]
