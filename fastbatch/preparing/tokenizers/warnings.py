"""Warnings about ids that are probably not what the user meant."""

from collections.abc import Mapping, Sequence

from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, eos_id


def token_warnings(
    tokenizer: Tokenizer, eos: Mapping[str, Eos], text_fields: Sequence[str]
) -> list[str]:
    """The messages for a call. `text_fields` are the fields that are tokenized each on its own."""
    name, markers = tokenizer.name, tokenizer.markers
    messages = list(tokenizer.warnings)
    for field, end in eos.items():
        if tokenizer.lacks(eos_id(end)):
            messages.append(
                f"eos={eos_id(end)} is not in the vocabulary of the tokenizer {name!r}, so its "
                "model may have no embedding for it; pass eos=True for the tokenizer's own"
            )
        elif field in text_fields and markers.after and markers.after[-1] == end:
            messages.append(
                f"the tokenizer {name!r} ends every text with {end} itself, so eos={end} gives "
                "each row that id twice; leave eos out, or pass eos=True"
            )
    if len(text_fields) > 1 and markers.before:
        messages.append(
            f"the tokenizer {name!r} starts each of the fields {list(text_fields)} with "
            f"{list(markers.before)}, so joining them puts a start marker inside the row. For a "
            "prompt and its completion, pass prompt= and completion= in place of field=; to "
            "have no markers, pass add_special_tokens=False"
        )
    return list(dict.fromkeys(messages))
