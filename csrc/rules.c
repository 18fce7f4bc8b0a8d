#include "rules.h"

#include <stdlib.h>

typedef struct {
    int64_t value, number; /* the number counts from 1, so that 0 marks a free slot */
} key_slot;

FB_INLINE key_slot *slot_of(key_slot *table, int bits, int64_t value) {
    uint64_t hash = (uint64_t)value * 0x9e3779b97f4a7c15u;
    uint64_t at = ((hash ^ hash >> 32) * 0x9e3779b97f4a7c15u) >> (64 - bits);
    while (table[at].number && table[at].value != value)
        at = (at + 1) & (((uint64_t)1 << bits) - 1);
    return table + at;
}

fb_status fb_number_keys(const int64_t *values, int64_t count, int64_t *numbers,
                         int64_t *distinct) {
    int bits = 6;
    int64_t found = 0;
    key_slot *table = calloc((size_t)1 << bits, sizeof *table);
    for (int64_t i = 0; table && i < count; i++) {
        int64_t value = values[i];
        key_slot *slot = slot_of(table, bits, value);
        if (!slot->number)
            *slot = (key_slot){value, ++found};
        numbers[i] = slot->number - 1;
        if (found >> (bits - 1)) { /* half full */
            key_slot *larger = calloc((size_t)4 << bits, sizeof *table);
            for (int64_t old = 0; larger && !(old >> bits); old++)
                if (table[old].number)
                    *slot_of(larger, bits + 2, table[old].value) = table[old];
            free(table);
            table = larger;
            bits += 2;
        }
    }
    if (!table)
        return fb_fail(FB_NO_MEMORY, 0);
    free(table);
    *distinct = found;
    return fb_ok();
}

/* A batch is a record of these fields, with one count of tokens for each column. SKIP is 0 in an
 * open batch. In a closed one, so many batches from it on are known to be closed. */
enum { SKIP, ROWS, REFUSALS, TOKENS };

typedef struct {
    int64_t *fields;
    int64_t stride, count, capacity;
} batch_list;

FB_INLINE int64_t *batch_at(const batch_list *list, int64_t batch) {
    return list->fields + batch * list->stride;
}

static bool add_batches(batch_list *list, int64_t more) {
    if (list->count + more > list->capacity) {
        size_t bytes;
        list->capacity = 2 * (list->count + more);
        if (__builtin_mul_overflow(list->capacity, list->stride * 8, &bytes))
            return false;
        int64_t *fields = realloc(list->fields, bytes);
        if (!fields)
            return false;
        list->fields = fields;
    }
    for (int64_t field = 0; field < more * list->stride; field++)
        batch_at(list, list->count)[field] = 0;
    list->count += more;
    return true;
}

/* The first open batch from `first` on, or the count of batches. It shortens the way for others. */
FB_INLINE int64_t next_open(const batch_list *list, int64_t first) {
    int64_t open = first;
    while (open < list->count && batch_at(list, open)[SKIP])
        open += batch_at(list, open)[SKIP];
    while (first < open) {
        int64_t *closed = batch_at(list, first), skip = closed[SKIP];
        closed[SKIP] = open - first;
        first += skip;
    }
    return open;
}

FB_INLINE bool has_room(const int64_t *batch, int64_t size, const int64_t *lengths, int64_t columns,
                        fb_batch_room room) {
    int64_t most_rows = room.max_rows;
    for (int64_t column = 0; column < columns; column++) {
        int64_t held = batch[TOKENS + column], budget = room.max_tokens[column];
        if (!room.packed)
            most_rows = fb_min(most_rows, budget / fb_max(fb_max(held, lengths[column]), 1));
        else if (lengths[column] > budget - held)
            return false;
    }
    if (room.multiple_of > 1 && most_rows >= room.multiple_of)
        most_rows -= most_rows % room.multiple_of;
    return batch[ROWS] + size <= most_rows;
}

fb_status fb_fit_groups(fb_row_groups groups, fb_batch_room room, int64_t *batch_of,
                        int64_t *batches) {
    batch_list list = {NULL, TOKENS + groups.columns, 0, 0};
    /* For each key, the first batch after the last step that has it. */
    int64_t *allowed = calloc((size_t)groups.key_count + 1, sizeof *allowed);
    const int64_t *keys = groups.keys;
    int64_t first_open = 0;
    bool has_memory = allowed != NULL;
    for (int64_t group = 0; has_memory && group < groups.count; group++) {
        const int64_t size = groups.sizes[group], key_count = size * groups.keys_per_row;
        const int64_t *lengths = groups.lengths + group * groups.columns;
        int64_t at = first_open = next_open(&list, first_open);
        for (int64_t key = 0; key < key_count; key++)
            at = fb_max(at, allowed[keys[key]]);
        for (; (at = next_open(&list, at)) < list.count; at++) {
            int64_t *tried = batch_at(&list, at);
            if (!tried[ROWS] || has_room(tried, size, lengths, groups.columns, room))
                break;
            tried[SKIP] = ++tried[REFUSALS] >= room.patience;
        }
        if (at == list.count && !(has_memory = add_batches(&list, room.step)))
            break;

        int64_t *batch = batch_at(&list, at), *tokens = batch + TOKENS;
        batch_of[group] = at;
        batch[ROWS] += size;
        batch[SKIP] = batch[ROWS] >= room.max_rows;
        for (int64_t column = 0; column < groups.columns; column++)
            tokens[column] = room.packed ? tokens[column] + lengths[column]
                                         : fb_max(tokens[column], lengths[column]);
        for (int64_t key = 0; key < key_count; key++)
            allowed[*keys++] = room.step == 1 ? at + 1 : at - at % room.step + room.step;
    }
    free(allowed);
    free(list.fields);
    *batches = list.count;
    return has_memory ? fb_ok() : fb_fail(FB_NO_MEMORY, 0);
}
