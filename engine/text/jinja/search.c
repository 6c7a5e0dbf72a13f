#include "engine/text/jinja/search.h"

static bool names_only(Jinja *jinja, const Node *node, Text name) {
    switch (node->kind) {
    case NODE_CONSTANT: return true;
    case NODE_NAME: return text_equal(node->name, name);
    case NODE_ATTRIBUTE:
    case NODE_SUBSCRIPT:
    case NODE_NOT:
    case NODE_AND:
    case NODE_OR:
    case NODE_OPERATOR: break;
    default: return false;
    }
    jinja_enter(jinja);
    bool ok = names_only(jinja, node->subject, name) &&
              (!node->operand || names_only(jinja, node->operand, name));
    jinja_leave(jinja);
    return ok;
}

static bool is_alone(const Node *statements, NodeKind kind) {
    return statements && statements->kind == kind && !statements->next && !statements->otherwise;
}

bool search_is_loop(Jinja *jinja, const Node *loop) {
    if (loop->condition || loop->otherwise || loop->target->kind != NODE_NAME ||
        !is_alone(loop->body, NODE_IF) || !is_alone(loop->body->body, NODE_SET))
        return false;
    const Node *set = loop->body->body;
    Text item = loop->target->name;
    return set->subject->kind == NODE_CONSTANT && set->target->kind == NODE_ATTRIBUTE &&
           !text_equal(set->target->subject->name, item) && !text_is(item, "loop") &&
           names_only(jinja, loop->body->condition, item);
}

// An object of the input holds no namespace.
bool search_may_remember(Value item) {
    return item.kind == VALUE_DICT && item.from_user;
}

bool search_covers(const JinjaSearch *search, const Node *loop, Value items) {
    return search->loop == loop && items.items + items.count == search->end &&
           items.items >= search->first;
}
