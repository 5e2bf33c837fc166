import pytest


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    """A folder for each test, and one cache for all, so that a workspace is compiled once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DFLOW_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "a cache"))
    monkeypatch.delenv("ASCEND_GLOBAL_LOG_LEVEL", raising=False)
