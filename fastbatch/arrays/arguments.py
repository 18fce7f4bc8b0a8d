"""The checks of arguments, for every layer above. The commonest are compiled, for speed."""

import numpy as np

from fastbatch._core import as_int as as_int
from fastbatch._core import as_int64 as as_int64
from fastbatch._core import as_integers as as_integers
from fastbatch._core import check_choice as check_choice
from fastbatch._core import check_offsets as check_offsets
from fastbatch._core import length_range as length_range
from fastbatch._core import seed_key as seed_key
from fastbatch.arrays.types import Int64Array


def as_flag(value: object, name: str) -> bool:
    """`value` as a bool, refusing what is merely truthy, such as the string "false"."""
    if value is True or value is False:
        return value
    if isinstance(value, (int, np.bool_, np.integer)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {type(value).__name__}")


def as_truth(value: object, name: str) -> bool:
    """`bool(value)`: the classic flags take anything that has a truth value."""
    try:
        return bool(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be true or false, not {type(value).__name__}") from error


def check_number(value: object, name: str) -> None:
    """Refuses a `value` that is neither an integer nor a float."""
    if isinstance(value, bool) or not isinstance(value, (float, int, np.floating, np.integer)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def as_position(value: object, count: int, item: str) -> int:
    """The position of one of `count` items, from the end if negative."""
    if type(value) is int and 0 <= value < count:
        return value
    try:
        position = as_int(value, f"a {item} number", -count, count - 1)
    except ValueError:
        shown = f" {value}" if abs(int(value)) < 1 << 128 else ""  # type: ignore[call-overload]
        raise IndexError(f"{item}{shown} is out of range: there are {count}") from None
    return position + count if position < 0 else position


def counted_from_start(rows: Int64Array, count: int, item: str = "row") -> Int64Array:
    """A copy of some of `count` row numbers, in which none counts from the end."""
    low, high = int(rows.min(initial=0)), int(rows.max(initial=-1))
    if low < -count or high >= count:
        raise out_of_range(rows[(rows < -count) | (rows >= count)][0], count, item)
    return np.where(rows < 0, rows + count, rows) if low < 0 else rows.copy()


def out_of_range(row: int, count: int, item: str = "row") -> IndexError:
    return IndexError(f"{item} {row} is out of range for {count} rows")
