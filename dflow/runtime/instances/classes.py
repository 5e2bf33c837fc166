"""The objects of a `pyflow` class: one for an instance, or one for each stream."""

from dflow._core.runners.copies import copy_arguments
from dflow.plan.nodes import ClassBody
from dflow.runtime.instances.base import Instance, Seat


def construct(seat: Seat, body: ClassBody) -> Instance:
    args, kwargs = body.args, body.kwargs
    if seat.copies_arguments:
        args, kwargs = copy_arguments(args, kwargs)
    target = body.cls(*args, **kwargs)
    methods = zip(seat.node.functions, body.method_arguments, strict=True)
    return Instance([arguments.bind(getattr(target, f.name)) for f, arguments in methods])


class ObjectMaker(Instance):
    """The instance of a `per_stream` node."""

    def __init__(self, seat: Seat, body: ClassBody) -> None:
        super().__init__(())
        self._seat, self._body = seat, body

    def new_object(self) -> Instance:
        return construct(self._seat, self._body)
