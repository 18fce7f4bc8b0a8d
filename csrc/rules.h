/* Batches under rules on which rows meet. All arrays must be the caller's own. */
#pragma once

#include "status.h"

/* Groups of rows, each of which goes whole into one batch. */
typedef struct {
    int64_t count;
    const int64_t *sizes;   /* the rows of each, at least 1 */
    const int64_t *lengths; /* [group][column]: the sum in a pack, else the longest; not negative */
    int64_t columns;
    const int64_t *keys; /* [row][keys_per_row], group after group, each below `key_count` */
    int64_t keys_per_row, key_count;
} fb_row_groups;

typedef struct {
    int64_t max_rows;
    const int64_t *max_tokens; /* for each column */
    int64_t multiple_of;       /* rounds down the rows that a padded batch has room for */
    bool packed;               /* whether lengths add up, rather than being padded to the longest */
    int64_t step;              /* so many batches in a row count as one for the keys */
    int64_t patience;          /* a batch is closed once it has had no room for so many groups */
} fb_batch_room;

/* Numbers the distinct values from 0, in order of first appearance. FB_NO_MEMORY. */
fb_status fb_number_keys(const int64_t *values, int64_t count, int64_t *numbers, int64_t *distinct);

/* First fit: each group goes to the first open batch that has room, and that comes after every step
 * which has one of its keys. An empty batch has room for any group. The number of `batches` is a
 * multiple of `room.step`, and no step is empty. FB_NO_MEMORY. */
fb_status fb_fit_groups(fb_row_groups groups, fb_batch_room room, int64_t *batch_of,
                        int64_t *batches);
