from dflow._core.message import FlowMsg

__all__ = ["copy_message"]

def copy_message(msg: FlowMsg) -> FlowMsg: ...
