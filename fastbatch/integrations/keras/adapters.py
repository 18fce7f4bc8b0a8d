"""`py_dataset` and `tf_dataset`."""

from __future__ import annotations

import functools
import threading
import warnings
from typing import Any

import numpy as np

from fastbatch._core import enter_worker
from fastbatch.arrays.arguments import as_position
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.integrations.keras import callers
from fastbatch.integrations.keras.batches import Fetch, Form, Keys, keras
from fastbatch.integrations.keras.epochs import Epochs
from fastbatch.loading import BatchSampler, Loader, Sampler
from fastbatch.series.windows import Windows
from fastbatch.tokens.blocks import Blocks

_MOST_STEPS = 2**63 - 1


def py_dataset(
    windows: Loader[Any] | Windows | Blocks,
    batch_size: int | None = None,
    *,
    seed: int | None = None,
    epoch: int = 0,
    drop_last: bool = False,
    x: Keys = None,
    y: Keys = None,
    sample_weight: Keys = None,
) -> Any:
    """A `keras.utils.PyDataset` of a `Loader`'s batches, for any Keras backend.

    The first epoch that Keras begins is the loader's, and each later one the next. To resume with
    `fit(initial_epoch=n)`, call the loader's `set_epoch(n)` first.

    Args:
        windows: A `Loader`. Or `Windows` or `Blocks`, for `windows.batches(batch_size, ...)`.
        batch_size, seed, epoch, drop_last: Only for `Windows` and `Blocks`.
        x, y, sample_weight: Where a batch is a dict, a key or a list of keys. Without `x`, the
            model gets a dict of the keys that the other two leave.

    >>> batches = py_dataset(Windows(np.arange(5), 3, targets=np.arange(5)), 2)
    >>> len(batches), [part.shape for part in batches[0]]
    (2, [(2, 3), (2, 1)])
    """
    loader = _as_loader(windows, batch_size, drop_last, seed, epoch)
    return _Batches(_Source(loader, Fetch(loader.fetch, x, y, sample_weight)))


def tf_dataset(
    windows: Loader[Any] | Windows | Blocks,
    batch_size: int | None = None,
    *,
    seed: int | None = None,
    epoch: int = 0,
    drop_last: bool = False,
    x: Keys = None,
    y: Keys = None,
    sample_weight: Keys = None,
) -> Any:
    """A prefetching `tf.data.Dataset`, from the arguments of `py_dataset`. Needs TensorFlow.

    Its length is known, and so is the size of each axis that does not vary. The first pass that is
    read is the loader's epoch, and each later one the next.

    >>> batches = tf_dataset(Windows(np.arange(5), 3), 2)
    >>> len(batches), batches.element_spec.shape.as_list()
    (2, [None, 3])
    """
    import tensorflow as tf

    loader = _as_loader(windows, batch_size, drop_last, seed, epoch)
    source = _Source(loader, Fetch(loader.fetch, x, y, sample_weight))
    (sample, shapes), count = source.form, source.epochs.length
    if not isinstance(windows, Loader) and batch_size is not None:
        rows = int(batch_size) if drop_last or len(windows) % int(batch_size) == 0 else None
        shapes = [(rows, *shape[1:]) for shape in shapes]
    dtypes = [tf.as_dtype(part.dtype) for part in keras.tree.flatten(sample)]
    schedule = functools.lru_cache(2)(source.epochs.schedule)

    def take(epoch: np.uint64, step: np.int64) -> Any:
        if threading.current_thread() is not threading.main_thread():
            enter_worker()
        return keras.tree.flatten(source.fetch(schedule(int(epoch))[int(step)].tolist()))

    def fetch(epoch: Any, step: Any) -> Any:
        tensors = tf.nest.flatten(tf.numpy_function(take, [epoch, step], dtypes))
        return keras.tree.pack_sequence_as(sample, list(map(tf.ensure_shape, tensors, shapes)))

    def one_pass(_: Any) -> Any:
        # Each batch carries its pass's epoch, so that passes may overlap.
        epoch = tf.numpy_function(lambda: np.uint64(source.begin(any_thread=True)), [], tf.uint64)
        return tf.data.Dataset.range(count or _MOST_STEPS).map(lambda step: fetch(epoch, step))

    passes = tf.data.Dataset.range(1).flat_map(one_pass)
    length = tf.data.experimental.assert_cardinality(count or tf.data.INFINITE_CARDINALITY)
    return passes.apply(length).prefetch(2)


def _as_loader(source: Any, size: Any, drop_last: bool, seed: Any, epoch: int) -> Loader[Any]:
    if isinstance(source, Loader):
        if size is not None or drop_last or seed is not None or epoch:
            raise TypeError(
                "a Loader has its own batch_size, seed and drop_last, and set_epoch for epoch"
            )
        return source
    if not isinstance(source, (Windows, Blocks)):
        raise TypeError(
            f"windows must be Windows or Blocks, or a Loader, not {type(source).__name__}"
        )
    options: dict[str, Any] = {"batch_size": size, "drop_last": drop_last}
    sampler = BatchSampler(group_lazily, len(source), seed=seed, rank=0, world_size=1, **options)
    sampler.set_epoch(epoch)
    if not len(sampler):
        why = f"; drop_last leaves nothing of a batch_size of {size}" if len(source) else ""
        raise ValueError(f"there are no batches in {source}{why}")
    return Loader(source.take, sampler)


class _Source:
    """What both adapters make of a loader."""

    def __init__(self, loader: Loader[Any], fetch: Fetch) -> None:
        if not isinstance(loader.sampler, Sampler):
            raise TypeError(
                "Keras needs a loader with epochs, over a BatchSampler and not a "
                f"{type(loader.sampler).__name__}"
            )
        self.fetch, self.epochs = fetch, Epochs(loader.sampler)
        if self.epochs.first_batch is None:
            raise ValueError(f"there are no batches in {loader}")
        self.form = Form.of(fetch, self.epochs)
        self._has_warned = False

    def begin(self, any_thread: bool) -> int:
        """The epoch of a pass that begins."""
        if callers.is_building(any_thread):
            return self.epochs.next_epoch
        self._has_warned = self._has_warned or callers.warn_of_broadcast(self.form, any_thread)
        return self.epochs.begin()


class _Batches(keras.utils.PyDataset):  # type: ignore[misc]
    def __init__(self, source: _Source) -> None:
        super().__init__()
        self._source, self._epoch = source, source.epochs.next_epoch
        self._schedule = source.epochs.schedule(self._epoch)

    def __len__(self) -> int:
        if self.num_batches is None:
            raise TypeError("an endless loader has no len()")
        return self.num_batches

    def __getitem__(self, batch: int) -> Any:
        if self.num_batches is not None:
            batch = as_position(batch, self.num_batches, "batch")
        if batch < 2 and callers.is_finding_shapes():
            return self._source.form.widened() if batch else self._source.form.sample
        return self._source.fetch(self._schedule[batch].tolist())

    def __repr__(self) -> str:
        count = "endless" if self.num_batches is None else f"{self.num_batches:,}"
        return f"py_dataset({count} batches, epoch {self._epoch})"

    @property
    def num_batches(self) -> int | None:
        return self._source.epochs.length

    # Keras' workers keep the batches that they drew ahead, and serve them in the next epoch.
    @property
    def workers(self) -> int:
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        _decline("workers", count > 1)

    @property
    def use_multiprocessing(self) -> bool:
        return False

    @use_multiprocessing.setter
    def use_multiprocessing(self, wanted: bool) -> None:
        _decline("use_multiprocessing", wanted)

    def on_epoch_begin(self) -> None:
        # Not in on_epoch_end, which Keras also calls once before it trains.
        self._epoch = self._source.begin(any_thread=False)
        self._schedule = self._source.epochs.schedule(self._epoch)


def _decline(option: str, is_wanted: bool) -> None:
    if is_wanted:
        warnings.warn(
            f"py_dataset ignores {option}, with which Keras would mix the rows of two epochs; "
            "tf_dataset fetches ahead safely",
            stacklevel=3,
        )
