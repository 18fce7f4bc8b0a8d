#include "windows.h"

#define TASK_BYTES (64 * 1024)
#define GROUP 256

fb_status fb_anchor_windows(const fb_windows *windows, fb_window_source *source,
                            const fb_rows *rows, const int64_t *series, const int64_t *first_step) {
    const fb_window_part part = source->part;
    const int64_t *first_window = windows->runs.starts;
    for (int64_t run = 0; run < windows->runs.count; run++) {
        fb_span span;
        fb_code code = fb_find_row(rows, series[run], &span);
        if (code != FB_OK)
            return fb_fail(code, run);
        int64_t first = first_step[run], count = first_window[run + 1] - first_window[run];
        __int128_t last = (__int128_t)(count - 1) * windows->stride + first + part.offset +
                          (__int128_t)(part.size - 1) * part.dilation;
        if (first < 0 || count < 1 || last >= span.length)
            return fb_fail(FB_CHANGED, run);
        source->origins[run] =
            (fb_window_origin){span.data + (first + part.offset) * span.stride, span.stride};
    }
    return fb_ok();
}

typedef struct {
    const fb_windows *windows;
    const int64_t *indices;
    int64_t count, per_task;
    char *const *outputs;
} take_job;

static fb_status take_some(void *context, int64_t task, int worker) {
    (void)worker;
    const take_job job = *(take_job *)context;
    const fb_windows w = *job.windows;
    int64_t total = w.runs.starts[w.runs.count];
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t i = task * job.per_task; i < stop; i++) {
        int64_t index = job.indices[i];
        index += index < 0 ? total : 0;
        if ((uint64_t)index >= (uint64_t)total)
            return fb_fail(FB_BAD_INDEX, i);
        int64_t run = fb_guided(&w.runs, index), step = (index - w.runs.starts[run]) * w.stride;
        for (int s = 0; s < w.source_count; s++) {
            fb_window_source source = w.sources[s];
            fb_window_origin origin = source.origins[run];
            fb_copy_steps(job.outputs[s] + i * source.part.size * source.step_bytes,
                          origin.data + step * origin.stride, source.part.size,
                          origin.stride * source.part.dilation, source.step_bytes);
        }
    }
    return fb_ok();
}

fb_status fb_take_windows(const fb_windows *windows, const int64_t *indices, int64_t count,
                          char *const *outputs, fb_threads threads, fb_simd simd) {
    (void)simd;
    take_job job = {windows, indices, count, GROUP, outputs};
    return fb_parallel_for(threads, fb_ceil_div(count, GROUP), take_some, &job);
}
