"""The less common parts of CANN's C++ interface, with the UDFs in interface/."""

import logging
import os
import re
import shlex
import struct
from pathlib import Path

import numpy as np
import pytest
from support import c_nodes
from support.cann import deploy_options
from support.cpp_udfs import udf
from support.graphs import finish, python

import dflow as df
from dflow.flow_func import proc_wrapper

HERE = Path(__file__).parent
WAIT = 60_000
LIST = [2, *(6, 6, 12, 10, 21, 2, 3), *(11, 1, 8, 20, 27), *(0, 0, 0, 0, 2), *(29, 3, 2, 40, 41, 3)]


def through(nodes, *values, **options):
    """What a chain of nodes gives for each value."""
    with c_nodes.chain(*nodes, **options) as graph:
        return [result.tolist() for result in graph.map(values)]


def python_udf(function):
    class Udf:
        @proc_wrapper("i0,o0")
        def proc(self, context, messages):
            return context.set_output(0, function(messages[0]) or messages[0])

    node = df.FlowNode(1, 1)
    node.add_process_point(df.FuncProcessPoint(py_func=Udf))
    return node


def stored(msg):
    return df.FlowMsg.from_bytes(msg.to_bytes())


@pytest.mark.parametrize("by_value", [False, True])
@pytest.mark.parametrize("way", ["direct", "stored", "process"])
def test_a_tensor_list_arrives_whole(way, by_value):
    nodes = [udf("list"), udf("read").options(run_on="process" if way == "process" else "pool")]
    if way == "stored":
        nodes.insert(1, python_udf(stored))
    assert through(nodes, np.int64([0]), by_value=by_value) == [LIST]


@pytest.mark.parametrize("by_value", [False, True])
def test_a_serializer_registered_for_ndarray_is_used_on_the_way_to_a_udf(by_value):
    script = f"""
        import numpy as np, dflow as df
        from support.cpp_udfs import udf

        df.msg_type_register.register(1030, np.ndarray, bytes, lambda b: np.frombuffer(b, "u1"))
        x = df.FlowData()
        outputs = [udf("read")(x), udf("read")(df.pyflow(np.array)(x))]
        with df.FlowGraph(outputs, by_value={by_value}) as graph:
            for feed in graph.feed, graph.feed_data:
                feed({{x: np.uint8([4, 5])}})
                print([each.tolist()[0] for each in graph.fetch()[0]])
    """
    status, output, errors = finish(python(script))
    assert (status, output) == (0, "[1030, 1030]\n[0, 1030]\n"), errors


def test_a_tensor_of_a_list_can_be_sent_alone_and_a_plain_tensor_is_a_list_of_one():
    expected = np.arange(10, 22, dtype=np.uint8).view(np.int16).reshape(2, 3)
    assert through([udf("list"), udf("first")], np.int64([0])) == [expected.tolist()]
    assert through([udf("read")], np.uint8([4, 5]), b"raw") == [[0, 4, 2, 2, 4, 5, 2], [1]]


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_narrow_or_q_tensor_keeps_its_type_and_has_its_size(run_on):
    sizes = {18: 9, 19: 18, 20: 36, 21: 9, 22: 18, 25: 45, 29: 5, 30: 2, 31: 3, 32: 3}
    nodes = [udf("narrow").options(run_on=run_on), udf("first"), udf("read")]
    found = through(nodes, *(np.int64([dtype]) for dtype in sizes))
    assert found == [[0, dtype, 9, size, 1, size, 3, 3] for dtype, size in sizes.items()]


def pack(magic=b"DFTL", is_list=1, count=1, dtype=4, rank=1, offset=320, capacity=8, size=3):
    """As docs/message-layout.md has it. Stored messages hold this, so it must always be read."""
    head = struct.pack(
        "<4sIQiiQQ32q", magic, is_list, count, dtype, rank, offset, capacity, size, *[0] * 31
    )
    msg = df.FlowMsg(head.ljust(320, b"\0") + bytes(range(1, 9)))
    msg.set_msg_type(2)
    return msg


def test_a_pack_is_read_as_the_manual_lays_it_out_and_a_damaged_one_has_no_tensors():
    damaged = [
        *({"magic": b"DFTX"}, {"count": 2}, {"count": 2**63}, {"dtype": 13}, {"dtype": -1}),
        *({"rank": 33}, {"rank": -1}, {"size": -1}, {"size": 9}, {"size": 2**62}, {"offset": 8}),
        *({"offset": 321, "capacity": 4}, {"offset": 328}, {"capacity": 2**64 - 8}),
        {"is_list": 0, "count": 0},
    ]
    packs = [pack(), pack(is_list=0, dtype=18), *(pack(**fields) for fields in damaged)]
    nodes = [python_udf(lambda msg: packs[msg.get_tensor().tolist()]), udf("read")]
    found = through(nodes, *map(np.array, range(len(packs))))
    assert found == [[2, 4, 3, 3, 1, 3, 3], [0, 18, 3, 3, 1, 3, 3], *[[2]] * len(damaged)]


def test_a_creator_makes_the_udf_which_keeps_an_attr_value_and_may_lend_its_context():
    assert through([udf("scale", factor=3), udf("wrapping", inner=5)], np.int64([2])) == [[30]]


def test_functions_share_the_object_whose_map_or_registrar_has_them():
    names = ["a", "apart", "c", "b", "d"]
    functions = [{"func_name": name, "inputs_index": [i]} for i, name in enumerate(names)]
    inputs, counts = [df.FlowData() for _ in names], []
    graph = df.FlowGraph([udf(functions, 5)(*inputs)])
    graph.set_contains_n_mapping_node(True)
    with graph:
        for data in inputs:
            assert graph.feed_data({data: [0]}, partial_inputs=True) == 0
            counts += graph.fetch_data(timeout=WAIT)[0][0].tolist()
    assert counts == [101, 101, 101, 102, 102]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("null", "the creator of 'null' gave null"),
        ("no object", "the creator of 'no object' gave null"),
        ("refusing", "the creator of 'refusing' returned 7, not 0"),
        ("unmapped", "the creator of 'unmapped' put no function of that name in its map"),
        ("scale", "returned 164001, not 0; the init param 'factor' is not set"),
    ],
)
def test_a_creator_that_fails_is_named(name, words):
    with pytest.raises(df.GraphError, match=words):
        c_nodes.chain(udf(name)).start()


def test_a_tensor_of_the_udfs_own_class_is_copied_and_such_a_message_is_refused(caplog):
    assert through([udf("own")], np.int64([0])) == [[7]]
    assert "the message is of the UDF's own class" in caplog.text


def test_the_loggers_write_at_their_levels(caplog):
    caplog.set_level(logging.WARNING, "DATAFLOW")
    caplog.handler.setLevel(logging.NOTSET)
    options = deploy_options({"logging": "0:0:3:0"})
    enabled = through([udf("log", name="logging")], np.int64([0]), graph_options=options)
    assert enabled == [[0, 0, 1, 1, 0, 1, 1, 1]]
    assert [(r.levelname, re.sub(r"^\[.*?\] ", "", r.message)) for r in caplog.records] == [
        ("WARNING", "warn 0"),
        ("ERROR", "error 0 of [device 3, instance 0]"),
        ("INFO", "info 1"),
        ("WARNING", "warn 1"),
        ("ERROR", "error 1 of [device 3, instance 0]"),
    ]


def test_a_udf_can_be_tested_with_mocks_in_a_program_that_has_no_dflow():
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = "-std=c++11", "-Wall", "-Werror", "-pthread", "-isystem", df.get_include()
    c_nodes.run(*compiler, *flags, HERE / "unit_test.cpp", "-o", "unit_test")
    c_nodes.run("./unit_test")
