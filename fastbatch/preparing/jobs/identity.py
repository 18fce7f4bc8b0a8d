"""What tells one job from another, so that a stored corpus answers to the call that made it."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fastbatch.preparing.tokenizers.function import describe
from fastbatch.system.stamped import checksum_of

# A shard's rows are the same under either `on_error`, so one may finish the other's work. The rest
# only name things: the tokenizer itself is told by its fingerprint.
_NOT_COMPARED = ("on_error", "tokenizer", "revision", "fingerprint")


def name_transform(transform: Callable[..., Any]) -> str:
    """Its name, and a checksum of its code and of the plain values that it is made with or reads.

    A threshold that is a global, a closure's variable or an attribute so counts as a change.
    """
    function: Any = transform.func if isinstance(transform, functools.partial) else transform
    owner = getattr(function, "__self__", function)
    if not inspect.isroutine(function):
        function = function.__call__
    values = dict(getattr(owner, "__dict__", {}))
    with contextlib.suppress(TypeError, ValueError):  # a built-in has no variables
        variables = inspect.getclosurevars(function)
        values |= {**variables.globals, **variables.nonlocals}
    described = describe((transform, function, *sorted(values.items())))
    return f"{getattr(function, '__qualname__', '')} {checksum_of(described)[:16]}"


def compared(options: dict[str, Any]) -> dict[str, Any]:
    """Those of the stored options on which a shard's rows depend."""
    return {name: value for name, value in options.items() if name not in _NOT_COMPARED}


def identity(inputs: Sequence[Any], tokenizer: str, options: dict[str, Any]) -> dict[str, Any]:
    """All that the rows depend on. Its checksum is the corpus's `options["fingerprint"]`."""
    return {"inputs": checksum_of(inputs), "tokenizer": tokenizer, **compared(options)}


def with_fingerprint(
    options: dict[str, Any], inputs: Sequence[Any], tokenizer: str
) -> dict[str, Any]:
    return options | {"fingerprint": checksum_of(identity(inputs, tokenizer, options))}
