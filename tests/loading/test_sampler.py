import copy
import functools
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.arrays.plan.lazy import group_lazily

LENGTHS = np.arange(60) * 37 % 23 + 1


def sampler(**options):
    return fb.BatchSampler(fb.cluster, LENGTHS, **{"max_tokens": 48, "jitter": 0.5, **options})


def epoch(number, rank=0, world_size=1):
    plan = fb.cluster(LENGTHS, max_tokens=48, jitter=0.5, seed=0, epoch=number)
    return plan.shard(rank, world_size).tolist()


def take(iterable, count):
    return list(itertools.islice(iterable, count))


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (1, 2), (2, 5)])
def test_each_pass_is_the_next_epochs_shard(rank, world_size):
    s = sampler(rank=rank, world_size=world_size)
    for number in range(3):
        assert (s.epoch, len(s)) == (number, len(epoch(number, rank, world_size)))
        assert list(s) == epoch(number, rank, world_size)


@pytest.mark.parametrize(
    ("planner", "options"),
    [
        (fb.bucket, {"buckets": [8, 16, 24], "max_tokens": 72}),
        (fb.pack, {"max_tokens": 64}),
        (fb.pack, {"max_tokens": 64, "method": "sequential"}),
    ],
)
def test_the_other_planners_give_each_row_once(planner, options):
    ranks = [fb.BatchSampler(planner, LENGTHS, rank=r, world_size=4, **options) for r in range(4)]
    steps = list(zip(*ranks, strict=True))
    assert sorted(row for step in steps for batch in step for row in batch) == list(range(60))


def test_batches_are_lists_of_int():
    batch = next(iter(sampler()))
    assert type(batch) is list and {type(row) for row in batch} == {int}


@pytest.mark.parametrize("tail", ["split", "drop", "repeat"])
@pytest.mark.parametrize("rank", [0, 1])
def test_len_counts_no_batch_that_never_comes(rank, tail):
    s = fb.BatchSampler(fb.group, 5, batch_size=2, rank=rank, world_size=2, tail=tail)
    assert len(s) == len(list(s)) == (1 if tail == "drop" else 2)


@pytest.mark.parametrize("lengths", [3, [9, 9, 9], [[9, 9]] * 3])
def test_group_is_given_the_count_of_the_lengths(lengths):
    assert list(fb.BatchSampler(fb.group, lengths, seed=None, batch_size=2)) == [[0, 1], [2]]
    partial = functools.partial(fb.group, batch_size=2)
    assert list(fb.BatchSampler(partial, lengths, seed=None)) == [[0, 1], [2]]


def test_iter_changes_nothing_until_the_first_next():
    s = sampler()
    take(s, len(s))
    before = s.state_dict()
    iter(s), iter(s)
    assert (s.epoch, s.remaining, s.state_dict()) == (0, 0, before)


def test_calling_next_exactly_len_times_gives_whole_epochs():
    assert len({len(epoch(number)) for number in range(6)}) > 1
    s = sampler()
    for number in range(6):
        assert take(s, len(s)) == epoch(number)
        assert s.epoch == number


def test_an_unfinished_pass_runs_again_so_a_peek_loses_nothing():
    s = sampler()
    take(s, 3)
    assert s.remaining == len(s) - 3
    assert list(s) == epoch(0)


@pytest.mark.parametrize("finish", [list, lambda s: take(s, len(s))])
def test_set_epoch_overrides_the_advance(finish):
    s = sampler()
    for number in (4, 4, 5, 0, 2**64 - 1):
        s.set_epoch(number)
        assert s.remaining == len(epoch(number))
        assert finish(s) == epoch(number)


def test_set_epoch_after_a_prefetch_leaves_the_pass_running():
    s = sampler()
    batches = iter(s)
    first = take(batches, 2)
    s.sampler.set_epoch(0)
    assert first + list(batches) == epoch(0)
    assert s.epoch == 1


def test_an_overtaken_iterator_no_longer_moves_the_sampler():
    s = sampler()
    old = iter(s)
    next(old)
    s.set_epoch(7)
    assert list(old) == epoch(0)[1:]
    assert (s.epoch, list(s)) == (7, epoch(7))


@pytest.mark.parametrize("tail", ["split", "drop", "repeat"])
def test_num_batches_fixes_the_length_by_splitting(tail):
    ranks = [sampler(rank=rank, world_size=2, num_batches=25, tail=tail) for rank in (0, 1)]
    for _ in range(3):
        passes = [list(s) for s in ranks]
        assert [len(s) for s in ranks] == list(map(len, passes)) == [25, 25]
        assert all(passes[0] + passes[1])
        assert sorted(itertools.chain(*passes[0], *passes[1])) == list(range(60))


def test_num_batches_repeats_in_the_last_step_where_allowed_and_the_rows_run_out():
    def rank(number, **options):
        return list(fb.BatchSampler(fb.group, 5, seed=None, rank=number, world_size=2, **options))

    for batch_size in (1, 2):
        options = {"batch_size": batch_size, "num_batches": 3, "tail": "repeat"}
        assert [rank(0, **options), rank(1, **options)] == [[[0], [2], [4]], [[1], [3], [0]]]
    with pytest.raises(ValueError, match='pass tail="repeat"'):
        rank(0, batch_size=1, num_batches=3)
    with pytest.raises(ValueError, match="lower num_batches"):
        rank(0, batch_size=1, num_batches=4, tail="repeat")


def test_num_batches_that_cannot_be_met_is_an_error_unless_dropping_is_allowed():
    with pytest.raises(ValueError, match="num_batches=2 is too few"):
        len(sampler(num_batches=2))
    with pytest.raises(ValueError, match="lower num_batches"):
        len(sampler(num_batches=2**62))
    assert list(sampler(num_batches=2, tail="drop")) == epoch(0)[:2]


@given(st.integers(1, 5), st.sampled_from(["split", "drop", "repeat"]), st.sampled_from([1, 2]))
def test_step_tokens_sums_each_step_over_the_ranks(world_size, tail, columns):
    lengths = LENGTHS if columns == 1 else np.column_stack([LENGTHS, LENGTHS[::-1]])
    options = {"max_tokens": 48, "world_size": world_size, "tail": tail}
    ranks = [fb.BatchSampler(fb.cluster, lengths, rank=r, **options) for r in range(world_size)]
    tokens = ranks[-1].step_tokens().tolist()
    assert tokens == [sum(lengths[rows].sum() for rows in step) for step in zip(*ranks)]


def test_step_tokens_counts_rows_for_a_count_and_refuses_to_overflow():
    assert fb.BatchSampler(fb.group, 5, batch_size=2).step_tokens().tolist() == [2, 2, 1]
    with pytest.raises(ValueError, match=r"passes 2\*\*63"):
        fb.BatchSampler(fb.group, [2**62] * 2, batch_size=2).step_tokens()


@pytest.mark.parametrize("clone", [copy.copy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_has_the_position_and_then_goes_its_own_way(clone):
    s = sampler()
    batches = iter(s)
    take(batches, 3)
    other, state = clone(s), s.state_dict()
    list(batches)
    assert (other.state_dict(), list(other)) == (state, epoch(0))


def test_a_pickle_does_not_carry_the_plan():
    s = fb.BatchSampler(fb.group, 100_000, batch_size=2, rank=0, world_size=2)
    next(iter(s))
    assert len(pickle.dumps(s)) < 2000
    assert repr(s) == "BatchSampler(group, 100,000 rows, epoch 0, rank 0 of 2)"


@pytest.mark.parametrize("tail", ["split", "drop", "repeat"])
def test_no_rows_give_empty_epochs(tail):
    s = fb.BatchSampler(fb.cluster, [], batch_size=2, rank=1, world_size=2, tail=tail)
    assert (len(s), s.remaining, s.step_tokens().tolist(), list(s), s.epoch) == (0, 0, [], [], 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"planner": "cluster"}, TypeError, "planner"),
        ({"lengths": None}, TypeError, "lengths"),
        ({"lengths": True}, TypeError, "lengths"),
        ({"lengths": [1.5]}, TypeError, "lengths"),
        ({"lengths": [1, -2]}, ValueError, "row 1"),
        ({"lengths": 2**70}, ValueError, "lengths"),
        ({"seed": -1}, ValueError, "seed"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank"),
        ({"world_size": 0}, ValueError, "world_size"),
        ({"tail": "pad"}, ValueError, "tail"),
        ({"num_batches": 0}, ValueError, "num_batches"),
        ({"epoch": 1}, TypeError, "set_epoch"),
        ({"max_token": 5}, TypeError, "max_token"),
    ],
)
def test_bad_arguments_are_named_at_once(options, error, message):
    with pytest.raises(error, match=message):
        fb.BatchSampler(**{"planner": fb.cluster, "lengths": [1], "batch_size": 2, **options})


def test_a_planner_of_ones_own_is_checked():
    with pytest.raises(TypeError, match="must return a Plan, not list"):
        len(fb.BatchSampler(lambda lengths, seed, epoch: [[0]], [1]))
    with pytest.raises(IndexError, match="row 70 is out of range for 2 rows"):
        len(fb.BatchSampler(lambda lengths, **keys: fb.group(lengths, 2, **keys), [1, 70]))


def test_a_plan_that_repeats_rows_is_pointed_out_once():
    s = fb.BatchSampler(lambda lengths, **k: fb.group(lengths, 2, **k), [2, 2, 1, 3, 2, 1])
    with pytest.warns(UserWarning, match=r"repeats rows: row 1 .*len\(lengths\)") as caught:
        list(s), list(s)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="row 2 comes more than once"):
        len(fb.BatchSampler(lambda n, seed, epoch: fb.Plan([2, -1], [0, 2]), 3))


@given(st.integers(0, 30), st.integers(1, 5), st.sampled_from([fb.cluster, group_lazily]))
def test_uneven_ranks_differ_by_one_step_and_no_batch_is_split(rows, world_size, planner):
    options = {"batch_size": 3, "world_size": world_size, "tail": "uneven"}
    ranks = [fb.BatchSampler(planner, LENGTHS[:rows], rank=r, **options) for r in range(world_size)]
    whole = list(fb.BatchSampler(planner, LENGTHS[:rows], batch_size=3))
    assert ranks[0].step_tokens().sum() == LENGTHS[:rows].sum()
    assert [len(s) for s in ranks] == [len(whole[rank::world_size]) for rank in range(world_size)]
    assert sorted(itertools.chain(*ranks)) == sorted(whole)
