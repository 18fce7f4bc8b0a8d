import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fastbatch as fb
from fastbatch._core import limit_simd, simd_path, simd_paths
from tests.platforms import HAS_COMPLEX

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent

# Both are read on import. PyTorch's threads spin while they wait for each other, which makes small
# models many times slower on a busy machine. TRL would report each trainer that is made.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the framework and large tests")


def pytest_runtest_setup(item):
    if not HAS_COMPLEX and re.search(r"\b(c8|c16|complex128|\dj)\b", item.name):
        pytest.skip("Wine has no functions for complex numbers")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all"):
        return
    heavy = {
        item for item in items if {"frameworks", "large"} & {m.name for m in item.iter_markers()}
    }
    config.hook.pytest_deselected(items=list(heavy))
    items[:] = [item for item in items if item not in heavy]


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real public data, which is not part of the repository."""
    folder = Path(os.environ.get("FASTBATCH_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are not here; set FASTBATCH_DATA to their folder")
    return folder


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    fb.set_num_threads(request.param)
    yield request.param
    fb.set_num_threads(None)


@pytest.fixture(params=simd_paths())
def simd(request):
    before = simd_path()
    limit_simd(request.param)
    yield request.param
    limit_simd(before)


@pytest.fixture(autouse=True)
def _default_thread_count():
    yield
    fb.set_num_threads(None)
