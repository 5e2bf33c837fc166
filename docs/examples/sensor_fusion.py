"""Follows a target with a shaking camera and its gyroscope, records the run, and replays it.

    pip install '.[record]'
    python docs/examples/sensor_fusion.py run.mcap
    dflow decode run.mcap
    dflow replay docs/examples/sensor_fusion.py:build run.mcap

Video comes at 30 Hz and the gyroscope at 200 Hz, both with jitter. Each frame is searched only in a
small region: where the target last was, moved by what the gyroscope has measured since. Both
sensors are simulated. Put your own in `camera` and `gyroscope`; times are in microseconds.
"""

import argparse
import sys
import time

import numpy as np

import dflow as df

HEIGHT, WIDTH = 240, 320
REACH = 12  # pixels from the middle of the region to its edge
SWING = np.array([50.0, 110.0])  # of the camera, in pixels
TURNS = np.array([5.0, 7.0])  # and in radians a second


def target_at(seconds):
    """Where it is in the picture. It drifts, and the camera swings by up to 26 pixels a frame."""
    return np.array([HEIGHT, WIDTH]) / 2 + 20 * np.sin(seconds) + SWING * np.sin(TURNS * seconds)


def sensor(rate, read, start, seconds):
    """Gives `read(seconds)` at the pace of a real device, each with its time."""
    jitter = np.random.default_rng(rate)
    for number in range(round(seconds * rate)):
        now = (number + jitter.uniform(0, 0.3)) / rate
        time.sleep(max(0, start + now - time.monotonic()))
        yield df.FlowMsg(read(now), df.FlowInfo(start_time=round(now * 1e6)))


def camera(seconds):
    frame = np.zeros((HEIGHT, WIDTH), np.uint8)
    row, column = target_at(seconds).round().astype(int)
    frame[row - 2 : row + 3, column - 2 : column + 3] = 255
    return frame


def gyroscope(seconds):
    """How fast the picture moves, in pixels a second."""
    return SWING * TURNS * np.cos(TURNS * seconds)


@df.pyflow
def steer(frame, last, turns):
    """The region in which to look, and its corner. `turns` are the samples since the last frame."""
    if last is None:
        return frame, np.zeros(2, int)
    middle = (last + sum(turns) / 200).round().astype(int)
    top, left = corner = np.clip(middle - REACH, 0, None)
    return frame[top : top + 2 * REACH, left : left + 2 * REACH], corner


@df.pyflow
def locate(steered):
    region, corner = steered
    bright = np.argwhere(region)
    return corner + bright.mean(axis=0) if len(bright) else None  # None searches the next in full


@df.pyflow
def report(position, turn):
    """The target's row and column, and how fast the camera was turning."""
    return df.SKIP if position is None else np.append(position, np.hypot(*turn))


def build():
    frames, gyro = df.FlowData(), df.FlowData()
    last = df.previous(None)
    position = locate(steer(frames, last, df.during(gyro, max_wait=0.5)))
    last.connect(position)
    return df.FlowGraph([report(position, df.nearest(gyro, 5000, max_wait=0.5))])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="the recording to write, such as run.mcap")
    parser.add_argument("--seconds", type=float, default=3, help="default: 3")
    options = parser.parse_args(arguments)
    if not 0.1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 0.1 to 3600")

    with build() as graph:
        start = time.monotonic()
        video = sensor(30, camera, start, options.seconds)
        samples = sensor(200, gyroscope, start, options.seconds)
        try:
            stream = graph.stream(video, samples, record=options.file)
            live = list(stream)
        except OSError as error:
            sys.exit(str(error))
        print(f"found the target in {len(live)} of {stream.stats().fed} frames")
        if not np.array_equal(list(graph.replay(options.file)), live):
            sys.exit("the replay differs")
        print(f"the replay of {options.file} gives the same results")


if __name__ == "__main__":
    main()
