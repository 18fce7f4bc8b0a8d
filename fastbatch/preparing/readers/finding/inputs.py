"""Each entry of `inputs` expanded to files, and each file given its format."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fastbatch.preparing.readers import memory
from fastbatch.preparing.readers.finding import folders, local, remote
from fastbatch.preparing.readers.guessing import binary_format, format_by_name, text_format
from fastbatch.preparing.readers.records import Unreadable
from fastbatch.preparing.readers.sources import Source
from fastbatch.preparing.readers.streams import Stream
from fastbatch.system.files import as_path, is_url
from fastbatch.system.notices import notify


def find_sources(
    inputs: Any,
    format: str | None,
    encoding: str | None,
    out: Path,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Source]:
    """The files of `inputs`, in the order given and within each by name, but none in `out`.

    Records in memory are one source.
    """
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
    if table := memory.from_table(inputs):
        return [table]
    if isinstance(inputs, (str, bytes, os.PathLike)) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    elif isinstance(inputs, (set, frozenset)):
        inputs = sorted(inputs, key=str)
    rest = iter(inputs)
    first = list(itertools.islice(rest, 1))
    if not first:
        raise ValueError("inputs is empty: give at least one file, folder, glob or record")
    entries = itertools.chain(first, rest)
    if isinstance(first[0], Mapping):
        return [memory.from_dicts(entries)]
    return _find_files(entries, format, encoding, out, storage_options or {})


def _find_files(
    entries: Iterable[Any],
    format: str | None,
    encoding: str | None,
    out: Path,
    storage_options: Mapping[str, Any],
) -> list[Source]:
    sources: dict[str, Source] = {}
    doubts: list[str] = []
    for entry in entries:
        listing: folders.Listing
        if is_url(entry) and not entry.startswith("file://"):
            listing = remote.RemoteListing(entry, storage_options)
        else:
            entry = entry.removeprefix("file://") if is_url(entry) else entry
            as_path(entry, "an input")
            listing = local.LocalListing(os.fsdecode(entry), out)
        for path in folders.data_files(listing, format is not None, doubts):
            source, place = listing.source(path), listing.place(path)
            if place in sources:
                raise ValueError(
                    f"{source.path} is among the inputs twice, so its rows would be too"
                )
            found = format or format_by_name(source.path) or _format_by_content(source, encoding)
            sources[place] = source.changed(format=found)
    for doubt in doubts + folders.find_copies([source.path for source in sources.values()]):
        notify(doubt)
    return list(sources.values())


def _format_by_content(source: Source, encoding: str | None) -> str:
    with source.open() as file:
        found = binary_format(file.read(6))
    if found in ("parquet", "arrow"):
        return found
    try:
        with Stream(source, encoding) as stream:
            head = stream.head
    except Unreadable as error:
        raise ValueError(f"{source.path}: {error.reason}") from None
    if b"\0" in head:
        raise ValueError(f"{source.path} is not text, Parquet or Arrow; unpack or convert it first")
    return text_format(head)
