import re

from tests.test_public_names import python


def test_importing_the_package_loads_none_of_the_heavy_layers(tmp_path):
    done = python("-c", "import sys, fastbatch; print(*sys.modules)", folder=tmp_path)
    assert "fastbatch.dataset" in done.stdout
    assert not re.search(r"fastbatch\.(loading|preparing|series|store|tokens)", done.stdout)
