import numpy as np
import pytest
from support.loaded_graphs import adder

from dflow import transport
from dflow.device import DeviceError, DeviceTensor, create_context
from dflow.transport import Message

VALUES = np.array([1, 2], np.int32)


@pytest.fixture
def pipes():
    sender, receiver = transport.pair()
    yield sender, receiver
    sender.close()
    receiver.close()


def test_tensors_arrive_on_the_named_context_and_leave_after_queued_work(pipes):
    sender, receiver = pipes
    with create_context() as other, create_context() as context:
        sender.write(Message(tensors=[Message.Tensor(VALUES, context.name)] * 2))
        a, b = (tensor.buffer for tensor in receiver.receive().result().tensors)
        assert isinstance(a, DeviceTensor)
        assert (context.memory_used, other.memory_used) == (16, 0)
        out = context.create_tensor("int32", [2])
        context.dispatch(adder(context), {"a": a, "b": b}, {"sum": out})
        receiver.write(Message(tensors=[out]))
        assert sender.receive().result().tensors[0].buffer.tolist() == [2, 4]


def test_a_message_that_finds_no_device_memory_is_not_lost(pipes):
    sender, receiver = pipes
    with create_context() as context:
        context.inject("out_of_memory")
        sender.write(Message(tensors=[Message.Tensor(VALUES, context.name)]))
        with pytest.raises(DeviceError, match="out of device memory"):
            receiver.receive().result()
        (tensor,) = receiver.receive().result().tensors
        assert context.read_tensor(tensor.buffer).tolist() == [1, 2]


def test_a_lost_context_gives_up_its_name():
    with create_context("cpu") as first:
        pass
    with create_context("cpu") as second:
        assert second.name == first.name
