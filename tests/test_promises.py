"""What a release offered must hold in every later one: add to these, and never change them."""

import ast
import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.cli import main

ROOT = Path(__file__).parent.parent
RELEASED = (ROOT / "tests" / "fixtures" / "signatures.txt").read_text("utf-8").splitlines()


def current_signatures():
    """Each public name with its parameters. Another test holds the reference to the source."""
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    return dict(re.findall(r"^###+ (\S+)\n\n(?:`\1(\(.*\))`)?", page, re.MULTILINE))


def parameters(signature):
    """The positional names in order, and every name's default; "*" marks those with none."""
    given = ast.parse(f"def f{signature or '()'}: pass").body[0].args
    positional = [argument.arg for argument in given.posonlyargs + given.args]
    values = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = positional + [argument.arg for argument in given.kwonlyargs]
    defaults = {n: "*" if value is None else ast.unparse(value) for n, value in zip(names, values)}
    return positional, defaults | {
        f"*{rest.arg}": "" for rest in (given.vararg, given.kwarg) if rest
    }


def accepts_the_calls_of(new, old):
    (new_order, new_defaults), (old_order, old_defaults) = parameters(new), parameters(old)
    return (
        bool(new) == bool(old)
        and new_order[: len(old_order)] == old_order
        and all(n in new_defaults and d in ("*", new_defaults[n]) for n, d in old_defaults.items())
        and all(name in old_defaults for name, default in new_defaults.items() if default == "*")
    )


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("(a, b=1, d=0, *, c=2, e=3)", True),
        ("(a, b=2, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
    ],
)
def test_only_additions_count_as_compatible(new, accepted):
    assert accepts_the_calls_of(new, "(a, b=1, *, c=2)") is accepted


def test_released_signatures_still_take_their_calls():
    current = current_signatures()
    # A name has a line for each release that added to it.
    released = re.findall(r"^([\w.]+)(\(.*\))?$", "\n".join(RELEASED), re.MULTILINE)
    assert set(fb.__all__) <= set(current) == set(dict(released))
    assert [name for name, old in released if not accepts_the_calls_of(current[name], old)] == []
    assert set(current.items()) <= set(released), "add new signatures to signatures.txt"


@pytest.mark.parametrize("line", [line for line in RELEASED if line.startswith("fastbatch ")])
def test_released_flags_still_exist(line, capsys):
    _, command, *flags = line.split()
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(flags) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def lengths(n, most):
    """Uneven lengths with many ties, from no generator that could change."""
    return np.minimum(np.arange(n) ** 2 % 1_000_003 * 2_654_435 % (2 * most), most)


def pairs():
    return np.stack([lengths(5000, 90), lengths(5000, 71)], axis=1)


def second_epoch(loader):
    loader.set_epoch(1)
    return np.concatenate([batch["input_ids"] for batch in loader])


ORDERS = {
    "short permutation": lambda: fb.permutation(1000, 0),
    "long permutation": lambda: fb.permutation(1_500_000, 2**64 - 1, 7),
    "short lazy permutation": lambda: fb.LazyPermutation(1024, 1)[:],
    "lazy permutation": lambda: fb.LazyPermutation(65_537, 1, 2)[:],
    "huge lazy permutation": lambda: fb.LazyPermutation(2**63 - 1, 3)[:1000],
    "argsort": lambda: fb.argsort(lengths(400_000, 512), seed=4),
    "wide argsort": lambda: fb.argsort(lengths(9000, 2**40), descending=True, seed=4, epoch=1),
    "group": lambda: fb.group(1000, 7, drop_last=True, seed=5),
    "cluster": lambda: fb.cluster(lengths(400_000, 512), max_tokens=4096, seed=6, epoch=1),
    "jitter": lambda: fb.cluster(lengths(5000, 512), 16, jitter=0.1, seed=7),
    "columns": lambda: fb.cluster(pairs(), max_tokens=999, jitter=0.2, multiple_of=4, seed=8),
    "shuffled plan": lambda: fb.group(1000, 3).shuffle(9, 1),
    "windows": lambda: next(fb.Windows(np.arange(9000), 2).batches(500, seed=10, epoch=1)),
    "blocks": lambda: fb.Blocks(np.arange(9000).reshape(-1, 3), 4, seed=11).take(range(99)),
    "data set": lambda: [
        row
        for rows, _ in fb.DataSet(
            {"n": lengths(99, 9).tolist()}, "train", length_key="n"
        ).get_batches(9, 30, True, True, seed=12)
        for row in rows
    ],
    "blocks loader": lambda: second_epoch(
        fb.Blocks(np.arange(9000).reshape(-1, 3), 7, overlap=1).loader(500, seed=13)
    ),
    "stream": lambda: np.concatenate(
        list(
            fb.batch_stream(
                fb.pack, range(3000), 400, length=lengths(3000, 99).item, max_tokens=256, seed=14
            )
        )
    ),
    "long runs": lambda: next(
        iter(fb.BufferedSampler(fb.group, 10**9, 300_000, batch_size=999, seed=15))
    ),
    "balance": lambda: fb.balance(lengths(256, 2048) ** 2, 8),
    "wide balance": lambda: fb.balance(
        lengths(960, 512) ** 2 / 7,
        32,
        lengths=lengths(960, 512),
        max_tokens=12_000,
        equal_rows=True,
    ),
}
HASHES = {
    "short permutation": "1e515cf50087829c",
    "long permutation": "c9108a1b516b48d3",
    "short lazy permutation": "d5baa21879e39c71",
    "lazy permutation": "341248cd9673c169",
    "huge lazy permutation": "1e7cf0368be863e3",
    "argsort": "d91a9b8e483f5c77",
    "wide argsort": "e137d59352c6f3d0",
    "group": "dcac8183953fdab3",
    "cluster": "10511299bd5fc476",
    "jitter": "ca06c7c4c101d2df",
    "columns": "59c6ae4e176dbd98",
    "shuffled plan": "261480a483bbea91",
    "windows": "e5117d0affb4a280",
    "blocks": "09a885145f5467d7",
    "data set": "0de01321885e3210",
    "blocks loader": "617a22dc30912b8f",
    "stream": "38e9e35b7732f9e8",
    "long runs": "9bcdb73d96eb10af",
    "balance": "d797a52c56ca0be3",
    "wide balance": "d62e6d19898f79b5",
}


def digest(result):
    parts = [result.indices, result.offsets] if isinstance(result, fb.Plan) else [result]
    return hashlib.sha256(b"".join(np.asarray(p, "<i8").tobytes() for p in parts)).hexdigest()[:16]


@pytest.mark.parametrize("name", ORDERS)
def test_a_seed_gives_the_released_order(name, threads):
    assert digest(ORDERS[name]()) == HASHES[name]
