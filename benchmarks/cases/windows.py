"""Sliding windows: their starts, shuffled batches of them, and an epoch over 12 GB."""

import functools
import itertools
import os
import resource
import time
from pathlib import Path

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case, plain_copy
from benchmarks.memory import status_bytes, with_peak

SERIES, STEPS, FEATURES, LABELS = 990, 4_950_000, 305, 299
WIDE, WIDE_BATCH = 3, 256
NARROW, NARROW_BATCH = 96, 1024


def series_lengths(count, steps):
    """`count` seeded lengths that sum to `steps`, the longest about four times the shortest."""
    shares = np.cumsum(np.random.default_rng(0).uniform(1, 4, count))
    return np.diff(np.round(shares / shares[-1] * steps).astype(np.int64), prepend=0)


def numbered(lengths, size, width):
    """Series whose first feature is the number of the window of `size` that starts at that step."""
    noise = np.random.default_rng(width).random((lengths.max(), width), np.float32)
    counts = np.maximum(lengths - size + 1, 0)
    for length, first in zip(lengths, np.cumsum(counts) - counts):
        series = noise[:length].copy()
        series[:, 0] = np.arange(first, first + length)
        yield series


def drain(batches):
    for _ in batches:
        pass


def epoch_peer(name, package, windows, prepare):
    """A peer whose `prepare` returns a function that gives a shuffled epoch's batches."""
    prepare = functools.cache(prepare)

    def agrees(*_):
        seen = []
        for batch in prepare()():
            parts = [np.asarray(part) for part in batch]
            seen.append(parts[0].reshape(len(parts[0]), -1)[:, 0].astype(np.int64))
            ours = windows.take(seen[-1])
            if not all(map(np.array_equal, parts, ours if len(parts) == 2 else [ours])):
                return False
        return np.array_equal(np.sort(np.concatenate(seen)), np.arange(len(windows)))

    def timed():
        epoch = prepare()
        return lambda: drain(epoch())

    return Peer(name, timed, package, agrees)


def shuffled_starts(starts, batch_size):
    order = np.random.default_rng(0).permutation(starts)
    return (order[first : first + batch_size] for first in range(0, len(order), batch_size))


def starts_race(count):
    lengths = np.random.default_rng(0).integers(1, 176, count)

    def arange_and_repeat():
        counts = np.maximum(lengths - (WIDE - 1), 0)
        skipped = lengths - counts
        starts = np.repeat(np.cumsum(skipped) - skipped, counts)
        starts += np.arange(len(starts))
        return starts

    windows = np.maximum(lengths - (WIDE - 1), 0).sum()
    return Race(
        f"{windows:,} windows of {count:,} synthetic series",
        lambda: fb.window_starts(lengths, WIDE),
        [Peer("NumPy arange + repeat", lambda: arange_and_repeat, "numpy")],
    )


@case("window_starts", "Moving data", target=3, goal=6)
def window_starts(setting: Setting):
    return starts_race(setting.size(1_000_000))


def wide_windows(lengths):
    series, targets = (list(numbered(lengths, WIDE, width)) for width in (FEATURES, LABELS))
    windows = fb.Windows(series, WIDE, targets=targets, lead=0)
    described = (
        f"{len(windows):,} windows of {WIDE} × {FEATURES} → {LABELS} float32 from "
        f"{len(lengths)} synthetic series, shuffled batches of {WIDE_BATCH}"
    )
    return windows, described, lambda: drain(windows.batches(WIDE_BATCH, seed=0))


def every_window(values, size):
    """A view of the windows of joined series, each contiguous."""
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(values, size, axis=0), -1, 1)


def view_peer(windows):
    """The strongest way in NumPy to an epoch of `wide_windows`."""

    def prepare():
        x, y = every_window(windows.series.values, WIDE), windows.targets.values[WIDE - 1 :, None]
        starts = fb.window_starts(windows.series.lengths, WIDE)
        return lambda: ((x[chosen], y[chosen]) for chosen in shuffled_starts(starts, WIDE_BATCH))

    return epoch_peer("indexing sliding_window_view", "numpy", windows, prepare)


def copy_limit(windows, batch_size):
    """Copies as many bytes as an epoch does, by reading the joined series in order, many times."""
    sample = windows.take([0])
    window_bytes = sum(part.nbytes for part in (sample if windows.targets else [sample]))
    source = windows.series.values.reshape(-1).view(np.uint8)
    laps, rest = divmod(window_bytes * len(windows), len(source))
    lap, last = (plain_copy(part, window_bytes * batch_size) for part in (source, source[:rest]))
    return lambda: drain(copy() for copy in [lap] * laps + [last])


@case("windows/wide", "Moving data", target=1.3, goal_share=0.8)
def wide(setting: Setting):
    lengths = series_lengths(SERIES // 10, max(setting.size(STEPS // 10), SERIES))
    windows, described, ours = wide_windows(lengths)

    def take():
        x, y = windows.series.values, windows.targets.values
        starts = fb.window_starts(lengths, WIDE)

        def epoch():
            for chosen in shuffled_starts(starts, WIDE_BATCH):
                steps = chosen[:, None] + np.arange(WIDE)
                yield x.take(steps, axis=0), y.take(steps[:, -1:], axis=0)

        return epoch

    peer = epoch_peer("np.take on series joined beforehand", "numpy", windows, take)
    return Race(described, ours, [peer, view_peer(windows)], copy_limit(windows, WIDE_BATCH))


@case("windows/keras", "Moving data", by_default=False)
def against_frameworks(setting: Setting):
    # One series, since Keras knows no more; and a short one, since an epoch takes it so long.
    windows, described, ours = wide_windows(np.array([max(setting.size(30_000), WIDE)]))
    x, y = windows.series[0], windows.targets[0]

    def timeseries_dataset():
        os.environ["KERAS_BACKEND"] = "tensorflow"
        import keras

        dataset = keras.utils.timeseries_dataset_from_array(
            x, y[WIDE - 1 :, None], WIDE, batch_size=WIDE_BATCH, shuffle=True, seed=0
        )
        return lambda: dataset

    def data_loader():
        import torch

        class Slices(torch.utils.data.Dataset):
            steps, labels = torch.from_numpy(x), torch.from_numpy(y)

            def __len__(self):
                return len(windows)

            def __getitem__(self, start):
                stop = start + WIDE
                return self.steps[start:stop], self.labels[stop - 1 : stop]

        return lambda: torch.utils.data.DataLoader(Slices(), WIDE_BATCH, shuffle=True)

    peers = [
        epoch_peer("Keras timeseries_dataset_from_array", "keras", windows, timeseries_dataset),
        epoch_peer("PyTorch DataLoader", "torch", windows, data_loader),
        view_peer(windows),
    ]
    return Race(described, ours, peers)


def narrow_windows(lengths):
    """The windows, a NumPy view of all windows of the joined series, and the starts among them."""
    windows = fb.Windows(list(numbered(lengths, NARROW, 1)), NARROW)
    view = every_window(windows.series.values, NARROW)
    return windows, view, fb.window_starts(lengths, NARROW)


@case("windows/narrow", "Moving data", target=2, goal=4)
def narrow(setting: Setting):
    count = setting.size(SERIES)
    windows, view, starts = narrow_windows(series_lengths(count, count * (STEPS // SERIES)))

    def epoch():
        return ([view[chosen]] for chosen in shuffled_starts(starts, NARROW_BATCH))

    return Race(
        f"{len(windows):,} windows of {NARROW} × 1 float32 from {count} synthetic series, "
        f"shuffled batches of {NARROW_BATCH:,}",
        lambda: drain(windows.batches(NARROW_BATCH, seed=0)),
        [epoch_peer("indexing sliding_window_view", "numpy", windows, lambda: epoch)],
        copy_limit(windows, NARROW_BATCH),
    )


def one_batch(rows, _: Setting):
    windows, view, starts = narrow_windows(series_lengths(10, 10_000))
    chosen = fb.permutation(len(windows), 0)[:rows]
    peer = Peer("indexing sliding_window_view", lambda: lambda: view[starts[chosen]], "numpy")
    return Race(f"{rows:,} windows of {NARROW} × 1 float32", lambda: windows.take(chosen), [peer])


for rows in (32, 1000):
    case(f"window_starts/{rows}", "Small inputs", target=1)(lambda _, rows=rows: starts_race(rows))
    case(f"windows/{rows}", "Small inputs", target=1)(functools.partial(one_batch, rows))


def full_size_lengths(setting: Setting):
    """The 12 GB case, or as much of it as two thirds of this machine's memory hold."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fitting = memory * 2 // 3 // (4 * (FEATURES + LABELS))
    return series_lengths(SERIES, max(min(setting.size(STEPS), fitting), 10 * SERIES))


def checked_epoch(series, targets, after_batch=lambda: None):
    """The seconds and the windows of a shuffled epoch, in which each must come once, labelled."""
    start = time.perf_counter()
    windows = fb.Windows(series, WIDE, targets=targets, lead=0)
    seen, count, labelled = np.zeros(len(windows), bool), 0, True
    for x, y in windows.batches(WIDE_BATCH, seed=0):
        numbers = x[:, 0, 0]
        seen[numbers.astype(np.int64)] = True
        count += len(x)
        labelled &= bool(((x[:, 2, 0] == numbers + 2) & (y[:, 0, 0] == numbers + 2)).all())
        after_batch()
    expected = sum(len(steps) - WIDE + 1 for steps in series)
    if not (labelled and seen.all() and count == expected):
        raise AssertionError("an epoch lost, repeated or mislabelled a window")
    return time.perf_counter() - start, count


def epoch_figures(lengths, where, seconds, count, peak):
    label = f"{lengths.sum() * 4 * (FEATURES + LABELS) / 1e9:.1f} GB {where}"
    figures = [Figure(f"a shuffled epoch of {count:,} windows, each once, {label}", seconds, "s")]
    if peak is not None:
        megabytes = peak / 1e6
        name = f"peak memory beyond the data, {label}"
        figures.append(Figure(name, megabytes, "MB", "under 100 MB", megabytes < 100))
    return figures


@case("windows/12GB", "Scale")
def in_memory(setting: Setting):
    lengths = full_size_lengths(setting)
    series, targets = (list(numbered(lengths, WIDE, width)) for width in (FEATURES, LABELS))
    (seconds, count), peak = with_peak(lambda: checked_epoch(series, targets))
    return epoch_figures(lengths, "in memory", seconds, count, peak)


@case("windows/12GB-mapped", "Scale", by_default=False)
def memory_mapped(setting: Setting):
    lengths = full_size_lengths(setting)
    # NumPy keeps a descriptor open for each map.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * SERIES + 100), hard))

    def mapped(width):
        for number, steps in enumerate(numbered(lengths, WIDE, width)):
            path = setting.scratch / f"{width}-{number}.npy"
            np.save(path, steps)
            yield np.load(path, mmap_mode="r")

    series, targets = list(mapped(FEATURES)), list(mapped(LABELS))
    sizes, on_linux = [], Path("/proc/self/status").exists()

    def sample_memory():
        """The files' own pages do not count, but the page tables that map them do."""
        sizes.append(status_bytes("RssAnon") + status_bytes("VmPTE") if on_linux else 0)

    def epoch():
        sample_memory()
        calls = itertools.count()
        return checked_epoch(series, targets, lambda: next(calls) % 64 or sample_memory())

    (seconds, count), _ = with_peak(epoch)  # which first hands freed memory back
    peak = max(sizes) - sizes[0] if on_linux else None
    return epoch_figures(lengths, "in memory-mapped files", seconds, count, peak)
