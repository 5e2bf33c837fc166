"""docs/examples/voice_server.py, with the real model and pieces of a real telephone call."""

import asyncio
import json
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from support.graphs import PATIENCE
from support.samples import sample

import dflow as df

websockets = pytest.importorskip("websockets")

EXAMPLE = Path(__file__).parents[2] / "docs/examples/voice_server.py"
RATE = 16_000
# Seconds into the recording, from the transcript that comes with it.
HELLO, LONG_TALK = (7.63, 8.16), (10.78, 28.42)
SENTENCES = (8.92, 9.80), (9.84, 10.78), (12.54, 14.18), (20.17, 21.48)


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def say():
    talk, _ = soundfile.read(
        sample("pyannote-audio", "pyannote/audio/sample/sample.wav"), dtype="<i2"
    )

    def say(*spans, pause=0.7):
        """Those parts of the recording between pauses, and when each is spoken."""
        silence = np.zeros(round(pause * RATE), "<i2")
        parts, spoken = [silence], []
        for start, end in spans:
            now = sum(map(len, parts)) / RATE
            spoken.append((now, now + end - start))
            parts += [talk[round(start * RATE) : round(end * RATE)], silence]
        return np.concatenate(parts), spoken

    return say


@pytest.fixture
def with_server(example):
    def with_server(scenario):
        """Runs `scenario(connect)`."""

        async def run():
            async with example.voice_server(example.installed_model(), 0) as server:
                host, port = server.sockets[0].getsockname()
                assert host == "127.0.0.1"
                return await scenario(lambda: websockets.connect(f"ws://{host}:{port}", proxy=None))

        return asyncio.run(asyncio.wait_for(run(), PATIENCE))

    return with_server


def alone(example, sound):
    """What a caller is to be told, worked out with no graph."""
    model, cutter = df.model(example.installed_model(), threads=1), example.Cutter()
    sound = np.concatenate([example.LEAD_IN, sound / np.float32(32768), example.LEAD_OUT])
    state, told = np.zeros((2, 1, 128), np.float32), []
    for window in np.lib.stride_tricks.sliding_window_view(sound, 576)[::512]:
        speech, state = model(input=window[None].copy(), state=state, sr=np.array(RATE))
        if (news := cutter(window, speech)) is not df.SKIP:
            told.append(news[0])
    return told


def between(sound, span):
    return sound[round(span["start"] * RATE) : round(span["end"] * RATE)].tobytes()


async def send(caller, sound, size=RATE):
    for start in range(0, len(sound), size):
        await caller.send(sound[start : start + size].tobytes())
        await asyncio.sleep(0)  # the other callers' turn


async def hang_up(caller):
    """Each remaining span, with the sound that followed it."""
    await caller.send("end")
    answers = [[None, b""]]
    async for message in caller:
        if isinstance(message, str):
            answers.append([json.loads(message), b""])
        else:
            answers[-1][1] += message
    return answers


async def until_the_reply(caller):
    while isinstance(message := await caller.recv(), str):
        span = json.loads(message)
    return span, message


def test_each_caller_gets_what_it_would_get_alone(example, say, with_server):
    scripts = [say(SENTENCES[n % 4], HELLO, pause=0.6 + n / 50) for n in range(8)]

    async def converse(connect, sound, size):
        async with connect() as caller:
            await send(caller, sound, size)
            return (await hang_up(caller))[1:]

    async def scenario(connect):
        calls = [converse(connect, sound, 317 + 150 * n) for n, (sound, _) in enumerate(scripts)]
        return await asyncio.gather(*calls)

    for (sound, spoken), answers in zip(scripts, with_server(scenario), strict=True):
        spans = [span for span, _ in answers]
        assert spans == alone(example, sound)
        np.testing.assert_allclose([[*span.values()] for span in spans[1::2]], spoken, atol=0.25)
        assert answers[-1][1] == between(sound, spans[-1])


def test_speech_stops_the_reply_to_its_caller_and_no_other(say, with_server):
    speech, hello, sentence = say(LONG_TALK)[0], say(HELLO)[0], say(SENTENCES[0])[0]

    async def scenario(connect):
        async with connect() as rude, connect() as patient:
            await send(rude, speech)
            span, piece = await until_the_reply(rude)
            while span["end"] < 18:  # a pause for breath ended an utterance
                span, piece = await until_the_reply(rude)
            await send(patient, sentence)
            own_span, own_piece = await until_the_reply(patient)
            await send(rude, hello)
            answers, own = await asyncio.gather(hang_up(rude), hang_up(patient))

        (_, rest), (began, meanwhile), (ended, reply) = answers
        assert between(speech, span).startswith(piece + rest)
        assert len(piece + rest) < len(between(speech, span))
        assert (began, meanwhile) == ({"start": ended["start"]}, b"")
        assert reply == between(np.concatenate([speech, hello]), ended)
        assert own == [[None, between(sentence, own_span)[len(own_piece) :]]]

    with_server(scenario)


def test_callers_that_vanish_or_send_nonsense_harm_nobody(example, say, with_server, caplog):
    hello = say(HELLO)[0]
    cut_short = hello[: RATE * 11 // 10]

    async def scenario(connect):
        async with connect() as steady:
            await send(steady, cut_short[:-1000])
            async with connect() as vanishing:
                await send(vanishing, say(SENTENCES[2])[0])
                await until_the_reply(vanishing)
                vanishing.transport.abort()
            for nonsense in ("hello", b"odd"):
                async with connect() as confused:
                    await confused.send(nonsense)
                    with pytest.raises(websockets.ConnectionClosedError, match="16-bit samples"):
                        await confused.recv()
            await steady.send(b"")
            await send(steady, cut_short[-1000:])
            return [span for span, _ in await hang_up(steady)][1:]

    spans = with_server(scenario)
    assert (spans, len(spans)) == (alone(example, cut_short), 2)
    assert not caplog.records


def test_the_script_serves_and_calls(example, say, capsys, tmp_path):
    sound = soxr.resample(say(HELLO, pause=0.1)[0], RATE, 44_100)
    soundfile.write(tmp_path / "hello.wav", np.stack([sound, sound], axis=1), 44_100)
    command = [sys.executable, EXAMPLE, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            port = server.stdout.readline().strip().rpartition(":")[2]
            example.main(["--port", port, "--call", str(tmp_path / "hello.wav")])
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=PATIENCE)[1], server.returncode) == ("", 0)
        finally:
            server.kill()
    span, _, dots = capsys.readouterr().out.splitlines()[-1].rpartition(" ")
    np.testing.assert_allclose([*json.loads(span).values()], (0.1, 0.63), atol=0.25)
    assert dots.startswith("...")


def test_what_cannot_be_used_is_named(example, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("neither a sound nor a model")
    for option in ("--call", "--model"):
        for path in (notes, tmp_path / "absent"):
            with pytest.raises(SystemExit, match=path.name):
                example.main(["--port", "0", option, str(path)])
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="in use"):
        example.main(["--port", str(taken.getsockname()[1])])
