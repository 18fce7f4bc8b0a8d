import gzip
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.preparing.preparing import read, read_path, read_skipping


def documents(text, unit):
    lines = re.split("\r\n|\r|\n", text)
    if unit == "file":
        return ["\n".join(lines)]
    if unit == "every_line":
        return lines if lines[-1] else lines[:-1]
    if unit == "line":
        return [line for line in lines if line.strip(" \t")]
    runs = itertools.groupby(lines, lambda line: bool(line.strip(" \t")))
    return ["\n".join(run) for filled, run in runs if filled]


@pytest.mark.parametrize("unit", ["line", "every_line", "paragraph", "file"])
@settings(max_examples=30)
@given(
    text=st.text("aé \t\r\n\n\u2028", max_size=40), size=st.integers(1, 30), packed=st.booleans()
)
def test_documents_do_not_depend_on_where_the_file_is_cut(unit, text, size, packed):
    data = gzip.compress(text.encode()) if packed else text.encode()
    assert read("a.txt", data, unit=unit, shard_bytes=size) == documents(text, unit)


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("unit", "texts", "lines"),
    [("line", ["a", "b", "c", "d"], [6, 9]), ("paragraph", ["a\nb", "d"], [5, 9])],
)
def test_a_bad_document_is_named_by_its_first_line(size, unit, texts, lines):
    data = b"\r\na\r\nb\r\n\r\nc\r\n\xff\r\n\r\n\r\n\xfe\r\n\r\nd"
    found, reasons = read_skipping("a.txt", data, unit=unit, shard_bytes=size)
    assert (found, list(reasons)) == (texts, lines)


@pytest.mark.parametrize("options", [{}, {"shard_bytes": 1}, {"transform": dict}])
def test_blank_lines_are_counted_or_kept(tmp_path, options):
    (tmp_path / "a.txt").write_bytes(b"\na\r\n \n\nb\n")
    for unit, counts in {"line": (2, 3), "every_line": (5, 0)}.items():
        corpus = fb.prepare(tmp_path / "a.txt", tmp_path / unit, unit=unit, **options)
        assert (len(corpus), corpus.left_out) == counts


def test_plain_text_has_only_one_field():
    with pytest.raises(ValueError, match="plain text has one field"):
        read("a.txt", b"a", field=["x", "y"])


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
@pytest.mark.parametrize("name", ["tinyshakespeare.txt.gz", "wikitext2_valid.txt.gz"])
def test_real_text(data_dir, name, unit):
    path = data_dir / "text" / name
    assert read_path(path, unit=unit) == documents(
        gzip.decompress(path.read_bytes()).decode(), unit
    )
