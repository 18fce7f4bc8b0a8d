"""Budgets, rules, ranks, buffers and resumes of `DataSet.loader`, all at once."""

import itertools

import numpy as np
import pytest

import fastbatch as fb

ROWS = 96
BUDGETS = {"a": 100, "b": 120}
WAYS = {
    "rows": {"batch_size": 8},
    "clustered": {"batch_size": 8, "cluster": True},
    "rows end to end": {"batch_size": 8, "packed": ["a", "b"], "row_multiple": 4},
    "buckets": {"max_tokens": 100, "buckets": 3, "multiple_of": 4},
    "one length": {"max_tokens": 100, "length": {"a": 12}},
    "padded": {"max_tokens": BUDGETS, "multiple_of": 4, "planner_options": {"multiple_of": 2}},
    "a multiple for each": {"max_tokens": BUDGETS, "multiple_of": {"a": 8, "b": 5}},
    "padded and counted": {"max_tokens": {"a": 100, "images": 7}, "multiple_of": 8},
    "padded and timed": {"max_tokens": {"a": 100, "seconds": 9.5}, "multiple_of": 8},
    "packed": {"max_tokens": BUDGETS, "packed": True, "row_multiple": 4, "batch_size": 6},
    "packed and timed": {"max_tokens": {"a": 100, "seconds": 9.5}, "packed": True},
    "packs": {"max_tokens": BUDGETS, "packs": 2, "row_multiple": 4},
    "packs of few rows": {"max_tokens": BUDGETS, "packs": 3, "batch_size": 3},
}
RULES = {"together": "group", "within": "task", "distinct": "label"}
MIXES = [names for count in range(4) for names in itertools.combinations(RULES, count)]


def table(rng):
    """Each row's tokens are its number plus 1, so any batch shows which rows it holds."""
    rows, groups = np.arange(ROWS), rng.permutation(ROWS)
    data = {name: [[row + 1] * rng.integers(1, 13) for row in rows] for name in BUDGETS}
    data |= {"images": rng.integers(0, 2, ROWS), "seconds": 1.5 * rng.random(ROWS)}
    return data | {"group": groups // 3, "task": groups // 3 % 3, "label": groups % 16}


def checked_rows(batch, data, options):
    rows = np.unique(batch["a"][batch["a"] > 0]) - 1
    for name in BUDGETS:
        tokens = sorted(batch[name][batch[name] > 0])
        assert tokens == [token for row in rows for token in data[name][row]]
    packs, budgets = options.get("packs", 1), options.get("max_tokens", {})
    assert 0 < len(rows) <= options.get("batch_size", ROWS) * packs
    for name, budget in (budgets if isinstance(budgets, dict) else {"a": budgets}).items():
        if name in BUDGETS:
            assert batch[name].size <= budget * packs
        else:
            own = data[name][rows]
            assert (own.sum() if "packed" in options else own.max() * len(rows)) <= budget
    keys = {"together": len(rows) / 3, "within": 1, "distinct": len(rows)}
    for rule in RULES.keys() & options.keys():
        assert len(set(data[RULES[rule]][rows])) == keys[rule]
    return rows.tolist()


@pytest.mark.parametrize("rules", MIXES, ids="+".join)
@pytest.mark.parametrize("way", WAYS)
def test_each_row_comes_once_within_all_limits_across_a_resume(way, rules):
    rng = np.random.default_rng([list(WAYS).index(way), MIXES.index(rules)])
    data = table(rng)
    ds = fb.DataSet.open(data, length_key="a")
    buffers = [None] if "together" in rules else [None, 40]
    for buffer, tail in itertools.product(buffers, ["split", "uneven"]):
        options = WAYS[way] | {rule: RULES[rule] for rule in rules}
        shared = {"keys": list(BUDGETS), "seed": 1, "buffer": buffer, "tail": tail}
        before, after, steps = map(int, rng.integers(1, 4, 3))
        rows = []
        for rank in range(before):
            loader = ds.loader(rank=rank, world_size=before, **shared, **options)
            for batch in itertools.islice(loader, steps - 1):
                rows += checked_rows(batch, data, options)
        state, counts = loader.state_dict(), set()
        if rng.integers(2):  # the rest of the epoch gets other limits
            options = options | {"batch_size": 7}
        for rank in range(after):
            loader = ds.loader(rank=rank, world_size=after, **shared, **options)
            loader.load_state_dict(state, replan=True)
            remaining, rest = loader.remaining, list(loader)
            assert remaining == len(rest)
            counts.add(remaining)
            for batch in rest:
                rows += checked_rows(batch, data, options)
        assert max(counts) - min(counts) <= (tail == "uneven")
        assert sorted(rows) == list(range(ROWS))
