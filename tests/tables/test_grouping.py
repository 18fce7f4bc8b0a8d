import itertools

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fastbatch.tables.grouping import group_rows

ROWS = st.lists(
    st.tuples(st.sampled_from("bac"), st.integers(-1, 1), st.integers(0, 3)), min_size=1
)


@given(ROWS, st.integers(0, 2), st.booleans())
def test_groups_are_those_of_a_stable_sort(rows, key_count, has_times):
    *keys, times = zip(*rows)
    keys = {k: pa.chunked_array([keys[k]]) for k in range(key_count)}
    groups = group_rows(keys, np.array(times) if has_times else None, len(rows))

    def key_of(row):
        return rows[row][:key_count]

    order = sorted(range(len(rows)), key=lambda row: (key_of(row), has_times and times[row]))
    found = [groups.stored_rows(np.arange(a, b)) for a, b in itertools.pairwise(groups.offsets)]
    assert [g.tolist() for g in found] == [list(g) for _, g in itertools.groupby(order, key_of)]
    assert (groups.order is None) == (order == sorted(order))
