// Writes the one grammar of a turn:
//
//   root   ::= [thinking] answer
//   answer ::= calls | content [calls]      as far as the rules and the format allow each
//   calls  ::= opener call (between call)*  where each tool has a `call` of its own
#include <ctype.h>
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar.h"
#include "engine/text/grammar/interner.h"
#include "engine/text/schema.h"
#include "engine/text/turn/formats.h"
#include "engine/text/turn/values.h"

enum { MAX_TOOLS = 1024, MAX_PARAMETERS = 1024, RULE_NAME_BYTES = 64 };

typedef struct {
    const TurnPlan *plan;
    const Tokenizer *tokenizer;
    Arena *arena;
    Buffer gbnf;
    Buffer spelled; // int32_t
    long work;      // on all schemas together
    Error *error;
} Writer;

static void put(Writer *writer, const char *text) {
    buffer_append_text(&writer->gbnf, text_of(text));
}

static void put_literal(Writer *writer, Text text) {
    put(writer, " ");
    grammar_append_literal(&writer->gbnf, text);
}

static void spell_token(Writer *writer, int32_t token) {
    for (size_t i = 0; i < BUFFER_COUNT(&writer->spelled, int32_t); i++)
        if (BUFFER_ITEMS(&writer->spelled, int32_t)[i] == token) return;
    buffer_append(&writer->spelled, &token, sizeof token);
}

// Where the vocabulary has a control token for a part of `markup`, that token and its spelling are
// both allowed, and the engine is asked to spell the token for the parser.
static void put_markup(Writer *writer, const char *markup) {
    Buffer tokens = {0};
    Text rest = text_of(markup);
    TokenizerInput input = {.text = rest, .parse_control = true};
    writer->gbnf.failed |= !tokenizer_encode(writer->tokenizer, &input, &tokens, writer->error);
    for (size_t i = 0; i < BUFFER_COUNT(&tokens, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(&tokens, int32_t)[i];
        Text piece = tokenizer_piece(writer->tokenizer, token);
        const char *found = memmem(rest.data, rest.size, piece.data, piece.size);
        if (!found || !tokenizer_is_control(writer->tokenizer, token)) continue;
        size_t start = (size_t)(found - rest.data);
        put_literal(writer, text_slice(rest, 0, start));
        buffer_printf(&writer->gbnf, " (<[%d]> |", token);
        put_literal(writer, piece);
        put(writer, ")");
        spell_token(writer, token);
        rest = text_slice(rest, start + piece.size, rest.size);
    }
    put_literal(writer, rest);
    buffer_free(&tokens);
}

static bool check_size(const Writer *writer) {
    return writer->gbnf.size <= GRAMMAR_MAX_BYTES ||
           error_set(writer->error, ERROR_INVALID, "the tools make a grammar of more than %d bytes",
                     GRAMMAR_MAX_BYTES);
}

// ---- Arguments ----

// A client passes on the tools of many authors, so one sloppy schema must not fail the request.
static SchemaMode mode_of(const Json *function) {
    return json_true(json_get(function, "strict")) ? SCHEMA_STRICT : SCHEMA_FORGIVING;
}

static bool put_json_arguments(Writer *writer, const char *rule, const Json *function) {
    const Json *root = json_get(function, "parameters");
    if (!root) {
        buffer_printf(&writer->gbnf, "%s ::= \"{}\"\n", rule);
        return true;
    }
    // Arguments are an object, whether or not their schema says so.
    Json *members = ARENA_NEW(writer->arena, Json, root->count + 1);
    if (!members) return error_memory(writer->error);
    Json schema = {JSON_OBJECT, .items = members};
    for (size_t i = 0; i < root->count; i++)
        if (!text_is(root->items[i].key, "type")) members[schema.count++] = root->items[i];
    members[schema.count++] = (Json){JSON_STRING, .key = TEXT("type"), .text = TEXT("object")};
    return schema_append_part(&writer->work, &writer->gbnf, rule, &schema, root, mode_of(function),
                              writer->error);
}

static bool put_parameter(Writer *writer, const char *rule, const Json *function, Text name,
                          const Json *schema) {
    if (memchr(name.data, '\n', name.size) || memchr(name.data, '\0', name.size))
        return error_set(writer->error, ERROR_INVALID, "a parameter's name must be one line");
    ValueShape shape;
    value_shape(&shape, function, schema);
    char json_rule[2 * RULE_NAME_BYTES];
    snprintf(json_rule, sizeof json_rule, "%s-json", rule);
    // Even where it goes unused, the schema's grammar finds what is wrong with the schema.
    size_t start = writer->gbnf.size;
    if (!schema_append_part(&writer->work, &writer->gbnf, json_rule, schema,
                            json_get(function, "parameters"), mode_of(function), writer->error))
        return error_prefix(writer->error, "parameter '%.*s'", TEXT_ARGS(name));
    if (!check_size(writer)) return false;
    if (!shape.is_json) buffer_truncate(&writer->gbnf, start);

    buffer_printf(&writer->gbnf, "%s ::= parameter-open", rule);
    put_literal(writer, name);
    put_literal(writer, TEXT(PARAMETER_BEFORE_VALUE));
    put(writer, " (");
    if (shape.is_text || shape.is_json) {
        put(writer, shape.is_text ? "parameter-text" : json_rule);
    } else {
        put_literal(writer, shape.words[0]);
    }
    value_append_words(&writer->gbnf, &shape);
    put(writer, ") parameter-close\n");
    return true;
}

static bool lists_name(const Json *names, Text name) {
    for (size_t i = 0; json_is(names, JSON_ARRAY) && i < names->count; i++)
        if (text_equal(json_text(&names->items[i]), name)) return true;
    return false;
}

// A list of parameters can follow "properties" and "required", and no more.
static bool check_strict_list(const Json *schema, Error *error) {
    static const char *const others[] = {"anyOf",
                                         "oneOf",
                                         "allOf",
                                         "not",
                                         "if",
                                         "enum",
                                         "const",
                                         "minProperties",
                                         "maxProperties",
                                         "patternProperties",
                                         "propertyNames",
                                         "dependentRequired",
                                         "dependentSchemas"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (json_get(schema, others[i]))
            return error_set(error, ERROR_UNSUPPORTED,
                             "'%s' cannot be enforced across parameters in this model's format",
                             others[i]);
    }
    const Json *properties = json_get(schema, "properties"), *names = json_get(schema, "required");
    return ((!properties || properties->kind == JSON_OBJECT) &&
            (!names || names->kind == JSON_ARRAY)) ||
           error_set(error, ERROR_INVALID,
                     "'properties' must be an object, and 'required' an array");
}

static const Json *member_of_kind(const Json *object, const char *key, JsonKind kind) {
    const Json *member = json_get(object, key);
    return json_is(member, kind) ? member : NULL;
}

// The properties in their order, and then the required names that are not among them.
static bool put_parameter_list(Writer *writer, const char *rule, const Json *function) {
    static const Json anything = {JSON_BOOL, .boolean = true};
    const Json *root = json_get(function, "parameters"), *schema = value_parameters(function);
    bool is_strict = mode_of(function) == SCHEMA_STRICT;
    if (is_strict && root && !schema)
        return error_set(writer->error, ERROR_INVALID, "the schema's $ref points at nothing");
    if (is_strict && !check_strict_list(schema, writer->error)) return false;
    const Json *properties = member_of_kind(schema, "properties", JSON_OBJECT);
    const Json *names = member_of_kind(schema, "required", JSON_ARRAY);
    size_t described = properties ? properties->count : 0, required = names ? names->count : 0;
    if (MAX(described, required) > MAX_PARAMETERS)
        return error_set(writer->error, ERROR_INVALID, "there are more than %d parameters",
                         MAX_PARAMETERS);
    const Json *more = json_get(schema, "additionalProperties");
    bool takes_any = !more || json_true(more);
    Buffer list = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < described + required; i++) {
        Text name =
            i < described ? properties->items[i].key : json_text(&names->items[i - described]);
        const Json *property = json_get(properties, name.data);
        if (i >= described && (property || !name.size)) continue;
        char parameter[RULE_NAME_BYTES + 24];
        snprintf(parameter, sizeof parameter, "%s-%zu", rule, i);
        if (is_strict && i >= described && !takes_any) {
            ok = error_set(writer->error, ERROR_INVALID,
                           "the required parameter '%.*s' is not in 'properties'", TEXT_ARGS(name));
            break;
        }
        ok = put_parameter(writer, parameter, function, name, property ? property : &anything);
        buffer_printf(&list, " %s%s", parameter, lists_name(names, name) ? "" : "?");
    }
    bool is_free = root && !properties && !names && takes_any && !is_strict;
    buffer_printf(&writer->gbnf, "%s ::= \"\"%s\n", rule,
                  is_free ? " parameter-any*" : buffer_text(&list).data);
    writer->gbnf.failed |= list.failed;
    buffer_free(&list);
    return ok;
}

static void put_parameter_rules(Writer *writer) {
    put(writer, "parameter-open ::=");
    put_markup(writer, PARAMETER_BEFORE_NAME);
    put(writer, "\nparameter-close ::=");
    put_markup(writer, PARAMETER_AFTER_VALUE);
    put(writer, "\nparameter-any ::= parameter-open [^>\\n\\x00]+");
    put_literal(writer, TEXT(PARAMETER_BEFORE_VALUE));
    put(writer, " parameter-text parameter-close\n");
    grammar_append_text_without(&writer->gbnf, "parameter-text", &TEXT(PARAMETER_END), 1);
}

// ---- Calls ----

// `names` are those of the tools before it.
static bool check_function(Interner *names, const Json *function, Text name, Error *error) {
    bool is_plain = name.size && name.size <= TURN_MAX_NAME_BYTES;
    for (size_t i = 0; is_plain && i < name.size; i++) is_plain = turn_is_name_byte(name.data[i]);
    if (!is_plain)
        return error_set(error, ERROR_INVALID,
                         "a name must be 1 to %d bytes, without blanks or any of \"\\<>[]",
                         TURN_MAX_NAME_BYTES);
    uint32_t known_count = names->count, number = interner_add(names, name.data, name.size);
    if (names->failed) return error_memory(error);
    if (number < known_count)
        return error_set(error, ERROR_INVALID, "an earlier tool has the same name");
    const Json *parameters = json_get(function, "parameters");
    bool is_object = json_is(parameters, JSON_OBJECT) &&
                     (mode_of(function) == SCHEMA_FORGIVING ||
                      schema_guess_types(json_get(parameters, "type")) & TYPE_OBJECT);
    return !parameters || is_object ||
           error_set(error, ERROR_INVALID, "its parameters must be the schema of an object");
}

// Defines `call` as the name and the arguments of any tool that may be called.
static bool put_tools(Writer *writer) {
    const TurnRules *rules = &writer->plan->rules;
    Buffer choices = {0};
    Interner names = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < rules->tools->count; i++) {
        const Json *function = json_get(&rules->tools->items[i], "function");
        Text name = json_text(json_get(function, "name"));
        if (rules->tool_choice == TOOL_CHOICE_NAMED && !text_equal(name, rules->tool_name))
            continue;
        char rule[RULE_NAME_BYTES];
        snprintf(rule, sizeof rule, "tool-%zu", i);
        ok = check_function(&names, function, name, writer->error) &&
             (writer->plan->format.calls->has_parameters
                  ? put_parameter_list(writer, rule, function)
                  : put_json_arguments(writer, rule, function)) &&
             check_size(writer);
        if (!ok) (void)error_prefix(writer->error, "tool '%.*s'", TEXT_ARGS(name));
        buffer_append_text(&choices, choices.size ? TEXT(" | ") : TEXT(" "));
        grammar_append_literal(&choices, name);
        buffer_printf(&choices, " before-arguments %s", rule);
    }
    buffer_printf(&writer->gbnf, "call ::= (%s) after-arguments\n", buffer_text(&choices).data);
    writer->gbnf.failed |= choices.failed;
    buffer_free(&choices);
    interner_free(&names);
    return ok;
}

// Defines `rule` as an optional id and then `markup`.
static void put_id_and_markup(Writer *writer, const char *rule, const char *before_id,
                              const char *id, const char *markup) {
    buffer_printf(&writer->gbnf, "%s ::=", rule);
    if (before_id) {
        put(writer, " (");
        put_markup(writer, before_id);
        buffer_printf(&writer->gbnf, " %s)?", id);
    }
    put_markup(writer, markup);
    put(writer, "\n");
}

static bool put_calls(Writer *writer) {
    const CallFormat *format = writer->plan->format.calls;
    const TurnRules *rules = &writer->plan->rules;
    put(writer, "calls ::= (");
    for (size_t i = 0; i < TURN_MAX_OPENERS && format->openers[i]; i++) {
        if (i) put(writer, " |");
        put_markup(writer, format->openers[i]);
    }
    put(writer, ")");
    put_markup(writer, format->before_name);
    put(writer, " call");
    if (format->between && rules->parallel && rules->tool_choice != TOOL_CHOICE_NAMED) {
        put(writer, " (");
        put_markup(writer, format->between);
        put(writer, " call)*");
    }
    put_markup(writer, format->end);
    // Without the blank, a model that ends its line would be forced into another call.
    buffer_printf(&writer->gbnf, " blank\nid ::= [0-9A-Za-z]{%d}\n", TURN_ID_BYTES);
    put_id_and_markup(writer, "before-arguments", format->id_marker, "id",
                      format->before_arguments);
    put_id_and_markup(writer, "after-arguments", format->id_member, "\"\\\"\" id \"\\\"\"",
                      format->after_arguments);
    if (format->has_parameters) put_parameter_rules(writer);
    return put_tools(writer);
}

// ---- Content ----

// Defines `rule` as any text that does not start, blanks aside, with one of the ASCII markers: it
// follows a marker for a while, and then ends or goes where none of them goes.
static void put_text_not_starting(Writer *writer, const char *rule, const Text *markers,
                                  size_t count) {
    buffer_printf(&writer->gbnf, "%s ::= [ \\t\\r\\n]* (\"\"", rule);
    for (size_t i = 0; i < count; i++) {
        for (size_t size = 0; size < markers[i].size; size++) {
            Text start = text_slice(markers[i], 0, size);
            put(writer, " |");
            put_literal(writer, start);
            put(writer, size ? " ([^" : " ([^ \\t\\r\\n");
            for (size_t other = 0; other < count; other++)
                if (markers[other].size > size && text_starts_with(markers[other], start))
                    buffer_printf(&writer->gbnf, "\\x%02x", (unsigned)markers[other].data[size]);
            put(writer, "] .*)?");
        }
    }
    put(writer, ")\n");
}

// Copies a request's own grammar, with a prefix on each rule's name so that it fits in this one.
static void put_renamed_grammar(Writer *writer, Text gbnf) {
    static const char opening[] = "\"[<{#", closing[] = "\"]>}\n";
    char end = 0; // of the terminal, count or comment that is being copied
    bool in_name = false;
    for (size_t at = 0; at < gbnf.size; at++) {
        char byte = gbnf.data[at];
        bool was_in_name = in_name;
        in_name = !end && (isalnum((uint8_t)byte) || byte == '-' || byte == '_');
        if (in_name && !was_in_name) put(writer, "grammar-");
        size_t escaped = byte == '\\' && (end == '"' || end == ']') && at + 1 < gbnf.size;
        buffer_append(&writer->gbnf, gbnf.data + at, 1 + escaped);
        at += escaped;
        const char *found = memchr(opening, byte, sizeof opening - 1);
        if (!end && found) {
            end = closing[found - opening];
        } else if (byte == end) {
            end = 0;
        }
    }
    put(writer, "\nresponse ::= grammar-root\n");
}

static bool put_response(Writer *writer) {
    const TurnRules *rules = &writer->plan->rules;
    if (rules->response == RESPONSE_GBNF) put_renamed_grammar(writer, rules->gbnf);
    if (rules->response == RESPONSE_GBNF || rules->response == RESPONSE_TEXT) return true;
    const Json *schema = rules->response == RESPONSE_JSON_SCHEMA ? rules->schema : NULL;
    return schema_append_part(&writer->work, &writer->gbnf, "response", schema, NULL,
                              rules->strict ? SCHEMA_STRICT : SCHEMA_LENIENT, writer->error);
}

// Defines `rule` as what follows the thinking. Free text in it does not start with `banned`.
static void put_answer(Writer *writer, const char *rule, Text banned) {
    const CallFormat *format = writer->plan->format.calls;
    const TurnRules *rules = &writer->plan->rules;
    buffer_printf(&writer->gbnf, "%s ::= ", rule);
    if (!format) {
        put(writer, "response\n");
    } else if (rules->tool_choice != TOOL_CHOICE_AUTO) {
        put(writer, "blank calls\n");
    } else if (rules->response != RESPONSE_TEXT) {
        put(writer, "blank calls | response\n");
    } else {
        Text markers[TURN_MAX_OPENERS + 1] = {banned};
        size_t count = banned.size > 0;
        for (size_t i = 0; i < TURN_MAX_OPENERS && format->openers[i]; i++)
            markers[count++] = text_of(format->openers[i]);
        char text[RULE_NAME_BYTES];
        snprintf(text, sizeof text, "%s-text", rule);
        buffer_printf(&writer->gbnf, format->only_at_start ? "%s | blank calls\n" : "%s calls?\n",
                      text);
        if (format->only_at_start) {
            put_text_not_starting(writer, text, markers, count);
        } else {
            grammar_append_text_without(&writer->gbnf, text, markers, count);
        }
    }
}

static void put_root(Writer *writer) {
    const TurnPlan *plan = writer->plan;
    const ThinkingMarkers *markers = &plan->format.thinking;
    put(writer, "blank ::= [ \\n]{0,4}\nroot ::=");
    if (plan->thinking == THINKING_MAY_OPEN) {
        put(writer, " unthought | blank");
        put_markup(writer, markers->open.data);
    }
    if (plan->thinking != THINKING_NEVER) {
        put(writer, " thought");
        put_markup(writer, markers->close.data);
    }
    put(writer,
        plan->thinking != THINKING_NEVER || plan->after_marker ? " blank answer\n" : " answer\n");
    put_answer(writer, "answer", TEXT(""));
    if (plan->thinking == THINKING_MAY_OPEN) put_answer(writer, "unthought", markers->open);
    if (plan->thinking != THINKING_NEVER)
        grammar_append_text_without(&writer->gbnf, "thought", &markers->close, 1);
}

// ---- The plan ----

static bool check_tools(const TurnRules *rules, const char **field, Error *error) {
    *field = "tool_choice";
    if (rules->tool_choice == TOOL_CHOICE_REQUIRED && !rules->tools)
        return error_set(error, ERROR_INVALID, "a tool call is required, but there are no tools");
    if (rules->tool_choice == TOOL_CHOICE_NAMED &&
        !turn_find_function(rules->tools, rules->tool_name))
        return error_set(error, ERROR_INVALID, "there is no tool named '%.*s'",
                         TEXT_ARGS(rules->tool_name));
    *field = "tools";
    return !rules->tools || rules->tools->count <= MAX_TOOLS ||
           error_set(error, ERROR_INVALID, "there are more than %d tools", MAX_TOOLS);
}

static bool keep_results(TurnPlan *plan, const Writer *writer) {
    if (writer->gbnf.failed || writer->spelled.failed) return error_memory(writer->error);
    plan->grammar =
        (Text){arena_copy(writer->arena, buffer_text(&writer->gbnf)), writer->gbnf.size};
    plan->spelled_tokens = (void *)arena_copy(writer->arena, buffer_text(&writer->spelled));
    plan->spelled_token_count = BUFFER_COUNT(&writer->spelled, int32_t);
    return (plan->grammar.data && plan->spelled_tokens) || error_memory(writer->error);
}

bool turn_plan(TurnPlan *plan, TurnFormat format, const TurnRules *rules, TurnStart start,
               const Tokenizer *tokenizer, Arena *arena, const char **field, Error *error) {
    if (!check_tools(rules, field, error)) return false;
    if (!turn_may_call(rules)) format.calls = NULL;
    *plan = (TurnPlan){.format = format,
                       .thinking = start.thinking,
                       .after_marker = start.after_marker,
                       .rules = *rules};
    Writer writer = {plan, tokenizer, arena, .error = error};
    // A request's own grammar comes first, so that its lines keep their numbers in messages.
    bool ok = put_response(&writer);
    if (!ok) *field = "response_format";
    put_root(&writer);
    ok = ok && (!format.calls || put_calls(&writer)) && keep_results(plan, &writer);
    buffer_free(&writer.gbnf);
    buffer_free(&writer.spelled);

    // Free text needs only the spelled tokens, and a grammar that stands alone needs no new names.
    if (!format.calls && rules->response == RESPONSE_TEXT) plan->grammar = TEXT("");
    if (!format.calls && rules->response == RESPONSE_GBNF && start.thinking == THINKING_NEVER)
        plan->grammar = rules->gbnf;
    return ok;
}
