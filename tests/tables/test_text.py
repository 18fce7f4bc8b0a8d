import pickle

import numpy as np
import pytest

import fastbatch as fb
from fastbatch._core import decode_texts

pa = pytest.importorskip("pyarrow")

TEXTS = ["", "a", "twelve bytes", "thirteen byte", "é\0日本語🙂" * 9, "", "x" * 40_000, "last"]
TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]


def opened(texts, arrow_type):
    """The texts in chunks, one of them empty and one a slice of a longer array."""
    padded = pa.array(["before", *texts[:5], "after"], arrow_type)
    chunks = [padded[1:6], padded[:0], pa.array(texts[5:], arrow_type)]
    return fb.DataSet.open(pa.table({"t": pa.chunked_array(chunks), "n": range(len(texts))}))


@pytest.mark.parametrize("arrow_type", TYPES, ids=str)
def test_every_way_to_read_arrow_text_gives_its_rows(arrow_type):
    ds, rows = opened(TEXTS, arrow_type), [7, 0, -2, 4, 4, 5, 3, 2, -7]
    expected = [TEXTS[row] for row in rows]
    for same in ds, pickle.loads(pickle.dumps(ds)):
        assert same.collate(rows)["t"] == expected
        assert same.get_by_idxs(rows)["t"] == expected
        assert [row["t"] for row in same.select(rows)] == expected
    assert len(pickle.dumps(ds)) < 1.5 * len(pickle.dumps(pa.array(TEXTS, arrow_type)))
    with pytest.raises(IndexError, match="row 8 is out of range for column 't'"):
        ds.get_by_idxs([0, 8])


@pytest.mark.parametrize("arrow_type", TYPES, ids=str)
def test_a_null_is_not_read_as_empty_text(arrow_type):
    ds = opened([*TEXTS, None], arrow_type)
    assert ds.get_by_idxs([7, 0])["t"] == ["last", ""]
    with pytest.raises(ValueError, match="row 8"):
        ds.get_by_idxs([0, -1])


def test_a_batch_of_each_kind_of_column_equals_its_rows_read_one_by_one(tmp_path):
    nested = [[[row], [], [1, 2]] for row in range(len(TEXTS))]
    ds = fb.DataSet.open(pa.table({"t": TEXTS, "nested": nested, "n": range(len(TEXTS))}))
    ds.save(tmp_path / "saved")
    for same in ds, fb.DataSet.open(tmp_path / "saved"):
        for key, values in same.get_by_idxs([3, -1, 3]).items():
            expected = [same.data[key][row] for row in (3, 7, 3)]
            assert values == expected
            assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    "index",
    [[0, 21], [-1, 2], [3, 2], [0], [[13, 0, 1, 0]], [[13, 0, -1, 0]], [[13, 0, 0, 8]], [[-1] * 4]],
)
def test_text_outside_its_buffer_is_refused(index):
    chunk = np.array(index, np.int32), np.zeros(20, np.uint8)
    with pytest.raises(ValueError, match="row 0 lies outside"):
        decode_texts((chunk,), np.array([0, 1], np.int64), np.zeros(1, np.int64))
