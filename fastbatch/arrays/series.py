"""Series as users hold them, and what must line up with them step by step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array


def list_series(value: Any, name: str, *, scalar_steps: bool = False) -> Ragged | list[Any]:
    """`value` as several series. One array, or one flat list, is a single series.

    With `scalar_steps`, a 2-D array can only be a stack of series.
    """
    if isinstance(value, Ragged):
        return value
    if hasattr(getattr(value, "type", None), "value_type") and hasattr(value, "null_count"):
        return Ragged.from_arrow(value)
    if hasattr(value, "__array__"):
        value = _as_array(value, name)
        if value.ndim == 0:
            raise TypeError(f"{name} must be an array of steps or several, not a single value")
        if value.dtype != object and not (scalar_steps and value.ndim == 2):
            return [value]
    if isinstance(value, (str, bytes, Mapping, set, frozenset)) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be an array or a list of series, not {type(value).__name__}")
    items = list(value)
    if items and (isinstance(items[0], (str, bytes)) or not hasattr(items[0], "__len__")):
        return [items]
    if set(map(type, items)) <= {np.ndarray, np.memmap, list, tuple}:
        return items
    return [_as_array(item, name) if hasattr(item, "__array__") else item for item in items]


def _as_array(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray):
        if np.any(getattr(value, "mask", False)):
            raise ValueError(f"{name} has masked entries; fill them, and mark them with valid=")
        return value
    if getattr(getattr(value, "dtype", None), "tz", None) is not None:
        return np.asarray(value, value.dtype.base)  # pandas: instants in UTC, not objects
    return np.asarray(value)


def as_series(value: Any, name: str, *, scalar_steps: bool = False) -> Ragged:
    """`value` as a `Ragged`. Arrays are borrowed, so those of different dtypes are refused."""
    items = list_series(value, name, scalar_steps=scalar_steps)
    if isinstance(items, Ragged):
        return items
    is_array = np.ndarray.__instancecheck__
    if len(set(map(attrgetter("dtype"), filter(is_array, items)))) > 1:
        _check_alike(items, name)
    try:
        return Ragged.from_rows(items)
    except (TypeError, ValueError) as error:
        fault = (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}")
    _check_alike(items, name)
    raise fault


def _check_alike(items: list[Any], name: str) -> None:
    """Names the first series whose steps differ from those before, in shape or in dtype."""
    shapes: dict[tuple[int, ...], int] = {}
    dtypes: dict[np.dtype[Any], int] = {}
    for number, item in enumerate(items):
        where = f"series {number}" if name == "series" else f"{name} of series {number}"
        try:
            shape = np.shape(item)
        except ValueError:
            raise ValueError(f"{where}: its steps differ in shape") from None
        if not shape or not shape[0]:
            continue
        shapes.setdefault(shape[1:], number)
        if isinstance(item, np.ndarray):
            dtypes.setdefault(item.dtype.newbyteorder("="), number)
        for what, seen in (("steps of shape", shapes), ("dtype", dtypes)):
            if len(seen) > 1:
                (usual, first), (odd, _) = seen.items()
                raise ValueError(
                    f"{where} has {what} {odd}, but series {first} has {usual}; make them agree"
                )


def check_lines_up(other: Ragged, name: str, lengths: Int64Array) -> None:
    """Refuses `other` unless it has one step for each step of series with these `lengths`."""
    if len(other) != len(lengths):
        raise ValueError(
            f"there are {len(lengths)} series, but {name} for {len(other)}: series "
            f"{min(len(other), len(lengths))} has no partner (one array is a single series)"
        )
    theirs = other.lengths
    unequal = np.flatnonzero(theirs != lengths)
    if len(unequal):
        first = unequal[0]
        raise ValueError(
            f"series {first} has {lengths[first]} steps, but {name} for {theirs[first]} "
            f"({len(unequal)} series differ); give one for each step"
        )


def as_valid(valid: Any, lengths: Int64Array) -> Ragged:
    """`valid` as one bool for each step."""
    flags = as_series(valid, "valid", scalar_steps=True)
    check_lines_up(flags, "valid flags", lengths)
    if not lengths.any():
        return Ragged.from_lengths(np.empty(0, bool), lengths)
    if flags.dtype != bool:
        raise TypeError(f"valid must hold bools, not {flags.dtype}")
    if flags.step_shape:
        raise ValueError(
            f"valid must have one bool a step, not shape {flags.step_shape}; use .all(axis=1)"
        )
    return flags
