"""Pre-training: blocks from a mixture of corpora, and a mixture of a billion documents."""

import functools
import itertools
import os
import sys
import time
import types

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case, plain_copy
from benchmarks.memory import status_bytes, with_peak
from fastbatch.store.manifest import (
    MANIFEST,
    SHARDS,
    Manifest,
    ManifestColumn,
    Shard,
    StoredFile,
    encode_manifest,
)
from fastbatch.store.shard_files import OFFSETS, ArrayWriter, npy_header

CONTEXT, BATCH_SIZE = 2048, 32
WEIGHTS = [0.5, 0.3, 0.2]
# Source s has the ids from s * IDS_IN_A_SOURCE on, so that a block shows where it came from.
IDS_IN_A_SOURCE, END = 20_000, 65_000
TOKENS = np.dtype(np.uint16)


def document_lengths(generator, count):
    """Log-normal, with a mean near 660 tokens."""
    return generator.lognormal(6, 1, count).astype(np.int64) + 2


def write_corpora(setting: Setting):
    generator, corpora = np.random.default_rng(0), []
    for source in range(len(WEIGHTS)):
        lengths = document_lengths(generator, max(setting.size(50_000), 100))
        ids = generator.integers(0, IDS_IN_A_SOURCE, lengths.sum(), TOKENS)
        ids += source * IDS_IN_A_SOURCE
        ids[lengths.cumsum() - 1] = END
        with fb.CorpusWriter(setting.scratch / f"corpus{source}", TOKENS) as writer:
            writer.append(fb.Ragged.from_lengths(ids, lengths))
        corpora.append(fb.Corpus.open(setting.scratch / f"corpus{source}"))
    return corpora


def run_through(batches, key):
    """Drops the batches as a training loop does. Returns the last, and two ids of each block."""
    heads = []
    for batch in batches:
        heads.append(np.array(np.asarray(batch[key])[:, :2]))
    return np.asarray(batch[key]), np.asarray(batch.get("position_ids")), np.concatenate(heads)


def is_a_mixture(output, tolerance, has_positions):
    """Each library cuts elsewhere, so this checks what the blocks of all of them must be."""
    ids, positions, heads = output
    sources = np.where(ids == END, ids.min(axis=1, keepdims=True), ids) // IDS_IN_A_SOURCE
    counts = np.bincount(heads.min(axis=1) // IDS_IN_A_SOURCE, minlength=len(WEIGHTS))
    return (
        len(ids) == BATCH_SIZE
        and ids.shape[1] >= CONTEXT
        and (sources == sources[:, :1]).all()
        and np.abs(counts - np.multiply(WEIGHTS, len(heads))).max() <= tolerance
        and (not has_positions or np.array_equal(positions[:, 1:] == 0, ids[:, :-1] == END))
    )


def megatron(corpora, steps):
    import torch
    from megatron.core.datasets.blended_dataset import BlendedDataset
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    torch.set_num_threads(1)  # as in a loader's worker; more only slow such small operations
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=CONTEXT,
        tokenizer=types.SimpleNamespace(eod=END, vocab_size=END + 1, unique_identifiers="ids"),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    count, parts = steps * BATCH_SIZE, []
    for corpus in corpora:
        prefix = f"{corpus.path}-megatron"
        corpus.to_megatron(prefix, overwrite=True)
        rows = np.arange(len(corpus), dtype=np.int32)
        parts.append(GPTDataset(IndexedDataset(prefix), prefix, rows, count, Split.train, config))
    blended = BlendedDataset(parts, WEIGHTS, count, config)
    return lambda: run_through(torch.utils.data.DataLoader(blended, BATCH_SIZE), "tokens")


def litdata(corpora, steps):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import torch
    from litdata import CombinedStreamingDataset, StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    parts = []
    for corpus in corpora:
        folder = f"{corpus.path}-litdata"
        cache = Cache(folder, chunk_bytes="64MB", item_loader=TokensLoader())
        for number, row in enumerate(corpus.rows):
            cache[number] = row
        cache.done()
        cache.merge()
        parts.append(StreamingDataset(folder, item_loader=TokensLoader(CONTEXT + 1), shuffle=True))

    def run():
        mixed = CombinedStreamingDataset(parts, 0, WEIGHTS, iterate_over_all=False)
        batches = itertools.islice(torch.utils.data.DataLoader(mixed, BATCH_SIZE), steps)
        return run_through(({"ids": ids.long()} for ids in batches), "ids")

    return run


@case("mixture", "Whole jobs", target=6, goal_share=0.5, equal_threads=True)
def mixture(setting: Setting):
    corpora, steps = write_corpora(setting), setting.size(500)
    mixed = fb.Mixture(corpora, WEIGHTS, CONTEXT + 1, overlap=1)

    def ours():
        return run_through(mixed.loader(BATCH_SIZE, steps=steps), "input_ids")

    def agree(tolerance, own, theirs):
        return is_a_mixture(own, 1, True) and is_a_mixture(theirs, tolerance, False)

    peers = [
        Peer(
            "Megatron's GPTDataset, without documents' positions",
            functools.partial(megatron, corpora, steps),
            "megatron-core",
            functools.partial(agree, 2),
        ),
        Peer(
            "litdata, without positions, and with the weights only on average",
            functools.partial(litdata, corpora, steps),
            "litdata",
            functools.partial(agree, 3 * (steps * BATCH_SIZE) ** 0.5),
        ),
    ]
    batch_bytes = sum(array.nbytes for array in next(iter(mixed.loader(BATCH_SIZE))).values())
    described = (
        f"{steps:,} batches of {BATCH_SIZE} blocks of {CONTEXT + 1:,} tokens, from 3 synthetic "
        f"corpora of {len(corpora[0]):,} documents"
    )
    return Race(
        described, ours, peers, plain_copy(np.ones(steps * batch_bytes, np.uint8), batch_bytes)
    )


def sparse_corpus(folder, lengths, shard_count):
    """A corpus of `lengths` in each shard. Its tokens are holes, and it stores its offsets once."""
    shards, offsets = folder / SHARDS, np.r_[0, lengths.cumsum()]
    shards.mkdir(parents=True)
    writer = ArrayWriter(shards, OFFSETS, ())
    writer.append(offsets)
    bounds, count, listed = writer.commit(shards, "offsets", sync=False), int(offsets[-1]), []
    for number in range(shard_count):
        values = StoredFile(f"values.{number:016x}.npy", count, "0" * 64)
        own = bounds._replace(file=f"offsets.{number:016x}.npy")
        os.link(shards / bounds.file, shards / own.file)
        with open(shards / values.file, "wb") as file:
            file.truncate(file.write(npy_header(count, TOKENS, ())) + count * TOKENS.itemsize)
        listed.append(Shard(len(lengths), (values,), (own,)))
    manifest = Manifest((ManifestColumn("input_ids", TOKENS, ()),), tuple(listed), {})
    (folder / MANIFEST).write_bytes(encode_manifest(manifest))
    return folder


@case("mixture/billion", "Any size")
def billion(setting: Setting):
    generator, rows = np.random.default_rng(0), max(setting.size(1_000_000), 100)
    paths = [
        sparse_corpus(setting.scratch / str(count), document_lengths(generator, rows), count)
        for count in (500, 300, 200)
    ]

    def new_loader(steps=None):
        mixed = fb.Mixture(paths, WEIGHTS, CONTEXT + 1, overlap=1)
        return mixed.loader(BATCH_SIZE, steps=steps, rank=3, world_size=64)

    # An epoch starts where the one before ended, so this is the state after that many steps.
    saving = new_loader(steps=-(-setting.size(250_000_000) // (64 * BATCH_SIZE)))
    saving.set_epoch(1)
    state, expected = saving.state_dict(), next(iter(saving))["position_ids"]
    done = sum(source["blocks"] for source in state["sources"].values())
    del saving

    def resume():
        started, anonymous, loader = time.perf_counter(), own_memory(), new_loader()
        loader.load_state_dict(state)
        batch = next(iter(loader))
        return batch, time.perf_counter() - started, own_memory() - anonymous

    (batch, seconds, own), with_files = with_peak(resume)
    assert np.array_equal(batch["position_ids"], expected)
    label = (
        f"Mixture of {1000 * rows:,} documents in 1,000 shards of sparse files, rank 3 of 64: "
        f"from the paths to the first batch after {done:,} blocks"
    )
    figures = [Figure(label, seconds, "s", "under 1 s", seconds < 1)]
    if with_files is not None:
        figures.append(
            Figure("the same: its own memory", own / 1e6, "MB", "under 100 MB", own < 1e8)
        )
        figures.append(Figure("  with the shared page cache that it maps", with_files / 1e6, "MB"))
    return figures


def own_memory():
    return status_bytes("RssAnon") if sys.platform == "linux" else 0
