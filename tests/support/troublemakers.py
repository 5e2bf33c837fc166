"""Clients that get stuck: they stop reading, or their input hangs a node.

`run` lasts until the trouble is over, and then judges what the client got. `get_stuck` is called on
another thread, and returns once the trouble is there.
"""

import asyncio
import concurrent.futures
import itertools
import threading

from support.clients import Client, Feeder
from support.graphs import in_thread
from support.stream_clients import Streamer, Use

import dflow as df


def _keeps_instances(client):
    subject = client.subject
    return (
        subject.streams_keep_instances if isinstance(client, Streamer) else subject.keeps_instances
    )


class _Staller:
    def prepare(self, over):
        self._over, self._stalled = over, threading.Event()
        # Each of its inputs may keep an instance of a generator, and only one is to spare.
        self._inputs = self.subject.flood(self.owner)[: 1 if _keeps_instances(self) else None]

    def stall(self):
        self._stalled.set()
        self._over.wait()

    def run(self):
        try:
            with self.until_closed():
                self.stall_and_resume()
        finally:
            self._stalled.set()

    def get_stuck(self):
        self._stalled.wait()


class HalfReader(_Staller, Client):
    """It reads one result of a map. Afterwards it reads the rest, or leaves."""

    def stall_and_resume(self):
        unordered = not self.subject.stateful and self.rng.random() < 0.25
        results = self.open_map(self._inputs, 500, unordered=unordered)
        outcomes = list(itertools.islice(results, 1))
        self.stall()
        if is_whole := self.rng.random() < 0.4:
            outcomes += results
        del results
        judge = self.judge_unordered if unordered else self.judge_map
        judge(self._inputs, outcomes, is_whole=is_whole)


class LateFetcher(_Staller, Feeder):
    """It feeds until the graph is full, and fetches only afterwards."""

    def stall_and_resume(self):
        for value in self._inputs:
            if not self.offer(value, 2):
                break
        self.stall()
        self.feed(self.inputs(1)[:1])


class UnreadStream(_Staller, Streamer):
    """Nobody reads it. Afterwards it is read to its end, interrupted, closed or dropped."""

    def stall_and_resume(self):
        use = Use(self, self._inputs)
        is_sent = self.begin(use)
        self.stall()
        then = self.rng.choice(["read", "read", "close", "drop", *["interrupt"] * is_sent])
        if then == "drop":
            use.stream = None
            return
        if then != "read":
            getattr(use.stream, then)()
        if is_sent:
            use.stream.end()
        use.read()
        if then == "read":
            self.judge(use, all_sent=not is_sent)
        else:
            assert not use.outcomes, f"{use.outcomes} came after {then}"


class StuckCallback(_Staller, Streamer):
    """Its `on_result` blocks at the first result."""

    def stall_and_resume(self):
        use = Use(self, self._inputs)

        def plain(outcome):
            self.stall()
            use.outcomes.append(outcome)

        async def awaited(outcome):
            if not self._over.is_set():
                await asyncio.shield(asyncio.wrap_future(in_thread(self.stall)))
            use.outcomes.append(outcome)

        with use.delivering():
            list(use.open(use.source(), on_result=self.rng.choice([plain, plain, awaited])))
        self.judge(use, is_whole=not use.was_stopped)


class StuckSource(_Staller, Streamer):
    """Its source blocks after some inputs, whose results must not wait for that."""

    def stall_and_resume(self):
        use = Use(self, self._inputs[:8], on_error="return", on_full="block")
        with use.open(use.source(then=self._over.wait, kinds=["blocking"])):
            if self.subject.one_for_one:
                use.read(len(use.inputs))
            self._stalled.set()
            use.read()
        self.judge(use)


class Hang:
    """A node calls it with the owner of each value. It holds up the first of one owner."""

    comes_first = False  # or it would hold up others' rows, generators or objects on its instance
    is_certain = True  # the owner's inputs are bound to reach it
    takes_one_input = False  # a second would wait for the first, and occupy an instance meanwhile

    def __init__(self, owner):
        self._owner, self._first, self._released = owner, threading.Lock(), threading.Event()
        self.entered = concurrent.futures.Future()

    def __call__(self, owner):
        if owner == self._owner and self._first.acquire(blocking=False):
            self.entered.set_result(None)
            self._released.wait()

    def release(self):
        self._released.set()


class _Hanger:
    """`door` is how it comes in, and `then` is "waits", "cancels" or "times out"."""

    def prepare(self, door, then):
        """Whether the graph has a node that it can hang."""
        self.door, self.then = door, then
        self.hang = Hang(self.owner)
        self._cancel, self._done = concurrent.futures.Future(), concurrent.futures.Future()
        several = door in ("map", "feed", "stream") and not _keeps_instances(self)
        self._inputs = self.inputs()[: None if several else 1]
        if self.rng.random() < 0.5:  # so that what follows the hung part fills the queues
            self._inputs[0] = self.subject.flood(self.owner)[0]
        return self.subject.place(self.hang, self._inputs, self.rng)

    def run(self):
        try:
            with self.until_closed():
                self.enter(self._inputs[: 1 if self.hang.takes_one_input else None])
        finally:
            self._done.set_result(None)

    def get_stuck(self):
        if self.then == "times out":
            self._done.result()
        elif self.hang.is_certain and not self.subject.loses and not self.subject.ends_early:
            self.hang.entered.result()
        else:
            _wait_for_either(self.hang.entered, self._done)
        if self.then == "cancels":
            _wait_for_either(self._cancel, self._done)
            if not self._done.done():
                self._cancel.result()()


def _wait_for_either(*futures):
    concurrent.futures.wait(futures, return_when="FIRST_COMPLETED")


class FeedHanger(_Hanger, Feeder):
    def enter(self, inputs):
        self.feed(inputs)


class MapHanger(_Hanger, Client):
    def enter(self, inputs):
        results = self.open_map(inputs)
        self._cancel.set_result(results.close)
        self.judge_map(inputs, list(results), is_whole=self.then == "waits")


class StreamHanger(_Hanger, Streamer):
    def enter(self, inputs):
        use = Use(self, inputs)
        stream, interrupts = use.open(use.source(kinds=["list"])), self.rng.random() < 0.5

        def interrupt():
            stream.end()
            stream.interrupt()

        self._cancel.set_result(interrupt if interrupts else stream.close)
        use.read()
        self.judge(use, is_whole=self.then == "waits")


class CallHanger(_Hanger, Client):
    def enter(self, inputs):
        (value,) = inputs
        timeout = 0.01 if self.then == "times out" else None
        self.tally["offered"] += 1
        try:
            outcome = getattr(self, f"_{self.door}")(self.subject.message(value, 0), timeout)
        except (concurrent.futures.CancelledError, asyncio.CancelledError):
            assert self.then == "cancels"
            return
        except (df.NodeError, df.NoResult, TimeoutError) as error:
            outcome = error
        self.judge_calls([(value, timeout, outcome)])

    def _call(self, message, timeout):
        return self.graph(message, timeout=timeout)

    def _submit(self, message, timeout):
        future = self.graph.submit(message, timeout=timeout)
        self._cancel.set_result(future.cancel)
        return future.result()

    def _acall(self, message, timeout):
        async def until_cancelled():
            task = asyncio.create_task(self.graph.acall(message, timeout=timeout))
            asked = concurrent.futures.Future()
            asyncio.wrap_future(asked).add_done_callback(lambda _: task.cancel())
            self._cancel.set_result(lambda: asked.set_result(None))
            return await task

        return asyncio.run(until_cancelled())
