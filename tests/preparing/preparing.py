"""What the tests of `prepare` and of its readers share."""

import json
import tempfile
import warnings
from pathlib import Path

import fastbatch as fb


def texts_of(rows):
    return [bytes(row.astype("uint8")).decode() for row in rows]


def files_of(folder):
    """Every file under a folder, by relative path."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def jsonl(texts, **options):
    return "".join(json.dumps({"text": text}, **options) + "\n" for text in texts).encode()


def sentences(count):
    return [f"row {i}: " + "café au lait " * (i * 7 % 11) + "." for i in range(count)]


def read_path(path, **options):
    """The texts that `prepare` finds in a file."""
    with tempfile.TemporaryDirectory() as out:
        return texts_of(fb.prepare(path, out, **options).rows)


def read(name, data, **options):
    """The texts that `prepare` finds in a file with this name and content."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        return read_path(Path(folder, name), **options)


def read_skipping(name, data, **options):
    """The texts under `on_error="skip"`, and the reasons for the skipped lines or rows."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "skipped")
        Path(folder, name).write_bytes(data)
        corpus = fb.prepare(Path(folder, name), Path(folder, "out"), on_error="skip", **options)
        reasons = {bad.get("line") or bad["row"]: bad["reason"] for bad in corpus.skipped}
        assert len(reasons) == len(corpus.skipped)
        texts = texts_of(corpus.rows)
        del corpus  # Windows keeps a file that is mapped
        return texts, reasons
