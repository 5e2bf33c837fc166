"""Runs the benchmarks and prints one table. Exits with 1 if a case misses its target or fails."""

import argparse
import dataclasses
import importlib
import os
import pkgutil
import sys
import traceback
from pathlib import Path

from bench.harness import CASES, Absent, Case, Row

HEADER = Row("Work", "Peer", "dflow", "Peer's", "Ratio (range)", "Target", "Verdict")


def find(names: list[str]) -> list[Case]:
    """The cases of the named subjects, or single ones as `subject.case`; all if none is named."""
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    subjects = [m.name for m in found if m.name != "harness" and not m.name.startswith("_")]
    cases = []
    for name in names or subjects:
        subject = name.partition(".")[0]
        if subject not in subjects:
            sys.exit(f"no subject {subject!r}; choose from {', '.join(subjects)}")
        importlib.import_module(f"bench.{subject}")
        own = [case for case in CASES if case.name.startswith(f"{subject}.")]
        chosen = [case for case in own if name in (subject, case.name)]
        if names and not chosen:
            sys.exit(f"no case {name!r}; choose from {', '.join(case.name for case in own)}")
        cases += chosen
    return cases


def run(case: Case, quick: bool) -> Row:
    print(f"{case.name} ...", file=sys.stderr, flush=True)
    try:
        return case.measure(quick)
    except Absent as reason:
        verdict = f"absent: {reason}"
    except Exception:
        traceback.print_exc()
        verdict = "FAILED"
    return Row(case.work, case.peer, target=case.target, verdict=verdict)


def table(rows: list[Row], markdown: bool) -> str:
    cells = [dataclasses.astuple(row) for row in (HEADER, *rows)]
    if markdown:
        cells.insert(1, ("---",) * len(cells[0]))
        return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in r)} |" for r in cells)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help="a subject, or subject.case")
    parser.add_argument("--quick", action="store_true", help="at most three rounds")
    parser.add_argument("--markdown", action="store_true", help="print the table for the docs")
    options = parser.parse_args()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    rows = [run(case, options.quick) for case in find(options.names)]
    print(table(rows, options.markdown))
    return any(row.verdict in ("MISSED", "FAILED") for row in rows)


if __name__ == "__main__":
    sys.exit(main())
