"""Whether a path or a URL leads to a corpus, or to files that hold a table."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastbatch.files.formats import format_by_name
from fastbatch.files.stores import open_store
from fastbatch.store.fetching import offline_copy
from fastbatch.store.manifest import MANIFEST, SHARDS, UNFINISHED
from fastbatch.store.megatron import megatron_files
from fastbatch.system.files import as_path, is_url, without_file_scheme


def leads_to_corpus(entry: Any, storage_options: Mapping[str, Any]) -> bool:
    """True of a damaged or unfinished corpus too, so that `Corpus.open` says what is wrong."""
    if is_url(entry) and not entry.startswith("file://"):
        return _url_leads_to_corpus(entry, storage_options)
    text = without_file_scheme(os.fsdecode(entry))
    path = as_path(text, "source")
    if path.is_file() and format_by_name(text):
        # Lists of sound files are often called manifest.json too.
        return path.name == MANIFEST and _is_corpus_folder(path.parent)
    if _is_corpus_folder(path) or any(file.is_file() for file in megatron_files(path)):
        return True
    return not (path.exists() or glob.has_magic(text) or format_by_name(text))


def _is_corpus_folder(path: Path) -> bool:
    has_shards = (path / MANIFEST).exists() and (path / SHARDS).exists()
    return has_shards or (path / UNFINISHED).exists() or any((path / SHARDS).glob("*.npy"))


def _url_leads_to_corpus(url: str, storage_options: Mapping[str, Any]) -> bool:
    name = url.partition("?")[0].rstrip("/")
    if name.endswith((".idx", ".bin", f"/{MANIFEST}")) or offline_copy(url):
        return True
    if glob.has_magic(name.rpartition("://")[2].partition("/")[2]) or format_by_name(name):
        return False
    if url.lower().startswith(("http://", "https://")):
        return True  # a web server lists no folder, so it cannot be one of files
    store = open_store(url, storage_options)
    folder = store.pattern.rstrip("/")
    try:
        with store.connect(folder) as system:
            return any(map(system.isfile, (f"{folder}/{MANIFEST}", f"{folder}.idx")))
    except ConnectionError:
        return True  # so that `Corpus.open` reports the fault
