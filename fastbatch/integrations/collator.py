"""`Collator`: from row numbers to the inputs of a language model."""

from __future__ import annotations

import copy
import sys
import warnings
from typing import Any, Literal

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int, as_int64, check_choice
from fastbatch.arrays.flattening import MAX_TOKENS
from fastbatch.arrays.types import Int64Array, Integers
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import Extras, epoch_gather
from fastbatch.integrations.model_inputs import Inputs, ModelInputs, read_inputs
from fastbatch.system.extras import require
from fastbatch.tables.columns import as_tokens
from fastbatch.tables.schema import ATTENTION_MASK, IDS, LABELS, POSITIONS, TOKEN_TYPES
from fastbatch.tokens import Blocks, Mixture
from fastbatch.tokens.blocks import as_flat


class Collator:
    """Turns row numbers into the keyword arguments of a Hugging Face model.

    A padded batch has `input_ids`, `attention_mask` and `labels`, of shape `(rows, width)`. A
    packed one has `input_ids`, `position_ids` and `labels` of shape `(1, tokens)`, the boundaries
    that flash attention reads, and `use_cache=False`, without which its rows would see each other.
    The label of each row's first token is -100, and so are those of prompts and padding.

    Args:
        rows: The token ids, or a `DataSet` or `Corpus`. From those it reads the `input_ids` column,
            or else the `length_key` column, with its `labels`, masks and `token_type_ids`. Rows
            that are already packed keep their boundaries. `prompts`, `loss_mask` and `labels` may
            each name a column. No token is copied. It may also be `Blocks` or a `Mixture`, which
            are always packed, with one row of the batch for each block.
        prompts: For each row, ids that go before it and are not trained on.
        loss_mask: For each token of `rows`, whether it is trained on: true or false, 1 or 0.
        packed: Lays the rows end to end, for a model that passes `check_packing`.
        pad_id: The id that fills unused places.
        length: A fixed width for every batch. Rows that do not fit are an error.
        multiple_of: Rounds the width up to a multiple of this. For `max_tokens` to count that
            padding, give `cluster` the same `width_multiple`.
        position_start: The position of each packed row's first token: 2 for RoBERTa.
        labels: One label for each row, for a classifier, in place of the labels of the tokens.
            False gives no labels.
        side: Where the padding goes: "left" for generation.
        tokenizer: Supplies `pad_id`: the id of its pad token, or else of its end token.
        seq_idx: Adds `seq_idx` to a pack. It says which row each token belongs to, for convolutions
            and state-space layers.
        key: The column of token ids, if it is not the default one.

    A batch with no label at all has a loss of NaN, so leave out rows that have none; a warning
    counts them. A pack's padding counts as one more row, so it must fit the model's positions.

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
        self.packed = self._packs_rows = as_flag(packed, "packed") or isinstance(
            rows, (Blocks, Mixture)
        )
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
        inputs = Inputs(key, prompts, loss_mask, labels)
        by_name = all(value is None or value is False or isinstance(value, str) for value in inputs)
        self._names = inputs if by_name else None
        self._read(rows, inputs)

    def __len__(self) -> int:
        if isinstance(self.blocks, Mixture):
            raise TypeError("a mixture is endless, and has no len()")
        return self._inputs.table.valid.count if self.blocks is None else len(self.blocks)

    def __repr__(self) -> str:
        if self.blocks is not None:
            return f"Collator({self.blocks!r})"
        prompts = " with prompts" if self._inputs.has_prompts else ""
        return f"Collator({len(self):,} rows{prompts}, {'packed' if self.packed else 'padded'})"

    @property
    def lengths(self) -> Int64Array:
        """The length of each row with its prompt: what to plan the batches from."""
        if self.blocks is not None:
            return np.full(len(self), self.blocks._size, np.int64)
        return self._inputs.table.lengths("Collator")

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
        if self._has_line_for_each_row:
            indices = as_int64(indices, "indices")
            batch = self._gather(indices, np.arange(len(indices) + 1))
        else:
            batch = self._gather(indices)
        as_tensor = (sys.modules.get("torch") or require("torch", "transformers")).from_numpy
        inputs = {name: as_tensor(batch[name]) for name in self._keys}
        return inputs | self._pack_inputs(batch, as_tensor) if self.packed else inputs

    def _pack_inputs(self, batch: dict[str, Any], as_tensor: Any) -> dict[str, Any]:
        """What keeps a pack's rows apart. Flash attention reads the bounds through all lines."""
        positions = batch[POSITIONS]
        if self.blocks is None:
            bounds, longest = batch["cu_seqlens"], batch["max_length"]
        else:
            *_, bounds, longest = as_flat(batch[IDS], positions, batch["segment_ids"])
        if self.position_start:
            positions += self.position_start  # which the tensor shares
        shared = as_tensor(bounds)
        inputs = {"cu_seq_lens_q": shared, "cu_seq_lens_k": shared}
        inputs |= {"max_length_q": longest, "max_length_k": longest, "use_cache": False}
        if self.seq_idx:
            # The padding counts as one more row, and each line counts from 0.
            rows = np.arange(len(bounds) - 1, dtype=np.int32).repeat(np.diff(bounds))
            rows = rows.reshape(positions.shape)
            inputs["seq_idx"] = as_tensor(rows - rows[:, :1] if len(rows) > 1 else rows)
        return inputs

    def _read(self, rows: Any, inputs: Inputs) -> None:
        self.blocks = rows if isinstance(rows, (Blocks, Mixture)) else None
        self.packed, self._has_line_for_each_row = self._packs_rows, False
        if self.blocks is not None:
            return self._read_blocks(self.blocks, inputs)
        self._inputs = read = read_inputs(rows, inputs)
        # Rows that are packs already need a pack's inputs even if they are not laid end to end.
        self._has_line_for_each_row = read.holds_packs and not self.packed
        self.packed |= read.holds_packs
        if self.packed and self.side == "left":
            raise ValueError('side="left" cannot go with rows that are packs already')
        schema = read.table.schema
        if self.packed and LABELS in schema and not schema.is_aligned(LABELS):
            way_out = "these rows are packs already" if read.holds_packs else "or packed=False"
            raise ValueError(
                "a pack needs a label for each token, but these labels have other lengths than "
                f"their rows; use labels=False ({way_out})"
            )
        has_mask = ATTENTION_MASK in schema
        second = POSITIONS if self.packed else ATTENTION_MASK
        keys = [name for name in (IDS, ATTENTION_MASK, TOKEN_TYPES, LABELS) if name in schema]
        widths = dict.fromkeys(filter(schema.is_aligned, keys), self.length)
        options = Options(
            keys, {IDS: self.pad_id}, packed=self.packed, length=widths, side=self.side,
            multiple_of=dict.fromkeys(widths, self.multiple_of),
            causal_labels=read.has_token_labels,
            dtype={name: np.int64 for name in widths if schema.column(name).kind.dtype.kind != "f"},
        )  # fmt: skip
        batch_format = BatchFormat(read.table, options, in_packs=self._has_line_for_each_row)
        masked = None if has_mask else IDS
        extras = Extras(for_model=True, masked=masked, keeps_first_labels=not read.is_causal)
        self._gather = epoch_gather(batch_format, extras)
        self._has_causal_labels = read.is_causal
        self._keys = [IDS, second] + [TOKEN_TYPES] * (TOKEN_TYPES in schema)
        self._keys += [LABELS] * (read.is_causal or LABELS in schema)
        if read.is_causal and self.side == "right":
            _warn_of_rows_without_label(read)

    def _read_blocks(self, blocks: Blocks | Mixture, inputs: Inputs) -> None:
        """A line for each block, so that dense attention costs one block's square."""
        if isinstance(blocks, Blocks):
            as_tokens(blocks._rows, "rows")
        for name, value in inputs._asdict().items():
            if value is not None and (name != LABELS or value is not False):
                raise ValueError(f"{name} belongs to whole rows, and does not go with blocks")
        if self.length not in (None, blocks._size) or blocks._size % self.multiple_of:
            raise ValueError(
                f"blocks have {blocks._size} tokens and are not padded; choose their size instead "
                "of length or multiple_of"
            )
        self._has_causal_labels = has_labels = inputs.labels is None
        self.packed, self._gather = True, blocks._gather(has_labels)
        self._keys = [IDS, POSITIONS] + [LABELS] * has_labels


def _warn_of_rows_without_label(read: ModelInputs) -> None:
    count = first = done = 0
    for counts in read.label_counts():
        if len(rows := np.flatnonzero(counts == 0)):
            count, first = count + len(rows), first if count else done + rows[0]
        done += len(counts)
    if count:
        warnings.warn(
            f"{count:,} of {done:,} rows have no label, such as row {first}: they have under two "
            "tokens, or a loss_mask of zeros. A batch of only such rows teaches nothing, and its "
            "loss is 0.0 or NaN; to train, leave them out",
            stacklevel=4,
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
