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

from fastbatch.files.copies import find_repacked
from fastbatch.files.formats import compression_suffix, name_stem
from fastbatch.files.stores import VERSION_BITS, InputFile, real_path
from fastbatch.preparing.jobs.functions import Reads
from fastbatch.preparing.tokenizers.base import describe_code
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.sidecars import History, Input
from fastbatch.system.stamped import checksum_of

# A shard's rows are the same under either `on_error`, so one may finish the other's work, and
# `check_same_choice` guards `special_tokens`. The rest are only names: tokenizers are compared by
# their fingerprints.
_NAMES = ("tokenizer", "revision", "fingerprint")
_NOT_COMPARED = ("on_error", "special_tokens", *_NAMES)
# The options that corpora did not always record, with their defaults. At its default, such an
# option is not stored, so the same call still recognises a corpus from before it existed.
_LATER_OPTIONS: dict[str, Any] = {
    "delimiter": None,
    "revision": None,
    "keep": [],
    "special_tokens": "error",
    "transform": None,
    "transform_version": None,
}
# The keys by which a corpus or unfinished work knows the user's functions, beyond their code.
_VERSION, _READS, _ATTEMPT = "transform_version", "function_variables", "unversioned function"
AFRESH = "pass overwrite=True (--overwrite)"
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


class Functions:
    """Whether a call's `transform` and tokenizer function are those of earlier work.

    Their code is always compared. What they read is too, unless `transform_version` stands for it.
    """

    def __init__(self, functions: list[Any], version: str | None) -> None:
        self._reads, self._version = Reads(functions), version
        checksum = self._reads.checksum
        self.options = {_READS: checksum} if checksum and version is None else {}
        # Work that cannot be compared is no other attempt's, until the user vouches for it.
        is_unknown = self._reads.unknown and version is None
        self.attempt = {_ATTEMPT: os.urandom(8).hex()} if is_unknown else {}

    def as_in(self, before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        """`now`, but with what `before` says of the functions, if the user vouches for them."""
        checksum, keys = self._reads.checksum, (_VERSION, _READS, _ATTEMPT)
        if _VERSION in before:
            vouched = before[_VERSION] == self._version
        else:
            vouched = bool(before and self._version) and before.get(_READS, checksum) == checksum
        if not vouched:
            return now
        others = {key: value for key, value in now.items() if key not in keys}
        return others | {key: before[key] for key in keys if key in before}

    def doubt(self, before: dict[str, Any], out: object, afresh: str) -> str | None:
        """The message for earlier work whose functions are not, or may not be, this call's."""
        checksum = self._reads.checksum
        if _VERSION in before:
            return None
        if before.get(_READS, checksum) != checksum:
            return (
                f"{out} was prepared with another tokenizer or transform, or with other values in "
                f"the variables that it reads; {afresh}. If the function keeps a cache or a count, "
                "also pass transform_version from now on"
            )
        if self._version:
            return None
        unknown = self._reads.unknown or (checksum and _READS not in before and "its variables")
        if not unknown:
            return None
        return (
            f"the transform or tokenizer function may not be the one that {out} was made with, "
            f"since {unknown} cannot be compared; if it is, pass any text as transform_version, "
            f"and if not, {afresh}"
        )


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


def is_same_call(
    before: dict[str, Any], now: dict[str, Any], inputs: Sequence[Any], tokenizer: str
) -> bool:
    """Whether a call with these options, inputs and tokenizer made a corpus that has `before`."""
    others = {key: value for key, value in now.items() if key not in _NAMES}
    names = {key: before[key] for key in _NAMES if key in before}
    return before == with_fingerprint(others | names, inputs, tokenizer)


def check_options(old: CorpusFolder, options: dict[str, Any], functions: Functions) -> None:
    """Refuses an append whose rows would be made otherwise than those of `old`."""
    if "fingerprint" not in old.options:
        raise ValueError(f"{old.path} was not made by prepare, so it takes no append; {_ADVICE}")
    if doubt := functions.doubt(old.options, old.path, _ADVICE):
        raise ValueError(doubt)
    before, now = _row_options(old.options), _row_options(functions.as_in(old.options, options))
    for name in (_VERSION, *before, *now):
        if before.get(name) != now.get(name):
            then, here = (repr(side.get(name, "the default")) for side in (before, now))
            raise ValueError(
                f"{old.path} was prepared with {name} {then}, not {here}; an append needs the "
                "same options, which Corpus.options lists"
            )


def other_tokenizer(old: CorpusFolder, name: str) -> str:
    """Says that the tokenizer `name` did not make `old`."""
    stored = old.options.get("tokenizer")
    message = f"{old.path} was prepared with another tokenizer, or another version of {stored!r}"
    # Only 0.1 ran a Hugging Face tokenizer and stored no list of its tokens.
    if stored == name and old.vocabulary and not old.vocabulary.read_tokens:
        message += (
            " (fastbatch 0.1 used its tokenizer.json alone; for those ids, pass that file as a "
            "loaded tokenizers.Tokenizer)"
        )
    return message


def other_tokenizer_error(old: CorpusFolder, name: str) -> ValueError:
    return ValueError(f"{other_tokenizer(old, name)}; append with that one, or {_ADVICE}")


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
    held: dict[str, list[Input]] = defaultdict(list)  # URLs that differ in their query share a key
    for entry in history.inputs:
        held[real_path(entry.path)].append(entry)
    by_stem = {name_stem(place): entries[0] for place, entries in held.items()}
    by_version, by_time = defaultdict(list), defaultdict(list)
    for entry in history.inputs:
        if entry.size and entry.modified:
            by_version[entry.size, entry.modified].append(entry)
            # gzip, zstd and xz give their output the time of their input, and bzip2 its seconds.
            for time in {entry.modified, entry.modified - entry.modified % 10**9}:
                by_time[time].append(entry)
    places = [real_path(source.path) for source in sources]
    new, given = [], set(places)
    for source, place in zip(sources, places):
        if place in held:
            if _is_new_at_its_place(source, held[place], old):
                new.append(source)
            continue
        if (original := by_stem.get(name_stem(place))) and real_path(original.path) not in given:
            raise _held_already(source, "the name, but for its extension,", original, old)
        for original in by_version[source.size, source.modified]:
            if os.path.basename(original.path) == os.path.basename(source.path):
                raise _held_already(source, "the name, size and time of change", original, old)
            if real_path(original.path) not in given and not os.path.exists(original.path):
                raise _held_already(source, "the size and time of change", original, old)
        for original in by_time[source.modified]:
            is_gone = real_path(original.path) not in given and not os.path.exists(original.path)
            if is_gone and compression_suffix(original.path) != compression_suffix(source.path):
                raise _held_already(source, "the time of change", original, old)
        new.append(source)
    if found := find_repacked(new, [InputFile(*entry) for entry in history.inputs]):
        raise ValueError(
            f"{found[0].path} is a copy of {found[1].path} but for its compression, and {old.path} "
            "holds those rows already; leave it out, or to add them again, give a copy with a new "
            "name and the first one's compression"
        )
    return new


def _is_new_at_its_place(source: InputFile, entries: list[Input], old: CorpusFolder) -> bool:
    """Whether a URL's query chooses another file than those of `entries`. A change is an error."""
    choice, version = divmod(source.modified, 1 << VERSION_BITS)
    # An entry that records no choice may be of any.
    same = [e for e in entries if not choice or e.modified >> VERSION_BITS in (0, choice)]
    if any(e.size == source.size and e.modified in (source.modified, version) for e in same):
        return False
    if same:
        raise ValueError(
            f"{source.path} has changed since it went into {old.path}; leave it out of "
            "inputs and put its new records in another file, or prepare all inputs afresh"
        )
    return True


def _held_already(source: InputFile, what: str, original: Input, old: CorpusFolder) -> ValueError:
    return ValueError(
        f"{source.path} has {what} of {original.path}, whose rows {old.path} holds already; leave "
        "it out, or if it is another file, give a copy of it with a new name"
    )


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
