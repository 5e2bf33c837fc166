"""What `dflow decode` prints of a recording."""

from collections.abc import Iterator
from itertools import islice

from dflow._core.data import FlowMsg, Tensor
from dflow.profiler.text import printable, table
from dflow.records.recordings.format import OUTCOMES, Happening
from dflow.records.recordings.reader import Recording, Stored

_MOST_ROWS = 40
_MOST_CHARACTERS = 70
_CHOICES = {
    Happening.SHED: "drop(s) at {}",
    Happening.CHOSE: "new `latest` value(s) taken by {}",
    Happening.EXPIRED: "wait(s) given up by {}",
    Happening.WENT_UNREAD: "result(s) dropped unread",
    Happening.INTERRUPTED: "interrupt(s)",
}


def list_recording(path: str, whole: bool) -> Iterator[str]:
    recording = Recording(path)
    contents, about = recording.contents, recording.description
    ending = {"ended": "to its end", "closed": "until it was closed", None: "and then cut off"}
    yield printable(
        f"Stream {about.name!r}, recorded for {contents.seconds:.3f} s {ending[contents.ending]}."
    )
    if notice := recording.notice():
        yield printable(notice)
    outcomes = [f"{contents.outcomes[i]} {name}" for i, name in enumerate(OUTCOMES)]
    yield f"Transactions: {', '.join(outcomes)}."
    kinds, steps = contents.choices[:, 0], contents.choices[:, 1]
    for kind, step in sorted(set(zip(kinds.tolist(), steps.tolist(), strict=True))):
        if kind in _CHOICES:
            what = _CHOICES[Happening(kind)].format(repr(about.steps[step].rsplit("/", 2)[0]))
            yield printable(f"{((kinds == kind) & (steps == step)).sum()} {what}.")
    names = {f"input/{port}": f"input {name!r}" for port, name in enumerate(about.inputs)}
    counts = {key: count for key, count in sorted(contents.counts.items()) if key[0] != "events"}
    rows = [(_topic(names, topic), form, str(count)) for (topic, form), count in counts.items()]
    yield ""
    yield from table([("topic", "form", "messages"), *rows], left=(0, 1))
    yield ""
    yield f"{'seconds':>10}  {'time':>20}  message"
    messages = (each for entry in recording.entries() for each in entry if each.topic != "events")
    first = None
    for message in islice(messages, None if whole else _MOST_ROWS):
        first = first or message.time_ns
        time = int.from_bytes(message.data[32:40], "little")
        what = f"{_topic(names, message.topic)}: {_value(message, whole)}"
        yield printable(f"{(message.time_ns - first) / 1e9:10.3f}  {time:20}  {what}")
    if not whole and (more := sum(counts.values()) - _MOST_ROWS) > 0:
        yield f"and {more} more messages; --all shows them"


def _topic(names: dict[str, str], topic: str) -> str:
    return printable(names.get(topic, topic.replace("/", " ")))


def _value(message: Stored, whole: bool) -> str:
    if message.form == "pickle":
        return f"a pickle, in {len(message.data)} bytes"
    if message.form in ("array", "message"):
        value = FlowMsg.from_bytes(message.data).value
        if isinstance(value, Tensor):
            return f"{value.desc.dtype.name} of shape {value.shape}"
        return "None" if value is None else f"a message of {len(message.data)} bytes"
    value = message.load().value
    text = repr(value) if message.kind in ("input", "output") else str(value)
    return text if whole or len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]} ..."
