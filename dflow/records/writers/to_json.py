"""JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import IO, Any

from dflow.records.writers.base import BATCH_BYTES, Rows, Unfit, Writer
from dflow.records.writers.values import TOO_DEEP, as_json

_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, default=as_json
).encode

# A call of the encoder costs more than a small row does. So a batch is encoded as one list, with
# this between its rows to show where lines end.
_SEAM = "\0end of line"
_ENCODED_SEAM = f", {_encode(_SEAM)}, "


def json_text(value: Any) -> str:
    try:
        try:
            return _encode(value)
        except (ValueError, TypeError):  # NaN, or a key that is neither text nor a number
            return _encode(as_json(value))
    except RecursionError:
        raise Unfit(TOO_DEEP) from None
    except ValueError as error:
        raise Unfit(str(error)) from None


class JsonLinesWriter(Writer):
    spools_the_output = True

    def encode(self, rows: Rows) -> bytes:
        if isinstance(rows, dict):
            rows = list(map(dict, map(zip, repeat(list(rows)), zip(*rows.values(), strict=True))))
        if not rows:
            return b""
        joined: list[Any] = [_SEAM] * (2 * len(rows) - 1)
        joined[::2] = rows
        text = json_text(joined)[1:-1]
        if text.count(_ENCODED_SEAM[2:-2]) == len(rows) - 1:
            text = text.replace(_ENCODED_SEAM, "\n")
        else:  # a row holds it too
            text = "\n".join(map(json_text, rows))
        for separator in "\x85\u2028\u2029":  # some readers end a line at these
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        return text.encode(errors="backslashreplace") + b"\n"

    def restore(self, spool: IO[bytes]) -> None:
        pass

    def spooled(self, spool: IO[bytes]) -> Iterator[list[bytes]]:
        return iter(lambda: spool.readlines(BATCH_BYTES), [])

    def write(self, pieces: Iterable[list[bytes]], file: IO[bytes], count: int) -> None:
        for lines in pieces:
            file.write(b"".join(lines))
