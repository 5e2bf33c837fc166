"""The server of docs/examples/voice_server.py without dflow, and with threads in place of tasks.

The model, the cutter and the reply are the example's own.
"""

import contextlib
import json
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from bench._samples import plain_session
from dflow import SKIP
from docs.examples.voice_server import (
    BATCH,
    CONTEXT,
    HOP,
    HOST,
    LEAD_IN,
    LEAD_OUT,
    PIECE,
    RATE,
    Cutter,
    compose,
    samples,
    what_is_wrong,
)


@contextlib.contextmanager
def voice_server(model, port):
    session, requests = plain_session(model, threads=1), queue.SimpleQueue()

    def judge():  # a caller waits for each answer, so all have their turn and no state is stale
        for first in iter(requests.get, None):
            batch = [first]
            while len(batch) < BATCH and not requests.empty():
                batch.append(requests.get())
            sounds, states, futures = zip(*batch, strict=True)
            try:
                feed = {"input": np.array(sounds), "state": np.stack(states, 1)}
                speech, state = session.run(None, feed | {"sr": np.array(RATE)})
                for row, future in enumerate(futures):
                    future.set_result((speech[row], state[:, row]))
            except Exception as error:
                for future in futures:
                    future.set_exception(error)

    def hear(socket):
        held, state, cutter = LEAD_IN[:0], np.zeros((2, 128), np.float32), Cutter()
        for sound in microphone(socket):
            held = np.concatenate((held, sound))
            while len(held) >= CONTEXT + HOP:
                window, held = held[: CONTEXT + HOP], held[HOP:]
                requests.put((window, state, future := Future()))
                probability, state = future.result()
                if (news := cutter(window, probability)) is not SKIP:
                    yield news

    def answer(socket):
        interrupted = threading.Event()
        with contextlib.suppress(ConnectionClosed), ThreadPoolExecutor(1) as mouth:
            reply = mouth.submit(int)
            for span, utterance in hear(socket):
                interrupted.set()
                reply.result()  # so that no piece of it follows the news
                interrupted.clear()
                socket.send(json.dumps(span))
                if utterance is not None:
                    reply = mouth.submit(play, socket, utterance, interrupted)
            reply.result()

    with ThreadPoolExecutor(2) as pool:
        pool.submit(judge)
        try:
            with serve(answer, HOST, port, compression=None) as server:
                pool.submit(server.serve_forever)
                yield server
        finally:
            requests.put(None)


def microphone(socket):
    yield LEAD_IN
    while (message := socket.recv()) != "end":
        if complaint := what_is_wrong(message):
            socket.close(1003, complaint)
        else:
            yield samples(message)
    yield LEAD_OUT


def play(socket, utterance, interrupted):
    for piece in compose(utterance):
        socket.send(piece)
        if interrupted.wait(PIECE * 0.9):
            return
