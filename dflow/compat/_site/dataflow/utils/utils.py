"""The exceptions, and the identity of the running instance."""

from dflow.errors import DfAbortException, DfException
from dflow.graph.session import (
    get_running_device_id,
    get_running_instance_id,
    get_running_instance_num,
)
from dflow.plan.identity import identity_outside_nodes

__all__ = [
    "DfAbortException",
    "DfException",
    "get_running_device_id",
    "get_running_instance_id",
    "get_running_instance_num",
    "set_running_device_id",
    "set_running_instance_id",
    "set_running_instance_num",
]


def set_running_device_id(device_id: int | None) -> None:
    """Set what `get_running_device_id` gives outside a node."""
    identity_outside_nodes[0] = device_id


def set_running_instance_id(instance_id: int | None) -> None:
    """Set what `get_running_instance_id` gives outside a node."""
    identity_outside_nodes[1] = instance_id


def set_running_instance_num(instance_num: int | None) -> None:
    """Set what `get_running_instance_num` gives outside a node."""
    identity_outside_nodes[2] = instance_num
