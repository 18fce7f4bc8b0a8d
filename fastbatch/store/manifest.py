"""`manifest.json`: what a corpus holds, and in which files."""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.system.maps import map_bytes
from fastbatch.system.stamped import SHA256

MANIFEST = "manifest.json"
SHARDS = "shards"
UNFINISHED = ".unfinished"
DEFAULT_COLUMN = "tokens"

FORMAT = "fastbatch-corpus"
# Version 2 adds "left_out", and a column's "holds" for numbers and text. Version 3 adds "appends",
# the other kinds of column, arrays, and any kind as the first. A corpus gets the lowest that fits.
VERSIONS = (1, 2, 3)
HOLDS_TIMES = ("time", "time_list")
HOLDS_BYTES = ("text", "json", "json_list", *HOLDS_TIMES)
HOLDS = ("rows", "number", "nested", "lengths", *HOLDS_BYTES)
MAX_BYTES = 256 << 20
MAX_STEP_AXES = 8
DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")),
    *(f"float{bits}" for bits in (16, 32, 64)),
)
# With no separator in it, a name cannot lead out of the folder of shards.
FILE_NAME = re.compile(r"[\w-]{1,100}\.[0-9a-f]{16}\.(npy|jsonl)", re.ASCII)
_HEX_DIGEST = re.compile(r"[0-9a-f]{64}")


class ManifestColumn(NamedTuple):
    """Whatever it `holds`, it is stored as rows.

    A "number", or an array of `step_shape`, is a row of one step. "text" is a row of UTF-8, and
    so are "json", "json_list", "time" and "time_list". "nested" has each row's numbers end to end,
    and is followed by a column of "lengths" for each level of inner lists.
    """

    name: str
    dtype: np.dtype[Any]
    step_shape: tuple[int, ...]
    holds: str = "rows"

    @property
    def holds_arrays(self) -> bool:
        return self.holds == "number" and bool(self.step_shape)


class StoredFile(NamedTuple):
    """A file among the shards: `count` steps, offsets or lines, and their checksum."""

    file: str
    count: int  # type: ignore[assignment]
    sha256: str


class Shard(NamedTuple):
    """Consecutive rows: for each column, a file of values and one of offsets."""

    rows: int
    values: tuple[StoredFile, ...]
    offsets: tuple[StoredFile, ...]


class Manifest(NamedTuple):
    columns: tuple[ManifestColumn, ...]
    shards: tuple[Shard, ...]
    options: dict[str, Any]
    skipped: StoredFile | None = None
    left_out: int = 0  # blank lines, and records that the `transform` of `prepare` dropped
    checksum: str = ""  # of the file that it was read from
    appends: tuple[int, ...] = ()  # the first row of each

    def file_names(self) -> set[str]:
        names = {stored.file for shard in self.shards for stored in shard.values + shard.offsets}
        return names | {self.skipped.file} if self.skipped else names


def encode_manifest(manifest: Manifest, indent: int | None = 1) -> bytes:
    """Without an `indent`, `json` is several times faster."""
    columns = [column._asdict() | {"dtype": column.dtype.name} for column in manifest.columns]
    for column in columns:
        if column["holds"] == "rows":
            del column["holds"]
    content = {
        "format": FORMAT,
        "version": _lowest_version(manifest),
        "rows": sum(shard.rows for shard in manifest.shards),
        "columns": columns,
        "options": manifest.options,
        "skipped": manifest.skipped and manifest.skipped._asdict(),
        **({"left_out": manifest.left_out} if manifest.left_out else {}),
        **({"appends": list(manifest.appends)} if manifest.appends else {}),
        "shards": [
            {
                "rows": shard.rows,
                "values": [stored._asdict() for stored in shard.values],
                "offsets": [stored._asdict() for stored in shard.offsets],
            }
            for shard in manifest.shards
        ],
    }
    data = json.dumps(SHA256.add(content), indent=indent).encode() + b"\n"
    if len(data) > MAX_BYTES:
        raise ValueError(f"the manifest would pass {MAX_BYTES:,} bytes; use larger shards")
    return data


def _lowest_version(manifest: Manifest) -> int:
    columns = manifest.columns
    kinds = {column.holds for column in columns}
    has_arrays = any(column.holds_arrays for column in columns)
    has_other_kinds = not kinds <= {"rows", "number", "text"}
    if manifest.appends or columns[0].holds != "rows" or has_arrays or has_other_kinds:
        return 3
    return 2 if manifest.left_out or len(kinds) > 1 else 1


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    data = map_bytes(path)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} has {len(data):,} bytes, and a manifest at most {MAX_BYTES:,}")
    content = data.tobytes()
    del data  # or an error's traceback would keep the file in use
    try:
        return decode_manifest(content)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


def decode_manifest(data: bytes) -> Manifest:
    """A checked manifest. The message of a `ValueError` is meant to follow the file's name."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"it is not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'is not the manifest of a corpus: its "format" is not "{FORMAT}"')
    version = _count(content, "version")
    if version not in VERSIONS:
        raise ValueError(
            f"has format version {version}, and this fastbatch reads up to {VERSIONS[-1]}; "
            "upgrade fastbatch"
        )
    try:
        SHA256.check(content)
    except ValueError as error:
        raise _damaged(str(error)) from None

    columns = tuple(map(_column, _field(content, "columns", list)))
    if not columns or len({column.name for column in columns}) != len(columns):
        raise _damaged('"columns" must list one or more different names')
    shards = tuple(_shard(entry, len(columns)) for entry in _field(content, "shards", list))
    if _count(content, "rows") != sum(shard.rows for shard in shards):
        raise _damaged('"rows" is not the sum of the shards\' rows')
    skipped = None if content.get("skipped") is None else _stored(content["skipped"])
    if version < 3 and columns[0].holds != "rows":
        raise _damaged("the first column must hold rows")
    kinds = [column.holds for column in columns]
    for before, after in zip([None, *kinds], [*kinds, None]):
        if before != "lengths" and (before == "nested") != (after == "lengths"):
            raise _damaged("columns of lengths must follow each nested column, and no other")
    for number, column in enumerate(columns):
        if column.holds == "number" and any(s.values[number].count != s.rows for s in shards):
            raise _damaged(f"column {column.name!r} does not have one number for each row")
    left_out = _count(content, "left_out") if "left_out" in content else 0
    options = _field(content, "options", dict)
    appends = tuple(_field(content, "appends", list)) if "appends" in content else ()
    bounds = 0, *appends, content["rows"]
    if appends and not all(type(b) is int and a < b for a, b in itertools.pairwise(bounds)):
        raise _damaged('"appends" must list rising numbers of rows')
    return Manifest(columns, shards, options, skipped, left_out, content[SHA256.key], appends)


def _damaged(why: str) -> ValueError:
    return ValueError(f"is damaged: {why}; restore it from a copy, or write the corpus again")


def _field(entry: object, key: str, kind: type) -> Any:
    if not isinstance(entry, dict) or type(entry.get(key)) is not kind:
        raise _damaged(f'"{key}" is missing, or is not of type {kind.__name__}')
    return entry[key]


def _count(entry: object, key: str) -> int:
    count: int = _field(entry, key, int)
    if not 0 <= count < 1 << 62:
        raise _damaged(f'"{key}" is out of range')
    return count


def _column(entry: Any) -> ManifestColumn:
    dtype, shape = _field(entry, "dtype", str), _field(entry, "step_shape", list)
    if dtype not in DTYPES:
        raise _damaged(f'"dtype" must be one of {", ".join(DTYPES)}')
    sizes = len(shape) <= MAX_STEP_AXES and all(type(size) is int and size > 0 for size in shape)
    if not sizes or math.prod(shape) >= 1 << 48:
        raise _damaged('"step_shape" is not the shape of an array')
    holds = entry.get("holds", "rows")
    is_bytes, is_lengths = holds in HOLDS_BYTES, holds == "lengths"
    fits = not (is_bytes or is_lengths) or (dtype, shape) == ("uint8" if is_bytes else "int64", [])
    if holds not in HOLDS or not fits:
        raise _damaged(f'"holds" must be one of {", ".join(HOLDS)}, and fit the dtype and shape')
    return ManifestColumn(_field(entry, "name", str), np.dtype(dtype), tuple(shape), holds)


def _stored(entry: object) -> StoredFile:
    file, sha256 = _field(entry, "file", str), _field(entry, "sha256", str)
    if not FILE_NAME.fullmatch(file):
        raise _damaged(f"{file[:200]!r} is not the name of a file in its {SHARDS} folder")
    if not _HEX_DIGEST.fullmatch(sha256):
        raise _damaged(f"the checksum of {file} is not a SHA-256")
    return StoredFile(file, _count(entry, "count"), sha256)


def _shard(entry: object, columns: int) -> Shard:
    rows = _count(entry, "rows")
    values = tuple(map(_stored, _field(entry, "values", list)))
    offsets = tuple(map(_stored, _field(entry, "offsets", list)))
    if len(values) != columns or [stored.count for stored in offsets] != [rows + 1] * columns:
        raise _damaged(f"a shard does not have {rows:,} rows in each of {columns} columns")
    return Shard(rows, values, offsets)
