"""Packing and bucketing: how fast, and how few packs."""

import bisect
import functools
import time

import numpy as np

import fastbatch as fb
from benchmarks.case import EXACT, Figure, Peer, Race, Setting, case
from benchmarks.cases.order import packed_argsort
from benchmarks.lengths import WIKIPEDIA_ROWS, read_lengths, wikipedia
from benchmarks.memory import with_peak

MOST_SECONDS = 10  # the target for "optimal"


def loads_of(lengths, rows, offsets):
    """The tokens in each pack, ascending; None unless every row comes once."""
    if np.array_equal(np.sort(rows), np.arange(len(lengths))):
        return np.sort(np.add.reduceat(lengths[rows], offsets[:-1]))
    return None


def same_loads(lengths, plan, packs):
    """Whether lists of rows are filled as the plan's packs are; ties may fall differently."""
    ours = loads_of(lengths, plan.indices, plan.offsets)
    theirs = loads_of(lengths, np.concatenate(packs), np.cumsum([0, *map(len, packs)]))
    return ours is not None and np.array_equal(ours, theirs)


def obfd_peer(lengths):
    def prepare():
        from lightbinpack import obfd

        return functools.partial(obfd, lengths.tolist(), 512)

    return Peer(
        "lightbinpack obfd", prepare, "lightbinpack", functools.partial(same_loads, lengths)
    )


def best_fit_patterns(counts, max_tokens):
    """Best-fit decreasing on a histogram: `(room, packs, their lengths)` for each kind of pack."""
    kinds = [(max_tokens, sum(counts), ())]
    for length, left in reversed(list(enumerate(counts))):
        while left:
            room, packs, pattern = kinds.pop(bisect.bisect_left(kinds, (length,)))
            copies = min(room // length, left)
            used = min(packs, left // copies)
            if used < packs:
                bisect.insort(kinds, (room, packs - used, pattern))
            bisect.insort(kinds, (room - copies * length, used, pattern + (length,) * copies))
            left -= used * copies
    return [kind for kind in kinds if kind[2]]


def histogram_peer(lengths, name="best fit on a histogram, in NumPy"):
    """Our own method as far as NumPy can take it, which is far ahead of any library."""

    def pack(argsort):
        counts, order = np.bincount(lengths), argsort()
        kinds, ends = best_fit_patterns(counts.tolist(), 512), counts.cumsum().tolist()
        indices, starts, start = np.empty_like(order), [], 0
        for _, packs, pattern in kinds:
            stop = start + packs * len(pattern)
            for at, length in enumerate(pattern, start):
                indices[at : stop : len(pattern)] = order[ends[length] - packs : ends[length]]
                ends[length] -= packs
            starts.append(np.arange(start, stop, len(pattern)))
            start = stop
        return indices, np.concatenate([*starts, [start]])

    def prepare():
        return functools.partial(pack, packed_argsort(lengths, int(lengths.max()).bit_length()))

    def agrees(plan, packs):
        ours = loads_of(lengths, plan.indices, plan.offsets)
        return ours is not None and np.array_equal(ours, loads_of(lengths, *packs))

    return Peer(name, prepare, "numpy", agrees)


@case("pack", "Planning", target=1.1, equal_threads=True, grows=True)
def pack(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(1_000_000))
    peers = [histogram_peer(lengths), obfd_peer(lengths)]
    return Race(described, lambda: fb.pack(lengths, 512), peers)


@case("pack/trl", "Planning", by_default=False)
def pack_beside_trl(setting: Setting):
    """At a tenth of the size, since TRL needs 4 GB for a million rows."""
    lengths, described = wikipedia(setting, setting.size(100_000))

    def trl():
        import pyarrow as pa
        from trl.data_utils import _pack_bfd

        # TRL has no entry point for lengths alone. Tokens of one byte keep its copying small.
        offsets = np.cumsum([0, *lengths])
        tokens = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))
        return functools.partial(_pack_bfd, pa.table({"input_ids": tokens}), 512)

    def agrees(plan, table):
        return sorted(map(sum, table["seq_lengths"].to_pylist())) == sorted(plan.costs.tolist())

    peer = Peer("TRL bfd, which also moves the tokens", trl, "trl", agrees)
    return Race(described, lambda: fb.pack(lengths, 512), [histogram_peer(lengths), peer])


@case("pack/seeded", "Planning", target=1.1, equal_threads=True)
def pack_seeded(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(1_000_000))
    peer = histogram_peer(lengths, "best fit on a histogram, in NumPy, which does not shuffle")
    return Race(described, lambda: fb.pack(lengths, 512, seed=0), [peer])


@case("pack/sequential", "Planning")
def pack_sequential(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(1_000_000))

    def next_fit():
        from lightbinpack import nf

        return functools.partial(nf, lengths.tolist(), 512)

    def offsets_by_loop():
        """Quicker than a `searchsorted` of the running sum, with so few rows in a pack."""
        offsets, room = [], -1
        for row, length in enumerate(memoryview(lengths)):
            room -= length
            if room < 0:
                offsets.append(row)
                room = 512 - length
        return offsets

    def same_offsets(plan, offsets):
        return plan.offsets[:-1].tolist() == offsets

    peers = [
        Peer("a Python loop that lists the offsets", lambda: offsets_by_loop, agrees=same_offsets),
        Peer("lightbinpack nf", next_fit, "lightbinpack", lambda plan, p: plan.tolist() == p),
    ]
    return Race(described, lambda: fb.pack(lengths, 512, method="sequential"), peers)


def pack_in_python(lengths, max_tokens):
    """Best-fit decreasing as it is usually written, since NumPy has no way to."""
    packs, rooms = [], []
    for row in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[row])
        at = bisect.bisect_left(rooms, (length, 0))
        if at == len(rooms):
            rooms.append((max_tokens, len(packs)))
            packs.append([])
        room, number = rooms.pop(at)
        packs[number].append(row)
        bisect.insort(rooms, (room - length, number))
    return packs


def small_pack_race(lengths, described):
    python = Peer(
        "NumPy argsort, then bisect",
        lambda: lambda: pack_in_python(lengths, 512),
        "numpy",
        functools.partial(same_loads, lengths),
    )
    return Race(described, lambda: fb.pack(lengths, 512), [python, obfd_peer(lengths)])


def bucket_race(lengths, described):
    bounds, generator = np.array([64, 128, 256, 384, 512]), np.random.default_rng(0)

    def in_numpy():
        numbers, batches = bounds.searchsorted(lengths), []
        for number, bound in enumerate(bounds.tolist()):
            rows, size = np.flatnonzero(numbers == number), 16384 // bound
            generator.shuffle(rows)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        generator.shuffle(batches)
        return batches

    def agrees(plan, batches):
        shapes = [(len(rows), bounds[bounds.searchsorted(lengths[rows].max())]) for rows in batches]
        once = loads_of(lengths, plan.indices, plan.offsets) is not None
        return once and sorted(shapes) == sorted(zip(plan.sizes, plan.widths))

    peer = Peer("NumPy searchsorted, then a shuffle of each", lambda: in_numpy, "numpy", agrees)
    return Race(described, lambda: fb.bucket(lengths, bounds, max_tokens=16384, seed=0), [peer])


@case("bucket", "Planning")
def bucket(setting: Setting):
    return bucket_race(*wikipedia(setting, setting.size(WIKIPEDIA_ROWS)))


def timed(call, *args, **options):
    """The result of `call`, and the seconds it took."""
    start = time.perf_counter()
    result = call(*args, **options)
    return result, time.perf_counter() - start


@case("bucket_boundaries", "Scale", by_default=False)
def bucket_boundaries(setting: Setting):
    n = setting.size(100_000)
    lengths = np.random.default_rng(0).choice(100 * n, n, replace=False)
    return [
        Figure(
            f"{count:,} exact bounds for {n:,} distinct synthetic lengths",
            timed(fb.bucket_boundaries, lengths, count)[1],
            "s",
        )
        for count in (8, n // 2 + 1)
    ]


@case("pack/memory", "Scale")
def pack_memory(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(WIKIPEDIA_ROWS))
    plan, peak = with_peak(lambda: fb.pack(lengths, 512, seed=0))
    if peak is None:
        return []
    times = peak / (plan.indices.nbytes + plan.offsets.nbytes + plan.widths.nbytes)
    return [
        Figure(f"peak memory of pack, {described}", times, "× the plan", "under 2.5", times < 2.5)
    ]


def quality(described, lengths, max_tokens, max_rows=None, most_packs=None, least_percent=None):
    label = f"{described}, packs of {max_tokens:,}" + (f" and {max_rows} rows" if max_rows else "")
    pack = functools.partial(fb.pack, lengths, max_tokens, max_rows=max_rows)
    best_fit = len(pack())
    plan, seconds = timed(pack, method="optimal")
    loads = loads_of(lengths, plan.indices, plan.offsets)
    if loads is None or loads[-1] > max_tokens or plan.sizes.max() > (max_rows or len(lengths)):
        raise AssertionError(f"{label}: the plan is not a packing")
    if len(plan) > best_fit:
        raise AssertionError(f"{label}: the plan is worse than best fit's")
    percent = 100 * plan.stats(lengths).efficiency
    fewness = (f"at most {most_packs:,}", len(plan) <= most_packs) if most_packs else ()
    fullness = (f"at least {least_percent}%", percent >= least_percent) if least_percent else ()
    return [
        Figure(f"{label}: best fit", best_fit, "packs"),
        Figure(f"{label}: proven least", plan.lower_bound, "packs"),
        Figure(f"{label}: optimal", len(plan), "packs", *fewness),
        Figure(f"{label}: full", percent, "%", *fullness, digits=EXACT),
        Figure(f"{label}: time", seconds, "s", f"under {MOST_SECONDS} s", seconds < MOST_SECONDS),
    ]


def real_quality(described, file, setting: Setting, *, unit=1, target, **limits):
    """The targets are for the real lengths; without them, synthetic ones only show the gain."""
    if setting.data is None:
        n, middle = setting.size(100_000), limits["max_tokens"] / 3
        lengths = np.random.default_rng(0).normal(middle, middle / 3, n).clip(1, 3 * middle)
        return quality(f"{n:,} synthetic lengths", lengths.astype(np.int64), **limits)
    return quality(described, -(-read_lengths(setting.data, file) // unit), **limits, **target)


for name, described, file, options in [
    ("squad", "SQuAD", "squad_384.csv", {"max_tokens": 384, "target": {"most_packs": 40_200}}),
    (
        "wikipedia",
        "Wikipedia",
        "wikipedia_512.csv",
        {"max_tokens": 512, "target": {"most_packs": 8_135_740}},
    ),
    (
        "librispeech",
        "LibriSpeech in frames of 640 samples",
        "librispeech_samples.txt",
        {"max_tokens": 1024, "unit": 640, "target": {"most_packs": 8870}},
    ),
    ("openchat", "OpenChat", "openchat.txt", {"max_tokens": 4096, "target": {"most_packs": 2325}}),
    (
        "max_rows",
        "Wikipedia",
        "wikipedia_512.csv",
        {"max_tokens": 512, "max_rows": 3, "target": {"least_percent": 99.75}},
    ),
]:
    case(f"optimal/{name}", "Packing quality")(
        functools.partial(real_quality, described, file, **options)
    )


@case("optimal/long", "Packing quality", by_default=False)
def long_context(setting: Setting):
    """Rows of a fifth to half a pack, which the heuristics cannot settle: all the work is used."""
    n = setting.size(1_000_000)
    lengths = np.random.default_rng(0).integers(25_000, 60_000, n)
    return quality(f"{n:,} synthetic lengths", lengths, 131_072)


for rows in (32, 1000):
    for name, race in {"pack": small_pack_race, "bucket": bucket_race}.items():
        case(f"{name}/{rows}", "Small inputs", target=1)(
            lambda setting, race=race, rows=rows: race(*wikipedia(setting, rows))
        )
