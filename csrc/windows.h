/* Sliding windows over runs of steps: numbered by arithmetic, and copied only when asked for. */
#pragma once

#include "platform.h"
#include "rows.h"

#define FB_LINE 64
/* How far the prefetches run ahead of the copy. Half as far did as well, on Ice Lake. */
#define FB_AHEAD_BYTES 3072
#define FB_AHEAD_WINDOWS 16

/* What one output takes of a window: `size` steps, `dilation` apart, from `offset` steps in. */
typedef struct {
    int64_t offset, size, dilation;
    bool is_per_series; /* then every window takes the one step that its series has here */
} fb_window_part;

/* Where the first window of a run has its first step of one part. */
typedef struct {
    const char *data;
    int64_t stride;
} fb_window_origin;

typedef struct {
    fb_window_part part;
    int64_t step_bytes;
    fb_window_origin *origins; /* of each run */
} fb_window_source;

typedef struct {
    fb_guide runs; /* over window numbers */
    int64_t stride;
    int64_t source_count;
    fb_window_source *sources; /* one for each output */
} fb_windows;

/* Fills `source->origins` for runs whose windows start at `first_step` of `series`, and checks that
 * every window lies within its series. The offsets of `rows` are never read again.
 * FB_BAD_INDEX, FB_BAD_OFFSETS, FB_CHANGED, at the run. */
fb_status fb_find_origins(const fb_windows *windows, fb_window_source *source, const fb_rows *rows,
                          const int64_t *series, const int64_t *first_step);

/* How many of `count` > 0 windows make one task. */
int64_t fb_windows_per_task(const fb_windows *windows, int64_t count, fb_threads threads);

/* Copies windows `indices`, from the end if negative, to one output for each source.
 * FB_BAD_INDEX. */
fb_status fb_take_windows(const fb_windows *windows, const int64_t *indices, int64_t count,
                          char *const *outputs, fb_threads threads, fb_simd simd);
