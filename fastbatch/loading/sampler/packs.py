"""Steps of a fixed number of packs, for compilers that want one shape.

To a sampler, a step is one batch: the rows of its packs, one pack after another. So it is shared
among ranks, split and resumed as any batch is. Filling packs in that order finds them again, and
never takes more packs than the planner did, for a step or for any part of one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastbatch.arrays.arguments import as_int, as_int64
from fastbatch.arrays.packing import pack
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Integers
from fastbatch.loading.sampler.buffered import BufferedSampler
from fastbatch.loading.sampler.planner import built_in
from fastbatch.loading.sampler.protocol import Converted, Schedule
from fastbatch.loading.sampler.sampler import BatchSampler

T = TypeVar("T")

MOST_PACKS = 1 << 20


@built_in
def pack_steps(lengths: Integers, max_tokens: int, packs: int, **options: Any) -> Plan:
    """A plan in which each batch is the rows of `packs` packs of `pack`, or of the last few.

    >>> pack_steps([3, 3, 2, 1], 3, 2).tolist()
    [[0, 1], [2, 3]]
    """
    plan = pack(lengths, max_tokens, **options)
    firsts = np.arange(0, len(plan), as_int(packs, "packs", 1, MOST_PACKS))
    return Plan._of(
        plan.indices,
        np.append(plan.offsets[firsts], len(plan.indices)),
        dropped=plan.dropped,
        costs=None if plan.costs is None else np.add.reduceat(plan.costs, firsts),
        shuffled=plan.shuffled,
    )


class PackSampler(BatchSampler):
    """A `BatchSampler` of `pack_steps` that yields a `Plan` of exactly `packs` packs for each step.

    >>> sampler = PackSampler(pack_steps, [3, 2, 2], seed=None, max_tokens=3, packs=2)
    >>> [step.tolist() for step in sampler]
    [[[0], [1]], [[2], []]]
    """

    def schedule(self, epoch: int) -> Schedule:
        return Converted(super().schedule(epoch), self._in_packs)

    def through(self, deliver: Callable[[Iterator[Any]], Iterable[T]]) -> Generator[T, None, None]:
        return super().through(lambda batches: deliver(map(self._in_packs, batches)))

    def _in_packs(self, batch: list[int]) -> Plan:
        rows, source, options = as_int64(batch, "rows"), self.lengths, self._planner.options
        lengths = source._table.lengths(rows) if isinstance(source, Ragged) else source[rows]
        max_tokens, packs = options["max_tokens"], options["packs"]
        filled = pack(lengths, max_tokens, method="sequential", max_rows=options.get("max_rows"))
        offsets = np.full(packs + 1, len(rows))
        offsets[: len(filled)] = filled.offsets[:-1]
        return Plan._of(rows, offsets, widths=np.full(packs, max_tokens), packed=True)


class BufferedPackSampler(PackSampler, BufferedSampler):
    """A `PackSampler` that plans a buffer of rows at a time."""
