#include "engine/text/jinja/render.h"

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/search.h"
#include "engine/text/jinja/strings.h"

// The template, each turn of a loop, each macro call and each captured block has its own variables.
// Scopes are in the arena, because a macro keeps the one in which it was defined.
typedef struct Scope {
    Dict variables;
    struct Scope *parent;
    bool was_read; // since the loop's turn began
} Scope;

// A loop's condition is tested only as far ahead as is needed, since the body may change its
// result.
struct Loop {
    const Node *node;
    Scope scope, condition_scope;
    Value candidates, items; // the same, unless there is a condition
    size_t candidate_count, tested_count, item_count;
    size_t index;
};

typedef enum { FLOW_ONWARD, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Value evaluate(Jinja *jinja, Scope *scope, const Node *node);
static Flow execute(Jinja *jinja, Scope *scope, const Node *statements, Value *out);

static Scope *new_scope(Jinja *jinja, Scope *parent) {
    Scope *scope = JINJA_NEW(jinja, Scope, 1);
    scope->parent = parent;
    return scope;
}

static void define(Jinja *jinja, Scope *scope, Text name, Value value) {
    jinja_dict_put(jinja, &scope->variables, jinja_string(name, false), value);
}

static Value look_up(Jinja *jinja, Scope *scope, Text name) {
    for (; scope; scope = scope->parent) {
        jinja_spend(jinja, 1);
        const Value *value = jinja_dict_find(jinja, &scope->variables, jinja_string(name, false));
        scope->was_read |= value != NULL;
        if (value) return *value;
    }
    const Builtin *global = jinja_find_global(name);
    return global ? (Value){.kind = VALUE_BUILTIN, .builtin = global} : jinja_undefined(name);
}

static void assign(Jinja *jinja, Scope *scope, const Node *target, Value value) {
    if (target->kind == NODE_NAME) return define(jinja, scope, target->name, value);
    if (target->kind == NODE_ATTRIBUTE) {
        Value space = jinja_expect(jinja, evaluate(jinja, scope, target->subject), VALUE_NAMESPACE);
        jinja->change_count++;
        return jinja_dict_put(jinja, space.dict, jinja_string(target->name, false), value);
    }
    Value items = jinja_iterate(jinja, value);
    size_t index = 0, count = jinja_length(jinja, items);
    const Node *part = target->items;
    jinja_enter(jinja);
    for (; part && index < count; part = part->next)
        assign(jinja, scope, part, jinja_item(items, index++));
    jinja_leave(jinja);
    if (part || index < count) jinja_fail(jinja, "too %s values to unpack", part ? "few" : "many");
}

static Value capture(Jinja *jinja, Scope *scope, const Node *statements) {
    Value out = JINJA_LITERAL("");
    execute(jinja, scope, statements, &out);
    return out;
}

// The index of the argument for the parameter at `position`, or the count if there is none.
static size_t find_argument(const Arguments *arguments, size_t position, Text name) {
    if (position < arguments->positional_count) return position;
    size_t index = arguments->positional_count;
    while (index < arguments->count && !text_equal(arguments->keywords[index], name)) index++;
    return index;
}

static Value call_macro(Jinja *jinja, Value macro, const Arguments *arguments) {
    const Node *node = macro.macro.node;
    Scope *scope = new_scope(jinja, macro.macro.scope);
    size_t position = 0, used_count = 0;
    for (const Node *parameter = node->items; parameter; parameter = parameter->next) {
        size_t index = find_argument(arguments, position++, parameter->name);
        used_count += index < arguments->count;
        Value value = index < arguments->count ? arguments->values[index]
                      : parameter->subject     ? evaluate(jinja, scope, parameter->subject)
                                               : jinja_undefined(parameter->name);
        define(jinja, scope, parameter->name, value);
    }
    if (used_count < arguments->count)
        jinja_fail(jinja, "'%.*s' got an argument that it does not take", TEXT_ARGS(node->name));
    return capture(jinja, scope, node->body);
}

// Not inlined, so that only calls have the arguments on their stack.
__attribute__((noinline)) static Value call(Jinja *jinja, Scope *scope, const Node *node,
                                            Value callee) {
    Arguments arguments;
    arguments.count = arguments.positional_count = 0;
    for (const Node *item = node->items; item; item = item->next) {
        arguments.values[arguments.count] = evaluate(jinja, scope, item);
        arguments.keywords[arguments.count++] = item->keyword;
        arguments.positional_count += !item->keyword.size;
    }
    if (callee.kind == VALUE_MACRO) return call_macro(jinja, callee, &arguments);
    jinja_expect(jinja, callee, VALUE_BUILTIN);
    Value subject = callee.subject ? *callee.subject : JINJA_NONE;
    return jinja_call_builtin(jinja, callee.builtin, subject, &arguments);
}

static Value call_on(Jinja *jinja, Scope *scope, const Node *node, const Builtin *builtin,
                     Value subject) {
    Value callee = {.kind = VALUE_BUILTIN, .builtin = builtin, .subject = &subject};
    return call(jinja, scope, node, callee);
}

// Whether a call is space.list.append(item) or space.list.pop(index), on a namespace's list.
static bool changes_list(Jinja *jinja, Scope *scope, const Node *callee, Value subject) {
    const Node *member = callee->subject;
    return subject.kind == VALUE_LIST &&
           (text_is(callee->name, "append") || text_is(callee->name, "pop")) &&
           member->kind == NODE_ATTRIBUTE && member->subject->kind == NODE_NAME &&
           evaluate(jinja, scope, member->subject).kind == VALUE_NAMESPACE;
}

// Jinja's sandbox forbids these, but some of Kimi's templates queue ids with them. Lists never
// change here, so the namespace gets a new one.
static Value change_list(Jinja *jinja, Scope *scope, const Node *node) {
    const Node *member = node->subject->subject, *argument = node->items;
    bool appends = text_is(node->subject->name, "append");
    if (argument ? argument->next || argument->keyword.size : appends)
        jinja_fail(jinja, "'%.*s' takes one argument", TEXT_ARGS(node->subject->name));
    Value value = argument ? evaluate(jinja, scope, argument) : jinja_integer(-1, false);
    Value list = jinja_expect(jinja, evaluate(jinja, scope, member), VALUE_LIST);
    Value taken = JINJA_NONE;
    if (appends) {
        jinja_push(jinja, &list, value);
    } else {
        int64_t index = jinja_expect_integer(jinja, value);
        if (!list.count || (index != 0 && index != -1))
            jinja_fail(jinja, "'pop' takes only the first or last item of a list that has any");
        taken = list.items[index ? list.count - 1 : 0];
        list.items += !index;
        list.count--;
    }
    assign(jinja, scope, member, list);
    return taken;
}

static Value evaluate_call(Jinja *jinja, Scope *scope, const Node *node) {
    const Node *callee = node->subject;
    if (callee->kind != NODE_ATTRIBUTE)
        return call(jinja, scope, node, evaluate(jinja, scope, callee));
    Value subject = evaluate(jinja, scope, callee->subject);
    const Builtin *method = jinja_find_method(subject.kind, callee->name);
    if (method) return call_on(jinja, scope, node, method, subject);
    if (changes_list(jinja, scope, callee, subject)) return change_list(jinja, scope, node);
    Value member = jinja_attribute(jinja, subject, callee->name);
    if (member.kind == VALUE_UNDEFINED)
        jinja_fail(jinja, "the method '%.*s' is not available for %s", TEXT_ARGS(callee->name),
                   jinja_kind_name(subject.kind));
    return call(jinja, scope, node, member);
}

static Value evaluate_list(Jinja *jinja, Scope *scope, const Node *node, ValueKind kind) {
    Value list = {.kind = kind};
    for (const Node *item = node->items; item; item = item->next)
        jinja_push(jinja, &list, evaluate(jinja, scope, item));
    return list;
}

static Value evaluate_dict(Jinja *jinja, Scope *scope, const Node *node) {
    Value dict = jinja_dict(jinja);
    for (const Node *item = node->items; item; item = item->next->next) {
        Value key = evaluate(jinja, scope, item);
        jinja_dict_put(jinja, dict.dict, key, evaluate(jinja, scope, item->next));
    }
    return dict;
}

// The kinds of node that begin by evaluating their subject.
static Value apply(Jinja *jinja, Scope *scope, const Node *node, Value subject) {
    switch (node->kind) {
    case NODE_ATTRIBUTE: return jinja_attribute(jinja, subject, node->name);
    case NODE_SUBSCRIPT:
        return jinja_subscript(jinja, subject, evaluate(jinja, scope, node->operand));
    case NODE_SLICE: {
        Value start = evaluate(jinja, scope, node->items);
        Value stop = evaluate(jinja, scope, node->items->next);
        Value step = evaluate(jinja, scope, node->items->next->next);
        return jinja_slice(jinja, subject, start, stop, step);
    }
    case NODE_FILTER:
    case NODE_TEST:
        if (!node->builtin)
            jinja_unsupported(jinja, node->kind == NODE_TEST ? "test" : "filter", node->name);
        return call_on(jinja, scope, node, node->builtin, subject);
    case NODE_NOT: return jinja_boolean(!jinja_truth(subject));
    case NODE_SIGN:
        subject = jinja_negate(jinja, subject);
        return node->operation == OPERATOR_ADD ? jinja_negate(jinja, subject) : subject;
    case NODE_AND: return jinja_truth(subject) ? evaluate(jinja, scope, node->operand) : subject;
    case NODE_OR: return jinja_truth(subject) ? subject : evaluate(jinja, scope, node->operand);
    default:
        return jinja_operate(jinja, node->operation, subject,
                             evaluate(jinja, scope, node->operand));
    }
}

static bool holds(Jinja *jinja, Scope *scope, const Node *condition) {
    return jinja_truth(evaluate(jinja, scope, condition));
}

static Value evaluate_node(Jinja *jinja, Scope *scope, const Node *node) {
    switch (node->kind) {
    case NODE_CONSTANT: return node->constant;
    case NODE_NAME: return look_up(jinja, scope, node->name);
    case NODE_LIST: return evaluate_list(jinja, scope, node, VALUE_LIST);
    case NODE_TUPLE: return evaluate_list(jinja, scope, node, VALUE_TUPLE);
    case NODE_DICT: return evaluate_dict(jinja, scope, node);
    case NODE_CALL: return evaluate_call(jinja, scope, node);
    case NODE_CAPTURE: return capture(jinja, new_scope(jinja, scope), node->body);
    case NODE_CHOICE:
        return evaluate(jinja, scope,
                        holds(jinja, scope, node->condition) ? node->subject : node->otherwise);
    default: return apply(jinja, scope, node, evaluate(jinja, scope, node->subject));
    }
}

static Value evaluate(Jinja *jinja, Scope *scope, const Node *node) {
    int outer_line = jinja->line;
    jinja->line = node->line;
    jinja_enter(jinja);
    Value value = evaluate_node(jinja, scope, node);
    jinja_leave(jinja);
    jinja->line = outer_line;
    return value;
}

static bool loop_has_item(Jinja *jinja, Loop *loop, size_t index) {
    while (index >= loop->item_count && loop->tested_count < loop->candidate_count) {
        Value item = jinja_item(loop->candidates, loop->tested_count++);
        assign(jinja, &loop->condition_scope, loop->node->target, item);
        if (!holds(jinja, &loop->condition_scope, loop->node->condition)) continue;
        jinja_push(jinja, &loop->items, item);
        loop->item_count++;
    }
    return index < loop->item_count;
}

static int64_t loop_length(Jinja *jinja, Loop *loop) {
    loop_has_item(jinja, loop, SIZE_MAX);
    return (int64_t)loop->item_count;
}

Value jinja_loop_attribute(Jinja *jinja, Loop *loop, Text name) {
    int64_t index = (int64_t)loop->index;
    loop->scope.was_read = true; // a namespace may have kept the loop
    if (text_is(name, "index0")) return jinja_integer(index, false);
    if (text_is(name, "index")) return jinja_integer(index + 1, false);
    if (text_is(name, "first")) return jinja_boolean(!index);
    if (text_is(name, "last")) return jinja_boolean(!loop_has_item(jinja, loop, loop->index + 1));
    if (text_is(name, "length")) return jinja_integer(loop_length(jinja, loop), false);
    if (text_is(name, "revindex")) return jinja_integer(loop_length(jinja, loop) - index, false);
    if (text_is(name, "revindex0"))
        return jinja_integer(loop_length(jinja, loop) - index - 1, false);
    if (text_is(name, "depth")) return jinja_integer(1, false);
    if (text_is(name, "depth0")) return jinja_integer(0, false);
    if (text_is(name, "previtem") && index) return jinja_item(loop->items, loop->index - 1);
    if (text_is(name, "nextitem") && loop_has_item(jinja, loop, loop->index + 1))
        return jinja_item(loop->items, loop->index + 1);
    return jinja_undefined(name);
}

static Loop *new_loop(Jinja *jinja, Scope *scope, const Node *node) {
    Loop *loop = JINJA_NEW(jinja, Loop, 1);
    loop->node = node;
    loop->scope.parent = loop->condition_scope.parent = scope;
    loop->candidates = jinja_iterate(jinja, evaluate(jinja, scope, node->subject));
    loop->candidate_count = jinja_length(jinja, loop->candidates);
    loop->items = node->condition ? JINJA_EMPTY_LIST : loop->candidates;
    if (!node->condition) loop->tested_count = loop->item_count = loop->candidate_count;
    return loop;
}

static void loop_begin_turn(Jinja *jinja, Loop *loop, size_t index) {
    loop->index = index;
    jinja_dict_clear(&loop->scope.variables);
    assign(jinja, &loop->scope, loop->node->target, jinja_item(loop->items, index));
    define(jinja, &loop->scope, TEXT("loop"), (Value){.kind = VALUE_LOOP, .loop = loop});
    loop->scope.was_read = false;
}

// Plain Jinja has no `break`, so many templates go through all other messages for each message.
// Two shortcuts keep that linear, and change no result: this one, and that for idle turns below.
static void execute_search(Jinja *jinja, Loop *loop, Value *out) {
    const Node *test = loop->node->body;
    const Value *items = loop->items.items;
    if (!search_covers(&jinja->search, loop->node, loop->items)) {
        JinjaSearch search = {loop->node, items, items + loop->item_count};
        for (size_t index = 0; index < loop->item_count; index++) {
            loop_begin_turn(jinja, loop, index);
            if (holds(jinja, &loop->scope, test->condition)) search.last_match = &items[index];
            if (!search_may_remember(items[index])) search.loop = NULL;
        }
        jinja->search = search;
    }
    if (jinja->search.last_match && jinja->search.last_match >= items)
        execute(jinja, &loop->scope, test->body, out);
}

static Flow execute_for(Jinja *jinja, Scope *scope, const Node *node, Value *out) {
    Loop *loop = new_loop(jinja, scope, node);
    if (loop->items.kind == VALUE_LIST && loop->item_count && search_is_loop(jinja, node)) {
        execute_search(jinja, loop, out);
        return FLOW_ONWARD;
    }
    bool any_turn_finished = false;
    for (size_t index = 0; loop_has_item(jinja, loop, index); index++) {
        loop_begin_turn(jinja, loop, index);
        size_t change_count = jinja->change_count;
        Flow flow = execute(jinja, &loop->scope, node->body, out);
        if (flow == FLOW_BREAK) break;
        any_turn_finished |= flow == FLOW_ONWARD;
        // After a turn that did nothing, and did not look at its item, all others would do the
        // same. The last is run all the same, for a macro or a namespace that outlives the loop.
        bool was_idle = !loop->scope.was_read && jinja->change_count == change_count;
        if (was_idle && !node->condition && node->target->kind == NODE_NAME &&
            index + 2 < loop->item_count)
            index = loop->item_count - 2;
    }
    if (any_turn_finished || !node->otherwise) return FLOW_ONWARD;
    return execute(jinja, new_scope(jinja, scope), node->otherwise, out);
}

static Flow execute_statement(Jinja *jinja, Scope *scope, const Node *node, Value *out) {
    switch (node->kind) {
    case NODE_IF:
        return execute(jinja, scope,
                       holds(jinja, scope, node->condition) ? node->body : node->otherwise, out);
    case NODE_FOR: return execute_for(jinja, scope, node, out);
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_SET: assign(jinja, scope, node->target, evaluate(jinja, scope, node->subject)); break;
    case NODE_MACRO:
        define(jinja, scope, node->name, (Value){.kind = VALUE_MACRO, .macro = {node, scope}});
        break;
    default:
        jinja->change_count++;
        jinja_append(jinja, out, jinja_to_string(jinja, evaluate(jinja, scope, node->subject)));
    }
    return FLOW_ONWARD;
}

static Flow execute(Jinja *jinja, Scope *scope, const Node *statements, Value *out) {
    Flow flow = FLOW_ONWARD;
    jinja_enter(jinja);
    for (const Node *node = statements; node && flow == FLOW_ONWARD; node = node->next) {
        jinja->line = node->line;
        flow = execute_statement(jinja, scope, node, out);
    }
    jinja_leave(jinja);
    return flow;
}

Value jinja_render(Jinja *jinja, const Node *statements, Dict variables) {
    Scope *scope = new_scope(jinja, NULL);
    scope->variables = variables;
    return capture(jinja, scope, statements);
}
