"""`DataSet.open`, `Windows.from_table` and `prepare` read every container of a table alike."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastbatch as fb
from fastbatch.tables.reading import read_table
from tests.preparing.preparing import texts_of


def records(columns):
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def stream(columns):
    return pa.table(columns).to_reader(2)


def dataset(columns):
    """Stored backwards, behind a row of nulls that is left out."""
    import datasets

    stored = pa.table({name: [None, *column[::-1]] for name, column in columns.items()})
    return datasets.Dataset(stored).select(range(len(stored) - 1, 0, -1))


DATASET = pytest.param(dataset, marks=pytest.mark.frameworks)
TABLES = [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, stream, DATASET]
SALES = {"Shop": ["b", "a", "a"], " Day ": [1, 2, 1], "sold": [3, 2, 1]}
PRICES = {"text": ["a", "b"], "price": [Decimal("1.50"), Decimal("-2.25")]}


def series_of(table, **options):
    return fb.Windows.from_table(table, 1, **{"by": None} | options).series.tolist()


@pytest.mark.parametrize("make", [*TABLES, records])
def test_a_name_is_found_apart_from_case_and_outer_spaces(make):
    assert list(read_table(make(SALES), ["day", "SHOP"])) == ["day", "SHOP"]
    w = fb.Windows.from_table(make(SALES), 1, by="shop", time="day", features="Sold")
    assert (w.names, w.series.tolist()) == (["a", "b"], [[1, 2], [3]])
    assert {"Shop", " Day "} < set(w.to_table([0, 0, 0]).column_names)  # so that the two join


@pytest.mark.parametrize("make", TABLES)
def test_prepare_finds_a_column_apart_from_case_and_outer_spaces(make, tmp_path):
    corpus = fb.prepare(make(SALES), tmp_path, field="shop", keep="day")
    assert (texts_of(corpus.rows), corpus.columns["day"].tolist()) == (["b", "a", "a"], [1, 2, 1])


def test_a_frame_of_mixed_objects_has_its_names_found_too(tmp_path):
    with pytest.warns(match="skipped 1 bad"):
        corpus = fb.prepare(pd.DataFrame({"Text": ["a", 7]}), tmp_path, on_error="skip")
    assert texts_of(corpus.rows) == ["a"]


@pytest.mark.parametrize("make", TABLES)
def test_the_exact_name_wins_and_a_choice_of_others_is_refused(make, tmp_path):
    table = {"ab": ["x"], "AB": ["y"]}
    assert read_table(make(table), ["AB"])["AB"].to_arrow().to_pylist() == ["y"]
    with pytest.raises(ValueError, match="table has 2 columns named 'Ab'"):
        series_of(make(table), features="Ab")
    with pytest.raises(ValueError, match="inputs has 2 columns named 'Ab'"):
        fb.prepare(make(table), tmp_path, field="Ab")


@pytest.mark.parametrize("make", [*TABLES, records])
def test_decimals_are_floats(make, tmp_path):
    expected = [1.5, -2.25]
    batch = fb.DataSet.open(make(PRICES)).collate()
    assert (batch["price"].tolist(), batch["price"].dtype) == (expected, np.float64)
    assert series_of(make(PRICES), features="price") == [expected]
    assert fb.prepare(make(PRICES), tmp_path, keep="price").columns["price"].tolist() == expected


def test_decimals_in_a_file_are_floats_too(tmp_path):
    pq.write_table(pa.table(PRICES), tmp_path / "a.parquet")
    corpus = fb.prepare(tmp_path / "a.parquet", tmp_path / "out", keep="price")
    assert corpus.columns["price"].tolist() == [1.5, -2.25]


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pa.table])
def test_decimals_that_a_float_would_merge_are_never_rounded(make, tmp_path):
    ids = [Decimal(2**53), Decimal(2**53 + 1)]
    table = make({"text": ["a", "b"], "id": ids, "x": [1, 2]})
    assert fb.DataSet.open(table).collate()["id"] == ids
    assert fb.Windows.from_table(table, 1, by="id", features="x").names == ids
    with pytest.raises(TypeError, match="'id' must hold numbers, not decimal"):
        series_of(table, features="id")
    with pytest.raises(ValueError, match=r"field 'id' .*[dD]ecimal"):
        fb.prepare(table, tmp_path, keep="id")


@pytest.mark.frameworks
def test_a_column_that_a_format_hides_is_read_only_by_name(tmp_path):
    shown = dataset(SALES).with_format("numpy", columns=["Shop"])
    assert list(fb.DataSet.open(shown).data) == ["Shop"]
    assert series_of(shown, features="sold") == [[3, 2, 1]]
    assert fb.prepare(shown, tmp_path / "a", field="Shop", keep="sold").columns["sold"][0] == 3
    keys = fb.prepare(shown, tmp_path / "b", transform=lambda record: {"text": " ".join(record)})
    assert texts_of(keys.rows) == ["Shop"] * 3


@pytest.mark.frameworks
def test_splits_are_refused_and_a_transform_is_never_passed_over(tmp_path):
    import datasets

    splits = datasets.DatasetDict(train=dataset(SALES))
    loud = dataset(SALES).with_transform(lambda rows: {"text": [s.upper() for s in rows["Shop"]]})
    for read in (fb.DataSet.open, lambda table: series_of(table, features="sold")):
        with pytest.raises(TypeError, match="has the splits train; give one"):
            read(splits)
        with pytest.raises(ValueError, match="has a transform"):
            read(loud)
    assert texts_of(fb.prepare(loud, tmp_path).rows) == ["B", "A", "A"]


def test_the_levels_of_an_index_are_read_only_by_name(tmp_path):
    order = pd.CategoricalDtype(["b", "a"])
    frame = pd.DataFrame(SALES).astype({"Shop": order}).set_index("Shop")
    assert list(fb.DataSet.open(frame).data) == [" Day ", "sold"]
    assert texts_of(fb.prepare(frame, tmp_path, field="shop").rows) == ["b", "a", "a"]
    w = fb.Windows.from_table(frame, 1, by="Shop", features="sold", static="Shop")
    assert w.categories == {"Shop": ["b", "a"]}


def test_a_column_that_is_not_named_may_be_anything(tmp_path):
    frame = pd.DataFrame([["a", 1, 2, object()], ["b", 3, "4", []]], columns=["text", 0, "z", "z"])
    assert series_of(frame, features=0) == [[1, 3]]
    assert fb.prepare(frame, tmp_path, keep="0").columns["0"].tolist() == [1, 3]


def test_an_iterator_is_read_once_and_a_set_is_refused():
    assert series_of({"x": iter([1, 2])}, features="x", targets="X", lead=0) == [[1, 2]]
    with pytest.raises(TypeError, match="column 'x' must be a sequence"):
        series_of({"x": {1, 2}}, features="x")


def test_a_masked_array_has_nulls_for_windows():
    w = fb.Windows.from_table(
        {"x": np.ma.array([1, 2], mask=[0, 1])}, 2, by=None, features="x", missing="mask"
    )
    assert w[0]["x_mask"].tolist() == [True, False]


def test_prepare_reads_a_stream_as_the_work_goes_on(tmp_path):
    given, ahead = [0], []

    def batches():
        for given[0] in range(0, 5000, 50):
            yield pa.record_batch({"text": [str(given[0] + row) for row in range(50)]})

    def tokenizer(texts):
        ahead.append(given[0] - int(texts[0]))
        return [[int(text)] for text in texts]

    reader = pa.RecordBatchReader.from_batches(pa.schema({"text": pa.string()}), batches())
    corpus = fb.prepare(reader, tmp_path, tokenizer=tokenizer, shard_bytes=1000, workers=1)
    assert corpus.rows.values.tolist() == list(range(5000)) and max(ahead) < 1000


COLUMNS = {
    "text": ["a", "b", "c"],
    "some text": ["a", None, "c"],
    "number": [1, 2, 3],
    "some numbers": [0.5, None, 2.0],
    "flag": [True, False, True],
    "ids": [[1, 2], [], [3]],
    "some ids": [[1, None], None, []],
    "nested": [[[1], [2, 3]], [], [[]]],
    "words": [["a"], [], ["b", "c"]],
}


@pytest.mark.parametrize("make", [*TABLES, records])
def test_a_column_is_the_same_in_arrow_before_and_after_it_is_converted(make):
    for name, column in read_table(make(COLUMNS)).items():
        for each in (column, column.for_batches()):
            array = each.to_arrow()
            assert isinstance(array, pa.ChunkedArray) and array.to_pylist() == COLUMNS[name]


def test_arrays_views_and_corpora_become_arrow(tmp_path):
    images = np.arange(12, dtype=">f4").reshape(2, 3, 2)
    table = {"image": images, "frames": list(images), "rows": fb.Ragged.from_rows([[1, 2], [3]])}
    columns = read_table(table)
    for column in (columns["image"], *[columns[n].for_batches() for n in ("image", "frames")]):
        assert column.to_arrow().to_pylist() == images.tolist()
    cut = fb.DataSet.open({"rows": table["rows"]}).truncate(1, "end")
    assert cut.to_arrow()["rows"].to_pylist() == [[2], [3]]
    stored = {"ids": [[1, 2], [3]], "name": ["é", ""], "label": [200, 0]}
    corpus = fb.prepare(stored, tmp_path, field="ids", keep=["name", "label"])
    assert {n: c.to_arrow().to_pylist() for n, c in read_table(corpus).items()} == stored


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_arrow_borrows_numbers(make):
    table = make({"x": np.arange(5)})
    (column,) = read_table(table).values()
    for each in (column, column.for_batches()):
        assert np.shares_memory(each.to_arrow().chunk(0).to_numpy(), np.asarray(table["x"]))


def test_arrow_costs_no_conversion_to_numbers():
    chunks = pa.chunked_array([np.arange(250_000)] * 2)
    frame = pd.DataFrame({"x": pd.Categorical.from_codes(np.zeros(500_000, "i1"), ["a"])})
    read_table(frame[:1])["x"].to_arrow()  # the imports are not counted
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        columns = [read_table(table)["x"] for table in (pa.table({"x": chunks}), frame)]
        arrays = [column.to_arrow() for column in columns]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - before < 2_000_000  # a conversion takes 4 MB
    assert [len(array) for array in arrays] == [500_000] * 2
