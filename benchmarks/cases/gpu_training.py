"""Real tokens a second on a GPU, with our batches and with those of transformers and TRL.

The rows have real lengths and random ids. All ways train the same model in the same loop, with
about as many real tokens a step, so only the batches differ.
"""

import functools
import itertools
import statistics
import time

import numpy as np

import fastbatch as fb
from benchmarks import flash_attention
from benchmarks.case import Figure, Setting, case
from benchmarks.lengths import read_lengths, wikipedia
from benchmarks.measure import shuffled_rounds, version_of

PACKAGES = ("torch", "transformers", "datasets", "trl")
VOCABULARY = 32_000
STEP_TOKENS = 8192
# LengthGroupedSampler sorts 50 batches at once, in an epoch of at least 200. Fewer would wrong it.
EPOCH_STEPS, TIMED_STEPS = 400, 50
COMPARED_STEPS = 10
ROUNDS = 3
# Both sides round a padded width up to this, since attention is set up anew for each new shape.
MULTIPLE = 64
# Rounding in bfloat16 moves the tokens' losses by about a hundredth of their spread, and rows that
# see each other move them by as much as the spread.
MOST_LOSS_ERROR = 0.1


def llama():
    """Half a billion parameters in bfloat16."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 1536, "intermediate_size": 6144, "num_attention_heads": 12}
    config = LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=11, use_cache=False, **sizes)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def our_loaders(table, batch_size):
    from fastbatch.integrations.torch import data_loader
    from fastbatch.integrations.transformers import Collator

    rows = fb.DataSet.open(table)
    padded, packed = Collator(rows, multiple_of=MULTIPLE), Collator(rows, packed=True)
    ways = {
        "padded": (padded, fb.group, {"batch_size": batch_size}),
        "clustered": (padded, fb.cluster, {"max_tokens": STEP_TOKENS, "width_multiple": MULTIPLE}),
        "packed": (packed, fb.pack, {"max_tokens": STEP_TOKENS}),
    }
    return {
        (way, "fastbatch"): data_loader(
            collator, fb.BatchSampler(planner, collator.lengths, **options), pin_memory=True
        )
        for way, (collator, planner, options) in ways.items()
    }


def peer_loaders(table, batch_size, lengths):
    """The samplers and collators that `Trainer` and `SFTTrainer` use."""
    import tokenizers
    import transformers
    from torch.utils.data import DataLoader
    from transformers.trainer_pt_utils import LengthGroupedSampler
    from trl.data_utils import pack_dataset
    from trl.trainer import sft_trainer

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    pad = transformers.DataCollatorForLanguageModeling(
        tokenizer, mlm=False, pad_to_multiple_of=MULTIPLE
    )
    flatten = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    join = sft_trainer.DataCollatorForLanguageModeling(pad_token_id=0, padding_free=True)
    by_length = LengthGroupedSampler(batch_size, lengths=lengths.tolist())
    loader = functools.partial(DataLoader, pin_memory=True)
    return {
        ("padded", "transformers"): loader(table, batch_size, shuffle=True, collate_fn=pad),
        ("clustered", "transformers' LengthGroupedSampler"): loader(
            table, batch_size, sampler=by_length, collate_fn=pad
        ),
        ("packed", "transformers' DataCollatorWithFlattening"): loader(
            table, batch_size, shuffle=True, collate_fn=flatten
        ),
        ("packed", "TRL's pack_dataset"): loader(
            pack_dataset(table, STEP_TOKENS), 1, shuffle=True, collate_fn=join
        ),
    }


def batches_on_gpu(model, way, loader):
    """Padded batches get the default attention, and packs get flash attention."""
    import torch

    model.set_attn_implementation(flash_attention.register() if way == "packed" else "sdpa")
    for batch in loader:
        yield {
            name: value.to("cuda", non_blocking=True) if torch.is_tensor(value) else value
            for name, value in batch.items()
        }


def loss_by_id(model, way, loader):
    """For each id, how often it is a label and its summed loss. No order of rows changes these."""
    import torch

    labels, losses = [], []
    with torch.no_grad():
        for batch in batches_on_gpu(model, way, loader):
            wanted = batch.pop("labels")[:, 1:]
            counted = wanted != -100
            logits = model(**batch).logits[:, :-1][counted].float()
            labels.append(wanted[counted])
            losses.append(torch.nn.functional.cross_entropy(logits, labels[-1], reduction="none"))
    labels, losses = torch.cat(labels).cpu().numpy(), torch.cat(losses).cpu().numpy()
    return np.bincount(labels), np.bincount(labels, losses)


def compare_losses(model, loaders):
    """The largest difference from the first way's losses, as a share of their spread."""
    results = {key: loss_by_id(model, key[0], loader) for key, loader in loaders.items()}
    counts, expected = next(iter(results.values()))
    spread = np.linalg.norm(expected - counts * expected.sum() / counts.sum())
    errors = []
    for (way, maker), (found_counts, found) in results.items():
        if not np.array_equal(found_counts, counts):
            raise AssertionError(f"the {way} batches of {maker} have other labels")
        errors.append(float(np.linalg.norm(found - expected) / spread))
        if not errors[-1] < MOST_LOSS_ERROR:
            raise AssertionError(f"the {way} batches of {maker} give other losses: {errors[-1]}")
    return max(errors)


def train(model, optimizer, way, loader):
    """The labels a second over the first steps of a new epoch, and the GPU's peak memory."""
    import torch

    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    start, labels = time.perf_counter(), 0
    for batch in batches_on_gpu(model, way, itertools.islice(loader, TIMED_STEPS)):
        labels += (batch["labels"][:, 1:] != -100).sum()
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
    return int(labels) / (time.perf_counter() - start), torch.cuda.max_memory_allocated()


def all_loaders(lengths, steps):
    """Ours and the peers', over the first rows that fill about `steps` steps."""
    import datasets

    datasets.disable_progress_bars()
    lengths = lengths[lengths.cumsum() <= steps * STEP_TOKENS]
    ids = np.random.default_rng(0).integers(1, VOCABULARY, lengths.sum(), dtype=np.int32)
    table = datasets.Dataset.from_dict({"input_ids": np.split(ids, lengths.cumsum()[:-1])})
    batch_size = round(STEP_TOKENS / lengths.mean())
    return our_loaders(table, batch_size) | peer_loaders(table, batch_size, lengths)


def measure(setting: Setting, lengths, name):
    if not all(map(version_of, PACKAGES)):
        return []
    import torch

    if not torch.cuda.is_available():
        return []
    model = llama()
    error = compare_losses(model, all_loaders(lengths, COMPARED_STEPS))
    loaders = all_loaders(lengths, setting.size(EPOCH_STEPS))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    epochs = {
        key: functools.partial(train, model, optimizer, key[0], loader)
        for key, loader in loaders.items()
    }
    _warm_up, *rounds = shuffled_rounds(epochs, 1 + ROUNDS)

    label = f"{name} on {torch.cuda.get_device_name()}, the largest error of the losses"
    figures = [Figure(label, error, "of their spread", packages=PACKAGES)]
    for way, maker in loaders:
        rates, peaks = zip(*(results[way, maker] for results in rounds))
        rate, label = statistics.median(rates), f"{way.capitalize()}, {maker}: {name}"
        figures.append(Figure(label, rate, "tokens/s"))
        figures.append(Figure(f"{label}, peak", max(peaks) / 1e9, "GB"))
        spread = 100 * (max(rates) - min(rates)) / rate
        figures.append(Figure(f"  {way}, {maker}, spread of the rounds", spread, "%", digits=1))
    return figures


@case("gpu/wikipedia", "Whole jobs", by_default=False)
def short_rows(setting: Setting):
    lengths, _ = wikipedia(setting, setting.size(EPOCH_STEPS * STEP_TOKENS))
    return measure(setting, lengths, "Wikipedia" if setting.data else "Synthetic")


@case("gpu/openchat", "Whole jobs", by_default=False)
def long_rows(setting: Setting):
    if setting.data is None:
        return []
    return measure(setting, read_lengths(setting.data, "openchat.txt"), "OpenChat")
