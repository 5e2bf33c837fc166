"""docs/examples/camera.py, on a red square that moves one pixel in each frame."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

cv2 = pytest.importorskip("cv2")

EXAMPLE = Path(__file__).parents[2] / "docs/examples/camera.py"
FRAMES = 60


def frame(number):
    picture = np.full((96, 128, 3), 90, np.uint8)
    picture[50:70, 10 + number : 30 + number] = 0, 0, 255
    return picture


def run(*arguments):
    runpy.run_path(str(EXAMPLE))["main"](list(map(str, arguments)))


def left_edge(picture, colour):
    return min(np.flatnonzero((picture[40:] == colour).all(axis=2).any(axis=0)), default=None)


def counts(text):
    return map(int, re.findall(r"\d+", text))


def test_every_picture_is_drawn_in_order_with_a_result_that_keeps_up(tmp_path, capsys):
    for number in range(FRAMES):
        cv2.imwrite(str(tmp_path / f"frame {number}.png"), frame(number))
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "broken.jpg").write_bytes(b"")
    run(tmp_path, "--save", tmp_path / "out", "--fps", 100, "--model-ms", 50)
    output = capsys.readouterr()
    drawn, seen, missed = counts(output.out)
    assert (drawn, "broken.jpg" in output.err) == (FRAMES, True)
    assert seen + missed in (FRAMES - 1, FRAMES)  # one may still be waiting at the end
    assert seen >= 2
    assert missed > 0
    pictures = [cv2.imread(str(path)) for path in sorted((tmp_path / "out").iterdir())]
    for number, picture in enumerate(pictures):
        is_box = (picture[40:] == (0, 255, 0)).all(axis=2)
        assert (is_box | (picture == frame(number))[40:].all(axis=2)).all()
    boxes = [left_edge(picture, (0, 255, 0)) for picture in pictures]
    found = [edge for edge in boxes if edge is not None]
    assert boxes[len(boxes) - len(found) :] == sorted(found)
    assert found[-1] - found[0] >= len(set(found))  # it has passed over frames


def test_the_script_turns_a_video_into_a_video_of_the_same_length(tmp_path):
    source, target = str(tmp_path / "in.avi"), str(tmp_path / "out.mp4")
    video = cv2.VideoWriter(source, cv2.VideoWriter.fourcc(*"MJPG"), 240, (128, 96))
    for number in range(FRAMES):
        video.write(frame(number))
    video.release()
    text = subprocess.check_output([sys.executable, EXAMPLE, source, "--save", target], text=True)
    assert next(counts(text)) == cv2.VideoCapture(target).get(cv2.CAP_PROP_FRAME_COUNT) == FRAMES


def test_a_number_opens_that_camera(monkeypatch, capsys):
    class Camera:
        def __init__(self, number):
            self.frames = [frame(0)] * number

        def read(self):
            return (True, self.frames.pop()) if self.frames else (False, None)

        isOpened = release = get = lambda *_: 1

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    run(3)
    assert "drew 3 frames" in capsys.readouterr().out


def test_a_source_without_frames_is_named(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    for source in (tmp_path, tmp_path / "absent.mp4", tmp_path / "notes.mp4"):
        with pytest.raises(SystemExit, match=re.escape(source.name)):
            run(source)


def test_pictures_of_every_common_form_are_frames(tmp_path, capsys):
    picture = frame(0)
    forms = {
        "größe.JPG": (".jpg", picture),
        "saved.jfif": (".jpg", picture),
        "misnamed.jpg": (".png", picture),
        "deep.png": (".png", picture.astype(np.uint16) * 257),
        "grey.pgm": (".pgm", picture[..., 0]),
        "alpha.png": (".png", np.dstack([picture, picture[..., 2]])),
        "small.bmp": (".bmp", picture[:1, :33]),
    }
    for name, (kind, pixels) in forms.items():
        (tmp_path / name).write_bytes(cv2.imencode(kind, pixels)[1])
    (tmp_path / "._alpha.png").write_bytes(b"a Finder's note")
    (tmp_path / "folder.png").mkdir()
    run(tmp_path, "--save", tmp_path / "out" / "all.avi", "--fps", 200, "--model-ms", 0)
    output = capsys.readouterr()
    assert (next(counts(output.out)), output.err) == (len(forms), "")


def test_a_target_that_cannot_be_written_is_named(tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "1.png"), frame(0))
    (tmp_path / "taken").write_text("a file")
    with pytest.raises(SystemExit, match="taken"):
        run(tmp_path, "--save", tmp_path / "taken")
    with pytest.raises(SystemExit):
        run(tmp_path, "--save", tmp_path / "out.mkv")
    assert "--save takes" in capsys.readouterr().err
