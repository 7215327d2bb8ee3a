"""Three readings with one hole, and the rule that finds it in both YAML forms."""

SAMPLE_COLUMNS = {"event_id": "integer", "event_time": "text"}
SAMPLE_ROWS = [(1, "2026-01-01 10:00:00"), (2, "2026-01-01 10:05:00"), (3, "2026-01-01 10:20:00")]

TEMPLATE_FORM = """\
rules:
  - templateId: SYSTEM:field:delay_count:fixed
    name: Sensor readings at most ten minutes apart
    fields: [event_time]
    templateParameters: {orderBy: event_id}
    filter: event_time IS NOT NULL
    delay: {maxInterval: 10 minutes, fieldFormat: "yyyy-MM-dd HH:mm:ss"}
    pass: ["when = 0"]
"""
ASSERTION_FORM = """\
rules:
  - assertion: delay_count(event_time, order_by=event_id)
    filter: event_time IS NOT NULL
    delay: {maxInterval: 10 minutes, fieldFormat: "yyyy-MM-dd HH:mm:ss"}
    pass: ["when = 0"]
"""
