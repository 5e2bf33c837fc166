"""What a pipe makes of wrong bytes. The frames are built here from the documented table."""

import contextlib
import socket
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.workers import run_script

from dflow.errors import LayoutError
from dflow.transport import Message, Pipe, listen
from dflow.transport.pipes import _frame


def tensor(length=4, source=b"cpu:0", target=b"", dtype=b"<i2", shape=(2,)):
    words = b"".join(bytes([len(word)]) + word for word in (source, target, dtype))
    dimensions = struct.pack(f"<B{len(shape)}Q", len(shape), *shape)
    return struct.pack("<QI", length, 0) + words + dimensions


def frame(entry=None, *, magic=b"DFPM", version=1, tensors=1, descriptor_size=None, data_size=4):
    descriptor = b"\x01\0\0\0m" + (entry or tensor())
    sizes = descriptor_size or len(descriptor), data_size, zlib.crc32(descriptor)
    prefix = struct.pack("<4sIHHIQI", magic, version, 0, tensors, *sizes)
    return prefix + struct.pack("<I", zlib.crc32(prefix)) + descriptor + b"\1\0\2\0"


@pytest.fixture(scope="module")
def listener():
    with listen("tcp:") as listener:
        yield listener


@contextlib.contextmanager
def raw_peer(listener):
    port = int(listener.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as peer, listener.accept().result() as pipe:
        yield peer, pipe


def receive(listener, data):
    with raw_peer(listener) as (peer, pipe):
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return pipe.receive().result()


def test_the_documented_frame_is_what_pipes_read_and_write(listener):
    message = Message(b"m", tensors=[np.array([1, 2], np.int16)])
    assert receive(listener, frame()) == message
    with raw_peer(listener) as (peer, pipe):
        pipe.write(message)
        assert peer.recv(len(frame()), socket.MSG_WAITALL) == frame()


@pytest.mark.parametrize(
    ("data", "field"),
    [
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "magic"),
        (frame(version=2), "version"),
        (frame(descriptor_size=2**32 - 1), "descriptor_size"),
        (frame(tensor(2**62, shape=(2**61,)), data_size=2**62), "data_size"),
        (frame(data_size=3), "data_size"),
        (frame(tensors=0), "descriptor_size"),
        (frame(tensors=2), "tensors[1].length"),
        (frame(tensor(source=b"")), "tensors[0].source_device"),
        (frame(tensor(target=b"\xff")), "tensors[0].target_device"),
        (frame(tensor(dtype=b"|O8")), "tensors[0].dtype"),
        (frame(tensor(dtype=b"<i3")), "tensors[0].dtype"),
        (frame(tensor(shape=(1,) * 33)), "tensors[0].rank"),
        (frame(tensor(shape=(2**40,))), "tensors[0].shape"),
        (frame(tensor(0, shape=(0, 2**63)), data_size=0), "tensors[0].shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_frame_names_its_field(listener, data, field):
    with pytest.raises(LayoutError) as caught:
        receive(listener, data)
    assert caught.value.field == field


def test_every_truncation_and_every_flipped_byte_before_the_data_is_noticed(listener):
    good = frame()
    cut = [good[:end] for end in range(1, len(good))]
    flipped = [good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :] for at in range(len(good) - 4)]
    for data in cut + flipped:
        with pytest.raises(LayoutError):
            receive(listener, data)


@given(st.integers(0, len(tensor()) - 1), st.binary(min_size=1, max_size=4))
def test_a_wrong_descriptor_with_a_right_checksum_is_refused_or_consistent(at, junk):
    data = frame(tensor()[:at] + junk + tensor()[at + len(junk) :])
    prefix = _frame.decode_prefix(data, 1 << 20)
    with contextlib.suppress(LayoutError):
        (found,) = _frame.decode_descriptor(prefix, data[_frame.PREFIX_BYTES : -4]).tensors
        assert np.empty(found.shape, found.dtype).nbytes == found.length == 4


def test_a_writer_that_stalls_mid_message_times_the_read_out_for_good(listener):
    with raw_peer(listener) as (peer, pipe):
        peer.sendall(frame()[:-1])
        for future in pipe.receive(timeout=0.1), pipe.receive():
            with pytest.raises(TimeoutError, match="stalled"):
                future.result()


def test_a_unix_peer_that_is_no_pipe_is_refused():
    peer, ours = socket.socketpair()
    with peer, Pipe(ours.detach()) as pipe:
        peer.sendall(b"hello\n")
        with pytest.raises(LayoutError, match="greeting"):
            pipe.receive().result()
        assert isinstance(pipe.write(Message()).exception(), LayoutError)


@pytest.mark.parametrize("is_payload", [True, False])
def test_a_frame_that_only_declares_a_gibibyte_takes_no_memory(is_payload):
    size = 1 << 30
    entry = struct.pack("<QI", size, 0) if is_payload else tensor(size, shape=(size // 2,))
    descriptor = bytes(4) + entry
    sizes = len(descriptor), size, zlib.crc32(descriptor)
    prefix = struct.pack("<4sIHHIQI", b"DFPM", 1, is_payload, not is_payload, *sizes)
    head = prefix + struct.pack("<I", zlib.crc32(prefix)) + descriptor
    out = run_script(f"""
        import socket
        from dflow.transport import listen

        def peak():
            with open("/proc/self/status") as file:
                return int(file.read().partition("VmHWM:")[2].split()[0]) << 10

        with listen("tcp:") as listener:
            with socket.create_connection(("127.0.0.1", listener.url.rpartition(":")[2])) as peer:
                peer.sendall({head!r})
            with listener.accept().result() as pipe:
                before = peak()
                assert "mid-message" in str(pipe.receive().exception())
        print(peak() - before)
    """)
    assert int(out) < size // 4  # a sanitizer's own books take an eighth
