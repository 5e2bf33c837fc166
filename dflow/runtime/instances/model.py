"""A model as a node's instance, and the budget of threads that a graph's models share."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dflow._core.data import Tensor
from dflow._core.engine import cancelled
from dflow.errors import DfAbortException, DfException, GraphClosed, GraphError
from dflow.plan.nodes import GraphBody, ModelBody, Node, Plan, UdfBody
from dflow.runtime.instances.base import Instance


class ModelInstance(Instance):
    can_abort = True

    def __init__(self, body: ModelBody, threads: int | None, outputs: int) -> None:
        self._model = body.open(threads)
        self.assignment = getattr(self._model, "assignment", None)
        fed_back = [each.output for each in body.state]
        order = [i for i in range(len(self._model.outputs)) if i not in fed_back]
        if len(order) != outputs:
            names = ", ".join(repr(port.name) for port in self._model.outputs)
            raise GraphError(
                f"the node has {outputs} output(s), but its model has {len(self._model.outputs)} "
                f"({names}); give fnode that number"
            )
        order += fed_back
        gate = self._gate = threading.Lock()  # keeps an abort from hitting the next call
        run_model = self._model.run
        if hasattr(self._model, "skip_when"):
            self._model.skip_when(cancelled)

        def run(values: tuple[object, ...]) -> list[Any]:
            if gate.locked():
                with gate:
                    pass
            try:
                results: list[Any] = run_model(*values)
            except GraphClosed as error:
                if cancelled():
                    raise DfAbortException(error.message) from None
                raise
            return results

        def one(*values: object) -> Any:
            return run(values)[0]

        def several(*values: object) -> Any:
            results = run(values)
            return tuple([results[i] for i in order] if fed_back else results)

        def as_tensors(*values: object) -> Any:
            tensors = tuple(map(_as_tensor, run(values)))
            return tensors if outputs > 1 else tensors[0]

        function = as_tensors if body.gives_tensors else one if len(order) == 1 else several
        super().__init__([function if body.arguments is None else body.arguments.bind(function)])

    def abort(self, is_forsaken: Callable[[], bool]) -> None:
        if self._gate.acquire(blocking=False):  # else another thread is doing this
            try:
                if is_forsaken():
                    self._model.terminate()
            finally:
                self._gate.release()

    def interrupt(self) -> None:
        self._model.terminate()

    def close(self) -> None:
        self._model.close()


def _as_tensor(value: object) -> object:
    if not isinstance(value, np.ndarray):
        return value  # a sequence or a map
    try:
        return Tensor.wrap(value)
    except (DfException, BufferError, TypeError, ValueError):
        return Tensor(value)  # strings, which have a layout of their own


def thread_shares(plan: Plan) -> dict[int, int]:
    """The threads of each model instance in the plan and its nested graphs, by id() of its body."""
    bodies = [body for body in _model_instances(plan.nodes) if body.weight]
    if not bodies:
        return {}
    from dflow.models import share_threads

    shares = share_threads([body.threads for body in bodies], [body.weight for body in bodies])
    return dict(zip(map(id, bodies), shares, strict=True))  # of equals, the last gets least


def _model_instances(nodes: tuple[Node, ...]) -> Iterator[ModelBody]:
    for node in nodes:
        body = node.body
        if isinstance(body, GraphBody):
            yield from _model_instances(body.plan.nodes)
        for _ in range(0 if node.options.run_on == "ray" else node.instances):
            if isinstance(body, ModelBody):
                yield body
            elif isinstance(body, UdfBody):
                for closure in body.closures.values():
                    yield from _model_instances(closure.nodes)
