"""docs/examples/serve.py, as a process that is spoken to over loopback."""

import contextlib
import http.client
import json
import signal
import threading

import pytest
from support.graphs import PATIENCE, ROOT, finish, in_thread, python, until

pytest.importorskip("fastapi")
pytest.importorskip("onnxruntime")

FOR_EVER = 1e15


def write_model(path, factor):
    """Multiplies by `factor`, after as many turns of a loop as its greatest input says."""
    from support.onnx_models import from_text

    path.write_bytes(
        from_text(f"""
        slow (float[n, 1] x) => (float[n, 1] y) {{
            most = ReduceMax<keepdims = 0>(x)
            turns = Cast<to = 7>(most)
            same = Loop(turns, "", x)
            <body = step (int64 i, bool go, float[n, 1] a) => (bool on, float[n, 1] b) {{
                on = Identity(go)
                b = Identity(a)
            }}>
            factor = Constant<value = float {{{factor}}}>()
            y = Mul(same, factor)
        }}""")
    )


class Server:
    def __init__(self, model, *flags):
        self.model = model
        write_model(model, 2)
        run = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
        self.process = python(run, ROOT / "docs/examples/serve.py", model, "--port=0", *flags)
        self.address = self.process.stdout.readline().strip().removeprefix("http://")
        assert self.address.startswith("127.0.0.1:"), finish(self.process)

    def send(self, path, body=None):
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        method = "GET" if path in ("/health", "/metrics") else "POST"
        data = None if body is None else json.dumps(body)
        connection.request(method, path, data, {"Content-Type": "application/json"})
        return contextlib.closing(connection)

    def ask(self, path, body=None):
        with self.send(path, body) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, text if path in ("/metrics", "/stream") else json.loads(text)

    def predict(self, value):
        return self.ask("/predict", {"input": [value]})

    def stats(self):
        return self.ask("/health")[1]

    def wait_for(self, state):
        until(lambda: self.stats()["nodes"]["model"]["state"] == state)


@pytest.fixture
def serve(tmp_path):
    servers = []
    yield lambda *flags: servers.append(Server(tmp_path / "model.onnx", *flags)) or servers[0]
    for server in servers:
        server.process.send_signal(signal.SIGTERM)
        assert finish(server.process) == (0, "", "")


def test_requests_are_batched_and_a_bad_one_fails_alone(serve):
    server = serve("--timeout=60")
    with server.send("/predict", {"input": [FOR_EVER]}):
        server.wait_for("running")
        answers = [in_thread(server.predict, value) for value in (1, 2, 3, "text")]
        until(lambda: server.stats()["in_flight"] == 5)
    *good, bad = [answer.result(PATIENCE) for answer in answers]  # the first client has left
    assert good == [(200, {"output": [2 * value]}) for value in (1, 2, 3)] and bad[0] == 422
    status, stats = server.ask("/health")
    assert (status, stats["cancelled"], stats["nodes"]["model"]["calls"]) == (200, 1, 2)
    assert 'outcome="delivered"} 3.0' in server.ask("/metrics")[1]


def test_overload_gets_503(serve):
    server = serve("--timeout=2", "--most-requests=1")
    slow = in_thread(server.predict, FOR_EVER)
    server.wait_for("running")
    assert server.predict(1) == (503, {"detail": "too many requests are waiting"})
    assert slow.result(PATIENCE) == (503, {"detail": "no result within 2.0 s"})
    assert server.predict(1)[0] == 200


def test_a_stream_answers_before_it_ends_and_ends_when_its_client_leaves(serve):
    server = serve()
    lines = server.ask("/stream", {"inputs": [[1], "text", [3]]})[1].splitlines()
    assert [json.loads(line).get("output") for line in lines] == [[2], None, [6]]
    with server.send("/stream", {"inputs": [[1]] * 32 + [[FOR_EVER]] * 32}) as connection:
        assert json.loads(connection.getresponse().readline()) == {"output": [2]}
    until(lambda: server.stats()["in_flight"] == 0 and server.stats()["cancelled"])


def test_a_model_is_swapped_and_no_request_is_lost(serve):
    server, enough = serve("--timeout=60"), threading.Event()

    def keep_asking():
        answers = [server.predict(1)]
        while not enough.is_set():
            answers.append(server.predict(1))
        return [*answers, server.predict(1)]

    clients = [in_thread(keep_asking) for _ in range(4)]
    until(lambda: server.stats()["delivered"] > 20)
    server.model.write_bytes(b"broken")
    assert server.ask("/reload")[0] == 422
    write_model(server.model, 3)
    assert server.ask("/reload")[0] == 200
    enough.set()
    answers = [client.result(PATIENCE) for client in clients]
    assert {(status, *body["output"]) for each in answers for status, body in each} == {
        (200, 2),
        (200, 3),
    }


def test_sigterm_lets_a_request_end(serve):
    server = serve("--timeout=60", "--call-timeout=1")
    slow = in_thread(server.predict, FOR_EVER)
    server.wait_for("running")
    server.process.send_signal(signal.SIGTERM)
    status, body = slow.result(PATIENCE)
    assert status == 503 and "call_timeout" in body["detail"]
    assert server.process.wait(PATIENCE) == 0
