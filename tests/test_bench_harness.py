import shutil
import subprocess
import sys
from pathlib import Path

SUBJECT = """
from bench.harness import compare, limit, optional

@compare("fast", peer="p", speedup=2)
def fast():
    yield lambda: 1e-6, lambda: 3e-6

@compare("slow", peer="p", within=1.1)
def slow():
    yield lambda: 2e-3, lambda: 1e-3

@compare("alone", peer="p", speedup=2)
def alone():
    yield optional("no_such_peer")

@limit("idle", at_most=0.1, unit="%")
def idle():
    return 0.05
"""


def test_table_tells_met_from_missed_and_absent(tmp_path):
    (tmp_path / "bench").mkdir()
    for name in ("__init__.py", "__main__.py", "harness.py"):
        shutil.copy(Path(__file__).parents[1] / "bench" / name, tmp_path / "bench")
    (tmp_path / "bench" / "subject.py").write_text(SUBJECT)
    command = [sys.executable, "-m", "bench", "--markdown"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.stdout.splitlines()[2:] == [
        "| fast | p | 1 µs | 3 µs | 3× (3 to 3) | ≥ 2× | met |",
        "| slow | p | 2 ms | 1 ms | 2× (2 to 2) | ≤ 1.1× the cost | MISSED |",
        "| alone | p |  |  |  | ≥ 2× | absent: no_such_peer is not installed |",
        "| idle |  | 0.05 % |  |  | ≤ 0.1 % | met |",
    ]
    assert done.returncode == 1
