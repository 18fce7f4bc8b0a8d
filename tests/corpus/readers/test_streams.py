"""Compression, encodings and line ends, which all text formats share."""

import bz2
import codecs
import gzip
import lzma

import pyarrow as pa
import pytest

from fastbatch.corpus.readers import records
from tests.corpus.preparing import jsonl, read, read_path, read_skipping, sentences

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


@pytest.mark.large
def test_an_endless_line_is_refused_without_reading_it(tmp_path):
    with open(tmp_path / "a.txt", "wb") as file:
        file.write(b"fine\n" + b"x" * 5000)
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match=r"line 2: .* limit of 64 MiB"):
        read_path(tmp_path / "a.txt")
