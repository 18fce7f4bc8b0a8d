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

from fastbatch.files import records
from tests.preparing.preparing import jsonl, read, read_path, read_skipping, sentences

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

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
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.mark.filterwarnings("error")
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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_without_a_byte_order_mark_the_encoding_must_be_named(name, codec):
    data = CLEAN[name].encode(codec)
    with pytest.raises(ValueError, match=f"{name}, line 1: .*holds NUL.*encoding="):
        read_skipping(name, data)
    with pytest.raises(ValueError, match=f'no byte-order mark.*encoding="{codec[:6]}-le" or'):
        read(name, data, encoding=codec[:6])
    assert read(name, data, encoding=codec, shard_bytes=8) == TEXTS


def test_a_byte_order_mark_wins_over_the_option():
    assert read("a.txt", CLEAN["a.txt"].encode("utf-16"), encoding="cp1252") == TEXTS


@pytest.mark.parametrize("size", [100, None])
@pytest.mark.parametrize(
    ("name", "first", "line"),
    [
        ("a.txt", b"a\n", b"b\n"),
        ("a.csv", b"text\n", b"b\n"),
        ("a.jsonl", jsonl("a"), jsonl("b")),
        ("a.json", b"[\n", b'{"text": "b"},\n'),
    ],
)
def test_a_nul_is_refused_by_its_line_even_when_skipping(name, first, line, size):
    with pytest.raises(ValueError, match=r'line 402: .*holds NUL.*encoding="utf-8"'):
        read_skipping(name, first + line * 400 + bytes(50) + line, shard_bytes=size)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv", "download"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<title>Sign in</title>", "web page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "error message"),
        (b"404: Not Found", "error message"),
    ],
)
def test_what_came_in_place_of_the_data_is_refused(name, data, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_skipping(name, data)


def test_another_encoding_does_not_make_zeros_text():
    with pytest.raises(ValueError, match=r"line 2: .*holds NUL"):
        read("a.txt", b"a\n" + bytes(50), encoding="cp1252")


def test_a_page_is_text_where_its_name_or_the_format_says_so():
    assert read("a.html", b"<html>") == read("a.txt", b"<html>", format="text") == ["<html>"]


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_an_archive_under_the_name_of_a_text_is_refused(encoding):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("empty.txt"))
    with pytest.raises(ValueError, match=r"x\.txt\.gz: the file is an archive"):
        read("x.txt.gz", archive.getvalue(), encoding=encoding)


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_under_a_named_encoding_a_nul_is_kept_and_told_once(name, pool):
    data = b"text\n" + b"fine\n" * 1000 + (b"a\0b\n" + b"fine\n" * 400) * 3
    if name == "a.csv" and sys.version_info < (3, 11):
        pytest.skip("the csv module refuses NUL")
    with pool(1) as executor, pytest.warns(UserWarning, match="holds NUL") as told:
        texts = read(name, data, shard_bytes=1000, executor=executor, encoding="utf-8")
    assert texts.count("a\0b") == 3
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


@pytest.mark.parametrize(
    ("suffix", "padding"), [*((suffix, 0) for suffix in COMPRESSORS), (".xz", 4), (".xz", 20_000)]
)
def test_every_stream_of_a_file_is_read(suffix, padding):
    texts = sentences(3000)
    data = "\n".join(texts).encode("utf-16")
    pieces = [data[:1], b"", data[1:100_001], data[100_001:]]
    stored = b"".join(COMPRESSORS[suffix](piece) + bytes(padding) for piece in pieces)
    assert read(f"a.txt{suffix}", stored) == texts


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_later_stream_is_not_the_end_of_the_file(suffix):
    first, second = COMPRESSORS[suffix](b"a\n"), COMPRESSORS[suffix](b"b\n")
    cuts = [second[:size] for size in range(1, len(second))]
    for damaged in [b"?" + second[1:], second[:8] + b"\xff" * 8 + second[-2:], *cuts]:
        with pytest.raises(ValueError, match="damaged or cut short"):
            read(f"a.txt{suffix}", first + damaged, on_error="skip")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_download_that_failed_at_once_is_not_an_empty_file(suffix, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    whole = COMPRESSORS[suffix](b"b\n")
    for start in [*(whole[:size] for size in range(11)), bytes(5000)]:
        (tmp_path / f"b.txt{suffix}").write_bytes(start)
        with pytest.raises(ValueError, match=rf"b\.txt\{suffix}: .*cut short"):
            read_path(tmp_path, on_error="skip")
    assert read(f"b.txt{suffix}", COMPRESSORS[suffix](b"")) == []


def test_a_file_that_is_compressed_in_name_alone_must_parse_or_be_asked_for():
    with pytest.raises(ValueError, match=r'is compressed, but it is not.*format="text"'):
        read("a.txt.gz", b"Try later")
    assert read("a.txt.gz", b"a", format="text") == read("a.jsonl.gz", jsonl("a")) == ["a"]


def with_long_window(data):
    """As `zstd --long=31` writes what comes through a pipe."""
    parameters = zstd.CompressionParameter
    frame = zstd.ZstdCompressor(options={parameters.window_log: 31, parameters.checksum_flag: 1})
    return frame.compress(data) + frame.flush()


def test_zstd_with_a_long_window_is_read_in_any_frame():
    assert read("a.jsonl.zst", with_long_window(b'{"text":"a"}\n{"text":"b"}\n')) == ["a", "b"]
    texts = sentences(3000)
    data = "".join(f"{text}\n" for text in texts).encode()
    short, long = COMPRESSORS[".zst"](data), with_long_window(data)
    assert read("a.txt.zst", short + long + long + short, shard_bytes=50_000) == texts * 4


def test_zstd_with_a_long_window_is_refused_if_cut_or_damaged():
    frame = with_long_window(b"a\nb\n")
    cuts = [frame[:size] for size in range(1, len(frame))]
    for damaged in [*cuts, frame.replace(b"a\nb", b"a\nc"), b"more"]:
        with pytest.raises(ValueError, match="damaged or cut short"):
            read("a.txt.zst", frame + damaged)


def test_a_text_may_begin_as_bzip2_does():
    assert read("a.txt", b"BZh is a word") == ["BZh is a word"]


def test_zstd_may_begin_with_a_skippable_frame():
    """As `pzstd` writes it."""
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size"
    assert read("a.txt.zst", (skippable + COMPRESSORS[".zst"](b"a\n")) * 2) == ["a", "a"]
