"""The monitor with Slack, e-mail and Jira. Use it instead of monitor.py, once the Connections exist."""

from airflow.providers.atlassian.jira.notifications.jira import JiraNotifier
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier

from airflow_timeliness import monitor_dag

dag = monitor_dag(
    channels={
        # Slack and e-mail get their message from Timeliness unless you write one.
        "default": SlackWebhookNotifier(slack_webhook_conn_id="slack_alerts", text=""),
        "finance": SmtpNotifier(from_email="airflow@example.com", to="finance-data@example.com"),
        # Any other notifier takes templates. Rules choose channels with, for example, notify: [default, tickets].
        "tickets": JiraNotifier(
            project_id=10000,
            issue_type_id=10003,
            summary="{{ alert.summary | truncate(250) }}",
            description="{{ alert.text }}",
        ),
    }
)
