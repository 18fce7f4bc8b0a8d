/* Nested rows padded into a box. Flat rows go by place.h. */
#pragma once

#include "casts.h"
#include "fill.h"
#include "rows.h"

#define FB_MAX_LEVELS 29

/* The array to write. On each level, a list keeps its first `limits` items in room for `widths`. */
typedef struct {
    int depth;
    int64_t limits[FB_MAX_LEVELS], widths[FB_MAX_LEVELS];
    bool left;
    int64_t step_bytes;
    fb_fill fill;
    char *values;
    char *mask; /* one byte a step, or NULL */
} fb_box;

/* Lists within lists. List i of a level holds items [offsets[i], offsets[i + 1]) of the next level,
 * or on the last, those steps of `values`. The offsets are trusted. */
typedef struct {
    int64_t count;
    const int64_t *offsets[FB_MAX_LEVELS];
    const char *values;
} fb_nest;

/* The position of the first of rows `indices` (NULL for 0..count-1) whose steps or offsets may lie
 * within the `bytes` at `start`, or -1. */
int64_t fb_first_row_within(const fb_rows *rows, const int64_t *indices, int64_t count,
                            const char *start, int64_t bytes);

/* The longest list on each level, among those that the limits of the levels above keep. */
void fb_longest_lists(const fb_nest *nest, const fb_box *box, int64_t *longest);

fb_status fb_pad_nest(const fb_nest *nest, const fb_box *box, fb_threads threads);
