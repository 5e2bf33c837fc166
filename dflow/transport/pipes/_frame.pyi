from typing_extensions import disjoint_base

from dflow.transport.pipes.records import Descriptor, Message

__all__ = [
    "MAX_MESSAGE_BYTES",
    "PREFIX_BYTES",
    "SMALL_BYTES",
    "Prefix",
    "blank_bytes",
    "claimed_size",
    "decode",
    "decode_descriptor",
    "decode_prefix",
    "encode",
]

MAX_MESSAGE_BYTES: int
PREFIX_BYTES: int
SMALL_BYTES: int

@disjoint_base
class Prefix:
    @property
    def descriptor_size(self) -> int: ...

def blank_bytes(size: int) -> bytearray: ...
def encode(message: Message, max_bytes: int) -> list[memoryview]: ...
def claimed_size(prefix: bytearray) -> int: ...
def decode_prefix(data: bytes | bytearray, max_bytes: int) -> Prefix: ...
def decode_descriptor(prefix: Prefix, data: bytes | bytearray) -> Descriptor: ...
def decode(frame: bytearray, max_bytes: int) -> Message | None: ...
