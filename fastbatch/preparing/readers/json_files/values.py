"""A `.json` file: JSON Lines under that name, an array of objects, or objects that span lines."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from fastbatch.preparing.readers import guessing, records
from fastbatch.preparing.readers.json_files import lines
from fastbatch.preparing.readers.objects import Objects
from fastbatch.preparing.readers.records import NOT_UTF8, TOO_DEEP, Fault, Records, Unreadable
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.preparing.readers.streams import Stream

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # files joined with `cat` have byte-order marks inside
# An error this near the buffer's end may be a number or a word that the buffer cut in two.
_LONGEST_TOKEN = 16


def split(source: Source, request: Request, size: int) -> list[Span] | None:
    return lines.split(source, request, size) if _is_by_line(source, request) else None


def read(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    if _is_by_line(source, request):
        yield from lines.read(source, request, span)
        return
    objects, size = Objects(request), 0
    with Stream(source, request.encoding) as stream:
        values = _Values(stream, request.chunk_bytes)
        for line, value, text in values:
            if records.is_encodable(text):
                objects.add(line, value, len(text))
            else:
                objects.bad.append(Fault(line, NOT_UTF8))
            size += len(text)
            if size >= request.chunk_bytes:
                size = 0
                yield objects.take(line, stream.position)
        yield objects.take(values.line, stream.position)._replace(warnings=stream.warnings)


def _is_by_line(source: Source, request: Request) -> bool:
    with Stream(source, request.encoding) as stream:
        return guessing.is_json_lines(stream.head)


class _Values:
    """Walks the top level of a file, and leaves each value in it to `json`."""

    def __init__(self, stream: Stream, size: int) -> None:
        self._stream, self._size = stream, size
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._parse = json.JSONDecoder().raw_decode
        self._text, self._at, self.line = "", 0, 1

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
                raise Unreadable(self.line, "the JSON array lacks a comma or its closing ]")
        if self._peek():
            raise Unreadable(self.line, "the file goes on after the end of its JSON array")

    def _refill(self) -> bool:
        rest = self._text[self._at :]
        data = self._stream.read(max(self._size, len(rest)))
        self._text, self._at = rest + self._decode(data, not data), 0
        return bool(data)

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._advance(space.end())
            if self._at < len(self._text) or not self._refill():
                return self._text[self._at : self._at + 1]

    def _skip(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _take_value(self) -> tuple[int, Any, str]:
        self._peek()
        more = True
        while True:
            try:
                value, end = self._parse(self._text, self._at)
                if not more or end + _LONGEST_TOKEN < len(self._text):
                    break
            except json.JSONDecodeError as error:
                cut = error.pos + _LONGEST_TOKEN >= len(self._text) or "Unterminated" in error.msg
                if not (cut and more):
                    self._advance(error.pos)
                    raise Unreadable(self.line, f"this is not valid JSON ({error.msg})") from None
            except (ValueError, RecursionError):
                raise Unreadable(self.line, TOO_DEEP) from None
            held = records.utf8_size(self._text[self._at :])
            if held > records.MAX_RECORD_BYTES + _LONGEST_TOKEN:
                raise records.too_large(self.line)
            more = self._refill()
        line, text = self.line, self._text[self._at : end]
        if records.utf8_size(text) > records.MAX_RECORD_BYTES:
            raise records.too_large(line)
        self._advance(end)
        return line, value, text
