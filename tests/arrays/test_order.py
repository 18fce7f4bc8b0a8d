import collections
import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import sort_by_length
from tests.reference import order as reference

seeds = st.integers(0, 2**64 - 1)
INTEGER_DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4", ">u8"]


def is_permutation(values, n):
    return len(values) == n and np.array_equal(np.sort(values), np.arange(n))


def assert_even(counts, cells):
    """A chi-squared test at five standard deviations, either way."""
    counts = np.array([*counts, *[0] * (cells - len(counts))])
    chi2 = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi2 - (cells - 1)) < 5 * math.sqrt(2 * (cells - 1)) + 5


@given(st.integers(0, 300), seeds, seeds)
def test_permutation_equals_the_reference(n, seed, epoch):
    expected = reference.shuffled(range(n), reference.subkey(seed, epoch))
    assert fb.permutation(n, seed, epoch).tolist() == expected


@pytest.mark.parametrize("n", [2**17, 2**17 + 1, 300_001])
def test_a_long_permutation_equals_the_reference_on_any_thread_count(n):
    expected = reference.shuffled(range(n), reference.subkey(5, 1))
    for count in (1, 2, 7):
        fb.set_num_threads(count)
        assert fb.permutation(n, 5, 1).tolist() == expected


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_every_order_of_a_few_rows_is_as_likely(n):
    for make in (
        lambda seed: fb.permutation(n, seed),
        lambda seed: fb.permutation(n, 0, epoch=seed),
        lambda seed: fb.LazyPermutation(n, seed)[:],
        lambda seed: fb.argsort([3] * n, seed=seed),
    ):
        counts = collections.Counter(make(seed).tobytes() for seed in range(6000))
        assert_even(counts.values(), math.factorial(n))


@pytest.mark.parametrize(
    "make", [fb.permutation, lambda n, seed: fb.LazyPermutation(n, seed)[:]], ids=["whole", "lazy"]
)
def test_a_long_order_tells_nothing_of_position_or_neighbours(make):
    n = 2**20
    order = make(n, 3)
    for a, b in [(order, np.arange(n)), (order[1:], order[:-1]), (order[1024:], order[:-1024])]:
        assert_even(np.bincount((a >> 14) * 64 + (b >> 14)), 4096)
        assert_even(np.bincount(a % 64 * 64 + b % 64), 4096)


def test_seed_and_epoch_are_mixed_not_added():
    orders = {fb.permutation(30, *pair).tobytes() for pair in itertools.product(range(9), repeat=2)}
    assert len(orders) == 81


def test_no_seed_means_no_shuffling():
    assert fb.permutation(4, None).tolist() == list(fb.LazyPermutation(4, None)) == [0, 1, 2, 3]


lengths_of_any_range = st.sampled_from([1, 9, 600, 70_000, 2**40, 2**63 - 1]).flatmap(
    lambda most: st.lists(st.integers(0, most), min_size=1, max_size=40).flatmap(
        lambda pool: st.lists(st.sampled_from(pool), max_size=150)
    )
)


@given(lengths_of_any_range, st.booleans(), st.none() | seeds)
def test_argsort_equals_the_reference(lengths, descending, seed):
    key = None if seed is None else reference.subkey(seed, 0)
    order = fb.argsort(lengths, descending=descending, seed=seed)
    assert order.dtype == np.int64
    assert order.tolist() == reference.argsort(lengths, descending, key)


@pytest.mark.parametrize("most", [1, 513, 5000, 65_536, 65_537, 2**40, 2**63 - 1])
@pytest.mark.parametrize("n", [49, 1000, 200_000])
def test_argsort_equals_numpy_for_any_range(n, most, threads):
    lengths = np.random.default_rng(0).integers(0, most, n)
    lengths[::3] = lengths[0]
    assert np.array_equal(fb.argsort(lengths), np.argsort(lengths, kind="stable"))
    assert np.array_equal(fb.argsort(lengths, descending=True), np.argsort(-lengths, kind="stable"))


SKEWED = {
    "heavy tail": lambda rng, n: rng.lognormal(12, 3, n).astype(np.int64),
    "bits of floats": lambda rng, n: rng.random(n).round(3).view(np.int64),
    "low bits decide": lambda rng, n: rng.integers(0, 2, n) << 62 | rng.integers(0, 900, n),
    "every scale": lambda rng, n: rng.integers(0, 2**63, n) >> rng.integers(0, 63, n),
    "two values": lambda rng, n: rng.integers(0, 2, n) << 30,
}


@pytest.mark.parametrize("kind", SKEWED)
@pytest.mark.parametrize("n", [65, 3000, 2**16, 200_000])
def test_wide_lengths_sort_as_numpy_however_they_crowd(n, kind, threads):
    lengths = SKEWED[kind](np.random.default_rng(n), n)
    order, rows = lengths.argsort(kind="stable"), sort_by_length(lengths, None)
    assert np.array_equal(rows.order, order)
    assert np.array_equal(np.repeat(rows.lengths, rows.counts()), lengths[order])
    assert np.array_equal(fb.argsort(lengths, descending=True), (-lengths).argsort(kind="stable"))


@pytest.mark.parametrize("rare", [7, 60_000, 2**62])
def test_a_long_run_of_ties_and_a_rare_outlier_sort_as_the_reference(rare):
    lengths = np.full(150_000, 3)
    lengths[1::100], lengths[77_777] = 1, rare
    expected = reference.argsort(lengths.tolist(), key=reference.subkey(1, 0))
    for count in (1, 4):
        fb.set_num_threads(count)
        assert fb.argsort(lengths, seed=1).tolist() == expected


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_argsort_reads_any_integer_dtype_and_layout(dtype):
    most = min(np.iinfo(np.dtype(dtype).newbyteorder("=")).max, 2**62)
    for limit in (100, most):
        lengths = np.random.default_rng(1).integers(0, limit, 3000, endpoint=True)
        expected = fb.argsort(lengths, seed=2)
        typed = lengths.astype(dtype)
        unaligned_and_read_only = np.frombuffer(b"\0" + typed.tobytes(), dtype, offset=1)
        for view in (typed, np.repeat(typed, 2)[::2], unaligned_and_read_only):
            assert np.array_equal(fb.argsort(view, seed=2), expected)


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        ([1, -2], ValueError, "row 1 has length -2"),
        (np.r_[np.ones(99_999, int), -1], ValueError, "row 99999 has length -1"),
        (np.array([1, 2**63], "u8"), ValueError, "row 1 has length 9223372036854775808"),
        ([1, 2**70], ValueError, r"lengths\[1\] must be at most"),
        ([1, 2.0], TypeError, r"lengths\[1\] must be an integer, not float"),
        ([1, True], TypeError, "not bool"),
        (np.array([1.0]), TypeError, "lengths must hold integers, not float64"),
        (np.array([True]), TypeError, "not bool"),
        (np.ones((2, 2), int), ValueError, "1-D"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        ("12", TypeError, "not str"),
        (None, TypeError, "not NoneType"),
        ({1, 2}, TypeError, "not set"),
        (collections.UserDict({0: 5, 1: 3}), TypeError, "not UserDict"),
        (range(10**30), ValueError, "lengths"),
    ],
)
def test_bad_lengths_are_refused_by_name(lengths, error, message):
    with pytest.raises(error, match=message):
        fb.argsort(lengths)


@pytest.mark.parametrize("make", [fb.permutation, fb.LazyPermutation])
@pytest.mark.parametrize(
    ("arguments", "error", "name"),
    [
        ((-1, 0), ValueError, "n"),
        ((2**63, 0), ValueError, "n"),
        ((2.0, 0), TypeError, "n"),
        ((2, -1), ValueError, "seed"),
        ((2, 2**64), ValueError, "seed"),
        ((2, True), TypeError, "seed"),
        ((2, None, -1), ValueError, "epoch"),
    ],
)
def test_bad_counts_and_seeds_are_refused_by_name(make, arguments, error, name):
    with pytest.raises(error, match=f"^{name} must"):
        make(*arguments)


@pytest.mark.parametrize("k", range(1, 22))
def test_a_lazy_permutation_is_one_around_every_power_of_two(k):
    for n in (2**k - 1, 2**k, 2**k + 1):
        assert is_permutation(fb.LazyPermutation(n, k)[:], n)


@pytest.mark.parametrize("k", range(1, 64))
def test_a_lazy_permutation_equals_the_reference_around_every_power_of_two(k, simd):
    for n in {2**k - 1, min(2**k + 1, 2**63 - 1)}:
        positions = [0, n - 1, n // 2, n // 3]
        expected = [reference.lazy_value(n, reference.subkey(k, 2), p) for p in positions]
        assert fb.LazyPermutation(n, k, 2).take(positions * 20).tolist() == expected * 20


@pytest.mark.parametrize("n", [1025, 1500, 4097])
def test_the_smallest_feistel_networks_are_even(n):
    values = np.array([fb.LazyPermutation(n, s).take([0, 1, 64, -1]) for s in range(20_000)])
    for column in range(4):
        assert_even(np.bincount(values[:, column]), n)
    for column in range(1, 4):
        assert_even(np.bincount((values[:, column] - values[:, 0]) % n)[1:], n - 1)


def test_a_lazy_permutation_reads_like_a_sequence():
    order = fb.LazyPermutation(5000, 1)
    values = list(order)
    assert is_permutation(values, 5000)
    assert (order[-1], order[7]) == (values[-1], values[7])
    assert order[9:2:-3].tolist() == values[9:2:-3]
    assert order[9:2].tolist() == []
    assert list(pickle.loads(pickle.dumps(order))) == values
    for bad in (5000, -5001):
        with pytest.raises(IndexError, match=str(bad)):
            order[bad]
        with pytest.raises(IndexError, match=str(bad)):
            order.take([0, bad])
