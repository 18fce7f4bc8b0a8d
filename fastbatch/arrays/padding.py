"""`pad` and `unpad`: between rows of different lengths and a rectangular array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from fastbatch._core import (
    RowError,
    RowTable,
    TooLong,
    Walk,
    pad_nest,
    pad_rows,
    unpad_by_fill,
    unpad_by_lengths,
    unpad_by_mask,
)
from fastbatch.arrays.arguments import as_flag, as_int, as_int64, check_choice
from fastbatch.arrays.lengths import how_many_do
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import as_dtype, cast, fill_item, native
from fastbatch.arrays.ragged.conversion import (
    as_array,
    cast_nest,
    cast_rows,
    read_rows,
    table_from_walk,
    values_of,
)
from fastbatch.arrays.ragged.nest import Nest, outer_row_holding
from fastbatch.arrays.types import Array, ArrayLike, DTypeLike, Int64Array, Integers

_RIGHT = "right"
_BOOL = np.dtype(bool)


@overload
def pad(
    rows: Any,
    indices: Integers | None = ...,
    *,
    fill: Any = ...,
    length: int | Sequence[int | None] | None = ...,
    multiple_of: int | Sequence[int] = ...,
    side: Literal["right", "left"] = ...,
    truncate: bool = ...,
    dtype: DTypeLike | None = ...,
    return_mask: Literal[False] = ...,
    out: Array | None = ...,
) -> Array: ...
@overload
def pad(
    rows: Any,
    indices: Integers | None = ...,
    *,
    fill: Any = ...,
    length: int | Sequence[int | None] | None = ...,
    multiple_of: int | Sequence[int] = ...,
    side: Literal["right", "left"] = ...,
    truncate: bool = ...,
    dtype: DTypeLike | None = ...,
    return_mask: Literal[True],
    out: Array | None = ...,
) -> tuple[Array, Array]: ...
def pad(
    rows: Any,
    indices: Integers | None = None,
    *,
    fill: Any = 0,
    length: int | Sequence[int | None] | None = None,
    multiple_of: int | Sequence[int] = 1,
    side: Literal["right", "left"] = "right",
    truncate: bool = False,
    dtype: DTypeLike | None = None,
    return_mask: bool = False,
    out: Array | None = None,
) -> Array | tuple[Array, Array]:
    """Gathers `rows[indices]` into one array, filling out the short rows.

    Nested lists, Python's or Arrow's, are padded on every level. An array's trailing axes and
    Arrow's fixed-size lists are features, and stay as they are.

    Args:
        rows: A `Ragged`, or anything that `Ragged.from_rows` takes, or lists nested to any depth.
        indices: The rows to read, or None for all.
        fill: The value of the padding.
        length: The width of the result, or None for the longest row's. For nested lists, one
            entry for each level.
        multiple_of: Rounds the width up. For nested lists, one for all levels or one for each.
        side: Where the padding goes.
        truncate: Keeps the start of a row longer than `length`, which is otherwise an error.
        dtype: The dtype of the result. A value or a `fill` that it cannot hold is an error.
        return_mask: Also returns a bool array, without the feature axes, that is true on data.
        out: A C-contiguous array of the result's shape and dtype, to write into.

    A new result is aligned to 64 bytes. A batch of only empty lists does not show its depth or
    dtype, so give `length` and `dtype` to get the same from every batch.

    >>> pad([[1, 2], [], [3]]).tolist()
    [[1, 2], [0, 0], [3, 0]]
    >>> batch, mask = pad([[1, 2], [3]], [1], fill=-1, length=3, side="left", return_mask=True)
    >>> batch.tolist(), mask.tolist()
    ([[-1, -1, 3]], [[False, False, True]])
    >>> pad([[[1], [2, 3]], [[4]]]).tolist()
    [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]
    """
    # A batch takes microseconds, so an argument left at its default is not even checked.
    left = side is not _RIGHT and _is_left(side)
    truncate = truncate is not False and as_flag(truncate, "truncate")
    with_mask = return_mask is not False and as_flag(return_mask, "return_mask")
    wanted = None if dtype is None else as_dtype(dtype)
    numbers = chosen = None if indices is None else as_int64(indices, "indices")
    source = read_rows(rows, numbers, True)

    if isinstance(source, Walk):
        if wanted is None and not source.values.dtypes and isinstance(fill, (float, np.floating)):
            wanted = np.dtype(float)
        # Lists that are all empty do not show how deep they go, so `length` may add levels.
        unseen = 0 if source.closed else max(_count_entries(length) - len(source.offsets), 0)
        if unseen or len(source.offsets) > 1:
            offsets = source.offsets + [np.zeros(1, np.int64) for _ in range(unseen)]
            source = Nest(offsets, values_of(source, wanted, numbers))
        else:
            source, chosen = table_from_walk(source, wanted, numbers), None
    if isinstance(source, Nest):
        levels, values = source if wanted is None else cast_nest(source, wanted, numbers)
        limits = (None,) * len(levels) if length is None else _as_lengths(length, len(levels))
        multiples, item = _as_multiples(multiple_of, len(levels)), fill_item(fill, values.dtype)
        try:
            box = pad_nest(levels, values, item, limits, multiples, left, truncate, with_mask, out)
        except TooLong as error:
            (level,) = error.args
            lengths = np.diff(levels[level])
            raise _too_long(levels[:level], lengths, limits[level], numbers) from None
        return box if with_mask else box[0]

    wanted = source.dtype if wanted is None else wanted
    limit = None if length is None else _as_lengths(length, 1)[0]
    multiple = (
        1 if type(multiple_of) is int and multiple_of == 1 else _as_multiples(multiple_of, 1)[0]
    )
    item = fill_item(fill, wanted)
    try:
        batch = pad_rows(
            source, chosen, wanted, item, limit, multiple, left, truncate, with_mask, out
        )
        if batch is None:  # NumPy does the cast, or finds the value that does not fit
            converted = cast_rows(source, chosen, wanted, numbers)
            batch = pad_rows(
                converted, None, wanted, item, limit, multiple, left, truncate, with_mask, out
            )
            assert batch is not None
    except TooLong:
        raise _too_long([], source.lengths(chosen), limit, numbers) from None
    return batch if with_mask else batch[0]


def _is_left(side: str) -> bool:
    check_choice(side, "side", ("right", "left"))
    return side == "left"


def _count_entries(value: Any) -> int:
    """How many entries an argument has, or 0 if it is not a sequence."""
    listed = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim)
    return len(value) if listed else 0


def _as_lengths(length: Any, depth: int) -> tuple[int | None, ...]:
    if not _count_entries(length):
        single = (as_int(length, "length"),)
        if depth == 1:
            return single
        length = single
    _check_entries(length, "length", depth, "; None stands for the longest")
    return tuple(None if n is None else as_int(n, f"length[{i}]") for i, n in enumerate(length))


def _as_multiples(multiple_of: Any, depth: int) -> tuple[int, ...]:
    if not _count_entries(multiple_of):
        return (as_int(multiple_of, "multiple_of", 1),) * depth
    _check_entries(multiple_of, "multiple_of", depth, "")
    return tuple(as_int(n, f"multiple_of[{i}]", 1) for i, n in enumerate(multiple_of))


def _check_entries(values: Sequence[Any], name: str, depth: int, hint: str) -> None:
    if len(values) != depth:
        raise ValueError(
            f"{name} must have one entry for each level of the rows, {depth}, "
            f"not {len(values)}{hint}"
        )


def _too_long(
    above: list[Int64Array], lengths: Int64Array, limit: int | None, numbers: Int64Array | None
) -> ValueError:
    """The error for lists of `lengths` on the level under the offsets `above`."""
    long = np.flatnonzero(lengths > (limit or 0))
    row, found = outer_row_holding(above, int(long[0]), numbers), lengths[long[0]]
    if above:
        fault, kind = f"a list of {found} items, more than length[{len(above)}]={limit}", "list"
    else:
        fault, kind = f"{found} items, more than length={limit}", "row"
    count = how_many_do(len(long), kind)
    return RowError(
        f"has {fault} ({count}); raise length, or pass truncate=True to keep the start", row
    )


def unpad(
    padded: ArrayLike,
    *,
    lengths: Integers | None = None,
    mask: ArrayLike | None = None,
    fill: Any = None,
    side: Literal["right", "left"] = "right",
) -> Ragged:
    """The rows of a `(rows, width, *features)` array without their padding, as a copy.

    Give exactly one of `lengths`, `mask` and `fill`.

    Args:
        padded: An array, a tensor or lists of equal length.
        lengths: How many steps each row keeps.
        mask: `(rows, width)`, true or 1 on the steps to keep. It may have holes.
        fill: The padding value, which may be NaN. It is stripped only from the end that `side`
            names; the same value inside a row is kept. A step is padding if all its features are.
        side: Where the padding is. It is not needed with `mask`.

    >>> unpad([[1, 0, 2, 0], [0, 0, 0, 0]], fill=0).tolist()
    [[1, 0, 2], []]
    >>> unpad([[1, 2, 3]], mask=[[1, 0, 1]]).tolist()
    [[1, 3]]
    """
    if (lengths is None) + (mask is None) + (fill is None) != 2:
        raise TypeError("unpad needs exactly one of lengths, mask and fill")
    left = side is not _RIGHT and _is_left(side)
    array = padded if type(padded) is np.ndarray else _as_rectangle(padded, "padded")
    if mask is not None:
        flags = mask if type(mask) is np.ndarray else _as_rectangle(mask, "mask")
        return Ragged._of(unpad_by_mask(array, flags if flags.dtype is _BOOL else _as_bool(flags)))
    if lengths is not None:
        return Ragged._of(unpad_by_lengths(array, as_int64(lengths, "lengths"), left))
    return Ragged._of(_strip(array, fill, left))


def _as_rectangle(values: Any, name: str) -> Array:
    array = as_array(values, name)
    return array.reshape(0, 0) if array.shape == (0,) else array


def _as_bool(mask: Array) -> Array:
    try:
        return cast(mask, _BOOL, lambda _: "mask")
    except ValueError:
        first = np.argwhere((mask != 0) & (mask != 1))[0]
        raise ValueError(
            f"mask must hold only True and False, or 1 and 0, but mask{first.tolist()} is "
            f"{mask[tuple(first)]}"
        ) from None


def _strip(padded: Array, fill: Any, left: bool) -> RowTable:
    """Strips `fill`. The kernel takes an item for padding if `low <= item & bits <= high`."""
    dtype = native(padded.dtype)
    if dtype.hasobject:
        raise TypeError(f"padded must hold numbers or other fixed-size items, not dtype {dtype}")
    item = np.frombuffer(fill_item(fill, dtype), dtype)
    if dtype.kind not in "biufmM" or dtype.itemsize > 8:
        same = padded == item[0] if item[0] == item[0] else padded != padded
        return unpad_by_lengths(padded, unpad_by_fill(same, 1, 1, 1, left).lengths(), left)
    unsigned, bits = f"u{dtype.itemsize}", 256**dtype.itemsize - 1
    low = high = int(item.view(unsigned)[0])
    if dtype.kind == "f" and item[0] == 0:  # of either sign
        bits, low, high = bits >> 1, 0, 0
    elif dtype.kind == "f" and item[0] != item[0]:  # any NaN: the bit patterns above infinity
        bits = high = bits >> 1
        low = int(np.array(np.inf, dtype).view(unsigned)) + 1
    return unpad_by_fill(padded, bits, low, high, left)
