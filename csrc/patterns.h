/* Packing on the length histogram. A pattern lists the lengths in a pack and says how many packs
 * are like it, so the work depends on the number of distinct lengths until rows are assigned. */
#pragma once

#include "partition.h"

/* A bin is the rows of one length: counts[bin] >= 0 rows have lengths[bin]; the lengths ascend
 * strictly from 0 or more. */
typedef struct {
    const int64_t *lengths, *counts;
    int64_t bins;
} fb_histogram;

/* What one pack may hold. Both are at least 1. */
typedef struct {
    int64_t tokens, rows;
} fb_capacity;

/* repeats[p] packs each hold one row from every bin in bins[offsets[p]:offsets[p + 1]]. */
typedef struct {
    int64_t *offsets, *bins, *repeats;
    int64_t count, pattern_limit, entry_limit;
} fb_patterns;

/* Nothing useful bounds how many patterns a kernel makes, so it grows its output, which starts
 * zeroed, and the caller frees that, after a failure too. This makes room for `count` more patterns
 * with `entries` more bins in all. */
fb_status fb_reserve_patterns(fb_patterns *patterns, int64_t count, int64_t entries);
fb_status fb_append_pattern(fb_patterns *patterns, const int64_t *bins, int64_t rows,
                            int64_t repeats);
void fb_free_patterns(fb_patterns *patterns);

/* Best-fit decreasing: adds the histogram's rows to the packs of `start`, then to new ones. A row
 * longer than the capacity gets a pack to itself. */
fb_status fb_best_fit(fb_histogram histogram, fb_capacity capacity, fb_patterns start,
                      fb_patterns *out);

/* A number of packs that no packing can go below. A row longer than the capacity counts as one. */
int64_t fb_least_packs(fb_histogram histogram, fb_capacity capacity);

/* A plan's arrays. A pack's cost is its tokens, and its width is the capacity if that is more. */
typedef struct {
    int64_t *indices, *offsets, *widths, *costs;
    int64_t rows, packs;
} fb_packs;

/* Assigns `order`, the row numbers sorted by length, to packs of `tokens` tokens, which are
 * shuffled if there is a `key`. FB_CHANGED unless the patterns hold just the histogram's rows. */
fb_status fb_expand_patterns(fb_histogram histogram, fb_patterns patterns, int64_t tokens,
                             fb_items order, const uint64_t *key, fb_packs out, fb_threads threads);
