"""A container's limits, read from a copy of the kernel's files."""

import os

import pytest

from dflow.transport.shared import limits
from dflow.transport.workers import _shared_pool

MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
VERSION_1 = "3:cpu,cpuacct:/docker/box\n2:memory:/docker/box"  # with only its own folder mounted


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.delenv("DFLOW_SHARED_MEMORY_LIMIT", raising=False)
    return write


@pytest.mark.parametrize(
    ("files", "cpus", "spins"),
    [
        ({}, 8, True),
        ({"self": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3, True),
        ({"self": "0::/", "cpu.max": "150000 100000"}, 2, False),
        ({"self": "0::/", "cpu.max": "1600000 100000"}, 8, True),
        ({"self": VERSION_1, "cpu/cpu.cfs_quota_us": "5", "cpu/cpu.cfs_period_us": "10"}, 1, False),
        ({"self": VERSION_1, "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 8, True),
        ({"self": VERSION_1, "cpu/cpu.cfs_period_us": "10"}, 8, True),
    ],
)
def test_the_tightest_cpu_quota_counts(cgroups, files, cpus, spins):
    cgroups(files)
    assert (limits.available_cpus(), limits.can_spin()) == (cpus, spins)


@pytest.mark.parametrize(
    ("files", "memory"),
    [
        ({}, MACHINE),
        ({"self": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": "4096000"}, 4096000),
        ({"self": VERSION_1, "memory/memory.limit_in_bytes": "8192000"}, 8192000),
        ({"self": VERSION_1, "memory/memory.limit_in_bytes": "9223372036854771712"}, MACHINE),
    ],
)
def test_the_pool_takes_at_most_half_of_the_memory_limit(cgroups, files, memory):
    cgroups(files)
    assert _shared_pool._limit() == memory // 2
