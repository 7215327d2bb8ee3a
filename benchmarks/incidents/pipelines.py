"""Makes up families of daily pipelines that feed one another."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from random import Random

from airflow_timeliness.lineage.graph import Graph
from airflow_timeliness.lineage.outline import AssetCondition, DagOutline, Node, SourceOutline, TaskOutline

MINUTE, HOUR, DAY = 60, 3600, 86_400
DEEPEST = 6


class Link(Enum):
    """What sets a pipeline off."""

    OUTSIDE = auto()
    """It is no DAG: its data is reported from outside Airflow."""
    CRON = auto()
    ASSETS = auto()
    DELIVERY_SENSOR = auto()
    TASK_SENSOR = auto()
    TRIGGER = auto()


@dataclass(eq=False)
class Pipeline:
    """A DAG of two tasks, and the asset of the same name that the second writes. Times are seconds from midnight."""

    name: str
    link: Link
    parents: list[Pipeline]
    starts_at: int
    takes: dict[str, float]
    is_watched: bool
    children: list[Pipeline] = field(default_factory=list)
    deadline: int = 0

    def __post_init__(self) -> None:
        self.depth = 1 + max((parent.depth for parent in self.parents), default=0)
        self.arrives_at = max([self.starts_at, *(one.arrives_at for one in self.parents)]) + sum(self.takes.values())
        self.ancestry = {self.name}.union(*(parent.ancestry for parent in self.parents))
        for parent in self.parents:
            parent.children.append(self)

    @property
    def has_sensor(self) -> bool:
        return self.link in (Link.DELIVERY_SENSOR, Link.TASK_SENSOR)

    @property
    def task_ids(self) -> list[str]:
        triggers = [f"start_{child.name}" for child in self.children if child.link is Link.TRIGGER]
        return [*(["wait"] if self.has_sensor else []), *self.takes, *triggers]


def family(random: Random, prefix: str, sources: int) -> list[Pipeline]:
    starts_at = random.randrange(1, 4) * HOUR
    roots, made = 1 + sources // 15, []
    while sum(one.is_watched for one in made) < sources:
        is_root = len(made) < roots
        link, parents = (random.choices([Link.CRON, Link.OUTSIDE], [3, 1])[0], []) if is_root else _link(random, made)
        takes = {} if link is Link.OUTSIDE else {task: random.uniform(2, 30) * MINUTE for task in ("extract", "load")}
        pipeline = Pipeline(f"{prefix}_{len(made)}", link, parents, starts_at, takes, is_root or random.random() < 0.9)
        # As people set them: a quarter more than the work takes, and then from half an hour to three hours.
        spare = (pipeline.arrives_at - starts_at) / 4 + random.uniform(0.5, 3) * HOUR
        pipeline.deadline = round((pipeline.arrives_at + spare) / (15 * MINUTE)) * 15 * MINUTE
        made.append(pipeline)
    return made


def _link(random: Random, made: list[Pipeline]) -> tuple[Link, list[Pipeline]]:
    shallow = [one for one in made if one.depth < DEEPEST]
    parent = random.choice(shallow)
    if parent.link is Link.OUTSIDE:
        return Link.DELIVERY_SENSOR, [parent]
    link = random.choices([Link.ASSETS, Link.DELIVERY_SENSOR, Link.TASK_SENSOR, Link.TRIGGER], [7, 1, 1, 1])[0]
    if link is Link.DELIVERY_SENSOR and not parent.is_watched:
        link = Link.ASSETS
    other = random.choice(shallow)
    has_two = link is Link.ASSETS and other is not parent and other.link is not Link.OUTSIDE and random.random() < 0.25
    return link, [parent, other] if has_two else [parent]


def graph_of(pipelines: list[Pipeline]) -> Graph:
    dags = {one.name: _outline(one) for one in pipelines if one.link is not Link.OUTSIDE}
    sources = {
        one.name: SourceOutline((Node("asset", one.name),) if one.name in dags else ())
        for one in pipelines
        if one.is_watched
    }
    return Graph(dags, sources)


def _outline(pipeline: Pipeline) -> DagOutline:
    tasks, before = {}, ()
    for task_id in pipeline.task_ids:
        awaits = ()
        if task_id == "wait":
            name = pipeline.parents[0].name
            awaits = (Node("source", name) if pipeline.link is Link.DELIVERY_SENSOR else Node("task", name, "load"),)
        outlets = (Node("asset", pipeline.name),) if task_id == "load" else ()
        triggers = task_id.removeprefix("start_") if task_id.startswith("start_") else None
        tasks[task_id] = TaskOutline(upstream=before, outlets=outlets, awaits=awaits, triggers=triggers)
        before = (task_id,)
    assets = tuple(Node("asset", parent.name) for parent in pipeline.parents)
    return DagOutline(tasks, AssetCondition(True, assets) if pipeline.link is Link.ASSETS else None)
