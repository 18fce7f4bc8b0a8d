/* Filling memory with copies of one item, of any size. */
#pragma once

#include <string.h>

#include "status.h"

#define FB_PATTERN 64

typedef struct {
    const char *item;
    int64_t size;
    bool one_byte;    /* all the item's bytes are equal */
    bool has_pattern; /* `pattern` can start wherever an item does */
    char pattern[FB_PATTERN];
} fb_fill;

/* `item` must outlive the result. */
static inline fb_fill fb_make_fill(const char *item, int64_t size) {
    fb_fill fill = {item, size, true, false, {0}};
    for (int64_t i = 1; i < size; i++)
        fill.one_byte &= item[i] == item[0];
    fill.has_pattern = fill.one_byte || FB_PATTERN % size == 0;
    if (fill.one_byte)
        memset(fill.pattern, size ? item[0] : 0, FB_PATTERN);
    else if (fill.has_pattern)
        for (int64_t i = 0; i < FB_PATTERN; i++)
            fill.pattern[i] = item[i & (size - 1)];
    return fill;
}

static inline fb_fill fb_zero_fill(int64_t size) {
    return (fb_fill){NULL, size, true, true, {0}};
}

/* `bytes` is a whole number of items. */
FB_INLINE void fb_fill_bytes(char *restrict to, int64_t bytes, const fb_fill *fill) {
    if (fill->one_byte) {
        memset(to, fill->pattern[0], (size_t)bytes);
    } else if (!fill->has_pattern) {
        for (int64_t i = 0; i < bytes; i += fill->size)
            memcpy(to + i, fill->item, (size_t)fill->size);
    } else if (bytes < FB_PATTERN) {
        memcpy(to, fill->pattern, (size_t)bytes);
    } else {
        for (int64_t i = 0; i < bytes - FB_PATTERN; i += FB_PATTERN)
            memcpy(to + i, fill->pattern, FB_PATTERN);
        memcpy(to + bytes - FB_PATTERN, fill->pattern, FB_PATTERN);
    }
}
