"""Finds the paragraphs that are closest in meaning to a query.

    python docs/examples/semantic_search.py                        search dflow's own docs
    python docs/examples/semantic_search.py notes/ a.txt -q "rent"   search files and folders
    python docs/examples/semantic_search.py --model DIR            use a model on this machine

Needs dflow's onnx and progress extras and tokenizers, and huggingface_hub to download the
model (90 MB, once). A paragraph is judged by its first 256 tokens.
"""

import argparse
import itertools
import json
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dflow as df

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
MAX_FILE_BYTES = 64 << 20


def text_encoder(tokenizer_file):
    """A function from a text to its tokens, with no padding."""
    from tokenizers import Tokenizer

    settings = json.loads(Path(tokenizer_file).read_bytes())
    limit = {
        "max_length": MAX_TOKENS,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": limit}))
    return (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode  # 1.x, 0.x


def embedder(model_file, tokenizer_file, replicas=1):
    """A graph from a text to its unit vector. More `replicas` trade latency for throughput."""
    encode = text_encoder(tokenizer_file)

    @df.pyflow(num_returns=3)
    def tokenize(text):
        ids = np.array(encode(text).ids, np.int64)
        return ids, np.ones_like(ids), np.zeros_like(ids)

    @df.pyflow
    def mean_pool(hidden):
        vector = hidden.mean(axis=0)
        return vector / np.linalg.norm(vector)

    # Each node sees one text. The model alone gets padded batches of texts of similar length.
    batch = df.DynamicBatch(32, pad=0, trim=True, sort_window=2048)
    encoder = df.model(model_file, name="encoder", batch=batch, replicas=replicas)
    return df.FlowGraph([mean_pool(encoder(*tokenize(df.FlowData())))])


def model_files(model):
    """The model and its tokenizer, from a folder or else from the model hub."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        places = [folder / "onnx" / "model.onnx", folder / "model.onnx"]
        found = next((place for place in places if place.is_file()), None)
        if found is None or not (folder / "tokenizer.json").is_file():
            raise SystemExit(
                f"{folder} must hold tokenizer.json, and onnx/model.onnx or model.onnx"
            )
        return found, folder / "tokenizer.json"
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(model, "onnx/model.onnx"), hf_hub_download(model, "tokenizer.json")
    except Exception as error:
        raise SystemExit(
            f"{model} is not a folder, and could not be downloaded: {error}\n"
            "Give --model a folder with tokenizer.json and onnx/model.onnx."
        ) from None


class Paragraph(NamedTuple):
    path: Path
    line: int
    text: str


def read_text(path):
    """Raises OSError, or ValueError with the reason, for a file that is not readable text."""
    if path.exists() and not path.is_file():
        raise ValueError("it is not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    if encoding not in ("utf-16", "utf-32") and b"\0" in data:
        raise ValueError("it is binary, or UTF-16 with no byte order mark; save it as UTF-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        name = encoding.removesuffix("-sig").upper()
        raise ValueError(f"it is not {name} text (byte {error.start}); save it as UTF-8") from None


def paragraphs_of(path):
    lines = enumerate(read_text(path).replace("\r\r\n", "\n").splitlines(), 1)
    for has_text, group in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        if has_text:
            numbers, texts = zip(*group, strict=True)
            yield Paragraph(path, numbers[0], " ".join(" ".join(texts).split()))


def files_in(path):
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if not file.is_dir() and not any(p.startswith(".") for p in file.relative_to(path).parts)
    ]


def printable(text):
    """Control characters in a file must not reach the terminal."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(text))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path, help="text files, or folders of them")
    parser.add_argument("-q", "--query", default="What happens when a node raises an exception?")
    parser.add_argument("-n", "--top", type=int, default=3, help="how many matches to print")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the model hub")
    options = parser.parse_intermixed_args()
    if options.top < 1 or not options.query.strip():
        parser.error("--top must be 1 or more, and --query must have some text")
    sys.stdout.reconfigure(errors="backslashreplace")

    files = [file for path in options.paths for file in files_in(path)]
    paragraphs = []
    for file in dict.fromkeys(
        files if options.paths else sorted(Path(__file__).parents[1].glob("*.md"))
    ):
        try:
            paragraphs += paragraphs_of(file)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            print(f"skipping {printable(file)}: {reason}", file=sys.stderr)
    if not paragraphs:
        raise SystemExit("there is no text to search")

    try:
        with embedder(*model_files(options.model)) as embed:
            vectors = np.array(list(embed.map([p.text for p in paragraphs], progress=True)))
            scores = vectors @ embed(options.query)
    except (df.DfException, ImportError, ValueError) as error:
        raise SystemExit(str(error)) from None

    print(f"Closest to {options.query!r}, of {len(paragraphs)} paragraphs:")
    for index in np.argsort(-scores, kind="stable")[: options.top]:
        path, line, text = paragraphs[index]
        print(f"\n{scores[index]:.3f}  {printable(path)}:{line}")
        print(textwrap.indent(textwrap.fill(printable(text), 92, max_lines=4), "       "))


if __name__ == "__main__":
    main()
