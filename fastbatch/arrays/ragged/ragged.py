"""`Ragged`: rows of different lengths."""

from __future__ import annotations

import copyreg
from collections.abc import Iterable, Iterator
from typing import Any, Literal, overload

import numpy as np

from fastbatch._core import RowTable, check_offsets, offsets_from_lengths
from fastbatch.arrays.arguments import (
    as_flag,
    as_int,
    as_int64,
    as_integers,
    as_position,
    check_choice,
)
from fastbatch.arrays.ragged import views
from fastbatch.arrays.ragged.casting import as_dtype, native
from fastbatch.arrays.ragged.conversion import as_array, table_from_rows, unwrap_corpus
from fastbatch.arrays.types import Array, ArrayLike, DTypeLike, Int64Array, Integers


class Ragged(views.TableHolder):
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` may have trailing feature axes. It is used without a copy, unless it is byte-swapped or
    the features of a step are not contiguous. The rows may be spread over many memory blocks, such
    as separate arrays, Arrow chunks or the shards of a corpus. Only reading `values` joins them.

    >>> r = Ragged([1, 2, 3, 4], [0, 3, 3, 4])
    >>> r.tolist()
    [[1, 2, 3], [], [4]]
    >>> r.lengths.tolist(), r[-1].tolist()
    ([3, 0, 1], [4])
    """

    __slots__ = ("__weakref__",)

    def __init__(self, values: ArrayLike, offsets: Integers) -> None:
        values, offsets = as_array(values, "values"), as_int64(offsets, "offsets")
        check_offsets(offsets, len(values), "row", "values")
        self._table = _one_block(values, offsets)

    @staticmethod
    def _of(table: RowTable) -> Ragged:
        ragged = object.__new__(Ragged)
        ragged._table = table
        return ragged

    @staticmethod
    def from_lengths(values: ArrayLike, lengths: Integers) -> Ragged:
        """Cuts `values` into rows of `lengths`, which must sum to `len(values)`. No copy.

        >>> Ragged.from_lengths([1, 2, 3], [2, 1]).tolist()
        [[1, 2], [3]]
        """
        values = as_array(values, "values")
        offsets = offsets_from_lengths(as_integers(lengths, "lengths"))
        if offsets[-1] != len(values):
            raise ValueError(f"lengths sum to {offsets[-1]}, but there are {len(values)} values")
        return Ragged._of(_one_block(values, offsets))

    @staticmethod
    def from_rows(
        rows: Ragged | Iterable[Any], dtype: DTypeLike | None = None, *, copy: bool = False
    ) -> Ragged:
        """A `Ragged` of a sequence of rows, or of the first column of a `Corpus`.

        NumPy rows of one dtype are not copied unless `copy` is set. Other rows are converted once.
        An array's trailing axes are features, and so are inner lists of equal length. By default
        the dtype is one that holds every value, ignoring empty rows. A value that `dtype` cannot
        hold is an error, though a float may be rounded.

        A generator's arrays are copied as they come, except for memory maps. PyTorch's bfloat16 and
        float8, which NumPy lacks, become float32. `None`, strings and masked entries are refused.

        >>> Ragged.from_rows([[1, 2], [3]], "int32")
        Ragged(2 rows, int32)
        """
        copy, rows = as_flag(copy, "copy"), unwrap_corpus(rows)
        table = table_from_rows(rows, as_dtype(dtype))
        if copy:
            return Ragged._of(_one_block(*table.take()))
        return rows if isinstance(rows, Ragged) and table is rows._table else Ragged._of(table)

    @staticmethod
    def from_arrow(array: Any) -> Ragged:
        """The rows of an Arrow list or large-list array, chunked or sliced, without a copy.

        Takes anything with the Arrow PyCapsule protocol. A null row or value is an error.

        Bools are copied, since Arrow stores bits, and so are list views whose rows are not
        contiguous. Inner lists must have one length, and become features. A `datasets` column
        follows its `select`, `filter` or `shuffle`, but is refused under `with_transform`.
        """
        from fastbatch.arrays.ragged.arrow import table_from_arrow

        return Ragged._of(table_from_arrow(array))

    @staticmethod
    def concatenate(parts: Iterable[Any], *, check_tokenizers: bool = True) -> Ragged:
        """A view of the rows of all `parts`, in order. A part is anything `from_rows` takes.

        Parts of different integer dtypes are widened as they are gathered. Other dtypes, and the
        shapes of the steps, must agree, except in empty parts. Corpora whose tokenizers use the
        same id for different tokens are refused, unless `check_tokenizers` is False.

        >>> Ragged.concatenate([[[1, 2]], [[3], [4]]]).tolist()
        [[1, 2], [3], [4]]
        """
        if isinstance(parts, Ragged) or not np.iterable(parts):
            raise TypeError(f"parts must be a list of sets of rows, not {type(parts).__name__}")
        listed = [
            part
            if isinstance(part, Ragged)
            else Ragged._of(table_from_rows(part, name=f"part {i}"))
            for i, part in enumerate(map(unwrap_corpus, parts))
        ]
        if as_flag(check_tokenizers, "check_tokenizers"):
            _check_tokenizers(listed)
        return Ragged._of(views.concatenate(listed))

    def __arrow_array__(self, type: Any = None) -> Any:
        from fastbatch.arrays.ragged.arrow import table_to_arrow

        return table_to_arrow(self._table, type)

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, row: int | np.integer[Any]) -> Array: ...
    @overload
    def __getitem__(self, row: slice) -> Ragged: ...
    def __getitem__(self, row: int | np.integer[Any] | slice) -> Array | Ragged:
        """A view of one row, or for a slice a copy of those rows."""
        if isinstance(row, slice):
            return self.take(range(len(self))[row])
        return self._table.row(as_position(row, len(self._table), "row"))

    def __iter__(self) -> Iterator[Array]:
        return map(self._table.row, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged._of, (self._table,)

    def __repr__(self) -> str:
        features = f", steps of shape {self.step_shape}" if self.step_shape else ""
        if self._table.view is not None:
            return f"Ragged({len(self):,} rows, {self.dtype}{features}, a view)"
        blocks = len(self._table.values)
        on_blocks = f", on {blocks:,} blocks" if blocks > 1 else ""
        return f"Ragged({len(self):,} rows, {self.dtype}{features}{on_blocks})"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self._table.dtype

    @property
    def step_shape(self) -> tuple[int, ...]:
        """The shape of the features of one step: `()` for rows of tokens."""
        return self._table.step_shape

    @property
    def lengths(self) -> Int64Array:
        """The length of each row, in a fresh array."""
        return self._table.lengths()

    @property
    def offsets(self) -> Int64Array:
        """Where each row starts in `values`, and then where the last ends. Starts at 0."""
        return offsets_from_lengths(self.lengths)

    @property
    def values(self) -> Array:
        """All rows end to end: a view if they are contiguous, and otherwise **a copy**.

        Rows are not contiguous if they are in several memory blocks, if there are gaps between
        them, as in `a[:, :10]`, or if a view skips, reorders or shortens them.
        """
        table = views.on_blocks(self._table)
        if table is None or len(table.values) != 1:
            return self._table.take()[0]
        values, offsets = table.values[0], table.offsets[0]
        if offsets is not None:
            start, stop = offsets[0], offsets[-1]
            # If the borrowed offsets were spoiled since their check, `take` raises, naming the row.
            return values[start:stop] if 0 <= start <= stop <= len(values) else table.take()[0]
        if values.ndim == len(self.step_shape) + 1:
            return values
        return values.reshape(values.shape[0] * values.shape[1], *self.step_shape)

    def take(self, indices: Integers) -> Ragged:
        """A copy of rows `indices`, in that order.

        >>> Ragged.from_rows([[1, 2], [3], [4]]).take([-1, 0]).tolist()
        [[4], [1, 2]]
        """
        values, offsets = self._table.take(as_int64(indices, "indices"))
        return Ragged._of(RowTable((values,), (offsets,), values.dtype, self._table.step_shape))

    def select(self, indices: Integers | slice) -> Ragged:
        """A view of rows `indices`: integers, a range, a slice or a mask of bools.

        A range or a slice takes no memory per row. Any other selection takes 8 bytes per row.

        >>> r = Ragged.from_rows([[1, 2], [3], [4]])
        >>> r.select([-1, 0]).tolist(), r.select(r.lengths < 2).tolist()
        ([[4], [1, 2]], [[3], [4]])
        """
        return Ragged._of(views.select(self, indices))

    def truncate(self, max_length: int, keep: Literal["start", "end"] = "start") -> Ragged:
        """A view in which each row has only its first, or last, `max_length` steps.

        >>> Ragged.from_rows([[1, 2, 3], [4]]).truncate(2, keep="end").tolist()
        [[2, 3], [4]]
        """
        check_choice(keep, "keep", ("start", "end"))
        return Ragged._of(views.truncate(self, as_int(max_length, "max_length"), keep == "end"))

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        return list(map(np.ndarray.tolist, self))

    def split(self, max_length: int, *, overlap: int = 0) -> tuple[Ragged, Int64Array]:
        """Cuts rows into pieces of at most `max_length`, without a copy.

        Returns the pieces, and the row that each came from. An empty row stays one empty piece.
        Each piece begins with the last `overlap` steps of the one before it in its row.

        >>> pieces, origin = Ragged.from_rows([[1, 2, 3], [4]]).split(2)
        >>> pieces.tolist(), origin.tolist()
        ([[1, 2], [3], [4]], [0, 0, 1])
        >>> Ragged.from_rows([[1, 2, 3, 4]]).split(3, overlap=1)[0].tolist()
        [[1, 2, 3], [3, 4]]
        """
        max_length = as_int(max_length, "max_length", 1)
        overlap = as_int(overlap, "overlap", 0, max_length - 1)
        if overlap or self._table.view is not None:
            table, origin = views.split(self, max_length, overlap)
        else:
            table, origin = self._table.split(max_length)
        return Ragged._of(table), origin


def _check_tokenizers(parts: list[Ragged]) -> None:
    """Corpora live in a higher layer, so their rows bring the check with them."""
    for part in parts:
        for rows in views.underlying(part):
            if check := getattr(rows, "_check_vocabularies", None):
                check({f"part {number}": each for number, each in enumerate(parts)})
                return


def _one_block(values: Array, offsets: Int64Array) -> RowTable:
    return RowTable((values,), (offsets,), native(values.dtype), values.shape[1:])


def _reduce_table(table: RowTable) -> tuple[Any, ...]:
    from fastbatch.arrays.ragged.pickling import reduce_table

    return reduce_table(table)


copyreg.pickle(RowTable, _reduce_table)
