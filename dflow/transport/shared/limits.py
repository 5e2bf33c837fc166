"""How much of the machine this process may use, which in a container is less than all of it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def available_cpus() -> int:
    """How many CPUs this process can keep busy, given its affinity and its cgroup's quota."""
    return math.ceil(cpu_limit())


def cpu_limit() -> float:
    """As `available_cpus`, but not rounded up."""
    quotas = _settings("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min([len(os.sched_getaffinity(0)), *(quota / period for quota, period in quotas)])


def can_spin() -> bool:
    """Whether one process can poll for another without using up the other's time."""
    return cpu_limit() >= 2


def memory_limit() -> int:
    """The bytes of the machine's memory, or of its cgroup's limit if that is less."""
    limits = _settings("memory", ["memory.limit_in_bytes"], ["memory.max"])
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(limit for (limit,) in limits)])


def _settings(controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """The numbers in those files, for each enclosing cgroup that sets a limit there."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            base, files = _ROOT, version_2
        elif controller in controllers.split(","):
            base, files = _ROOT / controller, version_1
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            texts = [_read(base / folder / name).strip() for name in files]
            fields = " ".join(texts).split()
            if all(texts) and all(map(str.isdigit, fields)):  # no limit reads "max" or "-1"
                yield list(map(int, fields))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
