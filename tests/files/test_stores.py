"""URLs, on fsspec's `memory://` and on a web server on this machine."""

import gzip
import hashlib
import http.server
import io
import itertools
import os
import re
import tarfile
import threading
import traceback
import zipfile
from concurrent.futures import ProcessPoolExecutor
from urllib.parse import urlsplit

import fsspec
import pytest

import fastbatch as fb
from fastbatch.cli import main
from fastbatch.files import stores
from tests.files.test_arrow_files import saved
from tests.preparing.preparing import files_of, jsonl, read_path, sentences, texts_of

TEXTS = sentences(200)
FILES = {
    "a.jsonl": jsonl(TEXTS),
    "a.jsonl.gz": gzip.compress(jsonl(TEXTS), 0),
    "a.txt": "\n".join(TEXTS).encode(),
    "a.csv": "\n".join(["text", *TEXTS]).encode(),
    "a.parquet": saved("a.parquet", TEXTS),
    "a.arrow": saved("a.arrow", TEXTS),
}
SECRET = "hunter2"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        if site.before(self):
            return self.send_error(503)
        whole = site.files.get(self.path[1:]) or site.files.get(urlsplit(self.path).path[1:])
        if whole is None or site.refusal:
            # The reason repeats what was sent, as some servers' do.
            return self.send_error(site.refusal or 404, f"{self.path} {self.headers['X-Key']}")
        asked = site.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        body = whole[int(asked[1]) : int(asked[2]) + 1] if asked else whole
        drops = self.command == "GET" and next(site.requests) == site.dropped
        self.send_response(206 if asked else 200)
        if site.tells_version:
            self.send_header("ETag", hashlib.sha1(whole).hexdigest())
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(whole)}")
        if site.tells_size and not (drops and site.quietly):
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            site.sent.append(len(body))
            self.wfile.write(body[: len(body) // 2] if drops else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Site(http.server.ThreadingHTTPServer):
    ranges = tells_size = tells_version = True
    refusal = None  # the status of every answer
    dropped = None  # the number of the request whose connection ends halfway
    quietly = False  # whether that answer has no length, so that the client sees nothing wrong

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.sent = dict(FILES), itertools.count(), []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def before(self, request):
        """Sees each request first, and tells whether the server is too busy for it."""

    def handle_error(self, *request):
        """A client may hang up once it has read enough."""


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(stores, "_SMALLEST_REQUEST", 1024)  # so that small files take several
    monkeypatch.setattr(stores, "_RETRY_SECONDS", (0,))
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(tmp_path):
    """Stores a file, and gives its URL."""
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"

    def put(name, data):
        store.pipe(f"{root}/{name}", data)
        return f"{root}/{name}"

    put.root = root
    yield put
    store.rm(root, recursive=True)


@pytest.mark.parametrize("name", FILES)
def test_a_url_gives_the_shards_of_the_local_file(site, bucket, tmp_path, name):
    def shards(source, out):
        corpus = fb.prepare(source, tmp_path / out, shard_bytes=6000)
        assert texts_of(corpus.rows) == TEXTS
        return {path.name for path in corpus.path.glob("shards/*.npy")}

    (tmp_path / name).write_bytes(FILES[name])
    local = shards(tmp_path / name, "local")
    assert shards(f"file://{tmp_path / name}", "file") == local
    assert shards(bucket(name, FILES[name]), "memory") == local
    assert shards(f"{site.url}/{name}", "web") == local
    site.ranges = False
    shards(f"{site.url}/{name}", "whole")


def test_a_large_file_is_read_in_ranges_and_about_once(site):
    texts = [f"{number:0999}" for number in range(5000)]
    site.files["b.jsonl"] = data = jsonl(texts)
    assert read_path(f"{site.url}/b.jsonl", shard_bytes=len(data) // 5) == texts
    assert max(site.sent) < len(data) / 4 and sum(site.sent) < 1.3 * len(data)


def test_folders_and_globs_are_read_as_local_ones_are(bucket):
    for name in ["b.txt", "a/z.txt", "a.txt", ".hidden.txt", "_temporary/a.txt", "README.md"]:
        bucket(name, name.encode())
    with pytest.warns(match=r"left out 1 file.*memory://.*README\.md"):
        assert read_path(bucket.root) == ["a/z.txt", "a.txt", "b.txt"]
    assert read_path(f"{bucket.root}/**/*.txt") == ["a/z.txt", "a.txt", "b.txt"]
    assert read_path([f"{bucket.root}/b*", f"{bucket.root}/a/"]) == ["b.txt", "a/z.txt"]
    with pytest.raises(ValueError, match="among the inputs twice"):
        read_path([f"{bucket.root}/b*", f"{bucket.root}/b.txt"])
    with pytest.raises(FileNotFoundError, match=r"no file or folder matches memory://.*\*\.csv"):
        read_path(f"{bucket.root}/*.csv")


@pytest.mark.parametrize("glob", ["", "/**/*.txt", "/*/*.txt"])
def test_a_folder_that_cannot_be_listed_is_not_an_empty_one(bucket, monkeypatch, glob):
    monkeypatch.setattr(stores, "_RETRY_SECONDS", ())

    def ls(self, path, **options):
        if path.endswith("/b"):
            raise OSError("the store is busy")
        return real_ls(self, path, **options)

    bucket("a.txt", b"a")
    bucket("b/c.txt", b"c")
    memory = type(fsspec.filesystem("memory"))
    real_ls = memory.ls
    with monkeypatch.context() as patch, pytest.raises(ConnectionError, match="store is busy"):
        patch.setattr(memory, "ls", ls)
        read_path(bucket.root + glob)


def test_files_in_an_archive_are_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x/1.jsonl", FILES["a.jsonl"])
        archive.writestr("x/2.jsonl", jsonl(["last"]))
    url = f"zip://x/*.jsonl::file://{tmp_path}/a.zip"
    assert read_path(url, shard_bytes=6000) == [*TEXTS, "last"]
    assert read_path(f"zip://::file://{tmp_path}/a.zip") == [*TEXTS, "last"]


def test_a_bad_record_is_named_by_its_url_and_line(site):
    site.files["b.jsonl"] = jsonl([*TEXTS, None])
    with pytest.raises(ValueError, match=f"^{site.url}/b.jsonl, line 201:"):
        read_path(f"{site.url}/b.jsonl?token={SECRET}", shard_bytes=6000)


@pytest.mark.parametrize("quietly", [False, True])
@pytest.mark.parametrize(
    ("name", "ranges"),
    [("a.txt", True), ("a.txt", False), ("a.jsonl.gz", True), ("a.parquet", True)],
)
def test_a_dropped_connection_never_gives_a_short_corpus(
    site, tmp_path, monkeypatch, name, ranges, quietly
):
    """Each request fails in turn. Skipping must not take a cut line for a bad record."""
    options = {"shard_bytes": 12_000, "workers": 1, "on_error": "skip"}
    monkeypatch.setattr(stores, "_RETRY_SECONDS", ())
    site.ranges, site.quietly, url, failures = ranges, quietly, f"{site.url}/{name}", 0
    calm = files_of(fb.prepare(url, tmp_path / "calm", **options).path)
    for number in range(next(site.requests)):
        site.dropped, site.requests, out = number, itertools.count(), tmp_path / str(number)
        try:
            fb.prepare(url, out, **options)
        except ConnectionError as error:
            assert str(error).startswith(f"{url} cannot be read")
            assert not (out / "manifest.json").exists()
            failures += 1
            fb.prepare(url, out, **options)
        assert files_of(out) == calm
    assert failures


def test_a_file_that_changes_during_the_run_gives_no_corpus(site, tmp_path):
    def tokenizer(texts):
        if TEXTS[100] in texts:
            site.files["a.txt"] = FILES["a.txt"].upper()
        return [[1]] * len(texts)

    with pytest.raises(ValueError, match=r"a\.txt changed during the run"):
        fb.prepare(f"{site.url}/a.txt", tmp_path, tokenizer=tokenizer, shard_bytes=2000)
    assert not (tmp_path / "manifest.json").exists()


def test_what_cannot_be_read_whole_is_refused(site):
    with pytest.raises(ConnectionError, match=r"none\.txt cannot be read.*404"):
        read_path(f"{site.url}/none.txt")
    with pytest.raises(ValueError, match="is a page"):
        read_path(f"{site.url}/")
    with pytest.raises(ConnectionError, match=r"nosuch://b/a\.txt.*Protocol not known"):
        read_path("nosuch://b/a.txt")
    site.tells_size = False
    with pytest.raises(ValueError, match="does not tell its size"):
        read_path(f"{site.url}/a.txt")


def test_an_append_knows_a_url_that_was_signed_again(site, tmp_path):
    for signature in ("one", "two"):
        corpus = fb.prepare(f"{site.url}/a.txt?signature={signature}", tmp_path, append=True)
    assert (len(corpus), corpus.inputs) == (len(TEXTS), [f"{site.url}/a.txt"])
    site.files["a.txt"] = FILES["a.txt"].upper()
    with pytest.raises(ValueError, match="has changed since"):
        fb.prepare(f"{site.url}/a.txt", tmp_path, append=True)


def test_files_that_only_the_query_tells_apart_are_each_added_once(site, tmp_path):
    site.files |= {"get?id=1": b"one", "get?id=2": b"two"}
    for _ in range(2):
        corpus = fb.prepare([f"{site.url}/get?id={n}" for n in (1, 2)], tmp_path, append=True)
        assert texts_of(corpus.rows) == ["one", "two"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_other_processes_read_their_own_ranges(site):
    with ProcessPoolExecutor(1) as pool:
        assert read_path(f"{site.url}/a.jsonl", executor=pool, shard_bytes=6000) == TEXTS


@pytest.mark.parametrize("fault", [None, "refusal", "dropped", "bad record"])
def test_no_secret_is_stored_or_shown(site, tmp_path, capsys, recwarn, monkeypatch, fault):
    monkeypatch.setattr(stores, "_RETRY_SECONDS", ())
    url = f"{site.url}/b.jsonl?token={SECRET}a".replace("//", f"//me:{SECRET}b@")
    headers = f'{{"headers": {{"X-Key": "{SECRET}c"}}}}'
    site.files["b.jsonl"] = jsonl([*TEXTS, None])
    site.refusal = 403 if fault == "refusal" else None
    site.dropped = 9 if fault == "dropped" else None
    on_error, shown = "raise" if fault == "bad record" else "skip", ""
    try:
        options = {"storage_options": {"headers": {"X-Key": f"{SECRET}c"}}, "shard_bytes": 6000}
        fb.prepare(url, tmp_path / "call", on_error=on_error, **options)
    except (ConnectionError, ValueError) as error:
        shown = "".join(traceback.format_exception(error))
    assert bool(shown) == bool(fault)
    site.requests = itertools.count()
    flags = ["--storage-options", headers, "--on-error", on_error, "--shard-bytes", "6000"]
    assert main(["prepare", url, "--out", f"{tmp_path}/command", *flags]) == bool(fault)
    main(["info", f"{tmp_path}/command", "--json"])
    shown += "".join([*capsys.readouterr(), *(str(warning.message) for warning in recwarn)])
    assert f"{site.url}/b.jsonl" in shown and SECRET not in shown
    assert not any(SECRET.encode() in data for data in files_of(tmp_path).values())


@pytest.mark.parametrize("status", [None, 403])
@pytest.mark.parametrize(
    "url", [f"http://u:my {SECRET}@HOST/a.txt", f"http://HOST/a.txt#token={SECRET}"]
)
def test_a_secret_with_a_space_or_in_a_fragment_is_not_stored_or_shown(site, tmp_path, url, status):
    url, site.refusal = url.replace("http://HOST", site.url).replace("HOST", site.url[7:]), status
    if status:
        with pytest.raises(ConnectionError, match=f"^{site.url}/a.txt cannot") as caught:
            fb.prepare(url, tmp_path)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    else:
        assert fb.prepare(url, tmp_path).inputs == [f"{site.url}/a.txt"]
    assert not any(SECRET.encode() in data for data in files_of(tmp_path).values())


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", ["busy", "dropped"])
def test_one_failed_request_is_made_again(site, ranges, fault):
    site.ranges, seen, url = ranges, [], f"{site.url}/a.txt"
    site.before = seen.append
    read_path(url)
    for number in range(len(seen)):
        site.requests, count = itertools.count(), itertools.count()
        site.dropped = number if fault == "dropped" else None
        site.before = lambda _, n=number, count=count: fault == "busy" and next(count) == n
        assert read_path(url) == TEXTS


def test_a_signed_url_is_sent_as_it_is_spelled(site):
    paths = set()
    site.before = lambda request: paths.add(request.path)
    assert read_path(f"{site.url}/a.txt?sig=a%2Fb%3D%7E") == TEXTS
    assert paths == {"/a.txt?sig=a%2Fb%3D%7E"}


def test_only_silence_ends_a_download_and_not_its_length(site):
    with stores.open_store(f"{site.url}/a.txt", {}).connect("") as system:
        system.info(f"{site.url}/a.txt")
        assert (system._session.timeout.total, system._session.timeout.sock_read) == (None, 300)


@pytest.mark.parametrize("ranges", [True, False])
def test_bytes_of_another_version_are_refused_though_the_file_changes_back(site, ranges):
    def swap(request):
        site.files["a.txt"] = FILES["a.txt"].upper() if request.command == "GET" else FILES["a.txt"]

    site.before, site.ranges = swap, ranges
    with pytest.raises(ValueError, match="changed during the run"):
        read_path(f"{site.url}/a.txt")


def test_a_url_without_a_version_is_known_by_its_content(site, tmp_path):
    site.tells_version = False
    for _ in range(2):
        assert texts_of(fb.prepare(f"{site.url}/a.txt", tmp_path).rows) == TEXTS
    site.files["a.txt"] = FILES["a.txt"].upper()
    with pytest.raises(FileExistsError):
        fb.prepare(f"{site.url}/a.txt", tmp_path)


def test_an_append_tells_files_by_their_query_and_sees_one_change(site, tmp_path):
    site.files |= {"get?id=1": b"one", "get?id=2": b"two"}
    for number in (1, 2, 1, 2):
        corpus = fb.prepare(f"{site.url}/get?id={number}", tmp_path, append=True)
    assert texts_of(corpus.rows) == ["one", "two"]
    site.files["get?id=1"] = b"one\nmore"
    with pytest.raises(ValueError, match="has changed since"):
        fb.prepare(f"{site.url}/get?id=1", tmp_path, append=True)


def test_a_glob_follows_the_links_of_a_page(site):
    site.files |= {"d/": b'<a href="x.txt"> <a href="s/">', "d/s/": b'<a href="y.txt">'}
    site.files |= {"d/x.txt": b"x", "d/s/y.txt": b"y"}
    assert read_path(f"{site.url}/d/*.txt") == ["x"]
    assert read_path(f"{site.url}/d/**/*.txt") == ["y", "x"]


def test_listings_are_not_dropped_for_each_file(bucket, monkeypatch):
    dropped = []
    for number in range(20):
        bucket(f"{number}.txt", b"a")
    monkeypatch.setattr(
        type(fsspec.filesystem("memory")), "invalidate_cache", lambda *given: dropped.append(given)
    )
    dropped.clear()
    assert len(read_path(bucket.root)) == 20
    assert len(dropped) == 2


def write_tar(path, names, mtime=1):
    with tarfile.open(path, "w") as archive:
        for name in names:
            member = tarfile.TarInfo(f"{name}.txt")
            member.size, member.mtime = len(name), mtime
            archive.addfile(member, io.BytesIO(name.encode()))
    return f"tar://*.txt::file://{path}"


def test_a_tar_is_listed_once(tmp_path, monkeypatch):
    names = [f"{number:02}" for number in range(40)]
    url = write_tar(tmp_path / "a.tar", names)
    tar = fsspec.get_filesystem_class("tar")
    scans, scan = [], tar._index
    monkeypatch.setattr(tar, "_index", lambda self: scans.append(scan(self)))
    assert read_path(url, shard_bytes=4096, workers=3) == names
    assert len(scans) == 1


def test_a_tar_that_changes_during_the_run_gives_no_corpus(tmp_path):
    url = write_tar(tmp_path / "a.tar", ["a"])

    def rewrite(record):
        write_tar(tmp_path / "a.tar", ["a"], mtime=2)
        os.utime(tmp_path / "a.tar", (5, 5))
        return record

    with pytest.raises(ValueError, match="changed during the run"):
        read_path(url, transform=rewrite, workers=1)
