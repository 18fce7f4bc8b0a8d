"""Draws from several sources in given shares."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t

from fastbatch._core.buffers cimport int64_data, new_int64
from fastbatch._core.integers cimport fb_subkey
from fastbatch._core.runtime cimport fb_simd, regain_gil, release_gil, simd

cnp.import_array()


cdef extern from "blend.h" nogil:
    ctypedef struct fb_blender
    fb_blender *fb_create_blender(const double *periods, int64_t count)
    void fb_free_blender(fb_blender *blender)
    void fb_blend_draws(fb_blender *blender, int64_t count, int64_t *sources, int64_t *turns)
    int64_t fb_blend_drawn(const fb_blender *blender, int64_t source)
    void fb_cycle_rows(
        int64_t size, const uint64_t *key, int64_t first, int64_t count, int64_t *rows, fb_simd simd
    )


# Draws between two looks for Ctrl-C.
cdef int64_t PIECE = 1 << 20


cdef int draw(fb_blender *blender, int64_t count, int64_t *sources, int64_t *turns) except -1:
    cdef int64_t start = 0, piece
    while start < count:
        piece = min(PIECE, count - start)
        state = release_gil(piece * 16)
        fb_blend_draws(blender, piece, sources + start, turns + start)
        regain_gil(state)
        PyErr_CheckSignals()
        start += piece
    return 0


cdef int list_rows(int64_t size, const uint64_t *key, int64_t count, int64_t *rows) except -1:
    cdef int64_t start = 0, piece
    while start < count:
        piece = min(PIECE, count - start)
        state = release_gil(piece * 8)
        fb_cycle_rows(size, key, start, piece, rows + start, simd())
        regain_gil(state)
        PyErr_CheckSignals()
        start += piece
    return 0


def blend_draws(numbers, sizes, periods, int64_t count, key):
    """`(source, row)` of `count` draws.

    Source `numbers[s]` has `sizes[s]` rows and a share of `1 / periods[s]`.
    """
    cdef int flags = cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY
    cdef cnp.ndarray own_numbers = cnp.PyArray_FROMANY(numbers, cnp.NPY_INT64, 1, 1, flags)
    cdef cnp.ndarray own_sizes = cnp.PyArray_FROMANY(sizes, cnp.NPY_INT64, 1, 1, flags)
    cdef cnp.ndarray own_periods = cnp.PyArray_FROMANY(periods, cnp.NPY_DOUBLE, 1, 1, flags)
    cdef int64_t i, s, k = len(own_sizes), start = 0
    if not 0 < k == len(own_numbers) == len(own_periods) or own_sizes.min() < 1:
        raise ValueError("expected a number, a positive size and a period for each source")

    cdef cnp.ndarray sources = new_int64(count), rows = new_int64(count)
    # Each source's rows in the order it gives them, and where each source starts among those.
    cdef cnp.ndarray listed = new_int64(count), starts = new_int64(k)
    cdef const int64_t *number = int64_data(own_numbers)
    cdef const int64_t *size = int64_data(own_sizes)
    cdef int64_t *source = int64_data(sources)
    cdef int64_t *row = int64_data(rows)
    cdef int64_t *queue = int64_data(listed)
    cdef int64_t *first = int64_data(starts)
    cdef uint64_t source_key, bits = key or 0
    cdef fb_blender *blender = fb_create_blender(<double *>cnp.PyArray_DATA(own_periods), k)
    if blender == NULL:
        raise MemoryError()
    try:
        draw(blender, count, source, row)
        for s in range(k):
            first[s], source_key = start, fb_subkey(bits, number[s])
            start += fb_blend_drawn(blender, s)
            list_rows(
                size[s], NULL if key is None else &source_key, start - first[s], queue + first[s]
            )
    finally:
        fb_free_blender(blender)

    state = release_gil(count * 16)
    for i in range(count):
        s = source[i]
        source[i], row[i] = number[s], queue[first[s] + row[i]]
    regain_gil(state)
    return sources, rows
