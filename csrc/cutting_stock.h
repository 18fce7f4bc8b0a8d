/* The steps of optimal packing that come before and after the linear program. */
#pragma once

#include "patterns.h"

/* Opens a pack with the longest row left, searches for the rows that leave it the least room, and
 * repeats that pattern while its rows last. Stops after `steps` steps of search. Rows of length 0
 * and rows longer than the capacity stay in left[bin], with those it did not reach. */
fb_status fb_fill_exactly(fb_histogram histogram, fb_capacity capacity, int64_t steps,
                          int64_t *left, fb_patterns *out);

/* For packs that run out of rows before tokens: opens one with the longest row left, and adds as
 * many rows as it can hold, each as long as that allows. Stops as fb_fill_exactly does. */
fb_status fb_fill_rows(fb_histogram histogram, fb_capacity capacity, int64_t steps, int64_t *left,
                       fb_patterns *out);

/* Gives each entry of each pack of `slots` the longest row left that is no longer than the entry's
 * own bin, but not of length 0. An entry that finds none stays empty. */
fb_status fb_fill_slots(fb_histogram histogram, fb_patterns slots, int64_t *left, fb_patterns *out);

#define FB_MAX_PRICE (INT64_C(1) << 32)
#define FB_MAX_PRICED_TOKENS (INT64_C(1) << 20)

/* The knapsack of column generation, with prices in place of the counts and unlimited rows of each
 * length. `most` is exactly the most that a pack can be worth. For each bin, `out` gets the best
 * pattern with a row of it if that is worth more than `threshold` >= 0, with its worth in place of
 * its repeats. FB_OVERFLOW past the limits above, or for a length that is 0 or does not fit. */
fb_status fb_price_patterns(fb_histogram priced, fb_capacity capacity, int64_t threshold,
                            int64_t *most, fb_patterns *out);
