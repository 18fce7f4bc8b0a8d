#include "windows.h"

/* Windows whose addresses are worked out before any of them is copied. */
#define GROUP 256
#define TASK_BYTES (1024 * 1024)
/* A window this large also has its page looked up early, a few windows before its prefetches. */
#define WIDE_BYTES 1024
#define WIDE_AHEAD 3
/* Past this, data prefetched a whole piece ahead would crowd the first-level cache. */
#define LONG_PIECE 8192

fb_status fb_find_origins(const fb_windows *windows, fb_window_source *source, const fb_rows *rows,
                          const int64_t *series, const int64_t *first_step) {
    const fb_window_part part = source->part;
    const int64_t *first_window = windows->runs.starts;
    for (int64_t run = 0; run < windows->runs.count; run++) {
        fb_span span;
        fb_code code = fb_find_row(rows, series[run], &span);
        if (code != FB_OK)
            return fb_fail(code, run);
        if (part.is_per_series) {
            if (span.length < 1)
                return fb_fail(FB_CHANGED, run);
            source->origins[run] = (fb_window_origin){span.data, 0};
            continue;
        }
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

/* Copies `width` <= bytes <= 2 * `width` as two moves that may overlap. */
FB_INLINE void copy_ends(char *to, const char *from, int64_t bytes, int64_t width) {
    memcpy(to, from, (size_t)width);
    memcpy(to + bytes - width, from + bytes - width, (size_t)width);
}

FB_INLINE void copy_line(char *to, const char *from) {
    typedef char half_line __attribute__((vector_size(FB_LINE / 2), aligned(1), may_alias));
    ((half_line *)to)[0] = ((const half_line *)from)[0];
    ((half_line *)to)[1] = ((const half_line *)from)[1];
}

/* Copies a piece. For each cache line that it copies, it prefetches one of the piece at `ahead`. */
FB_INLINE void copy_piece(char *to, const char *from, const char *ahead, int64_t bytes) {
    __builtin_prefetch(ahead);
    if (bytes > LONG_PIECE) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    if (bytes >= FB_LINE) {
        for (int64_t at = 0; at + FB_LINE < bytes; at += FB_LINE) {
            __builtin_prefetch(ahead + at + FB_LINE);
            copy_line(to + at, from + at);
        }
        copy_line(to + bytes - FB_LINE, from + bytes - FB_LINE);
    } else if (bytes > 32)
        copy_ends(to, from, bytes, 32);
    else if (bytes > 16)
        copy_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        copy_ends(to, from, bytes, 4);
    else if (bytes >= 2)
        copy_ends(to, from, bytes, 2);
    else
        *to = *from;
    __builtin_prefetch(ahead + bytes - 1);
}

FB_INLINE void copy_items(char *to, fb_window_origin from, fb_window_origin ahead, int64_t count,
                          int64_t width) {
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(ahead.data + i * ahead.stride);
        memcpy(to + i * width, from.data + i * from.stride, (size_t)width);
    }
}

/* `from` and `ahead` give the first step of a window, and the distance between its steps. */
FB_INLINE void copy_window(char *to, fb_window_origin from, fb_window_origin ahead, int64_t size,
                           int64_t step_bytes) {
    if (size == 1 || from.stride == step_bytes)
        copy_piece(to, from.data, ahead.data, size * step_bytes);
    else if (step_bytes == 4)
        copy_items(to, from, ahead, size, 4);
    else if (step_bytes == 8)
        copy_items(to, from, ahead, size, 8);
    else
        for (int64_t i = 0; i < size; i++)
            copy_piece(to + i * step_bytes, from.data + i * from.stride,
                       ahead.data + i * ahead.stride, step_bytes);
}

FB_INLINE void copy_group(char *to, const fb_window_source source, const int64_t *runs,
                          const int64_t *steps, int64_t count) {
    int64_t bytes = source.part.size * source.step_bytes;
    if (bytes == 0)
        return;
    fb_window_origin firsts[GROUP];
    for (int64_t i = 0; i < count; i++) {
        fb_window_origin run = source.origins[runs[i]];
        firsts[i] =
            (fb_window_origin){run.data + steps[i] * run.stride, run.stride * source.part.dilation};
    }
    int64_t distance = fb_min(fb_ceil_div(FB_AHEAD_BYTES, bytes), FB_AHEAD_WINDOWS);
    for (int64_t i = 0; i < count; i++) {
        if (bytes >= WIDE_BYTES) {
            const char *far = firsts[fb_min(i + distance + WIDE_AHEAD, count - 1)].data;
            __builtin_prefetch(far, 0, 2);
            __builtin_prefetch(far + FB_LINE, 0, 2);
            __builtin_prefetch(far + bytes - 1, 0, 2);
        }
        copy_window(to + i * bytes, firsts[i], firsts[fb_min(i + distance, count - 1)],
                    source.part.size, source.step_bytes);
    }
}

typedef struct {
    const fb_windows *windows;
    const int64_t *indices;
    int64_t count, per_task;
    char *const *outputs;
} take_job;

FB_INLINE fb_status take_task(const take_job job, int64_t task) {
    const fb_windows *windows = job.windows;
    const fb_guide guide = windows->runs;
    int64_t total = guide.starts[guide.count], stride = windows->stride;
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t first = task * job.per_task; first < stop; first += GROUP) {
        int64_t count = fb_min(GROUP, stop - first), runs[GROUP], steps[GROUP];
        for (int64_t i = 0; i < count; i++) {
            int64_t index = job.indices[first + i];
            index += index < 0 ? total : 0;
            if (FB_UNLIKELY((uint64_t)index >= (uint64_t)total))
                return fb_fail(FB_BAD_INDEX, first + i);
            runs[i] = fb_find_interval(&guide, index);
            steps[i] = (index - guide.starts[runs[i]]) * stride;
        }
        for (int64_t s = 0; s < windows->source_count; s++) {
            const fb_window_source source = windows->sources[s];
            char *to = job.outputs[s] + first * source.part.size * source.step_bytes;
            copy_group(to, source, runs, steps, count);
        }
    }
    return fb_ok();
}

static fb_status take_plain(void *context, int64_t task) {
    return take_task(*(take_job *)context, task);
}

FB_AVX2 static fb_status take_avx2(void *context, int64_t task) {
    return take_task(*(take_job *)context, task);
}

int64_t fb_windows_per_task(const fb_windows *windows, int64_t count, fb_threads threads) {
    int64_t bytes = 0;
    for (int64_t s = 0; s < windows->source_count; s++)
        bytes += count * windows->sources[s].part.size * windows->sources[s].step_bytes;
    /* Few tasks, since each starts with nothing prefetched. */
    int64_t tasks = fb_max(threads.count, bytes / TASK_BYTES);
    return fb_ceil_div(count, tasks);
}

fb_status fb_take_windows(const fb_windows *windows, const int64_t *indices, int64_t count,
                          char *const *outputs, fb_threads threads, fb_simd simd) {
    if (count == 0)
        return fb_ok();
    take_job job = {windows, indices, count, fb_windows_per_task(windows, count, threads), outputs};
    fb_task take = simd >= FB_SIMD_AVX2 ? take_avx2 : take_plain;
    return fb_parallel_for(threads, fb_ceil_div(count, job.per_task), take, &job);
}
