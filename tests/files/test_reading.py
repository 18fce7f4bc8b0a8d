"""Finding and reading files on their own. The other tests here go through `prepare`."""

import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fastbatch.files.finding import find_files
from fastbatch.files.reading import read_file, split_file
from fastbatch.files.records import ReadOptions

RECORDS = [{"id": f"{number:03}", "the text": "é" * number} for number in range(40)]
TABLE = pa.Table.from_pylist(RECORDS)


def as_table(delimiter):
    rows = [RECORDS[0].keys(), *(record.values() for record in RECORDS)]
    return "\n".join(map(delimiter.join, rows)).encode()


WRITERS = {
    "jsonl": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "json": lambda path: path.write_text(json.dumps(RECORDS, indent=1)),
    "csv": lambda path: path.write_bytes(as_table(";")),
    "tsv": lambda path: path.write_bytes(as_table("\t")),
    "parquet": lambda path: pq.write_table(TABLE, path, 7),
    "arrow": lambda path: pyarrow.feather.write_feather(TABLE, path),
}


def chunks_of(folder, format, **options):
    WRITERS[format](folder / f"a.{format}")
    (file,) = find_files([folder])
    options = ReadOptions(chunk_bytes=200, **options)
    spans = split_file(file, options, 500) or [None]
    return [chunk for span in spans for chunk in read_file(file, options, span)]


@pytest.mark.parametrize("format", WRITERS)
def test_every_field_is_read_where_none_is_named(tmp_path, format):
    chunks = chunks_of(tmp_path, format, all_fields=True, as_records=True)
    assert [record.value for chunk in chunks for record in chunk.records] == RECORDS


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv", "parquet", "arrow"])
def test_named_fields_come_as_columns(tmp_path, format):
    chunks = chunks_of(tmp_path, format, fields=("the text",), types=(pa.string(),))
    tables = [pa.table(dict(chunk.columns)) for chunk in chunks]
    assert pa.concat_tables(tables).to_pydict() == TABLE.select(["the text"]).to_pydict()
