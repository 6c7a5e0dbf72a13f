// The fields that hold an answer's content to a format.
#include "base/common.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/grammar.h"
#include "server/api/openai.h"

enum { MAX_CHOICES = 16384 };

static void set_format(const Fields *fields, const char *key, ResponseFormat format,
                       TurnRules *rules) {
    if (rules->response != RESPONSE_TEXT) {
        fields_refuse(fields, key, "invalid_value",
                      "cannot be combined with another field that sets the format");
    }
    rules->response = format;
}

// vLLM also takes a schema as JSON inside a string.
static bool read_schema(const Fields *fields, const char *key, Arena *arena, TurnRules *rules) {
    const Json *schema = json_get(fields->object, key);
    if (!schema) return false;
    Error cause = {0};
    if (schema->kind == JSON_STRING) schema = json_parse(arena, schema->text, &cause);
    if (cause.kind == ERROR_MEMORY) return api_error_memory(fields->error);
    if (!json_is(schema, JSON_OBJECT) && !json_is(schema, JSON_BOOL))
        return fields_refuse(fields, key, "invalid_type", "must be a JSON schema");
    set_format(fields, key, RESPONSE_JSON_SCHEMA, rules);
    rules->schema = schema;
    return true;
}

// ---- Grammars ----

static void read_gbnf(const Fields *fields, const char *key, TurnRules *rules) {
    Text gbnf = json_text(fields_get(fields, key, JSON_STRING));
    if (!gbnf.size) return;
    set_format(fields, key, RESPONSE_GBNF, rules);
    rules->gbnf = gbnf;
}

// For the GBNF that the field `key` has become. Frees it.
static void set_grammar(const Fields *fields, const char *key, Buffer *gbnf, Arena *arena,
                        TurnRules *rules) {
    set_format(fields, key, RESPONSE_GBNF, rules);
    rules->gbnf = (Text){gbnf->failed ? NULL : arena_copy(arena, buffer_text(gbnf)), gbnf->size};
    if (!rules->gbnf.data) api_error_memory(fields->error);
    buffer_free(gbnf);
}

static void read_custom_grammar(const Fields *fields, const char *key, CustomSyntax syntax,
                                Arena *arena, TurnRules *rules) {
    CustomGrammar grammar = {syntax, json_text(fields_get(fields, key, JSON_STRING))};
    if (!grammar.definition.size || !fields_ok(fields)) return;
    Buffer gbnf = {0};
    Error cause;
    if (custom_grammar_append_root(&gbnf, grammar, &cause)) {
        set_grammar(fields, key, &gbnf, arena, rules);
        return;
    }
    buffer_free(&gbnf);
    if (cause.kind == ERROR_MEMORY) api_error_memory(fields->error);
    fields_refuse(fields, key,
                  cause.kind == ERROR_UNSUPPORTED ? "unsupported_value" : "invalid_value",
                  "is refused: %s", cause.message);
}

// vLLM takes two notations in one field, and tells them apart by how a rule is defined.
static void read_gbnf_or_lark(const Fields *fields, const char *key, Arena *arena,
                              TurnRules *rules) {
    Text text = json_text(json_get(fields->object, key));
    if (memmem(text.data, text.size, "::=", strlen("::="))) {
        read_gbnf(fields, key, rules);
    } else {
        read_custom_grammar(fields, key, CUSTOM_LARK, arena, rules);
    }
}

static void read_choices(const Fields *fields, const char *key, Arena *arena, TurnRules *rules) {
    const Json *choices = fields_get(fields, key, JSON_ARRAY);
    if (!choices || !choices->count) return;
    if (choices->count > MAX_CHOICES)
        fields_refuse(fields, key, "invalid_value", "may hold at most %d strings", MAX_CHOICES);
    Buffer gbnf = {0};
    for (size_t i = 0; i < choices->count && fields_ok(fields); i++) {
        if (choices->items[i].kind != JSON_STRING)
            fields_refuse(fields, key, "invalid_type", "must be an array of strings");
        buffer_append_text(&gbnf, i ? TEXT(" | ") : TEXT("root ::= "));
        grammar_append_literal(&gbnf, json_text(&choices->items[i]));
    }
    set_grammar(fields, key, &gbnf, arena, rules);
}

// ---- Each API's fields ----

static ResponseFormat read_format_type(const Fields *format) {
    static const char *const types[] = {[RESPONSE_TEXT] = "text",
                                        [RESPONSE_JSON_OBJECT] = "json_object",
                                        [RESPONSE_JSON_SCHEMA] = "json_schema"};
    return fields_keyword(format, "type", types, COUNT_OF(types));
}

// Chat puts the schema in a wrapper, beside its name. Any other member there is a schema that has
// lost its way, and would hold nothing.
static bool read_wrapped_schema(const Fields *format, Arena *arena, TurnRules *rules) {
    Fields wrapper = fields_object(format, "json_schema");
    fields_get(&wrapper, "strict", JSON_BOOL);
    if (read_schema(&wrapper, "schema", arena, rules)) return true;
    for (size_t i = 0; wrapper.object && i < wrapper.object->count; i++) {
        const Json *member = &wrapper.object->items[i];
        if (member->kind != JSON_NULL && !text_is(member->key, "name") &&
            !text_is(member->key, "description") && !text_is(member->key, "strict"))
            fields_refuse(&wrapper, "schema", "missing_required_parameter",
                          "is required, and must hold the schema");
    }
    return false;
}

// An object with a `type`. Its `strict` changes nothing, since every schema is enforced, and as in
// llama-server a schema counts beside `json_object` too. `usual_key` is where its dialect has that.
static void read_typed_format(const Fields *owner, const char *key, const char *usual_key,
                              Arena *arena, TurnRules *rules) {
    Fields format = fields_object(owner, key);
    if (!format.object || !format.object->count) return;
    bool is_typed = json_get(format.object, "type") || !json_get(format.object, "schema");
    if (is_typed) fields_require(&format, "type", JSON_STRING);
    ResponseFormat type = is_typed ? read_format_type(&format) : RESPONSE_JSON_SCHEMA;
    if (type == RESPONSE_TEXT) return;
    fields_get(&format, "strict", JSON_BOOL);
    if (read_schema(&format, "schema", arena, rules)) {
        Fields wrapper = fields_object(&format, "json_schema");
        read_schema(&wrapper, "schema", arena, rules); // which refuses a second one
    } else if (!read_wrapped_schema(&format, arena, rules)) {
        if (type == RESPONSE_JSON_SCHEMA) fields_require(&format, usual_key, JSON_OBJECT);
        set_format(owner, key, RESPONSE_JSON_OBJECT, rules);
    }
}

// Each dialect's own field. A client may send any of them to any route.
static void read_typed_formats(const Fields *body, Arena *arena, TurnRules *rules) {
    read_typed_format(body, "response_format", "json_schema", arena, rules);
    if (json_is(json_get(body->object, "text"), JSON_OBJECT)) {
        Fields text = fields_object(body, "text");
        read_typed_format(&text, "format", "schema", arena, rules);
    }
    Fields output = fields_object(body, "output_config");
    read_typed_format(&output, "format", "schema", arena, rules);
    if (!json_get(output.object, "format")) // its name while in beta
        read_typed_format(body, "output_format", "schema", arena, rules);
}

static void read_structured_outputs(const Fields *body, Arena *arena, TurnRules *rules) {
    Fields outputs = fields_object(body, "structured_outputs");
    fields_refuse_unsupported(&outputs, &(Unsupported){.name = "structural_tag"}, 1);
    read_schema(&outputs, "json", arena, rules);
    read_gbnf_or_lark(&outputs, "grammar", arena, rules);
    read_custom_grammar(&outputs, "regex", CUSTOM_REGEX, arena, rules);
    read_choices(&outputs, "choice", arena, rules);
    if (fields_bool(&outputs, "json_object", false))
        set_format(&outputs, "json_object", RESPONSE_JSON_OBJECT, rules);
}

void openai_read_format(const Fields *body, Arena *arena, TurnRules *rules) {
    // vLLM's and SGLang's ways to name a format that is not read here.
    static const Unsupported unsupported[] = {
        {.name = "regex"}, {.name = "ebnf"}, {.name = "structural_tag"}};
    fields_refuse_unsupported(body, unsupported, COUNT_OF(unsupported));
    read_typed_formats(body, arena, rules);
    read_schema(body, "json_schema", arena, rules);
    read_gbnf(body, "grammar", rules);
    read_schema(body, "guided_json", arena, rules);
    read_gbnf_or_lark(body, "guided_grammar", arena, rules);
    read_custom_grammar(body, "guided_regex", CUSTOM_REGEX, arena, rules);
    read_choices(body, "guided_choice", arena, rules);
    read_structured_outputs(body, arena, rules);
}
