"""Shuffling, sorting and clustering by length."""

import dataclasses
import functools
import os
import statistics
import subprocess
import sys
import timeit

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.lengths import WIKIPEDIA_ROWS, wikipedia
from benchmarks.memory import with_peak

# The most for which a row's number and a Wikipedia length fit 32 bits, which suits NumPy best.
SORTED_ROWS = 4_000_000


def packed_argsort(keys, key_bits):
    """A call that sorts `key << bits | row` in the narrowest words, and returns the rows."""
    row_bits = (len(keys) - 1).bit_length()
    rows = np.arange(len(keys), dtype=np.uint32 if key_bits + row_bits <= 32 else np.uint64)

    def argsort():
        words = keys.astype(rows.dtype)
        words <<= row_bits
        words |= rows
        words.sort()
        words &= (1 << row_bits) - 1
        return words

    return argsort


def packed_shuffle(count, lengths=None):
    """The same with random bits above the row's number, and above those any lengths."""
    row_bits, rows = (count - 1).bit_length(), np.arange(count, dtype=np.uint64)
    free_bits = 64 if lengths is None else 64 - int(lengths.max()).bit_length()
    bits = np.random.SFC64(0)

    def shuffle():
        words = bits.random_raw(count)
        words &= (1 << free_bits) - (1 << row_bits)
        words |= rows
        if lengths is not None:
            words |= lengths.view(np.uint64) << free_bits
        words.sort()
        words &= (1 << row_bits) - 1
        return words.view(np.int64)

    return shuffle


def same_rows(ours, theirs):
    """Whether both are permutations of the same rows."""
    counts = [np.bincount(np.asarray(order), minlength=len(ours)) for order in (ours, theirs)]
    return bool((counts[0] == 1).all() and (counts[1] == 1).all())


def permutation_race(n, peers=()):
    generator = np.random.default_rng(0)
    numpy = Peer(
        "NumPy Generator.permutation", lambda: lambda: generator.permutation(n), "numpy", same_rows
    )
    packed = Peer("NumPy sort of random keys", lambda: packed_shuffle(n), "numpy", same_rows)
    return Race(f"{n:,} rows", lambda: fb.permutation(n, 0), [packed, numpy, *peers])


@case("permutation", "Planning", target=4, goal=10, grows=True)
def permutation(setting: Setting):
    n = setting.size(WIKIPEDIA_ROWS)

    def randperm():
        import torch

        return lambda: torch.randperm(n)

    return permutation_race(n, [Peer("torch.randperm", randperm, "torch", same_rows)])


def argsort_race(lengths, described):
    key_bits = int(lengths.max()).bit_length()  # the peer is told this, and we are not
    peers = [
        Peer("NumPy sort of packed keys", lambda: packed_argsort(lengths, key_bits), "numpy"),
        Peer("NumPy stable argsort", lambda: lambda: lengths.argsort(kind="stable"), "numpy"),
    ]
    return Race(f"{described}, {lengths.dtype}", lambda: fb.argsort(lengths), peers)


@case("argsort", "Planning", target=3, goal=6, equal_threads=True, grows=True)
def argsort(setting: Setting):
    return argsort_race(*wikipedia(setting, setting.size(SORTED_ROWS)))


@case("argsort/int16", "Planning", by_default=False)
def argsort_int16(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(SORTED_ROWS))
    return argsort_race(lengths.astype(np.int16), described)


@case("argsort/wide", "Planning", target=1.3, goal=2.5, equal_threads=True)
def argsort_wide(setting: Setting):
    n = setting.size(SORTED_ROWS)
    lengths = np.random.default_rng(0).integers(0, 2**40, n)
    return argsort_race(lengths, f"{n:,} synthetic lengths up to 2**40")


def cluster_race(lengths, described, max_tokens):
    generator = np.random.default_rng(0)

    def shuffle_then_sort():
        order = generator.permutation(len(lengths))
        return order[lengths[order].argsort(kind="stable")]

    def agrees(plan, order):
        # The peer does not cut, so its order must be what ours is once its batches are sorted.
        first, last = (
            lengths[plan.indices[plan.offsets[:-1]]],
            lengths[plan.indices[plan.offsets[1:] - 1]],
        )
        in_order = np.concatenate([plan[b] for b in np.lexsort((last, first))])
        fits = (plan.sizes * last <= max_tokens).all()
        return fits and same_rows(in_order, order) and (lengths[in_order] == lengths[order]).all()

    packed = functools.partial(packed_shuffle, len(lengths), lengths)
    peers = [
        Peer("NumPy sort of packed keys, which cuts no batches", packed, "numpy", agrees),
        Peer(
            "fairseq's recipe in NumPy, which cuts no batches",
            lambda: shuffle_then_sort,
            "numpy",
            agrees,
        ),
    ]
    return Race(described, lambda: fb.cluster(lengths, max_tokens=max_tokens, seed=0), peers)


@case("cluster/max_tokens", "Planning")
def cluster_by_tokens(setting: Setting):
    return cluster_race(*wikipedia(setting, setting.size(WIKIPEDIA_ROWS)), 16384)


@case("cluster/growth", "Scale")
def cluster_growth(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(WIKIPEDIA_ROWS))

    def row_seconds(rows, repeat):
        call = functools.partial(fb.cluster, rows, max_tokens=16384, seed=0)
        # The least, as the first calls also wait for a virtual machine to be given its memory.
        return min(timeit.repeat(call, number=1, repeat=repeat)) / len(rows)

    times = row_seconds(np.tile(lengths, 10), 4) / row_seconds(lengths, 8)
    label = f"cluster's time for a row at ten times {described}"
    return [Figure(label, times, "×", "at most 1.2", times <= 1.2)]


@case("cluster/batch_size", "Planning", grows=True)
def cluster_by_rows(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(1_000_000))

    def length_grouped():
        from transformers.trainer_pt_utils import LengthGroupedSampler

        sampler = LengthGroupedSampler(64, lengths=lengths.tolist())
        return lambda: list(sampler)

    def agrees(plan, order):
        theirs = fb.group(order, 64).stats(lengths)
        return same_rows(plan.indices, order) and plan.stats(lengths).slots <= theirs.slots

    packed = functools.partial(packed_shuffle, len(lengths), lengths)
    peers = [
        Peer("NumPy sort of packed keys, which cuts no batches", packed, "numpy", agrees),
        Peer("transformers LengthGroupedSampler", length_grouped, "transformers", agrees),
    ]
    return Race(described, lambda: fb.cluster(lengths, 64, seed=0), peers)


@case("cluster/memory", "Scale")
def cluster_memory(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(WIKIPEDIA_ROWS))
    plan, peak = with_peak(lambda: fb.cluster(lengths, max_tokens=16384, seed=0))
    if peak is None:
        return []
    times = peak / (plan.indices.nbytes + plan.offsets.nbytes)
    label = f"peak memory of cluster, {described}"
    return [Figure(label, times, "× the plan", "under 2.5", times < 2.5)]


@case("import", "Scale")
def import_time(setting: Setting):
    code = (
        "import numpy, time; start = time.perf_counter(); import fastbatch;"
        "print(time.perf_counter() - start)"
    )
    # With bytecode, as an installed package has it; the first run writes it.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(setting.scratch),
    }
    command = [sys.executable, "-c", code]
    seconds = [float(subprocess.check_output(command, env=environment)) for _ in range(10)][1:]
    median = statistics.median(seconds) * 1e3
    return [Figure("import fastbatch, beyond NumPy", median, "ms", "under 30 ms", median < 30)]


def small_cluster_race(lengths, described):
    """Beside NumPy doing the whole job, as at this size the cut costs more than the sort."""
    race, generator = cluster_race(lengths, described, 4096), np.random.default_rng(0)
    shuffle_then_sort = race.peers[-1].prepare()

    def whole():
        order, batches, start = shuffle_then_sort(), [], 0
        for stop, length in enumerate(lengths[order].tolist()):
            if (stop - start + 1) * length > 4096:
                batches.append(order[start:stop])
                start = stop
        batches.append(order[start:])
        generator.shuffle(batches)
        return batches

    def agrees(plan, batches):
        ours, theirs = (sorted(lengths[rows].tolist() for rows in each) for each in (plan, batches))
        return ours == theirs

    peers = [
        Peer("NumPy: shuffle, sort and cut", lambda: whole, "numpy", agrees),
        *race.peers,
    ]
    return dataclasses.replace(race, peers=peers)


def small(race, rows, setting: Setting):
    return race(*wikipedia(setting, rows))


for rows in (32, 1000):
    for name, race in {
        "permutation": lambda lengths, _: permutation_race(len(lengths)),
        "argsort": argsort_race,
        "cluster": small_cluster_race,
    }.items():
        target = 1.1 if name == "cluster" else 1
        case(f"{name}/{rows}", "Small inputs", target=target)(functools.partial(small, race, rows))
