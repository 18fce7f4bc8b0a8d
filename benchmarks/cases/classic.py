"""The drop-in `grouper` and `DataSet`, against the same in plain Python."""

import collections
import functools
import gc
import itertools
import json
import random
import string

import numpy as np

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case
from examples import squad
from tests.reference import classic

SECTION = "The classic API"
BATCH_SIZE = 60


def grouper_race(count, n, shorten=False):
    items = list(range(count))

    # Every contender is one Python call away from the clock, which matters on 32 items.
    def call(grouper):
        if shorten:
            return lambda: list(grouper(items, n, shorten=True))
        return lambda: grouper(items, n)

    def partitions():
        from cytoolz import partition_all

        return lambda: list(partition_all(n, items))

    def agrees_unfilled(ours, theirs):
        return ours[:-1] == theirs[:-1] and theirs[-1] == ours[-1][: count - n * (len(ours) - 1)]

    peers = [
        Peer("the classic grouper, in Python", lambda: call(classic.grouper), agrees=list.__eq__),
        Peer(
            "cytoolz.partition_all, which neither fills nor drops None",
            partitions,
            "cytoolz",
            agrees_unfilled,
        ),
    ]
    if batched := getattr(itertools, "batched", None):  # Python 3.12 and later
        peers.append(
            Peer(
                "itertools.batched, which neither fills nor drops None",
                lambda: lambda: list(batched(items, n)),
                None,
                agrees_unfilled,
            )
        )
    described = f"a list of {count:,} ints, n={n}"
    # Any copy of a list must touch each object in it, to count the new reference.
    return Race(described, call(fb.grouper), peers, limit=lambda: tuple(items))


@case("grouper", SECTION, target=3, goal=5, grows=True)
def grouper(setting: Setting):
    return grouper_race(setting.size(1_000_000), 60)


@case("grouper/n=4", SECTION, target=1.5, goal=2.5)
def grouper_by_four(setting: Setting):
    return grouper_race(setting.size(1_000_000), 4)


@case("grouper/shorten", SECTION, target=12, goal=25)
def grouper_shortened(setting: Setting):
    return grouper_race(setting.size(1_000_000), 60, shorten=True)


def made_up_squad(paragraphs):
    """A file of SQuAD's shape: 5 questions on each paragraph of 5 sentences of 28 words."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=1 + i % 9)) for i in range(20_000)]

    def sentence(mean):
        count = 1 + round(rng.gammavariate(4, mean / 4))
        return " ".join(rng.choices(words, k=count)).capitalize() + "."

    def paragraph():
        context = " ".join(sentence(26) for _ in range(1 + round(rng.gammavariate(4, 1))))
        answers = [{"answer_start": 0, "text": context.split()[0]}] * 3
        qas = [
            {"id": rng.randbytes(12).hex(), "question": sentence(10), "answers": answers}
            for _ in range(5)
        ]
        return {"context": context, "qas": qas}

    articles = classic.grouper((paragraph() for _ in range(paragraphs)), 43, shorten=True)
    return {"data": [{"paragraphs": list(article)} for article in articles]}


def squad_text(setting: Setting, paragraphs=None):
    """A name, and the `data` and `shared` of SQuAD as strings."""
    if setting.data is None or setting.scale != 1 or paragraphs:
        name, source = "synthetic SQuAD", made_up_squad(paragraphs or setting.size(2114))
    else:
        name, source = "SQuAD dev", squad.read_json(setting.data / "squad/dev-v1.1.json.gz")
    return name, *squad.lay_out(source)


def squad_sets(setting: Setting, paragraphs=None):
    """Our set, the classic set on the same objects, and a description."""
    gc.disable()  # the millions of lists made here would each be read many times
    try:
        name, data, shared = squad_text(setting, paragraphs)
        ids = squad.encoded(fb.DataSet(data, "dev", shared), *squad.vocabularies(data, shared))
        # BiDAF saves its columns as JSON, and trains on what it loads.
        data, shared = json.loads(json.dumps([ids.data, ids.shared], default=fb.Ragged.tolist))
    finally:
        gc.enable()
    gc.collect()
    ours = fb.DataSet(data, "dev", shared)
    return ours, classic.DataSet(data, "dev", shared), f"{name}, {ours.num_examples:,} questions"


def epoch_race(sets, batches, pairs_of=lambda pair: [pair]):
    ours, theirs, described = sets

    def contents(ds):
        random.seed(0)
        return [[(idxs, part.data) for idxs, part in pairs_of(step)] for step in batches(ds)]

    def epoch(ds):
        return lambda: collections.deque(batches(ds), maxlen=0)

    peer = Peer(
        "the classic DataSet, in Python",
        lambda: epoch(theirs),
        agrees=lambda *_: contents(ours) == contents(theirs),
    )
    whole = next(ours.get_batches(ours.num_examples))[1].data.values()
    return Race(described, epoch(ours), [peer], limit=lambda: list(map(tuple, whole)))


@case("get_batches", SECTION, target=10, goal=25)
def get_batches(setting: Setting):
    return epoch_race(squad_sets(setting), lambda ds: ds.get_batches(BATCH_SIZE))


@case("get_batches/clustered", SECTION, target=7, goal=15)
def get_clustered_batches(setting: Setting):
    return epoch_race(squad_sets(setting), lambda ds: ds.get_batches(BATCH_SIZE, None, True, True))


@case("get_multi_batches", SECTION, target=7, goal=15)
def get_multi_batches(setting: Setting):
    return epoch_race(squad_sets(setting), lambda ds: ds.get_multi_batches(BATCH_SIZE, 4), list)


def pad_by_loops(paragraphs):
    sentences = max(map(len, paragraphs))
    words = max(len(sentence) for paragraph in paragraphs for sentence in paragraph)
    width = max(
        len(word) for paragraph in paragraphs for sentence in paragraph for word in sentence
    )
    padded = np.zeros((len(paragraphs), sentences, words, width), np.int32)
    for i, paragraph in enumerate(paragraphs):
        for j, sentence in enumerate(paragraph):
            for k, word in enumerate(sentence):
                padded[i, j, k, : len(word)] = word
    return padded


def pad_by_masks(paragraphs):
    """Flattens each level, and writes the values through one mask."""
    items, mask = paragraphs, np.ones(len(paragraphs), bool)
    for level in range(3):
        lengths = np.zeros(mask.shape, np.int32)
        lengths[mask] = np.fromiter(map(len, items), np.int32, len(items))
        mask = np.arange(lengths.max(), dtype=np.int32) < lengths[..., None]
        items = itertools.chain.from_iterable(items)
        items = list(items) if level < 2 else np.fromiter(items, np.int32, lengths.sum())
    padded = np.zeros(mask.shape, np.int32)
    padded[mask] = items
    return padded


@case("pad/nested", SECTION, target=5, goal=15)
def pad_characters(setting: Setting):
    ds, _, described = squad_sets(setting)
    every_eighth = itertools.islice(ds.get_batches(BATCH_SIZE), 0, None, 8)
    batches = [batch.data["cx"] for _, batch in every_eighth]
    pad = functools.partial(fb.pad, dtype=np.int32)

    def epoch(pad):
        return lambda: collections.deque(map(pad, batches), maxlen=0)

    def peer(name, theirs):
        def agrees(*_):
            return all(np.array_equal(pad(batch), theirs(batch)) for batch in batches)

        return Peer(name, lambda: epoch(theirs), "numpy", agrees)

    peers = [
        peer("Python loops into np.zeros", pad_by_loops),
        peer("np.fromiter, and one masked assignment", pad_by_masks),
    ]
    return Race(f"{described}, characters of {len(batches)} batches", epoch(pad), peers)


def small_grouper(rows, _: Setting):
    return grouper_race(rows, 8)


def small_epoch(rows, setting: Setting):
    ours, theirs, _ = squad_sets(setting, paragraphs=rows // 5 + 1)
    ours, theirs = (type(ds)(ds.data, "dev", ds.shared, range(rows)) for ds in (ours, theirs))
    sets = ours, theirs, f"synthetic SQuAD, {rows:,} questions"
    return epoch_race(sets, lambda ds: ds.get_batches(BATCH_SIZE, None, True, True))


for rows in (32, 1000):
    for name, race in {"grouper": small_grouper, "get_batches": small_epoch}.items():
        case(f"{name}/{rows}", "Small inputs", target=1)(functools.partial(race, rows))
