"""A user's program, which passes `mypy --strict` against the installed package, and runs."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import dflow as df
from dflow import device, transport


@df.pyflow
def parse(line: str) -> NDArray[np.float32]:
    return np.array(line.split(), np.float32)


@df.pyflow(batch=df.DynamicBatch(8), replicas=2)
def add_up(rows: NDArray[np.float32]) -> list[float]:
    return [float(row.sum()) for row in rows]


class Scale:
    def __init__(self, factor: float) -> None:
        self.factor = factor

    @df.method()
    def apply(self, value: float) -> float:
        return value * self.factor


def run_a_graph() -> None:
    scale = df.pyflow(Scale).fnode(2.0)  # mypy does not follow a decorator on a class
    with df.FlowGraph([scale.apply(add_up(parse(df.FlowData())))], workers=2) as graph:
        future: Future[Any] = graph.submit("1 2", timeout=30)
        results: Iterator[Any] = graph.map(["3 4"], on_error="return")
        assert (future.result(), next(results), asyncio.run(graph.acall("5 6"))) == (6, 14, 22)
        try:
            graph("oops")
        except df.NodeError as error:
            name: str = error.node
            failures: int = graph.stats().nodes[name].failed
            assert failures == 1

        if TYPE_CHECKING:  # `--strict` reports an unneeded ignore, so these must stay errors
            graph.close(drain="yes")  # type: ignore[arg-type]
            print(graph.stats().lost)  # type: ignore[attr-defined]
            df.DynamicBatch("eight")  # type: ignore[arg-type]


def send_a_message() -> None:
    tensor = df.Tensor(np.arange(4, dtype=np.int32))
    data: bytes = df.FlowMsg(tensor).to_bytes()
    first, second = transport.pair()
    with first, second:
        first.write(transport.Message(metadata=data))
        assert df.FlowMsg.from_bytes(second.receive().result(30).metadata).value.shape == (4,)


def use_the_device() -> None:
    with device.create_context() as context:
        builder = device.GraphBuilder(context)
        compiled = builder.build({"y": builder.relu(builder.input("x", "float32", [2]))})
        x = context.create_tensor("float32", [2], writable=True)
        y = context.create_tensor("float32", [2], readable=True)
        context.write_tensor(x, np.array([-1, 1], np.float32))
        context.dispatch(compiled, {"x": x}, {"y": y})
        assert context.read_tensor(y).tolist() == [0, 1]


run_a_graph()
send_a_message()
use_the_device()
