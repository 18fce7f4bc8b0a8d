#include "token_stream.h"

#include <stdlib.h>

/* A view has a mark for every so many rows: half a byte a row, for a short walk to each block. */
#define VIEW_ROWS_PER_MARK 16
/* A search guesses this often, and then bisects. A billion lengths in random order need about 5. */
#define GUESSES 8

/* Takes over the marks, if the section owns them. */
static fb_status add_section(fb_stream *stream, fb_section section, int64_t tokens) {
    if (stream->count == stream->room) {
        const size_t room = (size_t)stream->room * 2 + 4;
        fb_section *sections = realloc(stream->sections, room * sizeof *sections);
        stream->sections = sections ? sections : stream->sections;
        int64_t *starts = realloc(stream->starts, (room + 1) * sizeof *starts);
        stream->starts = starts ? starts : stream->starts;
        if (!sections || !starts) {
            free(section.owns_marks ? (void *)section.marks : NULL);
            return fb_fail(FB_NO_MEMORY, 0);
        }
        stream->room = (int64_t)room;
    }
    stream->starts[stream->count] = stream->tokens;
    stream->sections[stream->count++] = section;
    if (__builtin_add_overflow(stream->tokens, tokens, &stream->tokens))
        return fb_fail(FB_OVERFLOW, section.first_row);
    stream->starts[stream->count] = stream->tokens;
    return fb_ok();
}

static fb_status set_marks(const fb_stream *stream, fb_section section, int64_t count,
                           int64_t *marks) {
    int64_t tokens = marks[0] = 0, place = section.first_row;
    for (int64_t mark = 1; mark <= section.intervals; marks[mark++] = tokens) {
        const int64_t stop = section.first_row + fb_min(mark * section.rows_per_mark, count);
        for (fb_span span; place < stop; place++) {
            fb_code code = fb_stream_row(stream, place, &span);
            if (code != FB_OK)
                return fb_fail(code, place);
            if (__builtin_add_overflow(tokens, span.length, &tokens))
                return fb_fail(FB_OVERFLOW, place);
        }
    }
    return fb_ok();
}

/* Adds `count` rows that have no offsets of their own, from `place` on. */
static fb_status add_measured(fb_stream *stream, int64_t place, int64_t count,
                              int64_t rows_per_mark) {
    const int64_t intervals = fb_ceil_div(count, rows_per_mark);
    int64_t *marks = calloc((size_t)intervals + 1, sizeof *marks);
    if (!marks)
        return fb_fail(FB_NO_MEMORY, 0);
    const fb_section section = {marks, place, intervals, rows_per_mark, 0, true};
    const fb_status status = set_marks(stream, section, count, marks);
    if (status.code == FB_OK)
        return add_section(stream, section, marks[intervals]);
    free(marks);
    return status;
}

/* Adds `count` rows of a memory block, from its row `first` on. */
static fb_status add_stored(fb_stream *stream, int64_t place, const fb_memory_block *block,
                            int64_t first, int64_t count) {
    fb_section section = {NULL, place, count, 1, 0, false};
    int64_t tokens;
    if (block->offsets && stream->are_full) {
        section.marks = block->offsets;
        tokens = block->steps;
    } else if (block->offsets) {
        section.marks = block->offsets + first;
        section.origin = section.marks[0];
        const int64_t end = section.marks[count];
        if (section.origin < 0 || section.origin > block->steps)
            return fb_fail(FB_BAD_OFFSETS, place);
        if (end < section.origin || end > block->steps)
            return fb_fail(FB_BAD_OFFSETS, place + count - 1);
        tokens = end - section.origin;
    } else if (__builtin_mul_overflow(count, block->steps, &tokens)) {
        return fb_fail(FB_OVERFLOW, place);
    }
    return add_section(stream, section, tokens);
}

static bool shows_whole_neighbours(const fb_view *view) {
    return !view->indices && view->step == 1 && !view->skips && view->max_length == INT64_MAX;
}

/* Adds `count` > 0 of `rows`, from row `first` on. They are the stream's own from `place` on. */
static fb_status add_rows(fb_stream *stream, int64_t place, const fb_rows *rows, int64_t first,
                          int64_t count) {
    const fb_view *view = rows->view;
    /* Rows that each have a memory block would also each have a section. */
    if (view ? !shows_whole_neighbours(view) : count > 1 && rows->block_count == rows->count)
        return add_measured(stream, place, count, view ? VIEW_ROWS_PER_MARK : 1);
    const int64_t *first_row = view ? view->first_row : rows->first_row;
    first += view ? view->start : 0;
    int64_t part = fb_last_at_most(first_row, view ? view->part_count : rows->block_count, first);
    for (int64_t taken; count > 0; part++, place += taken, first += taken, count -= taken) {
        const int64_t own_first = first - first_row[part];
        taken = fb_min(count, first_row[part + 1] - first);
        if (taken > 0)
            FB_TRY(view ? add_rows(stream, place, view->parts[part], own_first, taken)
                        : add_stored(stream, place, &rows->blocks[part], own_first, taken));
    }
    return fb_ok();
}

fb_status fb_open_stream(fb_stream *stream, const fb_rows *rows, bool are_full) {
    *stream = (fb_stream){.rows = rows, .are_full = are_full && !rows->view};
    return rows->count ? add_rows(stream, 0, rows, 0, rows->count) : fb_ok();
}

fb_status fb_open_indexed_stream(fb_stream *stream, const fb_rows *rows, const int64_t *order) {
    *stream = (fb_stream){.rows = rows, .order = order};
    FB_TRY(add_measured(stream, 0, rows->count, 1));
    const int64_t room = rows->count / 4 + 2;
    int64_t *entries = calloc((size_t)room, sizeof *entries);
    if (!entries)
        return fb_fail(FB_NO_MEMORY, 0);
    stream->index = fb_build_guide(stream->sections[0].marks, rows->count, entries, room);
    return fb_ok();
}

void fb_close_stream(fb_stream *stream) {
    for (int64_t i = 0; i < stream->count; i++)
        if (stream->sections[i].owns_marks)
            free((void *)stream->sections[i].marks);
    free(stream->sections);
    free(stream->starts);
    free(stream->index.entries);
}

/* The interval of a section that holds its token `*token`, which becomes a token of that interval.
 * Guessing by the mean length reads two or three pages of a file, where bisecting reads twenty.
 * The marks may be damaged: -1 where that shows. */
static int64_t find_interval(const fb_section *section, int64_t tokens, int64_t *token) {
    const uint64_t origin = (uint64_t)section->origin, wanted = (uint64_t)*token;
    uint64_t at_low = 0, at_high = (uint64_t)tokens; /* at_low <= wanted < at_high */
    for (int64_t low = 0, high = section->intervals, tries = 0; low < high; tries++) {
        double share =
            tries < GUESSES ? (double)(wanted - at_low) / (double)(at_high - at_low) : .5;
        const int64_t guess = fb_min(low + (int64_t)(share * (double)(high - low)), high - 1);
        const uint64_t start = (uint64_t)section->marks[guess] - origin;
        const uint64_t stop = (uint64_t)section->marks[guess + 1] - origin;
        if (start > wanted) {
            high = guess;
            at_high = start;
        } else if (stop <= wanted) {
            low = guess + 1;
            at_low = stop;
        } else {
            *token = (int64_t)(wanted - start);
            return guess;
        }
    }
    return -1;
}

fb_code fb_search_token(const fb_stream *stream, int64_t token, int64_t *place, fb_span *rest) {
    const int64_t number = fb_last_at_most(stream->starts, stream->count, token);
    const fb_section *section = &stream->sections[number];
    const int64_t tokens = stream->starts[number + 1] - stream->starts[number];
    int64_t interval;
    token -= stream->starts[number];
    if (section->marks) {
        interval = find_interval(section, tokens, &token);
    } else {
        const int64_t length = tokens / section->intervals;
        interval = token / length;
        token %= length;
    }
    *place = section->first_row + fb_max(interval, 0) * section->rows_per_mark;
    const int64_t stop = *place + fb_min(section->rows_per_mark, stream->rows->count - *place);
    for (; interval >= 0 && *place < stop; token -= rest->length, ++*place) {
        fb_code code = fb_stream_row(stream, *place, rest);
        if (code != FB_OK)
            return code;
        if (token < rest->length) {
            fb_skip_steps(rest, token);
            return FB_OK;
        }
    }
    return FB_CHANGED;
}
