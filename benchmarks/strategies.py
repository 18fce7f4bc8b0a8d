"""Prints the figures behind docs/planning.md, and draws its plot."""

import argparse
import functools
from pathlib import Path

import numpy as np

import fastbatch as fb
from benchmarks.lengths import read_lengths

# Each set's file, how many of its units make a token, and its pack capacity.
SETS = {
    "Wikipedia": ("wikipedia_512.csv", 1, 512),
    "SQuAD": ("squad_384.csv", 1, 384),
    "OpenChat": ("openchat.txt", 1, 4096),
    "LibriSpeech": ("librispeech_samples.txt", 640, 1024),
}
BATCH_SIZE = 32
PACKS_PER_BATCH = 16
COLOURS = {"group": "#8c8c8c", "cluster": "#0072b2", "bucket": "#e69f00", "pack": "#009e73"}


def planners(lengths, capacity):
    call, budget = functools.partial, PACKS_PER_BATCH * capacity
    return {
        "group": call(fb.group, len(lengths), BATCH_SIZE),
        "cluster, batch_size": call(fb.cluster, lengths, BATCH_SIZE),
        "cluster, max_tokens": call(fb.cluster, lengths, max_tokens=budget),
        "cluster, jitter=0.1": call(fb.cluster, lengths, max_tokens=budget, jitter=0.1),
        "bucket, 8 bounds": call(fb.bucket, lengths, 8, max_tokens=budget),
        "pack, sequential": call(fb.pack, lengths, capacity, method="sequential"),
        "pack, best_fit": call(fb.pack, lengths, capacity),
        "pack, optimal": call(fb.pack, lengths, capacity, method="optimal"),
    }


def batch_of_each_row(plan):
    return plan.restore(np.arange(len(plan)).repeat(plan.sizes))


def same_company(first, second):
    """The share of a row's batch mates that it has again, averaged over the rows with any."""
    pairs, rows = np.unique(
        batch_of_each_row(first) * len(second) + batch_of_each_row(second), return_counts=True
    )
    mates = first.sizes[pairs // len(second)] - 1
    return np.average((rows - 1) / np.maximum(mates, 1), weights=rows * (mates > 0))


def mix_of_lengths(plan, lengths):
    """How much of the lengths' variance lies within a step's rows rather than between steps."""
    starts = plan.offsets[:-1][:: PACKS_PER_BATCH if plan.packed else 1]
    rows = np.diff(starts, append=len(plan.indices))
    means = np.add.reduceat(lengths[plan.indices], starts) / rows
    return 1 - np.average((means - lengths.mean()) ** 2, weights=rows) / lengths.var()


def measure(data):
    """`{measure: {strategy: {set: percent}}}`."""
    results = {"Padding": {}, "Mix of lengths": {}, "Same company": {}}
    for name, (file, unit, capacity) in SETS.items():
        lengths = -(-read_lengths(data, file) // unit)
        for strategy, planner in planners(lengths, capacity).items():
            plan = planner(seed=0)
            shares = (
                1 - plan.stats(lengths).efficiency,
                mix_of_lengths(plan, lengths),
                same_company(plan, planner(seed=0, epoch=1)),
            )
            for table, share in zip(results.values(), shares):
                table.setdefault(strategy, {})[name] = 100 * share
    return results


def print_table(title, table, decimals):
    print(f"| {title} | {' | '.join(SETS)} |\n|---|{'--:|' * len(SETS)}")
    for strategy, percents in table.items():
        cells = [f"{abs(percent):.{decimals}f}%" for percent in percents.values()]
        print(f"| {strategy} | {' | '.join(cells)} |")
    print()


def draw(padding, path):
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    colours = [COLOURS[strategy.partition(",")[0]] for strategy in padding]
    for axes, name in zip(figure.subplots(1, len(SETS), sharex=True, sharey=True), SETS):
        bars = axes.barh(list(padding), [row[name] for row in padding.values()], color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=9)
        axes.set_title(name)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.25 * max(max(row.values()) for row in padding.values()))
    figure.supxlabel("Padding, in percent of all slots (less is better)", fontsize=10)
    # Text stays text, which keeps an SVG small, and the same data gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastbatch"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.strategies", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", required=True, help="the real data")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="an .svg or .png file to write")
    arguments = parser.parse_args()
    for file, *_ in SETS.values():
        if not (arguments.data / "lengths" / file).is_file():
            parser.error(f"--data {arguments.data} has no lengths/{file}")
    results = measure(arguments.data)
    for title, table in results.items():
        print_table(title, table, 2 if title == "Padding" else 0)
    if arguments.plot:
        draw(results["Padding"], arguments.plot)


if __name__ == "__main__":
    main()
