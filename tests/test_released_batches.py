"""A call that was right in release 0.1.0 keeps its batches, and a state that it saved resumes.

`fixtures/released_batches.json` holds a digest of each call's result: its keys in order, dtypes,
shapes and values. It was recorded by running this file on a build of commit 12332eb, with PyTorch:

    PYTHONPATH=RELEASE python tests/test_released_batches.py > tests/fixtures/released_batches.json

Never record it from a later commit. To see how a call differs, give the same command the call's
name, once with each build: it then prints the result itself. So that it runs on the release, this
file uses only public names, and imports nothing from the other tests.
"""

import hashlib
import itertools
import json
import pprint
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastbatch as fb

FIXTURE = Path(__file__).parent / "fixtures" / "released_batches.json"
ROWS = 29


def length(row):
    """From 1 to 12, with many ties. All data comes from formulas, as generators may change."""
    return 1 + (row * row + 5 * row + row // 3) % 12


def ids(row, count=None):
    return [1 + (37 * row + 11 * i) % 97 for i in range(length(row) if count is None else count)]


def record(row):
    return {
        "input_ids": ids(row),
        "loss_mask": [i >= length(row) // 3 for i in range(length(row))],
        "tags": [token % 5 for token in ids(row)],
        "question": ids(row + 50, row % 4),
        "label": row % 3,
        "weight": row / 4,
        "name": f"row {row} é",
    }


def columns_of(records):
    return {key: [each[key] for each in records] for key in records[0]}


RECORDS = [record(row) for row in range(ROWS)]
COLUMNS = columns_of(RECORDS)
LENGTHS = [length(row) for row in range(ROWS)]


class Records(fb.Data):
    def get_size(self):
        return ROWS

    def get_one(self, idx):
        return record(idx)


def open_sources(folder):
    """The same rows, held in every way. Each must give the same batches."""

    def corpus(name, records):
        others = list(COLUMNS)[1:]
        return fb.prepare(records, Path(folder, name), field="input_ids", keep=others, workers=1)

    table = pa.table(COLUMNS)
    narrow = table.cast(table.schema.set(0, pa.field("input_ids", pa.large_list(pa.uint16()))))
    backwards = [record(row) for row in reversed(range(ROWS + 6))]
    in_order = [len(backwards) - 1 - row for row in range(ROWS)]
    arrays = {
        "input_ids": fb.Ragged.from_rows(COLUMNS["input_ids"], "int32"),
        "tags": [np.array(row, np.int8) for row in COLUMNS["tags"]],
        "label": np.array(COLUMNS["label"], np.int16),
    }
    return {
        "lists": fb.DataSet.open(COLUMNS),
        "arrays": fb.DataSet.open(COLUMNS | arrays),
        "arrow": fb.DataSet.open(pa.concat_tables([narrow[:11], narrow[11:]])),
        "pandas": fb.DataSet.open(pd.DataFrame(COLUMNS, index=in_order)),
        "corpora": fb.DataSet.open([corpus("a", RECORDS[:17]), corpus("b", RECORDS[17:])]),
        "view": fb.DataSet.open(backwards).select(in_order),
        "corpus view": fb.DataSet.open(corpus("c", backwards)).select(in_order),
        "classic": fb.DataSet(columns_of(backwards), "train", valid_idxs=in_order),
        "Data": fb.DataSet(Records(), "train"),
    }


def epochs(loader):
    """The length and the batches of two whole epochs."""
    return [(len(loader), list(loader)) for _ in range(2)]


def on_ranks(make, world_size=3, **options):
    return [epochs(make(rank=r, world_size=world_size, **options)) for r in range(world_size)]


def collate(positions=(4, 0, -1, 7, 4), **options):
    return lambda ds: ds.collate(positions, **options)


def loader(*args, **options):
    return lambda ds: epochs(ds.loader(*args, **options))


def sharded(*args, **options):
    return lambda ds: on_ranks(partial(ds.loader, *args), keys="input_ids", **options)


# These run on each of `open_sources`.
TABLE_CALLS = {
    "collate": collate(),
    "collate all": collate(None),
    "collate none": collate([]),
    "collate an empty list": collate([0], masks=True),
    "collate keys": collate(keys=["name", "question", "input_ids"]),
    "collate fill": collate(fill=-7),
    "collate fill by column": collate(fill={"tags": -1, "loss_mask": True}),
    "collate masks and index": collate(masks=True, index="row"),
    "collate left": collate(side="left", fill=99, masks=True),
    "collate length": collate(length=15),
    "collate length by column": collate(length={"question": 6}, multiple_of={"input_ids": 8}),
    "collate multiple_of": collate(multiple_of=5, side="left"),
    "collate num_rows": collate(num_rows=7, fill=3, masks=True, index="row"),
    "collate dtype": collate(keys=["input_ids", "label", "loss_mask"], dtype="int32"),
    "collate dtype by column": collate(dtype={"tags": "float32", "weight": "float16"}),
    "collate packed": collate(packed=True, index="row", masks=True),
    "collate packed length": collate(packed=True, length=64, fill=98),
    "collate packed multiple_of": collate(packed=True, multiple_of=16, side="left"),
    "collate packed num_rows": collate(packed=True, length=64, num_rows=8),
    "collate packed dtype": collate(packed=True, keys=["tags"], dtype="uint8"),
    "collate a plan of packs": collate(fb.pack(LENGTHS, 30), packed=True),
    "loader in order": loader(12),
    "loader shuffled": loader(12, seed=1, index="row"),
    "loader drop_last": loader(12, seed=1, planner_options={"drop_last": True}),
    "loader num_rows": loader(12, seed=1, num_rows=12, length=12),
    "loader threads": loader(12, seed=1, num_workers=2),
    "loader cluster": loader(12, cluster=True, seed=2, masks=True),
    "loader max_tokens": loader(max_tokens=90),
    "loader max_tokens and multiple_of": loader(9, max_tokens=100, multiple_of=8, seed=3),
    "loader max_tokens and length": loader(max_tokens=170, length=14, seed=3),
    "loader jitter": loader(max_tokens=90, seed=4, planner_options={"jitter": 0.3}),
    "loader oversize drop": loader(max_tokens=9, oversize="drop", seed=5, keys="input_ids"),
    "loader oversize alone": loader(max_tokens=9, oversize="alone", seed=5, keys="input_ids"),
    "loader length drop": loader(12, length=8, oversize="drop", seed=5),
    "loader bucket bounds": loader(12, buckets=[5, 13], seed=6, masks=True),
    "loader bucket count": loader(max_tokens=120, buckets=3, multiple_of=2, seed=6),
    "loader bucket alone": loader(12, buckets=[4, 10], oversize="alone", keys="input_ids"),
    "loader packed in order": loader(max_tokens=70, packed=True),
    "loader packed": loader(max_tokens=70, packed=True, seed=7, index="row"),
    "loader packed max_rows": loader(8, max_tokens=70, packed=True, seed=7, multiple_of=16),
    "loader packed one shape": loader(max_tokens=64, packed=True, length=64, num_rows=12, seed=7),
    "loader packed sequential": loader(
        max_tokens=70, packed=True, seed=7, planner_options={"method": "sequential"}
    ),
    "loader packs": loader(max_tokens=20, packs=4, seed=8, fill=98),
    "loader buffer": loader(6, buffer=16, seed=9, keys="input_ids"),
    "loader buffer max_tokens": loader(max_tokens=90, buffer=16, seed=9),
    "loader buffer buckets": loader(12, buckets=2, buffer=16, seed=9, keys="input_ids"),
    "loader buffer packed": loader(max_tokens=70, packed=True, buffer=16, seed=9),
    "loader buffer packs": loader(max_tokens=20, packs=4, buffer=16, seed=9),
    "loader num_batches": loader(max_tokens=90, num_batches=5, seed=10, keys="input_ids"),
    "loader ranks": sharded(8, seed=11),
    "loader ranks drop": sharded(8, seed=11, tail="drop"),
    "loader ranks repeat": sharded(8, cluster=True, seed=11, tail="repeat"),
    "loader ranks uneven": sharded(8, tail="uneven"),
    "loader ranks packed": sharded(max_tokens=50, packed=True, seed=11),
    "loader ranks packs": sharded(max_tokens=20, packs=3, seed=11),
    "loader ranks buffer": sharded(max_tokens=60, buffer=16, seed=11),
    "step_tokens": lambda ds: ds.loader(max_tokens=40, seed=1, rank=1, world_size=2).step_tokens(),
    "truncate": lambda ds: ds.truncate(5).collate(),
    "truncate the start": lambda ds: epochs(ds.truncate(4, "end").loader(max_tokens=50, seed=12)),
    "truncate and pack": lambda ds: ds.truncate(7).select(range(3, 20)).collate(packed=True),
    "split": lambda ds: [part.collate(index="row") for part in ds.split(0.7, 0.3)],
    "encode": lambda ds: ds.encode("name", {"row 2 é": 5, "row 9 é": 6}, unknown=1).collate(),
}


def nested(container=dict, **options):
    """Words of letters, frames of three features, a vector of two, and text."""
    columns = {
        "chars": [[ids(r + w, 1 + (r + w) % 4) for w in range(length(r) // 2)] for r in range(9)],
        "frames": [[[r + t / 2, -t, 0.25] for t in range(1 + r % 5)] for r in range(9)],
        "vector": np.arange(18, dtype=np.float32).reshape(9, 2),
        "words": [[f"w{token % 7}" for token in ids(r, 1 + r % 5)] for r in range(9)],
    }
    if container is not dict:
        columns["vector"] = pa.FixedSizeListArray.from_arrays(columns["vector"].ravel(), 2)
        columns["frames"] = pa.array(columns["frames"], pa.list_(pa.list_(pa.float32(), 3)))
    return fb.DataSet.open(container(columns), **options)


def frames():
    rows = [np.arange(2 * n, dtype=np.float32).reshape(n, 2) / 4 + n for n in LENGTHS]
    return fb.DataSet.open({"frames": rows, "label": COLUMNS["label"]})


def paragraphs():
    """A classic set, whose rows are paths to paragraphs of sentences of words."""

    def paragraph(n):
        return [[f"w{token % 9}" for token in ids(n + s)] for s in range(1 + n % 3)]

    shared = {"x": [[paragraph(3 * article + n) for n in range(3)] for article in range(4)]}
    data = {
        "q": [[f"w{token % 9}" for token in ids(r, 1 + r % 4)] for r in range(ROWS)],
        "*x": [[r % 4, r % 3] for r in range(ROWS)],
        "y": list(range(ROWS)),
    }
    ds = fb.DataSet(data, "train", shared, list(range(2, ROWS)))
    return ds.encode("x", WORDS, unknown=1).encode("q", WORDS, unknown=1)


def pairs(**options):
    """Two list columns, of which the release took the first for the `length_key`."""
    return fb.DataSet.open({"src": COLUMNS["question"], "tgt": COLUMNS["input_ids"]}, **options)


def tokenized():
    """A tokenizer's columns, which the default fill of 0 padded rightly."""
    return fb.DataSet.open(
        {
            "input_ids": COLUMNS["input_ids"],
            "token_type_ids": [[int(flag) for flag in row] for row in COLUMNS["loss_mask"]],
            "attention_mask": [[1] * n for n in LENGTHS],
            "labels": COLUMNS["label"],
        }
    )


WORDS = {f"w{n}": 2 + n for n in range(6)}
SET_CALLS = {
    "nested lists": lambda: nested().collate([5, 0, 3], masks=True, fill=-1),
    "nested arrow": lambda: nested(pa.table).collate([5, 0, 3], masks=True, side="left"),
    "nested widths": lambda: nested().collate(keys="chars", length=(7, 5), multiple_of=(2, 3)),
    "nested multiple_of": lambda: nested(pa.table).collate(keys="chars", multiple_of=4),
    "nested loader": lambda: epochs(nested(length_key="chars").loader(max_tokens=12, seed=1)),
    "nested arrow loader": lambda: epochs(nested(pa.table).loader(4, seed=1, num_rows=4)),
    "nested truncate": lambda: nested(length_key="chars").truncate(2).collate(keys="chars"),
    "nested encode": lambda: nested().encode("words", WORDS, unknown=1).collate(keys="words"),
    "text is cut with its frames": lambda: nested(length_key="frames").truncate(2).collate(),
    "frames": lambda: epochs(frames().loader(max_tokens=60, multiple_of=4, masks=True, seed=2)),
    "frames packed": lambda: epochs(frames().loader(max_tokens=60, packed=True, seed=2)),
    "frames converted": lambda: frames().collate(dtype={"frames": "float64"}, fill={"frames": 0.5}),
    "paths": lambda: paragraphs().collate([3, 0, 8], masks=True),
    "paths clustered": lambda: epochs(paragraphs().loader(8, cluster=True, seed=3)),
    "paths under a budget": lambda: epochs(paragraphs().loader(max_tokens=80, seed=3)),
    "a function as length_key": lambda: epochs(
        fb.DataSet(Records(), "train", length_key=length).loader(8, cluster=True, seed=4)
    ),
    "lengths as length_key": lambda: epochs(
        fb.DataSet.open(COLUMNS | {"n": LENGTHS}, length_key="n").loader(8, cluster=True, seed=4)
    ),
    "pairs": lambda: epochs(pairs().loader(8, seed=5)),
    "pairs by the second": lambda: epochs(pairs(length_key="tgt").loader(max_tokens=60, seed=5)),
    "a tokenizer's columns": lambda: epochs(tokenized().loader(max_tokens=60, seed=6)),
    "a tokenizer's columns cut": lambda: tokenized().truncate(6).collate(fill={"input_ids": 99}),
    "seeded split": lambda: [
        part.collate(keys="name") for part in fb.DataSet.open(COLUMNS).split(0.5, 0.3, 0.2, seed=7)
    ],
}


def blocks(**options):
    return fb.Blocks(fb.Ragged.from_rows(COLUMNS["input_ids"], "uint16"), 8, **options)


def mixture(weights=(3, 1), **options):
    sources = {"web": COLUMNS["input_ids"], "code": [ids(row) for row in range(40, 49)]}
    return fb.Mixture(sources, dict(zip(sources, weights)), 6, **options)


BLOCK_CALLS = {
    "blocks take": lambda: blocks(overlap=1).take([3, 0, -1]),
    "blocks shuffled": lambda: blocks(seed=1, epoch=2).take(range(9)),
    "blocks flatten": lambda: blocks(seed=1, overlap=2).flatten([5, 1, 2]),
    "blocks batches": lambda: list(blocks().batches(5, drop_last=True, seed=2, epoch=1)),
    "blocks loader in order": lambda: epochs(blocks().loader(5)),
    "blocks loader": lambda: epochs(blocks(overlap=1).loader(5, seed=3)),
    "blocks loader of shuffled rows": lambda: epochs(blocks(seed=1).loader(5, seed=3)),
    "blocks ranks": lambda: on_ranks(partial(blocks().loader, 3), seed=3),
    "blocks ranks drop": lambda: on_ranks(partial(blocks().loader, 3), seed=3, tail="drop"),
    "mixture": lambda: epochs(mixture().loader(7, steps=6)),
    "mixture in order": lambda: epochs(mixture(seed=None, overlap=1).loader(7, steps=6)),
    "mixture endless": lambda: list(itertools.islice(mixture(seed=4).loader(3), 5)),
    "mixture with a paused source": lambda: epochs(mixture((0, 1)).loader(4, steps=3)),
    "mixture ranks": lambda: on_ranks(partial(mixture(seed=4).loader, 2), steps=5),
}

STEPS = (14, 3, 21, 9)
SERIES = [np.arange(2 * n, dtype=np.float32).reshape(n, 2) / 2 + 50 * n for n in STEPS]
TARGETS = [np.arange(n) * 3 + n for n in STEPS]
VALID = [np.arange(n) % 8 != 6 for n in STEPS]
TIMES = [np.arange(n) + 2 * (np.arange(n) > 9) for n in STEPS]


def windows(**options):
    return fb.Windows(SERIES, 4, **options)


def forecast(**options):
    return windows(targets=TARGETS, lead=1, horizon=2, **options)


def from_table(container, **options):
    rows = [
        {
            "shop": "cab"[row % 3],
            "day": row // 3,
            "sold": row * 1.5,
            "price": row % 7,
            "next": row % 5 / 2,
            "city": "xyx"[row % 3],
        }
        for row in (n * 7 % 36 for n in range(36))
    ]
    table = container(columns_of(rows))
    return fb.Windows.from_table(table, 3, by="shop", time="day", **options)


def every(windows):
    return windows.take(range(len(windows)))


WINDOW_CALLS = {
    "windows": lambda: every(windows()),
    "windows one": lambda: forecast()[-2],
    "windows strided": lambda: every(windows(stride=3, dilation=2, align="end")),
    "windows forecast": lambda: every(forecast(valid=VALID)),
    "windows with no horizon": lambda: every(windows(targets=TARGETS, lead=-1, horizon=None)),
    "windows across gaps": lambda: every(forecast(times=TIMES, step=1)),
    "windows labels": lambda: every(windows(labels=["walk", "run", "sit", "run"])),
    "windows converted": lambda: every(forecast(dtype="float16", target_dtype="float32")),
    "windows of integers": lambda: every(fb.Windows(TARGETS, 3, dtype="float32")),
    "windows min_size": lambda: every(forecast(min_size=2, fill=-1)),
    "windows masked": lambda: every(
        forecast(valid=VALID, times=TIMES, step=1, missing="mask", fill={"x": -1, "y": -2})
    ),
    "windows masked and converted": lambda: every(
        fb.Windows([1.0, np.nan, 3.0, 4.5, np.nan, 6.0], 3, missing="mask", dtype="float32")
    ),
    "windows covariates": lambda: every(
        forecast(future=SERIES, static=["b", "a", "c", "a"], dtype="float64")
    ),
    "windows split": lambda: [every(part) for part in forecast().split(0.6, 0.4, context=True)],
    "windows split by series": lambda: [
        every(part) for part in forecast().split(0.7, 0.3, by="series", seed=1)
    ],
    "windows last": lambda: every(fb.Windows(SERIES, 3).last()),
    "windows batches": lambda: list(forecast().batches(8, drop_last=True, seed=2, epoch=1)),
    "windows loader in order": lambda: epochs(windows().loader(8)),
    "windows loader": lambda: epochs(forecast(min_size=3).select(range(2, 25)).loader(8, seed=3)),
    "windows ranks": lambda: on_ranks(partial(forecast().loader, 4), seed=3),
    "windows by series": lambda: epochs(forecast().loader(5, weights="series", seed=4)),
    "windows weighted": lambda: on_ranks(
        partial(forecast().loader, 4), weights=[1, 0, 2, 5], num_batches=3, seed=4
    ),
    "windows from arrow": lambda: every(
        from_table(pa.table, features=["sold", "price"], targets="sold", lead=1, horizon=2)
    ),
    "windows from pandas": lambda: epochs(
        from_table(
            pd.DataFrame,
            features="sold",
            targets=["next"],
            future="price",
            static="city",
            lead=1,
            dtype="float32",
        ).loader(8, seed=5)
    ),
    "windows from a dict": lambda: every(from_table(dict, features="price", labels="city")),
    "windows of a set": lambda: every(
        fb.DataSet.open(COLUMNS).windows("input_ids", 5, targets="tags", valid="loss_mask")
    ),
}

MANY_LENGTHS = [length(row) + row % 7 for row in range(120)]
PLANNERS = {
    "group": (fb.group, {"batch_size": 7}),
    "cluster": (fb.cluster, {"max_tokens": 64, "multiple_of": 2}),
    "bucket": (fb.bucket, {"buckets": [6, 12, 18], "batch_size": 7}),
    "pack": (fb.pack, {"max_tokens": 64}),
}


def batch_sampler(name, **options):
    planner, sizes = PLANNERS[name]
    return fb.BatchSampler(planner, MANY_LENGTHS, **sizes, **options)


def buffered_sampler(name, **options):
    planner, sizes = PLANNERS[name]
    return fb.BufferedSampler(planner, MANY_LENGTHS, 32, **sizes, **options)


def stream(name, **options):
    planner, sizes = PLANNERS[name]
    items = [f"{row:x<{n}}" for row, n in enumerate(MANY_LENGTHS)]
    return fb.batch_stream(planner, items, 32, **sizes, **options)


def two_passes(batches):
    return [list(batches), list(batches)]


def sampled(make, name):
    in_order = two_passes(make(name, seed=None))
    tails = [
        two_passes(make(name, seed=1, rank=rank, world_size=3, tail=tail))
        for tail in ("split", "drop", "repeat", "uneven")
        for rank in range(3)
    ]
    return in_order, two_passes(make(name)), tails


SAMPLERS = {
    f"{make.__name__} {name}": (make, name)
    for make in (batch_sampler, buffered_sampler, stream)
    for name in PLANNERS
}
SAMPLER_CALLS = {name: partial(sampled, *how) for name, how in SAMPLERS.items()}
CALLS = SET_CALLS | BLOCK_CALLS | WINDOW_CALLS | SAMPLER_CALLS


def collated(rows=COLUMNS["input_ids"], indices=(4, 0, -1, 7), **options):
    from fastbatch.integrations.transformers import Collator

    return Collator(rows, **options)(list(indices))


def long_rows():
    """Those with a label, which takes two tokens."""
    return fb.DataSet.open(COLUMNS).select([n > 1 for n in LENGTHS])


COLLATOR_CALLS = {
    "Collator": collated,
    "Collator left": partial(collated, side="left", pad_id=99, multiple_of=8),
    "Collator length": partial(collated, length=16, labels=False),
    "Collator prompts": partial(collated, prompts=COLUMNS["question"]),
    "Collator loss_mask": partial(collated, loss_mask=COLUMNS["loss_mask"]),
    "Collator classes": partial(collated, labels=COLUMNS["label"]),
    "Collator scores": partial(collated, labels=COLUMNS["weight"]),
    "Collator of an empty row": partial(collated, [[], [3, 4]], [0]),
    "Collator packed": partial(collated, packed=True),
    "Collator packed and filled": partial(
        collated, packed=True, length=48, pad_id=99, position_start=2, seq_idx=True
    ),
    "Collator packed prompts": partial(
        collated, packed=True, prompts=COLUMNS["question"], loss_mask=COLUMNS["loss_mask"]
    ),
    "Collator of a set": lambda: collated(long_rows()),
    "Collator of a set, packed": lambda: collated(long_rows(), packed=True, multiple_of=16),
    "Collator of named columns": lambda: collated(
        long_rows(), key="tags", prompts="question", labels="label"
    ),
    "Collator of blocks": lambda: collated(blocks(overlap=1), [3, 0], seq_idx=True),
}


def table_loader(*args, **options):
    return lambda **ranks: fb.DataSet.open(COLUMNS).loader(*args, index="row", **options, **ranks)


def late_ids(**options):
    """The release took `question` for the `length_key` here, and its states hold those lengths."""
    return fb.DataSet.open({key: COLUMNS[key] for key in ("question", "input_ids")}, **options)


# Each takes `rank` and `world_size`, and gives something with a state.
RESUMABLE = {
    "rows in order": table_loader(3),
    "rows": table_loader(3, seed=1),
    "clusters": table_loader(max_tokens=24, seed=1),
    "buckets": table_loader(3, buckets=3, seed=1),
    "packed": table_loader(max_tokens=18, packed=True, seed=1),
    "buffer": table_loader(max_tokens=24, buffer=10, seed=1),
    "buffer of rows": table_loader(3, buffer=10, seed=1),
    "packs": lambda **ranks: tokenized().loader(
        max_tokens=12, packs=2, keys="input_ids", seed=1, **ranks
    ),
    "view": lambda **ranks: frames().select(range(ROWS - 1, 2, -1)).loader(3, seed=1, **ranks),
    "pairs": lambda **ranks: pairs().loader(3, seed=1, **ranks),
    "ids after another list": lambda **ranks: late_ids().loader(3, seed=1, **ranks),
    "planned by another list": lambda **ranks: late_ids(length_key="question").loader(
        3, cluster=True, seed=1, **ranks
    ),
    "paths": lambda **ranks: paragraphs().loader(3, cluster=True, seed=1, **ranks),
    "Data": lambda **ranks: fb.DataSet(Records(), "train").loader(3, seed=1, **ranks),
    "blocks": lambda **ranks: blocks(overlap=1).loader(2, seed=1, **ranks),
    "mixture": lambda **ranks: mixture().loader(3, steps=6, **ranks),
    "windows": lambda **ranks: forecast().loader(3, seed=1, **ranks),
    "weighted windows": lambda **ranks: forecast().loader(
        3, weights="series", num_batches=6, seed=1, **ranks
    ),
} | {name: partial(*how) for name, how in SAMPLERS.items()}

# A state of the first goes on as the second, under `replan=True`.
REPLANNED = [
    ("rows", "packed"),
    ("clusters", "rows"),
    ("batch_sampler cluster", "batch_sampler pack"),
    ("buffered_sampler pack", "buffered_sampler bucket"),
    ("stream pack", "stream cluster"),
]


def saved_state(name):
    """The state after an epoch and two steps on two ranks."""
    batches = RESUMABLE[name](rank=0, world_size=2)
    list(batches)
    steps = iter(batches)
    next(steps), next(steps)
    return batches.state_dict()


def resumed(name, state, **options):
    """The rest of the epoch and all of the next, on each rank of one, two and three."""
    passes = []
    for world_size in (1, 2, 3):
        for rank in range(world_size):
            batches = RESUMABLE[name](rank=rank, world_size=world_size)
            batches.load_state_dict(state, **options)
            passes.append(two_passes(batches))
    return passes


def pieces(value):
    """Bytes that differ wherever two results differ in a type, key, dtype, shape or value."""
    if isinstance(value, np.ndarray):
        yield f"array {value.dtype.str} {value.shape}".encode() + value.tobytes()
    elif isinstance(value, fb.Flat):
        names = ("values", "position_ids", "segment_ids", "cu_seqlens", "max_length")
        yield from pieces({name: getattr(value, name) for name in names})
    elif isinstance(value, dict):
        yield f"dict {list(value)}".encode()
        for item in value.values():
            yield from pieces(item)
    elif isinstance(value, (list, tuple)):
        yield f"{type(value).__name__} {len(value)}".encode()
        for item in value:
            yield from pieces(item)
    elif hasattr(value, "numpy"):
        yield b"tensor"
        yield from pieces(value.numpy())
    else:
        assert type(value) in (str, int, float, bool, type(None)), type(value)
        yield repr(value).encode()


def digest(value):
    return hashlib.sha256(b"\n".join(pieces(value))).hexdigest()[:12]


@pytest.fixture(scope="module")
def released():
    return json.loads(FIXTURE.read_text("utf-8"))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return open_sources(tmp_path_factory.mktemp("corpora"))


@pytest.mark.parametrize("name", TABLE_CALLS)
def test_a_table_gives_the_released_batches_from_every_source(name, sources, released):
    digests = {source: digest(TABLE_CALLS[name](ds)) for source, ds in sources.items()}
    assert digests == dict.fromkeys(sources, released["batches"][name])


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_batches(name, released):
    assert digest(CALLS[name]()) == released["batches"][name]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.* have no label")
@pytest.mark.parametrize("name", COLLATOR_CALLS)
def test_a_collator_gives_the_released_batches(name, released):
    assert digest(COLLATOR_CALLS[name]()) == released["batches"][name]


@pytest.mark.parametrize("name", RESUMABLE)
def test_a_released_state_resumes_with_the_same_batches_on_any_ranks(name, released):
    assert digest(resumed(name, released["states"][name])) == released["resumed"][name]


@pytest.mark.parametrize(("old", "new"), REPLANNED)
def test_a_released_state_is_replanned_into_the_same_batches(old, new, released):
    batches = resumed(new, released["states"][old], replan=True)
    assert digest(batches) == released["resumed"][f"{old} as {new}"]


def recording(lists):
    """The fixture's text, with one line for each entry."""
    results = {name: call(lists) for name, call in TABLE_CALLS.items()}
    results |= {name: call() for name, call in (CALLS | COLLATOR_CALLS).items()}
    states = {name: saved_state(name) for name in RESUMABLE}
    rest = {name: resumed(name, state) for name, state in states.items()}
    rest |= {f"{old} as {new}": resumed(new, states[old], replan=True) for old, new in REPLANNED}
    sections = {
        "batches": {name: digest(result) for name, result in results.items()},
        "states": states,
        "resumed": {name: digest(result) for name, result in rest.items()},
    }
    texts = []
    for title, entries in sections.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        texts.append(f' "{title}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(texts) + "\n}"


if __name__ == "__main__":
    lists = fb.DataSet.open(COLUMNS)
    if len(sys.argv) == 1:
        print(recording(lists))
    elif sys.argv[1] in TABLE_CALLS:
        pprint.pp(TABLE_CALLS[sys.argv[1]](lists))
    else:
        pprint.pp((CALLS | COLLATOR_CALLS)[sys.argv[1]]())
