"""Where a pass starts, after each way in which the one before it can stop."""

import itertools
import pickle
import sys

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.loading import PlannedOrder, make_loader
from tests.loading.test_sampler import LENGTHS, epoch, sampler, take
from tests.loading.test_stream_batches import stream, words
from tests.tokens.mixture.test_mixture import WEIGHTS, starts, three_sources


def of_windows(**options):
    return fb.Windows(np.arange(200), 1).loader(4, **options), lambda x: x.ravel().tolist()


def of_blocks(**options):
    return fb.Blocks([range(400)], 2).loader(4, **options), lambda b: b["input_ids"].tolist()


def of_rows(**options):
    ds = fb.DataSet.open({"row": np.arange(200)})
    return ds.loader(4, **options), lambda batch: batch["row"].tolist()


def of_buffers(**options):
    return of_rows(buffer=12, **options)


def of_threads(**options):
    return of_rows(num_workers=2, **options)


KINDS = pytest.mark.parametrize("kind", [of_rows, of_buffers, of_threads, of_windows, of_blocks])


def epochs_of(kind, count, **options):
    loader, read = kind(**options)
    return [list(map(read, loader)) for _ in range(count)]


@KINDS
def test_a_shuffled_pass_that_was_left_is_followed_by_the_next_epoch(kind):
    loader, read = kind(seed=0)
    seen = [list(map(read, take(loader, 5))) for _ in range(10)]
    assert seen == [batches[:5] for batches in epochs_of(kind, 10, seed=0)]
    assert len(set(map(str, seen))) == 10


@KINDS
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (None, 1), (None, 5)])
def test_a_peek_or_an_unshuffled_pass_starts_again(kind, seed, count):
    loader, read = kind(seed=seed)
    take(loader, count), take(loader, count)
    assert (list(map(read, loader)), loader.epoch) == (epochs_of(kind, 1, seed=seed)[0], 1)


def test_draws_by_weight_are_shuffled_without_a_seed():
    loader, read = of_windows(weights="series")
    assert list(map(read, take(loader, 3))) != list(map(read, take(loader, 3)))


@KINDS
def test_a_state_saved_after_leaving_resumes_inside_that_pass_and_a_peek_keeps_it(kind):
    loader, read = kind(seed=0)
    take(loader, 5)
    expected = epochs_of(kind, 2, seed=0)
    for resumed in (kind(seed=0)[0], loader):
        resumed.load_state_dict(loader.state_dict())
        next(iter(resumed))
        assert [list(map(read, resumed)) for _ in range(2)] == [expected[0][5:], expected[1]]


def test_set_epoch_decides_unless_the_pass_went_on_after_it():
    loader = fb.Loader(list, sampler())
    take(loader, 3)
    loader.set_epoch(0)
    batches = iter(loader)
    assert take(batches, 2) == epoch(0)[:2]
    loader.set_epoch(0)
    next(batches)
    assert list(loader) == epoch(1)


def test_len_and_step_tokens_describe_the_pass_that_comes():
    loader = fb.Loader(list, sampler())
    for _ in range(6):
        take(loader, 2)
        count, tokens = len(loader), loader.step_tokens().tolist()
        batches = list(loader)
        assert (count, tokens) == (len(batches), [LENGTHS[rows].sum() for rows in batches])


def test_on_several_ranks_leaving_a_shuffled_pass_needs_set_epoch():
    loader = fb.Loader(list, sampler(rank=1, world_size=2))
    next(iter(loader))
    assert take(loader, 2) == epoch(0, 1, 2)[:2]
    state = loader.state_dict()
    with pytest.raises(RuntimeError, match=r"set_epoch\(1\) on every rank"):
        next(iter(loader))
    assert loader.state_dict() == state
    loader.set_epoch(1)
    assert list(loader) == epoch(1, 1, 2)
    unshuffled = fb.Loader(list, sampler(rank=1, world_size=2, seed=None, jitter=0))
    assert take(unshuffled, 2) == take(unshuffled, 2)


def test_a_pickle_knows_that_its_pass_was_left():
    loader = fb.Loader(list, sampler())
    take(loader, 3)
    assert list(pickle.loads(pickle.dumps(loader))) == epoch(1)


def mixed(**options):
    return fb.Mixture(three_sources(), WEIGHTS, 8).loader(2, **options)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"rank": 1, "world_size": 3}])
def test_a_mixture_goes_on_past_a_peek(options):
    loader, whole = mixed(**options), mixed(**options)
    next(iter(loader))
    seen = take(loader, 5) + take(loader, 5)
    next(iter(loader))
    assert starts(seen + take(loader, 5)) == starts(take(whole, 15))
    assert loader.state_dict() == whole.state_dict()


@pytest.mark.parametrize("name", ["steps", "num_batches"])
def test_a_mixture_with_epochs_finishes_the_one_that_was_left(name):
    loader = mixed(**{name: 8})
    passes = [take(loader, 5), list(loader), list(loader)]
    assert list(map(len, passes)) == [5, 3, 8]
    assert starts(itertools.chain(*passes)) == starts(take(mixed(), 16))
    with pytest.raises(TypeError, match="the same option"):
        mixed(steps=1, num_batches=1)


def test_an_endless_mixture_repeats_nothing_under_a_new_epoch():
    loader, seen = mixed(), []
    for number in range(3):
        loader.set_epoch(number)
        seen += take(loader, 4)
    loader.set_epoch(2)
    assert starts(seen) == starts(take(mixed(), 12))
    assert starts(take(loader, 4)) == starts(seen[8:])


@pytest.mark.parametrize("num_workers", [0, 3])
def test_a_stream_goes_on_behind_a_loader_that_fetches_ahead(num_workers):
    batches, expected = stream(words()), take(stream(words()), 150)
    loader = fb.Loader(list, batches, num_workers=num_workers, prefetch=20)
    assert take(loader, 1) + take(loader, 40) + take(loader, 60) == expected[:101]
    resumed = stream(words())
    resumed.load_state_dict(batches.state_dict())
    assert take(resumed, 49) == expected[101:]


def test_blocks_take_num_batches():
    loader, read = of_blocks(seed=0, num_batches=60)
    batches = list(map(read, loader))
    assert (len(batches), sum(map(len, batches))) == (60, 200)


def test_our_gathers_get_int64_arrays_and_a_users_fetch_gets_lists():
    order = PlannedOrder(fb.group, 9, seed=0, tail="split", options={"batch_size": 2})
    ours = make_loader(
        lambda rows: rows, order, rank=0, world_size=1, num_batches=None, num_workers=0
    )
    assert {(type(rows), rows.dtype.name) for rows in ours} == {(np.ndarray, "int64")}
    assert set(fb.Loader(type, ours.sampler)) == {list}


@pytest.mark.parametrize("kind", [of_rows, of_windows, of_blocks])
@pytest.mark.parametrize("world_size", [1, 2])
def test_a_batch_takes_at_most_three_python_calls_beside_its_fetch(kind, world_size):
    loader, calls = kind(seed=0, rank=0, world_size=world_size)[0], []
    loader.fetch = len
    batches = iter(loader)
    next(batches)
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        list(itertools.islice(batches, 20))
    finally:
        sys.setprofile(None)
    assert 20 <= calls.count("call") <= 3 * 20
