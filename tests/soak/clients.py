"""The ways to use a graph. Each client runs on a thread, and checks all that it is given."""

import asyncio
import concurrent.futures
import itertools
import threading
from collections import Counter

import numpy as np
from support.stream_programs import ERROR, SKIP, expect

import dflow as df
from dflow import errors

HASTY = [None, None, None, None, 0, 0.0002, 0.002]  # timeouts, of which some will run out


class Client:
    """`tally` counts what it `offered`, what it knows was `fed`, and how that ended."""

    def __init__(self, setting, graph, rng, first):
        self.setting, self.graph, self.rng = setting, graph, rng
        self.tally = Counter()
        self._numbers = itertools.count(first)

    def inputs(self, most=60):
        count = self.rng.choice([1, 3, 8, 25, most])
        return [np.array([[n, n]]) for n in itertools.islice(self._numbers, count)]

    def visit(self, doors):
        try:
            for door in doors:
                getattr(self, door)()
        except df.GraphClosed:
            assert self.setting.ends_early

    # Judging

    def expected(self, inputs, flushes):
        entries = expect(self.setting.operations, inputs, flushes)[-1]
        return [entry.result for entry in entries]

    def is_excused(self, outcome):
        """Whether it was lost in a way that the setting allows."""
        if isinstance(outcome, df.NoResult) and outcome.reason == "dropped":
            assert self.setting.lossy, outcome
            return True
        if isinstance(outcome, df.NodeError) and str(outcome.__cause__) != "planned":
            assert self.setting.kills and isinstance(outcome.__cause__, df.TransportError), outcome
            return True
        return False

    def judge(self, value, outcome):
        """The one outcome of one input."""
        if isinstance(outcome, df.GraphClosed):
            raise outcome
        (wanted,) = self.expected([value], False)
        if isinstance(outcome, df.NodeError):
            end, is_right = "failed", wanted is ERROR
        elif isinstance(outcome, df.NoResult):
            end, is_right = outcome.reason, wanted is SKIP and outcome.reason == "skipped"
        else:
            end, is_right = "delivered", np.array_equal(outcome, wanted)
        assert self.is_excused(outcome) or is_right, f"{value} gave {outcome!r}, not {wanted}"
        self.tally.update(["fed", end])

    def judge_stream(self, results, inputs, *, flushes, is_whole, has_gaps):
        if has_gaps and self.setting.stateful:
            return  # what a window holds depends on what was lost before it
        got = [result.tolist() for result in results]
        wanted = [r.tolist() for r in self.expected(inputs, flushes) if not isinstance(r, str)]
        if has_gaps:
            rest = iter(wanted)
            assert all(result in rest for result in got), f"{got} is no part of {wanted}"
        else:
            assert got == (wanted if is_whole else wanted[: len(got)]), f"{got} is not {wanted}"

    # The doors

    def call(self):
        for value in self.inputs():
            timeout = self.rng.choice(HASTY)
            self.tally["offered"] += 1
            try:
                self.judge(value, self.graph(value, timeout=timeout))
            except (df.NodeError, df.NoResult) as error:
                self.judge(value, error)
            except TimeoutError:
                assert timeout is not None

    def submit(self):
        pending, called_back = [], threading.Semaphore(0)
        for value in self.inputs():
            timeout = self.rng.choice(HASTY)
            self.tally["offered"] += 1
            try:
                future = self.graph.submit(value, timeout=timeout)
            except TimeoutError:
                assert timeout is not None
                continue
            future.add_done_callback(lambda _: called_back.release())
            pending.append((value, timeout, future))
            if self.rng.random() < 0.15:
                self.rng.choice(pending)[2].cancel()
        if self.setting.workers != 0:
            concurrent.futures.wait([future for _, _, future in pending])
        for value, timeout, future in pending:
            if future.cancelled():
                continue
            if isinstance(future.exception(), TimeoutError):
                assert timeout is not None
            else:
                self.judge(value, future.exception() or future.result())
        for _ in pending:
            called_back.acquire()
        assert not called_back.acquire(blocking=False)

    def acall(self):
        async def one(value, timeout):
            self.tally["offered"] += 1
            try:
                self.judge(value, await self.graph.acall(value, timeout=timeout))
            except (df.NodeError, df.NoResult) as error:
                self.judge(value, error)
            except TimeoutError:
                assert timeout is not None

        async def several():
            tasks = []
            for value in self.inputs():
                tasks.append(asyncio.create_task(one(value, self.rng.choice(HASTY))))
                if self.rng.random() < 0.15:
                    await asyncio.sleep(0)
                    self.rng.choice(tasks).cancel()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, Exception):
                    raise outcome

        asyncio.run(several())

    def map(self):
        inputs = self.inputs(200)
        wanted = self.rng.choice([None, None, self.rng.randrange(len(inputs))])
        read_ahead = self.rng.choice([None, None, 1, 4, 500])
        self.tally["offered"] += len(inputs)
        results = self.graph.map(inputs, on_error="return", read_ahead=read_ahead)
        outcomes = list(itertools.islice(results, wanted))
        del results  # which cancels the rest
        if self.setting.one_for_one:
            assert len(outcomes) == (len(inputs) if wanted is None else wanted)
            for value, outcome in zip(inputs, outcomes, strict=False):
                self.judge(value, outcome)
            return
        self.tally["fed"] += len(inputs) if wanted is None else 0
        self.judge_stream(
            [outcome for outcome in outcomes if not isinstance(outcome, Exception)],
            inputs,
            flushes=True,
            is_whole=wanted is None,
            has_gaps=sum(map(self.is_excused, outcomes))
            or (self.setting.stateful and self.setting.loses),
        )


class Feeder(Client):
    """The one client of feed and fetch, since all who use those share a stream."""

    def __init__(self, *args):
        super().__init__(*args)
        self.fed, self.fetched = [], []
        self._timeouts = itertools.cycle([self.rng.choice([-1, -1, 0, 1]) for _ in range(7)])

    def feed(self):
        for value in self.inputs(200):
            code = self.graph.feed({self.setting.source: value}, self.rng.choice([-1, -1, 0, 1]))
            if code == errors.SUCCESS:
                self.fed.append(value)
                self.tally.update(["offered", "fed"])
            else:
                assert code == errors.QUEUE_FULL or (
                    code == errors.FAILED and self.setting.ends_early
                ), code

    def fetch(self):
        """Until the graph has closed."""
        allowed = errors.SUCCESS, errors.QUEUE_EMPTY, errors.TIMEOUT, errors.FLOW_FUNC_FAILED
        for timeout in self._timeouts:
            values, code = self.graph.fetch(timeout=timeout)
            if code == errors.FAILED:
                return
            assert code in allowed, code
            self.fetched += values

    def judge_fetched(self):
        self.judge_stream(
            self.fetched,
            self.fed,
            flushes=False,
            is_whole=not self.setting.ends_early,
            has_gaps=self.setting.loses,
        )
