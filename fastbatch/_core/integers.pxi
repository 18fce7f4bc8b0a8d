# Python's integers and sequences of them, checked and turned into what the kernels read.


cdef extern from "integers.h" nogil:
    ctypedef struct fb_ints:
        const void *data
        int64_t count
        int width
        bint is_signed

    fb_status fb_length_range(fb_ints lengths, int64_t *least, int64_t *most, fb_threads threads)
    fb_status fb_offsets_from_lengths(fb_ints lengths, int64_t *offsets)
    fb_status fb_check_offsets(const int64_t *offsets, int64_t rows, int64_t limit)


cdef extern from "random.h" nogil:
    uint64_t fb_subkey(uint64_t key, uint64_t part)


# The limits as Python integers, made once.
cdef object PY_INT64_MIN = INT64_MIN, PY_INT64_MAX = INT64_MAX, PY_UINT64_MAX = UINT64_MAX


cdef str show_integer(number):
    # Python refuses to print an integer of thousands of digits.
    bits = number.bit_length()
    return str(number) if bits <= 128 else f"an integer of {bits} bits"


cpdef object as_int(value, str name, low=0, high=None):
    """`value` as an `int` from `low` to `high` (2**63 - 1 if None). Refuses `bool` and floats."""
    if not PyLong_CheckExact(value):
        try:
            if isinstance(value, (bool, np.bool_)):
                raise TypeError
            value = PyNumber_Index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {show_integer(value)}")
    if high is None:
        high = PY_INT64_MAX
    if value > high:
        raise ValueError(f"{name} must be at most {high}, not {show_integer(value)}")
    return value


def check_choice(value, str name, choices):
    """Refuses a `value` that is not one of the strings `choices`."""
    if isinstance(value, str) and value in choices:
        return
    listed = ", ".join([f'"{choice}"' for choice in choices])
    if isinstance(value, str):
        raise ValueError(f'{name} must be one of {listed}, not "{value}"')
    raise TypeError(f"{name} must be one of {listed}, not {type(value).__name__}")


cpdef bint is_sequence(item) except -1:
    """Whether `item` holds one value for each column, rather than being one."""
    return isinstance(item, (list, tuple)) or getattr(item, "ndim", 0) > 0


def one_for_each(value, str name, Py_ssize_t columns):
    """A positive integer for each column of lengths, from one for all or a sequence."""
    if type(value) is int or not is_sequence(value):
        return (as_int(value, name, 1),) * columns
    if len(value) == columns:
        value = tuple(value)  # kernels trust the count, and a list may change while it is read
    if len(value) != columns:
        raise ValueError(
            f"{name} must be one integer, or one for each of the {columns} columns of "
            f"lengths, not {len(value)}"
        )
    return tuple([as_int(each, name, 1) for each in value])


cpdef object seed_key(seed, epoch):
    """The 64-bit key of `(seed, epoch)`, or None where `seed` is None."""
    epoch = as_int(epoch, "epoch", 0, PY_UINT64_MAX)
    if seed is None:
        return None
    return fb_subkey(as_int(seed, "seed", 0, PY_UINT64_MAX), epoch)


def subkey(key, part):
    """An independent key for one part of a seeded job."""
    return fb_subkey(key, part)


cdef cnp.ndarray from_items(items, str name):
    """Converts a list or a tuple, which an item's `__index__` may change meanwhile."""
    source = snapshot(items)
    cdef Py_ssize_t i, count = PySequence_Fast_GET_SIZE(source)
    cdef cnp.ndarray array = new_int64(count)
    cdef int64_t *data = <int64_t *>cnp.PyArray_DATA(array)
    cdef int overflow = 0
    for i in range(count):
        if PySequence_Fast_GET_SIZE(items) != count:
            raise RuntimeError(f"{name} changed size while it was being read")
        item = <object>PySequence_Fast_ITEMS(source)[i]
        if PyLong_CheckExact(item):
            data[i] = PyLong_AsLongLongAndOverflow(item, &overflow)
            if not overflow:
                continue
        elif isinstance(item, cnp.signedinteger) and hasattr(item, "__index__"):
            data[i] = PyNumber_Index(item)
            continue
        data[i] = as_int(item, f"{name}[{i}]", PY_INT64_MIN)
    return array


cpdef cnp.ndarray as_integers(values, str name):
    """A 1-D sequence of integers as a plain array, of its own integer dtype if it has one."""
    cdef cnp.ndarray array
    if cnp.PyArray_CheckExact(values):
        array = <cnp.ndarray>values
    elif isinstance(values, (list, tuple)):
        return from_items(values, name)
    elif isinstance(values, range):
        return from_range(values, name)
    elif hasattr(values, "mask") and isinstance(values, np.ndarray) and np.any(values.mask):
        raise ValueError(f"{name} has masked entries; fill or remove them first")
    elif hasattr(values, "__array__") or isinstance(values, (memoryview, bytearray)):
        array = np.asarray(values)
    elif isinstance(values, (str, bytes, Mapping)) or not PySequence_Check(values):
        raise TypeError(f"{name} must be a sequence of integers, not {type(values).__name__}")
    else:
        return from_items(list(values), name)

    if cnp.PyArray_NDIM(array) == 0:
        raise TypeError(f"{name} must be a sequence of integers, not a single {array.dtype}")
    if cnp.PyArray_NDIM(array) != 1:
        raise ValueError(f"{name} must be 1-D, not of shape {(<object>array).shape}")
    if cnp.PyArray_ISINTEGER(array):
        if cnp.PyArray_ISCARRAY_RO(array):
            return array
        return array.astype(array.dtype.newbyteorder("="), order="C")
    if cnp.PyArray_SIZE(array) == 0 or cnp.PyArray_ISOBJECT(array):
        return from_items(array.tolist(), name)
    raise TypeError(f"{name} must hold integers, not {array.dtype}")


cdef cnp.ndarray from_range(values, str name):
    if len(values[:3]) < 3:
        return from_items(list(values), name)
    first = as_int(values.start, f"{name}[0]", PY_INT64_MIN)
    last = as_int(next(reversed(values)), f"{name}[-1]", PY_INT64_MIN)
    count = as_int((last - first) // values.step + 1, f"len({name})", 0, 1 << 59)
    array = np.arange(count, dtype=np.int64)
    array *= values.step  # a product that wraps around is put right by the sum
    array += first
    return array


cpdef cnp.ndarray as_int64(values, str name):
    """A 1-D sequence of integers as a plain int64 array, which may be `values` itself."""
    cdef cnp.ndarray array = as_integers(values, name)
    if cnp.PyArray_ITEMSIZE(array) == 8:
        if cnp.PyArray_ISSIGNED(array):
            return array
        if cnp.PyArray_SIZE(array):
            position = array.argmax()
            as_int(array[position], f"{name}[{position}]")
    return cnp.PyArray_Cast(array, cnp.NPY_INT64)


cdef fb_ints ints_of(cnp.ndarray array) except *:
    """The items of an array from `as_integers`."""
    if array is None or not (cnp.PyArray_ISINTEGER(array) and cnp.PyArray_ISCARRAY_RO(array)):
        raise TypeError("expected a contiguous integer array")
    return fb_ints(
        cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array), cnp.PyArray_ITEMSIZE(array),
        cnp.PyArray_ISSIGNED(array),
    )


cdef int check_lengths(fb_status status, cnp.ndarray lengths) except -1:
    """Raises for the fault of a kernel that read `lengths`."""
    if status.code == FB_NEGATIVE_LENGTH:
        columns = cnp.PyArray_SIZE(lengths) // len(lengths)
        label = "lengths must be from 0 to 2**63 - 1, but row {}"
        raise RowError(f"has length {lengths.flat[status.at]}", status.at // columns, label)
    return check(status)


def length_range(cnp.ndarray lengths):
    """`(lengths.min(), lengths.max())`, or `(0, 0)` if empty. Refuses a negative length."""
    cdef fb_ints ints = ints_of(lengths)
    cdef int64_t least = 0, most = 0
    cdef fb_threads threads = threads_for(ints.count * ints.width)
    thread_state = release_gil_if_large(ints.count * ints.width)
    status = fb_length_range(ints, &least, &most, threads)
    reacquire_gil(thread_state)
    check_lengths(status, lengths)
    return least, most


def offsets_from_lengths(cnp.ndarray lengths):
    """`[0, *np.cumsum(lengths)]`. Refuses a negative length, and a sum past 64 bits."""
    cdef fb_ints ints = ints_of(lengths)
    cdef cnp.ndarray offsets = new_int64(ints.count + 1)
    thread_state = release_gil_if_large(ints.count * 8)
    status = fb_offsets_from_lengths(ints, data_of(offsets))
    reacquire_gil(thread_state)
    check_lengths(status, lengths)
    return offsets


def check_offsets(cnp.ndarray offsets not None, int64_t limit, str item, str within):
    """Refuses offsets that fall or leave `[0, limit]`; each `item` is a slice of `within`."""
    cdef const int64_t *data = int64_data(offsets)
    cdef int64_t count = cnp.PyArray_SIZE(offsets) - 1
    if count < 0:
        raise ValueError(f"offsets must have one entry for each {item} and one more, but is empty")
    thread_state = release_gil_if_large(count * 8)
    status = fb_check_offsets(data, count, limit)
    reacquire_gil(thread_state)
    if status.code != FB_OK:
        raise ValueError(
            f"offsets must never go backwards and must stay within the {limit} {within}, but "
            f"{item} {status.at} has offsets {offsets[status.at:status.at + 2].tolist()}"
        )
