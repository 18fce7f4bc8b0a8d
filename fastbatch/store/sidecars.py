"""The files that describe a corpus beside its manifest: its history and its vocabulary.

They stand apart so that the manifest is the same bytes whichever engine gave the ids, and so that a
loader's workers need not parse a list of a million inputs. Each is named for the manifest's
checksum and written first, so the one rename that publishes a corpus publishes them too.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.store.manifest import Manifest
from fastbatch.system.maps import map_bytes
from fastbatch.system.stamped import SHA256

SIDECAR_VERSIONS = {"history": 1, "vocabulary": 1}


def sidecar_name(kind: str, manifest: Manifest) -> str:
    return f"{kind}.{manifest.checksum[:16]}.jsonl"


def encode_sidecar(kind: str, content: dict[str, Any]) -> bytes:
    """The first line of a sidecar file."""
    content = {"format": f"fastbatch-{kind}", "version": SIDECAR_VERSIONS[kind], **content}
    return json.dumps(SHA256.add(content)).encode() + b"\n"


def read_sidecar(path: Path, kind: str) -> tuple[dict[str, Any], memoryview] | None:
    """The object on the first line, and a memory map of the rest. None if there is no file."""
    try:
        with reading_sidecar(path):
            data = map_bytes(path).data
            line_end = re.search(b"\n", data)
            size = line_end.end() if line_end else len(data)
            content = SHA256.check(dict(json.loads(bytes(data[:size]))))
            written_as = content.pop("format"), content.pop("version")
    except FileNotFoundError:
        return None
    version = SIDECAR_VERSIONS[kind]
    if written_as != (f"fastbatch-{kind}", version):
        raise ValueError(f"{path} is not a {kind} of version {version}; upgrade fastbatch")
    return content, data[size:]


@contextlib.contextmanager
def reading_sidecar(path: Path) -> Iterator[None]:
    """Reports any fault in the file's content as damage."""
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(
            f"{path} is damaged; restore it from a copy, or remove it: it holds no rows"
        ) from None


class Input(NamedTuple):
    """An input as it was when it was read."""

    path: str
    format: str
    size: int
    modified: int


class History(NamedTuple):
    """The inputs that `prepare` made a corpus from, and the engines that it used."""

    inputs: list[Input]
    engines: list[str]
    kinds: dict[str, str]  # what each field held, such as text; empty while there is no record
    tokenizer: str  # its fingerprint; that of a function includes its ids for the first records
    definition: str  # the tokenizer's fingerprint without any records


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
        return _checked_history(History(**content))


def _checked_history(history: History) -> History:
    inputs, engines, kinds, *fingerprints = history
    fits = (
        {tuple(map(type, entry)) for entry in inputs} == {(str, str, int, int)}
        and (type(engines), type(kinds)) == (list, dict)
        and all(type(text) is str for text in (*engines, *kinds.values(), *fingerprints))
    )
    if not fits:
        raise TypeError("a value is not of its key's type")
    return history
