"""`stream_from_map`: a data set's samples, fetched by threads and delivered in a fixed order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import LazyPermutation, as_seed_part, epoch_after
from fastbatch.loading.datasets import open_dataset
from fastbatch.loading.workers import MAX_BUFFER, as_worker_count, fetching


@dataclass(frozen=True)
class Sequential:
    """Streams the keys in ascending order."""


@dataclass(frozen=True)
class Shuffle:
    """Streams the ascending keys in the order of `LazyPermutation(n, seed, epoch)`."""

    seed: int
    epoch: int = 0

    def __post_init__(self) -> None:
        vars(self).update(seed=as_seed_part(self.seed, "seed"))
        vars(self).update(epoch=as_seed_part(self.epoch, "epoch"))


@dataclass(frozen=True)
class DatasetOptions:
    """How `stream_from_map` runs. `dataclasses.replace` gives a changed copy.

    Attributes:
        data_buffer_size: Samples fetched ahead for each worker, from 1 to 65,536.
        num_workers: Threads that fetch, up to 1,024. With 0, the consumer fetches.
        shuffle: `Sequential()` or a `Shuffle`.
    """

    data_buffer_size: int
    num_workers: int
    shuffle: Sequential | Shuffle

    def __post_init__(self) -> None:
        if not isinstance(self.shuffle, (Sequential, Shuffle)):
            given = "a class" if isinstance(self.shuffle, type) else type(self.shuffle).__name__
            raise TypeError(f"shuffle must be Sequential() or Shuffle(seed), not {given}")
        vars(self).update(
            data_buffer_size=as_int(self.data_buffer_size, "data_buffer_size", 1, MAX_BUFFER),
            num_workers=as_worker_count(self.num_workers),
        )


def dataset_opts(num_workers: int) -> DatasetOptions:
    """Options for streaming in ascending order, with a buffer size equal to the workers.

    >>> dataset_opts(4)
    DatasetOptions(data_buffer_size=4, num_workers=4, shuffle=Sequential())
    """
    num_workers = as_worker_count(num_workers)
    return DatasetOptions(max(num_workers, 1), num_workers, Sequential())


def stream_from_map(
    options: DatasetOptions, dataset: Any
) -> AbstractContextManager[tuple[Iterator[Any], Sequential | Shuffle]]:
    """A context manager that gives an iterator over all samples, and the next epoch's `shuffle`.

    `dataset` is a `MapDataset`. The order never depends on the workers or their timing, and they
    stay at most `num_workers * data_buffer_size` samples ahead. A worker's exception is raised at
    its place in the stream, with the key in a note. Leaving the block stops the workers.

    >>> with stream_from_map(dataset_opts(2), {"b": 2, "a": 1}) as (samples, next_shuffle):
    ...     list(samples), next_shuffle
    ([1, 2], Sequential())
    """
    if not isinstance(options, DatasetOptions):
        raise TypeError(
            f"options must be DatasetOptions, as from dataset_opts(2), not {type(options).__name__}"
        )
    return _stream(options, *open_dataset(dataset))


@contextmanager
def _stream(
    options: DatasetOptions, fetch: Any, keys: Sequence[Any]
) -> Iterator[tuple[Iterator[Any], Sequential | Shuffle]]:
    shuffle = next_shuffle = options.shuffle
    ordered: Iterable[Any] = keys
    if isinstance(shuffle, Shuffle):
        next_shuffle = Shuffle(shuffle.seed, epoch_after(shuffle.epoch))
        ordered = map(keys.__getitem__, LazyPermutation(len(keys), shuffle.seed, shuffle.epoch))
    with fetching(fetch, ordered, options.num_workers, options.data_buffer_size, "key") as samples:
        yield samples, next_shuffle
