"""The trainers and models that would run on a sampler's batches, and learn the wrong thing."""

from __future__ import annotations

from typing import Any

from fastbatch.integrations.collator import Collator
from fastbatch.integrations.packing_check import (
    UnsafePacksError,
    check_packing,
    refuse_long_range_leaks,
)
from fastbatch.system.extras import require


def refuse_own_order(trainer_type: type) -> None:
    """Raises for those of TRL's trainers whose loss relies on batches that they arrange."""
    for base in trainer_type.__mro__:
        arranges = "_get_train_sampler" in vars(base) or "get_train_dataloader" in vars(base)
        if arranges and base.__module__.startswith("trl."):
            raise TypeError(
                f"{base.__name__} arranges its own batches, and its loss would be wrong on a "
                "sampler's; use it without batch_sampler and eval_batch_sampler"
            )


def check_collator(trainer: Any, collator: Any) -> None:
    """Raises if the model would copy `collator`'s labels, or join the rows of its packs."""
    is_ours = isinstance(collator, Collator)
    if is_ours and collator._has_causal_labels:
        _refuse_causal_labels(trainer.model)
    if is_ours and collator.packed and trainer.args.n_gpu > 1:
        raise ValueError(
            f"DataParallel would cut a pack's row boundaries among {trainer.args.n_gpu} GPUs; "
            "start one process for each GPU, as torchrun does, or use packed=False"
        )
    flattening = require("transformers", "transformers").DataCollatorWithFlattening
    if is_ours and collator.blocks is not None:
        # A model that reads across a block's documents is still pre-trained in the usual way.
        refuse_long_range_leaks(trainer.model)
    elif is_ours and collator.packed:
        _refuse_leaks(trainer, collator.position_start, collator.seq_idx)
    elif isinstance(collator, flattening) or getattr(collator, "padding_free", False):
        _refuse_leaks(trainer, 0, getattr(collator, "return_seq_idx", False))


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


def _refuse_leaks(trainer: Any, position_start: int, seq_idx: bool) -> None:
    refuse_long_range_leaks(trainer.model)
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        return  # their models cannot run until training has wrapped them
    try:
        with trainer.accelerator.autocast():
            check_packing(trainer.model, position_start=position_start, seq_idx=seq_idx)
    except UnsafePacksError:
        raise
    except Exception:  # a user's model may need other inputs, which is no sign of a leak
        return
