"""`pack` under several budgets, and `row_multiple` in `pack` and `flatten`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import budgets as reference


@st.composite
def rows_and_budgets(draw, over=0):
    budgets = draw(st.lists(st.integers(1, 12) | st.just(2**58), min_size=2, max_size=4))
    row = st.tuples(*(st.integers(0, budget + over) for budget in budgets))
    kinds = draw(st.lists(row, min_size=1, max_size=12))
    return draw(st.lists(st.sampled_from(kinds), max_size=30)), budgets


MAX_ROWS = st.none() | st.integers(1, 5)


@given(rows_and_budgets(), MAX_ROWS)
def test_the_packs_are_those_of_the_better_heuristic(case, max_rows):
    lengths, budgets = case
    plan = fb.pack(lengths, budgets, max_rows=max_rows)
    both = [reference.largest_first(lengths, budgets, max_rows, by) for by in (True, False)]
    assert plan.tolist() == min(both, key=len)
    assert plan.costs.tolist() == [sum(sum(lengths[row]) for row in rows) for rows in plan]


@given(
    rows_and_budgets(over=2),
    MAX_ROWS,
    st.none() | st.integers(0, 9),
    st.integers(1, 3),
    st.sampled_from(["drop", "alone"]),
    st.sampled_from(["best_fit", "sequential"]),
)
def test_each_row_comes_once_within_every_budget(case, max_rows, seed, multiple, oversize, method):
    lengths, budgets = case
    plan = fb.pack(
        lengths,
        budgets,
        max_rows=max_rows,
        seed=seed,
        row_multiple=multiple,
        oversize=oversize,
        method=method,
    )
    slots = [[n + -n % multiple for n in row] for row in lengths]
    long = [row for row, each in enumerate(slots) if not reference.fits([each], budgets)]
    assert plan.dropped.tolist() == (long if oversize == "drop" else [])
    assert sorted([*plan.indices, *plan.dropped]) == list(range(len(lengths)))
    for rows in plan.tolist():
        assert 0 < len(rows) <= (max_rows or len(rows))
        assert len(rows) == 1 or reference.fits([slots[row] for row in rows], budgets)
    columns = zip(zip(*(slots[row] for row in plan.indices if row not in long)), budgets)
    by_tokens = max((-(-sum(column) // budget) for column, budget in columns), default=0)
    assert by_tokens <= plan.lower_bound <= len(plan)
    if method == "sequential":
        order = [row for row in fb.permutation(len(lengths), seed) if row not in plan.dropped]
        assert plan.tolist() == reference.in_order(slots, order, budgets, max_rows)


def test_a_seed_keeps_its_packs_and_an_epoch_changes_them():
    lengths = np.random.default_rng(0).integers(0, 4, (200, 2))
    plan = fb.pack(lengths, (9, 7), seed=1)
    assert plan.shuffled and plan == fb.pack(lengths, (9, 7), seed=1)
    later = fb.pack(lengths, (9, 7), seed=1, epoch=1)
    assert len(later) == len(plan) and sorted(later.tolist()) != sorted(plan.tolist())


def test_many_budgets_over_distinct_rows_are_all_kept():
    lengths = np.random.default_rng(0).integers(0, 100, (3000, 12))
    plan = fb.pack(lengths, 400)
    assert sorted(plan.indices) == list(range(3000))
    assert np.add.reduceat(lengths[plan.indices], plan.offsets[:-1]).max() <= 400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": (4, 2)}, r"row 1 has \[1, 3\] tokens, more than max_tokens=\[4, 2\]"),
        ({"max_tokens": (4, 4, 4)}, "one for each of the 2 columns"),
        ({"row_multiple": (1, 5)}, "row 0 has 1 tokens.* with row_multiple=5"),
        ({"method": "optimal"}, '"optimal" needs one length'),
        ({"quadratic": 8}, "quadratic needs one length"),
        ({"ranks": 2}, "ranks needs one length"),
        ({"lengths": [(1, 1), (1, -1)]}, "row 1 has length -1"),
        ({"lengths": np.ones((2, 65), int)}, "1 to 64 budgets"),
    ],
)
def test_what_cannot_be_planned_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fb.pack(**{"lengths": [(2, 1), (1, 3)], "max_tokens": 4} | options)


@given(st.lists(st.lists(st.integers(1, 99), max_size=9), min_size=1), st.integers(1, 5))
def test_flatten_fills_each_row_of_a_plan_made_with_the_same_multiple(rows, multiple):
    rows = fb.Ragged.from_rows(rows, dtype=np.int64)
    plan = fb.pack(rows.lengths, 17, row_multiple=multiple)
    flat = fb.flatten(rows, plan, row_multiple=multiple, fill=-1)
    tokens, slots = [0], [0]
    for line, chosen in enumerate(plan):
        *arrays, own_tokens, own_slots = reference.end_to_end(
            [rows[r] for r in chosen], multiple, 17, -1
        )
        assert [array[line].tolist() for array in flat[:3]] == arrays
        tokens += [tokens[-1] + n for n in own_tokens[1:]]
        slots += [slots[-1] + n for n in own_slots[1:]]
    assert (flat.cu_seqlens.tolist(), flat.cu_seqlens_padded.tolist()) == (tokens, slots)
    assert flat.max_length == max(np.diff(slots))


@pytest.mark.parametrize(
    "lengths",
    [[[5, 3], [3, 5], [2, 4], [1, 7]], [[7, 1], [6, 3], [4, 5], [1, 7]]],
    ids=["by room", "first fit decreasing"],
)
def test_each_heuristic_saves_a_pack_where_the_other_does_not(lengths):
    assert len(fb.pack(lengths, 10)) == 2
