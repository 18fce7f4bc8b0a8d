"""Packing under a budget for tokens and one for image patches: how fast, and how few packs."""

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.cases.packing import timed
from benchmarks.lengths import read_lengths

BUDGETS = {"tokens": 4096, "patches": 1024}
LIMITS = list(BUDGETS.values())
GRAIN_BINS = 128  # more bins give Grain fewer packs, and take it longer


def chats_with_images(setting: Setting, rows: int):
    generator = np.random.default_rng(0)
    if setting.data is None:
        tokens, source = np.minimum(generator.integers(20, 4000, rows), 2048), "synthetic"
    else:
        tokens, source = np.resize(read_lengths(setting.data, "openchat.txt"), rows), "OpenChat"
    lengths = np.stack([tokens, 256 * generator.integers(0, 4, rows)], axis=1)
    return lengths, f"{rows:,} {source} lengths, each with 0 to 3 images of 256 patches"


def first_fit_decreasing(lengths):
    """The number of packs, with the rows sorted by the sum of their shares of the budgets."""
    tokens, patches = (np.full(len(lengths), limit) for limit in LIMITS)
    packs = 0
    for length, images in lengths[np.argsort(-(lengths / LIMITS).sum(axis=1))].tolist():
        first = int(((tokens[: packs + 1] >= length) & (patches[: packs + 1] >= images)).argmax())
        tokens[first] -= length
        patches[first] -= images
        packs = max(packs, first + 1)
    return packs


def prepare_grain(lengths):
    """Grain has no entry point for lengths alone. Tokens of one byte keep its copying small."""
    import grain

    rows = [{name: np.ones(n, np.int8) for name, n in zip(BUDGETS, row)} for row in lengths]
    packs = grain.experimental.FirstFitPackIterDataset(
        grain.MapDataset.source(rows).to_iter_dataset(grain.ReadOptions(0, 0)),
        length_struct=BUDGETS,
        num_packing_bins=GRAIN_BINS,
        shuffle_bins=False,
    )
    return lambda: sum(1 for _ in packs)


@case("pack/two_budgets", "Planning", target=10)
def pack_under_two_budgets(setting: Setting):
    lengths, described = chats_with_images(setting, setting.size(6144))

    def no_more_packs(plan, packs):
        is_within = (np.add.reduceat(lengths[plan.indices], plan.offsets[:-1]) <= LIMITS).all()
        is_whole = np.array_equal(np.sort(plan.indices), np.arange(len(lengths)))
        return is_within and is_whole and len(plan) <= packs

    peers = [
        Peer(
            "first fit decreasing, in NumPy",
            lambda: lambda: first_fit_decreasing(lengths),
            "numpy",
            no_more_packs,
        ),
        Peer(
            "Grain first fit, which also moves the tokens",
            lambda: prepare_grain(lengths),
            "grain",
            no_more_packs,
        ),
    ]
    return Race(described, lambda: fb.pack(lengths, LIMITS), peers)


@case("pack/two_budgets/large", "Scale")
def pack_many_under_two_budgets(setting: Setting):
    lengths, described = chats_with_images(setting, setting.size(1_000_000))
    plan, seconds = timed(fb.pack, lengths, LIMITS, seed=0)
    return [
        Figure(f"pack under two budgets, {described}", seconds, "s", "under 1 s", seconds < 1),
        Figure("its packs beyond the lower bound", 100 * (len(plan) / plan.lower_bound - 1), "%"),
    ]
