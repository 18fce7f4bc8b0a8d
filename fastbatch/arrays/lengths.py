"""Rows known by their lengths alone: reading and cutting those, and refusing long rows."""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastbatch._core import RowError, is_sequence
from fastbatch.arrays.arguments import as_int, as_integers, check_choice
from fastbatch.arrays.types import Array, Int64Array, Oversize

UNLIMITED = 2**63 - 1


def as_columns(lengths: Any) -> list[Array]:
    """The columns of `(n, k)` lengths, or the one column of 1-D lengths."""
    if type(lengths) is np.ndarray and lengths.ndim == 1:
        return [as_integers(lengths, "lengths")]
    if isinstance(lengths, (list, tuple)):
        if not lengths or not is_sequence(lengths[0]):
            return [as_integers(lengths, "lengths")]
        try:
            columns: Any = list(zip(*lengths, strict=True))
        except (TypeError, ValueError):
            raise _uneven(lengths) from None
    elif getattr(lengths, "ndim", 1) == 2:
        columns = np.asanyarray(lengths).T
    else:
        return [as_integers(lengths, "lengths")]
    if not len(columns):
        raise ValueError("lengths must have at least one column")
    return [as_integers(column, f"lengths[:, {k}]") for k, column in enumerate(columns)]


def budgeted_columns(lengths: Any, max_tokens: Any) -> list[Array]:
    """`as_columns`. An empty list does not show its columns, so it gets one for each budget."""
    columns = as_columns(lengths)
    if len(columns) == 1 and not len(columns[0]) and isinstance(max_tokens, (list, tuple)):
        columns *= len(max_tokens) or 1
    return columns


def narrowed(lengths: Array, longest: int) -> Array:
    """The lengths in a small dtype, so likelier to be in the cache when they are read at random."""
    return lengths.astype(np.min_scalar_type(longest), copy=False)


def rounded_up(lengths: Array, multiple: int | tuple[int, ...]) -> Int64Array:
    """Lengths rounded up to a multiple, or to one for each column. They never wrap around."""
    lengths = lengths.astype(np.int64, copy=False)
    return np.asarray(lengths + np.minimum(-lengths % multiple, UNLIMITED - lengths))


def _uneven(lengths: Any) -> ValueError:
    width = len(lengths[0])
    row = next(i for i, item in enumerate(lengths) if not is_sequence(item) or len(item) != width)
    rule = "lengths must hold one integer for each row, or the same number of them"
    fault = f"does not have {width}, as the rows before it do; for rows of data, pass their lengths"
    return RowError(fault, row, rule + ", but row {}")


def row_holding(offsets: Array, positions: Any) -> Any:
    """The row that holds one position, or each of an array; row `i` starts at `offsets[i]`.

    >>> row_holding(np.array([0, 2, 2, 5]), [1, 2]).tolist()  # row 1 is empty
    [0, 2]
    """
    return offsets.searchsorted(positions, "right") - 1


def cut_points(fractions: tuple[float, ...], counts: Int64Array) -> list[Int64Array]:
    """Where `fractions` cut each of `counts`, to the nearest: one array for each inner cut."""
    for fraction in fractions:
        if not isinstance(fraction, Real) or isinstance(fraction, bool):
            raise TypeError(
                f"fractions must be numbers, as in split(0.8, 0.2), not {type(fraction).__name__}"
            )
        if not 0 < float(min(max(fraction, -1), 2)) <= 1:
            raise ValueError("each fraction must be above 0 and at most 1")
    if not math.isclose(sum(fractions), 1, rel_tol=1e-6):
        raise ValueError(f"fractions must sum to 1, as in split(0.8, 0.2), not {sum(fractions):g}")
    shares = itertools.accumulate(map(float, fractions[:-1]))
    return [
        np.minimum((counts * share + 0.5).astype(np.uint64), counts.view(np.uint64)).view(np.int64)
        for share in shares
    ]


def as_limit(value: object, name: str) -> int:
    """The most rows or tokens in a batch, where None stands for any number."""
    return UNLIMITED if value is None else as_int(value, name, 1)


def check_oversize(oversize: Oversize) -> None:
    check_choice(oversize, "oversize", ("error", "drop", "alone"))


def how_many_do(count: int, item: str = "row") -> str:
    """The aside in an error about a limit: "1 row does", or "3 rows do"."""
    return f"1 {item} does" if count == 1 else f"{count} {item}s do"


def with_row_numbers(error: ValueError, rows: Int64Array) -> ValueError:
    """An error about some `rows`, which calls them 0, 1, ..., under the numbers that users know."""
    if isinstance(error, RowError) and type(error.row) is int and 0 <= error.row < len(rows):
        renumbered = RowError(error.fault, rows[error.row], error.label)
        return renumbered.with_traceback(error.__traceback__)
    return error


def oversize_error(
    lengths: Array,
    rows: Int64Array,
    limit: str,
    way_out: str = 'pass oversize="drop" or "alone", or split the rows first',
    numbers: Sequence[Any] | None = None,
) -> ValueError:
    """The error for `rows`, in any order, that are longer than `limit`, as in "max_tokens=512".

    With `numbers`, the user knows row `i` as `numbers[i]`.
    """
    first = int(np.min(rows))
    count = how_many_do(len(rows))
    fault = f"has {lengths[first].tolist()} tokens, more than {limit} ({count}); {way_out}"
    return RowError(fault, first if numbers is None else numbers[first])
