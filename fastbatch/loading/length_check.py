"""Refuses an epoch that Lightning would not run whole.

Given a plain `DataLoader`, Lightning reads its length once, so it would cut a longer epoch and not
validate a shorter one. Nor does it save a position.
"""

from typing import Any

from fastbatch.loading.ranks import Share


def refuse_lost_position(loop: Any) -> None:
    """Raises if `loop` trains, and goes on in mid-epoch, where the sampler would start again."""
    if not (hasattr(loop, "epoch_loop") and loop.restarting):
        return
    if 0 < (steps := loop.epoch_loop.batch_progress.current.processed) < loop.max_batches:
        raise ValueError(
            f"the checkpoint is from batch {steps} of an epoch but holds no position, so the "
            "epoch's first rows would come again in place of its last; resume from the end of an "
            "epoch, or use data_loader(..., trainer=trainer), which saves the position"
        )


class LengthCheck:
    def __init__(self) -> None:
        self.reported: tuple[int, Share] | None = None  # the latest `len`, and on which ranks
        self._counted: tuple[int, Share] | None = None  # the one that Lightning goes by

    def check(self, sampler: Any, epoch: int, was_cut: bool, was_reloaded: bool) -> None:
        """Lightning reads the length again where it reloads, and needs none where it cuts."""
        share = (sampler.rank, sampler.world_size)
        if self._counted is None or self._counted[1] != share or was_reloaded:
            self._counted = self.reported
        elif was_cut:
            return
        if self._counted is None or self._counted[1] != share or sampler.num_batches:
            return
        length, counted = sampler.steps(epoch).epoch_length, self._counted[0]
        if length != counted:
            harm = "lose its last rows" if length > counted else "skip its validation"
            raise ValueError(
                f"epoch {epoch} has {length} batches, but Lightning counts {counted} in every "
                f"epoch and would {harm}; use data_loader(..., trainer=trainer), or give the "
                "loader a num_batches of at least the longest epoch's"
            )
