"""The budget of threads that the models of a graph share.

Each session has a pool of its own, sized here. ONNX Runtime's process-wide pool is not an option
for a library: once it exists, every session that the program opens with default options fails.
"""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from dflow.errors import OptionError


def available_cpus() -> int:
    """How many CPUs this process can keep busy, given its affinity and its cgroup's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([allowed, *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_quotas(membership: Path, root: Path) -> Iterator[int]:
    """The CPU quota, rounded up, of each enclosing cgroup (version 1 or 2) that has one."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            base, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            base, files = root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            fields = " ".join(_read(base / folder / name) for name in files).split()
            if len(fields) == 2 and fields[0].isdigit():  # no quota reads "max" or "-1"
                yield math.ceil(int(fields[0]) / int(fields[1]))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def check_threads(threads: object) -> None:
    if threads is not None and (type(threads) is not int or threads < 1):
        raise OptionError(f"threads must be None or a whole number from 1 up, not {threads!r}")


def share_threads(
    requested: Sequence[int | None],
    weights: Sequence[float] | None = None,
    *,
    cpus: int | None = None,
) -> list[int]:
    """Divide the CPUs among model instances, with one entry for each.

    A number is kept as asked. The entries that are None share the rest in proportion to
    `weights` (say, the models' sizes), and get at least 1: the thread that calls the model.
    """
    for threads in requested:
        check_threads(threads)
    shares = [threads or 0 for threads in requested]
    free = max(0, (cpus or available_cpus()) - sum(shares))
    weight = {i: weights[i] if weights else 1 for i, share in enumerate(shares) if not share}
    if weight:
        for _ in range(free):  # Sainte-Laguë apportionment
            shares[max(weight, key=lambda i: weight[i] / (2 * shares[i] + 1))] += 1
    return [max(1, share) for share in shares]
