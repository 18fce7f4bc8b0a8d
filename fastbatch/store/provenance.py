"""What views know from the corpora behind them: when a row was added, and what its ids mean."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.views import closing_markers
from fastbatch.arrays.types import Int64Array
from fastbatch.store.corpus import StoredColumn, StoredRows, stored_columns, token_column
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.vocabulary import (
    TokenColumn,
    Tokens,
    are_compatible,
    encode_vocabulary,
)


def row_origins(rows: Ragged) -> Int64Array | None:
    """A line for each row: the number of its corpus, and that of the append that added it, or 0.

    It is None if no corpus behind `rows` was appended to.
    """
    corpora = [files for files, _ in stored_columns(rows) if isinstance(files, CorpusFolder)]
    if not any(files.manifest.appends for files in corpora):
        return None

    def origins_of(part: Any) -> Int64Array:
        if (view := part._table.view) is not None:
            return np.concatenate(list(map(origins_of, view.parts)))[as_int64(view.rows, "rows")]
        origins = np.zeros((len(part._table), 2), np.int64)
        if isinstance(part, StoredRows) and isinstance(part._files, CorpusFolder):
            origins[:, 0] = corpora.index(part._files)
            origins[list(part._files.manifest.appends), 1] = 1
            origins[:, 1] = origins[:, 1].cumsum()
        return origins

    return origins_of(rows)


def tokenizer_record(named: Mapping[str, Ragged]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The options and the sidecars that tell a copy of these columns what their ids mean.

    A corpus records one vocabulary. A column that disagrees with the earlier ones, or within
    itself, is left unknown. Of vocabularies that agree, the longest is kept.
    """
    known: dict[StoredColumn, TokenColumn] = {}
    columns, closing = [], {}
    for name, rows in named.items():
        if (counts := sorted(closing_markers(rows))) != [0]:
            closing[name] = counts if len(counts) > 1 else counts[0]
        behind = {each: token_column(str(each.files.path), each) for each in stored_columns(rows)}
        own = {each: column for each, column in behind.items() if column}
        if own and are_compatible(list((known | own).values())):
            known |= own
            columns.append(name)
    options: dict[str, Any] = {}
    if known:
        by_definition = {column.vocabulary.definition: each for each, column in known.items()}
        listed = {each: _tokens_of(known[each]) for each in by_definition.values()}
        source = max(listed, key=lambda each: len(listed[each] or ()))
        definition, _, delimiters, _, _ = known[source].vocabulary
        data = encode_vocabulary(definition, columns, delimiters, listed[source], closing)
        given = source.files.options
        options = {key: given[key] for key in ("tokenizer", "revision") if key in given}
    elif closing:
        data = encode_vocabulary("", [], [], None, closing)
    else:
        return {}, {}
    # A sidecar is named for the manifest's checksum, which must therefore change with it.
    return options | {"vocabulary": hashlib.sha256(data).hexdigest()[:16]}, {"vocabulary": data}


def _tokens_of(column: TokenColumn) -> Tokens | None:
    read_tokens = column.vocabulary.read_tokens
    return read_tokens() if read_tokens else None
