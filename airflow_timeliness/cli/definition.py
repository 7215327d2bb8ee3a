"""The commands and their arguments. Every ``airflow`` command imports this, so it imports none of them."""

from __future__ import annotations

from airflow.cli.cli_config import (
    ARG_OUTPUT,
    ARG_VERBOSE,
    ARG_YES,
    ActionCommand,
    Arg,
    GroupCommand,
    lazy_load_command,
    positive_int,
)

_TIMES = "ISO 8601, such as 2026-03-01T07:00+01:00"

SOURCE = Arg(("source",), help="The source's name")
ANY_SOURCE = Arg(("source",), nargs="?", help="Only this source")
TAG = Arg(("--tag",), help="Every source with this tag")
AS_OF = Arg(("--as-of",), metavar="TIME", help=f"As things stood at a past moment: {_TIMES}")
LIMIT = Arg(("--limit",), type=positive_int(allow_zero=False), help="Only so many of the latest")
TIMEZONE = Arg(("--timezone",), metavar="ZONE", help="The zone of times without an offset, and of the times shown")


def _command(function: str, summary: str, *arguments: Arg) -> ActionCommand:
    name = function.rpartition(".")[2].strip("_").replace("_", "-")
    action = lazy_load_command(f"airflow_timeliness.cli.{function}")
    return ActionCommand(name=name, help=summary, func=action, args=(*arguments, ARG_OUTPUT, ARG_VERBOSE))


def get_cli_commands() -> list[GroupCommand]:
    commands = [
        _command("viewing.status", "Show how each source stands", ANY_SOURCE, TAG, AS_OF, TIMEZONE),
        _command("viewing.history", "List a source's deliveries", SOURCE, AS_OF, LIMIT, TIMEZONE),
        _command(
            "viewing.alerts",
            "List alerts, and how their sending went",
            ANY_SOURCE,
            Arg(("--open",), action="store_true", help="Only those whose cause still lasts"),
            LIMIT,
            TIMEZONE,
        ),
        _command(
            "changing.record",
            "Record a delivery, now",
            SOURCE,
            Arg(("--rows",), help="How many rows were seen. Zero is no delivery"),
        ),
        _command(
            "changing.skip",
            "Declare that no delivery is coming for the pending deadline, or in a span",
            ANY_SOURCE,
            TAG,
            Arg(("--from",), dest="start", metavar="TIME", help=f"The start of the span: {_TIMES}. Default: now"),
            Arg(("--until",), dest="end", metavar="TIME", help="The end of the span. A bare date is taken in whole"),
            Arg(("--reason",), default="", help="Why, for those who look later"),
            Arg(("--list",), action="store_true", help="List the skips instead"),
            Arg(("--cancel",), type=int, metavar="ID", help="Cancel this skip instead"),
            TIMEZONE,
        ),
        _command(
            "validating.validate",
            "Check every source's rule, or a file of delay-count rules",
            Arg(("file",), nargs="?", help="A YAML or JSON file of delay-count rules, checked with no connection"),
        ),
        _command(
            "transferring.export",
            "Write the rules and skips to a file, for git or for another Airflow",
            Arg(("file",), nargs="?", default="-", help="Default: standard output"),
            Arg(("--history",), action="store_true", help="Also the deliveries and alerts"),
        ),
        _command(
            "transferring.import_",
            "Take in a file that export wrote",
            Arg(("file",), help="The file, or - for standard input"),
            Arg(("--dry-run",), action="store_true", help="Check it and show what would change"),
        ),
        _command("changing.delete", "Remove a source with its Variable and its history", SOURCE, ARG_YES),
    ]
    return [GroupCommand(name="timeliness", help="Watch that data arrives in time", subcommands=commands)]
