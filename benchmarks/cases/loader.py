"""A shuffled epoch of `ds.loader` on one thread, against NumPy, for batches of nine shapes."""

import functools
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastbatch as fb
from benchmarks import report
from benchmarks.case import Figure, Setting, case, exhaust, same_batch
from benchmarks.measure import Contender, take_turns

SECONDS_FOR_EACH_SHAPE = 1
MEAN_TARGET, MEAN_GOAL = 4, 6
WORST_TARGET, WORST_GOAL = 2.2, 3


class Shape(NamedTuple):
    """A kind of batch, and the table that it is drawn from. Its list columns are aligned."""

    rows: int
    shortest: int
    longest: int
    lists: int = 1
    numbers: int = 0
    batch_size: int | None = None
    pack: int | None = None

    def __str__(self):
        batch = f"packs of {self.pack:,}, rows" if self.pack else f"{self.batch_size} rows"
        columns = self.lists + self.numbers
        return f"{batch} of {self.shortest}–{self.longest:,}, {columns} column{'s' * (columns > 1)}"

    def loader(self, ds):
        return ds.loader(self.batch_size, max_tokens=self.pack, packed=bool(self.pack), seed=0)


SHORT_ROWS = Shape(20_000, 5, 40, numbers=1, batch_size=32)
SHAPES = [
    Shape(10_000, 5, 40, numbers=1, batch_size=8),
    SHORT_ROWS,
    Shape(8_000, 20, 256, lists=3, batch_size=32),
    Shape(12_000, 5, 512, batch_size=64),
    Shape(12_000, 1, 50, lists=10, numbers=20, batch_size=256),
    Shape(400, 500, 8192, lists=2, batch_size=8),
    Shape(20_000, 5, 60, pack=512),
    Shape(6_000, 20, 600, lists=2, pack=2048),
    Shape(6_000, 20, 600, lists=2, pack=8192),
]


def random_table(shape: Shape, rows: int):
    """An Arrow table of int32 ids. They pass 2**16, so that a corpus stores four bytes too."""
    import pyarrow as pa

    generator = np.random.default_rng(0)
    offsets = np.append(0, generator.integers(shape.shortest, shape.longest + 1, rows).cumsum())
    columns = {}
    for name in ["input_ids", *(f"feature{n}" for n in range(1, shape.lists))]:
        ids = generator.integers(1, 128_000, offsets[-1], np.int32)
        columns[name] = pa.ListArray.from_arrays(offsets, ids)
    for n in range(shape.numbers):
        columns[f"number{n}"] = generator.integers(0, 10, rows)
    return pa.table(columns)


class NumPyBatches:
    """The peer. It has int64 copies of the columns, and does the work of aligned ones once."""

    def __init__(self, table):
        self.lists, self.numbers = {}, {}
        for name in table.column_names:
            column = table[name].combine_chunks()
            if hasattr(column, "offsets"):
                self.lists[name] = column.flatten().to_numpy().astype(np.int64)
                self.lengths = column.value_lengths().to_numpy().astype(np.int64)
            else:
                self.numbers[name] = column.to_numpy()
        self.starts = self.lengths.cumsum() - self.lengths
        most = self.lengths.max()
        self.windows = {
            name: sliding_window_view(np.pad(values, (0, most)), most)
            for name, values in self.lists.items()
        }
        # Row n has n ones. As a view, the table stays in the cache, and in int64 it needs no cast.
        self.masks = sliding_window_view(np.repeat(np.int64([1, 0]), most), most)[::-1]

    def padded(self, rows):
        """Copies a window of each column for each row, and zeroes what overhangs the row."""
        starts, lengths = self.starts[rows], self.lengths[rows]
        width = lengths.max()
        mask, batch = self.masks[lengths, :width], {}
        for name, windows in self.windows.items():
            batch[name] = padded = windows[starts, :width]
            padded *= mask
            batch[f"{name}_lengths"] = lengths
        for name, numbers in self.numbers.items():
            batch[name] = numbers[rows]
        return batch

    def packed(self, rows):
        lengths = self.lengths[rows]
        bounds = np.zeros(len(rows) + 1, np.int32)
        bounds[1:] = ends = lengths.cumsum()
        positions = np.arange(ends[-1]) - (ends - lengths).repeat(lengths)
        index = self.starts[rows].repeat(lengths) + positions
        batch = {name: values[index][None] for name, values in self.lists.items()}
        batch["position_ids"] = positions[None]
        batch["segment_ids"] = np.arange(1, len(rows) + 1, dtype=np.int32).repeat(lengths)[None]
        batch["cu_seqlens"] = bounds
        return batch

    def epoch(self, shape: Shape):
        """A function that gives an epoch's batches. Their plan is ours, and is made here."""
        if shape.pack:
            plan = fb.pack(self.lengths, shape.pack, seed=0)
            return functools.partial(map, self.packed, list(plan))
        plan = fb.group(len(self.lengths), shape.batch_size, seed=0)
        return functools.partial(map, self.padded, list(plan))


def sources_of(shape: Shape, rows: int, folder: Path):
    """A table, and the sets that hold its rows. The view leaves out every tenth row of a corpus."""
    import pyarrow as pa

    def corpus(name, table):
        names = table.column_names
        lists, numbers = names[: shape.lists], names[shape.lists :]
        return fb.DataSet.open(fb.prepare(table, folder / name, field=lists, keep=numbers))

    whole = random_table(shape, rows + rows // 9)
    kept = np.flatnonzero(np.arange(len(whole)) % 10 != 9)
    table = whole.take(kept)
    return table, {
        "lists": fb.DataSet.open(table.to_pydict()),
        # `datasets` writes its tables in chunks of 1,000 rows.
        "Arrow": fb.DataSet.open(pa.Table.from_batches(table.to_batches(1000))),
        "corpus": corpus("kept", table),
        "view": corpus("whole", whole).select(kept),
    }


def race(shape: Shape, setting: Setting, folder: Path):
    """How many times faster than NumPy each source is. Our time includes making the loader."""
    table, sources = sources_of(shape, max(2, setting.size(shape.rows)), folder)
    by_numpy = NumPyBatches(table).epoch(shape)
    for name, ds in sources.items():
        if not all(same_batch(*pair) for pair in zip(shape.loader(ds), by_numpy(), strict=True)):
            raise AssertionError(f"{shape}: the batches from {name} differ from NumPy's")

    peer = Contender(lambda: exhaust(by_numpy()))
    ours = {
        name: Contender(lambda ds=ds: exhaust(shape.loader(ds)), threads=1)
        for name, ds in sources.items()
    }
    contenders = [peer, *ours.values()]
    for contender in contenders:
        contender.warm_up()
    take_turns(contenders, SECONDS_FOR_EACH_SHAPE)
    return {name: report.ratio(peer.summary(), own.summary())[0] for name, own in ours.items()}


def speed(label, ratio, target=None, goal=None):
    bars = ("", None) if target is None else (f"{target}× (goal {goal}×)", ratio >= target)
    return Figure(label, ratio, "× NumPy", *bars, packages=("numpy",))


@case("loader/shapes", "Whole jobs")
def shapes(setting: Setting):
    ratios = [race(shape, setting, setting.scratch / str(n)) for n, shape in enumerate(SHAPES)]
    figures = [
        speed(f"{shape}, from {source}", ratio)
        for shape, by_source in zip(SHAPES, ratios)
        for source, ratio in by_source.items()
    ]
    for source in ratios[0]:
        own = [by_source[source] for by_source in ratios]
        mean = statistics.geometric_mean(own)
        figures.append(speed(f"geometric mean, from {source}", mean, MEAN_TARGET, MEAN_GOAL))
        figures.append(speed(f"worst shape, from {source}", min(own), WORST_TARGET, WORST_GOAL))
    return figures
