"""For testing your own codecs and nodes: Hypothesis strategies and a reference layout codec.

The strategies need the `testing` extra; the codec and `describe` need nothing.
"""

from typing import TYPE_CHECKING, Any

from dflow._extras import require
from dflow.testing._fields import Field, describe
from dflow.testing._reference import reference_decode, reference_encode

__all__ = [
    "Field",
    "corrupted",
    "describe",
    "dtypes",
    "flow_infos",
    "flow_msgs",
    "reference_decode",
    "reference_encode",
    "string_tensors",
    "tensors",
    "transport_messages",
]

if TYPE_CHECKING:
    from dflow.testing._strategies import (
        corrupted,
        dtypes,
        flow_infos,
        flow_msgs,
        string_tensors,
        tensors,
        transport_messages,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require("hypothesis", "testing", f"dflow.testing.{name}")
        from dflow.testing import _strategies

        return getattr(_strategies, name)
