import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.cli.lengths_file import _FileInMemory
from fastbatch.files import csv_files
from fastbatch.files.records import ReadError, ReadOptions
from tests.preparing.preparing import read, read_path, read_skipping


@pytest.mark.parametrize(
    "table",
    [
        "id;text\n1;a\n2;b",
        "id\ttext\n1\ta\n2\tb",
        "id|text\n1|a\n2|b",
        "sep=;\nid;text\n1;a\n2;b",
        "ID,Text \n1,a\n2,b",
        'id, "text"\n1, a\n2, "b"',
        '"id","text"\n"1","a"\n"2","b"',
        "Survey answers\nid,text\n1,a\n2,b",
        "Survey answers,\nSaved on,Monday\n,\nid,text\n1,a\n,\n2,b\n,\n",
        "Survey answers\n\ntext\na\nb",
        "sep=,\n# Saved on Monday\ntext\na\nb",
        "id;text;note\n1;a;text, text\n2;b;",
        "Details,,,Values\nid,text,day,score\n1,a,x,1\n2,b,y,2",
        "id,text,,\n1,a,,\n2,b",
        "id,text\n1,a,\n2,b,",
        "Text,text\n1,a\n2,b",
        "\n" * 100 + "text\na\nb",
    ],
)
def test_tables_as_spreadsheets_save_them(table):
    assert read("a.csv", table.encode()) == ["a", "b"]


def test_text_stays_text():
    texts = ["007", "NA", "null", "2024-01-02", "1e5", "TRUE", " a ", "", "text"]
    table = "id,text\n" + "".join(f"{i},{text}\n" for i, text in enumerate(texts))
    assert read("a.csv", table.encode()) == texts
    assert read("a.csv", b'text\n""\ntext\n\nb') == ["", "text", "b"]


@pytest.mark.parametrize("options", [{}, {"keep": "label"}, {"field": ["text", "label"]}])
def test_bare_delimiters_are_blank_whatever_is_read_and_quoted_texts_are_not(options):
    assert read("a.csv", b'text,label\na,1\n,\n"",""\n,\n', **options) == ["a", ""]


@pytest.mark.parametrize("title", ["", "Report\n", "Report,,\n,,\n", "# by us\n", "Sales, May\n\n"])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_title_is_passed_over_where_a_transform_makes_the_field(title, delimiter):
    def join(record):
        return {"text": record["head"] + record["body"]}

    data = f"{title}head,body,stars\na,b,1\nc,d,2\n".replace(",", delimiter).encode()
    assert read("a.csv", data, transform=join) == ["ab", "cd"]


@settings(max_examples=30)
@given(
    texts=st.lists(st.text('aé ,;\t"\r\n', max_size=8), max_size=8),
    delimiter=st.sampled_from(",;\t"),
    size=st.integers(1, 60),
)
def test_whatever_the_csv_module_writes_comes_back(texts, delimiter, size):
    table = io.StringIO()
    rows = [("id", "text", "more"), *((i, text, "x") for i, text in enumerate(texts))]
    csv.writer(table, delimiter=delimiter).writerows(rows)
    assert read("a.csv", table.getvalue().encode(), shard_bytes=size) == texts


@pytest.mark.parametrize(
    ("table", "fields"),
    [
        ("id;kind;body\n1;text;a\n", "'id', 'kind', 'body'"),
        ("id,kind\r\r\n1,text\r\r\n2,a\r\r\n", "'id', 'kind'"),
        (",kind\n0,text\n1,a\n", "'', 'kind'"),
        ("#,kind\n0,text\n1,a\n", "'#', 'kind'"),
        ("Title\nid,kind\n0,text\n", "'id', 'kind'"),
        ("word\napple\ntext\npear\n", "'word'"),
    ],
)
def test_a_data_cell_never_passes_for_the_header(table, fields):
    with pytest.raises(ValueError, match=f"no field 'text'; the fields are: {fields}"):
        read("a.csv", table.encode())


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(ValueError, match="2 columns are named 'text'"):
        read("a.csv", b"text,text\na,b")


def test_bad_records_are_named_by_their_first_line():
    table = b'Title\nid,text\n1,"a\nb"\n2\n3,c,d\n4,"e"f\nid,text\n5,\xff\n6,g'
    texts, reasons = read_skipping("a.csv", table, shard_bytes=10)
    assert (texts, list(reasons)) == (["a\nb", "g"], [5, 6, 7, 8, 9])
    for line, cause in enumerate(["record 1", "record 3", "quotes", "repeated", "UTF-8"], 5):
        assert cause in reasons[line]


@pytest.mark.parametrize("last", ["c", 'c"'])
def test_a_stray_quote_never_swallows_records(last):
    table = f'id\ttext\n1\t"a\n2\tb\n3\t{last}\n'.encode()
    with pytest.raises(ValueError, match=r"line 2: .*quotes=False"):
        read_skipping("a.tsv", table)
    assert read("a.tsv", table, quotes=False) == ['"a', "b", last]


def test_csv_spectrum(data_dir):
    folder = data_dir / "formats" / "csv_spectrum"
    paths = sorted(folder.glob("csvs/*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_bytes())
        for field in expected[0]:
            assert read_path(path, field=field) == [record[field] for record in expected]


def test_one_column_with_bare_commas_names_the_way_out():
    data = b'text\nyes, please\n"a; b"\n'
    with pytest.raises(ValueError, match=r'line 2: .* commas are ordinary text.*format="tsv"'):
        read("a.csv", data)
    assert read("a.csv", data, format="tsv") == ["yes, please", "a; b"]


def test_a_comma_and_space_inside_a_name_trim_no_text():
    assert read("a.csv", b'text,"city, state"\n  indented,x\n') == ["  indented"]


def test_a_given_delimiter_is_the_only_one_tried():
    assert read("a.csv", b"id:text\n1:a,b\n2:c", delimiter=":") == ["a,b", "c"]
    assert read("a.csv", b"text\nyes, please\n", delimiter=";") == ["yes, please"]
    assert read("a.txt", b'id text\n1 "a b"\n', delimiter=" ", format="csv") == ["a b"]
    with pytest.raises(ValueError, match="no field 'text'; the fields are: 'id;text'"):
        read("a.csv", b"id;text\n1;a", delimiter=",")


@pytest.mark.parametrize("delimiter", ["", "::", '"', "\n", b",", 1])
def test_a_delimiter_is_one_character(delimiter):
    with pytest.raises((TypeError, ValueError), match="delimiter must be"):
        read("a.csv", b"text\na", delimiter=delimiter)


def test_a_delimiter_is_refused_where_no_file_would_use_it():
    with pytest.raises(ValueError, match='no input is CSV or TSV; pass format="csv"'):
        read("a.txt", b"id;text\n1;a", delimiter=";")


def test_the_limit_of_the_csv_module_is_neither_used_nor_changed(tmp_path):
    (tmp_path / "a.csv").write_text("text\n" + ("x" * 200_000 + "\n") * 3)
    limits = set()

    def tokenizer(texts):  # runs on other threads, while the file is being read
        limits.add(csv.field_size_limit())
        return [[len(text)] for text in texts]

    before = csv.field_size_limit(100)
    try:
        corpus = fb.prepare(
            tmp_path / "a.csv", tmp_path / "out", tokenizer=tokenizer, shard_bytes=9
        )
    finally:
        limits.add(csv.field_size_limit(before))
    assert (corpus.rows.tolist(), limits) == ([[200_000]] * 3, {100})


@pytest.mark.parametrize(
    "table",
    [
        "id,kind\n1,image;text\n2,audio;video\n",
        "id;kind\n1;image\n2;image|text\n3;audio|video\n",
        "id\tkind\tnote\n1\timage,text,\t\n",
        'id,kind\n1,"a\nimage;text\nb"\n2,c\n',
    ],
)
def test_a_record_at_one_delimiter_is_no_header_at_another(table):
    with pytest.raises(ValueError, match="no field 'text'; the fields are: 'id', 'kind'"):
        read("a.csv", table.encode())


def test_a_title_may_hold_another_delimiter():
    assert read("a.csv", b"Survey, 2024\nid;text\n1;a, b\n") == ["a, b"]
    assert read("a.csv", b"Survey, 2024\nid;text;city, state\n1;a;x\n") == ["a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("table", ['"id","text"\n1,a\n', "text;id\na;1\n", '"text"\na\n'])
def test_the_header_of_a_joined_file_is_a_bad_record(table, encoding):
    found = read_skipping("a.csv", table.encode(encoding) * 2)
    assert found == (["a", "a"], {3: "the header is repeated"})


def test_a_joined_file_with_its_columns_in_another_order_is_refused():
    with pytest.raises(ValueError, match=r"line 3: .*in another order"):
        read_skipping("a.csv", b"id,text\n1,a\ntext,id\nb,2\n")


def test_stray_quotes_join_no_records_in_one_column():
    table = b'text\n"so he said\nfine\nthe end"\nz\n'
    with pytest.raises(ValueError, match=r"line 2: these 3 lines .*quotes=False.*delimiter="):
        read_skipping("a.tsv", table)
    assert read("a.tsv", table, quotes=False) == ['"so he said', "fine", 'the end"', "z"]
    assert read("a.tsv", table, delimiter="|") == ["so he said\nfine\nthe end", "z"]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_spaces_are_a_text_in_one_column(name):
    assert read(name, b"text\na\n \nb\r\n  \r\n\r\n") == ["a", " ", "b", "  "]


@pytest.mark.parametrize(
    ("layout", "line"), [("text\na\n{}\n", 3), ("text{}\na\n", 1), ("{}", 1), ('text\n"\n"{}', 2)]
)
def test_a_record_of_too_many_cells_is_refused(layout, line):
    with pytest.raises(ValueError, match=f"line {line}: .*more cells than the limit of 1,048,576"):
        read_skipping("a.csv", layout.format("," * (1 << 20)).encode())


def test_quoted_delimiters_are_not_cells():
    text = '"' + "," * (1 << 20) + "\n" + "," * (1 << 20)
    assert read("a.csv", f'id,text\n1,""{text}"'.encode()) == [text]


ODD_LINES = ["", ",", " ,", "a,b", "b,a", "\ufeff1,2", "1", "1,2,3", "1,2,", '"1', '2",3', '"1"x,2']
ODD_LINES += ['"",""', "1,\udcff", '"1,2", é', "a,2", '1,2"', '"""",é', '1,"', '"', " ", "1,\\"]


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(["1,2", '"x","y"', '1,"é\r\n""\n,"']) | st.sampled_from(ODD_LINES),
        max_size=8,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["a,b", "a, b", "a"]),
    st.sampled_from(",\t"),
    st.integers(1, 40),
    st.booleans(),
)
def test_columns_come_in_the_chunks_that_records_do(lines, end, header, delimiter, size, quotes):
    """pyarrow parses the first where it can, and `csv` always the second."""
    text = end.join([header, *lines]).replace(",", delimiter)
    file = _FileInMemory("a.csv", "csv")
    file.data = text.encode("utf-8", "surrogateescape")
    options = ReadOptions(("a",), ("b",), quotes=quotes, delimiter=delimiter, chunk_bytes=size)

    def chunks(as_records):
        try:
            for chunk in csv_files.read(file, options._replace(as_records=as_records), None):
                cells = zip(*(column.to_pylist() for column in chunk.columns.values()))
                rows = [tuple(record.value.values()) for record in chunk.records]
                yield [*cells, *rows], list(chunk.bad), chunk.last_line
        except ReadError as error:
            yield error.line, error.reason

    assert list(chunks(False)) == list(chunks(True))


@pytest.mark.parametrize("cell", ["a", '"a,""b"""', '"a\nb\r\n\nc"', '5" é'])
def test_ordinary_records_are_not_read_one_by_one(cell, monkeypatch):
    monkeypatch.delattr(csv_files._Body, "_read_one_by_one")
    table = "id,text\r\n" + f"1,{cell}\r\n" * 9
    expected = [row["text"] for row in csv.DictReader(io.StringIO(table, newline=""))]
    assert read("a.csv", table.encode(), shard_bytes=14) == expected


def test_a_name_that_does_not_decode_is_no_fault_in_a_column_that_is_not_read():
    assert read("a.csv", "text,größe\none,1\n".encode("cp1252")) == ["one"]


def test_a_nul_that_is_kept_hides_no_line_end():
    """pyarrow scans by whole words once it has seen 32,768 long cells."""
    texts = ["x" * 12] * 33_000 + [f"{'y' * size}\0" for size in range(20)]
    file = _FileInMemory("a.csv", "csv")
    file.data = "\n".join(["text", *texts]).encode()
    options = ReadOptions(("text",), encoding="utf-8", chunk_bytes=1 << 20)
    with pytest.warns(UserWarning, match="kept as text"):
        (chunk,) = csv_files.read(file, options, None)
    assert chunk.columns["text"].to_pylist() == texts
