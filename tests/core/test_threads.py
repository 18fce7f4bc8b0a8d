import concurrent.futures
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import fastbatch as fb
from fastbatch._core import enter_worker, length_range
from tests.platforms import needs_fork

ROWS = 300_000


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", f"import fastbatch as fb, os\n{code}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_the_count_is_the_setting_else_the_environment():
    code = "print(fb.get_num_threads()); fb.set_num_threads(2); print(fb.get_num_threads())"
    assert run(code, FASTBATCH_NUM_THREADS="5").stdout.split() == ["5", "2"]
    assert "FASTBATCH_NUM_THREADS must be" in run(code, FASTBATCH_NUM_THREADS="many").stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_count_is_the_cpus_this_process_may_use():
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(fb.get_num_threads())"
    assert run(code, FASTBATCH_NUM_THREADS="").stdout == "1\n"


def test_a_worker_thread_uses_one_thread():
    fb.set_num_threads(4)
    with concurrent.futures.ThreadPoolExecutor(1, initializer=enter_worker) as pool:
        assert pool.submit(fb.get_num_threads).result() == 1
    assert fb.get_num_threads() == 4


@pytest.mark.parametrize("count", [0, -1, 1025, 1.0, "2"])
def test_a_bad_count_is_refused(count):
    with pytest.raises((TypeError, ValueError), match=r"^n must"):
        fb.set_num_threads(count)


@needs_fork
def test_threaded_kernels_work_in_the_child_of_a_fork():
    code = f"""
expected = fb.permutation({ROWS}, 0)
if (child := os.fork()) == 0:
    os._exit(int((fb.permutation({ROWS}, 0) != expected).any()))
print(os.waitpid(child, 0)[1])
"""
    assert run(code, FASTBATCH_NUM_THREADS="3").stdout == "0\n"


@needs_fork
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's list of threads")
@pytest.mark.skipif(os.environ.get("FASTBATCH_SANITIZER") == "thread", reason="it adds a thread")
def test_the_pools_threads_end_before_a_fork_so_that_python_does_not_warn():
    code = f"""
import warnings
warnings.simplefilter("error")
for _ in range(3):
    fb.permutation({ROWS}, 0)
    before = len(os.listdir("/proc/self/task"))
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    print(before, len(os.listdir("/proc/self/task")))
"""
    done = run(code, FASTBATCH_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
    assert (done.stdout, done.stderr) == ("3 1\n" * 3, "")


def test_many_callers_may_use_the_pool_at_once():
    fb.set_num_threads(3)
    expected = [fb.permutation(ROWS, seed) for seed in range(16)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        orders = list(pool.map(fb.permutation, [ROWS] * 16, range(16)))
    assert np.array_equal(orders, expected)


def test_the_first_fault_is_reported_on_any_thread_count(threads):
    lengths = np.ones(2_000_000, np.int64)
    lengths[1_234_567:] = -1
    with pytest.raises(ValueError, match="row 1234567 "):
        fb.argsort(lengths)


def test_lengths_that_change_under_a_kernel_never_crash_it():
    lengths, done = np.zeros(ROWS, np.int64), threading.Event()

    def scribble():
        # Without a pause, on a core of its own it would spoil nearly every call.
        while not done.wait(0.002):
            for value in (0, 5, 2**40, 100, -1, 0, 1):
                lengths[::2] = value

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        returned = 0
        for seed in range(20_000):
            try:
                plan = fb.cluster(lengths, 7, seed=seed)
            except (RuntimeError, ValueError) as error:
                assert re.search("changed by another thread|lengths must be from 0", str(error))
                continue
            assert len(plan.indices) == plan.offsets[-1] == ROWS
            if (returned := returned + 1) == 100:
                break
    finally:
        done.set()
        writer.join()
    assert returned == 100
    assert np.array_equal(np.sort(fb.cluster(lengths, 7, seed=0).indices), np.arange(ROWS))


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a GIL")
@pytest.mark.parametrize(("rows", "releases"), [(100, False), (ROWS, True)])
def test_only_a_large_call_lets_other_threads_run(rows, releases):
    lengths, go, ran = np.ones(rows, np.int64), threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the GIL changes hands only where it is given up
    try:
        other.start()
        go.set()
        for _ in range(50_000):
            length_range(lengths)
            if ran.is_set():
                break
        assert ran.is_set() == releases
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_small_batches_are_the_same_when_a_tight_loop_shares_them_out():
    lengths = np.arange(6400) % 300
    rows = fb.Ragged.from_lengths(np.arange(lengths.sum(), dtype=np.int32), lengths)
    batches, results = list(fb.group(len(rows), 64, seed=0)), []
    for count in (1, 2):
        fb.set_num_threads(count)
        # Written into memory that exists, so that the calls follow each other closely.
        padded = np.ones((len(batches), 64, 300), np.int32)
        for batch, out in zip(batches, padded):
            fb.pad(rows, batch, length=300, out=out)
        kept = [fb.unpad(batch, fill=0) for batch in padded]
        results.append((padded, np.concatenate([part.values for part in kept])))
    assert all(map(np.array_equal, *results))
