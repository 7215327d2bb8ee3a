"""Keeps each source's rule in step with its Variable."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy import select

from airflow_timeliness.common.names import checked_name, variable_key
from airflow_timeliness.ledger.airflow import airflow_tables, variables
from airflow_timeliness.ledger.airflow.secrets_backend import NoAnswer
from airflow_timeliness.ledger.airflow.variables import Origin, RuleVariable
from airflow_timeliness.ledger.alerts.create import Cause, raise_alerts
from airflow_timeliness.ledger.db import tables
from airflow_timeliness.ledger.db.transactions import Transaction, reads, writes
from airflow_timeliness.ledger.deliveries.assets import follow_asset, record_events
from airflow_timeliness.ledger.errors import Conflict, LedgerError
from airflow_timeliness.ledger.sources.lock import OUTAGE_KINDS, LockedSource, locked
from airflow_timeliness.protocol import AlertKind
from airflow_timeliness.rules.models import Learned, Rule
from airflow_timeliness.rules.parsing import parse_rule
from airflow_timeliness.schedule.state import SourceState

_PRECEDENCE = [*Origin, None]


@dataclass(frozen=True)
class RuleText:
    text: str | None
    origin: Origin | None
    version: str
    """Pass it to ``set_rule`` to be sure that nobody has changed the text since."""


def follow_variable(source: LockedSource, *, by: str = "timeliness", sweeping: bool = False) -> None:
    """Put the Variable's rule in force, if it has changed and is valid."""
    last_origin = source.columns["variable_origin"]
    try:
        variable = variables.find(source.tx, source.name, last_origin)
    except NoAnswer:
        return
    origin, fingerprint = (variable.origin, variable.fingerprint) if variable else (None, None)
    if fingerprint == source.columns["variable_fingerprint"]:
        return
    # A command may run without the API server's environment, backend or Fernet key. Only a sweep can tell that a rule
    # is gone from there, or cannot be decrypted.
    seems_gone = last_origin != Origin.DATABASE and _PRECEDENCE.index(origin) > _PRECEDENCE.index(last_origin)
    if not sweeping and (seems_gone or (variable and variable.text is None)):
        return

    source.columns |= {"variable_origin": origin and origin.value, "variable_fingerprint": fingerprint}
    try:
        rule = rule_of(source.name, variable) if variable else Learned()
    except ValueError as error:
        _reject(source, (variable and variable.text) or "", str(error))
        return
    if source.columns["rule_error"]:
        source.close_alerts(AlertKind.INVALID_RULE)
        source.columns |= {"rule_error": None, "bad_text_digest": None}
    if (rule, variable is not None) != (source.state.rule, source.has_variable):
        _put_in_force(source, rule, has_variable=variable is not None)
        airflow_tables.audit(source.tx, "rule_changed", by, source=source.name, rule=variable and rule.as_mapping())


@contextmanager
def caught_up(tx: Transaction, name: str) -> Iterator[LockedSource]:
    """The locked source, with the rule and the asset events that no sweep has seen yet. A rule alone makes a source."""
    with locked(tx, name, create=variables.find(tx, name, None) is not None) as source:
        catch_up(source)
        yield source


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


def _reject(source: LockedSource, text: str, error: str) -> None:
    if source.columns["bad_text_digest"] == variables.digest(text):
        return
    source.close_alerts(AlertKind.INVALID_RULE)
    source.columns |= {"rule_error": error, "bad_text_digest": variables.digest(text), "rule_id": source.rule_id()}
    cause = Cause(AlertKind.INVALID_RULE, source.columns, source.state.rule, source.now, error)
    raise_alerts(source.tx, [cause], source.now)


def _put_in_force(source: LockedSource, rule: Rule, *, has_variable: bool) -> None:
    old, now = source.state.rule, source.now
    if source.is_new:
        source.state = SourceState.blank(rule, now)
    else:
        source.state = source.state.under(rule, source.history, source.skips, now)
    source.has_variable = has_variable
    if rule.asset != old.asset:
        if source.state.due is None:
            source.state = replace(source.state, advice="")
        follow_asset(source)
    if source.columns["missed_at"] and rule.remind_every != old.remind_every and not _is_acknowledged(source):
        source.columns["remind_at"] = rule.remind_every and rule.remind_every.added_to(now, rule.zone)


def _is_acknowledged(source: LockedSource) -> bool:
    alert = tables.alert.c
    outage = source.open_alerts(*OUTAGE_KINDS)
    return source.tx.db.scalar(select(alert.id).where(outage, alert.acknowledged_at.is_not(None)).limit(1)) is not None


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


def write_rule(source: LockedSource, text: str, *, by: str, replaces: str | None = None) -> None:
    """Write the Variable and put its rule in force."""
    tx, key = source.tx, variable_key(source.name)
    parse_rule(text)
    row = airflow_tables.variable_row(tx.db, key, lock=True)
    if row and row.key != key:
        raise LedgerError(
            f"This database cannot tell the Variable {key!r} from {row.key!r}. Rename one of the sources."
        )
    current = current_rule_text(tx, source.name)
    if current.origin not in (Origin.DATABASE, None):
        raise LedgerError(f"The Variable {key!r} comes from the {current.origin}. Change it there.")
    if replaces not in (None, current.version):
        raise Conflict(f"Someone else has changed the rule of {source.name!r} in the meantime.")
    if current.text != text:
        airflow_tables.write_variable(tx, key, text, exists=row is not None)
    follow_variable(source, by=by)


@writes
def set_rule(tx: Transaction, name: str, text: str, *, by: str, replaces: str | None = None) -> None:
    """Raises a ``RuleError`` for a bad rule, and a ``Conflict`` unless ``replaces`` is None or the current version."""
    with locked(tx, checked_name(name), create=True) as source:
        write_rule(source, text, by=by, replaces=replaces)
