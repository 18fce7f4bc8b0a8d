"""The methods of `DataSet` that the classic code has: batches as sets of Python objects."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from fastbatch._core import add_followed, take_column, take_columns
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Integers
from fastbatch.classic.contents import (
    clustered_contents,
    contents_of,
    is_in_memory,
    is_overridden,
    overridable,
    paragraph_lengths,
    refuse_mixed_labels,
)
from fastbatch.classic.data import Data
from fastbatch.classic.joining import join_columns, shift_rows
from fastbatch.classic.orders import batch_rows, plan_rows
from fastbatch.classic.valid_rows import ValidRows, valid_rows
from fastbatch.tables.schema import LengthKey, check_length_key

Derived = TypeVar("Derived", bound="ClassicDataSet[Any]")
Batch = tuple[tuple[Any, ...], Derived]

# Each part is a set of its own, even when empty; a count past this is a mistake.
_MOST_PARTS = 1 << 20


class ClassicDataSet(Generic[Derived]):
    """The base of `DataSet`, which documents it. Batches and other derived sets are `Derived`."""

    # These two are set where `DataSet` is defined.
    _derived_type: Callable[..., Any]
    _read_batch: Callable[..., Any]

    length_key: LengthKey = None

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
            check_length_key(length_key)
            self.length_key = length_key
        size = self.get_data_size()
        refuse_mixed_labels(data)
        self.valid_idxs = range(size) if valid_idxs is None else valid_idxs
        try:
            self.num_examples = len(self.valid_idxs)
        except TypeError:
            raise TypeError(
                f"valid_idxs must be a sequence of row numbers, not {type(valid_idxs).__name__}"
            ) from None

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
        refuse_mixed_labels(data)
        before, self.data = self.data, data
        try:
            self.valid_idxs = range(self.get_data_size())
        except BaseException:
            self.data = before
            raise
        self.num_examples = len(self.valid_idxs)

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
        key = self.length_key
        if callable(key):
            return key(idx)
        if isinstance(key, str):
            return int(contents_of(self).lengths((idx,), key)[0])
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
    ) -> Generator[Batch[Derived], None, None]:
        """Yields `(idxs, batch)`: a tuple of row numbers, and the `DataSet` of those rows.

        For each column `*k`, a batch also has a column `k` of what the paths lead to.

        Args:
            batch_size: The most rows in a batch. Leftover rows make a shorter batch. It may be None
                if `max_tokens` is given.
            num_batches: How many batches to yield; by default, one epoch. It may be less than an
                epoch, or span several.
            shuffle: Without `seed`, shuffles the rows once, with the same result and the same
                effect on Python's `random` state as `random.sample`. Every epoch uses that same
                order.
            cluster: With `shuffle`, puts rows of similar length together, and shuffles the batches
                in each epoch. Alone it does nothing.
            seed: With `shuffle`, gives each epoch a new order, starting at `epoch`. The order comes
                from `fb.group` or `fb.cluster`, and Python's `random` is not used.
            max_tokens: Clusters, even without `shuffle`, and limits each batch's number of rows
                times its longest row.

        >>> from fastbatch import DataSet
        >>> ds = DataSet({"x": ["aaa", "b", "cccc", "d"]}, "train", length_key="x")
        >>> [batch.data["x"] for _, batch in ds.get_batches(None, max_tokens=4)]
        [['b', 'd'], ['aaa'], ['cccc']]
        """
        refuse_mixed_labels(self.data)  # a column may have been added since
        contents, read_batch = partial(clustered_contents, self), self._read_batch
        for idxs in batch_rows(
            self, contents, batch_size, num_batches, shuffle, cluster, seed, epoch, max_tokens
        ):
            yield idxs, read_batch(self, idxs)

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
    ) -> Generator[tuple[Batch[Derived], ...], None, None]:
        """Yields a tuple of `num_batches_per_step` pairs `(idxs, batch)` for each step.

        A step is one large batch of `get_batches`, cut into parts of `batch_size` rows. A part with
        no rows is the pair of `()` and an empty data set.

        >>> from fastbatch import DataSet
        >>> step = next(DataSet({"x": "abcd"}, "train").get_multi_batches(3, 3))
        >>> [(idxs, batch.data["x"]) for idxs, batch in step]
        [((0, 1, 2), ['a', 'b', 'c']), ((3,), ['d']), ((), [])]
        """
        refuse_mixed_labels(self.data)
        size = as_int(batch_size, "batch_size", 1)
        parts = as_int(num_batches_per_step, "num_batches_per_step", 1, _MOST_PARTS)
        total = as_int(size * parts, "batch_size * num_batches_per_step")
        if num_steps is not None:
            as_int(num_steps, "num_steps")
        cuts = [slice(start, start + size) for start in range(0, total, size)]
        if is_in_memory(self) and not is_overridden(self, "get_batches"):
            # No code of the user's reads the step, so each part can be gathered by itself.
            contents, read_batch = partial(clustered_contents, self), self._read_batch
            steps = batch_rows(
                self, contents, total, num_steps, shuffle, cluster, seed, epoch, None
            )
            for idxs in steps:
                yield tuple([(idxs[cut], read_batch(self, idxs[cut])) for cut in cuts])
            return
        # A subclass's `get_batches` may have the classic signature.
        options: dict[str, Any] = {"shuffle": shuffle, "cluster": cluster}
        if seed is not None or epoch != 0:
            options.update(seed=seed, epoch=epoch)
        for idxs, step in self.get_batches(total, num_batches=num_steps, **options):
            rows = valid_rows(step)
            yield tuple([(idxs[cut], self._derive(step.get_by_idxs(rows[cut]))) for cut in cuts])

    def iter_plan(self, plan: Iterable[Any]) -> Generator[Batch[Derived], None, None]:
        """Yields `(idxs, batch)` for each batch of positions in `valid_idxs`.

        `plan` is a `Plan`, a sampler, or any other iterable of such batches.

        >>> from fastbatch import DataSet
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
            yield idxs, self._read_batch(self, idxs)

    def take(self, positions: Integers) -> Derived:
        """The batch of the valid rows at `positions`, as `get_batches` gives it.

        >>> from fastbatch import DataSet
        >>> DataSet({"x": "abcd"}, "train", valid_idxs=[1, 2, 3]).take([-1, 0]).data["x"]
        ['d', 'b']
        """
        batch: Derived = self._read_batch(self, ValidRows(self).idxs(positions))
        return batch

    def divide(self, integer: int) -> tuple[Derived, ...]:
        """Divides the valid rows into `integer` data sets.

        Each gets `ceil(num_examples / integer)` rows, until the rows run out.
        """
        parts = as_int(integer, "the number of parts", 1, _MOST_PARTS)
        rows = valid_rows(self)
        size = -(-len(rows) // parts)
        return tuple(
            self._derive(self._read_rows(tuple(rows[part * size : (part + 1) * size])))
            for part in range(parts)
        )

    def get_empty(self) -> Derived:
        """A set with the same columns and no rows: the start for `sum(sets, start)`."""
        if isinstance(self.data, Mapping):
            return self._derive(dict(take_columns(self.data, (), Ragged)))
        return self._derive(_as_data(self.data).get_empty())

    def __add__(self, other: ClassicDataSet[Any]) -> Derived:
        """This set's columns with `other`'s rows after its own, and the valid rows of both.

        The result has this set's `shared`, so `other`'s paths must lead into the same.
        """
        if not isinstance(other, ClassicDataSet):
            return NotImplemented
        if isinstance(self.data, Mapping) != isinstance(other.data, Mapping):
            raise TypeError("cannot add a set of columns and a set of Data")
        if isinstance(self.data, Mapping):
            data, left, right = join_columns(self.data, other.data)
        else:
            data, left, right = self.data + other.data, self.data.get_size(), other.data.get_size()
        rows = shift_rows(valid_rows(self), left, 0) + shift_rows(valid_rows(other), right, left)
        return self._derive(data, rows)

    def _derive(self, data: Any, rows: Sequence[int] | None = None) -> Derived:
        derived = self._derived_type(data, self.data_type, self.shared, rows)
        if isinstance(key := self.length_key, str):
            derived.length_key = key
        return derived  # type: ignore[no-any-return]

    def _read_rows(self, idxs: tuple[Any, ...]) -> Any:
        data = self.get_by_idxs(idxs)
        if idxs or data:
            return data
        # Rows that are read one by one show their columns only in a row.
        if rows := valid_rows(self):
            return take_columns(self.get_by_idxs((rows[0],)), (), Ragged)
        return self.get_empty().data


def read_any_batch(ds: ClassicDataSet[Derived], idxs: tuple[Any, ...]) -> Derived:
    """The batch of those rows, through every method that a user may have replaced."""
    data = ds.get_by_idxs(idxs) if idxs else ds._read_rows(idxs)
    add_followed(data, ds.shared)
    return ds._derive(data)


def _as_data(data: object) -> Data:
    if not isinstance(data, Data):
        raise TypeError(f"data must be a dict of columns or a Data, not {type(data).__name__}")
    return data
