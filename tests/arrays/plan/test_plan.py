import collections
import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import seed_key
from fastbatch.arrays.plan.plan import joined


def full_plan(**changes):
    options = {"widths": [4, 5, 6], "packed": True, "dropped": [5], "lower_bound": 2}
    return fb.Plan([3, 0, 4, 1, 2], [0, 2, 3, 5], **options | changes)


def test_a_plan_reads_like_a_sequence_of_batches():
    plan = full_plan()
    assert [batch.tolist() for batch in plan] == plan.tolist() == [[3, 0], [4], [1, 2]]
    assert (len(plan), plan[-1].tolist(), plan.sizes.tolist()) == (3, [1, 2], [2, 1, 2])
    assert plan[::-2] == fb.Plan([1, 2, 3, 0], [0, 2, 4], widths=[6, 4], packed=True, dropped=[5])
    assert repr(plan) == "Plan(3 packs, 5 rows, 1 dropped)"
    with pytest.raises(IndexError, match="batch 3"):
        plan[3]


@pytest.mark.parametrize(
    "change", [{"widths": None}, {"widths": [4, 5, 7]}, {"packed": False}, {"dropped": []}]
)
def test_widths_packed_and_dropped_count_in_equality(change):
    assert full_plan() == full_plan() != full_plan(**change)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_shuffling_and_pickling_keep_everything(protocol):
    plan = full_plan(costs=[7, 8, 9])
    order = fb.permutation(3, 1, 2).tolist()
    assert order != [0, 1, 2]
    shuffled = copy.deepcopy(pickle.loads(pickle.dumps(plan.shuffle(1, 2), protocol)))
    assert shuffled.tolist() == [plan.tolist()[b] for b in order]
    assert shuffled.widths.tolist() == [4 + b for b in order]
    assert shuffled.costs.tolist() == [7 + b for b in order]
    assert (shuffled.packed, shuffled.shuffled, shuffled.lower_bound) == (True, True, 2)
    assert shuffled.dropped.tolist() == [5]


@given(st.lists(st.integers(0, 2**59), min_size=1, max_size=40), st.integers(1, 7))
def test_stats_equal_plain_sums(lengths, size):
    plan = fb.group(len(lengths), size, seed=0)
    slots = sum(len(rows) * max(lengths[row] for row in rows) for rows in plan.tolist())
    assert plan.stats(lengths) == (len(plan), len(lengths), sum(lengths), slots)


def test_stats_count_widths_and_columns():
    lengths = [1, 2, 3, 3, 5, 9]
    assert full_plan().stats(lengths) == (3, 5, 14, 15)
    assert full_plan(packed=False).stats(lengths).slots == 2 * 4 + 5 + 2 * 6
    assert fb.group(2, 2).stats([[1, 4], [2, 3]]) == (1, 2, 10, 12)
    assert fb.group(0, 1).stats([]).efficiency == 1.0


def test_stats_refuse_lengths_that_do_not_fit_the_plan():
    with pytest.raises(IndexError, match="row 3, but there are 3 lengths"):
        full_plan().stats([1, 1, 1])
    with pytest.raises(ValueError, match="row 1 has length -1"):
        fb.group(2, 1).stats([1, -1])
    with pytest.raises(ValueError, match="passes 2"):
        fb.group(2, 2).stats([2**62, 2**62])


def test_offsets_changed_after_the_check_are_caught():
    plan = full_plan()
    plan.offsets[1] = 10**12
    for use in (list, lambda p: p.shuffle(0), lambda p: p.stats([1] * 5)):
        with pytest.raises(ValueError, match="offsets"):
            use(plan)


def test_restore_puts_any_kind_of_result_in_row_order():
    plan = full_plan()
    assert plan.restore(plan.indices * 10).tolist() == [0, 10, 20, 30, 40]
    assert plan.restore([str(row) for row in plan.indices]) == list("01234")
    assert plan.restore(itertools.chain(*plan.tolist())) == [0, 1, 2, 3, 4]
    rows = fb.Ragged.from_rows([[row] * row for row in range(5)])
    assert plan.restore(rows.take(plan.indices)).tolist() == rows.tolist()


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_what_restore_gives_does_not_depend_on_the_batches(batch_size):
    plan = fb.group(4, batch_size, seed=1)
    assert plan.restore([[row] for row in plan.indices.tolist()]) == [[0], [1], [2], [3]]
    joined = np.concatenate([batch[:, None] for batch in plan])
    assert plan.restore(joined).tolist() == [[0], [1], [2], [3]]


def test_restore_skips_dropped_rows_and_keeps_the_first_of_a_repeat():
    assert fb.Plan([7, 2, 7], [0, 3]).restore(["a", "b", "c"]) == ["b", "a"]


def test_restore_refuses_results_that_do_not_match():
    with pytest.raises(ValueError, match=r"plan's 5 rows, but has 4$"):
        full_plan().restore(np.zeros(4))
    with pytest.raises(ValueError, match="join the batches' outputs first"):
        full_plan().restore(full_plan().tolist())
    for unordered in (set(range(5)), collections.UserDict.fromkeys(range(5))):
        with pytest.raises(TypeError, match="outputs must be an array or a list"):
            full_plan().restore(unordered)


@pytest.mark.parametrize(
    ("offsets", "options", "message"),
    [
        ([], {}, "empty"),
        ([0, 2, 1, 2], {}, "batch 1 has offsets"),
        ([0, 3], {}, "batch 0 has offsets"),
        ([0, 1], {}, "from 0 to the number of indices"),
        ([0, 2], {"widths": [1, 2]}, "widths must have one entry"),
        ([0, 2], {"widths": [-1]}, r"widths\[0\]"),
    ],
)
def test_a_malformed_plan_is_refused(offsets, options, message):
    with pytest.raises(ValueError, match=message):
        fb.Plan([0, 1], offsets, **options)


BATCHES = st.lists(st.lists(st.integers(-9, 8), max_size=20), max_size=12)


@given(
    st.lists(BATCHES, min_size=1, max_size=4),
    st.none() | st.integers(0, 9),
    st.sampled_from([None, np.uint32, np.int64]),
)
def test_joined_plans_keep_each_batch_with_its_rows_and_its_cost(each, seed, dtype):
    plans, expected = [], []
    rows = [np.arange(9, dtype=dtype) * 3 + 100 * number for number in range(len(each))]
    for batches, numbers in zip(each, rows):
        costs = range(len(expected), len(expected) + len(batches))
        offsets = np.cumsum([0, *map(len, batches)])
        plans.append(fb.Plan([*itertools.chain(*batches)], offsets, costs=costs))
        expected += [[numbers[row] if dtype else row for row in batch] for batch in batches]
    plan = joined(plans, seed_key(seed, 0), dtype and rows)
    order = fb.permutation(len(expected), seed).tolist()
    assert plan.tolist() == [expected[batch] for batch in order]
    assert (plan.costs.tolist(), plan.shuffled) == (order, seed is not None)


@pytest.mark.parametrize("row", [2, -3, -(2**63)])
def test_joining_refuses_a_row_that_has_no_number(row):
    with pytest.raises(IndexError, match=f"has row {row}, but there are 2 rows"):
        joined([fb.Plan([0, row], [0, 2])], None, [np.arange(2)])


@pytest.mark.parametrize("spoiled", [-1, 3])
def test_joining_refuses_offsets_that_were_spoiled(spoiled):
    plan = fb.Plan([0, 1], [0, 1, 2])
    plan.offsets[1] = spoiled
    with pytest.raises(ValueError, match="offsets of batch 0"):
        joined([plan, plan])
