"""Runs a frozen graph with TensorFlow itself, for those that have no form in ONNX."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dflow._extras import require
from dflow.errors import FLOW_FUNC_FAILED, GraphClosed, GraphError
from dflow.models.ports import Port, as_inputs, warn_of_rounding
from dflow.models.replicas import twin


def tensorflow() -> Any:
    return require("tensorflow", "tensorflow", "Loading a TensorFlow graph")


def import_graph(graph_def: Any) -> Any:
    tf = tensorflow()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def port_of(name: str, tensor: Any) -> Port:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Port(name, np.dtype(tensor.dtype.as_numpy_dtype), shape)


class TensorFlowModel:
    """A GraphDef with the face of `Model`. Its ports are named as tensors, such as "x:0".

    TensorFlow casts each input to the type of its placeholder.
    """

    dynamically_quantized = False

    def __init__(
        self,
        graph_def: Any,
        inputs: Sequence[Port],
        outputs: Sequence[str],
        name: str,
        threads: int | None,
    ) -> None:
        v1, graph = tensorflow().compat.v1, import_graph(graph_def)
        self._arguments = graph_def, inputs, outputs, name, threads
        self.name, self.nbytes, self.inputs = name, graph_def.ByteSize(), tuple(inputs)
        self.outputs = tuple(port_of(each, graph.get_tensor_by_name(each)) for each in outputs)
        declared = [port_of(port.name, graph.get_tensor_by_name(port.name)) for port in inputs]
        warn_of_rounding(name, inputs, declared)
        config = v1.ConfigProto(device_count={"GPU": 0}, intra_op_parallelism_threads=threads or 0)
        self._session: Any = v1.Session(graph=graph, config=config)

    def run(self, *values: Any) -> list[Any]:
        """Give the outputs for one value per input. Any thread may call it."""
        arrays, session = as_inputs(self.name, self.inputs, values), self._session
        if session is None:
            raise GraphClosed(f"{self.name} cannot run: it is closed")
        feed = {port.name: array for port, array in zip(self.inputs, arrays, strict=True)}
        try:
            results = session.run([port.name for port in self.outputs], feed)
        except tensorflow().errors.OpError as error:
            raise GraphError(f"{self.name} failed: {error.message}", FLOW_FUNC_FAILED) from None
        # Copies, since TensorFlow hands back an input that passes through unchanged.
        pairs = zip(results, self.outputs, strict=True)
        return [np.array(result, port.dtype) for result, port in pairs]

    def replica(self) -> "TensorFlowModel | None":
        """A handle that is closed on its own, unless this one is closed."""
        other = twin(self)
        return None if other._session is None else other

    def terminate(self) -> None:
        """Does nothing: a run in flight goes on to its end."""

    def close(self) -> None:
        """Free the model once the runs in flight have returned. Safe to repeat."""
        self._session = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorFlowModel, self._arguments

    def __repr__(self) -> str:
        return f"<{self.name}>"
