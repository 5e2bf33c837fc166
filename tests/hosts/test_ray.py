"""What is particular to run_on="ray"."""

import collections
import subprocess
import sys
import time

import numpy as np
import pytest
from support.cann import deploy_options
from support.onnx_models import affine
from support.placed import eventually, fragile, graph_of, hang, hung_pid, is_gone, kill
from support.workers import spawn_script

import dflow as df
from dflow.runtime.hosts.ray.parcels import CALL_BYTES

extras = pytest.mark.extras


def ray_node(_=None):
    import ray

    return ray.get_runtime_context().get_node_id()


def node_with(ray, resource):
    return next(n["NodeID"] for n in ray.nodes() if n["Alive"] and resource in n["Resources"])


def run_program(source):
    with spawn_script("from support.placed import *\nif True:" + source) as process:
        out, err = process.communicate(timeout=110)
    assert process.returncode == 0, err
    return out.splitlines()


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(df.GraphError, match=r"'abs'.*pip install '.\[ray\]'"):
        graph_of(abs, run_on="ray").start()


@extras
def test_resources_become_rays_and_closing_releases_them(ray, cluster):
    def assigned(_):
        return ray_node(), ray.get_runtime_context().get_assigned_resources()

    resources = {"num_cpus": 0.5, "memory": 10, "num_npus": 1, "far": 2}
    with graph_of(assigned, run_on="ray", resources=resources) as graph:
        held = {"CPU": 0.5, "memory": 10 << 20, "NPU": 1, "far": 2}
        assert graph(0) == (node_with(ray, "far"), held)
        eventually(lambda: ray.available_resources()["far"] == 6)
    eventually(lambda: ray.available_resources()["far"] == 8)
    assert ray.is_initialized()


@extras
@pytest.mark.parametrize(
    ("resources", "replicas"),
    [({"num_npus": 2}, 1), ({"num_npus": 1}, 2), ({"far": 1, "head": 1}, 1)],
)
def test_resources_that_no_node_has_are_refused_at_once(cluster, resources, replicas):
    graph = graph_of(abs, run_on="ray", resources=resources, replicas=replicas)
    with pytest.raises(df.GraphError, match=rf"asks for \({next(iter(resources))}=.*num_npus=1"):
        graph.start()


@extras
def test_resources_that_nodes_cannot_have_together_are_refused_at_once(cluster):
    node = df.pyflow(abs, run_on="ray", resources={"far": 5})
    with pytest.raises(df.GraphError, match=r"together ask for \(far=10\).*far=8"):
        df.FlowGraph([node(node(df.FlowData()))]).start()


@extras
def test_resources_that_others_hold_are_not_awaited_for_ever(cluster, monkeypatch):
    options = {"run_on": "ray", "resources": {"num_npus": 1}}
    with graph_of(abs, **options) as holder:
        holder.start()
        monkeypatch.setattr("dflow.runtime.hosts.ray.peer.PLACEMENT_SECONDS", 0.3)
        with pytest.raises(df.GraphError, match=r"no place.*num_npus=1.*free"):
            graph_of(abs, **options).start()


@extras
def test_large_arrays_pass_the_caller_by_and_the_store_does_not_fill(ray, cluster):
    from ray._private.internal_api import memory_summary

    make = df.pyflow(
        lambda n: {"frame": np.full(1 << 20, n, np.int32)},
        name="make",
        run_on="ray",
        resources={"head": 1},
    )
    read = df.pyflow(
        lambda box, n: time.sleep(0.03) or int(box["frame"][-1]) + n,
        name="read",
        run_on="ray",
        resources={"far": 1},
    )
    data = df.FlowData()
    with df.FlowGraph([read(make(data), data)]) as graph:
        assert list(graph.map(range(100))) == list(range(0, 200, 2))  # 400 MB in all
        assert all(node.copied_bytes < 1 << 20 for node in graph.stats().nodes.values())
        assert "Spilled" not in memory_summary(stats_only=True)


@extras
def test_large_arrays_pass_the_caller_by_on_both_sides_of_a_batch(cluster):
    def double(frames):
        return 2 * frames, [len(frames)] * len(frames)

    make = df.pyflow(lambda n: np.full((2 + n % 2, 50_000), n), name="make", run_on="ray")
    batch = df.DynamicBatch(4, max_wait_ms=60_000)
    frame, size = df.pyflow(double, num_returns=2, run_on="ray", batch=batch)(make(df.FlowData()))
    read = df.pyflow(lambda frame: (len(frame), frame.max()), name="read", run_on="ray")
    with df.FlowGraph([read(frame), size]) as graph:
        assert list(graph.map(range(8))) == [((2 + n % 2, 2 * n), 2) for n in range(8)]
        assert all(node.copied_bytes < 50_000 for node in graph.stats().nodes.values())


@extras
def test_a_batch_may_need_more_than_its_producers_share_of_the_store(cluster):
    make = df.pyflow(lambda n: np.full(1 << 20, n, np.int32), name="make", run_on="ray")
    batch = df.DynamicBatch(12, max_wait_ms=600_000)
    count = df.pyflow(lambda frames: [len(frames)] * len(frames), run_on="ray", batch=batch)
    with df.FlowGraph([count(make(df.FlowData()))]) as graph:
        assert list(graph.map(range(12))) == [12] * 12


@extras
def test_a_model_in_an_actor_converts_stacks_and_fills_its_own_batches(cluster):
    batch = df.DynamicBatch(4, fill=True, isolate_errors=True)
    model = df.model(affine(2 * np.eye(2)), run_on="ray", batch=batch)
    with df.FlowGraph([model(df.pyflow(list, run_on="ray")(df.FlowData()))]) as graph:
        first, wrong, last = graph.map([(1, 2), ("a", "b"), (3, 4)], on_error="return")
    assert (first.tolist(), type(wrong), last.tolist()) == ([2, 4], df.NodeError, [6, 8])


@extras
def test_kept_results_take_no_room_in_the_store(ray, cluster):
    with graph_of(lambda n: np.full(1 << 20, n, np.int32), run_on="ray", depth=4) as graph:
        results = list(graph.map(range(60)))  # 240 MB
    assert [int(result[0]) for result in results] == list(range(60))


@extras
def test_object_refs_resolve_wherever_they_are_in_a_value(ray, cluster):
    captured = ray.put(100)

    def add(box):
        total = ray.get(box["ref"]).sum() + ray.get(captured)
        return {"ref": ray.put(np.full(200_000, total)), "bulk": np.zeros(200_000)}

    node = df.pyflow(add, run_on="ray", resources={"far": 1})
    twice = df.pyflow(add, name="again", run_on="ray", resources={"head": 1})
    unfinished = ray.remote(lambda: np.ones(2)).remote()
    with df.FlowGraph([twice(node(df.FlowData()))]) as graph:
        inputs = ({"ref": unfinished if n == 2 else ray.put(np.ones(n))} for n in range(4))
        results = [ray.get(box["ref"], timeout=60)[0] for box in graph.map(inputs)]
    assert results == [200_000 * (100 + n) + 100 for n in range(4)]


@extras
def test_an_object_ref_is_a_value_like_any_other_and_is_not_kept(ray, cluster):
    @ray.remote(num_cpus=0)
    class Store:
        def look(self, key):
            return 2 * key

    def counts():
        return ray._private.worker.global_worker.core_worker.get_all_reference_counts()

    with graph_of(lambda ref: (ray.get(ref), ref), run_on="ray") as graph:
        ref = ray.put("stored")
        assert graph(ref) == ("stored", ref)
        name = ref.hex().encode()
        assert name in counts()
        del ref
        eventually(lambda: graph(ray.put(0)) and name not in counts())
    with graph_of(lambda store: ray.get(store.look.remote(4)), run_on="ray") as graph:
        assert graph(Store.remote()) == 8


@extras
def test_waiting_messages_travel_in_one_call(ray, cluster):
    with graph_of(lambda _: ray.get_runtime_context().get_task_id(), run_on="ray") as graph:
        assert len(set(graph.map(range(2000)))) < 1000


@extras
def test_a_killed_actor_fails_the_running_message_of_several_in_one_call(ray, cluster, tmp_path):
    tasks, chosen = set(), tmp_path / "chosen"

    def hangs_in_company(n):
        task = ray.get_runtime_context().get_task_id()
        if task in tasks and not chosen.exists():
            chosen.write_text(str(n))
        tasks.add(task)
        return hang(tmp_path / "pid") if chosen.exists() and chosen.read_text() == str(n) else n

    with graph_of(hangs_in_company, run_on="ray") as graph:
        futures = [graph.submit(n, timeout=100) for n in range(100)]
        kill(hung_pid(tmp_path / "pid"))
        stuck = int(chosen.read_text())
        assert "actor 'hangs_in_company' died" in str(futures.pop(stuck).exception())
        assert [future.result() for future in futures] == [n for n in range(100) if n != stuck]


@extras
@pytest.mark.parametrize("large", ["arguments", "results"])
def test_a_call_holds_a_bounded_number_of_bytes(ray, cluster, large):
    def task_of(value):
        result = np.zeros(value, np.uint8) if isinstance(value, int) else None
        return ray.get_runtime_context().get_task_id(), result

    size = CALL_BYTES // 2
    value = size if large == "results" else np.zeros(size, np.uint8)
    with graph_of(task_of, run_on="ray") as graph:
        tasks = [task for task, _ in graph.map([0] * 100 + [value] * 12)]
    assert max(collections.Counter(tasks[100:]).values()) <= 2


@extras
@pytest.mark.parametrize("kind", ["model", "process point"])
def test_a_model_reaches_an_actor_that_cannot_see_its_file(cluster, tmp_path, monkeypatch, kind):
    from dflow.runtime.hosts.ray.peer import ActorPeer

    path, wait_ready = tmp_path / "affine.onnx", ActorPeer.wait_ready
    path.write_bytes(affine(2 * np.eye(2)))
    # An actor takes far longer to start than this takes to remove the file.
    monkeypatch.setattr(ActorPeer, "wait_ready", lambda peer: (path.unlink(), wait_ready(peer)))
    if kind == "model":
        node = df.model(path, run_on="ray")
    else:
        node = df.GraphProcessPoint(df.Framework.ONNX, path).fnode(1, 1).options(run_on="ray")
    with df.FlowGraph([node(df.FlowData())]) as graph:
        assert graph(np.ones((1, 2), np.float32)).tolist() == [[2, 2]]


@extras
def test_the_servers_of_a_deploy_file_are_ray_nodes(ray, cluster, tmp_path):
    def deployed(devices):
        port = df.pyflow(ray_node).fnode().options(name="where")(df.FlowData())
        options = deploy_options({"where": devices}, tmp_path / "deploy.json")
        return df.FlowGraph([port], graph_options=options)

    with deployed("0:0~1:0") as graph:
        assert set(graph.map(range(4))) == {node_with(ray, "head"), node_with(ray, "far")}
    with pytest.raises(df.GraphError, match=r"no Ray node is left for server 0:2.*server_0_2"):
        deployed("0:1~2:0").start()


@extras
def test_a_removed_node_fails_one_call_and_its_actor_moves(ray, cluster, tmp_path):
    small = {"num_cpus": 1, "object_store_memory": 80 << 20, "resources": {"spot": 1}}
    first = cluster.add_node(**small)
    with graph_of(fragile, run_on="ray", resources={"spot": 1}) as graph:
        running = graph.submit(tmp_path / "pid")
        hung_pid(tmp_path / "pid")
        waiting = [graph.submit(n) for n in range(5)]
        second = cluster.add_node(**small)
        cluster.remove_node(first)
        assert running.exception().node == "fragile"
        assert [future.result() for future in waiting] == list(range(5))
        cluster.remove_node(second)
        with pytest.raises(df.NodeError, match=r"cannot restart.*spot=1"):
            graph(1)


@extras
def test_without_a_connection_it_starts_a_local_ray_and_stops_it(ray, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    source = """
        import ray
        with graph_of(abs, run_on="ray") as graph:
            print(graph(-1), [node["NodeManagerAddress"] for node in ray.nodes()])
        print(ray.is_initialized(), signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
        left_open = graph_of(abs, run_on="ray")
        print(left_open(-2))
    """
    assert run_program(source) == ["1 ['127.0.0.1']", "False True", "2"]


@extras
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("ray.shutdown()", "shut down"),
        ("cluster.head_node.kill_gcs_server(); kill(pid)", "gone away"),
    ],
)
def test_a_cluster_that_goes_away_fails_calls(ray, ending, words):
    source = f"""
        import ray, ray.cluster_utils
        head = dict(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
        cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        ray.init(address=cluster.address)
        with graph_of(fragile, run_on="ray") as graph:
            pid = graph("pid")
            {ending}
            print(*graph.map([1], on_error="return"))
    """
    assert words in run_program(source)[-1]


@extras
def test_the_local_ray_dies_with_a_program_that_is_killed(ray):
    source = """
        from support.placed import *
        import ray
        graph = graph_of(fragile, run_on="ray")
        actor = graph("pid")
        started = ray._private.worker._global_node.all_processes.values()
        print(actor, *(each.process.pid for kind in started for each in kind), flush=True)
        input()
    """
    with spawn_script(source, stdin=subprocess.PIPE) as process:
        pids = list(map(int, process.stdout.readline().split()))
        process.kill()
    assert len(pids) > 2
    eventually(lambda: all(map(is_gone, pids)))


@extras
def test_a_graph_that_is_left_open_is_torn_down_before_the_local_ray_stops(ray, tmp_path):
    run_program(f"""
        class Camera:
            def __call__(self, value): ...
            @df.teardown
            def finish(self):
                open({str(tmp_path / "finished")!r}, "w").close()
        graph = df.FlowGraph([df.pyflow(Camera, run_on="ray").fnode()(df.FlowData())])
        graph(1)
    """)
    assert (tmp_path / "finished").exists()
