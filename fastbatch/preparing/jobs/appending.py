"""Whether a call may add to the corpus that is there, and which of its inputs are new."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fastbatch.preparing.jobs.identity import compared
from fastbatch.preparing.readers.sources import Source, place_of
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.sidecars import History, Input

_WAY_OUT = "prepare the new inputs into another folder, or all inputs afresh"


def check_options(old: CorpusFolder, options: dict[str, Any]) -> None:
    if "fingerprint" not in old.options:
        raise ValueError(f"{old.path} was not made by prepare, so it takes no append; {_WAY_OUT}")
    before, now = compared(old.options), compared(options)
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            then, here = (repr(side.get(name, "the default")) for side in (before, now))
            raise ValueError(
                f"{old.path} was prepared with {name} {then}, not {here}; an append needs the "
                "same options, which Corpus.options lists"
            )


def other_tokenizer(old: CorpusFolder) -> ValueError:
    return ValueError(
        f"{old.path} was prepared with another tokenizer, or another version of "
        f"{old.options.get('tokenizer')!r}; append with that one, or {_WAY_OUT}"
    )


def lists_no_inputs(old: CorpusFolder) -> ValueError:
    return ValueError(
        f"{old.path} does not list its inputs, so new ones cannot be told from old; first call "
        "prepare with append=True (--append) and exactly the inputs and the tokenizer that made "
        "it. If those have moved or changed since, " + _WAY_OUT
    )


def check_kinds(old: CorpusFolder, history: History, kinds: dict[str, str]) -> None:
    for field, kind in kinds.items():
        if history.kinds.get(field, kind) != kind:
            raise ValueError(
                f"field {field!r} holds {kind} in the new inputs, but {history.kinds[field]} in "
                f"{old.path}; convert them, or {_WAY_OUT}"
            )


def new_sources(old: CorpusFolder, history: History, sources: Sequence[Source]) -> list[Source]:
    """The sources that the corpus does not hold. One that it may hold in part is an error."""
    if sources[0].in_memory:
        return list(sources)
    # URLs that differ only in their query share a place.
    versions = defaultdict(set)
    for entry in history.inputs:
        versions[place_of(entry.path)].add((entry.size, entry.modified))
    by_look = {_look(entry): entry for entry in history.inputs if entry.size and entry.modified}
    new = []
    for source in sources:
        held = versions.get(place_of(source.path))
        if held is not None and (source.size, source.modified) not in held:
            raise ValueError(
                f"{source.path} has changed since it went into {old.path}; leave it out of "
                "inputs and put its new records in another file, or prepare all inputs afresh"
            )
        if held is None and (twin := by_look.get(_look(source))):
            raise ValueError(
                f"{source.path} has the name, size and time of change of {twin.path}, whose rows "
                f"{old.path} holds already; leave it out, or rename it if it is another file"
            )
        if held is None:
            new.append(source)
    return new


def first_source(history: History, sources: Sequence[Source]) -> Source | None:
    """The corpus's first input, if it can still be read as it was."""
    first = history.inputs[0]
    for source in sources:
        if tuple(source) == first and not source.in_memory:
            return source
    if not (os.path.isabs(first.path) and os.path.isfile(first.path)):
        return None
    source = Source(*first)
    return source if source.stat() == source else None


def _look(entry: Input | Source) -> tuple[str, int, int]:
    """What a file keeps when it is moved."""
    return os.path.basename(entry.path), entry.size, entry.modified
