#include "unpad.h"

#if FB_X86
#include <immintrin.h>
#endif

/* How far ahead the scan fetches. Measured on batches of 64 rows that come from main memory. */
#define MASKS_AHEAD 8

typedef struct {
    const fb_memory_block *padded, *mask;
    int64_t count, per_task, step_bytes;
    fb_kept kept;
    fb_match match;
    bool left;
    char *values;
} unpad_job;

static fb_status run(unpad_job *job, int64_t bytes, fb_task task, fb_threads threads) {
    if (job->count == 0)
        return fb_ok();
    job->per_task = fb_rows_per_task(job->count, fb_max(bytes, 1), threads);
    return fb_parallel_for(threads, fb_ceil_div(job->count, job->per_task), task, job);
}

/* Turns the lengths in offsets[1..count] into offsets. Their sum is at most an array's size. */
static void sum_lengths(int64_t *offsets, int64_t count) {
    offsets[0] = 0;
    for (int64_t i = 0; i < count; i++)
        offsets[i + 1] += offsets[i];
}

fb_status fb_keep_lengths(const int64_t *lengths, int64_t count, int64_t width, bool left,
                          fb_kept kept) {
    for (int64_t i = 0; i < count; i++) {
        int64_t length = lengths[i];
        if (length < 0 || length > width)
            return fb_fail(length < 0 ? FB_NEGATIVE_LENGTH : FB_TOO_LONG, i);
        kept.starts[i] = left ? width - length : 0;
        kept.offsets[i + 1] = length;
    }
    sum_lengths(kept.offsets, count);
    return fb_ok();
}

/* Bit i says whether byte i is true, for `count` bytes from 1 to 64. */
typedef uint64_t (*bit_reader)(const char *mask, int64_t count);

FB_INLINE uint64_t plain_bits(const char *mask, int64_t count) {
    const uint64_t low7 = UINT64_C(0x7f7f7f7f7f7f7f7f), gather = UINT64_C(0x0002040810204081);
    uint64_t bits = 0;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint64_t word;
        memcpy(&word, mask + i, 8);
        uint64_t high_bits = (((word & low7) + low7) | word) & ~low7;
        bits |= (high_bits * gather) >> 56 << i;
    }
    for (; i < count; i++)
        bits |= (uint64_t)(mask[i] != 0) << i;
    return bits;
}

FB_INLINE fb_status scan_masks(const unpad_job *job, int64_t task, bit_reader read) {
    const int64_t width = job->mask->steps, stop = fb_min((task + 1) * job->per_task, job->count);
    for (int64_t row = task * job->per_task; row < stop; row++) {
        const char *mask = job->mask->values + row * job->mask->row_stride;
        int64_t length = 0, runs = 0, start = 0;
        uint64_t before = 0;
        if (row + MASKS_AHEAD < stop)
            fb_prefetch_span((fb_span){mask + MASKS_AHEAD * job->mask->row_stride, width, 1, 0}, 1);
        for (int64_t i = 0; i < width; i += 64) {
            uint64_t bits = i + 64 <= width ? read(mask + i, 64) : read(mask + i, width - i);
            uint64_t heads = bits & ~(bits << 1 | before);
            before = bits >> 63;
            length += __builtin_popcountll(bits);
            if (heads) {
                runs += __builtin_popcountll(heads);
                start = i + __builtin_ctzll(heads);
            }
        }
        job->kept.starts[row] = runs > 1 ? FB_HOLES : start;
        job->kept.offsets[row + 1] = length;
    }
    return fb_ok();
}

/* Copies the `length` true steps of a row, or returns false if the mask no longer has as many. */
FB_INLINE bool copy_true_steps(char *to, fb_span row, const char *mask, int64_t length,
                               int64_t step_bytes, bit_reader read) {
    for (int64_t i = 0; i < row.length; i += 64) {
        uint64_t bits = i + 64 <= row.length ? read(mask + i, 64) : read(mask + i, row.length - i);
        if ((length -= __builtin_popcountll(bits)) < 0)
            return false;
        for (; bits; bits &= bits - 1, to += step_bytes)
            memcpy(to, row.data + (i + __builtin_ctzll(bits)) * row.stride, (size_t)step_bytes);
    }
    return length == 0;
}

/* The steps that row i keeps; if it has holes, as many from its start. */
FB_INLINE fb_span kept_steps(const unpad_job *job, int64_t i) {
    const fb_memory_block *padded = job->padded;
    int64_t start = fb_max(job->kept.starts[i], 0);
    return (fb_span){padded->values + i * padded->row_stride + start * padded->stride,
                     job->kept.offsets[i + 1] - job->kept.offsets[i], padded->stride, 0};
}

FB_INLINE fb_status copy_rows(const unpad_job *job, int64_t task, bit_reader read) {
    const int64_t step = job->step_bytes, stop = fb_min((task + 1) * job->per_task, job->count);
    for (int64_t i = task * job->per_task; i < stop; i++) {
        fb_span row = kept_steps(job, i);
        int64_t length = row.length;
        char *to = job->values + job->kept.offsets[i] * step;
        if (i + FB_PREFETCH_ROWS < stop)
            fb_prefetch_span(kept_steps(job, i + FB_PREFETCH_ROWS), step);
        if (job->kept.starts[i] != FB_HOLES) {
            fb_copy_steps(to, row.data, length, row.stride, step);
            continue;
        }
        row.length = job->padded->steps;
        const char *mask = job->mask->values + i * job->mask->row_stride;
        if (!(step == 4   ? copy_true_steps(to, row, mask, length, 4, read)
              : step == 8 ? copy_true_steps(to, row, mask, length, 8, read)
              : step == 2 ? copy_true_steps(to, row, mask, length, 2, read)
                          : copy_true_steps(to, row, mask, length, step, read)))
            return fb_fail(FB_CHANGED, i);
    }
    return fb_ok();
}

#define MASK_TASKS(target, path)                                                                   \
    target static fb_status path##_scan(void *job, int64_t task) {                                 \
        return scan_masks(job, task, path##_bits);                                                 \
    }                                                                                              \
    target static fb_status path##_copy(void *job, int64_t task) {                                 \
        return copy_rows(job, task, path##_bits);                                                  \
    }

MASK_TASKS(, plain)

#if FB_X86
FB_AVX2 FB_INLINE uint64_t avx2_bits(const char *mask, int64_t count) {
    if (count < 64)
        return plain_bits(mask, count);
    __m256i zero = _mm256_setzero_si256();
    __m256i low = _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)mask), zero);
    __m256i high = _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)(mask + 32)), zero);
    return ~((uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32);
}

FB_AVX512 FB_INLINE uint64_t avx512_bits(const char *mask, int64_t count) {
    __m512i bytes = _mm512_maskz_loadu_epi8(UINT64_MAX >> (64 - count), mask);
    return _mm512_test_epi8_mask(bytes, bytes);
}

MASK_TASKS(FB_AVX2, avx2)
MASK_TASKS(FB_AVX512, avx512)
static const fb_task scan_tasks[] = {plain_scan, avx2_scan, avx512_scan};
static const fb_task copy_tasks[] = {plain_copy, avx2_copy, avx512_copy};
#else
static const fb_task scan_tasks[] = {plain_scan}, copy_tasks[] = {plain_copy};
#endif

fb_status fb_keep_masked(const fb_memory_block *mask, int64_t count, fb_kept kept, fb_simd simd,
                         fb_threads threads) {
    unpad_job job = {.mask = mask, .count = count, .kept = kept};
    FB_TRY(run(&job, count * mask->steps, scan_tasks[simd], threads));
    sum_lengths(kept.offsets, count);
    return fb_ok();
}

fb_status fb_copy_kept(const fb_memory_block *padded, const fb_memory_block *mask, int64_t count,
                       int64_t step_bytes, fb_kept kept, char *values, fb_simd simd,
                       fb_threads threads) {
    unpad_job job = {.padded = padded, .mask = mask, .count = count, .kept = kept};
    job.step_bytes = step_bytes;
    job.values = values;
    int64_t bytes = kept.offsets[count] * step_bytes;
    return bytes ? run(&job, bytes, copy_tasks[simd], threads) : fb_ok();
}

FB_INLINE bool all_padding(const char *items, int64_t bytes, fb_match match) {
#define ALL_MATCH(type)                                                                            \
    {                                                                                              \
        type data = 0;                                                                             \
        for (int64_t i = 0; i < bytes; i += sizeof(type)) {                                        \
            type item;                                                                             \
            memcpy(&item, items + i, sizeof item);                                                 \
            data |= (type)((item & (type)match.bits) - (type)match.low) >                          \
                    (type)(match.high - match.low);                                                \
        }                                                                                          \
        return !data;                                                                              \
    }
    switch (match.size) {
    case 1:
        ALL_MATCH(uint8_t)
    case 2:
        ALL_MATCH(uint16_t)
    case 4:
        ALL_MATCH(uint32_t)
    default:
        ALL_MATCH(uint64_t)
    }
}

/* Contiguous padding is passed over about this many bytes at a time, then in ever shorter leaps. */
#define LEAP_BYTES 256
/* This much of the padded end of a later row is fetched ahead. */
#define EDGE_BYTES 1024

static fb_status strip_rows(void *context, int64_t task) {
    const unpad_job job = *(unpad_job *)context;
    const int64_t step = job.step_bytes, stride = job.padded->stride;
    const int64_t leap = stride == step && step ? fb_max(LEAP_BYTES / step, 1) : 1;
    int64_t stop = fb_min((task + 1) * job.per_task, job.count);
    for (int64_t i = task * job.per_task; i < stop; i++) {
        const char *row = job.padded->values + i * job.padded->row_stride;
        int64_t width = job.padded->steps, length = step ? width : 0;
        if (i + FB_PREFETCH_ROWS < stop && stride == step) {
            int64_t edge = fb_min(width * step, EDGE_BYTES);
            const char *next = row + FB_PREFETCH_ROWS * job.padded->row_stride;
            for (int64_t at = 0; at < edge; at += 64)
                __builtin_prefetch(next + (job.left ? at : width * step - 1 - at));
        }
        for (int64_t steps = leap; steps; steps = steps > 1 ? fb_ceil_div(steps, 8) : 0) {
            while (length >= steps &&
                   all_padding(row + (job.left ? width - length : length - steps) * stride,
                               steps * step, job.match))
                length -= steps;
        }
        job.kept.starts[i] = job.left ? width - length : 0;
        job.kept.offsets[i + 1] = length;
    }
    return fb_ok();
}

fb_status fb_keep_unfilled(const fb_memory_block *padded, int64_t count, int64_t step_bytes,
                           fb_match match, bool left, fb_kept kept, fb_threads threads) {
    unpad_job job = {.padded = padded, .count = count, .kept = kept, .match = match, .left = left};
    job.step_bytes = step_bytes;
    FB_TRY(run(&job, count * padded->steps * step_bytes, strip_rows, threads));
    sum_lengths(kept.offsets, count);
    return fb_ok();
}
