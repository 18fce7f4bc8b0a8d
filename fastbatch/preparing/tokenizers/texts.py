"""Texts as tokenizers get them, and which tokens hold given bytes of a text.

A batch of texts is an Arrow array of large strings. Only tokenizers 0.x reports where its tokens
lie in a text, so for other tokenizers that is worked out here.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.files.records import as_texts, utf8_rows


def not_in_nfc(strings: list[str]) -> Array:
    """Whether Unicode's composition would change each text."""
    is_normalized = functools.partial(unicodedata.is_normalized, "NFC")
    return ~np.fromiter(map(is_normalized, strings), bool, len(strings))


class RowSpans(NamedTuple):
    """Span `i` is `starts[i]:stops[i]` of the bytes or tokens of row `rows[i]`."""

    rows: Int64Array
    starts: Int64Array
    stops: Int64Array

    def where(self, chosen: Array) -> "RowSpans":
        return RowSpans(self.rows[chosen], self.starts[chosen], self.stops[chosen])


def locate_by_sizes(ids: Ragged, bounds: Int64Array, spans: RowSpans) -> RowSpans:
    """For tokens whose bytes add up to the text. `bounds` is 0, then their sizes' running sum."""
    first_tokens = ids.offsets[spans.rows]
    first_bytes = bounds[first_tokens]
    starts = np.searchsorted(bounds, first_bytes + spans.starts, "right") - 1
    stops = np.searchsorted(bounds, first_bytes + spans.stops)
    return _token_spans(spans, starts - first_tokens, stops - first_tokens)


def locate_by_offsets(offsets_of: Callable[[str], Any], texts: Any, spans: RowSpans) -> RowSpans:
    """`offsets_of` gives the range of characters of each token of a text."""
    starts, stops, utf8 = np.empty_like(spans.starts), np.empty_like(spans.stops), utf8_rows(texts)
    for row in np.unique(spans.rows).tolist():
        chosen, data = spans.rows == row, utf8[row]
        characters = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        offsets = np.array(offsets_of(texts[row].as_py()), np.int64).reshape(-1, 2)
        begins, ends = characters[offsets].T
        starts[chosen] = np.searchsorted(ends, spans.starts[chosen], "right")
        stops[chosen] = np.searchsorted(begins, spans.stops[chosen])
    return _token_spans(spans, starts, stops)


def locate_by_prefixes(
    encode: Callable[[Any], Ragged], texts: Any, ids: Ragged, spans: RowSpans
) -> RowSpans:
    """For any tokenizer: the tokens before a place are those shared with the text up to that place.

    This is exact for a place between tokens. Inside one, a neighbour in the same word may count.
    """
    rows, places = np.tile(spans.rows, 2).tolist(), [*spans.starts.tolist(), *spans.stops.tolist()]
    utf8 = utf8_rows(texts)
    cut = [utf8[row][:place].tobytes().decode() for row, place in zip(rows, places)]
    shared, splits_a_token = np.zeros((2, len(rows)), np.int64)
    for number, (row, prefix) in enumerate(zip(rows, encode(as_texts(cut)))):
        whole = ids[row][: len(prefix)]
        same = np.logical_and.accumulate(prefix[: len(whole)] == whole).sum()
        shared[number], splits_a_token[number] = same, same < len(whole)
    count = len(spans.rows)
    return _token_spans(spans, shared[:count], (shared + splits_a_token)[count:])


def _token_spans(spans: RowSpans, starts: Int64Array, stops: Int64Array) -> RowSpans:
    """No token holds any of an empty span, even one that lies inside a token."""
    stops = np.where(spans.starts < spans.stops, np.maximum(starts, stops), starts)
    return RowSpans(spans.rows, starts, stops)
