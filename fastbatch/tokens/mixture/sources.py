"""The sources of a mixture: opened, checked, and recognised again when a run resumes."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import BlockTable, TokenStream, as_weight, as_weights
from fastbatch.arrays.ragged import Ragged
from fastbatch.store.corpus import Corpus, StoredRows
from fastbatch.store.folder import CorpusFolder
from fastbatch.system.stamped import checksum_of, short_checksum_of
from fastbatch.tables.columns import as_tokens
from fastbatch.tokens.sources import Tokens, read_tokens, stream_fingerprint


class Identity(NamedTuple):
    """Fingerprints of a source. The last two are of a corpus's files, and empty for other rows."""

    rows: str
    layout: str = ""
    content: str = ""

    def matches(self, other: Identity) -> bool:
        """`rows` is a sample. Files of the same sizes and dtype can be compared whole."""
        is_comparable = self.layout == other.layout
        return self.rows == other.rows and (self.content == other.content or not is_comparable)


class MixtureSource:
    """Documents under a name, with a weight. It pickles as they do: a corpus as its path."""

    def __init__(self, name: str, documents: Any, weight: float) -> None:
        self.name, self.weight = name, weight
        if isinstance(documents, (str, os.PathLike)):
            documents = Corpus.open(documents)
        is_read = isinstance(documents, Tokens)
        self.tokens = documents if is_read else read_tokens(documents, f"sources[{name!r}]")
        self._documents = documents if isinstance(documents, Corpus) else self.tokens
        if isinstance(documents, Corpus) and documents.documents is not None:
            self.tokens = Tokens(_whole_documents(documents))
        self._rows = as_tokens(self.tokens.rows, f"sources[{name!r}]")
        self.stream = self.mask_stream = self._stream_of(self._rows)
        if self.tokens.loss_mask is not None:
            self.mask_stream = self._stream_of(self.tokens.loss_mask)

    def __reduce__(self) -> tuple[Any, ...]:
        return MixtureSource, (self.name, self._documents, self.weight)

    def _stream_of(self, rows: Ragged) -> TokenStream:
        return TokenStream(rows, None, f" of source {self.name!r}", isinstance(rows, StoredRows))

    @functools.cached_property
    def identity(self) -> Identity:
        sample = stream_fingerprint(self._rows, self.stream)
        # The pieces of a split column know its files too, but are not what those hold.
        files = self._rows._files if isinstance(self._rows, StoredRows) else None
        if not isinstance(files, CorpusFolder):
            return Identity(sample)
        column = list(files.tables.values()).index(self._rows._table)
        stored = [(shard.values[column], shard.offsets[column]) for shard in files.manifest.shards]
        sizes = [(values.count, offsets.count) for values, offsets in stored]
        digests = [(values.sha256, offsets.sha256) for values, offsets in stored]
        layout = short_checksum_of([self._rows.dtype.name, sizes])
        return Identity(sample, layout, short_checksum_of(digests))

    @property
    def number(self) -> int:
        """64 bits from the name, so that its order depends on no other source."""
        return int(checksum_of(self.name)[:16], 16)


class Sources:
    """All sources, in the user's order, and the table that cuts them into blocks."""

    def __init__(self, sources: Sequence[MixtureSource], size: int, overlap: int) -> None:
        self.each, self.size, self.overlap = tuple(sources), size, overlap
        for source in sources:
            if source.stream.tokens < size:
                raise ValueError(
                    f"source {source.name!r} has {source.stream.tokens:,} tokens, fewer than one "
                    f"block of size={size}; join it to another with Ragged.concatenate, or leave "
                    "it out"
                )
        self.table = BlockTable([source.stream for source in sources], size, size - overlap)
        self.masks = None
        if any(source.tokens.loss_mask is not None for source in sources):
            self.masks = BlockTable(
                [source.mask_stream for source in sources], size, size - overlap
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self.each, self.size, self.overlap)


def open_sources(sources: Any, weights: Any) -> list[MixtureSource]:
    """The arguments of a `Mixture`, checked. A list's sources are named "0", "1" and so on."""
    if isinstance(sources, Mapping):
        named, shares = sources, _weights_by_name(sources, weights)
    elif isinstance(sources, (list, tuple)):
        named = {str(i): rows for i, rows in enumerate(sources)}
        shares = as_weights(weights, len(named), "sources")
    else:
        raise TypeError(f"sources must be a dict or a list, not {type(sources).__name__}")
    if not any(shares):
        raise ValueError("none of the sources has an entry above 0 in weights")
    return [MixtureSource(name, rows, share) for (name, rows), share in zip(named.items(), shares)]


def _weights_by_name(sources: Mapping[Any, Any], weights: Any) -> list[float]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict, as sources is, not {type(weights).__name__}")
    for name in sources:
        if not isinstance(name, str):
            raise TypeError(f"the names in sources must be strings, not {type(name).__name__}")
    for name in weights:
        if name not in sources:
            raise ValueError(f"weights[{name!r}] is for no source; sources has {list(sources)}")
    for name in sources:
        if name not in weights:
            raise ValueError(f"weights has no entry for source {name!r}; give it 0 to pause it")
    return [as_weight(weights[name], name) for name in sources]


def _whole_documents(corpus: Corpus) -> Ragged:
    """Megatron may store a document as several rows, such as its sentences."""
    bounds = corpus.documents
    if bounds is None or len(bounds) < 2:
        return corpus.rows
    if len(bounds) == len(corpus) + 1 and (bounds[1:] != bounds[:-1]).all():
        return corpus.rows
    # Rows before the first document and after the last are not lost.
    starts = np.union1d(bounds, [0, len(corpus)])
    return Ragged(corpus.rows.values, corpus.rows.offsets[starts])
