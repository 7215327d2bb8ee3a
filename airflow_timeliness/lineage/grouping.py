"""Which sources stay in an incident as their causes change."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from airflow_timeliness.lineage.outline import Node


class Member(NamedTuple):
    """A source in an incident that is still out, or warned of."""

    leads: bool
    """The trouble was its own, so the incident is about this source."""
    root_before: Node
    root: Node | None
    """None if it could not be worked out."""
    reaches_no_further: bool = False
    """The trouble is still its own, and holds up no more sources than the incident has told of."""


def root_of(members: Iterable[Member], root_before: Node) -> Node:
    """Of their incident. It takes on no trouble that reaches further, whose other sources would join it untold."""
    return next((one.root for one in members if one.leads and one.reaches_no_further and one.root), root_before)


def stays(member: Member, incident_root: Node, *, has_lead: bool) -> bool:
    """If not, it is told again, in the incident of its new root. With no root, only a lead that is out can hold it."""
    if member.leads or (member.root is None and has_lead):
        return True
    return member.root in (member.root_before, incident_root)
