#include "place.h"

#if FB_X86
#include <immintrin.h>
#endif

/* Rows of more bytes than this, on average, are long: memcpy is then as quick as the vector path,
 * which prefetches only the next row (measured on Zen 5). */
#define LONG_ROW_BYTES 4096
/* Lines of a mask up to this size are copied from a template, which stays in the L1 cache. */
#define SHORT_MASK_BYTES 8192

typedef struct {
    const fb_batch *batch;
    const fb_slots *slots;
    int64_t per_task;
    int64_t step_bytes; /* in the slots */
    fb_simd simd;
} placing_job;

/* Consecutive rows of a batch, and where their slots start. */
typedef struct {
    int64_t count;
    bool is_plain; /* whether all are contiguous, and of the rows' own type */
    bool is_long;
    fb_span spans[FB_GROUP_ROWS];
    int64_t starts[FB_GROUP_ROWS + 1];
} row_group;

FB_INLINE int64_t start_of_slot(const fb_slots *slots, int64_t i) {
    return slots->starts ? slots->starts[i] : i * slots->width;
}

/* Fills in a group whose `count` is set, from the batch's row `first` on. */
static fb_status find_group(const placing_job *job, int64_t first, row_group *group) {
    const fb_slots slots = *job->slots;
    const fb_batch *batch = job->batch;
    const int64_t step_bytes = batch->rows->step_bytes, count = group->count;
    const fb_span *found = batch->spans ? batch->spans + first : group->spans;
    if (!batch->spans && fb_find_rows(batch, first, first + count, group->spans).code != FB_OK)
        return fb_fail(FB_CHANGED, first);
    int64_t steps = 0, start = group->starts[0] = start_of_slot(&slots, first);
    bool is_plain = true;
    for (int64_t i = 0; i < count; i++) {
        const int64_t stop = group->starts[i + 1] = start_of_slot(&slots, first + i + 1);
        fb_span span = found[i];
        span.length = fb_min(span.length, slots.limit);
        if (span.length > stop - start)
            return fb_fail(FB_CHANGED, first + i);
        is_plain &= !span.unusual & (span.stride == step_bytes);
        group->spans[i] = span;
        steps += span.length;
        start = stop;
    }
    group->is_long = steps * step_bytes > count * LONG_ROW_BYTES;
    group->is_plain = is_plain;
    /* From here on, rows are fetched while those before them are copied. */
    for (int64_t i = 0; i < fb_min(count, FB_PREFETCH_ROWS); i++)
        fb_prefetch_span(group->spans[i], step_bytes);
    return fb_ok();
}

/* A span with a stride of 0, as `np.broadcast_to` makes it. Each copy doubles what is written. */
static bool repeat_step(const placing_job *job, char *to, fb_span span) {
    const int64_t bytes = span.length * job->step_bytes;
    span.length = 1;
    const bool fits = fb_write_span(to, span, job->batch->rows, job->slots->cast);
    for (int64_t done = job->step_bytes; done < bytes; done *= 2)
        memcpy(to + done, to, (size_t)fb_min(done, bytes - done));
    return fits;
}

/* Any rows, each by a call that copies it and one that fills. False if a value does not fit. */
static bool copy_any_rows(const placing_job *job, const row_group *group) {
    const fb_slots slots = *job->slots;
    const int64_t step = job->step_bytes;
    bool fits = true;
    for (int64_t i = 0; i < group->count; i++) {
        const fb_span span = group->spans[i];
        if (i + FB_PREFETCH_ROWS < group->count)
            fb_prefetch_span(group->spans[i + FB_PREFETCH_ROWS], job->batch->rows->step_bytes);
        char *slot = slots.values + group->starts[i] * step;
        const int64_t spare = (group->starts[i + 1] - group->starts[i] - span.length) * step;
        char *to = slots.left ? slot + spare : slot;
        if (FB_UNLIKELY(span.stride == 0 && span.length > 1))
            fits &= repeat_step(job, to, span);
        else
            fits &= fb_write_span(to, span, job->batch->rows, slots.cast);
        if (spare && !slots.keeps_left)
            fb_fill_bytes(slots.left ? slot : slot + span.length * step, spare, slots.fill);
    }
    return fits;
}

#if FB_X86
/* The vector path has no call for each row, and ends a row with one masked load, which reads
 * nothing past it. A vector has 8 lanes of integers that are widened from `size` bytes to 8, or
 * where `size` is AS_BYTES, 64 lanes of bytes that are only copied. */
#define AS_BYTES 0

FB_AVX512 FB_INLINE __m512i load_lanes(const char *from, uint64_t lanes, __m512i fill, int size,
                                       bool is_signed) {
    const __mmask8 some = (__mmask8)lanes;
    if (size == AS_BYTES)
        return _mm512_mask_loadu_epi8(fill, lanes, from);
    if (size == 1) {
        const __m128i items = _mm_maskz_loadu_epi8(some, from);
        return is_signed ? _mm512_mask_cvtepi8_epi64(fill, some, items)
                         : _mm512_mask_cvtepu8_epi64(fill, some, items);
    }
    if (size == 2) {
        const __m128i items = _mm_maskz_loadu_epi16(some, from);
        return is_signed ? _mm512_mask_cvtepi16_epi64(fill, some, items)
                         : _mm512_mask_cvtepu16_epi64(fill, some, items);
    }
    if (size == 4) {
        const __m256i items = _mm256_maskz_loadu_epi32(some, from);
        return is_signed ? _mm512_mask_cvtepi32_epi64(fill, some, items)
                         : _mm512_mask_cvtepu32_epi64(fill, some, items);
    }
    return _mm512_mask_loadu_epi64(fill, some, from);
}

/* Stores the first `count` lanes, or all if there are no more. */
FB_AVX512 FB_INLINE void store_lanes(char *to, int64_t count, __m512i values, int size) {
    const uint64_t lanes = _bzhi_u64(UINT64_MAX, (unsigned)fb_min(count, 64));
    if (size == AS_BYTES)
        _mm512_mask_storeu_epi8(to, lanes, values);
    else
        _mm512_mask_storeu_epi64(to, (__mmask8)lanes, values);
}

/* Returns whether any widened value has its top bit set. While it writes a slot, it fetches as much
 * of a later row. */
FB_AVX512 FB_INLINE bool copy_by_vectors(const placing_job *job, const row_group *group, int size,
                                         bool is_signed) {
    const fb_slots slots = *job->slots;
    const int64_t lanes = size == AS_BYTES ? 64 : 8, to_size = 64 / lanes;
    const int64_t from_size = size == AS_BYTES ? 1 : size, step = job->step_bytes / to_size;
    const int64_t count = group->count, ahead = group->is_long ? 1 : FB_PREFETCH_ROWS;
    const __m512i fill = _mm512_loadu_si512(slots.fill->pattern);
    __m512i seen = _mm512_setzero_si512();
    for (int64_t i = 0; i < count; i++) {
        const fb_span later = group->spans[fb_min(i + ahead, count - 1)];
        const int64_t later_length = later.length * step, length = group->spans[i].length * step;
        const int64_t room = (group->starts[i + 1] - group->starts[i]) * step;
        const int64_t start = slots.left ? room - length : 0, stop = start + length;
        const char *from = group->spans[i].data;
        char *to = slots.values + group->starts[i] * step * to_size;
        int64_t at;
        for (at = 0; at < start && !slots.keeps_left; at += lanes) {
            __builtin_prefetch(later.data + fb_min(at, later_length) * from_size);
            store_lanes(to + at * to_size, start - at, fill, size);
        }
        for (at = start; at + lanes <= stop; at += lanes, from += lanes * from_size) {
            __builtin_prefetch(later.data + fb_min(at, later_length) * from_size);
            const __m512i values = load_lanes(from, UINT64_MAX, fill, size, is_signed);
            _mm512_storeu_si512(to + at * to_size, values);
            seen |= values;
        }
        const uint64_t rest = _bzhi_u64(UINT64_MAX, (unsigned)(stop - at));
        const __m512i last = load_lanes(from, rest, fill, size, is_signed);
        store_lanes(to + at * to_size, room - at, last, size);
        seen = _mm512_mask_or_epi64(seen, (__mmask8)rest, seen, last);
        for (at += lanes; at < room; at += lanes) {
            __builtin_prefetch(later.data + fb_min(at, later_length) * from_size);
            store_lanes(to + at * to_size, room - at, fill, size);
        }
    }
    return _mm512_movepi64_mask(seen) != 0;
}

FB_AVX512 FB_INLINE bool widen_by_vectors(const placing_job *job, const row_group *group,
                                          bool is_signed) {
    switch (job->batch->rows->type.size) {
    case 1:
        return copy_by_vectors(job, group, 1, is_signed);
    case 2:
        return copy_by_vectors(job, group, 2, is_signed);
    case 4:
        return copy_by_vectors(job, group, 4, is_signed);
    default:
        return copy_by_vectors(job, group, 8, is_signed);
    }
}

/* A cast to 8 bytes loses a value only if the signs differ, and then the top bit shows it. */
FB_AVX512 static bool avx512_copy_rows(const placing_job *job, const row_group *group) {
    const fb_cast *cast = job->slots->cast;
    if (!cast) {
        copy_by_vectors(job, group, AS_BYTES, false);
        return true;
    }
    const bool is_signed = job->batch->rows->type.kind == 'i';
    const bool has_top_bit =
        is_signed ? widen_by_vectors(job, group, true) : widen_by_vectors(job, group, false);
    return !has_top_bit || is_signed == (cast->to.kind == 'i');
}
#endif

/* False if a value does not fit. */
static bool copy_rows(const placing_job *job, const row_group *group) {
#if FB_X86
    const fb_cast *cast = job->slots->cast;
    const bool has_loop = cast ? cast->to.size == 8 && cast->to.kind != 'f' : !group->is_long;
    if (job->simd >= FB_SIMD_AVX512 && has_loop && group->is_plain && job->slots->fill->has_pattern)
        return avx512_copy_rows(job, group);
#endif
    return copy_any_rows(job, group);
}

FB_INLINE void write_mask_line(char *line, int64_t length, int64_t width, int64_t size, bool left) {
    char *ones = line + (left ? width - length : 0) * size;
    memset(line + (left ? 0 : length) * size, 0, (size_t)((width - length) * size));
    if (size == 1)
        memset(ones, 1, (size_t)length);
    else
        for (int64_t i = 0; i < length; i++)
            memcpy(ones + i * 8, &(int64_t){1}, 8);
}

static void write_mask(const fb_slots *slots, const row_group *group) {
    const int64_t width = slots->width, size = slots->mask_size, bytes = width * size;
    const bool left = slots->left;
    char *line = slots->mask + group->starts[0] * size;
    if (bytes > SHORT_MASK_BYTES) {
        for (int64_t i = 0; i < group->count; i++, line += bytes)
            write_mask_line(line, group->spans[i].length, width, size, left);
        return;
    }
    /* Each line is a part of one that is twice as wide, so all are copies of the same size. */
    char wide[2 * SHORT_MASK_BYTES];
    write_mask_line(wide, width, 2 * width, size, left);
    for (int64_t i = 0; i < group->count; i++, line += bytes) {
        const int64_t length = group->spans[i].length;
        memcpy(line, wide + (left ? length : width - length) * size, (size_t)bytes);
    }
}

static fb_status place_some(void *context, int64_t task) {
    const placing_job *job = context;
    const int64_t stop = fb_min((task + 1) * job->per_task, job->batch->count);
    row_group group;
    for (int64_t first = task * job->per_task; first < stop; first += group.count) {
        group.count = fb_min(stop - first, FB_GROUP_ROWS);
        FB_TRY(find_group(job, first, &group));
        if (!copy_rows(job, &group))
            return fb_fail(FB_OVERFLOW, first);
        if (job->slots->mask)
            write_mask(job->slots, &group);
    }
    return fb_ok();
}

fb_status fb_place_rows(const fb_batch *batch, const fb_slots *slots, fb_simd simd,
                        fb_threads threads) {
    const int64_t count = batch->count, step_bytes = batch->rows->step_items * slots->fill->size;
    if (slots->starts && slots->starts[0]) /* packs without rows come first */
        fb_fill_bytes(slots->values, slots->starts[0] * step_bytes, slots->fill);
    const int64_t bytes = start_of_slot(slots, count) * fb_max(step_bytes, slots->mask != NULL);
    if (bytes == 0 || count == 0)
        return fb_ok();
    placing_job job = {batch, slots, fb_rows_per_task(count, bytes, threads), step_bytes, simd};
    return fb_parallel_for(threads, fb_ceil_div(count, job.per_task), place_some, &job);
}
