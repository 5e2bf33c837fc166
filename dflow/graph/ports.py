"""The ends of a graph's edges."""

import itertools
from typing import TYPE_CHECKING

from dflow._core.tensor import Tensor
from dflow.dtypes import TensorDesc
from dflow.errors import DfException
from dflow.graph.session import other_names

if TYPE_CHECKING:
    from dflow.graph.nodes import FlowNode

serials = itertools.count()  # inputs and nodes keep the order in which they were made


class FlowData:
    """An input of a graph. Calls take their values in the order that the inputs were made.

    With a `schema`, a value of another dtype or shape fails; in calls and maps an axis of -1 may
    have any size.
    """

    def __init__(
        self, data_cls: type = Tensor, schema: TensorDesc | None = None, name: str | None = None
    ) -> None:
        if data_cls is not Tensor:
            raise DfException(
                f"data_cls can only be Tensor, not {data_cls!r}; an input takes any value as it "
                "is, and a name goes in name="
            )
        if schema is not None and not isinstance(schema, TensorDesc):
            raise DfException(f"schema must be a TensorDesc, not {schema!r}")
        self.data_cls = data_cls
        self.schema = schema
        self.name = other_names.take(name, "FlowData")
        self._serial = next(serials)

    def __repr__(self) -> str:
        return f"<FlowData {self.name!r}>"


class FlowOutput:
    """Output `index` of `node`."""

    def __init__(self, node: "FlowNode", index: int) -> None:
        self.node = node
        self.index = index

    def __repr__(self) -> str:
        return f"<output {self.index} of {self.node.name!r}>"


class LatestPort:
    """What `latest` gives: a port that a node reads without waiting for it."""

    def __init__(self, port: FlowData | FlowOutput, default: object) -> None:
        self.port = port
        self.default = default


Port = FlowData | FlowOutput | LatestPort
