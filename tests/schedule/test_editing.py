import pytest

from airflow_timeliness.rules.editing import with_keys

TYPED = """\
# Ours
Mode: daily  # every day
time: 6:00
tags:
  - a  # first
  - "b # not a comment"

# Who
description: |
  See #data
"""


@pytest.mark.parametrize(
    ("text", "changes", "wanted"),
    [
        (TYPED, {}, TYPED),
        (TYPED, {"mode": "weekly"}, TYPED.replace("Mode: daily", 'mode: "weekly"')),
        (TYPED, {"enabled": False}, TYPED + "enabled: false\n"),
        (TYPED, {"description": None}, TYPED.partition("description")[0]),
        (TYPED, {"tags": ["é"]}, TYPED.replace('\n  - a  # first\n  - "b # not a comment"', ' ["é"]\n# first')),
        ("\ufeffmode: daily\r\n# End\r\n", {"mode": "cron"}, 'mode: "cron"\n# End\n'),
        ("{mode: daily}  # Ours", {"owner": "Ann"}, '# Ours\n{"mode": "daily", "owner": "Ann"}'),
        (
            "# Ours\nowner: &a Ann\ntags: [*a]",
            {"owner": "Bo"},
            '# Ours\n{\n  "owner": "Bo",\n  "tags": [\n    "Ann"\n  ]\n}',
        ),
        ("# Ours\nenabled: false\n", {"enabled": None}, "# Ours\n{}"),
        ('{"mode": "daily", "owner": "#1"}', {"owner": None}, '{"mode": "daily"}'),
        ("", {"enabled": False}, '{"enabled": false}'),
    ],
)
def test_only_the_changed_keys_are_rewritten_and_no_comment_is_lost(text, changes, wanted):
    assert with_keys(text, changes) == wanted
