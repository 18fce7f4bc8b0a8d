"""The `fastbatch` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastbatch import __version__
from fastbatch.cli import corpus, plan, prepare
from fastbatch.system.terminal import is_closed_pipe, printable

_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it quotes arguments, which a glob may have given


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command on `arguments`, by default the process's, and returns its exit status."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if "run" not in options:
        parser.print_help(sys.stderr)
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _print_message(f"warning: {message}")
            options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _print_message("interrupted")
        return 130
    except _USER_ERRORS as error:
        if is_closed_pipe(error):  # the reader, such as head, has what it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        if os.environ.get("FASTBATCH_TRACEBACK"):
            raise
        _print_message(f"error: {_describe(error)}")
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fastbatch",
        description="Tokenize raw text into a corpus, and see which batching wastes least.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"fastbatch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary, declare, run in (
        ("prepare", "tokenize files into a corpus", prepare.declare, prepare.run),
        ("plan", "compare the batching strategies on some lengths", plan.declare, plan.run),
        ("info", "describe a corpus", corpus.declare_info, corpus.run_info),
        (
            "show",
            "print a row as text, marking what is trained on",
            corpus.declare_show,
            corpus.run_show,
        ),
        ("verify", "check every file of a corpus", corpus.declare_corpus, corpus.run_verify),
    ):
        command = commands.add_parser(name, help=summary, description=run.__doc__)
        declare(command)
        command.set_defaults(run=run)
    return parser


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return str(error)


def _print_message(message: str) -> None:
    print(f"fastbatch: {printable(message)}", file=sys.stderr)
