"""A tour of fastbatch, each step checked against plain Python and timed beside it.

    python examples/demo.py

The text is the help that ships with Python. Files are written only to a temporary folder.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import fastbatch as fb

BATCH_SIZE = 32
WINDOW = 8
ROUNDS = 5


def paragraphs():
    pieces = (piece for topic in topics.values() for piece in re.split(r"\n\s*\n", topic))
    return [" ".join(piece.split()) for piece in pieces if piece.strip()]


def word_ids(texts):
    ids = {}  # from 1, since 0 is padding
    return [
        [ids.setdefault(word, len(ids) + 1) for word in re.findall(r"\w+|\S", text)]
        for text in texts
    ]


def random_walks(count=2000, features=4):
    rng = np.random.default_rng(0)
    lengths = 1 + rng.gamma(2, 30, count).astype(int)
    return [rng.normal(size=(steps, features)).cumsum(0, dtype=np.float32) for steps in lengths]


def best_time(run):
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def race(name, ours, plain, agree, note):
    (our_time, our_result), (plain_time, plain_result) = best_time(ours), best_time(plain)
    if not agree(our_result, plain_result):
        sys.exit(f"{name}: fastbatch and plain Python disagree")
    times = f"{plain_time * 1e3:9.2f} ms {our_time * 1e3:8.3f} ms {plain_time / our_time:7.1f}x"
    print(f"  {name:22}{times}  {note}")


def same_arrays(ours, plain):
    return len(ours) == len(plain) and all(map(np.array_equal, ours, plain))


def plain_groups(items, size):
    return list(itertools.zip_longest(*[iter(items)] * size))


def plain_unpad(padded):
    return [row[: row.nonzero()[0][-1] + 1].copy() for row in padded]


def plain_clusters(lengths, size):
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    return [order[start : start + size] for start in range(0, len(order), size)]


def plain_windows(rows, size):
    return np.array([row[at : at + size] for row in rows for at in range(len(row) - size + 1)])


def all_windows(rows, size):
    windows = fb.Windows(rows, size)
    return windows.take(range(len(windows)))


def tour(title, rows, unit):
    ragged = fb.Ragged.from_rows(rows)
    lengths, listed_lengths = ragged.lengths, ragged.lengths.tolist()
    print(f"\n{title}: {len(rows):,} rows of {lengths.min()} to {lengths.max()} {unit}")
    print(f"  {'':22}{'plain Python':>12} {'fastbatch':>11} {'speed-up':>8}")

    values = ragged.values.ravel().tolist()
    race(
        "grouping",
        lambda: fb.grouper(values, BATCH_SIZE),
        lambda: plain_groups(values, BATCH_SIZE),
        list.__eq__,
        f"{len(values):,} values in groups of {BATCH_SIZE}",
    )

    plan = fb.group(len(rows), BATCH_SIZE, seed=0)
    shuffled = plan.stats(lengths)
    batches = [fb.pad(ragged, batch) for batch in plan]
    race(
        "padding removal",
        lambda: [fb.unpad(padded, fill=0) for padded in batches],
        lambda: [plain_unpad(padded) for padded in batches],
        lambda ours, plain: all(map(same_arrays, ours, plain)),
        f"{shuffled.slots - shuffled.tokens:,} {unit} of padding out of random batches",
    )

    clustered = fb.cluster(lengths, BATCH_SIZE).stats(lengths)
    race(
        "clustering by length",
        lambda: fb.cluster(lengths, BATCH_SIZE),
        lambda: plain_clusters(listed_lengths, BATCH_SIZE),
        same_arrays,
        f"{clustered.batches} batches",
    )

    race(
        "sliding windows",
        lambda: all_windows(ragged, WINDOW),
        lambda: plain_windows(rows, WINDOW),
        np.array_equal,
        f"{len(fb.Windows(ragged, WINDOW)):,} windows of {WINDOW}, none across rows",
    )

    print(
        f"  padding saved: from {1 - shuffled.efficiency:.0%} of random batches to "
        f"{1 - clustered.efficiency:.0%} of clustered ones, "
        f"{shuffled.slots - clustered.slots:,} slots fewer"
    )


def show_dataset(rows):
    ds = fb.DataSet({"x": rows}, "train", length_key="x")
    budget = max(4096, int(ds.lengths().max()))
    batches = ds.get_batches(None, num_batches=4, shuffle=True, seed=0, max_tokens=budget)
    shapes = ", ".join(str(batch.pad("x").shape) for _, batch in batches)
    print(f"\nA DataSet's first batches of at most {budget:,} tokens, padded: {shapes}")


def show_command(texts):
    with tempfile.TemporaryDirectory(prefix="fastbatch-demo-") as folder:
        text, corpus = Path(folder, "topics.txt"), Path(folder, "corpus")
        text.write_text("\n".join(texts), encoding="utf-8")
        for arguments in (
            ["prepare", text, "--out", corpus],
            ["plan", corpus, "--max-tokens", "4096", "--oversize", "split"],
        ):
            shown = " ".join(getattr(argument, "name", argument) for argument in arguments)
            print(f"\n$ fastbatch {shown}", flush=True)
            subprocess.run([sys.executable, "-m", "fastbatch", *arguments], check=True)


def main():
    texts = paragraphs()
    rows = word_ids(texts)
    tour("Text, the paragraphs of Python's help", rows, "tokens")
    tour("Series, random walks with 4 features", random_walks(), "steps")
    show_dataset(rows)
    show_command(texts)


if __name__ == "__main__":
    main()
