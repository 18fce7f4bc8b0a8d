"""Fits a sampler to the way `Trainer` counts epochs and finds its place in one."""

from __future__ import annotations

import json
import math
import os
from typing import Any

from fastbatch.integrations.trainer.step_record import StepRecord
from fastbatch.loading import Sampler
from fastbatch.system.extras import require


def fix_epoch_length(sampler: Sampler, args: Any, checkpoint: str | None) -> StepRecord:
    """Gives every epoch the batches of the run's longest: `Trainer` reads `len` only once.

    An endless sampler stays so, and `Trainer` takes the whole run for one epoch. Its record counts
    0 batches in an epoch.
    """
    if sampler.is_endless and args.max_steps <= 0:
        raise ValueError("batch_sampler is endless; set max_steps in the TrainingArguments")
    batches = 0 if sampler.is_endless else _longest_epoch(sampler, args)
    accumulation = args.gradient_accumulation_steps
    record = StepRecord(sampler.state_dict(), sampler.world_size, accumulation, batches)
    if checkpoint is not None and not args.ignore_data_skip:
        record = record.continuing(checkpoint)
        _check_epoch_is_kept(checkpoint, math.ceil(record.batches_per_epoch / accumulation))
    sampler.num_batches = record.batches_per_epoch if batches else None
    return record


def pass_epochs_on(sampler: Any, dataset: Any) -> None:
    """Has `sampler.set_epoch` call the data set's too.

    The sampler is the one object that learns every epoch: on resuming, `Trainer` replaces the
    loader.
    """
    tell_sampler = sampler.set_epoch

    def set_epoch(epoch: int) -> None:
        tell_sampler(epoch)
        dataset.set_epoch(int(epoch))

    sampler.set_epoch = set_epoch


def _longest_epoch(sampler: Sampler, args: Any) -> int:
    most, epoch, epochs = 0, 0, 1
    sampler.set_epoch(1)  # so that epoch 0 does not go on with a pass that was begun
    while epoch < epochs:
        sampler.set_epoch(epoch)
        if not len(sampler):
            raise ValueError("batch_sampler has no batches")
        if sampler.remaining != len(sampler):
            raise ValueError("batch_sampler has a loaded position; use resume_from_checkpoint")
        most, epoch = max(most, len(sampler)), epoch + 1
        steps = math.ceil(most / args.gradient_accumulation_steps)
        epochs = math.ceil(args.max_steps / steps if args.max_steps > 0 else args.num_train_epochs)
    sampler.set_epoch(0)
    return most


def _check_epoch_is_kept(checkpoint: str, steps_per_epoch: int) -> None:
    """An older `Trainer` sets the epoch before it skips, and an older accelerate forgets it."""
    transformers, accelerate = (
        require(name, "transformers").__version__ for name in ("transformers", "accelerate")
    )
    if not steps_per_epoch or _release(transformers) >= (5, 27) or _release(accelerate) >= (1, 15):
        return
    with open(os.path.join(checkpoint, "trainer_state.json"), "rb") as file:
        epoch, step = divmod(json.load(file)["global_step"], steps_per_epoch)
    if epoch and step:
        raise RuntimeError(
            f"transformers {transformers} with accelerate {accelerate} would resume {checkpoint} "
            f"with the batches of epoch 0, not {epoch}; install accelerate 1.15 or later"
        )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
