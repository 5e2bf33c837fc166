"""An HTTP service for an ONNX model that has one input and one output, each with a batch axis.

    pip install ".[metrics,onnx]" fastapi uvicorn
    python docs/examples/serve.py model.onnx
    curl localhost:8000/predict --json '{"input": [1, 2, 3]}'

POST /predict   {"input": ...}, without the batch axis. Gives {"output": ...}.
POST /stream    {"inputs": [...]}. Gives a line of JSON for each, as soon as it is ready.
POST /reload    Reads the model's file again. No request is lost, even if the file is broken.
GET  /health    The graph's statistics, with status 503 unless it is healthy.
GET  /metrics   The same, for Prometheus.
"""

import argparse
import asyncio
import contextlib
import json
import signal
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from pydantic import BaseModel

import dflow as df
from dflow.metrics import Collector

HOST = "127.0.0.1"
BATCH = 32


class One(BaseModel):
    input: Any


class Many(BaseModel):
    inputs: list[Any]


class Version:
    """One loading of the model, and the requests that use it. Blocks until it is ready."""

    def __init__(self, settings):
        model = df.model(
            settings.model,
            name="model",
            batch=df.DynamicBatch(BATCH, isolate_errors=True),
            call_timeout=settings.call_timeout,
            max_restarts=None,
        )
        self.graph = df.FlowGraph([model(df.FlowData())], independent_calls=True)
        self.graph.start()
        self.collector = Collector(self.graph)
        self.requests = 0
        self._unused = asyncio.Event()

    @contextlib.contextmanager
    def use(self):
        self.requests += 1
        self._unused.clear()
        try:
            yield self.graph
        finally:
            self.requests -= 1
            if not self.requests:
                self._unused.set()

    async def retire(self):
        if self.requests:
            await self._unused.wait()
        await self.graph.aclose()


def unavailable(why):
    return HTTPException(503, why, headers={"Retry-After": "1"})


def is_bad_input(error):
    return isinstance(error.__cause__, df.GraphError | ValueError)


async def unless_client_leaves(request, call):
    """Cancelling the call takes it out of the queue, or aborts a run that serves nobody else."""
    result, left = asyncio.ensure_future(call), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, left], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise HTTPException(499, "the client has left")
        return result.result()
    finally:
        result.cancel()
        left.cancel()


def make_app(settings):
    current, reloading = None, asyncio.Lock()

    async def load():
        nonlocal current
        new = await asyncio.to_thread(Version, settings)
        old, current = current, new
        if old is not None:
            REGISTRY.unregister(old.collector)
        REGISTRY.register(new.collector)
        return old

    @contextlib.asynccontextmanager
    async def lifespan(app):
        await load()
        yield  # on SIGTERM, uvicorn finishes the requests that it has before it comes back here
        await current.retire()

    def refuse_if_full():
        if current.requests >= settings.most_requests:
            raise unavailable("too many requests are waiting")

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(body: One, request: Request):
        refuse_if_full()
        with current.use() as graph:
            try:
                call = graph.acall(body.input, timeout=settings.timeout)
                return {"output": (await unless_client_leaves(request, call)).tolist()}
            except TimeoutError:
                raise unavailable(f"no result within {settings.timeout} s") from None
            except df.NodeError as error:
                if is_bad_input(error):
                    raise HTTPException(422, str(error)) from None
                raise unavailable(str(error)) from None

    @app.post("/stream")
    async def stream(body: Many):
        async def lines():
            with current.use() as graph, graph.stream(body.inputs, on_error="return") as results:
                async for result in results:
                    failed = isinstance(result, df.NodeError)
                    line = {"error": str(result)} if failed else {"output": result.tolist()}
                    yield json.dumps(line) + "\n"
                    await asyncio.sleep(0)  # or ready results would keep others from the loop

        refuse_if_full()
        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.post("/reload")
    async def reload():
        try:
            async with reloading:
                old = await load()
        except df.GraphError as error:
            raise HTTPException(422, f"the old model stays: {error}") from None
        await old.retire()
        return {"graph": current.graph.name}

    @app.get("/health")
    async def health():
        stats = current.graph.stats()
        return JSONResponse(stats.to_dict(), 200 if stats.healthy else 503)

    @app.get("/metrics")
    async def metrics():
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--timeout", type=float, default=5, help="seconds for a request")
    parser.add_argument("--call-timeout", type=float, default=30, help="seconds for a batch")
    parser.add_argument("--most-requests", type=int, default=8 * BATCH, help="at one time")
    settings = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again, after its shutdown
    with socket.create_server((HOST, settings.port)) as listener:
        print(f"http://{HOST}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(make_app(settings), log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
