import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch import _core
from tests.reference import packing as reference

LARGEST = 2**63 - 1
METHODS = ["sequential", "best_fit", "optimal"]
every_method = pytest.mark.parametrize("method", METHODS)
row_limits = st.none() | st.integers(1, 5)
seeds = st.none() | st.integers(0, 9)


@st.composite
def problems(draw, most_rows=40):
    """`(lengths, max_tokens)`, with ties, zeros and oversize rows, at any scale."""
    max_tokens = draw(st.sampled_from([1, 7, 20, 100, 2**40, LARGEST]))
    any_length = st.integers(0, min(max_tokens + max_tokens // 8 + 1, LARGEST))
    awkward = st.integers(max_tokens // 5, max_tokens // 2 + 1)
    pool = draw(st.lists(any_length | awkward, min_size=1, max_size=12))
    return draw(st.lists(st.sampled_from(pool), max_size=most_rows)), max_tokens


def check_plan(plan, lengths, max_tokens, max_rows=None):
    """What holds for every method, in arrays so that it serves large plans too."""
    lengths = np.asarray(lengths, object if max_tokens > 2**50 else np.int64)
    assert np.array_equal(np.sort(np.r_[plan.indices, plan.dropped]), np.arange(len(lengths)))
    loads = np.add.reduceat(lengths[plan.indices], plan.offsets[:-1])
    assert np.array_equal(plan.costs, loads)
    assert np.array_equal(plan.widths, np.maximum(loads, max_tokens))
    assert ((loads <= max_tokens) | (plan.sizes == 1)).all()
    assert ((plan.sizes >= 1) & (plan.sizes <= (max_rows or LARGEST))).all()
    assert plan.packed
    assert plan.lower_bound <= len(plan)


@every_method
@given(problems(), row_limits, st.sampled_from(["drop", "alone"]), seeds)
def test_every_row_comes_once_within_the_limits(method, problem, max_rows, oversize, seed):
    lengths, max_tokens = problem
    plan = fb.pack(*problem, method=method, max_rows=max_rows, oversize=oversize, seed=seed)
    check_plan(plan, lengths, max_tokens, max_rows)
    too_long = [row for row, length in enumerate(lengths) if length > max_tokens]
    assert plan.dropped.tolist() == (too_long if oversize == "drop" else [])
    assert plan.shuffled == (seed is not None)


@given(problems(), row_limits, seeds)
def test_sequential_packs_in_the_order_of_permutation(problem, max_rows, seed):
    lengths, max_tokens = problem
    order = fb.permutation(len(lengths), seed, 2).tolist()
    options = {"method": "sequential", "max_rows": max_rows, "seed": seed, "epoch": 2}
    plan = fb.pack(*problem, oversize="alone", **options)
    assert plan.tolist() == reference.next_fit(lengths, order, max_tokens, max_rows)
    order = [row for row in order if lengths[row] <= max_tokens]
    plan = fb.pack(*problem, oversize="drop", **options)
    assert plan.tolist() == reference.next_fit(lengths, order, max_tokens, max_rows)


@given(problems(most_rows=120), seeds)
def test_best_fit_fills_packs_as_one_row_at_a_time_would(problem, seed):
    plan = fb.pack(*problem, oversize="alone", seed=seed)
    assert sorted(plan.costs.tolist()) == reference.best_fit(*problem)


@pytest.mark.parametrize("max_tokens", [150, 5000, 2**40])
def test_best_fit_matches_the_reference_with_many_open_packs(max_tokens):
    lengths = np.random.default_rng(0).integers(0, max_tokens * 3 // 4, 1500).tolist()
    plan = fb.pack(lengths, max_tokens)
    assert sorted(plan.costs.tolist()) == reference.best_fit(lengths, max_tokens)


@given(problems(most_rows=8), row_limits)
def test_the_lower_bound_is_never_above_the_true_least(problem, max_rows):
    least = reference.fewest_packs(*problem, max_rows)
    plans = [fb.pack(*problem, method=m, max_rows=max_rows, oversize="alone") for m in METHODS]
    assert plans[0].lower_bound <= plans[1].lower_bound <= plans[2].lower_bound <= least
    assert least <= len(plans[2]) <= len(plans[1])


@pytest.mark.parametrize(
    ("lengths", "max_rows", "least"),
    [
        ([5] * 7, None, 4),
        ([6] * 7, None, 7),
        ([4] * 9, None, 5),
        ([8, 8, 8, 3, 3], None, 4),
        ([1] * 9, 2, 5),
        ([0] * 3, None, 1),
    ],
    ids=["tokens", "over half", "over a third", "unusable room", "rows", "no tokens"],
)
def test_best_fit_proves_more_than_the_sum_of_tokens_does(lengths, max_rows, least):
    assert fb.pack(lengths, 10, max_rows=max_rows).lower_bound == least


@every_method
def test_long_rows_are_not_cut_silently(method):
    with pytest.raises(ValueError, match=r"row 0 has 7 tokens, more than max_tokens=5 \(1 row"):
        fb.pack([7, 2], 5, method=method)
    pieces, _ = fb.Ragged.from_lengths(np.arange(9), [7, 2]).split(5)
    plan = fb.pack(pieces.lengths, 5, method=method)
    assert sorted(pieces.take(plan.indices).values) == list(range(9))


@every_method
def test_the_oversize_error_names_the_first_row_not_the_shortest(method):
    with pytest.raises(ValueError, match=r"row 1 has 9 tokens.*\(3 rows do\)"):
        fb.pack([1, 9, 6, 7], 5, method=method, seed=1)


@every_method
@pytest.mark.parametrize("seed", [None, 5])
def test_the_plan_depends_on_neither_dtype_nor_threads(method, seed):
    lengths = np.random.default_rng(0).integers(0, 128, 300_000)
    expected = fb.pack(lengths, 300, method=method, seed=seed)
    check_plan(expected, lengths, 300)
    for threads, dtype in enumerate(["i1", "u1", ">i2", "u4", "u8"], 1):
        fb.set_num_threads(threads)
        strided = lengths.astype(dtype).repeat(2)[::2]
        strided.flags.writeable = False
        assert fb.pack(strided, 300, method=method, seed=seed) == expected


@pytest.mark.parametrize("method", ["best_fit", "optimal"])
def test_a_seed_shuffles_the_packs_and_who_shares_them(method):
    lengths = np.repeat([9, 1, 7, 3], 200)
    first, second = (fb.pack(lengths, 10, method=method, seed=0, epoch=epoch) for epoch in (0, 1))
    assert 150 < np.count_nonzero(np.diff(lengths[first.indices[::2]])) < 250
    assert len(set(map(tuple, first.tolist())) & set(map(tuple, second.tolist()))) < 10


@every_method
def test_empty_input_gives_an_empty_plan(method):
    plan = pickle.loads(pickle.dumps(fb.pack([], 8, method=method, seed=0)))
    assert (plan.tolist(), plan.widths.tolist(), plan.lower_bound) == ([], [], 0)


@every_method
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"lengths": None}, TypeError, "lengths must be a sequence"),
        ({"lengths": np.ones(2)}, TypeError, "lengths must hold integers"),
        ({"lengths": [True]}, TypeError, r"lengths\[0\] must be an integer"),
        ({"lengths": np.ones((2, 2, 2), int)}, ValueError, "lengths must be 1-D"),
        ({"lengths": [1, -2]}, ValueError, "row 1 has length -2"),
        ({"lengths": [1, -2], "seed": 3, "oversize": "alone"}, ValueError, "row 1 has length -2"),
        ({"lengths": np.array([2**63], np.uint64)}, ValueError, "row 0 has length 9223"),
        ({"max_tokens": 0}, ValueError, "max_tokens must be at least 1"),
        ({"max_tokens": 2**63}, ValueError, "max_tokens must be at most"),
        ({"max_tokens": 8.0}, TypeError, "max_tokens must be an integer"),
        ({"max_rows": 0}, ValueError, "max_rows must be at least 1"),
        ({"method": "first_fit"}, ValueError, "method must be one of"),
        ({"oversize": None}, TypeError, "oversize must be one of"),
        ({"epoch": -1}, ValueError, "epoch must be at least 0"),
    ],
)
def test_bad_arguments_are_refused_by_name(method, arguments, error, message):
    with pytest.raises(error, match=message):
        fb.pack(**{"lengths": [1, 5], "max_tokens": 8, "method": method, **arguments})


def test_the_kernels_count_rows_past_32_bits():
    lengths, counts = np.array([2**40, 3 * 2**40]), np.array([2**58, 2**57])
    capacity = (4 * 2**40, LARGEST)
    assert _core.best_fit(lengths, counts, capacity)[2].tolist() == [2**57, 2**55]
    assert _core.least_packs(lengths, counts, capacity) == 2**57 + 2**55


@pytest.mark.parametrize(
    ("method", "rows", "span", "expected"),
    [
        ("sequential", 1000, 512, "f5a6c7217d582d1e"),
        ("best_fit", 1000, 512, "59cb3f1315eec440"),
        ("best_fit", 400_000, 512, "7c8edea29b11e312"),
        ("best_fit", 1000, 2**40, "b5a812e7c480d656"),
    ],
)
def test_what_a_seed_gives_never_changes(method, rows, span, expected):
    lengths = reference.scattered_lengths(rows, span)
    assert reference.digest(fb.pack(lengths, span, method=method, seed=7, epoch=1)) == expected
