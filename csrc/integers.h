/* Integer arrays of any width, read as int64 a chunk at a time instead of being copied whole. */
#pragma once

#include "threads.h"

/* A buffer of this many int64 stays in the first-level cache. */
#define FB_CHUNK 1024

/* Contiguous, aligned and in native byte order. */
typedef struct {
    const void *data;
    int64_t count;
    int width;
    bool is_signed;
} fb_ints;

/* Items [start, start + count) as int64: in place if they are 64-bit, else widened into `buffer`.
 * A uint64 past 2**63 - 1 reads as negative. */
const int64_t *fb_widen(fb_ints ints, int64_t start, int64_t count, int64_t *buffer);

FB_INLINE int64_t fb_int_at(fb_ints ints, int64_t i) {
    const void *data = ints.data;
    if (ints.width == 8)
        return ((const int64_t *)data)[i];
    if (ints.width == 4)
        return ints.is_signed ? (int64_t)((const int32_t *)data)[i] : ((const uint32_t *)data)[i];
    if (ints.width == 2)
        return ints.is_signed ? ((const int16_t *)data)[i] : ((const uint16_t *)data)[i];
    return ints.is_signed ? ((const int8_t *)data)[i] : ((const uint8_t *)data)[i];
}

/* Also makes a negative `row` count from the start. */
FB_INLINE bool fb_is_in_range(int64_t *row, int64_t count) {
    if (FB_UNLIKELY((uint64_t)*row >= (uint64_t)count)) {
        if (*row >= 0 || *row < -count)
            return false;
        *row += count;
    }
    return true;
}

/* The shortest and the longest length, both 0 if there are none. FB_NEGATIVE_LENGTH. */
fb_status fb_length_range(fb_ints lengths, int64_t *least, int64_t *most, fb_threads threads);

/* offsets[0..count] = the running sum from 0. FB_NEGATIVE_LENGTH, FB_OVERFLOW. */
fb_status fb_offsets_from_lengths(fb_ints lengths, int64_t *offsets);

/* That offsets[0..rows] never fall and stay within [0, limit]. FB_BAD_OFFSETS at the row. */
fb_status fb_check_offsets(const int64_t *offsets, int64_t rows, int64_t limit);
