"""Turning the profiler on and off, where it writes, and what it does with too much."""

import os
import threading
import tracemalloc

import pytest
from support.graphs import Gate, chain, dflow_threads, finish, python, same
from support.profiles import ChromeTrace, page_of, trace_of

import dflow as df


def marks(trace):
    return [event["name"] for event in trace.find("i", cat="user")]


def test_enabling_and_disabling_are_safe_to_repeat_and_the_first_arguments_stay(tmp_path):
    assert df.disable_profiler() is None
    for name in "first", "again":
        df.enable_profiler(tmp_path / name)
        df.enable_profiler(tmp_path / "ignored", call_stack=True)
        df.mark(name)
        assert df.disable_profiler().summary().events == 1
        assert df.disable_profiler() is None
        (event,) = ChromeTrace(tmp_path / name / "trace.json").find("i", cat="user")
        assert (event["name"], event["args"]) == (name, {"tag": "user"})
    assert sorted(os.listdir(tmp_path)) == ["again", "first"]
    assert "dflow profiler" not in [thread.name for thread in dflow_threads()]


@pytest.mark.parametrize(
    "given, written, beginning",
    [
        (".", "trace.json", "{"),
        ("new/deep", "new/deep/trace.json", "{"),
        ("v1.2/", "v1.2/trace.json", "{"),
        ("named.json", "named.json", "{"),
        ("report.HTML", "report.HTML", "<!doctype html>"),
    ],
)
def test_the_path_decides_what_is_written(tmp_path, monkeypatch, given, written, beginning):
    monkeypatch.chdir(tmp_path)
    with df.profile(given):
        monkeypatch.chdir(tmp_path.parent)
    assert (tmp_path / written).read_text("utf-8").startswith(beginning)


def test_without_a_path_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with df.profile() as profile:
        pass
    assert "No node" in profile.summary() and profile.summary().bottleneck is None
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("path", ["absent/trace.json", "file/inside", "file/trace.json", ""])
def test_an_unwritable_path_fails_at_the_start(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot be written"):
        df.enable_profiler(path)
    with pytest.raises(ValueError, match="cannot be written"), df.profile(path):
        pytest.fail("the block ran")
    assert df.disable_profiler() is None


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="dump path"):
        df.enable_profiler(3)
    with pytest.raises(ValueError, match="buffer_events"):
        df.profile(buffer_events=0)


def test_profiles_do_not_nest_and_are_read_after_their_end():
    with df.profile() as outer:
        with pytest.raises(RuntimeError, match="already on"), df.profile():
            pass
        with pytest.raises(RuntimeError, match="ended"):
            outer.summary()
        df.mark("still on")
    assert outer.summary().events == 1


def test_a_block_that_raises_is_still_written(tmp_path):
    with pytest.raises(KeyError), df.profile(tmp_path):
        df.mark("before")
        raise KeyError
    assert marks(ChromeTrace(tmp_path / "trace.json")) == ["before"]


def test_a_profile_left_on_is_written_at_exit_and_not_by_a_forked_child(tmp_path):
    source = """
        import os, sys, dflow as df
        df.enable_profiler(sys.argv[1])
        df.mark("parent")
        if not os.fork():
            df.mark("child")
            sys.exit()
        os.wait()
        assert not os.listdir(sys.argv[1])
    """
    status, _, errors = finish(python(source, tmp_path))
    assert status == 0, errors
    assert marks(ChromeTrace(tmp_path / "trace.json")) == ["parent"]


def test_what_overflows_is_counted_and_shown_everywhere(tmp_path):
    with df.profile(buffer_events=16) as profile:
        for number in range(100):
            df.mark(str(number))
    trace, summary = trace_of(profile, tmp_path), profile.summary()
    assert marks(trace) == [str(number) for number in range(16)]
    assert trace.other["lost_events"] == summary.lost_events == 84
    assert "lost 84" in summary and "lost 84" in "".join(page_of(profile, tmp_path).texts)


def test_a_call_that_outlasts_its_profile_is_in_no_other():
    gate = Gate()
    with chain(gate) as graph:
        with df.profile():
            future = graph.submit(1)
            gate.wait_until_entered()
        with df.profile() as second:
            gate.open()
            assert future.result() == 1
            graph(2)
    assert second.summary().nodes["gate"].calls == 1


def test_switching_under_load_loses_no_message_and_breaks_no_trace(tmp_path):
    stop, wrong = threading.Event(), []

    def work():
        while not stop.is_set():
            with df.record_range("round"):
                if list(graph.map(range(50))) != list(range(50)):
                    wrong.append(1)

    with chain(same, same, replicas=2) as graph:
        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(10):
                with df.profile(buffer_events=512) as profile:
                    graph(0)
                assert trace_of(profile, tmp_path).other["events"] == profile.summary().events
        finally:
            stop.set()
            for thread in threads:
                thread.join()
    assert not wrong


def test_exporting_takes_memory_that_does_not_grow_with_the_events(monkeypatch):
    monkeypatch.setattr("dflow.profiler.chrome._REMEMBERED", 100)

    def peak(count):
        with chain(same, same) as graph, df.profile() as profile:
            sum(graph.map(range(count)))
        tracemalloc.start()
        try:
            profile.save_trace(os.devnull)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < peak(1000) + 200_000
