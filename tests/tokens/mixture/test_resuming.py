import collections
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.system.stamped import CRC32
from tests.loading.test_sampler import take
from tests.store.stores import FIXTURES
from tests.tokens.mixture.test_mixture import WEIGHTS, numbered, starts, stored, three_sources

SOURCES = three_sources() | {"new": numbered(300_000, 400)}


def mixture_of(weights, **options):
    return fb.Mixture({name: SOURCES[name] for name in weights}, weights, 8, **options)


def run(weights, state, steps, batch_size=2, ranks=1):
    """The first token of each block in the order of the sequence, and the state afterwards."""
    mixture = mixture_of(weights)
    loaders = [mixture.loader(batch_size, rank=rank, world_size=ranks) for rank in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    batches = zip(*(take(loader, steps) for loader in loaders))
    seen = starts(batch for step in batches for batch in step)
    states = {json.dumps(loader.state_dict()) for loader in loaders}
    assert len(states) == 1
    return seen, json.loads(states.pop())


shapes = st.tuples(st.integers(0, 20), st.integers(1, 9), st.integers(1, 3))
some_weights = st.dictionaries(st.sampled_from(list(SOURCES)), st.integers(0, 3), min_size=1)


@given(st.lists(shapes, max_size=4))
def test_other_ranks_and_batch_sizes_go_on_with_the_same_sequence(stretches):
    seen, state = [], None
    for shape in stretches:
        more, state = run(WEIGHTS, state, *shape)
        seen += more
    assert seen == run(WEIGHTS, None, 1, len(seen) + 1)[0][:-1]


@given(st.lists(st.tuples(some_weights.filter(lambda w: any(w.values())), shapes), max_size=5))
def test_each_source_goes_on_with_its_next_block_whatever_the_weights_and_sources(stretches):
    seen, state = [], None
    for weights, shape in stretches:
        more, state = run(weights, state, *shape)
        seen += more
        counts = collections.Counter(start // 100_000 for start in more)
        for number, name in enumerate(SOURCES):
            share = weights.get(name, 0) / sum(weights.values())
            assert abs(counts[number] - share * len(more)) < (2 if share else 1)
    for number, name in enumerate(SOURCES):
        if own := [start for start in seen if start // 100_000 == number]:
            assert own == run({name: 1}, None, 1, len(own))[0]
            assert state["sources"][name]["blocks"] == len(own)


def test_a_state_counts_only_the_batches_that_were_used():
    loader = mixture_of(WEIGHTS).loader(1000, num_workers=2)
    take(loader, 30)
    assert loader.state_dict() == run(WEIGHTS, None, 30, 1000)[1]
    assert loader.state_dict(consumed=3) == run(WEIGHTS, None, 3, 1000)[1]


@pytest.mark.parametrize(("done", "steps", "left"), [(3, 5, 2), (5, 5, 0), (5, 9, 4), (5, 3, 0)])
def test_steps_count_those_before_a_resume_and_later_epochs_go_on(done, steps, left):
    first, other = mixture_of(WEIGHTS).loader(2, steps=5), {"web": 1, "new": 1}
    take(first, done)
    loader = mixture_of(other).loader(3, steps=steps)
    loader.load_state_dict(first.state_dict())
    assert (len(loader), loader.remaining) == (steps, left)
    expected = run(other, first.state_dict(), left + 3 * steps, 3)[0]
    seen = starts([*loader, *loader, *loader])
    assert seen + run(other, loader.state_dict(), steps, 3)[0] == expected


def test_the_state_of_version_1_still_loads_and_is_still_written():
    saved = json.loads((FIXTURES / "mixture_state_v1.json").read_text())
    later = {"web": 0.25, "maths": 0.5, "new": 0.25}
    assert run(later, run(WEIGHTS, None, 50, 4, 2)[1], 7, 3)[1] == saved
    assert run(later, saved, 1, 4)[0] == [300369, 2411, 200521, 200385]


def test_a_state_may_hold_numpy_numbers():
    state = run(WEIGHTS, None, 5)[1]
    web = state["sources"]["web"]
    web |= {"blocks": np.int64(web["blocks"]), "weight": np.float64(web["weight"])}
    assert run(WEIGHTS, state, 1)[0] == run(WEIGHTS, None, 6)[0][-2:]


@pytest.mark.parametrize(
    "rows",
    [
        numbered(100_000, 5001),
        numbered(100_001, 5000),
        numbered(100_000, 5000, 10),
        SOURCES["code"].select(slice(None, None, -1)),
    ],
)
def test_a_source_whose_rows_changed_is_an_error_that_changes_nothing(rows):
    loader = fb.Mixture(three_sources() | {"code": rows}, WEIGHTS, 8).loader(2)
    before = loader.state_dict()
    with pytest.raises(ValueError, match="rows of source 'code' have changed"):
        loader.load_state_dict(run(WEIGHTS, None, 5)[1])
    assert loader.state_dict() == before


def test_one_changed_token_shows_in_a_large_corpus(tmp_path):
    rows = numbered(0, 200_000)
    loader = fb.Mixture([stored(tmp_path / "a", rows)], [1], 8).loader(2)
    take(loader, 1)
    fb.Mixture([stored(tmp_path / "b", rows).rows], [1], 8).loader(2).load_state_dict(
        loader.state_dict()
    )
    rows.values[5000] += 1  # between two samples
    with pytest.raises(ValueError, match="have changed"):
        changed = fb.Mixture([stored(tmp_path / "c", rows)], [1], 8)
        changed.loader(2).load_state_dict(loader.state_dict())


def test_a_renamed_source_is_an_error():
    loader = fb.Mixture({"python": SOURCES["code"]}, {"python": 1}, 8).loader(2)
    with pytest.raises(ValueError, match="'python' has the rows that the state calls 'code'"):
        loader.load_state_dict(run(WEIGHTS, None, 5)[1])


@pytest.mark.parametrize("options", [{"seed": 1}, {"seed": None}, {"size": 9}, {"overlap": 1}])
def test_other_blocks_are_an_error(options):
    loader = fb.Mixture(three_sources(), WEIGHTS, **{"size": 8} | options).loader(2)
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"not {name}={value}"):
        loader.load_state_dict(run(WEIGHTS, None, 5)[1])


def test_a_damaged_state_is_an_error():
    loader, state = mixture_of(WEIGHTS).loader(2), run(WEIGHTS, None, 5)[1]
    content = CRC32.check(state)
    spoiled = [{key: value for key, value in state.items() if key != name} for name in state]
    spoiled += [state | {"steps": 6}, fb.BatchSampler(fb.group, 3, batch_size=1).state_dict()]
    for bad in (None, -1, 2**70, "x", [], {"web": 1}):
        for key in state["sources"]["web"]:
            sources = state["sources"] | {"web": state["sources"]["web"] | {key: bad}}
            spoiled.append(CRC32.add(content | {"sources": sources}))
        spoiled += [CRC32.add(content | {key: bad}) for key in content]
    for bad_state in spoiled:
        with pytest.raises(ValueError, match="state"):
            loader.load_state_dict(bad_state)
    with pytest.raises(ValueError, match="version 2, but"):
        loader.load_state_dict(state | {"version": 2})
    with pytest.raises(TypeError, match="state must be"):
        loader.load_state_dict(None)
