"""The warning for an epoch whose length is not the one that Lightning read before the first."""

import warnings
from collections.abc import Sized
from types import FrameType


def warn_of_stale_length(sampler: Sized, caller: FrameType) -> None:
    """Checks `sampler` against Lightning's count, if `caller` is Lightning choosing its epoch.

    Only the call stack shows this: a plain loop may also read `len` once, and loses nothing.
    """
    if caller.f_code.co_name != "_set_sampler_epoch" or caller.f_back is None:
        return
    trainer = caller.f_back.f_locals.get("trainer")
    if trainer is None or trainer.state.fn != "fit" or trainer.sanity_checking:
        return
    if trainer.training:
        limit, counts = trainer.limit_train_batches, [trainer.num_training_batches]
    else:
        limit, counts = trainer.limit_val_batches, trainer.num_val_batches
    counted = max(counts, default=float("inf"))
    if isinstance(limit, int) or limit < 1 or counted == float("inf"):
        return
    if len(sampler) > counted:
        harm = "cuts the longer ones, and their last rows are lost"
    elif len(sampler) < counted and trainer.training and trainer.enable_validation:
        if isinstance(trainer.train_dataloader, (list, tuple, dict)):
            return  # Lightning has counted the longest of several loaders
        harm = "skips the validation of the shorter ones"
    else:
        return
    warnings.warn(
        f"the sampler's epochs differ in length, but Lightning counts {counted} batches in each: "
        f"it {harm}; use data_loader(..., trainer=trainer), or give the sampler num_batches",
        stacklevel=3,
    )
