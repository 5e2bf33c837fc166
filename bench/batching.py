"""Models behind DynamicBatch, against hand-written loops on ONNX Runtime."""

import re
import runpy
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import dflow as df
from bench.harness import Absent, Side, compare, limit, optional, timed
from dflow.models import available_cpus, session_options

Sides = Iterator[tuple[Side, Side]]

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "semantic_search.py"
SENTENCES = 2000


def real_sentences() -> list[str]:
    """Prose from Python's language reference, in the order in which it is written."""
    found: dict[str, None] = {}
    for text in topics.values():
        for paragraph in text.split("\n\n"):
            for sentence in re.split(r"(?<=[.?!])\s+(?=[A-Z])", " ".join(paragraph.split())):
                if re.fullmatch(r"[A-Z][^|=+]{15,400}[.?!:]", sentence):
                    found[sentence] = None
    if len(found) < SENTENCES:
        raise Absent(f"this Python's documentation has only {len(found)} sentences")
    return list(found)[:SENTENCES]


def bare_session(model: Any) -> Any:
    """With the options that dflow gives the only model of a graph."""
    return optional("onnxruntime").InferenceSession(model, session_options(available_cpus()))


def search_example() -> tuple[dict[str, Any], Any, Any]:
    """The example's names, and the files of its model and its tokenizer."""
    optional("tokenizers")
    example = runpy.run_path(str(EXAMPLE))
    try:
        return example, *example["model_files"](example["MODEL"])
    except SystemExit as error:
        raise Absent("the model could not be downloaded") from error


def minilm(batch_size: int) -> Sides:
    example, model, tokenizer_file = search_example()
    sentences, session = real_sentences(), bare_session(model)
    encode: Callable[[str], Any] = example["text_encoder"](tokenizer_file)

    def by_hand() -> Any:
        tokens = [encode(sentence).ids for sentence in sentences]
        order = sorted(range(len(tokens)), key=lambda i: len(tokens[i]))
        vectors = np.empty((len(tokens), 384), np.float32)
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for row, i in enumerate(rows):
                ids[row, : len(tokens[i])] = tokens[i]
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            sums = (mask[:, None, :].astype(np.float32) @ session.run(None, feed)[0])[:, 0]
            vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors

    with example["embedder"](model, tokenizer_file) as embed:
        embed(sentences[0])
        yield (
            timed(lambda: list(embed.map(sentences)), per=SENTENCES),
            timed(by_hand, per=SENTENCES),
        )


MINILM = "MiniLM float32 on 2,000 real sentences, end to end"


@compare(MINILM, peer="sort all by length, batches of 32", speedup=0.9, rounds=5, warm_up=False)
def minilm_sorted() -> Sides:
    yield from minilm(32)


@compare(MINILM, peer="one at a time", rounds=3, warm_up=False)
def minilm_singly() -> Sides:
    yield from minilm(1)


@limit("CPU in the 100 ms after a run of MiniLM", at_most=1, unit="%")
def idle_model() -> float:
    example, model, tokenizer_file = search_example()
    pauses, pause, spent = 20, 0.1, 0.0
    with example["embedder"](model, tokenizer_file) as embed:
        for sentence in real_sentences()[:pauses]:
            embed(sentence)
            start = time.process_time()
            time.sleep(pause)
            spent += time.process_time() - start
    return 100 * spent / (pauses * pause)


@compare("3-layer MLP of width 64, `DynamicBatch(32)`", peer="one `run()` per item", speedup=4)
def small_model() -> Sides:
    onnx = optional("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        mlp (float[n, 64] x) => (float[n, 64] y) {
            a = Gemm(x, w0, b0)  p = Relu(a)
            b = Gemm(p, w1, b1)  q = Relu(b)
            y = Gemm(q, w2, b2)
        }""")
    random = np.random.default_rng(0)
    for layer in range(3):
        for name, shape in (("w", (64, 64)), ("b", (64,))):
            weights = random.standard_normal(shape, np.float32) / 8
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"{name}{layer}"))
    source = model.SerializeToString()
    rows = list(random.standard_normal((20_000, 64), np.float32))
    feeds, run = [{"x": row[None]} for row in rows], bare_session(source).run
    with df.FlowGraph([df.model(source, batch=df.DynamicBatch(32))(df.FlowData())]) as graph:
        yield (
            timed(lambda: deque(graph.map(rows), 0), per=len(rows), repeat=3),
            timed(lambda: deque((run(None, feed) for feed in feeds), 0), per=len(rows)),
        )
