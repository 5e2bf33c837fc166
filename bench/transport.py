"""Round trips to a worker process that echoes, and through pipes."""

import contextlib
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import dflow as df
from bench._echo_peers import FRAME_BYTES, FRAME_SHAPE, iceoryx2_polling, multiprocessing_pipe
from bench.harness import compare, limit, timed
from dflow.transport import Message, pair
from dflow.transport.worker import Worker

PIPE, ICEORYX = "multiprocessing.Pipe", "iceoryx2, polling"


def echo_worker():
    worker = Worker(lambda: lambda op, header, args: args[0], name="echo")
    worker.wait_ready()
    return worker


def echoes(worker, value, repeat):
    call, header, args = worker.call, df.FlowInfo(), (value,)
    return timed(lambda: call(0, header, args), repeat=repeat)


def small():
    return np.ones(64, np.uint8)


def frame():
    return np.ones(FRAME_SHAPE, np.uint8)


@compare("Worker echoes 64 bytes", peer=PIPE, speedup=5)
def small_against_pipe():
    with echo_worker() as worker, multiprocessing_pipe(64, 500) as peer:
        yield echoes(worker, small(), 5000), peer


@compare("Worker echoes 64 bytes", peer=ICEORYX, speedup=1)
def small_against_iceoryx():
    with echo_worker() as worker, iceoryx2_polling(64, 3000) as peer:
        yield echoes(worker, small(), 5000), peer


@compare("Worker echoes a 1080p frame", peer=PIPE, speedup=15)
def frame_against_pipe():
    with echo_worker() as worker, multiprocessing_pipe(FRAME_BYTES, 5) as peer:
        yield echoes(worker, frame(), 50), peer


@compare("Worker echoes a 1080p frame", peer=ICEORYX, speedup=1)
def frame_against_iceoryx():
    with echo_worker() as worker, iceoryx2_polling(FRAME_BYTES, 50) as peer:
        yield echoes(worker, frame(), 50), peer


@compare("Worker echoes a frame from alloc_tensor", peer="its own 64-byte echo", within=3)
def allocated_frame():
    with echo_worker() as worker:
        tensor = df.alloc_tensor(FRAME_SHAPE, np.uint8)
        yield echoes(worker, tensor, 5000), echoes(worker, small(), 5000)


def crunch(count):
    return sum(number * number for number in range(count))


@compare("Two workers run 2 ms of Python per item", peer="multiprocessing.Pool(2)", speedup=0.9)
def two_workers():
    items = [40_000] * 60
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(2))
        threads = stack.enter_context(ThreadPoolExecutor(2))
        workers = [
            stack.enter_context(Worker(lambda: lambda op, header, args: crunch(*args), name="cpu"))
            for _ in range(2)
        ]

        def ours():
            waiting = iter(items)
            list(threads.map(lambda w: [w.call(0, None, (n,)) for n in waiting], workers))

        yield timed(ours, per=len(items)), timed(lambda: pool.map(crunch, items), per=len(items))


@limit("CPU of an idle worker", at_most=0.1, unit="%")
def idle_worker():
    def used():
        with open(f"/proc/{worker.pid}/schedstat") as file:
            return int(file.read().split()[0]) / 1e9

    with echo_worker() as worker:
        time.sleep(0.2)
        before = used()
        time.sleep(1)
        return 100 * (used() - before)


def echo_messages(pipe):
    with pipe, contextlib.suppress(df.errors.TransportError):
        while True:
            pipe.write(pipe.receive().result()).result()


@contextlib.contextmanager
def pipe_echoes(value, repeat):
    ours, theirs = pair()
    child = multiprocessing.get_context("spawn").Process(target=echo_messages, args=(theirs,))
    child.start()
    theirs.close()
    message = Message(tensors=[value])
    with ours:
        yield timed(lambda: (ours.write(message), ours.receive().result()), repeat=repeat)
    child.join()


@compare("A Pipe echoes 64 bytes", peer=PIPE)
def pipe_small():
    with pipe_echoes(small(), 200) as ours, multiprocessing_pipe(64, 500) as peer:
        yield ours, peer


@compare("A Pipe echoes a 1080p frame", peer=PIPE)
def pipe_frame():
    with pipe_echoes(frame(), 10) as ours, multiprocessing_pipe(FRAME_BYTES, 5) as peer:
        yield ours, peer
