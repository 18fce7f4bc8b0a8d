import hashlib
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.loading.test_sampler import take

LENGTHS = np.arange(5000) * 37 % 23 + 1
PLANNINGS = st.sampled_from(
    [
        (fb.cluster, {"max_tokens": 24}),
        (fb.cluster, {"max_tokens": 40, "jitter": 0.0}),
        (fb.pack, {"max_tokens": 30}),
        (fb.bucket, {"buckets": [4, 9], "batch_size": 4}),
        (fb.group, {"batch_size": 3}),
    ]
)


def through_json(state):
    return json.loads(json.dumps(state))


def ranks_of(world_size, planner=fb.pack, lengths=LENGTHS, buffer=300, **options):
    options = options or {"max_tokens": 64}
    return [
        fb.BufferedSampler(planner, lengths, buffer, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def rows_of(passes):
    return [row for batches in passes for batch in batches for row in batch]


def run_with_changes(make, lengths, stretches):
    """The rows of one epoch, over `(world_size, planning, steps)` stretches and then one rank."""
    seen, state, last = [], None, None
    for world_size, planning, steps in [*stretches, (1, (fb.group, {"batch_size": 2}), 999)]:
        planner, options = planning
        ranks = [make(planner, rank=r, world_size=world_size, **options) for r in range(world_size)]
        try:
            for each in ranks if state else ():
                each.load_state_dict(through_json(state), replan=planning != last)
            iterators = list(map(iter, ranks))
            for _ in range(steps):
                step = [next(iterator, None) for iterator in iterators]
                if step == [None] * world_size:
                    return seen
                assert all(step), "the ranks take equal steps, none of them empty"
                seen += rows_of([step])
                state, last = ranks[0].state_dict(), planning
                assert all(each.state_dict() == state for each in ranks)
        except ValueError as error:
            assert world_size > 1 and "too few to split" in str(error)
    raise AssertionError("the epoch did not end")


CHANGES = {
    "lengths": st.lists(st.integers(0, 9), max_size=120),
    "seed": st.none() | st.integers(0, 2**64 - 1),
    "stretches": st.lists(st.tuples(st.integers(1, 4), PLANNINGS, st.integers(0, 6)), max_size=6),
}
BUFFERS = st.integers(1, 12) | st.integers(1, 130)


@settings(max_examples=150)
@given(buffer=BUFFERS, **CHANGES)
def test_each_row_comes_once_over_any_changes_of_ranks_and_planner(
    lengths, buffer, seed, stretches
):
    def make(planner, **options):
        return fb.BufferedSampler(planner, lengths, buffer, seed=seed, **options)

    assert sorted(run_with_changes(make, lengths, stretches)) == list(range(len(lengths)))


@settings(max_examples=100)
@given(buffer=BUFFERS, **CHANGES)
def test_each_item_of_a_stream_comes_once_too(lengths, buffer, seed, stretches):
    def make(planner, **options):
        items = iter(range(len(lengths)))
        options |= {"length": lengths.__getitem__, "seed": seed}
        return fb.batch_stream(planner, items, buffer, **options)

    assert sorted(run_with_changes(make, lengths, stretches)) == list(range(len(lengths)))


@settings(max_examples=100)
@given(**CHANGES)
def test_and_each_row_of_a_whole_plan(lengths, seed, stretches):
    def make(planner, **options):
        return fb.BatchSampler(planner, lengths, seed=seed, **options)

    assert sorted(run_with_changes(make, lengths, stretches)) == list(range(len(lengths)))


@settings(max_examples=15)
@given(
    st.integers(1, 3), st.integers(4, 90), st.sampled_from(["split", "drop", "uneven"]), st.data()
)
def test_resuming_on_the_same_ranks_gives_the_very_same_batches(world_size, buffer, tail, data):
    def make():
        options = {"max_tokens": 64, "tail": tail}
        return ranks_of(world_size, fb.pack, LENGTHS[:150], buffer, **options)[0]

    sampler = make()
    first, second = list(sampler), list(sampler)
    sampler, seen = make(), []
    while sampler.remaining:
        assert (len(sampler), sampler.remaining) == (len(first), len(first) - len(seen))
        steps = sampler.steps(0)
        assert [steps[-1].tolist(), steps[0].tolist()] == [first[-1], first[len(seen)]]
        seen += take(sampler, data.draw(st.integers(1, min(sampler.remaining, 9))))
        state, sampler = sampler.state_dict(), make()
        sampler.load_state_dict(through_json(state))
    assert (seen, list(sampler), list(sampler)) == (first, [], second)
    assert first != second


def test_a_last_buffer_may_have_fewer_rows_than_there_are_ranks():
    passes = list(map(list, ranks_of(8, lengths=LENGTHS[:601])))
    assert len(set(map(len, passes))) == 1
    assert sorted(rows_of(passes)) == list(range(601))


def test_no_batch_is_split_or_dropped_between_buffers():
    passes = list(map(list, ranks_of(3, fb.group, 1200, 40, batch_size=4, tail="drop")))
    assert {len(batch) for batches in passes for batch in batches} == {4}
    assert sorted(rows_of(passes)) == list(range(1200))


def test_starting_resuming_and_saving_plan_a_few_buffers():
    sizes = []

    def planner(lengths, seed, epoch):
        sizes.append(len(lengths))
        return fb.pack(lengths, 64, seed=seed, epoch=epoch)

    sampler, other = (fb.BufferedSampler(planner, LENGTHS, 100) for _ in range(2))
    next(iter(sampler))
    assert sizes == [100]
    take(sampler, 700)
    sizes.clear()
    state = sampler.state_dict(consumed=650)
    assert (sizes, len(json.dumps(state)) < 300) == ([], True)
    other.load_state_dict(state)
    assert next(iter(other)) == sampler.steps(0)[650].tolist()
    assert len(sizes) <= 8


def test_a_buffer_is_short_runs_from_all_over_the_rows():
    def first_buffer(epoch):
        sampler = fb.BufferedSampler(fb.group, 10**12, 10_240, batch_size=10_240)
        sampler.set_epoch(epoch)
        return np.sort(next(iter(sampler)))

    rows = first_buffer(0)
    assert np.array_equal(rows.reshape(-1, 10), rows[::10, None] + np.arange(10))
    assert np.bincount(rows // 10**11).min() > 700
    assert len({int(first_buffer(epoch)[0]) % 10 for epoch in range(6)}) > 1


@pytest.mark.parametrize("rows", [4096, 4099, 10_001])
def test_runs_of_several_rows_cover_every_row(rows):
    batches = fb.BufferedSampler(fb.group, rows, 3100, batch_size=500)
    assert sorted(rows_of([batches])) == list(range(rows))


def test_a_seed_gives_the_released_order():
    batches = list(ranks_of(2, buffer=2100)[1])
    assert hashlib.sha256(repr(batches).encode()).hexdigest()[:16] == "80df8888288e24a8"


def test_lengths_may_be_a_memory_map_ragged_rows_or_columns(tmp_path):
    np.save(tmp_path / "lengths.npy", LENGTHS.astype(">u2"))
    mapped = np.load(tmp_path / "lengths.npy", mmap_mode="r")
    ragged = fb.Ragged.from_lengths(np.zeros(LENGTHS.sum(), bool), LENGTHS)
    (plain,) = ranks_of(1)
    first = take(plain, 50)
    for lengths in (mapped, ragged, LENGTHS.tolist()):
        (sampler,) = ranks_of(1, lengths=lengths)
        assert take(sampler, 50) == first
        assert sampler.state_dict() == plain.state_dict()
    pairs = np.column_stack([LENGTHS, LENGTHS[::-1]])
    batches = list(fb.BufferedSampler(fb.cluster, pairs, 500, max_tokens=64))
    assert max(len(batch) * pairs[batch].max() for batch in batches) <= 64


@pytest.mark.parametrize(("length", "message"), [(99, "row 4321 has 99"), (-1, "row 4321")])
def test_an_error_names_the_row_by_its_own_number(length, message):
    lengths = LENGTHS.copy()
    lengths[4321] = length
    with pytest.raises(ValueError, match=message):
        list(ranks_of(1, lengths=lengths)[0])


def test_num_batches_answers_len_without_planning_and_is_met_by_splitting():
    def never(lengths, seed, epoch):
        raise AssertionError

    assert len(fb.BufferedSampler(never, LENGTHS, 100, num_batches=7)) == 7
    needed = len(ranks_of(2)[0])
    passes = list(map(list, ranks_of(2, max_tokens=64, num_batches=needed + 9)))
    assert list(map(len, passes)) == [needed + 9] * 2
    assert sorted(rows_of(passes)) == list(range(5000))
    cut = list(ranks_of(2, max_tokens=64, num_batches=100, tail="drop")[0])
    assert (len(cut), cut[:50]) == (100, passes[0][:50])
    for count, way_out in [(100, "raise it"), (needed - 1, "raise it"), (5000, "lower it")]:
        with pytest.raises(ValueError, match=f"num_batches={count} cannot be met.*{way_out}"):
            list(ranks_of(2, max_tokens=64, num_batches=count)[0])


def test_step_tokens_sums_each_step_over_the_ranks():
    ranks = ranks_of(3, max_tokens=64, tail="uneven")
    tokens = ranks[0].step_tokens().tolist()
    steps = itertools.zip_longest(*ranks, fillvalue=[])
    assert tokens == [LENGTHS[rows_of([step])].sum() for step in steps]


def test_a_state_from_other_settings_or_rows_is_refused():
    (sampler,) = ranks_of(1)
    row = take(sampler, 200)[-1][0]
    state, changed = sampler.state_dict(), LENGTHS.copy()
    changed[row] += 1
    others = {
        "buffer=300, not buffer=301": ranks_of(1, buffer=301)[0],
        "buffer=300, not buffer=None": fb.BatchSampler(fb.pack, LENGTHS, max_tokens=64),
        "other data": ranks_of(1, lengths=LENGTHS[:-1])[0],
        "another plan": ranks_of(1, lengths=changed)[0],
        "other options": ranks_of(1, max_tokens=65)[0],
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=f"{message}|lengths differ"):
            other.load_state_dict(state)


def test_a_pickle_has_the_position():
    (sampler,) = ranks_of(1)
    take(sampler, 200)
    copy = pickle.loads(pickle.dumps(sampler))
    assert copy.state_dict() == sampler.state_dict()
    assert repr(copy) == "BufferedSampler(pack, 5,000 rows, epoch 0, rank 0 of 1)"
