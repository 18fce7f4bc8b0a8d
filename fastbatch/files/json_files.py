"""JSON Lines, and JSON files that hold an array of records or records that span lines.

A chunk has columns, as Arrow arrays, where `ReadOptions.types` is given and every line fits it.
Otherwise it has records, and those may be any JSON value.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from fastbatch.files import records, streams
from fastbatch.files.arrow_files import column_at, pa
from fastbatch.files.formats import is_json_lines
from fastbatch.files.records import NOT_UTF8, BadLine, Chunk, ReadError, ReadOptions, Record, Span
from fastbatch.files.stores import InputFile
from fastbatch.files.streams import LINE_END, TextBlock, TextStream
from fastbatch.system.extras import require

arrow_json = require("pyarrow.json", "corpus")
msgspec = require("msgspec", "corpus")

_EXACT_IN_FLOATS = 2**53  # the integers up to here
_REFUSED_BY_MSGSPEC = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_TOO_DEEP = "the JSON is nested too deeply, or has a huge number"
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # files joined with `cat` have byte-order marks inside
# An error this near the buffer's end may be a number or a word that the buffer cut in two.
_LONGEST_TOKEN = 16


def split(file: InputFile, options: ReadOptions, size: int) -> list[Span] | None:
    with TextStream(file, options.encoding) as stream:
        return stream.spans(LINE_END, size) if _has_lines(file, stream) else None


def read(file: InputFile, options: ReadOptions, span: Span | None) -> Iterator[Chunk]:
    with TextStream(file, options.encoding, span) as stream:
        if not _has_lines(file, stream):
            yield from _read_values(stream, options.chunk_bytes)
            return
        for block in stream.blocks(LINE_END, options.chunk_bytes):
            if options.types and (columns := _decode_columns(block.data, options)):
                yield Chunk(block.last_line, block.position, columns)
            else:
                yield _decode_records(block)


def read_objects(file: InputFile, options: ReadOptions) -> Iterator[list[dict[str, Any]]]:
    """The records, some at a time. The first that is bad, or is no object, is a `ReadError`.

    To keep each record's line takes longer than to decode it, so it is done only for an error.
    """
    with TextStream(file, options.encoding) as stream:
        if _has_lines(file, stream):
            for block in stream.blocks(LINE_END, options.chunk_bytes):
                lines = filter(None, streams.normalize_newlines(block.data).split(b"\n"))
                values = _all_objects(map(msgspec.json.decode, lines))
                yield from [values] if values else _checked_objects([_decode_records(block)])
            return
        if file.size <= records.MAX_RECORD_BYTES and (values := _all_objects(_whole_array(stream))):
            yield values
            return
    with TextStream(file, options.encoding) as stream:
        yield from _checked_objects(_read_values(stream, options.chunk_bytes))


def _whole_array(stream: TextStream) -> Iterator[Any]:
    """Its values; or none if the text is no array, or might hold a record that is too large."""
    data = stream.read(records.MAX_RECORD_BYTES)
    if not stream.read(1):
        yield from msgspec.json.decode(data, type=list)


def _all_objects(decoded: Iterable[Any]) -> list[dict[str, Any]] | None:
    """The values that msgspec decodes, unless it refuses one or one is no object."""
    with suppress(*_REFUSED_BY_MSGSPEC):
        values = list(decoded)
        if set(map(type, values)) == {dict}:
            return values
    return None


def _checked_objects(chunks: Iterable[Chunk]) -> Iterator[list[dict[str, Any]]]:
    for chunk in chunks:
        if chunk.bad:
            raise ReadError(*chunk.bad[0])
        for line, value, _ in chunk.records:
            if not isinstance(value, dict):
                raise ReadError(line, "the record is not a JSON object")
        if chunk.records:
            yield [record.value for record in chunk.records]


def _has_lines(file: InputFile, stream: TextStream) -> bool:
    """Many a `.json` file is JSON Lines."""
    return file.format == "jsonl" or is_json_lines(stream.head)


def _decode_columns(data: bytearray, options: ReadOptions) -> dict[str, Any] | None:
    """The columns of a block in which every line is empty or a good record, else None.

    pyarrow makes no Python objects and needs no GIL, so unlike msgspec it runs on every core.
    """
    if streams.count_lone_crs(data):
        data = streams.normalize_newlines(data)
    paths = tuple(_path_of(field, data) for field in options.fields)
    parse_options, count = _parse_options(paths, options.types), _count_objects(data)
    if parse_options is None or not count:
        return None
    try:
        one_block = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = arrow_json.read_json(pa.BufferReader(data), one_block, parse_options)
        table.validate(full=True)  # the parser lets bytes through that are not UTF-8
    except pa.ArrowInvalid:
        return None
    (batch,) = table.combine_chunks().to_batches()
    columns = [column_at(batch, path) for path in paths]
    if len(batch) != count or not all(map(_is_exact, columns)):
        return None
    return {
        field: column.cast(arrow_type)
        for field, column, arrow_type in zip(options.fields, columns, options.types)
    }


def _count_objects(data: bytearray) -> int:
    """The lines that are not empty, if each begins an object, else 0.

    pyarrow takes any white space between objects, and old releases crash on a bare `null`.
    """
    view = np.frombuffer(data, np.uint8)
    first_bytes = view[:1].tobytes() + view[np.flatnonzero(view[:-1] == ord("\n")) + 1].tobytes()
    return 0 if first_bytes.translate(None, b"{\r\n") else first_bytes.count(b"{")


def _is_exact(values: Any) -> bool:
    """Whether an array has no missing value, and no large integer that pyarrow may have rounded."""
    if values.null_count:
        return False
    if pa.types.is_list(values.type):
        return _is_exact(values.values)
    return not (pa.types.is_floating(values.type) and (np.abs(values) >= _EXACT_IN_FLOATS).any())


def _path_of(field: str, data: bytearray) -> tuple[str, ...]:
    """A name with a dot is a path through objects, unless some record may have that very name."""
    if "." in field:
        spellings = {json.dumps(field, ensure_ascii=escapes) for escapes in (True, False)}
        if not any(spelling.encode() in data for spelling in spellings):
            return tuple(field.split("."))
    return (field,)


@lru_cache(maxsize=16)
def _parse_options(paths: tuple[tuple[str, ...], ...], types: tuple[Any, ...]) -> Any:
    """Options that ask for these fields alone, or None if one of them lies inside another."""
    if any(one == other[: len(one)] for one, other in permutations(paths, 2)):
        return None
    # The parser makes no large lists.
    leaves = [pa.list_(leaf.value_type) if pa.types.is_large_list(leaf) else leaf for leaf in types]
    return arrow_json.ParseOptions(pa.schema(_nest(dict(zip(paths, leaves)))), False, "ignore")


def _nest(leaves: dict[tuple[str, ...], Any]) -> list[tuple[str, Any]]:
    """The names and types of a schema that has each type at its path."""
    nested = []
    for name in dict.fromkeys(path[0] for path in leaves):
        below = {path[1:]: leaf for path, leaf in leaves.items() if path[0] == name}
        nested.append((name, below[()] if () in below else pa.struct(_nest(below))))
    return nested


def _decode_records(block: TextBlock) -> Chunk:
    good, bad = [], []
    lines = bytes(streams.normalize_newlines(block.data)).split(b"\n")
    for number, line in enumerate(lines, block.first_line):
        # Files that were joined with `cat` have byte-order marks in the middle.
        line = line.removeprefix(codecs.BOM_UTF8)
        if not line.strip():
            continue
        try:
            good.append(Record(number, _decode_line(line), len(line)))
        except UnicodeDecodeError:
            bad.append(BadLine(number, NOT_UTF8))
        except json.JSONDecodeError as error:
            reason = f"the line is not valid JSON ({error.msg}: column {error.colno})"
            if line.strip() in (b"{", b"[", b"[{"):
                reason += '; for records that span lines, pass format="json" (--format json)'
            bad.append(BadLine(number, reason))
        except (ValueError, RecursionError):
            bad.append(BadLine(number, _TOO_DEEP))
    return Chunk(block.last_line, block.position, records=good, bad=bad)


def _decode_line(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except _REFUSED_BY_MSGSPEC:
        # The slower `json` also takes NaN and Infinity, which Python writes, or says what is wrong.
        return json.loads(line.decode())


def _read_values(stream: TextStream, chunk_bytes: int) -> Iterator[Chunk]:
    values = _TopLevelValues(stream, chunk_bytes)
    good: list[Record] = []
    bad: list[BadLine] = []
    size = 0
    for line, value, text in values:
        if records.is_encodable(text):
            good.append(Record(line, value, len(text)))
        else:
            bad.append(BadLine(line, NOT_UTF8))
        size += len(text)
        if size >= chunk_bytes:
            yield Chunk(line, stream.position, records=good, bad=bad)
            good, bad, size = [], [], 0
    yield Chunk(values.line, stream.position, records=good, bad=bad)


class _TopLevelValues:
    """Steps through the top level of a file of any size, and leaves each value in it to `json`.

    ijson does not serve here. It tells no record's line, cannot go on after a NaN, and silently
    turns half of a surrogate pair into another character.
    """

    def __init__(self, stream: TextStream, read_bytes: int) -> None:
        self._stream, self._read_bytes = stream, read_bytes
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._parse = json.JSONDecoder().raw_decode
        self._text, self._index, self.line = "", 0, 1

    def __iter__(self) -> Iterator[tuple[int, Any, str]]:
        """The line, the value and the source text of each record."""
        if not self._skip("["):
            while self._peek():
                yield self._take_value()
        elif not self._skip("]"):
            yield self._take_value()
            while self._skip(","):
                yield self._take_value()
            if not self._skip("]"):
                raise ReadError(self.line, "the JSON array lacks a comma or its closing ]")
        if self._peek():
            raise ReadError(self.line, "the file goes on after the end of its JSON array")

    def _refill(self) -> bool:
        rest = self._text[self._index :]
        data = self._stream.read(max(self._read_bytes, len(rest)))
        self._stream.check_for_nul(data, self.line + rest.count("\n"))
        self._text, self._index = rest + self._decode(data, not data), 0
        return bool(data)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._index, end)
        self._index = end

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._index)
            assert space
            self._advance(space.end())
            if self._index < len(self._text) or not self._refill():
                return self._text[self._index : self._index + 1]

    def _skip(self, character: str) -> bool:
        found = self._peek() == character
        self._index += found
        return found

    def _take_value(self) -> tuple[int, Any, str]:
        self._peek()
        more = True
        while True:
            try:
                value, end = self._parse(self._text, self._index)
                if not more or end + _LONGEST_TOKEN < len(self._text):
                    break
            except json.JSONDecodeError as error:
                cut = error.pos + _LONGEST_TOKEN >= len(self._text) or "Unterminated" in error.msg
                if not (cut and more):
                    self._advance(error.pos)
                    raise ReadError(self.line, f"this is not valid JSON ({error.msg})") from None
            except (ValueError, RecursionError):
                raise ReadError(self.line, _TOO_DEEP) from None
            buffered = records.utf8_size(self._text[self._index :])
            if buffered > records.MAX_RECORD_BYTES + _LONGEST_TOKEN:
                raise records.too_large(self.line)
            more = self._refill()
        line, text = self.line, self._text[self._index : end]
        if records.utf8_size(text) > records.MAX_RECORD_BYTES:
            raise records.too_large(line)
        self._advance(end)
        return line, value, text
