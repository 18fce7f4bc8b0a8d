/* Packing rows that have several lengths, each under a budget of its own. */
#pragma once

#include "status.h"

/* This bounds the depth of the search tree, and so of its recursion. */
#define FB_MOST_BUDGETS 64

/* Row i has the lengths[i * columns:(i + 1) * columns], each at least 0. A pack holds `max_rows`
 * rows at most, whose lengths sum to no more than the `budgets`. All limits are at least 1. */
typedef struct {
    const int64_t *lengths, *budgets;
    int64_t count, columns, max_rows;
} fb_budgeted_rows;

/* Cuts the rows into packs, each ending where the next row does not fit; a row over a budget is
 * alone. `offsets` has room for count + 1 entries. Returns the number of packs. */
int64_t fb_fill_in_order(fb_budgeted_rows rows, int64_t *offsets);

/* Fills one pack after another, always with the largest row that still fits, the first of equals.
 * A row's size is the sum of its shares of the budgets, which makes this first fit decreasing. With
 * `by_room` each share is weighted by the room left in that budget (the dot-product heuristic).
 *
 * `kinds` are distinct rows, none over a budget, and there are left[i] >= 1 rows of kind i, which
 * it counts down. Pack p gets rows of the kinds chosen[offsets[p]:offsets[p + 1]]. `chosen` has
 * room for all rows, and `offsets` for one more. FB_NO_MEMORY. */
fb_status fb_fill_largest_first(fb_budgeted_rows kinds, bool by_room, int64_t *left,
                                int64_t *chosen, int64_t *offsets, int64_t *packs);
