/* Copying rows to their places in an array: side by side with padding, or end to end. */
#pragma once

#include "fill.h"
#include "rows.h"

/* The array to write. Each row has a slot in it, and what the row leaves free there is filled. */
typedef struct {
    char *values;
    const fb_fill *fill;
    const fb_cast *cast; /* from the rows' type, or NULL */
    /* Slot i is steps [starts[i], starts[i + 1]). Where this is NULL, each has `width` steps. */
    const int64_t *starts;
    int64_t width;
    bool left;       /* whether the fill comes before the row */
    bool keeps_left; /* with `left`: no fill is written, so what lies there stays */
    int64_t limit;   /* a row keeps so many steps at most */
    /* For slots of one `width`: 1 on the rows and 0 on the fill, in items of `mask_size`, which is
     * 1 or 8. May be NULL. */
    char *mask;
    int64_t mask_size;
} fb_slots;

/* Copies a batch that was measured into `slots`. FB_OVERFLOW if the cast meets a value that does
 * not fit, and FB_CHANGED if a row is no longer there, or is longer than its slot. */
fb_status fb_place_rows(const fb_batch *batch, const fb_slots *slots, fb_simd simd,
                        fb_threads threads);
