"""Telling what a signal handler raised from what a node raised."""

import functools
import signal
import sys

import pytest

from dflow._core.engine.signals import in_signal_handler, is_interrupt

SIGNAL = signal.SIGUSR1


class Shutdown(Exception):
    pass


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def handlers(act):
    """Every kind of handler, by name. Each calls `act`."""

    def plain(number, frame):
        act()

    def named(name, number, frame, *, loudly=False):
        act()

    def resets(number, frame):
        signal.signal(number, signal.SIG_IGN)
        act()

    def renames_and_resets(number, frame):
        number = signal.Signals(number).name
        signal.signal(SIGNAL, signal.SIG_IGN)
        act()

    def deletes(number, frame):
        del number, frame
        act()

    def deletes_rest(*args):
        del args
        act()

    def replaces(number, frame):
        number, frame = str(number), repr(frame)
        act()

    class Service:
        def __call__(self, number, frame):
            act()

        def stop(self, *args, now=True):
            act()

    class Tidy:
        def __call__(self, number, frame):
            del number, frame
            act()

    return {
        "function": plain,
        "lambda": lambda *_: act(),
        "partial": functools.partial(named, "name", loudly=True),
        "object": Service(),
        "method": Service().stop,
        "decorated": decorated(plain),
        "resets": resets,
        "renames and resets": renames_and_resets,
        "deletes": deletes,
        "deletes *args": deletes_rest,
        "replaces": replaces,
        "partial that deletes": functools.partial(deletes),
        "object that deletes": Tidy(),
        "method that deletes": Tidy().__call__,
    }


KINDS = list(handlers(None))


@pytest.fixture
def handle():
    before = signal.getsignal(SIGNAL)
    yield functools.partial(signal.signal, SIGNAL)
    signal.signal(SIGNAL, before)


def raiser(kind):
    def act():
        raise kind

    return act


@pytest.mark.parametrize("raised", [SystemExit, Shutdown])
@pytest.mark.parametrize("kind", KINDS)
def test_what_any_handler_raises_is_an_interrupt(handle, kind, raised):
    handle(handlers(raiser(raised))[kind])
    with pytest.raises(raised) as caught:
        signal.raise_signal(SIGNAL)
    assert is_interrupt(caught.value)


@pytest.mark.parametrize("kind", KINDS)
def test_any_handler_is_known_while_it_runs(handle, kind):
    answers = []
    handle(handlers(lambda: answers.append(in_signal_handler()))[kind])
    signal.raise_signal(SIGNAL)
    assert (answers, in_signal_handler()) == ([True], False)


@pytest.mark.parametrize("raised", [SystemExit, Shutdown])
def test_code_that_only_resembles_a_handler_raises_no_interrupt(handle, raised):
    @decorated
    def stop(number=None, frame=None):
        raise raised

    def complain(text, frame):
        raise raised

    def rebinds(number, frame):
        number += 1
        raise raised

    handle(stop)
    for node in (
        stop,
        lambda: decorated(complain)(int(SIGNAL), None),
        lambda: complain("text", sys._getframe()),
        lambda: rebinds(int(SIGNAL), None),
    ):
        with pytest.raises(raised) as caught:
            node()
        assert not is_interrupt(caught.value)
