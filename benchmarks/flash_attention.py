"""PyTorch's own flash attention for rows laid end to end, offered to transformers' models.

It takes the same boundaries as the flash-attn package, and needs nothing compiled.
"""


def attend(module, query, key, value, attention_mask, scaling=None, **inputs):
    """Causal attention inside each row. The tensors come as (lines, heads, tokens, features)."""
    import torch
    from torch.nn.attention.varlen import varlen_attn

    lines, heads, tokens, features = query.shape
    if "cu_seq_lens_q" in inputs:
        bounds, longest = inputs["cu_seq_lens_q"], inputs["max_length_q"]
    else:
        bounds = torch.arange(lines + 1, dtype=torch.int32, device=query.device) * tokens
        longest = tokens
    if key.shape[1] < heads:
        key, value = (part.repeat_interleave(heads // key.shape[1], 1) for part in (key, value))
    # Under autocast the rotary positions leave the queries and keys in float32.
    flat = (part.to(value.dtype).transpose(1, 2).flatten(0, 1) for part in (query, key, value))
    earlier_tokens = (-1, 0)
    output = varlen_attn(
        *flat, bounds, bounds, longest, longest, scale=scaling, window_size=earlier_tokens
    )
    return output.view(lines, tokens, heads, features), None


def register() -> str:
    """The name to give a model as its `attn_implementation`."""
    from transformers import AttentionInterface

    AttentionInterface.register("varlen", attend)
    return "varlen"
