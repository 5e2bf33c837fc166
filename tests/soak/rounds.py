"""One round: a seed gives a graph, its clients, and the way in which it ends."""

import random
import sys
import time
from collections import Counter

from support.clients import Feeder
from support.graphs import in_thread, until_freed
from support.parties import Party
from support.program_subjects import Program
from support.stream_programs import MEMORIES, RETRY, all_in, draw_program

import dflow as df
from dflow.transport.worker import Worker

PATIENCE = 60  # seconds after which a wait counts as a hang
PROCESS_STRIDE = 50  # one seed in so many starts processes, which takes as long as the rest
KILLS = 1, 2, 0, 1  # how many of them are killed, for each such seed in turn


class Setting(Program):
    """A random graph, and what may happen to its messages."""

    def __init__(self, rng, *, lasting=False, kills=None):
        """Unless `kills` is None, a node is in worker processes, of which so many are killed."""
        with_processes = kills is not None
        stateful = rng.random() < 0.5
        super().__init__(
            draw_program(rng, rng.random() < 0.4, stateful=stateful, gathered=rng.random() < 0.4),
            workers=rng.choice(
                [None, None, None, 1, 2, *([] if lasting or with_processes else [0])]
            ),
            independent_calls=rng.random() < 0.5,
            max_bytes=rng.choice([None, None, None, 1, 100, 1000]),
        )
        self.ending = rng.choice(["finish", "finish", "finish", "drain", "cancel", "drop"])
        self.ends_early = not lasting and self.ending in ("drain", "cancel")
        self.by_value = rng.random() < 0.1
        if stateful and not lasting and self.workers != 0 and rng.random() < 0.2:
            self.has_stream_input = self.stateful = self.has_windows = True
            self.one_for_one = self.takes_calls = self.narrow = False
        if lasting and self.stateful:  # what one party's calls left in a window, the next would get
            self.takes_calls = False
        if self.workers != 0:
            self._place_nodes(rng, kills)
        if rng.random() < 0.5:
            self._supervise(rng)

    def _place_nodes(self, rng, kills):
        movable = [operation for operation in self.used.values() if operation.kind != "nested"]
        for operation in movable:
            if rng.random() < 0.15:
                operation.options["run_on"] = "thread"
        movable = [operation for operation in movable if operation.kind not in MEMORIES]
        if kills is not None and movable:
            options = rng.choice(movable).options
            options.update(run_on="process", replicas=min(options["replicas"], 2), max_restarts=99)
            self.kills = kills

    def _supervise(self, rng):
        """With options that must change no result."""
        for operation in all_in(self.operations):
            options, has_state = operation.options, operation.kind in MEMORIES
            if operation.kind == "nested" or options.get("run_on") == "process":
                continue
            if rng.random() < 0.4:
                options["retry"], operation.is_flaky = RETRY, not has_state
            if rng.random() < 0.2:
                options["max_age"] = 1e6
            is_class = has_state or (operation.kind == "split" and operation.shape[0])
            may_await = not (is_class or operation.kind == "native" or "run_on" in options)
            operation.is_async = self.workers != 0 and may_await and rng.random() < 0.4
            if self.workers != 0 and operation.kind != "object" and rng.random() < 0.2:
                options["call_timeout"] = 1e6

    def wire(self):
        output = super().wire()
        if self.has_stream_input:
            return df.pyflow(lambda queue: queue.get(), stream_input="Queue", depth=2)(output)
        return output

    def build(self):
        super().build(by_value=self.by_value)


def _kill_a_worker(graph, rng):
    time.sleep(rng.random() * 0.01)
    peers = [instance.peer for _, instance in graph._runtime.adopted]
    if workers := [peer for peer in peers if isinstance(peer, Worker)]:
        rng.choice(workers)._process.popen.kill()


async def _nothing():
    for value in ():
        yield value


class Lasting:
    """Two graphs that serve throughout, so that what grows with use is seen too.

    One takes calls, and the other keeps a state for each of its streams.
    """

    def __init__(self, seed):
        rng = random.Random(seed)
        self._settings, self._counts = [], [Counter(), Counter()]
        for is_suitable in (lambda each: each.takes_calls, lambda each: each.stateful):
            while not is_suitable(setting := Setting(rng, lasting=True)) or setting.keeps_instances:
                pass
            setting.build()
            list(setting.graph.stream(_nothing()))  # this starts its event loop, which has files
            self._settings.append(setting)

    def threads(self):
        """They start them as they need them, up to a limit."""
        runtimes, count = [setting.graph._runtime for setting in self._settings], 0
        for runtime in runtimes:
            runtimes += runtime._nested
            count += sum(thread.is_alive() for thread in runtime.threads._threads)
        return count

    def serve(self, rng):
        which, stallers = rng.randrange(2), rng.randrange(2)
        party = Party(self._settings[which], rng, stallers=stallers, feeds=False, patience=PATIENCE)
        party.play()
        party.wait_until_empty()
        self._counts[which] += party.audit(self._counts[which])


def play(seed):
    """Gives counts of what it did."""
    rng = random.Random(seed)
    sys.setswitchinterval(rng.choice([1e-6, 2e-5, 5e-3]))
    turn, rest = divmod(seed, PROCESS_STRIDE)
    setting = Setting(rng, kills=None if rest else KILLS[turn % len(KILLS)])
    party = Party(
        setting,
        rng,
        stallers=rng.choice([0, 0, 1, 2]),
        hanger=rng.random() < 0.5,
        streams=rng.choice([0.4, 0.4, 1]),
        feeds=setting.ending != "drop",
        patience=PATIENCE,
    )
    setting.build()
    graph = setting.graph
    if party.feeder or setting.kills or rng.random() < 0.5:  # or else the clients race to start it
        graph.start()

    killers = [in_thread(_kill_a_worker, graph, random.Random(n)) for n in range(setting.kills)]
    playing = []
    if setting.ends_early:
        playing.append(in_thread(party.play))
        time.sleep(rng.random() * 0.02)
        if party.hanger:  # close waits for a node, though never for a reader
            party.hanger.hang.release()
    else:
        party.play()
        party.wait(killers)
        party.wait_until_empty()
    if setting.ending == "drop" and setting.workers != 0:
        counts = party.audit()
        feeder = Feeder(setting, len(party.clients) + 1, rng)
        for value in feeder.inputs():  # left in flight, or unfetched
            feeder.offer(value, 0)
    else:
        closers = range(rng.randint(1, 2))
        party.wait([in_thread(graph.close, setting.ending != "cancel") for _ in closers])
        party.wait(killers + playing)
        counts = party.audit()
        until_freed(lambda: not setting.objects())
    hung = party.hanger is not None and party.hanger.hang.entered.done()
    return counts + Counter(graphs=1, killed=setting.kills, stalled=len(party.stallers), hung=+hung)
