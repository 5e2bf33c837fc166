"""What was compiled against version 1 of dflow.h runs in every later dflow."""

import re
from pathlib import Path

import numpy as np
from support.c_nodes import chain, compile_library
from support.graphs import ROOT
from support.released_headers import unpack_version_1

import dflow as df


def test_a_node_built_against_version_1_runs(tmp_path):
    header = unpack_version_1(tmp_path) / "dflow.h"
    (code,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/native.md").read_text("utf-8"), re.S)
    source = tmp_path / "threshold.c"
    source.write_text(
        code.replace("<dflow.h>", f'"{header}"') + '_Static_assert(DFLOW_VERSION == 1, "");'
    )
    library = compile_library(source, tmp_path / "threshold.so")
    with chain(df.native(library, "threshold", params={"level": 0.5})) as graph:
        assert graph(np.float32([0.2, 0.9])).tolist() == [False, True]


def test_the_structures_of_version_1_have_only_grown_at_their_ends(tmp_path):
    def members(folder):
        text = re.sub(r"/\*.*?\*/", "", Path(folder, "dflow.h").read_text(), flags=re.S)
        return {
            name: body.split() for name, body in re.findall(r"struct (\w+) \{(.*?)\}", text, re.S)
        }

    released, today = members(unpack_version_1(tmp_path)), members(df.get_include())
    assert "dflow_api" in released
    assert {name: today[name][: len(words)] for name, words in released.items()} == released
