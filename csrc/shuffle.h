/* Uniform shuffles. The constants in shuffle.c decide what a seed gives, and cannot change. */
#pragma once

#include "partition.h"

/* Up to this many items are shuffled in place; more are first scattered into random buckets that
 * fit the second-level cache, which is uniform too (Rao 1961, Sandelius 1962). */
#define FB_SHUFFLE_IN_PLACE (1 << 17)

/* 0..count-1 in the order that `key` gives. */
fb_status fb_shuffled_range(int64_t count, uint64_t key, int64_t *order, fb_threads threads);

/* Shuffles each run of equal lengths in a sorted `order`: run r ends at ends[r] (r + 1 where
 * `ends` is NULL, and then neighbours may be equal), and its key is the subkey of lengths[r].
 * `spare` has room for the longest run, if that is above FB_SHUFFLE_IN_PLACE. */
fb_status fb_shuffle_ties(fb_items order, const int64_t *lengths, const int64_t *ends, int64_t runs,
                          uint64_t key, void *spare, fb_threads threads);
