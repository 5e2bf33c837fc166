"""The ways to use a graph. Each client checks that it gets what it would have got alone."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import threading
from collections import Counter, defaultdict

from support.graphs import in_thread
from support.stateful_nodes import MODEL_FAILURE

import dflow as df
from dflow import errors

FAILED, SKIPPED, LOST = "failed", "skipped", "lost"  # the outcomes that are not results
ENDS = "delivered", "skipped", "dropped", "failed", "cancelled"
HASTY = [None, None, None, None, 0, 0.0002, 0.002]  # timeouts, of which some will run out


class Subject:
    """A graph that clients use: what it is like, and what it gives to a client that is alone."""

    graph = source = None
    outputs = 1
    workers = None
    independent_calls = False
    takes_calls = True
    one_for_one = True  # a map gives one outcome for each input
    stateful = False
    has_windows = False  # state that an interrupt empties
    remembers = False  # state that an interrupt keeps
    has_stream_input = False
    keeps_instances = False  # a paused generator of it does
    streams_keep_instances = False  # even one that serves a `graph.stream()`
    max_bytes = None
    narrow = True  # one input never puts two messages in one queue
    lossy = False
    predictable = True  # `alone` holds, but for what is lost
    kills = 0  # how many of its worker processes are killed
    ends_early = False  # it is closed while in use
    complaints = ()  # of its nodes

    @property
    def loses(self):
        return self.lossy or self.kills > 0

    def build(self):
        """Set `graph` and `source`."""
        raise NotImplementedError

    def value(self, owner, number):
        raise NotImplementedError

    def message(self, value, place):
        """What is sent for the value at this place in its stream."""
        return value

    def flood(self, owner):
        """Inputs whose results are more than a reader's queue holds."""
        return [self.value(owner, number) for number in range(200)]

    def plain(self, result, owner):
        """The result in a form that can be compared, checked to be this client's."""
        return result

    def alone(self, inputs, flushes):
        """Each outcome, as (the place of its input or None, the outcome)."""
        raise NotImplementedError

    def without_memory(self, outcome):
        """The part of an outcome that does not depend on what nodes remember."""
        return outcome

    def fetched_alone(self, inputs):
        """What can be fetched from each output."""
        return [[outcome for _, outcome in self.alone(inputs, False) if outcome != SKIPPED]]

    def fetched_after_close(self, inputs):
        """The same, with what a draining close adds."""
        return self.fetched_alone(inputs)

    def objects(self):
        """How many objects of `per_stream` nodes are alive, by the names of their streams."""
        return Counter()

    def check_objects(self):
        """Raise if a stream has had two at one node."""

    def spare_instances(self, stuck):
        """Leave an instance of each generator free beside so many stuck inputs, if it can."""
        return True

    def place(self, hang, inputs, rng):
        """Have a node that the inputs reach call `hang`, with a replica to spare, if it can."""
        raise NotImplementedError


def _outcome_of(call, *args, **options):
    try:
        return call(*args, **options)
    except (df.NodeError, df.NoResult, TimeoutError) as error:
        return error


def _is_part_of(part, whole):
    rest = iter(whole)
    return all(each in rest for each in part)


def _without(unwanted, outcomes):
    return [outcome for outcome in outcomes if outcome not in unwanted]


class Client:
    """One that `leaves` also times out, cancels, and closes or drops maps that it has half read.

    `tally` counts what it `offered`, what it knows was `fed`, and how that ended.
    """

    def __init__(self, subject, owner, rng, *, leaves=False):
        self.subject, self.owner, self.rng, self.leaves = subject, owner, rng, leaves
        self.tally = Counter()
        self._numbers = itertools.count()
        self._called = []  # the inputs that are in the state which calls share

    @property
    def graph(self):
        return self.subject.graph

    def inputs(self, most=40):
        count = self.rng.choice([1, 3, 8, 20, most])
        return [self.subject.value(self.owner, n) for n in itertools.islice(self._numbers, count)]

    def doors(self, *, calls):
        """The ways in which it can use the graph."""
        subject, doors = self.subject, ["map", "map"]
        if subject.has_stream_input:
            return ["map", "only_map"]
        if not subject.stateful:
            doors.append("map_unordered")
        if not subject.keeps_instances:
            doors.append("two_maps")
        if calls and subject.stateful and subject.independent_calls:
            doors += ["call"] * 3  # what a window holds depends on the order of the calls
        elif calls:
            doors += ["call", "submit", *([] if subject.workers == 0 else ["acall"])]
        return doors

    def visit(self, doors):
        with self.until_closed():
            for door in doors:
                getattr(self, door)()

    @contextlib.contextmanager
    def until_closed(self):
        try:
            yield
        except df.GraphClosed:
            assert self.subject.ends_early

    # Judging

    def audit(self):
        """Complete the tally, once the graph is empty."""

    def named(self, outcome, may_drop):
        if isinstance(outcome, df.NoResult):
            assert may_drop or outcome.reason == "skipped", outcome
            return SKIPPED if outcome.reason == "skipped" else LOST
        if not isinstance(outcome, df.NodeError):
            return self.subject.plain(outcome, self.owner)
        if str(outcome.__cause__) == "planned" or MODEL_FAILURE in str(outcome):
            return FAILED
        assert self.subject.kills and isinstance(outcome.__cause__, df.TransportError), outcome
        return LOST

    def compare(self, got, wanted, *, is_whole, has_gaps):
        if has_gaps:
            got = _without([FAILED, LOST], got)
            assert _is_part_of(got, wanted), f"client {self.owner}: {got} is no part of {wanted}"
        else:
            wanted = wanted if is_whole else wanted[: len(got)]
            assert got == wanted, f"client {self.owner}: {got} is not {wanted}"

    def judge_each(self, outcomes, wanted, *, may_drop, predictable=True):
        """Each of the outcomes is the only one of its input."""
        for outcome, (_, right) in zip(outcomes, wanted, strict=True):
            got = self.named(outcome, may_drop)
            if predictable and self.subject.predictable:
                assert got in (right, LOST), f"client {self.owner}: {got} is not {right}"
            if isinstance(outcome, df.NoResult):
                self.tally.update(["fed", outcome.reason])
            else:
                self.tally.update(["fed", "delivered" if got not in (FAILED, LOST) else "failed"])

    def judge_map(self, inputs, outcomes, *, is_whole, read_ahead=None, start=0):
        subject, wanted = self.subject, self.subject.alone(inputs, True)
        # Room counts for each stream, so nobody else can make it lose its only message.
        may_drop = subject.lossy and not (subject.narrow and read_ahead == 1)
        if subject.one_for_one:
            wanted = wanted if is_whole else wanted[: len(outcomes)]
            self.judge_each(outcomes, wanted, may_drop=may_drop)
            places = [place for place, _ in wanted]
            self.judge_places(zip(outcomes, places, strict=True), start)
            return
        self.tally["fed"] += len(inputs) if is_whole else 0
        got = [self.named(outcome, may_drop) for outcome in outcomes]
        if not subject.predictable:
            return
        # A failure goes past a stream input's function, and so may overtake what that holds.
        ignored = [SKIPPED, FAILED] if subject.has_stream_input else [SKIPPED]
        right = _without(ignored, [outcome for _, outcome in wanted])
        self.compare(_without(ignored, got), right, is_whole=is_whole, has_gaps=LOST in got)
        if LOST not in got and not subject.has_stream_input:
            failures = [outcome for outcome in outcomes if isinstance(outcome, df.NodeError)]
            places = [place for place, outcome in wanted if outcome == FAILED]
            self.judge_places(zip(failures, places, strict=False), start)

    def judge_places(self, outcomes_and_places, start):
        for outcome, place in outcomes_and_places:
            if isinstance(outcome, df.NodeError) and place is not None:
                assert outcome.index == start + place, (outcome.index, start + place, outcome)

    def judge_unordered(self, inputs, pairs, *, is_whole, read_ahead=None):
        by_index = defaultdict(list)
        for index, outcome in pairs:
            assert index in range(len(inputs)), index
            by_index[index].append(outcome)
        for index in range(len(inputs)) if is_whole else by_index:
            value, outcomes = inputs[index], by_index[index]
            self.judge_map([value], outcomes, is_whole=is_whole, read_ahead=read_ahead, start=index)

    def judge_calls(self, calls):
        """Takes (input, timeout, outcome) for each call that it did not cancel, in their order."""
        inputs, outcomes = [], []
        for value, timeout, outcome in calls:
            if isinstance(outcome, df.GraphClosed):
                raise outcome
            if isinstance(outcome, TimeoutError):
                assert timeout is not None, outcome
            else:
                inputs.append(value)
                outcomes.append(outcome)
        earlier = self._called if self.subject.stateful else []
        wanted = self.subject.alone(earlier + inputs, False)[len(earlier) :]
        earlier += inputs
        # A call that was given up may or may not have reached a window.
        predictable = not (self.leaves and self.subject.stateful)
        self.judge_each(outcomes, wanted, may_drop=self.subject.lossy, predictable=predictable)

    # Calls

    def offers(self):
        """(input, message, timeout) for each of some calls."""
        for place, value in enumerate(self.inputs()):
            self.tally["offered"] += 1
            timeout = self.rng.choice(HASTY) if self.leaves else None
            yield value, self.subject.message(value, place), timeout

    def feels_like_cancelling(self):
        return self.leaves and self.rng.random() < 0.15

    def call(self):
        self.judge_calls(
            (value, timeout, _outcome_of(self.graph, message, timeout=timeout))
            for value, message, timeout in self.offers()
        )

    def submit(self):
        pending, called_back = [], threading.Semaphore(0)
        for value, message, timeout in self.offers():
            try:
                future = self.graph.submit(message, timeout=timeout)
            except TimeoutError:
                assert timeout is not None
                continue
            future.add_done_callback(lambda _: called_back.release())
            pending.append((value, timeout, future))
            if self.feels_like_cancelling():
                self.rng.choice(pending)[2].cancel()
        if self.subject.workers != 0:
            concurrent.futures.wait([future for _, _, future in pending])
        self.judge_calls(
            (value, timeout, future.exception() or future.result())
            for value, timeout, future in pending
            if not future.cancelled()
        )
        for _ in pending:
            called_back.acquire()
        assert not called_back.acquire(blocking=False)

    def acall(self):
        pending = []

        async def several():
            for value, message, timeout in self.offers():
                task = asyncio.create_task(self.graph.acall(message, timeout=timeout))
                pending.append((value, timeout, task))
                if self.feels_like_cancelling():
                    await asyncio.sleep(0)
                    self.rng.choice(pending)[2].cancel()
            await asyncio.gather(*(task for _, _, task in pending), return_exceptions=True)

        asyncio.run(several())
        assert self.leaves or not any(task.cancelled() for _, _, task in pending)
        self.judge_calls(
            (value, timeout, task.exception() or task.result())
            for value, timeout, task in pending
            if not task.cancelled()
        )

    # Maps

    def open_map(self, inputs, read_ahead=None, *, unordered=False, lazy=False):
        self.tally["offered"] += len(inputs)
        messages = (self.subject.message(value, place) for place, value in enumerate(inputs))
        door = self.graph.map_unordered if unordered else self.graph.map
        return door(messages if lazy else list(messages), on_error="return", read_ahead=read_ahead)

    def map(self, unordered=False):
        inputs = self.inputs(100)
        most = self.rng.choice([None, self.rng.randrange(len(inputs))]) if self.leaves else None
        read_ahead = self.rng.choice([None, None, 1, 4, 500])
        results = self.open_map(
            inputs, read_ahead, unordered=unordered, lazy=self.rng.random() < 0.5
        )
        outcomes = list(itertools.islice(results, most))
        if self.rng.random() < 0.5:
            results.close()
        del results  # which also cancels the rest
        judge = self.judge_unordered if unordered else self.judge_map
        is_whole = most is None or len(outcomes) < most
        judge(inputs, outcomes, is_whole=is_whole, read_ahead=read_ahead)

    def map_unordered(self):
        self.map(unordered=True)

    def two_maps(self):
        """It reads them in turn."""
        both, nothing = [self.inputs(), self.inputs()], object()
        rows = list(itertools.zip_longest(*map(self.open_map, both), fillvalue=nothing))
        for column, inputs in enumerate(both):
            outcomes = [row[column] for row in rows if row[column] is not nothing]
            self.judge_map(inputs, outcomes, is_whole=True)

    def only_map(self):
        """A stream input refuses a second map, which does the first no harm."""
        inputs = self.inputs()

        def interrupted():
            for place, value in enumerate(inputs):
                yield self.subject.message(value, place)
                try:
                    outcomes = list(self.graph.map([self.subject.message(value, 0)]))
                except df.GraphError:
                    continue
                raise AssertionError(f"a second map gave {outcomes}")

        self.tally["offered"] += len(inputs)
        outcomes = list(self.graph.map(interrupted(), on_error="return"))
        self.judge_map(inputs, outcomes, is_whole=True)


class Feeder(Client):
    """The one client of feed and fetch, since all who use those share a stream."""

    def __init__(self, *args):
        super().__init__(*args)
        self.fed, self.fetching = [], []
        self._fetched = [[] for _ in range(self.subject.outputs)]
        self._progress = threading.Condition()

    def offer(self, value, timeout):
        """Whether the graph took it."""
        message = self.subject.message(value, len(self.fed))
        code = self.graph.feed({self.subject.source: message}, timeout)
        if code == errors.FAILED:
            raise df.GraphClosed("feed failed")
        assert code == errors.SUCCESS or (code == errors.QUEUE_FULL and timeout >= 0), code
        if code == errors.SUCCESS:
            self.fed.append(value)
            self.tally.update(["offered", "fed"])
        return code == errors.SUCCESS

    def feed(self, inputs=None):
        """Returns once the results have been fetched, if it can tell how many there will be."""
        self.start_fetching()
        for value in inputs or self.inputs(100):
            while not self.offer(value, self.rng.choice([-1, -1, 0, 1])):
                pass
        subject = self.subject
        if subject.predictable and not subject.loses and not subject.ends_early:
            counts = list(map(len, subject.fetched_alone(self.fed)))
            with self._progress:
                self._progress.wait_for(
                    lambda: all(map(int.__ge__, map(len, self._fetched), counts))
                )

    def start_fetching(self):
        for output in range(len(self.fetching), self.subject.outputs):
            timeouts = [-1, *self.rng.choices([-1, -1, 0, 1], k=6)]
            self.fetching.append(in_thread(self._fetch, output, timeouts))

    def _fetch(self, output, timeouts):
        """Until the graph has closed."""
        for timeout in itertools.cycle(timeouts):
            values, code = self.graph.fetch([output], timeout)
            if code == errors.FAILED:
                return
            if code in (errors.QUEUE_EMPTY, errors.TIMEOUT) and timeout >= 0:
                continue
            assert code in (errors.SUCCESS, errors.FLOW_FUNC_FAILED), code
            with self._progress:
                self._fetched[output] += values or [FAILED]
                self._progress.notify()

    def judge_fetched(self):
        subject = self.subject
        # Closing cancels the values in flight, but failures that follow them are still fetched.
        ignored = [FAILED] if subject.has_stream_input or subject.ends_early else []
        for fetched, wanted in zip(
            self._fetched, subject.fetched_after_close(self.fed), strict=True
        ):
            got = [r if r is FAILED else subject.plain(r, self.owner) for r in fetched]
            if subject.predictable:
                assert subject.kills or got.count(FAILED) <= wanted.count(FAILED), (got, wanted)
                got, wanted = _without(ignored, got), _without(ignored, wanted)
                self.compare(got, wanted, is_whole=not subject.ends_early, has_gaps=subject.loses)
