import pytest
from airflow.sdk import Asset

from tests.support.pipelines import NIGHTLY, Pipelines, chain_dag
from tests.support.world import World


@pytest.fixture
def pipelines(airflow_engine):
    return Pipelines(World(airflow_engine))


def with_erp(pipelines):
    """An extract at 02:00, a mart and a dashboard. They ran on the 1st to the 4th, and are due from the 5th."""
    pipelines.deploy(
        chain_dag("erp_extract", NIGHTLY, "pull", "publish", writes="raw.erp"),
        chain_dag("marts", [Asset("raw.erp")], "build", writes="mart.sales"),
        chain_dag("board", [Asset("mart.sales")], "refresh", writes="dashboard"),
    )
    for day in range(1, 5):
        extracted = pipelines.run("erp_extract", f"{day} 02:00", pull=20, publish=5)
        pipelines.run("board", pipelines.run("marts", extracted, build=30), refresh=10)
    for name, time in {"raw.erp": "04:00", "mart.sales": "05:00", "dashboard": "06:00"}.items():
        pipelines.watch(name, time)
    pipelines.world.sweep("5 00:00")
    return pipelines


@pytest.fixture
def erp(pipelines):
    return with_erp(pipelines)


@pytest.fixture
def erp_on_each_database(world):
    return with_erp(Pipelines(world))
