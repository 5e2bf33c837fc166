"""A graph as the pictures and the profiler see it: plain data."""

from typing import Literal, NamedTuple

from dflow.profiler.advice import Traits


class Box(NamedTuple):
    name: str
    role: Literal["input", "node", "output"]
    detail: str = ""  # what sort of node it is, and its options


class Arrow(NamedTuple):
    """Between two of `Outline.boxes`."""

    source: int
    target: int
    label: str = ""
    is_latest: bool = False


class Outline(NamedTuple):
    name: str
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]


class TracedStage(NamedTuple):
    """One stage of a node. `is_call` says that its jobs count as the node's calls."""

    node: str
    label: str
    is_call: bool
    instances: int
    depth: int
    upstream: tuple[int, ...]  # the nearest stages that run jobs


class TracedGraph(NamedTuple):
    outline: Outline
    nodes: dict[str, Traits]
    stages: dict[int, TracedStage]  # by the number that a stage's events carry
