"""A corpus at a URL is fetched once, and opens whole or not at all."""

import gc
import http.server
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter

import pytest

import fastbatch as fb
from tests.platforms import needs_signals
from tests.store.stores import FIXTURES

fsspec = pytest.importorskip("fsspec")

ROWS = [[row] * 50 for row in range(6)]
OPEN = "import sys, fastbatch as fb; print(len(fb.Corpus.open(sys.argv[1])))"


def write(path, rows=ROWS):
    with fb.CorpusWriter(path, "uint16", overwrite=True, shard_bytes=200) as writer:
        writer.append(rows)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTBATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        file = server.root / path.lstrip("/")
        server.requests[file.name] += 1
        query += self.headers.get("X-Query", "")
        if query != server.query or not file.is_file():
            self.send_error(404 if query == server.query else 401)
            return
        data = server.change(file.name, file.read_bytes())
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("aiohttp")
    write(tmp_path / "corpus")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.query = tmp_path, Counter(), ""
        server.change = lambda name, data: data
        server.url = f"http://127.0.0.1:{server.server_port}/corpus"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def array_requests(server):
    return [count for name, count in server.requests.items() if name.endswith(".npy")]


def start_opening(url, setup="pass"):
    return subprocess.Popen(
        [sys.executable, "-c", f"{setup}; {OPEN}", url], stdout=subprocess.PIPE, text=True
    )


def test_every_way_of_opening_shares_one_download(server, cache):
    corpus = fb.Corpus.open(server.url)
    assert corpus.rows.tolist() == ROWS
    assert corpus.path.parent == cache
    for url in (f"{server.url}/", f"{server.url}/manifest.json"):
        assert fb.DataSet.open(url).column("tokens").tolist() == ROWS
    batches = (
        next(iter(fb.Mixture({"a": source}, {"a": 1}, 10).loader(2, num_batches=1)))[
            "input_ids"
        ].tolist()
        for source in (server.url, server.root / "corpus")
    )
    assert next(batches) == next(batches)
    assert array_requests(server) == [1] * 6


def test_two_processes_share_one_download(server):
    both_asked = threading.Barrier(2, timeout=60)

    def change(name, data):
        if name == "manifest.json":
            both_asked.wait()
        return data

    server.change = change
    processes = [start_opening(server.url) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == ["6\n"] * 2
    assert array_requests(server) == [1] * 6


def test_a_killed_download_does_not_open_and_is_finished_later(server, cache):
    def change(name, data):
        if name.startswith("00002-offsets"):
            process.kill()
        return data

    server.change = change
    process = start_opening(server.url)
    assert process.communicate()[0] == ""
    (folder,) = cache.iterdir()
    with pytest.raises(FileNotFoundError, match="unfinished"):
        fb.Corpus.open(folder)
    server.change = lambda name, data: data
    assert fb.Corpus.open(server.url).rows.tolist() == ROWS
    assert not (folder / ".unfinished").exists()


@needs_signals
def test_ctrl_c_ends_a_download_whose_server_hangs(server):
    ended = threading.Event()

    def change(name, data):
        if name.startswith("00002-offsets"):
            process.send_signal(signal.SIGINT)
            ended.wait()
        return data

    server.change = change
    # A process that was started in the background ignores the signal.
    setup = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with start_opening(server.url, setup) as process:
        try:
            assert process.wait(30) == -signal.SIGINT
        finally:
            ended.set()


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"?", lambda data: data[:-2]])
@pytest.mark.parametrize("part", ["values0", "offsets0", "history", "manifest"])
def test_a_damaged_download_is_an_error_and_is_fetched_again(server, cache, part, damage):
    url = f"{server.url}_v2"
    shutil.copytree(FIXTURES / "corpus_v2", server.root / "corpus_v2")
    server.change = lambda name, data: damage(data) if part in name else data
    with pytest.raises(ValueError, match=f"{url}/.*{part}.* is damaged"):
        fb.Corpus.open(url)
    assert not list(cache.glob("*/manifest.json"))
    server.change = lambda name, data: data
    fetched, local = fb.Corpus.open(url), fb.Corpus.open(FIXTURES / "corpus_v2")
    fetched.verify()
    assert (fetched.rows.tolist(), fetched.inputs) == (local.rows.tolist(), local.inputs)


def test_a_replaced_corpus_is_noticed_and_workers_keep_the_old_one(server):
    pickled = pickle.dumps(fb.DataSet.open(server.url))
    write(server.root / "corpus", ROWS[::-1])
    assert fb.Corpus.open(server.url).rows.tolist() == ROWS[::-1]
    server.requests.clear()
    assert pickle.loads(pickled).column("tokens").tolist() == ROWS
    assert not server.requests


def test_a_pickle_opens_on_a_machine_with_another_cache(server, cache, monkeypatch):
    pickled = pickle.dumps(fb.DataSet.open(server.url))
    shutil.rmtree(cache)
    monkeypatch.setenv("FASTBATCH_CACHE", str(server.root / "other"))
    assert pickle.loads(pickled).column("tokens").tolist() == ROWS
    server.requests.clear()
    assert pickle.loads(pickled).column("tokens").tolist() == ROWS
    assert not server.requests
    gc.collect()  # Windows keeps a file that is mapped
    shutil.rmtree(server.root / "other")
    server.query = "key"
    with pytest.raises(ConnectionError, match="A pickle holds no credentials"):
        pickle.loads(pickled)
    server.query = ""
    write(server.root / "corpus", ROWS[::-1])
    with pytest.raises(ValueError, match="has changed since it was pickled"):
        pickle.loads(pickled)


def test_offline_the_error_names_the_copy_to_open(server, monkeypatch):
    monkeypatch.setattr("fastbatch.files.stores._RETRY_SECONDS", ())
    fb.Corpus.open(server.url)
    server.shutdown()
    server.server_close()
    with pytest.raises(ConnectionError, match="To work offline") as caught:
        fb.DataSet.open(server.url)
    assert fb.Corpus.open(str(caught.value).rpartition(" open ")[2]).rows.tolist() == ROWS


def test_the_offline_setting_opens_the_latest_copy_of_that_very_url(server, cache, monkeypatch):
    old = fb.Corpus.open(server.url)
    os.utime(next(old.path.glob("from-*")), (1, 1))
    write(server.root / "corpus", ROWS[::-1])
    fb.Corpus.open(server.url)
    monkeypatch.setenv("FASTBATCH_OFFLINE", "1")
    server.requests.clear()
    assert fb.DataSet.open(server.url).column("tokens").tolist() == ROWS[::-1]
    assert not server.requests
    write(server.root / "corpus", ROWS[:2])
    server.query = "version=2"
    assert fb.Corpus.open(f"{server.url}?version=2").rows.tolist() == ROWS[:2]


def test_offline_no_store_is_asked_what_a_url_holds(tmp_path, monkeypatch):
    write(tmp_path / "data/corpus")
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "data")
    url = f"zip://corpus::file://{archive}"
    fb.Corpus.open(url)
    os.remove(archive)
    monkeypatch.setenv("FASTBATCH_OFFLINE", "1")
    assert fb.DataSet.open(url).column("tokens").tolist() == ROWS


def test_a_set_passes_on_its_storage_options_and_does_not_keep_them(server):
    server.query, options = "SECRET", {"headers": {"X-Query": "SECRET"}}
    (server.root / "corpus.csv").write_text("tokens\n" + "1\n" * len(ROWS))
    for url in (server.url, f"{server.url}.csv"):
        with pytest.raises(ConnectionError, match="storage_options"):
            fb.DataSet.open(url)
        ds = fb.DataSet.open(url, storage_options=options)
        assert len(ds) == len(ROWS) and b"SECRET" not in pickle.dumps(ds)


def test_missing_files_are_named_or_fetched_again(server):
    next(fb.Corpus.open(server.url).path.glob("shards/00001-values*")).unlink()
    path = fb.Corpus.open(server.url).path
    gc.collect()  # Windows keeps a file that is mapped
    for folder in (path, server.root / "corpus"):
        next(folder.glob("shards/00001-values*")).unlink()
    with pytest.raises(FileNotFoundError, match="has no shards/00001-values"):
        fb.Corpus.open(server.url)
    with pytest.raises(FileNotFoundError, match="other is not a corpus"):
        fb.Corpus.open(server.url.replace("corpus", "other"))


def test_secrets_stay_out_of_paths_pickles_and_messages(server, cache):
    server.query = "token=SECRET1"
    url = server.url.replace("//", "//me:SECRET2@") + "/?token=SECRET1"
    options = {"headers": {"X-Key": "SECRET3"}}
    corpus = fb.Corpus.open(url, storage_options=options)
    assert corpus.rows.tolist() == ROWS
    seen = [repr(corpus), pickle.dumps(corpus)]
    seen += [(path, path.is_file() and path.read_bytes()) for path in cache.rglob("*")]
    server.change = lambda name, data: data[:-2]
    for wrong in (url, url + "0", url.replace("corpus", "other")):
        with pytest.raises((ValueError, OSError), match=r"127\.0\.0\.1") as caught:
            fb.Corpus.open(wrong, storage_options=options)
        seen += traceback.format_exception(caught.value)
    assert "SECRET" not in str(seen)


def test_an_object_store_gives_the_rows_and_their_vocabulary(tmp_path):
    system, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/corpus"
    system.put(str(FIXTURES / "vocabulary_v1"), url, recursive=True)
    try:
        corpus = fb.Corpus.open(url, cache=tmp_path / "own")
        assert len(fb.DataSet.open(url)) == len(corpus)
    finally:
        system.rm(url, recursive=True)
    assert corpus.path.parent == tmp_path / "own"
    assert corpus.rows.tolist() == fb.Corpus.open(FIXTURES / "vocabulary_v1").rows.tolist()
    assert list(corpus.path.glob("shards/vocabulary.*"))
