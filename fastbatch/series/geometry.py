"""Which steps a window and its target take, counted from the window's first."""

from __future__ import annotations

from typing import NamedTuple

from fastbatch.arrays.arguments import as_int, check_choice

# Steps before a series are negative, so with `min_size` a span must fit an int64 twice.
_MAX_PADDED_SPAN = 2**62 - 1


class Steps(NamedTuple):
    """`size` steps, `dilation` apart, from `offset` steps after a window's first.

    A size of None is one step without its axis. An offset of None is a series' only entry.
    """

    offset: int | None
    size: int | None
    dilation: int = 1


class Geometry(NamedTuple):
    size: int
    stride: int
    dilation: int
    lead: int
    horizon: int | None
    min_size: int | None
    align: str

    @staticmethod
    def checked(
        size: int,
        stride: int,
        dilation: int,
        lead: int = 0,
        horizon: int | None = 1,
        min_size: int | None = None,
        align: str = "start",
    ) -> Geometry:
        size, dilation = as_int(size, "size", 1), as_int(dilation, "dilation", 1)
        check_choice(align, "align", ("start", "end"))
        geometry = Geometry(
            size,
            as_int(stride, "stride", 1),
            dilation,
            as_int(lead, "lead", max((1 - size) * dilation, -(2**63))),
            None if horizon is None else as_int(horizon, "horizon", 1),
            None if min_size is None else as_int(min_size, "min_size", 1, size),
            align,
        )
        limit = 2**63 - 1 if min_size is None else _MAX_PADDED_SPAN
        if geometry.span > limit:
            raise ValueError(f"a window would cover {geometry.span} steps, more than {limit}")
        return geometry

    @property
    def input_span(self) -> int:
        """The steps from a window's first to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def target_offset(self) -> int:
        """How many steps after a window's first its target begins."""
        return self.input_span - 1 + self.lead

    @property
    def target_size(self) -> int:
        return self.horizon or 1

    @property
    def span(self) -> int:
        """The steps from a window's first to its target's last, or to its own if that is later."""
        return max(self.input_span, self.target_offset + self.target_size)

    @property
    def padding(self) -> int:
        """How many steps before its series a window may begin."""
        return (self.size - (self.min_size or self.size)) * self.dilation

    @property
    def input_steps(self) -> Steps:
        return Steps(0, self.size, self.dilation)

    @property
    def target_steps(self) -> Steps:
        return Steps(self.target_offset, self.horizon)
