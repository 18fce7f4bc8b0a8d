"""An epoch of forecasting windows with masks and covariates, from series with gaps and NaN."""

import functools
from typing import NamedTuple

import numpy as np

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case, plain_copy
from benchmarks.cases.windows import drain, every_window, shuffled_starts

STEPS, SIZE, HORIZON, BATCH = 2000, 168, 24, 256
FEATURES, FUTURE, STATIC = 4, 3, 2
PER_SERIES = STEPS - SIZE - HORIZON + 1


class Readings(NamedTuple):
    """Series as the peers need them, with a row of NaN for each step in a gap."""

    x: np.ndarray
    y: np.ndarray
    future: np.ndarray
    static: np.ndarray
    has_row: np.ndarray


def readings(count):
    """Like hourly weather: one step in 500 is lost, and a tenth of one feature."""
    rng = np.random.default_rng(0)
    x, future = (rng.random((count, STEPS, width), np.float32) for width in (FEATURES, FUTURE))
    has_row = rng.random((count, STEPS)) > 0.002
    has_row[:, [0, -1]] = True
    x[rng.random((count, STEPS)) < 0.1, -1] = np.nan
    x[~has_row] = future[~has_row] = np.nan
    return Readings(x, x[..., 0].copy(), future, rng.random((count, STATIC), np.float32), has_row)


def masked_windows(data):
    def rows(values):
        return fb.Ragged.from_lengths(values[data.has_row], data.has_row.sum(axis=1))

    times = rows(np.broadcast_to(np.arange(STEPS), data.has_row.shape))
    options = {"targets": rows(data.y), "future": rows(data.future), "static": data.static}
    return fb.Windows(
        rows(data.x), SIZE, lead=1, horizon=HORIZON, times=times, step=1, missing="mask", **options
    )


def numpy_batches(data, fills_beforehand):
    """A function from window numbers to their batch."""
    views = {}
    for name, size in (("x", SIZE), ("y", HORIZON), ("future", HORIZON)):
        values = np.concatenate(getattr(data, name))
        views[name] = every_window(np.nan_to_num(values) if fills_beforehand else values, size)
        if fills_beforehand and name != "future":
            views[f"{name}_mask"] = every_window(~np.isnan(values), size)

    def take(numbers):
        series, steps = np.divmod(numbers, PER_SERIES)
        starts = series * STEPS + steps
        ahead = starts + SIZE
        batch = {name: view[starts if name[0] == "x" else ahead] for name, view in views.items()}
        for name in () if fills_beforehand else views:
            is_missing = np.isnan(batch[name])
            np.putmask(batch[name], is_missing, 0)
            if name != "future":
                batch[f"{name}_mask"] = ~is_missing
        return batch | {"static": data.static.take(series, axis=0)}

    return take


def darts_batches(data):
    """darts has no masks, so that of x is more covariates, and that of y is the sample weight."""
    import pandas as pd
    from darts import TimeSeries
    from darts.utils.data import SequentialTorchTrainingDataset

    def each(values):
        return [TimeSeries.from_values(np.nan_to_num(v).astype(np.float32)) for v in values]

    statics = [pd.DataFrame(row[None]) for row in data.static]
    dataset = SequentialTorchTrainingDataset(
        [y.with_static_covariates(static) for y, static in zip(each(data.y), statics)],
        past_covariates=each(np.concatenate([data.x, ~np.isnan(data.x)], axis=-1)),
        future_covariates=each(data.future),
        input_chunk_length=SIZE,
        output_chunk_length=HORIZON,
        sample_weight=each(~np.isnan(data.y)),
    )

    def take(numbers):
        series, steps = np.divmod(numbers, PER_SERIES)
        from_the_end = series * PER_SERIES + PER_SERIES - 1 - steps  # as darts counts
        samples = [dataset[number] for number in from_the_end.tolist()]

        def stacked(field):
            return np.stack([getattr(sample, field) for sample in samples])

        past = stacked("past_covariates")
        return {
            "x": past[..., :FEATURES],
            "x_mask": past[..., FEATURES:],
            "y": stacked("future_target")[..., 0],
            "y_mask": stacked("sample_weight")[..., 0],
            "future": stacked("future_covariates"),
            "static": stacked("static_covariates")[:, 0],
        }

    return take


def peer(name, package, windows, prepare):
    prepare = functools.cache(prepare)

    def epoch():
        return shuffled_starts(len(windows), BATCH)

    def agrees(*_):
        batches = ((windows.take(numbers), prepare()(numbers)) for numbers in epoch())
        return all(
            ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
            for ours, theirs in batches
        )

    def timed():
        take = prepare()
        return lambda: drain(map(take, epoch()))

    return Peer(name, timed, package, agrees)


def race(count, peers):
    data = readings(count)
    windows = masked_windows(data)
    if len(windows) != count * PER_SERIES:
        raise AssertionError("a masked window was left out")
    batch_bytes = sum(array.nbytes for array in windows.take([0] * BATCH).values())
    laps = round(batch_bytes * len(windows) / BATCH / data.x.nbytes)
    lap = plain_copy(data.x, batch_bytes)
    return Race(
        f"{len(windows):,} masked windows of {SIZE} × {FEATURES} → {HORIZON} float32 with "
        f"covariates, from {count} synthetic series, shuffled batches of {BATCH}",
        lambda: drain(windows.batches(BATCH, seed=0)),
        [
            peer(name, package, windows, functools.partial(make, data))
            for name, package, make in peers
        ],
        lambda: drain(lap() for _ in range(laps)),
    )


@case("windows/masked", "Whole jobs", target=3, goal_share=0.5)
def against_numpy(setting: Setting):
    ways = {"filling each batch": False, "on filled copies and masks made beforehand": True}
    peers = [
        (f"NumPy indexing, {way}", "numpy", functools.partial(numpy_batches, fills_beforehand=flag))
        for way, flag in ways.items()
    ]
    return race(setting.size(300), peers)


@case("windows/darts", "Moving data", by_default=False)
def against_darts(setting: Setting):
    return race(setting.size(10), [("darts' training data set", "darts", darts_batches)])
