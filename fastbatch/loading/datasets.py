"""What can be streamed: anything with keys, and a way to get each key's sample."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from fastbatch.arrays.arguments import as_int, as_int64, as_position

T = TypeVar("T")


@runtime_checkable
class MapDataset(Protocol):
    """Samples that are fetched by key. A class needs the two methods, and need not inherit.

    A `Mapping`, a `Sequence`, an array, `Windows` or a `DataSet` can be streamed without them.
    """

    def get_item(self, key: Any) -> Any:
        """The sample of `key`. Several threads call this at once."""
        raise NotImplementedError(f"{type(self).__name__} must define get_item(key)")

    def keys(self) -> Iterable[Any]:
        """Every key, once, in any order. The keys must be comparable with `<`."""
        raise NotImplementedError(f"{type(self).__name__} must define keys()")


class CachedDataset(Generic[T]):
    """An iterable's samples, held in memory and keyed 0..n-1.

    >>> squares = CachedDataset(n * n for n in range(4))
    >>> squares.keys(), squares.get_item(3)
    (range(0, 4), 9)
    """

    def __init__(self, samples: Iterable[T]) -> None:
        try:
            iterator = iter(samples)
        except TypeError:
            raise TypeError(f"samples must be iterable, not {type(samples).__name__}") from None
        self._samples = list(iterator)

    def __repr__(self) -> str:
        return f"CachedDataset({len(self):,} samples)"

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, key: int) -> T:
        return self.get_item(key)

    def get_item(self, key: int) -> T:
        """The sample at position `key`, from the end if negative."""
        return self._samples[as_position(key, len(self._samples), "sample")]

    def keys(self) -> range:
        """`range(len(self))`."""
        return range(len(self._samples))


def open_dataset(dataset: Any) -> tuple[Callable[[Any], Any], Sequence[Any]]:
    """The function that fetches a key's sample, and the keys in ascending order."""
    if isinstance(dataset, type):
        raise TypeError(f"dataset must be an instance of {dataset.__name__}, not the class")
    if isinstance(dataset, MapDataset):
        return dataset.get_item, _ascending(dataset.keys())
    if hasattr(dataset, "get_one") and hasattr(dataset, "valid_idxs"):
        # A DataSet may list a row twice on purpose, so here a repeated key is no fault.
        return dataset.get_one, _rows_in_use(dataset)
    if hasattr(dataset, "get_one") and hasattr(dataset, "get_size"):
        return dataset.get_one, range(dataset.get_size())
    if isinstance(dataset, Mapping):
        return dataset.__getitem__, _ascending(dataset.keys())
    # What has keys() but is no Mapping, such as a data frame, is not indexed by row number.
    indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if indexable and not hasattr(dataset, "keys") and not isinstance(dataset, (str, bytes)):
        return dataset.__getitem__, range(len(dataset))
    raise TypeError(
        "dataset must have get_item(key) and keys(), or be a Mapping, a Sequence, Windows or a "
        f"DataSet, not {type(dataset).__name__}"
    )


def _rows_in_use(dataset: Any) -> Sequence[int]:
    """The first `num_examples` of a `DataSet`'s `valid_idxs`, in ascending order."""
    rows = as_int64(dataset.valid_idxs, "valid_idxs")
    count = as_int(getattr(dataset, "num_examples", len(rows)), "num_examples")
    if count > len(rows):
        raise ValueError(f"num_examples is {count}, but valid_idxs has only {len(rows)} rows")
    return np.sort(rows[:count]).data  # a memoryview, whose items are Python's integers


def _ascending(keys: Iterable[Any]) -> Sequence[Any]:
    if isinstance(keys, range):
        return keys if keys.step > 0 else keys[::-1]
    if not isinstance(keys, Iterable):
        raise TypeError(f"keys() must return an iterable, not {type(keys).__name__}")
    ordered = list(keys)
    try:
        ordered.sort()
        out_of_order = map(operator.not_, map(operator.lt, ordered, ordered[1:]))
        fault = next(itertools.compress(itertools.pairwise(ordered), out_of_order), None)
    except TypeError as error:
        raise TypeError(
            f"the dataset's keys must be comparable, to fix an order: {error}"
        ) from None
    if fault is None:
        return ordered
    if fault[0] == fault[1]:
        raise ValueError(f"the dataset has key {fault[0]!r} twice; keys() must give each key once")
    raise ValueError(f"the dataset's keys {fault[0]!r} and {fault[1]!r} have no order between them")
