"""`DataSet`: columns of rows, and the batches of them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from fastbatch._core import add_followed, batch_reader, take_column, take_columns
from fastbatch.arrays.arguments import as_int, as_position
from fastbatch.arrays.padding import pad, unpad
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array, Integers, Oversize
from fastbatch.dataset.columns import LengthKey, paragraph_lengths, warn_of_labels
from fastbatch.dataset.data import Data
from fastbatch.dataset.joining import join_columns, shift_rows
from fastbatch.dataset.orders import batch_rows, plan_rows, valid_rows
from fastbatch.dataset.overrides import (
    all_in_memory,
    columns_of,
    data_for_view,
    is_in_memory,
    is_overridden,
    overridable,
)
from fastbatch.dataset.selecting import RowNumbers, ValidRows, split_rows

if TYPE_CHECKING:
    from fastbatch.arrays.plan.sharding import Tail
    from fastbatch.dataset.schema import Schema
    from fastbatch.loading import Loader
    from fastbatch.series import Windows

Batch: TypeAlias = "tuple[tuple[Any, ...], DataSet]"

# Each part is a set of its own, even when empty; a count past this is a mistake.
_MOST_PARTS = 1 << 20


class DataSet:
    """Columns of rows, and the batches of them.

    `DataSet.open` makes one of a table or a corpus, and `loader` gives its batches as arrays.

    All attributes are plain and writable. No value is copied or cached between calls, so `data`
    and `shared` may be edited in place. A subclass may override `_sort_key`, `get_by_idxs` or
    `get_data_size`. Batches and other derived sets are plain `DataSet`s.

    Attributes:
        data: A dict of columns (lists, arrays, `Ragged`s or other sequences), or a `Data`. A column
            named `*k` holds paths into `shared[k]`.
        data_type: A label, such as "train", that derived sets keep.
        shared: What the paths lead into.
        valid_idxs: The numbers of the rows in use; all by default. They may repeat or be negative.
        num_examples: `len(valid_idxs)`. Set it whenever you set `valid_idxs`.
        length_key: What to cluster by: the name of a column of sequences or of their lengths, or
            a function of the row number. Derived sets keep a name but not a function, since their
            rows have new numbers. An overridden `_sort_key` wins.

    >>> ds = DataSet({"q": ["a", "b", "c"], "*x": [[1], [0], [1]]}, "dev", {"x": ["no", "yes"]})
    >>> [(idxs, batch.data["q"], batch.data["x"]) for idxs, batch in ds.get_batches(2)]
    [((0, 1), ['a', 'b'], ['yes', 'no']), ((2,), ['c'], ['yes'])]
    """

    length_key: LengthKey = None
    # The `length_key` that was chosen for want of the user's, which `encode` may choose anew.
    _default_key: LengthKey = None

    def __init__(
        self,
        data: Mapping[str, Any] | Data,
        data_type: Any,
        shared: Any = None,
        valid_idxs: Any = None,
        *,
        length_key: LengthKey = None,
    ) -> None:
        self.data: Any = data
        self.data_type = data_type
        self.shared = shared
        if length_key is not None:
            if not (isinstance(length_key, str) or callable(length_key)):
                raise TypeError(
                    "length_key must be the name of a column or a function of the row number, "
                    f"not {type(length_key).__name__}"
                )
            self.length_key = length_key
        size = self.get_data_size()
        warn_of_labels(data)
        self.valid_idxs = range(size) if valid_idxs is None else valid_idxs
        try:
            self.num_examples = len(self.valid_idxs)
        except TypeError:
            raise TypeError(
                f"valid_idxs must be a sequence of row numbers, not {type(valid_idxs).__name__}"
            ) from None

    @staticmethod
    def open(source: Any, data_type: Any = None, *, length_key: LengthKey = None) -> IndexedDataSet:
        """The set of a table or a corpus, whose rows are read by position.

        Numeric and list columns are borrowed, and Python lists are converted once. Columns of
        unequal length, a null or a mixed column are an error.

        Args:
            source: A `Corpus` or its path; a list of those, end to end; a pandas, Polars or Arrow
                table; a `datasets.Dataset`; a list of dicts; or a dict of columns.
            data_type: A label, such as "train".
            length_key: By default the first column of numeric rows, also after `encode`.

        >>> ds = DataSet.open([{"x": [1, 2], "y": 0}, {"x": [3], "y": 1}])
        >>> len(ds), ds.length_key, ds[1]["x"].tolist()
        (2, 'x', [3])
        """
        from fastbatch.dataset.tables import open_columns

        ds = IndexedDataSet(open_columns(source), data_type, length_key=length_key)
        if isinstance(length_key, str):
            columns_of(ds).stored_key(length_key)
        elif length_key is None:
            ds.length_key = ds._default_key = _schema(ds).length_key()
        return ds

    def __repr__(self) -> str:
        content = f"{len(self.data)} columns" if isinstance(self.data, Mapping) else self.data
        return f"{type(self).__name__}({self.data_type!r}, {self.num_examples:,} rows, {content})"

    def get_data_size(self) -> int:
        """The number of rows, valid or not: the length of the first column."""
        data = self.data
        if not isinstance(data, (dict, Mapping)):
            return _as_data(data).get_size()
        for key in data:
            try:
                return len(data[key])
            except TypeError:
                raise TypeError(
                    f"column {key!r} must be a sequence, not {type(data[key]).__name__}"
                ) from None
        raise ValueError("data must have at least one column")

    def set_data(self, data: Mapping[str, Any] | Data) -> None:
        """Replaces the data, and makes all its rows valid."""
        before, self.data = self.data, data
        try:
            self.valid_idxs = range(self.get_data_size())
        except BaseException:
            self.data = before
            raise
        self.num_examples = len(self.valid_idxs)
        warn_of_labels(data)

    @overridable
    def get_by_idxs(self, idxs: Iterable[Any]) -> dict[str, Any]:
        """Those rows, as a `defaultdict(list)` of fresh lists that hold the same objects.

        A `Ragged` column gives a `Ragged`. Paths are not followed.
        """
        if isinstance(self.data, (dict, Mapping)):
            return take_columns(self.data, idxs, Ragged)
        return _as_data(self.data).get_by_idxs(idxs)

    def get_one(self, idx: Any) -> dict[str, Any]:
        """One row, as a dict. Paths are not followed."""
        if isinstance(self.data, (dict, Mapping)):
            return {key: take_column(column, (idx,), key)[0] for key, column in self.data.items()}
        return _as_data(self.data).get_one(idx)

    @overridable
    def _sort_key(self, idx: Any) -> Any:
        """A row's `length_key`, or else the longest sentence of the paragraph at its `*x`."""
        if callable(self.length_key):
            return self.length_key(idx)
        if isinstance(self.length_key, str):
            return int(columns_of(self).lengths((idx,), self.length_key)[0])
        return int(paragraph_lengths(self.data, self.shared, (idx,))[0])

    @overridable
    def get_batches(
        self,
        batch_size: int | None,
        num_batches: int | None = None,
        shuffle: bool = False,
        cluster: bool = False,
        *,
        seed: int | None = None,
        epoch: int = 0,
        max_tokens: int | None = None,
    ) -> Generator[Batch, None, None]:
        """Yields `(idxs, batch)`: a tuple of row numbers, and the `DataSet` of those rows.

        For each column `*k`, a batch also has a column `k` of what the paths lead to.

        Args:
            batch_size: The most rows in a batch; the rest make a short one. None with `max_tokens`.
            num_batches: One epoch by default. It may stop early, or run over several.
            shuffle: Without `seed`, orders the rows once as `random.sample` does, and leaves
                Python's `random` as that would. Every epoch uses that same order.
            cluster: With `shuffle`, puts rows of like length together, and shuffles the batches
                in each epoch. Alone it does nothing.
            seed: With `shuffle`, takes a new order for each epoch, from `epoch` on, from
                `fb.group` or `fb.cluster`, and leaves `random` alone.
            max_tokens: Clusters, even without `shuffle`, so that no batch's rows x longest row
                is more than this.

        >>> ds = DataSet({"x": ["aaa", "b", "cccc", "d"]}, "train", length_key="x")
        >>> [batch.data["x"] for _, batch in ds.get_batches(None, max_tokens=4)]
        [['b', 'd'], ['aaa'], ['cccc']]
        """
        columns = partial(columns_of, self)
        for idxs in batch_rows(
            self, columns, batch_size, num_batches, shuffle, cluster, seed, epoch, max_tokens
        ):
            yield idxs, _read_batch(self, idxs)

    def get_multi_batches(
        self,
        batch_size: int,
        num_batches_per_step: int,
        num_steps: int | None = None,
        shuffle: bool = False,
        cluster: bool = False,
        *,
        seed: int | None = None,
        epoch: int = 0,
    ) -> Generator[tuple[Batch, ...], None, None]:
        """Yields a tuple of `num_batches_per_step` pairs `(idxs, batch)` for each step.

        A step is one batch of `get_batches`, cut by `batch_size`. A part with no rows is `()`
        with an empty set.

        >>> step = next(DataSet({"x": "abcd"}, "train").get_multi_batches(3, 3))
        >>> [(idxs, batch.data["x"]) for idxs, batch in step]
        [((0, 1, 2), ['a', 'b', 'c']), ((3,), ['d']), ((), [])]
        """
        size = as_int(batch_size, "batch_size", 1)
        parts = as_int(num_batches_per_step, "num_batches_per_step", 1, _MOST_PARTS)
        total = as_int(size * parts, "batch_size * num_batches_per_step")
        if num_steps is not None:
            as_int(num_steps, "num_steps")
        cuts = [slice(start, start + size) for start in range(0, total, size)]
        if is_in_memory(self) and not is_overridden(self, "get_batches"):
            # No code of the user's reads the step, so each part can be gathered by itself.
            columns = partial(columns_of, self)
            steps = batch_rows(self, columns, total, num_steps, shuffle, cluster, seed, epoch, None)
            for idxs in steps:
                yield tuple([(idxs[cut], _read_batch(self, idxs[cut])) for cut in cuts])
            return
        # A subclass's `get_batches` may have the classic signature.
        options: dict[str, Any] = {"shuffle": shuffle, "cluster": cluster}
        if seed is not None or epoch != 0:
            options.update(seed=seed, epoch=epoch)
        for idxs, step in self.get_batches(total, num_batches=num_steps, **options):
            rows = valid_rows(step)
            yield tuple([(idxs[cut], _derive(self, step.get_by_idxs(rows[cut]))) for cut in cuts])

    def iter_plan(self, plan: Iterable[Any]) -> Generator[Batch, None, None]:
        """Yields `(idxs, batch)` for each batch of positions in `valid_idxs`.

        `plan` is a `Plan`, a sampler, or any other iterable of such batches.

        >>> ds = DataSet({"x": "abcd"}, "train", valid_idxs=[1, 2, 3])
        >>> [(idxs, batch.data["x"]) for idxs, batch in ds.iter_plan(Plan([2, 0], [0, 2]))]
        [((3, 1), ['d', 'b'])]
        """
        if isinstance(plan, Plan):
            batches = plan_rows(valid_rows(self), plan)
        elif isinstance(plan, Iterable) and not isinstance(plan, (str, bytes, Mapping)):
            batches = map(ValidRows(self).idxs, plan)
        else:
            raise TypeError(
                f"plan must be a Plan, a sampler or a list of batches, not {type(plan).__name__}"
            )
        for idxs in batches:
            yield idxs, _read_batch(self, idxs)

    def take(self, positions: Integers) -> DataSet:
        """The batch of the valid rows at `positions`, as `get_batches` gives it.

        >>> DataSet({"x": "abcd"}, "train", valid_idxs=[1, 2, 3]).take([-1, 0]).data["x"]
        ['d', 'b']
        """
        batch: DataSet = _read_batch(self, ValidRows(self).idxs(positions))
        return batch

    def select(self, positions: Any) -> IndexedDataSet:
        """A view of the valid rows at `positions`: integers, a range, a slice or a mask of bools.

        It has the same `data` and `shared`, and other `valid_idxs`.

        >>> ds = DataSet.open({"x": [[1, 2], [], [3]]})
        >>> ds.select(ds.lengths() > 0).valid_idxs.tolist()
        [0, 2]
        """
        return _view(self, ValidRows(self).chosen(positions))

    def split(self, *fractions: float, seed: int | None = None) -> tuple[IndexedDataSet, ...]:
        """Views that share no row, one for each of `fractions`, which sum to 1.

        Without a seed, each part is the next run of rows. With one, its rows are drawn at random,
        and keep their order. A row that `valid_idxs` repeats goes to one part with all its repeats.

        >>> [len(part) for part in DataSet.open({"y": range(10)}).split(0.8, 0.2, seed=0)]
        [8, 2]
        """
        parts = split_rows(ValidRows(self).all(), self.get_data_size(), fractions, seed)
        return tuple(_view(self, rows) for rows in parts)

    def encode(
        self, key: str, vocabulary: Mapping[str, int], *, unknown: int | None = None
    ) -> IndexedDataSet:
        """A set in which the strings of column `key`, at any depth, are ids from `vocabulary`.

        For a column of paths, it is `shared` that is encoded, each value once. A string that is
        not in the vocabulary becomes `unknown`, and without that is a `KeyError`. Of nested lists,
        the innermost become tuples. A `Data` is read into memory.

        >>> ds = DataSet.open({"words": [["to", "be"], ["or"]]})
        >>> ds.encode("words", {"to": 2, "be": 3}, unknown=1).pad("words").tolist()
        [[2, 3], [1, 0]]
        """
        from fastbatch.dataset.encoding import encode_column

        rows = ValidRows(self).all()
        data, shared, *_ = encode_column(all_in_memory(self), rows, key, vocabulary, unknown)
        ds = _with_same_rows(self, data, shared, rows)
        if ds.length_key == ds._default_key and "*x" not in data:
            first = next((name for name in data if name in (key, ds.length_key)), None)
            if first == key and not key.startswith("*") and _schema(ds).kind(key).depth:
                ds.length_key = ds._default_key = key
        return ds

    def truncate(self, max_length: int, keep: Literal["start", "end"] = "start") -> IndexedDataSet:
        """A set in which each row has only its first, or last, `max_length` tokens.

        It cuts the `length_key` column, and each other whose rows are lists as long, such as a mask
        or the words. A `Ragged` column stays a view. A `Data` is read into memory.

        >>> ds = DataSet.open({"x": [[1, 2, 3], [4]], "mask": [[0, 1, 1], [1]]}).truncate(2)
        >>> ds.column("x").tolist(), ds.column("mask").tolist()
        ([[1, 2], [4]], [[0, 1], [1]])
        """
        from fastbatch.dataset.truncating import truncate_columns

        schema = _schema(self)
        data = truncate_columns(schema, all_in_memory(self), max_length, keep)
        length_key = str(schema.length_key()).removeprefix("*")
        rows = schema.valid.all()
        return IndexedDataSet(data, self.data_type, self.shared, rows, length_key=length_key)

    def column(self, key: str) -> Any:
        """A column's valid rows, with paths followed: a `Ragged` view, an array or a list.

        >>> DataSet.open({"y": [5, 6, 7]}).select([2, 0]).column("y").tolist()
        [7, 5]
        """
        columns, rows = columns_of(self), ValidRows(self).all()
        stored = columns.stored_array(key)
        return stored.select(rows) if isinstance(stored, Ragged) else columns.read(key, rows)

    def collate(
        self,
        positions: Integers | Plan | None = None,
        *,
        keys: Iterable[str] | None = None,
        fill: Any = 0,
        masks: bool = False,
        index: str | None = None,
        packed: bool = False,
        length: Any = None,
        multiple_of: Any = 1,
        side: Literal["right", "left"] = "right",
        num_rows: int | None = None,
        dtype: Any = None,
    ) -> dict[str, Any]:
        """The valid rows at `positions`, or all, as a dict with an entry for each column.

        Numbers and arrays of one shape are stacked, and integers come as int64. Rows of any nesting
        are padded, and such a column `k` brings `k_lengths`. Text and other objects come as a list.
        `fill`, `dtype`, `length` and `multiple_of` are each one value or a dict by column.

        Args:
            positions: With `packed` it may be a `Plan`, which gives one line for each of its packs.
            keys: The columns to give; all by default. `*x` comes as `x`.
            fill: The value of the padding. One value leaves columns of bools to be False.
            masks: Adds `k_mask`, true on data, for each padded column `k`.
            index: The name of an added column of the rows' positions.
            packed: Lays the `length_key` column, and each other whose rows are as long, end to end
                as `(1, tokens)`, beside `Flat`'s `position_ids`, `segment_ids` and `cu_seqlens`.
            length: The width to pad or fill a pack to. A longer row is an error.
            multiple_of: Rounds each width up.
            side: Where the padding goes.
            num_rows: Adds empty rows up to this count: of length 0, at position -1.
            dtype: That of the arrays. A value that it cannot hold is an error.

        >>> batch = DataSet.open({"x": [[1, 2], [3]], "y": [0, 1]}).collate()
        >>> {key: array.tolist() for key, array in batch.items()}
        {'x': [[1, 2], [3, 0]], 'y': [0, 1], 'x_lengths': [2, 1]}
        """
        from fastbatch.dataset.collating import Collate, Options

        schema = _schema(self)
        options = Options(
            keys, fill, masks, index, packed, length, multiple_of, side, num_rows, dtype
        )
        collate = Collate(schema, options, in_packs=isinstance(positions, Plan))
        return collate(range(schema.valid.count) if positions is None else positions)

    def loader(
        self,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        cluster: bool = False,
        buckets: int | Integers | None = None,
        packed: bool = False,
        packs: int | None = None,
        buffer: int | None = None,
        oversize: Oversize = "error",
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "split",
        num_batches: int | None = None,
        num_workers: int = 0,
        planner_options: Mapping[str, Any] | None = None,
        **collate_options: Any,
    ) -> Loader[dict[str, Any]]:
        """A `Loader` of `collate`'s dicts, with `len`, epochs, ranks and `state_dict`.

        It plans with `group` unless an argument asks for another planner. `seed`, `rank`,
        `world_size`, `tail` and `num_batches` are as in `BatchSampler`; None is no shuffling.

        Args:
            batch_size: The most rows in a batch, or in a pack.
            max_tokens: The most slots in the `length_key` column's array, padding included. It
                plans with `cluster`, unless there are buckets or packs.
            cluster: Plans with `cluster`, which batches rows of like length.
            buckets: Plans with `bucket`, from these bounds or this many, and pads to the bounds.
            packed: Plans with `pack`. A batch is one pack of at most `max_tokens`.
            packs: Makes a step of this many packs, as `(packs, max_tokens)`, and fills the last
                with empty ones. It has only the token columns, `position_ids` and `segment_ids`.
            buffer: Plans this many rows at a time, with a `BufferedSampler`.
            oversize: For a row that no batch can hold: "error", "drop" or "alone". With `length`,
                "drop" leaves out the rows that are longer.
            num_workers: Threads that collate ahead.
            planner_options: More for the planner, such as `jitter` or `drop_last`.
            **collate_options: For `collate`.

        >>> ds = DataSet.open({"x": [[1, 2, 3], [4], [5]]})
        >>> [batch["x"].tolist() for batch in ds.loader(max_tokens=3)]
        [[[4], [5]], [[1, 2, 3]]]
        """
        from fastbatch.dataset.loading import Limits, make_loader

        ranks = {"rank": rank, "world_size": world_size, "tail": tail}
        return make_loader(
            _schema(self), Limits(batch_size, max_tokens, oversize), cluster=cluster,
            buckets=buckets, packed=packed, packs=packs, buffer=buffer, num_workers=num_workers,
            planner_options=planner_options, collate_options=collate_options,
            sampler_options={"seed": seed, "num_batches": num_batches, **ranks},
        )  # fmt: skip

    def divide(self, integer: int) -> tuple[DataSet, ...]:
        """That many sets, of `ceil(num_examples / integer)` valid rows each until they run out."""
        parts = as_int(integer, "the number of parts", 1, _MOST_PARTS)
        rows = valid_rows(self)
        size = -(-len(rows) // parts)
        return tuple(
            _derive(self, _read_rows(self, tuple(rows[part * size : (part + 1) * size])))
            for part in range(parts)
        )

    def get_empty(self) -> DataSet:
        """A set with the same columns and no rows: the start for `sum(sets, start)`."""
        if isinstance(self.data, Mapping):
            return _derive(self, dict(take_columns(self.data, (), Ragged)))
        return _derive(self, _as_data(self.data).get_empty())

    def __add__(self, other: DataSet) -> DataSet:
        """This set's columns with `other`'s rows after its own, and the valid rows of both.

        The result has this set's `shared`, so `other`'s paths must lead into the same.
        """
        if not isinstance(other, DataSet):
            return NotImplemented
        if isinstance(self.data, Mapping) != isinstance(other.data, Mapping):
            raise TypeError("cannot add a set of columns and a set of Data")
        if isinstance(self.data, Mapping):
            data, left, right = join_columns(self.data, other.data)
        else:
            data, left, right = self.data + other.data, self.data.get_size(), other.data.get_size()
        rows = shift_rows(valid_rows(self), left, 0) + shift_rows(valid_rows(other), right, left)
        return _derive(self, data, rows)

    def lengths(self, key: LengthKey = None) -> Int64Array:
        """Each valid row's length: by `key`, which is as `length_key`, or as `cluster` sees it.

        >>> DataSet({"x": [[1, 2], [], [3]]}, "train", valid_idxs=[2, 0]).lengths("x").tolist()
        [1, 2]
        """
        is_array = isinstance(self.valid_idxs, np.ndarray) and self.valid_idxs.dtype.kind == "i"
        return columns_of(self).lengths(
            ValidRows(self).all() if is_array else valid_rows(self), key
        )

    def pad(self, key: str, **options: Any) -> Any:
        """`fb.pad` of a column's valid rows. The paths of a `*k` column are followed.

        >>> DataSet({"*x": [[1], [0]]}, "train", {"x": [[7], [8, 9]]}).pad("*x").tolist()
        [[8, 9], [7, 0]]
        """
        return pad(columns_of(self).read(key, valid_rows(self)), **options)

    def unpad(self, key: str, **options: Any) -> Ragged:
        """`fb.unpad` of a padded column's valid rows. `lengths` or `mask` may name a column.

        >>> DataSet({"x": [[8, 9], [7, 0]], "n": [2, 1]}, "train").unpad("x", lengths="n").tolist()
        [[8, 9], [7]]
        """
        columns, rows = columns_of(self), valid_rows(self)
        for name in ("lengths", "mask"):
            if isinstance(options.get(name), str):
                options[name] = columns.read(options[name], rows)
        return unpad(columns.read(key, rows), **options)

    def windows(self, key: str, size: int, *, targets: Any = None, **options: Any) -> Windows:
        """`fb.Windows` over a column's valid rows, each of which is one series.

        `targets`, `valid`, `times` and `future` each name a column, or hold one series for each
        valid row. `static` and `labels` each name a column, or hold one entry for each valid row.
        Text in those two is coded by the whole column, so that the parts of a split agree.

        >>> ds = DataSet({"x": [[1, 2, 3], [4, 5]]}, "train")
        >>> ds.windows("x", 2).take([0, 1, 2]).tolist()
        [[1, 2], [2, 3], [4, 5]]
        """
        from fastbatch.series import Windows
        from fastbatch.series.categories import as_categories

        columns, rows = columns_of(self), valid_rows(self)
        options["targets"] = targets
        for name in ("targets", "valid", "times", "future"):
            given = options.get(name)
            if isinstance(given, str):
                options[name] = columns.read_series(given, rows)
            elif isinstance(given, np.ndarray) and given.ndim > 1 and len(given) == len(rows):
                options[name] = Ragged.from_rows(given)
        for name in ("static", "labels"):
            if isinstance(column := options.get(name), str):
                options[name] = columns.read(column, rows)
                if len(rows) and isinstance(options[name][0], str):
                    whole = columns.read(column, range(self.get_data_size()))
                    texts = sorted(text for text in set(whole) if isinstance(text, str))
                    options["categories"] = {name: texts} | as_categories(options.get("categories"))
        return Windows(columns.read_series(key, rows), size, **options)


class IndexedDataSet(DataSet):
    """A `DataSet` with `len`, `[]` and `iter` over its valid rows.

    `open`, `select`, `split`, `encode` and `truncate` give one. `DataSet` itself has none of the
    three, since NumPy would take it for a sequence, as in `np.random.choice([train, dev])`.

    >>> list(DataSet({"*x": [[1], [0]]}, "dev", {"x": ["no", "yes"]}).select([0]))
    [{'x': 'yes'}]
    """

    def __len__(self) -> int:
        return self.num_examples

    def __bool__(self) -> bool:
        return True

    @overload
    def __getitem__(self, position: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, position: slice) -> IndexedDataSet: ...
    def __getitem__(self, position: Any) -> dict[str, Any] | IndexedDataSet:
        """One row as a dict, in which `*x` comes as `x`. A slice gives a view."""
        if isinstance(position, slice):
            return self.select(position)
        if isinstance(position, str):
            raise TypeError(f"[] takes a row's position; for a column, call column({position!r})")
        columns, valid = columns_of(self), ValidRows(self)
        return columns.row(valid.idxs([as_position(position, valid.count, "row")])[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(columns_of(self).row, map(int, ValidRows(self).all()))


def _schema(ds: DataSet) -> Schema:
    from fastbatch.dataset.schema import Schema

    return Schema(columns_of(ds), ValidRows(ds), vars(ds).setdefault("_memo", {}), ds.valid_idxs)


def _view(ds: DataSet, rows: RowNumbers) -> IndexedDataSet:
    return _with_same_rows(ds, data_for_view(ds), ds.shared, rows)


def _with_same_rows(ds: DataSet, data: Any, shared: Any, valid: RowNumbers) -> IndexedDataSet:
    """A set whose rows have the numbers that they have in `ds`, so that any `length_key` holds."""
    other = IndexedDataSet(data, ds.data_type, shared, valid, length_key=columns_of(ds).length_key)
    other._default_key = ds._default_key
    return other


def _as_data(data: object) -> Data:
    if not isinstance(data, Data):
        raise TypeError(f"data must be a dict of columns or a Data, not {type(data).__name__}")
    return data


def _derive(ds: DataSet, data: Any, rows: Sequence[int] | None = None) -> DataSet:
    derived = DataSet(data, ds.data_type, ds.shared, rows)
    if isinstance(ds.length_key, str):
        derived.length_key = ds.length_key
    return derived


def _read_rows(ds: DataSet, idxs: tuple[Any, ...]) -> Any:
    data = ds.get_by_idxs(idxs)
    if idxs or data:
        return data
    # Rows that are read one by one show their columns only in a row.
    rows = valid_rows(ds)
    return take_columns(ds.get_by_idxs((rows[0],)), (), Ragged) if rows else ds.get_empty().data


def _read_any_batch(ds: DataSet, idxs: tuple[Any, ...]) -> DataSet:
    data = ds.get_by_idxs(idxs) if idxs else _read_rows(ds, idxs)
    add_followed(data, ds.shared)
    return _derive(ds, data)


_read_batch = batch_reader(DataSet, Ragged, _read_any_batch)
