"""Prints the spans of a WAV file in which someone speaks, as Silero's VAD model hears it.

    pip install ".[onnx]" soundfile soxr
    pip install --no-deps silero-vad        only its model file is used, so PyTorch is not needed
    python docs/examples/voice_activity.py meeting.wav

The file is fed in chunks of 10 ms, as a microphone would deliver it. It may have any rate, sample
width and number of channels.
"""

import argparse
import importlib.util
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr

import dflow as df

RATE = 16_000
HOP = 512  # the model judges so many samples at a time,
CONTEXT = 64  # and is also shown so many from before them

STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35  # probabilities of speech
SHORTEST_SPEECH, SHORTEST_PAUSE = 0.25, 0.3  # seconds


def chunks(sound):
    """The sound as mono float32 at 16 kHz. The resampler gives chunks of uneven sizes."""
    resampler = soxr.ResampleStream(sound.samplerate, RATE, 1)
    yield np.zeros(CONTEXT, np.float32)
    while len(block := sound.read(max(1, sound.samplerate // 100), "float32", always_2d=True)):
        yield resampler.resample_chunk(np.nan_to_num(block).clip(-1, 1).mean(axis=1))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


@df.pyflow
class Silero:
    """The model is recurrent, so the node keeps its state from one window to the next."""

    def __init__(self, path):
        self.model = df.model(path, threads=1)
        self.state = np.zeros((2, 1, 128), np.float32)

    @df.method()
    def probability(self, window):
        speech, self.state = self.model(input=window[None], state=self.state, sr=np.array(RATE))
        return speech.item()


def spans(probabilities):
    """(start, end) in seconds, each as soon as the pause after it is long enough."""
    start = end = None
    for number, probability in enumerate(probabilities):
        now, later = number * HOP / RATE, (number + 1) * HOP / RATE
        if probability >= (STARTS_ABOVE if start is None else ENDS_BELOW):
            start, end = now if start is None else start, later
        elif start is not None and later - end >= SHORTEST_PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def installed_model():
    package = importlib.util.find_spec("silero_vad")  # importing it would need PyTorch
    if package is None:
        sys.exit("the model is missing: pip install --no-deps silero-vad, or give --model")
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wav", type=Path)
    parser.add_argument("--model", type=Path, help="silero_vad.onnx, if not the installed one")
    options = parser.parse_args(arguments)

    windows = df.window(df.FlowData(), CONTEXT + HOP, HOP, tail="pad")
    speech = Silero.fnode(options.model or installed_model()).probability(windows)
    try:
        with (
            options.wav.open("rb") as file,
            soundfile.SoundFile(file.fileno(), closefd=False) as sound,  # it may be a pipe
            df.FlowGraph([speech]) as graph,
        ):
            is_silent = True
            for start, end in spans(graph.map(chunks(sound))):
                if end - start >= SHORTEST_SPEECH:
                    is_silent = False
                    print(f"{start:.2f} to {min(end, sound.frames / sound.samplerate):.2f} s")
            if is_silent:
                print("no speech")
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {options.wav} as sound: {error.error_string} Save it as a WAV file.")
    except (OSError, df.GraphError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
