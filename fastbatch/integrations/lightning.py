"""A loader for Lightning's `Trainer`, which keeps the trainer's counts and the sampler's in step.

A plain `DataLoader` cannot: Lightning reads its length once, before a saved position is loaded.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fastbatch.loading import Sampler
from fastbatch.loading.stream_batches import BatchStream

# Lightning draws a batch ahead from a loader with no length, before the position is known.
_LENGTH_OF_ENDLESS = 10**9


class LightningLoader:
    """What `data_loader(..., trainer=trainer)` returns.

    It is no `DataLoader`, so that Lightning neither shards nor rebuilds it.
    """

    batch_sampler = None  # Lightning reads this of anything that has a `sampler`

    def __init__(self, loader: Any, trainer: Any) -> None:
        if not hasattr(trainer, "fit_loop"):
            raise TypeError(f"trainer must be a Lightning Trainer, not {type(trainer).__name__}")
        sampler = loader.batch_sampler
        if not isinstance(sampler, Sampler) or isinstance(sampler, BatchStream):
            raise TypeError(
                "trainer= needs a sampler, which has ranks and epochs, and not a stream or a "
                "list of batches: use a BatchSampler, or a loader such as ds.loader(...)"
            )
        if not getattr(loader, "in_order", True):
            raise ValueError("trainer= needs in_order=True, or a resumed run would lose rows")
        self._loader, self._trainer = loader, trainer
        self._batches: Sampler = sampler
        self._steps_before_pass: int | None = None  # None while no training pass has begun

    def __repr__(self) -> str:
        return f"data_loader({self._batches!r}, trainer=...)"

    def __len__(self) -> int:
        self._assign_ranks()
        if self._batches.is_endless:
            return _LENGTH_OF_ENDLESS
        return self._batches.steps(self._batches.epoch if self._is_trained_on() else 0).epoch_length

    def __iter__(self) -> Iterator[Any]:
        # As a generator, this starts nothing until the first batch is asked for.
        self._assign_ranks()
        if self._is_trained_on() and self._trainer.training:
            progress = self._trainer.fit_loop.epoch_loop.batch_progress
            self._steps_before_pass = progress.total.processed
            if not self._batches.is_endless:
                # Not `remaining`, which is that of a pass left by a peek or by `lr_find`.
                to_come = self._batches.steps(self._batches.epoch)
                self._tell_length(progress.current.ready + len(to_come))
        elif self._is_trained_on():
            raise ValueError("validating on the training loader would move it; make a second one")
        else:
            self._batches.set_epoch(0)
            self._steps_before_pass = None
        yield from self._loader

    @property
    def sampler(self) -> LightningLoader:
        """Where Lightning sends `set_epoch`."""
        return self

    @property
    def worker_init_fn(self) -> Any:
        """The `DataLoader`'s, which `seed_everything(workers=True)` sets."""
        return self._loader.worker_init_fn

    @worker_init_fn.setter
    def worker_init_fn(self, function: Any) -> None:
        self._loader.worker_init_fn = function

    @property
    def _iterator(self) -> Any:
        """The `DataLoader`'s, through which Lightning ends persistent workers after a run."""
        return self._loader._iterator

    @_iterator.setter
    def _iterator(self, iterator: Any) -> None:
        self._loader._iterator = iterator

    def set_epoch(self, epoch: int) -> None:
        """Follows `trainer.current_epoch`: after some checkpoints, `epoch` is one too high."""
        if self._trainer.state.stage is None:
            raise RuntimeError(
                "this loader takes its epochs from the Trainer given to data_loader, which is not "
                "running; make a loader for each Trainer"
            )
        if not (self._is_trained_on() and self._trainer.training):
            return
        loop = self._trainer.fit_loop
        # Lightning loads no state at the start of an epoch, or after `estimated_stepping_batches`.
        unloaded, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
        if unloaded and (loop.restarting or self._batches.is_endless):
            self.load_state_dict(unloaded[0])
        if self._batches.is_endless:
            self._batches.load_state_dict(self.state_dict())
        elif not loop.restarting:
            self._batches.set_epoch(self._trainer.current_epoch)
            self._tell_length(len(self))
        elif not 0 < loop.epoch_loop.batch_progress.current.processed < loop.max_batches:
            # The checkpoint is from an epoch's edge. Lightning still needs that epoch's length to
            # close it, so it is told the next one's only with the first batch.
            self._batches.set_epoch(self._trainer.current_epoch)
        self._steps_before_pass = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that the model has trained on."""
        if self._steps_before_pass is None:
            return self._batches.state_dict()
        steps = self._trainer.fit_loop.epoch_loop.batch_progress.total.processed
        return self._batches.state_dict(steps - self._steps_before_pass)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Seeks to a checkpoint's position, with any ranks and workers."""
        self._assign_ranks()
        self._batches.load_state_dict(state)
        self._steps_before_pass = None
        if self._is_trained_on():
            self._tell_length(len(self))

    def _is_trained_on(self) -> bool:
        state, combined = self._trainer.state, self._trainer.fit_loop._combined_loader
        if state.fn != "fit" or state.stage is None or combined is None:
            return False
        if not any(loader is self for loader in combined.flattened):
            return False
        if len(combined.flattened) > 1:
            raise ValueError(
                "a loader made with trainer= must be the only one that is trained on; to combine "
                "several, leave trainer= out and give their samplers num_batches"
            )
        return True

    def _assign_ranks(self) -> None:
        if self._trainer.state.stage is not None:  # a device mesh exists only while it runs
            ranks = self._trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
            self._batches.assign_ranks(ranks["rank"], ranks["num_replicas"], "Lightning")

    def _tell_length(self, length: int) -> None:
        """Sets what Lightning derives from the length of the first epoch, for this epoch."""
        trainer, loop = self._trainer, self._trainer.fit_loop
        limit = trainer.limit_train_batches
        interval = getattr(trainer, "val_check_interval", None)  # absent if it is a time
        length = min(length, limit) if isinstance(limit, int) else max(1, int(length * limit))
        loop.max_batches = loop._combined_loader.limits[0] = length
        if loop._data_fetcher is not None:
            loop._data_fetcher.length = length
        if isinstance(interval, float) and getattr(trainer, "val_check_batch", None) is not None:
            trainer.val_check_batch = max(1, int(length * interval))
