"""Nodes on Ray against a hand-written pool of actors, on this machine alone."""

import collections
import contextlib
import time

import dflow as df
from bench._ray import local_ray
from bench.harness import compare, optional, timed

PEER = "a pipelined pool of 2 Ray actors"
ACTORS = 2


@contextlib.contextmanager
def both_sides(work, items, in_flight):
    """The pool keeps `in_flight` calls queued at each actor, and gives results in order."""
    ray = optional("ray")

    @ray.remote
    class Actor:
        def run(self, item):
            return work(item)

    def pool():
        pending, results = collections.deque(), []
        for item in range(items):
            pending.append(actors[item % ACTORS].run.remote(item))
            if len(pending) == in_flight * ACTORS:  # waiting for half at once is cheaper
                results += ray.get([pending.popleft() for _ in range(len(pending) // 2)])
        return results + ray.get(list(pending))

    node = df.pyflow(work, run_on="ray", replicas=ACTORS)
    with local_ray(), df.FlowGraph([node(df.FlowData())]) as graph:
        actors = [Actor.remote() for _ in range(ACTORS)]
        assert list(graph.map(range(items))) == pool()
        yield timed(lambda: list(graph.map(range(items))), per=items), timed(pool, per=items)


@compare("Two Ray replicas, 5 ms of work per item", peer=PEER, within=1.1, rounds=5)
def five_milliseconds():
    def work(item):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return item

    with both_sides(work, items=200, in_flight=8) as sides:
        yield sides


@compare("Two Ray replicas, trivial items", peer=PEER, speedup=5, rounds=5)
def trivial():
    with both_sides(lambda item: item + 1, items=2000, in_flight=64) as sides:
        yield sides
