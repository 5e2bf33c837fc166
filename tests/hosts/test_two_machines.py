"""Ray across two machines, which are network namespaces with a cable between them alone."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.extras, pytest.mark.timeout(400)]

PROGRAM = Path(__file__).with_name("two_machines.py")


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def remove(namespace):
    for pid in ip("netns", "pids", namespace).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    ip("netns", "delete", namespace)


@pytest.fixture(scope="module")
def seen(ray):
    """What the program saw, which runs once since a cluster takes long to start."""
    near, far = (f"dflow-{os.getpid()}-{side}" for side in ("near", "far"))
    with contextlib.ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix="df")  # short, since Ray puts its sockets there
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        try:
            for namespace in near, far:
                ip("netns", "add", namespace)
                stack.callback(remove, namespace)
            ip("-n", near, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", far)
        except (OSError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "stderr", error)
            pytest.skip(f"cannot make network namespaces, which takes root and `ip`: {reason}")
        for namespace, address in (near, "192.0.2.1/30"), (far, "192.0.2.2/30"):
            ip("-n", namespace, "address", "add", address, "dev", "cable")
            for interface in "lo", "cable":
                ip("-n", namespace, "link", "set", interface, "up")
            assert "default" not in ip("-n", namespace, "route")
        env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_USAGE_STATS_ENABLED": "0"}
        command = ["ip", "netns", "exec", near, sys.executable, PROGRAM, far, folder]
        log = Path(folder, "log")
        with log.open("w") as file:  # a pipe would be held open by Ray's processes
            done = subprocess.run(
                command, env=os.environ | env, stdout=file, stderr=file, timeout=350
            )
        assert done.returncode == 0, log.read_text()
        return json.loads(Path(folder, "seen").read_text())


def test_streams_keep_their_state_on_both_machines(seen):
    assert seen["before"] == {"near": [1, 2, 3], "far": [1, 2, 3]}


def test_arrays_references_and_log_records_cross(seen):
    assert seen["crossed"] == [300_000 + 7, "hello from far"]


def test_the_near_stream_is_served_while_the_far_machine_is_silent(seen):
    assert seen["meanwhile"] == [4, False]


def test_the_far_stream_is_told_once_and_goes_on_near(seen):
    error, *later = seen["far stream"]
    assert "state in the node was lost" in error and later == [["near", 1], ["near", 2]]


def test_a_map_that_is_cut_off_loses_nothing_with_a_time_limit_and_retries(seen):
    assert seen["map"]["results"] == list(range(40))
    assert seen["map"]["machines"] == ["far", "near"] and seen["map"]["restarts"] >= 1


def test_a_node_that_only_the_far_machine_can_hold_fails_and_says_why(seen):
    assert "cannot restart" in seen["stranded"] and "far=" in seen["stranded"]


def test_closing_does_not_wait_for_the_far_machine_and_tears_down_what_is_near(seen):
    assert seen["closed before Ray knew"] and seen["torn down"] == ["near 2", "near 4"]
