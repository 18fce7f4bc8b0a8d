import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings

import fastbatch as fb
from fastbatch.store.megatron import decode_index, write_megatron
from tests.platforms import IS_WINDOWS
from tests.store.stores import FIXTURES, ROWS, corrupted, replace, snapshot, write

# megatron-core wrote the fixture: three sequences in two documents.
FIXTURE = FIXTURES / "megatron_v1"
INDEX, TOKENS = (FIXTURE.with_suffix(suffix).read_bytes() for suffix in (".idx", ".bin"))
SEQUENCES = [[1, 2, 3], [50256], [4, 5]]


def open_pair(folder, index=INDEX, tokens=TOKENS):
    for name, data in (("pair.idx", index), ("pair.bin", tokens)):
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_bytes(data)
    return fb.Corpus.open(folder / "pair")


@pytest.mark.parametrize("suffix", ["", ".idx", ".bin"])
def test_the_stored_fixture_reads_and_is_what_we_write(tmp_path, suffix):
    corpus = fb.Corpus.open(f"{FIXTURE}{suffix}")
    corpus.verify()
    assert (corpus.rows.tolist(), corpus.rows.dtype) == (SEQUENCES, "uint16")
    assert (corpus.format, corpus.documents.tolist()) == ("megatron", [0, 2, 3])
    corpus.to_megatron(tmp_path / f"v1.2{suffix}")
    assert snapshot(tmp_path) == {"v1.2.idx": INDEX, "v1.2.bin": TOKENS}


def test_the_real_pair_is_read_in_place_and_written_back(tmp_path, data_dir):
    prefix = data_dir / "formats" / "megatron" / "ag_news_prompt_inputs_document"
    corpus = fb.Corpus.open(prefix)
    assert (len(corpus), corpus.lengths.min(), corpus.lengths.max()) == (100, 28, 118)
    assert corpus.rows.values.tolist() == np.fromfile(f"{prefix}.bin", "<i4").tolist()
    write(tmp_path / "corpus", corpus.rows, "int32", shard_bytes=999).to_megatron(tmp_path / "a")
    for suffix in (".idx", ".bin"):
        assert (tmp_path / f"a{suffix}").read_bytes() == prefix.with_suffix(suffix).read_bytes()


@pytest.mark.parametrize("rows", [[], [[]], ROWS])
@pytest.mark.parametrize(("dtype", "written"), [("uint16", "uint16"), ("uint32", "int64")])
def test_rows_survive_the_round_trip(tmp_path, rows, dtype, written):
    write(tmp_path / "corpus", rows, dtype, shard_bytes=20).to_megatron(tmp_path / "new" / "a")
    again = pickle.loads(pickle.dumps(fb.Corpus.open(tmp_path / "new" / "a").rows))
    assert (again.tolist(), again.dtype) == (rows, written)


def test_a_pair_is_overwritten_only_on_request(tmp_path):
    corpus = write(tmp_path / "corpus", {"a": [[1]], "b": [[2, 3]]}, {"a": None, "b": None})
    corpus.to_megatron(tmp_path / "pair")
    first = fb.Corpus.open(tmp_path / "pair")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        corpus.to_megatron(tmp_path / "pair", column="b")
    if IS_WINDOWS:  # which keeps a mapped file
        with pytest.raises(PermissionError, match="in use"):
            corpus.to_megatron(tmp_path / "pair", column="b", overwrite=True)
        assert fb.Corpus.open(tmp_path / "pair").rows.tolist() == [[1]]
        return
    corpus.to_megatron(tmp_path / "pair", column="b", overwrite=True)
    assert fb.Corpus.open(tmp_path / "pair").rows.tolist() == [[2, 3]]
    assert first.rows.tolist() == [[1]]
    with pytest.raises(ValueError, match="changed since it was pickled"):
        pickle.loads(pickle.dumps(first))


def test_what_megatron_cannot_hold_is_refused(tmp_path):
    corpus = write(tmp_path / "a", np.array([[2**63]], np.uint64), "uint64")
    for arguments, error, message in [
        ({"prefix": tmp_path / "pair"}, ValueError, "int64 cannot hold"),
        ({"prefix": tmp_path / "pair", "column": "b"}, ValueError, 'one of "tokens"'),
        ({"prefix": tmp_path}, IsADirectoryError, "give a prefix"),
        ({"prefix": None}, TypeError, "prefix must be a path"),
    ]:
        with pytest.raises(error, match=message):
            corpus.to_megatron(**arguments)
    with pytest.raises(ValueError, match="not steps of shape"):
        write(tmp_path / "b", np.ones((1, 2, 3), int)).to_megatron(tmp_path / "pair")
    long = fb.Ragged(np.broadcast_to(np.uint8(0), 2**31), [0, 2**31])
    with pytest.raises(ValueError, match="row 0 has 2,147,483,648 tokens"):
        write_megatron(long, "tokens", None, tmp_path / "pair", False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_byte_positions_pass_32_bits(tmp_path):
    """Three documents of 600M two-byte tokens, in a sparse file."""
    header = INDEX[:18] + struct.pack("<QQ3i", 3, 4, *[600_000_000] * 3)
    positions, documents = np.arange(3) * 1_200_000_000, np.arange(4).tobytes()
    (tmp_path / "a.idx").write_bytes(header + positions.tobytes() + documents)
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(3_600_000_000)
        file.seek(2_400_000_000)
        file.write(b"\x07\x00")
    assert fb.Corpus.open(tmp_path / "a").rows[2][:2].tolist() == [7, 0]
    wrapped = positions.astype(np.int32).astype(np.int64)
    replace(tmp_path / "a.idx", header + wrapped.tobytes() + documents)
    with pytest.raises(ValueError, match=r"row 2 starts at byte -1,894,967,296.*2,400,000,000"):
        fb.Corpus.open(tmp_path / "a")


def test_a_cut_or_missing_file_is_named_with_both_sizes(tmp_path):
    with pytest.raises(ValueError, match=r"pair.bin is damaged.*has 10 bytes, and should have 12"):
        open_pair(tmp_path, tokens=TOKENS[:-2])
    with pytest.raises(ValueError, match=r"pair.idx is damaged.*has 92 bytes, and should have 94"):
        open_pair(tmp_path, INDEX[:-2])
    (tmp_path / "pair.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"pair.bin is missing"):
        fb.Corpus.open(tmp_path / "pair.idx")


def test_every_cut_of_the_index_is_refused():
    for size in range(len(INDEX)):
        with pytest.raises(ValueError, match=f"is damaged: it has {size} bytes"):
            decode_index(np.frombuffer(INDEX[:size], np.uint8))


@settings(max_examples=400)
@given(corrupted(INDEX))
def test_a_corrupted_index_never_gives_other_tokens(tmp_path, index):
    try:
        corpus = open_pair(tmp_path, index)
    except ValueError as error:
        assert "pair.idx" in str(error)
    else:
        assert [row.view("uint16").tolist() for row in corpus.rows] == SEQUENCES


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "uint32", "int64", "float32"])
def test_megatron_core_opens_what_we_write(tmp_path, dtype):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    rows = [[1, 2, 3], [], [255], [4, 5]]
    write(tmp_path / "corpus", rows, dtype, shard_bytes=20).to_megatron(tmp_path / "a")
    theirs = IndexedDataset(str(tmp_path / "a"))
    assert [theirs[i].tolist() for i in range(len(theirs))] == rows
    assert theirs.document_indices.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.frameworks
@pytest.mark.parametrize("multimodal", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float64"])
def test_we_open_what_megatron_core_writes(tmp_path, dtype, multimodal):
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(str(tmp_path / "a.bin"), np.dtype(dtype).type, multimodal)
    builder.add_document(np.array([1, 2, 3]), [2, 0, 1], [0, 1, 0])
    builder.add_document(np.array([127]), [1], [1])
    builder.finalize(str(tmp_path / "a.idx"))
    corpus = fb.Corpus.open(tmp_path / "a")
    assert (corpus.rows.tolist(), corpus.rows.dtype) == ([[1, 2], [], [3], [127]], dtype)
    assert corpus.documents.tolist() == [0, 3, 4]
