"""`dflow decode`."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from dflow._core.data import FlowMsg, Tensor
from dflow.cli.failures import Failed, WrongUse
from dflow.dtypes import DTYPES
from dflow.errors import LayoutError
from dflow.profiler.text import table

if TYPE_CHECKING:
    from dflow.testing import Field

SUMMARY = "print a stored message field by field, or list a recording"
DESCRIPTION = """\
Print each field of a message that FlowMsg.to_bytes wrote, with its offset and size,
or list what a recording holds.
A pickled or registered payload is shown as bytes, and never loaded."""

_MAGIC = b"DFLW"
_MCAP = b"\x89MCA"
_KINDS = ("empty", "tensor", "text strings", "byte strings", "raw", "registered type", "pickled")
_MOST_FIELDS = 80
_MOST_ITEMS = 32


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="or - for standard input")
    parser.add_argument("--all", action="store_true", help="shorten nothing")


def run(options: argparse.Namespace) -> int:
    from dflow.testing import describe

    with open(sys.stdin.fileno() if options.file == "-" else options.file, "rb") as file:
        data = file.read(len(_MAGIC))
        if data == _MCAP:
            return _list(options)
        if data != _MAGIC:
            found = f"it begins with {data!r}, not {_MAGIC!r}" if data else "it is empty"
            raise Failed(f"{options.file} is not a stored message: magic: {found}")
        data += file.read()
    try:
        fields = describe(data)
    except LayoutError as error:
        raise Failed(f"{options.file} is not a valid message: {error}") from error

    values = {field.name: field.value for field in fields}
    shown = fields if options.all else fields[:_MOST_FIELDS]
    rows = [(str(f.offset), str(f.size), f.name, _value(f, values, options.all)) for f in shown]
    print(*table([("offset", "size", "field", "value"), *rows], left=(2, 3)), sep="\n")
    if len(shown) < len(fields):
        print(f"and {len(fields) - len(shown)} more fields; --all shows them")
    if _KINDS[values["kind"]] == "tensor":
        print(f"\n{_elements(FlowMsg.from_bytes(data).value, options.all)}")
    return 0


def _list(options: argparse.Namespace) -> int:
    from dflow.cli.listing import list_recording

    if options.file == "-":
        raise WrongUse("a recording is read more than once, so name its file")
    for line in list_recording(options.file, options.all):
        print(line)
    return 0


def _value(field: "Field", values: dict[str, Any], whole: bool) -> str:
    value = field.value
    if field.name == "kind":
        return f"{value} ({_KINDS[value]})"
    if field.name == "dtype" and _KINDS[values["kind"]].endswith(("tensor", "strings")):
        return f"{value} ({DTYPES[value].name})"
    if field.name == "flow_flags":
        names = [name for bit, name in enumerate(("EOS", "SEG")) if value >> bit & 1]
        return f"{value} ({', '.join(names)})" if names else str(value)
    if field.name == "padding":
        return "zeroes"
    if field.name == "user_data":
        value = value[: values["user_data_size"]]
    more = ""
    if isinstance(value, bytes | str | tuple) and len(value) > _MOST_ITEMS and not whole:
        value, more = value[:_MOST_ITEMS], " ..."
    is_binary = field.name == "payload" and _KINDS[values["kind"]] == "tensor"
    return (value.hex(" ") if is_binary else repr(value)) + more


def _elements(tensor: Tensor, whole: bool) -> str:
    import numpy as np

    try:
        array = tensor.numpy()
    except (ImportError, TypeError) as error:  # bfloat16 needs ml_dtypes
        return f"The elements are not shown: {error}"
    return np.array2string(array, threshold=sys.maxsize if whole else 100)
