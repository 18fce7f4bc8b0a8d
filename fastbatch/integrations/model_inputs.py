"""The table that a `Collator` reads, with the names that a Hugging Face model knows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import join_rows
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.dataset import DataSet
from fastbatch.dataset.table import Table, table_of
from fastbatch.store import Corpus
from fastbatch.tables.columns import Column, Numbers, as_tokens
from fastbatch.tables.kinds import Kind
from fastbatch.tables.schema import (
    ATTENTION_MASK,
    IDS,
    LABELS,
    LOSS_MASKS,
    NO_LABEL,
    PACK_LENGTHS,
    POSITIONS,
    TOKEN_TYPES,
    prefix_of,
)


class Inputs(NamedTuple):
    """The arguments that are read beside the rows: each its values, a column's name, or None."""

    key: Any
    prompts: Any
    loss_mask: Any
    labels: Any


class ModelInputs(NamedTuple):
    """`is_causal` says that the labels are made from the ids, or from stored labels like them."""

    table: Table
    is_causal: bool
    holds_packs: bool
    has_prompts: bool


def read_inputs(source: Any, inputs: Inputs) -> ModelInputs:
    """The columns of a `DataSet`, a `Corpus` or plain rows, and of the arguments beside them."""
    is_causal, are_tokens = inputs.labels is None, True
    stored: dict[str, Any] = {}
    if isinstance(source, (DataSet, Corpus)):
        ds = DataSet.open(source) if isinstance(source, Corpus) else source
        source, stored, is_causal, are_tokens = _read_columns(ds, inputs)
        inputs = Inputs(
            *(ds.column(v) if isinstance(v, str) else v for v in inputs._replace(key=None))
        )
    elif named := [name for name, value in inputs._asdict().items() if isinstance(value, str)]:
        raise TypeError(f"{named[0]} can name a column only if rows is a DataSet")
    rows = {IDS: as_tokens(source, "rows")}
    if inputs.loss_mask is not None:
        stored["loss_mask"] = inputs.loss_mask
    rows |= {name: as_tokens(column, name, "biuf") for name, column in stored.items()}
    prompts = None if inputs.prompts is None else as_tokens(inputs.prompts, "prompts")
    for name, column in ({"prompts": prompts} | rows).items():
        if column is not None and len(column) != len(rows[IDS]):
            raise ValueError(f"{name} has {len(column)} rows, but rows has {len(rows[IDS])}")
    columns: dict[str, Column] = {name: Numbers.of_rows(column) for name, column in rows.items()}
    aligned = [name for name in rows if name != PACK_LENGTHS and (name != LABELS or are_tokens)]
    holds_packs = POSITIONS in rows or PACK_LENGTHS in rows
    if prompts is not None:
        if holds_packs:
            raise ValueError("prompts cannot go before rows that are packs already")
        rows.setdefault("loss_mask", _constant(rows[IDS], True))
        before = {
            IDS: prompts,
            ATTENTION_MASK: _constant(prompts, 1),
            LABELS: _constant(prompts, NO_LABEL),
        }
        for name in {*aligned, "loss_mask"}:
            columns[name] = _Joined(
                before[name] if name in before else _constant(prompts, 0), rows[name]
            )
    if inputs.labels is not None and inputs.labels is not False:
        columns[LABELS] = Numbers.of_array(as_row_labels(inputs.labels, len(rows[IDS])))
    table = Table.of_columns(columns, IDS, aligned)
    return ModelInputs(table, is_causal, holds_packs, prompts is not None)


def _read_columns(ds: DataSet, inputs: Inputs) -> tuple[Any, dict[str, Any], bool, bool]:
    """A set's ids; the columns that go with them; whether the labels are causal, and aligned."""
    schema = table_of(ds).schema
    key = inputs.key or (IDS if IDS in schema else schema.length_key)
    if not isinstance(key, str):
        raise ValueError(
            f"there is no column 'input_ids'; name one of {schema.names} with key=, or with "
            "the set's length_key="
        )
    key = schema.find(key)
    if isinstance(inputs.prompts, str) and inputs.prompts == key:
        raise ValueError(f"{key!r} is both the prompts and the rows; name the rows with key=")
    roles = [ATTENTION_MASK, TOKEN_TYPES]
    if inputs.labels is None and inputs.loss_mask is None:
        roles += LOSS_MASKS
    if schema.holds_packs(key):
        roles += POSITIONS, PACK_LENGTHS
    # Beside `input_ids`, columns without a prefix belong to those and to no other ids.
    is_own = prefix_of(key, IDS) is not None or IDS not in schema
    names = schema.beside(key, *roles) if is_own else []
    is_causal, are_tokens = inputs.labels is None, True
    for name in schema.beside(key, LABELS) if is_own and is_causal else ():
        if schema.holds_tokens(name):
            names.append(name)
            is_causal = schema.are_causal(name, key)
            are_tokens = is_causal or schema.with_key(key).is_aligned(name, "Collator")
    prefix = prefix_of(key, IDS) or ""
    columns = {name.removeprefix(prefix): ds.column(name) for name in names}
    return ds.column(key), columns, is_causal, are_tokens


class _Joined(Column):
    """Each row of `first`, followed by the same row of `second`."""

    def __init__(self, first: Ragged, second: Ragged) -> None:
        self.kind = Kind(np.dtype(np.int64), 1)
        self._first, self._second = Numbers.of_rows(first), Numbers.of_rows(second)

    def __len__(self) -> int:
        return len(self._first)

    def take(self, rows: Int64Array) -> Ragged:
        return self.convert(rows, self.kind.dtype).values

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self._first.lengths(rows) + self._second.lengths(rows)

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        table = join_rows(self._first.values._table, self._second.values._table, rows, dtype)
        if table is None:  # `convert` has every cast, and names a value that does not fit
            first, second = self._first.convert(rows, dtype), self._second.convert(rows, dtype)
            table = join_rows(first.values._table, second.values._table, None, dtype)
        assert table is not None
        return Numbers(Ragged._of(table), Kind(dtype, 1))


def _constant(rows: Ragged, value: int) -> Ragged:
    """Rows of the same lengths that hold only `value`, in no memory of their own."""
    offsets = rows.offsets
    return Ragged(np.broadcast_to(np.int8(value), offsets[-1]), offsets)


def as_row_labels(labels: Any, count: int) -> Array:
    """One label for each of `count` rows, as losses want them: int64, or else float32.

    A label may be a list of one length in all rows. Such lists of bools are targets, so floats.
    """
    try:
        array = np.asarray(labels.tolist() if isinstance(labels, Ragged) else labels)
    except ValueError:
        raise ValueError(
            "labels must have one label for each row, but its rows differ in length; to choose the "
            "tokens that are trained on, pass loss_mask"
        ) from None
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise TypeError(
            f"labels must be numbers, one for each row, not {array.dtype} of shape {array.shape}; "
            "DataSet.encode turns names of classes into numbers"
        )
    if len(array) != count:
        raise ValueError(f"labels has {len(array)} rows, but rows has {count}")
    if array.dtype.kind == "f" and len(missing := np.argwhere(np.isnan(array))):
        raise ValueError(f"the label of row {missing[0, 0]} is NaN; leave out such rows")
    if array.dtype.kind == "f" or (array.dtype.kind == "b" and array.ndim > 1):
        return array.astype(np.float32, copy=False)
    classes = array.astype(np.int64) if array.dtype.kind == "b" else array
    return as_int64(classes.ravel(), "labels").reshape(array.shape)
