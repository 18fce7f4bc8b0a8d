cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastbatch._core.objects cimport prefetch, small_int
from fastbatch._core.vectors cimport Vector, reserve


cdef extern from "Python.h":
    bint is_float "PyFloat_CheckExact" (PyObject *item)


cdef enum:
    NUMBERS_AHEAD = 32  # measured on long lists of token ids


cdef cnp.ndarray finish(Vector *vector, cnp.dtype dtype)


@cython.final
cdef class Values:
    cdef readonly list pieces, dtypes
    cdef readonly bint borrows
    cdef cnp.dtype last_dtype
    # Single numbers wait here to become a piece: as int64, or once a float has come, as float64.
    cdef Vector numbers
    cdef bint floating, plain_ints, plain_floats

    cdef bint add_number(self, item) except -1
    cdef int add_array(self, cnp.ndarray array) except -1
    cdef int add_dtype(self, cnp.dtype dtype) except -1
    cdef int add_float(self, double value) except -1
    cdef int flush(self) except -1


cdef inline Py_ssize_t add_plain_numbers(
    Values values, PyObject **items, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Adds numbers of the kind seen before, and says where it stopped. Runs no Python code."""
    reserve(&values.numbers, stop - start)
    cdef int64_t *cell = values.numbers.cells + values.numbers.size
    cdef Py_ssize_t i = start, integer = 0
    cdef double value
    if values.floating:
        while values.plain_floats and i < stop and is_float(items[i]):
            value = PyFloat_AS_DOUBLE(<object>items[i])
            memcpy(&cell[i - start], &value, 8)
            i += 1
    elif values.plain_ints:
        while i < stop and small_int(items[i], &integer):
            cell[i - start] = integer
            if i + NUMBERS_AHEAD < stop:
                prefetch(items[i + NUMBERS_AHEAD])
            i += 1
    values.numbers.size += i - start
    return i
