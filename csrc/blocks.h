/* Equal blocks cut from streams of tokens, with the position of each token in its row. */
#pragma once

#include "flatten.h"
#include "token_stream.h"

typedef struct {
    char *values;
    int64_t *positions;
    int32_t *ids;
} fb_flat;

/* Where a block starts. It goes on at the first token of its stream if it passes the last. */
typedef struct {
    const fb_stream *stream;
    const fb_cast *cast; /* NULL to keep the type of the stream's rows */
    int64_t token;
} fb_cut;

/* Copies `count` blocks of `size` steps, which become `step_bytes` each. No stream may have fewer
 * than `size`. Without `flat.positions`, no ids are written either. A fault's position is that of
 * the block, and the `token` of its cut becomes the place of the row at fault.
 * FB_BAD_OFFSETS, FB_CHANGED, and FB_OVERFLOW for a value that a cast loses. */
fb_status fb_take_blocks(fb_cut *cuts, int64_t count, int64_t size, int64_t step_bytes,
                         fb_flat flat, fb_simd simd, fb_threads threads);
