import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import windows as reference


def places(w):
    return [w.locate(i) for i in range(len(w))]


@given(
    st.lists(st.integers(0, 60), max_size=4),
    st.fixed_dictionaries(dict.fromkeys(["size", "stride", "lead", "horizon"], st.integers(1, 3))),
    st.sampled_from([(1,), (0.5, 0.5), (0.25, 0.5, 0.25), [20], [15.5, 40]]),
)
def test_each_part_has_the_windows_that_lie_wholly_in_it(lengths, options, cuts):
    lengths = [*lengths, 80]
    times = [np.arange(length) + number for number, length in enumerate(lengths)]
    valid = [np.arange(length) % 29 != 28 for length in lengths]
    w = fb.Windows(times, targets=times, valid=valid, times=times, **options)
    if isinstance(cuts, list):
        parts, edges = w.split(at=cuts), [np.searchsorted(row, [0, *cuts, 999]) for row in times]
    else:
        parts, edges = w.split(*cuts), [np.floor(np.cumsum([0, *cuts]) * n + 0.5) for n in lengths]
    everything = reference.windows(lengths, valid=valid, **options)
    assert [places(part) for part in parts] == [
        [(s, x[0]) for s, x, y in everything if edges[s][p] <= x[0] and y[-1] < edges[s][p + 1]]
        for p in range(len(edges[0]) - 1)
    ]


@pytest.mark.parametrize("seed", [None, 1])
def test_whole_series_are_dealt_out(seed):
    w = fb.Windows([np.arange(4)] * 5 + [np.arange(1)] * 7 + [np.arange(3)] * 5, 2)
    parts = w.split(0.7, 0.2, 0.1, by="series", seed=seed)
    series = [sorted({s for s, _ in places(part)}) for part in parts]
    dealt = np.array([*range(5), *range(12, 17)])[fb.permutation(10, seed)]
    assert series == [sorted(numbers) for numbers in np.split(dealt, [7, 9])]
    assert sorted(place for part in parts for place in places(part)) == places(w)
    assert repr(parts[1]).endswith("from 2 series)")


def test_a_part_splits_its_own_steps():
    late = fb.Windows(np.arange(16), 4, times=np.arange(16)).split(0.5, 0.5)[1]
    for parts in (late.split(0.5, 0.5), late.split(at=12)):
        assert [places(part) for part in parts] == [[(0, 8)], [(0, 12)]]
    with pytest.raises(ValueError, match="part 0 would have no window"):
        late.split(at=6)


@pytest.mark.parametrize(
    ("fractions", "options", "error", "message"),
    [
        ((0.9, 0.1), {}, ValueError, "part 1 .* 3 steps are needed, and the longest series has 1"),
        ((0.5, 0.5), {"by": "series"}, ValueError, "only 1 series"),
        ((), {"at": 10**30}, ValueError, "part 1 would have no window"),
        ((), {"at": -(10**30)}, ValueError, "part 0 would have no window"),
        ((0.8,), {}, ValueError, "sum to 1"),
        ((1.5, -0.5), {}, ValueError, "above 0"),
        ((10**400,), {}, ValueError, "at most 1"),
        ((float("nan"), 1), {}, ValueError, "above 0"),
        (([0.5, 0.5],), {}, TypeError, "must be numbers"),
        ((), {}, ValueError, "either fractions"),
        ((0.5, 0.5), {"at": 5}, ValueError, "either fractions"),
        ((), {"at": 5, "by": "series"}, ValueError, "either fractions"),
        ((), {"at": [6, 3]}, ValueError, "rising"),
        ((), {"at": []}, ValueError, "rising"),
        ((), {"at": "5"}, TypeError, "at must be a number"),
        ((0.5, 0.5), {"by": "row"}, ValueError, "by must be one of"),
        ((0.5, 0.5), {"seed": 0}, ValueError, "seed"),
    ],
)
def test_a_bad_split_says_why(fractions, options, error, message):
    with pytest.raises(error, match=message):
        fb.Windows(np.arange(10), 3, times=np.arange(10)).split(*fractions, **options)


def test_cutting_at_a_time_needs_times():
    with pytest.raises(ValueError, match="needs windows with times"):
        fb.Windows(np.arange(10), 3).split(at=5)
