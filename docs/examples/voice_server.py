"""A WebSocket server that hears many callers with one Silero VAD, and lets each talk over it.

    pip install ".[onnx]" websockets soundfile soxr
    pip install --no-deps silero-vad        only its model file is used, so PyTorch is not needed
    python docs/examples/voice_server.py
    python docs/examples/voice_server.py --call meeting.wav        from any number of terminals

A caller sends sound as binary messages of any length (16 kHz, mono, 16-bit little-endian), and the
text "end" if it has no more. It is sent {"start": seconds} when it begins to speak, and
{"start": seconds, "end": seconds} after a pause. A reply follows as sound, until the caller speaks
again. The stand-in reply repeats the utterance; put recognition and synthesis in `compose`.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed, WebSocketException

import dflow as df

HOST = "127.0.0.1"
RATE = 16_000
HOP = 512  # the model judges so many samples at a time,
CONTEXT = 64  # and is also shown so many from before them
BATCH = 64

STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35  # probabilities of speech
PAUSE, LONGEST = 10, 1000  # in hops of 32 ms: what ends an utterance, and the most that it holds
PIECE = 0.1  # seconds of a reply in one message

LEAD_IN = np.zeros(CONTEXT, np.float32)
LEAD_OUT = np.zeros(RATE, np.float32)  # silence, which ends an utterance that is still open


@contextlib.asynccontextmanager
async def voice_server(model, port):
    vad = df.model(model, state={"state": "stateN"}, batch=df.DynamicBatch(BATCH), threads=1)
    windows = df.window(df.FlowData(), CONTEXT + HOP, HOP)
    cutter = df.pyflow(Cutter).fnode().options(per_stream=True)
    ears = df.FlowGraph([cutter(windows, vad(input=windows, sr=np.array(RATE)))])
    mouth = df.FlowGraph([df.pyflow(compose)(df.FlowData())])

    async def answer(socket):
        sound, speaker = microphone(socket), partial(play, socket)
        with contextlib.suppress(ConnectionClosed):
            async with ears.stream(sound) as heard, mouth.stream(on_result=speaker) as reply:
                async for span, utterance in heard:
                    reply.interrupt()
                    await socket.send(json.dumps(span))
                    if utterance is not None:
                        await reply.asend(utterance)

    async with ears, mouth, serve(answer, HOST, port, compression=None) as server:
        yield server


async def microphone(socket):
    yield LEAD_IN
    while (message := await socket.recv()) != "end":
        if complaint := what_is_wrong(message):
            await socket.close(1003, complaint)
        else:
            yield samples(message)
    yield LEAD_OUT


async def play(socket, piece):
    await socket.send(piece)
    await asyncio.sleep(PIECE * 0.9)  # only just ahead of the caller, since what is sent is said


def what_is_wrong(message):
    if isinstance(message, str) or len(message) % 2:
        return 'send whole 16-bit samples as binary messages, or the text "end"'


def samples(message):
    return np.frombuffer(message, "<i2") / np.float32(32768)


def as_bytes(sound):
    return (sound * 32768).clip(-32768, 32767).astype("<i2").tobytes()


class Cutter:
    """Gives (span, None) when its caller begins to speak, and (span, utterance) after a pause."""

    def __init__(self):
        self.held, self.hops, self.quiet = [], 0, 0

    def __call__(self, window, probability):
        self.hops += 1
        is_speech = probability.item() >= (ENDS_BELOW if self.held else STARTS_ABOVE)
        if not (is_speech or self.held):
            return df.SKIP
        self.held.append(window[CONTEXT:])
        self.quiet = 0 if is_speech else self.quiet + 1
        if len(self.held) == 1:
            self.start = (self.hops - 1) * HOP / RATE
            return {"start": self.start}, None
        if self.quiet < PAUSE and len(self.held) < LONGEST:
            return df.SKIP
        spoken, self.held = self.held[: len(self.held) - self.quiet], []
        end = (self.hops - self.quiet) * HOP / RATE
        return {"start": self.start, "end": end}, np.concatenate(spoken)


def compose(utterance):
    """The reply, piece by piece. An interruption closes the generator."""
    size = round(PIECE * RATE)
    for start in range(0, len(utterance), size):
        yield as_bytes(utterance[start : start + size])


async def call(port, sound):
    """Speaks 16 kHz sound to the server as a microphone would, and yields all that it answers."""

    async def speak():
        clock, size = asyncio.get_running_loop().time, RATE // 50
        began = clock()
        with contextlib.suppress(ConnectionClosed):  # the reader is told as well
            for start in range(0, len(sound), size):
                await asyncio.sleep(began + start / RATE - clock())
                await socket.send(as_bytes(sound[start : start + size]))
            await socket.send("end")

    async with connect(f"ws://{HOST}:{port}", proxy=None) as socket:
        speaking = asyncio.create_task(speak())
        try:
            async for message in socket:
                yield message
        finally:
            speaking.cancel()


async def run_caller(path, port):
    import soundfile
    import soxr

    try:
        with path.open("rb") as file:
            sound, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {path} as sound: {error.error_string} Save it as a WAV file.")
    async for message in call(port, soxr.resample(np.nan_to_num(sound).mean(axis=1), rate, RATE)):
        print("." if isinstance(message, bytes) else f"\n{message} ", end="", flush=True)
    print()


async def run_server(model, port):
    async with voice_server(model, port) as server:
        print(f"listening on ws://{HOST}:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


def installed_model():
    package = importlib.util.find_spec("silero_vad")  # importing it would need PyTorch
    if package is None:
        sys.exit("the model is missing: pip install --no-deps silero-vad, or give --model")
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8765, help="default: 8765; 0 for any free one")
    parser.add_argument("--model", type=Path, help="silero_vad.onnx, if not the installed one")
    parser.add_argument(
        "--call", type=Path, metavar="WAV", help="be a caller; a dot is 0.1 s of reply"
    )
    options = parser.parse_args(arguments)
    if not 0 <= options.port < 2**16:
        parser.error("--port must be from 0 to 65535")
    try:
        if options.call:
            asyncio.run(run_caller(options.call, options.port))
        else:
            asyncio.run(run_server(options.model or installed_model(), options.port))
    except KeyboardInterrupt:
        pass
    except (OSError, WebSocketException, df.GraphError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
