"""Arrays of 8-byte cells that grow as they are filled."""

from cpython.mem cimport PyMem_Realloc
from libc.stdint cimport int64_t


cdef struct Vector:
    int64_t *cells
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline int resize(Vector *vector, Py_ssize_t capacity) except -1:
    cdef void *cells = PyMem_Realloc(vector.cells, capacity * sizeof(int64_t))
    if cells == NULL:
        raise MemoryError()
    vector.cells, vector.capacity = <int64_t *>cells, capacity
    return 0


cdef inline int reserve(Vector *vector, Py_ssize_t more) except -1:
    if vector.capacity - vector.size < more:
        resize(vector, max(vector.size + more, 2 * vector.capacity, 64))
    return 0


cdef inline int push(Vector *vector, int64_t cell) except -1:
    reserve(vector, 1)
    vector.cells[vector.size] = cell
    vector.size += 1
    return 0
