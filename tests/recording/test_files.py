"""The file of a recording: its format, when it is complete, and what is left of one cut off."""

import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from support.graphs import PATIENCE, chain, finish, in_thread, python, same, until
from support.recorded import VALUES, everything, plain, record_everything

import dflow as df
from dflow.records.recordings.writer import RecordingWriter

GOLDEN = Path(__file__).parent / "golden" / "v1.mcap"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def by_mcap(path):
    """What the library's own reader finds: the metadata, and each (topic, form, message)."""
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True)
        metadata = {each.name: each.metadata for each in reader.iter_metadata()}
        return metadata, [
            (
                channel.topic,
                channel.metadata["form"],
                df.FlowMsg.from_bytes(m.data, allow_pickle=True),
            )
            for _, channel, m in reader.iter_messages(log_time_order=False)
        ]


def values_in(path, topic):
    return [msg.value.tolist() for own, _, msg in by_mcap(path)[1] if own == topic]


def events_in(path):
    return [row for rows in values_in(path, "events") for row in rows]


def test_the_golden_file_replays_and_todays_files_are_like_it(path):
    live = record_everything(path)
    with everything() as graph:
        assert plain(graph.replay(GOLDEN, allow_pickle=True)) == plain(live)
    (old_about, old), (new_about, new) = by_mcap(GOLDEN), by_mcap(path)
    assert {**old_about["dflow"], "inputs": 0} == {**new_about["dflow"], "inputs": 0}
    assert old_about["dflow.end"] == {"stream": "ended", "messages": str(len(old))}
    assert new_about["dflow.end"] == {"stream": "ended", "messages": str(len(new))}
    for topic in {topic for topic, _, _ in old + new} - {"events"}:
        assert [m for m in old if m[0] == topic] == [m for m in new if m[0] == topic]
    assert sorted(events_in(GOLDEN)) == sorted(events_in(path))


def test_the_golden_file_is_as_the_manual_says():
    about, messages = by_mcap(GOLDEN)
    inputs = [(form, msg.get_start_time()) for topic, form, msg in messages if topic == "input/0"]
    forms = "array scalar message number number number text bytes bytearray message pickle"
    assert inputs[: len(VALUES)] == list(zip(forms.split(), range(0, 110, 10), strict=True))
    steps = json.loads(about["dflow"]["steps"])
    assert [1, steps.index("lossy/call/0"), 0, 2**40 + 2, 0] in events_in(GOLDEN)
    assert [2, steps.index("fuse/join/0"), 1, 1, 1] in events_in(GOLDEN)
    assert [5, 0, 1, 0, 13] in events_in(GOLDEN)
    assert [row[2] for row in events_in(GOLDEN) if row[0] == 6] == [1, 2, -1]
    outcomes = {row[3]: row[4] for row in events_in(GOLDEN) if row[0] == 0}
    assert list(map(outcomes.get, range(11, 17))) == [0, 1, 3, 0, 2, 0]


@pytest.mark.parametrize("how", ["with", "read", "callback", "graph"])
def test_the_file_has_every_result_once_however_the_stream_ends(how, path):
    with chain(abs) as graph:
        stream = graph.stream(record=path, on_result=same if how == "callback" else None)
        for number in range(5):
            stream.send(-number)
        if how != "callback":
            assert stream.receive(PATIENCE) == 0
        if how == "with":
            stream.__exit__(None, None, None)
        elif how == "graph":
            graph.close()
        else:
            stream.end()
            list(stream)
        assert values_in(path, "output/0") == [0, 1, 2, 3, 4]
        assert by_mcap(path)[0]["dflow.end"]["stream"] == "ended"


def test_an_exception_or_the_end_of_the_program_leaves_a_complete_file(path):
    with chain(abs) as graph, pytest.raises(KeyError), graph.stream(record=path) as stream:
        stream.send(1)
        raise KeyError
    assert (values_in(path, "input/0"), by_mcap(path)[0]["dflow.end"]["stream"]) == ([1], "closed")
    script = "import sys; from support.graphs import *; s = chain(abs).stream(record=sys.argv[1])"
    assert finish(python(script + "; s.send(2)", path)) == (0, "", "")
    assert values_in(path, "input/0") == [2]


def test_a_killed_program_leaves_what_it_sent_and_the_file_says_that_it_is_incomplete(path):
    script = """
        import sys, time
        from support.graphs import chain
        stream = chain(abs).stream(record=sys.argv[1])
        stream.send("marked")
        time.sleep(60)
    """
    process = python(script, path)
    until(lambda: path.exists() and b"marked" in path.read_bytes())
    process.send_signal(signal.SIGKILL)
    finish(process)
    with chain(same) as graph, pytest.warns(UserWarning, match="is incomplete"):
        assert list(graph.replay(path)) == ["marked"]


@pytest.mark.filterwarnings("ignore:.*is incomplete")
def test_a_file_cut_anywhere_gives_its_whole_chunks_and_damage_is_refused(path):
    with chain(len) as graph:
        list(graph.stream([bytes(2**20)] * 3, record=path))
        whole, lengths = path.read_bytes(), set()
        for size in [*range(400, len(whole), 300_001), *range(len(whole) - 900, len(whole), 71)]:
            for tail in (b"", bytes(100)):  # as a power cut may leave it
                path.write_bytes(whole[:size] + tail)
                lengths.add(len(results := list(graph.replay(path))))
                assert results == [2**20] * len(results) and len(results) >= size // 2**20 - 1
        assert lengths == {0, 1, 2, 3}
        path.write_bytes(whole[: 2**21] + b"!" + whole[2**21 + 1 :])
        with pytest.raises(df.LayoutError, match=r"run.mcap is damaged"):
            graph.replay(path)


def test_damage_that_no_checksum_covers_is_refused_too(path):
    with chain(same) as graph:
        list(graph.stream([1], record=path))
        whole = path.read_bytes()
        with open(path, "rb") as file:
            chunk = make_reader(file).get_summary().chunk_indexes[0].chunk_start_offset
        for place in (chunk, whole.index(b"ended")):  # a reader skips a record of an unknown kind
            path.write_bytes(whole[:place] + b"F" + whole[place + 1 :])
            with pytest.raises(df.LayoutError, match=r"run.mcap is damaged"):
                graph.replay(path)


def test_a_process_that_has_inherited_the_file_does_not_keep_it_locked(path):
    with chain(same) as graph:
        with graph.stream(record=path) as stream:
            inherited = os.dup(stream._session.recorder._file._file.fileno())
        assert list(graph.stream([1], record=path)) == [1]
        os.close(inherited)


def test_a_full_disk_is_reported_and_the_stream_goes_on(path):
    script = """
        import resource, signal, sys
        from support.graphs import chain
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 2**20, 3 * 2**20))
        results = []
        try:
            results.extend(chain(len).stream([bytes(2**20)] * 50, record=sys.argv[1]))
        except OSError as error:
            print(len(results), error.filename == sys.argv[1])
    """
    status, output, errors = finish(python(script, path))
    assert (status, output) == (0, "50 True\n") and "recording is incomplete" in errors
    with chain(len) as graph, pytest.warns(UserWarning, match="is incomplete"):
        assert list(graph.replay(path)) == [2**20] * 2


def test_a_slow_disk_slows_only_its_own_sender_and_loses_nothing(path, monkeypatch):
    disk, write = threading.Event(), RecordingWriter.write_chunk
    monkeypatch.setattr(RecordingWriter, "write_chunk", lambda *a: disk.wait() and write(*a))
    with chain(len) as graph:
        stream, sent = graph.stream(record=path), 0
        with pytest.raises(TimeoutError, match="until more of a recording has been written"):
            while sent < 100:
                stream.send(np.zeros(2**20, np.uint8), timeout=0.05)
                sent += 1
        waiting = in_thread(stream.send, np.zeros(1, np.uint8))
        assert list(graph.stream(["other"])) == [5]
        disk.set()
        waiting.result(PATIENCE)
        stream.end()
        assert list(stream) == list(graph.replay(path)) == [2**20] * sent + [1]


def test_a_value_that_cannot_be_stored_is_not_sent_and_such_a_result_is_still_given(path):
    with chain(lambda _: threading.Lock()) as graph, graph.stream(record=path) as stream:
        with pytest.raises(df.GraphError, match="cannot be recorded, so it was not sent"):
            stream.send(threading.Lock())
        stream.send(1)
        assert not stream.receive(PATIENCE).locked()
    assert [topic for topic, _, _ in by_mcap(path)[1]] == ["input/0", "unstorable", "events"]


def test_a_file_that_cannot_be_written_is_refused_at_once(path):
    with chain(same) as graph, graph.stream(record=path) as first:
        first.send(1)
        with pytest.raises(OSError, match="another stream is recording"):
            graph.stream(record=path)
        with pytest.raises(FileNotFoundError):
            graph.stream(record=path.parent / "absent" / "run.mcap")
    assert values_in(path, "output/0") == [1]


def test_other_files_and_later_formats_are_refused_by_name(path):
    def mcap_with(**metadata):
        writer = Writer(str(path), compression=CompressionType.NONE)
        writer.start()
        for name, fields in metadata.items():
            writer.add_metadata(name, fields)
        writer.finish()

    with chain(same) as graph:
        for make, reason in [
            (lambda: path.write_bytes(b""), "no MCAP file"),
            (mcap_with, "not a recording of dflow's"),
            (lambda: mcap_with(dflow={"version": "2"}), "has format 2"),
            (lambda: mcap_with(dflow={"version": "1"}), "damaged description"),
        ]:
            make()
            with pytest.raises(df.LayoutError, match=reason):
                graph.replay(path)
