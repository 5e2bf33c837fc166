"""`dflow replay`, and `dflow decode` on a recording."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from support.graphs import chain

import dflow as df
from dflow.cli.differences import first_difference

GOLDEN = Path(__file__).parents[1] / "recording" / "golden" / "v1.mcap"


@pytest.fixture
def record(folder):
    def run(function, inputs, **options):
        with chain(function, **options) as graph:
            list(graph.stream(inputs, record="run.mcap", on_error="skip"))

    return run


def test_the_same_results_and_failures_pass(dflow, record):
    record(lambda x: np.float32([1 / float(x), 1]), [1, 0, 4], name="invert")
    assert dflow("replay graphs:inverse run.mcap") == (0, "All 3 result(s) are as recorded.\n", "")


def test_the_first_result_that_differs_is_reported_unless_it_is_within_the_tolerance(dflow, record):
    record(lambda x: np.float32([1 / x, 1 + (x > 1) / 1024]), [1, 2, 4])
    assert dflow("replay graphs:inverse run.mcap") == (
        1,
        "Result 1, at time 0, differs at [1]: recorded 1.0009765625, but now 1.0 (1 of 2 elements "
        "differ)\n",
        "",
    )
    for tolerance, status in [("--rtol 1e-4", 1), ("--rtol 1e-3", 0), ("--atol 1e-3", 0)]:
        assert dflow(f"replay graphs:inverse run.mcap {tolerance}").status == status


@pytest.mark.parametrize(
    ("function", "graph", "said"),
    [
        (lambda x: 1 // (x - 1), "same", "recorded that '<lambda>' raised ZeroDivisionError"),
        (lambda x: x, "odd", "recorded a value, but now nothing"),
        (lambda x: x if x % 2 else df.SKIP, "same", "had ended, but now there is more"),
    ],
)
def test_a_failure_or_a_result_more_or_less_is_a_difference(function, graph, said, dflow, record):
    record(function, [1, 2])
    status, output, _ = dflow(f"replay graphs:{graph} run.mcap")
    assert status == 1 and said in output


def test_pickles_need_consent_and_a_wrong_graph_or_file_is_named(dflow, record):
    record(lambda x: x, [{"a": 1}])
    dflow("replay graphs:same run.mcap").refused(1, "pickled values in input/0", "--allow-pickle")
    assert dflow("replay graphs:same run.mcap --allow-pickle").status == 0
    dflow("replay graphs:pair run.mcap --allow-pickle").refused(1, "1 output(s)")
    dflow("replay graphs:same graphs.py").refused(1, "graphs.py is not a recording")
    dflow("replay graphs:same absent.mcap").refused(1, "absent.mcap: No such file")
    dflow("replay graphs:same run.mcap --rtol=-1").refused(2, "--rtol")


def test_an_incomplete_file_is_compared_as_far_as_it_goes_and_says_so(dflow, record, folder):
    record(len, [bytes(2**20)] * 40)
    (folder / "run.mcap").write_bytes((folder / "run.mcap").read_bytes()[: 39 * 2**20])
    status, output, errors = dflow("replay graphs:length run.mcap")
    assert status == 0 and "as recorded" in output and "run.mcap is incomplete" in errors
    assert "run.mcap is incomplete" in dflow("decode run.mcap").output


def test_decode_lists_a_recording_and_loads_no_pickle(dflow):
    status, short, _ = dflow(f"decode {GOLDEN}")
    whole = dflow(f"decode {GOLDEN} --all").output
    assert status == 0 and "--all shows them" in short and len(whole) > len(short)
    for said in [
        "Stream 'golden'",
        "13 delivered, 1 skipped, 1 dropped, 1 failed, 0 cancelled",
        "1 drop(s) at 'lossy'",
        "of shape (2, 3)",
        "a pickle, in",
        "failure: 'fuse' raised KeyError",
    ]:
        assert said in whole


@dataclasses.dataclass(slots=True)
class Box:
    corners: np.ndarray


@pytest.mark.parametrize(
    ("was", "now", "said"),
    [
        ({"a": [Box(np.ones(2))]}, {"a": [Box(np.arange(2.0))]}, "['a'][0].corners[0]"),
        ({"a": 1}, {"b": 1}, "the keys ['a']"),
        ([1], [1, 2], "1 item(s), but now 2"),
        (np.ones(2, np.float32), np.ones(2), "float32 of shape (2,), but now float64"),
        (1, 1.0, "a int, but now a float"),
        (2**62, 2**62 + 1, "4611686018427387905"),
        (np.ma.masked_array([1], [0]), np.ma.masked_array([1], [1]), ".mask[0]"),
        (np.array(["a"]), np.array(["ab"]), "recorded a, but now ab"),
        ({1}, {2}, "recorded {1}"),
    ],
)
def test_a_difference_is_found_wherever_it_lies(was, now, said):
    from copy import deepcopy

    assert said in first_difference(was, now, 0, 0)
    assert first_difference([was, float("nan")], [deepcopy(was), float("nan")], 0, 0) is None
