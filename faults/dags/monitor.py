"""The monitor, four times as fast as usual. Each message lists the ids of its alerts."""

from datetime import timedelta

from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier

from airflow_timeliness import monitor_dag

IDS = "{{ (alert.alerts or [alert]) | map(attribute='id') | join(' ') }}"

dag = monitor_dag(
    channels={
        "default": SlackWebhookNotifier(slack_webhook_conn_id="slack", text=IDS),
        "mail": SmtpNotifier(to="team@example.com", html_content=IDS),
    },
    schedule=timedelta(seconds=15),
    dagrun_timeout=timedelta(minutes=1),
    pool="timeliness",
    queue="timeliness",
)
