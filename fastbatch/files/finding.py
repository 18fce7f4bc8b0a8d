"""Paths, folders, globs and URLs, turned into a list of data files in a fixed order."""

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from fastbatch.files import conventions
from fastbatch.files.formats import (
    after_extension,
    binary_format,
    format_by_name,
    name_stem,
    text_format,
    without_compression,
)
from fastbatch.files.records import ReadError
from fastbatch.files.stores import InputFile, Store, as_storage_options, is_hidden, open_store
from fastbatch.files.streams import TextStream
from fastbatch.system.notices import collecting, notify
from fastbatch.system.terminal import first_few

_INSIST = "to read them all the same, give a list of the files"


def find_files(
    entries: Iterable[Any],
    format: str | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    out: Path | None = None,
) -> list[InputFile]:
    """The files of `entries`, in the order given and within each by name, but none in `out`."""
    storage_options = as_storage_options(storage_options)
    files: dict[str, InputFile] = {}
    warnings: list[str] = []
    for entry in entries:
        store = open_store(entry, storage_options)
        listing = _Listing(store, out)
        for path in _data_files(listing, format, warnings):
            file, identity = store.file(path), store.identity(path)
            if not file.size and path not in listing.matched and _numbered(path):
                raise ValueError(
                    f"{file.path} is empty, as after a failed download; fetch it again, or to "
                    "read the files as they are, give them by name or glob"
                )
            if identity in files:
                raise ValueError(f"{file.path} is among the inputs twice, so its rows would be too")
            found = format or format_by_name(file.path) or _format_by_content(file, encoding)
            files[identity] = file.replace(format=found)
    # A shell turns a glob into a list, so for such plain copies not even a list insists.
    paths = [file.path for file in files.values()]
    way = "or rename one if they differ (Corpus.open opens a corpus that was made of both)"
    _check_copies(paths, without_compression, way)
    _check_caches(paths)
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


def _data_files(listing: _Listing, format: str | None, warnings: list[str]) -> list[str]:
    """Those of a listing's files that are data, in order. It adds to `warnings`."""
    store = listing.store
    if store.pattern in listing.matched:
        return [store.pattern]
    files = _without_leftovers(listing)
    saved = _SavedDatasets(listing, files)
    files -= saved.leftovers
    paths = {
        path
        for path in files - saved.unlisted
        if path in listing.matched or format or _is_named_as_data(path)
    }
    if format != "text":
        paths -= _notes(paths, listing.matched)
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
        _check_left_out(store, [path for path in others if path not in saved.unlisted], paths)
        warnings.append(message)
    if not paths:
        raise FileNotFoundError(f"there are no files in {store.display(store.pattern)}")
    ordered = sorted(found.values(), key=saved.sort_key)
    _check_table_logs(store, ordered)
    saved.check_splits()
    _check_splits(store, ordered)
    _check_numbered(store, paths - listing.matched)
    _check_copies([*map(store.display, ordered)], name_stem, f"or {_INSIST}")
    return ordered


def _is_named_as_data(path: str) -> bool:
    is_metadata = posixpath.basename(path) in conventions.DATASETS_METADATA
    return bool(format_by_name(path)) and not is_metadata


def _numbered(path: str) -> re.Match[str] | None:
    return conventions.NUMBERED.fullmatch(posixpath.basename(path))


def _notes(paths: set[str], matched: set[str]) -> set[str]:
    """The READMEs and the like beside data. A glob that gives only plain text asks for them."""
    notes = {path for path in paths if conventions.NOTES.fullmatch(posixpath.basename(path))}
    if not notes or notes == paths:
        return set()
    only_text = all(format_by_name(path) in ("text", None) for path in paths - notes)
    return notes - matched if only_text else notes


def _without_leftovers(listing: _Listing) -> set[str]:
    """The listing's files, but for leftovers that the pattern does not spell out."""
    named = set(_parts(listing.store.pattern))
    return {
        path
        for path in listing.matched | listing.walked
        if not any(map(conventions.LEFTOVER.fullmatch, set(_parts(path)) - named))
    }


def _check_left_out(store: Store, others: list[str], paths: set[str]) -> None:
    """Refuses to leave out what is named as more of the data: a rotated log, or half a download."""
    stems = set(map(name_stem, paths))
    series = set(map(_without_digits, stems))
    for path in others:
        stem, extension = posixpath.splitext(without_compression(path))
        is_table = extension.lower() in conventions.UNREAD_TABLES
        is_part = extension.lower() in conventions.ANY_CONTENT and _without_digits(stem) in series
        # A file with the name of one that is read is taken for its source.
        if (is_table or is_part) and stem not in stems:
            raise ValueError(
                f"{store.display(path)} may hold rows too, but its name is not that of a format "
                "that is read; convert it, or give a glob that leaves it out"
            )
        rest = after_extension(posixpath.basename(path))
        is_unpacked = rest == ".zip" and path[: -len(rest)] in paths
        if rest and not is_unpacked and not conventions.COMPANION.fullmatch(rest):
            raise ValueError(
                f"{store.display(path)} may hold rows too, but its name does not end as that of a "
                "data file; give a glob that takes it in or leaves it out"
            )


def _without_digits(path: str) -> str:
    return re.sub("[0-9]+", "", path)


def _check_copies(paths: list[str], key: Callable[[str], str], way: str) -> None:
    """Refuses two files that have the same `key`, since one is probably a copy of the other."""
    first: dict[str, str] = {}
    for path in paths:
        if (other := first.setdefault(key(path), path)) != path:
            raise ValueError(
                f"by their names, {other} and {path} hold the same rows, which would come twice; "
                f"give only one, by name or glob, {way}"
            )


def _check_caches(paths: list[str]) -> None:
    caches = {p for p in paths if conventions.DATASETS_CACHE.fullmatch(os.path.basename(p))}
    tables = {os.path.dirname(p): p for p in paths if p.endswith(".arrow") and p not in caches}
    for path in sorted(caches):
        if table := tables.get(os.path.dirname(path)):
            raise ValueError(
                f"{path} is a cache of the rows in {table}, which would come twice; give their "
                "folder (Corpus.open opens a corpus that was made of both)"
            )


def _check_table_logs(store: Store, paths: list[str]) -> None:
    """Refuses the files of a table that keeps those of its older versions too."""
    folders = set()
    for folder in {posixpath.dirname(p) for p in paths if format_by_name(p) == "parquet"}:
        while folder not in folders:
            folders.add(folder)
            is_inside = len(folder) > len(store.root)
            if is_inside or conventions.PARTITION.fullmatch(posixpath.basename(folder)):
                folder = posixpath.dirname(folder)
    for folder in sorted(folder for folder in folders if "=" not in posixpath.basename(folder)):
        for kind, (log, ending) in conventions.TABLE_LOGS.items():
            if any(name.endswith(ending) for name in store.names_in(posixpath.join(folder, log))):
                raise ValueError(
                    f"{store.display(folder)} is a table of {kind}, whose files may hold deleted "
                    "rows and older versions too; give a list of the files of its current version"
                )


def _check_splits(store: Store, paths: list[str]) -> None:
    """Refuses files whose paths are alike up to the names of different splits."""
    splits: dict[str, dict[str | None, str]] = defaultdict(dict)  # by what comes before the name
    for path in paths:
        # A capital starts a word, as in imdbTrain.csv.
        words = re.sub("(?<=[a-z])(?=[A-Z])", " ", path[len(store.root) :]).lower()
        for match in conventions.SPLIT.finditer(words):
            before = _without_digits(words[: match.start()])
            splits[before].setdefault(match.lastgroup, path)
    for examples in splits.values():
        if len(examples) > 1:
            raise _merged_splits(store, examples.values())


def _merged_splits(store: Store, examples: Collection[str]) -> ValueError:
    return ValueError(
        f"{store.display(store.pattern)} holds several splits, whose rows would be merged: "
        f"{first_few(list(examples), show=store.display)}; give the file, folder or glob of one "
        f"split, or {_INSIST}"
    )


def _check_numbered(store: Store, paths: set[str]) -> None:
    """Refuses a folder whose numbered files are not all there."""
    series: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for path in paths:
        if match := _numbered(path):
            key = posixpath.dirname(path), match["stem"], int(match["count"])
            series[key].add(int(match["number"]))
    for (folder, stem, count), numbers in sorted(series.items()):
        if len(numbers) < count:
            glob = store.display(posixpath.join(folder, f"{stem}*"))
            raise FileNotFoundError(
                f"only {len(numbers):,} of the {count:,} files {glob} are there, by their names; "
                "fetch the others, or to read just these, give them by name or glob"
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

    def check_splits(self) -> None:
        """Refuses several splits of a `DatasetDict`, whatever they are called."""
        for parent, splits in self._splits.items():
            if len(splits) > 1 and self._listing.read_json(parent, "dataset_dict.json") is not None:
                raise _merged_splits(self._listing.store, splits)

    def _add(self, folder: str, paths: dict[str, str]) -> None:
        listed = self._listed(folder)
        if listed is None and self._listing.read_json(folder, "dataset_info.json") is None:
            return
        for name, path in paths.items():
            if listed and name in listed:
                self._positions[path] = listed[name]
            elif name in conventions.DATASETS_METADATA or conventions.DATASETS_CACHE.fullmatch(
                name
            ):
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
        self._splits[posixpath.dirname(folder)].append(folder)

    def _listed(self, folder: str) -> dict[str, int] | None:
        """The position of each file that the folder's `state.json` lists, if it is a dataset's."""
        state = self._listing.read_json(folder, "state.json")
        try:
            return {file["filename"]: number for number, file in enumerate(state["_data_files"])}
        except (TypeError, KeyError):
            return None
