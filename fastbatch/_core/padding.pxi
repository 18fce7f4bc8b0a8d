# Binds the kernels that pad flat and nested rows.


cdef extern from "pad.h" nogil:
    enum: FB_MAX_LEVELS

    ctypedef struct fb_box:
        int depth
        int64_t limits[FB_MAX_LEVELS]
        int64_t widths[FB_MAX_LEVELS]
        bint left
        int64_t step_bytes
        fb_fill fill
        char *values
        char *mask

    ctypedef struct fb_nest:
        int64_t count
        const int64_t *offsets[FB_MAX_LEVELS]
        const char *values

    int64_t fb_first_row_within(
        const fb_rows *rows, const int64_t *indices, int64_t count, const char *start,
        int64_t bytes,
    )
    void fb_longest_lists(const fb_nest *nest, const fb_box *box, int64_t *longest)
    fb_status fb_pad_nest(const fb_nest *nest, const fb_box *box, fb_threads threads)


class TooLong(Exception):
    """A list on level `args[0]` is longer than its limit."""


cdef int64_t rounded_up(int64_t length, int64_t multiple) except -1:
    cdef int64_t spare = 0 if multiple == 1 else (multiple - length % multiple) % multiple
    if length > INT64_MAX - spare:
        raise ValueError(f"length {length}, rounded up to a multiple of {multiple}, is too large")
    return length + spare


cdef int set_level(
    fb_box *box, int level, int64_t longest, length, int64_t multiple, bint truncate
) except -1:
    cdef int64_t limit = longest if length is None else length
    if limit < 0 or multiple < 1:
        raise ValueError("expected a length of at least 0 and a multiple of at least 1")
    if longest > limit and not truncate:
        raise TooLong(level)
    box.limits[level], box.widths[level] = limit, rounded_up(limit, multiple)
    return 0


cdef cnp.ndarray checked_out(out, int ndim, const cnp.npy_intp *shape, cnp.dtype dtype):
    if not cnp.PyArray_Check(out):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    cdef cnp.ndarray array = <cnp.ndarray>out
    if array.ndim != ndim or not cnp.PyArray_CompareLists(array.shape, <cnp.npy_intp *>shape, ndim):
        wanted = tuple([shape[axis] for axis in range(ndim)])
        raise ValueError(
            f"out has shape {out.shape}, but the batch has {wanted}; "
            "pass length= to give every batch the same width"
        )
    if not cnp.PyArray_EquivTypes(array.descr, dtype):
        raise TypeError(
            f"out has dtype {out.dtype}, but the batch has {dtype}; pass dtype= to convert the rows"
        )
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("out is read-only")
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        raise ValueError("out must be C-contiguous")
    return array


cdef tuple open_box(
    fb_box *box, int64_t count, tuple step_shape, cnp.dtype dtype, bytes fill, bint left,
    bint with_mask, out,
):
    """Points a box whose levels are set at `(values, mask)`, which it returns."""
    cdef cnp.npy_intp[MAX_AXES] shape
    cdef int axis, ndim = 1 + box.depth + len(step_shape)
    if ndim > MAX_AXES:
        raise ValueError(f"a batch may have {MAX_AXES} axes, not {ndim}")
    shape[0] = count
    for axis in range(box.depth):
        shape[1 + axis] = box.widths[axis]
    for axis in range(len(step_shape)):
        shape[1 + box.depth + axis] = step_shape[axis]
    cdef cnp.ndarray values = (
        new_array(ndim, shape, dtype) if out is None else checked_out(out, ndim, shape, dtype)
    )
    cdef cnp.ndarray mask = new_array(1 + box.depth, shape, BOOL) if with_mask else None
    box.step_bytes = dtype.itemsize
    for axis in range(1 + box.depth, ndim):
        box.step_bytes *= shape[axis]
    box.fill, box.left = fill_of(fill, dtype.itemsize), left
    box.values, box.mask = values.data, mask.data if with_mask else NULL
    return values, mask


cdef int refuse_overlap(
    RowTable table, const int64_t *numbers, int64_t count, cnp.ndarray out
) except -1:
    cdef int64_t size = cnp.PyArray_NBYTES(out)
    if numbers != NULL and fb_overlap(numbers, count * 8, out.data, size):
        raise ValueError("out shares memory with indices; pass a separate array")
    if fb_first_row_within(&table.rows, numbers, count, out.data, size) >= 0:
        raise ValueError("out shares memory with rows; pass a separate array")
    return 0


def pad_rows(
    RowTable table not None, cnp.ndarray indices, cnp.dtype dtype not None, bytes fill not None,
    length, int64_t multiple, bint left, bint truncate, bint with_mask, out,
):
    """Rows `indices`, or all, as `(values, mask or None)`. May raise `TooLong`.

    None if there is no compiled cast to `dtype`, or a value does not fit.
    """
    cdef Located rows = locate_rows(table, indices)
    cdef int64_t count = rows.batch.count
    if not rows.cast_to(dtype):
        return None
    cdef fb_box box
    box.depth = 1
    set_level(&box, 0, rows.measure(NULL), length, multiple, truncate)
    cdef tuple padded = open_box(&box, count, table.step_shape, dtype, fill, left, with_mask, out)
    if out is not None:
        refuse_overlap(table, rows.batch.indices, count, out)
    cdef fb_slots slots = slots_in(padded[0], &box.fill, rows.cast)
    slots.width, slots.limit, slots.left = box.widths[0], box.limits[0], left
    slots.mask = box.mask
    status = place_rows(&rows.batch, &slots, cnp.PyArray_NBYTES(padded[0]), True)
    if status.code == FB_OVERFLOW:
        return None
    check(status)
    return padded


def pad_nest(
    list offsets not None, cnp.ndarray values not None, bytes fill not None, tuple lengths not None,
    tuple multiples not None, bint left, bint truncate, bint with_mask, out,
):
    """What a `Walk` found, as `(values, mask or None)`. May raise `TooLong`."""
    cdef fb_nest nest
    cdef fb_box box
    cdef int64_t[FB_MAX_LEVELS] longest
    cdef int level
    if not 1 <= len(offsets) == len(lengths) == len(multiples) <= FB_MAX_LEVELS:
        raise ValueError(f"rows may be nested {FB_MAX_LEVELS} deep, not {len(offsets)}")
    values = cnp.PyArray_GETCONTIGUOUS(values)
    box.depth, nest.count, nest.values = len(offsets), len(offsets[0]) - 1, values.data
    for level in range(box.depth):
        nest.offsets[level] = int64_data(offsets[level])
        box.limits[level] = INT64_MAX if lengths[level] is None else lengths[level]
    fb_longest_lists(&nest, &box, longest)
    for level in range(box.depth):
        set_level(&box, level, longest[level], lengths[level], multiples[level], truncate)

    cdef tuple padded = open_box(
        &box, nest.count, (<object>values).shape[1:], values.descr, fill, left, with_mask, out
    )
    values, _ = padded
    cdef int64_t size = cnp.PyArray_NBYTES(values)
    cdef fb_threads threads = threads_for(size)
    thread_state = release_gil_if_large(size)
    status = fb_pad_nest(&nest, &box, threads)
    reacquire_gil(thread_state)
    check(status)
    return padded
