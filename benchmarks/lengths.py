"""The sets of row lengths that cases run on."""

from pathlib import Path

import numpy as np

from benchmarks.case import Setting

WIKIPEDIA_ROWS = 16_279_552


def read_lengths(data: Path, name: str) -> np.ndarray:
    """The lengths in one file of `data/lengths`; those of a histogram in a seeded order."""
    path = data / "lengths" / name
    if path.suffix != ".csv":
        return np.loadtxt(path, dtype=np.int64)
    lengths, counts = np.loadtxt(path, dtype=np.int64, delimiter=",", skiprows=1).T
    return np.random.default_rng(0).permutation(np.repeat(lengths, counts))


def wikipedia(setting: Setting, rows: int) -> tuple[np.ndarray, str]:
    """`rows` BERT pre-training lengths from 5 to 512 in a seeded order, and their description."""
    generator = np.random.default_rng(0)
    if setting.data is None:
        lengths = np.clip(generator.lognormal(5.3, 1.1, rows), 5, 512).astype(np.int64)
        return lengths, f"{rows:,} synthetic lengths"
    every = read_lengths(setting.data, "wikipedia_512.csv")
    return np.resize(every, rows), f"{rows:,} Wikipedia lengths"
