"""One round: a seed gives a graph, its clients, and the way in which it ends."""

import faulthandler
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future, wait

from soak.clients import Client, Feeder
from support.stream_programs import build, draw_program

import dflow as df

PATIENCE = 60  # seconds after which a wait counts as a hang
PROCESS_STRIDE = 50  # one seed in so many starts processes, which takes as long as the rest
ENDS = "delivered", "skipped", "dropped", "failed", "cancelled"


class Setting:
    """A random graph, and what may happen to its messages."""

    def __init__(self, rng, *, lasting=False, with_processes=False):
        stateful = not lasting and rng.random() < 0.3
        self.operations, facts = draw_program(rng, rng.random() < 0.4, stateful=stateful)
        self.workers = rng.choice(
            [None, None, None, 1, 2, *([] if lasting or with_processes else [0])]
        )
        self.ending = rng.choice(["finish", "finish", "finish", "drain", "cancel", "drop"])
        self.ends_early = not lasting and self.ending in ("drain", "cancel")
        self.by_value = rng.random() < 0.1
        self.has_stream_input = stateful and self.workers != 0 and rng.random() < 0.3
        used = _ancestors(self.operations)
        self.stateful = self.has_stream_input or any(op.kind in ("window", "count") for op in used)
        self.one_for_one = facts[-1].scope == 0 and not self.stateful
        self.kills = 0
        if self.workers != 0:
            self._place(rng, used, with_processes)
        self.lossy = facts[-1].lossy
        self.loses = self.lossy or self.kills > 0
        self.complaints = []

    def _place(self, rng, operations, with_processes):
        movable = [operation for operation in operations if operation.kind != "nested"]
        for operation in movable:
            if rng.random() < 0.15:
                operation.options["run_on"] = "thread"
        if with_processes and movable:
            options = rng.choice(movable).options
            options.update(run_on="process", replicas=min(options["replicas"], 2), max_restarts=99)
            self.kills = rng.choice([0, 1, 1, 2])

    def build(self):
        ports = build(self.operations, self.complaints)
        self.source, output = ports[0], ports[-1]
        if self.has_stream_input:
            output = df.pyflow(lambda queue: queue.get(), stream_input="Queue", depth=2)(output)
        return df.FlowGraph([output], workers=self.workers, by_value=self.by_value)

    def doors(self, rng):
        doors = ["map"]
        if self.one_for_one:
            doors += ["call", "submit", *([] if self.workers == 0 else ["acall"])]
        return rng.choices(doors, k=rng.randint(1, 3))


def _ancestors(operations):
    """The operations that the last one depends on, which are those in the graph."""
    ports = {len(operations)}
    for port in range(len(operations), 0, -1):
        if port in ports:
            ports.update(operations[port - 1].sources)
    return [operations[port - 1] for port in sorted(ports) if port]


class Party:
    """The threads that use one graph."""

    def __init__(self, setting, graph):
        self.setting, self.graph = setting, graph
        self.clients = []

    def add(self, kind, rng):
        first = 10_000 * len(self.clients)
        self.clients.append(kind(self.setting, self.graph, random.Random(rng.random()), first))
        return self.clients[-1]

    def start_clients(self, rng, count):
        clients = [self.add(Client, rng) for _ in range(count)]
        return [_in_thread(client.visit, self.setting.doors(rng)) for client in clients]

    def wait(self, tasks):
        done, late = wait(tasks, PATIENCE, "FIRST_EXCEPTION")
        for task in done:
            task.result()
        if late:
            self._hang()

    def wait_until_empty(self):
        deadline = time.monotonic() + PATIENCE
        while self.graph.stats().in_flight:
            if time.monotonic() > deadline:
                self._hang()
            time.sleep(0.0005)

    def _hang(self):
        faulthandler.dump_traceback()
        raise AssertionError(f"it hangs. {self.graph.explain()}")

    def audit(self, before=None):
        """Hold the graph's counts against what its clients have seen. Gives the counts."""
        stats = self.graph.stats()
        counts = Counter({name: getattr(stats, name) for name in ("fed", *ENDS)})
        counts.subtract(before)
        seen = sum((client.tally for client in self.clients), Counter())
        assert not self.setting.complaints, self.setting.complaints
        assert stats.in_flight == 0 and sum(counts[end] for end in ENDS) == counts["fed"], stats
        assert seen["fed"] <= counts["fed"] <= seen["offered"], (seen, counts)
        assert all(seen[end] <= counts[end] for end in ENDS), (seen, counts)
        assert self.setting.lossy or not stats.dropped, stats
        return counts


def _in_thread(function, *args):
    task = Future()

    def run():
        try:
            task.set_result(function(*args))
        except BaseException as error:
            task.set_exception(error)

    threading.Thread(target=run, name=f"soak {function.__name__}", daemon=True).start()
    return task


def _kill_a_worker(graph, rng):
    time.sleep(rng.random() * 0.01)
    peer = rng.choice(graph._runtime.adopted)[1].peer
    if peer is not None:
        peer._process.popen.kill()


class Lasting:
    """A graph that serves throughout, so that what grows with use is seen too."""

    def __init__(self, seed):
        rng = random.Random(seed)
        while not (setting := Setting(rng, lasting=True)).one_for_one:
            pass
        self.setting, self.graph = setting, setting.build()
        self.graph.start()
        self._counts = Counter()

    def threads(self):
        """It starts them as it needs them, up to a limit."""
        runtimes, count = [self.graph._runtime], 0
        for runtime in runtimes:
            runtimes += runtime._nested
            count += sum(thread.is_alive() for thread in runtime.threads._threads)
        return count

    def serve(self, rng):
        party = Party(self.setting, self.graph)
        party.wait(party.start_clients(rng, 1))
        party.wait_until_empty()
        self._counts += party.audit(self._counts)


def play(seed):
    """Gives counts of what it did."""
    rng = random.Random(seed)
    sys.setswitchinterval(rng.choice([1e-6, 2e-5, 5e-3]))
    setting = Setting(rng, with_processes=seed % PROCESS_STRIDE == 0)
    graph = setting.build()
    party = Party(setting, graph)
    feeder = party.add(Feeder, rng)
    feeds = setting.ending != "drop" and rng.random() < 0.5
    if feeds or setting.kills or rng.random() < 0.5:  # or else the clients race to start it
        graph.start()

    tasks = party.start_clients(rng, 1 if setting.stateful else rng.randint(1, 3))
    tasks += [_in_thread(_kill_a_worker, graph, random.Random(n)) for n in range(setting.kills)]
    fetching = []
    if feeds:
        if setting.stateful:  # one stream at a time
            party.wait(tasks)
        tasks.append(_in_thread(feeder.feed))
        fetching.append(_in_thread(feeder.fetch))

    if setting.ends_early:
        time.sleep(rng.random() * 0.01)
    else:
        party.wait(tasks)
        if setting.workers != 0:
            party.wait_until_empty()
    if setting.ending == "drop" and setting.workers != 0:
        counts = party.audit()
        for value in feeder.inputs():  # left in flight, or unfetched
            graph.feed({setting.source: value}, 0)
    else:
        closers = range(rng.randint(1, 2))
        party.wait([_in_thread(graph.close, setting.ending != "cancel") for _ in closers])
        party.wait(tasks + fetching)
        feeder.judge_fetched()
        counts = party.audit()
    return counts + Counter(graphs=1, killed=setting.kills)
