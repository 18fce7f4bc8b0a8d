"""The kernels of `together`, `within` and `distinct`, and `balance(together=)`."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import fit_groups, number_keys
from tests.reference import rules as reference


@given(st.lists(st.integers(-3, 200) | st.integers(-(2**63), 2**63 - 1), max_size=300))
def test_keys_are_numbered_by_first_appearance(values):
    for keys in (values, [*range(600), *values]):
        seen = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        numbers, count = number_keys(np.array(keys, np.int64))
        assert (numbers.tolist(), count) == ([seen[key] for key in keys], len(seen))


@given(st.integers(0, 2**32), st.integers(0, 2), st.integers(0, 2), st.booleans())
def test_groups_go_to_the_first_batch_that_can_take_them(seed, columns, keys_per_row, packed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, rng.integers(40))
    lengths, budgets = rng.integers(0, 12, (len(sizes), columns)), rng.integers(8, 50, columns)
    keys = [rng.integers(-30, 30, size * keys_per_row) for size in sizes]
    max_rows, multiple_of, step, patience = rng.integers(1, [12, 4, 4, 5]).tolist()
    room = max_rows, budgets, multiple_of, packed, step, patience
    batch_of, count = fit_groups(sizes, lengths.ravel(), np.concatenate([sizes[:0], *keys]), *room)
    groups = list(zip(sizes, lengths, map(set, keys)))
    assert (batch_of.tolist(), count) == reference.fit_groups(groups, *room)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(-4, 9)), min_size=1), st.integers(1, 4))
def test_balance_keeps_groups_whole_and_so_do_its_shards(rows, parts):
    costs, keys = np.array(rows).T
    parts = min(parts, len(set(keys)))
    plan = pickle.loads(pickle.dumps(fb.balance(costs, parts, together=keys)))
    assert plan.costs.tolist() == [costs[batch].sum() for batch in plan]
    largest = max(costs[keys == key].sum() for key in keys)
    assert len(plan) == parts and plan.costs.max() <= costs.sum() / parts + largest
    ranks = len(set(keys))
    shards = [plan.shuffle(1).shard(rank, ranks)[0] for rank in range(ranks)]
    for batches in (plan, shards):
        assert sorted(np.concatenate(list(batches))) == list(range(len(rows)))
        assert sum(len(set(keys[batch])) for batch in batches) == len(set(keys))


def test_rollouts_of_one_prompt_stay_on_one_rank():
    rng = np.random.default_rng(0)
    prompts, lengths = rng.permutation(np.repeat(np.arange(64), 8)), rng.integers(20, 2000, 512)
    plan = fb.balance(lengths, 8, together=prompts, equal_rows=True, max_tokens=70_000)
    for rank in range(8):
        (rows,) = plan.shard(rank, 8)
        assert np.unique(prompts[rows], return_counts=True)[1].tolist() == [8] * 8
        assert lengths[rows].sum() <= 1.01 * lengths.sum() / 8


def test_balance_names_the_key_that_it_cannot_place(tmp_path):
    with pytest.raises(ValueError, match="group of key 70 of together has 9 tokens"):
        fb.balance([1, 4, 5], 2, max_tokens=8, together=[3, 70, 70])
    with pytest.raises(ValueError, match="key 70 of together has 2"):
        fb.balance([1, 4, 5], 2, equal_rows=True, together=[3, 70, 70])
    with pytest.raises(ValueError, match="2 groups cannot be split into parts=3"):
        fb.balance([1, 4, 5], 3, together=[3, 70, 70])
    with pytest.raises(ValueError, match="cannot hold the keys of together"):
        fb.balance([1, 4, 5], 2, together=[3, 70, 70]).save(tmp_path / "plan")
