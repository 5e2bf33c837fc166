"""How a model would fare on the device, as records and as text."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final

#: Signal-to-noise ratios stay within this: it means no error, and its negative no signal left.
DB_LIMIT: Final = 200.0
_VERSION = 1
_ROWS = 10


@dataclass(frozen=True)
class OperatorPlace:
    """`place` is "npu", "cpu", or "folded" for an operator that is not run with the model."""

    name: str
    op_type: str
    place: str
    reason: str
    layer: str | None
    modelled_seconds: float  # a layer's time stands at the operator that it is named after


@dataclass(frozen=True)
class Transfer:
    """A tensor that is copied `to` the "npu" or the "cpu" in each run."""

    tensor: str
    to: str
    nbytes: int
    modelled_seconds: float


@dataclass(frozen=True)
class MemoryUse:
    """Device memory, for the sample that needs most."""

    modelled_weight_bytes: int
    modelled_activation_bytes: int
    modelled_total_bytes: int
    capacity_bytes: int
    fits: bool


@dataclass(frozen=True)
class Latency:
    """The time of one run, as a mean over the samples, and the parts that add up to it."""

    modelled_seconds: float
    modelled_npu_seconds: float
    modelled_cpu_seconds: float
    modelled_transfer_seconds: float
    modelled_launch_seconds: float
    launches: int


@dataclass(frozen=True)
class LayerAccuracy:
    """A layer against float32.

    `own_snr_db` counts only the error that the layer adds to the inputs that it gets, and
    `snr_db` all error up to its result. `saturation` is the share of its results that were clipped
    to the calibrated range; `float16_overflows` counts those too large for float16.
    """

    name: str
    kind: str
    own_snr_db: float
    snr_db: float | None
    weights_snr_db: float | None
    saturation: float
    float16_overflows: int


@dataclass(frozen=True)
class OutputAccuracy:
    """An output against float32. `equal` is the share of equal values, the measure for labels."""

    name: str
    snr_db: float | None
    max_abs_error: float | None
    equal: float


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `CompiledModel.report`. Printing it shows the main rows; the fields hold all.

    `layers` begins with the one that adds most error.
    """

    model: str
    precision: str
    profile: str
    samples: int
    operators: tuple[OperatorPlace, ...]
    transfers: tuple[Transfer, ...]
    memory: MemoryUse
    latency: Latency
    layers: tuple[LayerAccuracy, ...]
    outputs: tuple[OutputAccuracy, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """All fields, as plain data that JSON can hold."""
        fields = dataclasses.asdict(self).items()
        return {"version": _VERSION} | {k: list(v) if type(v) is tuple else v for k, v in fields}

    def format(self, rows: int | None = _ROWS) -> str:
        """The report as text, with at most `rows` in each table. None lists every operator too."""
        sections = [
            [
                f"{self.model} at {self.precision} on the simulated profile {self.profile!r}, "
                f"{self.samples} sample(s)"
            ],
            self._placement(rows),
            self._transfers(rows),
            self._costs(),
            self._accuracy(rows),
            [f"Note: {note}" for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def __repr__(self) -> str:
        return self.format()

    def _placement(self, rows: int | None) -> list[str]:
        places = Counter(operator.place for operator in self.operators)
        shown = [o for o in self.operators if o.place == "cpu" or rows is None]
        return [
            f"Operators: {places['npu']} on the NPU, {places['cpu']} on the CPU, "
            f"{places['folded']} folded away",
            *_table(
                ("operator", "type", "place", "reason"),
                ((o.name, o.op_type, o.place, o.reason) for o in shown),
                rows,
            ),
        ]

    def _transfers(self, rows: int | None) -> list[str]:
        largest = sorted(self.transfers, key=lambda transfer: -transfer.nbytes)
        return [
            f"Transfers in a run: {len(largest)}, {_size(sum(t.nbytes for t in largest))}",
            *_table(
                ("tensor", "to", "size", "time (modelled)"),
                ((t.tensor, t.to, _size(t.nbytes), _time(t.modelled_seconds)) for t in largest),
                rows,
            ),
        ]

    def _costs(self) -> list[str]:
        memory, latency = self.memory, self.latency
        return [
            f"Memory (modelled): {_size(memory.modelled_total_bytes)} of "
            f"{_size(memory.capacity_bytes)}, {'fits' if memory.fits else 'DOES NOT FIT'} "
            f"(weights {_size(memory.modelled_weight_bytes)}, "
            f"activations {_size(memory.modelled_activation_bytes)})",
            f"Latency (modelled): {_time(latency.modelled_seconds)} "
            f"(NPU {_time(latency.modelled_npu_seconds)}, "
            f"CPU {_time(latency.modelled_cpu_seconds)}, "
            f"transfers {_time(latency.modelled_transfer_seconds)}, "
            f"{latency.launches} launch(es) {_time(latency.modelled_launch_seconds)})",
        ]

    def _accuracy(self, rows: int | None) -> list[str]:
        outputs = (
            (
                output.name,
                _decibels(output.snr_db),
                "" if output.max_abs_error is None else f"{output.max_abs_error:.3g}",
                _share(output.equal),
            )
            for output in self.outputs
        )
        layers = (
            (
                layer.name,
                layer.kind,
                _decibels(layer.own_snr_db),
                _decibels(layer.snr_db),
                _decibels(layer.weights_snr_db),
                _share(layer.saturation),
                str(layer.float16_overflows),
            )
            for layer in self.layers
        )
        columns = "own SNR", "SNR so far", "weights' SNR", "saturated", "float16 overflows"
        return [
            "Accuracy against float32 (simulated), the layer that adds most error first",
            *_table(("layer", "kind", *columns), layers, rows),
            "",
            *_table(("output", "SNR", "largest error", "equal values"), outputs, rows),
        ]


def _table(head: Sequence[str], body: Iterable[Sequence[str]], limit: int | None) -> list[str]:
    # Names come from the model's file, and may hold line breaks or a terminal's control codes.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in body]
    if not rows:
        return []
    shown = [head, *rows[:limit]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if hidden := len(rows) + 1 - len(shown):
        lines.append(f"  and {hidden} more; format(rows=None) shows all")
    return lines


def _decibels(value: float | None) -> str:
    if value is None:
        return ""
    return {DB_LIMIT: "exact", -DB_LIMIT: "lost"}.get(value) or f"{value:.1f} dB"


def _share(value: float) -> str:
    return "<0.01%" if 0 < value < 1e-4 else f"{value:.2%}"


def _size(nbytes: int) -> str:
    for unit, power in ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if nbytes >> power:
            return f"{nbytes / 2**power:.1f} {unit}"
    return f"{nbytes} B"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
