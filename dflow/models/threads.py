"""The budget of threads that the models of a graph share.

Each session has a pool of its own, sized here. ONNX Runtime's process-wide pool is not an option
for a library: once it exists, every session that the program opens with default options fails.
"""

from collections.abc import Sequence

from dflow.errors import OptionError
from dflow.transport.shared.limits import available_cpus

__all__ = ["available_cpus", "check_threads", "share_threads"]


def check_threads(threads: object) -> None:
    if threads is not None and (type(threads) is not int or threads < 1):
        raise OptionError(f"threads must be None or a whole number from 1 up, not {threads!r}")


def share_threads(
    requested: Sequence[int | None],
    weights: Sequence[float] | None = None,
    *,
    cpus: int | None = None,
) -> list[int]:
    """Divide the CPUs among model instances, with one entry for each.

    A number is kept as asked. The entries that are None share the rest in proportion to
    `weights` (say, the models' sizes), and get at least 1: the thread that calls the model.
    """
    for threads in requested:
        check_threads(threads)
    shares = [threads or 0 for threads in requested]
    free = max(0, (cpus or available_cpus()) - sum(shares))
    weight = {i: weights[i] if weights else 1 for i, share in enumerate(shares) if not share}
    if weight:
        for _ in range(free):  # Sainte-Laguë apportionment
            shares[max(weight, key=lambda i: weight[i] / (2 * shares[i] + 1))] += 1
    return [max(1, share) for share in shares]
