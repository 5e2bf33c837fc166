"""The nodes of random programs that keep a state for each stream: a class, and a model."""

import functools
import threading
import time
from collections import Counter

import numpy as np

import dflow as df

MODULUS = 1_000_003
MODEL_FAILURE = "indices element out of data bounds"


def advanced(state, value):
    """(the next state, the result), as the class and the model both give them."""
    ((identity, checksum, owner),) = value.tolist()
    state = (state * 31 + checksum) % MODULUS
    return state, np.array([[identity, state, owner]])


class Census:
    """The objects of one `per_stream` node, by the names of their streams."""

    def __init__(self):
        self.made, self.torn_down = [], []

    def living(self):
        torn_down = Counter(self.torn_down.copy())  # first, so that none is counted only there
        return Counter(self.made.copy()) - torn_down

    def settle(self):
        """Check that no stream had two, and forget those that are gone."""
        twice = [name for name, count in Counter(self.made).items() if name and count > 1]
        assert not twice, f"streams {twice} had more than one object"
        for name in self.torn_down.copy():
            self.torn_down.remove(name)
            self.made.remove(name)


class _Memory:
    """What an object holds. It is apart from the object, which a traceback must not keep alive."""

    def __init__(self, complain, is_bound):
        self.stream, self.thread = df.current_stream(), threading.get_ident()
        self._complain, self._is_bound = complain, is_bound
        self._states, self._turn = Counter(), threading.Lock()

    def advance(self, method, value):
        self.check_place()
        if df.current_stream() != self.stream:
            self._complain(f"the object of {self.stream} serves {df.current_stream()}")
        if not self._turn.acquire(blocking=False):
            self._complain("two calls are under way on one object")
            return value
        state = self._states[method]
        time.sleep(0)
        self._states[method], result = advanced(state, value)
        self._turn.release()
        return result

    def check_place(self):
        if self._is_bound and threading.get_ident() != self.thread:
            self._complain("an object has left its thread")


def class_for_each_stream(census, complain, call, split, methods, *, is_bound):
    """It has those of "first", "call" and "split" that are among the `methods`.

    Each advances a state of its own, since their calls come in no fixed order.
    """

    class Tracker:
        def __init__(self):
            self._memory = _Memory(complain, is_bound)
            census.made.append(self._memory.stream)

        def __del__(self):
            census.torn_down.append(self._memory.stream)

        @df.method()
        def first(self, value):
            return self._memory.advance("first", value)

        @df.method()
        def call(self, value):
            memory = self._memory
            del self
            return call(memory.advance("call", value))

        @df.method()
        def split(self, value):
            memory = self._memory
            del self
            for result in split(memory.advance("split", value)):
                yield result
                memory.check_place()

    for unused in {"first", "call", "split"}.difference(methods):
        delattr(Tracker, unused)
    return Tracker


@functools.cache
def recurrent_model(period, is_batched):
    """Does what `advanced` does, with its state on axis 1. Every `period`th identity fails."""
    from support.onnx_models import from_text

    numbers = {"identity": [0], "checksum": [1], "owner": [2], "factor": 31, "modulus": MODULUS}
    value, state = "int64[n, 1, 3]" if is_batched else "int64[1, 3]", "int64[1, n]"
    return from_text(
        f"recurrent ({value} x, {state} state) => ({value} y, {state} next)"
        """{
            rows = Flatten<axis = -1>(x)
            identities = Gather<axis = 1>(rows, identity)
            checksums = Gather<axis = 1>(rows, checksum)
            owners = Gather<axis = 1>(rows, owner)
            places = Mod(identities, period)
            zeros = Gather(table, places)
            column = Transpose(state)
            scaled = Mul(column, factor)
            added = Add(scaled, checksums)
            checked = Add(added, zeros)
            sums = Mod(checked, modulus)
            next = Transpose(sums)
            results = Concat<axis = 1>(identities, sums, owners)
            shape = Shape(x)
            y = Reshape(results, shape)
        }""",
        period=np.array(period or 1),
        table=np.zeros(period - 1 if period else 1, np.int64),
        **{name: np.array(number) for name, number in numbers.items()},
    )


def model_fails(period, value):
    return bool(period) and value[0, 0] % period == period - 1
