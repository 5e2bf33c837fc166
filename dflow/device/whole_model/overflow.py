"""Tells of values that are too large for float16, which would otherwise go wrong in silence."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from dflow.device.program import Watch
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import is_choice, sides
from dflow.device.whole_model.comparison import ROUNDS_TO_INFINITY
from dflow.device.whole_model.network import Network, copied
from dflow.device.whole_model.numerics import Rewriter, on_npu
from dflow.device.whole_model.tracing import Tracer
from dflow.device.whole_model.weights import FLOAT16_MAX
from dflow.errors import GraphError, logger

_ZERO = "@zero"


def clipped_constants(assignment: Assignment) -> Iterator[str]:
    weights = (w for layer in assignment.on("npu") for w in assignment.weights(layer).values())
    for name in sorted({w.name for w in weights if w.form == "float16"} - assignment.masks):
        size = np.abs(assignment.network.array(name))
        if clipped := np.count_nonzero((size > FLOAT16_MAX) & np.isfinite(size)):
            yield f"{clipped} value(s) of the constant {name!r} were clipped to float16"


def watch_overflow(model: onnx.ModelProto, rewriter: Rewriter) -> Watch | None:
    """Give the device's model one more output, the sum of all its float16 values.

    The outputs alone would not do: a division or a sigmoid makes an infinity finite and wrong.
    """
    assignment = rewriter.assignment
    halves = (rewriter.entering | rewriter.results) - rewriter.grids.keys() - assignment.masks
    if not halves:
        return None
    watched = {on_npu(name) if name in rewriter.entering else name for name in halves}
    model.graph.initializer.append(helper.make_tensor(_ZERO, TensorProto.FLOAT, (), [0]))
    _add_sum(model.graph, watched, "@sum")
    layers = {name: layer.name for layer in assignment.layers for name in layer.outputs}
    return _Watch(assignment.network, {name: layers.get(name, name) for name in halves})


def _add_sum(graph: onnx.GraphProto, watched: Container[str], total: str) -> None:
    nodes, sums = [], [_ZERO]
    for node in map(copied, graph.node):
        nodes.append(node)
        for name in filter(watched.__contains__, node.output):
            sums.append(f"{name}@sum")
            nodes.append(helper.make_node("ReduceSum", [name], sums[-1:], keepdims=0))
        if is_choice(node):
            sums.append(f"{node.name}@branch")
            node.output.append(sums[-1])
            for side, body in sides(node):
                _add_sum(body, watched, f"{sums[-1]},{side.value}")
    del graph.node[:]
    graph.node.extend([*nodes, helper.make_node("Sum", sums, [total])])
    graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, ()))


class _Watch:
    """Warns once. It runs on the device's thread."""

    def __init__(self, network: Network, layers: Mapping[str, str]) -> None:
        self._network = network
        self._layers = layers
        self._alarms = 0
        self._has_warned = False

    def __call__(self, feed: Mapping[str, Any], total: Any) -> None:
        if self._has_warned or np.isfinite(total):
            return
        # Some models have infinities in float32 too. Telling takes a run, so it is done ever less.
        self._alarms += 1
        if self._alarms.bit_count() == 1 and (culprit := self._culprit(feed)):
            self._has_warned = True
            logger().warning(
                "%s overflows float16 at %r, which reaches %.3g, so its results are wrong; "
                "compile it with precision='w8a16' or with overrides, or run it on the CPU",
                self._network.name,
                *culprit,
            )

    def _culprit(self, feed: Mapping[str, Any]) -> tuple[str, float] | None:
        try:
            for name, values in Tracer(self._network, threads=1).tensors(feed):
                if name in self._layers:
                    largest = float(np.abs(values).max(where=np.isfinite(values), initial=0))
                    if largest >= 0.99 * ROUNDS_TO_INFINITY:  # rounding on the way adds a little
                        return self._layers[name], largest
        except GraphError:  # rounding may be what let the device's run go through
            pass
        return None
