import itertools
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastbatch._core import place_in_groups, scatter
from fastbatch.tables import grouping

ROWS = st.lists(
    st.tuples(st.sampled_from("bac"), st.integers(-1, 1), st.integers(0, 3)), min_size=1
)


def in_two_chunks(values):
    array = pa.array(values)
    return pa.chunked_array([array[:2], array[2:]])


@given(ROWS, st.integers(0, 2), st.booleans(), st.sampled_from([3, 1 << 20]))
def test_groups_are_those_of_a_stable_sort(rows, key_count, has_times, piece_rows):
    *keys, times = zip(*rows)
    keys = {k: in_two_chunks(keys[k]) for k in range(key_count)}
    with mock.patch.object(grouping, "_PIECE_ROWS", piece_rows):
        groups = grouping.group_rows(keys, np.array(times) if has_times else None, len(rows))
        firsts = [grouping.first_values(key, groups).to_pylist() for key in keys.values()]

    def key_of(row):
        return rows[row][:key_count]

    order = sorted(range(len(rows)), key=lambda row: (key_of(row), has_times and times[row]))
    found = np.split(groups.arrange(np.arange(len(rows))), groups.offsets[1:-1])
    assert [g.tolist() for g in found] == [list(g) for _, g in itertools.groupby(order, key_of)]
    assert (groups.destinations is None) == (order == sorted(order))
    assert not keys or list(zip(*firsts)) == sorted(set(map(key_of, order)))
    assert not has_times or groups.times.tolist() == [times[row] for row in order]


@pytest.mark.parametrize("row_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "M8[s]", "c16"])
def test_the_kernels_match_numpy(dtype, row_dtype, threads):
    random = np.random.default_rng(0)
    count = (1 << 20) + 77 if dtype == "f4" else 200  # the first makes two tasks
    groups = random.integers(0, 9, count, np.uint8)
    order, destinations = np.argsort(groups, kind="stable"), groups.astype(row_dtype)
    offsets, is_reordered = place_in_groups(destinations, 10)
    assert is_reordered
    assert np.diff(offsets).tolist() == np.bincount(groups, minlength=10).tolist()
    table = random.integers(0, 200, (count, 3)).astype(dtype)
    target = np.empty_like(table)
    scatter(table.T, destinations, target)
    assert np.array_equal(target, table[order])
    scatter(table.T, None, target)
    assert np.array_equal(target, table)


@pytest.mark.parametrize("bad", [-1, 2])
def test_the_kernels_refuse_a_number_out_of_range(bad):
    with pytest.raises(IndexError, match="row 1"):
        place_in_groups(np.array([0, bad]), 2)
    with pytest.raises(IndexError, match="row 1"):
        scatter([np.zeros(2)], np.array([0, bad]), np.zeros((2, 1)))
    with pytest.raises(ValueError, match="for each row"):
        scatter([np.zeros(1)], np.array([0, 1]), np.zeros((2, 1)))
