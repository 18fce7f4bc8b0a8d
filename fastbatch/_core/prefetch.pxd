"""Fetches the lists and arrays within a list before a loop reaches them."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fastbatch._core.objects cimport is_plain, items_of, prefetch


cdef enum:
    LISTS_AHEAD = 4  # measured on words as lists of characters


cdef inline void prefetch_first(PyObject **items, Py_ssize_t start, Py_ssize_t stop) noexcept:
    """Fetches the items that come too early for `prefetch_ahead`."""
    cdef Py_ssize_t i
    for i in range(start, min(start + 2 * LISTS_AHEAD, stop)):
        prefetch(items[i])


cdef inline void prefetch_contents(PyObject *item) noexcept:
    if is_plain(item):
        prefetch(items_of(item))
    elif cnp.PyArray_CheckExact(<object>item):
        prefetch(cnp.PyArray_DIMS(<cnp.ndarray>item))


cdef inline void prefetch_ahead(PyObject **items, Py_ssize_t i, Py_ssize_t stop) noexcept:
    if i + 2 * LISTS_AHEAD < stop:
        prefetch(items[i + 2 * LISTS_AHEAD])
    if i + LISTS_AHEAD < stop:
        prefetch_contents(items[i + LISTS_AHEAD])


cdef inline void prefetch_chosen(
    PyObject **rows, Py_ssize_t size, const int64_t *numbers, Py_ssize_t count
) noexcept:
    """Fetches a few scattered rows side by side, one pointer deeper on each pass."""
    cdef Py_ssize_t i
    cdef int64_t row
    cdef int depth
    for depth in range(2):
        for i in range(count):
            row = numbers[i]
            if 0 <= row < size and depth:
                prefetch_contents(rows[row])
            elif 0 <= row < size:
                prefetch(rows[row])
                prefetch(<char *>rows[row] + 64)  # an array's header spans two lines
