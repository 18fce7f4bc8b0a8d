import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from tests.corpus.preparing import read, sentences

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
