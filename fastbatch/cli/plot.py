"""The picture of `fastbatch plan --plot`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastbatch.arrays.extras import require
from fastbatch.arrays.types import Int64Array
from fastbatch.cli.strategies import Outcome

_SUFFIXES = (".png", ".svg", ".pdf")
_BINS = 64


def check_plot_file(path: Path) -> None:
    """Refuses, before the planning, a plot that could not be saved after it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot must end in one of {', '.join(_SUFFIXES)}, not {path.name!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"--plot cannot be saved: the folder {path.parent} does not exist")
    require("matplotlib", "plot")


def save_plot(
    path: Path, lengths: Int64Array, outcomes: Sequence[Outcome], max_tokens: int
) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)

    # Bins of a whole number of lengths each; uneven ones would draw a comb.
    width = int(lengths.max()) // _BINS + 1
    counts = np.bincount(lengths // width)
    left.stairs(counts, np.arange(len(counts) + 1.0) * width, fill=True)
    left.set(title=f"Lengths of {len(lengths):,} rows", xlabel="tokens", ylabel="rows")

    padding = [100 * outcome.padding for outcome in outcomes]
    bars = right.barh([outcome.strategy for outcome in outcomes], padding, color="tab:orange")
    labels = [f"{outcome.padding:.2%}, {outcome.batches:,} batches" for outcome in outcomes]
    right.bar_label(bars, labels, padding=4)
    right.set(title=f"Padding at {max_tokens:,} tokens a batch", xlabel="% of slots")
    right.set_xlim(0, 1.6 * max(*padding, 1))
    right.invert_yaxis()

    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
