"""`Collate`: the rows at some positions, as a dict of arrays."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import TooLong, measure, offsets_from_lengths, pad_nest, pad_rows
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.flattening import Flat, flatten
from fastbatch.arrays.lengths import oversize_error, with_row_numbers
from fastbatch.arrays.padding import pad
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import cast
from fastbatch.arrays.ragged.conversion import as_array, cast_nest
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.dataset.borrowed import ArrowColumn
from fastbatch.dataset.collating.nested import NestedRows
from fastbatch.dataset.collating.outputs import Options, Output, find_outputs
from fastbatch.dataset.columns import Columns
from fastbatch.dataset.kinds import named, naming
from fastbatch.dataset.schema import Schema


class _Rows(NamedTuple):
    """A batch of a column, as `pad` and `flatten` take it."""

    source: Any
    indices: Int64Array | None
    lengths: Int64Array


class _Pack(NamedTuple):
    """A batch of a column end to end, and the lengths of its rows."""

    flat: Flat
    lengths: Int64Array


class Collate:
    """`DataSet.collate` with its options checked and its columns' kinds known. It pickles.

    Attributes:
        outputs: How each column comes.
        num_rows: The count that empty rows are added up to, or None.
        bounds: For a loader with buckets: the widths that the aligned columns are padded to.
    """

    def __init__(
        self, schema: Schema, options: Options, *, in_packs: bool = False, in_buckets: bool = False
    ) -> None:
        options = options.checked()
        self.outputs = find_outputs(schema, options, in_packs, in_buckets)
        self.num_rows = options.num_rows
        self.bounds: Int64Array | None = None
        self._columns = schema.columns.only([output.key for output in self.outputs])
        self._valid = schema.valid
        self._masks, self._packed, self._in_packs = options.masks, options.packed, in_packs
        self._index, self._side = options.index, options.side
        self._names = [output.name for output in self.outputs]
        self._nested: dict[str, NestedRows] = {}

    def __repr__(self) -> str:
        return f"Collate({self._names})"

    def read_nested_lists(self) -> None:
        """Reads each column of nested Python lists now, which pays if whole epochs will follow."""
        columns = self._columns
        for output in self.outputs:
            if output.kind.depth < 2 or columns.fetch or (output.aligned and self._packed):
                continue
            if columns.stored_array(output.key) is None:
                numbers = as_int64(self._valid.all(), "valid_idxs")
                with naming(output.key):
                    rows = NestedRows(columns.read(output.key, numbers), output.dtype, numbers)
                if rows.depth == output.kind.depth:  # empty lists alone show too few levels
                    self._nested[output.key] = rows

    def __call__(self, positions: Any) -> dict[str, Any]:
        plan = positions if self._in_packs else None
        positions = self._valid.positions(positions if plan is None else plan.indices)
        if self.num_rows is not None and len(positions) > self.num_rows:
            raise ValueError(
                f"the batch has {len(positions)} rows, more than num_rows={self.num_rows}"
            )
        columns, rows = self._columns, self._valid.numbers(positions)
        if columns.fetch is not None and len(rows):
            columns, rows = columns.fetch(tuple(rows.tolist())), np.arange(len(rows))
        batch: dict[str, Any] = dict.fromkeys(self._names)  # the added arrays come after these
        pack: _Pack | None = None
        for output in self.outputs:
            try:
                if not output.kind.depth:
                    batch[output.name] = _stack(output, columns, rows)
                elif output.aligned and self._packed:
                    pack = _lay_out(output, _rows(columns, output.key, rows), plan, pack)
                    batch[output.name] = _with_steps(pack.flat.values, output, 2)
                else:
                    self._pad(output, columns, rows, positions, batch)
            except (TypeError, ValueError, IndexError) as error:
                raise named(error, output.key) from None
        if pack is not None:
            batch |= self._pack_arrays(pack.flat)
        if self._index is not None:
            batch[self._index] = positions.copy()
        if self.num_rows is not None and len(positions) < self.num_rows:
            self._add_empty_rows(batch, self.num_rows - len(positions))
        return batch

    def _pad(
        self,
        output: Output,
        columns: Columns,
        rows: Int64Array,
        positions: Int64Array,
        batch: dict[str, Any],
    ) -> None:
        """Puts a padded column into `batch`, with its lengths and its mask."""
        column, nested = _stored(columns, output.key), self._nested.get(output.key)
        left, masks, result = self._side == "left", self._masks, None
        # The options are checked already, so arrays go straight to the kernels. `pad` takes all
        # else, and says why a kernel refused.
        if isinstance(column, Ragged):
            lengths = column._table.lengths(rows)
            result = pad_rows(
                column._table, rows, output.dtype, output.fill_bytes,
                self._widths(output, lengths, positions)[0], output.multiple_of[0], left, False,
                masks, None,
            )  # fmt: skip
        elif nested is not None or isinstance(column, ArrowColumn):
            nest = nested.take(positions) if nested else column.take_nest(rows)
            lengths = np.diff(nest.offsets[0])
            levels, values = cast_nest(nest, output.dtype, rows)
            with contextlib.suppress(TooLong):
                result = pad_nest(
                    levels, values, output.fill_bytes,
                    self._widths(output, lengths, positions), output.multiple_of, left, False,
                    masks, None,
                )  # fmt: skip
        if result is None:
            source, indices, lengths = _rows(columns, output.key, rows)
            widths, is_flat = self._widths(output, lengths, positions), output.kind.depth == 1
            try:
                padded = pad(  # type: ignore[call-overload]
                    source,
                    indices,
                    fill=output.fill,
                    length=widths[0] if is_flat else widths,
                    multiple_of=output.multiple_of[0] if is_flat else output.multiple_of,
                    side=self._side,
                    dtype=output.dtype,
                    return_mask=masks,
                )
            except ValueError as error:
                if indices is not None:
                    raise
                # `pad` was given this batch alone, and counts its rows from 0.
                raise with_row_numbers(error, positions if self._columns.fetch else rows) from None
            result = padded if masks else (padded, None)
        batch[output.name] = _with_steps(result[0], output, 1 + output.kind.depth)
        batch[f"{output.name}_lengths"] = lengths
        if masks:
            batch[f"{output.name}_mask"] = result[1]

    def _widths(
        self, output: Output, lengths: Int64Array, positions: Int64Array
    ) -> tuple[int | None, ...]:
        """What to pad each level of a batch to, where None is its longest list."""
        outer = output.length[0]
        if output.aligned and self.bounds is not None and len(lengths):
            # Past the last bound, a row has a batch of its own width.
            holding = self.bounds[self.bounds.searchsorted(lengths.max()) :]
            return int(holding[0]) if len(holding) else None, *output.length[1:]
        if outer is not None:
            refuse_long_rows(lengths, outer, positions)
        return output.length

    def _pack_arrays(self, flat: Flat) -> dict[str, Any]:
        arrays = {"position_ids": flat.position_ids, "segment_ids": flat.segment_ids}
        if self._in_packs:
            return arrays
        bounds = flat.cu_seqlens
        if self.num_rows is not None:  # one segment for each row, and one for the fill
            bounds = np.pad(bounds, (0, self.num_rows + 2 - len(bounds)), "edge")
        return arrays | {"cu_seqlens": bounds}

    def _add_empty_rows(self, batch: dict[str, Any], count: int) -> None:
        fills: dict[str, Any] = {} if self._index is None else {self._index: -1}
        for output in self.outputs:
            if output.dtype is None:
                batch[output.name] += [None] * count
            elif not (output.aligned and self._packed):
                fills[output.name] = _as_item(output)
                fills |= dict.fromkeys(output.added_names(self._masks), 0)
        for name, fill in fills.items():
            array = batch[name]
            batch[name] = np.append(array, np.full((count, *array.shape[1:]), fill, array.dtype), 0)


def round_up(length: Any, multiple: int) -> Any:
    return length + -length % multiple


def refuse_long_rows(lengths: Int64Array, length: int, positions: Any = None) -> None:
    if len(long := np.flatnonzero(lengths > length)):
        way_out = "raise length, or cut the rows first with DataSet.truncate"
        raise oversize_error(lengths, long, f"length={length}", way_out, positions)


def _stack(output: Output, columns: Columns, rows: Int64Array) -> Any:
    column = _stored(columns, output.key)
    is_array = type(column) is np.ndarray and not column.dtype.hasobject
    values = column[rows] if is_array else columns.read(output.key, rows)
    if output.dtype is None:
        is_text = isinstance(values, np.ndarray) and values.dtype.kind in "SUT"
        return values.tolist() if is_text else list(values)
    array = values if is_array else as_array(values, "it")
    if array.dtype == output.dtype:
        return array
    each = array.size // max(len(array), 1)
    return cast(array, output.dtype, lambda at: f"row {rows[at // each]}")


def _stored(columns: Columns, key: str) -> Any:
    """The column itself, unless it is read through paths or the user's code."""
    return None if columns.fetch or key.startswith("*") else columns.data[key]


def _rows(columns: Columns, key: str, rows: Int64Array) -> _Rows:
    column = _stored(columns, key)
    if isinstance(column, Ragged):
        return _Rows(column, rows, column._table.lengths(rows))
    if isinstance(column, ArrowColumn):
        return _Rows(column.array, column.stored(rows), column.lengths(rows))
    values = columns.read(key, rows)
    return _Rows(values, None, measure(list(values), key))


def _lay_out(output: Output, rows: _Rows, plan: Plan | None, before: _Pack | None) -> _Pack:
    """A column as one pack, or as those of `plan`. It must match the column packed `before` it."""
    if before is not None and not np.array_equal(rows.lengths, before.lengths):
        raise ValueError("its rows are not as long as those of the other packed columns")
    count, width = len(rows.lengths), output.length[0]
    offsets = np.array([0, count]) if plan is None else plan.offsets
    if width is None and plan is not None and plan.packed and plan.widths is not None:
        width = int(plan.widths.max(initial=0))
    elif width is None:
        width = int(np.diff(offsets_from_lengths(rows.lengths)[offsets]).max(initial=0))
    packs = Plan._of(np.arange(count) if rows.indices is None else rows.indices, offsets)
    width = round_up(width, output.multiple_of[0])
    flat = flatten(rows.source, packs, length=width, fill=output.fill, dtype=output.dtype)
    return _Pack(flat, rows.lengths)


def _as_item(output: Output) -> Array:
    return np.frombuffer(output.fill_bytes, output.dtype).reshape(())


def _with_steps(array: Array, output: Output, axes: int) -> Array:
    """`array` with the column's features, which a batch of empty lists does not show."""
    if array.ndim > axes or not output.kind.step_shape:
        return array
    return np.full(array.shape + output.kind.step_shape, _as_item(output))
