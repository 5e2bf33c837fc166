"""Tensors, strings, the message layout and RingQueue."""

import queue
import threading

import numpy as np

import dflow as df
from bench.harness import compare, optional, timed


def short_strings():
    return [f"token-{number * 7919 % 1_000_003}" for number in range(100_000)]


@compare("100,000 short strings into a tensor", peer="pyarrow", speedup=1, rounds=15)
def pack_strings():
    pyarrow, items = optional("pyarrow"), short_strings()
    text = pyarrow.string()
    yield timed(lambda: df.Tensor(items)), timed(lambda: pyarrow.array(items, text))


@compare("100,000 short strings out of a tensor", peer="pyarrow", speedup=1, rounds=15)
def unpack_strings():
    pyarrow, items = optional("pyarrow"), short_strings()
    array = pyarrow.array(items, pyarrow.string())
    # pyarrow has two ways to a list of str; it gets the better of them in each round.
    ways = timed(array.to_pylist), timed(lambda: array.to_numpy(zero_copy_only=False).tolist())
    yield timed(df.Tensor(items).tolist), lambda: min(way() for way in ways)


@compare("Decode a tensor of 64 MiB", peer="one of 64 bytes", within=1.2, rounds=15)
def decode_any_size():
    def decoding(nbytes):
        data = df.FlowMsg(np.ones(nbytes // 4, np.float32)).to_bytes()
        return timed(lambda: df.FlowMsg.from_bytes(data), repeat=10_000)

    yield decoding(64 << 20), decoding(64)


@compare("16 floats into a Tensor and back to NumPy", peer="ndarray.copy().view()")
def small_tensor():
    array = np.ones(16, np.float32)
    yield (
        timed(lambda: df.Tensor(array).numpy(), repeat=20_000),
        timed(lambda: array.copy().view(), repeat=20_000),
    )


@compare("RingQueue(64) between two threads", peer="queue.Queue(64)", rounds=5)
def ring_queue():
    count = 20_000

    def through(channel):
        def produce():
            for item in range(count):
                channel.put(item)

        def work():
            producer = threading.Thread(target=produce)
            producer.start()
            for _ in range(count):
                channel.get()
            producer.join()

        return timed(work, per=count)

    yield through(df.RingQueue(64)), through(queue.Queue(64))
