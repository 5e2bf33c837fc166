"""Checks what a wheel holds against the checkout. Usage: python check_wheel.py WHEEL"""

import re
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAX_BYTES = 3_000_000

wheel = Path(sys.argv[1])
with zipfile.ZipFile(wheel) as archive:
    # An extension stands for the source that it was compiled from.
    held = {re.sub(r"\.cpython-[^/]*\.so$", ".pyx", name) for name in archive.namelist()}
held = {name for name in held if ".dist-info/" not in name and not name.endswith("/")}
sources = {
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "dflow").rglob("*")
    if path.is_file() and path.suffix not in (".so", ".pyc", ".pxi")
}
stubs = {name.removesuffix(".pyx") + ".pyi" for name in sources if name.endswith(".pyx")}

assert held == sources, f"missing: {sorted(sources - held)}; unexpected: {sorted(held - sources)}"
assert stubs <= held, f"extensions with no stub: {sorted(stubs - held)}"
assert {"dflow/py.typed", "dflow/include/dflow.h"} <= held
assert wheel.stat().st_size < MAX_BYTES, f"{wheel.name} is {wheel.stat().st_size:,} bytes"
print(f"{wheel.name}: {len(held)} files, {wheel.stat().st_size:,} bytes")
