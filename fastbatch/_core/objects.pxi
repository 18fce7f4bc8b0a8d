# Reading lists, tuples and small integers through borrowed pointers, for `classic` and the walk in
# `nesting` only. A pointer stays good until the caller allocates a container or calls an object,
# either of which may run Python code. So a loop reads these in place (`peek_*`), asks Python for
# anything else (`ask_*`), and keeps no pointer across that call.
#
# Without a GIL, another thread may free a list's items at any moment. There only a tuple counts as
# plain, and a loop either takes a `snapshot` of a list or asks Python for its items.


cdef extern from *:
    """
    static inline int fb_is_list_or_tuple(PyObject *o) {
        return __builtin_expect(PyList_CheckExact(o), 1) || PyTuple_CheckExact(o);
    }

    static inline int fb_is_plain(PyObject *o) {
        return FB_FREE_THREADED ? PyTuple_CheckExact(o) : fb_is_list_or_tuple(o);
    }

    static inline int fb_small_int(PyObject *o, Py_ssize_t *value) {
        if (!PyLong_CheckExact(o))
            return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (!PyUnstable_Long_IsCompact((PyLongObject *)o))
            return 0;
        *value = PyUnstable_Long_CompactValue((PyLongObject *)o);
    #else
        if (Py_SIZE(o) < -1 || Py_SIZE(o) > 1)
            return 0;
        *value = Py_SIZE(o) ? Py_SIZE(o) * (Py_ssize_t)((PyLongObject *)o)->ob_digit[0] : 0;
    #endif
        return 1;
    }

    static inline PyObject **fb_items_of(PyObject *o) {
        return __builtin_expect(PyList_CheckExact(o), 1) ? ((PyListObject *)o)->ob_item
                                                         : ((PyTupleObject *)o)->ob_item;
    }

    /* To gcc a prefetch has no effect, so it drops calls of a function that does nothing else.
     * The empty statement counts as an effect. */
    #define fb_prefetch_to(address, level) \\
        do { __builtin_prefetch(address, 0, level); __asm__ volatile(""); } while (0)
    #define fb_prefetch_object(address) fb_prefetch_to(address, 2)

    #define FB_NUMBERS_AHEAD 32 /* measured on long lists of token ids */

    /* Inlined among Cython's many branches, this loop is laid out as if it seldom ran. */
    __attribute__((noinline, aligned(64)))
    static Py_ssize_t fb_read_small_ints(PyObject **items, Py_ssize_t count, int64_t *values) {
        Py_ssize_t i, value;
        for (i = 0; i < count && __builtin_expect(fb_small_int(items[i], &value), 1); i++) {
            values[i] = value;
            if (i + FB_NUMBERS_AHEAD < count)
                fb_prefetch_object(items[i + FB_NUMBERS_AHEAD]);
        }
        return i;
    }
    """
    # Whether it is exactly a list or a tuple: a subclass may have its own `__getitem__`.
    bint is_list_or_tuple "fb_is_list_or_tuple" (PyObject *o)
    # Whether it is one of those, and may be read in place.
    bint is_plain "fb_is_plain" (PyObject *o)
    # Whether it is exactly an `int` of one digit (below 2**30), and if so its value.
    bint small_int "fb_small_int" (PyObject *o, Py_ssize_t *value)
    # Reads `items` for as long as they are such integers, and returns how many were.
    Py_ssize_t read_small_ints "fb_read_small_ints" (
        PyObject **items, Py_ssize_t count, int64_t *values
    )
    PyObject **items_of "fb_items_of" (PyObject *plain)
    Py_ssize_t size_of "Py_SIZE" (PyObject *plain)
    void prefetch "fb_prefetch_object" (const void *address)


# The functions below fetch the lists and arrays within a list before a loop reaches them.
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
