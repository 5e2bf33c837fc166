"""Reports of one model on several chips, as one table."""

from collections.abc import Sequence

from dflow.device.whole_model.report import (
    LEAST_DB,
    Report,
    decibels,
    input_shapes,
    interval,
    share,
    time_text,
    worth_db,
)
from dflow.profiler.text import size, table

_HEAD = (
    *("chip", "precision", "latency", "4 in 5 within", "on the NPU", "launches", "memory"),
    *("worst SNR", "top-1", "verdict"),
)


def ranked(reports: Sequence[Report]) -> list[Report]:
    """The quickest first, and those that fail last."""
    return sorted(reports, key=lambda each: (bool(each.problems), each.latency.modelled_seconds))


def rows(reports: Sequence[Report]) -> list[Sequence[str]]:
    """With a head. A column that is empty is left out."""
    body = [
        (
            report.profile,
            report.precision,
            time_text(report.latency.modelled_seconds),
            interval(report.latency) + " *" * bool(report.latency.unlike),
            share(report.npu_share),
            str(report.latency.launches),
            size(report.memory.modelled_total_bytes),
            decibels(min(map(worth_db, report.outputs), default=None)),
            share(min(_agreements(report), default=None)),
            _verdict(report),
        )
        for report in ranked(reports)
    ]
    columns = [column for column in zip(_HEAD, *body, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


def remarks(reports: Sequence[Report]) -> list[str]:
    """Why chips fail, which figures are rough, and the notes. Each is said once."""
    chips: dict[tuple[str, str], list[str]] = {}
    for report in ranked(reports):
        said = [
            *(("FAILS", problem) for problem in report.problems),
            *(("* UNLIKE the models that were timed", why) for why in report.latency.unlike[:1]),
            *(("Note", note) for note in report.notes[:-1]),  # the last names the chip's source
        ]
        for remark in said:
            chips.setdefault(remark, []).append(report.profile)
    order = sorted(chips, key=lambda remark: "F*N".index(remark[0][0]))
    return [f"{kind}{_on(chips[kind, text], reports)}: {text}" for kind, text in order]


def comparison(reports: Sequence[Report]) -> str:
    first, cells = reports[0], rows(reports)
    lines = [
        *(["FAILS on every chip", ""] if all(report.problems for report in reports) else []),
        f"{first.model} on simulated chips, {first.samples} sample(s); the figures are modelled",
        input_shapes(first),
        "",
        *table(cells, (0, 1, 3, len(cells[0]) - 1)),
        "",
        *remarks(reports),
    ]
    return "\n".join(lines).rstrip()


def _verdict(report: Report) -> str:
    if report.problems:
        return "FAILS"
    if any(worth_db(each) < LEAST_DB for each in report.outputs):
        return "doubtful"
    return "mostly CPU" if (report.npu_share or 0) < 0.5 else "ok"


def _on(names: Sequence[str], reports: Sequence[Report]) -> str:
    others = [report.profile for report in reports if report.profile not in names]
    if len(others) < len(names):
        return f" on all but {', '.join(others)}" if others else ""
    return f" on {', '.join(names)}"


def _agreements(report: Report) -> list[float]:
    return [each.top1_agreement for each in report.outputs if each.top1_agreement is not None]
