import gc
import queue
import subprocess
import sys
import time
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import dflow as df


class Item:
    pass


class QueueAgainstDeque(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 5))
    def create(self, capacity):
        self.ring, self.model = df.RingQueue(capacity), deque(maxlen=capacity)
        self.closed, self.unfinished, self.steps = False, 0, 0
        self.alive = weakref.WeakSet()

    @rule(options=st.sampled_from([None, {"block": False}, {"timeout": 0}]))
    def put(self, options):
        item = Item()
        self.alive.add(item)
        put = self.ring.put_nowait if options is None else self.ring.put
        if self.closed or len(self.model) == self.model.maxlen:
            with pytest.raises(df.QueueClosed if self.closed else queue.Full):
                put(item, **options or {})
            return
        put(item, **options or {})
        self.model.append(weakref.ref(item))
        self.unfinished += 1

    @rule(options=st.sampled_from([None, {"block": False}, {"timeout": 0}]))
    def get(self, options):
        get = self.ring.get_nowait if options is None else self.ring.get
        if self.model:
            assert get(**options or {}) is self.model.popleft()()
        else:
            with pytest.raises(df.QueueClosed if self.closed else queue.Empty):
                get(**options or {})

    @rule()
    def finish_a_task(self):
        if self.unfinished:
            self.ring.task_done()
            self.unfinished -= 1
        else:
            self.ring.join()
            with pytest.raises(ValueError, match="too many"):
                self.ring.task_done()

    @precondition(lambda self: self.steps > 30)
    @rule()
    def close(self):
        self.ring.close()
        self.closed = True

    @invariant()
    def agrees(self):
        self.steps += 1
        assert self.ring.qsize() == len(self.alive) == len(self.model)
        assert self.ring.empty() == (not self.model)
        assert self.ring.full() == (len(self.model) == self.ring.maxsize)
        assert self.ring.closed == self.closed


TestQueueAgainstDeque = QueueAgainstDeque.TestCase


@pytest.mark.parametrize("capacity", [1, 7])
def test_threads_pass_every_item_once_and_in_each_producers_order(capacity):
    ring = df.RingQueue(capacity)

    def produce(producer):
        for number in range(200):
            ring.put((producer, number))

    def consume():
        taken = []
        with pytest.raises(df.QueueClosed):
            while True:
                taken.append(ring.get())
                ring.task_done()
        return taken

    with ThreadPoolExecutor(6) as pool:
        consumers = [pool.submit(consume) for _ in range(3)]
        list(pool.map(produce, range(3)))
        ring.join()
        assert ring.empty()
        ring.close()
    shares = [consumer.result() for consumer in consumers]
    everything = [item for share in shares for item in share]
    assert sorted(everything) == [(p, n) for p in range(3) for n in range(200)]
    for share in shares:
        assert sorted(share, key=lambda item: item[0]) == sorted(share)


def test_close_wakes_a_blocked_put_and_keeps_what_was_queued():
    ring = df.RingQueue(1)
    ring.put(None)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(ring.put, 2)
        ring.close()
        assert isinstance(blocked.exception(), df.QueueClosed)
    assert ring.get() is None


def test_a_timeout_is_waited_out():
    ring = df.RingQueue(1)
    start = time.monotonic()
    with pytest.raises(queue.Empty):
        ring.get(timeout=0.02)
    ring.put(1, timeout=float("inf"))
    with pytest.raises(queue.Full):
        ring.put(2, True, 0.02)
    assert time.monotonic() - start >= 0.04


def test_bad_arguments_are_refused():
    for capacity in 0, -1:
        with pytest.raises(ValueError, match="1 or more"):
            df.RingQueue(capacity)
    with pytest.raises(TypeError):
        df.RingQueue(1.5)
    with pytest.raises(MemoryError):
        df.RingQueue(2**70)
    for timeout in -1, float("nan"):
        with pytest.raises(ValueError, match="non-negative"):
            df.RingQueue(1).get(timeout=timeout)


def test_a_cycle_through_the_queue_is_collected():
    ring, witness = df.RingQueue(2), Item()
    before = sys.getrefcount(witness)
    ring.put((ring, witness))
    del ring
    gc.collect()
    assert sys.getrefcount(witness) == before


def test_ctrl_c_interrupts_every_wait():
    program = """
import signal, threading, dflow
signal.signal(signal.SIGINT, signal.default_int_handler)
empty, full = dflow.RingQueue(1), dflow.RingQueue(1)
full.put(0)
for wait in empty.get, lambda: full.put(1), full.join:
    try:
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        wait()
    except KeyboardInterrupt:
        print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"interrupted\n" * 3, b"")
