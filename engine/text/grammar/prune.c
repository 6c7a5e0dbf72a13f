// What a grammar's nodes can do, found in time linear in their number.
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/gbnf.h"

typedef enum {
    FINISHES = 1 << 0, // matches some text
    VANISHES = 1 << 1, // matches the empty text
    ADVANCES = 1 << 2, // meets no cycle before its first terminal
} Property;

// Each round can cut off one more level of lists in any order that lack members.
enum { MAX_ROUNDS = 8 };

// A node has two edges to its children, numbered node * 2 and node * 2 + 1.
typedef struct {
    uint32_t first_edge_in; // the head of the list of edges to this node, or 0
    uint32_t next_edge[2];  // the links of its own edges, in their children's lists
    uint32_t next_pending;
    unsigned properties;
} Facts;

static bool follows(const Node *node, const Facts *facts, Property property) {
    bool first = facts[node->first].properties & property;
    bool second = facts[node->second].properties & property;
    switch (node->kind) {
    case NODE_NOTHING: return property == ADVANCES;
    case NODE_EMPTY:
    case NODE_MARK:
    case NODE_MULTIPLE: return true;
    case NODE_ANY_ORDER: return first && (second || property == VANISHES);
    case NODE_MEMBER:
        return second && (first || (property != ADVANCES && node->max != MEMBER_ONCE));
    case NODE_SEQUENCE:
        if (property == ADVANCES && !(facts[node->first].properties & VANISHES)) return first;
        return first && second;
    case NODE_CHOICE: return property == ADVANCES ? first && second : first || second;
    case NODE_REPEAT: return first || (property != ADVANCES && !node->min);
    case NODE_RULE: return first;
    default: return property != VANISHES;
    }
}

// Gives `property` to every node for which it follows, starting from none.
static void propagate(const Node *nodes, uint32_t count, Facts *facts, Property property) {
    for (uint32_t start = 0; start < count; start++) {
        if (facts[start].properties & property || !follows(&nodes[start], facts, property))
            continue;
        facts[start].properties |= property;
        facts[start].next_pending = count;
        for (uint32_t pending = start; pending != count;) {
            uint32_t edge = facts[pending].first_edge_in;
            pending = facts[pending].next_pending;
            for (; edge; edge = facts[edge / 2].next_edge[edge % 2]) {
                Facts *parent = &facts[edge / 2];
                if (parent->properties & property || !follows(&nodes[edge / 2], facts, property))
                    continue;
                parent->properties |= property;
                parent->next_pending = pending;
                pending = edge / 2;
            }
        }
    }
}

static bool can_meet_counts(const Node *nodes, const Facts *facts, const Node *list) {
    uint32_t least = 0, most = 0;
    for (const Node *member = &nodes[list->first]; member->kind == NODE_MEMBER;
         member = &nodes[member->second]) {
        if (!(facts[member->first].properties & FINISHES)) continue;
        least += member->max == MEMBER_ONCE;
        most = member->max == MEMBER_REPEATED ? UNBOUNDED : most + 1;
    }
    return MAX(least, list->min) <= MIN(most, list->max);
}

// Whether a list in any order can be finished also depends on how many of its members can.
static void find_finishing(Node *nodes, uint32_t count, Facts *facts) {
    bool changed = true;
    for (int round = 0; changed && round < MAX_ROUNDS; round++) {
        for (uint32_t id = 0; id < count; id++) facts[id].properties &= ~FINISHES;
        propagate(nodes, count, facts, FINISHES);
        changed = false;
        for (uint32_t id = 0; id < count; id++) {
            if (nodes[id].kind != NODE_ANY_ORDER || can_meet_counts(nodes, facts, &nodes[id]))
                continue;
            nodes[id].kind = NODE_NOTHING;
            changed = true;
        }
    }
}

// From a node that does not advance, goes far enough to be inside the cycle, and on to a rule.
static uint32_t find_cycle(const Node *nodes, uint32_t count, const Facts *facts, uint32_t at) {
    for (uint32_t step = 0; step < count || nodes[at].kind != NODE_RULE; step++)
        at = facts[nodes[at].first].properties & ADVANCES ? nodes[at].second : nodes[at].first;
    return at;
}

bool gbnf_prune(Grammar *grammar, uint32_t *left_recursive) {
    Node *nodes = BUFFER_ITEMS(&grammar->nodes, Node);
    uint32_t count = BUFFER_COUNT(&grammar->nodes, Node);
    Facts *facts = calloc(count, sizeof *facts);
    if (!facts) return false;
    for (uint32_t edge = 2; edge < count * 2; edge++) {
        Facts *child = &facts[edge % 2 ? nodes[edge / 2].second : nodes[edge / 2].first];
        facts[edge / 2].next_edge[edge % 2] = child->first_edge_in;
        child->first_edge_in = edge;
    }
    find_finishing(nodes, count, facts);
    propagate(nodes, count, facts, VANISHES);
    propagate(nodes, count, facts, ADVANCES);

    *left_recursive = 0;
    for (uint32_t id = 0; id < count && !*left_recursive; id++)
        if (!(facts[id].properties & ADVANCES))
            *left_recursive = find_cycle(nodes, count, facts, id);
    for (uint32_t id = 0; id < count; id++)
        if (!(facts[id].properties & FINISHES)) nodes[id].kind = NODE_NOTHING;
    if (nodes[grammar->root].kind == NODE_NOTHING) grammar->root = NODE_NOTHING;
    free(facts);
    return true;
}
