import tempfile
from pathlib import Path

import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import ROWS


def corpus():
    with fb.CorpusWriter(path := tempfile.mkdtemp(dir=".") + "/corpus", "u2") as writer:
        writer.append(ROWS)
    return fb.Corpus.open(path)


OWNERS = {
    "Corpus": corpus,
    "CorpusWriter": lambda: fb.CorpusWriter(tempfile.mkdtemp(dir=".") + "/corpus", "u2"),
}


def good_arguments():
    Path("text.txt").write_text("one\ntwo\n")
    path = corpus().path
    return {
        "Corpus": {"path": path},
        "Corpus.open": {"path": path},
        "Corpus.to_megatron": {"prefix": "megatron", "overwrite": True},
        "CorpusWriter": {"path": "written", "dtype": "u2", "overwrite": True},
        "CorpusWriter.append": {"rows": ROWS},
        "prepare": {"inputs": "text.txt", "out": "prepared", "workers": 1, "overwrite": True},
    }


ACCEPTED = {
    "Corpus": {"follow_links": v.FLAG},
    "Corpus.open": {"follow_links": v.FLAG, "cache": v.TEXT, "storage_options": v.DICTS},
    "Corpus.to_megatron": {"prefix": v.TEXT},
    # A dict is a dtype for each column, and NumPy reads None as float64.
    "CorpusWriter": {"dtype": v.NONE | {"{'a': None}"}, "shard_bytes": v.POSITIVE},
    "prepare": {
        **dict.fromkeys(["out", "format", "special_tokens"], v.TEXT),
        **dict.fromkeys(["workers", "shard_bytes"], v.POSITIVE),
        **dict.fromkeys(["quotes", "add_special_tokens", "progress", "append"], v.FLAG),
        "field": v.STRINGS,
        "keep": {"[]", "''"},
        "storage_options": v.DICTS,
        "eos": v.COUNT | {"{}"},
    },
}
