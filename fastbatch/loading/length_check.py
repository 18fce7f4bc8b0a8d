"""Refuses an epoch whose length is not the one that Lightning read before its first.

Given a plain `DataLoader`, Lightning would cut a longer epoch and not validate a shorter one. A
sampler knows it by the way it sends each epoch: as `batch_sampler.sampler.set_epoch(epoch)`.
"""

import sys
from typing import Any

from fastbatch.loading.ranks import Share


class LengthCheck:
    def __init__(self) -> None:
        self.is_due = False
        self.reported: tuple[int, Share] | None = None  # the latest `len`, and on which ranks
        self._counted: tuple[int, Share] | None = None  # the one that Lightning goes by

    def expect_set_epoch(self) -> None:
        self.is_due = "lightning.pytorch" in sys.modules or "pytorch_lightning" in sys.modules

    def check(self, sampler: Any, epoch: int, was_cut: bool, was_reloaded: bool) -> None:
        """Lightning reads the length again where it reloads, and needs none where it cuts."""
        self.is_due, share = False, (sampler.rank, sampler.world_size)
        if self._counted is None or self._counted[1] != share or was_reloaded:
            self._counted = self.reported
        elif was_cut:
            return
        if self._counted is None or self._counted[1] != share or sampler.num_batches:
            return
        steps, counted = sampler.steps(epoch), self._counted[0]
        if (length := steps.taken + len(steps)) != counted:
            harm = "lose its last rows" if length > counted else "skip its validation"
            raise ValueError(
                f"epoch {epoch} has {length} batches, but Lightning counts {counted} in every "
                f"epoch and would {harm}; use data_loader(..., trainer=trainer), or give the "
                "loader a num_batches of at least the longest epoch's"
            )
