"""Batches from a corpus that is not in the page cache, and what reading ahead costs one that is."""

import functools
import gc
import itertools
import os
import resource
import statistics
import time

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Setting, case, exhaust
from benchmarks.measure import shuffled_rounds

TOKENS, ROW_BYTES, BATCH, ROUNDS = 500, 1000, 32, 5


def write_corpus(setting: Setting, usual_rows):
    """One shard of rows of 1 kB. Returns their count."""
    rows, random = max(setting.size(usual_rows), 100 * BATCH), np.random.default_rng(0)
    with fb.CorpusWriter(setting.scratch, "uint16", shard_bytes=2**40) as writer:
        for start in range(0, rows, 50_000):
            shape = min(50_000, rows - start), TOKENS
            writer.append(random.integers(0, 50_000, shape, np.uint16))
    return rows


def evict(folder):
    """Drops this corpus, and nothing else, from the page cache."""
    gc.collect()  # the system keeps pages that are still mapped
    for path in (folder / "shards").iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_bytes():
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def timed(batches):
    """The seconds that `batches` take, and the bytes that they read from the disk."""
    before, start = disk_bytes(), time.perf_counter()
    exhaust(batches)
    return time.perf_counter() - start, disk_bytes() - before


def medians(contenders, folder=None):
    """The medians of `timed` for each function that makes batches, cold if given their `folder`."""

    def measure(make):
        if folder:
            evict(folder)
        return timed(make())

    rounds = shuffled_rounds(
        {make: functools.partial(measure, make) for make in contenders}, ROUNDS
    )
    return [tuple(map(statistics.median, zip(*(r[make] for r in rounds)))) for make in contenders]


def make_loader(folder, batch_size=BATCH, reads_ahead=True, **options):
    loader = fb.DataSet.open(folder).loader(batch_size, **options)
    if not reads_ahead:
        loader.read_ahead = iter
    return loader


def read_by_pread(path, plan):
    """It is told where the rows lie, and so reads no offsets."""
    header = np.load(path, mmap_mode="r").offset
    with path.open("rb", buffering=0) as file:
        for rows in plan:
            parts = [os.pread(file.fileno(), ROW_BYTES, header + row * ROW_BYTES) for row in rows]
            yield np.frombuffer(b"".join(parts), np.uint16).reshape(-1, TOKENS).astype(np.int64)


@case("read_ahead/cold", "Scale")
def shuffled_and_cold(setting: Setting):
    rows, folder = write_corpus(setting, 1_000_000), setting.scratch
    values = max((folder / "shards").iterdir(), key=lambda path: path.stat().st_size)
    steps = rows // BATCH // 50  # so few that hardly a page is used twice
    plan = fb.group(rows, BATCH, seed=0)[:steps].tolist()

    def ours():
        return itertools.islice(make_loader(folder, seed=0, tail="drop"), steps)

    def peer():
        return read_by_pread(values, plan)

    assert all(map(np.array_equal, (next(iter(batch.values())) for batch in ours()), peer()))
    (seconds, read), (peer_seconds, _) = medians([ours, peer], folder)
    speed, waste = peer_seconds / seconds, read / (steps * BATCH * ROW_BYTES)
    described = f"Shuffled batches of {BATCH} of {rows:,} rows of 1 kB, not cached"
    return [
        Figure(f"{described}, against a loop of os.pread", speed, "×", "3 (goal 8)", speed >= 3),
        Figure("bytes read from the disk for each one used", waste, "×", "at most 10", waste <= 10),
    ]


@case("read_ahead/cost", "Scale")
def cost_where_it_cannot_gain(setting: Setting):
    write_corpus(setting, 300_000)
    folder = setting.scratch

    def share(cold, **options):
        pair = [
            lambda on=on: make_loader(folder, reads_ahead=on, **options) for on in (True, False)
        ]
        (with_it, _), (without, _) = medians(pair, folder if cold else None)
        return 100 * (with_it / without - 1)

    costs = {
        "in order, not cached": share(True),
        "shuffled and cached, in batches of 1": share(False, batch_size=1, seed=0),
        f"shuffled and cached, in batches of {BATCH}": share(False, seed=0),
    }
    return [
        Figure(f"Time added by reading ahead: {name}", cost, "%", "under 5%", cost < 5)
        for name, cost in costs.items()
    ]
