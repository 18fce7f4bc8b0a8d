"""`DataSet.open` on files and on long tables, and what a set shows of its columns."""

import datetime
import gzip
import json
import pickle
import re

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather

import fastbatch as fb
from fastbatch.tables.cells import shows_decimal_comma, typed_cells, typed_columns

LOG = {
    "user": ["b", "a", "b", "a", "b"],
    "time": [3, 2, 1, 2, 2],
    "item": [10, 11, 12, 13, 14],
    "price": [0.5, 1.5, 2.5, 3.5, 4.5],
    "zip": ["007", "120", "007", "120", "007"],
}
GROUPED = {
    "user": ["a", "b"],
    "time": [[2, 2], [1, 2, 3]],
    "item": [[11, 13], [12, 14, 10]],
    "price": [[1.5, 3.5], [2.5, 4.5, 0.5]],
    "zip": ["120", "007"],
}
WRITERS = {
    "a.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=2),
    "a.arrow": feather.write_feather,
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.csv.gz": lambda frame, path: frame.to_csv(path),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "a.jsonl.xz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "manifest.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def content(source, **options):
    return fb.DataSet.open(source, **options).to_arrow().to_pydict()


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_table_that_was_saved(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](pd.DataFrame(LOG), path)
    assert content(path) == content(tmp_path) == LOG
    assert content(str(path), columns=["zip", "item"]) == {"zip": LOG["zip"], "item": LOG["item"]}
    assert content(path, by="user", time="time", static="zip") == GROUPED
    windows = fb.Windows.from_table(path, 2, by="user", features="item")
    assert (windows.names, windows.series.tolist()) == (["a", "b"], [[11, 13], [10, 12, 14]])
    with pytest.raises(ValueError, match=rf"{name}.*no field 'cost'.*'price'"):
        fb.DataSet.open(path, columns="cost")


def test_files_are_joined_in_order_and_typed_together(tmp_path):
    first = written(tmp_path / "1.csv", "id,x\n1,1\n")
    second = written(tmp_path / "2.csv", "x,id\n2.5,02\n")
    expected = {"id": ["1", "02"], "x": [1.0, 2.5]}
    assert content([first, second]) == content(f"{tmp_path}/*.csv") == expected
    third = written(tmp_path / "3.jsonl", '{"id": "c", "x": 3}\n')
    assert content(tmp_path) == {"id": ["1", "02", "c"], "x": [1, 2.5, 3]}
    with pytest.raises(TypeError, match=r"'id' holds int64 in .*1.csv, string in .*3.jsonl"):
        fb.DataSet.open([first, third])
    other = written(tmp_path / "4.csv", "x,y\n1,2\n")
    with pytest.raises(ValueError, match=r"4.csv has the columns \['x', 'y'\]"):
        fb.DataSet.open([first, other])
    assert content([first, other], columns="x") == {"x": [1, 1]}


def test_the_folders_of_a_partitioned_table_are_columns(tmp_path):
    path = tmp_path / "lr=0.1"
    table = {"x": [1, 2, 3], "year": [2023, 2024, 2024], "zip": ["007", "a/b", None]}
    pq.write_to_dataset(pa.table(table), path, partition_cols=["year", "zip"])
    assert sorted(zip(*content(path).values())) == list(zip(*table.values()))
    assert content(path, columns="year") == {"year": table["year"]}
    assert fb.DataSet.open(path, columns="x", by="year").lengths().tolist() == [1, 2]


def test_by_takes_the_structs_of_polars_and_the_periods_of_pandas():
    frame = pl.DataFrame({"u": [1, 0], "s": [{"a": "x"}, {"a": "y"}]})
    assert content(frame, by="u")["s"] == [[{"a": "y"}], [{"a": "x"}]]
    months = pd.DataFrame({"u": 0, "t": pd.PeriodIndex(["2024-02", "2024-01"], freq="M")})
    assert content(months, by="u", time="t")["t"] == [[pd.Timestamp(2024, m, 1) for m in (1, 2)]]


def test_a_url_is_a_file_or_a_folder(tmp_path):
    folder = f"memory://{tmp_path.name}"
    with fsspec.open(f"{folder}/a.csv.gz", "wb") as file:
        file.write(gzip.compress(b"x,y\n1,a\n"))
    for url in (folder, f"{folder}/*.gz", f"{folder}/a.csv.gz"):
        assert content(url) == {"x": [1], "y": ["a"]}


def test_corpora_still_open_as_corpora(tmp_path):
    corpus = fb.prepare([{"ids": [1, 2]}], tmp_path / "c.json", field="ids", workers=1)
    corpus.to_megatron(tmp_path / "m")
    for name in ("c.json", "c.json/manifest.json", "m", "m.idx", "m.bin"):
        assert list(content(tmp_path / name).values()) == [[[1, 2]]]
    with pytest.raises(ValueError, match="only files that exist, or only corpora"):
        fb.DataSet.open([corpus, written(tmp_path / "a.csv", "ids\n1\n")])
    with pytest.raises(ValueError, match="is part of a corpus"):
        fb.DataSet.open(f"{tmp_path}/c*/*.json")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " -2 ", "+3"], [1, -2, 3]),
        (["1", "2.5", "1e3", ".5", "-inf"], [1.0, 2.5, 1000.0, 0.5, -np.inf]),
        (["1", "", "NA"], [1, None, None]),
        (["TRUE", "false"], [True, False]),
        ([str(2**63), "1"], [2**63, 1]),
        (['"1,234.5"', '"1,200"'], [1234.5, 1200.0]),
        (['"-3,25"', '"8,2"'], [-3.25, 8.2]),
        (['"1.234,5"', "2"], [1234.5, 2.0]),
        (["\u22123", "1\xa0200\u202f000"], [-3, 1200000]),
        (["007", "1"], None),
        (["+4915112345678"], None),
        (["NA", "DE", ""], None),
        ([str(2**64), "1"], None),
        ([str(2**53 + 1), "0.5"], None),
        (["12e4567", "1"], None),
        (["2024-01-02", "01/02/2024"], None),
        (["1"] * 1500 + ["word"] * 1501, None),
    ],
)
def test_cells_are_numbers_only_where_nothing_is_lost(cells, expected, tmp_path):
    path = written(tmp_path / "a.csv", "k,x\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert list(map(repr, content(path)["x"])) == list(map(repr, expected or cells))


PLAIN_CELLS = ["0", "-0", "12", "-3", "0.5", "1.200", "1e3", "", "NA", str(2**53 + 1), str(2**63)]
ODD_CELLS = ["007", "-01", "0x1f", "1e999", "-3,25", "8,2", " 1", "1-2", "s1", "1e-2", "true"]
ODD_CELLS += ["a b", "N/A", "-Inf", "1 200", "\u22121", "да"]
CELLS = st.sampled_from(PLAIN_CELLS) | st.sampled_from(ODD_CELLS) | st.text("01-.e", max_size=4)
COLUMNS = st.lists(st.lists(CELLS, min_size=1, max_size=2), min_size=1, max_size=2)


@settings(max_examples=300)
@given(st.lists(COLUMNS, min_size=1, max_size=2), st.booleans())
def test_the_shortcuts_for_plain_columns_change_no_type_value_or_error(table, has_semicolons):
    columns = {
        str(n): pa.chunked_array(chunks, pa.large_string()) for n, chunks in enumerate(table)
    }

    def by_the_rules():
        comma = has_semicolons or any(map(shows_decimal_comma, columns.values()))
        return {name: typed_cells(cells, name, "a.csv", comma) for name, cells in columns.items()}

    def outcome(call):
        try:
            return [(name, own.type, repr(own.to_pylist())) for name, own in call().items()]
        except ValueError as error:
            return str(error)

    expected = outcome(by_the_rules)
    assert outcome(lambda: typed_columns(columns, "a.csv", has_semicolons)) == expected


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_that_only_python_reads_gives_its_values(name, tmp_path):
    lines = ['{"x": 1.5}', '{"x": Infinity}']
    text = f"[{','.join(lines)}]" if name == "a.json" else "\n \n".join(lines)
    assert content(written(tmp_path / name, text)) == {"x": [1.5, np.inf]}


def test_an_ambiguous_cell_is_never_guessed(tmp_path):
    path = written(tmp_path / "a.csv", "k;x;y\na;5;1.234,5\nb;1.234;2\n")
    with pytest.raises(ValueError, match=r"row 2: '1.234' in column 'x' is either 1.234 or 1234"):
        fb.DataSet.open(path)
    assert content(path, columns="y") == {"y": [1234.5, 2]}
    with pytest.raises(ValueError, match=r"'1.200' in column 'n' is either"):
        fb.DataSet.open(written(tmp_path / "a.tsv", "n\tprice\n1.200\t8,05\n"))
    with pytest.raises(ValueError, match="row 2: '8,20' in column 'x' may be a number or text"):
        fb.DataSet.open(written(tmp_path / "a.tsv", "k\tx\na\t3\nb\t8,20\n"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("odd", ["12%", "?", "8,20,3"])
def test_numbers_with_an_odd_cell_stay_text_and_never_become_codes_unasked(odd, tmp_path):
    path = written(tmp_path / "a.tsv", f"x\tp\n1\t3\n2\t{odd}\n3\t4\n")
    assert content(path)["p"] == ["3", odd, "4"]
    for roles in ({"features": "p"}, {"features": "x", "future": "p"}):
        with pytest.raises(
            TypeError, match=re.escape(f"'p' is text, since it has '{odd}' in row 2")
        ):
            fb.Windows.from_table(path, 1, by=None, **roles)
    categories = {"p": ["3", "4", odd]}
    windows = fb.Windows.from_table(path, 1, by=None, categories=categories, **roles)
    assert windows.categories == categories


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("a.csv", "k;x\r\né;1\r\n".encode("cp1252"), {"encoding": "cp1252"}, 'encoding="cp1252"$'),
        ("a.jsonl", '{"k": "é", "x": 1}'.encode("cp1252"), {"encoding": "cp1252"}, "encoding="),
        ("a.txt", "k x\né 1  \n".encode(), {"delimiter": " "}, 'delimiter=" "$'),
        ("a.tsv", 'k\tx\n"é" a\t1\n'.encode(), {"quotes": False}, "quotes=False$"),
    ],
)
def test_the_option_that_an_error_names_reads_the_file(name, data, options, message, tmp_path):
    (path := tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        fb.DataSet.open(path)
    key = '"é" a' if "quotes" in options else "é"
    assert content(path, **options) == {"k": [key], "x": [1]}
    assert fb.Windows.from_table(path, 1, by="k", features="x", **options).names == [key]


def test_one_column_with_commas_is_read_by_another_delimiter(tmp_path):
    path = written(tmp_path / "a.csv", "text\nwell, no\n")
    with pytest.raises(ValueError, match=r'pass delimiter="\\t"$'):
        fb.DataSet.open(path)
    assert content(path, delimiter="\t") == {"text": ["well, no"]}


def test_an_option_that_does_nothing_is_refused(tmp_path):
    fb.DataSet.open(LOG).save(tmp_path / "corpus")
    for source in (LOG, tmp_path / "corpus", written(tmp_path / "a.jsonl", '{"x": 1}')):
        with pytest.raises(ValueError, match="delimiter is given, but it does nothing for"):
            fb.DataSet.open(source, delimiter=";")


def test_a_title_is_passed_over(tmp_path):
    path = written(tmp_path / "a.csv", "Sales in May\n\nshop,sold\na,1\nb,2\n")
    assert content(path) == {"shop": ["a", "b"], "sold": [1, 2]}


def test_json_fields_may_be_missing_or_nested(tmp_path):
    records = [{"a": {"b": 1}}, {"a": {"b": 2}, "c": [3]}]
    path = written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    assert content(path)["c"] == [None, [3]]
    assert content(path, columns="a.b") == {"a.b": [1, 2]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y\n1,2\n3\n4,5\n", "a.csv, line 3: the header has 2 fields"),
        ("a.csv", "5,2.5\n3,4\n", "needs a header row"),
        ("a.csv", "text\nwell, no\nyes, sir\noh, my\n", "line 2: the header has 1 fields"),
        ("a.csv", "x,y\n", "no rows in .*a.csv"),
        ("a.jsonl", '{"x": 1}\n{"x": \n', "line 2: the line is not valid JSON"),
        ("a.jsonl", '{"x": 1}\n7\n', "line 2: the record is not a JSON object"),
        ("a.json", '{"x": {"0": 1, "1": 2}}', "one row or a whole table"),
        ("a.jsonl", '{"x": 1} {"x": 2}\n', "line 1: the line is not valid JSON"),
        ("a.json", '[{"x": 1},\n7]', "line 2: the record is not a JSON object"),
        ("a.json", '[{"x": 1},\n{"x": 2}', "line 2: the JSON array lacks"),
        ("a.txt", "words\n", "plain text"),
        ("a.parquet", "PAR1", "not a whole Parquet file"),
    ],
)
def test_a_bad_file_is_named(name, text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fb.DataSet.open(written(tmp_path / name, text))


def test_a_column_that_is_not_asked_for_is_not_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [1, 2], "y": [3, 4]}), path)
    start = pq.read_metadata(path).row_group(0).column(1).dictionary_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 16 + data[start + 16 :])
    assert content(path, columns="x") == {"x": [1, 2]}
    with pytest.raises(ValueError, match="not a whole Parquet file"):
        fb.DataSet.open(path)


def as_categories(table):
    return pd.DataFrame(table).astype({"user": pd.CategoricalDtype(["c", "b", "a"])})


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table, as_categories])
def test_by_makes_a_row_of_each_key(make):
    assert content(make(LOG), by="user", time="time", static=["zip"]) == GROUPED
    ds = fb.DataSet.open(make(LOG), columns=["item", "zip"], by="USER").truncate(1, "end")
    assert ds.length_key == "item"
    expected = {"item": [[13], [14]], "zip": [["120"], ["007"]], "USER": ["a", "b"]}
    assert ds.to_arrow().to_pydict() == expected


def test_by_keeps_nulls_and_lists_and_takes_several_keys():
    table = {"a": [1, 0, 1], "b": ["x", "y", "x"], "v": [[1], [2, 3], []], "n": [None, 1, 2]}
    expected = {"a": [0, 1], "b": ["y", "x"], "v": [[[2, 3]], [[1], []]], "n": [[1], [None, 2]]}
    assert content(table, by=["a", "b"]) == expected
    assert content(table, by=["a", "b"], static="n")["n"] == [1, 2]
    assert len(fb.DataSet.open(pa.table(LOG)[:0], by="user", time="time", static="zip")) == 0


def test_times_in_iso_8601_are_parsed(tmp_path):
    text = "u,t,x\na,2024-01-01T10:00:00+02:00,1\na,2024-01-01T09:00:00Z,2\n"
    assert content(written(tmp_path / "a.csv", text), by="u", time="t")["x"] == [[1, 2]]
    path = written(tmp_path / "b.csv", "u,t,x\na,2024-01-02,1\na,2024-01-01,2\n")
    days = [datetime.date(2024, 1, day) for day in (1, 2)]
    assert content(path, by="u", time="t")["t"] == [days]
    windows = fb.Windows.from_table(path, 2, by="u", time="t", step="D", features="x")
    assert windows.take([0]).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({}, {"static": "item"}, ValueError, "'item' has both 11 and 13 for the key in row 1"),
        ({}, {"by": None}, ValueError, "time and static need by"),
        ({}, {"by": "who"}, KeyError, "no column 'who'"),
        ({"user": [1, None, 1, 1, 1]}, {}, ValueError, "by column 'user' is missing in row 1"),
        ({"time": ["2024-01-02", "01/02/2024"] * 2 + [""]}, {}, TypeError, "'01/02/2024' in row 1"),
    ],
)
def test_a_bad_long_table_is_refused(change, options, error, message):
    with pytest.raises(error, match=message):
        fb.DataSet.open(LOG | change, **{"by": "user", "time": "time"} | options)


def test_a_set_shows_its_columns():
    ds = fb.DataSet.open(LOG, columns=["item", "zip"], by="user", time="time")
    assert ds.columns["item"] == ("numbers", np.int64, (None,))
    assert ds.columns["user"] == ("text", object, ())
    assert repr(pickle.loads(pickle.dumps(ds))) == (
        "IndexedDataSet(2 rows; item: int64[?], zip: text[?], user: text, time: int64[?]; "
        "length_key='item'; aligned=['zip', 'time'])"
    )
    ds.data["mixed"] = [1, "a"]
    assert repr(ds) == "IndexedDataSet(None, 2 rows, 5 columns)"


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pa.table])
def test_to_arrow_gives_the_rows_of_a_view(make):
    table = {"x": [[1], [2, 3], []], "words": [["a"], [], ["b"]], "n": [1, None, 3]}
    view = fb.DataSet.open(make(table | {"s": ["a", "b", None]})).select([2, 1, 1])
    expected = {name: [values[2], values[1], values[1]] for name, values in table.items()}
    assert view.to_arrow().to_pydict() == expected | {"s": [None, "b", "b"]}
    assert view[:0].to_arrow().num_rows == 0


def test_to_arrow_follows_paths():
    ds = fb.DataSet({"*x": [[1], [0]]}, "dev", {"x": [[7], [8, 9]]}, valid_idxs=[-1])
    assert ds.to_arrow().to_pydict() == {"x": [[7]]}


@pytest.mark.parametrize(
    ("name", "instead"),
    [("map", "transform="), ("filter", "select"), ("shuffle", "seed="), ("x", "no attribute 'x'")],
)
def test_the_methods_of_other_libraries_name_ours(name, instead):
    with pytest.raises(AttributeError, match=instead):
        getattr(fb.DataSet.open(LOG), name)
