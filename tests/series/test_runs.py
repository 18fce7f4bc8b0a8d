from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.series.runs import Runs, good_runs, intersection, unbroken_runs, union


@st.composite
def sets_of_runs(draw):
    """Runs of three series, in order. Some touch."""
    found = []
    for series in range(3):
        edges = sorted(draw(st.sets(st.integers(-5, 12))))
        found += [(series, a, b) for a, b in pairwise(edges) if draw(st.booleans())]
    return found


def as_runs(listed):
    return Runs(*np.array(listed, np.int64).reshape(-1, 3).T.copy())


def listed(runs):
    return list(zip(*(array.tolist() for array in runs)))


@given(sets_of_runs(), sets_of_runs())
def test_an_intersection_has_what_each_pair_of_runs_shares(first, second):
    pairs = [(s, max(a, c), min(b, d)) for s, a, b in first for t, c, d in second if s == t]
    expected = [(s, start, stop) for s, start, stop in pairs if start < stop]
    assert listed(intersection(as_runs(first), as_runs(second))) == expected


@given(sets_of_runs(), sets_of_runs(), st.sampled_from([0, 2**62]))
def test_a_union_has_each_position_in_the_fewest_runs(first, second, shift):
    held = {(s, t + shift) for s, start, stop in first + second for t in range(start, stop)}
    starts = sorted((s, t) for s, t in held if (s, t - 1) not in held)
    stops = sorted((s, t + 1) for s, t in held if (s, t + 1) not in held)
    expected = [(*start, stop) for start, (_, stop) in zip(starts, stops)]
    assert listed(union(as_runs(first).shifted(shift), as_runs(second).shifted(shift))) == expected


FLAGS = st.lists(st.lists(st.booleans(), max_size=40), min_size=1, max_size=3)


@given(FLAGS, st.sampled_from(["?", "f2", "f4", "f8"]), st.sampled_from([1, 2]))
def test_good_runs_hold_each_step_that_is_true_or_not_nan(series, dtype, stride):
    rows = [np.repeat(np.array(flags, bool), stride) for flags in series]
    rows = [(row if dtype == "?" else np.where(row, 0, np.nan).astype(dtype)) for row in rows]
    expected = []
    for s, flags in enumerate(series):
        edges = np.flatnonzero(np.diff([0, *flags, 0])).tolist()
        expected += [(s, start, stop) for start, stop in zip(edges[::2], edges[1::2])]
    assert listed(good_runs(fb.Ragged.from_rows([row[::stride] for row in rows]))) == expected


@given(FLAGS, st.sampled_from(["i4", "i8", "M8[s]", "f4", "f8"]))
def test_unbroken_runs_end_at_each_gap(gaps, dtype):
    times = [np.cumsum(np.array(flags, int) + 2).astype(dtype) for flags in gaps]
    expected = []
    for s, flags in enumerate(gaps):
        edges = [t for t, is_gap in enumerate(flags) if is_gap or not t] + [len(flags)]
        expected += [(s, start, stop) for start, stop in pairwise(edges)]
    step = 2.0 if dtype[0] == "f" else 2
    assert listed(unbroken_runs(fb.Ragged.from_rows(times), step)) == expected


@pytest.mark.parametrize("at", [2**22 - 1, 2**22, 2**22 + 1])
def test_a_scan_misses_nothing_where_it_pauses(at):
    times, flags = np.arange(2**22 + 3, dtype="i4"), np.ones(2**22 + 3, bool)
    times[at:] += 1
    flags[at] = False
    rows = fb.Ragged.from_rows([times])
    assert listed(unbroken_runs(rows, 1)) == [(0, 0, at), (0, at, len(times))]
    assert listed(good_runs(fb.Ragged.from_rows([flags]))) == [(0, 0, at), (0, at + 1, len(times))]
    times[at] = times[at - 1]
    with pytest.raises(ValueError, match=f"step {at} of series 0"):
        unbroken_runs(fb.Ragged.from_rows([times]), 1)
