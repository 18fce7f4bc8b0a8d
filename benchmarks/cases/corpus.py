"""Opening a corpus."""

import functools
import json
import statistics
import time

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Setting, case

BATCH_ROWS = 1_000_000


def write_corpus(setting: Setting, shards):
    """100M rows of one token: what opening costs depends on the files, not on their size."""
    rows = setting.size(100_000_000)
    tokens = (np.arange(BATCH_ROWS) % 251).astype(np.uint8).reshape(-1, 1)
    shard_bytes = 9 * -(-rows // shards)  # a row is one token and one offset
    with fb.CorpusWriter(setting.scratch, "uint8", shard_bytes=shard_bytes) as writer:
        for start in range(0, rows, BATCH_ROWS):
            writer.append(tokens[: rows - start])
    return rows


def median_ms(call, repeats=9):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        del result
    return statistics.median(seconds) * 1e3


def open_corpus(shards, setting: Setting):
    rows, folder = write_corpus(setting, shards), setting.scratch
    corpus = fb.Corpus.open(folder)
    assert len(corpus) == rows and corpus.rows[-1].tolist() == [(rows - 1) % BATCH_ROWS % 251]

    def map_with_numpy():
        # Each map holds a descriptor, so NumPy cannot keep them all, as a corpus does.
        for shard in json.loads((folder / "manifest.json").read_text())["shards"]:
            for stored in shard["values"] + shard["offsets"]:
                np.load(folder / "shards" / stored["file"], mmap_mode="r")

    described = f"{rows:,} rows in {corpus.shard_count:,} shards"
    ours = median_ms(lambda: fb.Corpus.open(folder))
    peer = median_ms(map_with_numpy, 3)
    return [
        Figure(f"Corpus.open, {described}", ours, "ms", "faster than np.load", ours < peer),
        Figure("np.load with mmap_mode, the same files", peer, "ms", packages=("numpy",)),
    ]


case("corpus/open", "Scale")(functools.partial(open_corpus, 100))
case("corpus/open/2000", "Scale", by_default=False)(functools.partial(open_corpus, 2000))
