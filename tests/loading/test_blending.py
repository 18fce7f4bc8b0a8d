import hashlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import blend as reference

weight = st.integers(0, 9) | st.floats(1e-4, 1e3)
weights_of_few_or_many = (
    st.lists(weight, min_size=1, max_size=6) | st.lists(weight, min_size=40, max_size=60)
).filter(any)


@given(weights_of_few_or_many, st.integers(0, 150))
def test_the_sources_are_the_references(weights, n):
    assert fb.blend([3] * len(weights), weights, n)[0].tolist() == reference.sources(weights, n)


@given(weights_of_few_or_many)
def test_every_prefix_is_within_one_draw_of_the_weights(weights):
    sources, _ = fb.blend([3] * len(weights), weights, 2000)
    counts = np.cumsum(sources[:, None] == np.arange(len(weights)), axis=0)
    shares = np.outer(np.arange(1, 2001), np.divide(weights, sum(weights)))
    assert np.abs(counts - shares).max() < 1 - 0.99 / (2 * len(weights))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.none() | st.integers(0, 99))
def test_a_row_repeats_only_after_all_of_its_source_came(sizes, seed):
    sources, rows = fb.blend(sizes, range(1, len(sizes) + 1), 200, seed=seed)
    for source, size in enumerate(sizes):
        own = rows[sources == source].tolist()
        if seed is None:
            assert own == [turn % size for turn in range(len(own))]
        for cycle in (own[start : start + size] for start in range(0, len(own), size)):
            assert len(set(cycle) & set(range(size))) == len(cycle)


def test_long_blends_keep_the_shares_and_the_cycles(simd):
    sources, rows = fb.blend([700_001, 5], [9, 1], 1_600_000, seed=0)
    assert (sources.reshape(-1, 10).sum(axis=1) == 1).all()
    assert (np.bincount(rows[sources == 0][: 2 * 700_001]) == 2).all()


def test_each_source_cycle_and_epoch_has_its_own_order():
    def orders(epoch):
        rows = fb.blend([20, 20], [1, 1], 80, seed=0, epoch=epoch)[1]
        return set(map(tuple, rows.reshape(2, 20, 2).transpose(0, 2, 1).reshape(4, 20)))

    assert len(orders(0) | orders(1)) == 8


def test_more_draws_extend_the_same_sequence():
    short, long = (np.stack(fb.blend([7, 2000], [1, 3], n, seed=1)) for n in (100, 5000))
    assert (short == long[:, :100]).all()


@given(weights_of_few_or_many, st.integers(0, 30_000), st.none() | st.integers(0, 9))
def test_a_start_gives_the_same_draws_as_passing_it(weights, start, seed):
    sizes = [7] * len(weights)
    whole = np.stack(fb.blend(sizes, weights, start + 50, seed=seed))
    assert np.array_equal(fb.blend(sizes, weights, 50, seed=seed, start=start), whole[:, start:])


@pytest.mark.parametrize("count", [1, 2, 3, 5, 32, 33])
def test_long_blends_are_the_references_from_any_start(count, simd):
    # Whole numbers, so that many sources fall due at the same moment.
    weights = np.random.default_rng(count).integers(1, 4, count).tolist()
    expected = reference.sources(weights, 9000)
    for start in (0, 1, 777):
        sources, rows = fb.blend([9000] * count, weights, 9000 - start, start=start)
        assert sources.tolist() == expected[start:]
        assert rows[-1] == expected.count(sources[-1]) - 1


def test_a_start_near_the_limit_is_found_at_once():
    weights, start = [0.5, 0.3, 0.1999, 0.0001], 2**36 - 50_000
    sources, rows = fb.blend([2**40] * 4, weights, 50_000, start=start)
    shares = np.take(weights, sources) * np.arange(start + 1, 2**36 + 1)
    assert np.abs(rows + 1 - shares).max() < 1
    assert np.array_equal(fb.blend([2**40] * 4, weights, 9, start=2**36 - 9)[1], rows[-9:])
    for bad in (-1, 2**36 - 8):
        with pytest.raises(ValueError, match="start must"):
            fb.blend([1], [1], 9, start=bad)


def test_a_seeded_blend_is_the_same_in_every_release(simd):
    draws = np.stack(fb.blend([5, 3000, 10**12], [0.2, 0.7, 0.1], 10_000, seed=1, epoch=2))
    assert hashlib.sha256(draws.tobytes()).hexdigest()[:16] == "c0e711e776a8dd4a"


def test_extreme_sizes_and_weights_work():
    weights = [1e308, 1e308, 5e-324, 0]
    sources, rows = fb.blend([2**63 - 1, 1, 1, 0], weights, 100, seed=0)
    assert sources.tolist() == [0, 1] * 50 and len(set(rows[::2])) == 50 and rows.min() == 0
    assert fb.blend([1, 1], [Fraction(1, 3), np.float32(0)], 2)[0].tolist() == [0, 0]


def test_no_draws_give_empty_arrays():
    assert [(len(array), array.dtype) for array in fb.blend([], [], 0)] == [(0, np.int64)] * 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 2], [1], 3), ValueError, "one entry for each source"),
        (([1, -2], [1, 0], 3), ValueError, r"sizes\[1\]"),
        (([1, 0], [1, 1], 3), ValueError, "source 1 has no rows"),
        (([1.0], [1], 3), TypeError, "sizes"),
        (([1], [0], 3), ValueError, "no source has a weight"),
        (([], [], 3), ValueError, "no source has a weight"),
        (([1], [-1], 3), ValueError, r"weights\[0\]"),
        (([1], [float("nan")], 3), ValueError, r"weights\[0\]"),
        (([1], [10**400], 3), ValueError, r"weights\[0\]"),
        (([1], ["1"], 3), TypeError, r"weights\[0\]"),
        (([1], np.array([True]), 3), TypeError, r"weights\[0\]"),
        (([1], None, 3), TypeError, "weights"),
        (([1], [1], -1), ValueError, "n must"),
        (([1], [1], 2**62), ValueError, "n must"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        fb.blend(*arguments)
