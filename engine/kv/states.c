#include "engine/kv/states.h"

#include <assert.h>

#include "base/common.h"

static int boundary_before(int position) {
    return position / PAGE_TOKENS * PAGE_TOKENS;
}

static bool states_start_at(const States *states, int position) {
    return states->count && states->start == position;
}

int states_lacking_count(const States *states, int position) {
    return position % PAGE_TOKENS || states_start_at(states, position) ? 0 : states->page_count;
}

bool states_reserve(States *states, PagePool *pool, int position) {
    return !states_lacking_count(states, position) || states_branch(states, pool, position);
}

bool states_branch(States *states, PagePool *pool, int position) {
    if (states_start_at(states, position)) return true;
    if (pages_available(pool) < states->page_count) return false;
    assert(states->count < MOST_STATES);
    int32_t *table = states_table(states, states->count++);
    for (int i = 0; i < states->page_count; i++) table[i] = pages_acquire(pool);
    states->start = position;
    return true;
}

void states_fill_run(const States *states, int position, const int32_t **before,
                     const int32_t **after) {
    if (!states->count) return;
    *after = states_table(states, states->count - 1);
    *before = position ? states_table(states, states->count - 1 - states_start_at(states, position))
                       : NULL;
}

static int states_next_mark(const States *states, int position) {
    int next = ROUND_UP(position + 1, SNAPSHOT_PERIOD);
    for (Mark mark = 0; mark < MARK_COUNT; mark++) {
        int boundary = boundary_before(states->marks[mark]);
        if (boundary > position) next = MIN(next, boundary);
    }
    return next;
}

// A chunk that ends with a page leaves a snapshot, for a twin or for after a preemption.
int states_cut(const States *states, int position, int end, int token_count) {
    if (!states->page_count) return end;
    if (end < token_count && boundary_before(end) > position) end = boundary_before(end);
    return MIN(end, states_next_mark(states, position));
}

static void states_drop_oldest(States *states, PagePool *pool) {
    for (int i = 0; i < states->page_count; i++) pages_release(pool, states->tables[i]);
    memmove(states->tables, states_table(states, 1),
            sizeof(int32_t) * --states->count * states->page_count);
}

void states_commit(States *states, PagePool *pool, int end, const PageName *names,
                   bool is_private) {
    while (states->count > 1 + states_start_at(states, end)) states_drop_oldest(states, pool);
    if (!states->count || end % PAGE_TOKENS) return;
    if (states->passing_page_count)
        pages_forget(pool, &names[states->passing_page_count], FIRST_STATE_GROUP,
                     states->page_count);
    const PageName *name = &names[end / PAGE_TOKENS];
    bool stays = states_next_mark(states, end - 1) == end ||
                 pages_find(pool, name, FIRST_STATE_GROUP) != NO_PAGE;
    states->passing_page_count = stays ? 0 : end / PAGE_TOKENS;
    for (int i = 0; i < states->page_count; i++)
        states->tables[i] =
            pages_publish(pool, states->tables[i], name, FIRST_STATE_GROUP + i, is_private);
}

void states_resume(States *states, PagePool *pool, const PageName *name) {
    if (!states->page_count) return;
    states_release(states, pool);
    for (int i = 0; i < states->page_count; i++) {
        states->tables[i] = pages_find(pool, name, FIRST_STATE_GROUP + i);
        pages_retain(pool, states->tables[i]);
    }
    states->count = 1;
    states->start = -1;
}

void states_release(States *states, PagePool *pool) {
    while (states->count) states_drop_oldest(states, pool);
}
