import errno
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.platforms import needs_links, needs_named_pipes

FIXTURE = Path(__file__).parents[2] / "fixtures" / "plan_v1.plan"
STORED = fb.Plan(
    [4, 0, 2, 1],
    [0, 3, 4],
    widths=[8, 9],
    packed=True,
    dropped=[3],
    lower_bound=2,
    costs=[7, 9],
    shuffled=True,
)


def attributes(plan):
    names = [name for name in fb.Plan.__slots__ if name != "__weakref__"]
    return {name: np.asarray(getattr(plan, name)).tolist() for name in names}


@st.composite
def plans(draw):
    rows = st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4)
    batches = draw(st.lists(rows, max_size=5))
    counts = st.integers(0, 2**63 - 1)
    per_batch = st.none() | st.lists(counts, min_size=len(batches), max_size=len(batches))
    return fb.Plan(
        [row for batch in batches for row in batch],
        np.cumsum([0, *map(len, batches)]),
        widths=draw(per_batch),
        packed=draw(st.booleans()),
        dropped=draw(rows),
        lower_bound=draw(st.none() | counts),
        costs=draw(per_batch),
        shuffled=draw(st.booleans()),
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "epoch.plan"


@given(plans())
def test_every_attribute_survives(path, plan):
    plan.save(path)
    assert attributes(fb.Plan.load(path)) == attributes(plan)


def test_a_plan_of_several_pieces_survives(path):
    plan = fb.group(300_001, 7, seed=0)
    plan.save(str(path))
    assert fb.Plan.load(str(path)) == plan


def test_the_stored_fixture_loads_and_is_what_save_writes(path):
    assert attributes(fb.Plan.load(FIXTURE)) == attributes(STORED)
    STORED.save(path)
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_every_cut_every_flipped_bit_and_an_extra_byte_are_refused(path):
    whole = FIXTURE.read_bytes()
    number = int.from_bytes(whole, "little")
    flipped = [(number ^ 1 << bit).to_bytes(len(whole), "little") for bit in range(8 * len(whole))]
    for damaged in [*(whole[:size] for size in range(len(whole))), *flipped, whole + b"\n"]:
        path.unlink(missing_ok=True)  # some file systems flush a file that is overwritten
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"cannot load a plan from .*epoch\.plan"):
            fb.Plan.load(path)


@given(st.lists(st.tuples(st.integers(8, 143), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_under_a_right_checksum_gives_an_error_or_a_sound_plan(path, edits):
    body = bytearray(FIXTURE.read_bytes()[:-4])
    for position, byte in edits:
        body[position] = byte
    path.write_bytes(body + struct.pack("<I", zlib.crc32(body)))
    try:
        plan = fb.Plan.load(path)
    except ValueError as error:
        assert "epoch.plan" in str(error)
    else:
        assert sum(map(len, plan)) == len(plan.indices)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-2], "has 146 bytes and should have 148"),
        (lambda data: data[:8] + b"\2" + data[9:], "version 2"),
        (lambda data: data.replace(b"\r\n", b"\n"), "not a file that Plan.save wrote"),
    ],
)
def test_the_error_says_what_is_wrong(path, change, message):
    path.write_bytes(change(FIXTURE.read_bytes()))
    with pytest.raises(ValueError, match=message):
        fb.Plan.load(path)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    STORED.save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*epoch\.plan"):
        fb.group(9, 2).save(path)
    assert fb.Plan.load(path) == STORED
    assert list(path.parent.iterdir()) == [path]


@needs_links
def test_saving_through_a_link_keeps_the_link(path):
    link = path.with_name("link")
    link.symlink_to(path)
    STORED.save(link)
    assert link.is_symlink() and fb.Plan.load(path) == STORED


@needs_named_pipes
@pytest.mark.parametrize("use", [STORED.save, fb.Plan.load])
def test_bad_paths_are_named(tmp_path, use):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    with pytest.raises(ValueError, match="pipe: it is not a regular file"):
        use(tmp_path / "pipe")
    with pytest.raises(IsADirectoryError, match="folder"):
        use(tmp_path / "folder")
    with pytest.raises(FileNotFoundError, match="missing/plan"):
        use(tmp_path / "missing" / "plan")
    with pytest.raises(TypeError, match="path"):
        use(1)
