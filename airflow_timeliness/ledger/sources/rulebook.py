"""Keeps each source's rule in step with its Variable."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select

from airflow_timeliness.common.names import checked_name, variable_key
from airflow_timeliness.ledger.airflow import airflow_tables, variables
from airflow_timeliness.ledger.airflow.secrets_backend import NoAnswer
from airflow_timeliness.ledger.airflow.variables import Origin, RuleVariable
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.assets import follow_asset, record_events
from airflow_timeliness.ledger.errors import Conflict, LedgerError
from airflow_timeliness.ledger.sources.lock import locked
from airflow_timeliness.ledger.sources.problems import Problem, clear_problem, report_problem
from airflow_timeliness.ledger.sources.source import LockedSource
from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.state import SourceState


@dataclass(frozen=True)
class RuleText:
    text: str | None
    origin: Origin | None
    version: str
    """Pass it to ``set_rule`` to be sure that nobody has changed the text since."""


def follow_variable(source: LockedSource, *, sweeping: bool = False) -> None:
    """Put the Variable's rule in force, if it has changed and is valid."""
    columns, last_origin = source.columns, source.columns["variable_origin"]
    try:
        in_backend = variables.in_backend(source.tx, source.name)
    except NoAnswer:
        if last_origin == Origin.BACKEND:
            return
        in_backend = None
    listed = variables.listed(source.tx, source.name)
    variable = in_backend or listed
    if not sweeping and not _can_tell(last_origin, variable):
        return

    seen = {"backend_fingerprint": in_backend and in_backend.fingerprint}
    seen["variable_fingerprint"] = listed and listed.fingerprint
    changed = {name for name, fingerprint in seen.items() if fingerprint != columns[name]}
    columns |= seen
    # Some backends answer "no such Variable" when they fail. An older Variable that theirs had hidden replaces nothing.
    is_replaced = listed and ("variable_fingerprint" in changed or _gives_rule_in_force(source, listed))
    if changed and last_origin == Origin.BACKEND and not in_backend and not is_replaced:
        text = (
            f"The secrets backend no longer gives the Variable {variable_key(source.name)!r}: it was removed, or the "
            "backend fails. The rule stays in force until you save another one, or delete the source."
        )
        report_problem(source, Problem.RULE_VANISHED, text)
    elif changed:
        _adopt(source, variable, by="timeliness")
    release_held_rule(source)


def _can_tell(last_origin: str | None, variable: RuleVariable | None) -> bool:
    """A command may run without the API server's environment, backend or Fernet key, and so find no rule there."""
    precedence = [*Origin, None]
    origin = variable and variable.origin
    seems_gone = last_origin != Origin.DATABASE and precedence.index(origin) > precedence.index(last_origin)
    return not seems_gone and not (variable and variable.text is None)


def _gives_rule_in_force(source: LockedSource, variable: RuleVariable) -> bool:
    try:
        return rule_of(source.name, variable) == source.state.rule
    except ValueError:
        return False


def _adopt(source: LockedSource, variable: RuleVariable | None, *, by: str) -> None:
    source.columns |= {"variable_origin": variable and variable.origin.value, "rule_held_for": None}
    clear_problem(source, Problem.RULE_VANISHED)
    try:
        rule = rule_of(source.name, variable) if variable else Learned()
    except ValueError as error:
        report_problem(source, Problem.INVALID_RULE, str(error), about=(variable and variable.text) or "")
        return
    clear_problem(source, Problem.INVALID_RULE)
    if variable is None and source.has_variable and source.state.due:
        # A deployment may delete its Variables and set them again. That must not cost the deadline in between.
        source.columns["rule_held_for"] = source.state.due.deadline
    else:
        _put_in_force(source, rule, has_variable=variable is not None, by=by)


def release_held_rule(source: LockedSource) -> None:
    """A deleted rule holds until its pending deadline is met or its outage ends."""
    held_for, state = source.columns["rule_held_for"], source.state
    if held_for and state.due and (state.outage or state.due.deadline == held_for):
        source.columns["rule_held_for"] = state.due.deadline
    elif held_for:
        source.columns["rule_held_for"] = None
        _put_in_force(source, Learned(), has_variable=False, by="timeliness")


def _put_in_force(source: LockedSource, rule: Rule, *, has_variable: bool, by: str) -> None:
    old, now = source.state.rule, source.now
    if (rule, has_variable) == (old, source.has_variable):
        return
    if source.is_new:
        source.state = SourceState.blank(rule, now)
    else:
        source.state = source.state.under(rule, source.history, source.skips, now)
    source.has_variable = has_variable
    if rule.asset != source.columns["asset"]:
        clear_problem(source, Problem.UNKNOWN_NAME)
        follow_asset(source)
    keys = rule.as_mapping() if has_variable else None
    airflow_tables.audit(source.tx, "rule_changed", by, source=source.name, rule=keys)


@contextmanager
def caught_up(tx: Transaction, name: str) -> Iterator[LockedSource]:
    """The locked source, with the rule and the asset events that no sweep has seen yet. A rule alone makes a source."""
    with locked(tx, name, create=variables.find(tx, name, None) is not None) as source:
        catch_up(source)
        yield source
        release_held_rule(source)


def catch_up(source: LockedSource) -> None:
    follow_variable(source)
    source.ensure_deadline()
    record_events(source)


def rule_of(name: str, variable: RuleVariable) -> Rule:
    """Raises a ``ValueError`` that names the Variable, the key and the fix."""
    try:
        if checked_name(name) != name:
            raise ValueError("Its key has a space before or after the source's name. Remove it.")
        if variable.text is None:
            raise ValueError("It cannot be decrypted. Check [core] fernet_key, or save it again.")
        return parse_rule(variable.text)
    except ValueError as error:
        raise ValueError(f"Variable {variable_key(name)!r}: {error}") from None


@writes
def refresh_rule(tx: Transaction, name: str) -> None:
    """What a sweep does for a source whose Variable has come, changed or gone."""
    with locked(tx, name, create=True) as source:
        follow_variable(source, sweeping=True)


@reads
def get_rule(tx: Transaction, name: str) -> RuleText:
    return current_rule_text(tx, name)


def current_rule_text(tx: Transaction, name: str) -> RuleText:
    source = tables.source.c
    last_origin = tx.db.scalar(select(source.variable_origin).where(source.name_digest == variables.digest(name)))
    try:
        variable = variables.find(tx, name, last_origin)
    except NoAnswer:
        raise LedgerError(f"The secrets backend that holds the rule of {name!r} does not answer.") from None
    if variable is None:
        return RuleText(None, None, "none")
    return RuleText(variable.text, variable.origin, variables.digest(variable.text or ""))


def writable_rule_text(tx: Transaction, name: str) -> RuleText:
    """The present text, or an error that says why no other can be written."""
    key = variable_key(name)
    row = airflow_tables.variable_row(tx.db, key)
    if row and row.key != key:
        raise LedgerError(
            f"This database cannot tell the Variable {key!r} from {row.key!r}. Rename one of the sources."
        )
    current = current_rule_text(tx, name)
    if current.origin not in (Origin.DATABASE, None):
        raise LedgerError(f"The Variable {key!r} comes from the {current.origin}. Change it there.")
    return current


def write_rule(source: LockedSource, text: str, *, by: str, replaces: str | None = None) -> None:
    """Write the Variable and put its rule in force."""
    tx, key = source.tx, variable_key(source.name)
    parse_rule(text)
    exists = airflow_tables.variable_row(tx.db, key, lock=True) is not None
    current = writable_rule_text(tx, source.name)
    if replaces not in (None, current.version):
        raise Conflict(f"Someone else has changed the rule of {source.name!r} in the meantime.")
    if current.text != text:
        airflow_tables.write_variable(tx, key, text, exists=exists)
    written = variables.listed(tx, source.name)
    source.columns |= {"variable_fingerprint": written and written.fingerprint, "backend_fingerprint": None}
    in_force = source.state.rule, source.has_variable
    _adopt(source, written, by=by)
    if current.text != text and in_force == (source.state.rule, source.has_variable):
        # Only a comment has changed, or an invalid text is mended. That is a write all the same.
        airflow_tables.audit(tx, "rule_changed", by, source=source.name, rule=source.state.rule.as_mapping())


@writes
def set_rule(tx: Transaction, name: str, text: str, *, by: str, replaces: str | None = None) -> None:
    """Raises a ``RuleError`` for a bad rule, and a ``Conflict`` unless ``replaces`` is None or the current version."""
    with locked(tx, checked_name(name), create=True) as source:
        write_rule(source, text, by=by, replaces=replaces)
