/* Checked conversion of integers to integers or floats, and between floats, for use in a gather. */
#pragma once

#include "platform.h"

/* A kind is NumPy's: 'b', 'i', 'u' or 'f'. */
typedef struct {
    char kind;
    int64_t size;
} fb_type;

/* The integers that fit both types are [low, low + 2**k). `loop` returns the bitwise or of every
 * value - low, so all values fit if that has none of the bits from k up, which are `excess`.
 * A loop to floats returns 1 if a value does not fit. */
typedef struct {
    uint64_t (*loop)(char *to, const char *from, int64_t count, uint64_t low);
    uint64_t low, excess;
    fb_type to;
} fb_cast;

/* Its `loop` is NULL if there is none for these types. */
fb_cast fb_find_cast(fb_type from, fb_type to, fb_simd simd);

/* Converts `count` items, which may be unaligned. False if one does not fit. */
FB_INLINE bool fb_cast_items(const fb_cast *cast, char *to, const char *from, int64_t count) {
    return !(cast->loop(to, from, count, cast->low) & cast->excess);
}
