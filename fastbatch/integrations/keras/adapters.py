"""`py_dataset` and `tf_dataset`."""

from __future__ import annotations

import copy
import functools
import threading
import warnings
from typing import Any

import numpy as np

from fastbatch._core import enter_worker
from fastbatch.arrays.arguments import as_position
from fastbatch.arrays.order import epoch_after
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.integrations.keras import callers
from fastbatch.integrations.keras.batches import Fetch, Form, Keys, keras, refuse_broadcast
from fastbatch.loading import BatchSampler, Loader, Sampler
from fastbatch.loading.order import Steps
from fastbatch.loading.sampler import Iteration
from fastbatch.series.windows import Windows
from fastbatch.tokens.blocks import Blocks

_MOST_STEPS = 2**63 - 1
# How many of the first epochs are planned to find the length. Changing it changes the batches.
_SURVEYED_EPOCHS = 8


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

    Keras starts at the loader's current epoch, and advances it by one for each epoch. A loader at
    epoch 0 starts at `fit`'s `initial_epoch`.

    Args:
        windows: A `Loader`. Or `Windows` or `Blocks`, for `windows.batches(batch_size, ...)`.
        batch_size, seed, epoch, drop_last: Only for `Windows` and `Blocks`.
        x, y, sample_weight: Where a batch is a dict, a key or a list of keys. Without `x`, the
            model gets a dict of the keys that `y` and `sample_weight` do not use.

    Where epochs differ in length, each gets as many batches as the longest of the first eight, and
    a later one that needs more repeats the order of one of those. Keras' `workers` would mix two
    epochs, so it is ignored. An endless loader's position counts the batches of the steps that
    Keras has begun, however far it has drawn ahead.

    >>> batches = py_dataset(Windows(np.arange(6), 3, targets=np.arange(6), lead=1), 2)
    >>> len(batches), [part.shape for part in batches[0]]
    (2, [(2, 3), (2, 1)])
    """
    loader = _as_loader(windows, batch_size, drop_last, seed, epoch)
    source = _LoaderSource(loader, Fetch(loader.fetch, loader.read_ahead, x, y, sample_weight))
    return _EndlessBatches(source) if source.length is None else _EpochBatches(source)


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

    Its length is known, and so is the size of each axis that does not vary. The first pass reads
    the loader's current epoch, and each later pass the next epoch. Peeking at one batch does not
    count as a pass.

    >>> batches = tf_dataset(Windows(np.arange(5), 3), 2)
    >>> len(batches), batches.element_spec.shape.as_list()
    (2, [None, 3])
    """
    import tensorflow as tf

    loader = _as_loader(windows, batch_size, drop_last, seed, epoch)
    source = _LoaderSource(loader, Fetch(loader.fetch, loader.read_ahead, x, y, sample_weight))
    (sample, shapes), count = source.form, source.length
    _refuse_second_sharding()
    if not isinstance(windows, Loader) and batch_size is not None and source.world_size == 1:
        rows = int(batch_size) if drop_last or len(windows) % int(batch_size) == 0 else None
        shapes = [(rows, *shape[1:]) for shape in shapes]
    dtypes = [tf.as_dtype(part.dtype) for part in keras.tree.flatten(sample)]
    steps = functools.lru_cache(2)(source.steps)

    def take(number: np.uint64, step: np.int64) -> Any:
        if threading.current_thread() is not threading.main_thread():
            enter_worker()
        return keras.tree.flatten(source.fetch(steps(int(number))[int(step)].tolist()))

    def fetch(number: Any, step: Any) -> Any:
        tensors = tf.nest.flatten(tf.numpy_function(take, [number, step], dtypes))
        return keras.tree.pack_sequence_as(sample, list(map(tf.ensure_shape, tensors, shapes)))

    def counted(number: Any, step: Any, batch: Any) -> Any:
        def count_it() -> None:
            tf.numpy_function(source.count, [number, step], [])

        # With epochs, later batches move nothing, and are spared the call into Python.
        tf.cond(step < (2 if count else _MOST_STEPS), count_it, lambda: None)
        return batch

    def one_pass(_: Any) -> Any:
        # Each batch carries its pass's number, so that passes may overlap.
        number = tf.numpy_function(lambda: np.uint64(source.begin(any_thread=True)), [], tf.uint64)
        batches = tf.data.Dataset.range(count or _MOST_STEPS).map(functools.partial(fetch, number))
        return batches.prefetch(2).enumerate().map(functools.partial(counted, number))

    passes = tf.data.Dataset.range(1).flat_map(one_pass)
    passes = passes.apply(
        tf.data.experimental.assert_cardinality(count or tf.data.INFINITE_CARDINALITY)
    )
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # nothing draws ahead of the count
    return passes.with_options(options)


def _data_shards() -> Any:
    """Keras' distribution, if it spans several processes."""
    distribution = keras.distribution.distribution()
    return distribution if getattr(distribution, "num_processes", 1) > 1 else None


def _refuse_second_sharding() -> None:
    if (shards := _data_shards()) and shards.auto_shard_dataset and shards.num_data_shards > 1:
        raise ValueError(
            "Keras would shard this process's batches again, and lose rows; use py_dataset, or "
            "give the distribution auto_shard_dataset=False"
        )


def _refuse_other_order(steps: Steps) -> None:
    """`predict` joins its outputs as they come, with nothing to say which row each belongs to."""
    last = -1
    for rows in steps:
        if (np.diff(rows, prepend=last) <= 0).any():
            raise ValueError(
                "predict would give its outputs in the loader's order, which is not that of the "
                "rows; give it a loader with a batch_size, and no seed or max_tokens"
            )
        last = rows[-1] if len(rows) else last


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
    sampler = BatchSampler(group_lazily, len(source), seed=seed, **options)
    sampler.set_epoch(epoch)
    if not len(sampler):
        why = f"; drop_last leaves nothing of a batch_size of {size}" if len(source) else ""
        raise ValueError(f"there are no batches in {source}{why}")
    return Loader(source.take, sampler)


class _LoaderSource:
    """What both adapters make of a loader: passes of one length, read by number in any order.

    A pass's number is its epoch. An endless loader has no epochs, so its batches are counted.
    """

    def __init__(self, loader: Loader[Any], fetch: Fetch) -> None:
        if not isinstance(sampler := loader.sampler, Sampler):
            raise TypeError(
                "Keras needs a loader with epochs, over a BatchSampler and not a "
                f"{type(sampler).__name__}"
            )
        if shards := _data_shards():
            sampler.assign_ranks(shards.data_shard_id, shards.num_data_shards, "Keras")
        sampler.check_ranks()
        self.fetch, self._sampler, self.world_size = fetch, sampler, sampler.world_size
        self._iteration: Iteration | None = None  # of an endless loader
        self._passes = 0
        self._is_building = False  # whether the latest pass only builds the model
        self._own = own = copy.copy(sampler)
        _, first = own.begin(is_exact=False)  # which also settles the ranks
        self._endless_steps = first if own.is_endless else None
        self.length: int | None = None
        if not own.is_endless:
            if first.taken and len(first):
                raise ValueError(
                    "Keras cannot resume in mid-epoch, and the loader has a loaded position; make "
                    f"a new loader, and call its set_epoch({own.epoch})"
                )
            sampler.set_epoch(epoch_after(own.epoch) if first.taken else own.epoch)
            self.length = own.num_batches or own.fix_length(lambda _: _SURVEYED_EPOCHS)
            if not self.length:
                raise ValueError(f"there are no batches in {loader}")
        self.form = Form.of(fetch, self.steps(self.next_epoch), self.length)

    @property
    def next_epoch(self) -> int:
        return self._sampler.epoch

    def begin(self, any_thread: bool) -> int:
        """The number of a pass that begins. One that only builds the model moves nothing."""
        self._is_building = is_building = callers.is_building(any_thread)
        if not is_building:
            self._follow_call(*callers.running_call(any_thread))
        if self.length is None:
            self._iteration, self._endless_steps = self._sampler.begin(is_exact=not is_building)
            self._passes += 1
            return self._passes
        return self.next_epoch

    def _follow_call(self, call: str | None, variables: dict[str, Any]) -> None:
        if call == "predict" and self._sampler.order.num_rows is not None:
            _refuse_other_order(self.steps(self.next_epoch))
        if call in ("fit", "evaluate"):
            refuse_broadcast(self.form, variables["self"])
        if call == "fit" and self.length is not None and self.next_epoch == 0:
            self._sampler.set_epoch(variables.get("epoch", 0))  # that of a resumed run

    def use_up(self, epoch: int) -> None:
        """Makes the next pass the epoch after this one, unless the loader has moved on since."""
        if epoch == self.next_epoch and not self._is_building:
            self._sampler.set_epoch(epoch_after(epoch))

    def steps(self, number: int) -> Steps:
        return self._own.steps(number) if self._endless_steps is None else self._endless_steps

    def count(self, number: int, step: int) -> None:
        """Hears that a batch was taken. An epoch is used up once that is more than a peek."""
        if self.length is not None:
            if step > 0 or self.length == 1:
                self.use_up(int(number))
        elif self._iteration and step == self._iteration.count:
            self.advance(number, 1)

    def advance(self, number: int, batches: int) -> None:
        """Moves an endless loader on, unless a later pass has begun or this one only builds."""
        if self._iteration and self._iteration.is_exact and number == self._passes:
            self._iteration.count += batches


class _Batches(keras.utils.PyDataset):  # type: ignore[misc]
    def __init__(self, source: _LoaderSource) -> None:
        super().__init__()
        self._source, self._number = source, source.next_epoch
        self._steps = source.steps(self._number)

    def __getitem__(self, batch: int) -> Any:
        if self.num_batches is not None:
            batch = as_position(batch, self.num_batches, "batch")
        if batch < 2 and callers.is_finding_shapes():
            return self._source.form.widened() if batch else self._source.form.sample
        return self._fetch(batch)

    @property
    def num_batches(self) -> int | None:
        return self._source.length

    # Keras' workers keep the batches that they drew ahead, and serve them in the next epoch.
    @property
    def workers(self) -> int:
        if self._source.world_size > 1:  # Keras reads this just after it has chosen its shard
            callers.stop_sharding(self)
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

    def _fetch(self, batch: int) -> Any:
        return self._source.fetch(self._steps[batch].tolist())

    def _begin(self, any_thread: bool) -> None:
        self._number = self._source.begin(any_thread)
        self._steps = self._source.steps(self._number)


class _EpochBatches(_Batches):
    def __len__(self) -> int:
        return self.num_batches or 0

    def __repr__(self) -> str:
        return f"py_dataset({len(self):,} batches, epoch {self._number})"

    def on_epoch_begin(self) -> None:
        # Not in on_epoch_end, which Keras also calls once before it trains.
        if not callers.is_in_mid_pass():
            self._begin(any_thread=False)
            self._source.use_up(self._number)


class _EndlessBatches(_Batches):
    """Keras draws ahead, so its steps are counted. Any other reader's batches are."""

    _keras_pass: int | None = None  # the number of the latest pass that Keras' loop began
    _awaits_first_batch = False  # of that pass

    def __len__(self) -> int:
        raise TypeError("an endless loader has no len()")

    def __repr__(self) -> str:
        return "py_dataset(endless)"

    def on_epoch_begin(self) -> None:
        if not callers.is_beginning_epoch():
            return
        if not callers.is_in_mid_pass():
            self._begin(any_thread=False)
            self._keras_pass, self._awaits_first_batch = self._number, True
        if self._number == self._keras_pass:
            callers.report_steps(functools.partial(self._source.advance, self._number))

    def _fetch(self, batch: int) -> Any:
        if batch == 0:
            if not self._awaits_first_batch:
                self._begin(any_thread=True)
            self._awaits_first_batch = False
        result = super()._fetch(batch)
        if self._number != self._keras_pass:
            self._source.count(self._number, batch)
        return result


def _decline(option: str, is_wanted: bool) -> None:
    if is_wanted:
        warnings.warn(
            f"py_dataset ignores {option}, with which Keras would mix the rows of two epochs; "
            "tf_dataset fetches ahead safely",
            stacklevel=3,
        )
