"""A sampler's epochs at one length, since Keras counts the batches once and cuts longer epochs."""

from __future__ import annotations

import copy
from typing import Any

from fastbatch.arrays.order import epoch_after
from fastbatch.loading import Sampler
from fastbatch.loading.order import Steps

# How many of the first epochs are planned to find the length. Changing it changes the batches.
_SURVEYED_EPOCHS = 8


class Epochs:
    """Gives each epoch `length` batches, which is None for an endless sampler.

    Without `num_batches`, that is the most that the first epochs have, and shorter epochs are
    split to reach it. A still longer one has the order of one of the first instead.
    """

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        if not sampler.is_endless and (loaded := sampler.steps(sampler.epoch)).taken:
            if len(loaded):
                raise ValueError(
                    "Keras cannot resume in mid-epoch, and the loader has a loaded position; make "
                    f"a new loader, and call its set_epoch({sampler.epoch})"
                )
            sampler.set_epoch(epoch_after(sampler.epoch))
        self._own = copy.copy(sampler)
        self._own.set_epoch(sampler.epoch)
        self.first_batch: Any = next(iter(self._own), None)  # a pass also settles the ranks
        self._split: Sampler | None = None
        self.length: int | None = None
        if self._own.is_endless:
            return
        self.length = sampler.num_batches
        if self.length is None:
            self._split = copy.copy(self._own)
            self.length = max(len(self._own.steps(e)) for e in range(_SURVEYED_EPOCHS))
            self._split.num_batches = self.length or None

    @property
    def next_epoch(self) -> int:
        return self._sampler.epoch

    def begin(self) -> int:
        """Takes the sampler's epoch and moves it on, since Keras asks for batches in any order."""
        epoch = self._sampler.epoch
        if self.length is not None:
            self._sampler.set_epoch(epoch_after(epoch))
        return epoch

    def schedule(self, epoch: int) -> Steps:
        unsplit = self._own.steps(epoch)
        if self._split is None or self.length is None or len(unsplit) == self.length:
            return unsplit
        if len(unsplit) < self.length:
            return self._split.steps(epoch)
        return self.schedule(epoch % _SURVEYED_EPOCHS)
