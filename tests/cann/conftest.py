import sys

import pytest

import dflow as df


@pytest.fixture(autouse=True)
def fresh_session(tmp_path, monkeypatch):
    """Each test has a folder, an import path and CANN's names and options to itself."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("RESOURCE_CONFIG_PATH", raising=False)
    monkeypatch.setenv("DFLOW_CACHE_DIR", str(tmp_path / "cache"))
    df.finalize()
    yield
    df.finalize()
    for name, module in list(sys.modules.items()):
        if (vars(module).get("__file__") or "").startswith(str(tmp_path)):
            del sys.modules[name]
