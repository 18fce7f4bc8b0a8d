"""Fits a sampler to the way `Trainer` counts epochs, and finds its place again in a checkpoint."""

from __future__ import annotations

import copy
import itertools
import json
import math
import os
from collections.abc import Iterator
from typing import Any

from fastbatch.loading import Sampler
from fastbatch.system.stamped import CRC32

SETTINGS_FILE = "batch_sampler.json"
SETTINGS_VERSION = 1
MIXTURE_FILE = "mixture.json"


class CheckpointRecord:
    """What `Trainer`'s checkpoints say about a run's batches.

    `Trainer` resumes by skipping as many batches as its step count stands for. For a sampler with
    epochs, the record holds the settings under which those are the same batches. For an endless
    mixture it holds the position, so that the settings may change.

    Attributes:
        batches: What the run's loader takes as its batch sampler.
    """

    def __init__(self, sampler: Sampler, args: Any, checkpoint: str | None) -> None:
        self._sampler, self._accumulation = sampler, args.gradient_accumulation_steps
        self._first_step = 0
        self.batches: Any = sampler
        if sampler.is_endless:
            self._resume_mixture(args, checkpoint)
            return
        length = _longest_epoch(sampler, args)
        self._settings: dict[str, Any] = {
            "sampler": sampler.state_dict(),
            "world_size": sampler.world_size,
            "gradient_accumulation_steps": self._accumulation,
            "batches_per_epoch": length,
        }
        if checkpoint is not None and not args.ignore_data_skip:
            self._check_settings(checkpoint)
        sampler.num_batches = self._settings["batches_per_epoch"]

    def save(self, checkpoint: str, step: int) -> None:
        """Writes the record after `Trainer`'s `step`, however far its loader has drawn ahead."""
        if self._sampler.is_endless:
            consumed = (step - self._first_step) * self._accumulation
            name, content = MIXTURE_FILE, self._sampler.state_dict(consumed)
        else:
            name = SETTINGS_FILE
            content = CRC32.add({"version": SETTINGS_VERSION, **self._settings})
        with open(os.path.join(checkpoint, name), "w") as file:
            json.dump(content, file)

    def _resume_mixture(self, args: Any, checkpoint: str | None) -> None:
        if args.max_steps <= 0:
            raise ValueError("a mixture is endless; set max_steps in the TrainingArguments")
        skipped = 0
        if checkpoint is not None:
            self._first_step = _read(checkpoint, "trainer_state.json")["global_step"]
            if not args.ignore_data_skip:
                self._sampler.load_state_dict(_read(checkpoint, MIXTURE_FILE))
                skipped = self._first_step * self._accumulation
        self.batches = _AfterEmptyBatches(self._sampler, skipped)

    def _check_settings(self, checkpoint: str) -> None:
        """Refuses a checkpoint whose steps would point at other batches."""
        saved, ours = _read(checkpoint, SETTINGS_FILE), self._settings
        # Epochs can be split into more batches than they need, but not into fewer.
        ours["batches_per_epoch"] = max(ours["batches_per_epoch"], saved["batches_per_epoch"])
        if _is_older_form(saved["sampler"], ours["sampler"], self._sampler):
            saved["sampler"] = ours["sampler"]
        for name, now in ours.items():
            if saved[name] != now:
                change = f"{name} changed from {saved[name]} to {now}"
                if name == "batches_per_epoch":
                    change += " (a run with more epochs can have a longer one)"
                elif name == "sampler":
                    change = "the sampler's rows, lengths, seed or options changed"
                raise ValueError(
                    f"{change} since {checkpoint} was saved, so resuming would repeat some rows "
                    "and lose others; undo the change, or set ignore_data_skip=True to go on from "
                    "the start of an epoch"
                )


class _AfterEmptyBatches:
    """Empty batches for `Trainer` to skip, and then those that follow the saved position."""

    def __init__(self, sampler: Sampler, count: int) -> None:
        self._sampler, self._count, self.batch_size = sampler, count, sampler.batch_size

    def __iter__(self) -> Iterator[list[int]]:
        yield from itertools.repeat([], self._count)
        yield from self._sampler


def _longest_epoch(sampler: Sampler, args: Any) -> int:
    """The batches in the longest epoch of the run: `Trainer` reads `len` only once."""

    def count_epochs(length: int) -> int:
        steps = math.ceil(length / args.gradient_accumulation_steps)
        epochs: float = args.max_steps / steps if args.max_steps > 0 else args.num_train_epochs
        return math.ceil(epochs)

    if sampler.steps(sampler.epoch).taken:
        raise ValueError("batch_sampler has a loaded position; use resume_from_checkpoint")
    sampler.set_epoch(1)  # so that epoch 0 does not go on with a pass that was begun
    sampler.set_epoch(0)
    if not (length := sampler.fix_length(count_epochs)):
        raise ValueError("batch_sampler has no batches")
    return length


def _is_older_form(saved: Any, ours: Any, sampler: Sampler) -> bool:
    """Whether `saved` is an earlier version of the state `ours`, which `sampler` would load."""
    if saved["version"] == ours["version"]:
        return False
    try:
        copy.copy(sampler).load_state_dict(saved)
    except ValueError:
        return False
    return True


def _read(checkpoint: str, name: str) -> Any:
    path = os.path.join(checkpoint, name)
    try:
        with open(path, "rb") as file:
            content = {**json.load(file)}
        if name == SETTINGS_FILE and CRC32.check(content)["version"] != SETTINGS_VERSION:
            raise ValueError(
                f"it has version {content['version']}, and this fastbatch reads {SETTINGS_VERSION}"
            )
    except (FileNotFoundError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is missing or unreadable ({error}); resume from another checkpoint, or set "
            "ignore_data_skip=True to start the epoch or the mixture from its beginning"
        ) from None
    return content
