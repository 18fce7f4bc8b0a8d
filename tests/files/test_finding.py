"""Which files a path, a folder or a glob gives. What lies beside the data is not data."""

import gzip
import json
import lzma
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastbatch as fb
from tests.platforms import IS_WINDOWS, needs_links, needs_named_pipes
from tests.preparing.preparing import jsonl, read, read_path, texts_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path):
    """Files whose one line is their own name."""
    for name in ["b.txt", "a/z.txt", "a.txt", "C.TXT", "a/b/y.txt", ".hidden.txt", ".git/x.txt"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    return tmp_path / "in"


ALL = ["C.TXT", "a/b/y.txt", "a/z.txt", "a.txt", "b.txt"]


def test_folders_and_globs_are_sorted_and_lists_are_not(folder):
    assert read_path(folder) == read_path(f"{folder}/**") == read_path(folder / "*") == ALL
    assert read_path(folder / "**" / "*.txt") == (ALL if IS_WINDOWS else ALL[1:])  # by case
    assert read_path([folder / "b.txt", str(folder / "a")]) == ["b.txt", "a/b/y.txt", "a/z.txt"]


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is():
    assert read("[a].txt", b"x") == ["x"]


@needs_links
def test_a_link_back_up_repeats_nothing(folder):
    (folder / "a" / "up").symlink_to(folder)
    assert read_path(folder) == ALL


@needs_links
def test_a_glob_reads_a_folder_once_however_many_links_lead_to_it(folder):
    (folder / "latest").symlink_to(folder / "a")
    assert read_path(folder / "**" / "*.txt") == (ALL if IS_WINDOWS else ALL[1:])  # by case
    assert read_path(folder / "*") == read_path(folder / "**") == ALL
    with pytest.raises(ValueError, match="among the inputs twice"):
        read_path([folder / "a", folder / "latest"])


def test_a_recursive_glob_reads_the_folders_that_it_matches(folder):
    assert read_path(folder / "**" / "b*") == ["a/b/y.txt", "b.txt"]
    (folder / "notes.md").write_text("notes")
    assert read_path(folder / "**") == [*ALL, "notes"]


@needs_links
def test_two_links_to_one_file_are_two_files(folder):
    (folder / "c.txt").symlink_to(folder / "b.txt")
    assert read_path(folder) == [*ALL, "b.txt"]


@needs_links
def test_the_parent_of_a_link_is_that_of_its_target(folder):
    (folder / "link").symlink_to(folder / "a" / "b")
    (folder / "z.txt").write_text("another")
    assert read_path(folder / "link" / ".." / "z.txt") == ["a/z.txt"]


def test_other_files_in_a_folder_are_left_out_aloud(folder):
    (folder / "README.md").write_text("about")
    with pytest.warns(UserWarning, match=r"left out 1 file.*README\.md"):
        assert read_path(folder) == ALL
    assert read_path(folder, format="text") == ["C.TXT", "about", *ALL[1:]]


def test_the_output_is_never_read_as_input(folder):
    for inputs in (folder, folder, folder / "**"):
        assert texts_of(fb.prepare(inputs, folder / "out", overwrite=True).rows) == ALL
    with pytest.raises(ValueError, match="inside out"):
        fb.prepare(folder / "a.txt", folder)


def test_without_a_known_extension_the_content_tells():
    assert read("train.en", b"a\nb") == ["a", "b"]
    assert read("part-0", b'{"text": "a"}\n') == ["a"]
    assert read("a.txt", b'{"text": "a"}\n', format="jsonl") == ["a"]
    with pytest.raises(ValueError, match="is not text, Parquet or Arrow"):
        read("a.png", b"\x89PNG\x14\0\0\0\x08\x00" + bytes(range(256)))


@needs_named_pipes
def test_inputs_that_cannot_be_read_are_refused(folder):
    (folder / "empty").mkdir()
    os.mkfifo(folder / "pipe.txt")
    for inputs, kind, message in [
        (folder / "none.txt", FileNotFoundError, "no file or folder matches"),
        ([folder / "a.txt", folder / "*.csv"], FileNotFoundError, r"matches .*\*\.csv"),
        (folder / "empty", FileNotFoundError, "there are no files"),
        (folder / "pipe.txt", ValueError, "not a regular file"),
        ([folder / "a", folder / "a" / "z.txt"], ValueError, "among the inputs twice"),
        ([], ValueError, "inputs is empty"),
    ]:
        with pytest.raises(kind, match=message):
            read_path(inputs)


@needs_links
def test_a_glob_goes_through_linked_folders(folder, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "one").symlink_to(folder / "a")
    assert read_path(tmp_path / "links" / "*" / "*.txt") == ["a/z.txt"]
    assert read_path(tmp_path / "links") == ["a/b/y.txt", "a/z.txt"]


@pytest.mark.parametrize("name", ["~", "[a]", *([] if IS_WINDOWS else ["file:x", "a::b"])])
def test_a_relative_path_is_only_a_path(tmp_path, monkeypatch, name):
    """fsspec gives such names a meaning, and the working folder's name is no glob."""
    (tmp_path / "[cwd]" / name).mkdir(parents=True)
    (tmp_path / "[cwd]" / name / "a.txt").write_text("a")
    monkeypatch.chdir(tmp_path / "[cwd]")
    assert read_path(name) == read_path("*/*.txt") == ["a"]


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
    with pytest.raises(ValueError, match=r"cache-.* is a cache of .*z\.arrow"):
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


def test_the_splits_of_a_dataset_dict_are_refused_whatever_their_names(tmp_path):
    save_dataset(tmp_path / "seen", {"0.arrow": "ab"})
    save_dataset(tmp_path / "unseen", {"0.arrow": "c"})
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["seen", "unseen"]}')
    for inputs in ("", "*/*.arrow"):
        with pytest.raises(ValueError, match=r"several splits.*seen.*unseen.*list of the files"):
            read_path(tmp_path / inputs)
    assert read_path([tmp_path / "seen", tmp_path / "unseen"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "names",
    [
        "train.parquet test.parquet",
        "data/train-00000-of-00001.parquet data/test-00000-of-00001-9f86d081.parquet",
        "wiki.train.parquet wiki.valid.parquet",
        "Training/a.parquet Dev/b.parquet",
        "split=train/0.parquet split=eval/0.parquet",
        "2019_trainset.parquet 2020_holdout.parquet",
    ],
)
def test_several_splits_are_refused_unless_a_list_insists(tmp_path, names):
    first, second = (tmp_path / name for name in names.split())
    write_table(first, "ab")
    assert read_path(tmp_path) == ["a", "b"]
    write_table(second, "c")
    for inputs in (tmp_path, tmp_path / "**" / "*.parquet"):
        with pytest.raises(ValueError, match="holds several splits"):
            read_path(inputs)
    assert read_path([first, second]) == ["a", "b", "c"]


def test_words_that_name_no_splits_of_one_dataset_are_read(tmp_path):
    for name in ["contest", "restraint", "gsm8k_test", "wiki_valid", "train_1", "train_2"]:
        write_table(tmp_path / f"{name}.parquet", "a")
    assert len(read_path(tmp_path)) == 6


@pytest.mark.parametrize("fault", ["absent", "empty"])
def test_a_numbered_file_that_a_download_missed_is_refused_unless_a_glob_insists(tmp_path, fault):
    (tmp_path / "c4.00000-of-00002.txt").write_text("0")
    if fault == "empty":
        (tmp_path / "c4.00001-of-00002.txt").touch()
    with pytest.raises((FileNotFoundError, ValueError), match=r"only 1 of the 2 files|is empty"):
        read_path(tmp_path)
    assert read_path(tmp_path / "c4*") == ["0"]
    (tmp_path / "c4.00001-of-00002.txt").write_text("1")
    assert read_path(tmp_path) == ["0", "1"]


@pytest.mark.parametrize("name", ["a.jsonl.1", "a.jsonl-20240101", "b.jsonl.part", "b.jsonl.lz4"])
def test_more_rows_under_another_ending_are_refused_unless_a_glob_insists(tmp_path, name):
    (tmp_path / "a.jsonl").write_bytes(jsonl("a"))
    (tmp_path / name).write_bytes(jsonl("b"))
    with pytest.raises(ValueError, match=f"{name} may hold rows too"):
        read_path(tmp_path)
    assert read_path(tmp_path / "*") == ["a", "b"]
    assert read_path(tmp_path / "*.jsonl") == ["a"]


@pytest.mark.parametrize("name", ["README.txt", "LICENSE", "a.jsonl.md5"])
def test_notes_beside_the_data_are_left_out(tmp_path, name):
    (tmp_path / "a.jsonl").write_bytes(jsonl("a"))
    (tmp_path / name).write_text("note")
    with pytest.warns(UserWarning, match=f"left out 1 file.*{name}"):
        assert read_path(tmp_path) == ["a"]
    assert read_path(tmp_path / name) == ["note"]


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


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
def test_a_table_with_versions_is_refused_unless_a_list_insists(tmp_path, log):
    file = tmp_path / "data" / "day=1" / "part-0.parquet"
    write_table(file, "ab")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    for inputs in ("", "**/*.parquet", "data/day=1", "data/day=1/*.parquet"):
        with pytest.raises(ValueError, match="may hold deleted rows"):
            read_path(tmp_path / inputs)
    assert read_path([file]) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "pack"), [("a.jsonl", bytes), ("a.jsonl.xz", lzma.compress)], ids=["plain", "xz"]
)
def test_a_file_beside_its_compressed_copy_is_refused(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b'{"text": "a"}'))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a"}'))
    for inputs in (tmp_path, list(tmp_path.iterdir())):
        with pytest.raises(ValueError, match=r"a\.jsonl\.gz.* come twice"):
            read_path(inputs)


def test_a_file_beside_its_copy_in_another_format_is_refused_unless_a_list_insists(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl("a"))
    write_table(tmp_path / "a.parquet", "a")
    with pytest.raises(ValueError, match=r"a\.jsonl and .*a\.parquet.* come twice"):
        read_path(tmp_path)
    assert read_path(list(tmp_path.iterdir())) == ["a", "a"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if IS_WINDOWS else "HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "home" / "a.parquet", "a")
    assert fb.prepare("~/*.parquet", "~/x").path == tmp_path / "home" / "x"
    assert texts_of(fb.Corpus.open("~/x").rows) == ["a"]
    assert os.listdir(tmp_path) == ["home"]


@pytest.mark.parametrize("name", ["b.orc", "sub/B.XLSX", "b.avro.gz", "part-2", "part-2.zip"])
def test_a_folder_with_more_data_in_a_format_that_is_not_read_is_refused(tmp_path, name):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/part-1.txt").write_text("a")
    (tmp_path / "in" / name).write_text("b")
    with pytest.raises(ValueError, match=f"{name} may hold rows too.*give a glob"):
        read_path(tmp_path / "in")
    assert read_path(tmp_path / "in/*.txt") == ["a"]


@pytest.mark.parametrize("name", ["a.xlsx", "images.zip", "a.jsonl.ipynb", "requirements.txt"])
def test_a_source_or_an_accessory_beside_the_data_is_left_out(tmp_path, name):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_bytes(jsonl(["a"]))
    (tmp_path / "in" / name).write_text("b")
    with pytest.warns(match="left out 1 file"):
        assert read_path(tmp_path / "in") == ["a"]


def test_a_split_may_be_named_by_a_capital(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("imdbTrain.txt", "imdbTest.txt"):
        (tmp_path / "in" / name).write_text(name)
    with pytest.raises(ValueError, match="several splits"):
        read_path(tmp_path / "in")
