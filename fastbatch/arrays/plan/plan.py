"""`Plan`: which rows form each batch."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from fastbatch._core import (
    RowTable,
    as_int,
    as_int64,
    check_offsets,
    join_batches,
    seed_key,
    shuffled_range,
)
from fastbatch.arrays.arguments import as_flag, as_position, check_choice, counted_from_start
from fastbatch.arrays.plan.costs import as_costs, batch_costs, count_slots
from fastbatch.arrays.plan.restore import restore_order
from fastbatch.arrays.plan.sharding import TAILS, Spans, Tail, as_rank, as_world_size, shard
from fastbatch.arrays.types import Array, Int64Array, Integers

_FIELDS = (
    "indices", "offsets", "widths", "packed", "dropped", "lower_bound", "costs", "shuffled",
    "together",
)  # fmt: skip
_NO_ROWS = np.empty(0, np.int64)


class PlanStats(NamedTuple):
    """The size of a plan: its batches have `slots` places, of which `tokens` are not padding."""

    batches: int
    rows: int
    tokens: int
    slots: int

    @property
    def efficiency(self) -> float:
        """`tokens / slots`; 1.0 where there are no slots."""
        return self.tokens / self.slots if self.slots else 1.0


class Plan:
    """Which rows form each batch: batch `b` is `indices[offsets[b]:offsets[b + 1]]`.

    Attributes:
        widths: Each batch's bucket bound or pack capacity, else None.
        packed: Whether the batches are packs, whose rows lie end to end.
        dropped: The rows left out on request.
        lower_bound: For a plan from `pack`, a proven lower bound on the number of packs, else None.
        costs: Each batch's cost, usually its size in tokens, else None. `shard` reads it.
        shuffled: Whether the batches are in random order. If so, `shard` may reorder them so that
            the ranks get batches of similar cost in each step.
        together: A key for each row number, else None. When `shard` splits a batch, adjacent rows
            with the same key stay together.

    Plans are equal if their batches, `widths`, `packed` and `dropped` are.

    >>> plan = Plan([2, 0, 1], [0, 2, 3])
    >>> plan.tolist(), plan.sizes.tolist()
    ([[2, 0], [1]], [2, 1])
    """

    __slots__ = ("__weakref__", *_FIELDS)
    indices: Int64Array
    offsets: Int64Array
    widths: Int64Array | None
    packed: bool
    dropped: Int64Array
    lower_bound: int | None
    costs: Int64Array | None
    shuffled: bool
    together: Int64Array | None

    def __new__(
        cls,
        indices: Integers,
        offsets: Integers,
        *,
        widths: Integers | None = None,
        packed: bool = False,
        dropped: Integers | None = None,
        lower_bound: int | None = None,
        costs: Integers | None = None,
        shuffled: bool = False,
        together: Integers | None = None,
    ) -> Plan:
        indices, offsets = as_int64(indices, "indices"), as_int64(offsets, "offsets")
        check_offsets(offsets, len(indices), "batch", "indices")
        if offsets[0] != 0 or offsets[-1] != len(indices):
            raise ValueError(
                f"offsets must run from 0 to the number of indices, {len(indices)}, "
                f"not from {offsets[0]} to {offsets[-1]}"
            )
        if together is not None:
            together = as_int64(together, "together")
            counted_from_start(indices, len(together))  # which refuses a row without a key
        return cls._of(
            indices,
            offsets,
            widths=_one_per_batch(widths, "widths", len(offsets) - 1),
            packed=as_flag(packed, "packed"),
            dropped=None if dropped is None else as_int64(dropped, "dropped"),
            lower_bound=None if lower_bound is None else as_int(lower_bound, "lower_bound"),
            costs=_one_per_batch(costs, "costs", len(offsets) - 1),
            shuffled=as_flag(shuffled, "shuffled"),
            together=together,
        )

    @classmethod
    def _of(
        cls,
        indices: Int64Array,
        offsets: Int64Array,
        *,
        widths: Int64Array | None = None,
        packed: bool = False,
        dropped: Int64Array | None = None,
        lower_bound: int | None = None,
        costs: Int64Array | None = None,
        shuffled: bool = False,
        together: Int64Array | None = None,
    ) -> Plan:
        """The constructor without its checks, for what a kernel made."""
        plan = object.__new__(cls)
        plan.indices, plan.offsets, plan.widths, plan.packed = indices, offsets, widths, packed
        plan.dropped = _NO_ROWS if dropped is None else dropped
        plan.lower_bound, plan.costs, plan.shuffled = lower_bound, costs, shuffled
        plan.together = together
        return plan

    def _fields(self) -> dict[str, Any]:
        """The arguments that would make this plan again."""
        return {name: getattr(self, name) for name in _FIELDS}

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self._fields()
        arrays = fields.pop("indices"), fields.pop("offsets")
        return functools.partial(type(self), **fields), arrays

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, batch: int | np.integer[Any]) -> Int64Array: ...
    @overload
    def __getitem__(self, batch: slice) -> Plan: ...
    def __getitem__(self, batch: int | np.integer[Any] | slice) -> Int64Array | Plan:
        """The row numbers of one batch, or for a slice the plan of those batches."""
        if isinstance(batch, slice):
            return self._select(as_int64(range(len(self))[batch], "batches"))
        position = as_position(batch, len(self), "batch")
        return self.indices[self.offsets[position] : self.offsets[position + 1]]

    def __iter__(self) -> Iterator[Int64Array]:
        return map(self._batches().row, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        return self.packed == other.packed and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("offsets", "widths", "dropped", "indices")
        )

    def __repr__(self) -> str:
        dropped = f", {len(self.dropped):,} dropped" if len(self.dropped) else ""
        kind = "packs" if self.packed else "batches"
        return f"Plan({len(self):,} {kind}, {len(self.indices):,} rows{dropped})"

    @property
    def sizes(self) -> Int64Array:
        """The number of rows in each batch."""
        return self.offsets[1:] - self.offsets[:-1]

    def tolist(self) -> list[list[int]]:
        """The batches as lists of `int`."""
        rows = self.indices.tolist()
        return [rows[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def shuffle(self, seed: int | None, epoch: int = 0) -> Plan:
        """The same batches, in the order of `permutation(len(self), seed, epoch)`."""
        key = seed_key(seed, epoch)
        if key is None:
            return self
        plan = self._select(shuffled_range(len(self), key))
        plan.lower_bound, plan.shuffled = self.lower_bound, True
        return plan

    def shard(self, rank: int, world_size: int, tail: Tail = "split") -> Plan:
        """The batches of one rank. Every rank gets the same number of them.

        `tail` says what to do if the batches do not divide evenly. `"split"` halves the batches
        with the most rows until they do. `"drop"` leaves batches out and lists their rows in
        `dropped`. `"repeat"` repeats some batches. `"uneven"`, for evaluation, is the exception: it
        leaves the last ranks one batch short.

        In an unshuffled plan, rank `r` takes batches `r, r + world_size, ...`; in a shuffled one,
        batches of similar cost are brought into the same step.

        >>> plan = Plan([0, 1, 2, 3], [0, 2, 3, 4])
        >>> [plan.shard(rank, 2).tolist() for rank in (0, 1)]
        [[[0], [2]], [[1], [3]]]
        """
        world_size = as_world_size(world_size)
        rank = as_rank(rank, world_size)
        check_choice(tail, "tail", TAILS)
        sharding = shard(self, Spans.of(self), world_size, tail)
        own = sharding.spans.select(sharding.steps[: sharding.steps_of(rank), rank])
        left_out, _ = sharding.left_after(sharding.num_steps).gather(self.indices)
        return Plan._of(
            *own.gather(self.indices),
            widths=None if self.widths is None else self.widths[own.origins],
            packed=self.packed,
            dropped=np.concatenate([self.dropped, left_out]),
            costs=None if self.costs is None else own.costs(self.offsets, self.costs),
            shuffled=self.shuffled,
            together=self.together,
        )

    def with_costs(self, row_costs: Sequence[float] | Array) -> Plan:
        """The same batches, each costing the sum of its rows' `row_costs`.

        `shard` brings a shuffled plan's batches of similar cost into one step. Costs are kept as
        integers: small fractional ones are all scaled up by a power of two first.

        >>> Plan([2, 0, 1], [0, 2, 3]).with_costs([1, 4, 9]).costs.tolist()
        [10, 4]
        """
        costs = batch_costs(as_costs(row_costs, "row_costs"), self.indices, self.offsets)
        fields: dict[str, Any] = {**self._fields(), "costs": costs}
        return Plan._of(**fields)

    def stats(self, lengths: Integers) -> PlanStats:
        """Counts the tokens, and the slots that hold them.

        A padded batch has rows x width slots, and a pack has as many slots as its width. If the
        plan has no `widths`, a batch is as wide as its longest row. For `(n, k)` lengths, the
        columns are summed.

        >>> stats = Plan([0, 1, 2], [0, 2, 3]).stats([1, 3, 4])
        >>> stats, stats.efficiency
        (PlanStats(batches=2, rows=3, tokens=8, slots=10), 0.8)
        """
        tokens, slots = count_slots(lengths, self.indices, self.offsets, self.widths, self.packed)
        return PlanStats(len(self), len(self.indices), tokens, slots)

    def restore(self, outputs: Any, *, size: int | None = None, fill: Any = None) -> Any:
        """Puts results that came in plan order back in row order.

        `outputs` has one entry for each of `indices`, never one for each batch: join the batches'
        outputs first. An array, a PyTorch tensor or a `Ragged` comes back as the same type, and any
        other iterable as a list. Rows that are not in the plan, such as dropped ones or another
        rank's, have no entry in the result. A repeated row gets its first output.

        With `size`, the result has one entry for each of `size` rows, and rows without an output
        get `fill`. An array or a tensor then needs a `fill`; for a `Ragged` it is a row, by default
        empty.

        >>> Plan([2, 0, 1], [0, 2, 3]).restore(["c", "a", "b"])
        ['a', 'b', 'c']
        >>> Plan([2, 0], [0, 2]).restore(["c", "a"], size=4)
        ['a', None, 'c', None]
        """
        return restore_order(outputs, self.indices, len(self), size, fill)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan to one file, atomically and without pickle."""
        from fastbatch.arrays.plan.file import save_plan

        if self.together is not None:
            raise ValueError(
                "a plan file cannot hold the keys of together; to save the batches alone, which "
                "shard may then split anywhere, save Plan(plan.indices, plan.offsets)"
            )
        save_plan(self._fields(), path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Plan:
        """Reads a plan that `save` wrote. A damaged file is a `ValueError`."""
        from fastbatch.arrays.plan.file import stored_plan

        with stored_plan(path) as fields:
            return Plan(**fields)

    def _batches(self) -> RowTable:
        return RowTable((self.indices,), (self.offsets,), self.indices.dtype, ())

    def _select(self, batches: Int64Array) -> Plan:
        """The plan of `batches`, in that order. A part of a plan has no `lower_bound`."""
        return Plan._of(
            *self._batches().take(batches),
            widths=None if self.widths is None else self.widths[batches],
            packed=self.packed,
            dropped=self.dropped,
            costs=None if self.costs is None else self.costs[batches],
            shuffled=self.shuffled,
            together=self.together,
        )


def joined(plans: list[Plan], key: int | None = None, rows: list[Array] | None = None) -> Plan:
    """The batches of one or more plans: in turn, or shuffled by `key`. It leaves out `dropped`.

    With `rows`, row `i` of plan `p` becomes `rows[p][i]`.
    """
    filled = [plan for plan in plans if len(plan.offsets) > 1] or plans[:1]
    if len(filled) == 1 and key is None and rows is None:
        return filled[0]
    indices, offsets, order = join_batches(
        [plan.indices for plan in plans], [plan.offsets for plan in plans], rows, key
    )

    def of_all(arrays: list[Any]) -> Int64Array | None:
        return None if any(array is None for array in arrays) else np.concatenate(arrays)[order]

    return Plan._of(
        indices,
        offsets,
        widths=of_all([plan.widths for plan in filled]),
        packed=all(plan.packed for plan in filled),
        costs=of_all([plan.costs for plan in filled]),
        shuffled=key is not None or all(plan.shuffled for plan in filled),
    )


def _one_per_batch(values: Integers | None, name: str, batches: int) -> Int64Array | None:
    if values is None:
        return None
    array = as_int64(values, name)
    if len(array) != batches:
        raise ValueError(
            f"{name} must have one entry for each of {batches} batches, not {len(array)}"
        )
    if batches and array.min() < 0:
        raise ValueError(f"{name}[{array.argmin()}] must be at least 0, not {array.min()}")
    return array
