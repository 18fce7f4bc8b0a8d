"""What a `transform` or a tokenizer function reads, to tell whether it is the same as before."""

import argparse
import dis
import enum
import functools
import hashlib
import importlib.util
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from types import CodeType, FunctionType, MappingProxyType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from fastbatch.preparing.tokenizers.base import describe_code

# Values that their `repr` tells whole.
_PLAIN = (int, float, str, bytes, NoneType, range, slice, date, timedelta, Decimal, np.generic)
# Code that uses one of these names may read what no variable holds.
_READS_OUTSIDE = {"open", "read_text", "read_bytes", "environ", "getenv", "globals", "listdir"}
_READS_OUTSIDE |= {"load", "loadtxt", "genfromtxt", "fromfile", "from_file", "from_pretrained"}
_READS_OUTSIDE |= {"read_csv", "read_json", "read_parquet", "read_table", "connect"}
_MAX_DEPTH = 50


class Reads:
    """Follows functions through their variables, and through the user's own helpers and objects.

    Attributes:
        checksum: Of all that was found, or None if there is nothing but the functions' own code.
        unknown: The first thing that cannot be compared, such as an open file, if there is one.
    """

    def __init__(self, functions: list[Any]) -> None:
        self.unknown: str | None = None
        self._seen: dict[int, Any] = {}  # it keeps each object alive, so that no id is used twice
        self._functions, self._only_code = functions, True
        text = " ".join(self._describe(function, 0) for function in functions)
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
        self.checksum = None if self._only_code else digest

    def _describe(self, value: Any, depth: int, names: tuple[str, ...] = ()) -> str:
        """A text that is the same in every process. `names` are those that the reader uses."""
        if name := _installed_name(value):
            return name
        if not any(value is function for function in self._functions):
            self._only_code = False
        if isinstance(value, (*_PLAIN, enum.Enum)):
            return repr(value)
        if id(value) in self._seen and not isinstance(value, (ModuleType, tuple, frozenset)):
            return "again"
        self._seen[id(value)] = value
        parts = self._parts(value, names) if depth < _MAX_DEPTH else None
        if parts is None:
            self.unknown = self.unknown or f"a value of type {type(value).__name__}"
            return "?"
        if isinstance(value, FunctionType):
            names = tuple(name for code in _all_code(value.__code__) for name in code.co_names)
        texts = [self._describe(part, depth + 1, names) for part in parts]
        if isinstance(value, (set, frozenset)):
            texts.sort()
        code = describe_code(value) if isinstance(value, FunctionType) else ""
        return f"{type(value).__name__}{code}({', '.join(texts)})"

    def _parts(self, value: Any, names: tuple[str, ...]) -> list[Any] | None:
        """What `value` consists of, or None if that cannot be told."""
        if isinstance(value, (list, tuple, set, frozenset)):
            return list(value)
        if isinstance(value, (dict, MappingProxyType)):
            default = getattr(value, "default_factory", None)
            return [default, *itertools.chain.from_iterable(value.items())]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, ModuleType):
            return [vars(value)[name] for name in names if name in vars(value)]
        if isinstance(value, type):
            own = [part for name, part in vars(value).items() if _is_behaviour(name, part)]
            return [*value.__bases__, *own]
        if isinstance(value, FunctionType) and not _is_installed(value.__globals__.get("__name__")):
            return list(self._variables(value))
        if callable(value) and hasattr(value, "__self__"):  # a method, and its object
            return [getattr(value, "__func__", value.__name__), value.__self__]
        if hasattr(value, "__wrapped__"):  # as by `functools.cache`
            return [value.__wrapped__]
        return _state(value)

    def _variables(self, function: FunctionType) -> Iterator[Any]:
        """The values of a function's default arguments, its closure and the globals it names."""
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            try:
                yield _used_part(cell.cell_contents, name, function.__code__)
            except ValueError:  # the variable has no value yet
                yield None
        for code in _all_code(function.__code__):
            for step in dis.get_instructions(code):
                name = step.argval
                if step.opname == "LOAD_GLOBAL" and name in function.__globals__:
                    yield _used_part(function.__globals__[name], name, function.__code__)
                elif step.opname == "IMPORT_NAME" and not _is_installed(name):
                    self.unknown = self.unknown or f"the module {name}, which it imports"
            if outside := _READS_OUTSIDE.intersection(code.co_names):
                self.unknown = self.unknown or f"what it reads through {min(outside)}"


def _state(value: Any) -> list[Any] | None:
    """What an object of the user's or of Python's own library holds, or None for any other."""
    bases = type(value).__mro__[:-1]
    packages = {base.__module__.partition(".")[0] for base in bases if _installed_name(base)}
    if bases and packages <= {"abc"} and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    is_known = packages <= sys.stdlib_module_names or isinstance(value, np.dtype)
    # A path stands for a file's content, and an iterator changes as it is read.
    if not is_known or isinstance(value, (os.PathLike, Iterator)):
        return None
    try:
        parts = value.__reduce_ex__(4)  # what pickle would store
    except Exception:  # a class may refuse in any way
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _used_part(value: Any, name: str, code: CodeType) -> Any:
    """The value of the variable `name`, but of a script's arguments only those that `code` reads.

    The others, such as the number of workers, may change from one run to the next.
    """
    if not isinstance(value, (argparse.Namespace, SimpleNamespace)):
        return value
    used = []
    for inner in _all_code(code):
        for step, following in itertools.pairwise(dis.get_instructions(inner)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval == name:
                if following.opname != "LOAD_ATTR" or following.argval not in vars(value):
                    return value
                used.append(vars(value)[following.argval])
    return used


def _all_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _is_behaviour(name: str, attribute: Any) -> bool:
    """Whether an attribute of a class is the user's, and not Python's own bookkeeping."""
    if isinstance(attribute, (FunctionType, staticmethod)):
        # An Enum, for one, has private functions of Python's own.
        module = getattr(attribute, "__module__", None)  # a static method written in C has none
        return not (name.startswith("_") and _is_installed(module))
    return not name.startswith(("__", "_abc_"))


def _installed_name(value: Any) -> str | None:
    """The name of a module, class or function of an installed package, which stands for it."""
    if isinstance(value, logging.Logger):
        return "logger"
    if isinstance(value, ModuleType):
        return value.__name__ if _is_installed(value.__name__) else None
    if not callable(value) or isinstance(value, Mapping):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if isinstance(module, str) and isinstance(name, str) and _is_installed(module):
        # A closure or a bound method holds more than its name tells.
        is_named = getattr(sys.modules.get(module), name, None) is value
        return f"{module}.{name}" if is_named or isinstance(value, type) else None
    return None


def _is_installed(module: str | None) -> bool:
    """Whether a module is Python's or a package's, and so not one that the user edits."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or package == "fastbatch":
        return True
    if package in sys.modules or not package:
        path = getattr(sys.modules.get(package), "__file__", None)
    else:
        path = getattr(importlib.util.find_spec(package), "origin", None)
    return re.search(r"\b(site|dist)-packages\b", path or "") is not None
