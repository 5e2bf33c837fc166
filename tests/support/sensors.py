"""Graphs that pair by time, and the plain functions that say what they must give."""

import dflow as df

EOS, SEG = df.FlowFlag.DATA_FLOW_FLAG_EOS, df.FlowFlag.DATA_FLOW_FLAG_SEG


def at(time, value=..., flags=0):
    """A message whose value, unless one is given, is its time."""
    info = df.FlowInfo()
    info.start_time, info.end_time, info.flow_flags = time, time, flags
    return df.FlowMsg(time if value is ... else value, info)


def pair(main, side):
    return main, side


def fated(value):
    """Skips or fails a value that asks for that."""
    if isinstance(value, tuple) and value[0] == "fail":
        raise ValueError("as asked")
    return df.SKIP if isinstance(value, tuple) and value[0] == "skip" else value


def fusing(policy, *, before=None, node=pair, workers=None, **options):
    """A graph of two inputs, `main` and `side`, each of which may first go through `before`."""
    inputs = main, side = df.FlowData(), df.FlowData()
    if before is not None:
        main, side = before(main), before(side)
    graph = df.FlowGraph([df.pyflow(node, **options)(main, policy(side))], workers=workers)
    graph.main, graph.side = inputs
    return graph


def in_time(messages):
    """Of some (time, value), those that are not skipped or failed, and do not go back in time."""
    kept = []
    for time, value in messages:
        if value[0] == "keep" and (not kept or time >= kept[-1][0]):
            kept.append((time, value))
    return kept


def nearest(main, side, tolerance):
    results = []
    for time, value in main:
        near = [each for each in side if abs(each[0] - time) <= tolerance]
        best = min(near, key=lambda each: (abs(each[0] - time), each[0]), default=(0, None))
        results.append((value, best[1]))
    return results


def during(main, side):
    times = [-1] + [time for time, _ in main]
    return [
        (value, [each for then, each in side if last < then <= time])
        for last, (time, value) in zip(times, main, strict=False)
    ]


def time_windows(messages, length, hop):
    """Each with its start."""
    starts = range(messages[0][0], messages[-1][0] + 1, hop) if messages else ()
    spans = [(s, [value for time, value in messages if s <= time < s + length]) for s in starts]
    return [span for span in spans if span[1]]
