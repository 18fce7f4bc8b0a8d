"""The table that a `Collator` reads, with the names that a Hugging Face model knows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import join_rows
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.dataset import DataSet
from fastbatch.dataset.label_counts import label_counts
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
    Schema,
    TokenColumns,
    role_of,
)


class Inputs(NamedTuple):
    """The arguments that are read beside the rows: each its values, a column's name, or None."""

    key: Any
    prompts: Any
    loss_mask: Any
    labels: Any


class ModelInputs(NamedTuple):
    """The columns that a model is given.

    Attributes:
        has_token_labels: Whether each token has a label, to which the masks apply.
        is_causal: Whether those labels are the ids, and not tags.
        unmasked_answers: The rows after the prompts, if all their tokens are trained on.
    """

    table: Table
    has_token_labels: bool
    is_causal: bool
    holds_packs: bool
    has_prompts: bool
    unmasked_answers: Ragged | None

    def label_counts(self) -> Iterable[Int64Array]:
        """How many causal labels each row has, in pieces."""
        if self.unmasked_answers is None:
            return label_counts(self.table, causal_labels=True)
        predicted = np.maximum(self.table.lengths("Collator") - 1, 0)
        return [np.minimum(self.unmasked_answers.lengths, predicted)]


def read_inputs(source: Any, inputs: Inputs) -> ModelInputs:
    """The columns of a `DataSet`, a `Corpus` or plain rows, and of the arguments beside them."""
    has_token_labels = is_causal = inputs.labels is None
    stored: dict[str, Any] = {}
    if isinstance(source, (DataSet, Corpus)):
        ds = DataSet.open(source) if isinstance(source, Corpus) else source
        schema = table_of(ds).schema
        tokens = _token_columns(schema, inputs)
        if tokens.labels is not None and not tokens.is_causal:
            is_causal = False
            has_token_labels = schema.with_key(tokens.ids).is_aligned(tokens.labels, "Collator")
        source = ds.column(tokens.ids)
        stored = {str(role_of(name)): ds.column(name) for name in _wanted(schema, tokens)}
        inputs = Inputs(
            *(ds.column(v) if isinstance(v, str) else v for v in inputs._replace(key=None))
        )
    elif named := [name for name, value in inputs._asdict().items() if isinstance(value, str)]:
        raise TypeError(f"{named[0]} can name a column only if rows is a DataSet")
    rows = {IDS: as_tokens(source, "rows")}
    if inputs.loss_mask is not None:
        stored["loss_mask"] = inputs.loss_mask
    if not has_token_labels and (masks := [name for name in LOSS_MASKS if name in stored]):
        raise unused_mask_error(masks[0])
    rows |= {name: as_tokens(column, name, "biuf") for name, column in stored.items()}
    prompts = None if inputs.prompts is None else as_tokens(inputs.prompts, "prompts")
    for name, column in ({"prompts": prompts} | rows).items():
        if column is not None and len(column) != len(rows[IDS]):
            raise ValueError(f"{name} has {len(column)} rows, but rows has {len(rows[IDS])}")
    columns: dict[str, Column] = {name: Numbers.of_rows(column) for name, column in rows.items()}
    aligned = [n for n in rows if n != PACK_LENGTHS and (n != LABELS or has_token_labels)]
    holds_packs = POSITIONS in rows or PACK_LENGTHS in rows
    if prompts is not None:
        if holds_packs:
            raise ValueError("prompts cannot go before rows that are packs already")
        in_prompts = {IDS: None, ATTENTION_MASK: 1, LABELS: NO_LABEL}
        for name in aligned:
            columns[name] = _Joined(prompts, rows[name], in_prompts.get(name, 0))
        if "loss_mask" not in columns:
            columns["loss_mask"] = _Joined(prompts, rows[IDS], 0, 1)
    if inputs.labels is not None and inputs.labels is not False:
        columns[LABELS] = Numbers.of_array(as_row_labels(inputs.labels, len(rows[IDS])))
    table, has_prompts = Table.of_columns(columns, IDS, aligned), prompts is not None
    answers = rows[IDS] if has_prompts and not stored else None
    return ModelInputs(table, has_token_labels, is_causal, holds_packs, has_prompts, answers)


def unused_mask_error(mask: str) -> ValueError:
    return ValueError(
        f"{mask} would go unused, since the labels do not have the lengths of their rows; put "
        f"{NO_LABEL} in the labels instead, and leave the mask out"
    )


def _token_columns(schema: Schema, inputs: Inputs) -> TokenColumns:
    """The stored columns that the arguments do not replace."""
    key = inputs.key or schema.main_ids
    if not isinstance(key, str):
        raise ValueError(
            f"there is no column 'input_ids'; name one of {schema.names} with key=, or with "
            "the set's length_key="
        )
    key = schema.find(key)
    if isinstance(inputs.prompts, str) and inputs.prompts == key:
        raise ValueError(f"{key!r} is both the prompts and the rows; name the rows with key=")
    labels = inputs.labels is None
    return schema.token_columns(key, labels=labels, masks=labels and inputs.loss_mask is None)


def _wanted(schema: Schema, tokens: TokenColumns) -> Iterable[str]:
    names = [tokens.attention, tokens.labels, *tokens.loss_masks]
    # Some tokenizers give zeros to models that take no token types. Those that do assume zeros.
    if tokens.token_types is not None and not schema.is_all_zero(tokens.token_types):
        names.append(tokens.token_types)
    if schema.holds_packs(tokens):
        names += tokens.positions, tokens.pack_lengths
    return filter(None, names)


class _Joined(Column):
    """Each prompt, followed by its row. `in_prompts` and `in_rows` replace each token there."""

    def __init__(
        self, prompts: Ragged, rows: Ragged, in_prompts: int | None, in_rows: int | None = None
    ) -> None:
        self.kind = Kind(np.dtype(np.int64), 1)
        self._arguments = prompts, rows, in_prompts, in_rows
        self._first = Numbers.of_rows(_filled(prompts, in_prompts))
        self._second = Numbers.of_rows(_filled(rows, in_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Joined, self._arguments  # pickle would write a constant out for each token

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


def _filled(rows: Ragged, value: int | None) -> Ragged:
    """Rows of the same lengths that hold only `value`, if given, in no memory of their own."""
    if value is None:
        return rows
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
