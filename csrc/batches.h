/* Cutting ordered rows into batches, and measuring batches. */
#pragma once

#include "partition.h"

/* Rows in order, as runs of rows with the same lengths. */
typedef struct {
    const int64_t *lengths; /* [run][column], none negative */
    const int64_t *ends;    /* NULL where each run is one row */
    int64_t count;
    int columns;
} fb_length_runs;

typedef struct {
    int64_t max_rows, multiple_of;
    const int64_t *max_tokens; /* for each column; NULL for no limit */
} fb_limits;

/* Cuts greedily, and returns the number of batches. A row that fits no batch gets its own. Unless
 * they are NULL, writes their `offsets` and `costs`, the padded sizes, which saturate. */
int64_t fb_cut_batches(fb_length_runs runs, fb_limits limits, int64_t *offsets, int64_t *costs);

/* Lays batches `chosen` of (order, offsets) end to end. All three must be the caller's own. */
void fb_gather_batches(fb_items order, const int64_t *offsets, const int64_t *chosen, int64_t count,
                       int64_t *indices, int64_t *new_offsets, fb_threads threads);

/* Copies `count` batches, which lie end to end in `indices`, each to its start in `out`. Unless the
 * width of `numbers` is 0, an index is a position among those `rows` numbers, and is replaced by
 * the one there. `sizes` and `starts` must be the caller's own. FB_BAD_INDEX at a position. */
fb_status fb_scatter_batches(const int64_t *indices, const int64_t *sizes, const int64_t *starts,
                             int64_t count, fb_items numbers, int64_t rows, int64_t *out);

/* keys[i] = lengths[i] * scale, off by a random share of up to `jitter` either way. */
void fb_jitter(fb_ints lengths, int64_t scale, double jitter, uint64_t key, int64_t *keys);

/* The sum and the greatest of the lengths in each batch. FB_BAD_OFFSETS at a batch; FB_BAD_INDEX
 * at a position in `indices`; FB_NEGATIVE_LENGTH and FB_OVERFLOW at a row. */
fb_status fb_measure_batches(fb_ints lengths, const int64_t *indices, int64_t index_count,
                             const int64_t *offsets, int64_t count, int64_t *tokens,
                             int64_t *longest, fb_threads threads);
