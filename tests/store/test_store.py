import errno
import gc
import hashlib
import json
import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.store import folder as folder_module
from fastbatch.store import shard_files
from fastbatch.store.manifest import DTYPES, encode_manifest, read_manifest
from tests.platforms import IS_WINDOWS, needs_limits, needs_links, not_on_windows
from tests.store.stores import FIXTURES, ROWS, replace, skip_fsync, snapshot, write


@given(
    st.lists(st.lists(st.lists(st.integers(-(2**40), 2**40), max_size=6), max_size=4), max_size=4),
    st.integers(1, 200),
    st.sampled_from(["int64", None]),
)
def test_rows_come_back_and_the_bytes_do_not_depend_on_how_they_were_appended(
    tmp_path_factory, monkeypatch, batches, shard_bytes, dtype
):
    skip_fsync(monkeypatch)
    folder = tmp_path_factory.mktemp("corpus")
    with fb.CorpusWriter(folder / "a", dtype, shard_bytes=shard_bytes) as writer:
        for batch in batches:
            writer.append(batch)
    rows = [row for batch in batches for row in batch]
    corpus = write(folder / "b", rows, dtype, shard_bytes=shard_bytes)
    corpus.verify()
    assert corpus.rows.tolist() == rows
    assert corpus.lengths.tolist() == [len(row) for row in rows]
    assert len(corpus) == len(rows)
    assert snapshot(folder / "a") == snapshot(folder / "b")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_kept(tmp_path, dtype):
    corpus = write(tmp_path, [[1, 0], [], [1]], dtype)
    assert (corpus.rows.dtype, corpus.rows.tolist()) == (dtype, [[1, 0], [], [1]])


def test_strided_and_byte_swapped_rows_with_features_are_stored_plainly(tmp_path):
    steps = np.arange(60, dtype=">f4").reshape(10, 6)[::2, ::2]
    with fb.CorpusWriter(tmp_path, ">f4", shard_bytes=8) as writer:
        writer.append([[]])
        writer.append([steps[:2], steps[2:]])
        with pytest.raises(ValueError, match=r"shape \(3,\), but these rows have shape \(\)"):
            writer.append([[1.0]])
    assert fb.Corpus.open(tmp_path).rows.tolist() == [[], steps[:2].tolist(), steps[2:].tolist()]


def test_rows_larger_than_a_chunk_are_whole(tmp_path):
    lengths = [3, shard_files.CHUNK_BYTES // 8 + 5, 0, 70_000] + [1] * (
        shard_files.CHUNK_BYTES // 8
    )
    rows = fb.Ragged.from_lengths(np.arange(sum(lengths)), lengths)
    corpus = write(tmp_path, rows, None)
    assert corpus.lengths.tolist() == lengths
    assert np.array_equal(corpus.rows.values, rows.values)


def test_columns_stay_in_step_when_an_append_is_refused(tmp_path):
    with fb.CorpusWriter(tmp_path, {"source": "uint8", "target/é": "int16"}) as writer:
        writer.append({"target/é": [[-1], []], "source": [[1, 2], [3]]})
        for rows, error, message in [
            ({"source": [[1]], "target/é": [[2**15]]}, ValueError, 'row 2 of column "target/é"'),
            ({"source": [[1]], "target/é": [[1], [2]]}, ValueError, "same number of rows"),
            ({"source": [[1]]}, ValueError, "must have the keys"),
            ([[1]], TypeError, "must be a dict"),
        ]:
            with pytest.raises(error, match=message):
                writer.append(rows)
        writer.append({"source": [[4]], "target/é": [[5]]})
    corpus = fb.Corpus.open(tmp_path)
    assert list(corpus.columns) == ["source", "target/é"]
    assert corpus.rows.tolist() == [[1, 2], [3], [4]]
    assert corpus.columns["target/é"].tolist() == [[-1], [], [5]]
    assert repr(corpus).endswith("3 rows, source: uint8, target/é: int16)")


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (70000, "uint16"),
        (-1, "uint16"),
        (-1, "uint64"),
        (np.int8(-1), "uint8"),
        (np.uint64(2**63), "int64"),
        (2, "bool"),
        (2**24 + 1, "float32"),
        (70000.0, "float16"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_with_the_value_and_the_row(tmp_path, value, dtype):
    rows = fb.Ragged(np.array([1, 1, value], np.asarray(value).dtype), [0, 1, 1, 3])
    with pytest.raises(ValueError, match=f"row 2 .* value {value}, which {dtype} cannot hold"):
        write(tmp_path / "corpus", rows, dtype)
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([], "uint8"),
        ([255], "uint8"),
        ([256], "uint16"),
        ([5, 70000], "int32"),
        ([200, -100], "int16"),
        ([50256, -100], "int32"),
        ([2**31], "uint32"),
        ([2**32], "int64"),
    ],
)
@pytest.mark.parametrize("shard_bytes", [1, 1000])
def test_an_open_dtype_becomes_the_smallest_that_holds_the_ids(tmp_path, ids, dtype, shard_bytes):
    with fb.CorpusWriter(tmp_path, None, shard_bytes=shard_bytes) as writer:
        for one in ids:
            writer.append([[one]])
    corpus = fb.Corpus.open(tmp_path)
    corpus.verify()
    assert (corpus.rows.dtype, corpus.rows.values.tolist()) == (dtype, ids)
    assert set(os.listdir(tmp_path / "shards")) == read_manifest(tmp_path).file_names()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"path": None}, TypeError),
        ({"path": 3}, TypeError),
        ({"path": ""}, ValueError),
        ({"dtype": "text"}, TypeError),
        ({"dtype": 2**80}, TypeError),
        ({"dtype": object}, TypeError),
        ({"dtype": "U3"}, ValueError),
        ({"dtype": {}}, ValueError),
        ({"dtype": {1: "uint8"}}, TypeError),
        ({"overwrite": "no"}, TypeError),
        ({"shard_bytes": 0}, ValueError),
        ({"shard_bytes": 2**80}, ValueError),
        ({"rows": None}, TypeError),
        ({"rows": [[0.5]]}, ValueError),
        ({"rows": [[0.5]], "dtype": None}, TypeError),
        ({"rows": ["text"]}, (TypeError, ValueError)),
        ({"rows": [1, 2]}, (TypeError, ValueError)),
        ({"rows": [[2**80]]}, (TypeError, ValueError)),
        ({"rows": np.ones((1, 1, 0), int)}, ValueError),
    ],
)
def test_bad_arguments_are_refused_and_leave_nothing(tmp_path, arguments, error):
    with pytest.raises(error):
        write(**{"path": tmp_path / "corpus", **arguments})
    assert snapshot(tmp_path) == {}


def test_a_closed_writer_takes_no_rows_and_none_pickles(tmp_path):
    writer = fb.CorpusWriter(tmp_path, "uint8")
    writer.append([[1]])
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(writer)
    writer.close()
    writer.close()
    assert repr(writer).endswith("1 rows, closed)")
    with pytest.raises(ValueError, match="was closed"):
        writer.append([[2]])


def test_open_says_what_a_path_is_instead(tmp_path):
    (tmp_path / "notes.txt").write_text("a")
    for path, error, message in [
        (tmp_path / "nowhere", FileNotFoundError, "does not exist"),
        (tmp_path, FileNotFoundError, "has no manifest.json"),
        (tmp_path / "notes.txt", ValueError, "neither a corpus's folder nor"),
        (None, TypeError, "must be a path"),
    ]:
        with pytest.raises(error, match=message):
            fb.Corpus.open(path)
    with pytest.raises(NotADirectoryError):
        write(tmp_path / "notes.txt")


def test_numpy_alone_reads_a_shard_and_checks_it(tmp_path):
    write(tmp_path)
    (shard,) = json.loads((tmp_path / "manifest.json").read_text())["shards"]
    values, offsets = (
        np.load(tmp_path / "shards" / shard[part][0]["file"]) for part in ("values", "offsets")
    )
    assert (values.dtype, offsets.dtype) == ("<u2", "<i8")
    assert [row.tolist() for row in np.split(values, offsets[1:-1])] == ROWS
    assert hashlib.sha256(values).hexdigest() == shard["values"][0]["sha256"]


def test_the_stored_fixture_reads_and_is_what_we_write(tmp_path):
    columns = {"prompt": [[1, 2], [], [300]], "answer": [[-3], [4, 5, 6], []]}
    stored = fb.Corpus.open(FIXTURES / "corpus_v1")
    stored.verify()
    assert {name: rows.tolist() for name, rows in stored.columns.items()} == columns
    write(tmp_path, columns, {"prompt": "uint16", "answer": "int8"}, shard_bytes=30)
    assert snapshot(tmp_path) == snapshot(FIXTURES / "corpus_v1")


@not_on_windows("cannot remove a mapped file")
def test_rows_are_read_only_and_outlive_their_corpus(tmp_path):
    row = write(tmp_path / "corpus").rows[0]
    shutil.rmtree(tmp_path / "corpus")
    assert row.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="WRITEABLE"):
        row.flags.writeable = True


def test_a_corpus_and_its_columns_pickle_as_their_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(100_000).reshape(100, -1)
    corpus = write("corpus", {"a": rows, "b": rows + 1}, {"a": "int32", "b": "int32"})
    data = pickle.dumps((corpus, corpus.rows, corpus.columns["b"]))
    monkeypatch.chdir("/")
    again, first, second = pickle.loads(data)
    assert len(data) < 1000
    assert (len(again), first[1][0], second[1][0]) == (100, 1000, 1001)
    assert np.shares_memory(again.rows[0], first[0])
    assert pickle.loads(pickle.dumps(first.take([1]))).tolist() == [rows[1].tolist()]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(len, (second,)) == 100


def test_a_replaced_corpus_stays_readable_where_open_but_does_not_unpickle(tmp_path):
    old = write(tmp_path)
    data = pickle.dumps(old.rows)
    write(tmp_path, [[7]], overwrite=True)
    assert old.rows.tolist() == ROWS
    with pytest.raises(ValueError, match="changed since it was pickled"):
        pickle.loads(data)


def test_a_reader_that_races_an_overwrite_gets_the_new_corpus(tmp_path, monkeypatch):
    write(tmp_path)

    def read_and_be_overtaken(path):
        monkeypatch.undo()
        manifest = read_manifest(path)
        write(tmp_path, [[7]], overwrite=True)
        return manifest

    monkeypatch.setattr(folder_module, "read_manifest", read_and_be_overtaken)
    assert fb.Corpus.open(tmp_path).rows.tolist() == [[7]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_opening_touches_no_page_of_a_shard(tmp_path):
    def resident_kib():
        with open("/proc/self/smaps") as maps:
            pattern = rf"{re.escape(str(tmp_path))}/shards/.*\n(?:.*\n)*?Rss: +(\d+)"
            return list(map(int, re.findall(pattern, maps.read())))

    with fb.CorpusWriter(tmp_path, "uint8") as writer:
        writer.append(np.ones((1000, 100), np.uint8))
    corpus = fb.Corpus.open(tmp_path)
    assert len(corpus) == 1000 and resident_kib() == [0, 0]
    assert corpus.rows[500].sum() == 100 and all(resident_kib())


@needs_limits
def test_thousands_of_shards_need_no_descriptors(tmp_path):
    """Two shards, listed 2,000 times each, are mapped as often."""
    write(tmp_path, [[1], [2]], shard_bytes=1)
    manifest = read_manifest(tmp_path)
    many = manifest._replace(shards=manifest.shards * 2000)
    replace(tmp_path / "manifest.json", encode_manifest(many))
    script = """if True:
        import resource, sys, fastbatch
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        corpus = fastbatch.Corpus.open(sys.argv[1])
        corpus.verify()
        assert corpus.shard_count == 4000 and corpus.rows.values.tolist() == [1, 2] * 2000
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_byte_offsets_pass_32_bits(tmp_path):
    """Four rows of 600M two-byte tokens, in a sparse file."""
    write(tmp_path, [[0]] * 4)
    manifest, length = read_manifest(tmp_path), 600_000_000
    (shard,) = manifest.shards
    (values,), (offsets,) = shard.values, shard.offsets
    header = shard_files.npy_header(4 * length, np.dtype("uint16"), ())
    with open(tmp_path / "shards" / values.file, "wb") as file:
        file.write(header)
        file.seek(len(header) + 2_400_000_000)
        file.write(b"\x07\x00")
        file.seek(len(header) + 4_800_000_000 - 2)
        file.write(b"\x09\x00")
    np.save(tmp_path / "shards" / offsets.file, np.arange(5) * length)
    shard = shard._replace(values=(values._replace(count=4 * length),))
    replace(tmp_path / "manifest.json", encode_manifest(manifest._replace(shards=(shard,))))
    rows = fb.Corpus.open(tmp_path).rows
    assert (rows.lengths.tolist(), rows[2][0], rows[3][-1]) == ([length] * 4, 7, 9)


@pytest.mark.large
def test_a_corpus_past_2_to_the_32_bytes_is_written_and_read(tmp_path):
    batch = np.zeros((64, 1 << 20), np.uint8)
    try:
        with fb.CorpusWriter(tmp_path / "corpus", "uint8", shard_bytes=1 << 40) as writer:
            for number in range(65):
                batch[:, -1] = number
                writer.append(batch)
        corpus = fb.Corpus.open(tmp_path / "corpus")
        corpus.verify()
        assert (corpus.shard_count, corpus.rows.offsets[-1]) == (1, 65 << 26)
        assert corpus.rows.take([-1, 64 * 33]).values.reshape(2, -1)[:, -1].tolist() == [64, 33]
    finally:
        shutil.rmtree(tmp_path)


@pytest.mark.parametrize("part", ["values", "offsets"])
def test_a_damaged_shard_is_named(tmp_path, part):
    write(tmp_path, shard_bytes=30)
    (path,) = (tmp_path / "shards").glob(f"00001-{part}*")
    data, name = path.read_bytes(), re.escape(str(path))
    for damaged, message in [
        (data[:-2], f"it has {len(data) - 2} bytes, and should have {len(data)}"),
        (b"", "it has 0 bytes"),
        (data.replace(b"'<", b"'>"), "its header"),
    ]:
        replace(path, damaged)
        with pytest.raises(ValueError, match=f"{name} is damaged: {message}"):
            fb.Corpus.open(tmp_path)

    replace(path, data[:-1] + b"\x55")
    corpus = fb.Corpus.open(tmp_path)
    with pytest.raises(ValueError, match=f"{name} is damaged: its checksum"):
        corpus.verify()
    if part == "offsets":
        with pytest.raises(ValueError, match="offsets of row"):
            corpus.rows.tolist()

    del corpus
    gc.collect()  # Windows keeps a file that is still mapped
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"{name} is missing"):
        fb.Corpus.open(tmp_path)
    (os.mkdir if IS_WINDOWS else os.mkfifo)(path)
    with pytest.raises(ValueError, match=f"{name} is not a plain file"):
        fb.Corpus.open(tmp_path)


@needs_links
@pytest.mark.parametrize("pattern", ["shards", "shards/*values*"])
def test_a_link_cannot_lead_out_of_the_folder(tmp_path, pattern):
    write(tmp_path / "corpus")
    (tmp_path / "alias").symlink_to(tmp_path / "corpus")
    assert fb.Corpus.open(tmp_path / "alias").rows.tolist() == ROWS
    (path,) = (tmp_path / "corpus").glob(pattern)
    path.symlink_to(path.rename(tmp_path / "outside"))
    with pytest.raises(ValueError, match="symbolic link"):
        fb.Corpus.open(tmp_path / "corpus")
    assert fb.Corpus.open(tmp_path / "corpus", follow_links=True).rows.tolist() == ROWS


@needs_links
def test_a_corpus_in_a_cache_of_links_opens_on_request_and_pickles(tmp_path):
    folder = shutil.copytree(FIXTURES / "prepared_v1/finished", tmp_path / "snapshot")
    rows = fb.Corpus.open(folder).rows.tolist()
    for path in [folder / "manifest.json", *folder.glob("shards/*")]:
        path.symlink_to(path.rename(tmp_path / path.name))
    with pytest.raises(ValueError, match="follow_links=True"):
        fb.Corpus.open(folder)
    corpus = pickle.loads(pickle.dumps(fb.Corpus.open(folder, follow_links=True)))
    corpus.verify()
    assert len(corpus.skipped) == 1
    column = pickle.dumps(corpus.rows)
    del corpus
    assert pickle.loads(column).tolist() == rows


@needs_limits
@pytest.mark.parametrize("limit", [0, 200, 100_000])
def test_a_full_disk_names_the_folder_and_leaves_the_old_corpus_whole(tmp_path, limit):
    """A limit on the size of files makes writes fail as on a full disk."""
    write(tmp_path)
    before = snapshot(tmp_path)
    script = """if True:
        import resource, sys, numpy, fastbatch
        limit = int(sys.argv[2])
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            with fastbatch.CorpusWriter(sys.argv[1], "uint8", overwrite=True) as writer:
                writer.append(numpy.ones((1, limit * 2 if limit > 200 else 1), "uint8"))
        except OSError as error:
            print(error.errno, error.filename)
    """
    command = [sys.executable, "-B", "-c", script, tmp_path, str(limit)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert output.startswith(f"{errno.EFBIG} {tmp_path}")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("thread_count", [1, 2])
def test_large_rows_keep_their_checksum_though_the_caller_reuses_its_array(tmp_path, thread_count):
    rows = np.empty((3, 1 << 20), np.int32)
    fb.set_num_threads(thread_count)
    try:
        with fb.CorpusWriter(tmp_path, None) as writer:
            for value in (1, 300, 70_000):  # each widens what was written
                rows[:] = value
                writer.append(rows)
            rows[:] = 0
    finally:
        fb.set_num_threads(None)
    corpus = fb.Corpus.open(tmp_path)
    corpus.verify()
    assert [int(row.mean()) for row in corpus.rows] == [1] * 3 + [300] * 3 + [70_000] * 3
