import json
import logging

import numpy as np
import pytest
from support.cann import DEPLOY, deploy_options, write

import dflow as df
import dflow.flow_func as ff
from dflow.errors import FAILED
from dflow.plan.nodes import Server


def whoami(x):
    return df.get_running_device_id(), df.get_running_instance_id(), df.get_running_instance_num()


def graph_of(options, name="where"):
    x = df.FlowData()
    return df.FlowGraph([df.pyflow(whoami).fnode().set_alias(name)(x)], options), x


def identities(options, count):
    graph, x = graph_of(options)
    for i in range(count):
        assert graph.feed({x: i}) == 0
    return sorted((graph.fetch()[0][0] for _ in range(count)), key=lambda found: found[1])


@pytest.mark.parametrize(
    ("devices", "settings", "ids"),
    [
        ("0:0:3:0", {}, [3]),
        ("0:0:2,0:0:1", {}, [1, 2]),
        ("0:0:2,0:0:1", {"keep_logic_device_order": True}, [2, 1]),
        ("0:0:0~1:0~1", {}, [0, 0, 1, 1]),
        (" 0 : 0 : 4 ~ 5 ,\t0:0:7 , ", {}, [4, 5, 7]),
        ("0：0：1，0：0：2", {}, [1, 2]),
        (["0:0:1", "0:1:2"], {}, [1, 2]),
        ("0:0:-1", {}, [0]),
    ],
)
def test_a_device_list_gives_an_instance_on_each_device(devices, settings, ids):
    found = identities(deploy_options({"where": devices}, **settings), len(ids))
    assert found == [(device, i, len(ids)) for i, device in enumerate(ids)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    entry = {"logic_device_id": "0:0:5", "说明": "节点", "flow_node_name": "where"}
    text = json.dumps({"note": None, "deploy_info": [entry]}, indent=2, ensure_ascii=False)
    path = write("deploy.json", text.replace("\n", "\r\n").encode(encoding))
    assert identities({DEPLOY: path}, 1) == [(5, 0, 1)]


def test_the_device_option_places_nodes_without_a_deploy_file():
    df.init({"ge.exec.deviceId": "3"})
    assert identities(None, 1) == [(3, 0, 1)]


def entry(**changes):
    return {
        "batch_deploy_info": [{"flow_node_list": ["where"], "logic_device_list": "0:0:0"} | changes]
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "the file is empty"),
        (b'{\n "deploy_info": [],\n}', "line [23], column .*remove the comma"),
        (b"{\n // two\n}", "line 2, column 2: JSON has no comments"),
        (b"{'a': 1}", "double quotes"),
        ('{"说明": 1}'.encode("gbk"), "save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        ([], "one object"),
        ({"batch_deploy_infos": []}, "is 'batch_deploy_infos' meant to be 'batch_deploy_info'"),
        ({"batch_deploy_info": []}, "these are not: 'where'"),
        ({"batch_deploy_info": [3]}, r"batch_deploy_info\[0\]: it must be an object"),
        (entry(flow_node_list=["wehre"]), r"\[0\].flow_node_list\[0\].*line 1.*mean 'where'"),
        (entry(flow_node_list=["where", "where"]), "listed twice"),
        (entry(flow_node_list=["whoami_fnode"]), "has an alias; write 'where'"),
        (entry(flow_node_list="where"), "must be a list"),
        (entry(logic_device_list=None), "'logic_device_list' is missing"),
        (entry(logic_device_list="0:0"), "'0:0' is not a device"),
        (entry(logic_device_list="0:0:a"), "is not a device"),
        (entry(logic_device_list="0:0:3~1"), "backwards"),
        (entry(logic_device_list="0:0:0~1024"), "1025 instances, and the limit is 1024"),
        (entry(logic_device_list="0~999999999:0~999999999:0~999999999999"), "limit is 1024"),
        (entry(invoke_list=[{"invoke_name": "x"}]), "no closure 'x'"),
        (entry() | {"dynamic_schedule_enable": "yes"}, "true or false"),
        (b'{"deploy_info": [], "deploy_info": [1]}', "occurs twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_deploy_file_is_named_with_its_fault(content, words):
    graph, _ = graph_of({DEPLOY: write("deploy.json", content)})
    with pytest.raises(df.GraphError, match=f"deploy file 'deploy.json'.*{words}"):
        graph.start()


def test_a_fault_is_placed_at_the_line_where_its_object_starts():
    content = rb"""{"note": {"braces": "}{{ \" } \\", "inner": [{}, {}]},
        "batch_deploy_info": [
            {"note": {"a":
                {}},
             "flow_node_list": 3}]}"""
    graph, _ = graph_of({DEPLOY: write("deploy.json", content)})
    with pytest.raises(df.GraphError, match=r"flow_node_list \(in the object at line 3\)"):
        graph.start()


def test_a_missing_file_fails_the_first_feed_and_may_still_be_written(caplog):
    write("deploy.jsn", "")
    graph, x = graph_of({DEPLOY: "deploy.json"})
    with caplog.at_level(logging.ERROR):
        assert graph.feed({x: 0}) == FAILED
    assert "did you mean 'deploy.jsn'" in caplog.text
    deploy_options({"where": "0:0:2"})
    assert graph(0) == (2, 0, 1)


def test_a_file_may_name_nodes_that_the_graph_lacks():
    closure = {"invoke_name": "of_absent", "logic_device_list": "0:0:0"}
    entries = [
        {"flow_node_list": ["gone"], "logic_device_list": "0:0:1"},
        {"flow_node_list": ["where2", "where"], "logic_device_list": "0:0:2"},
    ]
    entries[1]["invoke_list"] = [closure]
    assert identities({DEPLOY: write("d.json", {"batch_deploy_info": entries})}, 1) == [(2, 0, 1)]


def test_the_file_of_init_may_serve_several_graphs():
    df.init(deploy_options({"a": "0:0:1", "b": "0:0:2"}))
    graphs = [graph_of(None, name)[0] for name in "ab"]
    assert [graph(0)[0] for graph in graphs] == [1, 2]


NUMA = {
    "cluster": [
        {
            "cluster_nodes": [
                {"node_id": 0, "is_local": True, "item_list": [{"item_id": 9, "device_id": 6}]},
                {"node_id": 1, "ipaddr": "other", "item_list": [{"item_id": 0, "device_id": 2}]},
            ]
        }
    ],
    "item_def": [{"item_type": "anything"}],
}


def test_a_numa_config_maps_positions_to_device_ids(monkeypatch):
    monkeypatch.setenv("RESOURCE_CONFIG_PATH", write("numa.json", NUMA))
    graph, _ = graph_of(deploy_options({"where": "0:0~1:0"}, dynamic_schedule_enable=True))
    plan, _ = graph._build()
    assert plan.dynamic_schedule
    assert plan.nodes[0].devices == (6, 2)
    assert plan.nodes[0].servers == (None, Server(0, 1, "other"))


@pytest.mark.parametrize(
    ("numa", "devices", "words"),
    [
        (NUMA, "0:0:1", "has 1 item"),
        (NUMA, "0:2:0", "no server 0:2, only 0:0, 0:1"),
        ({"cluster": [{"nodes": []}]}, "0:0:0", r"'numa.json', cluster\[0\].*'cluster_nodes'"),
    ],
)
def test_a_device_must_be_in_the_numa_config(monkeypatch, numa, devices, words):
    monkeypatch.setenv("RESOURCE_CONFIG_PATH", write("numa.json", numa))
    with pytest.raises(df.GraphError, match=words):
        graph_of(deploy_options({"where": devices}))[0].start()


class Invoker:
    @ff.proc_wrapper("i0,o0")
    def call(self, context, messages):
        code, outputs = context.run_flow_model("inner", messages, -1)
        return code or context.set_output(0, outputs[0])


def invoking_graph(devices, invoke):
    outer = {"flow_node_list": ["outer"], "logic_device_list": devices, "invoke_list": [invoke]}
    df.init({DEPLOY: write("deploy.json", {"batch_deploy_info": [outer]})})
    point = df.FuncProcessPoint(py_func=Invoker)
    point.add_invoked_closure("inner", df.FlowGraphProcessPoint(graph_of(None)[0]))
    node = df.FlowNode(1, 1, "outer")
    node.add_process_point(point)
    return df.FlowGraph([node(df.FlowData())])


@pytest.mark.parametrize("how", [{"logic_device_list": "0:0:4~5"}, {"deploy_info_file": "in.json"}])
def test_an_invoke_list_places_a_closure(how):
    deploy_options({"where": "0:0:4~5"}, "in.json")
    graph = invoking_graph("0:0:0", {"invoke_name": "inner"} | how)
    assert set(graph.map([np.zeros(1)] * 2)) == {(4, 0, 2), (5, 1, 2)}


def test_a_node_that_invokes_a_graph_has_one_instance():
    graph = invoking_graph("0:0:0~1", {"invoke_name": "inner", "logic_device_list": "0:0:0"})
    with pytest.raises(df.GraphError, match="invokes a FlowGraph, so it has one instance"):
        graph.start()
