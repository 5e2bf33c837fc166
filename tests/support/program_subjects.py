"""A random streaming program, as a graph for several clients."""

from collections import Counter

from support import stream_programs as programs
from support.clients import FAILED, SKIPPED, Subject

import dflow as df


class Program(Subject):
    """`flags` are put on each stream's inputs in turn."""

    def __init__(
        self, program, *, workers=None, independent_calls=False, flags=(0,), max_bytes=None
    ):
        self.max_bytes = max_bytes
        self.operations, self._facts = program
        self.workers, self.independent_calls, self._flags = workers, independent_calls, flags
        self.used = programs.in_graph(self.operations)
        kinds = programs.kinds_in(self.operations)
        self._is_timed = "time" in kinds
        self.stateful = programs.keeps_state(self.operations)
        self.has_windows = not kinds.isdisjoint(programs.WINDOWS)
        self.remembers = not kinds.isdisjoint(programs.MEMORIES)
        self._censuses = [each.census for each in programs.all_in(self.operations) if each.census]
        self.one_for_one = self._facts[-1].scope == 0
        self.takes_calls = self.one_for_one and not self._is_timed  # a gap would spoil a batch
        self.narrow = not self.stateful and "split" not in kinds
        self.keeps_instances = any(map(self._keeps_its_instance, self.used.values()))
        self.streams_keep_instances = any(
            each.kind in ("split", "nested") and each.shape[0] for each in self.used.values()
        )
        self.lossy = self._facts[-1].lossy
        self.complaints = []

    @property
    def predictable(self):
        """What a window holds depends on what was lost before it, and on where segments end."""
        return not self.stateful or not (self.loses or any(self._flags))

    def _keeps_its_instance(self, operation):
        if operation.kind == "split":
            return operation.shape[0] or not self.independent_calls
        return operation.kind == "nested" and operation.shape[0]

    def wire(self):
        ports = programs.build(self.operations, self.complaints)
        self.source = ports[0]
        return ports[-1]

    def build(self, **options):
        if self.independent_calls:
            options["independent_calls"] = True
        if self.max_bytes is not None:
            options["max_bytes"] = self.max_bytes
        self.graph = df.FlowGraph([self.wire()], workers=self.workers, **options)

    def objects(self):
        return sum((census.living() for census in self._censuses), Counter())

    def check_objects(self):
        for census in self._censuses:
            census.settle()

    def value(self, owner, number):
        return programs.input_of(10_000 * owner + number, owner)

    def message(self, value, place):
        if not self._is_timed and not any(self._flags):
            return value
        flags = self._flags[place % len(self._flags)]
        return df.FlowMsg(value, df.FlowInfo(place, place + 1, flags))

    def flood(self, owner):
        if "split" not in programs.kinds_in(self.operations):
            return super().flood(owner)
        return [programs.input_of(programs.FLOOD, owner)] * 3 + super().flood(owner)[:10]

    def plain(self, result, owner):
        assert programs.owner_of(result) in (owner, programs.NOBODY), f"{owner} got {result}"
        return result.tolist()

    def without_memory(self, outcome):
        return outcome if isinstance(outcome, str) else outcome[0][::2]  # all but the checksum

    def fetched_after_close(self, inputs):
        outcomes = (outcome for _, outcome in self.alone(inputs, True, is_fed=True))
        return [[outcome for outcome in outcomes if outcome != SKIPPED]]

    def alone(self, inputs, flushes, **options):
        markers = {programs.SKIP: SKIPPED, programs.ERROR: FAILED}
        return [
            (
                place if place >= 0 else None,
                markers[result] if isinstance(result, str) else result.tolist(),
            )
            for place, result, _ in programs.expect(self.operations, inputs, flushes, **options)[-1]
        ]

    def _has_one_message_for_each_input(self, operation):
        return self._facts[operation.sources[0]].scope == 0

    def spare_instances(self, stuck):
        generators = list(filter(self._keeps_its_instance, self.used.values()))
        if not all(map(self._has_one_message_for_each_input, generators)):
            return False
        for operation in generators:
            _give_replicas(operation, stuck + 1)
        return True

    def place(self, hang, inputs, rng):
        sites = list(self._sites(inputs))
        if not sites:
            return False
        port, *around, operation = rng.choice(sites)
        operation.hang = hang
        for each in (*around, operation):
            _give_replicas(each, 2)
        hang.comes_first = operation.kind in ("dynamic", "split", "object")
        hang.takes_one_input = bool(around)
        main_path = programs.in_graph(self.operations, behind_latest=False)
        hang.is_certain = port in main_path and self.predictable
        for outer in around:
            inner_path = programs.in_graph(outer.inner, behind_latest=False).values()
            hang.is_certain &= any(each is operation for each in inner_path)
        return True

    def _sites(self, inputs):
        """(port, the nested graph if any, operation) for each node that could hang on them."""
        for port, operation in _reached(self.operations, inputs):
            # A hang would occupy the instance on which other streams' generators have paused.
            if not _splits(operation) or self._keeps_its_instance(operation):
                yield port, operation
        first = programs.expect(self.operations, inputs[:1], False)
        for port, outer in self.used.items():
            if outer.kind != "nested" or not self._has_one_message_for_each_input(outer):
                continue
            # The hang would pause a generator that the other inputs of the nested graph need.
            if not outer.shape[0] and "split" in programs.kinds_in(outer.inner):
                continue
            entering = [entry.result for entry in first[outer.sources[0]] if _has_owner(entry)]
            for _, operation in _reached(outer.inner, entering):
                yield port, outer, operation


def _splits(operation):
    return "split" in (operation.shape if operation.kind == "object" else [operation.kind])


def _has_owner(entry):
    return not isinstance(entry.result, str) and programs.owner_of(entry.result) != programs.NOBODY


def _reached(operations, inputs):
    """The Python nodes of this process that make a result of the inputs."""
    ports = programs.expect(operations, inputs, False)
    for port, operation in programs.in_graph(operations).items():
        place = operation.options.get("run_on")
        if operation.kind in ("native", "nested", "model") or place == "process":
            continue
        if operation.is_async:  # a hang would block the loop
            continue
        if operation.kind == "object" and place == "thread":  # others' objects may live there too
            continue
        if any(map(_has_owner, ports[port])):
            yield port, operation


def _give_replicas(operation, count):
    operation.options["replicas"] = max(operation.options["replicas"], count)
