"""Lets the channels' threads read their Connections at the same time on Airflow 3.2."""

from __future__ import annotations

from threading import Lock
from typing import Any

from airflow.sdk import __version__ as sdk_version
from airflow.sdk.execution_time.comms import CommsDecoder

_turn = Lock()
_send = CommsDecoder.send


def take_turns_with_the_supervisor() -> None:
    """The SDK of Airflow 3.2 lets go of its lock before it reads the answer, so a thread can get another's."""
    if sdk_version.startswith("1.2."):
        CommsDecoder.send = _send_in_turn  # type: ignore[method-assign]


def _send_in_turn(self: CommsDecoder[Any, Any], msg: Any) -> Any:
    with _turn:
        return _send(self, msg)
