"""MiniLM over HTTP, on FastAPI and Uvicorn either way: `python -m bench._minilm_servers KIND PORT`.

KIND is "dflow", or the largest batch that LitServe is to make.
"""

import sys
from typing import Any

from bench._minilm import ByHand, embedder

HOST = "127.0.0.1"


def serve_with_dflow(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()
    with embedder() as embed:

        @app.post("/predict")
        async def predict(request: dict[str, str]) -> dict[str, list[float]]:
            return {"vector": (await embed.acall(request["text"])).tolist()}

        uvicorn.run(app, host=HOST, port=port, log_level="error")


if sys.argv[1] != "dflow":  # its workers import this module anew, and look for the class
    import litserve

    class Embedding(litserve.LitAPI):
        def setup(self, device: str) -> None:
            self.model = ByHand()

        def decode_request(self, request: dict[str, str]) -> str:
            return request["text"]

        def predict(self, texts: Any) -> Any:
            if isinstance(texts, str):
                return self.model.together([texts])[0]
            return list(self.model.together(texts))

        def encode_response(self, vector: Any) -> dict[str, list[float]]:
            return {"vector": vector.tolist()}


def serve_with_litserve(port: int, size: int) -> None:
    api = Embedding(max_batch_size=size, batch_timeout=0.002 if size > 1 else 0)
    server = litserve.LitServer(api, accelerator="cpu", timeout=False)
    server.run(HOST, port, log_level="error", generate_client_file=False)


if __name__ == "__main__":
    kind, port = sys.argv[1], int(sys.argv[2])
    serve_with_dflow(port) if kind == "dflow" else serve_with_litserve(port, int(kind))
