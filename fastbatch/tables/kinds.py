"""What a column holds, which decides how its batches are made."""

from __future__ import annotations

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
    dtype: np.dtype[Any] | None

    @property
    def form(self) -> object:
        """What all values of one column have in common. Objects may be nested in any way."""
        return self.depth > 0 if self.dtype is None else (self.depth, self.step_shape)

    def __str__(self) -> str:
        if self.type is None:
            return f"row {self.row} holds {'a list of ' * (self.depth - 1)}an empty list"
        steps = f" in steps of shape {self.step_shape}" if self.step_shape else ""
        return f"row {self.row} holds {'a list of ' * self.depth}{self.type.__name__}{steps}"


def kind_of_values(values: list[Any], key: str, rows: Any) -> tuple[Kind, list[int]]:
    """The kind of Python objects, and the positions of those that are null or hold a null.

    A mixture of kinds is an error, which calls value `i` row `rows[i]`.
    """
    with naming(key):
        found = survey(values)
    leaves = [
        _Leaf(depth, sort, shape, rows[row], _dtype_of(sort))
        for (depth, sort, shape), row in found.items()
        if not _is_null(sort)
    ]
    nulls = []
    if len(leaves) < len(found):
        nulls = [position for position, value in enumerate(values) if _holds_null(value)]
    return _common_kind(leaves, key), nulls


def _common_kind(leaves: list[_Leaf], key: str) -> Kind:
    deepest_empty = max((leaf for leaf in leaves if leaf.type is None), default=None)
    leaves = [leaf for leaf in leaves if leaf.type is not None]
    if not leaves:
        return Kind(np.dtype(np.int64), deepest_empty.depth if deepest_empty else 0)
    first = leaves[0]
    others = [leaf for leaf in leaves if leaf.form != first.form]
    is_any_depth = first.dtype is None and first.depth
    if deepest_empty and deepest_empty.depth > first.depth and not is_any_depth:
        others.append(deepest_empty)
    if others:
        raise TypeError(
            f"column {key!r} is mixed: {first}, but {others[0]}; give all its rows one type, or "
            "leave the column out"
        )
    if first.dtype is None:
        return Kind(None, min(first.depth, 1))
    return Kind(np.result_type(*[leaf.dtype for leaf in leaves]), first.depth, first.step_shape)


def _dtype_of(sort: type | None) -> np.dtype[Any] | None:
    """None for a type that is no number, and for an empty list, which has no type."""
    if sort is None:
        return None
    if issubclass(sort, np.generic):
        return np.dtype(sort) if is_number(np.dtype(sort)) else None
    for number in (bool, int, float, complex):
        if issubclass(sort, number):
            return np.dtype(number)
    return None


def _is_null(sort: type | None) -> bool:
    return sort is not None and sort.__name__ in _NULL_TYPES


def _holds_null(value: Any) -> bool:
    return any(_is_null(sort) for _, sort, _ in survey([value]))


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


class naming:
    """Adds the column's name to an error of the array layer, which knows only rows."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if isinstance(error, (TypeError, ValueError, IndexError)):
            raise with_column_name(error, self._key) from None
