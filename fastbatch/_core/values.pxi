# Collects numbers and arrays of any dtypes, in order, without changing a value.


cdef extern from "Python.h":
    bint is_float "PyFloat_CheckExact" (PyObject *item)


cdef int64_t EXACT_IN_DOUBLE = (<int64_t>1) << 53


@cython.final
cdef class Values:
    """What a `Walk` has collected.

    Attributes:
        pieces: Arrays whose items, end to end, are the values.
        dtypes: The dtypes of the values as they were given; a Python int counts as int64.
        borrows: Whether a piece may be one of the caller's arrays.
    """

    cdef readonly list pieces, dtypes
    cdef readonly bint borrows
    cdef cnp.dtype last_dtype
    # Single numbers wait here to become a piece: as int64, or once a float has come, as float64.
    cdef Vector numbers
    cdef bint floating, plain_ints, plain_floats

    def __cinit__(self):
        self.pieces, self.dtypes = [], []

    def __dealloc__(self):
        PyMem_Free(self.numbers.cells)

    cdef bint add_number(self, item) except -1:
        """Adds a Python or NumPy scalar, unless it is an integer of more than 64 bits."""
        cdef cnp.dtype dtype
        if isinstance(item, cnp.generic):
            dtype = item.dtype
        elif isinstance(item, int):
            dtype = BOOL if type(item) is bool else INT64
        else:
            dtype = FLOAT64 if isinstance(item, float) else np.dtype(complex)
        if dtype.kind == b"f" and dtype.itemsize <= 8:
            self.add_dtype(dtype)
            self.plain_floats |= dtype is FLOAT64
            self.add_float(item)
            return True
        if dtype.kind != b"i" and dtype.kind != b"u" and dtype.kind != b"b":
            self.add_array(np.array([item], dtype))
            return True
        number = int(item)
        cdef int overflow = 0
        cdef int64_t integer = PyLong_AsLongLongAndOverflow(number, &overflow)
        if overflow:
            if overflow < 0 or number >> 64:
                return False
            self.add_array(np.array([number], np.uint64))
            return True
        self.add_dtype(dtype)
        self.plain_ints |= dtype is INT64
        if self.floating:
            if -EXACT_IN_DOUBLE <= integer <= EXACT_IN_DOUBLE:
                self.add_float(<double>integer)
                return True
            self.flush()
        vector_push(&self.numbers, integer)
        return True

    cdef int add_dtype(self, cnp.dtype dtype) except -1:
        if dtype is not self.last_dtype:
            self.last_dtype = dtype
            if not cnp.PyArray_ISNBO(dtype.byteorder):
                dtype = dtype.newbyteorder("=")
            if dtype not in self.dtypes:
                self.dtypes.append(dtype)
        return 0

    cdef int add_float(self, double value) except -1:
        cdef int64_t cell = 0
        cdef double converted
        cdef Py_ssize_t i
        if not self.floating:
            for i in range(self.numbers.size):
                if not -EXACT_IN_DOUBLE <= self.numbers.cells[i] <= EXACT_IN_DOUBLE:
                    self.flush()
                    break
            for i in range(self.numbers.size):
                converted = self.numbers.cells[i]
                memcpy(&self.numbers.cells[i], &converted, 8)
            self.floating = True
        memcpy(&cell, &value, 8)
        return vector_push(&self.numbers, cell)

    cdef int add_array(self, cnp.ndarray array) except -1:
        self.flush()
        self.add_dtype(array.descr)
        self.pieces.append(array)
        self.borrows = True
        return 0

    cdef int flush(self) except -1:
        if self.numbers.size:
            self.pieces.append(vector_to_array(&self.numbers, FLOAT64 if self.floating else INT64))
        self.floating = False
        return 0


cdef inline Py_ssize_t add_plain_numbers(
    Values values, PyObject **items, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Adds numbers of the kind seen before, and says where it stopped. Runs no Python code."""
    vector_reserve(&values.numbers, stop - start)
    cdef int64_t *cell = values.numbers.cells + values.numbers.size
    cdef Py_ssize_t i = start
    cdef double value
    if values.floating:
        while values.plain_floats and i < stop and is_float(items[i]):
            value = PyFloat_AS_DOUBLE(<object>items[i])
            memcpy(&cell[i - start], &value, 8)
            i += 1
    elif values.plain_ints:
        i += read_small_ints(items + start, stop - start, cell)
    values.numbers.size += i - start
    return i
