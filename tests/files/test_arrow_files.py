import contextlib
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastbatch as fb
from fastbatch.files import records
from fastbatch.files.stores import InputFile
from tests.preparing.preparing import read, read_path, read_skipping, sentences

NAMES = ["a.parquet", "a.feather", "a.arrow"]


def saved(name, column, rows=50, field="text"):
    table, sink = pa.table({"id": range(len(column)), field: column}), pa.BufferOutputStream()
    if name.endswith("parquet"):
        pq.write_table(table, sink, row_group_size=rows)
    else:
        new = pa.ipc.new_file if name.endswith("feather") else pa.ipc.new_stream
        with new(sink, table.schema) as writer:
            writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_every_type_of_text(name, kind):
    texts = ["007", "", "café", "007"]
    assert read(name, saved(name, pa.array(texts, kind), 3, "Text")) == texts


def test_string_views():
    assert read("a.arrow", saved("a.arrow", pa.array(["a", "b" * 20], pa.string_view()))) == [
        "a",
        "b" * 20,
    ]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "kind", [pa.list_(pa.uint8()), pa.large_list(pa.int64()), pa.list_(pa.int32(), 2)], ids=str
)
def test_lists_of_integers_are_not_tokenized(name, kind):
    column = pa.array([[97, 98], [99, None], [100, 101], [102, 103]], kind)
    texts, reasons = read_skipping(name, saved(name, column, 3))
    assert (texts, reasons) == (["ab", "de", "fg"], {2: "field 'text' holds a null"})


@pytest.mark.parametrize("view", [pa.ListViewArray, pa.LargeListViewArray])
def test_list_views_may_overlap_and_run_backwards(view, tmp_path):
    column = view.from_arrays([2, 0, 0, 1], [2, 3, 0, 2], pa.array([5, 6, 7, 8], pa.int32()))
    corpus = fb.prepare(pa.table({"text": column, "x": column}), tmp_path, keep="x")
    assert corpus.rows.tolist() == corpus.columns["x"].tolist() == [[7, 8], [5, 6, 7], [], [6, 7]]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [20, 1000])
def test_bad_rows_are_named_wherever_the_file_is_cut(name, rows):
    texts = sentences(300)
    values = [text.encode() for text in texts]
    values[150], values[299] = None, b"\xff"
    data = saved(name, pa.array(values), rows)
    found, reasons = read_skipping(name, data, shard_bytes=2000)
    assert found == texts[:150] + texts[151:299]
    assert reasons == {151: "field 'text' is null", 300: "field 'text' is not valid UTF-8"}
    with pytest.raises(ValueError, match="row 151: field 'text' is null"):
        read(name, data, shard_bytes=2000)


@pytest.mark.parametrize("name", NAMES)
def test_one_huge_batch_still_makes_many_shards(name, tmp_path):
    (tmp_path / name).write_bytes(saved(name, pa.array(sentences(300)), 1000))
    fb.prepare(tmp_path / name, tmp_path / "out", shard_bytes=2000)
    assert len(list(tmp_path.glob("out/shards/*values*"))) >= 6


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_column_is_named(name):
    with pytest.raises(ValueError, match="no field 'text'; the fields are: 'id', 'body'"):
        read(name, saved(name, pa.array(["a"]), field="body"))
    with pytest.raises(ValueError, match="'id' holds int64, not text or lists of integers"):
        read(name, saved(name, pa.array(["a"])), field="id")
    with pytest.raises(ValueError, match="does not fit in 64 bits"):
        read(name, saved(name, pa.array([[2**63]], pa.list_(pa.uint64()))))


@pytest.mark.parametrize("name", NAMES)
def test_no_rows_and_no_extension(name):
    assert read(name, saved(name, pa.array([], pa.string()))) == []
    assert read("part-0", saved(name, pa.array(["a"]))) == ["a"]


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_file_is_refused(name):
    data = saved(name, pa.array(sentences(100)))
    with pytest.raises(ValueError, match=rf"{name}: this is not a whole"):
        read_skipping(name, data[: len(data) * 3 // 4], shard_bytes=1000)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "column", [pa.array(sentences(5)), pa.array([[97], [98, 99], []])], ids=["text", "ids"]
)
def test_a_corrupt_file_is_read_or_refused_but_never_crashes(name, column, tmp_path):
    data, rng, refused = saved(name, column), np.random.default_rng(0), 0
    for place in rng.integers(len(data), size=25):
        (tmp_path / name).write_bytes(
            data[:place] + bytes([data[place] ^ 0x7F]) + data[place + 1 :]
        )
        refused += 1
        with contextlib.suppress(ValueError):
            assert len(fb.prepare(tmp_path / name, tmp_path / "out", overwrite=True)) == len(column)
            refused -= 1
    assert refused


def test_a_row_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(ValueError, match=r"row 2: .* limit of 1 MiB"):
        read("a.parquet", saved("a.parquet", pa.array(["a", "x" * (2 << 20)])))


@pytest.mark.filterwarnings("ignore:skipped")
def test_real_parquet_files(data_dir):
    compared = 0
    for path in sorted(data_dir.glob("formats/parquet/*.parquet")):
        table = pq.read_table(path)
        for name, column in zip(table.column_names, table.columns):
            values = [value for value in column.to_pylist() if value is not None]
            if name in ("e", "int64_list"):
                values = [bytes(ids) for ids in values if None not in ids]
            if isinstance(values[0], (str, bytes)):
                texts = [value if isinstance(value, str) else value.decode() for value in values]
                assert read_path(path, field=name, on_error="skip") == texts
                compared += 1
    assert compared >= 15


@pytest.mark.parametrize("dictionary", [False, True])
def test_the_checksums_of_parquet_pages_are_checked(dictionary):
    sink, table = pa.BufferOutputStream(), pa.table({"text": ["a fine day", "b"]})
    options = {"use_dictionary": dictionary, "write_statistics": False, "compression": "none"}
    pq.write_table(table, sink, write_page_checksum=True, **options)
    data = sink.getvalue().to_pybytes()
    assert read("a.parquet", data) == ["a fine day", "b"]
    with pytest.raises(ValueError, match=r"a\.parquet: .*checksum"):
        read_skipping("a.parquet", data.replace(b"fine", b"wine"))


@pytest.mark.parametrize("name", NAMES)
def test_a_file_of_no_bytes_is_refused(name):
    with pytest.raises(ValueError, match=rf"{name}: this is not a whole"):
        read(name, b"")


def test_an_arrow_stream_must_end_where_its_file_does():
    data = saved("a.arrow", pa.array(["a", "b"]))
    with pytest.raises(ValueError, match=r"no end marker.*open_stream"):
        read_skipping("a.arrow", data[:-8])
    assert read_path(pa.ipc.open_stream(data[:-8])) == ["a", "b"]
    with pytest.raises(ValueError, match="goes on after its Arrow stream"):
        read("a.arrow", data * 2)


@pytest.mark.skipif(not hasattr(pa, "json_"), reason="this pyarrow has no JSON type")
def test_values_of_the_json_type_reach_a_transform_parsed(tmp_path):
    texts = pa.array(['{"a": [1, null]}', "not JSON", None], pa.json_())
    objects = pa.StructArray.from_arrays([texts, texts.storage], ["typed", "plain"])
    nested = pa.ListArray.from_arrays([0, 1, 3, 3], objects, mask=pa.array([False, False, True]))
    table = pa.table({"top": texts, "nested": nested})
    pq.write_table(table, tmp_path / "a.parquet")
    parsed = {"a": [1, None]}
    others = [{"typed": text, "plain": text} for text in ("not JSON", None)]
    expected = [
        {"top": parsed, "nested": [{"typed": parsed, "plain": '{"a": [1, null]}'}]},
        {"top": "not JSON", "nested": others},
        {"top": None, "nested": None},
    ]
    for source in (table, tmp_path / "a.parquet"):
        corpus = fb.prepare(
            source, tmp_path / "out", transform=lambda r: {"text": repr(r)}, overwrite=True
        )
        assert [bytes(row).decode() for row in corpus.rows] == list(map(repr, expected))


def test_small_records_in_a_large_table_of_string_views_reach_a_transform(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1 << 12)
    texts = [f"{number:0100}" for number in range(200)]
    table = pa.table({"text": pa.array(texts, pa.string_view())})
    corpus = fb.prepare(table, tmp_path, transform=dict)
    assert [bytes(row).decode() for row in corpus.columns["text"].tolist()] == texts
    table = pa.table({"text": pa.array([*texts, "x" * 5000], pa.string_view())})
    with pytest.raises(ValueError, match=r"row 201: .* limit of"):
        fb.prepare(table, tmp_path, transform=dict, overwrite=True)


@pytest.mark.parametrize("shard_bytes", [200, 1 << 20])
@pytest.mark.parametrize("name", NAMES)
def test_an_error_leaves_the_input_closed(name, shard_bytes, tmp_path, monkeypatch):
    opened, open_arrow = [], InputFile.open_arrow

    @contextmanager
    def recording(file):
        with open_arrow(file) as stored:
            opened.append(stored)
            yield stored

    monkeypatch.setattr(InputFile, "open_arrow", recording)
    (tmp_path / name).write_bytes(saved(name, pa.array(["a", None, *sentences(300)]), 10))
    with pytest.raises(ValueError) as caught:  # which keeps the traceback alive
        fb.prepare(tmp_path / name, tmp_path / "out", shard_bytes=shard_bytes)
    assert "is null" in str(caught.value)
    assert opened and all(stored.closed for stored in opened)
