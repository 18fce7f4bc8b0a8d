"""Keeps a mixture's state in `Trainer`'s checkpoints, so that a run resumes on other settings."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

from fastbatch.loading import Sampler
from fastbatch.tokens.mixture import Mixture
from fastbatch.tokens.mixture.order import MixedOrder

FILE_NAME = "mixture.json"


def is_of_mixture(sampler: Sampler, dataset: Any) -> bool:
    """Whether it is a mixture's sampler. Its addresses would mean other blocks in another one."""
    if not isinstance(sampler.order, MixedOrder):
        return False
    mixture = getattr(dataset, "blocks", None)
    if isinstance(mixture, Mixture) and not sampler.order.fits(mixture._sources):
        raise ValueError("batch_sampler is from another mixture than train_dataset; leave it out")
    return True


class MixtureRecord:
    """The batch sampler that `Trainer` gets for an endless mixture.

    On resuming, `Trainer` skips as many batches as its step count stands for. Under other weights
    or ranks those were other batches, so it is given empty ones to skip, and then those that follow
    the saved state.
    """

    def __init__(self, sampler: Sampler, args: Any, checkpoint: str | None) -> None:
        if args.max_steps <= 0:
            raise ValueError("a mixture is endless; set max_steps in the TrainingArguments")
        self._sampler, self.batch_size = sampler, sampler.batch_size
        self._accumulation: int = args.gradient_accumulation_steps
        self._first_step = self._skipped = 0
        if checkpoint is None:
            return
        self._first_step = _read(checkpoint, "trainer_state.json")["global_step"]
        if not args.ignore_data_skip:
            sampler.load_state_dict(_read(checkpoint, FILE_NAME))
            self._skipped = self._first_step * self._accumulation

    def __iter__(self) -> Iterator[list[int]]:
        yield from itertools.repeat([], self._skipped)
        yield from self._sampler

    def save(self, checkpoint: str, step: int) -> None:
        """Writes the state after `Trainer`'s `step`, however far its loader has drawn ahead."""
        state = self._sampler.state_dict((step - self._first_step) * self._accumulation)
        with open(os.path.join(checkpoint, FILE_NAME), "w") as file:
            json.dump(state, file)


def _read(checkpoint: str, name: str) -> Any:
    path = os.path.join(checkpoint, name)
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, RecursionError, ValueError) as error:
        raise ValueError(
            f"{path} is missing or unreadable ({error}); resume from another checkpoint, or set "
            "ignore_data_skip=True to start the mixture from its beginning"
        ) from None
