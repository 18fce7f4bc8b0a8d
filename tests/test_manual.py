"""Runs the code blocks of the README, CONTRIBUTING.md and docs/."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import forks
from tests.platforms import IS_WINDOWS

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
# `console` blocks hold commands that CI runs itself; `text` and `json` hold no code.
RUN = ("python", "pycon", "sh")

# One process for each page, so that a page can lean on no other.
RUN_PAGE = """
import doctest, json, pathlib, subprocess, sys, textwrap, warnings
_page, _blocks, _is_strict = json.loads(pathlib.Path(__file__).with_suffix(".json").read_text())
del __file__  # or a spawned worker would run the page again
sys.path[0] = ""
if _is_strict:  # a guide to a framework shows the way that gives no warning of ours
    warnings.filterwarnings("error", category=UserWarning, module="__main__|fastbatch")
for language, code, line in _blocks:
    code = textwrap.dedent(code)
    if language == "python":
        exec(compile("\\n" * line + code, _page, "exec"), globals())
    elif language == "sh":
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code], check=True)
    else:
        examples = doctest.DocTestParser().get_doctest(code, globals(), _page, _page, line)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert not runner.run(examples, clear_globs=False).failed
        globals().update(examples.globs)
"""


def blocks_of(page):
    text = page.read_text("utf-8")
    return [(m[2], m[3], text.count("\n", 0, m.start(3))) for m in BLOCK.finditer(text)]


def needs_frameworks(page):
    return page.read_text("utf-8").startswith("<!-- needs: frameworks -->")


def marked(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.frameworks] * needs_frameworks(page))


@pytest.mark.parametrize(
    "page", [marked(page) for page in PAGES if any(b[0] in RUN for b in blocks_of(page))]
)
def test_the_code_on_a_page_runs(page, tmp_path):
    blocks = [block for block in blocks_of(page) if block[0] in RUN]
    if IS_WINDOWS and any(block[0] == "sh" for block in blocks):
        pytest.skip("the page has commands for a POSIX shell")
    script, folder = tmp_path / "page.py", tmp_path / "work"
    script.write_text(RUN_PAGE)
    script.with_suffix(".json").write_text(json.dumps([page.name, blocks, needs_frameworks(page)]))
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if needs_frameworks(page):
        forks.run(script, folder=folder, PATH=path)
        return
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_being_run(page):
    in_ci = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()
    for language, code, line in blocks_of(page):
        assert language in (*RUN, "console", "text", "json"), f"line {line}"
        for command in code.splitlines() if language == "console" else ():
            assert command.partition("#")[0].strip() in in_ci


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_what_the_docstrings_say():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "make_reference.py"], text=True)
    assert made == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run `make reference`"
