import functools
import itertools
import pickle
import sys

import numpy as np
import pytest

import fastbatch as fb
from tests import forks
from tests.loading.test_order import Counter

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
    return fb.Windows([STEPS[:20], STEPS[20:]], 3, targets=[STEPS[:20], STEPS[20:]], lead=0)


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


def run_in_new_keras(function, backend, folder):
    forks.run(__file__, function.__name__, folder=folder, KERAS_BACKEND=backend)


def check_torch_backend():
    from fastbatch.integrations.keras import py_dataset, tf_dataset

    w = fb.Windows(STEPS, 3, targets=STEPS, lead=0)
    for adapter in (py_dataset, tf_dataset):
        seen = labels_seen_by_fit(adapter(w, 8, seed=5), 2)
        assert seen == [labels(w.batches(8, seed=5, epoch=epoch)) for epoch in (0, 1)]


def check_jax_backend():
    import keras

    from fastbatch.integrations.keras import py_dataset

    fetched = []
    loader = fb.Loader(lambda rows: fetched[-1].append(rows) or fetch(rows), jittered().sampler)
    fetched.append([])
    model = keras.Sequential([keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)])
    model.compile("sgd", "mae", run_eagerly=True)
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: fetched.append([]))
    dataset = py_dataset(loader, x="steps", y="row")
    model.fit(dataset, epochs=2, shuffle=False, verbose=0, callbacks=[begin])
    expected = jittered(num_batches=6).sampler
    assert fetched[1:] == [list(expected), list(expected)]


def test_the_jax_backend_runs_each_epoch_in_turn(tmp_path):
    run_in_new_keras(check_jax_backend, "jax", tmp_path)


def test_the_torch_backend_starts_with_epoch_0(tmp_path):
    run_in_new_keras(check_torch_backend, "torch", tmp_path)


def check_strategies():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    import keras

    from fastbatch.integrations.keras import py_dataset, tf_dataset

    seen, w = [], fb.Windows(STEPS, 3, targets=STEPS, lead=0)

    def loss(y, output):
        with tf.control_dependencies([tf.numpy_function(lambda y: seen[-1].append(y), [y], [])]):
            return tf.reduce_mean(output - y, (1, 2))

    for devices, adapter in itertools.product((1, 2), (py_dataset, tf_dataset)):
        seen.clear()
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"][:devices]).scope():
            model = keras.Sequential([keras.Input((3, 1)), keras.layers.Conv1D(1, 3)])
            model.compile("sgd", loss, jit_compile=False)
        begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append([]))
        model.fit(adapter(w, 8, seed=5), epochs=3, shuffle=False, verbose=0, callbacks=[begin])
        for epoch, parts in enumerate(seen):
            steps = [parts[first : first + devices] for first in range(0, len(parts), devices)]
            given = [sorted(np.concatenate(step).ravel().tolist()) for step in steps]
            expected = list(map(sorted, labels(w.batches(8, seed=5, epoch=epoch))))
            assert given == expected, (devices, adapter, epoch)
        assert len(seen) == 3


def test_a_tf_distribute_strategy_runs_epochs_0_1_and_2(tmp_path):
    run_in_new_keras(check_strategies, "tensorflow", tmp_path)


@pytest.mark.parametrize(("option", "value"), [("workers", 2), ("use_multiprocessing", True)])
def test_keras_workers_are_declined_and_every_window_comes(adapters, windows, option, value):
    dataset = adapters.py_dataset(windows, 8, seed=5)
    with pytest.warns(UserWarning, match=f"ignores {option}"):
        setattr(dataset, option, value)
    expected = [labels(windows.batches(8, seed=5, epoch=epoch)) for epoch in range(3)]
    assert labels_seen_by_fit(dataset, 3) == expected


LENGTHS = np.arange(61) * 7 % 19 + 2
ROWS = fb.Ragged.from_lengths(np.ones((LENGTHS.sum(), 2), "float32"), LENGTHS)


def fetch(rows):
    numbers = np.asarray(rows, "float32")
    return {"steps": fb.pad(ROWS, rows), "row": numbers, "name": list(map(str, rows))}


def jittered(kind=fb.BatchSampler, *buffer, **options):
    options = {"max_tokens": 200, "jitter": 0.5, "seed": 2} | options
    return fb.Loader(fetch, kind(fb.cluster, LENGTHS, *buffer, **options))


def rows_seen_by_fit(dataset, **options):
    """The batches of each epoch, as a compiled training step gets them."""
    import keras
    import tensorflow as tf

    seen = []

    def loss(y, output):
        note = tf.numpy_function(lambda y: seen[-1].append(y.ravel().astype(int).tolist()), [y], [])
        with tf.control_dependencies([note]):
            return tf.square(output[:, 0])

    # With no Input, Keras builds the model from the data set's shapes.
    model = keras.Sequential([keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(1)])
    model.compile("sgd", loss, jit_compile=False)
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append([]))
    model.fit(dataset, verbose=0, callbacks=[begin], **options)
    return seen


@pytest.mark.filterwarnings("error::UserWarning", "ignore:`shuffle=True`")
@pytest.mark.parametrize(
    "make",
    [
        jittered,
        functools.partial(jittered, num_batches=9),
        functools.partial(jittered, fb.BufferedSampler, 25, max_tokens=70),
    ],
    ids=["jitter", "num_batches", "buffered"],
)
def test_epochs_and_widths_that_vary_give_every_row_once(adapter, make):
    loader = make()
    seen = rows_seen_by_fit(adapter(loader, x="steps", y="row"), epochs=12)
    assert [sorted(itertools.chain(*epoch)) for epoch in seen] == [list(range(61))] * 12
    assert len({str(sorted(epoch)) for epoch in seen}) > 8 and loader.epoch == 12
    assert all(len(rows) * LENGTHS[rows].max() <= 200 for epoch in seen for rows in epoch)


def test_an_epoch_longer_than_the_first_eight_takes_the_order_of_one_of_them(adapter):
    def planner(lengths, seed, epoch):
        return fb.group(lengths, {3: 10, 11: 5}.get(epoch, 20), seed=seed, epoch=epoch)

    loader = fb.Loader(fetch, fb.BatchSampler(planner, 61))
    loader.set_epoch(10)
    seen = rows_seen_by_fit(adapter(loader, x="steps", y="row"), epochs=2, shuffle=False)
    split = fb.BatchSampler(planner, 61, num_batches=7)
    split.set_epoch(10)
    assert seen == [list(split), planner(61, 0, 3).tolist()]


def test_a_width_that_only_a_late_batch_has_is_not_fixed(adapter):
    rows = fb.Ragged.from_rows(
        [np.ones((9 if row == 10 else 3, 2), "float32") for row in range(40)]
    )
    sampler = fb.BatchSampler(fb.group, 40, seed=None, batch_size=2)
    loader = fb.Loader(lambda batch: (fb.pad(rows, batch), np.asarray(batch, "float32")), sampler)
    assert rows_seen_by_fit(adapter(loader), shuffle=False) == [fb.group(40, 2).tolist()]


def test_a_fetch_need_not_take_an_empty_batch(adapters):
    loader = fb.Loader(np.vstack, fb.BatchSampler(fb.group, 8, batch_size=2))
    assert adapters.tf_dataset(loader).element_spec.shape.as_list() == [None, 1]


def test_an_endless_loader_goes_on_from_its_position(adapter):
    loader = fb.Loader(fetch, Counter())
    loader.load_state_dict({"drawn": 5})
    seen = rows_seen_by_fit(adapter(loader, x="steps", y="row"), epochs=2, steps_per_epoch=2)
    assert seen == [[[5], [6]], [[7], [8]]]


def test_a_second_fit_goes_on_with_an_endless_loader_and_a_peek_loses_nothing(adapter):
    loader = fb.Loader(lambda rows: fetch([row % 61 for row in rows]), Counter())
    dataset = adapter(loader, x="steps", y="row")
    next(iter(dataset))
    assert rows_seen_by_fit(dataset, steps_per_epoch=3) == [[[0], [1], [2]]]
    assert loader.state_dict(consumed=3) == loader.state_dict() == {"drawn": 3}
    assert rows_seen_by_fit(dataset, steps_per_epoch=2) == [[[3], [4]]]
    assert [np.asarray(y).item() for _, y in itertools.islice(dataset, 2)] == [5, 6]
    assert loader.state_dict() == {"drawn": 7}


def check_endless_position(at_once):
    import keras

    from fastbatch.integrations.keras import py_dataset

    loader, validation = (
        fb.Loader(lambda rows: (np.float32(rows)[:, None],) * 2, Counter()) for _ in range(2)
    )
    saved = []

    def save(batch, logs):
        saved.append(loader.state_dict()["drawn"])
        model.stop_training = saved[-1] == 6

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mae", steps_per_execution=at_once, jit_compile=False)
    model.fit(
        py_dataset(loader),
        epochs=3,
        steps_per_epoch=4,
        validation_data=py_dataset(validation),
        validation_steps=2,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=save)],
        shuffle=False,
        verbose=0,
    )
    assert saved == list(range(at_once, 7, at_once))
    assert (loader.state_dict(), validation.state_dict()) == ({"drawn": 6}, {"drawn": 4})


def check_endless_positions():
    check_endless_position(at_once=1)
    check_endless_position(at_once=2)


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_an_endless_position_counts_the_steps_of_fit(backend, tmp_path):
    run_in_new_keras(check_endless_positions, backend, tmp_path)


def test_a_shuffled_pass_that_was_left_is_not_repeated(adapters):
    loader = jittered()
    list(itertools.islice(loader, 2))
    assert repr(adapters.py_dataset(loader)) == "py_dataset(6 batches, epoch 1)"


def test_x_and_y_choose_from_a_dict(adapter):
    def first(**keys):
        return next(iter(adapter(jittered(), **keys)))

    expected = next(iter(jittered(num_batches=6)))
    (steps, row), y, weight = first(x=["steps", "row"], y="row", sample_weight="row")
    assert np.array_equal(steps, expected["steps"])
    assert all(np.array_equal(part, expected["row"]) for part in (row, y, weight))
    assert [sorted(part) for part in first(y="row")[:1]] == [["name", "steps"]]
    assert np.asarray(first()["name"]).astype(str).tolist() == expected["name"]
    assert len(first(x="steps")) == 1


@pytest.mark.parametrize(
    ("labels", "head", "is_refused"),
    [(2, (2,), True), (1, (3, 1), True), (2, (1, 2), False), (1, (1,), False)],
)
@pytest.mark.parametrize("has_input", [True, False])
def test_a_target_that_would_broadcast_is_refused(adapter, labels, head, is_refused, has_input):
    import keras

    layers = [keras.layers.Flatten(), keras.layers.Dense(int(np.prod(head)))]
    inputs = [keras.Input((3, 1))] * has_input
    model = keras.Sequential([*inputs, *layers, keras.layers.Reshape(head)])
    model.compile("sgd", "mae")
    dataset = adapter(fb.Windows(STEPS, 3, targets=STEPS.repeat(labels, 1), lead=0), 8)
    if is_refused:
        with pytest.raises(Exception, match="horizon=None"):  # tf.data wraps the ValueError
            model.fit(dataset, verbose=0)
    else:
        model.fit(dataset, verbose=0)
    assert model.predict(dataset, verbose=0).shape == (48, *head)


@pytest.mark.parametrize("options", [{"max_tokens": 4}, {"batch_size": 2, "seed": 1}])
def test_predictions_in_another_order_than_the_rows_are_refused(adapter, options):
    import keras

    ds = fb.DataSet.open({"ids": [[1] * length for length in (4, 1, 3, 1, 2)]})
    model = keras.Sequential([keras.layers.Lambda(lambda ids: keras.ops.sum(ids, 1))])
    with pytest.raises(Exception, match="not that of the rows"):  # tf.data wraps the ValueError
        model.predict(adapter(ds.loader(**options), x="ids"), verbose=0)
    assert model.predict(adapter(ds.loader(2), x="ids"), verbose=0).tolist() == [4, 1, 3, 1, 2]


def twelve_rows():
    return fb.Loader(fetch, fb.BatchSampler(fb.group, 12, batch_size=2))


@pytest.mark.parametrize(("steps", "epochs"), [(3, 4), (4, 4), (6, 2)])
def test_steps_per_epoch_finishes_each_pass_before_the_next(adapter, steps, epochs):
    dataset = adapter(twelve_rows(), x="steps", y="row")
    seen = list(itertools.chain(*rows_seen_by_fit(dataset, steps_per_epoch=steps, epochs=epochs)))
    expected = twelve_rows().sampler
    assert [sorted(seen[:6]), sorted(seen[6:])] == [sorted(expected), sorted(expected)]


def test_a_resumed_fit_has_the_order_of_its_epoch(adapter):
    dataset = adapter(twelve_rows(), x="steps", y="row")
    seen = rows_seen_by_fit(dataset, initial_epoch=3, epochs=5, shuffle=False)
    assert seen == [fb.group(12, 2, seed=0, epoch=epoch).tolist() for epoch in (3, 4)]


def test_several_processes_with_no_group_are_refused(adapter, windows, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="no process group"):
        adapter(windows, 8)


def test_a_state_from_an_epochs_last_batch_goes_on_with_the_next_epoch(adapters):
    first, second = jittered(), jittered()
    list(itertools.islice(first, len(first)))
    second.load_state_dict(first.state_dict())
    assert repr(adapters.py_dataset(second)) == "py_dataset(6 batches, epoch 1)"


def resumed():
    first, second = jittered(), jittered()
    next(iter(first))
    second.load_state_dict(first.state_dict())
    return second


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (jittered, {"x": "step"}, ValueError, "x names 'step', but a batch has the keys"),
        (jittered, {"y": []}, ValueError, "y is an empty list"),
        (jittered, {"sample_weight": "row"}, TypeError, "needs y"),
        (jittered, {"batch_size": 2}, TypeError, "has its own batch_size"),
        (jittered, {"epoch": 2}, TypeError, "set_epoch"),
        (resumed, {}, ValueError, "cannot resume in mid-epoch"),
        (lambda: fb.Loader(fetch, [[0]]), {}, TypeError, "a loader with epochs"),
        (lambda: fb.Loader(np.array, Counter()), {"x": "a"}, TypeError, "not a dict"),
        (lambda: fb.Loader(lambda _: {"a": [None]}, Counter()), {}, TypeError, "'a' holds Python"),
        (
            lambda: fb.Loader(fetch, fb.BatchSampler(fb.group, 0, batch_size=2)),
            {},
            ValueError,
            "no b",
        ),
    ],
)
def test_a_loader_that_keras_cannot_take_is_refused(adapter, make, options, error, message):
    with pytest.raises(error, match=message):
        adapter(make(), **options)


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
    start = labels([next(first), next(first)])
    assert labels(dataset) == expected[1]
    assert start + labels(first) == expected[0]
    assert labels(dataset.repeat(2)) == expected[2] + expected[3]


def test_a_peek_at_a_tf_dataset_uses_up_no_epoch(adapters, windows):
    dataset = adapters.tf_dataset(windows, 8, seed=5)
    expected = [labels(windows.batches(8, seed=5, epoch=epoch)) for epoch in range(3)]
    assert labels(dataset.take(1)) == labels([next(iter(dataset))]) == expected[0][:1]
    assert labels(dataset.take(2)) == expected[0][:2]
    assert labels_seen_by_fit(dataset, 2) == expected[1:]


def test_an_epoch_of_one_batch_is_used_up_by_that_batch(adapters, windows):
    expected = [labels(windows.batches(99, seed=5, epoch=epoch)) for epoch in range(2)]
    assert labels(adapters.tf_dataset(windows, 99, seed=5).repeat(2)) == expected[0] + expected[1]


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


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"batch_size": 4}, [None, None]),
        ({"batch_size": 4, "length": 40}, [None, 40]),
        ({"batch_size": 4, "num_rows": 4, "buckets": [4, 8, 40]}, [4, None]),
        ({"max_tokens": 40, "packed": True}, [1, None]),
        ({"max_tokens": 40, "packs": 2}, [2, 40]),
        ({"max_tokens": 40, "packs": 2, "buffer": 50}, [2, 40]),
    ],
)
def test_every_kind_of_loader_gives_its_batches_and_their_fixed_axes(adapters, options, shape):
    rows = fb.DataSet.open({"ids": [[row + 1] * (7 if row == 51 else 3) for row in range(200)]})
    expected = [batch["ids"].tolist() for batch in rows.loader(seed=1, **options)]
    dataset = adapters.tf_dataset(rows.loader(seed=1, **options), x="ids")
    assert dataset.element_spec[0].shape.as_list() == shape
    for batches in (dataset, adapters.py_dataset(rows.loader(seed=1, **options), x="ids")):
        assert [np.asarray(x).tolist() for (x,) in batches] == expected


if __name__ == "__main__":
    globals()[sys.argv[1]]()
