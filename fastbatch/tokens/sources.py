"""What blocks are cut from: rows of tokens, and which of those tokens are trained on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import BlockLayout, BlockTable, Gather, misaligned_error
from fastbatch.arrays.arguments import as_flag
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.conversion import table_from_rows
from fastbatch.dataset import DataSet
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import epoch_gather
from fastbatch.dataset.table import Table, table_of
from fastbatch.store import Corpus, stored_columns
from fastbatch.tables.columns import Numbers, as_tokens, in_pieces
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import ATTENTION_MASK, IDS, LABELS, LOSS_MASKS, NO_LABEL

_ROWS_AT_ONCE = 4096  # bounds the memory of a pass over all tokens


class Tokens(NamedTuple):
    """Rows, and for each token whether it is trained on. `loss_mask` is None if all are."""

    rows: Ragged
    loss_mask: Ragged | None = None


def read_tokens(source: Any, name: str) -> Tokens:
    """The tokens of a `DataSet`, a `Corpus` or plain rows, which errors call `name`."""
    if isinstance(source, Corpus):
        key = IDS if IDS in source.columns else next(iter(source.columns))
        source = DataSet.open(source, length_key=key)
    if isinstance(source, DataSet):
        return _read_columns(source, name)
    rows = source if isinstance(source, Ragged) else Ragged._of(table_from_rows(source, name=name))
    for files, _ in stored_columns(rows):
        if masks := [mask for mask in LOSS_MASKS if mask in files.holds]:
            raise ValueError(
                f"{name} holds the bare rows of {files.path}, without their {masks[0]}, so prompts "
                "would be trained on; pass the corpus, or a DataSet or a view of it. To train on "
                'every token, pass DataSet.open({"input_ids": rows})'
            )
    return Tokens(rows)


def block_gather(
    table: BlockTable,
    masks: BlockTable | None,
    sources: Sequence[Tokens] | None,
    causal_labels: bool,
) -> Gather:
    """What makes a batch of blocks. Those of a mixture's `sources` say which each came from."""
    with_labels, is_mixed = as_flag(causal_labels, "causal_labels"), sources is not None
    optional = {"source": is_mixed, "loss_mask": masks is not None, LABELS: with_labels}
    names = [IDS, "position_ids", "segment_ids", *filter(optional.get, optional)]
    unmasked = [source.loss_mask is None for source in sources or ()]
    return Gather([BlockLayout(table, masks, unmasked, is_mixed, with_labels)], names)


def _read_columns(ds: DataSet, name: str) -> Tokens:
    table = table_of(ds)
    schema = table.schema
    key = IDS if schema.holds_lists(IDS) else schema.required_key("cutting blocks")
    if not isinstance(key, str):
        raise ValueError(f"{name} needs a column {IDS!r}, or a length_key that names a column")
    rows = Ragged.from_rows(ds.column(key))
    marks = schema.beside(key, *LOSS_MASKS)
    marks += [labels for labels in schema.beside(key, LABELS) if schema.are_causal(labels, key)]
    masks = [_as_mask(ds, mark, key, rows) for mark in marks]
    if len(masks) > 1:
        masks = [Ragged(np.logical_and.reduce([mask.values for mask in masks]), rows.offsets)]
    if schema.beside(key, ATTENTION_MASK) or schema.holds_packs(key):
        # A pack refuses stored padding, and knows the bounds within rows that are packs already.
        view = Table(schema.with_key(key), table.valid, table.contents)
        gather = epoch_gather(BatchFormat(view, Options(key, packed=True)))
        pieces = in_pieces(range(len(rows)), _ROWS_AT_ONCE)
        lengths = np.concatenate([[], *(np.diff(gather(p)["cu_seqlens"]) for p in pieces)])
        if len(lengths) > len(rows):
            cut = (Ragged.from_lengths(r.values, lengths.astype(np.int64)) for r in (rows, *masks))
            return Tokens(*cut)
    return Tokens(rows, *masks)


def _as_mask(ds: DataSet, name: str, key: str, rows: Ragged) -> Ragged:
    """A mask of the loss as bools, which are borrowed; or where stored labels are not -100."""
    stored = as_tokens(ds.column(name), name, "biu")
    if len(odd := np.flatnonzero(stored.lengths != rows.lengths)):
        raise misaligned_error(odd[0], key, len(rows[odd[0]]), name, len(stored[odd[0]]))
    if stored.dtype == bool:
        return stored
    parts = [np.empty(0, bool)]
    for piece in in_pieces(range(len(stored)), _ROWS_AT_ONCE):
        if name.endswith(LABELS):
            parts.append(stored.take(piece).values.astype(np.int64) != NO_LABEL)
        else:
            with naming(name):
                parts.append(Numbers.of_rows(stored).convert(piece, np.dtype(bool)).values.values)
    return Ragged(np.concatenate(parts), stored.offsets)
