"""Three trivial stages, and an echo between processes, beside other systems that do such work."""

import asyncio
import contextlib
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from itertools import repeat
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench._echo_peers import FRAME_SHAPE, child
from bench._ray import local_ray
from bench.core import MESSAGE, Sides, chain, mapped, stage, three_stages
from bench.harness import Absent, Side, compare, optional, timed

STAGES = "3 trivial stages through `map`"


def against(peer: Side) -> Sides:
    with three_stages()[1] as graph:
        yield mapped(graph, MESSAGE, 100_000), peer


@compare(STAGES, peer="asyncio tasks + Queue(64)")
def asyncio_queues() -> Sides:
    count = 20_000

    async def pipeline() -> None:
        queues: list[asyncio.Queue[Any]] = [asyncio.Queue(64) for _ in range(4)]

        async def produce() -> None:
            for _ in range(count):
                await queues[0].put(MESSAGE)

        async def serve(source: asyncio.Queue[Any], to: asyncio.Queue[Any]) -> None:
            for _ in range(count):
                await to.put(stage(await source.get()))

        async def consume() -> None:
            for _ in range(count):
                await queues[-1].get()

        await asyncio.gather(produce(), *map(serve, queues, queues[1:]), consume())

    yield from against(timed(lambda: asyncio.run(pipeline()), per=count))


@compare(STAGES, peer="SPDL, async stages", rounds=5)
def spdl() -> Sides:
    builder, count = optional("spdl.pipeline").PipelineBuilder, 2000

    async def on_the_loop(value: Any) -> Any:  # which spares it a thread for each call
        return stage(value)

    def peer() -> float:
        parts = builder().add_source(repeat(MESSAGE, count))
        for _ in range(3):
            parts = parts.pipe(on_the_loop)
        pipeline = parts.add_sink(64).build(num_threads=1, use_thread_output_queue=True)
        with pipeline.auto_stop():
            return timed(lambda: deque(pipeline, 0), per=count)()

    yield from against(peer)


def gstreamer_peer(between: str) -> Side:
    """The time of a run with no buffers is taken off."""
    launch, count = shutil.which("gst-launch-1.0"), 50_000
    if launch is None:
        raise Absent("gst-launch-1.0 is not installed")

    def run(buffers: int) -> float:
        source = f"fakesrc num-buffers={buffers} sizetype=fixed sizemax=64"
        elements = f"{source} {f'{between} ! identity ' * 3} ! fakesink sync=false"
        start = time.perf_counter()
        subprocess.run([launch, "-q", *elements.split()], check=True)
        return time.perf_counter() - start

    return lambda: (run(count) - run(0)) / count


@compare(STAGES, peer="GStreamer, native stages with queues of 64", rounds=5)
def gstreamer_with_queues() -> Sides:
    yield from against(gstreamer_peer("! queue max-size-buffers=64"))


@compare(STAGES, peer="GStreamer, native stages on one thread", rounds=5)
def gstreamer_on_one_thread() -> Sides:
    yield from against(gstreamer_peer(""))


@compare("3 trivial stages through `map`, each in a process", peer="Ray Compiled Graphs", rounds=3)
def ray_compiled_graphs() -> Sides:
    """A compiled graph spins while idle, so each of its turns builds it anew, off the clock."""
    ray, count = optional("ray"), 2000

    @ray.remote(num_cpus=0)
    class Stage:
        def run(self, value: Any) -> Any:
            return value

    def peer() -> float:
        actors = [Stage.remote() for _ in range(3)]
        with optional("ray.dag").InputNode() as port:
            for actor in actors:
                port = actor.run.bind(port)
        compiled = port.experimental_compile()

        def stream() -> None:
            pending: deque[Any] = deque()
            for _ in range(count):
                pending.append(compiled.execute(MESSAGE))
                if len(pending) == 8:  # it allows 10 in flight
                    ray.get(pending.popleft())
            ray.get(list(pending))

        ray.get(compiled.execute(MESSAGE))
        try:
            return timed(stream, per=count)()
        finally:
            compiled.teardown(kill_actors=True)

    with local_ray(), chain(stage, stage, stage, depth=64, run_on="process")[1] as graph:
        yield mapped(graph, MESSAGE, count), peer


def _zmq_echo(control: Connection, address: str) -> None:
    zmq = optional("zmq")
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.connect(address)
        copy = control.recv()
        while len(message := socket.recv(copy=copy)):
            socket.send(message, copy=copy)


@contextlib.contextmanager
def pyzmq(payload: np.ndarray[Any, Any], turns: int) -> Iterator[Side]:
    zmq, copy = optional("zmq"), payload.nbytes < 65536  # as pyzmq advises
    with contextlib.ExitStack() as stack:
        address = f"ipc://{stack.enter_context(tempfile.TemporaryDirectory())}/echo"
        socket = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PAIR))
        socket.bind(address)
        stack.enter_context(child(_zmq_echo, address)).send(copy)
        stack.callback(socket.send, b"")
        yield timed(lambda: (socket.send(payload, copy=copy), socket.recv(copy=copy)), repeat=turns)


def echo_against_pyzmq(payload: np.ndarray[Any, Any], turns: int) -> Sides:
    with pyzmq(payload, turns) as peer, chain(stage, run_on="process")[1] as graph:
        yield timed(lambda: graph(payload), repeat=turns), peer


@compare("A process node echoes 64 bytes", peer="pyzmq, ipc")
def pyzmq_small() -> Sides:
    yield from echo_against_pyzmq(np.ones(64, np.uint8), 1000)


@compare("A process node echoes a 1080p frame", peer="pyzmq, ipc")
def pyzmq_frame() -> Sides:
    yield from echo_against_pyzmq(np.ones(FRAME_SHAPE, np.uint8), 30)
