"""What the hook calls. Workers may run an older release than the API server, so the routes carry a version."""

from __future__ import annotations

from fastapi import APIRouter, Depends

from airflow_timeliness import wire
from airflow_timeliness.ledger import awaiting, outbox, recording, sweeping
from airflow_timeliness.web.access import TheLedger, from_a_task

router = APIRouter(prefix=wire.TASK_ROUTES, dependencies=[Depends(from_a_task)], include_in_schema=False)


@router.post("/record")
def record(ledger: TheLedger, request: wire.Record) -> wire.Receipt:
    return recording.record(ledger, request)


@router.post("/await")
def awaited(ledger: TheLedger, request: wire.Await) -> wire.Awaited:
    return awaiting.awaited(ledger, request)


@router.post("/sweep")
def sweep(ledger: TheLedger, request: wire.Sweep) -> wire.SweepReport:
    return sweeping.sweep(ledger, request)


@router.post("/lease")
def lease(ledger: TheLedger, request: wire.Lease) -> wire.Leased:
    return outbox.lease(ledger, request)


@router.post("/settle")
def settle(ledger: TheLedger, request: wire.Settle) -> wire.Settled:
    return outbox.settle(ledger, request)
