"""The timeline against a model in which every call takes effect at once."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from support.loaded_graphs import adder

from dflow.device import InvalidStateError, OperationError, UnknownError, create_context

SLOTS = range(4)
slots = st.sampled_from(SLOTS)
FAILED = "failed"


class Timeline(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.context = create_context()
        self.graph = adder(self.context, threads=1)
        self.graph_alive = True
        self.tensors = [self.context.create_tensor("int32", [2], True, True) for _ in SLOTS]
        self.values = {slot: [0, 0] for slot in SLOTS}  # a destroyed tensor has no entry
        self.reads = []
        self.lost = False
        self.faults = {}

    def strikes(self, fault):
        if fault in self.faults:
            self.faults[fault] -= 1
            return self.faults[fault] < 0 and self.faults.pop(fault) < 0
        return False

    def refused(self, condition, error, call):
        if not condition:
            return call()
        with pytest.raises(error):
            call()
        return None

    @rule(slot=slots)
    def create(self, slot):
        if slot not in self.values:
            error = InvalidStateError if self.lost else UnknownError
            failing = self.lost or self.strikes("out_of_memory")
            create = self.context.create_tensor
            if tensor := self.refused(failing, error, lambda: create("int32", [2], True, True)):
                self.tensors[slot], self.values[slot] = tensor, [0, 0]

    @rule(slot=slots, value=st.lists(st.integers(-9, 9), min_size=2, max_size=2))
    def write(self, slot, value):
        tensor, data = self.tensors[slot], np.array(value, np.int32)
        dead = slot not in self.values
        self.refused(dead, InvalidStateError, lambda: self.context.write_tensor(tensor, data))
        data[:] = 77
        if not dead:
            self.values[slot] = value

    @rule(order=st.permutations(SLOTS))
    def dispatch(self, order):
        a, b, out = (self.tensors[slot] for slot in order[:3])
        wrong = not self.graph_alive or not all(slot in self.values for slot in order[:3])
        error = TypeError if self.graph_alive else InvalidStateError
        dispatch = self.context.dispatch
        self.refused(wrong, error, lambda: dispatch(self.graph, {"a": a, "b": b}, {"sum": out}))
        if wrong:
            return
        terms = [self.values[slot] for slot in order[:2]]
        failed = self.strikes("dispatch_error") or FAILED in terms
        self.values[order[2]] = FAILED if failed else np.add(*terms).tolist()
        if self.strikes("lost"):
            self.context.lost.result()
            self.forget_everything()

    @rule(slot=slots)
    def read(self, slot):
        tensor, read = self.tensors[slot], self.context.read_tensor_async
        if future := self.refused(slot not in self.values, InvalidStateError, lambda: read(tensor)):
            self.reads.append({"slot": slot, "future": future, "value": self.values[slot]})

    @rule(slot=slots)
    def destroy_tensor(self, slot):
        self.tensors[slot].destroy()
        self.values.pop(slot, None)
        for read in self.reads:
            if read["slot"] == slot:
                read["may_be_cut_off"] = True

    @rule()
    def replace_graph(self):
        self.graph.destroy()
        if self.graph_alive or self.lost:
            self.graph_alive = False
        elif self.strikes("out_of_memory"):
            self.refused(True, UnknownError, lambda: adder(self.context))
        else:
            self.graph, self.graph_alive = adder(self.context, threads=1), True

    @precondition(lambda self: not self.lost)
    @rule(
        fault=st.sampled_from(["dispatch_error", "out_of_memory", "lost"]), after=st.integers(0, 2)
    )
    def inject(self, fault, after):
        if fault == "lost" and len(self.reads) < 2:  # an early loss would leave little to test
            return
        if fault not in self.faults:
            self.context.inject(fault, after)
            self.faults[fault] = after
            if (fault, after) == ("lost", 0):
                self.forget_everything()

    def forget_everything(self):
        self.lost, self.graph_alive, self.values = True, False, {}
        for read in self.reads:
            read["may_be_cut_off"] = True

    @invariant()
    def memory_and_loss_agree(self):
        assert self.context.memory_used == 8 * len(self.values) + 100 * self.graph_alive
        assert self.context.lost.done() == self.lost

    def teardown(self):
        with self.context:
            for slot in self.values:
                self.read(slot)
            for read in self.reads:
                error = read["future"].exception()
                if isinstance(error, InvalidStateError):
                    assert read.get("may_be_cut_off")
                elif read["value"] is FAILED:
                    assert isinstance(error, OperationError)
                else:
                    assert read["future"].result().tolist() == read["value"]


TestTimeline = Timeline.TestCase
TestTimeline.settings = settings(stateful_step_count=40)
