"""One good call of every public function and method, and a walk that spoils each argument in turn.

Each layer has a module here, which holds:

- `OWNERS`: for each class, how to make the instance whose methods are called.
- `good_arguments()`: arguments that work, for each callable that takes any. It may write files.
- `ACCEPTED`: for a callable, the odd values that each argument may take, as sets from `values`.
  An argument that is not listed may take what `values.USUALLY_ACCEPTED` gives its name, and None if
  that is its default. Accepting any other value is a fault.
"""

import inspect

import fastbatch as fb
from tests.public_calls import arrays, blocks, corpus, dataset, pipeline, windows

LAYERS = (arrays, windows, blocks, dataset, pipeline, corpus)
OWNERS = {name: make for layer in LAYERS for name, make in layer.OWNERS.items()}
# The methods of the sampler protocol, which only the library calls.
INTERNAL = [
    f"{sampler}.{method}"
    for sampler in ("BatchSampler", "BufferedSampler")
    for method in ("assign_ranks", "begin", "fix_length", "iterate", "steps")
]


def public_callables():
    """Every public function, class and method, by dotted name."""
    found = {name: getattr(fb, name) for name in fb.__all__}
    for name, owner in list(found.items()):
        if inspect.isclass(owner):
            members = inspect.getmembers(owner, inspect.isroutine)
            inherited = dir(tuple) if issubclass(owner, tuple) else ()
            if owner is fb.IndexedDataSet:
                inherited = dir(fb.DataSet)
            found |= {f"{name}.{m}": f for m, f in members if m[0] != "_" and m not in inherited}
    return {name: value for name, value in found.items() if name not in INTERNAL}
