/* Drawing patterns from the rows that are left: by search, or to match given slots. */
#include "cutting_stock.h"

#include <stdlib.h>
#include <string.h>

#define NONE (-1)
/* How often the search for one pack may go back on a choice. */
#define SEARCH_TRIES 4096

typedef struct {
    const int64_t *lengths;
    int64_t runs, *left;
    int64_t *below; /* a run's own number, or once it is used up for good, a shorter run's */
} stock;

static bool open_stock(stock *s, fb_histogram histogram, int64_t *left) {
    *s = (stock){histogram.lengths, histogram.runs, left, NULL};
    if (!(s->below = malloc((size_t)(s->runs + 1) * sizeof(int64_t))))
        return false;
    for (int64_t run = 0; run < s->runs; run++) {
        left[run] = histogram.counts[run];
        s->below[run] = left[run] && s->lengths[run] ? run : run - 1;
    }
    return true;
}

/* The longest run from `run` down that has a row left, halving the paths as it goes. */
static int64_t in_stock(stock *s, int64_t run) {
    while (run != NONE && (s->below[run] != run || !s->left[run])) {
        int64_t next = s->below[run];
        if (next == run)
            run--;
        else
            run = s->below[run] = next == NONE ? NONE : s->below[next];
    }
    return run;
}

/* The longest run from `run` down that has a row left of at most `room` tokens. */
static int64_t longest_within(stock *s, int64_t run, int64_t room) {
    if (run == NONE || s->lengths[0] > room)
        return NONE;
    if (s->lengths[run] > room) {
        int64_t count = run;
        for (run = 0; count > 1; count -= count / 2)
            run += count / 2 & -(int64_t)(s->lengths[run + count / 2] <= room);
    }
    return in_stock(s, run);
}

/* Takes up to `repeats` packs like `runs`, which descend, and returns how many. */
static int64_t withdraw(stock *s, const int64_t *runs, int64_t rows, int64_t repeats) {
    for (int64_t row = 0, first = 0; row < rows; row++)
        if (row + 1 == rows || runs[row + 1] != runs[row]) {
            repeats = fb_min(repeats, s->left[runs[row]] / (row + 1 - first));
            first = row + 1;
        }
    for (int64_t row = 0; row < rows; row++)
        if (!(s->left[runs[row]] -= repeats))
            s->below[runs[row]] = runs[row] - 1;
    return repeats;
}

static void put_back(stock *s, const int64_t *runs, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        s->left[runs[row]]++;
}

static int longer_first(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first < second) - (first > second);
}

static void sort_descending(int64_t *runs, int64_t rows) {
    qsort(runs, (size_t)rows, sizeof(int64_t), longer_first);
}

/* How many rows with tokens one pack can hold; at least 1. */
static int64_t most_rows(fb_histogram histogram, fb_capacity capacity) {
    int64_t rows = 0, room = capacity.tokens;
    for (int64_t run = 0; run < histogram.runs; run++)
        if (histogram.lengths[run]) {
            int64_t taken = fb_min(histogram.counts[run], room / histogram.lengths[run]);
            rows += taken;
            room -= taken * histogram.lengths[run];
        }
    return fb_max(1, fb_min(rows, capacity.rows));
}

typedef struct {
    int64_t *path, *best;
    int64_t best_rows, best_room, steps;
} search;

/* Depth first, longer rows first, for packs of up to `limit` rows that start with path[0]. */
static void explore(stock *s, search *found, int64_t room, int64_t limit) {
    int64_t *path = found->path, rows = 1, shared = 1, tries = SEARCH_TRIES;
    for (int64_t run = path[0]; found->best_room;) {
        found->steps--;
        run = rows < limit ? longest_within(s, run, room) : NONE;
        if (run != NONE && (__int128)s->lengths[run] * (limit - rows) > room - found->best_room) {
            s->left[path[rows++] = run]--;
            room -= s->lengths[run];
            continue;
        }
        if (room < found->best_room) {
            memcpy(found->best + shared, path + shared, (size_t)(rows - shared) * sizeof(int64_t));
            found->best_rows = shared = rows;
            found->best_room = room;
        }
        if (rows == 1 || !tries--)
            break;
        s->left[run = path[--rows]]++;
        room += s->lengths[run--];
        shared = fb_min(shared, rows);
    }
    put_back(s, path + 1, rows - 1);
}

static fb_status fill_packs(stock *s, search *found, fb_capacity capacity, fb_patterns *out) {
    int64_t run = s->runs - 1;
    while (found->steps > 0 && (run = longest_within(s, run, capacity.tokens)) != NONE) {
        int64_t room = capacity.tokens - s->lengths[run];
        found->path[0] = found->best[0] = run;
        found->best_rows = 1;
        found->best_room = room;
        s->left[run]--;
        /* Short rows are what later packs will need to come out even, so try with few rows first.
         */
        int64_t fewest = fb_ceil_div(capacity.tokens, s->lengths[run]);
        for (int64_t extra = 0; extra < 2 && fewest < capacity.rows - extra; extra++)
            explore(s, found, room, fewest + extra);
        explore(s, found, room, capacity.rows);
        s->left[run]++;
        int64_t repeats = withdraw(s, found->best, found->best_rows, INT64_MAX);
        FB_TRY(fb_append_pattern(out, found->best, found->best_rows, repeats));
    }
    return fb_ok();
}

fb_status fb_fill_exactly(fb_histogram histogram, fb_capacity capacity, int64_t steps,
                          int64_t *left, fb_patterns *out) {
    FB_TRY(fb_reserve_patterns(out, 0, 0));
    capacity.rows = most_rows(histogram, capacity);
    size_t bytes = (size_t)capacity.rows * sizeof(int64_t);
    search found = {.path = malloc(bytes), .best = malloc(bytes), .steps = steps};
    stock s;
    fb_status status = open_stock(&s, histogram, left) && found.path && found.best
                           ? fill_packs(&s, &found, capacity, out)
                           : fb_fail(FB_NO_MEMORY, 0);
    free(s.below);
    free(found.path);
    free(found.best);
    return status;
}

/* As many rows as a pack can hold: the shortest, each then exchanged for the longest that fits. */
static fb_status crowd_packs(stock *s, fb_capacity capacity, int64_t steps, int64_t *runs,
                             fb_patterns *out) {
    int64_t longest = s->runs - 1, shortest = 0;
    while (steps > 0 && (longest = longest_within(s, longest, capacity.tokens)) != NONE) {
        int64_t rows = 1, room = capacity.tokens - s->lengths[longest];
        while (s->below[shortest] != shortest)
            shortest++;
        s->left[runs[0] = longest]--;
        for (int64_t run = shortest; rows < capacity.rows && run <= longest; steps--) {
            if (s->lengths[run] > room)
                break;
            if (!s->left[run]) {
                run++;
                continue;
            }
            s->left[runs[rows++] = run]--;
            room -= s->lengths[run];
        }
        sort_descending(runs + 1, rows - 1);
        for (int64_t row = 1; row < rows; row++) {
            s->left[runs[row]]++;
            room += s->lengths[runs[row]];
            s->left[runs[row] = longest_within(s, runs[row - 1], room)]--;
            room -= s->lengths[runs[row]];
        }
        put_back(s, runs, rows);
        FB_TRY(fb_append_pattern(out, runs, rows, withdraw(s, runs, rows, INT64_MAX)));
    }
    return fb_ok();
}

fb_status fb_fill_rows(fb_histogram histogram, fb_capacity capacity, int64_t steps, int64_t *left,
                       fb_patterns *out) {
    FB_TRY(fb_reserve_patterns(out, 0, 0));
    capacity.rows = most_rows(histogram, capacity);
    int64_t *runs = malloc((size_t)capacity.rows * sizeof(int64_t));
    stock s;
    fb_status status = open_stock(&s, histogram, left) && runs
                           ? crowd_packs(&s, capacity, steps, runs, out)
                           : fb_fail(FB_NO_MEMORY, 0);
    free(s.below);
    free(runs);
    return status;
}

static fb_status match_slots(stock *s, fb_patterns slots, int64_t *runs, fb_patterns *out) {
    int64_t *places = runs + slots.offsets[slots.count];
    for (int64_t at = 0; at < slots.count; at++) {
        int64_t count = slots.offsets[at + 1] - slots.offsets[at];
        memcpy(places, slots.runs + slots.offsets[at], (size_t)count * sizeof(int64_t));
        sort_descending(places, count);
        for (int64_t wanted = slots.repeats[at]; wanted;) {
            int64_t rows = 0, run = s->runs - 1;
            for (int64_t place = 0; place < count; place++)
                if ((run = in_stock(s, fb_min(run, places[place]))) != NONE)
                    s->left[runs[rows++] = run]--;
            if (!rows)
                break;
            put_back(s, runs, rows);
            int64_t repeats = withdraw(s, runs, rows, wanted);
            FB_TRY(fb_append_pattern(out, runs, rows, repeats));
            wanted -= repeats;
        }
    }
    return fb_ok();
}

fb_status fb_fill_slots(fb_histogram histogram, fb_patterns slots, int64_t *left,
                        fb_patterns *out) {
    FB_TRY(fb_reserve_patterns(out, 0, 0));
    int64_t *runs = malloc((size_t)(2 * slots.offsets[slots.count] + 1) * sizeof(int64_t));
    stock s;
    fb_status status = open_stock(&s, histogram, left) && runs ? match_slots(&s, slots, runs, out)
                                                               : fb_fail(FB_NO_MEMORY, 0);
    free(s.below);
    free(runs);
    return status;
}
