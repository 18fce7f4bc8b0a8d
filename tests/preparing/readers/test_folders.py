"""What lies beside the data is not data."""

import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.preparing.preparing import read_path

pytestmark = pytest.mark.filterwarnings("error")


def write_table(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"text": list(texts)})
    if path.suffix == ".arrow":
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, path)


def save_dataset(folder, files):
    """As `save_to_disk` does, with the cache of a later `map`."""
    for name, texts in {**files, "cache-0123456789abcdef.arrow": "XYZ"}.items():
        write_table(folder / name, texts)
    state = {"_data_files": [{"filename": name} for name in files]}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "dataset_info.json").write_text("{}")


def test_a_saved_dataset_is_the_files_that_it_lists_in_their_order(tmp_path):
    save_dataset(tmp_path / "set", {"z.arrow": "ab", "data.arrow": "c"})
    for inputs in ("set", "", "set/*", "set/*.arrow", "**"):
        assert read_path(tmp_path / inputs) == ["a", "b", "c"]
    assert read_path(tmp_path, format="arrow") == ["a", "b", "c"]
    assert read_path(tmp_path / "set" / "cache-*") == ["X", "Y", "Z"]
    with pytest.warns(UserWarning, match=r"reading both .*z\.arrow and .*cache-"):
        read_path(sorted(tmp_path.glob("set/*.arrow")))  # as a shell expands the glob
    (tmp_path / "set" / "export.txt").write_text("a\nb\nc")
    with pytest.warns(UserWarning, match=r"no part of .*export\.txt; to read them, give"):
        assert read_path(tmp_path) == ["a", "b", "c"]


def test_a_saved_dataset_that_lacks_a_file_is_refused(tmp_path):
    save_dataset(tmp_path, {"0.arrow": "ab", "1.arrow": "c"})
    (tmp_path / "1.arrow").unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks 1\.arrow, which its state\.json lists"):
        read_path(tmp_path)


def test_the_cache_of_a_loaded_dataset_is_not_data(tmp_path):
    save_dataset(tmp_path, {"json-train.arrow": "ab"})
    (tmp_path / "state.json").unlink()
    assert read_path(tmp_path) == ["a", "b"]


def test_merged_splits_are_named(tmp_path):
    save_dataset(tmp_path / "train", {"0.arrow": "ab"})
    save_dataset(tmp_path / "test", {"0.arrow": "c"})
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    for inputs in ("", "*/*.arrow"):
        with pytest.warns(
            UserWarning, match="splits test, train, .*give its folder, as in .*train"
        ):
            assert read_path(tmp_path / inputs) == ["c", "a", "b"]
    assert read_path([tmp_path / "train", tmp_path / "test"]) == ["a", "b", "c"]


def test_splits_that_share_a_folder_as_on_the_hub_are_named(tmp_path):
    write_table(tmp_path / "data" / "train-00000-of-00001.parquet", "ab")
    assert read_path(tmp_path) == ["a", "b"]
    write_table(tmp_path / "data" / "test-00000-of-00001-9f86d081.parquet", "c")
    with pytest.warns(UserWarning, match=r"splits test, train, .*as in .*data/train-\*"):
        assert read_path(tmp_path) == ["c", "a", "b"]
    assert read_path(tmp_path / "data" / "train-*") == ["a", "b"]
    assert read_path(tmp_path / "data" / "*") == ["c", "a", "b"]


def test_a_numbered_file_that_a_download_missed_is_told(tmp_path):
    for number in (0, 2):
        write_table(tmp_path / f"c4.0000{number}-of-00003.parquet", str(number))
    with pytest.warns(UserWarning, match=r"only 2 of the 3 files .*c4\* are there"):
        assert read_path(tmp_path) == ["0", "2"]
    assert read_path(tmp_path / "c4*") == ["0", "2"]
    write_table(tmp_path / "c4.00001-of-00003.parquet", "1")
    assert read_path(tmp_path) == ["0", "1", "2"]


@pytest.mark.frameworks
def test_a_folder_as_datasets_itself_leaves_it(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"text": list("abc")}).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda record: {"text": "x"})
    assert list(tmp_path.glob("cache-*"))
    assert read_path(tmp_path) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "leftover", ["_temporary/0/part-0.parquet", "day=1/_tmp.part-0.parquet", "_metadata"]
)
def test_what_tools_leave_beside_a_table_is_not_data(tmp_path, leftover):
    write_table(tmp_path / "part-0.parquet", "ab")
    write_table(tmp_path / "_mine.parquet", "c")
    write_table(tmp_path / leftover, "ab")
    for inputs in ("", "**", "**/*.parquet"):
        assert read_path(tmp_path / inputs) == ["c", "a", "b"]
    assert read_path(tmp_path, format="parquet") == ["c", "a", "b"]
    assert read_path(tmp_path / leftover) == ["a", "b"]


def test_a_leftover_folder_is_read_when_it_is_named(tmp_path):
    write_table(tmp_path / "_temporary" / "part-0.parquet", "ab")
    assert read_path(tmp_path / "_temporary") == ["a", "b"]


def test_a_delta_table_is_told(tmp_path):
    write_table(tmp_path / "part-0.parquet", "ab")
    write_table(tmp_path / "_delta_log" / "10.checkpoint.parquet", "x")
    with pytest.warns(UserWarning, match="Delta table"):
        assert read_path(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "pack"), [("a.jsonl", bytes), ("a.jsonl.xz", lzma.compress)], ids=["plain", "xz"]
)
def test_a_file_beside_its_compressed_copy_is_told(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b'{"text": "a"}'))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a"}'))
    for inputs in (tmp_path, list(tmp_path.iterdir())):
        with pytest.warns(UserWarning, match=r"reading both .*a\.jsonl\.gz.* come twice"):
            assert read_path(inputs) == ["a", "a"]
