"""Every way to read a set agrees on which rows it has."""

import warnings
from collections import ChainMap, UserDict
from types import MappingProxyType

import numpy as np
import pytest

import fastbatch as fb


def streamed(ds, order):
    with fb.stream_from_map(fb.DatasetOptions(1, 0, order), ds) as (samples, _):
        return sorted(sample["x"] for sample in samples)


@pytest.mark.parametrize("kind", [list, tuple, np.array])
@pytest.mark.parametrize("order", [fb.Sequential(), fb.Shuffle(0)], ids=repr)
def test_streaming_stops_at_num_examples(kind, order):
    ds = fb.DataSet({"x": "abcde"}, "train", valid_idxs=kind([4, 2, 0, 1]))
    ds.num_examples = 2
    assert streamed(ds, order) == ["c", "e"]
    ds.num_examples = 5
    with pytest.raises(ValueError, match="num_examples is 5, but valid_idxs has"):
        streamed(ds, order)


@pytest.fixture
def frame():
    return pytest.importorskip("pandas").DataFrame({"a": [3, 1, 2], "b": [30, 10, 20]})


@pytest.mark.parametrize("mapping", [dict, UserDict, ChainMap, MappingProxyType])
def test_a_reordered_series_beside_a_column_of_positions_is_refused(frame, mapping):
    frame = frame.sort_values("a")
    for other in (frame.b.to_numpy(), list(frame.b), frame.b.reset_index(drop=True)):
        with pytest.raises(ValueError, match=r"column 'a' .* by label"):
            fb.DataSet(mapping({"b": other, "a": frame.a}), "train")


def test_the_columns_of_one_reordered_frame_are_read_by_label(frame):
    ds = fb.DataSet(dict(frame.sort_values("a").items()), "train", valid_idxs=[0, 1])
    for each in (ds, ds + ds.get_empty()):
        assert next(each.get_batches(2))[1].data == {"a": [3, 1], "b": [30, 10]}
    assert ds.collate()["b"].tolist() == [30, 10]


@pytest.mark.parametrize(
    "change", [lambda f: f[f.a < 3], lambda f: f.iloc[[0, 0]], lambda f: f[:2].set_index("b")]
)
def test_any_other_index_is_refused_also_when_it_comes_later(frame, change):
    ds = fb.DataSet({"n": [1, 2]}, "train")
    with pytest.raises(ValueError, match="reset_index"):
        ds.set_data({"a": change(frame).a, "n": [3, 4]})
    assert ds.data == {"n": [1, 2]}
    ds.data["a"] = change(frame).a
    for batches in (ds.get_batches(1), ds.get_multi_batches(1, 1)):
        with pytest.raises(ValueError, match="reset_index"):
            next(batches)


def test_an_index_that_counts_the_rows_does_not_warn(frame):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds = fb.DataSet({"a": frame.a, "b": frame.b.iloc[[0, 1, 2]]}, "train")
    assert ds.get_one(1) == {"a": 1, "b": 10}
