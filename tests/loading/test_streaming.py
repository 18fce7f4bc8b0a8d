import dataclasses
import gc
import itertools
import pickle
import subprocess
import sys
import textwrap
import threading
import time
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.platforms import needs_fork, needs_signals

# Only a test that is about to fail waits this long.
PATIENCE = 300


class Source(fb.MapDataset):
    def __init__(self, keys, fetch=lambda key: key):
        self._keys, self._fetch = keys, fetch

    def keys(self):
        return self._keys

    def get_item(self, key):
        return self._fetch(key)


def stream(dataset, workers=2, buffer=2, shuffle=None):
    options = fb.DatasetOptions(buffer, workers, shuffle or fb.Sequential())
    with fb.stream_from_map(options, dataset) as (samples, _):
        return list(samples)


def run_python(code):
    program = "import os, signal, threading, fastbatch as fb\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@given(
    st.lists(st.integers(), unique=True),
    st.integers(0, 5),
    st.integers(1, 4),
    st.none() | st.integers(0, 2**64 - 1),
)
def test_the_order_is_that_of_the_sorted_keys_or_their_permutation(keys, workers, buffer, seed):
    shuffle = None if seed is None else fb.Shuffle(seed, 3)
    expected = [sorted(keys)[position] for position in fb.LazyPermutation(len(keys), seed, 3)]
    assert stream(Source(iter(keys)), workers, buffer, shuffle) == expected


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_a_slow_first_item_does_not_change_the_order(workers):
    overtaken = threading.Event()

    def fetch(key):
        if key == 0 and workers > 1:
            assert overtaken.wait(PATIENCE)
        if key == 3:
            overtaken.set()
        return key

    assert stream(Source(range(30), fetch), workers) == list(range(30))


def test_all_the_workers_fetch_at_once_and_run_kernels_on_one_thread():
    together = threading.Barrier(8, timeout=PATIENCE)
    fb.set_num_threads(4)
    source = Source(range(16), lambda key: (together.wait(), fb.get_num_threads())[1])
    assert stream(source, workers=8, buffer=1) == [1] * 16


def test_next_shuffle_is_the_next_epochs():
    options = fb.dataset_opts(2)
    with fb.stream_from_map(options, []) as (samples, following):
        assert (list(samples), following) == ([], fb.Sequential())
    options = dataclasses.replace(options, shuffle=fb.Shuffle(5))
    with fb.stream_from_map(options, range(50)) as (samples, following):
        assert following == fb.Shuffle(5, 1)
        assert list(samples) != stream(range(50), shuffle=following)


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("kind", [KeyError, SystemExit])
def test_an_error_comes_in_its_place_as_its_own_type_with_the_key(workers, kind):
    def fetch(key):
        if key >= 2:
            raise kind(key)
        return key

    seen = []
    stream_of_nine = fb.stream_from_map(fb.dataset_opts(workers), Source(range(9), fetch))
    with pytest.raises(kind) as caught, stream_of_nine as (samples, _):
        seen.extend(samples)
    assert (seen, caught.value.args) == ([0, 1], (2,))
    assert caught.value.__notes__ == ["while fetching key 2"]


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_in_a_fetch_does_not_pass_for_the_end(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        stream(Source(range(3), lambda key: next(iter(()))), workers)


def test_a_fast_source_stays_within_the_bound():
    fetched, full = [], threading.Event()

    def fetch(key):
        fetched.append(key)
        if len(fetched) >= 1 + 3 * 4:
            full.set()

    options = fb.DatasetOptions(4, 3, fb.Sequential())
    with fb.stream_from_map(options, Source(range(10_000), fetch)) as (samples, _):
        next(samples)
        assert full.wait(PATIENCE)
        time.sleep(0.05)
    assert sorted(fetched) == list(range(1 + 3 * 4))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("taken", [0, 1])
def test_leaving_early_stops_the_workers_and_closes_the_stream(workers, taken):
    options = fb.DatasetOptions(2, workers, fb.Shuffle(0))
    with fb.stream_from_map(options, range(10**18)) as (samples, _):
        assert len(list(itertools.islice(samples, taken))) == taken
    with pytest.raises(ValueError, match="closed"):
        next(samples)


def test_delivered_and_abandoned_samples_are_released_without_the_collector():
    made = []

    def fetch(key):
        sample = np.zeros(1)
        made.append(weakref.ref(sample))
        return sample

    gc.disable()
    try:
        with fb.stream_from_map(fb.dataset_opts(2), Source(range(99), fetch)) as (samples, _):
            assert sum(1 for _ in itertools.islice(samples, 50)) == 50
            assert not any(sample() is not None for sample in made[:40])
        del samples
        assert not any(sample() is not None for sample in made)
    finally:
        gc.enable()


@needs_signals
def test_ctrl_c_ends_a_stream_whose_fetch_is_stuck():
    result = run_python("""
        class Stuck(dict):
            def __getitem__(self, key):
                entered.wait()
                os.kill(os.getpid(), signal.SIGINT)
                threading.Event().wait()

        entered = threading.Event()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with fb.stream_from_map(fb.dataset_opts(1), Stuck(a=1)) as (samples, _):
            entered.set()
            list(samples)
    """)
    assert result.stderr.splitlines()[-1] == "KeyboardInterrupt"


@needs_fork
def test_python_exits_with_an_open_stream_and_a_forked_copy_does_not_hang():
    result = run_python("""
        batches = iter(fb.Loader(len, fb.group(99, 1)))
        next(batches)
        if not os.fork():
            try:
                list(batches)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert result.returncode == 0 and "do not survive fork" in result.stdout


def test_mappings_sequences_and_cached_iterables_stream_as_they_are():
    assert stream({"b": 2, "a": 1, "c": None}) == [1, 2, None]
    assert stream((3, 1, 2)) == stream(np.array([3, 1, 2])) == [3, 1, 2]
    assert stream(fb.CachedDataset(iter("cab"))) == ["c", "a", "b"]
    assert stream(Source(range(5, 0, -2))) == [1, 3, 5]


def test_a_dataset_streams_its_valid_rows():
    dataset = fb.DataSet({"id": [10, 11, 12, 13]}, "train", valid_idxs=[3, 0, 3])
    assert stream(dataset) == [{"id": 10}, {"id": 13}, {"id": 13}]
    assert sorted(row["id"] for row in stream(dataset, shuffle=fb.Shuffle(0))) == [10, 13, 13]


def test_windows_stream_as_they_are():
    windows = fb.Windows([np.array([1, 2, 3]), np.array([10, 20])], 2)
    assert [window.tolist() for window in stream(windows)] == [[1, 2], [2, 3], [10, 20]]


def test_the_options_and_a_cached_dataset_pickle():
    options = fb.DatasetOptions(3, 2, fb.Shuffle(np.uint64(2**64 - 1), 4))
    assert pickle.loads(pickle.dumps(options)) == options
    cached = pickle.loads(pickle.dumps(fb.CachedDataset("ab")))
    assert (repr(cached), list(cached)) == ("CachedDataset(2 samples)", ["a", "b"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fb.dataset_opts(-1), ValueError, "num_workers"),
        (lambda: fb.dataset_opts(10**9), ValueError, "num_workers"),
        (lambda: fb.dataset_opts(2.0), TypeError, "num_workers"),
        (lambda: fb.DatasetOptions(0, 1, fb.Sequential()), ValueError, "data_buffer_size"),
        (lambda: fb.DatasetOptions(1, 1, True), TypeError, "shuffle"),
        (lambda: fb.DatasetOptions(1, 1, fb.Sequential), TypeError, "not a class"),
        (lambda: fb.Shuffle(None), TypeError, "seed"),
        (lambda: fb.Shuffle(0, 2**64), ValueError, "epoch"),
        (lambda: fb.CachedDataset(None), TypeError, "samples"),
        (lambda: fb.CachedDataset("ab").get_item(2), IndexError, "sample 2"),
        (lambda: fb.stream_from_map([1], fb.dataset_opts(1)), TypeError, "options"),
        (lambda: stream(None), TypeError, "dataset"),
        (lambda: stream("folder"), TypeError, "dataset"),
        (lambda: stream(Source), TypeError, "not the class"),
        (lambda: stream(Source(None)), TypeError, r"keys\(\)"),
        (lambda: stream(Source([1, "a"])), TypeError, "comparable"),
        (lambda: stream(Source(["a", "b", "a"])), ValueError, "'a' twice"),
        (lambda: stream(Source([1.0, float("nan")])), ValueError, "no order"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
