"""The rules for the tests marked `extras`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cann import environment
from support.offline import is_offline

TESTS = Path(__file__).parent


def test_one_fails_if_it_has_a_network_and_otherwise_if_its_package_is_missing(tmp_path):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(
        "import pytest\n@pytest.mark.extras\ndef test_it(): pytest.importorskip('absent_extra')"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout + run.stderr
    assert ("absent_extra" if is_offline() else "no network but loopback") in run.stdout
