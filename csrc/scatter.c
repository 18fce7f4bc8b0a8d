#include "scatter.h"

#include <string.h>

/* The rows of one task. In a table that is in time order, rows close together go to the same cache
 * lines, so a thread needs a long run of them to itself. */
#define TASK_ROWS (1 << 20)
/* The rows whose places in the target stay in the cache while each column is written to them. */
#define TILE_ROWS 64

FB_INLINE int64_t number_at(fb_row_numbers rows, int64_t row) {
    return rows.is_wide ? ((const int64_t *)rows.data)[row] : ((const int32_t *)rows.data)[row];
}

fb_status fb_place_in_groups(fb_row_numbers rows, int64_t group_count, int64_t *offsets,
                             bool *is_reordered) {
    /* cursors[g] is first the size of group g, then its next free position, and at last its end. */
    int64_t *cursors = offsets + 1;
    memset(offsets, 0, (size_t)(group_count + 1) * sizeof *offsets);
    for (int64_t row = 0; row < rows.count; row++) {
        const int64_t group = number_at(rows, row);
        if (FB_UNLIKELY((uint64_t)group >= (uint64_t)group_count))
            return fb_fail(FB_BAD_INDEX, row);
        cursors[group]++;
    }
    for (int64_t group = 0, start = 0; group < group_count; group++) {
        const int64_t size = cursors[group];
        cursors[group] = start;
        start += size;
    }
    bool has_moved = false;
    for (int64_t row = 0; row < rows.count; row++) {
        const int64_t group = number_at(rows, row);
        if (FB_UNLIKELY((uint64_t)group >= (uint64_t)group_count))
            return fb_fail(FB_CHANGED, row);
        const int64_t position = cursors[group]++;
        has_moved |= position != row;
        if (rows.is_wide)
            ((int64_t *)rows.data)[row] = position;
        else
            ((int32_t *)rows.data)[row] = (int32_t)position;
    }
    *is_reordered = has_moved;
    return fb_ok();
}

/* Inlined for each common `item_bytes`, so that its memcpy becomes one move. */
FB_INLINE fb_status scatter_rows(const fb_scatter_job *job, int64_t start, int64_t stop,
                                 int64_t item_bytes) {
    const fb_row_numbers destinations = job->destinations;
    const int64_t row_bytes = job->column_count * item_bytes;
    char *places[TILE_ROWS];
    for (int64_t first = start; first < stop; first += TILE_ROWS) {
        const int64_t count = fb_min(TILE_ROWS, stop - first);
        for (int64_t i = 0; i < count; i++) {
            const int64_t to = destinations.data ? number_at(destinations, first + i) : first + i;
            if (FB_UNLIKELY((uint64_t)to >= (uint64_t)job->target_rows))
                return fb_fail(FB_BAD_INDEX, first + i);
            places[i] = job->target + to * row_bytes;
            __builtin_prefetch(places[i], 1);
        }
        for (int64_t column = 0; column < job->column_count; column++) {
            const char *items = job->columns[column] + first * item_bytes;
            for (int64_t i = 0; i < count; i++)
                memcpy(places[i] + column * item_bytes, items + i * item_bytes, (size_t)item_bytes);
        }
    }
    return fb_ok();
}

static fb_status scatter_task(void *context, int64_t task) {
    const fb_scatter_job *job = context;
    const int64_t start = task * TASK_ROWS;
    const int64_t stop = fb_min(start + TASK_ROWS, job->destinations.count);
    switch (job->item_bytes) {
    case 1:
        return scatter_rows(job, start, stop, 1);
    case 2:
        return scatter_rows(job, start, stop, 2);
    case 4:
        return scatter_rows(job, start, stop, 4);
    case 8:
        return scatter_rows(job, start, stop, 8);
    default:
        return scatter_rows(job, start, stop, job->item_bytes);
    }
}

fb_status fb_scatter(const fb_scatter_job *job, fb_threads threads) {
    const int64_t tasks = fb_ceil_div(job->destinations.count, TASK_ROWS);
    return fb_parallel_for(threads, tasks, scatter_task, (void *)job);
}
