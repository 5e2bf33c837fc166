"""Log records and warnings of a node reach the program from wherever the node runs."""

import logging
import os
import signal
import threading
import warnings

import pytest
from support.ailments import failure_of, graph_of_class
from support.placed import eventually, graph_of
from support.workers import run_script

import dflow as df

log = logging.getLogger("shop.till")


@pytest.fixture(autouse=True)
def levels_are_put_back():
    yield
    logging.disable(logging.NOTSET)
    log.parent.setLevel(logging.NOTSET)


def said(caplog):
    return [each.getMessage() for each in caplog.records if each.name == log.name]


def test_records_come_before_the_result_and_follow_the_programs_levels(run_on, caplog):
    def speak(n):
        log.debug("debug %d", n), log.info("info %d", n), log.warning("warning %d", n)
        return log.isEnabledFor(logging.DEBUG)

    caplog.set_level(logging.INFO)
    caplog.handler.setLevel(logging.NOTSET)
    with graph_of(speak, run_on=run_on) as graph:
        assert not graph(1) and said(caplog) == ["info 1", "warning 1"]
        logging.getLogger("shop").setLevel(logging.DEBUG)
        assert graph(2) and said(caplog)[2:] == ["debug 2", "info 2", "warning 2"]
        logging.getLogger("shop").setLevel(logging.NOTSET)
        assert not graph(3) and said(caplog)[5:] == ["info 3", "warning 3"]
        logging.disable(logging.WARNING)
        assert not graph(4) and len(said(caplog)) == 7


def test_a_record_keeps_its_place_extras_and_traceback(remote, caplog):
    def complain(_):
        try:
            {}["key"]
        except KeyError:
            log.exception("no %s", [1], extra={"order": {"id": 7}, "lock": threading.Lock()})
        log.error("%d", "not a number")  # as in one process, that fails nothing
        return os.getpid()

    with graph_of(complain, run_on=remote) as graph:
        caplog.handler.handleError = lambda record: None
        pid = graph(0)
        del caplog.handler.handleError
    record = next(each for each in caplog.records if each.name == log.name)
    assert (record.getMessage(), record.funcName, record.process) == ("no [1]", "complain", pid)
    assert record.order == {"id": 7} and "lock" in record.lock
    assert "KeyError: 'key'" in caplog.text


def test_constructors_threads_teardowns_and_last_words_are_heard(remote, caplog):
    class Talker:
        def __init__(self):
            log.warning("made")

        def __call__(self, word):
            thread = threading.Thread(target=log.warning, args=(word,))
            thread.start(), thread.join()
            if word == "dying":
                os.kill(os.getpid(), signal.SIGKILL)

        @df.teardown
        def finish(self):
            log.warning("done")

    with graph_of_class(Talker, run_on=remote) as graph:
        failure_of(graph, "dying")
        eventually(lambda: "dying" in said(caplog))
        graph("well")
    assert sorted(said(caplog)) == ["done", "dying", "made", "made", "well"]


def test_handlers_that_both_sides_have_speak_once_and_a_workers_own_still_work(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import logging, sys\n"
        "log = logging.getLogger('chatty')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))\n"
        "log.setLevel(logging.ERROR)\n"
        "log.propagate = False\n"
        "def speak(path):\n"
        "    logging.getLogger().addHandler(logging.FileHandler(path))\n"
        "    log.info('own'), logging.info('root')\n"
    )
    out = run_script(f"""
        import logging
        from support.placed import graph_of
        logging.basicConfig(level="INFO", stream=sys.stdout, format="program: %(message)s")
        sys.path.append({str(tmp_path)!r})
        import chatty
        chatty.log.setLevel("INFO")
        with graph_of(chatty.speak, run_on="process") as graph:
            graph({str(tmp_path / "file")!r})
    """)
    assert out == "own\nprogram: root\n" and (tmp_path / "file").read_text() == "root\n"


def test_a_daemon_with_no_standard_streams_hears_its_workers(tmp_path):
    run_script(f"""
        import logging
        from support.placed import graph_of
        logging.basicConfig(filename={str(tmp_path / "log")!r}, format="%(message)s")
        os.closerange(0, 3)
        with graph_of(lambda text: logging.error(text), run_on="process") as graph:
            graph("heard")
    """)
    assert (tmp_path / "log").read_text() == "heard\n"


@pytest.mark.usefixtures("shared_warnings")
def test_warnings_have_their_class_and_place_and_show_once_for_all_replicas(run_on):
    class Stale(UserWarning):
        pass

    def grumble(_):
        warnings.warn("old stock", Stale, stacklevel=1)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", Stale)
        with graph_of(grumble, run_on=run_on, replicas=2) as graph:
            list(graph.map(range(20)))
    line = grumble.__code__.co_firstlineno + 1
    seen = [(each.category, str(each.message), each.filename, each.lineno) for each in caught]
    assert seen == [(Stale, "old stock", __file__, line)]


@pytest.mark.parametrize("started", ["before", "after"])
@pytest.mark.usefixtures("shared_warnings")
def test_a_warning_that_the_program_makes_an_error_fails_its_message(run_on, started):
    def grumble(_):
        warnings.warn("old stock", FutureWarning, stacklevel=1)

    with graph_of(grumble, run_on=run_on) as graph, warnings.catch_warnings():
        if started == "before":
            graph.start()
        warnings.simplefilter("error", FutureWarning)
        assert type(failure_of(graph, 0)) is FutureWarning


@pytest.mark.usefixtures("shared_warnings")
def test_a_node_may_catch_or_silence_its_own_warnings(remote, recwarn):
    def careful(_):
        with warnings.catch_warnings(record=True) as caught:
            warnings.warn("caught", stacklevel=1)
        warnings.filterwarnings("ignore", "silenced")
        warnings.warn("silenced", stacklevel=1)
        warnings.warn("heard", type("Unknown", (RuntimeWarning,), {}), stacklevel=1)
        return len(caught)

    with graph_of(careful, run_on=remote) as graph:
        assert graph(0) == 1
    (heard,) = [each.message for each in recwarn if each.filename == __file__]
    assert isinstance(heard, RuntimeWarning) and repr(heard) == "Unknown('heard')"
