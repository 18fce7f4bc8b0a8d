import copy
import functools
import itertools
import json
import pickle

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from tests.store.stores import FIXTURES

pytestmark = pytest.mark.frameworks

LENGTHS = np.arange(20) % 5 + 1
ROWS = fb.Ragged.from_lengths(np.repeat(np.arange(20), LENGTHS), LENGTHS)
FETCH = functools.partial(fb.pad, ROWS)
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}


def new_sampler(max_tokens=10):
    return fb.BatchSampler(fb.cluster, LENGTHS, seed=3, max_tokens=max_tokens)


def epochs_of(sampler, count):
    return [list(sampler) for _ in range(count)]


def rows_of(batches):
    return [batch[:, 0].tolist() for batch in batches]


@pytest.fixture(params=["alone", "accelerate"])
def accelerator(request):
    from accelerate import Accelerator

    return Accelerator(cpu=True) if request.param == "accelerate" else None


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("options", [{}, FORKED, {**FORKED, "persistent_workers": True}])
def test_each_epoch_has_every_row_once_in_a_new_order(options, stateful, accelerator):
    loader = data_loader(
        FETCH, new_sampler(), stateful=stateful, accelerator=accelerator, **options
    )
    expected = epochs_of(new_sampler(), 3)
    assert expected[0] != expected[1]
    for batches in expected:
        assert len(loader) == len(batches) and len(loader.dataset) == 20
        assert rows_of(loader) == batches
        assert sorted(itertools.chain(*batches)) == list(range(20))


def test_spawned_persistent_workers_share_the_maps_and_follow_the_epochs(tmp_path):
    np.save(tmp_path / "series.npy", np.arange(22.0)[:, None])
    series = np.load(tmp_path / "series.npy", mmap_mode="r+")
    windows = fb.Windows(series, 2, targets=series, lead=1)
    sampler = fb.BatchSampler(fb.group, len(windows), batch_size=6)
    first, second = epochs_of(copy.copy(sampler), 2)
    options = {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True}
    loader = data_loader(windows.take, sampler, **options)
    assert [x[:, 0, 0].tolist() for x, _ in loader] == first
    series += 100  # a worker with a copy of its own would not see this
    assert [(y[:, 0, 0] - 102).tolist() for _, y in loader] == second != first


def test_a_batch_is_one_call_and_becomes_a_tensor_without_a_copy():
    calls, results = [], []

    def fetch(indices):
        calls.append(list(indices))
        results.append(FETCH(indices))
        return {"ids": results[-1]}

    plan = fb.group(20, 8, seed=0)
    batches = list(data_loader(fetch, plan))
    assert calls == plan.tolist()
    assert [batch["ids"].data_ptr() for batch in batches] == [r.ctypes.data for r in results]
    assert list(data_loader(fetch, [])) == []
    flat = next(iter(data_loader(functools.partial(fb.flatten, ROWS), [[1, 2]])))
    assert flat.cu_seqlens.diff().tolist() == [2, 3] and flat.max_length == 3


def test_a_position_saved_behind_the_workers_resumes_with_the_next_batch(accelerator):
    expected = epochs_of(new_sampler(), 4)
    for used in (3, len(expected[2]) - 1):
        sampler = new_sampler()
        sampler.set_epoch(2)
        batches = iter(data_loader(FETCH, sampler, accelerator=accelerator, **FORKED))
        assert rows_of(itertools.islice(batches, used)) == expected[2][:used]
        resumed = new_sampler()
        resumed.load_state_dict(sampler.state_dict(consumed=used))
        loader = data_loader(FETCH, resumed, accelerator=accelerator, **FORKED)
        assert rows_of(loader) == expected[2][used:]
        assert rows_of(loader) == expected[3]


@pytest.mark.parametrize("max_tokens", [12, 40], ids=["long epochs", "shorter than the prefetch"])
@pytest.mark.parametrize("options", [{}, FORKED, {**FORKED, "persistent_workers": True}])
def test_a_stateful_loader_resumes_from_every_position(options, max_tokens, accelerator):
    def new_loader():
        sampler = new_sampler(max_tokens)
        return data_loader(FETCH, sampler, stateful=True, accelerator=accelerator, **options)

    loader, given = new_loader(), 0
    states = [(0, copy.deepcopy(loader.state_dict()))]
    for _ in range(2):
        for _ in loader:
            given += 1
            states.append((given, copy.deepcopy(loader.state_dict())))
        states.append((given, copy.deepcopy(loader.state_dict())))
    expected = list(itertools.chain(*epochs_of(new_sampler(max_tokens), 6)))
    for given, state in states:
        loader = new_loader()
        loader.load_state_dict(state)
        batches = rows_of(loader) + rows_of(loader)
        assert batches and batches == expected[given : given + len(batches)], given


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("options", [{}, FORKED, {**FORKED, "persistent_workers": True}])
def test_the_position_counts_the_batches_that_reached_the_loop(options, stateful, accelerator):
    expected, loader = epochs_of(new_sampler(), 2), fb.Loader(FETCH, new_sampler())
    batches = data_loader(loader, stateful=stateful, accelerator=accelerator, **options)
    for used, _ in enumerate(batches, 1):
        resumed = new_sampler()
        resumed.load_state_dict(loader.state_dict())
        assert (loader.epoch, loader.remaining) == (0, len(expected[0]) - used)
        assert list(resumed) == expected[0][used:]
    assert loader.epoch == 1


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("options", [{}, {**FORKED, "persistent_workers": True}])
def test_a_peek_starts_again_and_a_pass_left_later_gives_way(options, stateful, accelerator):
    expected = epochs_of(new_sampler(), 3)
    batches = data_loader(
        FETCH, new_sampler(), stateful=stateful, accelerator=accelerator, **options
    )
    iter(batches), next(iter(batches))
    assert [rows_of(itertools.islice(batches, 3)) for _ in range(3)] == [e[:3] for e in expected]


def test_a_mixture_and_a_stream_go_on_behind_workers():
    def mixture():
        return fb.Mixture([[range(500)]], [1], 2).loader(2)

    def stream():
        return fb.Loader(FETCH, fb.batch_stream(fb.group, range(20), 4, length=int, batch_size=2))

    for make, read in ((mixture, lambda batch: batch["input_ids"]), (stream, lambda batch: batch)):
        batches = data_loader(make(), **FORKED)
        seen = [*itertools.islice(batches, 3), *itertools.islice(batches, 3)]
        assert rows_of(map(read, seen)) == rows_of(map(read, itertools.islice(make(), 6)))


@pytest.mark.parametrize("options", [{}, FORKED])
def test_the_states_that_torchdata_saved_still_load(options, accelerator):
    expected = list(itertools.chain(*epochs_of(new_sampler(), 2)))
    for saved in json.loads((FIXTURES / "stateful_loader_states.json").read_text()):
        loader = data_loader(
            FETCH, new_sampler(), stateful=True, accelerator=accelerator, **options
        )
        loader.load_state_dict(saved["state"])
        batches = rows_of(loader)
        assert batches and batches == expected[saved["given"] :][: len(batches)]


def test_a_list_of_batches_resumes_too(accelerator):
    first, second = (
        data_loader(FETCH, [[0], [1], [2]], stateful=True, accelerator=accelerator)
        for _ in range(2)
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert rows_of(second) == [[1], [2]]


def test_a_batch_is_converted_as_pytorch_converts_it():
    from torch.utils.data import default_convert

    numbers, words = np.arange(2), np.array(["a", "b"])
    nested = {"ids": numbers, "size": 2, "names": ["a"], "more": {"x": np.float32(1)}}
    for batch in (
        nested,
        {"ids": numbers, "words": words},
        (numbers, numbers),
        (numbers, 2),
        numbers,
    ):
        assert repr(*data_loader(lambda _, b=batch: b, [[0]])) == repr(default_convert(batch))


def test_accelerate_forwards_set_epoch_and_saves_the_position(tmp_path):
    from accelerate import Accelerator

    expected = epochs_of(new_sampler(), 3)[2]
    accelerator = Accelerator(cpu=True)
    loader = data_loader(FETCH, new_sampler(), stateful=True, accelerator=accelerator, **FORKED)
    assert accelerator.prepare(loader) is loader
    loader.set_epoch(2)
    assert rows_of(itertools.islice(loader, 3)) == expected[:3]
    accelerator.save_state(tmp_path)

    accelerator = Accelerator(cpu=True)
    loader = data_loader(FETCH, new_sampler(), stateful=True, accelerator=accelerator, **FORKED)
    accelerator.load_state(tmp_path)
    assert rows_of(loader) == expected[3:]


def test_accelerate_refuses_a_sampler_for_another_number_of_processes():
    from accelerate import Accelerator

    sampler = fb.BatchSampler(fb.group, 20, rank=0, world_size=2, batch_size=2)
    with pytest.raises(ValueError, match="world_size=2, but accelerate runs 1"):
        data_loader(FETCH, sampler, accelerator=Accelerator(cpu=True))


def test_a_pickled_loader_keeps_its_epoch(accelerator):
    in_mid_pass = iter(data_loader(FETCH, new_sampler(), accelerator=accelerator))
    next(in_mid_pass)
    sampler = new_sampler()
    sampler.set_epoch(2)
    loader = pickle.loads(pickle.dumps(data_loader(FETCH, sampler, accelerator=accelerator)))
    assert rows_of(loader) == list(sampler)


@pytest.mark.parametrize("options", [{}, FORKED, {"stateful": True}])
def test_a_loader_is_taken_whole_and_keeps_its_position(options, accelerator):
    loader = fb.Loader(FETCH, new_sampler())
    batches = data_loader(loader, accelerator=accelerator, **options)
    assert [rows_of(batches), rows_of(batches)] == epochs_of(new_sampler(), 2)
    assert loader.epoch == 2


@pytest.mark.parametrize("planning", [{}, {"packs": 2}, {"packs": 2, "buffer": 8}])
def test_a_data_sets_loader_feeds_workers_and_resumes(planning, accelerator):
    def new_loader():
        return fb.DataSet.open({"ids": ROWS}).loader(max_tokens=6, seed=0, **planning)

    def adapted():
        return data_loader(new_loader(), stateful=True, accelerator=accelerator, **FORKED)

    first, second = adapted(), adapted()
    given = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    given += second
    assert [b["ids"].tolist() for b in given] == [b["ids"].tolist() for b in new_loader()]


def test_a_workers_error_reaches_the_loop():
    with pytest.raises(IndexError, match="row 20"):
        list(data_loader(FETCH, [[0], [20]], **FORKED))


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"fetch": ROWS}, TypeError, "fetch must be a function"),
        ({"fetch": fb.Loader(FETCH, [[0]])}, TypeError, "no sampler beside a Loader"),
        ({"sampler": None}, TypeError, "sampler must be"),
        ({"sampler": 32}, TypeError, "sampler must be"),
        ({"sampler": iter([[0]])}, TypeError, "empty after one epoch"),
        ({"batch_size": 4}, TypeError, "takes no batch_size"),
        ({"stateful": "yes"}, TypeError, "stateful"),
        ({"stateful": True, "in_order": False}, ValueError, "would lose rows"),
        ({"accelerator": "cpu"}, TypeError, "must be an Accelerator"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        data_loader(**{"fetch": FETCH, "sampler": [[0]], **options})


@pytest.fixture(params=["accelerate", "fabric"])
def prepare(request):
    from accelerate import Accelerator
    from lightning import Fabric

    if request.param == "fabric":
        return Fabric(accelerator="cpu").setup_dataloaders
    return Accelerator(cpu=True).prepare


@pytest.mark.parametrize("epoch", [0, 3])
def test_a_frameworks_own_wrapper_keeps_a_loaded_position(prepare, epoch):
    saved, resumed = new_sampler(), new_sampler()
    saved.set_epoch(epoch)
    list(itertools.islice(saved, 2))
    for sampler in (resumed, saved):
        sampler.load_state_dict(saved.state_dict())
    loader = prepare(data_loader(list, resumed))
    assert epochs_of(loader, 3) == epochs_of(saved, 3)


def test_a_frameworks_own_wrapper_keeps_the_epoch_that_was_set(prepare):
    sampler, expected = new_sampler(), new_sampler()
    loader = prepare(data_loader(list, sampler))
    sampler.set_epoch(5)
    expected.set_epoch(5)
    assert epochs_of(loader, 2) == epochs_of(expected, 2)


@pytest.mark.parametrize("kind", ["workers", "accelerate"])
def test_a_state_that_would_count_batches_drawn_ahead_is_refused(kind):
    import torch
    from accelerate import Accelerator

    sampler = new_sampler()
    if kind == "workers":
        loader = torch.utils.data.DataLoader(range(20), batch_sampler=sampler, **FORKED)
    else:
        loader = Accelerator(cpu=True).prepare(data_loader(list, sampler))
    next(iter(loader))
    with pytest.raises(ValueError, match="consumed="):
        sampler.state_dict()
    next(iter(expected := new_sampler()))
    assert sampler.state_dict(consumed=1) == expected.state_dict()


def test_batches_out_of_order_have_a_state_only_between_epochs():
    sampler = new_sampler()
    batches = iter(data_loader(FETCH, sampler, in_order=False, **FORKED))
    next(batches)
    for consumed in (None, 1):
        with pytest.raises(ValueError, match="in_order=False"):
            sampler.state_dict(consumed)
    list(batches)
    assert sampler.state_dict()["epoch"] == 1
