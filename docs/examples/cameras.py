"""Follows the faces in several videos or cameras at once, with one detector for them all.

    pip install ".[onnx]" opencv-python
    python docs/examples/cameras.py --model centerface_bnmerged.onnx door.mp4 hall.mp4 0
    python docs/examples/cameras.py --model centerface_bnmerged.onnx -

The model is CenterFace (7 MB, MIT licence), from models/onnx in github.com/Star-Clouds/CenterFace.
With `-`, each line that you type adds a source while the others run. Files are played at their
frame rate, as a camera would deliver them, and each source becomes a video in the folder --save.
"""

import argparse
import contextlib
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx

import dflow as df

WIDTH, HEIGHT = 320, 192  # of what the model sees; multiples of 32
STRIDE = 4  # pixels for each cell of its outputs
BATCH = 4
GREEN = 0, 255, 0


def watch(cameras, model):
    """Returns when every camera has left. They may take their time to come."""
    # A camera that is ahead of the detector loses its own oldest frame, and nobody else's.
    detect = df.model(model, batch=df.DynamicBatch(BATCH), depth=1, on_full="drop_oldest")
    frame = df.FlowData()
    boxes = df.pyflow(find_boxes)(frame, *detect(df.pyflow(shrink)(frame)))
    faces = df.pyflow(Tracker).fnode().options(per_stream=True)(boxes)

    def follow(camera):
        with camera, graph.stream(camera.frames(), name=camera.name) as stream:
            for marked in stream:
                camera.save(marked)

    with ThreadPoolExecutor(1000) as pool, df.FlowGraph([df.pyflow(draw)(frame, faces)]) as graph:
        graph.start()
        list(pool.map(follow, cameras))


class Frame(NamedTuple):
    number: int
    pixels: np.ndarray
    faces: dict | None = None  # each one's box by its number, once they are drawn


def load_model(path):
    """CenterFace without its landmarks. Its file fixes the shapes, but no layer depends on them."""
    model = onnx.load_from_string(Path(path).read_bytes())
    weights = {each.name for each in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in weights]
    shapes = [port.type.tensor_type.shape.dim for port in (*inputs, *model.graph.output)]
    if [len(shape) == 4 and shape[1].dim_value for shape in shapes] != [3, 1, 2, 2, 10]:
        raise ValueError("its inputs and outputs are those of another model")
    for number, (batch, _, height, width) in enumerate(shapes):
        cell = STRIDE if number else 1
        batch.dim_param, height.dim_value, width.dim_value = "batch", HEIGHT // cell, WIDTH // cell
    del model.graph.input[:], model.graph.output[3]
    model.graph.input.extend(inputs)  # it lists its weights too, which keeps them from being fused
    return model.SerializeToString()


def zoom(frame):
    return min(HEIGHT / frame.pixels.shape[0], WIDTH / frame.pixels.shape[1])


def shrink(frame):
    """The model's input: planes of red, green and blue, padded at the right or the bottom."""
    small = cv2.warpAffine(frame.pixels, np.eye(2, 3) * zoom(frame), (WIDTH, HEIGHT))
    return cv2.dnn.blobFromImage(small, swapRB=True)[0]


def find_boxes(frame, heat, sizes, offsets):
    """(left, top, width, height) of each face. A peak of the heat map marks its centre."""
    peaks = np.nonzero((heat[0] > 0.5) & (heat[0] == cv2.dilate(heat[0], np.ones((5, 5)))))
    height, width = np.exp(sizes[:, peaks[0], peaks[1]])
    y, x = peaks + offsets[:, peaks[0], peaks[1]] + 0.5
    return np.stack([x - width / 2, y - height / 2, width, height], 1) * STRIDE / zoom(frame)


def overlap(a, b):
    """The intersection of two boxes over their union."""
    both = (np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return both / (a[2:].prod() + b[2:].prod() - both)


class Tracker:
    """Numbers one camera's faces. A box takes the number of the recent one it overlaps most."""

    MEMORY = 15  # updates for which a face may be hidden

    def __init__(self):
        self.numbers, self.now = itertools.count(1), 0
        self.known = {}  # by number, the last box and when it was seen

    def __call__(self, boxes):
        self.now += 1
        self.known = {n: old for n, old in self.known.items() if self.now - old[1] <= self.MEMORY}
        faces = {}
        for box in boxes:
            free = [(overlap(box, old), n) for n, (old, _) in self.known.items() if n not in faces]
            share, number = max(free, default=(0, None))
            faces[number if share > 0.1 else next(self.numbers)] = box
        self.known |= {number: (box, self.now) for number, box in faces.items()}
        return faces


def draw(frame, faces):
    pixels = frame.pixels.copy()
    for number, box in faces.items():
        left, top, width, height = map(round, box)
        cv2.rectangle(pixels, (left, top, width, height), GREEN, 2)
        cv2.putText(pixels, str(number), (left + 4, top + 16), cv2.FONT_HERSHEY_PLAIN, 1, GREEN)
    return Frame(frame.number, pixels, faces)


class Camera:
    """A source and the video made of it. Leaving `with` reports how it went, failures too."""

    def __init__(self, name, target):
        self.name, self.target = name, target
        self.video, self.written, self.seen, self.faces = None, 0, 0, set()
        self.failed = False

    def frames(self):
        is_file = Path(self.name).exists()
        if not (is_file or self.name.isdecimal()):
            raise OSError("there is no such file; give a video or a camera's number")
        capture = cv2.VideoCapture(str(Path(self.name).resolve()) if is_file else int(self.name))
        try:
            if not capture.isOpened():
                raise OSError(f"OpenCV cannot open it as a {'video' if is_file else 'camera'}")
            self.rate = max(0, capture.get(cv2.CAP_PROP_FPS)) or 30
            number, start = 0, time.monotonic()
            while (pixels := capture.read()[1]) is not None:
                if is_file:
                    time.sleep(max(0, start + number / self.rate - time.monotonic()))
                yield Frame(number, pixels)
                number += 1
            if not (is_file and number):
                raise OSError(f"it stopped after {number} frames")
        finally:
            capture.release()

    def save(self, frame):
        if self.video is None:
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), frame.pixels.shape[1::-1]
            self.video = cv2.VideoWriter(str(self.target), codec, self.rate, size)
            if not self.video.isOpened():
                raise OSError(f"cannot write {self.target}")
        while self.written <= frame.number:  # it also stands in for those that were dropped
            self.video.write(frame.pixels)
            self.written += 1
        self.seen += 1
        self.faces.update(frame.faces)

    def __enter__(self):
        print(f"{self.name} joined\n", end="", flush=True)  # in one piece, as others print too

    def __exit__(self, kind, error, traceback):
        if self.video is not None:
            self.video.release()
        self.failed = not isinstance(error, df.GraphClosed | None)  # Ctrl-C closes the graph
        counts = f"{len(self.faces)} face(s) in {self.seen} of {self.written} frames"
        news = f"failed: {error}" if self.failed else f"left: {counts}, saved as {self.target}"
        print(f"{self.name} {news}\n", end="", flush=True)
        return isinstance(error, Exception)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+", help="videos, cameras' numbers, or - to type more")
    parser.add_argument("--model", type=Path, required=True, help="centerface_bnmerged.onnx")
    parser.add_argument("--save", type=Path, default="marked", help="a folder; default: marked")
    options = parser.parse_args(arguments)
    try:
        model = load_model(options.model)
    except Exception as error:  # protobuf has kinds of its own
        sys.exit(f"cannot use {options.model} as CenterFace: {error}")
    try:
        options.save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"--save takes a folder: {error}")

    names = [name for name in options.sources if name != "-"]
    typed = filter(None, map(str.strip, sys.stdin)) if "-" in options.sources else []
    joined = []

    def cameras():
        for number, name in enumerate(itertools.chain(names, typed), 1):
            joined.append(Camera(name, options.save / f"{number}-{Path(name).stem}.mp4"))
            yield joined[-1]

    with contextlib.suppress(KeyboardInterrupt):
        watch(cameras(), model)
    return int(any(camera.failed for camera in joined))


if __name__ == "__main__":
    sys.exit(main())
