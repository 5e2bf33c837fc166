"""`watch` of docs/examples/cameras.py without dflow. All else is the example's own code."""

import contextlib
import queue
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import numpy as np

from bench._samples import plain_session
from docs.examples.cameras import BATCH, Tracker, draw, find_boxes, shrink


def watch(cameras, model):
    session = plain_session(model)
    waiting = {}  # each camera's newest frame and its future, in the order of their turns
    changed, stopped = threading.Condition(), threading.Event()

    def detect():
        while True:
            with changed:
                changed.wait_for(lambda: waiting or stopped.is_set())
                batch = [waiting.pop(camera) for camera in list(waiting)[:BATCH]]
            if not batch:
                return
            try:
                pictures = np.stack([shrink(frame) for frame, _ in batch])
                outputs = session.run(None, {session.get_inputs()[0].name: pictures})
                for row, (_, future) in enumerate(batch):
                    future.set_result([output[row] for output in outputs])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)

    def read(camera, results, left):
        try:
            for frame in camera.frames():
                with changed:
                    if left.is_set() or stopped.is_set():
                        return
                    if camera in waiting:
                        waiting[camera][1].cancel()
                    waiting[camera] = entry = frame, Future()
                    changed.notify()
                results.put(entry)
        finally:
            results.put(None)

    def follow(camera):
        tracker, results, left = Tracker(), queue.Queue(128), threading.Event()
        with camera:
            reading = pool.submit(read, camera, results, left)
            try:
                for frame, future in iter(results.get, None):
                    with contextlib.suppress(CancelledError):
                        camera.save(draw(frame, tracker(find_boxes(frame, *future.result()))))
            finally:
                left.set()
                while not results.empty():  # the reader may be waiting for room
                    results.get()
            reading.result()

    with ThreadPoolExecutor(2001) as pool:
        pool.submit(detect)
        try:
            list(pool.map(follow, cameras))
        finally:
            with changed:
                stopped.set()
                changed.notify()
