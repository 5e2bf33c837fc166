"""Replicas in other processes share the cores, and not their random numbers."""

import os
import random
import warnings

import numpy as np
import pytest
from support.ailments import graph_of_class
from support.placed import graph_of

import dflow as df
from dflow.runtime.hosts import cores

VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def from_each_replica(function, **options):
    class Once:
        def __init__(self):
            self.answer = function()

        def __call__(self, _):
            return df.get_running_instance_id(), self.answer

    answers = {}
    with graph_of_class(Once, replicas=2, **options) as graph:
        while len(answers) < 2:
            answers.update(graph.map(range(8)))
    return answers[0], answers[1]


def test_the_global_generators_are_each_replicas_own(remote):
    uniform, integer, normal, seed = random.random, random.randint, np.random.normal, random.seed

    def draw():
        drawn = uniform(), integer(0, 2**60), normal(), np.random.rand()
        seed(5)
        return drawn, random.random()

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*captures")
        (first, seeded), (second, _) = from_each_replica(draw, run_on=remote)
    assert all(a != b for a, b in zip(first, second, strict=True))
    assert seeded == random.Random(5).random()


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
@pytest.mark.usefixtures("shared_warnings")
def test_a_captured_generator_is_warned_of_once_if_there_are_replicas(make, recwarn):
    generator = make(1)
    with graph_of(lambda _: generator.random(), run_on="process", name="single") as graph:
        assert graph(0) == make(1).random()
    with graph_of(lambda _: generator.random(), run_on="process", name="pair", replicas=2) as graph:
        graph.start()
    (warning,) = [each for each in recwarn if "captures" in str(each.message)]
    assert "'pair'" in str(warning.message) and type(generator).__name__ in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.extras
def test_torchs_generator_is_warned_of_on_ray(cluster):
    generator = pytest.importorskip("torch").Generator()
    with pytest.warns(UserWarning, match=r"captures a torch\.Generator"):
        from_each_replica(lambda: generator.initial_seed(), run_on="ray")


@pytest.fixture
def unset(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


def blas_threads():
    from threadpoolctl import threadpool_info

    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize("variable", [None, *VARIABLES[:2]])
def test_blas_takes_a_share_of_the_cores_unless_the_user_has_said(unset, monkeypatch, variable):
    monkeypatch.setattr(cores, "available_cpus", lambda: 2)
    most = min(2, len(os.sched_getaffinity(0)))
    if variable:
        monkeypatch.setenv(variable, str(most))
    assert from_each_replica(blas_threads, run_on="process") == ({most if variable else 1},) * 2
    assert ("OMP_NUM_THREADS" in os.environ) == (variable == "OMP_NUM_THREADS")


@pytest.mark.extras
def test_torch_takes_a_share_of_the_cores(unset, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(cores, "available_cpus", lambda: 2)
    assert from_each_replica(lambda: torch.get_num_threads(), run_on="process") == (1, 1)


def test_the_workers_of_all_nodes_and_nested_graphs_share(unset, monkeypatch):
    def limit(_):
        return os.environ["OMP_NUM_THREADS"]

    monkeypatch.setattr(cores, "available_cpus", lambda: 13)
    data = df.FlowData()
    inner = graph_of(limit, run_on="process")
    outputs = [df.pyflow(limit, run_on="process", replicas=2)(data), df.pyflow(inner)(data)]
    with df.FlowGraph(outputs) as graph:
        assert graph(0) == ("4", "4")
