"""Lays out the sources that a root holds up, in columns by their distance from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from airflow_timeliness.lineage.graph import Graph
from airflow_timeliness.lineage.outline import Node


class Layout(NamedTuple):
    layers: dict[Node, int]
    """The root has 0. Every edge points to a higher one."""
    edges: list[tuple[Node, Node]]


def lay_out(graph: Graph, root: Node, names: Collection[str]) -> Layout:
    """A source that follows none of the others hangs on the root."""
    nodes = {name: Node("source", name) for name in names if Node("source", name) != root}
    before = {
        node: [nodes[other] for other in graph.sources_before(name) if other in nodes] for name, node in nodes.items()
    }
    after = defaultdict(list)
    for node, others in before.items():
        for other in others:
            after[other].append(node)

    layers, edges = {root: 0}, []
    lacking = {node: len(others) for node, others in before.items()}
    ready = [node for node, count in lacking.items() if not count]
    while lacking:
        # With none ready, the rest hang on a cycle, which is cut at the first of them.
        node = ready.pop() if ready else next(iter(lacking))
        del lacking[node]
        parents = [other for other in before[node] if other in layers] or [root]
        layers[node] = 1 + max(layers[parent] for parent in parents)
        edges += [(parent, node) for parent in parents]
        for follower in after[node]:
            if follower in lacking:
                lacking[follower] -= 1
                ready += [] if lacking[follower] else [follower]
    return Layout(layers, edges)
