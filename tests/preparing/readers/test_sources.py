import os

import pytest

import fastbatch as fb
from tests.preparing.preparing import read, read_path, texts_of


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
    assert read_path(folder / "**" / "*.txt") == ALL[1:]
    assert read_path([folder / "b.txt", str(folder / "a")]) == ["b.txt", "a/b/y.txt", "a/z.txt"]


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is():
    assert read("[a].txt", b"x") == ["x"]


def test_a_link_back_up_repeats_nothing(folder):
    (folder / "a" / "up").symlink_to(folder)
    assert read_path(folder) == ALL


def test_a_glob_reads_a_folder_once_however_many_links_lead_to_it(folder):
    (folder / "latest").symlink_to(folder / "a")
    assert read_path(folder / "**" / "*.txt") == ALL[1:]
    assert read_path(folder / "*") == read_path(folder / "**") == ALL
    with pytest.raises(ValueError, match="among the inputs twice"):
        read_path([folder / "a", folder / "latest"])


def test_a_recursive_glob_reads_the_folders_that_it_matches(folder):
    assert read_path(folder / "**" / "b*") == ["a/b/y.txt", "b.txt"]
    (folder / "notes.md").write_text("notes")
    assert read_path(folder / "**") == [*ALL, "notes"]


def test_two_links_to_one_file_are_two_files(folder):
    (folder / "c.txt").symlink_to(folder / "b.txt")
    assert read_path(folder) == [*ALL, "b.txt"]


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
        read("a.xlsx", b"PK\x03\x04\x14\0\0\0\x08\x00" + bytes(range(256)))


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
