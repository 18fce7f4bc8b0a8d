import gzip
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.preparing.preparing import read, read_path, read_skipping


def documents(text, unit):
    lines = re.split("\r\n|\r|\n", text)
    if unit == "file":
        return ["\n".join(lines)]
    if unit == "line":
        return [line for line in lines if line.strip(" \t")]
    runs = itertools.groupby(lines, lambda line: bool(line.strip(" \t")))
    return ["\n".join(run) for filled, run in runs if filled]


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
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
