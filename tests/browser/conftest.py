"""One API server per auth manager, shared by all tests here. The one with FAB is under a path."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.support.browser import FAB, PATIENCE_MS, add_fab_users, chromium, open_page, running_site, tell_story


@pytest.fixture(scope="session")
def simple_site(tmp_path_factory, airflow_engine):
    with running_site(tmp_path_factory.mktemp("simple"), airflow_engine) as site:
        yield site.start_api_server()


@pytest.fixture(scope="session")
def fab_site(tmp_path_factory, airflow_engine):
    with running_site(tmp_path_factory.mktemp("fab"), airflow_engine, base_path="/team/airflow", settings=FAB) as site:
        add_fab_users(site)
        yield site


@pytest.fixture(params=["simple_site", "fab_site"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def story(site):
    return tell_story(site)


# While Playwright runs, its event loop keeps other tests from starting one.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visitor(browser, site):
    """Opens a window, given a role logged in, given a path at that page. An error in our scripts fails the test."""
    faults = []

    def note_foreign(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")) and "/timeliness/" in request.frame.url:
            faults.append(f"Loaded from elsewhere: {request.url}")

    with ExitStack() as windows:

        def open_window(role=None, path=None, **options):
            context = windows.enter_context(closing(browser.new_context(**{"timezone_id": "UTC"} | options)))
            context.set_default_timeout(PATIENCE_MS)
            if role:
                with closing(site.client(role)) as client:
                    token = client.headers["Authorization"].removeprefix("Bearer ")
                context.add_cookies([{"name": "_token", "value": token, "url": f"{site.url}/"}])
            page = context.new_page()
            page.on("pageerror", lambda error: "/timeliness/" in (error.stack or "") and faults.append(error))
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.on("request", note_foreign)
            page.open = partial(open_page, page, site, options.get("timezone_id", "UTC"))
            if path is not None:
                page.open(path)
            return page

        yield open_window
    assert faults == []
