"""`check_packing`: whether a model keeps the rows of a pack apart."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_int
from fastbatch.integrations.collator import Collator
from fastbatch.system.extras import require
from fastbatch.tokens import Blocks

# The row under test is short and lies between long ones, so that a leak weighs as much as it can.
_BEFORE, _MIDDLE, _AFTER = 12, 4, 8


class UnsafePacksError(ValueError):
    """The model ran, and did not treat a packed row as it does the row alone."""


def check_packing(
    model: Any, *, position_start: int = 0, seq_idx: bool = False, lines: int = 1
) -> None:
    """Raises `ValueError` unless `model` treats each row of a pack as if it came alone.

    Many models accept a packed batch and silently let its rows attend to each other. This runs
    four forward passes of at most 24 tokens a line, without gradients, and leaves the model as it
    was. Call it with the attention implementation and autocast that training will use. Chunked
    attention is refused, and so is an `Accelerator`'s context or sequence parallelism.

    Args:
        model: A Hugging Face model with an output for each token.
        position_start: The same value as in the `Collator`.
        seq_idx: The same value as in the `Collator`.
        lines: The packs in a batch. Pass 2 for blocks, since some models find the boundaries only
            in a batch of one line.
    """
    lines = as_int(lines, "lines", 1)
    torch = require("torch", "transformers")
    if isinstance(model, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)):
        model = model.module
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "get_input_embeddings"):
        raise TypeError(f"model must be a Hugging Face model, not {type(model).__name__}")
    refuse_long_range_leaks(model)
    name, embeddings = type(model).__name__, model.get_input_embeddings()
    device = embeddings.weight.device

    # The ids come from the middle of the vocabulary, since special tokens lie at its ends.
    size = _vocabulary_size(embeddings)
    low, count = size // 4, max(size // 2, 2)
    tokens = np.arange(_BEFORE + _MIDDLE + _AFTER)
    rows = [
        row
        for shift in (0, 1)
        for row in np.split(low + (tokens + shift) % count, [_BEFORE, -_AFTER])
    ]
    # A pack, the same middle row between other neighbours, and another row between the same ones.
    packs = Blocks([rows[number] for number in (0, 1, 2, 3, 1, 5, 0, 4, 2)], len(tokens))
    collator = Collator(packs, position_start=position_start, seq_idx=seq_idx)

    def run(inputs: dict[str, Any]) -> Any:
        moved = {k: v.to(device) if torch.is_tensor(v) else v for k, v in inputs.items()}
        moved.pop("labels", None)
        result = model(**moved)
        output = getattr(result, "logits", result[0])  # a router's loss may come first
        if output.shape[:2] != inputs["input_ids"].shape or output.ndim < 3:
            raise UnsafePacksError(f"{name} gives one output for a whole pack: use padded batches")
        if not output.isfinite().all():
            raise ValueError(f"{name} gives NaN or infinite outputs, so it cannot be checked")
        return output[-1].float()

    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            packed, other_neighbours, other_row = (
                run(collator([pack] * lines))[_BEFORE:-_AFTER] for pack in range(len(packs))
            )
            alone = run({"input_ids": torch.from_numpy(rows[1])[None], "use_cache": False})
    finally:
        for module, training in modes.items():
            module.training = training

    # A difference is judged against the effect of changing the row itself. Two passes of one shape
    # have the same rounding errors, except in a mixture of experts, which groups tokens by content.
    scale, rounding = (packed - other_row).norm(), _rounding(torch, embeddings.weight)
    has_experts = any("expert" in part for part, _ in model.named_parameters())
    if (packed - other_neighbours).norm() > scale * max(1e-4, 4 * rounding * has_experts):
        raise UnsafePacksError(f"{name} lets the rows of a pack see each other: use padded batches")
    if (packed - alone).norm() > scale * max(1e-2, 16 * rounding):
        raise UnsafePacksError(
            f"{name} gives a packed row another output than it gives the row alone: its positions "
            f"do not follow position_ids from position_start={position_start}"
        )


def refuse_long_range_leaks(model: Any) -> None:
    """Refuses the settings that spoil packs in ways that a few short passes do not show."""
    if way := sequence_splitting():
        raise ValueError(
            f"{way} parallelism ignores the boundaries between a pack's rows, which would see "
            "each other: use padded batches"
        )
    config: Any = getattr(model, "config", None)
    text = config.get_text_config() if hasattr(config, "get_text_config") else config
    for setting in ("attention_chunk_size", "attn_temperature_tuning"):
        if getattr(text, setting, None):
            raise ValueError(
                f"{type(model).__name__} has chunked attention ({setting} is set), which counts "
                "positions from the start of a pack and not of each row: use padded batches"
            )


def sequence_splitting() -> str | None:
    """Whether accelerate cuts each line among processes: "context" or "sequence" parallelism."""
    state = sys.modules.get("accelerate.state")
    config = (
        state.AcceleratorState().parallelism_config if state and state.is_initialized() else None
    )
    if getattr(config, "cp_size", 1) > 1:
        return "context"
    return "sequence" if getattr(config, "sp_size", 1) > 1 else None


def _vocabulary_size(embeddings: Any) -> int:
    """An adapter may wrap the embeddings, and a sharded model holds only a part of their weight."""
    for module in embeddings.modules():
        if hasattr(module, "num_embeddings"):
            return int(module.num_embeddings)
    raise TypeError(f"model must take token ids, but its input is a {type(embeddings).__name__}")


def _rounding(torch: Any, weight: Any) -> float:
    """The relative rounding error of the arithmetic that the model runs in."""
    device, dtype = weight.device.type, weight.dtype
    if torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return float(torch.finfo(dtype if dtype.is_floating_point else torch.bfloat16).eps)
