import os
import sys

import pytest


def _children():
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat") as file:
                if int(file.read().rpartition(")")[2].split()[1]) == os.getpid():
                    found.add(int(pid))
        except OSError:
            continue
    return found


@pytest.fixture
def new_children():
    """Gives the processes that the test has started, for nodes that cannot tell their own ids."""
    before = _children()
    return lambda: _children() - before


@pytest.fixture(scope="session")
def ray():
    return pytest.importorskip("ray")


@pytest.fixture(scope="session")
def cluster(ray):
    """Two Ray nodes on this machine, which have the resources "head" and "far"."""
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 2, "object_store_memory": 150 << 20}
    head = {**small, "resources": {"head": 8}, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    cluster.add_node(**small, resources={"far": 8, "NPU": 1})
    ray.init(address=cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def _placement(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    return request.param


_RAY = pytest.param("ray", marks=pytest.mark.extras)


@pytest.fixture(params=["pool", "thread", "process", _RAY])
def run_on(request):
    return _placement(request)


@pytest.fixture(params=["process", _RAY])
def remote(request):
    return _placement(request)


@pytest.fixture
def shared_warnings():
    """For a test whose `catch_warnings` must hold for the graph's threads."""
    if getattr(sys.flags, "context_aware_warnings", False):
        pytest.skip("in this Python, catch_warnings does not reach other threads")
