"""Gathers results and losses between processes whose batches differ in rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from fastbatch.system.extras import require
from fastbatch.tables.schema import NO_LABEL


def count_sharers(trainer: Any) -> int:
    """How many processes in a row read the same batch, under tensor or context parallelism."""
    config = trainer.accelerator.parallelism_config
    tensor = max(trainer.get_tp_size(), getattr(config, "tp_size", 1))
    return int(tensor * getattr(config, "cp_size", 1))


def gather_uneven(accelerator: Any, data: Any, every: int = 1) -> Any:
    """Joins the processes' tensors along their first axis, whose size may differ between them.

    Where `every` processes in a row share a batch, only the first of them counts.
    """
    if accelerator.num_processes == 1:
        return data
    torch, utils = require("torch", "transformers"), require("accelerate.utils", "transformers")

    def gather(tensor: Any) -> Any:
        if not tensor.ndim:
            return utils.gather(tensor)[::every]
        sizes = utils.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        filler = tensor.new_zeros(max(sizes) - len(tensor), *tensor.shape[1:])
        parts = utils.gather(torch.cat([tensor, filler])[None])
        return torch.cat([part[:size] for part, size in zip(parts, sizes)][::every])

    return utils.recursively_apply(gather, data)


@contextlib.contextmanager
def uneven_gathers(accelerator: Any) -> Iterator[None]:
    """Makes `accelerator.gather`, and so `gather_for_metrics`, take tensors of unequal lengths.

    Losses such as TRL's gather one value for each row, which otherwise aborts the processes.
    """
    before = accelerator.gather
    accelerator.gather = functools.partial(gather_uneven, accelerator)
    try:
        yield
    finally:
        accelerator.gather = before


def check_equal_steps(accelerator: Any, steps: int, name: str) -> None:
    """Refuses epochs whose length differs between processes, which must all call this."""
    torch = require("torch", "transformers")
    counts = accelerator.gather(torch.tensor([steps], device=accelerator.device)).tolist()
    if len(set(counts)) > 1:
        raise ValueError(
            f"{name} gives some processes {min(counts)} batches and others {max(counts)}, so "
            "Trainer would wait for ever; give every process the same rows and options, and do "
            'not use tail="uneven"'
        )


def check_gathers_objects(args: Any) -> None:
    """Refuses to gather each batch as a list of its rows, if `Trainer` would then lose some."""
    is_gathered = args.eval_use_gather_object and args.world_size > 1
    if is_gathered and args.eval_do_concat_batches and not args.batch_eval_metrics:
        raise ValueError(
            "eval_use_gather_object makes each batch a list, and Trainer would join those lists "
            "item by item, which mixes rows and loses some; set eval_do_concat_batches=False"
        )


def _holds_only_tensors(data: Any) -> bool:
    utils = require("accelerate.utils", "transformers")
    try:
        utils.recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        return False
    return True


class LossTally:
    """The loss over all labels, from the losses that `Trainer` finds for each batch."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._torch = require("torch", "transformers")
        self._steps: list[Any] = []
        self._has_labels = False
        self._line_losses: Any = None

    def add(self, loss: Any, inputs: Any) -> None:
        """Counts one batch. One without a tensor of labels weighs as many as it has lines."""
        utils = require("transformers.trainer_pt_utils", "transformers")
        count = lines = utils.find_batch_size(inputs) or 1
        labels = inputs.get("labels")
        self._has_labels = self._torch.is_tensor(labels)
        if self._has_labels:
            shifted = getattr(self._trainer, "_loss_shifts_labels", False)
            count = (labels[..., 1:] if shifted else labels).ne(NO_LABEL).sum()
        pair = loss.float(), self._torch.as_tensor(count, device=loss.device).float()
        self._steps.append(self._torch.stack(pair))
        self._line_losses = loss.repeat(lines)

    def gather(self, data: Any) -> Any:
        """`Trainer`'s `gather_function`.

        The first thing gathered after a batch is its loss, repeated `eval_batch_size` times. It is
        replaced by one for each line, so that the losses line up with the predictions.

        As in `Trainer`, lists of objects are joined with `eval_use_gather_object`, and wherever
        they hold more than tensors.
        """
        accelerator, sharers = self._trainer.accelerator, count_sharers(self._trainer)
        if self._line_losses is not None:
            data, self._line_losses = self._line_losses, None
        elif self._trainer.args.eval_use_gather_object or not _holds_only_tensors(data):
            utils = require("accelerate.utils", "transformers")
            return utils.gather_object([] if accelerator.process_index % sharers else data)
        return gather_uneven(accelerator, data, sharers)

    def mean(self) -> float | None:
        """The mean over all ranks, which must all call this. None if no batch had a loss."""
        if not self._steps:
            return None
        trainer = self._trainer
        by_rank = trainer.accelerator.gather(self._torch.stack(self._steps)[None]).cpu().double()
        losses, counts = by_rank.unbind(-1)
        counts_across_ranks = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func
        if self._has_labels and counts_across_ranks and trainer.args.average_tokens_across_devices:
            # Each rank divided its sum by the mean count of the step, and not by its own.
            counts = counts.mean(0).expand_as(losses)
        return float((losses * counts)[counts > 0].sum() / counts.sum())
