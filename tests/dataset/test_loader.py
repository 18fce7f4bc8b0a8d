"""`DataSet.loader`, for each way of planning."""

import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb

WAYS = {
    "group": {"batch_size": 4},
    "cluster": {"batch_size": 4, "cluster": True},
    "budget": {"max_tokens": 40, "planner_options": {"jitter": 0.3}},
    "buckets": {"max_tokens": 40, "buckets": 3},
    "packed": {"max_tokens": 40, "packed": True},
    "packs": {"max_tokens": 20, "packs": 3},
    "packs of few rows": {"batch_size": 2, "max_tokens": 20, "packs": 2},
}


def numbered(lengths):
    """Row `r` holds the token `r + 1`, so that a batch shows its rows."""
    tokens = np.repeat(np.arange(1, len(lengths) + 1, dtype=np.uint16), lengths)
    x = fb.Ragged.from_lengths(tokens, lengths)
    return fb.DataSet.open(
        {"x": x, "y": np.arange(len(lengths)), "same": x}, length_key="x", aligned=["same"]
    )


LENGTHS = np.random.default_rng(0).integers(1, 18, 201)
DS = numbered(LENGTHS)


def rows_of(batches):
    rows = []
    for batch in batches:
        x = batch["x"]
        assert x.dtype == np.int64 and np.array_equal(x, batch["same"])
        starts = x[(batch["position_ids"] == 0) & (x > 0)] if "position_ids" in batch else x[:, 0]
        assert np.array_equal(x[x > 0], np.repeat(starts, LENGTHS[starts - 1]))
        assert "y" not in batch or np.array_equal(batch["y"], starts - 1)
        rows += (starts - 1).tolist()
    return rows


@pytest.mark.parametrize("buffer", [None, 50])
@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("way", WAYS)
def test_on_two_ranks_resumed_on_three_every_row_comes_once(way, seed, buffer):
    part, _ = DS.split(0.9, 0.1, seed=1)
    options = WAYS[way] | {"seed": seed, "buffer": buffer, "num_workers": 2 if seed else 0}
    if seed is None:
        options["planner_options"] = None
    rows, states = [], []
    for rank in range(2):
        loader = part.loader(**options, rank=rank, world_size=2)
        loader.set_epoch(1)
        rows += rows_of(itertools.islice(loader, 5))
        states.append(json.loads(json.dumps(loader.state_dict())))
    assert states[0] == states[1]
    steps = set()
    for rank in range(3):
        loader = pickle.loads(pickle.dumps(part.loader(**options, rank=rank, world_size=3)))
        loader.load_state_dict(states[0])
        expected, batches = len(loader) - 5, list(loader)
        steps |= {expected, len(batches)}
        rows += rows_of(batches)
        if "packs" in options:
            shapes = {array.shape for batch in batches for array in batch.values()}
            assert shapes == {(options["packs"], 20)}
    assert sorted(rows) == part.valid_idxs.tolist() and len(steps) == 1


def test_each_way_takes_its_planners_order_in_each_epoch():
    for way, planner, options in [
        ("group", lambda lengths, **k: fb.group(len(lengths), **k), {"batch_size": 4}),
        ("cluster", fb.cluster, {"batch_size": 4}),
        ("budget", fb.cluster, {"max_tokens": 40, "jitter": 0.3}),
        ("buckets", fb.bucket, {"max_tokens": 40, "buckets": 3}),
        ("packed", fb.pack, {"max_tokens": 40}),
        ("packs", fb.pack, {"max_tokens": 20}),
    ]:
        loader = DS.loader(**WAYS[way], seed=5)
        for epoch in range(2):
            plan = planner(LENGTHS, **options, seed=5, epoch=epoch)
            assert len(loader) == -(-len(plan) // WAYS[way].get("packs", 1))
            assert rows_of(loader) == plan.indices.tolist()
    assert rows_of(DS.loader(4)) == list(range(201))


@settings(max_examples=60)
@given(
    st.lists(st.integers(0, 30), max_size=20),
    st.integers(8, 40),
    st.integers(1, 8),
    st.sampled_from([{}, {"buckets": 2}, {"buckets": [3, 7, 30]}, {"packed": True}, {"packs": 2}]),
)
def test_the_array_never_exceeds_max_tokens(lengths, budget, multiple, way):
    options = {"max_tokens": budget, "multiple_of": multiple, "oversize": "drop", "seed": 0}
    seen = set()
    for batch in numbered(np.array(lengths, int)).loader(**options, **way):
        assert batch["x"].size <= budget * way.get("packs", 1)
        assert batch["x"].shape[1] % multiple == 0
        seen |= set(batch["x"].ravel().tolist())
    widest = budget - budget % multiple
    if isinstance(way.get("buckets"), list):
        bounds = [bound + -bound % multiple for bound in way["buckets"]]
        widest = max(bound for bound in bounds if bound <= budget)
    assert seen - {0} == {row + 1 for row, size in enumerate(lengths) if 0 < size <= widest}


def test_buckets_pad_to_their_bounds():
    batches = DS.loader(8, buckets=[5, 16], oversize="alone", seed=0, num_rows=8)
    assert {batch["same"].shape for batch in batches} == {(8, 5), (8, 16), (8, 17)}
    assert batches.fetch([])["x"].shape == (8, 0)  # by which Keras learns that the width varies


def test_a_fixed_length_counts_against_the_budget():
    assert max(batch["x"].size for batch in DS.loader(max_tokens=70, length=20)) == 60
    packs = DS.loader(max_tokens=70, packed=True, length=64)
    assert {batch["x"].shape for batch in packs} == {(1, 64)}


def test_a_step_of_packs_holds_only_tokens():
    loader = numbered([3, 2, 2]).loader(max_tokens=3, packs=2)
    assert list(loader.sampler) == [[0, 1], [2]]
    assert loader.step_tokens().tolist() == [5, 2]
    _, last = loader
    assert list(last) == ["x", "same", "position_ids", "segment_ids"]
    assert last["segment_ids"].tolist() == [[1, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("way", WAYS)
def test_num_batches_and_an_uneven_tail_keep_every_row(way):
    loader = DS.loader(**WAYS[way], seed=0, num_batches=90)
    assert len(loader) == len(batches := list(loader)) == 90
    assert sorted(rows_of(batches)) == list(range(201))
    shares = [DS.loader(**WAYS[way], seed=0, rank=r, world_size=7, tail="uneven") for r in range(7)]
    assert sorted(rows_of(itertools.chain(*shares))) == list(range(201))


def test_a_classic_set_clusters_by_its_paragraphs():
    shared = {"x": [[[[1, 2, 3], [4]], [[5]]]]}
    ds = fb.DataSet({"q": [[1], [2], [3]], "*x": [[0, 1], [0, 0], [0, 1]]}, "train", shared)
    assert [batch["x"].shape for batch in ds.loader(2, cluster=True)] == [(2, 1, 1), (1, 2, 3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give batch_size, max_tokens or both"),
        ({"batch_size": 4, "packs": 2}, "needs max_tokens"),
        ({"max_tokens": 40, "packs": 2, "buckets": 2}, "buckets and packed are different ways"),
        ({"max_tokens": 40, "packs": 2, "keys": ["x", "y"]}, "column 'y' cannot go with packs"),
        ({"max_tokens": 40, "packs": 2, "index": "at"}, "index= cannot go with packs"),
        ({"max_tokens": 40, "packs": 2, "oversize": "alone"}, "one shape"),
        ({"max_tokens": 40, "num_rows": 4}, "past max_tokens"),
        ({"max_tokens": 40, "length": 41}, "a width of 41"),
        ({"batch_size": 4, "num_rows": 3}, "more than num_rows=3"),
        ({"batch_size": 4, "length": 16}, "column 'x': row .* has 17 tokens"),
        ({"batch_size": 4, "length": 20, "buckets": 2}, "cannot go with length"),
        ({"max_tokens": 40, "packed": True, "length": 9, "oversize": "alone"}, "one shape"),
        ({"max_tokens": 40, "packs": 2, "planner_options": {"jitter": 1}}, "jitter"),
        ({"max_tokens": 40, "seed": 0, "planner_options": {"jitter": -1}}, "jitter"),
        ({"batch_size": 4, "num_rows": 4, "fill": {"y": 0.5}}, "column 'y': fill"),
        ({"batch_size": 4, "jitter": 0.1}, "go in planner_options"),
        ({"batch_size": 4, "planner_options": {"seed": 1}}, "cannot hold 'seed'"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DS.loader(**options)


@given(st.data(), st.sampled_from(["left", "right"]))
def test_nested_lists_come_from_a_loader_as_from_collate(data, side):
    words = st.lists(st.integers(0, 9), max_size=3)
    paragraphs = data.draw(st.lists(st.lists(st.lists(words, max_size=3), max_size=3), min_size=1))
    paths = data.draw(st.lists(st.tuples(st.integers(0, len(paragraphs) - 1)), min_size=1))
    ds = fb.DataSet({"*p": paths, "own": [paragraphs[n] for (n,) in paths]}, "", {"p": paragraphs})
    ds = ds.select(slice(None, None, -1))
    options = {"masks": True, "side": side, "fill": 7, "multiple_of": 2, "dtype": "int16"}
    for batch in pickle.loads(pickle.dumps(ds.loader(2, seed=0, index="at", **options))):
        expected = ds.collate(batch.pop("at"), **options)
        assert list(batch) == list(expected)
        for key, array in batch.items():
            assert array.dtype == expected[key].dtype and np.array_equal(array, expected[key])


def test_an_inner_list_that_is_too_long_is_named():
    loader = fb.DataSet.open({"x": [[[1]], [[1, 2, 3]]]}).loader(1, length=(None, 2))
    with pytest.raises(ValueError, match="column 'x': row 1 has a list of 3 items"):
        list(loader)


@pytest.mark.parametrize("buffer", [None, 50])
@pytest.mark.parametrize(("before", "after"), [*itertools.permutations(WAYS, 2)][::2])
def test_replan_gives_the_other_rows_once_by_another_way(before, after, buffer):
    rows = []
    for rank in range(2):
        loader = DS.loader(**WAYS[before], seed=1, buffer=buffer, rank=rank, world_size=2)
        rows += rows_of(itertools.islice(loader, 3))
    state = json.loads(json.dumps(loader.state_dict()))
    for rank in range(3):
        loader = DS.loader(**WAYS[after], seed=1, buffer=buffer, rank=rank, world_size=3)
        with pytest.raises(ValueError, match="replan=True takes those"):
            loader.load_state_dict(state)
        loader.load_state_dict(state, replan=True)
        batches = list(loader)
        rows += rows_of(batches)
        if "packs" in WAYS[after]:
            assert {batch["x"].shape for batch in batches} == {(WAYS[after]["packs"], 20)}
    assert sorted(rows) == list(range(201))


@pytest.mark.parametrize("order", [1, -1])
def test_replan_works_on_a_column_of_nested_lists(order):
    ds = fb.DataSet.open({"x": [[[1]] * size for size in LENGTHS]})
    first, second = [ds.loader(4, cluster=flag, seed=0, index="at") for flag in (True, False)][
        ::order
    ]
    batches = list(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict(), replan=True)
    assert sorted(np.concatenate([batch["at"] for batch in [*batches, *second]])) == [*range(201)]


@pytest.mark.parametrize(
    "size", [{"batch_size": 4}, {"max_tokens": 40}, {"batch_size": 4, "buffer": 9}]
)
def test_a_fixed_length_can_drop_the_longer_rows(size):
    batches = list(DS.loader(**size, length=10, oversize="drop", seed=0))
    assert sorted(rows_of(batches)) == np.flatnonzero(LENGTHS <= 10).tolist()
    assert max(batch["x"].shape for batch in batches) == (4, 10)


def test_a_budget_needs_the_lengths_of_a_column_that_comes():
    ds = fb.DataSet.open(
        {"x": [[1], [2]], "wide": [[1] * 9] * 2, "same": [[3], [4]]}, length_key="x"
    )
    assert next(iter(ds.loader(max_tokens=2, keys=["same"])))["same"].shape == (2, 1)
    with pytest.raises(ValueError, match="go by column 'x', the length_key, which keys leaves out"):
        ds.loader(max_tokens=9, keys=["wide"])
    with pytest.raises(ValueError, match=r"\['text'\] has none; turn text into ids"):
        fb.DataSet.open({"text": ["a"]}).loader(max_tokens=9)
