#include "balance.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Up to this many parts, to keep them sorted is quicker than a heap. */
#define FEW_PARTS 16

typedef struct {
    double cost;
    int64_t room, rows, number;
} part;

/* A binary heap of parts: the cheapest on top, or with `by_room` the roomiest. */
typedef struct {
    part *parts;
    int64_t count;
} heap;

FB_INLINE bool comes_first(const part *a, const part *b, bool by_room) {
    if (by_room)
        return a->room > b->room;
    if (a->cost != b->cost)
        return a->cost < b->cost;
    return a->rows != b->rows ? a->rows < b->rows : a->number < b->number;
}

FB_INLINE void push(heap *h, part new, bool by_room) {
    int64_t at = h->count++;
    for (; at > 0 && comes_first(&new, &h->parts[(at - 1) / 2], by_room); at = (at - 1) / 2)
        h->parts[at] = h->parts[(at - 1) / 2];
    h->parts[at] = new;
}

FB_INLINE void replace_top(heap *h, part new, bool by_room) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < h->count; at = child) {
        child +=
            child + 1 < h->count && comes_first(&h->parts[child + 1], &h->parts[child], by_room);
        if (!comes_first(&h->parts[child], &new, by_room))
            break;
        h->parts[at] = h->parts[child];
    }
    h->parts[at] = new;
}

FB_INLINE part pop(heap *h, bool by_room) {
    part top = h->parts[0];
    h->count--;
    replace_top(h, h->parts[h->count], by_room);
    return top;
}

static void open_parts(heap *open, int64_t *parts, int64_t count, int64_t max_tokens) {
    while (count-- > 0)
        push(open, (part){0, max_tokens, 0, (*parts)++}, false);
}

/* The parts that may take more rows stand in a ring, cheapest first. One that has taken a row is
 * mostly among the costliest, so its new place is looked for from the back. */
static fb_status assign_to_few(fb_costed_rows rows, int64_t count, int64_t *part_of) {
    part parts[FEW_PARTS], *ring[FEW_PARTS];
    uint64_t front = 0, back = (uint64_t)count, at;
    for (int64_t p = 0; p < count; p++) {
        parts[p] = (part){0, rows.max_tokens, 0, p};
        ring[p] = &parts[p];
    }
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t length = fb_max(rows.lengths[i], 0);
        for (at = front; at < back; at++)
            if (ring[at % FEW_PARTS]->room >= length || !ring[at % FEW_PARTS]->rows)
                break;
        if (at == back)
            return fb_fail(FB_TOO_LONG, i);
        part *chosen = ring[at % FEW_PARTS];
        for (; at > front; at--)
            ring[at % FEW_PARTS] = ring[(at - 1) % FEW_PARTS];
        front++;
        part_of[i] = chosen->number;
        chosen->cost += rows.costs[i];
        chosen->room -= length;
        if (++chosen->rows >= rows.max_rows)
            continue;
        for (at = back++; at > front && comes_first(chosen, ring[(at - 1) % FEW_PARTS], false);
             at--)
            ring[at % FEW_PARTS] = ring[(at - 1) % FEW_PARTS];
        ring[at % FEW_PARTS] = chosen;
    }
    return fb_ok();
}

fb_status fb_assign_to_cheapest(fb_costed_rows rows, int64_t *parts, int64_t more,
                                int64_t *part_of) {
    if (*parts <= FEW_PARTS && !more)
        return assign_to_few(rows, *parts, part_of);
    /* Parts are added only when none is empty, so there are never more than this. */
    size_t most = (size_t)fb_max(*parts, more ? rows.count + more : 0);
    /* A part that had no room for a row is set aside until a row comes that fits it. */
    heap open = {calloc(most, sizeof(part)), 0}, aside = {calloc(most, sizeof(part)), 0};
    fb_status status = fb_fail(open.parts && aside.parts ? FB_OK : FB_NO_MEMORY, 0);
    int64_t opened = 0;
    if (status.code == FB_OK)
        open_parts(&open, &opened, *parts, rows.max_tokens);
    for (int64_t i = 0; i < rows.count && status.code == FB_OK; i++) {
        int64_t length = fb_max(rows.lengths[i], 0);
        while (aside.count && aside.parts[0].room >= length)
            push(&open, pop(&aside, true), false);
        while (open.count && open.parts[0].rows && open.parts[0].room < length)
            push(&aside, pop(&open, false), true);
        if (!open.count)
            open_parts(&open, &opened, more, rows.max_tokens);
        if (!open.count) {
            status = fb_fail(FB_TOO_LONG, i);
            break;
        }
        part chosen = open.parts[0];
        part_of[i] = chosen.number;
        chosen.cost += rows.costs[i];
        chosen.room -= length;
        if (++chosen.rows < rows.max_rows)
            replace_top(&open, chosen, false);
        else
            pop(&open, false);
    }
    *parts = opened;
    free(open.parts);
    free(aside.parts);
    return status;
}

/* Bounds the rows looked at, for each row that there is. */
#define WORK_PER_ROW 256
#define NONE (-1)

/* Each part's rows as a linked list, in their given order. */
typedef struct {
    fb_costed_rows rows;
    part *parts;
    int64_t *first, *next, *part_of;
    int64_t work;
} lists;

/* The link that leads, or would lead, to `row` in a part's list. */
static int64_t *link_to(lists *s, int64_t number, int64_t row) {
    int64_t *link = &s->first[number];
    while (*link != NONE && *link < row)
        link = &s->next[*link];
    return link;
}

FB_INLINE void add_row(lists *s, int64_t row, int64_t number) {
    int64_t *link = link_to(s, number, row);
    s->next[row] = *link;
    *link = row;
    s->part_of[row] = number;
    s->parts[number].cost += s->rows.costs[row];
    s->parts[number].room -= s->rows.lengths[row];
    s->parts[number].rows++;
}

static void move_row(lists *s, int64_t row, int64_t number) {
    part *from = &s->parts[s->part_of[row]];
    *link_to(s, from->number, row) = s->next[row];
    from->cost -= s->rows.costs[row];
    from->room += s->rows.lengths[row];
    from->rows--;
    add_row(s, row, number);
}

/* Makes the exchange that brings two parts closest in cost, if any brings them closer. Both lists
 * fall in cost, so one pass over them meets the best pair; NONE, at the end, stands for a move. */
static bool exchange(lists *s, const part *costly, const part *cheap) {
    const double half = (costly->cost - cheap->cost) / 2, *costs = s->rows.costs;
    const bool may_move = costly->rows > 1 && cheap->rows < s->rows.max_rows;
    double best = half;
    int64_t give = NONE, take = NONE, steps = 0;
    for (int64_t a = s->first[costly->number], b = s->first[cheap->number]; a != NONE; steps++) {
        double moved = costs[a] - (b == NONE ? 0 : costs[b]);
        if (FB_UNLIKELY(fabs(moved - half) < best)) {
            int64_t tokens = s->rows.lengths[a] - (b == NONE ? 0 : s->rows.lengths[b]);
            if (tokens <= cheap->room && -tokens <= costly->room && (b != NONE || may_move))
                best = fabs(moved - half), give = a, take = b;
        }
        if (moved > half || b == NONE)
            a = s->next[a];
        else
            b = s->next[b];
    }
    s->work -= steps;
    if (give != NONE)
        move_row(s, give, cheap->number);
    if (take != NONE)
        move_row(s, take, costly->number);
    return give != NONE;
}

static bool lower_the_costliest(lists *s, int64_t count) {
    const part *costliest = s->parts, *cheapest = s->parts;
    for (const part *p = s->parts; p < s->parts + count; p++) {
        costliest = p->cost > costliest->cost ? p : costliest;
        cheapest = p->cost < cheapest->cost ? p : cheapest;
    }
    s->work -= count;
    for (int64_t i = 0; i < count && s->work > 0; i++) {
        const part *other = &s->parts[(cheapest->number + i) % count];
        if (other->cost < costliest->cost && exchange(s, costliest, other))
            return true;
    }
    return false;
}

fb_status fb_even_out(fb_costed_rows rows, int64_t parts, int64_t *part_of) {
    lists s = {rows, calloc((size_t)parts, sizeof(part)), NULL, NULL, part_of, 0};
    s.first = calloc((size_t)(parts + rows.count), sizeof(int64_t));
    fb_status status = fb_fail(s.parts && s.first ? FB_OK : FB_NO_MEMORY, 0);
    if (status.code == FB_OK) {
        s.next = s.first + parts;
        s.work = WORK_PER_ROW * rows.count;
        for (int64_t p = 0; p < parts; p++) {
            s.parts[p] = (part){0, rows.max_tokens, 0, p};
            s.first[p] = NONE;
        }
        for (int64_t i = rows.count - 1; i >= 0; i--)
            add_row(&s, i, part_of[i]);
        while (lower_the_costliest(&s, parts))
            ;
    }
    free(s.parts);
    free(s.first);
    return status;
}

void fb_list_parts(const int64_t *rows, const int64_t *part_of, int64_t count, int64_t parts,
                   int64_t *indices, int64_t *offsets) {
    /* Each part's cursor is where its end will stand. */
    int64_t *cursors = offsets + 1;
    memset(offsets, 0, (size_t)(parts + 1) * sizeof *offsets);
    for (int64_t i = 0; i < count; i++)
        cursors[part_of[i]]++;
    for (int64_t p = 0, end = 0; p < parts; p++) {
        int64_t start = end;
        end += cursors[p];
        cursors[p] = start;
    }
    for (int64_t i = 0; i < count; i++)
        indices[cursors[part_of[i]]++] = rows[i];
}
