"""WebNN's named errors. A wrong argument is the built-in TypeError, as it is there."""

from dflow.errors import DeviceError


class InvalidStateError(DeviceError):
    """The context is lost, or the tensor, graph or builder can no longer be used."""


class OperationError(DeviceError):
    """A compilation or a dispatch failed."""


class UnknownError(DeviceError):
    """An allocation failed."""


class NotSupportedError(DeviceError):
    """No such context can be made."""


class ProfileError(DeviceError, ValueError):
    """A device profile cannot be found or is malformed."""
