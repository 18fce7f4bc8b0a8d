/* Windows that may reach over steps with no value. Those are filled, and marked in a mask. */
#pragma once

#include "fill.h"
#include "windows.h"

/* Piece p is steps [start[p], stop[p]) of a series, which are its rows from row[p] on. Series s has
 * pieces first[s] to first[s + 1], in order. A step in no piece has no value. */
typedef struct {
    const int64_t *first, *start, *stop, *row;
} fb_pieces;

typedef struct {
    const fb_rows *rows;
    const fb_rows *present; /* a bool for each item of `rows`, or NULL */
    bool fills_nan;         /* for floats of 2, 4 or 8 bytes */
    fb_fill fill;
    int64_t mask; /* the number of its mask among the outputs, or -1 */
} fb_masked_source;

typedef struct {
    const int64_t *series, *first_step; /* of each run of windows; a step may be negative */
    fb_pieces pieces;
    fb_masked_source *sources; /* one for each source of the windows */
} fb_masking;

/* As fb_take_windows, which needs no origins here. Also FB_CHANGED. */
fb_status fb_take_masked_windows(const fb_windows *windows, const fb_masking *masking,
                                 const int64_t *indices, int64_t count, char *const *outputs,
                                 fb_threads threads, fb_simd simd);

/* Writes `fill` over each of the `count` items of `values` whose bool in `mask` is false. */
void fb_fill_masked(char *values, const char *mask, int64_t count, const fb_fill *fill);
