"""Special tokens that stand in a user's text, which may mean the token or its letters.

To encode the letters, a second copy of the tokenizer has its special tokens under aliases. A chat
template's own markers are rewritten to those aliases, and so they alone stay tokens.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.files.records import ReadError
from fastbatch.system.files import write_whole

CHOICES = ("error", "text", "keep")
_UNKNOWN = re.compile(r"\W*unk(nown)?\W*", re.IGNORECASE)
_FIRST_ALIAS = 0x100000  # the start of a plane of Unicode for private use
_CHOICE_FILE = "special_tokens"


class SpecialTokens:
    """The special tokens' `ids` in a vocabulary of `size`, and the `choice` of their meaning."""

    def __init__(self, ids: Mapping[str, int], size: int, choice: str) -> None:
        self.choice = choice
        self.ids = {text: number for text, number in ids.items() if not _UNKNOWN.fullmatch(text)}
        # An alias is as long as its token, so that positions in a text stay the same.
        self.aliases = {text: chr(_FIRST_ALIAS + n) * len(text) for n, text in enumerate(self.ids)}
        longest_first = sorted(self.ids, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or r"\A(?!)")
        # Vocabularies have these at their start and end, so the widest gap holds most other ids.
        self._sorted = np.array(sorted(self.ids.values()), np.int64)
        bounds = np.concatenate([[-1], self._sorted, [size]])
        gap = int(np.diff(bounds).argmax())
        self._gap = int(bounds[gap]) + 1, int(bounds[gap + 1]) - 1

    def rows_with_more(self, ids: Ragged, count: int) -> Int64Array:
        """The rows that have more than `count` special tokens."""
        values, (low, high) = ids.values, self._gap
        if not len(values) or low <= values.min() <= values.max() <= high:
            return np.empty(0, np.int64)
        places = np.flatnonzero((values < low) | (values > high))
        places = places[np.isin(values[places], self._sorted)]
        if len(places) == count * len(ids):
            return places[:0]
        return np.flatnonzero(np.diff(np.searchsorted(places, ids.offsets)) > count)

    def error(self, text: str, line: int = 0) -> ReadError:
        """What stops the job at a text with a special token. Skipping does not pass over it."""
        found = self.pattern.search(text)
        start, stop = found.span() if found else (0, 0)
        token = f"the special token {found[0]!r}" if found else "a special token"
        return ReadError(
            line,
            f"the text {text[max(start - 30, 0) : stop + 30]!r} holds {token}; pass "
            'special_tokens="text" (--special-tokens text) to encode its letters, or "keep" to '
            "make it that token",
            None if line else text,
        )

    def hide(self, value: Any) -> Any:
        """A record's value with a letter for the first character of each special token in it."""
        if isinstance(value, str):
            return self.pattern.sub(lambda found: "x" + found[0][1:], value)
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return list(map(self.hide, value)) if isinstance(value, list) else value

    def with_aliases(self, text: str, hidden: str) -> str | None:
        """`text` with an alias wherever `hidden` still has a token. None if the two do not fit."""
        if len(text) != len(hidden) or any(alias in text for alias in self.aliases.values()):
            return None
        pieces, done = [], 0
        for found in self.pattern.finditer(hidden):
            if not text.startswith(found[0], found.start()):
                return None
            pieces += [text[done : found.start()], self.aliases[found[0]]]
            done = found.end()
        return "".join([*pieces, text[done:]])


def rename_tokens(source: bytes, aliases: Mapping[str, str]) -> bytes:
    """A tokenizer.json in which these tokens have other texts, and the same ids."""
    definition = json.loads(source)
    for token in definition["added_tokens"]:
        token["content"] = aliases.get(token["content"], token["content"])
    # The model may list them too, and T5's would then make them of their letters.
    model = definition["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {aliases.get(text, text): n for text, n in model["vocab"].items()}
    else:
        model["vocab"] = [[aliases.get(text, text), score] for text, score in model["vocab"]]
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    return json.dumps(definition).encode()


def replace_rows(rows: Ragged, chosen: Int64Array, others: Ragged) -> Ragged:
    """`rows` with `others` in the places `chosen`."""
    order = np.arange(len(rows))
    order[chosen] = len(rows) + np.arange(len(chosen))
    return Ragged.concatenate([rows, others]).take(order)


def check_same_choice(scratch: Path, choice: str) -> None:
    """Work that was done under "error" met no special token, so either choice may finish it."""
    path = scratch / _CHOICE_FILE
    if not path.exists() and choice != "error":
        write_whole(path, choice.encode(), scratch)
    elif path.exists() and (earlier := path.read_text()) != choice:
        raise ValueError(
            f'this job was begun with special_tokens="{earlier}"; pass that to finish it, or '
            f"delete {scratch} to begin again"
        )
