import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import fastbatch as fb

pytestmark = pytest.mark.frameworks

STEPS = np.arange(50, dtype=np.float32)[:, None]


@pytest.fixture
def adapters():
    from fastbatch.integrations import keras

    return keras


@pytest.fixture(params=["py_dataset", "tf_dataset"])
def adapter(request, adapters):
    return getattr(adapters, request.param)


@pytest.fixture
def windows():
    return fb.Windows([STEPS[:20], STEPS[20:]], 3, targets=[STEPS[:20], STEPS[20:]])


def labels(batches):
    return [np.asarray(y).ravel().tolist() for _, y in batches]


def labels_seen_by_fit(dataset, epochs):
    import keras

    seen = []

    class Recorder(keras.Sequential):
        def compute_loss(self, x=None, y=None, *args, **kwargs):
            if keras.backend.backend() == "tensorflow" or (seen and not y.is_meta):
                seen[-1].append(np.asarray(y).ravel().tolist())
            return super().compute_loss(x, y, *args, **kwargs)

    model = Recorder([keras.Input((3, 1)), keras.layers.Conv1D(1, 3)])
    model.compile("sgd", "mae", run_eagerly=True)
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append([]))
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[begin])
    return seen


def test_fit_sees_the_batches_of_each_epoch_in_turn(adapter, windows):
    seen = labels_seen_by_fit(adapter(windows, 8, seed=5, epoch=2), 3)
    assert seen == [labels(windows.batches(8, seed=5, epoch=epoch)) for epoch in (2, 3, 4)]
    assert seen[0] != seen[1]


def test_a_py_dataset_feeds_the_torch_backend():
    program = (
        "from tests.integrations.test_keras import *\n"
        "from fastbatch.integrations.keras import py_dataset\n"
        "w = fb.Windows(STEPS, 3, targets=STEPS)\n"
        "seen = labels_seen_by_fit(py_dataset(w, 8, seed=5), 2)\n"
        "assert seen == [labels(w.batches(8, seed=5, epoch=epoch)) for epoch in (0, 1)]"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    program = f"import sys; sys.path = [*sys.path[1:], {root!r}]\n{program}"
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


def test_predictions_come_in_the_order_of_the_windows(adapter):
    import keras

    w = fb.Windows(STEPS, 3)
    model = keras.Sequential([keras.Input((3, 1)), keras.layers.Identity()])
    assert np.array_equal(model.predict(adapter(w, 7), verbose=0), w.take(range(len(w))))


@pytest.mark.parametrize(
    ("batch_size", "drop_last", "count", "rows"),
    [(8, False, 6, None), (8, True, 5, 8), (23, 0, 2, 23)],
)
def test_length_and_shapes_are_known(adapters, windows, batch_size, drop_last, count, rows):
    assert len(adapters.py_dataset(windows, batch_size, drop_last=drop_last)) == count
    dataset = adapters.tf_dataset(windows, batch_size, drop_last=drop_last)
    assert len(dataset) == len(list(dataset)) == count
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[rows, 3, 1], [rows, 1, 1]]


def test_passes_that_overlap_or_repeat_are_each_whole(adapters, windows):
    dataset = adapters.tf_dataset(windows, 4, seed=1, epoch=2**64 - 1)
    expected = [labels(windows.batches(4, seed=1, epoch=e)) for e in (2**64 - 1, 0, 1, 2)]
    first = iter(dataset)
    start = labels([next(first)])
    assert labels(dataset) == expected[1]
    assert start + labels(first) == expected[0]
    assert labels(dataset.repeat(2)) == expected[2] + expected[3]


def test_blocks_are_served_too(adapter):
    batches = adapter(fb.Blocks([np.arange(7, dtype=np.uint16)], 2), 2)
    assert [np.asarray(x).tolist() for x in batches] == [[[0, 1], [2, 3]], [[4, 5]]]


def test_a_py_dataset_pickles_with_its_epoch(adapters, windows):
    dataset = adapters.py_dataset(windows, 8, seed=1)
    dataset.on_epoch_begin()
    dataset.on_epoch_begin()
    copy = pickle.loads(pickle.dumps(dataset))
    assert repr(copy) == "py_dataset(6 batches, epoch 1)"
    assert labels(copy) == labels(windows.batches(8, seed=1, epoch=1))
    with pytest.raises(IndexError, match="batch 6 is out of range"):
        copy[6]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"windows": STEPS}, TypeError, "must be Windows or Blocks"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.0}, TypeError, "batch_size"),
        ({"seed": -1}, ValueError, "seed"),
        ({"epoch": 2**64}, ValueError, "epoch"),
        ({"batch_size": 47, "drop_last": True}, ValueError, "no batches .* drop_last"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(adapter, windows, options, error, message):
    with pytest.raises(error, match=message):
        adapter(**{"windows": windows, "batch_size": 4} | options)
