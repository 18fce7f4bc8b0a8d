import bz2
import gzip
import io
import lzma
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastbatch.cli import lengths_file
from fastbatch.cli.lengths_file import read_lengths
from fastbatch.files.records import ReadError
from tests.store.stores import corrupted

LENGTHS = [3, 3, 0, 1200]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_content(content, field=None, delimiter=None):
        path = tmp_path / "lengths"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_lengths(path, field, delimiter).tolist()

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        "3\n3\n0\n1200\n",
        "\n3\r\n\r\n3\r\n0\r\n1200",
        'Report\n""\nlength\n3\n3\n0\n1200\n',
        "3\r3\r0\r1200\r",
        "\ufeff# made by hand\n 3 \n003\n# more\n0.0\n1.2e+03\n",
        "len\n3\n3\n0\n1200\n",
        "Token lengths\n3\n3\n0\n1200\n",
        "Length\n3\n3\n0\n1200\n",
        "3\n3\n0\n1200\n".encode("utf-16"),
        "length,count\n3,2\n7,0\n0,1\n1200,1\n",
        "length,count\n3,2\n0,1\n1200,1\n".encode("utf-16"),
        'Lengths of 2024;\n;\n"Count"; LENGTH \n2;3\n;\n1;0\n1;1200;\n',
        "\tlength\tcount\n0\t3\t2\n1\t0\t1\n2\t1200\t1\n",
        ",length\n0,3\n1,3\n2,0\n3,1200\n",
        "Längen\nlength,count\n3,2\n0,1\n1200,1\n".encode("cp1252"),
        gzip.compress(b"length,count\n3,2\n0,1\n1200,1\n", mtime=0),
        gzip.compress(b"3\n3\n0\n1200\n", mtime=0),
        npy(np.array(LENGTHS, ">u2")),
    ],
    ids=lambda content: ascii(content[:24]),
)
@pytest.mark.filterwarnings("error")
def test_files_as_people_save_them_give_the_same_lengths(read, content):
    assert read(content) == LENGTHS


@given(st.lists(st.integers(0, 2**63 - 1)), st.sampled_from(["\n", " \n", "\n\n"]))
def test_any_lengths_are_read_exactly(read, lengths, end):
    assert read("".join(f"{length}{end}" for length in lengths)) == lengths


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_what_numpy_saves_as_text_is_read(tmp_path, name):
    np.savetxt(tmp_path / name, LENGTHS, header="lengths")
    assert read_lengths(tmp_path / name).tolist() == LENGTHS


def test_a_field_chooses_the_column_of_a_table(read):
    assert read('path,Samples\n"a,\nb.wav",30\n#c.wav,4\n', "samples") == [30, 4]
    assert read("samples\n30\n", "samples") == [30]
    with pytest.raises(ValueError, match="there is no field 'size'; the fields are: 'path'"):
        read("path,samples\na,3\n", "size")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3\n\n-4\n", "line 3: '-4' is not a whole number"),
        ("3\n2.5\n", "line 2: '2.5' is not a whole number"),
        ("NaN\n3\n", "no field 'length'; the fields are: 'NaN'"),
        ("about 12\n3\n", "no field 'length'; the fields are: 'about 12'"),
        ("[5, 6, 7]\n", "line 1: .* is not a whole number"),
        ("#N/A\n3\n", "line 1: '#N/A' is not a whole number"),
        ("3\n#DIV/0!\n", "line 2: '#DIV/0!' is not a whole number"),
        ("length\nabout 12\n3\n", "line 2: 'about 12' is not a whole number"),
        ("12x\n3\n", "line 1: '12x' is not a whole number"),
        (f"3\n{2**63}\n", "line 2: .* is not a whole number from 0 to 2"),
        ("3\n1.000\n", "line 2: '1.000' may have a thousands separator"),
        ("3,2\n4,1\n", "line 1: .* a table needs the header length,count"),
        ("3 200\n4 100\n", "line 1: .* a table needs the header length,count"),
        ("length count\n3 2\n", "line 2: '3 2' is not a whole number.*--delimiter"),
        ("length,anzahl\n3,2\n", "may or may not be a histogram.*--field length"),
        ("length,count,share\n3,2,1\n", "may or may not be a histogram.*only the columns length"),
        ("length,count,count\n3,2,1\n", "line 1: two columns have one name"),
        ("length,count\n3,2\n4\n", "line 3: the header has 2 fields and this record 1"),
        ("length,count\n3,1,200\n", "line 2: the header has 2 fields and this record 3"),
        ("length,count\n3,\n", "line 2: '' is not a whole number"),
        ("length,count\n3,1000000000000\n", "the counts add up to 1,000,000,000,000 rows"),
        ("To be, or not to be\nthat is, the question\n", "the fields are: 'To be'"),
        (b"PAR1\0\0\0", "this is parquet data"),
        (b"\x01\x02\x00\x00", "NUL characters"),
        (gzip.compress(b"3\n" * 99, mtime=0)[:-9], "ended before"),
        (npy(np.ones(3)), "must hold integers, not float64"),
        (npy(np.ones((3, 2), int)), "must be 1-D"),
        (npy(np.array([3, -1])), "row 1 has length -1"),
        (npy(np.array([3, None])), "[Oo]bject"),
        (npy(np.arange(9))[:-3], "EOF|should have"),
    ],
    ids=lambda content: ascii(content[:24]),
)
def test_a_bad_file_is_named_with_the_line_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"lengths: .*({message})"):
        read(content)


def test_a_delimiter_settles_a_header_that_reads_in_two_ways(read):
    assert read("path:samples\na,b:30\n", "samples", ":") == [30]
    assert read("length count\n3 2\n", delimiter=" ") == [3, 3]
    table = "samples,old;samples\n1,5;30\n"
    assert read(table, "samples") == [1]
    assert read(table, "samples", ";") == [30]


@pytest.mark.parametrize(
    "content",
    [
        b"3\n3\n",
        gzip.compress(b"3\n3\n"),
        npy(np.array([3, 3])),
        gzip.compress(b"length;count\n3;2\n"),
    ],
    ids=["list", "gzip", "npy", "csv"],
)
def test_lengths_are_read_with_numpy_alone(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    missing = ["filelock", "fsspec", "highspy", "msgspec", "pandas", "pyarrow", "tqdm", "xopen"]
    script = (
        f"import sys; sys.modules |= dict.fromkeys({missing}); "
        "import fastbatch.cli; exit(fastbatch.cli.main())"
    )
    command = [sys.executable, "-c", script, "plan", tmp_path / "a", "--max-tokens", "9"]
    assert subprocess.check_output(command).startswith(b"2 rows, 6 tokens")


@pytest.mark.filterwarnings("ignore")
@given(corrupted(npy(np.arange(3)).removeprefix(b"\x93NUMPY")))
def test_a_corrupted_array_is_read_as_numpy_reads_it_or_refused_by_name(read, rest):
    content = b"\x93NUMPY" + rest
    try:
        found = read(content)
    except ValueError as error:
        assert "lengths: " in str(error)
    else:
        assert found == np.load(io.BytesIO(content)).tolist()


@given(st.lists(st.text("0123456789", min_size=1, max_size=2) | st.text("12-x:/", max_size=3)))
def test_a_histogram_is_read_exactly_or_refused_at_its_first_bad_line(read, cells):
    pairs = list(zip(cells[::2], cells[1::2]))
    content = "length,count\n" + "".join(f"{length},{count}\n" for length, count in pairs)
    filled = {line: pair for line, pair in enumerate(pairs, 2) if any(pair)}
    bad = [line for line, pair in filled.items() if not all(map(str.isdigit, pair))]
    if bad:
        with pytest.raises(ValueError, match=f"lengths: line {bad[0]}: "):
            read(content)
    else:
        assert read(content) == [int(n) for n, count in filled.values() for _ in range(int(count))]


def test_the_real_length_sets(data_dir):
    for name, rows, tokens in [
        ("squad_384.csv", 88_641, 15_249_479),
        ("openchat.txt", 6_144, 9_521_300),
        ("librispeech_samples.txt", 28_539, 5_794_034_668),
    ]:
        lengths = read_lengths(data_dir / "lengths" / name)
        assert (len(lengths), lengths.sum()) == (rows, tokens)


@pytest.mark.filterwarnings("error")
def test_a_column_named_like_a_count_does_not_make_a_list_of_files_a_histogram(read):
    assert read("path,samples,frequency\na.wav,30,16000\nb.wav,4,16000\n", "samples") == [30, 4]
    assert read("tokens,count\n30,2\n", "tokens") == [30, 30]
    assert read("title;length;count\nEmma;30;2\n", "length") == [30]
    with pytest.raises(ValueError, match=r"may or may not be a histogram.*--field length"):
        read("path,length,freq\na.wav,30,16000\n")
    with pytest.raises(ValueError, match=r"may or may not be a histogram.*remove 'frequency'"):
        read("samples,frequency\n30,2\n", "samples")


@pytest.mark.parametrize(("name", "pack"), [("xz", lzma.compress), ("bzip2", bz2.compress)])
def test_another_compression_is_named(read, name, pack):
    with pytest.raises(ValueError, match=f"this is {name} data; save the lengths as text"):
        read(pack(b"3\n"))


def test_a_total_is_refused_and_a_sum_by_chance_is_not(read):
    with pytest.raises(ValueError, match="line 4: this is the total"):
        read("name,length\na,2000\nb,90\nTotal,2090\nMean,1045\n", "length")
    assert read("name,length\nsum,1\ntotal,2\nc,3\n", "length") == [1, 2, 3]


def test_input_past_a_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(lengths_file, "MAX_UNPACKED_BYTES", 1 << 20)
    member = gzip.compress(b"3\n" * (1 << 19))
    assert len(read(member)) == 1 << 19
    with pytest.raises(ValueError, match="unpacks to more than the limit of 1 MiB"):
        read(member * 6000)
    with pytest.raises(ValueError, match="line 3: the record has more cells than the limit"):
        read("length,count\n3,1\n" + "," * (2 << 20))


@pytest.mark.parametrize(("name", "field"), [("length", None), ("tokens", None), ("n", "n")])
def test_one_column_of_digits_is_not_read_line_by_line(name, field, tmp_path, monkeypatch):
    monkeypatch.delattr("fastbatch.cli.lengths_file._as_length")
    (tmp_path / "a.csv").write_text(f"{name}\n5\n7\n")
    assert read_lengths(tmp_path / "a.csv", field).tolist() == [5, 7]


def test_a_plain_table_is_not_read_line_by_line(tmp_path, monkeypatch):
    monkeypatch.delattr(lengths_file, "_read_table")
    (tmp_path / "a.csv").write_text('id,n,text\n#1,5,"a,""b"""\n2,5,\n')
    assert read_lengths(tmp_path / "a.csv", "n").tolist() == [5, 5]


CELLS = st.sampled_from(["1", "2", "3"]) | st.sampled_from(
    ["", " 1", "n", "Total", '"1,2"', '"', '"a"b', '"a\n1"', "1,1", "1.0", "9" * 19, "#", "\0"]
)


@settings(max_examples=300)
@given(
    st.sampled_from(["a,n", "n,a", "n,count", "n,freq", "n,n", "n,N", "a;n"]),
    st.lists(st.tuples(CELLS, CELLS).map(",".join), max_size=4),
)
def test_a_plain_table_has_the_lengths_that_its_records_do(header, lines):
    text = "\n".join([header, *lines])

    def outcome(read, table):
        try:
            lengths = read(table, "n", None)
        except ReadError as error:
            return error.reason
        return None if lengths is None else lengths.tolist()

    expected = outcome(lengths_file._read_table, text.encode())
    assert outcome(lengths_file._read_plain_table, text) in (None, expected)
