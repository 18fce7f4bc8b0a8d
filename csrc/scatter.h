/* Groups the rows of a table: a counting sort that finds where each row goes, and the copy there.
 */
#pragma once

#include "threads.h"

/* One number for each row: int32, or int64 if `is_wide`. */
typedef struct {
    void *data;
    int64_t count;
    bool is_wide;
} fb_row_numbers;

/* Replaces each row's group by its position in a stable sort by group. Group g then lies from
 * offsets[g] to offsets[g + 1]. `is_reordered` tells whether any row moved.
 * FB_BAD_INDEX, FB_CHANGED. */
fb_status fb_place_in_groups(fb_row_numbers rows, int64_t group_count, int64_t *offsets,
                             bool *is_reordered);

/* Columns of one item size, and the matrix in which they will stand side by side. */
typedef struct {
    const char **columns;
    int64_t column_count, item_bytes;
    fb_row_numbers destinations; /* with NULL `data`, each row keeps its number */
    char *target;
    int64_t target_rows;
} fb_scatter_job;

/* target[destinations[row], column] = columns[column][row]. FB_BAD_INDEX. */
fb_status fb_scatter(const fb_scatter_job *job, fb_threads threads);
