# Indexing and building lists and tuples in place, under the rules of objects.pxi.


cdef extern from *:
    """
    static inline PyObject *fb_new_tuple(Py_ssize_t size) {
    #if PY_VERSION_HEX < 0x030E0000
        return (PyObject *)PyObject_GC_NewVar(PyTupleObject, &PyTuple_Type, size);
    #else
        PyObject *tuple = PyTuple_New(size);
        if (tuple != NULL)
            PyObject_GC_UnTrack(tuple);
        return tuple;
    #endif
    }

    #define fb_prefetch_nearest(address) fb_prefetch_to(address, 3)
    """
    # A tuple of `size` > 0 slots that the garbage collector does not know. Fill every slot.
    tuple new_tuple "fb_new_tuple" (Py_ssize_t size)
    void track "PyObject_GC_Track" (void *container)
    void untrack "PyObject_GC_UnTrack" (void *container)
    int PyGC_Disable()
    int PyGC_Enable()
    void incref "Py_INCREF" (PyObject *o)
    # Into the first-level cache, for the few hundred objects of one batch.
    void prefetch_nearest "fb_prefetch_nearest" (const void *address)


cdef inline PyObject *item_at(PyObject *container, Py_ssize_t position) noexcept:
    """`container[position]` of a plain container, or NULL if that is out of range."""
    cdef Py_ssize_t size = size_of(container)
    if <size_t>position < <size_t>size:
        return items_of(container)[position]
    position += size
    return items_of(container)[position] if <size_t>position < <size_t>size else NULL


cdef inline PyObject *peek(PyObject *container, PyObject *key) noexcept:
    """`container[key]`, or NULL where only Python can tell."""
    cdef Py_ssize_t position = 0
    if is_plain(container) and small_int(key, &position):
        return item_at(container, position)
    return NULL


cdef inline list new_list(Py_ssize_t size):
    """A list of empty slots. Fill every one, and then `track` it.

    Until then it is hidden from `gc.get_objects`: Python code that read a slot would crash.
    """
    cdef list fresh = PyList_New(size)
    untrack(<PyObject *>fresh)
    return fresh


cdef inline void put(list fresh, Py_ssize_t position, PyObject *item) noexcept:
    """Fills an empty slot of a list from `new_list`."""
    incref(item)
    items_of(<PyObject *>fresh)[position] = item


cdef inline bint pause_collection() noexcept:
    """Stops the garbage collector, and returns whether to call `PyGC_Enable` afterwards.

    The switch is the whole process's, so without a GIL it is left alone.
    """
    return not FREE_THREADED and PyGC_Disable()


cdef object DEFAULT_DICT = defaultdict


cdef inline dict as_dict(data):
    """`data.items()` as a dict. A subclass other than `defaultdict` may have its own `items`.

    Without a GIL it is always a copy, which no other thread can change.
    """
    if type(data) is dict or type(data) is DEFAULT_DICT:
        return <dict>PyDict_Copy(data) if FREE_THREADED else <dict>data
    return dict(data.items())


cdef inline object iterate(items, str name):
    """`iter(items)`, with an error that names the argument."""
    try:
        return iter(items)
    except TypeError as error:
        raise TypeError(
            f"{name} must be a collection or an iterator, not {type(items).__name__}"
        ) from error
