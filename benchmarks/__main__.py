"""Runs each case beside its peers, in a process of its own, and prints times and ratios."""

from __future__ import annotations

import argparse
import concurrent.futures
import fnmatch
import json
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np

import fastbatch as fb
from benchmarks import report
from benchmarks.case import CASES
from benchmarks.measure import load_cases, run_case
from fastbatch._core import simd_path

# NumPy's best peers stand on its vector sort, whose AVX-512 path is slow on some AMD processors.
WITHOUT_AVX512 = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
SECTIONS_THAT_SORT = ("Planning", "Small inputs")
TIME_A_SORT = """
import numpy, timeit
keys = numpy.random.default_rng(0).integers(2**62, size=1_000_000)
print(min(timeit.repeat(lambda: numpy.sort(keys), number=1)))
"""


def is_avx2_sort_faster(processor: object) -> bool:
    def seconds(variables: dict[str, str]) -> float:
        command = [sys.executable, "-c", TIME_A_SORT]
        return float(subprocess.check_output(command, env=os.environ | variables))

    return "AMD" in str(processor) and seconds(WITHOUT_AVX512) < seconds({})


def run_apart(name: str, variables: dict[str, str], *options: object) -> report.Result:
    """In a process of its own: one case's heap, and its peers' threads, must not slow the next."""
    start, context = time.perf_counter(), multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, variables),
        concurrent.futures.ProcessPoolExecutor(1, context) as pool,
    ):
        result = pool.submit(run_case, name, *options).result()
    return result | {"case_seconds": round(time.perf_counter() - start, 1)}


def describe_machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": model[1] if model else platform.processor(),
        "system": f"{platform.system()} {platform.machine()}",
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "threads": fb.get_num_threads(),
        "simd": simd_path(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "fastbatch": fb.__version__,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help='cases, or patterns such as "pad*" (default: all but the slow)')
    add("--list", action="store_true", help="list the cases")
    add("--data", type=Path, metavar="DIR", help="the real data sets (default: synthetic input)")
    add("--scale", type=float, default=1.0, help="times the usual size of the inputs")
    add("--seconds", type=float, default=1.0, help="rounds go on this long (default: 1)")
    add("--growth", action="store_true", help="also time a tenth of the size, and ten times")
    add("--json", type=Path, metavar="FILE", help="save the results, after each case")
    add("--show", type=Path, metavar="RUN.json", help="print a saved run, with its targets")
    add("--compare", type=Path, metavar="OLD.json", help="exit with 1 if a case has regressed")
    arguments = parser.parse_args()
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data {arguments.data} is not a folder")
    try:
        old = json.loads(arguments.compare.read_text())["results"] if arguments.compare else []
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"--compare {arguments.compare} is not a saved run: {error}")
    arguments.old = {result["name"]: result for result in old}
    every = [case.name for case in load_cases()]
    for pattern in arguments.names:
        if not fnmatch.filter(every, pattern):
            parser.error(f"no case is named {pattern}; see --list")
    usual = [name for name in every if CASES[name].by_default or arguments.list or arguments.show]
    patterns = arguments.names or usual
    arguments.names = [name for name in every if any(fnmatch.fnmatch(name, p) for p in patterns)]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(arguments.names))
        return 0
    if arguments.show:
        for result in json.loads(arguments.show.read_text())["results"]:
            if result["name"] in arguments.names:
                print("", *report.describe(result), sep="\n")
        return 0
    machine, results, failed = describe_machine(), [], False
    sorting = WITHOUT_AVX512 if is_avx2_sort_faster(machine["processor"]) else {}
    machine["numpy_sort"] = "AVX2" if sorting else "default"
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    options = (arguments.data, arguments.scale, arguments.seconds, arguments.growth)
    for name in arguments.names:
        variables = sorting if CASES[name].section in SECTIONS_THAT_SORT else {}
        try:
            results.append(run_apart(name, variables, *options))
        except Exception:
            print(f"\n{name} FAILED\n{traceback.format_exc()}", file=sys.stderr)
            failed = True
            continue
        print("", *report.describe(results[-1]), sep="\n", flush=True)
        if name in arguments.old:
            line, regressed = report.compare(arguments.old[name], results[-1])
            print(f"  {'REGRESSION' if regressed else 'compared'} {line}")
            failed = failed or regressed
        if arguments.json:
            arguments.json.write_text(json.dumps({"machine": machine, "results": results}) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
