"""A corpus's history: the inputs that `prepare` made it from, and the engines that it used.

It is a file of its own, so that the manifest is the same bytes whichever engine gave the ids, and
a loader's workers need not parse a list of a million inputs. It is named for the manifest's
checksum and written first, so the one rename that publishes a corpus publishes its history too.
"""

import json
from pathlib import Path
from typing import NamedTuple

from fastbatch.store.formats.manifest import Manifest
from fastbatch.system.maps import map_bytes
from fastbatch.system.stamped import SHA256

FORMAT = "fastbatch-history"
VERSION = 1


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


def history_name(manifest_checksum: str) -> str:
    return f"history.{manifest_checksum[:16]}.jsonl"


def encode_history(history: History) -> bytes:
    content = {"format": FORMAT, "version": VERSION, **history._asdict()}
    content["inputs"] = [entry._asdict() for entry in history.inputs]
    return json.dumps(SHA256.add(content)).encode() + b"\n"


def read_history(shards: Path, manifest: Manifest) -> History | None:
    """The history of the corpus that `manifest` describes, if it has one."""
    path = shards / history_name(manifest.checksum)
    try:
        content = SHA256.check(dict(json.loads(map_bytes(path).tobytes())))
        known = (content.pop("format"), content.pop("version")) == (FORMAT, VERSION)
        if known:
            content["inputs"] = [Input(**entry) for entry in content["inputs"]]
            return _checked(History(**content))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(
            f"{path} is damaged; restore it from a copy, or remove it: it holds no rows"
        ) from None
    raise ValueError(f"{path} is not a history of version {VERSION}; upgrade fastbatch")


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
