"""Whole jobs through `DataSet`: from a table, a corpus or SQuAD to a model's arrays."""

import functools
import gc
import random

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case, equal, exhaust
from benchmarks.cases.classic import BATCH_SIZE, squad_text
from benchmarks.cases.corpus import median_ms, write_corpus
from benchmarks.cases.loader import WORST_GOAL, WORST_TARGET, NumPyBatches
from benchmarks.lengths import wikipedia
from benchmarks.memory import with_peak
from examples import squad
from tests.reference import classic

SECTION = "Whole jobs"


def wikipedia_table(setting: Setting):
    import datasets
    import pyarrow as pa

    lengths, described = wikipedia(setting, setting.size(20_000))
    generator = np.random.default_rng(0)
    ids = generator.integers(1, 30_000, lengths.sum(), np.int32)
    rows = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), ids)
    table = pa.table({"input_ids": rows, "label": generator.integers(0, 2, len(lengths))})
    # `datasets` writes its tables in chunks of 1,000 rows.
    return datasets.Dataset(pa.Table.from_batches(table.to_batches(1000))), described


@case("loader", SECTION, target=WORST_TARGET, goal=WORST_GOAL, equal_threads=True)
def loader(setting: Setting):
    try:
        table, described = wikipedia_table(setting)
    except ImportError:
        return []
    plan = fb.group(len(table), 64, seed=0).tolist()
    ds = fb.DataSet.open(table)  # untimed, as are the peers' set-up and their order of rows

    def ours():
        return ds.loader(64, masks=True, seed=0)

    def by_pad_sequence():
        import torch

        def collate(rows):
            ids = [torch.from_numpy(row["input_ids"]) for row in rows]
            padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
            lengths = torch.tensor([len(row) for row in ids])
            return {
                "input_ids": padded,
                "attention_mask": torch.arange(padded.shape[1]) < lengths[:, None],
                "labels": torch.tensor([row["label"] for row in rows]),
            }

        source = table.with_format("numpy")
        return torch.utils.data.DataLoader(source, batch_sampler=plan, collate_fn=collate)

    def by_collator():
        import tokenizers
        import torch
        import transformers

        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
        collate = transformers.DataCollatorWithPadding(tokenizer)
        return torch.utils.data.DataLoader(table, batch_sampler=plan, collate_fn=collate)

    def by_numpy():
        peer = NumPyBatches(table.data.table)
        masks, batches = peer.masks.astype(bool), list(map(np.array, plan))

        class Batches:
            def __iter__(self):
                for batch in map(peer.padded, batches):
                    ids = batch["input_ids"]
                    mask = masks[batch["input_ids_lengths"], : ids.shape[1]]
                    yield {"input_ids": ids, "attention_mask": mask, "labels": batch["label"]}

        return Batches()

    def peer(name, batches, package):
        names = {"input_ids": "input_ids", "input_ids_mask": "attention_mask", "label": "labels"}

        def agrees(*_):
            pairs = zip(ours(), batches(), strict=True)
            return all(equal(a[own], b[its]) for a, b in pairs for own, its in names.items())

        return Peer(name, lambda: functools.partial(exhaust, batches()), package, agrees)

    peers = [
        peer("DataLoader in NumPy format, pad_sequence", by_pad_sequence, "torch"),
        peer("DataLoader, DataCollatorWithPadding", by_collator, "transformers"),
        peer("NumPy indexing, on a copy of the column made beforehand", by_numpy, "numpy"),
    ]
    return Race(f"{described} in a datasets table, batches of 64", lambda: exhaust(ours()), peers)


def fill_by_loops(paragraphs, spellings, words, characters):
    """Words as [N, M, J] and characters as [N, M, J, W], looked up one by one as BiDAF does."""
    shape = len(paragraphs), max(map(len, paragraphs))
    shape += (max(len(sentence) for paragraph in paragraphs for sentence in paragraph),)
    width = max(len(word) for text in paragraphs for sentence in text for word in sentence)
    ids, letters = np.zeros(shape, np.int32), np.zeros((*shape, width), np.int32)
    for i, paragraph in enumerate(paragraphs):
        for j, sentence in enumerate(paragraph):
            for k, word in enumerate(sentence):
                ids[i, j, k] = words[word]
    for i, paragraph in enumerate(spellings):
        for j, sentence in enumerate(paragraph):
            for k, word in enumerate(sentence):
                for n, character in enumerate(word):
                    letters[i, j, k, n] = characters[character]
    return ids, letters


def arrays_by_loops(batch, words, characters):
    x, cx = fill_by_loops(batch["x"], batch["cx"], words, characters)
    questions, spellings = ([[row] for row in batch[key]] for key in ("q", "cq"))
    q, cq = fill_by_loops(questions, spellings, words, characters)
    return [q[:, 0], cq[:, 0], x, cx]


class Squad:
    """SQuAD as strings, and an epoch of clustered batches made of it in either way."""

    def __init__(self, setting: Setting):
        name, data, shared = squad_text(setting)
        gc.collect()
        self.text = fb.DataSet(data, "dev", shared)
        self.vocabularies = squad.vocabularies(data, shared)
        self.described = f"{name}, {self.text.num_examples:,} questions, words and characters"

    def loader(self):
        """Encodes the set anew."""
        ds = squad.encoded(self.text, *self.vocabularies)
        return ds.loader(BATCH_SIZE, cluster=True, seed=0, keys=squad.INPUTS, dtype="int32")

    def by_loader(self, batches):
        return ([batch[key] for key in squad.INPUTS] for batch in batches)

    def by_loops(self):
        batches = self.text.get_batches(BATCH_SIZE, shuffle=True, cluster=True, seed=0)
        return (arrays_by_loops(batch.data, *self.vocabularies) for _, batch in batches)

    def race(self, get_loader, encoding):
        def agrees(*_):
            pairs = zip(self.by_loader(self.loader()), self.by_loops(), strict=True)
            return all(equal(ours, theirs) for ours, theirs in pairs)

        peer = Peer("Python loops", lambda: lambda: exhaust(self.by_loops()), "numpy", agrees)
        described = f"{self.described}, {encoding}"
        return Race(described, lambda: exhaust(self.by_loader(get_loader())), [peer])


@case("squad", SECTION, target=25, goal=60)
def squad_encoded_before(setting: Setting):
    job = Squad(setting)
    batches = job.loader()
    return job.race(lambda: batches, "encoded beforehand")


@case("squad/encode", SECTION, target=8)
def squad_with_encoding(setting: Setting):
    job = Squad(setting)
    return job.race(job.loader, "with the encoding")


@case("squad/parts", "The classic API", by_default=False)
def where_the_time_is(setting: Setting):
    job = Squad(setting)
    ours, batches = job.text, job.loader()
    theirs = classic.DataSet(ours.data, "dev", ours.shared)
    random.seed(0)
    parts = {
        "the classic get_batches": lambda: exhaust(
            theirs.get_batches(BATCH_SIZE, None, True, True)
        ),
        "fastbatch's get_batches": lambda: exhaust(ours.get_batches(BATCH_SIZE, None, True, True)),
        "loops that look up and pad": lambda: exhaust(job.by_loops()),
        "encode, and making the loader": job.loader,
        "an epoch of the loader": lambda: exhaust(batches),
    }
    return [
        Figure(f"{job.described}: {name}", median_ms(run, 3), "ms") for name, run in parts.items()
    ]


@case("dataset/open", "Any size")
def open_and_split(setting: Setting):
    rows = write_corpus(setting, 100)

    def parts():
        return fb.DataSet.open(setting.scratch).split(0.99, 0.01)

    milliseconds, (split, growth) = median_ms(parts), with_peak(parts)
    assert sum(map(len, split)) == rows
    label = f"DataSet.open and split, {rows:,} rows"
    figures = [Figure(label, milliseconds, "ms", "under 100 ms", milliseconds < 100)]
    if growth is not None:  # a token that is read counts as resident
        figures.append(Figure("memory that they touch", growth / 1e6, "MB", "no token read"))
    return figures
