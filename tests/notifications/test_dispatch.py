from datetime import timedelta
from threading import Event

import pytest
from airflow.providers.slack.notifications.slack import SlackNotifier
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier

from airflow_timeliness.hooks.timeliness import TimelinessHook
from airflow_timeliness.ledger.task_verbs import TASK_VERBS
from airflow_timeliness.ledger.views.health import health
from airflow_timeliness.notifications.dispatch import dispatch
from tests.support.world import DAILY

HOSTILE = "<b>{{ 7*7 }}</b> <!channel> & *x*"


def email_channel(**fields):
    return SmtpNotifier(to="team@example.com", **fields)


def slack_channel():
    return SlackWebhookNotifier(slack_webhook_conn_id="slack_alerts", text="")


def html_of(message):
    return message.get_body(("html",)).get_content()


@pytest.fixture
def monitor(local_world):
    hook = TimelinessHook(transport=lambda verb, request: TASK_VERBS[verb](local_world.ledger, request))

    def run(when, seconds=30, **channels):
        local_world.sweep(when, channels=channels)
        dispatch(hook, "monitor", channels, {}, seconds=seconds)

    return run


def test_email_and_slack_tell_someone_woken_at_night_what_to_do(local_world, monitor, mail, slack):
    local_world.watch(DAILY | {"timezone": "Europe/Vienna", "owner": "shop-team", "notify": ["default", "mail"]})
    local_world.deliver("5 04:00", task=local_world.run("5 03:55", paused=True))
    monitor("6 05:01", default=slack_channel(), mail=email_channel())

    [message], [post] = mail.messages, slack.posts
    assert message["Subject"] == "[Timeliness] orders missed its deadline of Tue 2026-01-06 06:00 CET"
    for text in (html_of(message), post["text"], str(post["blocks"])):
        for fact in ("Every day by 06:00", "Mon 2026-01-05 05:00 CET", "shop-team", "load (PAUSED)"):
            assert fact in text
        assert "http://localhost:8080/timeliness/source?name=orders" in text


def test_slacks_api_notifier_gets_the_message_too(local_world, monitor, slack, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SLACK_API_DEFAULT", '{"conn_type": "slack", "password": "xoxb-test"}')
    local_world.watch(DAILY)
    monitor("5 06:01", default=SlackNotifier(channel="#data", base_url=f"{slack.url}/"))
    assert slack.posts[0]["text"].startswith("orders missed its deadline")


def test_users_text_stays_text(local_world, monitor, mail, slack):
    local_world.watch(DAILY | {"description": HOSTILE, "owner": HOSTILE, "notify": ["default", "mail"]}, source=HOSTILE)
    monitor("5 06:01", default=slack_channel(), mail=email_channel())
    escaped = "&lt;b&gt;{{ 7*7 }}&lt;/b&gt; &lt;!channel&gt; &amp; *x*"
    assert html_of(mail.messages[0]).count(escaped) == slack.posts[0]["text"].count(escaped) == 3
    assert HOSTILE in mail.messages[0]["Subject"]
    assert slack.posts[0]["blocks"][0]["elements"][0]["elements"][0]["text"].startswith(HOSTILE)


def test_a_users_template_is_rendered_for_each_alert_anew(local_world, monitor, mail):
    for source in ("a", "{{ 7*7 }}"):
        local_world.watch(DAILY, source=source)
    monitor("5 06:01", default=email_channel(subject="{{ alert.kind }}: {{ alert.source }} {{ alert.deadline.hour }}"))
    assert [message["Subject"] for message in mail.messages] == ["missed: a 6", "missed: {{ 7*7 }} 6"]


@pytest.mark.parametrize(("sources", "messages"), [(10, 10), (11, 1), (40, 1)])
def test_more_than_ten_alerts_go_as_one_digest(local_world, monitor, mail, slack, sources, messages):
    for number in range(sources):
        local_world.set_variable(f"table_{number}_", DAILY | {"notify": ["default", "mail"]})
    local_world.sweep()
    monitor("5 06:01", default=slack_channel(), mail=email_channel())
    assert len(mail.messages) == len(slack.posts) == messages
    assert all(f"table_{number}_" in "".join(map(html_of, mail.messages)) for number in range(sources))
    assert all(sent.sent_at for alert in local_world.alerts() for sent in alert.messages)


def test_with_one_channel_down_the_others_are_served_and_it_catches_up(local_world, monitor, mail, slack):
    channels = {"mail": email_channel(), "default": slack_channel()}
    local_world.watch(DAILY | {"notify": list(channels)})
    mail.stop()
    monitor("5 06:01", **channels)
    assert (len(mail.messages), len(slack.posts), health(local_world.ledger).healthy) == (0, 1, False)
    mail.start()
    monitor("5 06:02", **channels)
    assert (len(mail.messages), len(slack.posts), health(local_world.ledger).healthy) == (1, 1, True)


def test_a_channel_that_hangs_holds_up_neither_the_others_nor_the_run(local_world, monitor):
    release, sent = Event(), []
    local_world.watch(DAILY | {"notify": ["stuck", "default"]})
    monitor("5 06:01", seconds=2, stuck=lambda _: release.wait(), default=sent.append)
    assert [message.in_words() for message in local_world.alerts()[0].messages] == [
        "failing (No answer within 2 seconds)",
        "sent",
    ]
    monitor(timedelta(minutes=1), stuck=sent.append, default=sent.append)
    assert [context["alert"].id for context in sent] == [local_world.alerts()[0].id] * 2


def test_a_stored_error_holds_no_webhook_address(local_world, monitor):
    def refuse(_):
        raise OSError("Cannot post to https://hooks.example.com/services/T0/B0/secret today")

    local_world.watch(DAILY)
    monitor("5 06:01", default=refuse)
    assert local_world.alerts()[0].messages[0].error == "OSError: Cannot post to <address> today"
