"""Files of Parquet, Arrow, CSV and JSON, read into memory as the columns of one table."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import unquote

from fastbatch.arrays.arguments import as_flag
from fastbatch.files.finding import find_files
from fastbatch.files.formats import as_codec, check_delimiter
from fastbatch.files.json_files import read_objects
from fastbatch.files.reading import describe_error, read_file
from fastbatch.files.records import Chunk, FileOptions, ReadError, ReadOptions, missing_field
from fastbatch.files.stores import InputFile
from fastbatch.store.manifest import MANIFEST
from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few
from fastbatch.tables.arrow import plain_values
from fastbatch.tables.cells import typed_cells, typed_columns
from fastbatch.tables.columns import arrow_from_values
from fastbatch.tables.paths import leads_to_corpus

pa = require("pyarrow", "corpus")

_PANDAS_INDEX = "__index_level_0__"  # what pandas stores for an index without a name
_TABLE_FORMATS = ("parquet", "arrow", "csv", "tsv", "json", "jsonl")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_ADVICE = {
    'pass format="tsv"': r'pass delimiter="\t"',
    'pass format="json"': "end the file's name in .json",
    ', or if it is the text that you want, pass format="text"': "",
}
_STORED_CHUNK_BYTES, _STORED_CHUNK_ROWS = 64 << 20, 1 << 20
_CSV_CHUNK_BYTES = 1 << 20


def read_files(
    entries: Sequence[Any], names: Sequence[Any] | None, given: FileOptions
) -> dict[str, Any]:
    """The columns `names`, or all, of the files at those paths, globs or URLs, end to end.

    A column is a chunked Arrow array, or from JSON a list. Types are found from all the files.
    """
    for name in names or ():
        if not isinstance(name, str):
            raise TypeError(f"the name of a file's column must be a string, not {name!r:.60}")
    options = ReadOptions(
        tuple(names or ()),
        all_fields=names is None,
        encoding=None if given.encoding is None else as_codec(given.encoding),
        quotes=as_flag(given.quotes, "quotes"),
        delimiter=given.delimiter,
    )
    files = find_files(entries, None, options.encoding, given.storage_options)
    if given.delimiter is not None:
        check_delimiter(given.delimiter)
        files = [file.replace(format="csv") if file.format == "text" else file for file in files]
    for file in files:
        _check_is_table(file, given)
    if not any(file.format in ("csv", "tsv") for file in files):
        given.refuse_unused("files other than CSV and TSV", "encoding", "storage_options")
    named = {folder for entry in entries for folder in _path_parts(os.path.abspath(entry))}
    read_stored = functools.partial(_read_stored, named_folders=named)
    readers: dict[str, Any] = {"parquet": read_stored, "arrow": read_stored}
    readers |= {"csv": _read_cells, "tsv": _read_cells}
    readers |= {"json": _read_records, "jsonl": _read_records}
    parts = {}
    for read, run in itertools.groupby(files, lambda file: readers[file.format]):
        run_files = list(run)
        if columns := read(run_files, options):
            parts[run_files[0].path] = columns
    if not parts:
        raise ValueError(f"there are no rows in {_listed(files)}")
    return next(iter(parts.values())) if len(parts) == 1 else _joined(parts)


def _check_is_table(file: InputFile, given: FileOptions) -> None:
    if file.path.endswith(MANIFEST) and leads_to_corpus(file.path, given.storage_options or {}):
        raise ValueError(f"{file.path} is part of a corpus; give corpora as a list of their paths")
    if file.format not in _TABLE_FORMATS:
        raise ValueError(
            f"{file.path} is plain text, which has no columns; prepare makes a corpus of it. If it "
            'is a table under a header row, pass what separates its cells, as in delimiter=" "'
        )


def _listed(files: Sequence[InputFile]) -> str:
    return first_few([file.path for file in files])


def _chunks(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    """Those that have rows. The first bad record is an error."""
    with _naming(file), closing(read_file(file, options)) as chunks:
        for chunk in chunks:
            if chunk.bad:
                raise ReadError(*chunk.bad[0])
            if chunk.rows:
                yield chunk


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    """Turns a `ReadError` into the error for the user."""
    try:
        yield
    except ReadError as error:
        # The readers' advice is for `prepare`, which also has flags and `format`.
        reason = re.sub(r" \(--[^)]*\)", "", error.reason)
        for for_prepare, for_table in _ADVICE.items():
            reason = reason.replace(for_prepare, for_table)
        raise ValueError(describe_error(file, error.line, reason)) from None


def _read_stored(
    files: Sequence[InputFile], options: ReadOptions, named_folders: set[str]
) -> dict[str, Any]:
    """Parquet and Arrow, which have types of their own, but for the columns in folders' names."""
    options = options._replace(chunk_bytes=_STORED_CHUNK_BYTES, batch_rows=_STORED_CHUNK_ROWS)
    parts, from_folders = {}, set()
    for file in files:
        partition = _partition_of(file, named_folders)
        if not options.all_fields:
            partition = {name: partition[name] for name in options.fields if name in partition}
        stored = tuple(name for name in options.fields if name not in partition)
        # Some column must be read, to count the rows.
        own = options._replace(fields=stored, optional_fields=(*partition,), all_fields=not stored)
        if not (batches := [pa.record_batch(dict(c.columns)) for c in _chunks(file, own)]):
            continue
        table = pa.Table.from_batches(batches)
        try:
            table.validate(full=True)
        except pa.ArrowException as error:
            raise ValueError(f"{file.path} is damaged ({error})") from None
        for name, value in partition.items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
                from_folders.add(name)
        names = options.fields or [name for name in table.column_names if name != _PANDAS_INDEX]
        parts[file.path] = {name: table[name] for name in names}
    columns = _joined(parts)
    for name in from_folders:
        columns[name] = typed_cells(columns[name], name, _listed(files), allows_decimal_comma=False)
    return columns


def _partition_of(file: InputFile, named_folders: set[str]) -> dict[str, Any]:
    """The columns that a partitioned table keeps in the names of folders, as in year=2024.

    A folder that the user named is no partition: it may be called lr=0.1 for another reason.
    """
    folders = [part for part in _path_parts(file.path)[:-1] if part not in named_folders]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    return {
        name: pa.scalar(None if value == _NULL_PARTITION else value, pa.large_string())
        for name, value in pairs
    }


def _path_parts(path: str) -> list[str]:
    return re.split(r"[/\\]", path)


def _read_cells(files: Sequence[InputFile], options: ReadOptions) -> dict[str, Any]:
    """CSV and TSV."""
    options = options._replace(chunk_bytes=_CSV_CHUNK_BYTES)
    parts, has_semicolons = {}, False
    for file in files:
        pieces: dict[str, list[Any]] = {}
        for chunk in _chunks(file, options):
            has_semicolons |= chunk.delimiter == ";"
            for name, cells in chunk.columns.items():
                pieces.setdefault(name, []).append(cells)
        if options.all_fields:
            pieces = dict(zip(_header(file, list(pieces)), pieces.values()))
        if pieces:
            parts[file.path] = {name: pa.chunked_array(own) for name, own in pieces.items()}
    return typed_columns(_joined(parts), _listed(files), has_semicolons)


def _header(file: InputFile, cells: list[str]) -> list[str]:
    """The names of a CSV file's columns. A file without a header would lose its first row."""
    names = [cell.strip() for cell in cells]
    is_counting = names == list(map(str, range(len(names))))  # as pandas names columns
    if not is_counting and all(name.lstrip("-").replace(".", "").isdigit() for name in names):
        raise ValueError(
            f"{file.path}: the first row holds only numbers, but a table needs a header row; add "
            "one, or if these are the names, list them in columns="
        )
    return names if len(set(names)) == len(names) else cells


def _read_records(files: Sequence[InputFile], options: ReadOptions) -> dict[str, Any]:
    """JSON and JSON Lines. A field that a record lacks is a null."""
    columns: dict[str, list[Any]] = {name: [] for name in options.fields}
    seen: dict[str, None] = {}
    row_count = 0
    for file in files:
        rows_before = row_count
        for records in _objects(file, options):
            if not seen.keys() >= set().union(*records):
                seen.update(dict.fromkeys(itertools.chain.from_iterable(records)))
            if options.all_fields:
                columns |= {name: [None] * row_count for name in seen if name not in columns}
            for name, values in columns.items():
                values += _field_of_each(records, name)
            row_count += len(records)
        if file.format == "json" and row_count == rows_before + 1:
            _check_is_one_row(file, records[0])
    for name, values in columns.items():
        if row_count and name not in seen and values.count(None) == row_count:
            raise ValueError(f"{_listed(files)}: {missing_field(name, seen)}")
    return columns if row_count else {}


def _objects(file: InputFile, options: ReadOptions) -> Iterator[list[dict[str, Any]]]:
    with _naming(file):
        yield from read_objects(file, options)


def _field_of_each(records: list[Any], name: str) -> Iterable[Any]:
    """A name with dots is a path through objects, unless a record has that very name."""
    if "." not in name:
        return map(dict.get, records, itertools.repeat(name))
    values = records
    for step in name.split("."):
        values = [value.get(step) if isinstance(value, dict) else None for value in values]
    return map(dict.get, records, itertools.repeat(name), values)


def _check_is_one_row(file: InputFile, record: dict[str, Any]) -> None:
    """A file of one object often holds a whole table, as a dict of columns or under "data"."""
    nested = [value for value in record.values() if isinstance(value, (dict, list))]
    has_rows = any(isinstance(v, list) and v and isinstance(v[0], (dict, list)) for v in nested)
    if has_rows or len(nested) == len(record):
        raise ValueError(
            f"{file.path} holds one JSON object, which may be one row or a whole table; save the "
            "rows as an array of objects or as JSON Lines (.jsonl), or load it and pass its rows"
        )


def _joined(parts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The columns of several files, by their paths, end to end."""
    first_path, first = next(iter(parts.items()), ("", {}))
    for path, columns in parts.items():
        if columns.keys() != first.keys():
            raise ValueError(
                f"{path} has the columns {list(columns)}, but {first_path} has {list(first)}; "
                "name those that all files have in columns="
            )
    return {
        name: _joined_column(name, {p: own[name] for p, own in parts.items()}) for name in first
    }


def _joined_column(name: str, parts: dict[str, Any]) -> Any:
    arrays = [arrow_from_values(name, p) if isinstance(p, list) else p for p in parts.values()]
    paths_by_type = dict(zip((array.type for array in arrays), parts))
    if len(paths_by_type) > 1:
        arrays = list(map(plain_values, arrays))
    try:
        tables = [pa.table({name: array}) for array in arrays]
        return pa.concat_tables(tables, promote_options="permissive").column(0)
    except pa.ArrowException:
        found = first_few([f"{kind} in {path}" for kind, path in paths_by_type.items()])
        raise TypeError(f"column {name!r} holds {found}; give it one type in all files") from None
