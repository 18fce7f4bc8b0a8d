"""One pass over rows held as Python objects, which finds their shape and collects their values."""

from collections.abc import Mapping, Set

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastbatch._core.buffers cimport int64_data, view_of
from fastbatch._core.integers cimport as_int64
from fastbatch._core.vectors cimport Vector, push, reserve, resize

cnp.import_array()


cdef extern from *:
    """
    /* Reads an exact int of one digit, without a call. */
    static inline int fb_small_int(PyObject *item, int64_t *value) {
        if (!PyLong_CheckExact(item))
            return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (!PyUnstable_Long_IsCompact((PyLongObject *)item))
            return 0;
        *value = PyUnstable_Long_CompactValue((PyLongObject *)item);
    #else
        Py_ssize_t size = Py_SIZE(item);
        if (size < -1 || size > 1)
            return 0;
        *value = size ? size * (int64_t)((PyLongObject *)item)->ob_digit[0] : 0;
    #endif
        return 1;
    }
    """
    bint fb_small_int(PyObject *item, int64_t *value)
    bint is_float "PyFloat_CheckExact" (PyObject *item)
    bint is_list "PyList_CheckExact" (PyObject *item)
    Py_ssize_t size_of "PyList_GET_SIZE" (PyObject *items)
    PyObject **items_of "PySequence_Fast_ITEMS" (PyObject *items)
    void __builtin_prefetch(const void *address)


cdef enum:
    MAX_DEPTH = 29  # a row's steps, and the feature axes that a RowTable allows
    ITEMS_BETWEEN_SIGNALS = 1 << 16
    # How far ahead objects are fetched. Measured on lists of tokens, and of words' characters.
    NUMBERS_AHEAD = 32
    LISTS_AHEAD = 4
    ROWS_AT_ONCE = 64

# Leaves room for as many plain numbers as memory can hold, which are added unchecked.
cdef int64_t MAX_TOTAL = (<int64_t>1) << 62
cdef int64_t EXACT_IN_DOUBLE = (<int64_t>1) << 53
cdef cnp.dtype BOOL = np.dtype(bool), INT64 = np.dtype(np.int64), FLOAT64 = np.dtype(np.float64)


cdef inline void prefetch_contents(PyObject *item) noexcept:
    if is_list(item):
        __builtin_prefetch(items_of(item))
    elif cnp.PyArray_CheckExact(<object>item):
        __builtin_prefetch(cnp.PyArray_DIMS(<cnp.ndarray>item))


cdef inline void prefetch_ahead(PyObject **items, Py_ssize_t i, Py_ssize_t stop) noexcept:
    if i + 2 * LISTS_AHEAD < stop:
        __builtin_prefetch(items[i + 2 * LISTS_AHEAD])
    if i + LISTS_AHEAD < stop:
        prefetch_contents(items[i + LISTS_AHEAD])


cdef void prefetch_chosen(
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
                __builtin_prefetch(rows[row])
                __builtin_prefetch(<char *>rows[row] + 64)  # an array's header spans two lines


@cython.final
cdef class Memory:
    """Owns the cells of a finished vector, as the base of its array."""

    cdef void *cells

    def __dealloc__(self):
        PyMem_Free(self.cells)


cdef cnp.ndarray finish(Vector *vector, cnp.dtype dtype):
    """Moves the cells into an array, and leaves the vector empty."""
    cdef Memory memory = Memory.__new__(Memory)
    cdef cnp.npy_intp size = vector.size
    resize(vector, max(size, 1))
    memory.cells = vector.cells
    vector[0] = Vector(NULL, 0, 0)
    return view_of(memory, memory.cells, 1, &size, NULL, dtype, True)


cpdef object array_of(item):
    """The array that `item` is or exposes, or None. Refuses one with missing entries."""
    if isinstance(item, bytes):
        return np.frombuffer(item, np.uint8)
    if hasattr(item, "__array__"):
        if cnp.PyArray_Check(item):
            if hasattr(item, "mask") and np.ma.is_masked(item):
                raise ValueError("it has masked entries; fill or remove them first")
        elif hasattr(item, "__arrow_c_array__") and getattr(item, "null_count", 0):
            raise ValueError("it has null entries; fill or remove them first")
        return np.asarray(item)
    # A copy, since a borrowed buffer would stop its owner from growing.
    return np.array(memoryview(item)) if PyObject_CheckBuffer(item) else None


@cython.final
cdef class Walk:
    """Reads `rows`, or only rows `indices` of a sequence, as lists within lists.

    A row is level 0. An array's trailing axes are features, and so are lists below level 0 unless
    `nested`. Errors call row 3 `label.format(3)`.

    Attributes:
        offsets: For each level that is not a feature, where each list's items start.
        step_shape: The sizes of the feature levels.
        pieces: Arrays whose items, end to end, are the values.
        dtypes: The dtypes of the values as they were given; a Python int counts as int64.
        blocks: An array for each row if the rows are arrays of one dtype, else None.
        closed: Whether a value was found, so that there can be no deeper level.
        borrows: Whether any piece is one of the caller's arrays.
    """

    cdef readonly list offsets, pieces, dtypes, blocks
    cdef readonly tuple step_shape
    cdef readonly bint closed, borrows
    cdef str label
    cdef cnp.dtype last_dtype
    cdef int64_t row, items_read
    cdef Py_ssize_t[MAX_DEPTH + 1] path
    cdef int depth, first_feature
    cdef Vector[MAX_DEPTH] levels
    cdef int64_t[MAX_DEPTH] feature_sizes
    # Single numbers wait here to become a piece: as int64, or once a float has come, as float64.
    cdef Vector numbers
    cdef bint floating, plain_ints, plain_floats, whole_rows
    # The deepest empty array, which lends its dtype and features if no value comes.
    cdef cnp.ndarray empty
    cdef int empty_level

    def __cinit__(self, rows, cnp.ndarray indices, bint nested, str label not None):
        self.pieces, self.dtypes, self.label, self.whole_rows = [], [], label, True
        self.first_feature = MAX_DEPTH if nested else 1
        self.deepen(0)
        if indices is not None:
            self.read_chosen(rows, indices)
        elif type(rows) is list or type(rows) is tuple:
            self.read_chosen(rows, None)
        else:
            for row in rows:
                self.read(row, 0)
                self.row += 1
        self.conclude()

    def __dealloc__(self):
        for level in range(MAX_DEPTH):
            PyMem_Free(self.levels[level].cells)
        PyMem_Free(self.numbers.cells)

    cdef int read_chosen(self, rows, cnp.ndarray indices) except -1:
        cdef const int64_t *numbers = int64_data(indices)
        cdef Py_ssize_t i, size = len(rows), count = size if indices is None else len(indices)
        cdef bint plain = type(rows) is list or type(rows) is tuple
        cdef int64_t row
        for i in range(count):
            if plain and numbers == NULL:
                prefetch_ahead(PySequence_Fast_ITEMS(rows), i, size)
            elif plain and i % ROWS_AT_ONCE == 0:
                prefetch_chosen(
                    PySequence_Fast_ITEMS(rows), size, numbers + i, min(ROWS_AT_ONCE, count - i)
                )
            self.row = row = i if numbers == NULL else numbers[i]
            if not -size <= row < size:
                raise IndexError(f"{self.label.format(row)} is out of range for {size} rows")
            row += size if row < 0 else 0
            item = <object>PySequence_Fast_ITEMS(rows)[row] if plain else rows[row]
            self.read(item, 0)
            if plain and PySequence_Fast_GET_SIZE(rows) != size:
                raise RuntimeError(f"the list changed size while {self.place(0)} was being read")
        return 0

    cdef str place(self, int level):
        """Names the item that is being read on `level`."""
        steps = "".join([f"[{self.path[i]}]" for i in range(level)])
        return self.label.format(self.row) + (f", at {steps}," if steps else "")

    cdef int read(self, item, int level) except -1:
        self.items_read += 1
        if self.items_read > ITEMS_BETWEEN_SIGNALS:
            self.items_read = 0
            PyErr_CheckSignals()
        if type(item) is list or type(item) is tuple:
            return self.read_list(item, level)
        if cnp.PyArray_CheckExact(item):
            return self.read_array(<cnp.ndarray>item, level)
        if isinstance(item, str) or item is None:
            raise TypeError(
                f"{self.place(level)} is {'None' if item is None else 'a string'}, but must be "
                f"{'a number' if level else 'a sequence of numbers'}; "
                f"{'fill or remove it' if item is None else 'turn text into ids'} first"
            )
        if isinstance(item, (int, float, complex, cnp.generic)):
            return self.read_number(item, level)
        try:
            array = as_int64(item, "it") if isinstance(item, range) else array_of(item)
        except (TypeError, ValueError, RuntimeError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{self.place(level)} cannot be read as an array: {error}") from error
        if array is not None:
            return self.read_array(array, level)
        if PyIndex_Check(item):
            return self.read_number(PyNumber_Index(item), level)
        if isinstance(item, (Mapping, Set)) or not np.iterable(item):
            raise TypeError(
                f"{self.place(level)} is of type {type(item).__name__}, but must be "
                f"{'a number or ' if level else ''}a sequence of numbers"
            )
        return self.read_list(list(item), level)

    cdef int read_list(self, items, int level) except -1:
        cdef Py_ssize_t i = 0, count = PySequence_Fast_GET_SIZE(items)
        self.add_list(level, count)
        self.whole_rows &= count == 0
        self.items_read += count
        while PySequence_Fast_GET_SIZE(items) == count:
            if self.closed and self.depth == level + 1:
                i = self.read_plain_numbers(PySequence_Fast_ITEMS(items), i, count)
            elif self.closed and self.depth == level + 2:
                i = self.read_plain_lists(PySequence_Fast_ITEMS(items), i, count, level + 1)
            if i == count:
                return 0
            self.path[level] = i
            item = <object>PySequence_Fast_ITEMS(items)[i]
            self.read(item, level + 1)
            i += 1
        raise RuntimeError(f"{self.place(level)} changed size while it was being read")

    cdef Py_ssize_t read_plain_lists(
        self, PyObject **items, Py_ssize_t start, Py_ssize_t stop, int level
    ) except -1:
        """Reads on for as long as the items are lists of plain numbers. Runs no Python code."""
        cdef Py_ssize_t i, count, mark
        cdef Vector *lists = &self.levels[level]
        cdef bint features = level >= self.first_feature
        if not features:
            reserve(lists, stop - start)
        for i in range(start, min(start + 2 * LISTS_AHEAD, stop)):
            __builtin_prefetch(items[i])
        for i in range(start, stop):
            prefetch_ahead(items, i, stop)
            if not is_list(items[i]) or self.items_read > ITEMS_BETWEEN_SIGNALS:
                return i
            count, mark = size_of(items[i]), self.numbers.size
            if features and count != self.feature_sizes[level]:
                return i
            if self.read_plain_numbers(items_of(items[i]), 0, count) < count:
                self.numbers.size = mark
                return i
            self.items_read += count + 1
            if not features:
                lists.cells[lists.size] = lists.cells[lists.size - 1] + count
                lists.size += 1
        return stop

    cdef inline Py_ssize_t read_plain_numbers(
        self, PyObject **items, Py_ssize_t start, Py_ssize_t stop
    ) except -1:
        """Reads on for as long as the items are of the kinds seen before. Runs no Python code."""
        reserve(&self.numbers, stop - start)
        cdef int64_t *cell = self.numbers.cells + self.numbers.size
        cdef Py_ssize_t i = start
        cdef double value
        if self.floating:
            while self.plain_floats and i < stop and is_float(items[i]):
                value = PyFloat_AS_DOUBLE(<object>items[i])
                memcpy(&cell[i - start], &value, 8)
                i += 1
        elif self.plain_ints:
            while i < stop and fb_small_int(items[i], &cell[i - start]):
                if i + NUMBERS_AHEAD < stop:
                    __builtin_prefetch(items[i + NUMBERS_AHEAD])
                i += 1
        self.numbers.size += i - start
        return i

    cdef int read_number(self, item, int level) except -1:
        cdef int overflow = 0
        cdef int64_t integer
        if level == 0:
            raise TypeError(
                f"{self.place(0)} is a single {type(item).__name__}, but must be a sequence; "
                "to pass one row, wrap it in a list"
            )
        self.close(level, level)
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
            return self.add_float(item)
        if dtype.kind != b"i" and dtype.kind != b"u" and dtype.kind != b"b":
            return self.add_piece(np.array([item], dtype))
        number = int(item)
        integer = PyLong_AsLongLongAndOverflow(number, &overflow)
        if overflow:
            if overflow < 0 or number >> 64:
                raise ValueError(f"{self.place(level)} is an integer that does not fit in 64 bits")
            return self.add_piece(np.array([number], np.uint64))
        self.add_dtype(dtype)
        self.plain_ints |= dtype is INT64
        if self.floating:
            if -EXACT_IN_DOUBLE <= integer <= EXACT_IN_DOUBLE:
                return self.add_float(<double>integer)
            self.flush()
        return push(&self.numbers, integer)

    cdef int read_array(self, cnp.ndarray array, int level) except -1:
        if array.ndim == 0:
            item = (<object>array)[()]
            if cnp.PyArray_ISOBJECT(array) and not isinstance(item, (int, float, cnp.generic)):
                raise TypeError(
                    f"{self.place(level)} is an array that holds one {type(item).__name__}"
                )
            return self.read(item, level)
        if cnp.PyArray_ISOBJECT(array):
            return self.read_list(list(array), level)
        if cnp.PyDataType_FLAGS(array.descr) & 1:  # NPY_ITEM_REFCOUNT
            raise TypeError(f"{self.place(level)} has dtype {array.dtype}, not a fixed-size one")
        self.add_list(level, array.shape[0])
        if array.shape[0] == 0 and level < self.first_feature:
            if self.empty is None or level + array.ndim > self.empty_level + self.empty.ndim:
                self.empty, self.empty_level = array, level
            return 0
        self.add_features(array, level)
        self.borrows = True
        return self.add_piece(array)

    cdef int add_features(self, cnp.ndarray array, int level) except -1:
        cdef int axis
        cdef Vector *lists
        if self.closed:
            self.close(level + array.ndim, level)
        elif level + array.ndim > MAX_DEPTH:
            self.deepen(MAX_DEPTH)
        # Lists that were taken for levels turn out to be features.
        if array.ndim > 1 and level + 1 < self.first_feature:
            for axis in range(level + 1, min(self.depth, self.first_feature)):
                lists = &self.levels[axis]
                self.feature_sizes[axis] = lists.cells[1]
                for i in range(2, lists.size):
                    if lists.cells[i] - lists.cells[i - 1] != lists.cells[1]:
                        raise ValueError(
                            f"{self.place(level)} is an array of shape {(<object>array).shape}, "
                            "whose trailing axes are features, but the inner lists before it "
                            "differ in length; pass it as lists to pad every level"
                        )
            self.first_feature = level + 1
        for axis in range(1, array.ndim):
            self.path[level + axis - 1] = 0
            self.add_list(level + axis, array.shape[axis])
        return self.close(level + array.ndim, level)

    cdef inline int add_list(self, int level, int64_t length) except -1:
        if level >= self.depth:
            self.deepen(level)
            self.feature_sizes[level] = length
        cdef Vector *lists = &self.levels[level]
        if level >= self.first_feature:
            if length != self.feature_sizes[level]:
                self.refuse_features(level, length)
            return 0
        if length > MAX_TOTAL - lists.cells[lists.size - 1]:
            raise ValueError(f"the total length passes 2**62 at {self.label.format(self.row)}")
        return push(lists, lists.cells[lists.size - 1] + length)

    cdef int refuse_features(self, int level, int64_t length) except -1:
        raise ValueError(
            f"{self.place(level)} has {length} features, but the steps before it have "
            f"{self.feature_sizes[level]}; only pad() takes inner lists of different lengths"
        )

    cdef int deepen(self, int level) except -1:
        if self.closed:
            self.refuse_depth(level + 1, level)
        if level >= MAX_DEPTH:
            raise ValueError(
                f"{self.place(0)} is nested more than {MAX_DEPTH} deep, or contains itself"
            )
        self.depth = level + 1
        return push(&self.levels[level], 0)

    cdef inline int close(self, int depth, int level) except -1:
        """Notes that the item on `level` puts values `depth` deep."""
        if depth != self.depth:
            self.refuse_depth(depth, level)
        self.closed = True
        return 0

    cdef int refuse_depth(self, int depth, int level) except -1:
        raise ValueError(
            f"mixed nesting: {self.place(level)} is nested {depth} deep, but what comes before "
            f"it is nested {self.depth} deep; every value must lie at the same depth"
        )

    cdef inline int add_dtype(self, cnp.dtype dtype) except -1:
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
        return push(&self.numbers, cell)

    cdef int add_piece(self, cnp.ndarray array) except -1:
        self.flush()
        self.add_dtype(array.descr)
        self.pieces.append(array)
        return 0

    cdef inline int flush(self) except -1:
        if self.numbers.size:
            self.pieces.append(finish(&self.numbers, FLOAT64 if self.floating else INT64))
        self.floating = False
        return 0

    cdef int conclude(self) except -1:
        cdef Py_ssize_t i, filled = 0
        cdef int level
        self.flush()
        if not self.closed and self.empty is not None:
            self.add_dtype(self.empty.descr)
            if self.empty.ndim > 1 and self.depth == self.empty_level + 1:
                self.add_features(self.empty, self.empty_level)
        cdef int levels = min(self.depth, self.first_feature)
        self.step_shape = tuple([self.feature_sizes[level] for level in range(levels, self.depth)])
        cdef Vector *rows = &self.levels[0]
        if self.pieces and self.whole_rows and levels == 1 and len(self.dtypes) == 1:
            self.blocks = self.pieces
            if len(self.pieces) < rows.size - 1:
                self.blocks = [np.empty((0, *self.step_shape), self.dtypes[0])] * (rows.size - 1)
                for i in range(rows.size - 1):
                    if rows.cells[i + 1] > rows.cells[i]:
                        self.blocks[i] = self.pieces[filled]
                        filled += 1
        self.offsets = [finish(&self.levels[level], INT64) for level in range(levels)]
        return 0
