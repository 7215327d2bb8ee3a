"""Gives e-mail and Slack notifiers their message where the user has written none."""

from __future__ import annotations

import html
from typing import Any

from airflow.sdk import literal
from jinja2 import Environment, PackageLoader

from airflow_timeliness.notifications.notices import Notice

_TEMPLATES = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_SLACK_PLACEHOLDER = "This is a default message"
_SLACK_SECTION_CHARS = 3000


def fill_in(notifier: Any, notice: Notice) -> None:
    """The fields are set as literals, or Airflow would evaluate whatever in a source's name looks like a template."""
    # By name, as the Slack provider need not be installed.
    kinds = {kind.__name__ for kind in type(notifier).__mro__}
    if "SmtpNotifier" in kinds:
        notifier.subject = notifier.subject or literal(f"[Timeliness] {notice.summary}")
        notifier.html_content = notifier.html_content or literal(
            _TEMPLATES.get_template("email.html").render(alert=notice)
        )
    elif kinds & {"SlackNotifier", "SlackWebhookNotifier"} and notifier.text in (None, "", _SLACK_PLACEHOLDER):
        # Slack reads <...> as a link or a mention, and wants only these three characters escaped.
        notifier.text = literal(html.escape(notice.text, quote=False))
        notifier.blocks = notifier.blocks or literal(_slack_blocks(notice))


def _slack_blocks(notice: Notice) -> list[dict[str, Any]]:
    """Rich text elements are shown as they are, so that ``*`` or ``_`` in a name is no formatting."""
    elements = [
        {"type": "text", "text": notice.summary, "style": {"bold": True}},
        *({"type": "text", "text": f"\n{line}"[:_SLACK_SECTION_CHARS]} for line in notice.lines),
        {"type": "text", "text": "\n"},
        {"type": "link", "url": notice.url, "text": "Open in Airflow"},
    ]
    return [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}]
