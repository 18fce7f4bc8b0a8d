#include "budgets.h"

#include <stdlib.h>
#include <string.h>

#define NO_KIND INT64_MAX
/* A search ends after this many nodes beyond the tree's depth, with the best row that it has seen.
 * Otherwise many budgets over many distinct rows would take quadratic time. */
#define SPARE_VISITS 512

static bool fits(const int64_t *lengths, const int64_t *room, int64_t columns) {
    for (int64_t c = 0; c < columns; c++)
        if (lengths[c] > room[c])
            return false;
    return true;
}

int64_t fb_fill_in_order(fb_budgeted_rows rows, int64_t *offsets) {
    int64_t room[FB_MOST_BUDGETS], packs = 0;
    for (int64_t row = 0; row < rows.count; row++) {
        const int64_t *lengths = rows.lengths + row * rows.columns;
        if (!packs || row - offsets[packs - 1] == rows.max_rows ||
            !fits(lengths, room, rows.columns)) {
            offsets[packs++] = row;
            memcpy(room, rows.budgets, (size_t)rows.columns * sizeof *room);
        }
        for (int64_t c = 0; c < rows.columns; c++)
            room[c] -= lengths[c];
    }
    offsets[packs] = rows.count;
    return packs;
}

/* A node of a k-d tree over the kinds. Its left child is the next node. It describes only the kinds
 * below it that have rows left. */
typedef struct {
    int64_t parent, right; /* `right` is 0 in a leaf */
    int64_t first;         /* the lowest kind, or NO_KIND */
    int64_t box[];         /* the least length in each column, and then the greatest */
} node;

/* A node that a search has reached, with its `size_limit`. */
typedef struct {
    int64_t number, limit;
} branch;

typedef struct {
    fb_budgeted_rows kinds;
    char *nodes;
    size_t node_bytes;
    int64_t *leaves; /* each kind's node */
    /* Sizes are integers, so that every processor makes the same plan. One token of a column is
     * units[c], which keeps the size of a full pack within 63 bits. */
    int64_t units[FB_MOST_BUDGETS];
    /* The search under way. */
    int64_t room[FB_MOST_BUDGETS], weights[FB_MOST_BUDGETS];
    branch *waiting; /* at most one for each node with children */
} tree;

static node *node_at(const tree *t, int64_t number) {
    return (node *)(t->nodes + (size_t)number * t->node_bytes);
}

static void clear(node *n, int64_t columns) {
    n->first = NO_KIND;
    for (int64_t c = 0; c < columns; c++) {
        n->box[c] = INT64_MAX;
        n->box[columns + c] = 0;
    }
}

static void include_kind(const tree *t, node *n, int64_t kind) {
    const int64_t columns = t->kinds.columns, *lengths = t->kinds.lengths + kind * columns;
    n->first = fb_min(n->first, kind);
    for (int64_t c = 0; c < columns; c++) {
        n->box[c] = fb_min(n->box[c], lengths[c]);
        n->box[columns + c] = fb_max(n->box[columns + c], lengths[c]);
    }
}

/* Halves the box on its widest side, so the depth is at most 63 for each column. */
static void build(tree *t, int64_t number, int64_t parent, int64_t *kinds, int64_t count) {
    const int64_t columns = t->kinds.columns;
    node *n = node_at(t, number);
    n->parent = parent;
    n->right = 0;
    clear(n, columns);
    for (int64_t i = 0; i < count; i++)
        include_kind(t, n, kinds[i]);
    if (count == 1) {
        t->leaves[kinds[0]] = number;
        return;
    }
    int64_t side = 0, lower = 0;
    uint64_t widest = 0;
    for (int64_t c = 0; c < columns; c++) {
        uint64_t width = (uint64_t)(n->box[columns + c] - n->box[c]) * ((uint64_t)t->units[c] + 1);
        if (width > widest) {
            widest = width;
            side = c;
        }
    }
    const int64_t middle = n->box[side] + (n->box[columns + side] - n->box[side]) / 2;
    for (int64_t i = 0; i < count; i++) {
        const int64_t kind = kinds[i];
        kinds[i] = kinds[lower];
        kinds[lower] = kind;
        lower += t->kinds.lengths[kind * columns + side] <= middle;
    }
    lower = fb_min(lower, count - 1); /* which only kinds that are not distinct would need */
    n->right = number + 2 * lower;
    build(t, number + 1, number, kinds, lower);
    build(t, n->right, number, kinds + lower, count - lower);
}

/* Joins the boxes of a node's children anew, and returns whether that changed the node. */
static bool refit(const tree *t, int64_t number) {
    const int64_t columns = t->kinds.columns;
    node *n = node_at(t, number);
    const node *left = node_at(t, number + 1), *right = node_at(t, n->right);
    const int64_t first = fb_min(left->first, right->first);
    bool changed = first != n->first;
    n->first = first;
    for (int64_t c = 0; c < columns; c++) {
        const int64_t least = fb_min(left->box[c], right->box[c]);
        const int64_t most = fb_max(left->box[columns + c], right->box[columns + c]);
        changed |= (least != n->box[c]) | (most != n->box[columns + c]);
        n->box[c] = least;
        n->box[columns + c] = most;
    }
    return changed;
}

static void remove_kind(tree *t, int64_t kind) {
    node *leaf = node_at(t, t->leaves[kind]);
    clear(leaf, t->kinds.columns);
    for (int64_t above = leaf->parent; above >= 0 && refit(t, above);)
        above = node_at(t, above)->parent;
}

/* No row below the node that fits is larger than this. It is -1 if none can fit, which is not
 * predictable, so it is found without a branch. */
FB_INLINE int64_t size_limit(const tree *t, int64_t number, int64_t columns) {
    const node *n = node_at(t, number);
    bool is_out = n->first == NO_KIND;
    int64_t size = 0;
    for (int64_t c = 0; c < columns; c++) {
        is_out |= n->box[c] > t->room[c];
        size += t->weights[c] * fb_min(n->box[columns + c], t->room[c]);
    }
    return size | -(int64_t)is_out;
}

/* Branch and bound, the more promising child first. The other waits in `t->waiting`. */
FB_INLINE int64_t search(const tree *t, int64_t columns) {
    int64_t best = NO_KIND, best_size = -1, visits_left = 64 * columns + SPARE_VISITS, waiting = 0;
    branch at = {0, size_limit(t, 0, columns)};
    for (;;) {
        const node *n = node_at(t, at.number);
        const bool may_win = at.limit > best_size || (at.limit == best_size && n->first < best);
        if (at.limit >= 0 && may_win) {
            if (visits_left-- <= 0)
                return best;
            if (n->right) {
                const branch left = {at.number + 1, size_limit(t, at.number + 1, columns)};
                const branch right = {n->right, size_limit(t, n->right, columns)};
                const branch later = right.limit > left.limit ? left : right;
                at = right.limit > left.limit ? right : left;
                t->waiting[waiting] = later;
                waiting += later.limit >= 0;
                continue;
            }
            best = n->first;
            best_size = at.limit;
        }
        if (!waiting)
            return best;
        at = t->waiting[--waiting];
    }
}

static int64_t largest_that_fits(tree *t, bool by_room) {
    for (int64_t c = 0; c < t->kinds.columns; c++)
        t->weights[c] = by_room ? t->units[c] * t->room[c] / t->kinds.budgets[c] : t->units[c];
    /* Two budgets are the usual case, and are compiled apart, without the loops over columns. */
    return t->kinds.columns == 2 ? search(t, 2) : search(t, t->kinds.columns);
}

/* Returns the number of rows, which is 0 only if none is left. */
static int64_t fill_one_pack(tree *t, bool by_room, int64_t *left, int64_t *chosen) {
    const int64_t columns = t->kinds.columns;
    int64_t rows = 0, kind;
    memcpy(t->room, t->kinds.budgets, (size_t)columns * sizeof *t->room);
    while (rows < t->kinds.max_rows && (kind = largest_that_fits(t, by_room)) != NO_KIND) {
        chosen[rows++] = kind;
        for (int64_t c = 0; c < columns; c++)
            t->room[c] -= t->kinds.lengths[kind * columns + c];
        if (--left[kind] == 0)
            remove_kind(t, kind);
    }
    return rows;
}

/* Takes the rows for another pack like `pack`, unless that would use up one of its kinds. The tree
 * then stays as it is, and a search would have found the same rows. */
static bool take_again(const int64_t *pack, int64_t rows, int64_t *left) {
    int64_t taken = 0;
    while (taken < rows && left[pack[taken]] > 1)
        left[pack[taken++]]--;
    if (taken == rows)
        return true;
    while (taken)
        left[pack[--taken]]++;
    return false;
}

fb_status fb_fill_largest_first(fb_budgeted_rows kinds, bool by_room, int64_t *left,
                                int64_t *chosen, int64_t *offsets, int64_t *packs) {
    *packs = offsets[0] = 0;
    if (!kinds.count)
        return fb_ok();
    tree t = {.kinds = kinds};
    t.node_bytes = sizeof(node) + 2 * (size_t)kinds.columns * sizeof(int64_t);
    t.nodes = calloc(2 * (size_t)kinds.count, t.node_bytes);
    t.leaves = calloc((size_t)kinds.count, sizeof *t.leaves);
    t.waiting = calloc((size_t)kinds.count, sizeof *t.waiting);
    const bool has_memory = t.nodes && t.leaves && t.waiting;
    if (has_memory) {
        for (int64_t c = 0; c < kinds.columns; c++)
            t.units[c] = INT64_MAX / kinds.columns / kinds.budgets[c];
        for (int64_t kind = 0; kind < kinds.count; kind++)
            chosen[kind] = kind;
        build(&t, 0, -1, chosen, kinds.count);
        int64_t done = 0, rows;
        while ((rows = fill_one_pack(&t, by_room, left, chosen + done))) {
            const int64_t *pack = chosen + done;
            offsets[++*packs] = done += rows;
            while (take_again(pack, rows, left)) {
                memcpy(chosen + done, pack, (size_t)rows * sizeof *pack);
                offsets[++*packs] = done += rows;
            }
        }
    }
    free(t.nodes);
    free(t.leaves);
    free(t.waiting);
    return has_memory ? fb_ok() : fb_fail(FB_NO_MEMORY, 0);
}
