"""Compression, encodings and line ends, which all text formats share."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import tarfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pyarrow as pa
import pytest

from fastbatch.preparing.readers import records
from tests.preparing.preparing import jsonl, read, read_path, read_skipping, sentences

TEXTS = ["café 😀", "007", "last"]
CLEAN = {
    "a.txt": "café 😀\n007\nlast\n",
    "a.jsonl": jsonl(TEXTS, ensure_ascii=False).decode(),
    "a.json": '[\n{"text": "café 😀"},\n{"text": "007"},\n{"text": "last"}]\n',
    "a.csv": "id,text\n1,café 😀\n2,007\n3,last\n",
}
COMPRESSORS = {
    ".gz": gzip.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.mark.filterwarnings("error", "ignore:.*on a guess")
@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_files_as_people_save_them_read_like_clean_ones(name, way):
    assert read(name.upper(), SAVED[way](CLEAN[name]), shard_bytes=16) == TEXTS


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_member_of_a_compressed_file_is_read(suffix):
    texts, compress = sentences(200), COMPRESSORS[suffix]
    data = compress(jsonl(texts[:90])) + compress(jsonl(texts[90:]))
    assert read("a.jsonl" + suffix, data) == texts


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("lost", [2, 100])
def test_a_cut_compressed_file_is_refused_even_when_skipping(suffix, lost):
    data = COMPRESSORS[suffix](jsonl(sentences(500)))[:-lost]
    with pytest.raises(ValueError, match=rf"a\.jsonl\{suffix}: .* damaged or cut short"):
        read_skipping("a.jsonl" + suffix, data, shard_bytes=8000)


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", 1), ("a.jsonl", 1), ("a.json", 2), ("a.csv", 2)]
)
def test_another_encoding_is_named_not_guessed(name, line):
    data = CLEAN[name].replace(" 😀", "").encode("cp1252")
    with pytest.raises(ValueError, match=f"line {line}: the text is not valid UTF-8.*encoding="):
        read(name, data)
    assert read(name, data, encoding="cp1252") == ["café", "007", "last"]


def test_damaged_utf16_spoils_only_its_own_line():
    texts, reasons = read_skipping("a.txt", "a\n\ud800b\nc".encode("utf-16", "surrogatepass"))
    assert (texts, list(reasons)) == (["a", "c"], [2])


@pytest.mark.parametrize(
    ("name", "layout", "line", "unit"),
    [
        ("a.txt", "a\n\n{}\nb", 3, "line"),
        ("a.txt", "a\n\n{}\n\nb", 3, "paragraph"),
        ("a.txt", "{}", 1, "file"),
        ("a.jsonl", '{{"text":"a"}}\n{{"text":"{}"}}\n', 2, "line"),
        ("a.json", '[{{"text":"a"}},\n{{"text":"{}"}}]', 2, "line"),
        ("a.csv", 'text\na\n"{}"\n', 3, "line"),
    ],
)
def test_a_record_past_the_limit_is_refused_even_when_skipping(
    name, layout, line, unit, monkeypatch
):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1 << 20)
    fits = "x" * ((1 << 20) - 12)
    assert fits in read(name, layout.format(fits).encode(), unit=unit)
    for size in ((1 << 20) + 1, 3 << 20):
        with pytest.raises(ValueError, match=f"line {line}: .* larger than the limit of 1 MiB"):
            read_skipping(name, layout.format("x" * size).encode(), unit=unit)


@pytest.mark.parametrize(
    ("name", "layout"), [("a.json", '[{{"text":"a"}},\n{{"text":"{}"}}]'), ("a.csv", 'text\n"{}"')]
)
def test_the_limit_counts_bytes_and_not_characters(name, layout, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 1 << 20)
    line = "語" * 1000 + "\n" * name.endswith("csv")
    assert read(name, layout.format(line * 300).encode())[-1] == line * 300
    with pytest.raises(ValueError, match=r"line 2: .* larger than the limit of 1 MiB"):
        read(name, layout.format(line * 400).encode())


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_a_guessed_encoding_is_told_once(name, encoding):
    data = CLEAN[name].encode("utf-16-be")
    with pytest.warns(UserWarning, match=f"{name}: .*read as utf-16-be on a guess") as told:
        assert read(name, data, shard_bytes=8, encoding=encoding) == TEXTS
    assert len(told) == 1


@pytest.mark.filterwarnings("error")
def test_a_named_encoding_is_no_guess():
    assert read("a.txt", CLEAN["a.txt"].encode("utf-16-be"), encoding="utf-16-be") == TEXTS


def test_utf8_that_passes_for_utf16_is_told():
    with pytest.warns(UserWarning, match='on a guess.*encoding="utf-8"'):
        read("a.txt", b"one\0two\0three.\n ")
    with pytest.warns(UserWarning, match="holds NUL"):
        assert read("a.txt", b"one\0two\0three.\n ", encoding="utf-8") == ["one\0two\0three."]


def test_a_git_lfs_pointer_is_told():
    with pytest.warns(UserWarning, match=r"a\.txt: .*git lfs pull"):
        read("a.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")


def test_an_archive_under_the_name_of_a_text_is_told():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("empty.txt"))
    with pytest.warns(UserWarning, match=r"x\.txt\.gz: .*(holds NUL|on a guess)"):
        read("x.txt.gz", archive.getvalue())


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_a_nul_that_only_workers_see_is_told_once(name, pool):
    data = b"text\n" + b"fine\n" * 1000 + (b"a\0b\n" + b"fine\n" * 400) * 3
    if name == "a.csv" and sys.version_info < (3, 11):
        pytest.skip("the csv module refuses NUL")
    with pool(1) as executor, pytest.warns(UserWarning, match="holds NUL") as told:
        assert read(name, data, shard_bytes=1000, executor=executor).count("a\0b") == 3
    assert [warning.category for warning in told].count(UserWarning) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "unit", "rows"),
    [
        ("a.txt", "a\nb\ufeffc\n", "line", ["a", "b\ufeffc"] * 2),
        ("a.txt", "\na\nb\n", "paragraph", ["a\nb"] * 2),
        ("a.txt", "a\n", "file", ["a\na\n"]),
        ("a.jsonl", '{"text": "a"}\n', "line", ["a"] * 2),
        ("a.json", '{\n"text": "a"}\n', "line", ["a"] * 2),
    ],
)
def test_joined_files_leave_no_mark_in_a_row(name, text, unit, rows, encoding):
    for size in (1, 1000):
        assert read(name, text.encode(encoding) * 2, unit=unit, shard_bytes=size) == rows


@pytest.mark.large
def test_an_endless_line_is_refused_without_reading_it(tmp_path):
    with open(tmp_path / "a.txt", "wb") as file:
        file.write(b"fine\n" + b"x" * 5000)
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match=r"line 2: .* limit of 64 MiB"):
        read_path(tmp_path / "a.txt")
