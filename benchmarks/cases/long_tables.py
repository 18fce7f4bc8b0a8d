"""A long table in time order, grouped into series: the time and the memory that it takes."""

import functools

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.memory import with_peak

SERIES = 30_490  # as in the M5 competition, whose 57M rows are three times these days
DAYS = 623


def sales(setting, days, has_text_keys):
    """A Polars frame with a row for each series on each day, a day at a time."""
    import polars as pl

    random, count = np.random.default_rng(0), setting.size(SERIES)
    keys = pl.Series(random.permutation(count))
    if has_text_keys:
        keys = pl.Series([f"FOODS_3_{key:05}_CA_1" for key in keys])
    return pl.DataFrame(
        {
            "id": keys.gather(np.tile(np.arange(count), days)),
            "day": np.repeat(np.arange(days), count),
            "sold": random.random(count * days, np.float32),
        }
    )


def by_windows(frame):
    windows = fb.Windows.from_table(frame, 28, by="id", time="day", features="sold")
    return windows.times, windows.series


def by_open(frame):
    ds = fb.DataSet.open(frame, by="id", time="day")
    return ds.column("day"), ds.column("sold")


def same_order(ours, frame):
    return all(np.array_equal(rows.values, frame[n]) for rows, n in zip(ours, ("day", "sold")))


def race(group, has_text_keys, setting: Setting) -> Race:
    frame = sales(setting, DAYS, has_text_keys)
    sort = functools.partial(frame.sort, "id", "day")
    keys = "text" if has_text_keys else "integer"
    return Race(
        f"synthetic: {len(frame):,} rows in time order, with {keys} keys",
        functools.partial(group, frame),
        [Peer("Polars' sort", lambda: sort, "polars", same_order, all_cores=True)],
    )


def memory(group, setting: Setting) -> list[Figure]:
    frame = sales(setting, 3 * DAYS, has_text_keys=True)
    group(frame[:: setting.size(SERIES)])  # the imports are not counted
    kept, peak = with_peak(functools.partial(group, frame))
    if peak is None:
        return []
    ratio = peak / sum(rows.values.nbytes for rows in kept)
    label = f"Peak memory beyond a table of {len(frame):,} rows"
    return [Figure(label, ratio, "times the arrays kept", "at most 2", ratio <= 2)]


for name, group in (("from_table", by_windows), ("open_by", by_open)):
    for suffix, has_text_keys in (("", False), ("/text", True)):
        build = functools.partial(race, group, has_text_keys)
        case(f"{name}{suffix}", "Moving data", target=2, goal=4)(build)
    case(f"{name}/memory", "Scale")(functools.partial(memory, group))
