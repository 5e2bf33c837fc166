"""The example, with the real all-MiniLM-L6-v2 from the model hub."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from support.graphs import ROOT
from tokenizers import Tokenizer

EXAMPLE = ROOT / "docs" / "examples" / "semantic_search.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))

TEXT = "Größere Vögel fliegen nach Süden.\nSecond line.\n\n \n\nThe rent is due on Friday.\n"


@pytest.fixture(scope="module")
def files():
    return example.model_files(example.MODEL)


def test_the_vectors_match_onnx_runtime_one_at_a_time(files):
    words = EXAMPLE.read_text().split()
    texts = [" ".join(words[i : i + 1 + i * 7 % 40]) for i in range(70)] + ["", "猫 🐈"]
    tokenizer = Tokenizer.from_file(files[1])  # as stored: it pads to 128 tokens
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    session = onnxruntime.InferenceSession(files[0])
    with example.embedder(*files) as embed:
        vectors = list(embed.map(texts))
        assert embed.stats().nodes["encoder"].calls < len(texts) / 3
    for text, vector in zip(texts, vectors, strict=True):
        ids = np.array([np.trim_zeros(list(tokenizer.encode(text).ids), "b")])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        expected = session.run(None, feed)[0][0].mean(axis=0)
        assert vector @ expected / np.linalg.norm(expected) > 0.9999


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them_read_alike(tmp_path, encoding, newline):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (tmp_path / "a").write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert [paragraph[1:] for paragraph in example.paragraphs_of(tmp_path / "a")] == [
        (1, "Größere Vögel fliegen nach Süden. Second line."),
        (6, "The rent is due on Friday."),
    ]


@pytest.mark.parametrize("content", [b"\0\0\0 ", b"\0\1ab", b"a\0b\0", b"\xef\xbb\xbfa\0"])
def test_a_binary_file_is_not_taken_for_wide_text(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match="it is binary"):
        example.read_text(tmp_path / "a")


def test_it_searches_a_folder_with_a_local_model_and_names_what_it_skips(
    files, tmp_path, monkeypatch, capsys
):
    notes, model = tmp_path / "notes", tmp_path / "model"
    notes.mkdir(), model.mkdir()
    for file in map(Path, files):
        (model / file.name).symlink_to(file)
    (notes / "good.txt").write_text(TEXT + "\nWord " * 400 + "\n\n\x1b[2J", "utf-8")
    (notes / "old.txt").write_bytes(TEXT.encode("cp1252"))
    (notes / "photo.png").write_bytes(b"\x89PNG\0\0")
    arguments = [notes, tmp_path / "gone", "--model", model, "-q", "paying the landlord", "-n", 9]
    monkeypatch.setattr(sys, "argv", ["semantic_search.py", *map(str, arguments)])
    example.main()
    output, errors = capsys.readouterr()
    assert "good.txt:6" in output.splitlines()[2] and "\x1b" not in output
    assert "old.txt: it is not UTF-8" in errors and "photo.png: it is binary" in errors
    assert "gone: No such file" in errors and "4/4" in errors
