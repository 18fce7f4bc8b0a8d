"""`flatten`: rows end to end, for attention without padding."""

from __future__ import annotations

from typing import Any, NamedTuple, overload

from fastbatch._core import as_int, as_int64, flatten_rows
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged.casting import as_dtype, fill_item
from fastbatch.arrays.ragged.conversion import cast_rows, select_rows
from fastbatch.arrays.types import Array, DTypeLike, Int64Array, Integers

MAX_TOKENS = 2**31 - 1  # attention kernels count tokens in int32


class Flat(NamedTuple):
    """Rows end to end. A segment is one row, or the padding after the last row of a pack.

    Attributes:
        values: The steps, of shape `(length, *features)` or `(packs, length, *features)`.
        position_ids: Each step's position in its segment, from 0, as int64.
        segment_ids: Each step's row within its pack, from 1, as int32. Padding has 0.
        cu_seqlens: Where each segment starts, and where the last ends, as int32. It counts through
            all the packs as if they were one sequence.
        max_length: The length of the longest segment, which may be the padding.
    """

    values: Array
    position_ids: Int64Array
    segment_ids: Array
    cu_seqlens: Array
    max_length: int

    def __repr__(self) -> str:
        return (
            f"Flat({self.values.dtype} values of shape {self.values.shape}, "
            f"{len(self.cu_seqlens) - 1:,} segments, max_length={self.max_length})"
        )


class PaddedFlat(NamedTuple):
    """A `Flat` in which each row is padded to a multiple. That padding also has segment id 0.

    Attributes:
        cu_seqlens: The running sum of the real tokens. It has an entry for each row, and an empty
            entry for the padding at the end of a pack.
        max_length: The most slots that one of those entries takes.
        cu_seqlens_padded: The running sum of their slots, which is where each starts in `values`.
    """

    values: Array
    position_ids: Int64Array
    segment_ids: Array
    cu_seqlens: Array
    max_length: int
    cu_seqlens_padded: Array


@overload
def flatten(
    rows: Any,
    indices: Integers | Plan | None = None,
    *,
    length: int | None = None,
    fill: Any = 0,
    dtype: DTypeLike | None = None,
    row_multiple: None = None,
) -> Flat: ...
@overload
def flatten(
    rows: Any,
    indices: Integers | Plan | None = None,
    *,
    length: int | None = None,
    fill: Any = 0,
    dtype: DTypeLike | None = None,
    row_multiple: int,
) -> PaddedFlat: ...
def flatten(
    rows: Any,
    indices: Integers | Plan | None = None,
    *,
    length: int | None = None,
    fill: Any = 0,
    dtype: DTypeLike | None = None,
    row_multiple: int | None = None,
) -> Flat | PaddedFlat:
    """Lays `rows[indices]` end to end, with what attention needs to keep them apart.

    Args:
        rows: A `Ragged`, or anything that `Ragged.from_rows` takes.
        indices: The rows to read, or None for all. With a `Plan`, each batch is one pack, and the
            arrays are `(packs, length)`.
        length: The size to fill up to; more tokens than that are an error. By default it is the
            capacity of a plan from `pack`, and otherwise just enough.
        fill: The value after the last row.
        dtype: The dtype of `values`. A value or a `fill` that it cannot hold is an error.
        row_multiple: Fills each row up to a multiple, as context parallelism needs, and gives a
            `PaddedFlat`. Give `pack` the same.

    The packs of one call have one width, so an oversize row widens them all.

    >>> flat = flatten([[11, 12, 13], [21, 22]], length=6)
    >>> flat.values.tolist(), flat.position_ids.tolist()
    ([11, 12, 13, 21, 22, 0], [0, 1, 2, 0, 1, 0])
    >>> flat.segment_ids.tolist(), flat.cu_seqlens.tolist(), flat.max_length
    ([1, 1, 1, 2, 2, 0], [0, 3, 5, 6], 3)
    """
    if length is not None:
        length = as_int(length, "length")
    if row_multiple is not None:
        row_multiple = as_int(row_multiple, "row_multiple", 1)
    packs = None
    if isinstance(indices, Plan):
        if length is None and indices.packed and indices.widths is not None:
            length = int(indices.widths.max(initial=0))
        packs, indices = indices.offsets, indices.indices
    numbers = None if indices is None else as_int64(indices, "indices")
    wanted = None if dtype is None else as_dtype(dtype)
    table, chosen = select_rows(rows, numbers, "rows", "row {}", wanted)
    wanted = table.dtype if wanted is None else wanted
    item = fill_item(fill, wanted)
    fields = flatten_rows(table, chosen, packs, length, wanted, item, row_multiple)
    if fields is None:  # NumPy does the cast, or finds the value that does not fit
        converted = cast_rows(table, chosen, wanted, numbers)
        fields = flatten_rows(converted, None, packs, length, wanted, item, row_multiple)
        assert fields is not None
    return Flat(*fields) if row_multiple is None else PaddedFlat(*fields)
