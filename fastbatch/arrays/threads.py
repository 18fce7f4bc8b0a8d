"""The number of threads that the kernels use."""

from fastbatch._core import MAX_THREADS, as_int, choose_thread_count, thread_count


def set_num_threads(n: int | None) -> None:
    """Lets the kernels use up to `n` threads, from 1 to 1024; None restores the default.

    Results never depend on the number of threads.

    >>> set_num_threads(3)
    >>> get_num_threads()
    3
    >>> set_num_threads(None)
    """
    choose_thread_count(0 if n is None else as_int(n, "n", 1, MAX_THREADS))


def get_num_threads() -> int:
    """The most threads that a kernel called from here would use.

    It is the number given to `set_num_threads`, if any. Otherwise it is the environment variable
    `FASTBATCH_NUM_THREADS`, or without that the number of CPUs that this process may use. Inside a
    loader's worker it is always 1.
    """
    return thread_count()
