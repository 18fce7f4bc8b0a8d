# One pass over rows held as Python objects, which finds their shape and collects their values.


cdef enum:
    MAX_LEVELS = 29  # a row's steps, and the feature axes that a RowTable allows
    ROWS_AT_ONCE = 64  # how many scattered rows are fetched side by side

# Leaves room for as many plain numbers as memory can hold, which are added unchecked.
cdef int64_t MAX_TOTAL = (<int64_t>1) << 62


cdef bint has_nulls(item) except -1:
    """Whether an Arrow, Polars or pandas object has nulls, which NumPy would turn into NaN."""
    if hasattr(type(item), "isna"):  # under a NumPy dtype, NaN is a value
        dtypes = item.dtypes if item.ndim == 2 else [item.dtype]
        nullable = [not isinstance(dtype, np.dtype) for dtype in dtypes]
        return any(nullable) and (np.asarray(item.isna()) & nullable).any()
    if hasattr(type(item), "itercolumns"):
        return any([column.null_count for column in item.itercolumns()])
    count = getattr(item, "null_count", None)
    return count is not None and np.asarray(count() if callable(count) else count).any()


cdef bint is_small_float_tensor(item) except -1:
    """Whether it is a PyTorch tensor of floats that NumPy lacks, and that float32 holds exactly."""
    if not hasattr(type(item), "bfloat16"):
        return False
    return str(item.dtype).startswith(("torch.bfloat16", "torch.float8"))


cpdef object array_of(item):
    """The array that `item` is or exposes, or None. Refuses one with missing entries."""
    if isinstance(item, bytes):
        return np.frombuffer(item, np.uint8)
    if hasattr(item, "__array__"):
        if cnp.PyArray_Check(item):
            if hasattr(item, "mask") and np.ma.is_masked(item):
                raise ValueError("it has masked entries; fill or remove them first")
        elif has_nulls(item):
            raise ValueError("it has null entries; fill or remove them first")
        elif is_small_float_tensor(item):
            item = item.float()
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
        values: The values, end to end.
        blocks: A memory block for each row if the rows are arrays of one dtype, else None.
        closed: Whether a value was found, so that there can be no deeper level.
    """

    cdef readonly list offsets, blocks
    cdef readonly Values values
    cdef readonly tuple step_shape
    cdef readonly bint closed
    cdef bint whole_rows
    cdef str label
    cdef int64_t row, items_read
    cdef Py_ssize_t[MAX_LEVELS + 1] path
    cdef int depth, first_feature
    cdef Vector[MAX_LEVELS] levels
    cdef int64_t[MAX_LEVELS] feature_sizes
    # The deepest empty array, which lends its dtype and features if no value comes.
    cdef cnp.ndarray empty
    cdef int empty_level

    def __cinit__(self, rows, cnp.ndarray indices, bint nested, str label not None):
        self.values, self.label, self.whole_rows = Values.__new__(Values), label, True
        self.first_feature = MAX_LEVELS if nested else 1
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
        for level in range(MAX_LEVELS):
            PyMem_Free(self.levels[level].cells)

    cdef int read_chosen(self, given, cnp.ndarray indices) except -1:
        rows = snapshot(given) if indices is None else given  # a batch is too few rows for a copy
        cdef const int64_t *numbers = int64_data(indices)
        cdef Py_ssize_t i, size = len(rows), count = size if indices is None else len(indices)
        cdef bint plain = is_plain(<PyObject *>rows), listed = is_list_or_tuple(<PyObject *>given)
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
            if listed and PySequence_Fast_GET_SIZE(given) != size:
                raise RuntimeError(f"the list changed size while {self.place(0)} was being read")
        return 0

    cdef str label_at(self, int level):
        """The row's label, with the path to the item that is being read on `level`."""
        steps = "".join([f"[{self.path[i]}]" for i in range(level)])
        return f"{self.label}, at {steps}," if steps else self.label

    cdef str place(self, int level):
        """Names the item that is being read on `level`."""
        return self.label_at(level).format(self.row)

    cdef object row_error(self, int level, str fault):
        return RowError(fault, self.row, self.label_at(level))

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
            fault = f"cannot be read as an array: {error}"
            if isinstance(error, ValueError):
                raise self.row_error(level, fault) from error
            raise TypeError(f"{self.place(level)} {fault}") from error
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
        source = snapshot(items)
        cdef Py_ssize_t i = 0, count = PySequence_Fast_GET_SIZE(source)
        self.add_list(level, count)
        self.whole_rows &= count == 0
        self.items_read += count
        while PySequence_Fast_GET_SIZE(items) == count:
            if self.closed and self.depth == level + 1:
                i = add_plain_numbers(self.values, PySequence_Fast_ITEMS(source), i, count)
            elif self.closed and self.depth == level + 2:
                i = self.read_plain_lists(PySequence_Fast_ITEMS(source), i, count, level + 1)
            if i == count:
                return 0
            self.path[level] = i
            item = <object>PySequence_Fast_ITEMS(source)[i]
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
            vector_reserve(lists, stop - start)
        prefetch_first(items, start, stop)
        for i in range(start, stop):
            prefetch_ahead(items, i, stop)
            if not is_plain(items[i]) or self.items_read > ITEMS_BETWEEN_SIGNALS:
                return i
            count, mark = size_of(items[i]), self.values.numbers.size
            if features and count != self.feature_sizes[level]:
                return i
            if add_plain_numbers(self.values, items_of(items[i]), 0, count) < count:
                self.values.numbers.size = mark
                return i
            self.items_read += count + 1
            if not features:
                lists.cells[lists.size] = lists.cells[lists.size - 1] + count
                lists.size += 1
        return stop

    cdef int read_number(self, item, int level) except -1:
        if level == 0:
            raise TypeError(
                f"{self.place(0)} is a single {type(item).__name__}, but must be a sequence; "
                "to pass one row, wrap it in a list"
            )
        self.close(level, level)
        if not self.values.add_number(item):
            raise self.row_error(level, "is an integer that does not fit in 64 bits")
        return 0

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
        if holds_objects(array.descr):
            raise TypeError(f"{self.place(level)} has dtype {array.dtype}, not a fixed-size one")
        self.add_list(level, array.shape[0])
        if array.shape[0] == 0 and level < self.first_feature:
            if self.empty is None or level + array.ndim > self.empty_level + self.empty.ndim:
                self.empty, self.empty_level = array, level
            return 0
        self.add_features(array, level)
        return self.values.add_array(array)

    cdef int add_features(self, cnp.ndarray array, int level) except -1:
        cdef int axis
        cdef Vector *lists
        if self.closed:
            self.close(level + array.ndim, level)
        elif level + array.ndim > MAX_LEVELS:
            self.deepen(MAX_LEVELS)
        # Lists that were taken for levels turn out to be features.
        if array.ndim > 1 and level + 1 < self.first_feature:
            for axis in range(level + 1, min(self.depth, self.first_feature)):
                lists = &self.levels[axis]
                self.feature_sizes[axis] = lists.cells[1]
                for i in range(2, lists.size):
                    if lists.cells[i] - lists.cells[i - 1] != lists.cells[1]:
                        raise self.row_error(
                            level,
                            f"is an array of shape {(<object>array).shape}, "
                            "whose trailing axes are features, but the inner lists before it "
                            "differ in length; pass it as lists to pad every level"
                        )
            self.first_feature = level + 1
        for axis in range(1, array.ndim):
            if level + axis < self.depth and array.shape[axis] != self.feature_sizes[level + axis]:
                raise self.row_error(
                    level,
                    f"is an array of shape {(<object>array).shape}, but the "
                    f"steps before it have {self.feature_sizes[level + axis]} features on axis "
                    f"{axis}; only the first axis may differ"
                )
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
            raise RowError("", self.row, f"the total length passes 2**62 at {self.label}")
        return vector_push(lists, lists.cells[lists.size - 1] + length)

    cdef int refuse_features(self, int level, int64_t length) except -1:
        raise self.row_error(
            level,
            f"has {length} features, but the steps before it have "
            f"{self.feature_sizes[level]}; only pad() takes inner lists of different lengths"
        )

    cdef int deepen(self, int level) except -1:
        if self.closed:
            self.refuse_depth(level + 1, level)
        if level >= MAX_LEVELS:
            raise self.row_error(0, f"is nested more than {MAX_LEVELS} deep, or contains itself")
        self.depth = level + 1
        return vector_push(&self.levels[level], 0)

    cdef inline int close(self, int depth, int level) except -1:
        """Notes that the item on `level` puts values `depth` deep."""
        if depth != self.depth:
            self.refuse_depth(depth, level)
        self.closed = True
        return 0

    cdef int refuse_depth(self, int depth, int level) except -1:
        fault = (
            f"is nested {depth} deep, but what comes before it is nested {self.depth} deep; "
            "every value must lie at the same depth"
        )
        raise RowError(fault, self.row, f"mixed nesting: {self.label_at(level)}")

    cdef int conclude(self) except -1:
        cdef Py_ssize_t i, filled = 0
        cdef int level
        cdef list pieces = self.values.pieces, dtypes = self.values.dtypes
        self.values.flush()
        if not self.closed and self.empty is not None:
            self.values.add_dtype(self.empty.descr)
            if self.empty.ndim > 1 and self.depth == self.empty_level + 1:
                self.add_features(self.empty, self.empty_level)
        cdef int levels = min(self.depth, self.first_feature)
        self.step_shape = tuple([self.feature_sizes[level] for level in range(levels, self.depth)])
        cdef Vector *rows = &self.levels[0]
        if pieces and self.whole_rows and levels == 1 and len(dtypes) == 1:
            self.blocks = pieces
            if len(pieces) < rows.size - 1:
                self.blocks = [np.empty((0, *self.step_shape), dtypes[0])] * (rows.size - 1)
                for i in range(rows.size - 1):
                    if rows.cells[i + 1] > rows.cells[i]:
                        self.blocks[i] = pieces[filled]
                        filled += 1
        self.offsets = [vector_to_array(&self.levels[level], INT64) for level in range(levels)]
        return 0
