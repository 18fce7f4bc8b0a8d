#include "flatten.h"

fb_status fb_fullest_pack(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t multiple, int64_t *fullest, int64_t *tokens) {
    int64_t row = 0;
    *fullest = *tokens = 0;
    for (int64_t pack = 0; pack < pack_count; pack++) {
        int64_t stop = packs[pack + 1], used = 0;
        if (stop < row || stop > count)
            return fb_fail(FB_CHANGED, pack);
        for (; row < stop; row++)
            if (__builtin_add_overflow(used, lengths[row], &used) ||
                __builtin_add_overflow(used, fb_row_fill(lengths[row], multiple), &used))
                return fb_fail(FB_OVERFLOW, row);
        if (used > *tokens) {
            *tokens = used;
            *fullest = pack;
        }
    }
    return row == count ? fb_ok() : fb_fail(FB_CHANGED, 0);
}

FB_INLINE void add_segment(fb_segments *segments, int64_t id, int64_t length) {
    int64_t at = segments->count++;
    segments->ids[at] = (int32_t)id;
    segments->bounds[at + 1] = (int32_t)(segments->bounds[at] + length);
    segments->longest = fb_max(segments->longest, length);
}

fb_status fb_lay_segments(const int64_t *lengths, int64_t count, const int64_t *packs,
                          int64_t pack_count, int64_t width, int64_t multiple, int64_t *starts,
                          fb_segments *segments) {
    fb_segments laid = {0, 0, segments->bounds, segments->ids};
    int64_t row = 0;
    laid.bounds[0] = 0;
    for (int64_t pack = 0; pack < pack_count; pack++) {
        int64_t stop = packs[pack + 1], used = 0;
        if (stop > count)
            return fb_fail(FB_CHANGED, pack);
        for (int64_t id = 1; row < stop; row++, id++) {
            const int64_t fill = fb_row_fill(lengths[row], multiple);
            if (lengths[row] > width - used - fill)
                return fb_fail(FB_CHANGED, pack);
            starts[row] = pack * width + used;
            used += lengths[row] + fill;
            add_segment(&laid, id, lengths[row]);
            if (fill)
                add_segment(&laid, 0, fill);
        }
        if (used < width)
            add_segment(&laid, 0, width - used);
    }
    starts[count] = pack_count * width;
    *segments = laid;
    return row == count ? fb_ok() : fb_fail(FB_CHANGED, 0);
}

void fb_split_segments(const fb_segments *segments, const int64_t *positions, fb_segments *finer) {
    int64_t id = 0;
    finer->count = finer->longest = finer->bounds[0] = 0;
    for (int64_t i = 0; i < segments->count; i++) {
        int64_t start = segments->bounds[i], stop = segments->bounds[i + 1];
        if (segments->ids[i] == 0) {
            add_segment(finer, 0, stop - start);
            continue;
        }
        id = segments->ids[i] == 1 ? 0 : id;
        for (int64_t step = start + 1; step < stop; step++) {
            if ((uint64_t)positions[step] != (uint64_t)positions[step - 1] + 1) {
                add_segment(finer, ++id, step - start);
                start = step;
            }
        }
        add_segment(finer, ++id, stop - start);
    }
}

typedef struct {
    const fb_segments *segments;
    int64_t *positions;
    int32_t *ids;
    int64_t per_task;
} numbering_job;

FB_INLINE fb_status number_some(const numbering_job *job, int64_t task) {
    const fb_segments segments = *job->segments;
    const int64_t stop = fb_min((task + 1) * job->per_task, segments.count);
    const int64_t task_end = segments.bounds[stop];
    for (int64_t i = task * job->per_task; i < stop; i++) {
        const int64_t at = segments.bounds[i];
        fb_number_steps(job->positions + at, job->ids + at, segments.bounds[i + 1] - at,
                        task_end - at, segments.ids[i]);
    }
    return fb_ok();
}

static fb_status plain_numbering(void *job, int64_t task) {
    return number_some(job, task);
}

FB_AVX2 static fb_status avx2_numbering(void *job, int64_t task) {
    return number_some(job, task);
}

fb_status fb_number_segments(const fb_segments *segments, int64_t *positions, int32_t *ids,
                             fb_simd simd, fb_threads threads) {
    int64_t count = segments->count, bytes = (int64_t)segments->bounds[count] * 12;
    if (bytes == 0)
        return fb_ok();
    numbering_job job = {segments, positions, ids, fb_rows_per_task(count, bytes, threads)};
    return fb_parallel_for(threads, fb_ceil_div(count, job.per_task),
                           simd >= FB_SIMD_AVX2 ? avx2_numbering : plain_numbering, &job);
}
