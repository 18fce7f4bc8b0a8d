"""Paths, folders, globs and URLs, turned into a list of data files in a fixed order."""

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fastbatch.files.formats import COMPRESSED_SUFFIXES, binary_format, format_by_name, text_format
from fastbatch.files.records import ReadError
from fastbatch.files.stores import InputFile, Store, is_hidden, open_store
from fastbatch.files.streams import TextStream
from fastbatch.system.notices import collecting, notify
from fastbatch.system.terminal import first_few

# What Hadoop, Spark, Hive, Dask and Delta Lake leave beside a table's files.
_LEFTOVER = re.compile(
    r"_temporary|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_\w+|_tmp\..+"
    r"|_delta_log|_change_data|_symlink_format_manifest|.*_\$folder\$"
)
# What Hugging Face's datasets writes beside the data.
_DATASETS_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_DATASETS_CACHE = re.compile(r"cache-\w+\.arrow")
# How the Hub and TensorFlow Datasets name a table's files: train-00002-of-00041.parquet.
_NUMBERED = re.compile(r"(?P<stem>.+)[-.](?P<number>[0-9]+)-of-(?P<count>[0-9]+)[-.].*")
_SPLITS = ("train", "validation", "test")


def find_files(
    entries: Iterable[Any],
    format: str | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    out: Path | None = None,
) -> list[InputFile]:
    """The files of `entries`, in the order given and within each by name, but none in `out`."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
    files: dict[str, InputFile] = {}
    warnings: list[str] = []
    for entry in entries:
        store = open_store(entry, storage_options or {})
        for path in _data_files(_Listing(store, out), format is not None, warnings):
            file, identity = store.file(path), store.identity(path)
            if identity in files:
                raise ValueError(f"{file.path} is among the inputs twice, so its rows would be too")
            found = format or format_by_name(file.path) or _format_by_content(file, encoding)
            files[identity] = file.replace(format=found)
    warnings.extend(_check_copies([file.path for file in files.values()]))
    for warning in warnings:
        notify(warning)
    return list(files.values())


def _format_by_content(file: InputFile, encoding: str | None) -> str:
    with file.open() as raw:
        found = binary_format(raw.read(6))
    if found in ("parquet", "arrow"):
        return found
    try:
        # The stream's warnings come again when the file is read.
        with collecting(), TextStream(file, encoding) as stream:
            head = stream.head
    except ReadError as error:
        raise ValueError(f"{file.path}: {error.reason}") from None
    if b"\0" in head:
        raise ValueError(
            f"{file.path} is not text, Parquet or Arrow; unpack or convert it first, or if it is "
            'text, name its encoding, as in encoding="utf-16-le" (--encoding)'
        )
    return text_format(head)


def _parts(path: str) -> list[str]:
    return path.split("/")


class _Listing:
    """All the files that a store's pattern leads to, but for hidden ones and those in `out`."""

    def __init__(self, store: Store, out: Path | None) -> None:
        self.store = store
        self.matched: set[str] = set()  # by the pattern itself
        self.walked: set[str] = set()  # in the folders that it matches
        self._out = None if out is None else os.path.join(os.path.realpath(out), "")
        self._visited: set[str] = set()
        matches = store.matches()
        if not matches:
            raise FileNotFoundError(f"no file or folder matches {store.display(store.pattern)}")
        folders = []
        for path in sorted(matches, key=_parts):
            if self._is_output(path):
                if path == store.pattern:
                    shown = store.display(path)
                    raise ValueError(
                        f"the input {shown} is inside out; choose another output folder"
                    )
            elif matches[path]:
                folders.append(path)
            elif not path.endswith("/"):  # an object of such a name only stands for a folder
                self.matched.add(path)
        if folders:
            with store.connect(store.pattern) as system:
                for folder in folders:
                    self._walk(system, folder)

    def read_json(self, folder: str, name: str) -> Any:
        """The content of a small JSON file, or None if there is no such file."""
        path = posixpath.join(folder, name)
        with self.store.connect(path) as system:
            content = system.cat_file(path) if system.isfile(path) else b"null"
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            return None  # some other program's file of that name

    def _is_output(self, path: str) -> bool:
        return self._out is not None and self.store.identity(f"{path}/").startswith(self._out)

    def _walk(self, system: Any, folder: str) -> None:
        """fsspec's `find` would skip linked folders, and take one it cannot list for empty."""
        identity = self.store.identity(posixpath.join(folder, ""))
        if identity in self._visited or self._is_output(folder):
            return
        self._visited.add(identity)
        for entry in sorted(system.ls(folder, detail=True), key=lambda entry: entry["name"]):
            path = entry["name"].rstrip("/")
            if is_hidden(posixpath.basename(path)):
                continue
            if entry["type"] == "directory" or (entry.get("islink") and system.isdir(path)):
                self._walk(system, path)
            elif path == entry["name"]:
                self.walked.add(path)


def _data_files(listing: _Listing, any_name: bool, warnings: list[str]) -> list[str]:
    """Those of a listing's files that are data, in order. It adds to `warnings`."""
    store = listing.store
    if store.pattern in listing.matched:
        return [store.pattern]
    files = _without_leftovers(listing, warnings)
    saved = _SavedDatasets(listing, files)
    files -= saved.leftovers
    paths = {
        path
        for path in files - saved.unlisted
        if path in listing.matched or any_name or _is_named_as_data(path)
    }
    # A glob that matches nothing but leftovers asks for them.
    paths = paths or listing.matched
    # A glob reaches a file once for each link to its folder: only the first path is kept.
    found = {store.identity(path): path for path in sorted(paths, key=_parts, reverse=True)}
    if others := sorted(path for path in files - paths if store.identity(path) not in found):
        why, way = "whose names are not those of data files", "pass format= (--format) or "
        if not saved.unlisted.isdisjoint(others):
            why, way = "that are no part of the saved dataset", ""
        message = (
            f"left out {len(others):,} file(s) {why}: {first_few(others, show=store.display)}; "
            f"to read them, {way}give them by name or glob"
        )
        if not paths:
            raise ValueError(message)
        warnings.append(message)
    if not paths:
        raise FileNotFoundError(f"there are no files in {store.display(store.pattern)}")
    warnings.extend(saved.check_splits())
    warnings.extend(_check_numbered(store, paths - listing.matched))
    return sorted(found.values(), key=saved.sort_key)


def _is_named_as_data(path: str) -> bool:
    return bool(format_by_name(path)) and posixpath.basename(path) not in _DATASETS_METADATA


def _without_leftovers(listing: _Listing, warnings: list[str]) -> set[str]:
    """The listing's files, but for leftovers that the pattern does not spell out."""
    files, named, delta_tables = set(), set(_parts(listing.store.pattern)), set()
    for path in listing.matched | listing.walked:
        leftovers = [
            name for name in _parts(path) if name not in named and _LEFTOVER.fullmatch(name)
        ]
        if not leftovers:
            files.add(path)
        elif "_delta_log" in leftovers:
            delta_tables.add(path.partition("_delta_log")[0] or os.curdir)
    if delta_tables:
        warnings.append(
            f"{first_few(sorted(delta_tables), show=listing.store.display)} is a Delta table, "
            "whose files may hold deleted rows and older versions too; give the files of its "
            "current version"
        )
    return files


def _check_copies(paths: list[str]) -> Iterator[str]:
    """A warning, if by their names some of the files hold the rows of others."""
    first: dict[str, str] = {}
    pairs = []
    for path in paths:
        stem, suffix = os.path.splitext(path)
        plain = stem if suffix.lower() in COMPRESSED_SUFFIXES else path
        if first.setdefault(plain, path) != path:
            pairs.append(f"{first[plain]} and {path}")
    caches = {path for path in paths if _DATASETS_CACHE.fullmatch(os.path.basename(path))}
    tables = {os.path.dirname(p): p for p in paths if p.endswith(".arrow") and p not in caches}
    for path in sorted(caches):
        if table := tables.get(os.path.dirname(path)):
            pairs.append(f"{table} and {path}")
    if pairs:
        yield (
            f"reading both {first_few(pairs)}; if one is a copy of the other, its rows come twice: "
            "give only one, by name or glob"
        )


def _check_numbered(store: Store, paths: set[str]) -> Iterator[str]:
    """Warnings for a folder whose numbered files are of several splits, or are not all there."""
    series: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for path in paths:
        folder, name = posixpath.split(path)
        if match := _NUMBERED.fullmatch(name):
            series[folder, match["stem"], int(match["count"])].add(int(match["number"]))
    splits: dict[str, list[str]] = defaultdict(list)
    for (folder, stem, count), numbers in sorted(series.items()):
        if stem in _SPLITS and stem not in splits[folder]:
            splits[folder].append(stem)
        if len(numbers) < count:
            glob = store.display(posixpath.join(folder, f"{stem}*"))
            yield (
                f"only {len(numbers):,} of the {count:,} files {glob} are there, by their names; "
                "fetch the others, or to read just these, give them by name or glob"
            )
    for folder, names in splits.items():
        if len(names) > 1:
            yield _merged_splits(store, folder, names, "a glob", f"{names[-1]}-*")


def _merged_splits(store: Store, folder: str, splits: list[str], way: str, example: str) -> str:
    example = store.display(posixpath.join(folder, example))
    return (
        f"{store.display(folder or os.curdir)} holds the splits {', '.join(splits)}, whose rows "
        f"are merged; to read one, give {way}, as in {example}"
    )


class _SavedDatasets:
    """The folders that Hugging Face's datasets wrote, among those of some files."""

    def __init__(self, listing: _Listing, files: set[str]) -> None:
        self._listing = listing
        self.leftovers: set[str] = set()  # caches and metadata
        self.unlisted: set[str] = set()  # what else lies in a saved dataset's folder
        self._positions: dict[str, int] = {}  # of each listed file in its dataset
        self._splits: dict[str, list[str]] = defaultdict(list)  # by their parent folder
        by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for path in files:
            folder, name = posixpath.split(path)
            by_folder[folder][name] = path
        for folder, paths in sorted(by_folder.items()):
            if any(name.endswith(".arrow") or name == "state.json" for name in paths):
                self._add(folder, paths)
        for parent in self._splits.keys() & by_folder.keys():
            if metadata := by_folder[parent].get("dataset_dict.json"):
                self.leftovers.add(metadata)

    def sort_key(self, path: str) -> list[tuple[str, int]]:
        """Sorts by path, but a dataset's files as it lists them."""
        *folders, name = _parts(path)
        last = ("", self._positions[path]) if path in self._positions else (name, 0)
        return [*((folder, 0) for folder in folders), last]

    def check_splits(self) -> Iterator[str]:
        """A warning for each `DatasetDict` of which several splits are read."""
        for parent, splits in self._splits.items():
            if len(splits) > 1 and self._listing.read_json(parent, "dataset_dict.json") is not None:
                yield _merged_splits(self._listing.store, parent, splits, "its folder", splits[-1])

    def _add(self, folder: str, paths: dict[str, str]) -> None:
        listed = self._listed(folder)
        if listed is None and self._listing.read_json(folder, "dataset_info.json") is None:
            return
        for name, path in paths.items():
            if listed and name in listed:
                self._positions[path] = listed[name]
            elif name in _DATASETS_METADATA or _DATASETS_CACHE.fullmatch(name):
                self.leftovers.add(path)
            elif listed is not None and path not in self._listing.matched:
                self.unlisted.add(path)
        if listed is None:
            return
        missing = sorted(listed.keys() - paths.keys())
        if missing and not self._listing.walked.isdisjoint(paths.values()):
            raise FileNotFoundError(
                f"{self._listing.store.display(folder)} lacks {first_few(missing)}, which its "
                "state.json lists; copy or save the dataset again"
            )
        parent, split = posixpath.split(folder)
        self._splits[parent].append(split)

    def _listed(self, folder: str) -> dict[str, int] | None:
        """The position of each file that the folder's `state.json` lists, if it is a dataset's."""
        state = self._listing.read_json(folder, "state.json")
        try:
            return {file["filename"]: number for number, file in enumerate(state["_data_files"])}
        except (TypeError, KeyError):
            return None
