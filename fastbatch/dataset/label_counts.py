"""How many of each row's tokens are trained on."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastbatch.arrays.batching import cluster
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import epoch_gather
from fastbatch.dataset.table import Table
from fastbatch.tables.columns import in_pieces
from fastbatch.tables.schema import LABELS, NO_LABEL

# These bound the memory of a pass over a whole corpus.
_ROWS_AT_ONCE = 1 << 18
_TOKENS_AT_ONCE = 1 << 16


def label_counts(table: Table, causal_labels: bool) -> Iterator[Int64Array]:
    """The labels of each valid row, in pieces.

    They are those of `causal_labels=True`, unless that is off and the stored `labels` are of
    another sort, such as tags or a translation.
    """
    schema, is_plain = table.schema, False
    if LABELS in schema and not causal_labels and not schema.holds_causal_labels(LABELS):
        batch_format = BatchFormat(table, Options(keys=LABELS, fill=NO_LABEL))
        names, measured = [LABELS], LABELS if schema.holds_lists(LABELS) else None
    else:
        all_ids = schema.all_ids("counting labels")
        batch_format = BatchFormat(table, Options(all_ids, causal_labels=True))
        names, measured = list(batch_format.labelled), all_ids[0]
        tokens = batch_format.labelled[names[0]]
        is_masked = tokens.labels or tokens.loss_masks or tokens.attention
        is_plain = len(names) == 1 and not (is_masked or tokens.positions or tokens.pack_lengths)
    gather = None if is_plain else epoch_gather(batch_format)
    for positions in in_pieces(range(table.valid.count), _ROWS_AT_ONCE):
        counts = np.ones(len(positions), np.int64)
        if measured is not None:
            counts = table.contents.lengths(table.valid.numbers(positions), measured)
        if gather is None:
            yield np.maximum(counts - 1, 0)
            continue
        for rows in cluster(counts, max_tokens=_TOKENS_AT_ONCE, oversize="alone"):
            batch = gather(positions[rows])
            each = ((batch[name] != NO_LABEL).reshape(len(rows), -1).sum(1) for name in names)
            counts[rows] = sum(each)
        yield counts
