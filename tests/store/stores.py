"""Small corpora for the store's tests, and ways to look at and damage them."""

import json
from pathlib import Path

from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.system.stamped import checksum_of

FIXTURES = Path(__file__).parent.parent / "fixtures"
ROWS = [[1, 2, 3], [], [65535], [4, 5, 6, 7, 8], [9]]


def skip_fsync(monkeypatch):
    """For tests that write hundreds of files, and do not cut the power."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def write(path, rows=ROWS, dtype="uint16", **options):
    with fb.CorpusWriter(path, dtype, **options) as writer:
        writer.append(rows)
    return fb.Corpus.open(path)


def snapshot(folder):
    """Every file's bytes, and every folder, by relative name."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def signed(content):
    """A manifest with a right checksum, so that the checks behind that one are reached."""
    content = {key: value for key, value in content.items() if key != "sha256"}
    return json.dumps({**content, "sha256": checksum_of(content)}).encode()


def replace(path, data):
    """Gives `path` new bytes without touching the file that a corpus may have mapped."""
    path.unlink()
    path.write_bytes(data)


@st.composite
def corrupted(draw, data):
    """`data` with a few runs of bytes changed, removed or added."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 8))] = draw(st.binary(max_size=8))
    return bytes(data)
