"""The columns and the valid rows of two sets, laid end to end."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastbatch._core import take_column
from fastbatch.arrays.arguments import as_int64, counted_from_start
from fastbatch.arrays.ragged import Ragged
from fastbatch.tables.columns import Column
from fastbatch.tables.schema import LABELS, PACK_LENGTHS, TOKEN_COLUMNS, prefix_of


def join_columns(
    left: Mapping[str, Any], right: Mapping[str, Any]
) -> tuple[dict[str, Any], int, int]:
    """Each column of `left` followed by the same of `right`, and how many rows each side has."""
    if not any(map(len, right.values())):
        right = {key: right.get(key, []) for key in left}
    for key in left:
        if key not in right:
            raise ValueError(f"cannot add the sets: the right one has no column {key!r}")
    for key, column in right.items():
        if key not in left and _describes_tokens(key, column):
            raise ValueError(
                f"cannot add the sets: the left one has no column {key!r}, and without it the "
                "right one's rows would be trained on differently; add it to the left set's data, "
                "or delete it from the right set's"
            )
    sizes = _common_size(left, left, "left"), _common_size(right, left, "right")
    return {key: _join(column, right[key], key) for key, column in left.items()}, *sizes


def shift_rows(rows: Sequence[Any], size: int, start: int) -> list[int]:
    """The numbers that `rows`, of a set of `size` rows, have once that set begins at `start`."""
    numbers = counted_from_start(as_int64(rows, "valid_idxs"), size, "valid row")
    shifted: list[int] = (numbers + start).tolist()
    return shifted


def _describes_tokens(key: Any, column: Any) -> bool:
    """Whether a column is a mask, or the labels or the bounds of each row's tokens."""
    if not isinstance(key, str) or prefix_of(key, LABELS, PACK_LENGTHS, *TOKEN_COLUMNS) is None:
        return False
    if isinstance(column, Column):
        return column.kind is not None and column.kind.has_lists
    first = next(iter(column), None)
    return np.iterable(first) and not isinstance(first, (str, bytes))


def _common_size(data: Mapping[str, Any], keys: Mapping[str, Any], side: str) -> int:
    first = next(iter(keys))
    size = len(data[first])
    for key in keys:
        if len(data[key]) != size:
            raise ValueError(
                f"cannot add the sets: in the {side} one, column {key!r} has {len(data[key])} "
                f"rows, but column {first!r} has {size}"
            )
    return size


def _join(left: Any, right: Any, key: str) -> Any:
    # A side with no rows, as from `get_empty`, has no say in the kind of the result.
    parts = [column for column in (left, right) if len(column)] or [left]
    parts = list(map(_stacked, parts))
    first, last = parts[0], parts[-1]
    if isinstance(first, Ragged) and isinstance(last, Ragged):
        if first.step_shape == last.step_shape and _widens_exactly(first.dtype, last.dtype):
            return Ragged.concatenate(parts)
    elif type(first) is np.ndarray and type(last) is np.ndarray:
        if first.shape[1:] == last.shape[1:] and _promotes_exactly(first.dtype, last.dtype):
            return np.concatenate(parts)
    elif type(first) is type(last) and type(first) in (tuple, str):
        return first + last if len(parts) == 2 else first
    return _as_list(left, key) + _as_list(right, key)


def _stacked(column: Any) -> Any:
    """A `Column` with numbers of one shape in each row as an array. Any other is returned."""
    if not isinstance(column, Column) or column.kind is None or len(column.nulls):
        return column
    if column.kind.dtype is None or column.kind.depth:
        return column
    return column.convert(np.arange(len(column)), column.kind.dtype).plain


def _widens_exactly(left: np.dtype[Any], right: np.dtype[Any]) -> bool:
    # No integer holds both uint64 and a signed dtype.
    are_integers = left.kind in "iu" and right.kind in "iu"
    return left == right or (are_integers and np.result_type(left, right).kind in "iu")


def _promotes_exactly(left: np.dtype[Any], right: np.dtype[Any]) -> bool:
    # Across kinds, numbers turn into text and large integers round. Dates wrap in a finer unit.
    return left == right or (left.kind == right.kind and left.kind in "iufcSU")


def _as_list(column: Any, key: str) -> list[Any]:
    if isinstance(column, Column):
        return column.with_nulls(np.arange(len(column)))
    return column if type(column) is list else take_column(column, range(len(column)), key)
