---
timeliness_export: 1
history: true
---
source: '007'
rule: |
  # Comments travel too.
  mode: monthly
  time: 22:00
  business_days: [3, last]
  timezone: Europe/Vienna
  holidays: [AT, 2026-12-24]
  enabled: true
  ignore_runs: [backfill]
  notify: [finance]
  remind_every: 4h
  earliest: 10 days before
  owner: Zoë
  tags: [a, b]
  description: |
    ---
    Two lines.
  asset: rates
--- {"row": "rule", "id": 1, "seen_at": "2026-01-05T00:00:00Z", "body": "{\"mode\":\"monthly\",\"timezone\":\"Europe/Vienna\",\"ignore_runs\":[\"backfill\"],\"notify\":[\"finance\"],\"remind_every\":\"4 hours\",\"owner\":\"Zo\u00eb\",\"tags\":[\"a\",\"b\"],\"description\":\"---\\nTwo lines.\\n\",\"asset\":\"rates\",\"holidays\":[\"AT\",\"2026-12-24\"],\"earliest\":\"10 days before\",\"time\":\"22:00\",\"business_days\":[3,\"last\"]}", "has_variable": true}
--- {"row": "standing", "valid_from": "2026-01-05T00:00:00Z", "rule_id": 1, "last_status": "In Time", "expected_at": "2026-01-07T21:00:00Z", "deadline": "2026-01-07T21:00:00Z", "watched_since": "2026-01-05T00:00:00Z", "memory": [], "missed_at": "2026-01-10T06:01:00Z", "remind_at": "2026-01-10T10:01:00Z"}
--- {"row": "alert", "kind": "missed", "raised_at": "2026-01-10T06:01:00Z", "rule_id": 1, "deadline": "2026-01-07T21:00:00Z", "summary": "007 missed its deadline of Wed 2026-01-07 22:00 CET", "messages": [{"channel": "finance", "send_after": "2026-01-10T06:01:00Z"}]}
---
source: learned
skips:
- starts_at: '2026-01-20T00:00:00Z'
  ends_at: '2026-01-25T00:00:00Z'
  declared_at: '2026-01-09T09:00:00Z'
  declared_by: bob
--- {"row": "rule", "id": 3, "seen_at": "2026-01-05T05:00:00Z", "body": "{\"mode\":\"learned\"}", "has_variable": false}
--- {"row": "standing", "valid_from": "2026-01-09T05:00:00Z", "rule_id": 3, "last_status": "In Time", "last_delivered_at": "2026-01-09T05:00:00Z", "expected_at": "2026-01-10T05:00:00Z", "deadline": "2026-01-10T07:24:00Z", "explanation": "every day around 05:00 UTC, from 5 deliveries", "outcomes": "IIIII", "watched_since": "2026-01-05T05:00:00Z", "memory": {"steps": [1767589200, 86400, 86400, 86400, 86400], "spans": [0, 0, 0, 0, 0], "pauses": [0, 0, 0, 0, 0], "errors": [0, 0, 0, 0, 0], "predicted_gaps": [0, 1, 1, 1, 1], "holidays": [], "last_at": "2026-01-09T05:00:00+00:00", "break_pending": false, "manual_dates_to_ignore": 0, "dag": {"latest_run": null, "next_run": null, "period": 0, "lags": []}}}
--- {"row": "past_standing", "valid_from": "2026-01-05T05:00:00Z", "rule_id": 3, "last_status": "In Time", "last_delivered_at": "2026-01-05T05:00:00Z", "expected_at": "2026-01-06T05:00:00Z", "deadline": "2026-01-06T06:00:00Z", "explanation": "every day around 05:00 UTC, from 1 delivery", "outcomes": "I", "valid_until": "2026-01-06T05:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-06T05:00:00Z", "rule_id": 3, "last_status": "In Time", "last_delivered_at": "2026-01-06T05:00:00Z", "expected_at": "2026-01-07T05:00:00Z", "deadline": "2026-01-07T07:24:00Z", "explanation": "every day around 05:00 UTC, from 2 deliveries", "outcomes": "II", "valid_until": "2026-01-07T05:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-07T05:00:00Z", "rule_id": 3, "last_status": "In Time", "last_delivered_at": "2026-01-07T05:00:00Z", "expected_at": "2026-01-08T05:00:00Z", "deadline": "2026-01-08T07:24:00Z", "explanation": "every day around 05:00 UTC, from 3 deliveries", "outcomes": "III", "valid_until": "2026-01-08T05:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-08T05:00:00Z", "rule_id": 3, "last_status": "In Time", "last_delivered_at": "2026-01-08T05:00:00Z", "expected_at": "2026-01-09T05:00:00Z", "deadline": "2026-01-09T07:24:00Z", "explanation": "every day around 05:00 UTC, from 4 deliveries", "outcomes": "IIII", "valid_until": "2026-01-09T05:00:00Z"}
--- {"row": "delivery", "request_digest": "13fc3baf4b95426e397cfc58b2c779d8", "delivered_at": "2026-01-05T05:00:00Z", "recorded_at": "2026-01-05T05:00:00Z", "status": "In Time", "next_expected_at": "2026-01-06T05:00:00Z", "next_deadline": "2026-01-06T06:00:00Z", "reason": "Next expected: every day around 05:00 UTC, from 1 delivery."}
--- {"row": "delivery", "request_digest": "3d8beacf9adbd919f0cadc224945b081", "delivered_at": "2026-01-06T05:00:00Z", "recorded_at": "2026-01-06T05:00:00Z", "status": "In Time", "expected_at": "2026-01-06T05:00:00Z", "deadline": "2026-01-06T06:00:00Z", "next_expected_at": "2026-01-07T05:00:00Z", "next_deadline": "2026-01-07T07:24:00Z", "reason": "Next expected: every day around 05:00 UTC, from 2 deliveries."}
--- {"row": "delivery", "request_digest": "916394e3aeb07fb6906f3633f470b500", "delivered_at": "2026-01-07T05:00:00Z", "recorded_at": "2026-01-07T05:00:00Z", "status": "In Time", "expected_at": "2026-01-07T05:00:00Z", "deadline": "2026-01-07T07:24:00Z", "next_expected_at": "2026-01-08T05:00:00Z", "next_deadline": "2026-01-08T07:24:00Z", "reason": "Next expected: every day around 05:00 UTC, from 3 deliveries."}
--- {"row": "delivery", "request_digest": "e6f8ce9704aa0d2c5b84a6a0112935b5", "delivered_at": "2026-01-08T05:00:00Z", "recorded_at": "2026-01-08T05:00:00Z", "status": "In Time", "expected_at": "2026-01-08T05:00:00Z", "deadline": "2026-01-08T07:24:00Z", "next_expected_at": "2026-01-09T05:00:00Z", "next_deadline": "2026-01-09T07:24:00Z", "reason": "Next expected: every day around 05:00 UTC, from 4 deliveries."}
--- {"row": "delivery", "request_digest": "0a7725dbf3e7bfa50a42878503892a74", "delivered_at": "2026-01-09T05:00:00Z", "recorded_at": "2026-01-09T05:00:00Z", "status": "In Time", "expected_at": "2026-01-09T05:00:00Z", "deadline": "2026-01-09T07:24:00Z", "next_expected_at": "2026-01-10T05:00:00Z", "next_deadline": "2026-01-10T07:24:00Z", "reason": "Next expected: every day around 05:00 UTC, from 5 deliveries."}
---
source: orders
rule: '{"mode": "daily", "time": "06:00", "remind_every": "1 day"}'
skips:
- starts_at: '2026-01-10T06:00:00Z'
  ends_at: '2026-01-10T06:00:00Z'
  reason: 'null'
  declared_at: '2026-01-09T09:00:00Z'
  declared_by: bob
  cancelled_at: '2026-01-09T09:00:00Z'
  cancelled_by: eve
--- {"row": "rule", "id": 2, "seen_at": "2026-01-05T00:00:00Z", "body": "{\"mode\":\"daily\",\"remind_every\":\"1 day\",\"time\":\"06:00\"}", "has_variable": true}
--- {"row": "standing", "valid_from": "2026-01-09T09:00:00Z", "rule_id": 2, "last_status": "Delayed", "last_delivered_at": "2026-01-09T09:00:00Z", "expected_at": "2026-01-10T06:00:00Z", "deadline": "2026-01-10T06:00:00Z", "outcomes": "IIDDD", "watched_since": "2026-01-05T00:00:00Z", "memory": [3600.0, 0.0], "last_dag_id": "load", "missed_at": "2026-01-10T06:01:00Z", "remind_at": "2026-01-11T06:01:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-05T00:00:00Z", "rule_id": 2, "last_status": "In Time", "expected_at": "2026-01-05T06:00:00Z", "deadline": "2026-01-05T06:00:00Z", "valid_until": "2026-01-05T05:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-05T05:00:00Z", "rule_id": 2, "last_status": "In Time", "last_delivered_at": "2026-01-05T05:00:00Z", "expected_at": "2026-01-06T06:00:00Z", "deadline": "2026-01-06T06:00:00Z", "outcomes": "I", "valid_until": "2026-01-06T06:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-06T06:00:00Z", "rule_id": 2, "last_status": "In Time", "last_delivered_at": "2026-01-06T06:00:00Z", "expected_at": "2026-01-07T06:00:00Z", "deadline": "2026-01-07T06:00:00Z", "outcomes": "II", "valid_until": "2026-01-07T07:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-07T07:00:00Z", "rule_id": 2, "last_status": "Delayed", "last_delivered_at": "2026-01-07T07:00:00Z", "expected_at": "2026-01-08T06:00:00Z", "deadline": "2026-01-08T06:00:00Z", "outcomes": "IID", "valid_until": "2026-01-08T08:00:00Z"}
--- {"row": "past_standing", "valid_from": "2026-01-08T08:00:00Z", "rule_id": 2, "last_status": "Delayed", "last_delivered_at": "2026-01-08T08:00:00Z", "expected_at": "2026-01-09T06:00:00Z", "deadline": "2026-01-09T06:00:00Z", "outcomes": "IIDD", "valid_until": "2026-01-09T09:00:00Z"}
--- {"row": "delivery", "request_digest": "9e117aa9fec98967f06327ba57f86014", "delivered_at": "2026-01-05T05:00:00Z", "recorded_at": "2026-01-05T05:00:00Z", "status": "In Time", "expected_at": "2026-01-05T06:00:00Z", "deadline": "2026-01-05T06:00:00Z", "next_expected_at": "2026-01-06T06:00:00Z", "next_deadline": "2026-01-06T06:00:00Z", "reason": "Meets the deadline of Mon 2026-01-05 06:00 UTC: it came in the window before.", "row_count": 5, "dag_id": "load", "run_id": "run_1", "task_id": "delivered", "map_index": -1, "run_type": "scheduled", "run_scheduled_for": "2026-01-05T04:00:00Z", "checks": [{"count": 0}]}
--- {"row": "delivery", "request_digest": "9f8c9214dc764b38bb271aa0f5b7dff5", "delivered_at": "2026-01-06T06:00:00Z", "recorded_at": "2026-01-06T06:00:00Z", "status": "In Time", "expected_at": "2026-01-06T06:00:00Z", "deadline": "2026-01-06T06:00:00Z", "next_expected_at": "2026-01-07T06:00:00Z", "next_deadline": "2026-01-07T06:00:00Z", "reason": "Meets the deadline of Tue 2026-01-06 06:00 UTC: it came in the window before.", "row_count": 6, "dag_id": "load", "run_id": "run_2", "task_id": "delivered", "map_index": -1, "run_type": "scheduled", "run_scheduled_for": "2026-01-06T04:00:00Z", "checks": [{"count": 0}]}
--- {"row": "delivery", "request_digest": "94566ea1be2637b4e342739fae30f64c", "delivered_at": "2026-01-07T07:00:00Z", "recorded_at": "2026-01-07T07:00:00Z", "status": "Delayed", "expected_at": "2026-01-07T06:00:00Z", "deadline": "2026-01-07T06:00:00Z", "next_expected_at": "2026-01-08T06:00:00Z", "next_deadline": "2026-01-08T06:00:00Z", "reason": "Does not meet the deadline of Thu 2026-01-08 06:00 UTC: its run was scheduled for an earlier period.", "row_count": 7, "dag_id": "load", "run_id": "run_3", "task_id": "delivered", "map_index": -1, "run_type": "scheduled", "run_scheduled_for": "2026-01-07T04:00:00Z", "checks": [{"count": 0}]}
--- {"row": "delivery", "request_digest": "f3dbf345d23ada47fb14f3d8c79c90bd", "delivered_at": "2026-01-08T08:00:00Z", "recorded_at": "2026-01-08T08:00:00Z", "status": "Delayed", "expected_at": "2026-01-08T06:00:00Z", "deadline": "2026-01-08T06:00:00Z", "next_expected_at": "2026-01-09T06:00:00Z", "next_deadline": "2026-01-09T06:00:00Z", "reason": "Does not meet the deadline of Fri 2026-01-09 06:00 UTC: its run was scheduled for an earlier period.", "row_count": 8, "dag_id": "load", "run_id": "run_4", "task_id": "delivered", "map_index": -1, "run_type": "scheduled", "run_scheduled_for": "2026-01-08T04:00:00Z", "checks": [{"count": 0}]}
--- {"row": "delivery", "request_digest": "153801434cfa3df083de84a34ba24df7", "delivered_at": "2026-01-09T09:00:00Z", "recorded_at": "2026-01-09T09:00:00Z", "status": "Delayed", "expected_at": "2026-01-09T06:00:00Z", "deadline": "2026-01-09T06:00:00Z", "next_expected_at": "2026-01-10T06:00:00Z", "next_deadline": "2026-01-10T06:00:00Z", "reason": "Does not meet the deadline of Sat 2026-01-10 06:00 UTC: its run was scheduled for an earlier period.", "row_count": 9, "dag_id": "load", "run_id": "run_5", "task_id": "delivered", "map_index": -1, "run_type": "scheduled", "run_scheduled_for": "2026-01-09T04:00:00Z", "checks": [{"count": 0}]}
--- {"row": "alert", "kind": "arrived_late", "raised_at": "2026-01-07T07:00:00Z", "closed_at": "2026-01-07T07:00:00Z", "acknowledged_at": "2026-01-10T06:01:00Z", "acknowledged_by": "eve", "rule_id": 2, "deadline": "2026-01-07T06:00:00Z", "last_delivered_at": "2026-01-07T07:00:00Z", "dag_id": "load", "summary": "orders arrived 1 hour after its deadline of Wed 2026-01-07 06:00 UTC", "messages": [{"channel": "default", "send_after": "2026-01-07T07:00:00Z"}]}
--- {"row": "alert", "kind": "arrived_late", "raised_at": "2026-01-08T08:00:00Z", "closed_at": "2026-01-08T08:00:00Z", "rule_id": 2, "deadline": "2026-01-08T06:00:00Z", "last_delivered_at": "2026-01-08T08:00:00Z", "dag_id": "load", "summary": "orders arrived 2 hours after its deadline of Thu 2026-01-08 06:00 UTC", "messages": [{"channel": "default", "send_after": "2026-01-08T08:00:00Z"}]}
--- {"row": "alert", "kind": "arrived_late", "raised_at": "2026-01-09T09:00:00Z", "closed_at": "2026-01-09T09:00:00Z", "rule_id": 2, "deadline": "2026-01-09T06:00:00Z", "last_delivered_at": "2026-01-09T09:00:00Z", "dag_id": "load", "summary": "orders arrived 3 hours after its deadline of Fri 2026-01-09 06:00 UTC", "messages": [{"channel": "default", "send_after": "2026-01-09T09:00:00Z"}]}
--- {"row": "alert", "kind": "missed", "raised_at": "2026-01-10T06:01:00Z", "rule_id": 2, "deadline": "2026-01-10T06:00:00Z", "last_delivered_at": "2026-01-09T09:00:00Z", "dag_id": "load", "summary": "orders missed its deadline of Sat 2026-01-10 06:00 UTC", "messages": [{"channel": "default", "send_after": "2026-01-10T06:01:00Z"}]}
--- {"row": "end"}
