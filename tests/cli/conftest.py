import sys

import pytest
from support.commands import GRAPHS, Outcome
from support.jobs import WORK

from dflow import compat
from dflow.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. It holds the modules `graphs` and `work`."""
    (tmp_path / "graphs.py").write_text(GRAPHS)
    (tmp_path / "work.py").write_text(WORK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return tmp_path


@pytest.fixture
def dflow(folder, monkeypatch, capfd):
    """Runs a command line in this process, and leaves its imports as they were."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(compat, "install", lambda: None)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as request:
            status = request.code
        finally:
            for name in "graphs", "work", "halves":
                sys.modules.pop(name, None)
        return Outcome(status, *capfd.readouterr())

    return run
