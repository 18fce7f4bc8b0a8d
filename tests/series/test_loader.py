import gc
import hashlib
import itertools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.arrays.arguments import seed_key
from tests.reference import forecast as reference

# A window's one value is its number. Series 0 has two runs, and series 2 has no window.
VALID = [np.arange(91) != 30, np.ones(9, bool), np.zeros(1, bool), np.ones(1, bool)]
SERIES = [np.insert(np.arange(90), 30, -1), np.arange(90, 99), np.array([-1]), np.array([99])]
WINDOWS = fb.Windows(SERIES, 1, valid=VALID)


def numbers(batches):
    return [x[:, 0].tolist() for x in batches]


def on_ranks(world_size, **options):
    return [WINDOWS.loader(4, rank=r, world_size=world_size, **options) for r in range(world_size)]


def in_step_order(loaders, steps=None):
    each = [numbers(itertools.islice(loader, steps)) for loader in loaders]
    return [batch for step in zip(*each, strict=True) for batch in step]


def test_each_epoch_has_the_order_of_batches():
    loader = WINDOWS.loader(8, seed=3)
    for epoch in range(2):
        assert numbers(loader) == numbers(WINDOWS.batches(8, seed=3, epoch=epoch))


def test_ranks_share_every_window_once_and_resume_on_others():
    loaders = on_ranks(3, seed=0)
    seen = in_step_order(loaders, 2)
    resumed = on_ranks(2, seed=0)
    for loader in resumed:
        loader.load_state_dict(loaders[0].state_dict())
    assert sorted(itertools.chain(*seen, *in_step_order(resumed))) == list(range(100))


@pytest.mark.parametrize(
    ("weights", "shares"),
    [("series", [1 / 3, 1 / 3, 0, 1 / 3]), ([3, 1, 50, 0], [0.75, 0.25, 0, 0])],
)
def test_series_are_drawn_by_weight_and_their_windows_evenly(weights, shares):
    drawn = np.ravel(numbers(WINDOWS.loader(1000, weights=weights, num_batches=200, seed=1)))
    expected = np.repeat(np.divide(shares, [90, 9, 1, 1]), [90, 9, 0, 1]) * len(drawn)
    assert (abs(np.bincount(drawn, minlength=100) - expected) <= 4.5 * np.sqrt(expected)).all()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6).filter(any), st.integers(0, 2**64 - 1))
def test_draws_agree_with_the_oracle(weights, seed):
    counts = [1 + 3 * s for s in range(len(weights))]
    w = fb.Windows(fb.Ragged.from_lengths(np.arange(sum(counts)), counts), 1)
    drawn = numbers(w.loader(5, weights=weights, num_batches=4, seed=seed))
    shares = [weight / max(weights) for weight in weights]
    assert np.ravel(drawn).tolist() == reference.draws(shares, counts, seed_key(seed, 0), range(20))


def test_draws_are_pinned():
    loader = WINDOWS.loader(16, weights=[1, 2.5, 0, 0.1], num_batches=50, seed=7)
    epochs = np.array([numbers(loader), numbers(loader)], "<i8")
    assert hashlib.sha256(epochs.tobytes()).hexdigest()[:16] == "5655fe6a37d3f91a"


def test_draws_on_ranks_and_of_the_default_length_are_pinned():
    batches = np.array(in_step_order(on_ranks(3, weights="series", seed=7)), "<i8")
    assert hashlib.sha256(batches.tobytes()).hexdigest()[:16] == "256091d55aba6071"


@pytest.mark.parametrize("make", [dict, pd.Series])
def test_weights_with_names_go_by_name_and_not_by_their_order(make):
    w = fb.Windows.from_table({"id": ["a", "b"], "x": [0, 1]}, 1, by="id", features="x")
    assert numbers(w.loader(4, weights=make({"b": 1, "z": 5, "a": 0}))) == [[1] * 4]
    with pytest.raises(ValueError, match="no entry for series 'a'"):
        w.loader(4, weights=make({"b": 1, "z": 5}))
    with pytest.raises(ValueError, match="series 'b' has -1"):
        w.loader(4, weights=make({"b": -1, "a": 5}))


def test_draws_resume_on_other_ranks_and_only_with_their_weights():
    options = {"weights": "series", "num_batches": 6, "seed": 0}
    whole = in_step_order(on_ranks(3, **options))
    assert [len(batch) for batch in whole] == [4] * 18
    loaders = on_ranks(3, **options)
    seen, state = in_step_order(loaders, 2), loaders[0].state_dict()
    resumed = pickle.loads(pickle.dumps(on_ranks(2, **options)))
    for loader in resumed:
        loader.load_state_dict(state)
    assert seen + in_step_order(resumed) == whole
    with pytest.raises(ValueError, match="other options"):
        WINDOWS.loader(4, **options | {"weights": [1, 2, 1, 1]}).load_state_dict(state)


def test_draws_fill_about_an_epoch_by_default_and_follow_a_selection():
    assert [len(batch) for batch in in_step_order(on_ranks(3, weights="series"))] == [4] * 27
    chosen = WINDOWS.select([95, 3, 99, 4]).loader(64, weights=[1, 0, 0, 1], num_batches=1)
    assert set(numbers(chosen)[0]) == {3, 4, 99}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("equal", "weights must be one of"),
        ([1, 2], "each of the 4 series"),
        ([1, -1, 1, 1], "series 1 has -1"),
        ([1, 1, np.nan, 1], "series 2 has nan"),
        ([0, 0, 1, 0], "some series that has windows"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        WINDOWS.loader(4, weights=weights)


STEPS = np.where(np.arange(200) % 7, np.arange(200.0), np.nan)
COUNTS = np.arange(200, dtype="i2")


@pytest.mark.parametrize(
    ("series", "options"),
    [
        (STEPS, {}),
        (STEPS, {"targets": COUNTS, "lead": 1}),
        (STEPS, {"targets": COUNTS, "dtype": "f4", "target_dtype": "i8"}),
        (COUNTS, {"dtype": "f4", "min_size": 1, "fill": -0.5}),
        (STEPS, {"future": STEPS, "static": [2.5], "missing": "mask", "dtype": "f4", "fill": 9}),
    ],
)
def test_a_loader_gives_what_take_gives_and_fetches_without_a_python_call(series, options):
    w = fb.Windows(series, 5, **options)
    for loader in (w.loader(16), pickle.loads(pickle.dumps(w.loader(16)))):
        batch, expected = next(iter(loader)), w.take(range(16))
        assert type(batch) is type(expected)
        np.testing.assert_equal(batch, expected)
    fetch, windows, events = loader.fetch, np.arange(16), []
    gc.disable()  # a collection would call the hooks of other libraries
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        fetch(windows)
    finally:
        sys.setprofile(None)
        gc.enable()
    assert events and "call" not in events
