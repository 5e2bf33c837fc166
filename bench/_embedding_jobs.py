"""The job of `jobs.py`, for dflow and for its peers: python _embedding_jobs.py PEER INPUT OUTPUT.

MODEL and TOKENIZER in the environment name the files. Each peer sorts a batch by length and runs
32 texts at a time, on a session with as many threads as dflow's has.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "semantic_search.py"
SORTED_TOGETHER = 2048  # as the example's sort_window


def graph() -> Any:
    return runpy.run_path(str(EXAMPLE))["embedder"](os.environ["MODEL"], os.environ["TOKENIZER"])


class ByHand:
    """It imports nothing of dflow's, which would count against the peer."""

    def __init__(self) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        settings = json.loads(Path(os.environ["TOKENIZER"]).read_bytes())
        limit = {"max_length": 256, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
        plain = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": limit}))
        self.encode = (plain.compile() if hasattr(plain, "compile") else plain).encode
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(os.environ["MODEL"], options)

    def embed(self, texts: list[str]) -> Any:
        tokens = [self.encode(text).ids for text in texts]
        order = sorted(range(len(tokens)), key=lambda i: len(tokens[i]))
        vectors = np.empty((len(tokens), 384), np.float32)
        for start in range(0, len(order), 32):
            rows = order[start : start + 32]
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for row, i in enumerate(rows):
                ids[row, : len(tokens[i])] = tokens[i]
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            sums = (mask[:, None, :].astype(np.float32) @ self.session.run(None, feed)[0])[:, 0]
            vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors


def with_daft(source: str, target: str) -> None:
    import daft

    vector = daft.DataType.fixed_size_list(daft.DataType.float32(), 384)

    @daft.cls(max_concurrency=1, use_process=False)
    class Embed:
        def __init__(self) -> None:
            self.model = ByHand()

        @daft.method.batch(return_dtype=vector, batch_size=SORTED_TOGETHER)
        def run(self, texts: Any) -> Any:
            return self.model.embed(texts.to_pylist())

    table = daft.read_parquet(source)
    table.select("id", Embed().run(table["text"]).alias("result")).write_parquet(target)


def with_ray(source: str, target: str) -> None:
    import ray

    class Embed(ByHand):
        def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
            return {"id": batch["id"], "result": self.embed(list(batch["text"]))}

    ray.init(address="local", include_dashboard=False, logging_level="error")
    pool = ray.data.ActorPoolStrategy(size=1)
    table = ray.data.read_parquet(source)
    table.map_batches(Embed, batch_size=SORTED_TOGETHER, compute=pool).write_parquet(target)


if __name__ == "__main__":
    {"daft": with_daft, "ray": with_ray}[sys.argv[1]](*sys.argv[2:])
