"""`together`, `within` and `distinct` in `DataSet.loader`, by columns of any kind."""

import numpy as np
import pyarrow as pa
import pytest

import fastbatch as fb
from examples import squad

KINDS = {
    "integers": lambda key: key - 3,
    "floats": lambda key: key / 2,
    "text": "prompt {}".format,
    "ids": lambda key: [7] * (key % 3) + [key],
    "words": lambda key: ["a", str(key)],
}


@pytest.mark.parametrize("container", [dict, pa.table])
@pytest.mark.parametrize("kind", KINDS)
def test_a_column_of_any_kind_gives_the_keys_of_a_view(kind, container):
    keys = np.arange(40) % 8
    columns = {"row": list(range(40)), "key": [KINDS[kind](key) for key in keys.tolist()]}
    ds = fb.DataSet.open(container(columns)).select(np.arange(39, 7, -1))
    for rule, (kinds, each) in {"together": (1, 4), "within": (1, 4), "distinct": (4, 1)}.items():
        batches = [batch["row"] for batch in ds.loader(4, keys=["row"], **{rule: "key"})]
        assert sorted(np.concatenate(batches)) == list(range(8, 40))
        for rows in batches:
            assert np.unique(keys[rows], return_counts=True)[1].tolist() == [each] * kinds


def test_the_columns_of_distinct_share_their_values():
    ds = fb.DataSet.open({"a": list("xyzw"), "b": list("yqzx"), "row": [0, 1, 2, 3]})
    batches = [batch["row"].tolist() for batch in ds.loader(4, distinct=["a", "b"])]
    assert batches == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    "options", [{"packed": True}, {"packs": 2}, {"buckets": 2}, {"multiple_of": 8}], ids=str
)
def test_the_rollouts_of_a_prompt_come_to_one_rank_in_one_batch(options):
    rng = np.random.default_rng(0)
    prompts = rng.permutation(np.repeat(np.arange(1, 24), 4))
    ids = [[prompt] * rng.integers(1, 17) for prompt in prompts]
    ds = fb.DataSet.open({"input_ids": ids, "prompt": [f"Prove {p}" for p in prompts]})
    given = {"max_tokens": 128, "together": "prompt", "seed": 0, "world_size": 3, **options}
    ranks = [list(ds.loader(rank=rank, keys=["input_ids"], **given)) for rank in range(3)]
    assert len(set(map(len, ranks))) == 1
    arrays = [batch["input_ids"] for batches in ranks for batch in batches]
    assert max(array.size for array in arrays) <= 128 * options.get("packs", 1)
    assert sorted(p for array in arrays for p in set(array[array > 0])) == list(range(1, 24))
    assert sum(map(np.count_nonzero, arrays)) == sum(map(len, ids))


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"packs": 2}], ids=str)
def test_all_rules_hold_under_a_budget_for_each_column(options):
    rng, rows = np.random.default_rng(0), np.arange(1, 121)
    columns = {name: [[row] * rng.integers(1, 9) for row in rows] for name in ("nodes", "edges")}
    keys = {"graph": (rows - 1) // 2, "task": (rows - 1) // 40, "label": rows % 13}
    rules = {"together": "graph", "within": "task", "distinct": "label"}
    budgets, seen = {"nodes": 32, "edges": 48}, []
    ds = fb.DataSet.open(columns | keys)
    for batch in ds.loader(max_tokens=budgets, keys=list(budgets), seed=0, **rules, **options):
        for name, budget in budgets.items():
            assert batch[name].size <= budget * options.get("packs", 1)
        own = np.unique(batch["nodes"][batch["nodes"] > 0]) - 1
        counts = {name: len(set(column[own])) for name, column in keys.items()}
        assert counts == {"graph": len(own) / 2, "task": 1, "label": len(own)}
        seen += own.tolist()
    assert sorted(seen) == list(range(120))


@pytest.mark.parametrize("options", [{}, {"cluster": True}, {"buffer": 4000}], ids=str)
def test_squad_has_no_passage_twice_in_a_batch(data_dir, options):
    articles = squad.read_json(data_dir / "squad/dev-v1.1.json.gz")["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    pairs = [(qa["question"], p["context"]) for p in paragraphs for qa in p["qas"]]
    columns = dict(zip(["query", "passage"], map(list, zip(*pairs))))
    columns |= {"row": np.arange(len(pairs)), "words": [len(p.split()) for _, p in pairs]}
    ds = fb.DataSet.open(columns, length_key="words")
    loader = ds.loader(64, distinct=["query", "passage"], seed=0, **options)
    count, batches = len(loader), list(loader)
    assert sorted(np.concatenate([batch["row"] for batch in batches])) == list(range(len(pairs)))
    for batch in batches:
        assert len({*batch["query"], *batch["passage"]}) == 2 * len(batch["row"])
    # In order of length, the questions on the last passages still need a batch each.
    spare = max(len(paragraph["qas"]) for paragraph in paragraphs) if options else 1
    assert count == len(batches) <= len(fb.group(len(pairs), 64)) + spare


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (["a", "b", "b", "b"], {"together": "key"}, "key 'b' of together='key' has 3 rows"),
        ([[1], [2, 3], [2, 3], [2, 3]], {"together": "key"}, r"key \[2, 3\] of together='key'"),
        (["a", "b", "b", "b"], {"distinct": "key", "num_batches": 2}, "key 'b' of distinct='key'"),
        (["a", "b", None, "b"], {"within": "key"}, "'key' has a null in row 2"),
        ([1, 2, None, 2], {"within": "key"}, "'key' has a null in row 2"),
        ([[1], [2], None, [2]], {"within": "key"}, "'key' has a null in row 2"),
        (np.array([1, 2, np.nan, 2]), {"distinct": "key"}, "'key' has a null in row 2"),
        ([1, 2, 3, 4], {"within": "kye"}, "no column 'kye'"),
        ([1, 2, 3, 4], {"within": ["key"]}, "within must be a column's name"),
        ([1, 2, 3, 4], {"together": "key", "buffer": 2}, "together='key' cannot go with buffer"),
    ],
)
def test_an_error_names_the_key_as_the_user_knows_it(keys, options, message):
    ds = fb.DataSet.open({"key": keys, "row": [0, 1, 2, 3]})
    with pytest.raises((TypeError, ValueError), match=message):
        list(ds.loader(2, keys=["row"], **options))


@pytest.mark.parametrize("packed", [False, True])
def test_a_group_over_one_of_several_budgets_names_that_column(packed):
    ds = fb.DataSet.open({"ids": [[1], [2]], "seconds": [3.0, 3.0], "speaker": ["a", "a"]})
    message = "key 'a' of together='speaker' .* 150% of max_tokens for column 'seconds'"
    with pytest.raises(ValueError, match=message):
        list(ds.loader(max_tokens={"ids": 8, "seconds": 4.0}, together="speaker", packed=packed))
