"""Hugging Face tokenizers, from a file, a model's name or a loaded one."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.files.records import utf8_rows
from fastbatch.preparing.tokenizers.base import Markers, Tokenizer
from fastbatch.preparing.tokenizers.engines import (
    Reference,
    is_tokenizers_0,
    keep_batches_serial,
    load_reference,
    read_definition,
    serial_batches,
)
from fastbatch.preparing.tokenizers.fast import (
    Fastokens,
    WrongIds,
    start_loading,
    supported_features,
)
from fastbatch.preparing.tokenizers.origin import (
    CONFIG,
    SPECIAL_TOKENS,
    Origin,
    components,
    first_line,
    token_text,
)
from fastbatch.preparing.tokenizers.special import SpecialTokens, rename_tokens, replace_rows
from fastbatch.preparing.tokenizers.texts import (
    RowSpans,
    locate_by_offsets,
    locate_by_prefixes,
    locate_by_sizes,
    not_in_nfc,
)
from fastbatch.store.dtypes import smallest_dtype
from fastbatch.store.vocabulary import Tokens
from fastbatch.system.extras import require
from fastbatch.system.files import write_whole


class _TokenizerOptions(NamedTuple):
    fast: bool
    split_special_tokens: bool  # a setting of a loaded tokenizer, which its JSON does not hold


class _Engines:
    """One definition, loaded into `tokenizers`, and into fastokens if the guards allow."""

    def __init__(self, source: bytes, options: _TokenizerOptions) -> None:
        self._source, self._options, self._lock = source, options, threading.Lock()
        self._aliased: _Engines | None = None
        definition = read_definition(source)
        if definition["model"].get("dropout"):
            # In the definition itself, since tokenizers 1.x does not load one with dropout.
            definition["model"]["dropout"] = None
            source = require("msgspec", "corpus").json.encode(definition)
        may_be_fast = options.fast and not options.split_special_tokens
        self._features = supported_features(definition, is_tokenizers_0()) if may_be_fast else None
        self._loading = start_loading(definition, self._features) if self._features else None
        self._fast: Fastokens | None = None
        self.reference = load_reference(source, options.split_special_tokens)
        self.digest = hashlib.sha256(self.reference.editable.to_str().encode()).hexdigest()
        self.tokens = _list_tokens(self.reference)
        self._added = [token["content"] for token in definition.get("added_tokens", [])]
        steps = components(definition.get("pre_tokenizer"))
        normalizers = {step.get("type") for step in components(definition.get("normalizer"))}
        is_byte_level = any(step.get("type") == "ByteLevel" for step in steps)
        self._tokens_are_bytes = is_byte_level and normalizers <= {"NFC"}
        self.normalizes = bool(normalizers)

    @property
    def fast(self) -> Fastokens | None:
        """The first use waits for it to load. Until then, a job reads its first records."""
        with self._lock:
            if self._features and self._loading and (loaded := self._loading.result()):
                fast = Fastokens(loaded, self._features, self.reference)
                with serial_batches():
                    self._fast = fast if fast.passes_probe(self._added) else None
            self._loading = None
            return self._fast

    def with_aliases(self, aliases: dict[str, str]) -> _Engines:
        """It is loaded at its first use, since most jobs have no text that needs it."""
        with self._lock:
            if self._aliased is None:
                source = rename_tokens(self._source, aliases)
                self._aliased = _Engines(source, self._options._replace(fast=False))
            return self._aliased

    @functools.cached_property
    def token_sizes(self) -> Int64Array | None:
        """The bytes of text that each id stands for, if the tokens are made of bytes."""
        if not self._tokens_are_bytes:
            return None
        # Such a vocabulary writes each byte as one character, except in the added tokens.
        sizes = np.array([1 if token is None else len(token) for token in self.tokens], np.int64)
        for number, token in self.reference.added_tokens.items():
            sizes[number] = len(token.content.encode())
        return sizes


class HuggingFaceTokenizer(Tokenizer):
    """Threads share the loaded tokenizer. Other processes read it from a file, once each."""

    largest_id: int

    def __init__(
        self, origin: Origin, add_special_tokens: bool, fast: bool, special_tokens: str
    ) -> None:
        require("tokenizers", "corpus")
        self.origin, self.name, self._add_special_tokens = origin, origin.name, add_special_tokens
        given = getattr(origin.loaded, "backend_tokenizer", origin.loaded)
        self._options = _TokenizerOptions(fast, getattr(given, "encode_special_tokens", False))
        # A copy, since the user's own keeps its truncation and padding.
        self._source = origin.file.read_bytes() if origin.file else given.to_str().encode()
        try:
            engines = _Engines(self._source, self._options)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(
                f"the tokenizer {self.name!r} is not a tokenizer.json that the installed "
                f"tokenizers can read ({first_line(error)})"
            ) from error
        self._loaded: _Engines | None = engines
        self._digest = engines.digest
        with serial_batches():
            self._own_markers = _find_markers(engines.reference)
        self.markers = self._own_markers if add_special_tokens else Markers()
        # The ids that a post-processor adds need not be in the vocabulary.
        self._marker_ids = self._own_markers.before + self._own_markers.after
        self.largest_id = max((len(engines.tokens) - 1, *self._marker_ids))
        self._dtype = smallest_dtype(0, self.largest_id)
        added = {} if self._options.split_special_tokens else engines.reference.added_tokens
        special = {token.content: n for n, token in sorted(added.items()) if token.special}
        self.special = SpecialTokens(special, self.largest_id + 1, special_tokens)

    def __getstate__(self) -> dict[str, Any]:
        origin = self.origin._replace(loaded=None)
        return {**vars(self), "_loaded": None, "_source": b"", "origin": origin}

    @property
    def _engines(self) -> _Engines:
        return self._loaded or _load_shared(self._path, self._options)

    @property
    def engine(self) -> str:
        return (self._engines.fast or self._engines.reference).name

    def encode(self, texts: Any) -> Ragged:
        return self._encode(texts, self._add_special_tokens)

    def encode_documents(self, texts: Any) -> Ragged:
        ids, special, (before, after) = self.encode(texts), self.special, self.markers
        own_count = sum(marker in special.ids.values() for marker in before + after)
        rows = special.rows_with_more(ids, own_count)
        if not len(rows) or (special.choice == "keep" and not (before or after)):
            return ids
        if special.choice == "error":
            raise special.error(texts[int(rows[0])].as_py())
        if special.choice == "text":
            return replace_rows(ids, rows, self.with_aliases().encode(texts.take(rows)))
        marked, _ = self.markers.around(self.encode_plain(texts.take(rows)))
        return replace_rows(ids, rows, marked)

    def with_aliases(self) -> HuggingFaceTokenizer:
        aliased = copy.copy(self)
        aliased._loaded = self._engines.with_aliases(self.special.aliases)
        return aliased

    def encode_plain(self, texts: Any) -> Ragged:
        return self._encode(texts, add_special_tokens=False)

    def _encode(self, texts: Any, add_special_tokens: bool) -> Ragged:
        fast, reference, strings = self._engines.fast, self._engines.reference, texts.to_pylist()
        try:
            if fast is None:
                ids = reference.encode(strings, add_special_tokens)
            else:
                ids = fast.encode_all(strings, add_special_tokens)
                fast.check_sample(texts, strings, ids, add_special_tokens)
        except (WrongIds, MemoryError):
            raise
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"the tokenizer {self.name} failed: {error}") from error
        return Ragged(ids.values.astype(self._dtype), ids.offsets)

    def locate(self, texts: Any, spans: RowSpans) -> tuple[Ragged, RowSpans]:
        ids, sizes = self.encode_plain(texts), self._engines.token_sizes
        if sizes is None:
            return ids, self._locate_slowly(texts, ids, spans)
        bounds = np.zeros(len(ids.values) + 1, np.int64)
        np.cumsum(sizes.take(ids.values), out=bounds[1:])
        # The sizes do not hold for a text in which the tokenizer added, dropped or replaced bytes.
        changed = np.diff(bounds[ids.offsets]) != utf8_rows(texts).lengths
        if self._engines.normalizes:
            changed |= not_in_nfc(texts.to_pylist())
        slow = changed[spans.rows]
        starts, stops = np.empty_like(spans.starts), np.empty_like(spans.stops)
        _, starts[~slow], stops[~slow] = locate_by_sizes(ids, bounds, spans.where(~slow))
        if slow.any():
            _, starts[slow], stops[slow] = self._locate_slowly(texts, ids, spans.where(slow))
        return ids, RowSpans(spans.rows, starts, stops)

    def _locate_slowly(self, texts: Any, ids: Ragged, spans: RowSpans) -> RowSpans:
        if offsets_of := self._engines.reference.offsets_of:
            return locate_by_offsets(offsets_of, texts, spans)
        return locate_by_prefixes(self.encode_plain, texts, ids, spans)

    def decode(self, ids: list[int]) -> str:
        """The text of these ids, special tokens included."""
        return str(self._engines.reference.encoder.decode(ids, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        found: int | None = self._engines.reference.encoder.token_to_id(token)
        if found is not None:
            return found
        # A vocabulary may spell a text in its own way, as GPT-2's does a line end.
        found = super().token_id(token)
        return found if found is not None and self.decode([found]) == token else None

    def lacks(self, token_id: int) -> bool:
        if token_id > self.largest_id:
            return True
        encoder = self._engines.reference.encoder
        return token_id not in self._marker_ids and encoder.id_to_token(token_id) is None

    def own_eos(self) -> int | None:
        for token in self._declared_eos():
            found = self.token_id(token) if isinstance(token, str) else token
            if isinstance(found, int) and not self.lacks(found):
                return found
        return None

    def _declared_eos(self) -> Iterator[Any]:
        """The end token's text or id, or None, from each place that may name it, the best first."""
        yield token_text(getattr(self.origin.loaded, "eos_token", None))
        for name in (CONFIG, SPECIAL_TOKENS):
            yield token_text(self.origin.read_settings(name).get("eos_token"))
        yield from self._own_markers.after[-1:]
        yield self.origin.read_settings("config.json").get("eos_token_id")

    def tokens(self) -> Tokens:
        return self._engines.tokens

    def delimiters(self) -> list[int]:
        named = (getattr(self.origin.loaded, f"{role}_token_id", None) for role in ("bos", "eos"))
        return [*self._marker_ids, *(token_id for token_id in named if token_id is not None)]

    def fingerprint(self, sample: list[Any]) -> str:
        return f"{self._digest} split" if self._options.split_special_tokens else self._digest

    def share(self, folder: Path) -> None:
        # This waits for fastokens, so no executor forks while that is loading.
        self._options = self._options._replace(fast=self._engines.fast is not None)
        self._path = folder / f"tokenizer-{self._digest[:16]}.json"
        write_whole(self._path, self._source, folder)


@functools.lru_cache(maxsize=1)
def _load_shared(path: Path, options: _TokenizerOptions) -> _Engines:
    keep_batches_serial()
    return _Engines(path.read_bytes(), options)


def _list_tokens(reference: Reference) -> Tokens:
    ids = reference.encoder.get_vocab()
    tokens = np.full(max(ids.values(), default=0) + 1, None, object)
    tokens[list(ids.values())] = np.array(list(ids), object)
    # An added token wins over another that has its id.
    for token_id, token in reference.added_tokens.items():
        tokens[token_id] = token.content
    return list(tokens)


def _find_markers(reference: Reference) -> Markers:
    """An empty text gives all the markers, and any other shows which of them come first."""
    markers = reference.encode([""], True).values.tolist()
    plain, marked = [], markers
    with contextlib.suppress(Exception):  # a vocabulary with no unknown token may lack this word
        plain, marked = (reference.encode(["a"], add).values.tolist() for add in (False, True))
    fits = (n for n in range(len(markers)) if markers[:n] + plain + markers[n:] == marked)
    count = next(fits, len(markers))
    return Markers(tuple(markers[:count]), tuple(markers[count:]))
