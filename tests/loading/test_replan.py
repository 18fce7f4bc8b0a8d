import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.arrays.plan.lazy import group_lazily
from tests.loading.test_buffered import rows_of
from tests.loading.test_resuming import FIXTURE, odd_values, pairs, state_after
from tests.loading.test_sampler import LENGTHS, epoch, sampler, take

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_lower_budget_takes_the_rest_of_the_epoch_and_then_its_own_epochs():
    smaller = sampler(max_tokens=30)
    with pytest.raises(ValueError, match="replan=True takes those"):
        smaller.load_state_dict(state_after(4))
    smaller.load_state_dict(state_after(4), replan=True)
    assert len(smaller) == 4 + smaller.remaining
    tokens, rest = smaller.step_tokens().tolist(), list(smaller)
    assert sorted(rows_of([epoch(0)[:4], rest])) == list(range(60))
    assert max(len(batch) * LENGTHS[batch].max() for batch in rest) <= 30
    assert tokens == [LENGTHS[batch].sum() for batch in epoch(0)[:4] + rest]
    assert list(smaller) == fb.cluster(LENGTHS, max_tokens=30, jitter=0.5, seed=0, epoch=1).tolist()


@pytest.mark.parametrize("planner", [fb.group, group_lazily])
def test_two_ranks_of_four_rows_go_on_as_four_of_two(planner):
    before = [fb.BatchSampler(planner, 64, rank=r, world_size=2, batch_size=4) for r in range(2)]
    after = [fb.BatchSampler(planner, 64, rank=r, world_size=4, batch_size=2) for r in range(4)]
    seen = rows_of(take(each, 3) for each in before)
    for each in after:
        each.load_state_dict(before[0].state_dict(), replan=True)
    rest = list(map(list, after))
    assert [list(map(len, batches)) for batches in rest] == [[2] * 5] * 4
    assert sorted(seen + rows_of(rest)) == list(range(64))


@pytest.mark.parametrize("planner", [fb.group, group_lazily])
def test_a_planner_of_lengths_may_follow_one_of_a_count(planner):
    before, after = fb.BatchSampler(planner, 60, batch_size=7), sampler()
    seen = take(before, 2)
    after.load_state_dict(before.state_dict(), replan=True)
    assert sorted(rows_of([seen, after])) == list(range(60))


def test_rows_that_the_old_budget_dropped_come_under_a_larger_one():
    before, after = sampler(max_tokens=20, oversize="drop"), sampler()
    seen = take(before, 2)
    after.load_state_dict(before.state_dict(), replan=True)
    assert sorted(rows_of([seen, after])) == list(range(60))


def test_a_row_too_long_for_the_new_budget_is_named_and_nothing_changes():
    smaller = sampler(max_tokens=22, rank=0, world_size=1)
    before, longest = smaller.state_dict(), set((LENGTHS == 23).nonzero()[0])
    row = min(longest - set(epoch(0)[0]))
    with pytest.raises(ValueError, match=f"row {row} has 23 tokens"):
        smaller.load_state_dict(state_after(1), replan=True)
    assert smaller.state_dict() == before


def test_a_state_saved_right_after_replanning_loads_without_it():
    first, second = sampler(max_tokens=30), sampler(max_tokens=30)
    first.load_state_dict(state_after(4), replan=True)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(first)


def test_a_state_between_epochs_has_nothing_to_replan():
    smaller = sampler(max_tokens=30)
    smaller.load_state_dict(state_after(0, number=5), replan=True)
    assert smaller.epoch == 5


def test_version_1_and_a_planner_of_ones_own_are_refused():
    own = fb.BatchSampler(pairs, LENGTHS, seed=7)
    next(iter(own))
    for state in (json.loads(FIXTURE.read_text()), own.state_dict()):
        with pytest.raises(ValueError, match="version 1 or under a planner of your own"):
            sampler(seed=7).load_state_dict(state, replan=True)


def test_a_state_of_version_1_under_a_built_in_planner_loads_as_it_did():
    resumed = sampler()
    resumed.load_state_dict(json.loads((FIXTURES / "sampler_state_v1_cluster.json").read_text()))
    assert list(resumed) == epoch(2)[3:]


def version_2_states():
    """For each kind of state, a fresh sampler, and the state of one that changed twice."""
    makers = {
        "whole": lambda planner, **o: fb.BatchSampler(planner, LENGTHS, rank=0, **o),
        "buffered": lambda planner, **o: fb.BufferedSampler(planner, LENGTHS, 16, rank=0, **o),
        "stream": lambda planner, **o: fb.batch_stream(
            planner, LENGTHS, 16, length=int, rank=0, **o
        ),
    }
    for name, make in makers.items():
        before = make(fb.cluster, world_size=2, max_tokens=48, jitter=0.5)
        after, fresh = (make(fb.pack, world_size=1, max_tokens=40) for _ in range(2))
        take(before, 5)
        after.load_state_dict(before.state_dict(), replan=True)
        batches = iter(after)
        next(batches)
        yield name, fresh, after.state_dict(), list(batches)


def test_the_stored_fixtures_of_version_2_load_and_are_what_is_saved():
    stored = json.loads((FIXTURES / "sampler_state_v2.json").read_text())
    for name, fresh, state, rest in version_2_states():
        assert stored[name] == state
        fresh.load_state_dict(stored[name])
        assert list(fresh) == rest


@given(st.data(), odd_values | st.integers())
def test_any_changed_or_missing_field_of_version_2_is_refused(data, value):
    state = json.loads((FIXTURES / "sampler_state_v2.json").read_text())["buffered"]
    leg = state["legs"][-1]
    holder = data.draw(st.sampled_from([state, state["buffer"], leg, leg[4], leg[4]["options"]]))
    key = data.draw(st.sampled_from(list(holder if type(holder) is dict else range(len(holder)))))
    if holder[key] == value:
        del holder[key]
    else:
        holder[key] = value
    with pytest.raises(ValueError, match=r"sampler state(:| is damaged| has version)"):
        fb.BufferedSampler(fb.pack, LENGTHS, 16, max_tokens=40).load_state_dict(state)
