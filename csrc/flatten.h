/* Rows laid end to end in packs, with what attention needs to keep them apart. */
#pragma once

#include "fill.h"
#include "platform.h"
#include "rows.h"

/* A segment is a row, or the fill that ends a pack. */
typedef struct {
    int64_t count, longest;
    int32_t *bounds; /* where each starts, and where the last ends */
    int32_t *ids;    /* from 1 in each pack; 0 for fill */
} fb_segments;

/* Numbers `length` steps of segment `id`. */
FB_INLINE void fb_number_steps(int64_t *restrict positions, int32_t *restrict ids, int64_t length,
                               int32_t id) {
    for (int64_t step = 0; step < length; step++)
        positions[step] = step;
    for (int64_t step = 0; step < length; step++)
        ids[step] = id;
}

/* Pack p is rows [packs[p], packs[p + 1]) of `count`. Finds the fullest pack and its tokens.
 * FB_OVERFLOW, and FB_CHANGED if `packs` do not run from 0 to `count`. */
fb_status fb_fullest_pack(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t *fullest, int64_t *tokens);

/* Lays the packs side by side, each `width` steps wide: row i starts at step starts[i], and
 * starts[count] is the end of the last pack. Needs room for count + pack_count segments; that and
 * pack_count * width must fit in int32. FB_CHANGED. */
fb_status fb_lay_segments(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t width, int64_t *starts,
                          fb_segments *segments);

/* Cuts the segments of rows wherever a step's entry in `positions` does not follow the one before
 * it. `finer` needs room for one more segment for each step. */
void fb_split_segments(const fb_segments *segments, const int64_t *positions, fb_segments *finer);

/* Each step's position in its segment, and that segment's id. */
fb_status fb_number_segments(const fb_segments *segments, int64_t *positions, int32_t *ids,
                             fb_simd simd, fb_threads threads);

/* Copies rows `indices` (NULL for 0..count-1) to their `starts` in `values`, and fills the rest.
 * `cast` may be NULL. FB_OVERFLOW if it meets a value that does not fit, and FB_CHANGED if a row
 * has not its entry in `lengths`. */
fb_status fb_place_rows(const fb_rows *rows, const int64_t *indices, int64_t count,
                        const int64_t *lengths, const int64_t *starts, const fb_cast *cast,
                        const fb_fill *fill, char *values, fb_threads threads);
