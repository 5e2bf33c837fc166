from typing import final

from dflow._core.stage import Stage

__all__ = ["Join"]

@final
class Join(Stage):
    keeps_boundaries: bool
    def __init__(
        self,
        name: str,
        inputs: int,
        *,
        depth: int,
        limit: int | None,
        latest: dict[int, object],
        same_rate: bool,
        align: tuple[int, float | None, bool] | None,
    ) -> None: ...
