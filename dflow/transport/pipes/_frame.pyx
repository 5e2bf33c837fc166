"""The bytes of a message on a pipe: a prefix, the descriptor, then all data. Little-endian.

docs/transport.md has the table. `_descriptors` has the parts that seldom change between messages.
"""

cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from zlib import crc32

import numpy as np

from dflow.errors import LayoutError
from dflow.transport.pipes import _buffers, devices
from dflow.transport.pipes._descriptors import decode_entries, tensor_fields
from dflow.transport.pipes.records import Descriptor, Message

cnp.import_array()

__all__ = [
    "MAX_MESSAGE_BYTES", "PREFIX_BYTES", "SMALL_BYTES", "Prefix", "blank_bytes", "claimed_size",
    "decode", "decode_descriptor", "decode_prefix", "encode",
]


cdef extern from *:
    """
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers go as they lie in memory");
    """

cdef packed struct Fields:
    char magic[4]
    uint32_t version
    uint16_t payload_count, tensor_count
    uint32_t descriptor_size
    uint64_t data_size
    uint32_t descriptor_crc, prefix_crc

cdef enum:
    VERSION = 1
    MAX_DESCRIPTOR_BYTES = 16 << 20
    MAX_ITEMS = 65535
    SMALL = 64 << 10

cdef bytes MAGIC = b"DFPM"
cdef object Payload = Message.Payload, Tensor = Message.Tensor, CPU = devices.CPU
cdef object new = object.__new__

MAX_MESSAGE_BYTES = 4 << 30
PREFIX_BYTES = sizeof(Fields)
SMALL_BYTES = SMALL  # a frame of up to this size is handled in one piece


cdef class Prefix:
    cdef Fields fields

    @property
    def descriptor_size(self):
        return self.fields.descriptor_size


def blank_bytes(Py_ssize_t size):
    """For bytes that a peer has only promised: unlike `bytearray(size)`, it takes no pages yet."""
    return PyByteArray_FromStringAndSize(NULL, size)


def encode(message, uint64_t max_bytes):
    """The pieces to send, in order. Unless the frame is small, they share the message's memory."""
    cdef list entries, pieces = []
    cdef uint64_t length, data_size = 0
    cdef Fields fields
    if not isinstance(message, Message):
        raise TypeError(
            f"a pipe takes a Message, not {type(message).__name__}; "
            "write Message(payloads=[data]) or Message(tensors=[array])"
        )
    if not (are_all(message.payloads, Payload) and are_all(message.tensors, Tensor)):
        message = Message(message.metadata, message.payloads, message.tensors)  # they have changed
    cdef tuple payloads = tuple(message.payloads), tensors = tuple(message.tensors)
    fields.payload_count = counted(payloads, "payload_count")
    fields.tensor_count = counted(tensors, "tensor_count")

    entries = [blob(message.metadata, None, 0)]
    for index, payload in enumerate(payloads):
        data = payload.data
        if type(data) is not bytes:
            data = in_order(data, "payloads", index)
        length = size_of(data)
        entries.append(PyBytes_FromStringAndSize(<char*>&length, sizeof(length)))
        entries.append(blob(payload.metadata, "payloads", index))
        pieces.append(data)
        data_size += length
    for index, tensor in enumerate(tensors):
        source, memory = devices.locate(tensor.buffer)
        data = in_order(memory, "tensors", index)
        length = size_of(data)
        target = "" if tensor.target_device is None else devices.full_name(tensor.target_device)
        entries.append(PyBytes_FromStringAndSize(<char*>&length, sizeof(length)))
        entries.append(blob(tensor.metadata, "tensors", index))
        entries.append(tensor_fields(source, target, data.dtype, data.shape, index))
        pieces.append(data)
        data_size += length

    cdef bytes descriptor = b"".join(entries)
    check_sizes(len(descriptor), data_size, max_bytes)
    memcpy(fields.magic, <char*>MAGIC, sizeof(fields.magic))
    fields.version, fields.descriptor_size, fields.data_size = VERSION, len(descriptor), data_size
    fields.descriptor_crc = crc32(descriptor)
    fields.prefix_crc = crc_of(&fields)
    cdef bytes head = PyBytes_FromStringAndSize(<char*>&fields, sizeof(Fields)) + descriptor
    if len(head) + data_size <= SMALL:
        return [memoryview(joined(head, pieces, data_size))]
    return [memoryview(head), *[_buffers.to_send(data, "")[1] for data in pieces]]


cdef bint are_all(object items, object kind) except -1:
    if type(items) is not list:
        return False
    for item in <list>items:
        if type(item) is not kind:
            return False
    return True


cdef int counted(tuple items, str field) except -1:
    if len(items) > MAX_ITEMS:
        raise LayoutError(field, f"{len(items)} is over {MAX_ITEMS}; split the message")
    return len(items)


cdef object in_order(object buffer, str items, object index):
    """As an array in C order: a copy only if it has other strides."""
    if not (cnp.PyArray_CheckExact(buffer) and cnp.PyArray_ISNUMBER(<cnp.ndarray>buffer)):
        buffer = _buffers.as_array(buffer, f"{items}[{index}]")
    return buffer if cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>buffer) else buffer.copy()


cdef inline size_t size_of(object data) noexcept:
    return len(<bytes>data) if type(data) is bytes else cnp.PyArray_NBYTES(<cnp.ndarray>data)


cdef bytes joined(bytes head, list pieces, size_t data_size):
    cdef bytes frame = PyBytes_FromStringAndSize(NULL, len(head) + data_size)
    cdef char* at = PyBytes_AS_STRING(frame)
    for data in [head, *pieces]:
        if type(data) is bytes:
            memcpy(at, PyBytes_AS_STRING(data), size_of(data))
        elif size_of(data):
            memcpy(at, cnp.PyArray_DATA(<cnp.ndarray>data), size_of(data))
        at += size_of(data)
    return frame


cdef bytes blob(object metadata, str items, object index):
    if not isinstance(metadata, (bytes, bytearray, memoryview)):
        what = "metadata" if items is None else f"{items}[{index}].metadata"
        raise TypeError(f"{what} must be bytes, not {type(metadata).__name__}; encode it first")
    cdef bytes data = metadata if type(metadata) is bytes else bytes(metadata)
    check_sizes(len(data), 0, MAX_DESCRIPTOR_BYTES)
    cdef uint32_t size = len(data)
    return PyBytes_FromStringAndSize(<char*>&size, sizeof(size)) + data


cdef object crc_of(Fields* fields):
    return crc32(PyBytes_FromStringAndSize(<char*>fields, sizeof(Fields) - sizeof(uint32_t)))


cdef int check_sizes(uint64_t descriptor_size, uint64_t data_size, uint64_t max_bytes) except -1:
    if descriptor_size > MAX_DESCRIPTOR_BYTES:
        raise LayoutError(
            "descriptor_size",
            f"{descriptor_size} bytes of metadata are over the limit of {MAX_DESCRIPTOR_BYTES}; "
            "send bulk data as a payload",
        )
    if data_size > max_bytes or descriptor_size + data_size > max_bytes:
        raise LayoutError(
            "data_size",
            f"a message of {<object>descriptor_size + data_size} bytes is over the limit of "
            f"{max_bytes}; raise max_message_bytes at both ends, or split the message",
        )
    return 0


def claimed_size(bytearray prefix not None):
    """The size of the whole frame, unchecked; or 0 if that is not all of a prefix."""
    cdef Fields fields
    if <size_t>len(prefix) < sizeof(Fields):
        return 0
    memcpy(&fields, <char*>prefix, sizeof(Fields))
    return <object>fields.data_size + (sizeof(Fields) + fields.descriptor_size)


cpdef Prefix decode_prefix(data, uint64_t max_bytes):
    cdef Prefix prefix = Prefix.__new__(Prefix)
    cdef Fields* fields = &prefix.fields
    if len(data) < <Py_ssize_t>sizeof(Fields):
        raise LayoutError("prefix", "it is cut short")
    memcpy(fields, <char*>data, sizeof(Fields))
    if memcmp(fields.magic, <char*>MAGIC, sizeof(fields.magic)):
        found = fields.magic[:4]
        raise LayoutError("magic", f"{found!r} is not {MAGIC!r}; the peer is no dflow pipe")
    if fields.version != VERSION:
        raise LayoutError("version", f"the peer writes {fields.version}, this reads {VERSION}")
    if fields.prefix_crc != crc_of(fields):
        raise LayoutError("prefix_crc", "the frame's prefix is corrupted")
    check_sizes(fields.descriptor_size, fields.data_size, max_bytes)
    return prefix


def decode_descriptor(Prefix prefix not None, data):
    return Descriptor(*describe(&prefix.fields, bytes(data)))


cdef tuple describe(Fields* fields, bytes descriptor):
    """The metadata, the payloads and the tensors."""
    cdef uint32_t size = 0
    if crc32(descriptor) != fields.descriptor_crc:
        raise LayoutError("descriptor_crc", "the frame's descriptor is corrupted")
    memcpy(&size, <char*>descriptor, min(sizeof(size), <size_t>len(descriptor)))
    cdef Py_ssize_t end = sizeof(size) + size
    if end > len(descriptor):
        raise LayoutError("metadata", "it runs past the end of the descriptor")
    payloads, tensors, total = decode_entries(
        descriptor[end:], fields.payload_count, fields.tensor_count
    )
    if total != fields.data_size:
        raise LayoutError("data_size", f"it is {fields.data_size}, and the lengths add to {total}")
    return descriptor[sizeof(size):end], payloads, tensors


def decode(bytearray frame not None, uint64_t max_bytes):
    """A whole frame as a Message in new memory. None if a tensor must go to another device."""
    cdef Prefix prefix = decode_prefix(frame, max_bytes)
    cdef const char* at = PyByteArray_AS_STRING(frame) + sizeof(Fields)
    cdef size_t length = prefix.fields.descriptor_size
    cdef list payloads = [], tensors = []
    if <size_t>len(frame) != sizeof(Fields) + length + prefix.fields.data_size:
        raise LayoutError("data_size", "the frame has changed while it was read")
    metadata, payload_entries, tensor_entries = describe(&prefix.fields, at[:length])
    for entry in payload_entries:
        at += length
        length = entry.length
        item = new(Payload)  # their constructors would check what is known to be right
        item.data, item.metadata = PyByteArray_FromStringAndSize(at, length), entry.metadata
        payloads.append(item)
    for entry in tensor_entries:
        at += length
        length, target = entry.length, entry.target_device
        if target is not None and target != CPU:
            return None
        array = np.empty(entry.shape, entry.dtype)
        memcpy(cnp.PyArray_DATA(<cnp.ndarray>array), at, length)
        item = new(Tensor)
        item.buffer, item.target_device, item.metadata = array, target, entry.metadata
        tensors.append(item)
    message = new(Message)
    message.metadata, message.payloads, message.tensors = metadata, payloads, tensors
    return message
