"""`python -m tests.public_calls PREFIX` prints what goes wrong, and a crash or a hang ends it."""

import faulthandler
import inspect
import itertools
import os
import re
import resource
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import fastbatch as fb
from tests.public_calls import LAYERS, OWNERS, public_callables, values

MEMORY_CAP = 6 * 2**30
CPU_SECONDS = 20
# A call that first fills this much of the cap did not refuse its input at once.
GROWTH_CAP_KB = 2**19
CLEAR_ERRORS = (TypeError, ValueError, IndexError, KeyError, OSError, MemoryError)
# What Python, Cython or our own inner layers say when no check came first.
OBSCURE = re.compile(
    "has incorrect type|an integer is required|expected a contiguous|Cannot convert|truth value"
    "|not supported between|unsupported operand|too large to convert|object cannot be interpreted"
    "|is not iterable|has no len|not subscriptable|unhashable|bad operand|not callable"
)
# Records that check nothing, and interfaces that users implement.
NOTHING_TO_SPOIL = ("Flat", "PaddedFlat", "PlanStats", "MapDataset", "Data.get_one")


def parameters_of(function):
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.name != "self" and p.kind is not p.VAR_KEYWORD]


def use(result):
    """Much is checked only at first use."""
    if hasattr(result, "__enter__"):
        with result as entered:
            use(entered[0] if isinstance(entered, tuple) else None)
    elif isinstance(result, (Iterator, fb.BatchSampler, fb.Loader)):
        list(itertools.islice(result, 2))


def call(name, arguments):
    owner, _, method = name.partition(".")
    function = getattr(OWNERS[owner](), method) if method else getattr(fb, name)
    arguments = dict(arguments)
    spread = arguments.pop("fractions", ())
    use(function(*(spread if isinstance(spread, tuple) else [spread]), **arguments))


def peak_kb():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def fault_of(name, arguments, may_accept):
    """What is wrong with how the call ends, if anything."""
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    peak = peak_kb()
    try:
        call(name, arguments)
        fault = None if may_accept else "was accepted"
    except Exception as error:
        fault = None if is_clear(name, error) else f"{error!r:.200}"
    growth = peak_kb() - peak
    return f"took {growth} kB" if growth > GROWTH_CAP_KB else fault


def walk(prefix):
    good, accepted, faults = {}, {}, 0
    for layer in LAYERS:
        good |= layer.good_arguments()
        accepted |= layer.ACCEPTED
    for name, function in public_callables().items():
        if not name.startswith(prefix) or name.startswith(NOTHING_TO_SPOIL):
            continue
        arguments, listed = good.get(name, {}), values.USUALLY_ACCEPTED | accepted.get(name, {})
        for parameter in parameters_of(function):
            call(name, arguments)
            allowed = listed.get(parameter.name, set())
            if parameter.default is None:
                allowed = allowed | values.NONE
            for source in sorted(values.ANYTHING):
                attempt = f"{name}({parameter.name}={source})"
                Path("attempt").write_text(attempt)
                spoiled = arguments | {parameter.name: values.make(source)}
                if fault := fault_of(name, spoiled, source in allowed):
                    print(f"{attempt}: {fault}", flush=True)
                    faults += 1
    return faults


def is_clear(name, error):
    if name == "index":  # defined as plain indexing, whose errors it passes on
        return isinstance(error, CLEAR_ERRORS)
    classic = name == "grouper" and isinstance(error, AssertionError)
    return (classic or isinstance(error, CLEAR_ERRORS)) and not OBSCURE.search(str(error))


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    if "FASTBATCH_SANITIZER" not in os.environ:  # which reserves terabytes, and has its own cap
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    sys.exit(min(walk(sys.argv[1]), 1))
