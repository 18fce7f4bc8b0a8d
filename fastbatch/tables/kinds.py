"""What a column holds, which decides how its batches are made."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import survey, with_column_name
from fastbatch.arrays.ragged.casting import is_number
from fastbatch.system.extras import is_instance

# By name, so that pandas need not be imported.
_NULL_TYPES = ("NoneType", "NAType", "NaTType")
# Decimals are read as floats. From this size on a float cannot tell whole numbers apart, such as
# the ids of a database, so those stay decimals.
FLOAT_DECIMALS_BELOW = 2**53


class Kind(NamedTuple):
    """The type of a column.

    Attributes:
        dtype: That of its numbers. None for text and other objects.
        depth: The levels of lists in a row, which are padded. With 0, the rows are stacked. Lists
            of objects have depth 1, however they are nested.
        step_shape: The axes under those levels, which are the same in every row.
    """

    dtype: np.dtype[Any] | None = None
    depth: int = 0
    step_shape: tuple[int, ...] = ()

    @property
    def has_lists(self) -> bool:
        """Whether each row has a length: it is a list, or an array with an axis."""
        return bool(self.depth or self.step_shape)


class _Leaf(NamedTuple):
    """One sort of value that `survey` found, and the first row that has it."""

    depth: int
    type: Any
    step_shape: tuple[int, ...]
    row: int

    @property
    def dtype(self) -> np.dtype[Any] | None:
        if issubclass(self.type, np.generic):
            dtype = np.dtype(self.type)
            return dtype if is_number(dtype) else None
        numbers = (kind for kind in (bool, int, float, complex) if issubclass(self.type, kind))
        return next(map(np.dtype, numbers), None)

    @property
    def form(self) -> object:
        """What all values of one column have in common. Objects may be nested in any way."""
        return self.depth > 0 if self.dtype is None else (self.depth, self.step_shape)

    def __str__(self) -> str:
        steps = f" in steps of shape {self.step_shape}" if self.step_shape else ""
        return f"row {self.row} holds {'a list of ' * self.depth}{self.type.__name__}{steps}"


def kind_of_values(values: list[Any], key: str, rows: Any = None) -> tuple[Kind, list[int]]:
    """The kind of Python objects, and the positions of those that are null or hold a null.

    A mixture of kinds is an error, which calls value `i` row `rows[i]`.
    """
    with naming(key):
        found = survey(values)
    leaves = [_Leaf(*sort, row if rows is None else rows[row]) for sort, row in found.items()]
    empty = max((leaf for leaf in leaves if leaf.type is None), default=None)
    leaves = [leaf for leaf in leaves if leaf.type is not None and not _is_null(leaf.type)]
    nulls = []
    if _has_null(found):
        nulls = [position for position, value in enumerate(values) if _has_null(survey([value]))]
    if not leaves:
        return Kind(np.dtype(np.int64), empty.depth if empty else 0), nulls
    first = leaves[0]
    others = [str(leaf) for leaf in leaves if leaf.form != first.form]
    if empty and empty.depth > first.depth and (first.dtype is not None or not first.depth):
        others.append(f"row {empty.row} holds {'a list of ' * (empty.depth - 1)}an empty list")
    if others:
        raise TypeError(
            f"column {key!r} is mixed: {first}, but {others[0]}; give all its rows one type, or "
            "leave the column out"
        )
    if first.dtype is None:
        return Kind(None, min(first.depth, 1)), nulls
    dtype = np.result_type(*[leaf.dtype for leaf in leaves])
    return Kind(dtype, first.depth, first.step_shape), nulls


def _is_null(kind: type | None) -> bool:
    return kind is not None and kind.__name__ in _NULL_TYPES


def _has_null(found: dict[Any, int]) -> bool:
    return any(_is_null(kind) for _, kind, _ in found)


def decimal_as_float(value: Any) -> Any:
    """A `Decimal` as a float, unless it is too large. Any other value is returned."""
    if is_instance(value, "decimal", "Decimal") and not abs(float(value)) >= FLOAT_DECIMALS_BELOW:
        return float(value)
    return value


def null_error(key: str, row: int) -> ValueError:
    return ValueError(
        f"column {key!r} has a null in row {row}; fill or filter out nulls first, or leave the "
        "column out. NaN is a null in pandas, and a value in a NumPy array"
    )


@contextlib.contextmanager
def naming(key: str) -> Iterator[None]:
    """Adds the column's name to an error of the array layer, which knows only rows."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        raise with_column_name(error, key) from None
