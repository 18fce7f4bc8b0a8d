"""`together`, `within` and `distinct` in samplers: any planner, any ranks, and resuming."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.loading import pack_steps

BUDGET, ROWS, BOUNDS = 40, 7, [4, 8, 12]


def longest_first(lengths, seed, epoch, **limits):
    plan = fb.cluster(lengths, **limits)
    return plan[::-1]


def own_packs(lengths, seed, epoch):
    return fb.pack(lengths, BUDGET, seed=seed, epoch=epoch)


def padded(lengths, multiple=1):
    return (len(lengths) * -(-lengths.max(axis=0) // multiple) * multiple <= BUDGET).all()


def packs_needed(lengths):
    packs, tokens, rows = 1, 0, 0
    for length in lengths:
        if tokens + length > BUDGET or rows == 4:
            packs, tokens, rows = packs + 1, 0, 0
        tokens, rows = tokens + length, rows + 1
    return packs


# A planner, its options, its columns of lengths, and whether a batch's lengths are in its limits.
PLANNERS = {
    "group": (fb.group, {"batch_size": ROWS}, (), lambda own: len(own) <= ROWS),
    "cluster": (fb.cluster, {"max_tokens": BUDGET, "multiple_of": 2}, (), padded),
    "cluster of pairs": (
        fb.cluster,
        {"max_tokens": BUDGET, "batch_size": ROWS, "width_multiple": 4},
        (2,),
        lambda own: padded(own, 4) and len(own) <= ROWS,
    ),
    "bucket": (
        fb.bucket,
        {"buckets": BOUNDS, "max_tokens": BUDGET},
        (),
        lambda own: padded(own, 4),
    ),
    "pack": (fb.pack, {"max_tokens": BUDGET, "quadratic": 9}, (), lambda own: own.sum() <= BUDGET),
    "pack of pairs": (
        fb.pack,
        {"max_tokens": [BUDGET, 50], "row_multiple": [1, 8]},
        (2,),
        lambda own: own[:, 0].sum() <= BUDGET and (-(-own[:, 1] // 8) * 8).sum() <= 50,
    ),
    "pack of few rows": (
        fb.pack,
        {"max_tokens": BUDGET, "max_rows": 4, "method": "sequential"},
        (),
        lambda own: packs_needed(own) == 1,
    ),
    "steps of packs": (
        pack_steps,
        {"max_tokens": BUDGET, "max_rows": 4, "packs": 2},
        (),
        lambda own: packs_needed(own) <= 2,
    ),
    "own": (longest_first, {"max_tokens": BUDGET}, (), padded),
    "own packs": (own_packs, {}, (), lambda own: own.sum() <= BUDGET),
}


def make_keys(rng, rules):
    """Groups of up to three rows, which can keep all the rules at once."""
    sizes = rng.integers(1, 4, rng.integers(30, 60))
    together = np.repeat(rng.permutation(len(sizes)) - 9, sizes)
    within = np.repeat(rng.integers(3, size=len(sizes)), sizes)
    distinct = np.concatenate([rng.choice(90, (size, 2), replace=False) for size in sizes])
    distinct = distinct if rng.integers(2) else distinct[:, 0]
    order = rng.permutation(len(together))
    keys = {"together": together, "within": within, "distinct": distinct}
    return len(order), {rule: keys[rule][order] for rule in rules}


def check_rules(batch, keys):
    if "together" in keys:
        assert np.isin(keys["together"], keys["together"][batch]).sum() == len(batch)
    if "within" in keys:
        assert len(set(keys["within"][batch])) == 1
    if "distinct" in keys:
        assert len(np.unique(keys["distinct"][batch])) == keys["distinct"][batch].size


@pytest.mark.parametrize("name", PLANNERS)
@settings(max_examples=60)
@given(
    rules=st.sets(st.sampled_from(["together", "within", "distinct"]), min_size=1),
    data_seed=st.integers(0, 2**32),
    seed=st.none() | st.integers(0, 9),
    worlds=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    tail=st.sampled_from(["split", "drop", "repeat", "uneven"]),
    buffer=st.none() | st.integers(20, 60),
    replan=st.booleans(),
)
def test_every_mix_keeps_its_rules_on_any_ranks(
    name, rules, data_seed, seed, worlds, tail, buffer, replan
):
    rng = np.random.default_rng(data_seed)
    planner, options, shape, fits = PLANNERS[name]
    count, keys = make_keys(rng, rules)
    lengths = rng.integers(0, 13, (count, *shape))
    seen, state = Counter(), None
    for phase, world_size in enumerate(worlds, 1):
        if replan and phase == 2 and not name.startswith("own") and not shape:
            planner, options, _, fits = PLANNERS["group" if name == "cluster" else "cluster"]
        given = {"seed": seed, "world_size": world_size, "tail": tail, **keys, **options}
        kind, rest = fb.BatchSampler, ()
        if buffer and "together" not in rules:
            kind, rest = fb.BufferedSampler, (buffer,)
        samplers = [kind(planner, lengths, *rest, rank=r, **given) for r in range(world_size)]
        steps, is_last = [], phase == len(worlds)
        for sampler in samplers:
            if state:
                sampler.load_state_dict(state, replan=replan and not name.startswith("own"))
            expected, batches = sampler.remaining, list(pickle.loads(pickle.dumps(sampler)))
            assert len(batches) == expected and (state or len(sampler) == expected)
            steps.append(len(batches))
            for batch in batches if is_last else batches[:1]:
                assert batch and fits(lengths[batch])
                check_rules(batch, keys)
                seen.update(batch)
        assert max(steps) - min(steps) <= (tail == "uneven")
        if not is_last:
            if min(steps) < 2:
                return
            next(iter(samplers[0]))
            state = json.loads(json.dumps(samplers[0].state_dict()))
    assert tail == "drop" or len(seen) == count
    assert tail == "repeat" or set(seen.values()) <= {1}


@pytest.mark.parametrize("tail", ["split", "repeat"])
def test_num_batches_splits_only_between_groups(tail):
    keys = {"together": np.arange(36) % 12}
    given = {"batch_size": 18, "world_size": 2, "tail": tail, **keys}
    ranks = [fb.BatchSampler(fb.group, 36, rank=r, num_batches=5, **given) for r in (0, 1)]
    batches = [batch for sampler in ranks for batch in sampler]
    assert len(batches) == 10 and sorted(np.concatenate(batches)) == list(range(36))
    for batch in batches:
        check_rules(batch, keys)
    with pytest.raises(ValueError, match="12 groups of rows that stay together"):
        len(list(fb.BatchSampler(fb.group, 36, rank=0, num_batches=7, **given)))


def test_the_keys_of_within_are_shuffled_together_and_share_their_buckets():
    lengths, keys = np.arange(400) % 97 + 1, np.arange(400) // 100
    sampler = fb.BatchSampler(fb.bucket, lengths + keys, buckets=3, batch_size=5, within=keys)
    assert len(set(sampler.order._whole_plan(0, None).widths)) == 3
    first, second = ([keys[batch[0]] for batch in sampler] for _ in range(2))
    assert np.count_nonzero(np.diff(first)) > 40 and first != second


def test_drop_last_gives_only_full_batches():
    keys = np.arange(22) // 2
    for rule in ("together", "distinct"):
        sampler = fb.BatchSampler(fb.group, 22, batch_size=4, drop_last=True, **{rule: keys})
        assert [len(batch) for batch in sampler] == [4] * 5
    with pytest.raises(ValueError, match="divides batch_size=5, but key 0 of together has 2"):
        len(fb.BatchSampler(fb.group, 22, batch_size=5, drop_last=True, together=keys))


@pytest.mark.parametrize("planner", [fb.cluster, fb.pack])
def test_a_group_over_the_budget_is_named_or_dropped_or_alone(planner):
    def batches(**options):
        given = {"max_tokens": 8, "together": [5, -70, 5, -70], "seed": None, **options}
        return sorted(fb.BatchSampler(planner, [1, 4, 2, 5], **given))

    with pytest.raises(
        ValueError, match=r"key -70 of together has 2 rows, which take (113|125)% of"
    ):
        batches()
    assert batches(oversize="drop") == [[0, 2]]
    assert batches(oversize="alone") == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"together": [9, 9, 9, 1, 2]}, "key 9 of together has 3 rows, more than the 2"),
        ({"together": [9, 9, 1, 2, 3], "within": [4, 5, 4, 4, 4]}, "key 9 .* both key 4 of within"),
        ({"together": [1, 9, 9, 2, 3], "distinct": [4, 5, 5, 4, 4]}, "key 9 .* key 5 of distinct"),
        ({"distinct": [8] * 5, "world_size": 2, "rank": 0}, "key 8 of distinct is in 5 rows"),
        ({"distinct": [1, 8, 8, 8, 8], "num_batches": 3}, "key 8 .* more than num_batches=3"),
        ({"within": [1, 2]}, "within must have a key for each of 5 rows, but has 2"),
        ({"within": [1, None, 2, 2, 2]}, r"within\[1\]"),
    ],
)
def test_what_cannot_hold_is_an_error_that_names_the_key(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(fb.BatchSampler(fb.group, 5, batch_size=2, **options))


def test_together_is_refused_with_a_buffer():
    with pytest.raises(ValueError, match="together cannot go with buffer"):
        fb.BufferedSampler(fb.group, 4, 2, batch_size=2, together=[0, 0, 1, 1])


@pytest.mark.parametrize("other", [{}, {"within": [0, 1, 0, 1]}, {"distinct": [0, 0, 1, 1]}])
def test_a_state_is_refused_under_other_keys(other):
    state = fb.BatchSampler(fb.group, 4, batch_size=2, within=[0, 0, 1, 1]).state_dict()
    with pytest.raises(ValueError, match="other keys for together, within or distinct"):
        fb.BatchSampler(fb.group, 4, batch_size=2, **other).load_state_dict(state, replan=True)


def test_no_rows_make_no_batches():
    assert not list(fb.BatchSampler(fb.pack, [], max_tokens=4, together=[], within=[], distinct=[]))


@pytest.mark.parametrize("planner", [fb.cluster, fb.pack])
def test_lengths_that_change_between_epochs_are_measured_again(planner):
    lengths = np.ones(8, np.int16)
    sampler = fb.BatchSampler(planner, lengths, max_tokens=8, together=np.arange(8) // 2)
    assert [len(batch) for batch in sampler] == [8]
    lengths[:] = 4
    assert [len(batch) for batch in sampler] == [2] * 4


@pytest.mark.parametrize("planner", [fb.cluster, longest_first])
@pytest.mark.parametrize(
    "rules",
    [{"within": [0, 1, 0, 1]}, {"within": [0, 1, 0, 1], "distinct": [0, 1, 2, 3]}],
    ids=["within", "both"],
)
def test_a_long_row_is_named_by_its_number_among_all_rows(planner, rules):
    with pytest.raises(ValueError, match="row 3 has 300 tokens"):
        list(fb.BatchSampler(planner, [1, 2, 3, 300], max_tokens=BUDGET, **rules))


def test_a_long_row_of_a_group_is_named_by_its_key():
    with pytest.raises(ValueError, match="a row with key 7 of together has 300 tokens"):
        list(fb.BatchSampler(fb.cluster, [1, 2, 300], max_tokens=BUDGET, together=[5, 7, 7]))


def test_a_users_planner_is_given_the_dtype_of_the_users_lengths():
    def planner(lengths, seed, epoch):
        return fb.cluster(lengths * 1000, max_tokens=300_000)

    sampler = fb.BatchSampler(planner, np.array([200, 200, 1]), within=[0, 0, 1])
    assert sorted(map(list, sampler)) == [[0], [1], [2]]
