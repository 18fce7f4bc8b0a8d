"""A small causal model trained on real text, with random, clustered and packed batches."""

import collections
import copy
import functools
import gzip
import math
import statistics
import time

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Setting, case
from benchmarks.measure import shuffled_rounds, version_of

VOCABULARY = 2048
STEP_TOKENS = 512
EPOCH_TOKENS = 16_000
ROUNDS = 3


def paragraphs(setting: Setting):
    """Paragraphs as word ids, in a seeded order, and what they are."""
    if setting.data is None:
        from pydoc_data.topics import topics

        name, texts = "Python's documentation", "\n\n".join(topics.values()).split("\n\n")
    else:
        with gzip.open(
            setting.data / "text/wikitext2_valid.txt.gz", "rt", encoding="utf-8"
        ) as file:
            name, texts = "WikiText-2", list(file)
    rows = [words[:STEP_TOKENS] for words in map(str.split, texts) if len(words) > 1]
    common = collections.Counter(word for row in rows for word in row).most_common(VOCABULARY - 1)
    ids = {word: number for number, (word, _) in enumerate(common, 1)}
    ragged = fb.Ragged.from_rows([[ids.get(word, 0) for word in row] for row in rows], "int32")
    return ragged.take(fb.permutation(len(ragged), 0)), name


def small_llama():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes))


def summed_loss(model, loader):
    import torch

    with torch.no_grad():
        return sum(model(**batch, num_items_in_batch=1).loss.item() for batch in loader)


def train_epoch(model, optimizer, loader):
    """The seconds it took, planning and collating included."""
    start = time.perf_counter()
    for batch in loader:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start


@case("training", "Whole jobs", by_default=False)
def training(setting: Setting):
    packages = ("torch", "transformers")
    if not all(map(version_of, packages)):
        return []
    import torch

    from fastbatch.integrations.torch import data_loader
    from fastbatch.integrations.transformers import Collator

    rows, name = paragraphs(setting)
    rows = rows[: np.searchsorted(rows.offsets, setting.size(EPOCH_TOKENS))]
    lengths, tokens = rows.lengths, int(rows.lengths.sum())
    # Each way takes about STEP_TOKENS real tokens a step.
    ways = {
        "random": (fb.group, {"batch_size": round(STEP_TOKENS / lengths.mean())}),
        "clustered": (fb.cluster, {"max_tokens": STEP_TOKENS}),
        "packed": (fb.pack, {"max_tokens": STEP_TOKENS}),
    }
    untrained, runs = small_llama(), {}
    for way, (planner, options) in ways.items():
        sampler = fb.BatchSampler(planner, lengths, **options)
        model = copy.deepcopy(untrained)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        runs[way] = model, optimizer, data_loader(Collator(rows, packed=way == "packed"), sampler)

    before = {way: summed_loss(model, loader) for way, (model, _, loader) in runs.items()}
    if not all(math.isclose(loss, before["random"], rel_tol=1e-5) for loss in before.values()):
        raise AssertionError(f"training: the batches give different losses: {before}")
    epochs = {way: functools.partial(train_epoch, *run) for way, run in runs.items()}
    rounds = shuffled_rounds(epochs, ROUNDS)

    figures = []
    for way, (model, _, loader) in runs.items():
        rate = tokens / statistics.median(times[way] for times in rounds)
        label = f"training on {way} batches"
        described = f"{label}, {tokens:,} words of {name}"
        figures.append(Figure(described, rate, "real tokens/s", packages=packages))
        if way != "random":
            gain = statistics.median(times["random"] / times[way] for times in rounds)
            figures.append(Figure(f"{label}, speed", gain, "× random batches"))
        loss = summed_loss(model, loader) / (tokens - len(rows))
        figures.append(Figure(f"{label}, loss after {ROUNDS} epochs", loss, "nats", digits=3))
    return figures


@case("training/balanced", "Balance", by_default=False)
def balanced_training(setting: Setting):
    """What it costs in loss to put long rows into the same step. One process plays 4 ranks."""
    packages = ("torch", "transformers")
    if not all(map(version_of, packages)):
        return []
    import torch

    from fastbatch.integrations.transformers import Collator

    ranks, seeds = 4, 3
    rows, name = paragraphs(setting)
    middle, end = np.searchsorted(rows.offsets, [setting.size(100_000), setting.size(110_000)])
    train, held_out = rows[:middle], rows[middle:end]
    collate, tests = Collator(train, packed=True), Collator(held_out, packed=True)
    tests = list(map(tests, fb.pack(held_out.lengths, STEP_TOKENS)))
    ways = {"best fit": {}, "balanced": {"quadratic": 6 * 128, "ranks": ranks}}
    figures = []
    for way, options in ways.items():
        losses = []
        for seed in range(seeds):
            model = small_llama()
            optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
            plan = fb.pack(train.lengths, STEP_TOKENS, seed=seed, **options)
            for step in zip(*(plan.shard(rank, ranks) for rank in range(ranks))):
                labels = sum(int((train.lengths[pack] - 1).sum()) for pack in step)
                for pack in step:
                    model(**collate(pack), num_items_in_batch=labels).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            losses.append(summed_loss(model, tests) / int((held_out.lengths - 1).sum()))
        label = f"{way} packs of {name}, {len(plan) // ranks} steps: held-out loss"
        mean = statistics.mean(losses)
        figures.append(
            Figure(f"{label}, mean of {seeds} seeds", mean, "nats", packages=packages, digits=3)
        )
        figures.append(Figure("  most less least", max(losses) - min(losses), "nats"))
    return figures
