"""What `Trainer`'s evaluation needs when batches differ in size, in a step and between steps."""

from __future__ import annotations

from typing import Any

from fastbatch.integrations.trainer.gathering import gather_uneven
from fastbatch.integrations.trainer.parallelism import count_sharers
from fastbatch.system.extras import require
from fastbatch.tables.schema import NO_LABEL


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
        """
        if self._line_losses is not None:
            data, self._line_losses = self._line_losses, None
        return gather_uneven(self._trainer.accelerator, data, count_sharers(self._trainer))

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
