"""Whether a call of `prepare` is the one that made a stored corpus, or may append to it.

Stored corpora hold these fingerprints, so the way in which they are computed must not change.
"""

import contextlib
import functools
import inspect
import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from fastbatch.files.stores import InputFile, real_path
from fastbatch.preparing.tokenizers.base import describe_code
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.sidecars import History, Input
from fastbatch.system.stamped import checksum_of

# A shard's rows are the same under either `on_error`, so one may finish the other's work, and
# `check_same_choice` guards `special_tokens`. The rest are only names: tokenizers are compared by
# their fingerprints.
_NOT_COMPARED = ("on_error", "special_tokens", "tokenizer", "revision", "fingerprint")
# The options that corpora did not always record, with their defaults. At its default, such an
# option is not stored, so the same call still recognises a corpus from before it existed.
_LATER_OPTIONS: dict[str, Any] = {
    "delimiter": None,
    "revision": None,
    "keep": [],
    "special_tokens": "error",
    "transform": None,
}
_ADVICE = "prepare the new inputs into another folder, or all inputs afresh"


def stored_options(options: dict[str, Any], tokenizer_name: str) -> dict[str, Any]:
    """The options as a corpus records them, in plain JSON."""
    stored = dict(option for option in options.items() if option not in _LATER_OPTIONS.items())
    if "transform" in stored:
        stored["transform"] = _transform_fingerprint(stored["transform"])
    return dict(json.loads(json.dumps({"tokenizer": tokenizer_name, **stored})))


def _transform_fingerprint(transform: Callable[..., Any]) -> str:
    """Its name, and a checksum of its code and of the plain values that it is made with or reads.

    So a new value of a global, of a closure's variable or of an attribute counts as a change.
    """
    function: Any = transform.func if isinstance(transform, functools.partial) else transform
    owner = getattr(function, "__self__", function)
    if not inspect.isroutine(function):
        function = function.__call__
    values = dict(getattr(owner, "__dict__", {}))
    with contextlib.suppress(TypeError, ValueError):  # a built-in has no variables
        variables = inspect.getclosurevars(function)
        values |= {**variables.globals, **variables.nonlocals}
    described = describe_code((transform, function, *sorted(values.items())))
    return f"{getattr(function, '__qualname__', '')} {checksum_of(described)[:16]}"


def _row_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of the stored options on which a shard's rows depend."""
    return {name: value for name, value in options.items() if name not in _NOT_COMPARED}


def job_identity(inputs: Sequence[Any], tokenizer: str, options: dict[str, Any]) -> dict[str, Any]:
    """All that the rows depend on. Its checksum is the corpus's `options["fingerprint"]`."""
    return {"inputs": checksum_of(inputs), "tokenizer": tokenizer, **_row_options(options)}


def with_fingerprint(
    options: dict[str, Any], inputs: Sequence[Any], tokenizer: str
) -> dict[str, Any]:
    return options | {"fingerprint": checksum_of(job_identity(inputs, tokenizer, options))}


def check_options(old: CorpusFolder, options: dict[str, Any]) -> None:
    """Refuses an append whose rows would be made otherwise than those of `old`."""
    if "fingerprint" not in old.options:
        raise ValueError(f"{old.path} was not made by prepare, so it takes no append; {_ADVICE}")
    before, now = _row_options(old.options), _row_options(options)
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            then, here = (repr(side.get(name, "the default")) for side in (before, now))
            raise ValueError(
                f"{old.path} was prepared with {name} {then}, not {here}; an append needs the "
                "same options, which Corpus.options lists"
            )


def other_tokenizer_error(old: CorpusFolder) -> ValueError:
    return ValueError(
        f"{old.path} was prepared with another tokenizer, or another version of "
        f"{old.options.get('tokenizer')!r}; append with that one, or {_ADVICE}"
    )


def no_history_error(old: CorpusFolder) -> ValueError:
    return ValueError(
        f"{old.path} does not list its inputs, so new ones cannot be told from old; first call "
        "prepare with append=True (--append) and exactly the inputs and the tokenizer that made "
        "it. If those have moved or changed since, " + _ADVICE
    )


def check_kinds(old: CorpusFolder, history: History, kinds: dict[str, str]) -> None:
    for field, kind in kinds.items():
        if history.kinds.get(field, kind) != kind:
            raise ValueError(
                f"field {field!r} holds {kind} in the new inputs, but {history.kinds[field]} in "
                f"{old.path}; convert them, or {_ADVICE}"
            )


def new_sources(
    old: CorpusFolder, history: History, sources: Sequence[InputFile]
) -> list[InputFile]:
    """The sources that the corpus does not hold. One that it may hold in part is an error."""
    if sources[0].in_memory:
        return list(sources)
    # URLs that differ only in their query share a place.
    versions = defaultdict(set)
    for entry in history.inputs:
        versions[real_path(entry.path)].add((entry.size, entry.modified))
    by_signature = {
        _file_signature(entry): entry for entry in history.inputs if entry.size and entry.modified
    }
    new = []
    for source in sources:
        held = versions.get(real_path(source.path))
        if held is not None and (source.size, source.modified) not in held:
            raise ValueError(
                f"{source.path} has changed since it went into {old.path}; leave it out of "
                "inputs and put its new records in another file, or prepare all inputs afresh"
            )
        if held is None and (original := by_signature.get(_file_signature(source))):
            raise ValueError(
                f"{source.path} has the name, size and time of change of {original.path}, whose "
                f"rows {old.path} holds already; leave it out, or rename it if it is another file"
            )
        if held is None:
            new.append(source)
    return new


def first_source(history: History, sources: Sequence[InputFile]) -> InputFile | None:
    """The corpus's first input, if it can still be read as it was."""
    first = history.inputs[0]
    for source in sources:
        if tuple(source) == first and not source.in_memory:
            return source
    if not (os.path.isabs(first.path) and os.path.isfile(first.path)):
        return None
    source = InputFile(*first)
    return source if source.stat() == source else None


def _file_signature(entry: Input | InputFile) -> tuple[str, int, int]:
    """What a file keeps when it is moved."""
    return os.path.basename(entry.path), entry.size, entry.modified
