#include "cutting_stock.h"

#include <stdlib.h>

/* worth[rows * stride + room] is the most that up to `rows` rows are worth within `room` tokens.
 * Where the row limit cannot bind, the stride is 0. The entries are whole numbers up to 2**52, so
 * doubles hold them exactly, and unlike int64 they have a vector maximum on every processor. */
typedef struct {
    fb_histogram priced;
    fb_capacity capacity;
    int64_t stride;
    double *worth;
    int64_t *useful, useful_count; /* the bins that shorter rows cannot stand in for */
} knapsack;

static void offer(double *restrict to, const double *restrict from, int64_t count, double price) {
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i] + price > to[i] ? from[i] + price : to[i];
}

static void solve_for_any_rows(knapsack *k) {
    for (int64_t bin = 0, end = k->capacity.tokens + 1; bin < k->priced.bins; bin++) {
        int64_t length = k->priced.lengths[bin];
        double price = (double)k->priced.counts[bin];
        if (price <= k->worth[length])
            continue;
        k->useful[k->useful_count++] = bin;
        for (int64_t room = length; room < end; room += length)
            offer(k->worth + room, k->worth + room - length, fb_min(length, end - room), price);
    }
}

static void solve_by_rows(knapsack *k) {
    for (int64_t bin = 0, highest = 0; bin < k->priced.bins; bin++)
        if (k->priced.counts[bin] > highest) {
            highest = k->priced.counts[bin];
            k->useful[k->useful_count++] = bin;
        }
    for (int64_t rows = 1; rows <= k->capacity.rows; rows++) {
        double *layer = k->worth + rows * k->stride;
        for (int64_t i = 0; i < k->useful_count; i++) {
            int64_t length = k->priced.lengths[k->useful[i]];
            offer(layer + length, layer - k->stride, k->stride - length,
                  (double)k->priced.counts[k->useful[i]]);
        }
    }
}

/* A bin that is in no best filling of the room is in none of what is left of it, so one descent
 * through the bins finds them all. Returns the number of rows, `first` included. */
static int64_t trace(const knapsack *k, int64_t first, int64_t *bins) {
    int64_t rows = 0, room = k->capacity.tokens - k->priced.lengths[first];
    bool listed = false;
    const double *layer = k->worth + (k->capacity.rows - 1) * k->stride;
    for (int64_t i = k->useful_count - 1; i >= 0 && layer[room] > 0;) {
        int64_t bin = k->useful[i], length = k->priced.lengths[bin];
        if (length > room ||
            layer[room] != (layer - k->stride)[room - length] + (double)k->priced.counts[bin]) {
            i--;
            continue;
        }
        if (!listed && bin <= first) {
            bins[rows++] = first;
            listed = true;
        }
        bins[rows++] = bin;
        room -= length;
        layer -= k->stride;
    }
    if (!listed)
        bins[rows++] = first;
    return rows;
}

static fb_status price(knapsack *k, int64_t *bins, int64_t threshold, int64_t *most,
                       fb_patterns *out) {
    if (!k->worth || !k->useful || !bins)
        return fb_fail(FB_NO_MEMORY, 0);
    if (k->stride)
        solve_by_rows(k);
    else
        solve_for_any_rows(k);
    const double *full = k->worth + k->capacity.rows * k->stride + k->capacity.tokens;
    *most = (int64_t)*full;
    for (int64_t bin = 0; bin < k->priced.bins; bin++) {
        int64_t worth = k->priced.counts[bin] + (int64_t)full[-k->stride - k->priced.lengths[bin]];
        if (worth > threshold)
            FB_TRY(fb_append_pattern(out, bins, trace(k, bin, bins), worth));
    }
    return fb_ok();
}

fb_status fb_price_patterns(fb_histogram priced, fb_capacity capacity, int64_t threshold,
                            int64_t *most, fb_patterns *out) {
    FB_TRY(fb_reserve_patterns(out, 0, 0));
    int64_t shortest = capacity.tokens;
    for (int64_t bin = 0; bin < priced.bins; bin++) {
        if (priced.lengths[bin] < 1 || priced.lengths[bin] > capacity.tokens ||
            priced.counts[bin] < 0 || priced.counts[bin] > FB_MAX_PRICE)
            return fb_fail(FB_OVERFLOW, bin);
        shortest = fb_min(shortest, priced.lengths[bin]);
    }
    if (capacity.tokens > FB_MAX_PRICED_TOKENS)
        return fb_fail(FB_OVERFLOW, 0);
    bool binds = capacity.rows < capacity.tokens / shortest;
    capacity.rows = fb_min(capacity.rows, capacity.tokens / shortest);
    knapsack k = {priced, capacity, .stride = binds ? capacity.tokens + 1 : 0};
    k.worth = calloc((size_t)(capacity.rows * k.stride + capacity.tokens + 1), sizeof(double));
    k.useful = malloc((size_t)(priced.bins + 1) * sizeof(int64_t));
    int64_t *bins = malloc((size_t)capacity.rows * sizeof(int64_t));
    fb_status status = price(&k, bins, threshold, most, out);
    free(k.worth);
    free(k.useful);
    free(bins);
    return status;
}
