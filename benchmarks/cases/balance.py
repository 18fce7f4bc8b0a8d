"""How long 8 ranks wait for their slowest, where attention makes long rows dear."""

import functools
import heapq
import importlib.metadata
import importlib.util
import sys
from unittest import mock

import numpy as np

import fastbatch as fb
from benchmarks.case import EXACT, Figure, Peer, Race, Setting, case
from benchmarks.lengths import read_lengths
from benchmarks.measure import version_of

RANKS, QUADRATIC = 8, 24576


def chats(setting: Setting):
    if setting.data is None:
        lengths = np.random.default_rng(0).lognormal(7.6, 1.0, 6144)
        return np.clip(lengths, 24, 2048).astype(np.int64), "synthetic lengths"
    return read_lengths(setting.data, "openchat.txt"), "OpenChat lengths"


def step_sums(plan, values):
    """The sum of `values` over each rank's batch: a line for each step."""
    shards = [plan.shard(rank, RANKS) for rank in range(RANKS)]
    return np.array([np.add.reduceat(values[s.indices], s.offsets[:-1]) for s in shards]).T


def slowest_over_mean(sums):
    return sums.max(axis=-1).sum() / sums.mean(axis=-1).sum()


@case("balance/chats", "Balance")
def chat_packs(setting: Setting):
    """By multipack's measure, for which it publishes 438 on these lengths."""
    lengths, described = chats(setting)
    figures = []
    for quadratic in (None, QUADRATIC):
        options = {} if quadratic is None else {"quadratic": quadratic, "ranks": RANKS}
        squares = step_sums(fb.pack(lengths, 32768, seed=0, **options), lengths**2)
        lag = np.sqrt(np.ptp(squares, axis=1)).mean()
        label = (
            f"{described} in {len(squares)} steps, quadratic={quadratic}: sqrt(most − least ΣL²)"
        )
        target = ("under 438", bool(lag < 438)) if quadratic else ()
        figures.append(Figure(label, lag, "tokens", *target, digits=EXACT))
    return figures


@case("balance/documents", "Balance")
def document_packs(setting: Setting):
    drawn = np.random.default_rng(0).lognormal(7.5, 1.6, 40_000)
    lengths = np.clip(drawn, 1, 131_072).astype(np.int64)
    costs, figures = lengths + lengths**2 / QUADRATIC, []
    ways = {"best fit": {}, "quadratic": {"quadratic": QUADRATIC}}
    ways["quadratic and ranks"] = ways["quadratic"] | {"ranks": RANKS}
    for way, options in ways.items():
        plan = fb.pack(lengths, 131_072, seed=0, **options)
        ratio = slowest_over_mean(step_sums(plan, costs))
        label = f"40,000 log-normal lengths, {way}: the slowest rank's cost"
        target = ("1.01", bool(ratio <= 1.01)) if "ranks" in options else ()
        figures.append(Figure(label, ratio, "× the mean", *target, digits=EXACT))
    more = 100 * (len(plan) / len(fb.pack(lengths, 131_072)) - 1)
    return [*figures, Figure("  packs beyond best fit", more, "%", "at most 1%", more <= 1)]


@functools.cache
def verl_partitions():
    """verl's module alone: its package imports much that this function does not need."""
    path = importlib.metadata.distribution("verl").locate_file("verl/utils/seqlen_balancing.py")
    spec = importlib.util.spec_from_file_location("seqlen_balancing", path)
    module = importlib.util.module_from_spec(spec)
    unneeded = ("torch", "verl", "verl.protocol", "verl.utils", "verl.utils.device")
    with mock.patch.dict(sys.modules, dict.fromkeys(unneeded, mock.MagicMock())):
        spec.loader.exec_module(module)
    return module.get_seqlen_balanced_partitions


def split_greedily(costs, equal_rows):
    """Each row, dearest first, to the cheapest part: quicker than verl's way, and less even."""
    parts, most = [[] for _ in range(RANKS)], len(costs) // RANKS if equal_rows else None
    heap, order = [(0, part) for part in range(RANKS)], np.argsort(-costs)
    for row, cost in zip(order.tolist(), costs[order].tolist()):
        total, part = heap[0]
        parts[part].append(row)
        if len(parts[part]) == most:
            heapq.heappop(heap)
        else:
            heapq.heapreplace(heap, (total + cost, part))
    return parts


def global_batches(setting: Setting):
    lengths, described = chats(setting)
    return (lengths**2).reshape(-1, 256), f"{len(lengths) // 256} batches of 256 {described}"


def balance_race(equal_rows, setting: Setting):
    batches, described = global_batches(setting)

    def verl():
        split, lists = verl_partitions(), batches.tolist()
        return lambda: [split(costs, RANKS, equal_rows) for costs in lists]

    def greedy():
        return lambda: [split_greedily(costs, equal_rows) for costs in batches]

    def same_rows(ours, theirs):
        return all(sorted(a.indices) == sorted(np.concatenate(b)) for a, b in zip(ours, theirs))

    return Race(
        f"{described}, squared, in {RANKS}",
        lambda: [fb.balance(costs, RANKS, equal_rows=equal_rows) for costs in batches],
        [
            Peer("verl's Karmarkar-Karp", verl, "verl", same_rows),
            Peer("greedy with heapq, which is less even", greedy, agrees=same_rows),
        ],
    )


case("balance", "Planning", target=50)(functools.partial(balance_race, False))
case("balance/equal_rows", "Planning", target=50)(functools.partial(balance_race, True))


@case("balance/split", "Balance")
def balance_quality(setting: Setting):
    batches, described = global_batches(setting)

    def excess(split):
        sums = np.array([[costs[part].sum() for part in split(costs)] for costs in batches])
        return 100 * (slowest_over_mean(sums) - 1)

    figures, unit = [], "% over the mean"
    for equal in (False, True):
        ours, most = excess(functools.partial(fb.balance, parts=RANKS, equal_rows=equal)), 0.5
        label = f"{described}, equal_rows={equal}: the dearest part"
        greedy = excess(functools.partial(split_greedily, equal_rows=equal))
        figures.append(Figure(f"{label}, by greedy", greedy, unit))
        if version_of("verl"):
            theirs = excess(lambda costs, e=equal: verl_partitions()(costs.tolist(), RANKS, e))
            figures.append(Figure(f"{label}, by verl", theirs, unit, packages=("verl",)))
            most = min(most, theirs)
        figures.append(Figure(label, ours, unit, "0.5%, and no more than verl", bool(ours <= most)))
    return figures
