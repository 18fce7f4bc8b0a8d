"""Loaders under several budgets, with several packed columns, and by seconds."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference.budgets import end_to_end

GRAPH = {"nodes": 24, "edges": 40}


def graphs(count=40):
    """Each row's nodes hold its number, and so show which rows a pack has."""
    rng = np.random.default_rng(count)
    nodes, edges = rng.integers(1, 9, count), rng.integers(0, 20, count)
    return {
        "nodes": [[row] * n for row, n in enumerate(nodes.tolist())],
        "edges": [rng.integers(0, n, (e, 2)) for n, e in zip(nodes, edges)],
        "charge": [rng.integers(1, 9, n).tolist() for n in nodes],
        "weight": [rng.integers(1, 9, e) for e in edges],
        "row": list(range(count)),
    }


def check_pack(batch, data, rows, key, aligned, multiple=1, line=0):
    width = batch[key].shape[1]
    for name in (key, *aligned):
        fill = np.zeros(batch[name].shape[2:]).tolist()
        own = [np.asarray(data[name][row]).tolist() for row in rows]
        values, positions, segments, tokens, slots = end_to_end(own, multiple, width, fill)
        assert batch[name][line].tolist() == values
    assert batch[f"{key}_position_ids"][line].tolist() == positions
    assert batch[f"{key}_segment_ids"][line].tolist() == segments
    if f"{key}_cu_seqlens_padded" in batch:
        assert batch[f"{key}_cu_seqlens"].tolist() == tokens
        assert batch[f"{key}_cu_seqlens_padded"].tolist() == slots
    elif f"{key}_cu_seqlens" in batch:
        assert batch[f"{key}_cu_seqlens"].tolist() == slots


def as_lists(batches):
    return [{name: array.tolist() for name, array in batch.items()} for batch in batches]


@settings(max_examples=60)
@given(
    st.sampled_from([{}, {"packed": True}, {"packed": ["edges", "nodes"]}, {"packs": 3}]),
    st.fixed_dictionaries(
        {
            "seed": st.none() | st.integers(0, 9),
            "buffer": st.none() | st.integers(12, 50),
            "world_size": st.integers(1, 3),
            "batch_size": st.none() | st.integers(3, 6),
            "multiple_of": st.sampled_from([1, 4]),
        }
    ),
    st.none() | st.integers(1, 4),
    st.sampled_from([40, 16]),
    st.integers(0, 4),
)
def test_graphs_come_once_within_both_budgets_and_resume(way, options, multiple, edges, taken):
    data, seen, steps = graphs(), [], set()
    ds, budgets = fb.DataSet.open(data), {"nodes": 24, "edges": edges}
    multiple = multiple if way else None
    options |= way | {"max_tokens": budgets, "oversize": "drop", "row_multiple": multiple}
    for rank in range(options["world_size"]):
        loader = ds.loader(rank=rank, **options)
        count, batches = len(loader), list(loader)
        steps |= {count, len(batches)}
        for batch in batches:
            for name, budget in budgets.items():
                lines, width = batch[name].shape[:2]
                assert (lines, width) == (3, budget) if "packs" in way else lines * width <= budget
            for line in range(len(batch["nodes"])):
                if not way:
                    seen.append(row := batch["row"][line])
                    size = batch["edges_lengths"][line]
                    assert np.array_equal(batch["edges"][line, :size], data["edges"][row])
                    continue
                is_node = batch["nodes_segment_ids"][line] > 0
                seen += (rows := list(dict.fromkeys(batch["nodes"][line][is_node].tolist())))
                check_pack(batch, data, rows, "nodes", ["charge"], multiple or 1, line)
                check_pack(batch, data, rows, "edges", ["weight"], multiple or 1, line)
        first, resumed = (ds.loader(rank=rank, **options) for _ in range(2))
        begun = list(itertools.islice(first, min(taken, count - 1)))
        resumed.load_state_dict(first.state_dict())
        assert as_lists([*begun, *resumed]) == as_lists(batches)
    sizes = [len(each) + -len(each) % (multiple or 1) for each in data["edges"]]
    assert sorted(seen) == [row for row, size in enumerate(sizes) if size <= edges]
    assert len(steps) == 1


@pytest.mark.parametrize("rule", ["together", "within", "distinct"])
@pytest.mark.parametrize(
    "way", [{}, {"packed": True, "row_multiple": 4}, {"packs": 2, "row_multiple": 4}]
)
def test_rules_on_which_rows_meet_hold_under_both_budgets(rule, way):
    ds, seen = fb.DataSet.open(graphs() | {"key": np.arange(40) // 2}), []
    for batch in ds.loader(max_tokens=GRAPH, seed=0, **way, **{rule: "key"}):
        assert all(np.prod(batch[n].shape[:2]) <= way.get("packs", 1) * GRAPH[n] for n in GRAPH)
        rows = np.unique(batch["nodes"][batch["nodes_segment_ids"] > 0]) if way else batch["row"]
        counts = np.unique(rows // 2, return_counts=True)[1].tolist()
        assert len(counts) == 1 if rule == "within" else set(counts) == {1 + (rule == "together")}
        seen += rows.tolist()
    assert sorted(seen) == list(range(40))


def test_graphs_of_one_fixed_shape_and_those_of_a_plan():
    data = graphs()
    ds = fb.DataSet.open(data)
    loader = ds.loader(max_tokens=GRAPH, packed=True, length=GRAPH, num_rows=6, row_multiple=2)
    batches = list(pickle.loads(pickle.dumps(loader)))
    assert len({tuple(array.shape for array in batch.values()) for batch in batches}) == 1
    plan = fb.pack(np.stack([ds.lengths(name) for name in GRAPH], axis=1), [24, 40])
    batch = ds.collate(plan, packed=list(GRAPH))
    for line, rows in enumerate(plan):
        check_pack(batch, data, rows, "edges", ["weight"], line=line)


@pytest.mark.parametrize("budgeted", ["patches", "patch_count"])
def test_tokens_and_patches_are_packed_under_a_budget_each(budgeted):
    rng = np.random.default_rng(0)
    ids = [rng.integers(1, 99, n).tolist() for n in rng.integers(2, 30, 50)]
    counts = 4 * rng.integers(0, 4, 50)
    data = {
        "input_ids": ids,
        "attention_mask": [[1] * len(row) for row in ids],
        "loss_mask": [[token % 2 for token in row] for row in ids],
        "patches": [rng.random((n, 3)) for n in counts],
        "patch_count": counts,
    }
    options = {"packed": True, "causal_labels": True, "row_multiple": 4, "index": "row", "seed": 0}
    seen = []
    for batch in fb.DataSet.open(data).loader(
        max_tokens={"input_ids": 64, budgeted: 16}, **options
    ):
        seen += (rows := batch["row"].tolist())
        assert batch["input_ids"].size <= 64 and counts[rows].sum() <= 16
        assert "attention_mask" not in batch
        check_pack(batch, data, rows, "input_ids", ["loss_mask"], 4)
        if budgeted == "patches":
            check_pack(batch, data, rows, "patches", [], 4)
        labels = [[-100] + [t if t % 2 else -100 for t in ids[row][1:]] for row in rows]
        assert batch["labels"][0].tolist() == end_to_end(labels, 4, fill=-100)[0]
    assert sorted(seen) == list(range(50))


def test_each_side_of_a_pair_is_packed_with_its_own_mask_and_labels():
    data = {"chosen_input_ids": [[1, 2, 3], [4, 5]], "chosen_loss_mask": [[1, 0, 1], [1, 1]]}
    data |= {"rejected_input_ids": [[6, 7, 8], [9, 1]], "rejected_loss_mask": [[1, 1, 0], [1, 1]]}
    budgets = {"chosen_input_ids": 5, "rejected_input_ids": 6}
    (batch,) = fb.DataSet.open(data).loader(max_tokens=budgets, packs=1, causal_labels=True)
    assert batch["chosen_labels"].tolist() == [[-100, -100, 3, -100, 5]]
    assert batch["rejected_labels"].tolist() == [[-100, 7, -100, -100, 1, -100]]
    assert batch["rejected_loss_mask"].tolist() == [[1, 1, 0, 1, 1, 0]]


def test_a_count_of_rows_lies_end_to_end():
    ds = fb.DataSet.open({"x": [[1, 2], [3], [4, 5, 6]]})
    assert [b["x"].tolist() for b in ds.loader(2, packed=True)] == [[[1, 2, 3]], [[4, 5, 6]]]
    batch = next(iter(ds.loader(2, packed=True, row_multiple=4)))
    assert batch["x"].tolist() == [[1, 2, 0, 0, 3, 0, 0, 0]]
    assert batch["cu_seqlens"].tolist() == [0, 2, 3]
    assert batch["cu_seqlens_padded"].tolist() == [0, 4, 8]
    steps = ds.loader(max_tokens=4, packs=2, row_multiple=2)
    assert sorted(map(sorted, next(iter(steps))["x"].tolist())) == [[0, 1, 2, 3], [0, 4, 5, 6]]


@given(
    st.lists(st.floats(0, 0.4) | st.sampled_from([0.1, 0.3]), min_size=1, max_size=30),
    st.sampled_from([False, ["audio"]]),
    st.sampled_from([None, 7]),
)
def test_no_batch_exceeds_a_budget_in_seconds(seconds, packed, buffer):
    data = {"seconds": seconds, "audio": [[0.5] * (1 + int(10 * s)) for s in seconds]}
    ds, seen = fb.DataSet.open(data, length_key="seconds"), []
    for batch in ds.loader(
        max_tokens=0.3, packed=packed, buffer=buffer, oversize="drop", seed=0, index="row"
    ):
        seen += batch["row"].tolist()
        exact = [Fraction(seconds[row]) for row in batch["row"]]
        assert (sum(exact) if packed else len(exact) * max(exact)) <= Fraction(0.3)
    assert sorted(seen) == [row for row, each in enumerate(seconds) if each <= 0.3]


@pytest.mark.parametrize("max_tokens", [5, 5.5])
def test_one_budget_bounds_a_length_key_of_integers_beside_packed_columns(max_tokens):
    ds = fb.DataSet.open({"frames": [3, 4, 1], "x": [[1], [2], [3]]}, length_key="frames")
    batches = ds.loader(max_tokens=max_tokens, packed=["x"])
    assert sorted(batch["frames"].tolist() for batch in batches) == [[3], [4, 1]]


def test_seconds_fill_batches_and_are_not_counted_as_tokens():
    ds = fb.DataSet.open({"seconds": [2.5, 7.5, 2.5, 2.5], "x": [[1]] * 4}, length_key="seconds")
    loader = ds.loader(max_tokens=7.5)
    assert [batch["seconds"].tolist() for batch in loader] == [[2.5] * 3, [7.5]]
    assert [batch["seconds"].tolist() for batch in ds.loader(3, cluster=True)] == [[2.5] * 3, [7.5]]
    assert len(ds.loader(2)) == 2
    with pytest.raises(ValueError, match="lengths that are floats"):
        loader.sampler.step_tokens()
    with pytest.raises(
        ValueError, match=r"'seconds': row 1 has a length of 7\.5, more than max_tokens=7\.25"
    ):
        ds.loader(max_tokens=7.25)
    with pytest.raises(ValueError, match=r"name the columns, as in packed=\['x'\]"):
        ds.loader(max_tokens=7.5, packed=True)
    for bad in (np.nan, -1.0, np.inf):
        with pytest.raises(ValueError, match="'seconds': row 1 has"):
            fb.DataSet.open({"seconds": [1.0, bad]}, length_key="seconds").loader(max_tokens=2.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": {"node": 9}}, "in max_tokens, there is no column 'node'"),
        ({"max_tokens": {}}, "at least one column"),
        ({"max_tokens": {"nodes": None}}, r"max_tokens\['nodes'\] must be a number"),
        ({"max_tokens": {"nodes": 9.5}}, "column 'nodes' must be an integer"),
        ({"max_tokens": {"nodes": 24, "edges": 9}}, r"column 'edges': row \d+ has a length of"),
        ({"packed": ["nodes", "edge"]}, "in packed, there is no column 'edge'"),
        ({"packed": ["row"]}, "'row' cannot be packed"),
        ({"packed": ["nodes"]}, "'edges' has a budget in max_tokens; add it to packed"),
        ({"packed": True, "keys": ["nodes"]}, "'edges' is to be packed, but keys"),
        ({"max_tokens": {"nodes": 24}, "packed": list(GRAPH), "packs": 2}, "'edges' has one width"),
        ({"max_tokens": {"nodes": 24, "row": 99}, "packs": 2}, "'row' holds one number"),
        (
            {"max_tokens": None, "batch_size": 2, "packed": ["nodes"], "length": 9},
            "needs max_tokens",
        ),
        ({"buckets": 2}, "buckets bound one length"),
        ({"length": {"nodes": 2}}, "'nodes': row .* more than length=2"),
        ({"row_multiple": 2}, "row_multiple needs packed=True"),
    ],
)
def test_what_cannot_hold_is_refused_by_name(options, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        fb.DataSet.open(graphs()).loader(**{"max_tokens": GRAPH} | options)


def test_row_multiple_refuses_rows_that_are_packs_already():
    ds = fb.DataSet.open({"input_ids": [[1, 2, 3]], "position_ids": [[0, 1, 0]]})
    with pytest.raises(ValueError, match="packs already"):
        ds.collate(packed=True, row_multiple=2)
