"""Which of the files in a folder, or matched by a glob, are data."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fastbatch.preparing.readers.guessing import COMPRESSED_SUFFIXES, format_by_name
from fastbatch.preparing.readers.sources import Source
from fastbatch.system.terminal import first_few

# What Hadoop, Spark, Hive, Dask and Delta Lake leave beside a table's files.
_LEFTOVER = re.compile(
    r"_temporary|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_\w+|_tmp\..+"
    r"|_delta_log|_change_data|_symlink_format_manifest|.*_\$folder\$"
)
# What Hugging Face's datasets writes beside the data.
_DATASETS_NOTES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_DATASETS_CACHE = re.compile(r"cache-\w+\.arrow")
# How the Hub and TensorFlow Datasets name a table's files: train-00002-of-00041.parquet.
_NUMBERED = re.compile(r"(?P<stem>.+)[-.](?P<number>[0-9]+)-of-(?P<count>[0-9]+)[-.].*")
_SPLITS = ("train", "validation", "test")


class Listing(ABC):
    """The files that one entry of `inputs` leads to, in some file system."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.matched: set[str] = set()  # by the entry itself
        self.walked: set[str] = set()  # in the folders that it matches

    @abstractmethod
    def place(self, path: str) -> str:
        """What two paths to one file have in common."""

    @abstractmethod
    def source(self, path: str) -> Source: ...

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """The content of a small file, or None if there is none."""

    def shown(self, path: str) -> str:
        """The path for a message."""
        return path


def parts(path: str) -> list[str]:
    return path.split(os.sep)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def data_files(listing: Listing, any_name: bool, doubts: list[str]) -> list[str]:
    """The files to read, in order. What the user should be warned of is added to `doubts`."""
    if listing.pattern in listing.matched:
        return [listing.pattern]
    files = _without_leftovers(listing, doubts)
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
    found = {listing.place(path): path for path in sorted(paths, key=parts, reverse=True)}
    if others := sorted(path for path in files - paths if listing.place(path) not in found):
        why, way = "whose names are not those of data files", "pass format= (--format) or "
        if not saved.unlisted.isdisjoint(others):
            why, way = "that are no part of the saved dataset", ""
        message = (
            f"left out {len(others):,} file(s) {why}: {first_few(others, show=listing.shown)}; "
            f"to read them, {way}give them by name or glob"
        )
        if not paths:
            raise ValueError(message)
        doubts.append(message)
    if not paths:
        raise FileNotFoundError(f"there are no files in {listing.shown(listing.pattern)}")
    doubts.extend(saved.merged_splits())
    doubts.extend(_check_numbered(listing, paths - listing.matched))
    return sorted(found.values(), key=saved.order)


def find_copies(paths: list[str]) -> list[str]:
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
    message = (
        f"reading both {first_few(pairs)}; if one is a copy of the other, its rows come twice: "
        "give only one, by name or glob"
    )
    return [message] if pairs else []


def _check_numbered(listing: Listing, paths: set[str]) -> Iterator[str]:
    """Warnings for a folder whose numbered files are of several splits, or are not all there."""
    series: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for path in paths:
        folder, name = os.path.split(path)
        if match := _NUMBERED.fullmatch(name):
            series[folder, match["stem"], int(match["count"])].add(int(match["number"]))
    splits: dict[str, list[str]] = defaultdict(list)
    for (folder, stem, count), numbers in sorted(series.items()):
        if stem in _SPLITS and stem not in splits[folder]:
            splits[folder].append(stem)
        if len(numbers) < count:
            glob = listing.shown(os.path.join(folder, f"{stem}*"))
            yield (
                f"only {len(numbers):,} of the {count:,} files {glob} are there, by their names; "
                "fetch the others, or to read just these, give them by name or glob"
            )
    for folder, names in splits.items():
        if len(names) > 1:
            yield _merged(listing, folder, names, "a glob", f"{names[-1]}-*")


def _merged(listing: Listing, folder: str, splits: list[str], way: str, example: str) -> str:
    return (
        f"{listing.shown(folder or os.curdir)} holds the splits {', '.join(splits)}, whose rows "
        f"are merged; to read one, give {way}, as in {listing.shown(os.path.join(folder, example))}"
    )


def _is_named_as_data(path: str) -> bool:
    return bool(format_by_name(path)) and os.path.basename(path) not in _DATASETS_NOTES


def _without_leftovers(listing: Listing, doubts: list[str]) -> set[str]:
    """The listing's files, but for leftovers that the entry does not spell out."""
    files, named, delta_tables = set(), set(parts(listing.pattern)), set()
    for path in listing.matched | listing.walked:
        leftovers = [
            name for name in parts(path) if name not in named and _LEFTOVER.fullmatch(name)
        ]
        if not leftovers:
            files.add(path)
        elif "_delta_log" in leftovers:
            delta_tables.add(path.partition("_delta_log")[0] or os.curdir)
    if delta_tables:
        doubts.append(
            f"{first_few(sorted(delta_tables), show=listing.shown)} is a Delta table, whose files "
            "may hold deleted rows and older versions too; give the files of its current version"
        )
    return files


class _SavedDatasets:
    """The folders among some files that Hugging Face's datasets wrote."""

    def __init__(self, listing: Listing, files: set[str]) -> None:
        self._listing = listing
        self.leftovers: set[str] = set()  # caches and notes
        self.unlisted: set[str] = set()  # what else lies in a saved dataset's folder
        self._numbers: dict[str, int] = {}  # each listed file's position in its dataset
        self._splits: dict[str, list[str]] = defaultdict(list)  # by their parent folder
        by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for path in files:
            folder, name = os.path.split(path)
            by_folder[folder][name] = path
        for folder, paths in sorted(by_folder.items()):
            if any(name.endswith(".arrow") or name == "state.json" for name in paths):
                self._add(folder, paths)
        for parent in self._splits.keys() & by_folder.keys():
            if notes := by_folder[parent].get("dataset_dict.json"):
                self.leftovers.add(notes)

    def order(self, path: str) -> list[tuple[str, int]]:
        """Sorts by path, but a dataset's files as it lists them."""
        *folders, name = parts(path)
        last = ("", self._numbers[path]) if path in self._numbers else (name, 0)
        return [*((folder, 0) for folder in folders), last]

    def merged_splits(self) -> list[str]:
        """A warning for each `DatasetDict` of which several splits are read."""
        return [
            _merged(self._listing, parent, splits, "its folder", splits[-1])
            for parent, splits in self._splits.items()
            if len(splits) > 1 and self._notes(parent, "dataset_dict.json") is not None
        ]

    def _add(self, folder: str, paths: dict[str, str]) -> None:
        listed = self._listed(folder)
        if listed is None and self._notes(folder, "dataset_info.json") is None:
            return
        for name, path in paths.items():
            if listed and name in listed:
                self._numbers[path] = listed[name]
            elif name in _DATASETS_NOTES or _DATASETS_CACHE.fullmatch(name):
                self.leftovers.add(path)
            elif listed is not None and path not in self._listing.matched:
                self.unlisted.add(path)
        if listed is None:
            return
        missing = sorted(listed.keys() - paths.keys())
        if missing and not self._listing.walked.isdisjoint(paths.values()):
            raise FileNotFoundError(
                f"{self._listing.shown(folder)} lacks {first_few(missing)}, which its "
                "state.json lists; copy or save the dataset again"
            )
        parent, split = os.path.split(folder)
        self._splits[parent].append(split)

    def _listed(self, folder: str) -> dict[str, int] | None:
        """The position of each file that the folder's `state.json` lists, if it is a dataset's."""
        try:
            files = self._notes(folder, "state.json")["_data_files"]
            return {file["filename"]: number for number, file in enumerate(files)}
        except (TypeError, KeyError):
            return None

    def _notes(self, folder: str, name: str) -> Any:
        try:
            return json.loads(self._listing.read(os.path.join(folder, name)) or b"null")
        except (ValueError, RecursionError):
            return None  # some other program's file of that name
