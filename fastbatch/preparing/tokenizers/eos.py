"""The id that ends each row of a field."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.store.dtypes import smallest_dtype
from fastbatch.system.notices import notify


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
    ended = [name for name in fields if by_field.get(name, False) is not False]
    return {name: _resolve(by_field[name], tokenizer) for name in ended}


def _resolve(eos: Any, tokenizer: Tokenizer) -> Eos:
    found = _find_id(eos, tokenizer)
    is_once = eos is True or tokenizer.markers.after[-1:] == (found,)
    return EosOnce(id=found, once=True) if is_once else found


def _find_id(eos: Any, tokenizer: Tokenizer) -> int:
    if eos is True:
        own = tokenizer.own_eos()
        if own is None:
            listed = ", ".join(map(repr, list(tokenizer.special.ids)[:8]))
            hint = f" (its special tokens include {listed})" if listed else ""
            raise ValueError(
                f"eos is True, but the tokenizer {tokenizer.name!r} does not say which token ends "
                f"a text; pass that token's text or id{hint}"
            )
        return own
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


def end_rows(rows: Ragged, eos: Eos, tokenizer: Tokenizer) -> Ragged:
    """The rows with `eos` at their ends, in a dtype that holds it. No special token comes twice."""
    values, offsets, end = rows.values, rows.offsets, eos_id(eos)
    dtype = smallest_dtype(int(values.min(initial=0)), max(int(values.max(initial=0)), end))
    values = values.astype(dtype, copy=False)
    wanted = np.ones(len(rows), bool)
    if not isinstance(eos, int) or end in tokenizer.special.ids.values():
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


def warn_of_unknown_eos(tokenizer: Tokenizer, eos: Mapping[str, Eos]) -> None:
    """The user's model may well have an embedding for an id that its tokenizer lacks."""
    for end in sorted(set(map(eos_id, eos.values()))):
        if tokenizer.lacks(end):
            notify(
                f"eos={end} is not in the vocabulary of the tokenizer {tokenizer.name!r}, so its "
                "model may have no embedding for it; pass eos=True for the tokenizer's own"
            )
