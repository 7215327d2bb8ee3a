"""``airflow standalone`` without its two log servers, which can only listen on every interface."""

from __future__ import annotations

from typing import Any

from airflow.__main__ import main
from airflow.cli.commands import standalone_command


class LoopbackOnly(standalone_command.SubCommand):
    def __init__(self, parent: Any, name: str, command: list[str], env: dict[str, str]) -> None:
        options = ["--skip-serve-logs"] if name in ("scheduler", "triggerer") else []
        super().__init__(parent, name, [*command, *options], env)


if __name__ == "__main__":
    standalone_command.SubCommand = LoopbackOnly
    main()
