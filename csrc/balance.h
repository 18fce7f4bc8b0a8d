/* Rows assigned to parts of similar cost. The rows come in order of falling cost. */
#pragma once

#include "status.h"

typedef struct {
    int64_t count;
    const double *costs;          /* finite, and not negative */
    const int64_t *lengths;       /* not negative */
    int64_t max_tokens, max_rows; /* of one part */
} fb_costed_rows;

/* Gives each row to the cheapest of `*parts` > 0 parts that has room for it: of equals, the one
 * with fewest rows, then the first. An empty part has room for any row. Where none has, `more`
 * parts are added, or with none to add the fault is FB_TOO_LONG. Also FB_NO_MEMORY. */
fb_status fb_assign_to_cheapest(fb_costed_rows rows, int64_t *parts, int64_t more,
                                int64_t *part_of);

/* Lowers the cost of the costliest part, again and again, by moving one of its rows to another part
 * or swapping it for a cheaper one. The work is linear in the rows. FB_NO_MEMORY. */
fb_status fb_even_out(fb_costed_rows rows, int64_t parts, int64_t *part_of);

/* The indices and offsets[0..parts] of a plan that has a batch for each part, in the rows' order.
 */
void fb_list_parts(const int64_t *rows, const int64_t *part_of, int64_t count, int64_t parts,
                   int64_t *indices, int64_t *offsets);
