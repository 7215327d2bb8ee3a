"""The app in this process, with Airflow's simple auth manager and the clock of `local_world`."""

import pytest
from airflow.api_fastapi.app import create_auth_manager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
from fastapi import FastAPI
from fastapi.testclient import TestClient

from airflow_timeliness.web.app import create_app


def logged_in(app):
    """A client of `olga`, who may edit."""
    airflow = FastAPI()
    airflow.mount("/timeliness", app)
    token = create_auth_manager().generate_jwt(SimpleAuthManagerUser(username="olga", role="op"))
    return TestClient(airflow, base_url="http://testserver/timeliness", headers={"Authorization": f"Bearer {token}"})


@pytest.fixture(scope="session")
def app():
    return create_app()


@pytest.fixture
def op(app, local_world):
    return logged_in(app)
