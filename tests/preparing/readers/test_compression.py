import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from tests.preparing.preparing import read, read_path, sentences

CODECS = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.mark.parametrize(
    ("suffix", "padding"), [*((suffix, 0) for suffix in CODECS), ("xz", 4), ("xz", 20_000)]
)
def test_every_stream_of_a_file_is_read(suffix, padding):
    texts = sentences(3000)
    data = "\n".join(texts).encode("utf-16")
    pieces = [data[:1], b"", data[1:100_001], data[100_001:]]
    stored = b"".join(CODECS[suffix](piece) + bytes(padding) for piece in pieces)
    assert read(f"a.txt.{suffix}", stored) == texts


@pytest.mark.parametrize("suffix", CODECS)
def test_a_damaged_later_stream_is_not_the_end_of_the_file(suffix):
    first, second = CODECS[suffix](b"a\n"), CODECS[suffix](b"b\n")
    cuts = [second[:size] for size in range(1, len(second))]
    for damaged in [b"?" + second[1:], second[:8] + b"\xff" * 8 + second[-2:], *cuts]:
        with pytest.raises(ValueError, match="damaged or cut short"):
            read(f"a.txt.{suffix}", first + damaged, on_error="skip")


@pytest.mark.parametrize("suffix", CODECS)
def test_a_download_that_failed_at_once_is_not_an_empty_file(suffix, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    whole = CODECS[suffix](b"b\n")
    for start in [*(whole[:size] for size in range(11)), bytes(5000)]:
        (tmp_path / f"b.txt.{suffix}").write_bytes(start)
        with pytest.raises(ValueError, match=rf"b\.txt\.{suffix}: .*cut short"):
            read_path(tmp_path, on_error="skip")
    assert read(f"b.txt.{suffix}", CODECS[suffix](b"")) == []


def test_a_file_that_is_compressed_in_name_alone_is_told():
    with pytest.warns(UserWarning, match="is compressed, but it is not"):
        assert read("a.txt.gz", b"Not Found") == ["Not Found"]


def with_long_window(data):
    """As `zstd --long=31` writes what comes through a pipe."""
    zstandard = pytest.importorskip("zstandard")
    options = zstandard.ZstdCompressionParameters(window_log=31, write_checksum=True)
    frame = zstandard.ZstdCompressor(compression_params=options).compressobj()
    return frame.compress(data) + frame.flush()


def test_zstd_with_a_long_window_is_read_in_any_frame():
    assert read("a.jsonl.zst", with_long_window(b'{"text":"a"}\n{"text":"b"}\n')) == ["a", "b"]
    texts = sentences(3000)
    data = "".join(f"{text}\n" for text in texts).encode()
    short, long = CODECS["zst"](data), with_long_window(data)
    assert read("a.txt.zst", short + long + long + short, shard_bytes=50_000) == texts * 4


def test_zstd_with_a_long_window_is_refused_if_cut_or_damaged():
    frame = with_long_window(b"a\nb\n")
    cuts = [frame[:size] for size in range(1, len(frame))]
    for damaged in [*cuts, frame.replace(b"a\nb", b"a\nc"), b"more"]:
        with pytest.raises(ValueError, match="damaged or cut short"):
            read("a.txt.zst", frame + damaged)
