"""`tokenizers` 0.x and 1.x behind one interface. They define the right ids."""

import contextlib
import itertools
import operator
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.system.extras import require

# The variables that keep a batch on the calling thread, in tokenizers 0.x and in fastokens.
_SERIAL = {"TOKENIZERS_PARALLELISM": "false", "FASTOKENS_BPE_THREADS": "1"}
# The characters of one call of tokenizers 0.x, whose results take about 30 times as much memory.
_CALL_SIZE = 256 << 10
# The parts of a model that are nearly all of a tokenizer.json.
TABLES = ("vocab", "merges")


class Reference(ABC):
    """A tokenizer of the installed `tokenizers`, without truncation and padding."""

    name: str
    added_tokens: dict[int, Any]  # by id
    editable: Any  # the package's `Tokenizer`
    encoder: Any  # what encodes, decodes and looks tokens up
    offsets_of: Callable[[str], Any] | None = None  # the characters of each token of a text

    @abstractmethod
    def encode(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        """The ids of each text, as uint32."""


class _Tokenizers0(Reference):
    def __init__(self, loaded: Any, split_special_tokens: bool) -> None:
        loaded.no_truncation()
        loaded.no_padding()
        loaded.encode_special_tokens = split_special_tokens
        self.editable = self.encoder = loaded
        self.added_tokens = loaded.get_added_tokens_decoder()
        self.offsets_of = lambda text: loaded.encode(text, add_special_tokens=False).offsets

    def encode(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        calls = np.cumsum(list(map(len, strings))) // _CALL_SIZE
        cuts = [0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), len(strings)]
        parts = []
        for start, stop in itertools.pairwise(cuts):
            encodings = self.encoder.encode_batch_fast(
                strings[start:stop], add_special_tokens=add_special_tokens
            )
            parts.append(Ragged.from_rows([encoding.ids for encoding in encodings], np.uint32))
        return Ragged.concatenate(parts)


class _Tokenizers1(Reference):
    def __init__(self, loaded: Any, split_special_tokens: bool) -> None:
        loaded.truncation = loaded.padding = None
        self.editable, self.encoder = loaded, loaded.compile()
        self.added_tokens = self.encoder.added_tokens
        self._split_special_tokens = split_special_tokens

    def encode(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        encodings = self.encoder.encode_batch(
            strings,
            add_special_tokens=add_special_tokens,
            encode_special_tokens=self._split_special_tokens,
        )
        rows = map(np.from_dlpack, map(operator.attrgetter("ids_dlpack"), encodings))
        values = np.concatenate([np.empty(0, np.int64), *rows], dtype=np.uint32, casting="unsafe")
        return Ragged.from_lengths(values, np.fromiter(map(len, encodings), np.int64))


def is_tokenizers_0() -> bool:
    return not hasattr(require("tokenizers", "corpus").Tokenizer, "compile")


def read_definition(source: bytes) -> dict[str, Any]:
    """A tokenizer.json, with its `TABLES` left as JSON text. Only the engines need them parsed."""
    msgspec = require("msgspec", "corpus")
    unparsed_object = GenericAlias(dict, (str, msgspec.Raw))

    def parse_except(data: Any, unparsed: tuple[str, ...]) -> dict[str, Any]:
        parts = msgspec.json.decode(data, type=unparsed_object)
        return {
            name: part if name in unparsed else msgspec.json.decode(part)
            for name, part in parts.items()
        }

    definition = parse_except(source, ("model",))
    return definition | {"model": parse_except(definition.get("model", b"{}"), TABLES)}


def load_reference(definition: bytes, split_special_tokens: bool) -> Reference:
    package = require("tokenizers", "corpus")
    loaded = package.Tokenizer.from_str(definition.decode())
    reference = (_Tokenizers0 if is_tokenizers_0() else _Tokenizers1)(loaded, split_special_tokens)
    reference.name = f"tokenizers {package.__version__}"
    return reference


@contextlib.contextmanager
def serial_batches() -> Iterator[None]:
    """Keeps each batch on its worker's thread, unless the user chose otherwise.

    Workers with a batch each are faster than the threads that an engine starts within one, and
    `workers` could not bound the cores that those use. No engine has a switch for one call.
    """
    with contextlib.ExitStack() as undo:
        for name in _SERIAL.keys() - os.environ.keys():
            undo.callback(os.environ.pop, name, None)
        package = sys.modules.get("tokenizers")
        if package and hasattr(package, "set_max_threads"):
            undo.callback(package.set_max_threads, package.get_max_threads())
        keep_batches_serial()
        yield


def keep_batches_serial() -> None:
    """As `serial_batches`, but for the rest of the process's life."""
    for name, value in _SERIAL.items():
        os.environ.setdefault(name, value)
    package = sys.modules.get("tokenizers")
    if package and hasattr(package, "set_max_threads"):
        package.set_max_threads(1)
