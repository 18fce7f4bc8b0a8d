import pickle
import signal
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import windows as reference


def unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    memory.flags.writeable = False
    return memory


LAYOUTS = {
    "arrays": lambda rows: rows,
    "ragged": lambda rows: fb.Ragged.from_rows(rows, copy=True),
    "unaligned": lambda rows: [unaligned(row) for row in rows],
    "strided": lambda rows: [np.repeat(row, 2, axis=0)[::2] for row in rows],
    "reversed": lambda rows: [row[::-1].copy()[::-1] for row in rows],
    "swapped": lambda rows: [row.astype(row.dtype.newbyteorder()) for row in rows],
    "fortran": lambda rows: [np.asfortranarray(row) for row in rows],
}


def noise(rng, lengths, shape, dtype):
    return [rng.integers(0, 120, (length, *shape)).astype(dtype) for length in lengths]


@st.composite
def problems(draw):
    lengths = draw(st.lists(st.integers(0, 30), min_size=1, max_size=6))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    kinds = st.tuples(st.sampled_from([(), (1,), (3,), (2, 5)]), st.sampled_from("bhfdD"))
    series, targets = noise(rng, lengths, *draw(kinds)), None
    options = {name: draw(st.integers(1, 3)) for name in ("size", "stride", "dilation")}
    if draw(st.booleans()):
        targets = noise(rng, lengths, *draw(kinds))
        options |= {"lead": draw(st.integers(0, 3)), "horizon": draw(st.integers(1, 3))}
    if draw(st.booleans()):
        options["valid"] = [rng.random(length) < 0.9 for length in lengths]
    if draw(st.booleans()):
        dtype = draw(st.sampled_from(["i2", "i4", "i8", "u8", "f4", "f8", "M8[h]", "m8[s]"]))
        intervals = [rng.choice([1, 2, 3], length, p=[0.5, 0.4, 0.1]) for length in lengths]
        options["times"] = [np.cumsum(row).astype(dtype) for row in intervals]
        options["step"] = np.timedelta64(2, dtype[3]) if dtype[0] in "Mm" else 2
    return series, targets, options


@settings(max_examples=300)
@given(problems(), st.sampled_from(list(LAYOUTS)))
def test_every_mix_of_options_agrees_with_the_oracle(problem, layout):
    series, targets, options = problem
    expected = reference.windows([len(row) for row in series], **options)
    given_as = {"series": series, "targets": targets} | options
    for name in ("series", "targets", "valid", "times"):
        if given_as.get(name):
            given_as[name] = LAYOUTS[layout](given_as[name])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        w = fb.Windows(**given_as)
    assert len(caught) == (not expected)
    assert [w.locate(i) for i in range(len(w))] == [(s, x[0]) for s, x, _ in expected]
    batch = w.take(range(len(w)))
    x, y = batch if targets else (batch, None)
    assert x.tolist() == [series[s][steps].tolist() for s, steps, _ in expected]
    if targets:
        assert y.tolist() == [targets[s][steps].tolist() for s, _, steps in expected]


@pytest.mark.parametrize("dilation", [1, 2])
def test_windows_of_every_byte_count_are_copied_exactly(simd, dilation):
    rng = np.random.default_rng(0)
    for width in [*range(1, 140), 191, 192, 193, 255, 256, 257, 511, 700, 1220, 2049, 8193]:
        steps = rng.integers(0, 256, (45, width), np.uint8)
        for size in (1, 3):
            w = fb.Windows(steps, size, dilation=dilation)
            chosen = rng.permutation(len(w))
            memory = np.full(len(w) * size * width + 130, 7, np.uint8)
            out = memory[65:-65].reshape(len(w), size, width)
            w.take(chosen, out)
            assert np.array_equal(out, steps[chosen[:, None] + dilation * np.arange(size)])
            assert (memory[:65] == 7).all() and (memory[-65:] == 7).all()


@pytest.mark.parametrize(("size", "features"), [(3, 305), (96, 1), (2, 1)])
def test_large_batches_from_very_uneven_series(threads, simd, size, features):
    rng = np.random.default_rng(1)
    lengths = rng.permutation([9000, *rng.integers(0, size + 3, 500)])
    values = rng.random((lengths.sum(), features), np.float32)
    labels = rng.integers(0, 9, lengths.sum())
    series, targets = (fb.Ragged.from_lengths(v, lengths) for v in (values, labels))
    w = fb.Windows(series, size, targets=targets)
    chosen = rng.integers(-len(w), len(w), 1_000_000 // (size * features) + 7)
    steps = fb.window_starts(lengths, size)[chosen, None] + np.arange(size)
    x, y = w.take(chosen)
    assert np.array_equal(x, values[steps]) and np.array_equal(y, labels[steps[:, -1:]])
    assert x.ctypes.data % 64 == y.ctypes.data % 64 == 0
    chosen[[len(chosen) // 2, -1]] = len(w), len(w) + 1
    with pytest.raises(IndexError, match=f"window {len(w)} is out of range"):
        w.take(chosen)


@pytest.mark.parametrize("convert", [lambda a: a, np.ndarray.tolist])
def test_two_series_give_eight_windows_labelled_by_their_third_step(convert):
    series = [np.arange(10).reshape(5, 2), 100 + np.arange(14).reshape(7, 2)]
    labels = [np.arange(15).reshape(5, 3), 100 + np.arange(21).reshape(7, 3)]
    w = fb.Windows(list(map(convert, series)), 3, targets=list(map(convert, labels)))
    places = [(0, s) for s in range(3)] + [(1, s) for s in range(5)]
    assert (len(w), w.shapes) == (8, ((3, 2), (1, 3)))
    for (x, y), (number, start) in zip(w, places, strict=True):
        assert np.array_equal(x, series[number][start : start + 3])
        assert np.array_equal(y, labels[number][start + 2 : start + 3])


def test_the_last_window_is_not_lost():
    w = fb.Windows(list(range(7)), 2, targets=range(7), lead=1, horizon=2)
    assert len(w) == 4
    assert [part.tolist() for part in w[-1]] == [[3, 4], [5, 6]]


def test_short_series_give_a_warning_with_the_steps_needed():
    series = [[1, 2, 3], [1, 2, 3, 4]]
    with pytest.warns(UserWarning, match="5 steps are needed, and the longest series has 4") as got:
        w = fb.Windows(series, 3, targets=series, lead=1, horizon=2)
    assert got[0].filename == __file__
    assert list(w.batches(4, seed=0)) == []
    assert [part.shape for part in w.take([])] == [(0, 3), (0, 2)]


def test_the_warning_blames_bad_steps_and_the_stride():
    with pytest.warns(UserWarning, match="has 4, but the longest run .* has 2$"):
        fb.Windows([1, 2, 3, 4], 3, valid=[True, False, True, True])
    with pytest.warns(UserWarning, match="multiple of stride=3"):
        fb.Windows([1, 2, 3, 4], 3, stride=3, valid=[False, True, True, True])


@pytest.mark.parametrize("empty", [[], [[]], np.empty((0, 3)), fb.Ragged([], [0])])
def test_empty_input_gives_no_windows(empty):
    with pytest.warns(UserWarning, match="no windows"):
        assert len(fb.Windows(empty, 2, targets=empty, lead=0)) == 0


def test_windows_never_cross_series():
    w = fb.Windows([[1, 2, 3], [10, 20, 30]], 2)
    assert [x.tolist() for x in w] == [[1, 2], [2, 3], [10, 20], [20, 30]]


def test_drawing_a_few_windows_allocates_only_those():
    points = np.zeros(1_000_000, np.float32)
    valid, times = np.ones(len(points), bool), np.arange(len(points))
    fb.Windows(points[:9], 2, valid=valid[:9], times=times[:9], step=1)
    for options in ({}, {"valid": valid, "times": times, "step": 1}):
        tracemalloc.start()
        batch = fb.Windows(points, 4000, **options).take([5, 996_000, 7, 123_456])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # A batch of this size is too large to reuse the memory of an earlier one.
        assert batch.nbytes == 64_000 <= peak < 80_000


def test_memory_maps_and_column_slices_are_borrowed(tmp_path):
    paths = [tmp_path / "0.npy", tmp_path / "1.npy"]
    for path in paths:
        np.save(path, np.zeros((4, 5), np.float32))
    maps = [np.load(path, mmap_mode="r") for path in paths]
    w = fb.Windows([a[:, :3] for a in maps], 2, targets=[a[:, 3:] for a in maps])
    np.load(paths[1], mmap_mode="r+")[3] = [1, 2, 3, 4, 5]
    del maps
    assert [part.tolist() for part in w[-1]] == [[[0, 0, 0], [1, 2, 3]], [[4, 5]]]


def test_offsets_changed_later_cannot_move_a_window():
    offsets = np.array([0, 2, 4])
    w = fb.Windows(fb.Ragged(np.arange(4), offsets), 2)
    offsets[1:] = 10**12
    assert w.take([0, 1]).tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("batch_size", [1, 7, 8193, 2**62])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_follow_the_lazy_permutation(batch_size, drop_last):
    count = 50 if batch_size == 1 else 20_000
    w = fb.Windows(np.arange(count), 1)
    batches = [x[:, 0] for x in w.batches(batch_size, drop_last=drop_last, seed=3, epoch=2)]
    kept = count - count % batch_size if drop_last else count
    assert all(len(batch) == batch_size for batch in batches[:-1])
    expected = fb.LazyPermutation(count, 3, 2).take(range(kept))
    assert np.array_equal(np.concatenate([np.empty(0, int), *batches]), expected)


def test_batches_checks_its_arguments_at_the_call():
    w = fb.Windows([1, 2, 3], 2)
    for options in ({"batch_size": 0}, {"seed": -1}, {"epoch": 2**64}, {"drop_last": "no"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            w.batches(**{"batch_size": 2} | options)


def test_more_windows_than_32_bits_count():
    w = fb.Windows([np.broadcast_to(np.int8(1), 2**40), np.arange(4, dtype=np.int8)], 3)
    assert len(w) == 2**40
    assert w.take([2**39, -1]).tolist() == [[1, 1, 1], [1, 2, 3]]
    assert [a.tolist() for a in w.locate([2**39, -1])] == [[0, 1], [2**39, 1]]
    assert next(w.batches(5, seed=0)).shape == (5, 3)


def test_strides_far_past_the_series_do_not_overflow():
    w = fb.Windows([np.arange(3), np.arange(5, 8)], 1, stride=2**63 - 1, dilation=2**63 - 1)
    assert w.take([0, 1]).tolist() == [[0], [5]]


@pytest.mark.large
def test_a_batch_past_two_gigabytes():
    steps = np.random.default_rng(0).integers(0, 256, 2**20 + 2049, np.uint8)
    batch = fb.Windows(steps, 2**20).take(range(2050))
    assert np.array_equal(batch[-1], steps[2049:])


@pytest.mark.parametrize("index", [2, -3, 2**63 - 1, -(2**63)])
def test_a_window_out_of_range_is_an_index_error(index):
    w = fb.Windows([1, 2, 3], 2)
    for call in (w.__getitem__, w.locate, lambda i: w.take([i]), lambda i: w.locate([i])):
        with pytest.raises(IndexError, match=f"window {index} is out of range: there are 2"):
            call(index)


@pytest.mark.parametrize("index", [1.0, None, "0", True, slice(2)])
def test_a_window_number_is_an_integer(index):
    w = fb.Windows([1, 2, 3], 2)
    for call in (w.__getitem__, w.locate, w.take, lambda i: w.take([i])):
        with pytest.raises(TypeError):
            call(index)


def test_out_is_filled_and_returned():
    w = fb.Windows([1, 2, 3], 2, targets=[0.5, 1.5, 2.5])
    out = np.empty((2, 2), int), np.empty((2, 1))
    x, y = w.take([1, 0], out=out)
    assert x is out[0] and y is out[1]
    assert (x.tolist(), y.tolist()) == ([[2, 3], [1, 2]], [[2.5], [1.5]])


def test_a_wrong_out_is_refused():
    values, labels, indices = np.arange(9), np.arange(9), np.array([0, 1])
    w = fb.Windows(values[::-1], 2, targets=labels)
    x, y = np.empty((2, 2), int), np.empty((2, 1), int)
    for out, error, message in [
        (x, TypeError, "pair of arrays"),
        ((x, [0]), TypeError, r"out\[1\] must be a NumPy array"),
        ((x.astype(">i8"), y), TypeError, "dtype int64"),
        ((x[:1], y), ValueError, r"shape \(2, 2\)"),
        ((x.T, y), ValueError, "C-contiguous"),
        ((unaligned(x), y), ValueError, "writable"),
        ((values[:4].reshape(2, 2), y), ValueError, "share memory"),
        ((labels[5:].reshape(2, 2), y), ValueError, "share memory"),
        ((x, indices[:, None]), ValueError, "share memory"),
        ((x, x[1, :, None]), ValueError, "share memory"),
    ]:
        with pytest.raises(error, match=message):
            w.take(indices, out)


def zeros(*shapes, dtype=float):
    return [np.zeros(shape, dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": zeros(3)}, "2 series, but targets for 1: series 1 has no partner"),
        ({"targets": zeros(3, 5)}, "series 1 has 4 steps, but targets for 5"),
        ({"series": zeros((3, 2), (4, 3))}, "^series 1"),
        ({"series": [[[1, 2]], [[1, 2, 3]]]}, "^series 1"),
        ({"series": [[[1, 2]], [[1, 2], [3]]]}, "^series 1"),
        ({"series": zeros(3) + zeros(4, dtype="f4")}, "series 1 has dtype float32, but series 0"),
        ({"targets": zeros(3) + zeros(4, dtype="i1")}, "series 1 of targets has dtype int8"),
        ({"targets": zeros((3, 1), 4)}, "series 1 of targets"),
        ({"valid": zeros(3, 3, dtype=bool)}, "series 1 has 4 steps, but valid flags for 3"),
        ({"valid": zeros((3, 2), (4, 2), dtype=bool)}, "one bool a step"),
        ({"series": np.ma.masked_equal([1, 2, 3], 2)}, "masked entries"),
        ({"lead": 1}, "need targets"),
        ({"horizon": 2}, "need targets"),
        ({"targets": zeros(3, 4), "lead": -2}, "lead must be at least -1"),
        ({"targets": zeros(3, 4), "lead": 2**63 - 1}, "would cover"),
        ({"step": 1}, "step needs times"),
        ({"size": 10**30}, "size must be at most"),
    ],
)
def test_inputs_that_disagree_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fb.Windows(**{"series": zeros(3, 4), "size": 2} | options)


@pytest.mark.parametrize("name", ["series", "targets", "valid", "times"])
@pytest.mark.parametrize("value", [5, "abc", {"a": [1]}, np.float32(1), [object()] * 3, b"abc"])
def test_what_is_no_series_is_refused_by_name(name, value):
    with pytest.raises(TypeError, match=name):
        fb.Windows(**{"series": [1, 2, 3], "size": 2, name: value})


def test_valid_must_be_bools():
    with pytest.raises(TypeError, match="valid must hold bools"):
        fb.Windows([1, 2, 3], 2, valid=[0, 2, 1])


def test_many_bad_steps_leave_many_runs():
    w = fb.Windows(np.arange(3000), 2, valid=np.arange(3000) % 3 != 2)
    assert w.take(range(len(w)))[:, 0].tolist() == list(range(0, 3000, 3))


@pytest.mark.parametrize("bad", [2**22 - 1, 2**22, 2**22 + 1])
def test_a_long_scan_pauses_without_breaking_a_run(bad):
    valid = np.ones(2**23 + 9, bool)
    valid[bad] = False
    w = fb.Windows(valid, 3, valid=valid)
    assert len(w) == len(valid) - 5
    assert w.locate([bad - 3, bad - 2])[1].tolist() == [bad - 3, bad + 1]


def test_ctrl_c_ends_a_long_scan():
    endless = np.broadcast_to(True, 2**50)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            fb.Windows(endless, 2, valid=endless)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


def test_series_may_come_from_pandas_polars_arrow_or_a_generator():
    import polars as pl

    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    for series in (frame, pl.DataFrame(frame)):
        assert fb.Windows(series, 2)[1].tolist() == [[2, 5], [3, 6]]
    for series in (frame["a"], pl.Series([1, 2, 3]), pa.array([1, 2, 3])):
        assert fb.Windows(series, 2)[1].tolist() == [2, 3]
    with pytest.raises(TypeError, match="leave out text columns"):
        fb.Windows(frame.assign(name="x"), 2)
    assert fb.Windows([frame, frame[:2]], 2)[2].tolist() == [[1, 4], [2, 5]]
    rows = [[1, 2], [3, 4, 5]]
    for series in (pa.array(rows), pl.Series(rows), pd.Series(rows), map(np.array, rows)):
        assert fb.Windows(series, 2).take([0, 1, 2]).tolist() == [[1, 2], [3, 4], [4, 5]]


def test_repr_counts_short_series_and_bad_steps():
    series = zeros((5, 2), (1, 2), (0, 2))
    valid = [np.arange(len(row)) != 4 for row in series]
    assert repr(fb.Windows(series, 3, targets=zeros(5, 1, 0), valid=valid)) == (
        "Windows(2 of (3, 2) -> (1,) from 3 series, 2 too short, 1 steps not valid)"
    )


def test_a_part_pickles():
    values = np.arange(20)
    part = fb.Windows(values, 2, targets=values, lead=0, stride=3, times=values).split(0.5, 0.5)[1]
    copy = pickle.loads(pickle.dumps(part))
    assert copy.take(range(len(copy)))[0].tolist() == [[12, 13], [15, 16], [18, 19]]
    assert repr(copy) == repr(part)


def test_threads_may_share_windows():
    w = fb.Windows(np.arange(50_000), 64)
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda s: w.take(range(s, 40_000, 8)), range(8)))
    assert all((batch[:, 0] == np.arange(s, 40_000, 8)).all() for s, batch in enumerate(batches))


def test_no_reference_leaks():
    values, indices, out = np.arange(9), np.array([0, 99]), np.empty((2, 2), int)
    before = [sys.getrefcount(item) for item in (values, indices, out)]
    for _ in range(100):
        w = fb.Windows(values, 2, times=values, step=1)
        w.take(indices[:1], out[:1])
        try:
            w.take(indices, out)
        except IndexError:
            del w
    assert [sys.getrefcount(item) for item in (values, indices, out)] == before


def test_series_that_are_not_numpy_arrays_must_share_a_dtype_too():
    import pandas as pd

    frames = [pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"a": [1.5, 2]})]
    with pytest.raises(ValueError, match="series 1 has dtype float64, but series 0 has int64"):
        fb.Windows(frames, 2)
    with pytest.raises(ValueError, match="series 1 of targets has dtype float64"):
        fb.Windows([[1, 2], [3, 4]], 2, targets=[frame["a"] for frame in frames])


def test_a_series_with_other_features_is_named_with_its_shape():
    with pytest.raises(ValueError, match=r"series 1 is an array of shape \(5, 3\), .* 2 features"):
        fb.Windows([np.ones((5, 2)), np.ones((5, 3))], 2)
