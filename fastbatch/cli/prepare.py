"""`fastbatch prepare`."""

import json
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from typing import Any

from fastbatch.arrays.ragged import Ragged
from fastbatch.cli.text import counted, delimiter, integer_from
from fastbatch.preparing import prepare
from fastbatch.store.corpus import type_name
from fastbatch.system.terminal import printable


def declare(parser: ArgumentParser) -> None:
    # An option that is not given stays out of the call, so the defaults are those of `prepare`.
    parser.argument_default = SUPPRESS
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="files, folders, URLs or quoted glob patterns")
    add("--out", required=True, metavar="DIR", help="the folder of the corpus")
    add("--overwrite", action="store_true", help="replace a corpus, or other unfinished work")
    add("--append", action="store_true", help="add the inputs that the corpus does not hold yet")

    add = parser.add_argument_group("reading").add_argument
    add(
        "--field",
        action="append",
        metavar="F",
        help="a field to store as a column; repeat it for several (default: text)",
    )
    add(
        "--keep",
        action="append",
        metavar="F",
        help="a field to store as it is, such as a label or an id; repeat it for several",
    )
    add(
        "--unit",
        choices=("line", "every_line", "paragraph", "file"),
        help="what makes a document in plain text (default: line)",
    )
    add(
        "--format",
        choices=("jsonl", "json", "text", "csv", "tsv", "parquet", "arrow"),
        help="the format of all inputs (default: by each file's extension)",
    )
    add("--encoding", metavar="E", help="the encoding of text files (default: UTF-8)")
    add("--delimiter", type=delimiter, metavar="C", help=r"a table's delimiter, such as ; or \t")
    add(
        "--no-quotes",
        dest="quotes",
        action="store_false",
        help="quotation marks in CSV and TSV are ordinary text",
    )
    add(
        "--on-error",
        choices=("raise", "skip"),
        help="stop at a bad record (default), or skip it and list it in the corpus",
    )
    add(
        "--storage-options",
        type=_json_object,
        metavar="JSON",
        help="""fsspec's options for URLs, as in '{"anon": true}'""",
    )

    add = parser.add_argument_group("tokenizing").add_argument
    add(
        "--tokenizer",
        metavar="T",
        help="bytes (UTF-8, the default), a tokenizer.json, or a Hugging Face model's name",
    )
    add("--revision", metavar="R", help="the branch, tag or commit of that model")
    add(
        "--engine",
        choices=("auto", "tokenizers"),
        help="the fastest that gives the tokenizer's own ids (default), or that library alone",
    )
    add(
        "--eos",
        type=_eos,
        metavar="E",
        help="what ends each row: an id, a token's text, true for the tokenizer's own, or false",
    )
    add(
        "--special-tokens",
        choices=("error", "text", "keep"),
        help="at a special token in a text: stop (default), encode its letters, or keep the token",
    )
    add(
        "--no-special-tokens",
        dest="add_special_tokens",
        action="store_false",
        help="leave out the tokenizer's own markers, such as [CLS]",
    )

    add = parser.add_argument_group("chats, in place of --field").add_argument
    add(
        "--chat",
        action="append",
        metavar="F",
        help="a field of messages to tokenize and mask; repeat it for a preference pair",
    )
    add("--prompt", metavar="F", help="a field of text or messages, which is not trained on")
    add(
        "--completion",
        action="append",
        metavar="F",
        help="the field after the prompt, which is trained on; repeat it for a preference pair",
    )
    add("--chat-template", metavar="FILE", help="a Jinja template (default: the tokenizer's own)")
    add(
        "--train-on",
        choices=("assistant", "last", "all"),
        help="each of the assistant's turns (default), its last, or all tokens",
    )

    add = parser.add_argument_group("running").add_argument
    add("--workers", type=integer_from(1), metavar="N", help="tasks at once (default: all CPUs)")
    add(
        "--executor",
        choices=("local", "ray"),
        help="run here (default), or on a running Ray cluster that shares the files",
    )
    add("--shard-bytes", type=integer_from(1), metavar="N", help="bytes of input for each shard")
    add(
        "--progress",
        action=BooleanOptionalAction,
        help="show a progress bar (default: on a terminal)",
    )


def _eos(text: str) -> int | bool | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        int(text)
    except ValueError:
        return text
    return integer_from(0)(text)


def _json_object(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        # argparse's own message would repeat the text, which may hold a secret.
        raise ArgumentTypeError("""must be a JSON object, as in '{"anon": true}'""") from None


def run(options: Namespace) -> None:
    """Tokenizes text, JSON Lines, CSV, Parquet or Arrow files into a corpus on disk.

    If it is stopped, the same command goes on where it was.
    """
    arguments = {name: value for name, value in vars(options).items() if name != "run"}
    for name in ("chat", "completion"):
        if len(arguments.get(name, ())) == 1:  # only the columns of several get a prefix
            (arguments[name],) = arguments[name]
    corpus = prepare(**arguments)
    columns = "; ".join(
        f"{name}: {counted(int(rows.lengths.sum()), 'token')}, {rows.dtype}"
        if isinstance(rows, Ragged)
        else f"{name}: {type_name(rows)}"
        for name, rows in corpus.columns.items()
    )
    print(printable(f"{options.out}: {counted(len(corpus), 'row')}; {columns}"))
