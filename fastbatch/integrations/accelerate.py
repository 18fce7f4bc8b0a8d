"""Prepares a loader for accelerate, leaving shards and epochs to its sampler."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from fastbatch.loading import Sampler
from fastbatch.loading.ranks import Share
from fastbatch.system.extras import require


class _SamplersEpoch(int):
    """An epoch that was read from the sampler, and so need not be told to it."""


def prepare_loader(loader: Any, accelerator: Any) -> Any:
    """`loader` as `accelerator.prepare` would return it, but with all its batches."""
    if not isinstance(accelerator, require("accelerate", "transformers").Accelerator):
        raise TypeError(f"accelerator must be an Accelerator, not {type(accelerator).__name__}")
    if isinstance(loader.batch_sampler, Sampler):
        # Trainer assigns ranks itself, since it also knows of a model that is split without a mesh.
        loader.batch_sampler.assign_ranks(*data_ranks(accelerator), "accelerate", replace=False)
    return accelerator.prepare(_prepared_loader_type()(loader, accelerator))


def data_ranks(accelerator: Any) -> Share:
    """Neighbours that share a batch, by tensor or context parallelism, count as one rank."""
    mesh = accelerator._prepare_device_mesh()
    names = () if mesh is None else mesh.mesh_dim_names
    sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if name in names)
    return Share(accelerator.process_index // sharing, accelerator.num_processes // sharing)


@functools.cache
def _prepared_loader_type() -> Any:
    base = require("accelerate.data_loader", "transformers").DataLoaderShard

    class PreparedLoader(base):  # type: ignore[misc, valid-type]
        _is_accelerate_prepared = True

        def __init__(self, loader: Any, accelerator: Any) -> None:
            # The base class would start a stateful loader at once, before its epoch is set or its
            # state loaded, so it gets the real loader only afterwards. `_drop_last` tells
            # `gather_for_metrics` that there are no filler rows to cut off.
            super().__init__(
                loader.dataset,
                batch_sampler=loader.batch_sampler,
                device=accelerator.device if accelerator.device_placement else None,
                _non_blocking=accelerator.non_blocking,
                _drop_last=True,
            )
            self.base_dataloader, loader.is_wrapped = loader, True
            self.use_stateful_dataloader = hasattr(loader, "state_dict")
            self.dl_state_dict: Any = None

        def __iter__(self) -> Iterator[Any]:
            # Counted out here, since the base class holds one batch back.
            batches: Iterator[Any] = self.base_dataloader.counted(super().__iter__)
            return batches

        def __reduce__(self) -> tuple[Any, ...]:
            # The gradient state is the process's, and refers weakly to every loader in mid-pass.
            own = {name: value for name, value in vars(self).items() if name != "gradient_state"}
            return _blank_loader, (), own

        # Every pass begins with `set_epoch(self.iteration)`. With a count of its own, from 0,
        # that would erase an epoch or a position that the sampler was given.
        @property
        def iteration(self) -> int:
            return _SamplersEpoch(getattr(self.batch_sampler, "epoch", 0))

        @iteration.setter
        def iteration(self, epoch: int) -> None:
            pass

        def set_epoch(self, epoch: int) -> None:
            if not isinstance(epoch, _SamplersEpoch) and hasattr(self.batch_sampler, "set_epoch"):
                self.batch_sampler.set_epoch(epoch)

        def _update_state_dict(self) -> None:
            """Keeps the state from before the batch that is held back. A sampler needs none."""
            if not isinstance(self.batch_sampler, Sampler):
                super()._update_state_dict()

        def state_dict(self) -> Any:
            if isinstance(self.batch_sampler, Sampler):
                # As in the base class, a state after the last batch resumes with the next epoch.
                return self.base_dataloader.state_dict() | {"_iterator_finished": True}
            return self.dl_state_dict or self.base_dataloader.state_dict()

        def load_state_dict(self, state: Any) -> None:
            self.base_dataloader.load_state_dict(state)
            self.dl_state_dict = state

    return PreparedLoader


def _blank_loader() -> Any:
    loader = object.__new__(_prepared_loader_type())
    loader.gradient_state = require("accelerate.state", "transformers").GradientState()
    return loader
