"""The waiting of a deferred ``DeliverySensor``."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_timeliness.hooks.http_transport import ServiceError
from airflow_timeliness.hooks.timeliness import TimelinessHook
from airflow_timeliness.protocol import Await


class DeliveryTrigger(BaseTrigger):
    def __init__(self, request: dict[str, Any], poke_interval: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.request = request
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"request": self.request, "poke_interval": self.poke_interval}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        ask = sync_to_async(TimelinessHook().awaited, thread_sensitive=False)
        while True:
            try:
                answer = await ask(Await.model_validate(self.request))
            except ServiceError as error:
                yield TriggerEvent({"error": str(error)})
                return
            if answer.overdue or not answer.waiting:
                yield TriggerEvent(answer.model_dump())
                return
            self.log.info("%s", " ".join(answer.waiting))
            await asyncio.sleep(self.poke_interval)
