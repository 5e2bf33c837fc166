"""Writes a trace in Chrome's JSON format, an event at a time.

Each graph is a process and each instance of a node a thread. Times count from the trace's start.
"""

import functools
import json
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import IO, Any

from dflow.profiler.events import INSTANCE_BITS, Kind, Trace

_FLUSH_EVENTS = 2048
_REMEMBERED = 2**14  # calls from which an arrow may still start; older ones get none


@dataclass
class _Range:
    key: int
    subject: int
    began: int
    track: str
    is_nested: bool = True  # it fits among the other slices of its track


def write_trace(trace: Trace, file: IO[bytes]) -> None:
    _Writer(trace, file).write()


class _Writer:
    """A track is the text `"pid":p,"tid":t`, which places an event."""

    def __init__(self, trace: Trace, file: IO[bytes]) -> None:
        self._trace, self._file = trace, file
        self._lines: list[str] = []
        self._pids: dict[Hashable, int] = {}
        self._tracks: dict[Hashable, str] = {}
        self._stages = {
            stage: (number, traced, json.dumps(traced.label), json.dumps(f"{traced.label} queue"))
            for number, graph in enumerate(trace.graphs)
            for stage, traced in graph.stages.items()
        }
        self._queued: dict[str, int] = {}  # by track: the longest wait among its call's messages
        self._recent: OrderedDict[tuple[int, int], tuple[str, str]] = OrderedDict()
        self._arrows = 0
        self._open: dict[int, _Range] = {}
        self._stacks: dict[str, dict[int, _Range]] = {}
        self._label = functools.lru_cache(4096)(self._describe)

    def write(self) -> None:
        trace = self._trace
        other = {"events": trace.count, "lost_events": trace.lost, "monotonic_ns": trace.began}
        head = f'{{"displayTimeUnit":"ms","otherData":{json.dumps(other)},"traceEvents":[\n'
        self._file.write(head.encode())
        for stage, (_, traced, _, _) in self._stages.items():
            for instance in range(traced.instances):
                self._node_track(stage, instance)
        for end, thread, kind, start, key, value, subject, instance in trace.in_order():
            if kind >= Kind.RANGE_BEGAN:
                self._other_event(kind, start, end, key, value, subject, thread)
            elif subject in self._stages:
                self._node_event(kind, start, end, key, value, subject, instance)
            if len(self._lines) >= _FLUSH_EVENTS:
                self._flush()
        for key in reversed(list(self._open)):
            self._end_range(key, trace.ended, ',"unfinished":true')
        self._flush()
        name = f"{trace.lost} events lost: a buffer was full" if trace.lost else "profiler stopped"
        last = f'{{"ph":"i","s":"g","pid":0,"tid":0,"ts":{self._at(trace.ended)},"name":"{name}"}}'
        self._file.write(f"{last}\n]}}\n".encode())

    def _flush(self) -> None:
        self._file.write("".join([f"{{{line}}},\n" for line in self._lines]).encode())
        self._lines.clear()

    def _at(self, nanoseconds: int) -> str:
        return f"{max(nanoseconds - self._trace.began, 0) / 1000:.3f}"

    def _slice(self, track: str, start: int, end: int, what: str, arguments: str) -> None:
        start = max(start, self._trace.began)
        self._lines.append(
            f'"ph":"X",{track},"ts":{self._at(start)},"dur":{max(end - start, 0) / 1000:.3f},'
            f'{what},"args":{{{arguments}}}'
        )

    def _instant(self, track: str, when: int, what: str, arguments: str) -> None:
        self._lines.append(
            f'"ph":"i","s":"t",{track},"ts":{self._at(when)},{what},"args":{{{arguments}}}'
        )

    # Tracks

    def _name(self, where: str, of: str, name: str, order: int) -> None:
        for field, value in ("name", name), ("sort_index", order):
            arguments = json.dumps({field: value})
            self._lines.append(f'"ph":"M",{where},"name":"{of}_{field}","args":{arguments}')

    def _new_track(self, key: Hashable, group: Hashable, group_name: str, name: str) -> str:
        number = len(self._pids) + len(self._tracks) + 1
        if group not in self._pids:
            self._pids[group] = number
            self._name(f'"pid":{number}', "process", group_name, number)
            number += 1
        track = self._tracks[key] = f'"pid":{self._pids[group]},"tid":{number}'
        self._name(track, "thread", name, number)
        return track

    def _node_track(self, stage: int, instance: int) -> str:
        track = self._tracks.get((stage, instance))
        if track is None:
            number, traced, _, _ = self._stages[stage]
            name = f"{traced.label} #{instance}" if traced.instances > 1 else traced.label
            graph = f"graph {self._trace.graphs[number].outline.name}"
            track = self._new_track((stage, instance), number, graph, name)
        return track

    def _track(self, group: str, name: str, thread: int = 0) -> str:
        key = group, name, thread
        return self._tracks.get(key) or self._new_track(key, group, group, name)

    def _track_at(self, place: int, thread: int) -> str:
        if place < 0:
            return self._track(*self._trace.elsewhere[place])
        if place >> INSTANCE_BITS in self._stages:
            return self._node_track(*divmod(place, 1 << INSTANCE_BITS))
        return self._track("threads", self._trace.thread_names[thread], thread)

    # Nodes

    def _node_event(
        self,
        kind: int,
        start: int,
        end: int,
        transaction: int,
        value: int,
        stage: int,
        instance: int,
    ) -> None:
        graph, traced, name, queue = self._stages[stage]
        track = self._node_track(stage, instance)
        if kind == Kind.CALLED:
            arguments = f'"transaction":{transaction}'
            if track in self._queued:
                arguments += f',"queued_us":{self._queued.pop(track) / 1000:.3f}'
            if value > 1 or self._trace.graphs[graph].nodes[traced.node].is_batched:
                arguments += f',"batch_size":{value}'
            self._slice(track, start, end, f'"cat":"node","name":{name}', arguments)
            for outlasting in self._stacks.pop(track, {}).values():
                outlasting.is_nested = False
        elif kind in (Kind.QUEUED, Kind.WAITED):
            when = self._at(end)
            self._lines.append(
                f'"ph":"C","pid":{self._pids[graph]},"ts":{when},"cat":"queue","name":{queue},'
                f'"args":{{"depth":{value}}}'
            )
            if kind == Kind.WAITED:
                self._queued[track] = max(self._queued.get(track, 0), end - start)
                self._follow(transaction, stage, traced.upstream, track, when)
        elif kind in _INSTANTS:
            what, unit = _INSTANTS[kind]
            self._instant(track, end, what, f'"transaction":{transaction},"{unit}":{value}')

    def _follow(
        self, transaction: int, stage: int, upstream: tuple[int, ...], track: str, when: str
    ) -> None:
        """Draw an arrow from each call that led to the one that starts now."""
        for source in upstream:
            if origin := self._recent.get((transaction, source)):
                self._arrows += 1
                flow = f'"cat":"transaction","name":"transaction","id":{self._arrows}'
                self._lines.append(f'"ph":"s",{origin[0]},"ts":{origin[1]},{flow}')
                self._lines.append(f'"ph":"f","bp":"e",{track},"ts":{when},{flow}')
        self._recent[transaction, stage] = track, when
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

    # Ranges, marks, threads and devices

    def _other_event(
        self, kind: int, start: int, end: int, key: int, value: int, subject: int, thread: int
    ) -> None:
        if kind == Kind.RANGE_BEGAN:
            opened = self._open[key] = _Range(key, subject, start, self._track_at(value, thread))
            self._stacks.setdefault(opened.track, {})[key] = opened
        elif kind == Kind.RANGE_ENDED:
            self._end_range(key, end)
        elif kind == Kind.MARKED:
            self._instant(self._track_at(value, thread), end, *self._label(subject))
        elif kind == Kind.AWAITED_GIL:
            track = self._track("waits for the GIL", self._trace.thread_names[thread], thread)
            self._slice(track, start, end, '"cat":"gil","name":"wait for the GIL"', "")
        else:
            self._device_event(start, end, key, value, subject)

    def _describe(self, subject: int) -> tuple[str, str]:
        tag, name, stack = self._trace.label(subject)
        arguments = {"tag": tag, "call_stack": stack} if stack else {"tag": tag}
        return f'"cat":"{tag}","name":{json.dumps(name)}', json.dumps(arguments)[1:-1]

    def _end_range(self, key: int, when: int, more: str = "") -> None:
        """A range that overlaps its neighbours is written as an asynchronous one."""
        ended = self._open.pop(key, None)
        if ended is None:
            return
        what, arguments = self._label(ended.subject)
        if ended.is_nested:
            stack = self._stacks[ended.track]
            while (top := stack.popitem()[1]) is not ended:
                top.is_nested = False
            self._slice(ended.track, ended.began, when, what, arguments + more)
            return
        for phase, time in ("b", ended.began), ("e", when):
            self._lines.append(
                f'"ph":"{phase}",{ended.track},"ts":{self._at(time)},"id2":{{"local":"{key:#x}"}},'
                f'{what},"args":{{{arguments}{more}}}'
            )

    def _device_event(self, start: int, end: int, modelled: int, nbytes: int, subject: int) -> None:
        label = self._trace.device_label(subject)
        arguments: dict[str, Any] = {"bytes": nbytes, "modelled_us": modelled / 1000}
        arguments |= {f"modelled_{unit}": ratio for unit, ratio in label.units}
        what = f'"cat":"device","name":{json.dumps(f"{label.kind} {label.name}".strip())}'
        track = self._track("simulated devices", label.device)
        self._slice(track, start, end, what, json.dumps(arguments)[1:-1])


_INSTANTS: dict[int, tuple[str, str]] = {
    Kind.DROPPED: ('"cat":"drop","name":"drop"', "messages"),
    Kind.FAILED: ('"cat":"error","name":"error"', "messages"),
    Kind.COPIED: ('"cat":"copy","name":"copy"', "bytes"),
}
