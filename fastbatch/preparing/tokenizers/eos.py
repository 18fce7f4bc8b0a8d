"""The id that ends each row of a field, and warnings about a row's start and end tokens."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.store.dtypes import smallest_dtype


class EosOnce(TypedDict):
    """An end token that is added only to the rows that do not end with it already."""

    id: int
    once: bool


# Plain JSON, since a corpus records it among its options.
Eos = int | EosOnce


def resolve_eos(eos: Any, fields: Sequence[str], tokenizer: Tokenizer) -> dict[str, Eos]:
    """The argument `eos` of `prepare`, for each of the fields that it gives one."""
    if eos is None:
        return {}
    by_field = eos if isinstance(eos, Mapping) else dict.fromkeys(fields, eos)
    for name in by_field:
        check_choice(name, "a key of eos", fields)
    return {name: _resolve(by_field[name], tokenizer) for name in fields if name in by_field}


def _resolve(eos: Any, tokenizer: Tokenizer) -> Eos:
    if eos is True:
        return EosOnce(id=tokenizer.own_eos(), once=True)
    if not isinstance(eos, str):
        return as_int(eos, "eos", 0)
    found = tokenizer.token_id(eos)
    if found is None:
        raise ValueError(
            f"eos {eos!r} is not one token of the tokenizer {tokenizer.name!r}; pass a token's "
            "text, an id as an integer, or True for the tokenizer's own"
        )
    return found


def eos_id(eos: Eos) -> int:
    return eos if isinstance(eos, int) else eos["id"]


def end_rows(rows: Ragged, eos: Eos) -> Ragged:
    """The rows with `eos` at their ends, in a dtype that holds it."""
    values, offsets, end = rows.values, rows.offsets, eos_id(eos)
    dtype = smallest_dtype(int(values.min(initial=0)), max(int(values.max(initial=0)), end))
    values = values.astype(dtype, copy=False)
    wanted = np.ones(len(rows), bool)
    if not isinstance(eos, int):
        filled = rows.lengths > 0
        wanted[filled] = values[offsets[1:][filled] - 1] != end
    return Ragged.from_lengths(np.insert(values, offsets[1:][wanted], end), rows.lengths + wanted)


def closing_markers(
    tokenizer: Tokenizer, eos: Mapping[str, Eos], text_fields: Sequence[str]
) -> dict[str, int]:
    """How many of the tokenizer's own markers end each row, for the fields that end with any.

    A field to which `eos` adds a token has none: a row that is cut has not come to its end.
    """
    after = tokenizer.markers.after
    if not after:
        return {}
    adds_nothing = (None, EosOnce(id=after[-1], once=True))
    return {field: len(after) for field in text_fields if eos.get(field) in adds_nothing}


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
