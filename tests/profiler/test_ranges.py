"""The ranges and marks that users add."""

import asyncio
import inspect
import threading
import time

import pytest
from support.graphs import chain
from support.profiles import is_inside, trace_of

import dflow as df


def test_ranges_nest_and_lie_in_the_track_of_the_node_that_made_them(tmp_path):
    @df.record_range("outer")
    def work(value):
        with df.record_range("inner"):
            df.mark("instant")
            time.sleep(0.002)
        return value

    with chain(work) as graph, df.profile() as profile:
        assert graph(5) == 5
    trace = trace_of(profile, tmp_path)
    call, outer, inner = (trace.find(name=name)[0] for name in ("work", "outer", "inner"))
    (instant,) = trace.find("i", name="instant")
    assert is_inside(instant, inner) and is_inside(inner, outer) and is_inside(outer, call)
    assert inner["thread"] == instant["thread"] == "work" and inner["dur"] >= 2000


def test_the_decorator_keeps_a_functions_sort_and_covers_all_of_its_run(tmp_path):
    @df.record_range("steps")
    def steps():
        yield
        df.mark("steps")

    @df.record_range("wait")
    async def wait():
        await asyncio.sleep(0)
        df.mark("wait")

    @df.record_range("recurse")
    def recurse(depth):
        return depth and recurse(depth - 1)

    assert inspect.isgeneratorfunction(steps) and inspect.iscoroutinefunction(wait)
    with df.profile() as profile:
        list(steps()), asyncio.run(wait()), recurse(2)
    trace = trace_of(profile, tmp_path)
    for name in "steps", "wait":
        assert is_inside(*trace.find("i", name=name), *trace.find(name=name))
    assert len(trace.find(name="recurse")) == 3


def test_ranges_by_id_may_overlap_and_end_on_another_thread(tmp_path):
    with df.profile() as profile:
        first, second = df.start_range("first"), df.start_range("second")
        thread = threading.Thread(target=df.stop_range, args=(first,))
        thread.start()
        thread.join()
        for identifier in second, second, 0, 2**32 - 1:
            df.stop_range(identifier)
    trace = trace_of(profile, tmp_path)
    (whole,), (begin,), (end,) = trace.find(name="first"), trace.find("b"), trace.find("e")
    assert whole["ts"] <= begin["ts"] <= whole["end"] <= end["ts"]
    assert begin["name"] == end["name"] == "second"


def test_ranges_open_at_the_end_are_closed_and_marked(tmp_path):
    with df.profile() as profile:
        left = df.start_range("left open")
        with df.record_range("closed"):
            pass
    with df.profile() as later:
        df.stop_range(left)
    trace = trace_of(profile, tmp_path)
    assert {e["name"]: "unfinished" in e["args"] for e in trace.find()} == {
        "left open": True,
        "closed": False,
    }
    assert "1 range still open" in profile.summary()
    assert not trace_of(later, tmp_path).find()


def test_an_exception_ends_a_range_and_passes(tmp_path):
    with df.profile() as profile, pytest.raises(KeyError), df.record_range("fails"):
        raise KeyError
    assert [event["args"] for event in trace_of(profile, tmp_path).find()] == [{"tag": "user"}]


def test_call_stack_attaches_the_frames_innermost_first(tmp_path):
    def inner():
        with df.record_range("here"):
            pass

    with df.profile(call_stack=True) as profile:
        inner()
    (event,) = trace_of(profile, tmp_path).find()
    first, second, *_ = event["args"]["call_stack"].split(";")
    assert first == f"{__file__}({inner.__code__.co_firstlineno + 1}): inner"
    assert second.endswith("innermost_first")


def test_while_the_profiler_is_off_ranges_do_nothing():
    assert df.start_range("off") == 0
    assert df.record_range("off")(abs)(-1) == 1


def test_a_name_must_be_text():
    with pytest.raises(TypeError, match="must be a str"):
        df.mark(3)
    with pytest.raises(TypeError, match=r'@record_range\("name"\)'):
        df.record_range(abs)
    with pytest.raises(TypeError, match="below @pyflow"):
        df.record_range("node")(df.pyflow(abs))
