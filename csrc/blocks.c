#include "blocks.h"

/* So many pieces are found and prefetched before any of them is copied. */
#define GROUP 32

/* What a block has of the row at `place`: its segment `id`. */
typedef struct {
    fb_span span;
    int64_t block, place;
    int32_t id;
} piece;

typedef struct {
    fb_cut *cuts;
    int64_t count, per_task, size, step_bytes;
    fb_flat flat;
} blocks_job;

static fb_status fail_in_row(const blocks_job *job, fb_code code, int64_t block, int64_t place) {
    job->cuts[block].token = place;
    return fb_fail(code, block);
}

/* Copies pieces to step `*at` of the batch, and on from there. */
FB_INLINE fb_status write_pieces(const blocks_job *job, const piece *pieces, int count,
                                 int64_t *at) {
    const fb_flat flat = job->flat;
    const int64_t step_bytes = job->step_bytes;
    for (const piece *p = pieces; p < pieces + count; *at += p++->span.length) {
        const fb_cut *cut = &job->cuts[p->block];
        if (!fb_write_span(flat.values + *at * step_bytes, p->span, cut->stream->rows, cut->cast))
            return fail_in_row(job, FB_OVERFLOW, p->block, p->place);
        if (flat.positions)
            fb_number_steps(flat.positions + *at, flat.ids + *at, p->span.length,
                            (p->block + 1) * job->size - *at, p->id);
    }
    return fb_ok();
}

/* The first pieces of `count` blocks, found together so that their cache misses overlap. */
FB_INLINE fb_status find_heads(const blocks_job *job, int64_t block, int64_t count, piece *heads) {
    for (piece *head = heads; head < heads + count; head++, block++) {
        const fb_cut cut = job->cuts[block];
        const fb_code code = fb_find_token(cut.stream, cut.token, &head->place, &head->span);
        if (code != FB_OK)
            return fail_in_row(job, code, block, head->place);
        __builtin_prefetch(head->span.data);
    }
    return fb_ok();
}

FB_INLINE fb_status take_some(const blocks_job *job, int64_t task) {
    const int64_t first = task * job->per_task, stop = fb_min(first + job->per_task, job->count);
    piece heads[GROUP], pieces[GROUP];
    int waiting = 0;
    int64_t at = first * job->size;
    for (int64_t block = first; block < stop; block++) {
        const fb_stream *stream = job->cuts[block].stream;
        const int64_t turn = (block - first) % GROUP;
        if (turn == 0)
            FB_TRY(find_heads(job, block, fb_min(GROUP, stop - block), heads));
        int64_t token = job->cuts[block].token, left = job->size, place = heads[turn].place;
        fb_span span = heads[turn].span;
        fb_code code = FB_OK;
        for (int32_t id = 0; code == FB_OK; code = fb_stream_row(stream, place, &span)) {
            if (span.length > stream->tokens - token)
                return fb_fail(FB_CHANGED, block);
            span.length = fb_min(span.length, left);
            if (span.length > 0) {
                __builtin_prefetch(span.data);
                id += job->flat.positions != NULL; /* otherwise it might not fit */
                pieces[waiting++] = (piece){span, block, place, id};
            }
            if (waiting == GROUP) {
                FB_TRY(write_pieces(job, pieces, waiting, &at));
                waiting = 0;
            }
            token += span.length;
            if ((left -= span.length) == 0)
                break;
            if (++place == stream->rows->count) {
                if (token != stream->tokens)
                    return fb_fail(FB_CHANGED, block);
                place = token = 0;
            }
        }
        if (code != FB_OK)
            return fail_in_row(job, code, block, place);
    }
    return write_pieces(job, pieces, waiting, &at);
}

static fb_status plain_blocks(void *job, int64_t task) {
    return take_some(job, task);
}

FB_AVX2 static fb_status avx2_blocks(void *job, int64_t task) {
    return take_some(job, task);
}

fb_status fb_take_blocks(fb_cut *cuts, int64_t count, int64_t size, int64_t step_bytes,
                         fb_flat flat, fb_simd simd, fb_threads threads) {
    if (count == 0)
        return fb_ok();
    const int64_t bytes = count * size * (step_bytes + (flat.positions ? 12 : 0));
    const int64_t per_task = fb_rows_per_task(count, fb_max(bytes, 1), threads);
    blocks_job job = {cuts, count, per_task, size, step_bytes, flat};
    return fb_parallel_for(threads, fb_ceil_div(count, per_task),
                           simd >= FB_SIMD_AVX2 ? avx2_blocks : plain_blocks, &job);
}
