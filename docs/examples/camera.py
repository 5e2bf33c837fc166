"""Draws every frame with the newest result of a model that is too slow to see them all.

    pip install . opencv-python
    python docs/examples/camera.py 0 --show                    the first camera
    python docs/examples/camera.py street.mp4 --save marked.avi
    python docs/examples/camera.py pictures/ --save marked/

The stand-in model finds strongly coloured things, and takes as long as --model-ms says. Put your
own in `detect`. Files are played at their frame rate, as a camera would deliver them.
"""

import argparse
import contextlib
import re
import sys
import time
from pathlib import Path

import cv2
import numpy as np

import dflow as df

GREEN = 0, 255, 0
CODECS = {".avi": "MJPG", ".mp4": "mp4v"}


@df.pyflow(depth=1, on_full="drop_oldest")  # when it is free, it gets the newest frame
def detect(frame, seconds):
    """The number of the frame, and a box around each coloured thing in it."""
    time.sleep(seconds)
    coloured = cv2.inRange(cv2.cvtColor(frame, cv2.COLOR_BGR2HSV), (0, 150, 80), (180, 255, 255))
    outlines, _ = cv2.findContours(coloured, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    large = [each for each in outlines if cv2.contourArea(each) > coloured.size / 1000]
    return df.current_info().transaction_id, [cv2.boundingRect(each) for each in large]


@df.pyflow
def draw(frame, result):
    picture = frame.copy()  # `detect` shares the frame, so it arrives read-only
    if result is not None:
        number, boxes = result
        for box in boxes:
            cv2.rectangle(picture, box, GREEN, 2)
        age = df.current_info().transaction_id - number
        cv2.putText(picture, f"{age} frames old", (4, 14), cv2.FONT_HERSHEY_PLAIN, 1, GREEN)
    return picture


def read_pictures(folder):
    def by_number(path):  # frame2 comes before frame10
        return [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", path.name.lower())]

    for path in sorted(folder.iterdir(), key=by_number):
        if path.is_file() and not path.name.startswith("."):
            data = np.memmap(path, mode="r") if 0 < path.stat().st_size < 2**31 else None
            frame = None if data is None else cv2.imdecode(data, cv2.IMREAD_COLOR)
            if frame is None:
                print(f"leaving out {path}, which OpenCV cannot read as a picture", file=sys.stderr)
            else:
                yield frame


def read_video(capture):
    try:
        while (frame := capture.read()[1]) is not None:
            yield frame
    finally:
        capture.release()


def paced(frames, rate):
    start = time.monotonic()
    for number, frame in enumerate(frames):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        yield frame


def open_source(source, rate):
    """The frames, as they come, and how many come in a second."""
    path = Path(source)
    if path.is_dir():
        return paced(read_pictures(path), rate or 30), rate or 30
    is_camera = source.isdecimal() and not path.exists()
    if not (is_camera or path.exists()):
        sys.exit(f"there is no {source}; give a video, a folder of pictures or a camera number")
    capture = cv2.VideoCapture(int(source) if is_camera else str(path.resolve()))
    if not capture.isOpened():
        sys.exit(f"cannot open {source} as a {'camera' if is_camera else 'video'}")
    rate = rate or max(0, capture.get(cv2.CAP_PROP_FPS)) or 30
    return read_video(capture) if is_camera else paced(read_video(capture), rate), rate


def saved(pictures, target, rate):
    """Passes the pictures on, and writes them to a video or a folder."""
    codec, video = CODECS.get(target.suffix.lower()), None
    try:
        (target.parent if codec else target).mkdir(parents=True, exist_ok=True)
        for number, picture in enumerate(pictures, 1):
            if codec is None:
                (target / f"{number:06}.png").write_bytes(cv2.imencode(".png", picture)[1])
            else:
                if video is None:
                    size = picture.shape[1::-1]
                    video = cv2.VideoWriter(str(target), cv2.VideoWriter.fourcc(*codec), rate, size)
                if not video.isOpened():
                    sys.exit(f"cannot write the video {target}; save to a folder instead")
                video.write(cv2.resize(picture, size))
            yield picture
    except OSError as error:
        sys.exit(str(error))
    finally:
        if video is not None:
            video.release()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a video file, a folder of pictures or a camera's number")
    parser.add_argument("--save", type=Path, help="an .avi or .mp4 file, or a folder")
    parser.add_argument("--show", action="store_true", help="in a window, until a key is pressed")
    parser.add_argument("--fps", type=float, default=0, help="default: the video's own, or 30")
    parser.add_argument("--model-ms", type=float, default=100, help="default: 100")
    options = parser.parse_args(arguments)
    if not (0 <= options.fps <= 1000 and 0 <= options.model_ms <= 60_000):
        parser.error("--fps must be from 0 to 1000, and --model-ms from 0 to 60000")
    if options.save and options.save.resolve() == Path(options.source).resolve():
        parser.error("--save would overwrite the source")
    is_folder = options.save and (options.save.is_dir() or not options.save.suffix)
    if options.save and not is_folder and options.save.suffix.lower() not in CODECS:
        parser.error("--save takes an .avi or .mp4 file, or a folder")
    if options.show and re.search(r"GUI:\s+NONE", cv2.getBuildInformation()):
        parser.error("this OpenCV has no windows; install opencv-python, or use --save")
    frames, rate = open_source(options.source, options.fps)

    frame = df.FlowData()
    newest = df.latest(detect(frame, options.model_ms / 1000))
    with df.FlowGraph([draw(frame, newest)]) as graph, contextlib.suppress(KeyboardInterrupt):
        pictures = map(graph, frames)  # each call returns without waiting for `detect`
        for picture in saved(pictures, options.save, rate) if options.save else pictures:
            if options.show:
                cv2.imshow("dflow", picture)
                if cv2.waitKey(1) >= 0:
                    break

    stats = graph.stats()
    if not stats.fed:
        sys.exit(f"{options.source} has no frames")
    model = stats.nodes["detect"]
    print(f"drew {stats.delivered} frames; the model saw {model.calls} and missed {model.dropped}")


if __name__ == "__main__":
    main()
