import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "stream_files.py"


@pytest.fixture
def folder(tmp_path):
    for number in range(6):
        np.save(tmp_path / f"{number}.npy", np.full((number + 1, 2), number))
    Image.new("L", (4, 3), 9).save(tmp_path / "grey.PNG")
    (tmp_path / "notes.txt").write_text("not a sample")
    return tmp_path


def run(*arguments):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True)


def test_each_epoch_streams_every_file_once_in_a_new_order(folder):
    lines = run(folder, "--seed=0", "--epochs=2").stdout.splitlines()
    samples = [line.split("\t", 1)[1] for line in lines]
    expected = [f"{n}.npy\t({n + 1}, 2)\tmean {n}.00" for n in range(6)]
    expected.append("grey.PNG\t(3, 4, 3)\tmean 9.00")
    assert sorted(samples[:7]) == sorted(samples[7:]) == expected
    assert samples[:7] != samples[7:]


def test_a_damaged_file_stops_the_stream_at_its_place(folder):
    (folder / "2.npy").write_bytes(b"")
    result = run(folder)
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 2)
    assert sys.version_info < (3, 11) or "while fetching key '2.npy'" in result.stderr
