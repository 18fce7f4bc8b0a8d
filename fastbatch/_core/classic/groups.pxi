# Objects cut into tuples, and the order that Python's `random.sample` puts them in.


cdef extern from "Python.h":
    const unsigned long Py_TPFLAGS_HAVE_GC
    const bint COLLECTS_ON_ALLOCATION "(PY_VERSION_HEX < 0x030C0000)"
    # From 3.13 on there may be no GIL, and from 3.14 on a tuple remembers its hash.
    const bint CAN_REFILL "(PY_VERSION_HEX < 0x030D0000)"
    void decref "Py_DECREF" (PyObject *o)
    PyObject *new_empty_tuple "PyTuple_New" (Py_ssize_t size) except NULL
    # Takes over a reference that the caller has counted already.
    tuple take_reference "(PyObject *)" (PyObject *o)


cdef extern from *:
    """
    static inline Py_ssize_t fb_read_items(PyObject *iterator, PyObject **slots, Py_ssize_t size,
                                           unsigned long *type_flags) {
        iternextfunc next = Py_TYPE(iterator)->tp_iternext;
        unsigned long flags = 0;
        Py_ssize_t count = 0;
        #pragma GCC unroll 8
        for (; count < size; count++) {
            PyObject *item = next(iterator);
            if (item == NULL)
                break;
            flags |= Py_TYPE(item)->tp_flags;
            slots[count] = item;
        }
        *type_flags = flags;
        return count;
    }

    #define fb_slots_of(tuple) (((PyTupleObject *)(tuple))->ob_item)

    static inline int fb_raise_unless_stopped(void) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_StopIteration))
            return -1;
        PyErr_Clear();
        return 0;
    }
    """
    # Fills `slots` with up to `size` items, and returns how many. `type_flags` joins the flags of
    # their types. The loop is in C so that it can be unrolled, which makes it a quarter faster.
    Py_ssize_t read_items "fb_read_items" (
        PyObject *iterator, PyObject **slots, Py_ssize_t size, unsigned long *type_flags
    )
    # `items_of` expects a list, and takes a detour for a tuple.
    PyObject **slots_of "fb_slots_of" (PyObject *tuple)
    PyObject *new_bare_tuple "fb_new_tuple" (Py_ssize_t size) except NULL
    # After too few items: raises the iterator's error, unless it simply ended.
    int raise_unless_stopped "fb_raise_unless_stopped" () except -1


cdef extern from "sample.h" nogil:
    int64_t fb_sample_draw(int64_t *pool, int64_t left, const unsigned char *words, int64_t count)


cdef enum:
    ITEMS_AHEAD = 64  # items between a prefetch and its use; measured on a list of a million ints
    MAX_REUSED = 20  # the largest tuples that CPython keeps when they are freed
    MAX_REFILLED = 8  # in a larger group, making the tuple is little of the work


cdef inline void fill_group(
    PyObject *group, PyObject **items, Py_ssize_t size, Py_ssize_t available, bint *has_none
) noexcept:
    """Fills a tuple from `new_tuple` with the first `size` of `available` items."""
    cdef PyObject **slots = slots_of(group)
    cdef PyObject **ahead = items + ITEMS_AHEAD if available - size >= ITEMS_AHEAD else items
    cdef PyObject *item
    cdef unsigned long flags = 0
    cdef bint found = False
    cdef Py_ssize_t i
    for i in range(size):
        prefetch(ahead[i])
        item = items[i]
        incref(item)
        slots[i] = item
        flags |= item.ob_type.tp_flags
        found |= item == <PyObject *>None
    # A tuple with no container in it is in no cycle, so the garbage collector need not scan it.
    if flags & Py_TPFLAGS_HAVE_GC:
        track(group)
    has_none[0] = found


cdef list read_all(iterable):
    """`list(iterable)`, without asking it for its length, which only a range is sure to know."""
    cdef list items = []
    if type(iterable) is range:
        try:
            return list(iterable)
        except (MemoryError, OverflowError):
            raise MemoryError("iterable is a range of more items than fit in memory") from None
    for item in iterate(iterable, "iterable"):
        items.append(item)
        if len(items) % ITEMS_BETWEEN_SIGNALS == 0:
            PyErr_CheckSignals()
    return items


cdef list cut_groups(iterable, Py_ssize_t size, bint drop_none):
    """A list of tuples of `size` items, the last short. `drop_none` then takes out every None.

    A `size` below 1 reads nothing.
    """
    if size < 1:
        iterate(iterable, "iterable")
        return []
    source = snapshot(iterable) if is_list_or_tuple(<PyObject *>iterable) else read_all(iterable)
    cdef Py_ssize_t g, left = size_of(<PyObject *>source)
    cdef PyObject **items = items_of(<PyObject *>source)
    cdef bint has_none = False
    cdef list groups
    # Nothing here makes garbage, and with no collection no finalizer can change the source.
    cdef bint was_collecting = pause_collection()
    try:
        groups = new_list(left // size + (left % size != 0))
        for g in range(len(groups)):
            size = min(size, left)
            group = new_tuple(size)
            fill_group(<PyObject *>group, items, size, left, &has_none)
            if drop_none and has_none:
                group = tuple([item for item in group if item is not None])
            put(groups, g, <PyObject *>group)
            items += size
            left -= size
    finally:
        if was_collecting:
            PyGC_Enable()
    track(<PyObject *>groups)
    return groups


cdef Py_ssize_t group_size(n) except? -1:
    cdef Py_ssize_t size = 0
    return size if small_int(<PyObject *>n, &size) else as_int(n, "n", -PY_SSIZE_T_MAX)


cdef tuple filled_group(tuple group, Py_ssize_t size, fillvalue):
    try:
        return group + (fillvalue,) * (size - len(group))
    except MemoryError:
        raise MemoryError(f"no memory for the fill of n={size}") from None


def shortened_groups(iterable, n):
    """A list of tuples of `n` items, the last short, each then without its Nones."""
    return cut_groups(iterable, group_size(n), True)


def filled_groups(iterable, n, fillvalue):
    """A list of tuples of `n` items, the last filled with `fillvalue`."""
    cdef Py_ssize_t size = group_size(n)
    cdef list groups = cut_groups(iterable, size, False)
    if groups and len(groups[-1]) < size:
        groups[-1] = filled_group(groups[-1], size, fillvalue)
    return groups


cdef inline PyObject *new_group(Py_ssize_t size) except NULL:
    """`new_tuple`, but reusing a freed tuple where Python can, as a loop over groups frees each."""
    if size > MAX_REUSED:
        return new_bare_tuple(size)
    cdef PyObject *group = new_empty_tuple(size)
    untrack(group)
    return group


cdef inline PyObject *new_reference(item) noexcept:
    Py_INCREF(item)
    return <PyObject *>item


@cython.final
cdef class LazyGroups:
    """An iterator of tuples of `size` > 0 items, each read when it is asked for.

    `incomplete` says what becomes of a short last one: "keep", "fill", "ignore" or "strict".
    A list or a tuple is read in place, from `position` on, as its own iterator would read it.

    The methods pass a group on as a pointer that owns a reference, or NULL after the last. Cython
    would raise the count and lower it right after, which on Python 3.12 stalls the processor.
    """

    # `source` is a list or a tuple, or None to read `iterator`. After the last group it is `()`.
    # `iterator` never changes, so it outlives a call that reaches this object again.
    cdef object source, iterator, fillvalue
    cdef str incomplete
    cdef Py_ssize_t size, position
    # The last two groups of a list or a tuple. They are refilled in turn, since a loop still holds
    # the last group when it asks for the next. A caller that keeps groups ends that for good.
    cdef tuple even, odd
    cdef bint is_odd_next, refills

    def __cinit__(
        self, iterable, Py_ssize_t size, str incomplete not None, fillvalue=None,
        Py_ssize_t position=0,
    ):
        if size < 1 or position < 0:
            raise ValueError("expected a size of at least 1 and a position of at least 0")
        if is_list_or_tuple(<PyObject *>iterable):
            self.source, self.refills = iterable, size <= MAX_REFILLED
        else:
            self.iterator = iterate(iterable, "iterable")
        self.size, self.incomplete, self.fillvalue = size, incomplete, fillvalue
        self.position = position

    def __iter__(self):
        return self

    def __next__(self):
        cdef PyObject *group
        if FREE_THREADED:
            group = self.next_under_lock()
        elif CAN_REFILL and self.refills:
            older = <PyObject *>self.odd if self.is_odd_next else <PyObject *>self.even
            group = self.refill(older) if self.can_refill(older) else self.next_to_refill(older)
        else:
            group = self.next_group()
        if group == NULL:
            # Only in `__next__` itself does this make no exception object. Making one would start
            # a garbage collection, which reads all of a list that was just made of the groups.
            raise StopIteration
        return take_reference(group)

    cdef inline PyObject *next_group(self) except? NULL:
        if self.source is not None:
            return self.copy_next(<PyObject *>self.source)
        if self.size <= ITEMS_BETWEEN_SIGNALS:
            return self.read_next()
        return self.read_large()

    cdef PyObject *next_under_lock(self) except? NULL:
        with cython.critical_section(self):
            source = self.source
            if source is None:
                return self.next_group()
        with cython.critical_section(self, source):  # by now it may be `()`, which needs no lock
            return self.next_group()

    cdef inline PyObject *copy_next(self, PyObject *source) except? NULL:
        """The next group of a list or a tuple, whose lock the caller holds."""
        cdef Py_ssize_t left = size_of(source) - self.position, size = min(self.size, left)
        cdef bint has_none = False
        if left <= 0:
            return self.last_group(())
        # With no collection, no finalizer can change the source while the tuple is made.
        cdef bint was_collecting = COLLECTS_ON_ALLOCATION and pause_collection()
        try:
            group = new_group(size)
        finally:
            if was_collecting:
                PyGC_Enable()
        fill_group(group, items_of(source) + self.position, size, left, &has_none)
        self.position += size
        return group if size == self.size else self.last_group(take_reference(group))

    cdef inline PyObject *read_next(self) except? NULL:
        """The next group of an iterator. After an error there is none: it would be out of step."""
        cdef Py_ssize_t size = self.size
        cdef PyObject *group = new_group(size)
        cdef unsigned long flags = 0
        cdef Py_ssize_t count = read_items(<PyObject *>self.iterator, slots_of(group), size, &flags)
        if count < size:
            return self.end_of_iterator(take_reference(group), count)
        if flags & Py_TPFLAGS_HAVE_GC:
            track(group)
        return group

    cdef PyObject *end_of_iterator(self, tuple group, Py_ssize_t count) except? NULL:
        """The last group, of which the iterator filled only `count` slots."""
        cdef Py_ssize_t i
        for i in range(count, len(group)):  # a tuple can be freed only once it is full
            incref(<PyObject *>None)
            slots_of(<PyObject *>group)[i] = <PyObject *>None
        self.source = ()
        raise_unless_stopped()
        return self.last_group(group[:count])

    cdef PyObject *read_large(self) except? NULL:
        """`read_next`, where there may be far fewer items than `size`, or Ctrl-C must work."""
        try:
            group = tuple(read_all(itertools.islice(self.iterator, self.size)))
        except BaseException:
            self.source = ()
            raise
        return new_reference(group) if len(group) == self.size else self.last_group(group)

    cdef PyObject *last_group(self, tuple group) except? NULL:
        """What becomes of a group that is short, or empty."""
        self.stop_refilling()
        self.source = ()
        if not group or self.incomplete == "ignore":
            return NULL
        if self.incomplete == "strict":
            raise ValueError(
                f"incomplete batch: the last has {len(group)} of n={self.size} items, "
                "which strict refuses"
            )
        if self.incomplete == "fill":
            group = filled_group(group, self.size, self.fillvalue)
        return new_reference(group)

    cdef inline bint can_refill(self, PyObject *group) noexcept:
        return (
            group != <PyObject *>None
            and references(group) == 1
            and size_of(<PyObject *>self.source) - self.position >= self.size
        )

    cdef inline PyObject *refill(self, PyObject *group) noexcept:
        """The next group, in a tuple that nothing else holds any more, as `zip` reuses its own."""
        cdef PyObject **slots = slots_of(group)
        cdef PyObject **items = items_of(<PyObject *>self.source) + self.position
        cdef PyObject *item
        cdef unsigned long flags = 0
        cdef Py_ssize_t i
        cdef PyObject *replaced[MAX_REFILLED]
        for i in range(self.size):
            item = items[i]
            incref(item)
            replaced[i] = slots[i]
            slots[i] = item
            flags |= item.ob_type.tp_flags
        if flags & Py_TPFLAGS_HAVE_GC:
            untrack(group)  # it may be tracked already
            track(group)
        self.position += self.size
        self.is_odd_next = not self.is_odd_next
        incref(group)
        # Only now, as freeing an item may run a finalizer that changes the source.
        for i in range(self.size):
            decref(replaced[i])
        return group

    cdef PyObject *next_to_refill(self, PyObject *older) except? NULL:
        """`next_group`, which is remembered if there is no `older` one yet."""
        if older != <PyObject *>None:
            self.stop_refilling()
        group = self.next_group()
        if self.refills:  # the group is whole, or `last_group` would have stopped this
            self.is_odd_next = not self.is_odd_next
            if self.is_odd_next:
                self.even = <tuple>group
            else:
                self.odd = <tuple>group
        return group

    cdef void stop_refilling(self) noexcept:
        self.refills = False
        self.even = self.odd = None

    @cython.critical_section
    def __reduce__(self):
        iterable = self.iterator if self.source is None else self.source
        return LazyGroups, (iterable, self.size, self.incomplete, self.fillvalue, self.position)

    def __repr__(self):
        return f"<iterator of tuples of {self.size} items>"


cdef tuple pick_rows(rows, const int64_t *positions, Py_ssize_t count):
    """`tuple(rows[p] for p in positions)`, where `rows` is a tuple, or a count that stands for
    `range(rows)`."""
    cdef bint listed = type(rows) is tuple
    cdef int64_t position, size = len(rows) if listed else rows
    cdef tuple picked = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        position = positions[i] + size if positions[i] < 0 else positions[i]
        if not 0 <= position < size:
            raise IndexError(f"position {positions[i]} is out of range for {size} valid rows")
        row = (<tuple>rows)[position] if listed else <object>position
        incref(<PyObject *>row)
        items_of(<PyObject *>picked)[i] = <PyObject *>row
    return picked


def row_tuples(rows, cnp.ndarray positions not None, cnp.ndarray offsets not None):
    """Yields `tuple(rows[p] for p in positions[offsets[b]:offsets[b + 1]])` for each b."""
    cdef Py_ssize_t b = 0
    cdef int64_t start, stop
    rows = len(rows) if type(rows) is range and rows == range(len(rows)) else tuple(rows)
    # The caller runs between two batches, so the arrays are looked at afresh for each.
    while b + 1 < cnp.PyArray_SIZE(offsets):
        start, stop = int64_data(offsets)[b], int64_data(offsets)[b + 1]
        if not 0 <= start <= stop <= cnp.PyArray_SIZE(positions):
            raise ValueError(f"the offsets of batch {b} go backwards or lie outside its indices")
        yield pick_rows(rows, int64_data(positions) + start, stop - start)
        b += 1


def sample_positions(generator, int64_t count):
    """`generator.sample(range(count), count)` as an array, leaving `generator` as that does."""
    if not 0 <= count <= 0xFFFFFFFF:
        raise ValueError(f"count must be from 0 to 2**32 - 1, not {count}")
    pool = np.arange(count, dtype=np.int64)
    cdef int64_t wanted, left = count
    cdef bytes words
    while left:
        # Each entry that is left takes at least one word, so none is drawn in vain.
        wanted = min(left, <int64_t>ITEMS_BETWEEN_SIGNALS)
        words = generator.randbytes(4 * wanted)
        left = fb_sample_draw(int64_data(pool), left, words, min(wanted, len(words) // 4))
    return pool[::-1].copy()
