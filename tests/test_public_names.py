import inspect
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastbatch as fb
from tests import public_calls
from tests.platforms import needs_limits

ROOT = Path(__file__).parent.parent


def python(*arguments, folder, path=ROOT):
    environment = os.environ | {"PYTHONPATH": str(path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@needs_limits
def test_every_argument_clearly_refuses_the_values_that_it_may_not_take(tmp_path):
    done = python("-m", "tests.public_calls", "", folder=tmp_path)
    last = (tmp_path / "attempt").read_text()
    assert done.returncode == 0, f"{done.stdout}{done.stderr}\nthe last call was {last}"


def test_every_public_name_has_a_docstring():
    callables = public_calls.public_callables()
    assert [name for name, value in callables.items() if not inspect.getdoc(value)] == []


@pytest.mark.parametrize("name", sorted(set(public_calls.OWNERS) - {"Data", "CorpusWriter"}))
def test_every_object_pickles_and_has_a_short_repr(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = public_calls.OWNERS[name]()
    assert repr(pickle.loads(pickle.dumps(made))) == repr(made)
    assert repr(made).startswith(f"{name}(")
    assert len(repr(made).replace(repr(str(tmp_path))[1:-1], "")) < 120


def test_importing_loads_nothing_heavier_than_numpy(tmp_path):
    code = (
        "import sys, numpy; before = set(sys.modules); from fastbatch import *;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(python("-c", code, folder=tmp_path).stdout.split()) - sys.stdlib_module_names
    assert {name for name in loaded if "cython" not in name and name[:2] != "__"} == {"fastbatch"}


def test_an_unbuilt_checkout_says_how_to_build_it(tmp_path):
    source = Path(fb.__file__).parent
    shutil.copytree(source, tmp_path / "fastbatch", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    assert "run `make build`" in python("-c", "import fastbatch", folder=tmp_path, path="").stderr
