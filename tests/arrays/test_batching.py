import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import order as reference

seeds = st.integers(0, 2**64 - 1)
sizes = st.integers(1, 12)


@given(st.lists(st.integers(-99, 99), max_size=50), sizes, st.booleans(), st.none() | seeds)
def test_group_cuts_the_permuted_rows(rows, size, drop_last, seed):
    order = [rows[i] for i in fb.permutation(len(rows), seed)]
    batches = [order[i : i + size] for i in range(0, len(order), size)]
    dropped = batches.pop() if drop_last and len(order) % size else []
    plan = fb.group(rows, size, drop_last=drop_last, seed=seed)
    assert (plan.tolist(), plan.dropped.tolist()) == (batches, dropped)


def test_group_takes_a_count_and_never_shares_its_input():
    assert fb.group(np.int32(3), 2**63 - 1).tolist() == [[0, 1, 2]]
    assert fb.group(0, 4).tolist() == []
    rows = np.arange(4)
    assert not np.shares_memory(fb.group(rows, 2).indices, rows)


def test_the_budget_bounds_the_padded_size_not_the_sum():
    assert fb.cluster([2, 2, 2, 9], max_tokens=18).tolist() == [[0, 1, 2], [3]]


@given(
    lengths=st.lists(st.integers(0, 4) | st.integers(0, 40), max_size=120),
    scale=st.sampled_from([1, 2**56]),
    batch_size=st.none() | sizes,
    budget=st.integers(1, 100),
    multiple_of=st.integers(1, 5),
    oversize=st.sampled_from(["drop", "alone"]),
    seed=st.none() | seeds,
)
@example([2] * 23 + [3] * 40, 1, None, 22, 4, "drop", None)
@example([9, 9], 1, None, 3, 1, "drop", 0)
def test_cluster_equals_the_reference(
    lengths, scale, batch_size, budget, multiple_of, oversize, seed
):
    lengths, budget = [length * scale for length in lengths], budget * scale
    key = None if seed is None else reference.subkey(seed, 0)
    order = reference.argsort(lengths, key=None if key is None else reference.subkey(key, 0))
    dropped = [row for row, n in enumerate(lengths) if n > budget and oversize == "drop"]
    order = [row for row in order if row not in dropped]
    batches = reference.greedy_batches(order, [lengths], batch_size, [budget], multiple_of)
    if key is not None:
        batches = reference.shuffled(batches, reference.subkey(key, 1))
    plan = fb.cluster(
        lengths,
        batch_size,
        max_tokens=budget,
        multiple_of=multiple_of,
        oversize=oversize,
        seed=seed,
    )
    assert (plan.tolist(), plan.dropped.tolist()) == (batches, dropped)
    assert plan.indices.dtype == plan.dropped.dtype == np.int64
    assert plan.costs.tolist() == [
        min(len(rows) * max(lengths[row] for row in rows), 2**63 - 1) for rows in batches
    ]


@given(st.lists(st.integers(0, 3), max_size=100), sizes, st.integers(1, 5))
def test_cluster_by_batch_size_equals_the_reference(lengths, batch_size, multiple_of):
    expected = reference.greedy_batches(
        reference.argsort(lengths), [], batch_size, None, multiple_of
    )
    assert fb.cluster(lengths, batch_size, multiple_of=multiple_of).tolist() == expected


pairs = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=60)


@given(pairs, st.tuples(st.integers(1, 60), st.integers(1, 60)), st.integers(1, 4))
def test_cluster_on_two_columns_equals_the_reference(rows, budgets, multiple_of):
    order = sorted(range(len(rows)), key=lambda i: (max(rows[i]), rows[i][0] - rows[i][1]))
    expected = reference.greedy_batches(order, list(zip(*rows)), None, budgets, multiple_of)
    for lengths in (rows, np.array(rows, "u1")):
        plan = fb.cluster(lengths, max_tokens=budgets, multiple_of=multiple_of, oversize="alone")
        assert plan.tolist() == expected


@given(pairs, st.booleans(), st.integers(1, 60), st.sampled_from([0, 0.1, 1]), seeds)
def test_every_row_comes_once_within_the_budget(rows, one_column, budget, jitter, seed):
    table = np.array(rows)[:, :1] if one_column else np.array(rows)
    plan = fb.cluster(table, max_tokens=budget, jitter=jitter, oversize="drop", seed=seed)
    assert sorted([*plan.indices, *plan.dropped]) == list(range(len(rows)))
    assert plan.dropped.tolist() == np.flatnonzero(table.max(axis=1) > budget).tolist()
    assert all(0 < len(batch) * max(1, table[batch].max()) <= budget for batch in plan)


@pytest.mark.parametrize("scale", [1, 2**52])
def test_jitter_mixes_rows_of_like_length_only(scale):
    lengths = np.arange(1, 2001) * scale
    order = fb.cluster(lengths, len(lengths), jitter=0.1, seed=0).indices
    longest_before = np.maximum.accumulate(lengths[order])
    assert 1.15 < np.max(longest_before / lengths[order]) <= 1.1 / 0.9

    def batches(epoch, jitter):
        plan = fb.cluster(lengths, 8, jitter=jitter, seed=0, epoch=epoch)
        return set(map(frozenset, plan.tolist()))

    assert batches(0, 0) == batches(1, 0)
    assert len(batches(0, 0.1) & batches(1, 0.1)) < 10


@pytest.mark.parametrize("options", [{}, {"jitter": 0.2}, {"multiple_of": 8}])
def test_a_plan_is_the_same_for_any_thread_count_and_dtype(options):
    lengths = np.minimum(np.random.default_rng(0).integers(0, 250, 400_000), 120)
    plans = []
    for count, dtype in [(1, "i8"), (2, "i1"), (5, ">u4")]:
        fb.set_num_threads(count)
        plans.append(fb.cluster(lengths.astype(dtype), max_tokens=4096, seed=1, **options))
    assert plans[0] == plans[1] == plans[2]
    assert np.array_equal(np.sort(plans[0].indices), np.arange(len(lengths)))


@pytest.mark.parametrize("most", [1, 512, 2**40])
def test_peak_memory_stays_under_two_and_a_half_plans(most):
    lengths = np.random.default_rng(0).integers(0, most, 1_000_000)
    tracemalloc.start()
    plan = fb.cluster(lengths, 64, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * (plan.indices.nbytes + plan.offsets.nbytes)


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_an_oversize_row_is_named_with_the_ways_out(jitter):
    message = r'row 1 has 9 tokens, more than max_tokens=5 \(2 rows do\); pass oversize="drop"'
    with pytest.raises(ValueError, match=message):
        fb.cluster([1, 9, 2, 6], max_tokens=5, jitter=jitter, seed=0)


@pytest.mark.parametrize("lengths", [[], np.empty(0), np.empty((0, 2), int)])
def test_no_rows_give_no_batches(lengths):
    assert fb.cluster(lengths, max_tokens=4).tolist() == []
    assert fb.cluster(lengths, 3, jitter=0.1, seed=0).tolist() == []


@pytest.mark.parametrize(
    ("lengths", "options", "error", "message"),
    [
        ([1], {}, ValueError, "batch_size, max_tokens or both"),
        ([1], {"batch_size": 0}, ValueError, "batch_size"),
        ([1], {"max_tokens": 0}, ValueError, "max_tokens"),
        ([1], {"max_tokens": 1.5}, TypeError, "max_tokens"),
        ([1], {"max_tokens": [4, 4]}, ValueError, "each of the 1 columns"),
        ([1], {"batch_size": 1, "multiple_of": 0}, ValueError, "multiple_of"),
        ([1], {"batch_size": 1, "jitter": 0.1}, ValueError, "needs a seed"),
        ([1], {"batch_size": 1, "jitter": float("nan"), "seed": 0}, ValueError, "jitter"),
        ([1], {"batch_size": 1, "oversize": "cut"}, ValueError, "oversize"),
        ([[1, 2], [3]], {"batch_size": 1}, ValueError, "row 1 does not"),
        ([[1, 2], [3, -1]], {"batch_size": 1}, ValueError, "row 1 has length -1"),
        ([[1, 2], [3, 9]], {"max_tokens": 5}, ValueError, r"row 1 has \[3, 9\] tokens"),
    ],
)
def test_bad_arguments_are_refused_by_name(lengths, options, error, message):
    with pytest.raises(error, match=message):
        fb.cluster(lengths, **options)


@pytest.mark.parametrize("seed", [None, 0])
def test_no_rows_give_no_batches_under_a_budget_for_each_column(seed):
    assert fb.cluster([], max_tokens=(8, 4), seed=seed).tolist() == []


@given(
    st.lists(st.integers(1, 40), max_size=40), st.integers(1, 90), sizes, st.sampled_from([0, 0.3])
)
def test_a_width_multiple_bounds_the_padded_array(lengths, budget, multiple, jitter):
    plan = fb.cluster(
        lengths, max_tokens=budget, width_multiple=multiple, oversize="drop", jitter=jitter, seed=1
    )
    widths = [-(-length // multiple) * multiple for length in lengths]
    assert plan.dropped.tolist() == [row for row, width in enumerate(widths) if width > budget]
    assert sorted([*plan.indices, *plan.dropped]) == list(range(len(lengths)))
    assert all(len(batch) * max(widths[row] for row in batch) <= budget for batch in plan)


def test_a_width_multiple_fills_batches_and_names_a_row_that_it_makes_too_long():
    plan = fb.cluster([3, 5, 3, 4, 7], max_tokens=16, width_multiple=4)
    assert plan.tolist() == [[0, 2, 3], [1, 4]]
    assert len(fb.cluster([(1, 5)] * 3, max_tokens=16, width_multiple=(4, 1))) == 1
    pairs = fb.cluster([(1, 5), (1, 5), (1, 5)], max_tokens=16, width_multiple=4)
    assert pairs.tolist() == [[0, 1], [2]]
    with pytest.raises(ValueError, match=r"row 1 has 9 tokens, .*max_tokens=10 .*multiple of 4"):
        fb.cluster([8, 9], max_tokens=10, width_multiple=4)
