"""A loader's `transform`, and how each batch's random numbers reach it in any worker."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.order import Steps
from fastbatch.loading.sampler import Sampler, Settings

Transform: TypeAlias = Callable[[Any, "np.random.Generator"], Any]


class StepRows(list[int]):
    """A batch's row numbers, which carry their epoch, step and rank to whoever fetches them."""

    place: tuple[int, int, int]

    def tolist(self) -> StepRows:
        """They stand in for an array, and keep their `place` where that would become a list."""
        return self


class Transformed:
    """Gathers a batch, and gives what `transform` makes of it."""

    def __init__(self, gather: Callable[[Any], Any], transform: Transform, seed: int) -> None:
        if not callable(transform):
            raise TypeError(
                f"transform must be a function of (batch, rng), not {type(transform).__name__}"
            )
        self._gather, self._transform, self._seed = gather, transform, seed

    def __call__(self, rows: Any) -> Any:
        if len(rows) and not isinstance(rows, StepRows):
            raise TypeError(
                "a loader with a transform fetches only the batches of its own sampler, as they "
                "come, since they tell it the epoch and the step"
            )
        place = rows.place if len(rows) else (0, 0, 0)  # Keras finds shapes with an empty batch
        # Two words for each number, so that no two places give one seed.
        words = np.array([self._seed, *place], "<u8").view("<u4").astype(np.uint32, copy=False)
        batch = self._transform(self._gather(rows), np.random.default_rng(words))
        if batch is None:
            raise TypeError("transform returned None; it must return the batch to use")
        return batch


class StepSampler(Sampler):
    """A `Sampler` whose batches are `StepRows`."""

    def _steps(self, settings: Settings) -> Steps:
        return _PlacedSteps(super()._steps(settings), settings.start.epoch, settings.share.rank)


class _PlacedSteps(Steps):
    def __init__(self, steps: Steps, epoch: int, rank: int) -> None:
        self._steps, self._epoch, self._rank = steps, epoch, rank
        self.taken, self.shuffled = steps.taken, steps.shuffled

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Any]:
        return map(self._placed, itertools.count(), iter(self._steps))

    def __getitem__(self, step: int) -> Any:
        return self._placed(step + len(self) if step < 0 else step, self._steps[step])

    def progress_after(self, steps: int) -> Any:
        return self._steps.progress_after(steps)

    def step_tokens(self, labels: bool) -> Int64Array:
        return self._steps.step_tokens(labels)

    def end_after(self, steps: int) -> bool:
        return self._steps.end_after(steps)

    def _placed(self, step: int, numbers: Array) -> StepRows:
        rows = StepRows(numbers.tolist())
        rows.place = self._epoch, self.taken + step, self._rank
        return rows
