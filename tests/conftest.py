import gc
import os
import signal
import threading

import pytest
from hypothesis import HealthCheck, settings
from support.graphs import PATIENCE
from support.leaks import in_use
from support.offline import is_offline

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests start hundreds of processes, and in each the threads of NumPy's BLAS would spin for a while.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Seeded and quick by default. HYPOTHESIS_PROFILE=deep searches at random for much longer.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_common)
settings.register_profile("deep", max_examples=3000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("extras") and not is_offline():
        pytest.fail(
            "this test must have no network but loopback; use make test-extras", pytrace=False
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_excused = hasattr(report, "wasxfail") or "network namespaces" in str(report.longrepr)
    if report.skipped and item.get_closest_marker("extras") and not is_excused:
        report.outcome = "failed"  # these run only when asked for, so a missing extra is a fault
    if report.when == "call":
        item.passed = report.passed
    return report


@pytest.fixture(autouse=True)
def nothing_leaked(request, caplog):
    """Every block of memory, and every record of the engine, that a test makes is released."""
    before, threads = in_use(), set(threading.enumerate())
    yield
    # The traceback of a failed test holds its variables.
    if in_use() - before and getattr(request.node, "passed", False):
        request.node.funcargs.clear()  # pytest keeps the values of fixtures until later
        caplog.get_records("call").clear()  # and what was logged, with its tracebacks
        gc.collect()
        if in_use() - before:  # a dropped graph's threads hold it until they have left
            for thread in set(threading.enumerate()) - threads:
                thread.join(PATIENCE)
            gc.collect()
        assert not in_use() - before, "still in use after the test"


def pytest_collection_finish():
    gc.freeze()  # tests collect often, and would each time look through every imported library
