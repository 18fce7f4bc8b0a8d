"""A corpus's history: the inputs that `prepare` made it from, and the engines that it used."""

from pathlib import Path
from typing import NamedTuple

from fastbatch.store.formats.sidecars import encode_sidecar, read_sidecar, reading_sidecar


class Input(NamedTuple):
    """An input as it was when it was read."""

    path: str
    format: str
    size: int
    modified: int


class History(NamedTuple):
    inputs: list[Input]
    engines: list[str]
    kinds: dict[str, str]  # what each field held, such as text; empty while there is no record
    tokenizer: str  # its fingerprint, which for a function covers the ids of the first records
    definition: str  # its fingerprint without any records


def encode_history(history: History) -> bytes:
    inputs = [entry._asdict() for entry in history.inputs]
    return encode_sidecar("history", history._asdict() | {"inputs": inputs})


def read_history(path: Path) -> History | None:
    """The history in a sidecar file, or None if there is no such file."""
    stored = read_sidecar(path, "history")
    if stored is None:
        return None
    content, rest = stored
    with reading_sidecar(path):
        if bytes(rest).strip():
            raise ValueError("a history has only one line")
        content["inputs"] = [Input(**entry) for entry in content["inputs"]]
        return _checked(History(**content))


def _checked(history: History) -> History:
    inputs, engines, kinds, *fingerprints = history
    fits = (
        {tuple(map(type, entry)) for entry in inputs} == {(str, str, int, int)}
        and (type(engines), type(kinds)) == (list, dict)
        and all(type(text) is str for text in (*engines, *kinds.values(), *fingerprints))
    )
    if not fits:
        raise TypeError("a value is not of its key's type")
    return history
