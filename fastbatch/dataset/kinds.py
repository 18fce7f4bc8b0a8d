"""What a column holds, which decides how its batches are made."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import survey
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import NUMBER_KINDS, native

# By name, so that pandas need not be imported.
_NULL_TYPES = ("NoneType", "NAType", "NaTType")


class Kind(NamedTuple):
    """The type of a column.

    Attributes:
        dtype: That of its numbers. None for text and other objects.
        depth: The levels of lists in a row, which are padded. With 0, the rows are stacked.
        step_shape: The axes under those levels, which are the same in every row.
    """

    dtype: np.dtype[Any] | None = None
    depth: int = 0
    step_shape: tuple[int, ...] = ()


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
            return dtype if dtype.kind in NUMBER_KINDS else None
        numbers = (kind for kind in (bool, int, float, complex) if issubclass(self.type, kind))
        return next(map(np.dtype, numbers), None)

    @property
    def form(self) -> object:
        """What all values of one column have in common. Objects may be nested in any way."""
        return self.depth > 0 if self.dtype is None else (self.depth, self.step_shape)

    def __str__(self) -> str:
        steps = f" in steps of shape {self.step_shape}" if self.step_shape else ""
        return f"row {self.row} holds {'a list of ' * self.depth}{self.type.__name__}{steps}"


def kind_of_array(column: Any) -> Kind | None:
    """The kind of a `Ragged` or an array, or None if only its values can tell."""
    if isinstance(column, Ragged):
        return Kind(column.dtype, 1, column.step_shape)
    if not isinstance(column, np.ndarray) or column.dtype == object:
        return None
    if column.dtype.kind in NUMBER_KINDS:
        return Kind(native(column.dtype), 0, column.shape[1:])
    return Kind()


def kind_of_values(values: list[Any], key: str, rows: Any = None) -> Kind:
    """The kind of Python objects. Refuses nulls and mixtures, and calls value `i` row `rows[i]`."""
    with naming(key):
        found = survey(values)
    leaves = [_Leaf(*sort, row if rows is None else rows[row]) for sort, row in found.items()]
    empty = max((leaf for leaf in leaves if leaf.type is None), default=None)
    leaves = [leaf for leaf in leaves if leaf.type is not None]
    for leaf in leaves:
        if leaf.type.__name__ in _NULL_TYPES:
            raise null_error(key, leaf.row)
    if not leaves:
        return Kind(np.dtype(np.int64), empty.depth if empty else 0)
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
        return Kind()
    return Kind(np.result_type(*[leaf.dtype for leaf in leaves]), first.depth, first.step_shape)


def null_error(key: str, row: int, hint: str = "") -> ValueError:
    return ValueError(
        f"column {key!r} has a null in row {row}; fill or filter out nulls first, or leave the "
        f"column out{hint}"
    )


@contextlib.contextmanager
def naming(key: str) -> Iterator[None]:
    """Adds the column's name to an error of the array layer, which knows only rows."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        raise named(error, key) from None


def named(error: Exception, key: str) -> Exception:
    """`error`, with the column's name."""
    if f"column {key!r}" in str(error):
        return error
    base = next(kind for kind in (TypeError, ValueError, IndexError) if isinstance(error, kind))
    return base(f"column {key!r}: {error}")
