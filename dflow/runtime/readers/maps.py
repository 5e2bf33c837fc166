"""`graph.map`: checks its arguments and adds the progress bar."""

from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from typing import Any, Protocol

from dflow._core.readers import Entrance, MapIterator
from dflow._extras import require
from dflow._suggestions import suggestion
from dflow.errors import GraphError
from dflow.plan.batches import check_count
from dflow.plan.nodes import Plan
from dflow.plan.steps import Layout

ON_ERROR = ("raise", "return", "skip")


class StartableGraph(Protocol):
    """What a map needs of its graph. `entrance` comes with `start`."""

    plan: Plan
    layout: Layout
    entrance: Entrance

    def start(self) -> None: ...


def start_map(
    graph: StartableGraph,
    owner: object,
    iterables: Sequence[Iterable[object]],
    on_error: str,
    read_ahead: int | None,
    progress: bool,
) -> Iterator[Any]:
    names = [each.name for each in graph.plan.inputs]
    if len(iterables) != len(names):
        raise GraphError(
            f"the graph takes {len(names)} input(s), {', '.join(names)}, but map got "
            f"{len(iterables)} iterable(s); give one for each, or zip(*rows) for rows of inputs"
        )
    if on_error not in ON_ERROR:
        raise GraphError(f"on_error cannot be {on_error!r}; {suggestion(on_error, ON_ERROR)}")
    if read_ahead is not None:
        check_count("read_ahead", read_ahead, 1, 2**62)
    tqdm = require("tqdm.auto", "progress", "map(progress=True)") if progress else None
    inputs = iter(iterables[0]) if len(iterables) == 1 else zip(*iterables, strict=False)
    graph.start()
    results = MapIterator(
        graph.entrance,
        inputs,
        on_error=on_error,
        read_ahead=read_ahead or graph.layout.capacity,
        owner=owner,
    )
    if tqdm is None:
        return results
    total = min((len(each) for each in iterables if isinstance(each, Sized)), default=None)
    return _with_bar(results, tqdm.tqdm, total)


def _with_bar(results: MapIterator, new_bar: Any, total: int | None) -> Generator[Any, None, None]:
    """The bar counts inputs, whatever became of them."""
    with new_bar(total=total) as bar:
        try:
            for result in results:
                bar.update(results.finished - bar.n)
                yield result
            bar.update(results.finished - bar.n)
        finally:
            results.close()
