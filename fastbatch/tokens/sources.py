"""What blocks are cut from: rows of tokens, and which of those tokens are trained on."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import FIRST_ADDRESS, BlockLayout, BlockTable, Gather, TokenStream
from fastbatch.arrays.arguments import as_flag
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.conversion import table_from_rows
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset import DataSet
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import epoch_gather
from fastbatch.dataset.table import Table, table_of
from fastbatch.store import Corpus, stored_columns
from fastbatch.tables.columns import Numbers, as_tokens
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import IDS, LABELS, LOSS_MASKS, NO_LABEL, Schema

_TOKENS_AT_ONCE = 1 << 16  # bounds the memory of a pass over all tokens
# A stream is recognised by this many evenly spread samples of this many tokens. Stored states
# depend on both.
_SAMPLES = 16
_SAMPLE_TOKENS = 4096


class Tokens(NamedTuple):
    """Rows, and for each token whether it is trained on. `loss_mask` is None if all are."""

    rows: Ragged
    loss_mask: Ragged | None = None


def read_tokens(source: Any, name: str) -> Tokens:
    """The tokens of a `DataSet`, a `Corpus` or plain rows, which errors call `name`."""
    if isinstance(source, Corpus):
        saved = source.options.get("length_key")
        is_rows = isinstance(source.columns.get(saved or ""), Ragged)
        key = IDS if IDS in source.columns else saved if is_rows else source._first_ragged()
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


def stream_fingerprint(rows: Ragged, stream: TokenStream) -> str:
    """Of the counts of rows and tokens, and of some tokens with their positions in their rows.

    A small stream is read whole. Neither the dtype of integers nor the files they lie in count.
    """
    checksum, size = 0, min(stream.tokens, _SAMPLE_TOKENS)
    if size:
        last = stream.tokens - size
        starts = {FIRST_ADDRESS + last * sample // (_SAMPLES - 1) for sample in range(_SAMPLES)}
        table = BlockTable([stream], size, size)
        values, positions, _, _ = table.flatten(sorted(starts), addresses=True, as_ids=True)
        checksum = zlib.crc32(values.tobytes() + positions.tobytes())
    return f"{len(rows)}:{stream.tokens}:{checksum:08x}"


def _read_columns(ds: DataSet, name: str) -> Tokens:
    table = table_of(ds)
    schema = table.schema
    if (key := schema.main_ids) is None:
        schema.required_key("cutting blocks")  # which lists the candidates
        raise ValueError(f"{name} needs a column {IDS!r}, or a length_key that names a column")
    rows, tokens = Ragged.from_rows(ds.column(key)), schema.token_columns(key)
    if not tokens.is_causal:
        raise ValueError(
            f"blocks are labelled by their ids, but column {tokens.labels!r} of {name} holds other "
            f"labels than {key!r} and {NO_LABEL}; replace it with a loss_mask, or to train on "
            f"every token pass ds.column({key!r})"
        )
    masks = []
    for column in filter(None, [*tokens.loss_masks, tokens.labels]):
        stored = as_tokens(ds.column(column), column, "biuf")
        pair = Schema({key: Numbers.of_rows(rows), column: Numbers.of_rows(stored)})
        pair.check_lengths(column, key, range(len(rows)))
        masks.append(_as_mask(stored, column))
    if len(masks) > 1:
        masks = [Ragged(np.logical_and.reduce([mask.values for mask in masks]), rows.offsets)]
    if tokens.attention or schema.holds_packs(tokens):
        # A pack refuses stored padding, and knows the bounds within rows that are packs already.
        view = Table(schema.with_key(key), table.valid, table.contents)
        gather = epoch_gather(BatchFormat(view, Options(key, packed=True)))
        lengths = np.concatenate([[], *(np.diff(gather(p)["cu_seqlens"]) for p in _pieces(rows))])
        if len(lengths) > len(rows):
            cut = (Ragged.from_lengths(r.values, lengths.astype(np.int64)) for r in (rows, *masks))
            return Tokens(*cut)
    return Tokens(rows, *masks)


def _pieces(rows: Ragged) -> Iterable[Int64Array]:
    """The numbers of all rows, in order, a bounded number of tokens at a time."""
    offsets = rows.offsets
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _TOKENS_AT_ONCE))
    bounds = np.unique([0, *starts, len(rows)])
    return map(np.arange, bounds[:-1], bounds[1:])


def _as_mask(stored: Ragged, name: str) -> Ragged:
    """A mask of the loss as bools, which are borrowed; or where stored labels are not -100."""
    if stored.dtype == bool:
        return stored
    parts = [np.empty(0, bool)]
    for piece in _pieces(stored):
        if name.endswith(LABELS):
            parts.append(stored.take(piece).values.astype(np.int64) != NO_LABEL)
        else:
            with naming(name):
                parts.append(Numbers.of_rows(stored).convert(piece, np.dtype(bool)).values.values)
    return Ragged(np.concatenate(parts), stored.offsets)
