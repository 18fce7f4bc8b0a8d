"""Length buckets: choosing their bounds, and finding each row's."""

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t

from fastbatch._core.buffers cimport int64_data, new_int64
from fastbatch._core.integers cimport check_lengths, fb_ints, ints_of
from fastbatch._core.runtime cimport fb_threads, regain_gil, release_gil, threads_for
from fastbatch._core.status cimport check, fb_status

cnp.import_array()


cdef extern from "buckets.h" nogil:
    fb_status fb_cheapest_buckets(
        const int64_t *lengths, const int64_t *ends, int64_t runs, uint64_t penalty_high,
        uint64_t penalty_low, int64_t *cuts, int64_t *buckets,
    )
    fb_status fb_find_buckets(
        fb_ints lengths, const int64_t *bounds, uint32_t count, uint32_t *found, fb_threads threads
    )


def cheapest_buckets(cnp.ndarray lengths not None, cnp.ndarray ends not None, penalty):
    """Cuts a histogram's runs for the least slots plus `penalty + 1/2` for each bucket."""
    cdef const int64_t *length_data = int64_data(lengths)
    cdef const int64_t *end_data = int64_data(ends)
    cdef int64_t buckets = 0, runs = len(lengths)
    if len(ends) != runs:
        raise ValueError("expected one end for each length")
    cdef uint64_t high = penalty >> 64, low = penalty & 0xFFFFFFFFFFFFFFFF
    cdef cnp.ndarray cuts = new_int64(runs + 1)
    cdef int64_t *cut_data = int64_data(cuts)
    state = release_gil(runs * 64)
    cdef fb_status status = fb_cheapest_buckets(
        length_data, end_data, runs, high, low, cut_data, &buckets
    )
    regain_gil(state)
    check(status)
    return cuts[:buckets + 1].copy()


def find_buckets(cnp.ndarray lengths, cnp.ndarray bounds not None):
    """`np.searchsorted(bounds, lengths)`, as uint32. Refuses a negative length."""
    cdef fb_ints ints = ints_of(lengths)
    cdef const int64_t *bound_data = int64_data(bounds)
    cdef int64_t count = len(bounds)
    if count > UINT32_MAX:
        raise ValueError(f"there can be at most 2**32 - 1 buckets, not {count}")
    cdef cnp.npy_intp rows = ints.count
    cdef cnp.ndarray found = cnp.PyArray_EMPTY(1, &rows, cnp.NPY_UINT32, 0)
    cdef uint32_t *found_data = <uint32_t *>cnp.PyArray_DATA(found)
    cdef fb_threads threads = threads_for(rows * 8)
    state = release_gil(rows * 8)
    cdef fb_status status = fb_find_buckets(ints, bound_data, count, found_data, threads)
    regain_gil(state)
    check_lengths(status, lengths)
    return found
