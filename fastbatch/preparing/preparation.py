"""`prepare`: raw text in, a tokenized corpus out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.files.formats import as_codec, check_delimiter
from fastbatch.store.corpus import Corpus
from fastbatch.system.files import PathLike, as_path

_MAX_WORKERS = 1 << 16


def prepare(
    inputs: PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]] | Any,
    out: PathLike,
    *,
    tokenizer: str | os.PathLike[str] | Callable[[list[str]], Any] | Any = "bytes",
    field: str | Sequence[str] = "text",
    unit: str = "line",
    eos: int | bool | str | Mapping[str, int | bool | str] | None = None,
    workers: int | None = None,
    executor: str | Executor = "local",
    on_error: str = "raise",
    overwrite: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    quotes: bool = True,
    delimiter: str | None = None,
    add_special_tokens: bool = True,
    shard_bytes: int | None = None,
    progress: bool | None = None,
    chat: str | Sequence[str] | None = None,
    prompt: str | None = None,
    completion: str | Sequence[str] | None = None,
    chat_template: PathLike | None = None,
    train_on: str = "assistant",
    keep: str | Sequence[str] = (),
    transform: Callable[[dict[str, Any]], Mapping[str, Any] | None] | None = None,
    append: bool = False,
    engine: str = "auto",
    revision: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    special_tokens: str = "error",
    transform_version: str | None = None,
) -> Corpus:
    """Tokenizes the records of `inputs` into a corpus in the folder `out`, one row each.

    Memory does not grow with the input, and the corpus is the same bytes for any `workers` and
    `executor`. After a crash, the same call goes on from the shards that were finished.

    Args:
        inputs: Files, folders, globs and URLs of JSON Lines, JSON, plain text, CSV, TSV, Parquet or
            Arrow; the text formats may be compressed with gzip, zstd, bzip2 or xz. It may also be
            records in memory: a table, a `datasets.Dataset` or an iterable of dicts.
        out: The corpus's folder.
        tokenizer: `"bytes"` (UTF-8), a `tokenizer.json`, a Hugging Face model's name or tokenizer,
            or a function from a list of texts to a list of id lists. Truncation and padding are
            turned off. A function is called from several threads at once.
        field: The field to read, or several, each of which becomes a column. One that holds lists
            of integers is not tokenized. `"doc.body"` names a nested field.
        unit: What makes a record in plain text: a `"line"` that is not blank, `"every_line"`, a
            `"paragraph"` or a `"file"`.
        eos: What ends every row: an id, a token's text, or True for the tokenizer's own end token,
            which is not added to a row that already ends with it. A dict sets it for each field
            that it names. By default nothing is added, except that a completion gets the
            tokenizer's end token. False turns that off too.
        workers: The most tasks at a time; by default, enough for every core.
        executor: `"local"`, `"ray"` (a running cluster) or a `concurrent.futures.Executor`.
        on_error: `"raise"` names the first bad record; `"skip"` lists all in `Corpus.skipped`.
        overwrite: Whether to replace a corpus, or unfinished work of another call, in `out`.
        format: `"jsonl"`, `"json"`, `"text"`, `"csv"`, `"tsv"`, `"parquet"` or `"arrow"`, for every
            file; by default it is inferred from each file's name.
        encoding: The codec of files without a byte-order mark, if it is not UTF-8.
        quotes: False makes quotation marks in CSV and TSV ordinary text.
        delimiter: The character between the cells of CSV and TSV; by default it is inferred from
            the header.
        add_special_tokens: Whether a Hugging Face tokenizer adds its special tokens, such as BERT's
            `[CLS]`.
        shard_bytes: About how much input makes one shard; by default it follows the input's size.
        progress: Whether to show a bar on stderr; by default, if that is a terminal.
        chat: In place of `field`, a field of messages. The columns are then `input_ids`, as
            `apply_chat_template` gives them, and `loss_mask`. It needs the `[chat]` extra.
        prompt: A field of text or of messages. It is joined with `completion` and tokenized into
            `input_ids` and `loss_mask`.
        completion: The field that follows `prompt`, and is trained on. With a list of fields here
            or in `chat`, such as `["chosen", "rejected"]`, each gives `NAME_input_ids` and
            `NAME_loss_mask`.
        chat_template: Jinja text or a file, in place of the tokenizer's own template. It needs no
            `{% generation %}`.
        train_on: What `loss_mask` marks: each turn of the `"assistant"`, its `"last"`, or `"all"`
            tokens.
        keep: Fields to store as they are, after the tokenized ones: a number, a bool or a string
            for each row, or a list of numbers or bools.
        transform: A function from a record, as a dict, to the record to use, or to None to leave
            it out. `Corpus.left_out` counts those.
        append: Whether to extend the corpus in `out` with the inputs that it does not hold yet.
        engine: The library that runs the tokenizer: `"tokenizers"`, or `"auto"` for the fastest one
            that gives the same ids.
        revision: The branch, tag or commit of a tokenizer that is given by its model's name.
        storage_options: What fsspec needs to read URLs, such as credentials. It is never stored.
        special_tokens: What a special token in a text means, such as `<|endoftext|>`: `"error"`
            stops the job, `"text"` encodes it as ordinary text, and `"keep"` makes it that token.
        transform_version: A version string for `transform` or a tokenizer function that reads
            something which cannot be compared between calls. Passing the same string again declares
            that the function has not changed.

    The tokenizer's own end token is its `eos_token`, else the marker that it puts after every text,
    else the `eos_token_id` of `config.json`. By default a shard is 256 KiB to 4 MiB of input, and
    past 32 GiB an 8,192th of it. Of a dataset that `datasets` saved, the files in its `state.json`
    are read.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     notes = pathlib.Path(folder, "notes.txt")
    ...     _ = notes.write_text("hi\\nyou\\n")
    ...     prepare(notes, f"{folder}/corpus", eos=0).rows.tolist()
    [[104, 105, 0], [121, 111, 117, 0]]
    """
    # These need pyarrow, which opening a corpus does not.
    from fastbatch.files.reading import FORMATS
    from fastbatch.files.text_files import UNITS
    from fastbatch.preparing.chats import arguments as chats
    from fastbatch.preparing.jobs.run import Job, RunOptions
    from fastbatch.preparing.readers.inputs import find_sources
    from fastbatch.preparing.readers.sampling import read_sample
    from fastbatch.preparing.tokenizers.engines import serial_batches
    from fastbatch.preparing.tokenizers.eos import resolve_eos
    from fastbatch.preparing.tokenizers.fast import wait_for_loading
    from fastbatch.preparing.tokenizers.loading import load_tokenizer

    folder, fields = as_path(out, "out"), _as_names(field, "field")
    kept = _as_names(keep, "keep")
    mask_options = chats.as_mask_options(chat, prompt, completion, chat_template, train_on)
    if mask_options:
        chats.check_other_columns(mask_options.sides, fields, kept)
        fields = []
    elif not fields:
        raise ValueError("field must give one or more names")
    if twice := [name for name in kept if name in fields]:
        raise ValueError(
            f"{twice[0]!r} is in both field and keep, and two columns cannot share a name; "
            "copy it to another name with transform="
        )
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function, not {type(transform).__name__}")
    if transform_version is not None and not (
        isinstance(transform_version, str) and transform_version
    ):
        raise TypeError(f"transform_version must be a text, not {transform_version!r}")
    check_choice(unit, "unit", UNITS)
    check_choice(on_error, "on_error", ("raise", "skip"))
    if format is not None:
        check_choice(format, "format", FORMATS)
    if delimiter is not None:
        check_delimiter(delimiter)
    running = RunOptions(
        _as_executor(executor),
        None if workers is None else as_int(workers, "workers", 1, _MAX_WORKERS),
        None if progress is None else as_flag(progress, "progress"),
        as_flag(overwrite, "overwrite"),
        as_flag(append, "append"),
    )
    if running.append and running.overwrite:
        raise ValueError("append keeps the corpus in out and overwrite replaces it; pass only one")
    options: dict[str, Any] = {
        "fields": fields,
        "unit": unit,
        "eos": None,  # the tokenizer tells; the key is here to keep its place in the manifest
        "on_error": on_error,
        "format": format,
        "encoding": None if encoding is None else as_codec(encoding),
        "quotes": as_flag(quotes, "quotes"),
        "add_special_tokens": as_flag(add_special_tokens, "add_special_tokens"),
        "shard_bytes": None if shard_bytes is None else as_int(shard_bytes, "shard_bytes", 1),
        "delimiter": delimiter,
        "revision": revision,
        "keep": kept,
        "special_tokens": special_tokens,
        "transform": transform,
        "transform_version": transform_version,
    }
    sources = find_sources(inputs, format, options["encoding"], folder, storage_options)
    if delimiter and not any(source.format in ("csv", "tsv") for source in sources):
        raise ValueError('delimiter is given, but no input is CSV or TSV; pass format="csv"')
    load = partial(
        load_tokenizer, tokenizer, options["add_special_tokens"], engine, revision, special_tokens
    )
    # Changing an environment variable is unsafe while an engine loads on another thread.
    with serial_batches():
        try:
            if mask_options:
                sample = partial(read_sample, sources, options)
                kind, loaded, settled = chats.load(mask_options, sample, load, eos)
            else:
                kind, loaded = None, load()
                settled = {"eos": resolve_eos(eos, fields, loaded)}
            Job(folder, loaded, options | settled, running, kind).run(sources)
        finally:
            wait_for_loading()
    return Corpus.open(folder)


def _as_executor(executor: object) -> str | Executor:
    if not isinstance(executor, (str, Executor)):
        raise TypeError(
            'executor must be "local", "ray" or a concurrent.futures.Executor, '
            f"not {type(executor).__name__}"
        )
    if isinstance(executor, str):
        check_choice(executor, "executor", ("local", "ray"))
    return executor


def _as_names(value: object, argument: str) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names")
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} must give different names, not {names}")
    return list(names)
