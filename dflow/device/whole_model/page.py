"""Reports as one HTML page, with a bar for each layer's error and time. Nothing is fetched."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from dflow.device.whole_model import chips
from dflow.device.whole_model.report import (
    DB_LIMIT,
    LayerAccuracy,
    OperatorPlace,
    Report,
    costs,
    decibels,
    heading,
    input_shapes,
    placement,
    share,
    time_text,
)
from dflow.profiler.drawing import escaped

_MARKED = 5  # of the layers with most error, and of the slowest


def page(reports: Sequence[Report]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>dflow check: {escaped(reports[0].model)}</title>',
        f"<style>{style}</style></head><body><main><h1>dflow check</h1>",
    ]
    if len(reports) == 1:
        parts += _report(reports[0])
    else:
        table = _lines([reports[0].model, input_shapes(reports[0])]) + _table(chips.rows(reports))
        parts.append(_card("Chips", table + _lines(chips.remarks(reports), "quiet")))
        for report in chips.ranked(reports):
            parts += f"<details><summary>{escaped(report.profile)}</summary>", *_report(report)
            parts.append("</details>")
    return "\n".join([*parts, "</main></body></html>"])


def _report(report: Report) -> Iterator[str]:
    yield _lines((f"FAILS: {problem}" for problem in report.problems), "problem")
    outputs = [
        (each.name, decibels(each.snr_db), share(each.equal), share(each.top1_agreement))
        for each in report.outputs
    ]
    summary = _lines([*heading(report), placement(report), *costs(report)])
    head = "output", "SNR against float32", "equal values", "top-1 agreement"
    yield _card("Summary", summary + _table([head, *outputs]))
    hint = (
        "In the order in which they run, and then what the CPU hands to the NPU. The first bar is "
        "the size of the error that a layer adds. The worst and the slowest are marked; grey is "
        "the CPU."
    )
    yield _card("Layers", _lines([hint], "quiet") + _layers(report))
    yield _card("Notes", _lines(report.notes))


def _layers(report: Report) -> str:
    entries = [each for each in report.layers if each.kind in ("input", "transfer")]
    errors = {each.name: each for each in report.layers if each.kind not in ("input", "transfer")}
    named = [o for o in report.operators if o.name == o.layer and o.place != "folded"]
    rows: list[tuple[LayerAccuracy | None, OperatorPlace | None]] = [
        *((entry, None) for entry in entries if entry.kind == "input"),
        *((errors.get(o.name), o) for o in named if o.modelled_seconds or o.name in errors),
        *((entry, None) for entry in entries if entry.kind == "transfer"),
    ]
    ratios = [each.own_snr_db for each in report.layers if abs(each.own_snr_db) < DB_LIMIT]
    worst = min(ratios, default=0)
    times = sorted((o.modelled_seconds for o in named), reverse=True)[:_MARKED]

    lines = [
        '<table class="layers"><thead><tr><th>layer<th>kind<th>runs at<th colspan="2">own error '
        '(SNR)<th>SNR so far<th colspan="2">time (modelled)</thead><tbody>'
    ]
    for error, operator in rows:
        name = error.name if error else operator.name if operator else ""
        kind = error.kind if error else operator.op_type if operator else ""
        where = (operator.precision or "CPU") if operator else ""
        reason = escaped(operator.reason) if operator else ""
        cells = [f'<td class="name"><bdi>{escaped(name)}</bdi>', f"<td>{escaped(kind)}"]
        cells.append(f'<td title="{reason}">{where}')
        if error:
            is_marked = error in report.layers[:_MARKED] and error.own_snr_db < DB_LIMIT
            length = 10 ** ((worst - error.own_snr_db) / 20)
            cells.append(_bar(length, decibels(error.own_snr_db), "marked" * is_marked))
            cells.append(f'<td class="figure">{decibels(error.snr_db)}')
        else:
            cells.append(f'<td colspan="3" class="quiet">{reason if where == "CPU" else ""}')
        if operator and (seconds := operator.modelled_seconds):
            style = "cpu" if operator.place == "cpu" else "marked" * (seconds >= times[-1])
            cells.append(_bar(seconds / times[0], time_text(seconds), style))
        else:
            cells.append('<td colspan="2">')
        lines.append(f"<tr>{''.join(cells)}")
    return f'<div class="wide">{"".join(lines)}</tbody></table></div>'


def _bar(length: float, figure: str, style: str) -> str:
    width = f"{min(max(length, 0), 1):.1%}"
    return (
        f'<td class="figure">{figure}<td class="bar"><div class="{style}" style="width:{width}">'
        "</div>"
    )


def _card(title: str, body: str) -> str:
    return f"<section><h2>{title}</h2>{body}</section>"


def _lines(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<p class="{style}">{escaped(line)}</p>' for line in lines)


def _table(rows: Sequence[Sequence[str]]) -> str:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = (
        "<tr>" + "".join(f"<{'td' if index else 'th'}>{escaped(cell)}" for cell in row)
        for index, row in enumerate(zip(*columns, strict=True))
    )
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'
