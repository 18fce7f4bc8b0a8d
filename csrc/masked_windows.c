#include "masked_windows.h"

#include "nan.h"

#if FB_X86
#include <immintrin.h>
#endif

/* Windows that are found before any of them is copied, so that the copies can prefetch. */
#define GROUP 128

/* Copies `count` floats with `fill` for NaN. The two loops are apart so that each is vectorised. */
#define DEFINE_COPY_FLOATS(bits)                                                                   \
    FB_INLINE void copy_floats##bits(char *restrict to, char *restrict mask,                       \
                                     const char *restrict from, int64_t count, const char *fill) { \
        typedef uint##bits##_t item __attribute__((aligned(1), may_alias));                        \
        const item filler = *(const item *)fill;                                                   \
        if (mask)                                                                                  \
            for (int64_t i = 0; i < count; i++) {                                                  \
                item value = ((const item *)from)[i];                                              \
                mask[i] = !fb_is_nan##bits(value);                                                 \
                ((item *)to)[i] = fb_is_nan##bits(value) ? filler : value;                         \
            }                                                                                      \
        else                                                                                       \
            for (int64_t i = 0; i < count; i++) {                                                  \
                item value = ((const item *)from)[i];                                              \
                ((item *)to)[i] = fb_is_nan##bits(value) ? filler : value;                         \
            }                                                                                      \
    }
DEFINE_COPY_FLOATS(16)
DEFINE_COPY_FLOATS(32)
DEFINE_COPY_FLOATS(64)

#if FB_X86
/* Copies 8 floats, and returns all ones in the lanes that were not NaN. */
FB_AVX2 FB_INLINE __m256i copy_8(char *to, const char *from, __m256 fill) {
    __m256 values = _mm256_loadu_ps((const float *)from);
    __m256 is_real = _mm256_cmp_ps(values, values, _CMP_ORD_Q);
    _mm256_storeu_ps((float *)to, _mm256_blendv_ps(fill, values, is_real));
    return _mm256_castps_si256(is_real);
}

/* Narrows four such results to 32 bools. */
FB_AVX2 FB_INLINE __m256i as_bools(__m256i a, __m256i b, __m256i c, __m256i d) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    return _mm256_abs_epi8(bytes);
}

/* copy_floats32 for `count` >= 8, which prefetches `ahead` bytes past each cache line read. */
FB_AVX2 static void copy_floats32_avx2(char *to, char *mask, const char *from, int64_t count,
                                       const char *item, uintptr_t ahead) {
    float filler;
    memcpy(&filler, item, sizeof filler);
    const __m256 fill = _mm256_set1_ps(filler);
    int64_t i = 0;
    for (; i + 32 <= count; i += 32) {
        char *out = to + 4 * i;
        const char *in = from + 4 * i;
        __builtin_prefetch((const void *)((uintptr_t)in + ahead));
        __builtin_prefetch((const void *)((uintptr_t)in + ahead + FB_LINE));
        __m256i a = copy_8(out, in, fill), b = copy_8(out + 32, in + 32, fill);
        __m256i c = copy_8(out + 64, in + 64, fill), d = copy_8(out + 96, in + 96, fill);
        if (mask)
            _mm256_storeu_si256((__m256i *)(mask + i), as_bools(a, b, c, d));
    }
    for (; i < count; i += 8) {
        int64_t at = fb_min(i, count - 8); /* the last 8 may overlap those before */
        __builtin_prefetch((const void *)((uintptr_t)(from + 4 * at) + ahead));
        __m256i a = copy_8(to + 4 * at, from + 4 * at, fill);
        if (mask)
            _mm_storel_epi64((__m128i *)(mask + at), _mm256_castsi256_si128(as_bools(a, a, a, a)));
    }
    __builtin_prefetch((const void *)((uintptr_t)(from + 4 * count) + ahead - 1));
}
#endif

/* How a window is read: on which path, and how far from it the one to prefetch lies. */
typedef struct {
    bool has_avx2;
    uintptr_t ahead;
} reading;

/* Where one window of one source goes. `mask` may be NULL. */
typedef struct {
    char *values, *mask;
} target;

FB_INLINE target at_step(target to, const fb_rows *rows, int64_t step) {
    return (target){to.values + step * rows->step_bytes,
                    to.mask ? to.mask + step * rows->step_items : NULL};
}

FB_INLINE void fill_steps(target to, const fb_masked_source *source, int64_t count) {
    if (count == 0)
        return;
    fb_fill_bytes(to.values, count * source->rows->step_bytes, &source->fill);
    if (to.mask)
        memset(to.mask, 0, (size_t)(count * source->rows->step_items));
}

/* Copies `count` contiguous items. `present` has a bool for each, or is NULL. */
FB_INLINE void copy_items(target to, const fb_masked_source *source, const char *from,
                          const char *present, int64_t count, reading how) {
    int64_t size = source->fill.size;
#if FB_X86
    if (how.has_avx2 && source->fills_nan && size == 4 && count >= 8 && !present) {
        copy_floats32_avx2(to.values, to.mask, from, count, source->fill.item, how.ahead);
        return;
    }
#endif
    for (int64_t i = 0; i < fb_min(count * size, FB_AHEAD_BYTES); i += FB_LINE)
        __builtin_prefetch((const void *)((uintptr_t)(from + i) + how.ahead));
    if (!source->fills_nan) {
        memcpy(to.values, from, (size_t)(count * size));
        if (to.mask)
            memset(to.mask, 1, (size_t)count);
    } else if (size == 4)
        copy_floats32(to.values, to.mask, from, count, source->fill.item);
    else if (size == 8)
        copy_floats64(to.values, to.mask, from, count, source->fill.item);
    else
        copy_floats16(to.values, to.mask, from, count, source->fill.item);
    for (int64_t i = 0; present && i < count; i++)
        if (!present[i]) {
            memcpy(to.values + i * size, source->fill.item, (size_t)size);
            if (to.mask)
                to.mask[i] = 0;
        }
}

/* One window, and its series in the source that is being copied. */
typedef struct {
    int64_t series, first_step;
    /* The first step that the source reads, the first piece that ends after it, and the end of the
     * series' pieces. The row is the step's if that piece holds it. */
    int64_t step, piece, last_piece, row;
    fb_span values, present;
} place;

/* Copies `count` > 0 rows, `dilation` apart. False if the series does not have them. */
FB_INLINE bool copy_rows(target to, const fb_masked_source *source, const place *at, int64_t row,
                         int64_t count, int64_t dilation, reading how) {
    const fb_rows *rows = source->rows;
    if (FB_UNLIKELY(row < 0 || row + (count - 1) * dilation >= at->values.length))
        return false;
    bool is_contiguous = dilation == 1 && at->values.stride == rows->step_bytes &&
                         (!source->present || at->present.stride == rows->step_items);
    int64_t at_once = is_contiguous ? count : 1;
    for (int64_t i = 0; i < count; i += at_once) {
        int64_t from = row + i * dilation;
        copy_items(at_step(to, rows, i), source, at->values.data + from * at->values.stride,
                   source->present ? at->present.data + from * at->present.stride : NULL,
                   at_once * rows->step_items, how);
    }
    return true;
}

/* How many of a part's steps, which begin at `first`, come before `step`. */
FB_INLINE int64_t steps_before(fb_window_part part, int64_t first, int64_t step) {
    if (step <= first)
        return 0;
    uint64_t count = (uint64_t)step - (uint64_t)first;
    if (part.dilation > 1)
        count = (count - 1) / (uint64_t)part.dilation + 1;
    return count < (uint64_t)part.size ? (int64_t)count : part.size;
}

FB_INLINE bool copy_window(target to, const fb_masked_source *source, fb_window_part part,
                           const fb_pieces *pieces, const place *at, reading how) {
    if (part.is_per_series)
        return copy_rows(to, source, at, 0, 1, 1, how);
    /* Most windows lie within one piece. */
    if (at->piece < at->last_piece && pieces->start[at->piece] <= at->step &&
        at->step + (part.size - 1) * part.dilation < pieces->stop[at->piece])
        return copy_rows(to, source, at, at->row, part.size, part.dilation, how);
    int64_t done = 0;
    for (int64_t p = at->piece; p < at->last_piece && done < part.size; p++) {
        int64_t from = steps_before(part, at->step, pieces->start[p]);
        int64_t until = steps_before(part, at->step, pieces->stop[p]);
        if (FB_UNLIKELY(from < done || until < from))
            return false;
        fill_steps(at_step(to, source->rows, done), source, from - done);
        if (from < until) {
            int64_t row = pieces->row[p] + (at->step + from * part.dilation - pieces->start[p]);
            if (!copy_rows(at_step(to, source->rows, from), source, at, row, until - from,
                           part.dilation, how))
                return false;
        }
        done = until;
    }
    fill_steps(at_step(to, source->rows, done), source, part.size - done);
    return true;
}

FB_INLINE void find_piece(place *at, const fb_pieces *pieces, int64_t offset) {
    int64_t step = at->first_step + offset;
    int64_t piece = pieces->first[at->series], last = pieces->first[at->series + 1];
    at->row = 0;
    if (piece < last) {
        piece += fb_last_at_most(pieces->start + piece, last - piece, step);
        bool is_past = pieces->stop[piece] <= step;
        at->row = pieces->row[piece] + fb_max(step, pieces->start[piece]) - pieces->start[piece];
        piece += is_past;
    }
    at->step = step, at->piece = piece, at->last_piece = last;
}

FB_INLINE bool find_series(place *at, const fb_masked_source *source) {
    if (fb_find_row(source->rows, at->series, &at->values) != FB_OK)
        return false;
    return !source->present || (fb_find_row(source->present, at->series, &at->present) == FB_OK &&
                                at->present.length == at->values.length);
}

typedef struct {
    const fb_windows *windows;
    const fb_masking *masking;
    const int64_t *indices;
    int64_t count, per_task;
    char *const *outputs;
} take_job;

/* Writes source `s` of `count` windows, at position `first` of the batch. */
FB_INLINE bool copy_group(const take_job *job, int64_t s, int64_t first, place *places,
                          int64_t count, bool has_avx2) {
    const fb_masked_source *source = &job->masking->sources[s];
    const fb_window_part part = job->windows->sources[s].part;
    const fb_pieces pieces = job->masking->pieces;
    target batch = {job->outputs[s], source->mask < 0 ? NULL : job->outputs[source->mask]};
    uintptr_t addresses[GROUP]; /* only prefetched, so they need not be in bounds */
    for (int64_t i = 0; i < count; i++) {
        if (!find_series(&places[i], source))
            return false;
        uintptr_t row = part.is_per_series ? 0 : (uintptr_t)places[i].row;
        addresses[i] = (uintptr_t)places[i].values.data + row * (uintptr_t)places[i].values.stride;
    }
    int64_t bytes = fb_max(part.size * source->rows->step_bytes, 1);
    int64_t distance = fb_min(fb_ceil_div(FB_AHEAD_BYTES, bytes), FB_AHEAD_WINDOWS);
    for (int64_t i = 0; i < count; i++) {
        reading how = {has_avx2, addresses[fb_min(i + distance, count - 1)] - addresses[i]};
        target to = at_step(batch, source->rows, (first + i) * part.size);
        if (!copy_window(to, source, part, &pieces, &places[i], how))
            return false;
    }
    return true;
}

FB_INLINE fb_status take_task(const take_job *job, int64_t task, bool has_avx2) {
    const fb_guide guide = job->windows->runs;
    int64_t total = guide.starts[guide.count];
    int64_t stop = fb_min((task + 1) * job->per_task, job->count);
    for (int64_t first = task * job->per_task; first < stop; first += GROUP) {
        int64_t count = fb_min(GROUP, stop - first);
        place places[GROUP];
        for (int64_t i = 0; i < count; i++) {
            int64_t index = job->indices[first + i];
            index += index < 0 ? total : 0;
            if (FB_UNLIKELY((uint64_t)index >= (uint64_t)total))
                return fb_fail(FB_BAD_INDEX, first + i);
            int64_t run = fb_find_interval(&guide, index);
            places[i].series = job->masking->series[run];
            places[i].first_step =
                job->masking->first_step[run] + (index - guide.starts[run]) * job->windows->stride;
        }
        int64_t found_for = -1; /* targets and future have one offset, and share the search */
        for (int64_t s = 0; s < job->windows->source_count; s++) {
            const fb_window_part part = job->windows->sources[s].part;
            if (!part.is_per_series && part.offset != found_for) {
                for (int64_t i = 0; i < count; i++)
                    find_piece(&places[i], &job->masking->pieces, part.offset);
                found_for = part.offset;
            }
            if (!copy_group(job, s, first, places, count, has_avx2))
                return fb_fail(FB_CHANGED, first);
        }
    }
    return fb_ok();
}

static fb_status take_plain(void *context, int64_t task) {
    return take_task(context, task, false);
}

FB_AVX2 static fb_status take_avx2(void *context, int64_t task) {
    return take_task(context, task, true);
}

fb_status fb_take_masked_windows(const fb_windows *windows, const fb_masking *masking,
                                 const int64_t *indices, int64_t count, char *const *outputs,
                                 fb_threads threads, fb_simd simd) {
    if (count == 0)
        return fb_ok();
    int64_t per_task = fb_windows_per_task(windows, count, threads);
    take_job job = {windows, masking, indices, count, per_task, outputs};
    fb_task take = simd >= FB_SIMD_AVX2 ? take_avx2 : take_plain;
    return fb_parallel_for(threads, fb_ceil_div(count, per_task), take, &job);
}

void fb_fill_masked(char *values, const char *mask, int64_t count, const fb_fill *fill) {
    const char *gap;
    for (int64_t stop = 0; (gap = memchr(mask + stop, 0, (size_t)(count - stop)));) {
        int64_t start = gap - mask;
        stop = start + 1;
        while (stop < count && !mask[stop])
            stop++;
        fb_fill_bytes(values + start * fill->size, (stop - start) * fill->size, fill);
    }
}
