# Binds the kernels that take rows out of a padded array.


cdef extern from "unpad.h" nogil:
    ctypedef struct fb_kept:
        int64_t *starts
        int64_t *offsets

    ctypedef struct fb_match:
        int64_t size
        uint64_t bits
        uint64_t low
        uint64_t high

    fb_status fb_keep_lengths(
        const int64_t *lengths, int64_t count, int64_t width, bint left, fb_kept kept
    )
    fb_status fb_keep_masked(
        const fb_memory_block *mask, int64_t count, fb_kept kept, fb_simd simd, fb_threads threads
    )
    fb_status fb_keep_unfilled(
        const fb_memory_block *padded, int64_t count, int64_t step_bytes, fb_match match,
        bint left, fb_kept kept, fb_threads threads,
    )
    fb_status fb_copy_kept(
        const fb_memory_block *padded, const fb_memory_block *mask, int64_t count,
        int64_t step_bytes, fb_kept kept, char *values, fb_simd simd, fb_threads threads,
    )


@cython.final
@cython.no_gc
@cython.internal
cdef class Unpadder:
    """A padded array, and what is known so far of the steps that each of its rows keeps."""

    cdef cnp.ndarray padded, offsets
    cdef fb_memory_block block
    cdef int64_t count, step_bytes
    cdef fb_kept kept

    def __dealloc__(self):
        PyMem_Free(self.kept.starts)

    cdef RowTable copy_kept(self, const fb_memory_block *mask):
        cdef cnp.npy_intp[64] shape
        cdef cnp.ndarray padded = self.padded
        cdef int axis
        shape[0] = self.kept.offsets[self.count]
        for axis in range(2, padded.ndim):
            shape[axis - 1] = padded.shape[axis]
        cdef cnp.ndarray values = new_array(padded.ndim - 1, shape, padded.descr)
        cdef fb_threads threads = threads_for(cnp.PyArray_NBYTES(values))
        thread_state = release_gil_if_large(cnp.PyArray_NBYTES(values))
        status = fb_copy_kept(
            &self.block, mask, self.count, self.step_bytes, self.kept, values.data, simd(),
            threads,
        )
        reacquire_gil(thread_state)
        check(status)
        step_shape = (<object>values).shape[1:] if values.ndim > 1 else ()
        return RowTable.__new__(RowTable, (values,), (self.offsets,), values.descr, step_shape)


cdef Unpadder unpadder_of(cnp.ndarray padded):
    if padded.ndim < 2:
        raise ValueError(
            f"padded must have an axis of rows and one of steps, not shape {(<object>padded).shape}"
        )
    if holds_objects(padded.descr):
        raise TypeError(f"padded must hold fixed-size items, not dtype {padded.dtype}")
    if not (cnp.PyArray_ISNOTSWAPPED(padded) and has_contiguous_steps(padded, 1)):
        padded = padded.astype(padded.dtype.newbyteorder("="), order="C")
    cdef Unpadder job = Unpadder.__new__(Unpadder)
    cdef int axis
    job.padded, job.count = padded, padded.shape[0]
    job.step_bytes = cnp.PyArray_ITEMSIZE(padded)
    for axis in range(2, padded.ndim):
        job.step_bytes *= padded.shape[axis]
    job.block = fb_memory_block(
        padded.data, NULL, padded.shape[1], padded.strides[1], padded.strides[0]
    )
    job.offsets = new_int64(job.count + 1)
    job.kept = fb_kept(<int64_t *>allocate(job.count * 8), <int64_t *>job.offsets.data)
    return job


def unpad_by_lengths(cnp.ndarray padded not None, cnp.ndarray lengths not None, bint left):
    """The table of the first, or with `left` the last, `lengths` steps of each row."""
    cdef Unpadder job = unpadder_of(padded)
    cdef const int64_t *data = int64_data(lengths)
    if len(lengths) != job.count:
        raise ValueError(f"lengths has {len(lengths)} entries, but padded has {job.count} rows")
    cdef fb_status status = fb_keep_lengths(data, job.count, padded.shape[1], left, job.kept)
    if status.code != FB_OK:
        rule = f"lengths must be from 0 to the width of padded, {padded.shape[1]}"
        raise RowError(f"has length {data[status.at]}", status.at, rule + ", but row {}")
    return job.copy_kept(NULL)


def unpad_by_mask(cnp.ndarray padded not None, cnp.ndarray mask not None):
    """The table of the steps where `mask`, of one byte a step, is true."""
    cdef Unpadder job = unpadder_of(padded)
    if mask.ndim != 2 or mask.shape[0] != job.count or mask.shape[1] != padded.shape[1]:
        hint = "; for nested padding, reshape both to one row for each innermost list"
        raise ValueError(
            f"mask must have shape {(<object>padded).shape[:2]}, one entry for each step of "
            f"padded, not {(<object>mask).shape}{hint if mask.ndim > 2 else ''}"
        )
    if cnp.PyArray_ITEMSIZE(mask) != 1:
        raise TypeError(f"expected a bool mask, not {mask.dtype}")
    if mask.strides[1] != 1:
        mask = cnp.PyArray_GETCONTIGUOUS(mask)
    cdef fb_memory_block flags = fb_memory_block(mask.data, NULL, mask.shape[1], 1, mask.strides[0])
    cdef fb_threads threads = threads_for(job.count * flags.steps)
    thread_state = release_gil_if_large(job.count * flags.steps // 4)
    status = fb_keep_masked(&flags, job.count, job.kept, simd(), threads)
    reacquire_gil(thread_state)
    check(status)
    return job.copy_kept(&flags)


def unpad_by_fill(
    cnp.ndarray padded not None, uint64_t bits, uint64_t low, uint64_t high, bint left
):
    """The table without the steps, at one side, whose items have `low <= item & bits <= high`."""
    cdef Unpadder job = unpadder_of(padded)
    cdef fb_match match = fb_match(cnp.PyArray_ITEMSIZE(padded), bits, low, high)
    if match.size not in (1, 2, 4, 8):
        raise TypeError(f"expected items of 1, 2, 4 or 8 bytes, not {padded.dtype}")
    cdef fb_threads threads = threads_for(cnp.PyArray_NBYTES(padded))
    thread_state = release_gil_if_large(cnp.PyArray_NBYTES(padded))
    status = fb_keep_unfilled(
        &job.block, job.count, job.step_bytes, match, left, job.kept, threads
    )
    reacquire_gil(thread_state)
    check(status)
    return job.copy_kept(NULL)
