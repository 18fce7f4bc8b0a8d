"""A quick hash of an integer array."""

cimport numpy as cnp
from libc.stdint cimport uint64_t

from fastbatch._core.integers cimport fb_ints, ints_of
from fastbatch._core.runtime cimport fb_threads, regain_gil, release_gil, threads_for

cnp.import_array()


cdef extern from "fingerprint.h" nogil:
    uint64_t fb_fingerprint(fb_ints ints, fb_threads threads)


def fingerprint(cnp.ndarray values):
    """64 bits that depend on the values and their order, but not on their dtype."""
    cdef fb_ints ints = ints_of(values)
    cdef fb_threads threads = threads_for(ints.count * 8)
    state = release_gil(ints.count * 8)
    cdef uint64_t result = fb_fingerprint(ints, threads)
    regain_gil(state)
    return result
