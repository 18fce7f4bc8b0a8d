"""`Collator`: from row numbers to the inputs of a language model."""

from __future__ import annotations

import copy
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int, as_int64, check_choice
from fastbatch.arrays.flattening import MAX_TOKENS, Flat, flatten
from fastbatch.arrays.labels import (
    NO_LABEL,
    as_row_labels,
    as_token_columns,
    gather_with_labels,
    rows_without_label,
)
from fastbatch.arrays.padding import pad
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array, Integers
from fastbatch.dataset import DataSet
from fastbatch.integrations.block_inputs import check_blocks, read_blocks
from fastbatch.store.corpus import Corpus
from fastbatch.system.extras import require
from fastbatch.tokens import Blocks, Mixture

_ROWS_LOOKED_AT = 256  # a tokenizer treats all rows alike, so the first ones show what it did


class _Inputs(NamedTuple):
    """The arguments that are read beside the rows: each its values, a column's name, or None."""

    key: Any
    prompts: Any
    loss_mask: Any
    labels: Any


class Collator:
    """Turns row numbers into the keyword arguments of a Hugging Face model.

    A padded batch has `input_ids`, `attention_mask` and `labels`, of shape `(rows, width)`. A
    packed one has `input_ids`, `position_ids` and `labels` of shape `(1, tokens)`, the boundaries
    that flash attention reads, and `use_cache=False`, without which its rows would see each other.
    The label of each row's first token is -100, and so are those of prompts and padding.

    Args:
        rows: The token ids, or a `DataSet` or `Corpus`. Of those it reads the columns `input_ids`
            (else the `length_key`) and `loss_mask`, and `prompts`, `loss_mask` and `labels` may
            each name a column. No token is copied. Or `Blocks` or a `Mixture`, which are always
            packed, with a line for each block.
        prompts: For each row, ids that go before it and are not trained on.
        loss_mask: For each token of `rows`, whether it is trained on: true or false, 1 or 0.
        packed: Lays the rows end to end. Run `check_packing` on the model first.
        pad_id: The id that fills unused places.
        length: A fixed width for every batch. Rows that do not fit are an error.
        multiple_of: Rounds the width up to a multiple of this.
        position_start: The position of each packed row's first token: 2 for RoBERTa.
        labels: One label for each row, for a classifier, in place of the tokens'. False for none.
        side: Where the padding goes: "left" for generation.
        tokenizer: Supplies `pad_id`: its pad token's, or else its end token's.
        seq_idx: Adds to a pack each token's row, which convolutions and state-space layers read.
        key: The column of ids, if it is another.

    >>> batch = Collator([[5, 6, 7], [8, 9]], packed=True)([0, 1])
    >>> batch["labels"].tolist(), batch["position_ids"].tolist()
    ([[-100, 6, 7, -100, 9]], [[0, 1, 2, 0, 1]])
    """

    blocks: Blocks | Mixture | None = None

    def __init__(
        self,
        rows: Any,
        *,
        prompts: Any = None,
        loss_mask: Any = None,
        packed: bool = False,
        pad_id: int = 0,
        length: int | None = None,
        multiple_of: int = 1,
        position_start: int = 0,
        labels: Any = None,
        side: Literal["right", "left"] = "right",
        tokenizer: Any = None,
        seq_idx: bool = False,
        key: str | None = None,
    ) -> None:
        check_choice(side, "side", ("right", "left"))
        self.side, self.seq_idx = side, as_flag(seq_idx, "seq_idx")
        self.packed = as_flag(packed, "packed") or isinstance(rows, (Blocks, Mixture))
        self.pad_id = as_int(pad_id, "pad_id")
        if tokenizer is not None:
            self.pad_id = _pad_id_of(tokenizer, self.pad_id)
        self.length = None if length is None else as_int(length, "length", 1, MAX_TOKENS)
        self.multiple_of = as_int(multiple_of, "multiple_of", 1, MAX_TOKENS)
        self.position_start = as_int(position_start, "position_start", 0, MAX_TOKENS)
        if self.length is not None and self.length % self.multiple_of:
            raise ValueError(f"length={length} is not a multiple of multiple_of={multiple_of}")
        if self.packed and side == "left":
            raise ValueError('side="left" needs packed=False: a model generates from padded rows')
        if self.packed and labels is not None and labels is not False:
            raise ValueError("labels needs packed=False: a classifier takes a pack for one row")
        if self.seq_idx and not self.packed:
            raise ValueError("seq_idx needs packed=True")
        if loss_mask is not None and labels is not None:
            raise ValueError("loss_mask chooses among the tokens' labels, which labels= replaces")
        inputs = _Inputs(key, prompts, loss_mask, labels)
        by_name = all(value is None or value is False or isinstance(value, str) for value in inputs)
        self._names = inputs if by_name else None
        self._read(rows, inputs)

    def __len__(self) -> int:
        if isinstance(self.blocks, Mixture):
            raise TypeError("a mixture is endless, and has no len()")
        return len(self.rows if self.blocks is None else self.blocks)

    def __repr__(self) -> str:
        if self.blocks is not None:
            return f"Collator({self.blocks!r})"
        prompts = "" if self.prompts is None else " with prompts"
        return f"Collator({len(self):,} rows{prompts}, {'packed' if self.packed else 'padded'})"

    @property
    def lengths(self) -> Int64Array:
        """The length of each row with its prompt: what to plan the batches from."""
        if self.blocks is not None:
            return np.full(len(self), self.blocks._size, np.int64)
        lengths = self.rows.lengths
        return lengths if self.prompts is None else lengths + self.prompts.lengths

    def for_rows(self, rows: Any) -> Collator:
        """A collator with the same options for other rows, such as the validation set."""
        if self._names is None:
            raise ValueError(
                "this Collator's prompts, loss_mask or labels fit only its own rows; name columns "
                "instead, or make a Collator of each data set and pass those as the data sets"
            )
        other = copy.copy(self)
        other._read(rows, self._names)
        return other

    def __call__(self, indices: Integers) -> dict[str, Any]:
        """The batch of rows `indices`."""
        torch = require("torch", "transformers")
        indices = as_int64(indices, "indices")
        if self.blocks is not None:
            batch = self._pack_blocks(read_blocks(self.blocks, indices))
        else:
            ids, labels = gather_with_labels(self.rows, self.prompts, self.loss_mask, indices)
            lay_out = self._pack if self.packed else self._pad
            batch = lay_out(ids, labels, self._width(indices, ids.lengths))
        if self.labels is False:
            del batch["labels"]
        elif self.labels is not None:
            batch["labels"] = self.labels[indices]
        return {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in batch.items()
        }

    def _read(self, rows: Any, inputs: _Inputs) -> None:
        self.blocks = rows if isinstance(rows, (Blocks, Mixture)) else None
        if self.blocks is not None:
            check_blocks(self.blocks, self.length, self.multiple_of, inputs._asdict())
            self.packed, self.labels = True, inputs.labels
            return
        if isinstance(rows, (DataSet, Corpus)):
            ds = DataSet.open(rows) if isinstance(rows, Corpus) else rows
            rows, inputs = _read_columns(ds, inputs)
        elif named := [name for name, value in inputs._asdict().items() if isinstance(value, str)]:
            raise TypeError(f"{named[0]} can name a column only if rows is a DataSet")
        columns = as_token_columns(rows, inputs.prompts, inputs.loss_mask)
        self.rows, self.prompts, self.loss_mask = columns
        self.labels = inputs.labels
        if self.labels is not None and self.labels is not False:
            self.labels = as_row_labels(self.labels, len(self))
        elif self.labels is None and self.side == "right":
            self._warn_of_rows_without_label()

    def _warn_of_rows_without_label(self) -> None:
        count = first = 0
        for numbers in rows_without_label(self.rows, self.prompts, self.loss_mask):
            if len(numbers):
                count, first = count + len(numbers), first if count else numbers[0]
        if count:
            warnings.warn(
                f"{count:,} of {len(self):,} rows have no label, such as row {first}: they have "
                "under two tokens, or a loss_mask of zeros. A batch of only such rows teaches "
                "nothing, and its loss is 0.0 or NaN; to train, leave them out",
                stacklevel=4,
            )

    def _width(self, indices: Int64Array, lengths: Int64Array) -> int:
        # No model runs on zero tokens, so a batch of empty rows gets one of padding.
        needed = max(int(lengths.sum() if self.packed else lengths.max(initial=0)), 1)
        if self.length is None:
            return -(-needed // self.multiple_of) * self.multiple_of
        if needed <= self.length:
            return self.length
        what = (
            f"the pack of row {indices[0]}" if self.packed else f"row {indices[lengths.argmax()]}"
        )
        raise ValueError(
            f"{what} has {needed} tokens, more than length={self.length}; "
            "plan with this collator's lengths, and split or drop rows that are too long"
        )

    def _pad(self, rows: Ragged, labels: Array, width: int) -> dict[str, Any]:
        ids, mask = pad(rows, fill=self.pad_id, length=width, side=self.side, return_mask=True)
        return {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "labels": pad(
                Ragged(labels, rows.offsets), fill=NO_LABEL, length=width, side=self.side
            ),
        }

    def _pack(self, rows: Ragged, labels: Array, width: int) -> dict[str, Any]:
        flat = flatten(rows, length=width, fill=self.pad_id)
        if len(labels) < width:
            labels = np.concatenate([labels, np.full(width - len(labels), NO_LABEL, np.int64)])
        batch = self._packed_inputs(flat, labels)
        if self.seq_idx:
            lengths = np.diff(flat.cu_seqlens)
            batch["seq_idx"] = np.arange(len(lengths), dtype=np.int32).repeat(lengths)[None]
        return batch

    def _pack_blocks(self, flat: Flat) -> dict[str, Any]:
        batch = self._packed_inputs(flat, np.where(flat.position_ids == 0, NO_LABEL, flat.values))
        return batch | {"seq_idx": flat.segment_ids - 1} if self.seq_idx else batch

    def _packed_inputs(self, flat: Flat, labels: Array) -> dict[str, Any]:
        """The inputs for one pack, or for a line of each block."""
        positions, width = flat.position_ids, flat.values.shape[-1]
        if self.position_start:
            positions += self.position_start
        return {
            "input_ids": flat.values.reshape(-1, width),
            "position_ids": positions.reshape(-1, width),
            "labels": labels.reshape(-1, width),
            "cu_seq_lens_q": flat.cu_seqlens,
            "cu_seq_lens_k": flat.cu_seqlens,
            "max_length_q": flat.max_length,
            "max_length_k": flat.max_length,
            "use_cache": False,
        }


def column_names(ds: DataSet) -> list[str]:
    """The keys of a row, which a set that reads its rows one by one shows only in a row."""
    return list(next(iter(ds.select(slice(1))), ()))


def _read_columns(ds: DataSet, inputs: _Inputs) -> tuple[Any, _Inputs]:
    """A set's ids, and `inputs` with the columns in place of their names."""
    names, key = column_names(ds), inputs.key
    if key is None:
        key = "input_ids" if "input_ids" in names else ds.length_key
    if not isinstance(key, str):
        raise ValueError(f"there is no column 'input_ids'; name one of {names} with key=")
    if isinstance(inputs.prompts, str) and inputs.prompts == key:
        raise ValueError(f"{key!r} is both the prompts and the rows; name the rows with key=")
    if inputs.loss_mask is None and inputs.labels is None:
        if "loss_mask" in names:
            inputs = inputs._replace(loss_mask="loss_mask")
        elif "labels" in names and np.ndim(ds.select(slice(1))[0]["labels"]):
            warnings.warn(
                "the column 'labels' is not read, so every token is trained on; to leave tokens "
                f"out, add a column 'loss_mask' of labels != {NO_LABEL}",
                stacklevel=4,
            )
    _warn_of_unread_inputs(ds.select(slice(_ROWS_LOOKED_AT)), names)
    inputs = inputs._replace(key=None)
    columns = (ds.column(value) if isinstance(value, str) else value for value in inputs)
    return ds.column(key), _Inputs(*columns)


def _warn_of_unread_inputs(first_rows: DataSet, names: list[str]) -> None:
    """A tokenizer's other columns are left out, which matters only if they say something."""

    def varies(name: str, usual: int) -> bool:
        rows = first_rows.column(name) if name in names else ()
        return any(np.not_equal(row, usual).any() for row in rows)

    if varies("attention_mask", 1):
        warnings.warn(
            "the column 'attention_mask' is not read, so the padding in the rows counts as tokens; "
            "tokenize without padding",
            stacklevel=5,
        )
    if varies("token_type_ids", 0):
        warnings.warn(
            "the column 'token_type_ids' is not read, so the model is not told where a pair's "
            "second text begins; give Trainer the DataSet itself, or pad with ds.loader",
            stacklevel=5,
        )


def _pad_id_of(tokenizer: Any, pad_id: int) -> int:
    if not hasattr(tokenizer, "pad_token_id"):
        raise TypeError(
            f"tokenizer must be from transformers, not {type(tokenizer).__name__}; or pass pad_id"
        )
    if pad_id:
        raise ValueError("pass tokenizer or pad_id, not both")
    for token in (tokenizer.pad_token_id, tokenizer.eos_token_id):
        if token is not None:
            return as_int(token, "the tokenizer's pad id")
    raise ValueError("the tokenizer has neither a pad token nor an end token; pass pad_id instead")
