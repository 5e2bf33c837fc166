"""The ways to use `graph.stream()`, and to cut a stream short."""

import asyncio
import contextlib
import itertools
import threading
from collections import Counter
from concurrent.futures import Future

from support.clients import ENDS, FAILED, LOST, SKIPPED, Client
from support.graphs import in_thread

import dflow as df

_serials = itertools.count()


class Planned(Exception):
    """What a source or a callback raises on purpose."""

    def __str__(self):
        return "planned"


class Use:
    """One stream: its options, its inputs, and the outcomes that have come of it so far."""

    def __init__(self, client, inputs, **options):
        rng, subject = client.rng, client.subject
        self._client, self.inputs, self.outcomes = client, inputs, []
        self.messages = [subject.message(value, place) for place, value in enumerate(inputs)]
        self.name = f"{client.owner}/{next(_serials)}"
        self.options = {
            "on_error": rng.choice(["return", "return", "raise", "skip"]),
            "depth": rng.choice([1, 1, 2, 5, 128]),
            "on_full": rng.choice(["block"] * 4 + ["drop_oldest"]),
            **options,
        }
        self.drops = self.options["on_full"] != "block"
        self.stream = None
        self.was_stopped = self.is_interrupted = False

    def open(self, *sources, **options):
        self._client.tally["offered"] += len(self.inputs)
        self._client.uses.append(self)
        self.stream = self._client.graph.stream(*sources, name=self.name, **self.options, **options)
        return self.stream

    def source(self, *, then=lambda: None, kinds=("list", "blocking", "async")):
        """An iterable of its messages. Unless it is a list, it calls `then` after the last."""

        def blocking():
            yield from self.messages
            then()

        async def awaited():
            for message, pauses in zip(self.messages, itertools.cycle([True, False, False])):
                if pauses:
                    await asyncio.sleep(0)
                yield message
            then()

        kind = self._client.rng.choice(kinds)
        return {"list": self.messages.copy, "blocking": blocking, "async": awaited}[kind]()

    def send_all(self, messages=None):
        for message in messages or self.messages:
            self.stream.send(message)
        self.stream.end()

    async def asend_all(self):
        for message in self.messages:
            await self.stream.asend(message)
        self.stream.end()

    def interrupt(self):
        self.is_interrupted = True
        self.stream.interrupt()

    def _note(self, error):
        assert self.options["on_error"] == "raise", error
        self.outcomes.append(error)

    def receive(self, timeout=None):
        try:
            self.outcomes.append(self.stream.receive(timeout))
        except df.NodeError as error:
            self._note(error)

    def read(self, most=None):
        """Whether it has come to the end."""
        for _ in itertools.count() if most is None else range(most):
            try:
                self.outcomes.append(next(self.stream))
            except df.NodeError as error:
                self._note(error)
            except StopIteration:
                return True
        return False

    async def aread(self):
        while True:
            try:
                async for outcome in self.stream:
                    self.outcomes.append(outcome)
                return
            except df.NodeError as error:
                self._note(error)

    @contextlib.contextmanager
    def delivering(self):
        """Around the wait for an `on_result`, which the first error that is raised ends."""
        try:
            yield
        except df.NodeError as error:
            self._note(error)
            self.was_stopped = True


class Streamer(Client):
    """It uses only streams. One that `leaves` also interrupts, closes and drops them."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.uses = []

    def doors(self, *, calls):
        subject, doors = self.subject, ["one_thread", "two_threads"]
        if subject.one_for_one:
            doors.append("in_step")
        leavings = ["interrupted", "interrupted", "barged_in", "closed", "dropped", "left_unread"]
        if subject.workers != 0:
            doors += ["from_source", "on_result", "two_tasks", "in_a_loop"]
            leavings += ["source_raises", "callback_raises", "task_cancelled"]
        return leavings if self.leaves else doors

    @contextlib.contextmanager
    def until_closed(self):
        """What a stream gave before the graph's close cut it short has no gaps."""
        try:
            yield
        except df.GraphClosed:
            assert self.subject.ends_early
            for use in self.uses[-1:]:
                if use.stream is not None and not use.is_interrupted:
                    inputs = use.inputs[: use.stream.stats().fed]
                    self.judge_part(use, inputs, use.outcomes.copy(), is_whole=False)

    def use(self, most=40, **options):
        return Use(self, self.inputs(most), **options)

    # Judging

    def judge(self, use, *, is_whole=True, all_sent=True):
        """Some inputs may be left without `all_sent`, or if the close of the graph ended it."""
        stats, inputs = use.stream.stats(), use.inputs
        if self.subject.ends_early or not all_sent:
            inputs = inputs[: stats.fed]
        self.judge_part(use, inputs, use.outcomes, is_whole=is_whole)
        if is_whole:
            assert (stats.fed, stats.in_flight) == (len(inputs), 0), stats
            assert stats.cancelled == 0 or self.subject.ends_early, stats
            self.judge_counts(use, inputs, stats)

    def judge_part(self, use, inputs, outcomes, *, is_whole, start=0):
        """`start` is how many inputs came before these, and before an interrupt."""
        subject, on_error = self.subject, use.options["on_error"]
        got = [self.named(outcome, subject.lossy) for outcome in outcomes]
        hidden = {"return": [], "raise": [SKIPPED], "skip": [SKIPPED, FAILED]}[on_error]
        assert not any(outcome in hidden for outcome in got), (on_error, got)
        if on_error == "return" and subject.one_for_one and not use.drops:
            assert len(got) == len(inputs) if is_whole else len(got) <= len(inputs), got
        if not subject.predictable:
            return
        if not subject.one_for_one:
            hidden = [SKIPPED, FAILED] if subject.has_stream_input else [*hidden, SKIPPED]
        wanted = [pair for pair in subject.alone(inputs, True) if pair[1] not in hidden]
        right = [outcome for _, outcome in wanted]
        shown = [outcome for outcome in got if outcome not in hidden]
        if start and subject.remembers:  # nobody knows how many of those reached the state
            shown, right = ([*map(subject.without_memory, each)] for each in (shown, right))
        has_gaps = use.drops or (LOST in got if on_error == "return" else subject.loses)
        self.compare(shown, right, is_whole=is_whole, has_gaps=has_gaps)
        if not has_gaps and FAILED not in hidden:
            failures = [outcome for outcome in outcomes if isinstance(outcome, df.NodeError)]
            places = [place for place, outcome in wanted if outcome == FAILED]
            self.judge_places(zip(failures, places, strict=False), start)
        if use.drops and is_whole and on_error == "raise" and not subject.loses:  # never the newest
            assert subject.has_stream_input or shown[-1:] == right[-1:], (
                f"{shown} lacks the last of {right}"
            )

    def judge_counts(self, use, inputs, stats):
        subject = self.subject
        if use.drops or subject.loses or subject.ends_early or subject.has_stream_input:
            return
        if subject.one_for_one and subject.predictable and subject.outputs == 1:
            ends = [outcome for _, outcome in subject.alone(inputs, True)]
            assert (stats.failed, stats.skipped) == (ends.count(FAILED), ends.count(SKIPPED)), stats

    def audit(self):
        for use in self.uses:
            if use.stream is None:  # its counts have gone with it
                self.tally["may drop"] += len(use.inputs) * use.drops
                continue
            stats = use.stream.stats()
            ends = Counter({end: getattr(stats, end) for end in ENDS})
            assert stats.in_flight == 0 and ends.total() == stats.fed <= len(use.inputs), stats
            assert self.subject.lossy or use.drops or not stats.dropped, stats
            self.tally += ends + Counter(fed=stats.fed)
            self.tally["offered"] -= len(use.inputs) - stats.fed
            for name, node in stats.nodes.items():
                self.tally.update({(name, "dropped"): node.dropped, (name, "failed"): node.failed})

    # Sending and receiving

    def send_or_read(self, use, message):
        """Send it, and read for as long as the stream is full."""
        while not in_time(use.stream.send, message, timeout=self.rng.choice([0, 0.0002])):
            in_time(use.receive, timeout=0.001)

    def one_thread(self):
        use = self.use()
        with use.open() as stream:
            for message in use.messages:
                self.send_or_read(use, message)
            stream.end()
            use.read()
        self.judge(use)

    def in_step(self):
        """It receives each outcome before it sends again, so an interrupt discards nothing."""
        use = self.use(on_error="return", on_full="block")
        with use.open() as stream:
            for message in use.messages:
                stream.send(message)
                use.receive()
                if not self.subject.has_windows and self.rng.random() < 0.2:
                    stream.interrupt()
        assert use.read(1)
        self.judge(use)

    def two_threads(self):
        use = self.use(100)
        use.open()
        sending = in_thread(use.send_all)
        use.read()
        sending.result()
        self.judge(use)

    def from_source(self):
        use = self.use(100)
        with use.open(use.source()):
            use.read()
        self.judge(use)

    def callback(self, use, after_each=lambda: None):
        """An `on_result`, plain or async, which checks that it is called one at a time."""
        turn = threading.Lock()

        def plain(outcome):
            assert turn.acquire(blocking=False)
            use.outcomes.append(outcome)
            after_each()
            turn.release()

        async def awaited(outcome):
            assert turn.acquire(blocking=False)
            await asyncio.sleep(0)
            use.outcomes.append(outcome)
            after_each()
            turn.release()

        return self.rng.choice([plain, awaited])

    def on_result(self):
        use, how = self.use(100), self.rng.choice(["send", "with", "iterate"])
        with use.delivering():
            if how == "send":
                stream = use.open(on_result=self.callback(use))
                with stream, _unless_stopped(use):
                    use.send_all()
            elif how == "with":
                with use.open(use.source(kinds=["list"]), on_result=self.callback(use)):
                    pass
            else:
                assert not list(use.open(use.source(), on_result=self.callback(use)))
        self.judge(use, is_whole=not use.was_stopped)

    def two_tasks(self):
        use = self.use(100)

        async def main():
            async with use.open():
                await asyncio.gather(use.asend_all(), use.aread())

        asyncio.run(main())
        self.judge(use)

    def in_a_loop(self):
        """The stream has a source, and is opened on an event loop."""
        use, delivers = self.use(100), self.rng.random() < 0.4

        async def main():
            if delivers:
                async for _ in use.open(use.source(), on_result=self.callback(use)):
                    raise AssertionError("a result has gone past on_result")
            else:
                async with use.open(use.source()):
                    await use.aread()

        with use.delivering():
            asyncio.run(main())
        self.judge(use, is_whole=not use.was_stopped)

    # Leaving

    def interrupted(self):
        """One thread sends, one reads, and a third interrupts. The first two may be dflow's."""
        use, sent, moment = self.use(), [0], threading.Event()
        trigger = self.rng.randrange(len(use.inputs))
        last = self.rng.randint(trigger + 1, len(use.inputs))  # these may precede the interrupt
        pulls, delivers = (self.subject.workers != 0 and self.rng.random() < 0.3 for _ in range(2))
        delivers = delivers and use.options["on_error"] != "raise"
        interrupting = Future()

        def interrupt():
            moment.wait()
            before = sent[0], len(use.outcomes)
            use.interrupt()
            interrupting.set_result((before, (sent[0], len(use.outcomes))))

        def messages():
            for place, message in enumerate(use.messages):
                if place == last:
                    interrupting.result()
                yield message
                sent[0] += 1
                if place == trigger:
                    moment.set()
            interrupting.result()

        options = {"on_result": self.callback(use)} if delivers else {}
        use.open(*[messages()] * pulls, **options)
        tasks = [in_thread(interrupt), *([] if pulls else [in_thread(use.send_all, messages())])]
        try:
            use.read()
        finally:
            moment.set()
        for task in tasks:
            task.result()
        if self.subject.ends_early:  # the graph's close may have ended it anywhere
            return
        (sent_before, read_before), (sent_after, read_after) = interrupting.result()
        # One send and one read may have been under way as it returned.
        self.judge_interrupted(
            use,
            range(sent_before, min(sent_after + 1, last) + 1),
            range(read_before, min(read_after + 1, len(use.outcomes)) + 1),
        )

    def judge_interrupted(self, use, sent_counts, read_counts):
        """For some pair of counts, what came after them must be what a new stream would give."""
        inputs, outcomes, failures = use.inputs, use.outcomes, []
        for sent, read in itertools.product(sent_counts, read_counts):
            try:
                self.judge_part(use, inputs[:sent], outcomes[:read], is_whole=False)
                self.judge_part(use, inputs[sent:], outcomes[read:], is_whole=True, start=sent)
            except AssertionError as failure:
                failures.append(f"after {sent} inputs and {read} outcomes: {failure}")
            else:
                return
        raise AssertionError("\n".join(["no moment of the interrupt fits", *failures]))

    def barged_in(self):
        """The one thread that sends and reads also interrupts, again and again."""
        use, start = self.use(100), 0
        stream = use.open()
        for place, message in enumerate(use.messages):
            if self.rng.random() < 0.1:
                use.interrupt()
                self.judge_part(
                    use, use.inputs[start:place], use.outcomes, is_whole=False, start=start
                )
                start, use.outcomes = place, []
            self.send_or_read(use, message)
        stream.end()
        use.read()
        self.judge_part(use, use.inputs[start:], use.outcomes, is_whole=True, start=start)

    def closed(self):
        """Another thread closes it, while one reads and perhaps one sends."""
        use, sending = self.use(100), None
        if self.subject.workers != 0 and self.rng.random() < 0.5:
            use.open(use.source())
        else:
            use.open()
            sending = in_thread(_until_closed, use.send_all)
        use.read(self.rng.randrange(len(use.inputs)))

        def close():
            use.stream.close()
            return len(use.outcomes)

        closing = in_thread(close)
        use.read()
        assert len(use.outcomes) <= closing.result() + 1
        if sending:
            sending.result()
        self.judge(use, is_whole=False)

    def begin(self, use):
        """Open it, and give it some of its inputs without a reader. True if they were sent."""
        if self.subject.workers != 0 and self.rng.random() < 0.5:
            use.open(use.source())
            return False
        use.open()
        for message in use.messages:
            if not in_time(use.stream.send, message, timeout=0.001):
                break
        return True

    def dropped(self):
        use = self.use(100)
        self.begin(use)
        with contextlib.suppress(TimeoutError, df.GraphClosed):
            for _ in range(self.rng.randrange(4)):
                use.receive(0.001)
        last_reference, use.stream = [use.stream], None
        in_thread(last_reference.clear).result()
        self.judge_part(use, use.inputs, use.outcomes, is_whole=False)

    def left_unread(self):
        """It leaves the `with` block first, and reads afterwards."""
        use = self.use()
        self.begin(use)
        with use.stream:
            pass
        use.read()
        self.judge(use, all_sent=False)

    def source_raises(self):
        use, delivers = self.use(), self.rng.random() < 0.3
        source = use.source(then=_raise_as_planned, kinds=["blocking", "async"])
        with use.delivering(), contextlib.suppress(Planned):
            if delivers:
                list(use.open(source, on_result=self.callback(use)))
            else:
                use.open(source)
                use.read()
            assert self.subject.ends_early, "the source's error was lost"
        self.judge(use, is_whole=not use.was_stopped)

    def callback_raises(self):
        use, most = self.use(on_error="return"), self.rng.randint(1, 5)

        def after_each():
            if len(use.outcomes) == most:
                raise Planned

        with contextlib.suppress(Planned):
            list(use.open(use.source(), on_result=self.callback(use, after_each)))
            assert len(use.outcomes) < most, "the callback's error was lost"
        assert len(use.outcomes) <= most
        self.judge(use, is_whole=len(use.outcomes) < most)

    def task_cancelled(self):
        use, turns = self.use(100), self.rng.choice([1, 2, 5, 30])

        async def serve():
            async with use.open(use.source()):
                await use.aread()

        async def main():
            task = asyncio.create_task(serve())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

        asyncio.run(main())
        self.judge(use, is_whole=False)


def _raise_as_planned():
    raise Planned


def in_time(call, *args, timeout):
    try:
        call(*args, timeout=timeout)
    except TimeoutError:
        return False
    return True


def _until_closed(call):
    with contextlib.suppress(df.GraphClosed):
        call()


def _unless_stopped(use):
    """An error that is raised closes a stream that has `on_result`, and it takes no more."""
    return contextlib.suppress(*[df.GraphClosed] * (use.options["on_error"] == "raise"))
