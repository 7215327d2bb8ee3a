from tests.web.reading import soup_of, text_of


def test_the_preview_names_what_airflow_and_the_monitor_do_not_have(op, local_world):
    local_world.run("5 00:00")
    local_world.sweep()
    page = soup_of(op.post("/rule?name=orders", data={"text": "{dag: laod, notify: [chat]}", "version": "none"}))
    assert [text_of(line) for line in page.select(".unknown-name")] == [
        "dag: Airflow knows no DAG 'laod' that you may read. Did you mean 'load'?",
        "notify: The monitor has no channel 'chat'.",
    ]
