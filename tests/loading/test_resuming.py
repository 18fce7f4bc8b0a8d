import copy
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import fingerprint, subkey
from fastbatch.loading import state as sampler_state
from tests.loading.test_sampler import LENGTHS, epoch, sampler, take

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sampler_state_v1.json"


def resumed(state, **options):
    s = sampler(**options)
    s.load_state_dict(json.loads(json.dumps(state)))
    return s


def state_after(steps, number=0, **options):
    s = sampler(**options)
    s.set_epoch(number)
    take(s, steps)
    return s.state_dict()


@given(st.integers(1, 4), st.sampled_from(["split", "drop", "repeat"]), st.data())
def test_resuming_on_the_same_ranks_gives_the_very_same_batches(world_size, tail, data):
    options = {"rank": world_size - 1, "world_size": world_size, "tail": tail}
    options["num_batches"] = data.draw(st.sampled_from([None, 48 // world_size]))
    s = sampler(**options)
    first, second = list(s), list(s)
    s, seen = sampler(**options), []
    while s.remaining:
        assert (len(s), s.remaining) == (len(first), len(first) - len(seen))
        seen += take(s, data.draw(st.integers(1, s.remaining)))
        s = resumed(s.state_dict(), **options)
    assert (seen, list(s), list(s)) == (first, [], second)


@settings(max_examples=200)
@given(
    lengths=st.lists(st.integers(0, 9), min_size=1, max_size=80),
    seed=st.none() | st.integers(0, 2**64 - 1),
    legs=st.lists(
        st.tuples(
            st.integers(1, 5), st.sampled_from(["split", "drop", "repeat"]), st.integers(0, 3)
        ),
        max_size=8,
    ),
    last_world_size=st.integers(1, 3),
)
def test_any_number_of_resumes_on_other_ranks_gives_each_row_once(
    lengths, seed, legs, last_world_size
):
    def start(world_size, tail):
        options = {"max_tokens": 12, "seed": seed, "world_size": world_size, "tail": tail}
        ranks = [fb.BatchSampler(fb.cluster, lengths, rank=r, **options) for r in range(world_size)]
        for s in ranks:
            s.load_state_dict(json.loads(json.dumps(state)))
        return ranks, ranks[0].remaining

    state = fb.BatchSampler(fb.cluster, lengths, max_tokens=12, seed=seed).state_dict()
    seen, tokens, repeated = Counter(), [], set()
    for world_size, tail, steps in [*legs, (last_world_size, "split", 999), (1, "split", 999)]:
        try:
            ranks, remaining = start(world_size, tail)
        except ValueError as error:
            assert tail == "split" and world_size > 1 and "too few" in str(error)
            continue
        if tail == "drop":  # a finished epoch does not get its dropped rows back
            steps = min(steps, max(remaining - 1, 0))
        assert {len(s) for s in ranks} == {len(tokens) + remaining}
        promised = ranks[0].step_tokens().tolist()
        passes = [take(s, min(steps, remaining)) for s in ranks]
        assert all(itertools.chain(*passes))
        rows = [row for batches in passes for batch in batches for row in batch]
        seen.update(rows)
        if tail == "repeat":
            repeated.update(rows)
        tokens += [sum(lengths[row] for row in itertools.chain(*step)) for step in zip(*passes)]
        assert tokens == promised[: len(tokens)]
        state = ranks[0].state_dict()
        assert all(s.state_dict() == state for s in ranks)
        if 0 < remaining <= steps or len(seen) == len(lengths):
            break
    assert sorted(seen) == list(range(len(lengths)))
    assert all(count == 1 for row, count in seen.items() if row not in repeated)


def test_resuming_on_fewer_ranks_remembers_the_others_progress():
    two = fb.BatchSampler(fb.group, 12, seed=None, batch_size=1, rank=1, world_size=2)
    take(two, 2)
    one = fb.BatchSampler(fb.group, 12, seed=None, batch_size=1)
    one.load_state_dict(two.state_dict())
    assert list(one) == [[row] for row in range(4, 12)]


def test_the_saved_position_is_not_ahead_of_the_trainer():
    s, other = (fb.BatchSampler(fb.group, 10, seed=None, batch_size=1) for _ in range(2))
    take(s, 7)
    other.load_state_dict(s.state_dict(consumed=3))
    assert list(other) == [[row] for row in range(3, 10)]


def test_consumed_counts_from_the_start_of_the_pass_even_once_it_is_exhausted():
    s = resumed(state_after(2))
    list(s)
    assert s.epoch == 1
    assert list(resumed(s.state_dict(consumed=0))) == epoch(0)[2:]
    assert list(resumed(s.state_dict(consumed=3))) == epoch(0)[5:]
    iter(s)
    assert list(resumed(s.state_dict(consumed=0))) == epoch(1)


def test_more_cannot_be_consumed_than_was_handed_out():
    s = sampler()
    take(s, 2)
    with pytest.raises(ValueError, match="consumed=3, but this pass has handed out 2"):
        s.state_dict(consumed=3)


def test_a_loaded_position_outlasts_set_epoch_and_a_peek_but_not_its_epoch():
    s = resumed(state_after(4, number=3))
    s.set_epoch(0)
    s.set_epoch(3)
    assert s.state_dict() == state_after(4, number=3)
    next(iter(s))
    s.set_epoch(3)
    assert list(s) == epoch(3)[4:]
    s.set_epoch(3)
    assert list(s) == epoch(3)


def test_a_state_after_the_last_batch_leaves_an_empty_pass_on_any_ranks():
    options = {"rank": 0, "world_size": 4, "tail": "drop"}
    state = state_after(len(sampler(**options)), **options)
    s = resumed(state)
    assert (s.epoch, list(s), list(s)) == (0, [], epoch(1))
    s = resumed(state, rank=5, world_size=6)
    s.set_epoch(0)
    assert (s.remaining, list(s), list(s)) == (0, [], epoch(1, 5, 6))


def test_a_remainder_too_small_to_split_is_an_error_that_another_tail_avoids():
    state = state_after(len(sampler()) - 1)
    with pytest.raises(ValueError, match='tail="drop" or "repeat"'):
        resumed(state, rank=0, world_size=30)
    assert list(resumed(state, rank=29, world_size=30, tail="repeat")) == epoch(0)[-1:]


def test_resuming_plans_once_and_saving_not_at_all():
    calls = []

    def planner(lengths, seed, epoch):
        calls.append(epoch)
        return fb.group(lengths, 1, seed=seed, epoch=epoch)

    s = fb.BatchSampler(planner, 100)
    s.set_epoch(5)
    s.state_dict()
    take(s, 50)
    other = fb.BatchSampler(planner, 100, rank=0, world_size=2)
    other.load_state_dict(s.state_dict())
    assert (len(other), len([*iter(other)]), calls) == (75, 25, [5, 5])


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        (LENGTHS[::-1], {}, "other data"),
        (LENGTHS[:-1], {}, "other data"),
        (LENGTHS, {"seed": 1}, "with seed=0, not seed=1"),
        (LENGTHS, {"max_tokens": 49}, "other options"),
    ],
)
def test_a_state_from_another_run_is_refused(lengths, options, message, steps):
    s = fb.BatchSampler(fb.cluster, lengths, **{"max_tokens": 48, "jitter": 0.5, **options})
    before = s.state_dict()
    with pytest.raises(ValueError, match=message):
        s.load_state_dict(state_after(steps, number=2))
    assert s.state_dict() == before


def test_a_planner_that_changed_is_noticed():
    def sampler_of(size):
        return fb.BatchSampler(lambda n, seed, epoch: fb.group(n, size), 9)

    s = sampler_of(2)
    next(iter(s))
    with pytest.raises(ValueError, match="another plan"):
        sampler_of(3).load_state_dict(s.state_dict())


@pytest.mark.parametrize("lengths", [LENGTHS.tolist(), LENGTHS.astype(">u2")])
def test_the_types_of_lengths_and_options_do_not_matter(lengths):
    s = fb.BatchSampler(fb.cluster, lengths, jitter=np.float32(0.5), max_tokens=np.int16(48))
    s.load_state_dict(state_after(3))
    assert list(s) == epoch(0)[3:]


def test_the_fingerprint_is_its_definition_on_any_threads_and_vectors(threads, simd):
    values, total = np.arange(140_000, dtype=np.int32) * 7 % 1001, 0
    for start in range(0, len(values), 1024):
        keyed = [v + subkey(0, i) for i, v in enumerate(values[start : start + 1024].tolist())]
        total += subkey(sum((x % 2**32) * (x >> 32) for x in keyed) % 2**64, start)
    total %= 2**64
    assert fingerprint(values) == fingerprint(values.astype(np.int64)) == subkey(total, len(values))


def pairs(lengths, seed, epoch):
    costs = lengths[:20].reshape(10, 2).sum(axis=1)
    return fb.Plan(range(20), range(0, 21, 2), costs=costs, shuffled=True)


def run_pairs(legs, state=None):
    """The last state, and the last leg's batches, of a run of `(world_size, steps)` legs."""
    for world_size, steps in legs:
        s = fb.BatchSampler(pairs, LENGTHS, seed=7, rank=0, world_size=world_size)
        s.set_epoch(3)
        s.load_state_dict(state or s.state_dict())
        batches, state = take(s, steps), s.state_dict()
    return state, batches


def test_the_stored_fixture_loads_and_is_what_is_saved():
    stored = json.loads(FIXTURE.read_text())
    assert stored == run_pairs([(2, 2), (3, 1)])[0]
    assert run_pairs([(1, 9)], stored)[1] == [[8, 9], [12, 13], [18, 19]]


odd_values = st.sampled_from([None, True, 1.0, float("nan"), "", "drop", [], [[]], {}, 2**200])


@given(st.data(), odd_values | st.integers())
def test_any_changed_or_missing_field_is_refused(data, value):
    for place in range(4):
        state = json.loads(FIXTURE.read_text())
        holder = [state, state["legs"], *state["legs"]][place]
        key = data.draw(st.sampled_from(list(state if holder is state else range(len(holder)))))
        if holder[key] == value or data.draw(st.booleans()):
            del holder[key]
        else:
            holder[key] = value
        with pytest.raises(ValueError, match=r"sampler state(:| is damaged| has version)"):
            sampler().load_state_dict(state)


def test_impossible_steps_are_refused_even_under_a_right_checksum():
    state = sampler_state.decode(state_after(1))
    state = state._replace(progress=state.progress.after(2**62))
    with pytest.raises(ValueError, match="steps, but there are only"):
        sampler().load_state_dict(sampler_state.encode(state))


def test_other_versions_and_other_objects_are_named():
    with pytest.raises(ValueError, match="has version 4"):
        sampler().load_state_dict({"version": 4})
    with pytest.raises(TypeError, match="not str"):
        sampler().load_state_dict(FIXTURE.read_text())


@pytest.mark.large
def test_the_fingerprint_reads_past_2_to_the_31_rows():
    lengths = np.zeros(2**31 + 5, np.int8)
    before = fingerprint(lengths)
    lengths[-1] = -1
    assert fingerprint(lengths) != before
    with pytest.raises(ValueError, match=f"row {2**31 + 4}"):
        fb.BatchSampler(fb.group, lengths, batch_size=1)


def test_a_loaded_position_changes_no_other_epoch_and_no_copy():
    def new_sampler(world_size):
        return fb.BatchSampler(fb.group, 40, batch_size=2, rank=0, world_size=world_size)

    saving, whole = new_sampler(2), new_sampler(3)
    take(saving, 4)
    resumed = new_sampler(3)
    earlier_copy = copy.copy(resumed)
    resumed.load_state_dict(saving.state_dict())
    first_epoch = list(whole)
    assert list(earlier_copy) == first_epoch
    later = new_sampler(None)
    later.load_state_dict(saving.state_dict())
    later.assign_ranks(0, 3, "a framework")
    later.set_epoch(1)
    assert list(later) == list(whole)
