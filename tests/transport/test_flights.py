"""Several calls in flight to one worker, below the engine."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from support.callers import SIGNAL, handling
from support.placed import eventually
from support.workers import APPLY, apply, echo, keep, kept_values, start

import dflow as df
from dflow.transport.worker import WorkerDied, call_parent
from dflow.transport.workers._link import Flight

HEADER_BYTES = 112  # sizeof(df_header)


@pytest.fixture
def worker():
    with start(handler=lambda value: -value) as worker:
        worker.wait_ready()
        yield worker


def send(worker, *calls):
    """Each call is a function and its argument. A busy machine can cut a flight short."""
    flight = Flight(worker)
    values = [part for call in calls for part in call]
    flight.send(APPLY, (), bytes(HEADER_BYTES * len(calls)), values)
    return flight


def run_all(worker, calls):
    """As the engine does: what a flight gives back goes in the next. Errors are given as values."""
    outcomes = []
    while rest := calls[len(outcomes) :]:
        flight = send(worker, *rest)
        results, failures = flight.gather()
        outcomes += [failures.get(place, result) for place, result in enumerate(results)]
        try:
            if len(results) < len(flight):
                outcomes.append(flight.finish())
            elif not flight:
                outcomes.append(apply(worker, *rest[0]))
        except Exception as error:
            outcomes.append(error)
    return outcomes


class Step:
    """Unpickles as the result of `function(*args)`."""

    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def test_calls_fail_alone_and_may_ask_the_parent(worker):
    calls = [(abs, -1), (call_parent, 2), (int, "x"), (np.ones, 5000), (bytes, 300_000)] * 20
    outcomes = run_all(worker, calls)
    assert outcomes[0::5] == [1] * 20 and outcomes[1::5] == [-2] * 20
    assert {type(error) for error in outcomes[2::5]} == {ValueError}
    assert [array.sum() for array in outcomes[3::5]] == [5000] * 20
    assert outcomes[4::5] == [bytes(300_000)] * 20


def test_an_array_that_goes_with_many_calls_stays_lent_until_the_last(worker):
    shared = echo(worker, np.arange(10_000))
    outcomes = run_all(worker, [(np.asarray, shared)] * 300)
    assert {array.ctypes.data for array in outcomes} == {shared.ctypes.data}


def refill(value):
    if not kept_values():
        keep(np.asarray(df.alloc_tensor([10_000], np.int64)))
    kept_values()[0][:] = value
    return kept_values()[0]


def test_a_result_that_the_worker_keeps_is_copied_before_the_next_call_changes_it(worker):
    outcomes = run_all(worker, [(refill, value) for value in range(300)])
    assert [(array.min(), array.max()) for array in outcomes] == [(n, n) for n in range(300)]


def test_what_a_signal_handler_raises_during_packing_is_not_lost(worker):
    class Signalling:
        def __reduce__(self):
            signal.raise_signal(SIGNAL)
            return int, ()

    with handling(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        send(worker, (bool, Signalling()))
    assert echo(worker, 7) == 7


def wait_for(path):
    Path(path).with_suffix(".begun").touch()
    eventually(Path(path).exists)
    Path(path).with_suffix(".ended").touch()
    return "slow"


def stuck_flight(worker, path, *later, first=(keep, 1)):
    """A flight with one quick call, a slow one that has begun, and `later` ones."""
    apply(worker, bool, wait_for)  # so that it has been imported
    while len(flight := send(worker, first, (wait_for, str(path)), *later)) < 2 + len(later):
        path.touch()
        results, _ = flight.gather()
        if len(results) < len(flight):
            flight.finish()
        path.unlink(), path.with_suffix(".begun").unlink(missing_ok=True)
        apply(worker, lambda: kept_values().clear())
    eventually(path.with_suffix(".begun").exists)
    return flight


def test_calls_behind_a_slow_one_are_taken_back_with_their_memory_and_never_run(worker, tmp_path):
    array = echo(worker, np.arange(10_000))
    address = array.ctypes.data
    flight = stuck_flight(worker, tmp_path / "go", (keep, 2), (keep, array))
    assert flight.gather() == ([None], {}) and len(flight) == 2
    del array
    (tmp_path / "go").touch()
    assert flight.finish() == "slow"
    assert apply(worker, kept_values) == [1]
    assert address in {each.ctypes.data for each in run_all(worker, [(np.arange, 10_000)] * 4)}


def test_a_flight_that_is_given_up_starts_no_more(worker, tmp_path):
    stuck_flight(worker, tmp_path / "go", (Path.touch, tmp_path / "late"))
    worker._take_back()
    (tmp_path / "go").touch()
    eventually((tmp_path / "go.ended").exists)
    assert echo(worker, 7) == 7 and not (tmp_path / "late").exists()


def test_a_death_loses_no_reply_and_names_the_call_in_hand(worker, tmp_path):
    flight = stuck_flight(worker, tmp_path / "go", (keep, 2))
    os.kill(worker.pid, signal.SIGKILL)
    assert flight.gather() == ([None], {}) and len(flight) == 2
    with pytest.raises(WorkerDied) as caught:
        flight.finish()
    assert caught.value.started


def test_replies_can_be_gathered_after_the_worker_has_been_closed(worker, tmp_path):
    array = echo(worker, np.arange(10_000))
    flight = stuck_flight(worker, tmp_path / "go", first=(np.asarray, array))
    worker.kill()
    (result,), failures = flight.gather()
    assert (result.ctypes.data, failures, len(flight)) == (array.ctypes.data, {}, 2)


def test_a_call_from_elsewhere_leaves_a_flight_its_replies(worker, tmp_path):
    flight = stuck_flight(worker, tmp_path / "go")
    (tmp_path / "go").touch()
    assert echo(worker, 7) == 7
    assert flight.gather() == ([None, "slow"], {})


def test_a_value_that_cannot_be_loaded_does_not_spoil_the_class_that_came_with_it(worker):
    class Local:
        pass

    outcomes = run_all(worker, [(bool, [Step(int, "x"), Local()]), *[(bool, Local())] * 3])
    assert (type(outcomes[0]), outcomes[1:]) == (ValueError, [True] * 3)
