import itertools
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.arrays.plan.lazy import group_lazily
from tests.loading.test_sampler import take

TAILS = st.sampled_from(["split", "drop", "repeat"])


def ranks_of(planner, rows, world_size, **options):
    return [
        fb.BatchSampler(planner, rows, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def rows_of(passes):
    """The rows in the order of the steps, and within a step of the ranks."""
    return [row for step in zip(*passes, strict=True) for batch in step for row in batch]


def test_one_rank_gets_the_batches_of_windows():
    windows = fb.Windows(np.arange(9000), 1)
    sampler = fb.BatchSampler(group_lazily, len(windows), seed=3, batch_size=7)
    for epoch in range(2):
        assert list(sampler) == [x[:, 0].tolist() for x in windows.batches(7, seed=3, epoch=epoch)]


@settings(max_examples=300)
@given(
    st.integers(0, 50), st.integers(1, 7), st.integers(1, 5), TAILS, st.none() | st.integers(1, 12)
)
def test_ranks_take_as_many_steps_and_rows_as_from_a_stored_plan(
    rows, size, world_size, tail, num_batches
):
    options = {"batch_size": size, "tail": tail, "num_batches": num_batches, "seed": None}
    lazy = ranks_of(group_lazily, rows, world_size, **options)
    try:
        expected = [list(sampler) for sampler in ranks_of(fb.group, rows, world_size, **options)]
    except ValueError as error:
        with pytest.raises(ValueError) as caught:
            len(lazy[0])
        assert str(caught.value) == str(error)
        return
    tokens, last = lazy[0].step_tokens().tolist(), lazy[-1].steps(0)
    passes = [list(sampler) for sampler in lazy]
    assert list(map(len, passes)) == list(map(len, expected))
    assert rows_of(passes) == rows_of(expected)
    assert all(0 < len(batch) <= size for batch in itertools.chain(*passes))
    assert tokens == [sum(map(len, step)) for step in zip(*passes)]
    assert [last[step].tolist() for step in range(len(last))] == passes[-1]


@given(
    st.integers(80, 200),
    st.integers(2, 7),
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), max_size=2),
    st.integers(1, 3),
)
def test_resumes_on_other_ranks_go_on_through_the_same_order(rows, size, stretches, last):
    seen, state = [], None
    for world_size, steps in [*stretches, (last, rows)]:
        ranks = ranks_of(group_lazily, rows, world_size, batch_size=size)
        for sampler in ranks if state else ():
            sampler.load_state_dict(json.loads(json.dumps(state)))
        seen += rows_of([take(sampler, min(steps, sampler.remaining)) for sampler in ranks])
        state = ranks[0].state_dict()
    assert seen == list(fb.LazyPermutation(rows, 0))


def test_an_epoch_that_num_batches_cuts_short_is_no_longer_on_other_ranks():
    options = {"batch_size": 4, "num_batches": 5, "tail": "drop", "seed": None}
    first, _ = ranks_of(group_lazily, 2**62, 2, **options)
    take(first, 2)
    (alone,) = ranks_of(group_lazily, 2**62, 1, **options)
    alone.load_state_dict(first.state_dict())
    assert rows_of([list(alone)]) == list(range(16, 40))


def test_the_most_rows_there_can_be_need_no_memory():
    rows = 2**63 - 1
    tracemalloc.start()
    sampler, other = (ranks_of(group_lazily, rows, n, batch_size=10)[-1] for n in (3, 2))
    take(sampler, 2)
    other.load_state_dict(sampler.state_dict())
    steps = other.steps(0)
    first, last = steps[0].tolist(), steps[-1].tolist()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    order = fb.LazyPermutation(rows, 0)
    assert (first, last) == (order[70:80].tolist(), order[-len(last) :].tolist())
    assert peak < 2 << 20


def test_a_state_from_another_lazy_order_is_refused():
    def sampler_of(shift):
        return fb.BatchSampler(lambda n, seed, epoch: group_lazily(n, 2, seed=seed + shift), 99)

    sampler = sampler_of(0)
    next(iter(sampler))
    with pytest.raises(ValueError, match="another plan"):
        sampler_of(1).load_state_dict(sampler.state_dict())


@pytest.mark.parametrize("planner", [fb.group, group_lazily])
@pytest.mark.parametrize("tail", ["split", "drop", "repeat"])
def test_a_batch_asked_for_by_number_is_the_one_that_a_pass_gives(planner, tail):
    for sampler in ranks_of(planner, 51, 3, batch_size=4, tail=tail):
        steps = sampler.steps(0)
        assert [steps[step].tolist() for step in range(len(steps))] == list(sampler)
