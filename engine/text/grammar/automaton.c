#include "engine/text/grammar/automaton.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"

enum { STACK_EMPTY = 0, FORK = INT32_MAX, MAX_MERGE_DEPTH = 256 };
enum { WORK_FOR_STATE = 32, WORK_FOR_SORTING = 4, EDGES_FOR_ONE_WORK = 8 };

// A stack: `node` on top of the stack `rest`. `count` is how often a NODE_REPEAT has matched, and
// the number of a Progress for a NODE_ANY_ORDER, or for a NODE_MEMBER that has just matched. If
// `node` is FORK, it stands for two stacks instead, `count` and `rest`; only `rest` may fork again.
typedef struct {
    uint32_t node, count, rest;
} Stack;

// How far a NODE_ANY_ORDER has come. Number 0 is the start of any, and is not stored as such.
typedef struct {
    uint32_t list, count;
    uint32_t taken[]; // a bit for each member that may not come again; no zeros at the end
} Progress;

static bool out_of_memory(const Automaton *automaton) {
    return automaton->stacks.failed || automaton->stack_sets.failed || automaton->masks.failed ||
           automaton->states.failed || automaton->edges.failed || automaton->visits.failed ||
           automaton->pending.failed || automaton->tops.failed || automaton->set.failed ||
           automaton->progress.failed || automaton->taken.failed || automaton->groups.failed ||
           automaton->merged.failed;
}

static bool healthy(const Automaton *automaton) {
    return automaton->work_left > 0 && !out_of_memory(automaton);
}

bool automaton_check(const Automaton *automaton, Error *error) {
    if (out_of_memory(automaton)) return error_memory(error);
    return automaton->work_left > 0 ||
           error_set(error, ERROR_INVALID,
                     "the grammar has too many ways to go on: it needs more work for one token "
                     "than the limit allows");
}

// ---- Stacks ----

static Stack get_stack(const Automaton *automaton, uint32_t id) {
    return INTERNER_ITEMS(&automaton->stacks, Stack)[id];
}

static uint32_t add_stack(Automaton *automaton, Stack stack) {
    automaton->work_left--;
    uint32_t id = interner_add(&automaton->stacks, &stack, sizeof stack);
    if (id == BUFFER_COUNT(&automaton->visits, uint32_t))
        buffer_append(&automaton->visits, &(uint32_t){0}, sizeof(uint32_t));
    return automaton->visits.failed ? STACK_EMPTY : id;
}

static bool is_first_visit(Automaton *automaton, uint32_t stack) {
    uint32_t *visit = BUFFER_ITEMS(&automaton->visits, uint32_t) + stack;
    bool first = *visit != automaton->expansion;
    *visit = automaton->expansion;
    return first;
}

// ---- From a state's stacks to its edges ----

static void schedule(Automaton *automaton, uint32_t node, uint32_t rest) {
    buffer_append(&automaton->pending, &(Stack){node, 0, rest}, sizeof(Stack));
}

static void resume(Automaton *automaton, State *state, uint32_t id) {
    state->complete |= id == STACK_EMPTY;
    if (id == STACK_EMPTY || !is_first_visit(automaton, id)) return;
    Stack stack = get_stack(automaton, id);
    buffer_append(&automaton->pending, &stack, sizeof stack);
}

static void expand_repeat(Automaton *automaton, State *state, const Node *node, Stack top) {
    if (top.count >= node->min) resume(automaton, state, top.rest);
    if (top.count == node->max) return;
    // Past its minimum an unbounded repetition stops counting, so that its states recur.
    top.count += node->max != UNBOUNDED || top.count < node->min;
    schedule(automaton, node->first, top.count == node->max ? top.rest : add_stack(automaton, top));
}

// ---- Lists in any order ----

static const Node *get_node(const Automaton *automaton, uint32_t id) {
    return BUFFER_ITEMS(&automaton->grammar->nodes, Node) + id;
}

// Makes `automaton->taken` a copy of a Progress, with room for `word_count` words or more.
static Progress *load_progress(Automaton *automaton, uint32_t id, size_t word_count) {
    Buffer *copy = &automaton->taken;
    buffer_truncate(copy, 0);
    buffer_append_text(copy, interner_get(&automaton->progress, id));
    while (!copy->failed && copy->size < sizeof(Progress) + word_count * sizeof(uint32_t))
        buffer_append(copy, &(uint32_t){0}, sizeof(uint32_t));
    automaton->work_left -= (long)copy->size / 32;
    return copy->failed ? NULL : BUFFER_ITEMS(copy, Progress);
}

static uint32_t store_progress(Automaton *automaton) {
    return interner_add(&automaton->progress, automaton->taken.data, automaton->taken.size);
}

static bool is_taken(Text progress, const Node *member) {
    size_t word = member->min / 32;
    return sizeof(Progress) + word * sizeof(uint32_t) < progress.size &&
           ((const Progress *)progress.data)->taken[word] >> member->min % 32 & 1;
}

typedef struct {
    bool may_end, may_go_on;
    bool only_required; // the upper count leaves room for no others
} Options;

static Options find_options(Automaton *automaton, Text progress) {
    const Progress *head = (const Progress *)progress.data;
    const Node *list = get_node(automaton, head->list);
    uint32_t missing = 0;
    bool has_optional = false;
    for (const Node *member = get_node(automaton, list->first); member->kind == NODE_MEMBER;
         member = get_node(automaton, member->second)) {
        automaton->work_left--;
        if (is_taken(progress, member)) continue;
        missing += member->max == MEMBER_ONCE;
        has_optional |= get_node(automaton, member->first)->kind != NODE_NOTHING;
    }
    bool is_full = head->count + missing >= list->max;
    return (Options){.may_end = !missing && head->count >= list->min,
                     .may_go_on = missing || (has_optional && !is_full),
                     .only_required = is_full};
}

// At the list's start, or after a separator.
static void expand_any_order(Automaton *automaton, State *state, const Node *list, Stack top) {
    bool is_start = !top.count;
    if (is_start)
        top.count = interner_add(&automaton->progress, &(Progress){top.node, 0}, sizeof(Progress));
    if (automaton->progress.failed) return;
    Text progress = interner_get(&automaton->progress, top.count);
    Options options = find_options(automaton, progress);
    if (is_start && options.may_end) resume(automaton, state, top.rest);
    for (uint32_t id = list->first; get_node(automaton, id)->kind == NODE_MEMBER;) {
        const Node *member = get_node(automaton, id);
        if (!is_taken(progress, member) && (member->max == MEMBER_ONCE || !options.only_required))
            schedule(automaton, member->first,
                     add_stack(automaton, (Stack){id, top.count, top.rest}));
        id = member->second;
    }
}

static void expand_after_member(Automaton *automaton, State *state, const Node *member, Stack top) {
    bool is_repeated = member->max == MEMBER_REPEATED;
    Progress *progress =
        load_progress(automaton, top.count, is_repeated ? 0 : member->min / 32 + 1);
    if (!progress) return;
    const Node *list = get_node(automaton, progress->list);
    if (!is_repeated) progress->taken[member->min / 32] |= 1u << member->min % 32;
    progress->count += list->max != UNBOUNDED || progress->count < list->min; // as a repetition
    Options options = find_options(automaton, buffer_text(&automaton->taken));
    if (options.may_end) resume(automaton, state, top.rest);
    if (!options.may_go_on) return;
    Stack next = {progress->list, store_progress(automaton), top.rest};
    schedule(automaton, list->second, add_stack(automaton, next));
}

// ---- Expanding ----

static void expand_top(Automaton *automaton, State *state, Stack top) {
    if (top.node == FORK) {
        resume(automaton, state, top.count);
        resume(automaton, state, top.rest);
        return;
    }
    const Node *node = get_node(automaton, top.node);
    switch (node->kind) {
    case NODE_NOTHING: break;
    case NODE_EMPTY: resume(automaton, state, top.rest); break;
    case NODE_SEQUENCE:
        schedule(automaton, node->first, add_stack(automaton, (Stack){node->second, 0, top.rest}));
        break;
    case NODE_CHOICE:
        schedule(automaton, node->second, top.rest);
        schedule(automaton, node->first, top.rest);
        break;
    case NODE_REPEAT: expand_repeat(automaton, state, node, top); break;
    case NODE_RULE: // many paths may lead to a rule, and resuming follows only the first
        resume(automaton, state, add_stack(automaton, (Stack){node->first, 0, top.rest}));
        break;
    case NODE_ANY_ORDER: expand_any_order(automaton, state, node, top); break;
    case NODE_MEMBER: expand_after_member(automaton, state, node, top); break;
    case NODE_MARK:
        state->marks |= node->min;
        resume(automaton, state, top.rest);
        break;
    case NODE_MULTIPLE:
        state->marks |= MARK_MULTIPLE;
        resume(automaton, state, top.rest);
        __attribute__((fallthrough));
    default:
        buffer_append(&automaton->edges, &(Edge){node->kind, node->min, node->max, top.rest},
                      sizeof(Edge));
    }
}

const State *automaton_expand(Automaton *automaton, StateId id) {
    State *state = automaton_state(automaton, id);
    if (state->expanded) return state;
    Buffer *pending = &automaton->pending;
    state->first_edge = BUFFER_COUNT(&automaton->edges, Edge);
    automaton->expansion++;
    Text set = interner_get(&automaton->stack_sets, id);
    for (size_t i = 0; i < set.size / sizeof(uint32_t); i++)
        resume(automaton, state, ((const uint32_t *)set.data)[i]);
    while (pending->size && automaton->work_left-- > 0) {
        Stack top = BUFFER_ITEMS(pending, Stack)[BUFFER_COUNT(pending, Stack) - 1];
        buffer_truncate(pending, pending->size - sizeof top);
        expand_top(automaton, state, top);
    }
    buffer_truncate(pending, 0);
    state->expanded = healthy(automaton);
    if (!state->expanded) buffer_truncate(&automaton->edges, state->first_edge * sizeof(Edge));
    state->edge_count = BUFFER_COUNT(&automaton->edges, Edge) - state->first_edge;
    return state;
}

// ---- From stacks to a state ----

// Adds a stack to `tops`, with a fork at its top taken apart.
static void gather(Automaton *automaton, uint32_t id) {
    while (automaton->work_left > 0) {
        automaton->work_left -= WORK_FOR_SORTING;
        Stack stack = get_stack(automaton, id);
        Stack top = stack.node == FORK ? get_stack(automaton, stack.count) : stack;
        buffer_append(&automaton->tops, &top, sizeof top);
        if (stack.node != FORK) break;
        id = stack.rest;
    }
}

static int compare_stacks(const void *left, const void *right) {
    const Stack *a = left, *b = right;
    if (a->node != b->node) return a->node < b->node ? -1 : 1;
    if (a->count != b->count) return a->count < b->count ? -1 : 1;
    return (a->rest > b->rest) - (a->rest < b->rest);
}

// Sorts the gathered stacks from `start` on, and drops those that repeat. Returns their end.
static size_t sort_tops(Automaton *automaton, size_t start) {
    Stack *tops = BUFFER_ITEMS(&automaton->tops, Stack);
    size_t end = start, count = healthy(automaton) ? BUFFER_COUNT(&automaton->tops, Stack) : start;
    if (count > start) qsort(tops + start, count - start, sizeof *tops, compare_stacks);
    for (size_t i = start; i < count; i++)
        if (i == start || compare_stacks(&tops[i], &tops[end - 1])) tops[end++] = tops[i];
    buffer_truncate(&automaton->tops, end * sizeof *tops);
    return end;
}

// One stack for all the sorted ones that have the same top as number `*at`, which moves past them.
// Their rests are merged in turn. With only the tops shared, an ambiguous grammar would double the
// stacks below them at each step.
static uint32_t merge_tops(Automaton *automaton, size_t *at, size_t end, int depth) {
    const Stack *tops = BUFFER_ITEMS(&automaton->tops, Stack);
    size_t start = (*at)++, mark = BUFFER_COUNT(&automaton->tops, Stack);
    Stack top = tops[start];
    while (*at < end && depth < MAX_MERGE_DEPTH && tops[*at].node == top.node &&
           tops[*at].count == top.count)
        ++*at;
    if (*at == start + 1) return add_stack(automaton, top);
    size_t group_bytes = (*at - start) * sizeof top;
    uint32_t known;
    if (healthy(automaton) && interner_find(&automaton->groups, tops + start, group_bytes, &known))
        return BUFFER_ITEMS(&automaton->merged, uint32_t)[known];

    for (size_t i = start; i < *at; i++)
        gather(automaton, BUFFER_ITEMS(&automaton->tops, Stack)[i].rest);
    for (size_t below = mark, below_end = sort_tops(automaton, mark); below < below_end;) {
        bool is_first = below == mark;
        uint32_t rest = merge_tops(automaton, &below, below_end, depth + 1);
        top.rest = is_first ? rest : add_stack(automaton, (Stack){FORK, rest, top.rest});
    }
    buffer_truncate(&automaton->tops, mark * sizeof top);
    uint32_t merged = add_stack(automaton, top);
    if (!healthy(automaton)) return STACK_EMPTY;
    interner_add(&automaton->groups, BUFFER_ITEMS(&automaton->tops, Stack) + start, group_bytes);
    buffer_append(&automaton->merged, &merged, sizeof merged);
    return merged;
}

// The state of the gathered stacks. Sorting them gives equal sets equal forks, and one number.
static StateId add_state(Automaton *automaton) {
    buffer_truncate(&automaton->set, 0);
    for (size_t at = 0, end = sort_tops(automaton, 0); at < end;)
        buffer_append(&automaton->set, &(uint32_t){merge_tops(automaton, &at, end, 0)},
                      sizeof(uint32_t));
    buffer_truncate(&automaton->tops, 0);
    if (automaton->stack_sets.count == STATE_UNKNOWN) automaton->work_left = 0;
    if (!healthy(automaton)) return STATE_DEAD;

    uint32_t id = interner_add(&automaton->stack_sets, automaton->set.data, automaton->set.size);
    if (id < BUFFER_COUNT(&automaton->states, State)) return (StateId)id;
    State *state = buffer_extend(&automaton->states, sizeof *state);
    if (!state) return STATE_DEAD;
    *state = (State){0};
    memset(state->next, 0xff, sizeof state->next); // STATE_UNKNOWN
    automaton->work_left -= WORK_FOR_STATE;
    return (StateId)id;
}

// ---- Steps ----

StateId automaton_find_step(Automaton *automaton, StateId id, uint8_t byte) {
    if (!healthy(automaton)) return STATE_DEAD;
    const State *state = automaton_expand(automaton, id);
    automaton->work_left -= state->edge_count / EDGES_FOR_ONE_WORK;
    uint32_t low = 0, high = UINT8_MAX; // the bytes around `byte` that take the same edges
    for (uint32_t i = 0; i < state->edge_count; i++) {
        const Edge *edge = BUFFER_ITEMS(&automaton->edges, Edge) + state->first_edge + i;
        if (edge->kind != NODE_BYTE) continue;
        if (edge->max < byte) {
            low = MAX(low, edge->max + 1);
        } else if (edge->min > byte) {
            high = MIN(high, edge->min - 1);
        } else {
            low = MAX(low, edge->min);
            high = MIN(high, edge->max);
            gather(automaton, edge->stack);
        }
    }
    StateId next = automaton->tops.size ? add_state(automaton) : STATE_DEAD;
    if (!healthy(automaton)) return STATE_DEAD;
    while (low <= high) automaton_state(automaton, id)->next[low++] = next;
    return next;
}

StateId automaton_step_token(Automaton *automaton, StateId id, uint32_t token, StateId as_text) {
    const State *state = automaton_expand(automaton, id);
    for (uint32_t i = 0; i < state->edge_count; i++) {
        const Edge *edge = BUFFER_ITEMS(&automaton->edges, Edge) + state->first_edge + i;
        if (edge->kind == (edge->min == token ? NODE_TOKEN : NODE_OTHER_TOKEN))
            gather(automaton, edge->stack);
    }
    if (!automaton->tops.size) return as_text;
    Text set = interner_get(&automaton->stack_sets, as_text);
    for (size_t i = 0; i < set.size / sizeof(uint32_t); i++)
        gather(automaton, ((const uint32_t *)set.data)[i]);
    return add_state(automaton);
}

// ---- An automaton's life ----

bool automaton_init(Automaton *automaton, const Grammar *grammar, Error *error) {
    *automaton = (Automaton){.grammar = grammar, .work_left = AUTOMATON_WORK_LIMIT};
    interner_add(&automaton->progress, &(Progress){0}, sizeof(Progress));
    add_stack(automaton, (Stack){0}); // STACK_EMPTY
    add_state(automaton);             // STATE_DEAD
    buffer_append(&automaton->tops, &(Stack){.node = grammar->root}, sizeof(Stack));
    add_state(automaton); // STATE_START
    return automaton_check(automaton, error);
}

bool automaton_move(const Automaton *from, Automaton *to, StateId *states, size_t count,
                    Error *error) {
    // First whether each stack is needed, then its new number. A stack only names older ones.
    uint32_t *moved = calloc(from->stacks.count, sizeof *moved);
    if (!moved) return error_memory(error);
    for (size_t i = 0; i < count; i++) {
        Text set = interner_get(&from->stack_sets, states[i]);
        for (size_t j = 0; j < set.size / sizeof(uint32_t); j++)
            moved[((const uint32_t *)set.data)[j]] = true;
    }
    for (uint32_t id = from->stacks.count - 1; id > STACK_EMPTY; id--) {
        Stack stack = get_stack(from, id);
        if (moved[id]) moved[stack.rest] = true;
        if (moved[id] && stack.node == FORK) moved[stack.count] = true;
    }
    moved[STACK_EMPTY] = STACK_EMPTY;
    for (uint32_t id = STACK_EMPTY + 1; id < from->stacks.count; id++) {
        if (!moved[id]) continue;
        Stack stack = get_stack(from, id);
        stack.rest = moved[stack.rest];
        if (stack.node == FORK) stack.count = moved[stack.count];
        NodeKind kind = stack.node == FORK ? NODE_NOTHING : get_node(from, stack.node)->kind;
        if (kind == NODE_ANY_ORDER || kind == NODE_MEMBER) {
            Text progress = interner_get(&from->progress, stack.count);
            stack.count = interner_add(&to->progress, progress.data, progress.size);
        }
        moved[id] = add_stack(to, stack);
    }
    for (size_t i = 0; i < count; i++) {
        Text set = interner_get(&from->stack_sets, states[i]);
        for (size_t j = 0; j < set.size / sizeof(uint32_t); j++)
            gather(to, moved[((const uint32_t *)set.data)[j]]);
        states[i] = add_state(to);
    }
    free(moved);
    return automaton_check(to, error);
}

size_t automaton_size_bytes(const Automaton *automaton) {
    if (out_of_memory(automaton)) return SIZE_MAX / 4; // so that its owner replaces it
    return interner_size_bytes(&automaton->stacks) + interner_size_bytes(&automaton->stack_sets) +
           interner_size_bytes(&automaton->masks) + automaton->states.size + automaton->edges.size +
           automaton->visits.size + interner_size_bytes(&automaton->progress) +
           interner_size_bytes(&automaton->groups) + automaton->merged.size;
}

void automaton_free(Automaton *automaton) {
    interner_free(&automaton->stacks);
    interner_free(&automaton->stack_sets);
    interner_free(&automaton->masks);
    interner_free(&automaton->progress);
    interner_free(&automaton->groups);
    buffer_free(&automaton->merged);
    buffer_free(&automaton->taken);
    buffer_free(&automaton->states);
    buffer_free(&automaton->edges);
    buffer_free(&automaton->visits);
    buffer_free(&automaton->pending);
    buffer_free(&automaton->tops);
    buffer_free(&automaton->set);
}
