# Arrays of 8-byte cells that grow as they are filled.


cdef struct Vector:
    int64_t *cells
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline int vector_resize(Vector *vector, Py_ssize_t capacity) except -1:
    cdef void *cells = PyMem_Realloc(vector.cells, capacity * sizeof(int64_t))
    if cells == NULL:
        raise MemoryError()
    vector.cells, vector.capacity = <int64_t *>cells, capacity
    return 0


cdef inline int vector_reserve(Vector *vector, Py_ssize_t more) except -1:
    if vector.capacity - vector.size < more:
        vector_resize(vector, max(vector.size + more, 2 * vector.capacity, 64))
    return 0


cdef inline int vector_push(Vector *vector, int64_t cell) except -1:
    vector_reserve(vector, 1)
    vector.cells[vector.size] = cell
    vector.size += 1
    return 0


cdef cnp.ndarray vector_to_array(Vector *vector, cnp.dtype dtype):
    """Moves the cells into an array, and leaves the vector empty."""
    cdef cnp.npy_intp size = vector.size
    vector_resize(vector, max(size, 1))
    cdef Memory memory = memory_of(vector.cells, size * sizeof(int64_t))
    vector[0] = Vector(NULL, 0, 0)
    return view_of(memory, memory.start, 1, &size, NULL, dtype, True)
