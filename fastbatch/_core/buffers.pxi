# Arrays for kernels to write into, and views of memory that another object owns.


cdef extern from *:
    bint mul_overflows "__builtin_mul_overflow" (int64_t a, int64_t b, int64_t *product)
    bint add_overflows "__builtin_add_overflow" (int64_t a, int64_t b, int64_t *total)


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *kind, cnp.dtype dtype, int ndim, const cnp.npy_intp *shape,
        const cnp.npy_intp *strides, void *data, int flags, PyObject *prototype,
    )


cdef enum:
    ALIGNMENT = 64
    LARGE_ARRAY_BYTES = 4 << 20  # from this size on, NumPy asks the system for huge pages
    # The memory of small arrays is kept for the next batch. With glibc's `malloc`, that makes packs
    # of 512 tokens 11% faster, and small padded batches 4%. Each doubling of the size has four
    # classes, and together they keep at most 2 MiB.
    REUSED_BYTES = 32 * 1024
    SIZE_CLASSES = 64
    SPARES_PER_CLASS = 8


cdef extern from *:
    """
    /* Only the GIL guards the spares, and a sanitizer must see each array's own allocation. */
    #if defined(Py_GIL_DISABLED) || defined(__SANITIZE_ADDRESS__)
    #define FB_REUSES_MEMORY 0
    #else
    #define FB_REUSES_MEMORY 1
    #endif
    """
    const bint REUSES_MEMORY "FB_REUSES_MEMORY"
    int leading_zeros "__builtin_clzll" (uint64_t number)


cdef struct Spares:
    int count
    void *starts[SPARES_PER_CLASS]


cdef Spares[SIZE_CLASSES] spares_by_class


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(64)
cdef class Memory:
    """Owns the memory of an array, as its `base`. It takes less time to make than an array does."""

    cdef void *start
    cdef Py_ssize_t size
    cdef Spares *spares  # those of its size class, or NULL

    def __dealloc__(self):
        if self.spares == NULL or self.spares.count == SPARES_PER_CLASS:
            PyMem_Free(self.start)
        else:
            self.spares.starts[self.spares.count] = self.start
            self.spares.count += 1

    def __getbuffer__(self, Py_buffer *view, int flags):
        # NumPy makes a read-only array writeable again only if its base has a writeable buffer.
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)


cdef inline Memory memory_of(void *start, Py_ssize_t size):
    """Takes over what `allocate` gave."""
    cdef Memory memory = Memory.__new__(Memory)
    memory.start, memory.size = start, size
    return memory


cdef inline Memory new_memory(Py_ssize_t size):
    """`size` is at least `ALIGNMENT`."""
    if not REUSES_MEMORY or size > REUSED_BYTES:
        return memory_of(allocate(size), size)
    cdef int shift = 61 - leading_zeros(size)  # which leaves the three highest bits
    cdef Spares *spares = <Spares *>spares_by_class + 4 * shift + (size >> shift)
    cdef Memory memory = memory_of(NULL, size)
    if spares.count:
        spares.count -= 1
        memory.start = spares.starts[spares.count]
    else:
        memory.start = allocate(((size >> shift) + 1) << shift)
    memory.spares = spares
    return memory


cdef cnp.ndarray view_of(
    object owner, const void *data, int ndim, const cnp.npy_intp *shape,
    const cnp.npy_intp *strides, cnp.dtype dtype, bint writeable,
):
    """An array over `data` that keeps `owner` alive. NULL `strides` mean C order."""
    Py_INCREF(dtype)  # the call steals a reference
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, shape, strides, <void *>data,
        cnp.NPY_ARRAY_WRITEABLE if writeable else 0, NULL,
    )
    cnp.set_array_base(view, owner)
    return view


cdef cnp.ndarray new_array(int ndim, const cnp.npy_intp *shape, cnp.dtype dtype):
    """`np.empty`, aligned to 64 bytes so that frameworks adopt it without a copy."""
    cdef int64_t size = dtype.itemsize
    cdef bint overflow = False
    cdef int axis
    if holds_objects(dtype):
        raise TypeError(f"dtype {dtype} holds Python objects, which cannot be copied as bytes")
    for axis in range(ndim):
        overflow |= shape[axis] < 0 or mul_overflows(size, shape[axis], &size)
    if overflow or add_overflows(size, ALIGNMENT, &size):
        wanted = tuple([shape[axis] for axis in range(ndim)])
        raise ValueError(f"an array of shape {wanted} and dtype {dtype} is too large to exist")
    cdef char *start
    if size < LARGE_ARRAY_BYTES:
        owner = new_memory(size)
        start = <char *>(<Memory>owner).start
    else:
        owner = cnp.PyArray_EMPTY(1, <cnp.npy_intp *>&size, cnp.NPY_UINT8, 0)
        start = cnp.PyArray_BYTES(owner)
    start += -<uintptr_t>start & (ALIGNMENT - 1)
    return view_of(owner, start, ndim, shape, NULL, dtype, True)


cdef inline cnp.ndarray new_vector(cnp.npy_intp count, cnp.dtype dtype):
    return new_array(1, &count, dtype)


cdef cnp.ndarray new_int64(int64_t count):
    """`np.empty(count, np.int64)`, for index results and scratch space."""
    cdef cnp.npy_intp size = count
    if not 0 <= count < (<int64_t>1) << 60:
        raise ValueError(f"an array of {count} row numbers is too large to exist")
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)


cdef int64_t *int64_data(cnp.ndarray array) except? NULL:
    """The items of a plain 1-D int64 array, or NULL for None."""
    if array is None:
        return NULL
    if not (
        cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_ISSIGNED(array) and cnp.PyArray_ITEMSIZE(array) == 8
    ):
        raise TypeError("expected a contiguous 1-D int64 array")
    return <int64_t *>cnp.PyArray_DATA(array)


cdef inline int64_t *data_of(cnp.ndarray array) noexcept nogil:
    """`int64_data` without its checks, for an array from `new_int64` or `as_int64`."""
    return <int64_t *>array.data


cdef inline void *allocate(size_t size) except NULL:
    """Memory that the caller gives back with `PyMem_Free`."""
    cdef void *memory = PyMem_Malloc(size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef inline bint holds_objects(cnp.dtype dtype) noexcept:
    return cnp.PyDataType_FLAGS(dtype) & 1  # NPY_ITEM_REFCOUNT


cdef inline bint is_int64(cnp.dtype dtype) noexcept:
    """An unpickled dtype equals `INT64`, but is another object."""
    return dtype is INT64 or cnp.PyArray_EquivTypes(dtype, INT64)
