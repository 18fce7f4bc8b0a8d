import hashlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import assign_to_cheapest
from tests.reference import balance as reference

LENGTHS = np.minimum(np.arange(4000) ** 2 % 1_000_003 * 2_654_435 % 997, 900) ** 2 // 810 + 1
PAIRS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=30)
PARTS = st.integers(1, 5) | st.integers(16, 17)  # over 16 are kept in a heap


def sums(plan, values):
    return [sum(values[row] for row in batch) for batch in plan.tolist()]


@settings(max_examples=200)
@given(PAIRS, st.integers(1, 30), st.integers(1, 9), PARTS, st.integers(0, 3))
def test_each_row_goes_to_the_cheapest_part_with_room(rows, max_tokens, max_rows, parts, more):
    costs, lengths = np.array(rows, np.int64).reshape(-1, 2).T.copy()
    assigned = assign_to_cheapest(costs.astype(float), lengths, (max_tokens, max_rows), parts, more)
    expected = reference.assign_to_cheapest(costs, lengths, max_tokens, max_rows, parts, more)
    assert (assigned and (assigned[0].tolist(), assigned[1])) == expected


@settings(max_examples=200)
@given(PAIRS, st.integers(1, 5), st.none() | st.integers(12, 60), st.booleans())
def test_a_split_has_every_row_once_within_its_limits(rows, parts, max_tokens, equal_rows):
    rows = rows[: len(rows) - len(rows) % parts] if equal_rows else rows
    costs, lengths = [cost for cost, _ in rows], [length for _, length in rows]
    options = {"lengths": lengths, "max_tokens": max_tokens, "equal_rows": equal_rows}
    try:
        plan = fb.balance(costs, parts, **options)
    except ValueError:
        most = len(rows) // parts if equal_rows and rows else None
        assert len(rows) < parts or len(fb.pack(lengths, max_tokens, max_rows=most)) > parts
        return
    assert (len(plan), sorted(plan.indices)) == (parts, list(range(len(rows))))
    assert plan.sizes.min() >= (len(rows) // parts if equal_rows else 1)
    assert max(sums(plan, lengths)) <= (max_tokens or sum(lengths))
    assert plan.costs.tolist() == sums(plan, costs)
    assert plan.restore([costs[row] for row in plan.indices]) == costs


@given(st.lists(st.integers(0, 1000), min_size=4, max_size=24), st.integers(2, 4), st.booleans())
def test_no_move_or_swap_makes_the_costliest_part_cheaper(costs, parts, equal_rows):
    costs = costs[: len(costs) - len(costs) % parts]
    plan = fb.balance(costs, parts, equal_rows=equal_rows)
    batches = [[costs[row] for row in batch] for batch in plan.tolist()]
    costliest = max(batches, key=sum)
    for other, given_away in itertools.product(batches, costliest):
        for taken in other if equal_rows else [*other, 0]:
            assert not 0 < given_away - taken < sum(costliest) - sum(other)


def test_a_tight_budget_falls_back_on_packing():
    plan = fb.balance([3, 3, 2, 2, 2], 2, max_tokens=6)
    assert sorted(plan.tolist()) == [[0, 1], [2, 3, 4]]


def test_costs_may_be_small_fractions():
    plan = fb.balance([0.008, 0.007, 0.006, 0.005, 0.004, -0.0], 2)
    assert sorted(sorted(set(batch) - {5}) for batch in plan.tolist()) == [[0, 1], [2, 3, 4]]
    costs = fb.group(2, 1).with_costs([0.003, 0.004]).costs
    assert costs[1] / costs[0] == pytest.approx(4 / 3, 1e-4)


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        ([1], {}, "1 rows cannot be split into parts=2"),
        ([1, 2, 3], {"equal_rows": True}, "equal batches"),
        ([1, -2], {}, "row 1 has -2"),
        ([1, np.nan], {}, "row 1 has nan"),
        ([1.5, 2], {"max_tokens": 4}, "needs lengths"),
        ([1, 2], {"lengths": [1]}, "2 costs, but 1 lengths"),
        ([1, 2], {"lengths": [1, 9], "max_tokens": 4}, "row 1 has 9 tokens"),
        ([3, 3, 3], {"max_tokens": 4}, "no split of 9 tokens"),
        ([2**62] * 4, {}, r"passes 2\*\*63"),
    ],
)
def test_what_cannot_be_split_is_named(costs, options, message):
    with pytest.raises(ValueError, match=message):
        fb.balance(costs, 2, **options)


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 14), max_size=60),
    st.integers(1, 6),
    st.fixed_dictionaries(
        {
            "quadratic": st.sampled_from([None, 0.5, 4]),
            "max_rows": st.none() | st.integers(1, 5),
            "oversize": st.sampled_from(["drop", "alone"]),
            "seed": st.none() | st.integers(0, 99),
        }
    ),
)
def test_packs_for_ranks_have_every_row_once_in_whole_steps(lengths, ranks, options):
    plan = fb.pack(lengths, 12, ranks=ranks, **options)
    assert sorted([*plan.indices, *plan.dropped]) == list(range(len(lengths)))
    assert len(plan) % ranks == 0 or len(plan) == len(plan.indices)
    assert all(1 <= size <= (options["max_rows"] or size) for size in plan.sizes)
    assert all(tokens <= 12 or size == 1 for tokens, size in zip(sums(plan, lengths), plan.sizes))
    assert plan.widths.tolist() == [max(tokens, 12) for tokens in sums(plan, lengths)]
    assert plan.packed and plan.lower_bound <= len(plan)


def slowest_over_mean(plan, ranks=8):
    costs = LENGTHS + LENGTHS**2 / 256
    steps = np.array([sums(plan.shard(rank, ranks), costs) for rank in range(ranks)])
    return steps.max(axis=0).sum() / steps.mean(axis=0).sum()


@pytest.mark.parametrize("seed", [None, 0])
def test_attention_costs_and_then_ranks_each_cut_the_waiting(seed):
    plain, costed, ranked = (
        fb.pack(LENGTHS, 8192, seed=seed, **options)
        for options in ({}, {"quadratic": 256}, {"quadratic": 256, "ranks": 8})
    )
    assert sorted(costed.tolist()) == sorted(plain.tolist())
    assert slowest_over_mean(ranked) < 1.001 < slowest_over_mean(costed) <= slowest_over_mean(plain)
    assert len(ranked) < len(plain) + 8


def test_a_seed_gives_the_released_packs():
    plan = fb.pack(LENGTHS, 2048, quadratic=256, ranks=8, seed=3, epoch=1)
    assert hashlib.sha256(repr(plan.tolist()).encode()).hexdigest()[:16] == "b38bae8acbbdcc0d"
    assert plan != fb.pack(LENGTHS, 2048, quadratic=256, ranks=8, seed=3, epoch=2)


def test_sequential_packs_keep_their_order():
    plain = fb.pack(LENGTHS, 2048, method="sequential")
    assert fb.pack(LENGTHS, 2048, method="sequential", quadratic=256) == plain
    with pytest.raises(ValueError, match='not method="sequential"'):
        fb.pack(LENGTHS, 2048, method="sequential", ranks=2)


def test_any_plan_can_be_sharded_by_costs_of_ones_own():
    costs = np.arange(64) % 2 * 100 + 1
    plain = fb.group(64, 1, seed=0)
    plan = plain.with_costs(costs)
    assert (plan, plain.costs, plan.costs.tolist()) == (plain, None, costs[plan.indices].tolist())
    assert sums(plan.shard(0, 2), costs) == sums(plan.shard(1, 2), costs)
    for short in (costs[:9], costs[:9] / 3):
        with pytest.raises(IndexError, match="but there are 9"):
            plain.with_costs(short)


@pytest.mark.parametrize("costs", [[1, 2], [1.5, 2.5]])
def test_too_few_costs_are_counted_as_costs(costs):
    with pytest.raises(IndexError, match="has row 2, but there are 2 costs"):
        fb.group(3, 1).with_costs(costs)


def test_a_quadratic_that_makes_costs_too_large_is_named():
    with pytest.raises(ValueError, match="quadratic=1e-300, the cost of a row of 5 tokens"):
        fb.pack([2, 5], 8, quadratic=1e-300)
