"""The program of test_two_machines.py. It runs on the near machine, and cuts off the far one."""

import json
import logging.handlers
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import ray

import dflow as df

MACHINES = {"192.0.2.1": "near", "192.0.2.2": "far"}
NEAR, FAR = MACHINES
NAMESPACE, FOLDER = sys.argv[1], Path(sys.argv[2])
PATIENCE = 200


def start_cluster():
    def start(address, *options):
        small = "--num-cpus=1", f"--object-store-memory={100 << 20}", "--disable-usage-stats"
        seats = dict.fromkeys(["counter", "worker"], 2 if address == NEAR else 1)
        resources = json.dumps({MACHINES[address]: 8} | seats)
        own = f"--node-ip-address={address}", f"--resources={resources}"
        return [sys.executable, "-m", "ray.scripts.scripts", "start", *small, *own, *options]

    # Ray then gives up on a machine after about 15 s, where by default it takes a minute.
    checks = {"period_ms": 1000, "timeout_ms": 4000, "failure_threshold": 3, "initial_delay_ms": 0}
    config = json.dumps({f"health_check_{name}": value for name, value in checks.items()})
    head = (
        "--head",
        "--include-dashboard=false",
        f"--temp-dir={FOLDER}",
        f"--system-config={config}",
    )
    subprocess.run(start(NEAR, *head), check=True)
    there = ["ip", "netns", "exec", NAMESPACE]
    subprocess.run(there + start(FAR, f"--address={NEAR}:6379"), check=True)
    ray.init(address=f"{NEAR}:6379", _node_ip_address=NEAR)


def cut_off():
    """Its packets vanish, as in a power cut: nothing tells the near machine."""
    subprocess.run(["ip", "-n", NAMESPACE, "address", "flush", "dev", "cable"], check=True)


def machine():
    return MACHINES[ray.util.get_node_ip_address()]


def far_seems_alive():
    return any(node["Alive"] and "far" in node["Resources"] for node in ray.nodes())


def graph_of(node):
    graph = df.FlowGraph([node(df.FlowData())])
    graph.start()
    return graph


def ask(stream):
    stream.send(None)
    result = stream.receive(PATIENCE)
    return str(result) if isinstance(result, Exception) else result


@ray.remote(num_cpus=0)
class Squatter:
    pass


def on_both(target, seat, **options):
    """Ray spreads actors by chance. So one of the near machine's two seats is taken meanwhile."""
    squatter = Squatter.options(resources={"near": 1, seat: 1}).remote()
    ray.get(squatter.__ray_ready__.remote())
    node = df.pyflow(target, run_on="ray", replicas=2, name="node", resources={seat: 1}, **options)
    graph = graph_of(node.fnode() if isinstance(target, type) else node)
    ray.kill(squatter)
    return graph


class Counter:
    count = 0

    def __call__(self, _):
        self.count += 1
        return machine(), self.count

    @df.teardown
    def finish(self):
        (FOLDER / "torn" / f"{machine()} {self.count}").touch()


def work(n):
    time.sleep(0.05)
    return machine(), n


def greet(box):
    logging.warning("hello from %s", machine())
    return int(box["array"].sum() + ray.get(box["ref"]))


def main():
    start_cluster()
    (FOLDER / "torn").mkdir()
    seen, heard = {}, logging.handlers.BufferingHandler(1000)
    logging.getLogger().addHandler(heard)
    only_far = df.pyflow(greet, run_on="ray", resources={"far": 1})
    counters = on_both(Counter, "counter", per_stream=True)
    workers = on_both(work, "worker", call_timeout=5, retry=df.Retry(5))
    stranded, unwanted = graph_of(only_far), graph_of(only_far)

    streams, seen["before"] = {}, {}
    for stream in [counters.stream(on_error="return") for _ in range(2)]:
        (home,), counts = (
            set(column) for column in zip(*(ask(stream) for _ in range(3)), strict=True)
        )
        streams[home], seen["before"][home] = stream, sorted(counts)
    box = {"array": np.ones(300_000), "ref": ray.put(7)}
    seen["crossed"] = [stranded(box), heard.buffer[-1].getMessage()]

    results = workers.map(range(40))
    done = [next(results) for _ in range(10)]
    cut_off()
    with ThreadPoolExecutor() as pool:
        unheard = pool.submit(ask, streams["far"])
        seen["meanwhile"] = [ask(streams["near"])[1], unheard.done()]
        unwanted.close()
        seen["closed before Ray knew"] = far_seems_alive()
        done += results
        seen["far stream"] = [unheard.result(), ask(streams["far"]), ask(streams["far"])]
    seen["map"] = {
        "results": [n for _, n in done],
        "machines": sorted({where for where, _ in done}),
        "restarts": workers.stats().nodes["node"].restarts,
    }
    seen["stranded"] = str(*stranded.map([box], on_error="return"))
    for graph in counters, workers, stranded:
        graph.close()
    seen["torn down"] = sorted(path.name for path in (FOLDER / "torn").iterdir())
    (FOLDER / "seen").write_text(json.dumps(seen))


if __name__ == "__main__":
    main()
