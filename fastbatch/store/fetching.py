"""A corpus at a URL, copied into a cache on the local disk.

A copy's folder is named for its manifest's checksum. So no part of the URL reaches the disk, and a
corpus that was replaced at its URL gets a new folder, while running jobs keep the old one.
"""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fastbatch.files.redaction import clean_url
from fastbatch.files.stores import open_store
from fastbatch.store.manifest import (
    MANIFEST,
    SHARDS,
    UNFINISHED,
    Manifest,
    Shard,
    StoredFile,
    decode_manifest,
)
from fastbatch.store.shard_files import check_shard, read_lines
from fastbatch.store.sidecars import read_history, sidecar_name
from fastbatch.store.vocabulary import verify_vocabulary
from fastbatch.system.files import replace_file, sync_file, sync_folder, write_whole
from fastbatch.system.thread_pool import ThreadPool

_SHARDS_AT_ONCE = 8  # one connection rarely fills the link to an object store
_OFFLINE = "FASTBATCH_OFFLINE"
_SIDECAR_CHECKS: dict[str, Callable[[Path], object]] = {
    "history": read_history,
    "vocabulary": verify_vocabulary,
}


def fetch_corpus(
    url: str, cache: Path | None, storage_options: Mapping[str, Any]
) -> tuple[Path, str]:
    """The folder of a whole copy of the corpus that is at `url` now, and `url` without secrets."""
    cache = cache or _default_cache()
    if copy := offline_copy(url, cache):
        return copy, clean_url(url)
    try:
        remote = _RemoteFolder(url, storage_options)
        data, manifest = remote.read_manifest()
    except ConnectionError as error:
        if not (copy := _latest_copy(url, cache)):
            raise
        raise ConnectionError(
            f"{error}. To work offline with the copy that was last fetched from there, set "
            f"{_OFFLINE}=1, or open {copy}"
        ) from None
    folder = _complete_copy(remote, data, manifest, cache)
    with contextlib.suppress(PermissionError):  # another user's mark does as well
        (folder / _mark(url)).touch()
    return folder, remote.shown


def offline_copy(url: str, cache: Path | None = None) -> Path | None:
    """The copy that stands in for `url`, if there is one and the user has chosen to work offline.

    Only the server knows whether a copy is still current, and a rank that fell back on its own
    could read other rows than the rest. So it is never done unasked.
    """
    return _latest_copy(url, cache or _default_cache()) if os.environ.get(_OFFLINE) == "1" else None


def _latest_copy(url: str, cache: Path) -> Path | None:
    marks = sorted(cache.glob(f"corpus-*/{_mark(url)}"), key=os.path.getmtime)
    return marks[-1].parent if marks else None


def _mark(url: str) -> str:
    """The name of an empty file in each copy that came from `url`, whose query may choose it."""
    place = clean_url(url).removesuffix(f"/{MANIFEST}").rstrip("/") + "?" + url.partition("?")[2]
    return f"from-{hashlib.sha256(place.encode()).hexdigest()[:32]}"


def fetch_again(url: str, checksum: str) -> Path:
    """This machine's copy of the corpus with that `checksum`, which another fetched from `url`."""
    folder = _folder_of(checksum, _default_cache())
    if (folder / MANIFEST).exists():
        return folder
    try:
        remote = _RemoteFolder(url, {})
        data, manifest = remote.read_manifest()
    except OSError as error:
        raise type(error)(
            f"{error}. A pickle holds no credentials; if the corpus needs some, open it on this "
            "machine once before unpickling"
        ) from None
    if manifest.checksum != checksum:
        raise ValueError(f"{url} has changed since it was pickled; open it again")
    return _complete_copy(remote, data, manifest, folder.parent)


def _folder_of(checksum: str, cache: Path) -> Path:
    return cache / f"corpus-{checksum[:32]}"


def _complete_copy(remote: "_RemoteFolder", data: bytes, manifest: Manifest, cache: Path) -> Path:
    import filelock  # reading a local corpus does not need it

    folder = _folder_of(manifest.checksum, cache)
    (folder / SHARDS).mkdir(parents=True, exist_ok=True)
    # The fallback, a mere file, could outlive a crash and block every later call.
    with filelock.FileLock(folder / "lock", fallback_to_soft=False):
        _Download(remote, manifest, folder).complete(data)
    return folder


def _default_cache() -> Path:
    if chosen := os.environ.get("FASTBATCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fastbatch"


class _RemoteFolder:
    """The files of a corpus at a URL. `shown` is that URL without its secrets."""

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        is_web = url.lower().startswith(("http://", "https://"))
        if is_web:  # the store would take a final slash for a web page
            url = re.sub(r"^([^?#]*?)/*(?=[?#]|$)", r"\1", url)
        self._store: Any = open_store(url, storage_options)
        path = self._store.pattern
        # A query, such as a token, goes with every file.
        path, mark, query = path.partition("#")[0].partition("?") if is_web else (path, "", "")
        self._path, self._query = path.removesuffix(f"/{MANIFEST}").rstrip("/"), mark + query
        self.shown: str = self._store.display(self._path + self._query)

    def read_manifest(self) -> tuple[bytes, Manifest]:
        data = self._request(MANIFEST, lambda system, key: system.cat_file(key))
        if data is None:
            raise FileNotFoundError(
                f"{self.shown} is not a corpus: it has no {MANIFEST}. If it is Megatron's .idx and "
                ".bin, which have no checksums, copy them to a disk and open them there"
            )
        try:
            return data, decode_manifest(data)
        except ValueError as error:
            raise ValueError(f"{self.shown}/{MANIFEST} {error}") from None

    def download(self, name: str, target: Path, *, is_optional: bool = False) -> bool:
        """Copies a file among the shards to `target`. False if there is no such file."""

        def copy(system: Any, key: str) -> bool:
            try:
                system.get_file(key, str(target))
            except Exception as error:  # each client has its own classes
                # S3 says "forbidden" of a missing file to those who may not list the bucket.
                status = getattr(error, "status", None)
                if is_optional and (isinstance(error, PermissionError) or status == 403):
                    return False
                raise
            return True

        return bool(self._request(f"{SHARDS}/{name}", copy))

    def _request(self, name: str, action: Callable[[Any, str], Any]) -> Any:
        """The result of `action` on the file system and the file's path; None if it is missing."""
        key = f"{self._path}/{name}{self._query}"

        def attempt(system: Any) -> Any:
            try:
                return action(system, key)
            except FileNotFoundError:
                return None

        return self._store.request(key, attempt)


class _Download:
    """Fetches the files that `folder` lacks. Its caller holds the folder's lock."""

    def __init__(self, remote: _RemoteFolder, manifest: Manifest, folder: Path) -> None:
        self._remote, self._manifest, self._folder = remote, manifest, folder
        # The threads of an interrupted download may still be at work, so each has its own scratch.
        self._shards, self._scratch = folder / SHARDS, folder / UNFINISHED / os.urandom(8).hex()

    def complete(self, manifest_data: bytes) -> None:
        """Only checked files are among the shards, and the manifest comes after them all."""
        manifest, present = self._manifest, set(os.listdir(self._shards))
        self._scratch.mkdir(parents=True)
        try:
            # A corpus need not have these, and may gain one later under the same manifest.
            for kind, check in _SIDECAR_CHECKS.items():
                if (name := sidecar_name(kind, manifest)) not in present:
                    self._fetch_sidecar(name, check)
            if manifest.skipped and manifest.skipped.file not in present:
                with self._fetched(manifest.skipped):
                    read_lines(self._scratch, manifest.skipped)
            lacking = [
                shard
                for shard in manifest.shards
                if any(stored.file not in present for stored in shard.values + shard.offsets)
            ]
            self._fetch_shards(lacking)
            if not (self._folder / MANIFEST).exists():
                sync_folder(self._shards)
                write_whole(self._folder / MANIFEST, manifest_data, self._scratch)
        finally:
            shutil.rmtree(self._scratch.parent, ignore_errors=True)

    def _fetch_sidecar(self, name: str, check: Callable[[Path], object]) -> None:
        if self._remote.download(name, self._scratch / name, is_optional=True):
            with self._checking(name):
                check(self._scratch / name)

    def _fetch_shards(self, shards: list[Shard]) -> None:
        errors: SimpleQueue[Exception | None] = SimpleQueue()

        def fetch(shard: Shard) -> None:
            try:
                with self._fetched(*shard.values, *shard.offsets):
                    check_shard(self._scratch, shard, self._manifest.columns)
                errors.put(None)
            except Exception as error:
                errors.put(error)

        threads = ThreadPool(fetch, _SHARDS_AT_ONCE, "fastbatch-download")
        try:
            for shard in shards:
                threads.submit(shard)
            error = next(filter(None, (errors.get() for _ in shards)), None)
            threads.stop(timeout=None)  # what is under way is kept for the next call
        finally:
            threads.stop(timeout=0)  # but Ctrl-C waits for no server
        if error:
            raise error

    def _fetched(self, *files: StoredFile) -> contextlib.AbstractContextManager[None]:
        """Downloads the files, for the `with` block to check."""
        for stored in files:
            if not self._remote.download(stored.file, self._scratch / stored.file):
                raise FileNotFoundError(
                    f"{self._remote.shown} has no {SHARDS}/{stored.file}: the corpus is incomplete "
                    "or is being replaced; open it again once it is whole"
                )
        return self._checking(*(stored.file for stored in files))

    @contextlib.contextmanager
    def _checking(self, *names: str) -> Iterator[None]:
        """Moves downloaded files among the shards, unless the `with` block refuses them."""
        try:
            yield
        except ValueError as error:
            fault = str(error).removeprefix(f"{self._scratch}{os.sep}").partition(";")[0]
            raise ValueError(
                f"the download of {self._remote.shown}/{SHARDS}/{fault}; open the corpus again to "
                "fetch it anew, and if this stays, restore the file there from a copy"
            ) from None
        for name in names:
            sync_file(self._scratch / name)
            replace_file(self._scratch / name, self._shards / name)
