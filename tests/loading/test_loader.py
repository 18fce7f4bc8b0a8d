import pickle

import pytest

import fastbatch as fb
from tests.loading.test_sampler import LENGTHS, epoch, sampler, take


@pytest.mark.parametrize("num_workers", [0, 1, 3])
def test_each_pass_fetches_the_next_epochs_batches_in_order(num_workers):
    loader = fb.Loader(list, sampler(rank=1, world_size=2), num_workers=num_workers)
    for number in range(3):
        assert (loader.epoch, len(loader)) == (number, len(epoch(number, 1, 2)))
        assert list(loader) == epoch(number, 1, 2)
    loader.set_epoch(0)
    assert loader.step_tokens().sum() == LENGTHS.sum()
    assert list(loader) == epoch(0, 1, 2)


@pytest.mark.parametrize("prefetch", [1, 100])
def test_the_state_counts_the_batches_handed_over_not_those_fetched(prefetch):
    loader, other = fb.Loader(list, sampler(), prefetch=prefetch), fb.Loader(list, sampler())
    batches = iter(loader)
    take(batches, 3)
    assert (loader.epoch, loader.remaining) == (0, len(loader) - 3)
    other.load_state_dict(loader.state_dict())
    assert list(other) == epoch(0)[3:]
    other.load_state_dict(loader.state_dict(consumed=1))
    assert list(other) == epoch(0)[1:]
    batches.close()


def test_after_an_error_the_state_points_at_the_batch_that_failed():
    def fetch(rows):
        return 1 / (rows != epoch(0)[4])

    loader, other = fb.Loader(fetch, sampler()), sampler()
    with pytest.raises(ZeroDivisionError) as caught:
        list(loader)
    assert caught.value.__notes__ == [f"while fetching rows {epoch(0)[4]}"]
    other.load_state_dict(loader.state_dict())
    assert list(other) == epoch(0)[4:]


@pytest.mark.parametrize("num_workers", [0, 1, 4])
@pytest.mark.parametrize("count", [0, 6])
def test_an_error_in_the_source_of_batches_comes_after_its_earlier_batches(count, num_workers):
    def batches():
        yield from ([row] for row in range(count))
        raise OSError("the list is cut")

    fetched = iter(fb.Loader(sum, batches(), num_workers=num_workers))
    assert take(fetched, count) == list(range(count))
    with pytest.raises(OSError, match="the list is cut"):
        next(fetched)


def test_break_stops_the_workers_and_loses_no_batch():
    loader = fb.Loader(list, sampler())
    for _ in loader:
        break
    assert list(loader) == epoch(0)


def test_a_plan_loads_but_has_no_position():
    loader = fb.Loader(len, fb.group(5, 2))
    assert (len(loader), list(loader), list(loader)) == (3, [2, 2, 1], [2, 2, 1])
    assert list(fb.Loader(len, iter([]))) == []
    with pytest.raises(TypeError, match="give it a BatchSampler"):
        loader.state_dict()
    assert not hasattr(loader, "epoch")


def test_a_loader_pickles():
    loader = pickle.loads(pickle.dumps(fb.Loader(list, sampler())))
    shown = "Loader(BatchSampler(cluster, 60 rows, epoch 0), num_workers=2, prefetch=2)"
    assert (repr(loader), list(loader)) == (shown, epoch(0))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fetch": None}, TypeError),
        ({"sampler": 5}, TypeError),
        ({"num_workers": 10**9}, ValueError),
        ({"prefetch": 0}, ValueError),
        ({"prefetch": 1.5}, TypeError),
    ],
)
def test_bad_arguments_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        fb.Loader(**{"fetch": list, "sampler": [], **options})


def test_num_batches_answers_len_without_planning_until_a_position_is_loaded():
    planned = []

    def planner(lengths, **order):
        planned.append(order["epoch"])
        return fb.group(lengths, 2, **order)

    def loader(world_size):
        sampler = fb.BatchSampler(planner, 20, rank=0, world_size=world_size, num_batches=6)
        return fb.Loader(list, sampler)

    on_two, on_four = loader(2), loader(4)
    assert (len(on_two), planned) == (6, [])
    next(iter(on_two))
    on_four.load_state_dict(on_two.state_dict())
    assert len(on_four) == 1 + len(list(on_four)) == 4
