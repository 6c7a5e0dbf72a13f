// What the parts of a turn's grammar are written with. For this folder only, and one thread at a
// time. A failure to allocate is recorded in the buffers.
#pragma once

#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/schema.h"
#include "engine/text/turn/formats.h"

enum { RULE_NAME_BYTES = 64 };

typedef struct {
    const TurnPlan *plan;
    const Tokenizer *tokenizer;
    Arena *arena;
    Buffer gbnf;
    Buffer spelled; // int32_t
    long work;      // on all schemas together
    Error *error;
} Writer;

static inline void put(Writer *writer, const char *text) {
    buffer_append_text(&writer->gbnf, text_of(text));
}

static inline void put_literal(Writer *writer, Text text) {
    put(writer, " ");
    grammar_append_literal(&writer->gbnf, text);
}

// Where the vocabulary has a control token for a part of `markup`, that token and its spelling are
// both allowed, and the engine is asked to spell the token for the parser. Holes become the
// rules `id` and `index`.
void put_markup(Writer *writer, const char *markup);
// Defines `rule` as just that.
void put_markup_rule(Writer *writer, const char *rule, const char *markup);

static inline bool may_call_again(const TurnPlan *plan) {
    return plan->format.calls->between && plan->rules.parallel &&
           plan->rules.tool_choice != TOOL_CHOICE_NAMED;
}

// A client passes on the tools of many authors, so one sloppy schema must not fail the request.
static inline SchemaMode mode_of(const Json *function) {
    return json_true(json_get(function, "strict")) ? SCHEMA_STRICT_ARGUMENTS : SCHEMA_FORGIVING;
}

static inline bool check_size(const Writer *writer) {
    return writer->gbnf.size <= GRAMMAR_MAX_BYTES ||
           error_set(writer->error, ERROR_INVALID, "the tools make a grammar of more than %d bytes",
                     GRAMMAR_MAX_BYTES);
}

// Defines `rule` as the arguments of a tool, in a format with ARGUMENTS_PARAMETERS.
bool put_parameter_list(Writer *writer, const char *rule, const Json *function);
// Defines the rules that all such lists share.
void put_parameter_rules(Writer *writer);
// Defines `rule` as values of `schema` with one of `types`, as Python prints them.
bool put_python_value(Writer *writer, const char *rule, const Json *function, const Json *schema,
                      unsigned types);
// Defines the rules that all such values share.
void put_python_rules(Writer *writer);
// Defines `call` as the name and the arguments of any tool that may be called, and `open-call` as
// the same for a loose call, without its end. The caller defines `before-arguments`,
// `after-arguments` and `loose-head`.
bool put_tools(Writer *writer);
// Defines `root` for the Harmony format, and those two. The caller defines `blank` and `response`.
void put_harmony_root(Writer *writer, bool has_budget);
