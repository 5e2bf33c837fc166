import numpy as np
from support.graphs import chain
from support.profiles import trace_of

import dflow as df


def test_the_ranges_of_a_remote_node_reach_the_profile(remote, tmp_path):
    def named(value):
        with df.record_range("inner"):
            return value

    with chain(named, named, run_on=remote) as graph, df.profile() as profile:
        results = list(graph.map(np.full(50_000, n) for n in range(30)))
    assert [result[0] for result in results] == list(range(30))
    assert len(trace_of(profile, tmp_path).find(name="inner")) == 60
