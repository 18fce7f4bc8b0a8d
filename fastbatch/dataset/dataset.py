"""`DataSet`: columns of rows, views of them, and their batches as arrays."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from fastbatch._core import batch_reader
from fastbatch.arrays.arguments import as_flag, as_position
from fastbatch.arrays.padding import pad, unpad
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array, Integers, Oversize
from fastbatch.classic.contents import all_in_memory, chosen_key, contents_of, data_for_view
from fastbatch.classic.sets import ClassicDataSet, read_any_batch
from fastbatch.classic.valid_rows import ValidRows, valid_rows
from fastbatch.dataset.batch_format import Options
from fastbatch.dataset.chunking import Pieces, chunk_columns, joined_pieces
from fastbatch.dataset.describing import ColumnType, arrow_table, column_types, summary
from fastbatch.dataset.gathering import collate
from fastbatch.dataset.splitting import split_rows
from fastbatch.dataset.table import Aligned, TableCache, found_key, table_of, with_fresh_table
from fastbatch.dataset.truncating import truncate_columns
from fastbatch.tables.columns import RowNumbers, is_whole
from fastbatch.tables.schema import LengthKey, check_length_key

if TYPE_CHECKING:
    from fastbatch.arrays.plan.sharding import Tail
    from fastbatch.loading import Loader
    from fastbatch.loading.transforms import Transform
    from fastbatch.series import Windows
    from fastbatch.system.files import PathLike

# Methods that other libraries' sets have, and the way to do the same here.
_INSTEAD = {
    "map": "to change each batch, pass loader(transform=...); to tokenize, call prepare or encode",
    "filter": "call select with a mask of bools, as in ds.select(ds.lengths() > 0)",
    "shuffle": "pass loader(seed=0), or call ds.select(fb.permutation(len(ds), 0))",
}


class DataSet(ClassicDataSet["DataSet"]):
    """Columns of rows, and the batches of them.

    `DataSet.open` makes one of a table or a corpus, and `loader` gives its batches as arrays.

    All attributes are plain and writable. No value is copied or cached between calls, so `data`
    and `shared` may be edited in place. A subclass may override `_sort_key`, `get_by_idxs` or
    `get_data_size`. Batches and other derived sets are plain `DataSet`s.

    Attributes:
        data: A dict of columns (lists, arrays, `Ragged`s or other sequences), or a `Data`. A column
            named `*k` holds paths into `shared[k]`.
        data_type: A label, such as "train", that derived sets keep.
        shared: The data that the paths point into. A path is a list of indices, as for `index`.
        valid_idxs: The numbers of the rows in use; all by default. They may repeat or be negative.
        num_examples: `len(valid_idxs)`. Set it whenever you set `valid_idxs`.
        length_key: What to cluster by: the name of a column of sequences or of their lengths, or a
            function of the row number. Derived sets keep a name but not a function, since their
            rows have new numbers. An overridden `_sort_key` takes precedence.

    >>> ds = DataSet({"q": ["a", "b", "c"], "*x": [[1], [0], [1]]}, "dev", {"x": ["no", "yes"]})
    >>> [(idxs, batch.data["q"], batch.data["x"]) for idxs, batch in ds.get_batches(2)]
    [((0, 1), ['a', 'b'], ['yes', 'no']), ((2,), ['c'], ['yes'])]
    """

    _aligned: Aligned = None
    _pieces = Pieces()
    _table_cache: TableCache | None = None

    @staticmethod
    def open(
        source: Any,
        data_type: Any = None,
        *,
        columns: str | Iterable[str] | None = None,
        by: str | Iterable[str] | None = None,
        time: str | None = None,
        static: str | Iterable[str] = (),
        length_key: LengthKey = None,
        aligned: Collection[str] | None = None,
        check_tokenizers: bool = True,
        encoding: str | None = None,
        delimiter: str | None = None,
        quotes: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> IndexedDataSet:
        """Opens files, a table or a corpus as a data set whose rows are read by position.

        Numeric and list columns are not copied, and Python lists are converted once. Columns of
        unequal length are an error, and so is a column of mixed types. A null is an error when it
        is read.

        Args:
            source: A file of Parquet, Arrow, CSV, TSV, JSON or JSON Lines, or a folder, a glob or a
                URL of such files, which are read into memory; a `Corpus` or its path; a list of
                either, end to end; a pandas, Polars or Arrow table; a `datasets.Dataset`; a list
                of dicts; or a dict of columns.
            data_type: A label, such as "train".
            columns: The only columns to read, beside those of `by`, `time` and `static`.
            by: The column or columns of a long table's keys. The set has a row for each key, in
                sorted order, and the other columns become aligned lists.
            time: The column that orders those lists. Ties stay as they are stored.
            static: The columns that have one value for each key, and so do not become lists.
            length_key: The column that gives a row's length. By default it is `input_ids`, else
                `input_values`, else the only column of numeric sequences, not counting masks and
                labels.
            aligned: The columns that have an entry for each token of the `length_key` column, and
                so are truncated and packed with it. By default they are found from their names and
                lengths.
            check_tokenizers: False joins corpora even if their vocabularies differ.
            encoding: The codec of files without a byte-order mark, if it is not UTF-8. Excel on
                Windows often saves "cp1252".
            delimiter: The character between the cells of CSV and TSV; by default the header tells.
                With it, a file of plain text is read as a table too.
            quotes: False if quotation marks are ordinary text in CSV and TSV.
            storage_options: What fsspec needs to read URLs, such as credentials. It is not kept.

        >>> ds = DataSet.open([{"x": [1, 2], "y": 0}, {"x": [3], "y": 1}])
        >>> len(ds), ds.length_key, ds[1]["x"].tolist()
        (2, 'x', [3])
        >>> log = {"user": ["b", "a", "b"], "item": [7, 8, 9], "day": [2, 1, 1]}
        >>> DataSet.open(log, by="user", time="day").column("item").tolist()
        [[8], [9, 7]]
        """
        from fastbatch.dataset.opening import read_columns
        from fastbatch.files.records import FileOptions
        from fastbatch.tables.reading import open_table

        check_length_key(length_key)
        check_tokenizers = as_flag(check_tokenizers, "check_tokenizers")
        file_options = FileOptions(encoding, delimiter, quotes, storage_options)
        read = partial(
            open_table, source, check_tokenizers=check_tokenizers, file_options=file_options
        )
        opened = read_columns(read, columns, by, time, static, length_key)
        table = {name: column.for_batches() for name, column in opened.columns.items()}
        for name in table:
            if isinstance(name, str) and name.startswith("*"):
                raise ValueError(
                    f"column {name!r} is named like a column of paths; rename it, or use "
                    "DataSet(data, data_type, shared)"
                )
        data = {name: column.plain for name, column in table.items()}
        ds = IndexedDataSet(data, data_type, length_key=opened.length_key)
        ds._aligned = opened.aligned if aligned is None else _as_names(aligned)
        ds._pieces, ds._chooses_key = opened.pieces, True
        table_of(ds, table)
        return ds

    def __repr__(self) -> str:
        content = f"{len(self.data)} columns" if isinstance(self.data, Mapping) else self.data
        return f"{type(self).__name__}({self.data_type!r}, {self.num_examples:,} rows, {content})"

    def select(self, positions: Any) -> IndexedDataSet:
        """A view of the valid rows at `positions`: integers, a range, a slice or a mask of bools.

        It shares `data` and `shared` with this set, and has its own `valid_idxs`.

        >>> ds = DataSet.open({"x": [[1, 2], [], [3]]})
        >>> ds.select(ds.lengths() > 0).valid_idxs.tolist()
        [0, 2]
        """
        return _view(self, ValidRows(self).chosen(positions))

    def split(
        self,
        *fractions: float,
        seed: int | None = None,
        by: str | list[str] | None = None,
        stratify: str | list[str] | None = None,
    ) -> tuple[IndexedDataSet, ...]:
        """Views that share no row, one for each of `fractions`, which sum to 1.

        Without a seed, each part is a run of consecutive rows. With a seed, its rows are drawn at
        random, and keep their order. A row that `valid_idxs` repeats goes to one part with all its
        repeats. With a seed, a corpus's rows stay in their parts when it is appended to. The pieces
        that `chunk` made of one row go to one part.

        Args:
            by: Columns of numbers, text or ids. Rows with one key go to one part, which depends
                only on the key and the seed (None counts as 0). The fractions are then those of
                the keys, on average.
            stratify: Columns of class labels. Each class is divided by the fractions.

        >>> [len(part) for part in DataSet.open({"y": range(10)}).split(0.8, 0.2, seed=0)]
        [8, 2]
        """
        valid, size = ValidRows(self).all(), self.get_data_size()
        parts = split_rows(
            contents_of(self), valid, size, fractions, seed, by, stratify, self._pieces.differing
        )
        return tuple(_view(self, rows) for rows in parts)

    def encode(
        self, key: str, vocabulary: Mapping[str, int], *, unknown: int | None = None
    ) -> IndexedDataSet:
        """A set in which the strings of column `key`, at any depth, are ids from `vocabulary`.

        For a column of paths, it is `shared` that is encoded, each value once. A string that is not
        in the vocabulary becomes `unknown`, or raises `KeyError` if `unknown` is not given. In
        nested lists, the innermost lists become tuples. A `Data` is read into memory.

        The whole column is encoded, even for a view. Unknown strings outside the view become -1.

        >>> ds = DataSet.open({"words": [["to", "be"], ["or"]]})
        >>> ds.encode("words", {"to": 2, "be": 3}, unknown=1).pad("words").tolist()
        [[2, 3], [1, 0]]
        """
        from fastbatch.dataset.encoding import encode_column

        rows = ValidRows(self).all()
        data, shared = encode_column(all_in_memory(self), rows, key, vocabulary, unknown)
        ds = _with_same_rows(self, data, shared, rows)
        ds._chooses_key = "*x" not in data
        return ds

    def truncate(
        self,
        max_length: int | Mapping[str, int],
        keep: Literal["start", "end"] = "start",
        *,
        keep_last: int | None = None,
    ) -> IndexedDataSet:
        """A set in which each row has only its first, or last, `max_length` tokens.

        It cuts the `length_key` column and those aligned with it, such as a mask or the words.
        Nothing is copied, except that a `Data` is read into memory.

        Args:
            max_length: The most tokens in a row. A dict gives a limit for each column that it
                names, which also applies to the columns aligned with that one.
            keep: Which end of a long row stays.
            keep_last: How many final tokens a cut row keeps, within `max_length`. By default they
                are the closing markers, such as `[SEP]`, that `prepare` recorded for the column.

        No markers are recorded for chats, chunks, copied rows, or a field to which `eos` added a
        token. With `keep_last`, `max_length` must be under 2**24, and a row may lose fewer than
        2**32 tokens.

        >>> ds = DataSet.open({"x": [[1, 2, 3], [4]], "mask": [[0, 1, 1], [1]]})
        >>> ds.truncate(2).column("x").tolist(), ds.truncate(2).column("mask").tolist()
        ([[1, 2], [4]], [[0, 1], [1]])
        >>> ds.truncate({"x": 2}, keep_last=1).column("x").tolist()
        [[1, 3], [4]]
        """
        data, key, aligned = with_fresh_table(
            self, truncate_columns, self, max_length, keep, keep_last
        )
        ds = _with_same_rows(self, data, self.shared, ValidRows(self).all())
        ds._length_key, ds._aligned = key or ds._length_key, aligned
        return ds

    def chunk(self, size: int, *, overlap: int = 0) -> IndexedDataSet:
        """A view with one row for each piece of at most `size` tokens, so that no token is lost.

        It cuts the `length_key` column and those aligned with it, and repeats the others. It adds
        `origin`, the position of the piece's row in this set, and `start`, where the piece begins
        in that row. A piece begins with the last `overlap` tokens of the one before it.

        >>> ds = DataSet.open({"x": [[1, 2, 3, 4], [5]], "y": [7, 8]}).chunk(3, overlap=1)
        >>> [ds.column(key).tolist() for key in ("x", "y", "origin", "start")]
        [[[1, 2, 3], [3, 4], [5]], [7, 7, 8], [0, 0, 1], [0, 2, 0]]
        """
        data, key, aligned, pieces = with_fresh_table(self, chunk_columns, self, size, overlap)
        ds = IndexedDataSet(data, self.data_type, self.shared, length_key=key)
        ds._aligned, ds._pieces = aligned, pieces
        return ds

    def column(self, key: str) -> Any:
        """A column's valid rows, with paths followed: a `Ragged` view, an array or a list.

        >>> DataSet.open({"y": [5, 6, 7]}).select([2, 0]).column("y").tolist()
        [7, 5]
        """
        contents, rows = contents_of(self), ValidRows(self).all()
        stored = contents.stored_array(key)
        if not isinstance(stored, Ragged):
            return contents.read(key, rows)
        return stored if is_whole(rows, stored) else stored.select(rows)

    def to_arrow(self) -> Any:
        """The valid rows as a `pyarrow.Table`, with paths followed and nulls kept.

        >>> DataSet.open({"x": [[1, 2], [3]], "y": ["a", "b"]}).select([1]).to_arrow().to_pylist()
        [{'x': [3], 'y': 'b'}]
        """
        return arrow_table(self)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the valid rows as a corpus, of which `DataSet.open` gives the same batches.

        It stores all columns, the `length_key`, what is aligned, and the tokenizer's record. A null
        or a column that cannot be stored is an error, before anything is written. With `overwrite`,
        a corpus at `path` stays whole until the new one is, so it may be this set's own source.

        Lists and dicts of other things than numbers are stored as JSON. Bytes, durations and
        bfloat16 cannot be stored. A time keeps its offset from UTC, but not the name of its zone.
        After saving over a set's own source, open it again for any workers.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     DataSet.open({"x": [[1, 2], [3]], "y": ["a", "b"]}).select([1, 0]).save(folder)
        ...     DataSet.open(folder).column("y")
        ['b', 'a']
        """
        from fastbatch.dataset.saving import save_table

        with_fresh_table(self, save_table, path, overwrite, self._pieces.differing)

    def collate(
        self,
        positions: Integers | Plan | None = None,
        *,
        keys: Iterable[str] | None = None,
        fill: Any = 0,
        masks: bool = False,
        index: str | None = None,
        packed: bool | Sequence[str] = False,
        length: Any = None,
        multiple_of: Any = 1,
        side: Literal["right", "left"] = "right",
        num_rows: int | None = None,
        dtype: Any = None,
        causal_labels: bool = False,
        row_multiple: int | None = None,
    ) -> dict[str, Any]:
        """The valid rows at `positions`, or all, as a dict with an entry for each column.

        Numbers and arrays of one shape are stacked, and integers come as int64. Sequences, however
        deeply nested, are padded, and each padded column `k` adds `k_lengths`. Text and other
        objects come as a list. `fill`, `dtype`, `length` and `multiple_of` are each one value or a
        dict by column.

        Args:
            positions: With `packed` it may be a `Plan`; the arrays then have one row for each pack.
            keys: The columns to give; all by default. `*x` comes as `x`.
            fill: The value of the padding. If it is a single value, bools and a tokenizer's masks
                are still padded with 0, and lists of `labels` with -100.
            masks: Adds `k_mask`, true on data, for each padded column `k`.
            index: The name of an added column of the rows' positions.
            packed: Lays the `length_key` column and those aligned with it end to end, as
                `(1, tokens)`, beside `Flat`'s `position_ids`, `segment_ids` and `cu_seqlens`. A
                pack has no `attention_mask`, which would let its rows attend to each other. A list
                packs each column `k` that it names, with `k_position_ids`, `k_segment_ids` and
                `k_cu_seqlens`.
            length: The width to pad or fill a pack to. A longer row is an error.
            multiple_of: Rounds each width up.
            side: Where the padding goes.
            num_rows: Adds empty rows until there are this many. They have length 0 and position -1.
            dtype: The dtype of the arrays. A value that it cannot hold is an error.
            causal_labels: Adds `labels` for a causal model: the ids, or the stored `labels`, with
                -100 on each row's first token, on padding, and where a loss mask or an attention
                mask is false. Each `NAME_input_ids` gets `NAME_labels`.
            row_multiple: Fills each row of a pack up to a multiple, and adds `cu_seqlens_padded`,
                as in `PaddedFlat`.

        >>> batch = DataSet.open({"x": [[1, 2], [3]], "y": [0, 1]}).collate()
        >>> {key: array.tolist() for key, array in batch.items()}
        {'x': [[1, 2], [3, 0]], 'y': [0, 1], 'x_lengths': [2, 1]}
        """
        options = Options(
            keys, fill, masks, index, packed, length, multiple_of, side, num_rows, dtype,
            causal_labels, row_multiple,
        )  # fmt: skip
        return with_fresh_table(self, collate, positions, options)

    def loader(
        self,
        batch_size: int | None = None,
        *,
        max_tokens: float | Mapping[str, float] | None = None,
        cluster: bool = False,
        buckets: int | Integers | None = None,
        packed: bool | Sequence[str] = False,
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
        together: str | None = None,
        within: str | None = None,
        distinct: str | Sequence[str] | None = None,
        shuffle: bool | None = None,
        drop_last: bool = False,
        transform: Transform | None = None,
        **collate_options: Any,
    ) -> Loader[dict[str, Any]]:
        """A `Loader` of `collate`'s dicts, with `len`, epochs, ranks and `state_dict`.

        It plans with `group` unless an argument asks for another planner. `seed`, `rank`,
        `world_size`, `tail` and `num_batches` are as in `BatchSampler`; `seed=None` means no
        shuffling.

        Args:
            batch_size: The most rows in a batch, or in a pack.
            max_tokens: The most slots in the `length_key` column's array, padding included. It
                plans with `cluster`, unless there are buckets or packs. A dict sets a limit for
                each column that it names. For a column with one number per row, such as seconds, it
                may be a float.
            cluster: Plans with `cluster`, which batches rows of similar length.
            buckets: Plans with `bucket`, from these bounds or this many, and pads to the bounds.
            packed: Plans with `pack`. A batch is one pack of at most `max_tokens` tokens. Without
                `max_tokens`, it is `batch_size` rows end to end. If `max_tokens` is a dict, the
                columns that it names are packed. `packed` may also list the columns, as in
                `collate`.
            packs: Puts this many packs in each batch, with shape `(packs, max_tokens)`. The last
                batch is filled with empty packs. A batch has only the token columns, `position_ids`
                and `segment_ids`.
            buffer: Plans this many rows at a time, with a `BufferedSampler`.
            oversize: For a row that no batch can hold: "error", "drop" or "alone". With `length`,
                "drop" leaves out the rows that are longer.
            num_workers: Threads that collate ahead.
            planner_options: More keyword arguments for the planner, such as `jitter`.
            together: A column of numbers, text or ids. Rows with the same value in it go into the
                same batch.
            within: A column, as for `together`. All rows of a batch have the same value in it.
            distinct: A column, as for `together`, or a list of columns. No two rows of a batch
                share a value.
            shuffle: True shuffles, by `seed` or else by 0, and False does not. By default a loader
                shuffles if it has a `seed`.
            drop_last: Gives only full batches, on every rank. It cannot be combined with
                `max_tokens`, `cluster` or `buckets`.
            transform: `transform(batch, rng)` returns the batch to use. `rng` is a NumPy
                `Generator` that depends only on the seed, the epoch, the step and the rank.
            **collate_options: Passed to `collate`.

        Floats under a budget are rounded up to a multiple of 2**-24, so three rows of 0.1 do not
        fit in 0.3. A dict or a float as the budget cannot go with `buckets`, and reads all lengths
        even with `buffer`. With `drop_last`, a `buffer` must be a multiple of `batch_size`, and the
        groups of `together` must have one size that divides it.

        With only `batch_size`, a loader reads no lengths where that is costly, as from a `Data`. It
        then needs `cluster=True` to load a state that was planned by length.

        >>> ds = DataSet.open({"x": [[1, 2, 3], [4], [5]]})
        >>> [batch["x"].tolist() for batch in ds.loader(max_tokens=3)]
        [[[4], [5]], [[1, 2, 3]]]
        """
        from fastbatch.dataset.loading import PlanOptions, dataset_loader

        planning = PlanOptions(
            batch_size, max_tokens, cluster, buckets, packed, packs, buffer, oversize, seed, tail,
            planner_options, together, within, distinct,
        )  # fmt: skip
        options: dict[str, Any] = {"rank": rank, "world_size": world_size}
        options |= {"num_batches": num_batches, "num_workers": num_workers}
        options |= {"shuffle": shuffle, "drop_last": drop_last, "transform": transform}
        return with_fresh_table(self, dataset_loader, planning, collate_options, options)

    # These two copy rows, and a `split` of the copy must still keep a row's pieces together.
    def take(self, positions: Integers) -> DataSet:
        return _keeping_pieces(super().take(positions), self)

    def divide(self, integer: int) -> tuple[DataSet, ...]:
        return tuple(_keeping_pieces(part, self) for part in super().divide(integer))

    def __add__(self, other: ClassicDataSet[Any]) -> DataSet:
        """This set's columns with `other`'s rows after its own, and the valid rows of both.

        The result has this set's `shared`, so `other`'s paths must lead into the same. Pieces
        that `chunk` made of different sets are refused if they share an `origin`.
        """
        joined = super().__add__(other)
        if joined is NotImplemented:
            return NotImplemented
        joined._pieces = joined_pieces(self, other, joined)
        if not isinstance(self, IndexedDataSet):
            return joined
        ds = IndexedDataSet(joined.data, self.data_type, self.shared, joined.valid_idxs)
        ds._length_key = self._length_key if isinstance(self._length_key, str) else None
        ds._aligned, ds._chooses_key = self._aligned, self._chooses_key
        ds._pieces = joined._pieces
        return ds

    def lengths(self, key: LengthKey = None) -> Int64Array:
        """The length of each valid row.

        `key` takes the same values as `length_key`. By default, these are the lengths that
        clustering uses.

        >>> DataSet({"x": [[1, 2], [], [3]]}, "train", valid_idxs=[2, 0]).lengths("x").tolist()
        [1, 2]
        """
        contents, rows = contents_of(self), ValidRows(self).all()
        if key is None and contents.length_key is None:
            return table_of(self).lengths("measuring rows")
        return contents.lengths(rows, key)

    def pad(self, key: str, **options: Any) -> Any:
        """`fb.pad` of a column's valid rows. The paths of a `*k` column are followed.

        >>> DataSet({"*x": [[1], [0]]}, "train", {"x": [[7], [8, 9]]}).pad("*x").tolist()
        [[8, 9], [7, 0]]
        """
        return pad(contents_of(self).read(key, valid_rows(self)), **options)

    def unpad(self, key: str, **options: Any) -> Ragged:
        """`fb.unpad` of a padded column's valid rows. `lengths` or `mask` may name a column.

        >>> DataSet({"x": [[8, 9], [7, 0]], "n": [2, 1]}, "train").unpad("x", lengths="n").tolist()
        [[8, 9], [7]]
        """
        contents, rows = contents_of(self), valid_rows(self)
        for name in ("lengths", "mask"):
            if isinstance(options.get(name), str):
                options[name] = contents.read(options[name], rows)
        return unpad(contents.read(key, rows), **options)

    def windows(self, key: str, size: int, *, targets: Any = None, **options: Any) -> Windows:
        """`fb.Windows` over a column's valid rows, each of which is one series.

        `targets`, `valid`, `times` and `future` each name a column, or hold one series for each
        valid row. `static` and `labels` each name a column, or hold one entry for each valid row.
        The codes for text in those two come from the whole column, so all parts of a split use the
        same codes.

        >>> ds = DataSet({"x": [[1, 2, 3], [4, 5]]}, "train")
        >>> ds.windows("x", 2).take([0, 1, 2]).tolist()
        [[1, 2], [2, 3], [4, 5]]
        """
        from fastbatch.series import Windows
        from fastbatch.series.arguments import as_categories

        contents, rows = contents_of(self), valid_rows(self)
        options["targets"] = targets
        for name in ("targets", "valid", "times", "future"):
            given = options.get(name)
            if isinstance(given, str):
                options[name] = contents.read_series(given, rows)
            elif isinstance(given, np.ndarray) and given.ndim > 1 and len(given) == len(rows):
                options[name] = Ragged.from_rows(given)
        for name in ("static", "labels"):
            if isinstance(column := options.get(name), str):
                options[name] = contents.read(column, rows)
                if len(rows) and isinstance(options[name][0], str):
                    whole = contents.read(column, range(self.get_data_size()))
                    texts = sorted(text for text in set(whole) if isinstance(text, str))
                    options["categories"] = {name: texts} | as_categories(options.get("categories"))
        return Windows(contents.read_series(key, rows), size, **options)


class IndexedDataSet(DataSet):
    """A `DataSet` with `len`, `[]` and `iter` over its valid rows.

    `open`, `select`, `split`, `encode`, `truncate`, `chunk` and `+` on an `IndexedDataSet` all
    return one. A plain `DataSet` has no `len`, `[]` or `iter`, because NumPy would then treat it as
    a sequence, as in `np.random.choice([train, dev])`.

    >>> list(DataSet({"*x": [[1], [0]]}, "dev", {"x": ["no", "yes"]}).select([0]))
    [{'x': 'yes'}]
    """

    _length_key: LengthKey = None  # the user's choice
    _chooses_key = False  # whether the schema stands in where the user has made none

    @property
    def length_key(self) -> LengthKey:
        """What gives a row's length, or None if that was not named and cannot be inferred."""
        if self._length_key is None and self._chooses_key:
            return found_key(self)
        return self._length_key

    @length_key.setter
    def length_key(self, key: LengthKey) -> None:
        self._length_key = key

    @property
    def columns(self) -> dict[str, ColumnType]:
        """For each column, its `kind` ("numbers", "text" or "objects"), `dtype` and `shape`.

        The shape is that of one row, with None for an axis whose length varies.

        >>> DataSet.open({"x": [[1, 2], [3]]}).columns
        {'x': ColumnType(kind='numbers', dtype=dtype('int64'), shape=(None,))}
        """
        return column_types(table_of(self))

    def __repr__(self) -> str:
        try:
            content = summary(table_of(self))
        except Exception:  # a set with a bad column must still print, as in a debugger
            return super().__repr__()
        label = "" if self.data_type is None else f"{self.data_type!r}, "
        return f"{type(self).__name__}({label}{self.num_examples:,} rows; {content})"

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name):
            if name in _INSTEAD:
                raise AttributeError(f"a DataSet has no {name}; {_INSTEAD[name]}")
            return object.__getattribute__(self, name)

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
        contents, valid = contents_of(self), ValidRows(self)
        return contents.row(valid.idxs([as_position(position, valid.count, "row")])[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(contents_of(self).row, map(int, ValidRows(self).all()))


DataSet._derived_type = DataSet
DataSet._read_batch = staticmethod(batch_reader(DataSet, Ragged, read_any_batch))


def _view(ds: DataSet, rows: RowNumbers) -> IndexedDataSet:
    view = _with_same_rows(ds, data_for_view(ds), ds.shared, rows)
    view._table_cache = ds._table_cache
    return view


def _with_same_rows(ds: DataSet, data: Any, shared: Any, valid: RowNumbers) -> IndexedDataSet:
    """A set whose rows have the numbers that they have in `ds`, so that any `length_key` holds."""
    other = IndexedDataSet(data, ds.data_type, shared, valid, length_key=chosen_key(ds))
    other._aligned, other._chooses_key = ds._aligned, getattr(ds, "_chooses_key", False)
    other._pieces = ds._pieces
    return other


def _keeping_pieces(copy: DataSet, ds: DataSet) -> DataSet:
    if ds._pieces.differing:
        copy._pieces = ds._pieces
    return copy


def _as_names(aligned: Any) -> tuple[str, ...]:
    is_list = isinstance(aligned, Collection) and not isinstance(aligned, Mapping)
    if not (is_list and all(isinstance(name, str) for name in aligned)):
        raise TypeError(f"aligned must be a list of column names, not {aligned!r:.60}")
    return (aligned,) if isinstance(aligned, str) else tuple(aligned)
