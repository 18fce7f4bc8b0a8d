/* Asks the system for the bytes of a batch before it is gathered.
 *
 * Touching a page of a file that is not in memory makes the system read far around it, and wait.
 * A page that was asked for is read alone, while the disk also works on the others. */
#pragma once

#include "masked_windows.h"
#include "token_stream.h"

/* The end of the bytes that were last needed, and how many came in order before it. */
typedef struct {
    uintptr_t stop, run_bytes;
} fb_trail;

/* Something that a gather reads. One of `rows`, `stream` and `windows` is set. */
typedef struct {
    const fb_rows *rows;
    bool by_position;

    /* Blocks of `size` tokens. The first `numbered` have numbers, and are `stride` apart. */
    const fb_stream *stream;
    int64_t size, stride, numbered, first_address;

    const fb_windows *windows;
    const fb_masking *masking; /* NULL where the windows have origins */
    int64_t part;
    bool reads_present; /* whether it stands for the part's bools, rather than its values */

    fb_trail trails[2]; /* for each stage */
} fb_read;

/* Finding the values reads the offsets, so those are asked for some batches earlier. */
typedef enum { FB_OFFSETS, FB_VALUES } fb_stage;

/* Asks for one stage of a batch's `count` rows, blocks or windows, and returns whether a page had
 * to be read. What is out of range or damaged is passed over, for the gather to report. */
bool fb_request_batch(fb_read *reads, int64_t read_count, const int64_t *positions,
                      const int64_t *numbers, int64_t count, fb_stage stage);
