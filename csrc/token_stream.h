/* Rows end to end as one stream of tokens, in which any token is found, even without an index. */
#pragma once

#include "rows.h"

/* Consecutive rows of a stream. Mark m is where its row m * rows_per_mark starts, counted from
 * `origin`. For rows as they are stored, the marks are their own offsets. */
typedef struct {
    const int64_t *marks; /* `intervals` + 1 of them; NULL for `intervals` rows of one length */
    int64_t first_row, intervals, rows_per_mark, origin;
    bool owns_marks;
} fb_section;

typedef struct {
    const fb_rows *rows;
    const int64_t *order; /* NULL for 0, 1, ... */
    fb_section *sections; /* none without tokens */
    int64_t *starts;      /* the first token of each section, then `tokens` */
    fb_guide index;       /* over the marks of an indexed stream's one section; else zero */
    int64_t count, room, tokens;
    bool are_full; /* whether the offsets of each memory block run from 0 to its last step */
} fb_stream;

/* Reads two offsets of each memory block, or none if they `are_full`: in a file, each is a page.
 * It reads every length only of rows that a view chooses or cuts. Close the stream even after a
 * fault, whose position is a place. FB_BAD_OFFSETS, FB_OVERFLOW, FB_NO_MEMORY. */
fb_status fb_open_stream(fb_stream *stream, const fb_rows *rows, bool are_full);
/* The same, but reads every length and keeps 10 bytes a row, so that no token is searched for.
 * Also FB_BAD_INDEX. */
fb_status fb_open_indexed_stream(fb_stream *stream, const fb_rows *rows, const int64_t *order);
void fb_close_stream(fb_stream *stream);

/* The row at a place in the stream. */
FB_INLINE fb_code fb_stream_row(const fb_stream *stream, int64_t place, fb_span *span) {
    return fb_find_any_row(stream->rows, stream->order ? stream->order[place] : place, span);
}

/* The place of the row that holds a `token` in range, and that row from the token on.
 * FB_BAD_OFFSETS, FB_CHANGED. */
fb_code fb_search_token(const fb_stream *stream, int64_t token, int64_t *place, fb_span *rest);

/* The same, by the index if there is one. */
FB_INLINE fb_code fb_find_token(const fb_stream *stream, int64_t token, int64_t *place,
                                fb_span *rest) {
    if (!stream->index.entries)
        return fb_search_token(stream, token, place, rest);
    *place = fb_find_interval(&stream->index, token);
    const int64_t *start = stream->index.starts + *place;
    const fb_code code = fb_stream_row(stream, *place, rest);
    if (code != FB_OK || rest->length != start[1] - start[0])
        return code != FB_OK ? code : FB_CHANGED;
    fb_skip_steps(rest, token - start[0]);
    return FB_OK;
}
