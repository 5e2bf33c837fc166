"""What a node's dynamic batches have been like, and which of their settings to change."""

from typing import NamedTuple

_MUCH_PADDING = 0.2
_FULL = 0.9  # of max_size


class Batches(NamedTuple):
    mean_size: float
    padding: float | None  # the share of all that it computed; None if the lengths are unknown
    mean_cost: float
    learnt_cost: float | None  # the most that a batch may cost, if its times have set that
    max_size: int
    max_padding: float | None
    has_limits: bool
    sorts: bool
    fills: bool

    def __str__(self) -> str:
        text = f"has run batches of {self.mean_size:.1f} on average"
        if self.padding is not None:
            text += f", and {self.padding:.0%} of them was padding"
        if self.learnt_cost is not None and not self._is_full:
            text += f"; from their times, it keeps length times count to {self.learnt_cost:,.0f}"
        return text

    @property
    def _is_full(self) -> bool:
        return self.mean_size >= _FULL * self.max_size

    def advice(self, is_model: bool, is_short: bool) -> str | None:
        """None if no other setting is likely to help."""
        is_wasteful = self.padding is not None and self.padding >= _MUCH_PADDING
        if is_wasteful and self.fills and not self._is_full:
            return (
                "Its batches are filled up with empty rows: try a max_wait_ms, or a smaller size."
            )
        if is_wasteful and not is_short and self.learnt_cost is None:
            mends = [] if self.sorts else [f"sort_window={16 * self.max_size}"]
            if is_model and self.has_limits:
                mends.append("no max_cost or max_padding, so that it finds its own limits")
            elif not self.fills and (self.max_padding is None or self.max_padding >= _MUCH_PADDING):
                mends.append("max_padding=0.1")
            if mends:
                return f"Much of its work is padding: try {' and '.join(mends)}."
        if is_wasteful and not is_short and not self.sorts:
            return f"Much of its work is padding: try sort_window={16 * self.max_size}."
        has_room = self.learnt_cost is not None and self.learnt_cost >= 4 * self.mean_cost
        if self._is_full and not self.fills and (is_short or has_room):
            return f"Its batches are full, and cheap: try a max_size of {4 * self.max_size}."
        return None
