"""What is not watched."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query

from airflow_timeliness.ledger.views import coverage
from airflow_timeliness.ledger.views.coverage import PAGE_SIZE, Coverage
from airflow_timeliness.web.access import TheLedger
from airflow_timeliness.web.parameters import Offset, Text

router = APIRouter(tags=["Coverage"])


@router.get("/coverage")
def get_coverage(
    ledger: TheLedger, search: Text = None, limit: Annotated[int, Query(ge=1, le=100)] = PAGE_SIZE, offset: Offset = 0
) -> Coverage:
    """The DAGs and assets that are not watched, and how far the policies have come."""
    return coverage.get_coverage(ledger, search=search, limit=limit, offset=offset)
