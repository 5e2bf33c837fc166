"""docs/examples/voice_activity.py, with the real model on synthesised speech."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

EXAMPLE = Path(__file__).parents[2] / "docs/examples/voice_activity.py"
RATE = 22_050
SENTENCES = "The ferry leaves at seven", "Please close the window behind you"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Two sentences between pauses, the first pause with a beep; and when each is spoken."""
    if shutil.which("espeak-ng") is None and not os.environ.get("CI"):
        pytest.skip("espeak-ng is not installed")
    path = tmp_path_factory.mktemp("speech") / "sentence.wav"
    pause = np.zeros(RATE)
    parts, spans = [0.3 * np.sin(np.arange(RATE // 2) * 0.3), pause], []
    for sentence in SENTENCES:
        plain = {**os.environ, "LD_PRELOAD": ""}  # it hangs under AddressSanitizer
        subprocess.run(["espeak-ng", "-w", path, sentence], check=True, env=plain)
        samples, rate = soundfile.read(path)
        loud = np.flatnonzero(abs(samples) > 0.01)
        samples = soxr.resample(samples[loud[0] : loud[-1]], rate, RATE)
        start = sum(map(len, parts)) / RATE
        spans.append((start, start + len(samples) / RATE))
        parts += [0.8 * samples, pause]
    return np.concatenate(parts), spans


@pytest.fixture
def run(capsys):
    def run(*arguments):
        runpy.run_path(str(EXAMPLE))["main"](list(map(str, arguments)))
        return capsys.readouterr().out

    return run


def assert_spans(text, expected):
    spans = [[float(word) for word in line.split()[::2]] for line in text.splitlines()]
    np.testing.assert_allclose(spans, expected, atol=0.25)


def test_the_script_prints_the_spoken_spans(recording, tmp_path):
    soundfile.write(tmp_path / "a.wav", recording[0], RATE)
    command = [sys.executable, EXAMPLE, tmp_path / "a.wav"]
    assert_spans(subprocess.check_output(command, text=True), recording[1])


def test_it_reads_from_a_pipe(recording, tmp_path):
    soundfile.write(tmp_path / "a.wav", recording[0], RATE)
    command, sound = [sys.executable, EXAMPLE, "/dev/stdin"], (tmp_path / "a.wav").read_bytes()
    assert_spans(subprocess.check_output(command, input=sound).decode(), recording[1])


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "container"),
    [
        (8000, 1, "PCM_U8", "WAV"),
        (8000, 1, "ULAW", "WAV"),
        (16_000, 1, "PCM_16", "WAV"),
        (44_100, 2, "PCM_24", "WAV"),
        (48_000, 6, "PCM_32", "WAVEX"),
        (96_000, 2, "FLOAT", "WAVEX"),
        (11_025, 1, "DOUBLE", "RF64"),
    ],
)
def test_every_common_form_gives_the_same_spans(
    rate, channels, subtype, container, recording, run, tmp_path
):
    samples = np.tile(soxr.resample(recording[0], RATE, rate)[:, None], channels)
    soundfile.write(tmp_path / "größe 1.WAV", samples, rate, subtype, format=container)
    assert_spans(run(tmp_path / "größe 1.WAV"), recording[1])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1001],  # cut short
        lambda data: data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:],  # from a pipe
        lambda data: data[:36] + b"JUNK\x03\0\0\0abc\0" + data[36:],  # a chunk of odd size
    ],
)
def test_files_as_recorders_leave_them_read_like_clean_ones(spoil, recording, run, tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, recording[0], RATE)
    path.write_bytes(spoil(path.read_bytes()))
    assert_spans(run(path), recording[1])


@pytest.mark.parametrize("length", [0, 5, RATE])
def test_silence_is_said_to_be_silent(length, run, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(length), RATE)
    assert run(tmp_path / "a.wav").startswith("no speech")


@pytest.mark.parametrize("content", [None, b"", b"not a sound at all"])
def test_a_file_that_is_no_sound_is_named(content, run, tmp_path):
    if content is not None:
        (tmp_path / "notes.wav").write_bytes(content)
    with pytest.raises(SystemExit, match=r"notes\.wav"):
        run(tmp_path / "notes.wav")
