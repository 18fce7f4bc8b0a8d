/* Rows laid end to end in packs, with what attention needs to keep them apart. */
#pragma once

#include "platform.h"
#include "rows.h"

/* A segment is a row, the fill that rounds a row up, or the fill that ends a pack. */
typedef struct {
    int64_t count, longest;
    int32_t *bounds; /* where each starts, and where the last ends */
    int32_t *ids;    /* from 1 in each pack; 0 for fill */
} fb_segments;

/* Steps are numbered so many at a time, which leaves no loop for the last few of a segment. */
#define FB_STEPS_AT_ONCE 16

/* The compiler makes these out of the vectors that the processor has. */
typedef int64_t fb_four_int64 __attribute__((vector_size(32)));
typedef int32_t fb_eight_int32 __attribute__((vector_size(32)));

/* Numbers `length` steps of segment `id`. It may write on up to step `room`, so the segments that
 * lie there must be numbered afterwards. */
FB_INLINE void fb_number_steps(int64_t *restrict positions, int32_t *restrict ids, int64_t length,
                               int64_t room, int32_t id) {
    const fb_eight_int32 repeated = {id, id, id, id, id, id, id, id};
    fb_four_int64 counted = {0, 1, 2, 3};
    const int64_t stop = fb_min(length, room - FB_STEPS_AT_ONCE + 1);
    int64_t step; /* one loop that writes both arrays takes a quarter longer */
    for (step = 0; step < stop; step += FB_STEPS_AT_ONCE)
        for (int k = 0; k < FB_STEPS_AT_ONCE; k += 4, counted += 4)
            memcpy(positions + step + k, &counted, sizeof counted);
    for (step = 0; step < stop; step += FB_STEPS_AT_ONCE)
        for (int k = 0; k < FB_STEPS_AT_ONCE; k += 8)
            memcpy(ids + step + k, &repeated, sizeof repeated);
    for (; step < length; step++) {
        positions[step] = step;
        ids[step] = id;
    }
}

/* The fill that takes `length` up to a multiple. Most packs have none, and skip the division. */
FB_INLINE int64_t fb_row_fill(int64_t length, int64_t multiple) {
    return multiple > 1 ? (multiple - length % multiple) % multiple : 0;
}

/* Pack p is rows [packs[p], packs[p + 1]) of `count`. Finds the fullest pack and its slots, each
 * row being filled to a `multiple`. FB_OVERFLOW, and FB_CHANGED if `packs` do not run from 0 to
 * `count`. */
fb_status fb_fullest_pack(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t multiple, int64_t *fullest, int64_t *tokens);

/* Lays the packs side by side, each `width` steps wide: row i starts at step starts[i], and
 * starts[count] is the end of the last pack. Needs room for count + pack_count segments, and
 * `count` more if `multiple` is over 1. That sum and pack_count * width must fit in int32.
 * FB_CHANGED. */
fb_status fb_lay_segments(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t width, int64_t multiple, int64_t *starts,
                          fb_segments *segments);

/* Cuts the segments of rows wherever a step's entry in `positions` does not follow the one before
 * it. `finer` needs room for one more segment for each step. */
void fb_split_segments(const fb_segments *segments, const int64_t *positions, fb_segments *finer);

/* Each step's position in its segment, and that segment's id. */
fb_status fb_number_segments(const fb_segments *segments, int64_t *positions, int32_t *ids,
                             fb_simd simd, fb_threads threads);
