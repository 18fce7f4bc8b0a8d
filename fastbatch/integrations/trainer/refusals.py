"""The trainers and models that would run on a sampler's batches, and learn the wrong thing."""

from __future__ import annotations

from typing import Any, NamedTuple

from fastbatch.integrations.collator import Collator
from fastbatch.integrations.packing_check import (
    UnsafePacksError,
    check_packing,
    refuse_long_range_leaks,
)
from fastbatch.system.extras import require


class PackOptions(NamedTuple):
    """How a collator makes packs, as `check_packing` takes it."""

    position_start: int
    seq_idx: bool
    lines: int = 1


def refuse_own_order(trainer_type: type) -> None:
    """Raises for those of TRL's trainers whose loss relies on batches that they arrange."""
    for base in trainer_type.__mro__:
        arranges = "_get_train_sampler" in vars(base) or "get_train_dataloader" in vars(base)
        if arranges and base.__module__.startswith("trl."):
            raise TypeError(
                f"{base.__name__} arranges its own batches, and its loss would be wrong on a "
                "sampler's; use it without batch_sampler and eval_batch_sampler"
            )


def check_collator(trainer: Any, collator: Any) -> PackOptions | None:
    """Raises if the trainer's settings do not suit `collator`. Gives its options if it packs."""
    flattening = require("transformers", "transformers").DataCollatorWithFlattening
    packs = None
    if isinstance(collator, Collator):
        if collator._has_causal_labels:
            _refuse_causal_labels(trainer.model)
        if collator.packed and trainer.args.n_gpu > 1:
            raise ValueError(
                f"DataParallel would cut a pack's row boundaries among {trainer.args.n_gpu} GPUs; "
                "start one process for each GPU, as torchrun does, or use packed=False"
            )
        if collator.packed:
            has_lines = collator.blocks is not None or collator._has_line_for_each_row
            packs = PackOptions(collator.position_start, collator.seq_idx, 2 if has_lines else 1)
    elif isinstance(collator, flattening) or getattr(collator, "padding_free", False):
        packs = PackOptions(0, getattr(collator, "return_seq_idx", False))
    if packs is not None:
        refuse_long_range_leaks(trainer.model)
    return packs


def _refuse_causal_labels(model: Any) -> None:
    config = getattr(model, "config", None)
    auto = require("transformers.models.auto.modeling_auto", "transformers")
    is_encoder = getattr(config, "model_type", None) in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    is_decoder = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if getattr(config, "is_encoder_decoder", False) or (is_encoder and not is_decoder):
        raise ValueError(
            f"the labels are the input's own tokens, but {type(model).__name__} sees its whole "
            "input and would learn to copy it; give it labels of their own, or labels=False"
        )


def refuse_leaks(trainer: Any, packs: PackOptions) -> None:
    """Raises unless the model is seen to keep the rows of such packs apart.

    Call it once the trainer has prepared the model: under FSDP or DeepSpeed it cannot run before.
    """
    # Under FSDP, `model` is the wrapper already.
    model = trainer.model_wrapped if trainer.is_deepspeed_enabled else trainer.model
    try:
        with trainer.accelerator.autocast():
            check_packing(model, **packs._asdict())
    except UnsafePacksError as error:
        raise UnsafePacksError(
            f"{error}. If that is meant, as it often is for the documents of a block, give the "
            "trainer check_packing=False"
        ) from None
    except Exception as error:  # a user's model may fail in any way, as when it needs other inputs
        raise ValueError(
            f"check_packing cannot run {type(trainer.model).__name__} ({error!r}), so the rows of "
            "a pack may see each other; use padded batches, or if you know that the model keeps "
            "them apart, give the trainer check_packing=False"
        ) from error
