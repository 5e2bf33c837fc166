"""The register of message types."""

from dflow.codecs import MsgTypeRegister, msg_type_register

__all__ = ["MsgTypeRegister", "msg_type_register"]
