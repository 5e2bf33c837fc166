"""Mermaid, DOT and the notebook's picture."""

import itertools
import re
import sys
from xml.etree import ElementTree

import pytest
from support.graphs import same
from support.profiles import AWKWARD_NAMES

import dflow as df

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(params=["Graphviz", "columns"])
def layout(request, monkeypatch):
    if request.param == "columns":
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    else:
        pytest.importorskip("pygraphviz")


def awkward():
    port = df.FlowData()
    for name in AWKWARD_NAMES:
        port = df.pyflow(same, name=name)(port)
    return df.FlowGraph([port], name='"}; <x>')


def texts(svg, tag):
    return {element.text for element in ElementTree.fromstring(svg).iter(SVG + tag)}


def test_mermaid_has_each_node_its_options_and_its_wiring():
    value = df.FlowData()
    high, low = df.pyflow(divmod, num_returns=2, replicas=2)(value, 10)
    graph = df.FlowGraph([df.pyflow(max)(high, df.latest(low, 0))])
    assert graph.to_mermaid().splitlines() == [
        "flowchart LR",
        f'    n0(["{value.name}"])',
        '    n1["divmod<br>2 replicas"]',
        '    n2["max"]',
        '    n3(["output 0"])',
        "    n0 --> n1",
        '    n1 -->|"#91;0#93;"| n2',
        '    n1 -.->|"#91;1#93; latest"| n2',
        "    n2 --> n3",
    ]
    assert graph.explain() == "The graph has not started."


def test_mermaid_labels_hold_no_markup():
    labels = re.findall(r'^    n\d+\["(.*)"\]$', awkward().to_mermaid(), re.MULTILINE)
    assert not any(re.search(r"""["'<>&%*`\\|\[\]{}]""", label) for label in labels)
    assert [re.sub(r"#(\d+);", lambda m: chr(int(m[1])), t) for t in labels] == AWKWARD_NAMES


def test_graphviz_draws_the_dot_with_each_name_as_it_is():
    parsed = pytest.importorskip("pygraphviz").AGraph(string=awkward().to_dot())
    assert len(parsed.edges()) == len(AWKWARD_NAMES) + 1
    assert set(AWKWARD_NAMES) <= texts(parsed.draw(format="svg", prog="dot"), "text")


def test_the_notebooks_picture_keeps_names_as_text(layout):
    assert set(AWKWARD_NAMES) <= texts(awkward()._repr_svg_(), "title")


def test_forty_boxes_lie_inside_the_picture_and_apart(layout):
    ports = [df.FlowData()] * 8
    for _ in range(5):
        ports = [df.pyflow(max)(port, ports[0]) for port in ports]
    picture = ElementTree.fromstring(df.FlowGraph(ports)._repr_svg_())
    left, top, width, height = map(float, picture.get("viewBox").split())
    boxes = [
        [float(rect.get(key)) for key in ("x", "y", "width", "height")]
        for rect in picture.iter(SVG + "rect")
    ]
    assert len(boxes) == 1 + 40 + 8
    assert all(
        left <= x <= left + width - w and top <= y <= top + height - h for x, y, w, h in boxes
    )
    for (x, y, w, h), (u, v, p, q) in itertools.combinations(boxes, 2):
        assert x + w <= u or u + p <= x or y + h <= v or v + q <= y
