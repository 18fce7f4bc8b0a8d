#include "rows.h"

#define TASK_BYTES (128 * 1024)
#define PREFETCH_ROWS 4

fb_status fb_row_lengths(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *lengths) {
    const fb_rows table = *rows;
    for (int64_t i = 0; i < count; i++) {
        fb_span span;
        fb_code code = fb_find_row(&table, indices ? indices[i] : i, &span);
        if (code != FB_OK)
            return fb_fail(code, i);
        lengths[i] = span.length;
    }
    return fb_ok();
}

fb_status fb_row_offsets(const fb_rows *rows, const int64_t *indices, int64_t count,
                         int64_t *offsets) {
    FB_TRY(fb_row_lengths(rows, indices, count, offsets + 1));
    offsets[0] = 0;
    for (int64_t i = 0; i < count; i++)
        if (__builtin_add_overflow(offsets[i], offsets[i + 1], &offsets[i + 1]))
            return fb_fail(FB_OVERFLOW, i);
    return fb_ok();
}

typedef struct {
    const fb_rows *rows;
    const int64_t *indices, *offsets;
    int64_t count, per_task;
    char *values;
} take_job;

static fb_status take_some(void *context, int64_t task, int worker) {
    (void)worker;
    const take_job job = *(take_job *)context;
    const fb_rows rows = *job.rows;
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t i = task * job.per_task; i < stop; i++) {
        fb_span span;
        if (job.indices && i + PREFETCH_ROWS < stop &&
            fb_find_row(&rows, job.indices[i + PREFETCH_ROWS], &span) == FB_OK)
            __builtin_prefetch(span.data);
        fb_code code = fb_find_row(&rows, job.indices ? job.indices[i] : i, &span);
        if (code != FB_OK || span.length != job.offsets[i + 1] - job.offsets[i])
            return fb_fail(FB_CHANGED, i);
        fb_copy_steps(job.values + job.offsets[i] * rows.step_bytes, span.data, span.length,
                      span.stride, rows.step_bytes);
    }
    return fb_ok();
}

fb_status fb_take_rows(const fb_rows *rows, const int64_t *indices, int64_t count,
                       const int64_t *offsets, char *values, fb_threads threads) {
    int64_t bytes = offsets[count] * rows->step_bytes;
    if (bytes == 0)
        return fb_ok();
    int64_t per_task = fb_ceil_div(count, fb_ceil_div(bytes, TASK_BYTES));
    take_job job = {rows, indices, offsets, count, per_task, values};
    return fb_parallel_for(threads, fb_ceil_div(count, per_task), take_some, &job);
}
