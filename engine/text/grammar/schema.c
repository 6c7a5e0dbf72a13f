// Writes a schema as GBNF.
//
// Each set of subschemas that apply to one value gets a numbered rule. Asking for a set's number
// puts it on the list of rules to write, so recursive schemas need no recursion here. An anyOf or
// oneOf becomes a choice between sets, each with one of its branches. `[]` matches nothing, and the
// parser cuts off whatever leads only there.
#include "engine/text/grammar/schema.h"

#include "base/common.h"
#include "engine/text/grammar/gbnf.h"
#include "engine/text/grammar/rules.h"

enum { WORK_FOR_RULE = 64, RULES_FOR_CASE = 8, MAX_FORGIVING_DERIVED_SIZE = 8192 };

// Runs of blanks and digits are bounded, so that a model that likes them still comes to an end.
static const char *const common_rules[] = {
    "@blank ::= \"\" | \" \" | \"\\n\" [ \\t]{0,32}",
    "@colon ::= \":\" \" \"?",
    "@integer ::= \"-\"? (\"0\" | [1-9] [0-9]{0,18})",
    "@number ::= @integer (\".\" [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?",
    "@hex ::= [0-9a-fA-F]",
    "@unit ::= [0-9a-cefA-CEF] @hex{3} | [dD] [0-7] @hex{2}",
    "@pair ::= [dD] [89abAB] @hex{2} \"\\\\u\" [dD] [c-fC-F] @hex{2}",
    "@character ::= [^\"\\\\\\x00-\\x1f] | \"\\\\\" ([\"\\\\/bfnrt] | \"u\" (@unit | @pair))",
};

static const Json any_object = {JSON_OBJECT, .count = 1,
                                .items =
                                    &(const Json){JSON_STRING, .key = {"type", sizeof "type" - 1},
                                                  .text = {"object", sizeof "object" - 1}}};

// Subschemas that only lead to others are left out, so that all references to one share its rule.
uint32_t rule_for(Compiler *compiler, Together *together) {
    size_t kept = 0;
    for (size_t i = 0; i < together->count; i++)
        if (together->members[i].schema->constrains)
            together->members[kept++] = together->members[i];
    together->count = kept;
    compiler_spend(compiler, kept * 4);
    return interner_add(&compiler->rules, together->members, kept * sizeof together->members[0]);
}

void write_counts(Compiler *compiler, Range counts) {
    WRITE(compiler, "{%u,", counts.low);
    if (counts.high <= MAX_COUNT) WRITE(compiler, "%u", counts.high);
    WRITE(compiler, "}");
}

// A schema with properties or items, but no type, allows any type and surely means the one.
static unsigned intended_types(const Together *together) {
    unsigned types = together_types(together), hinted = 0;
    if (together_find(together, KEY_PROPERTIES)) hinted |= TYPE_OBJECT;
    if (together_find(together, KEY_ITEMS) || together_find(together, KEY_PREFIX_ITEMS))
        hinted |= TYPE_ARRAY;
    return types == ALL_TYPES && hinted ? hinted : types;
}

// ---- Choices ----

// For objects that have the key of this member of `properties`. It is made only once.
static const Json *requiring(Compiler *compiler, const Json *property) {
    const Json *schema =
        compiler_recall(compiler, property, 't') ?: schema_requiring(compiler, property->key);
    compiler_remember(compiler, property, 't', schema);
    return schema;
}

// A schema that requires a key by which `own` differs from the other branch in `both`: a tag, which
// Pydantic does not require if it has a default. NULL if there is none.
static const Json *find_tag(Compiler *compiler, const Together *own, const Together *both) {
    for (size_t i = 0; together_types(own) == TYPE_OBJECT && i < own->count; i++) {
        const Json *properties = own->members[i].schema->at[KEY_PROPERTIES];
        for (size_t j = 0; properties && j < properties->count && !compiler->failed; j++) {
            const Json *property = &properties->items[j];
            Together value;
            together_property(compiler, own, property->key, &value);
            if (!together_values(&value)) continue;
            together_property(compiler, both, property->key, &value);
            if (together_impossible(compiler, &value, 1)) return requiring(compiler, property);
        }
    }
    return NULL;
}

// A schema that forbids a key which the other branch requires, and `own` does not mention. NULL if
// there is none.
static const Json *find_foreign_key(Compiler *compiler, const Together *own, const Together *both) {
    for (size_t i = own->count; intended_types(own) == TYPE_OBJECT && i < both->count; i++) {
        const Json *required = both->members[i].schema->at[KEY_REQUIRED];
        for (size_t j = 0; required && j < required->count && !compiler->failed; j++) {
            Text key = required->items[j].text;
            if (!together_declares(compiler, own, key) && !together_requires(compiler, own, key))
                return schema_forbidding(compiler, key);
        }
    }
    return NULL;
}

// A schema for values of `own` that fail `other`. Its negation lacks one way to do so: to have a
// key that it does not allow.
static const Json *failing(Compiler *compiler, const Together *own, const Json *other) {
    Together others = {0};
    together_add(compiler, &others, other);
    Buffer ways = {0};
    for (size_t i = 0; together_find(&others, KEY_ADDITIONAL_PROPERTIES) && i < own->count; i++) {
        const Subschema *schema = own->members[i].schema;
        const Json *properties = schema->is_derived ? NULL : schema->at[KEY_PROPERTIES];
        for (size_t j = 0; properties && j < properties->count && !compiler->failed; j++) {
            Together value;
            together_property(compiler, &others, properties->items[j].key, &value);
            if (!together_types(&value))
                buffer_append(&ways, requiring(compiler, &properties->items[j]), sizeof(Json));
        }
    }
    if (!ways.size) return schema_not(compiler, other);
    buffer_append(&ways, schema_not(compiler, other), sizeof(Json));
    return schema_any_of(compiler, &ways);
}

// Narrows a branch of a oneOf until no value of it satisfies another.
static void exclude_others(Compiler *compiler, Together *branch, const Json *branches, size_t own) {
    for (size_t i = 0; i < branches->count && !compiler->failed; i++) {
        if (i == own) continue;
        Together both = *branch;
        together_add(compiler, &both, &branches->items[i]);
        if (together_impossible(compiler, &both, 0)) continue;
        compiler->narrowed = compiler->branching = KEY_ONE_OF;
        const Json *narrower = find_tag(compiler, branch, &both);
        if (!narrower) narrower = find_foreign_key(compiler, branch, &both);
        if (!narrower) narrower = failing(compiler, branch, &branches->items[i]);
        together_add(compiler, branch, narrower);
    }
}

// Whether a choice that the compiler made can be left out. Such choices multiply each other.
static bool may_skip(Compiler *compiler, const Together *together, const Json *branches) {
    for (size_t i = 0; i < branches->count; i++)
        if (together_has(compiler, together, &branches->items[i])) return true;
    return compiler->mode == SCHEMA_FORGIVING &&
           (compiler->derived_size > MAX_FORGIVING_DERIVED_SIZE ||
            together->count > MAX_TOGETHER / 2 || !compiler_has_room(compiler));
}

// False if the set has no anyOf or oneOf left to settle.
static bool write_branches(Compiler *compiler, Together *together, uint32_t id) {
    Choice choice = together_take_choice(together);
    while (choice.is_derived && may_skip(compiler, together, choice.branches))
        choice = together_take_choice(together);
    if (!choice.branches) return false;
    const Json *properties = together_find(together, KEY_PROPERTIES);
    size_t case_size = RULES_FOR_CASE + (properties ? properties->count : 0);
    WRITE(compiler, "@%u ::= []", id);
    for (size_t i = 0; i < choice.branches->count && !compiler->failed; i++) {
        Together branch = *together;
        together_add(compiler, &branch, &choice.branches->items[i]);
        if (choice.is_derived && together_impossible(compiler, &branch, 0)) continue;
        if (choice.keyword == KEY_ONE_OF && compiler->mode != SCHEMA_FORGIVING)
            exclude_others(compiler, &branch, choice.branches, i);
        if (choice.is_derived) compiler->derived_size += case_size;
        WRITE(compiler, " | @%u", rule_for(compiler, &branch));
    }
    WRITE(compiler, "\n");
    return true;
}

static void write_types(Compiler *compiler, const Together *together, uint32_t id) {
    static const struct {
        unsigned types;
        const char *name;
        void (*write)(Compiler *, const Together *, uint32_t id);
    } writers[] = {
        {TYPE_NUMBER | TYPE_INTEGER, "number", write_number},
        {TYPE_STRING, "string", write_string},
        {TYPE_ARRAY, "array", write_array},
        {TYPE_OBJECT, "object", write_object},
    };
    static const Json constants[] = {{JSON_NULL}, {JSON_BOOL, .boolean = true}, {JSON_BOOL}};
    unsigned types = intended_types(together);
    WRITE(compiler, "@%u ::= []", id);
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (!(types & TYPE_OF(constants[i].kind)) ||
            !together_lists(compiler, together, &constants[i]))
            continue;
        WRITE(compiler, " | ");
        compiler_append_value(compiler, &compiler->gbnf, &constants[i]);
    }
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        if (types & writers[i].types) WRITE(compiler, " | @%u-%s", id, writers[i].name);
    WRITE(compiler, "\n");
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        if (types & writers[i].types) writers[i].write(compiler, together, id);
}

// ---- The whole ----

// Stops counting once it is past a limit.
static void measure(const Json *json, size_t *value_count, size_t *text_bytes) {
    ++*value_count;
    *text_bytes += json->key.size + json->text.size;
    for (size_t i = 0; i < json->count && *value_count <= SCHEMA_MAX_VALUES; i++)
        measure(&json->items[i], value_count, text_bytes);
}

static bool check_size(const Json *schema, Error *error) {
    size_t value_count = 0, text_bytes = 0;
    measure(schema, &value_count, &text_bytes);
    if (value_count > SCHEMA_MAX_VALUES)
        return error_set(error, ERROR_INVALID, "the schema has more than the limit of %d values",
                         SCHEMA_MAX_VALUES);
    return text_bytes <= SCHEMA_MAX_TEXT_BYTES ||
           error_set(error, ERROR_INVALID, "the schema has more than the limit of %d bytes of text",
                     SCHEMA_MAX_TEXT_BYTES);
}

static void write_rules(Compiler *compiler, const Json *schema) {
    Together together = {0};
    together_add(compiler, &together, schema);
    buffer_append_text(&compiler->gbnf, text_of(compiler->rule));
    WRITE(compiler, " ::= @%u\n", rule_for(compiler, &together));
    for (size_t i = 0; i < COUNT_OF(common_rules); i++) WRITE(compiler, "%s\n", common_rules[i]);
    if (compiler->delimiter) WRITE(compiler, "@null ::= \"null\" | \"None\"\n");

    for (uint32_t id = 0; compiler_spend(compiler, WORK_FOR_RULE) && id < compiler->rules.count;
         id++) {
        Text members = interner_get(&compiler->rules, id);
        memcpy(together.members, members.data, members.size);
        together.count = members.size / sizeof together.members[0];
        if (write_branches(compiler, &together, id)) continue;
        const Json *values = together_values(&together);
        if (values) {
            write_values(compiler, &together, values, id);
        } else {
            write_types(compiler, &together, id);
        }
    }
    if (compiler->has_reference && compiler->has_inner_id)
        compiler_pass_over(compiler, KEY_REF, "where a subschema has an $id of its own");
}

static bool check_rules(Compiler *compiler, bool *is_empty, Error *error) {
    Grammar grammar;
    if (!gbnf_parse(buffer_text(&compiler->gbnf), compiler->rule, NULL, &grammar, error)) {
        compiler->is_past_limit = error->kind == ERROR_INVALID;
        return error_prefix(error, "the schema is too large to turn into a grammar");
    }
    buffer_free(&grammar.nodes);
    *is_empty = grammar.root == NODE_NOTHING;
    if (!*is_empty) return true;
    if (compiler->narrowed != KEY_COUNT)
        compiler_pass_over(compiler, compiler->narrowed,
                           "here: it leaves no value that can be generated");
    COMPILER_FAIL(compiler, ERROR_INVALID, "no value that can be generated satisfies the schema");
    return false;
}

// The delimiter's own rule is the caller's, so for the check another stands in.
static bool check_and_complete(Compiler *compiler, bool *is_empty, Error *error) {
    if (!compiler->delimiter) return check_rules(compiler, is_empty, error);
    size_t size = compiler->gbnf.size;
    WRITE(compiler, "@quote ::= [\"]\n");
    if (!check_rules(compiler, is_empty, error)) return false;
    buffer_truncate(&compiler->gbnf, size);
    WRITE(compiler, "@quote ::= %s\n", compiler->delimiter->rule);
    return !compiler->gbnf.failed || error_memory(error);
}

bool schema_append_part(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                        const Json *root, SchemaMode mode, Error *error) {
    return schema_append_delimited(work, gbnf, rule, schema, root, mode, NULL, error);
}

bool schema_append_delimited(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                             const Json *root, SchemaMode mode, const Delimiter *delimiter,
                             Error *error) {
    if (!schema) schema = &any_object;
    if (!check_size(schema, error)) return false;
    Compiler compiler = {.rule = rule,
                         .root = root ? root : schema,
                         .mode = mode,
                         .delimiter = delimiter,
                         .earlier_bytes = gbnf->size,
                         .narrowed = KEY_COUNT,
                         .branching = KEY_COUNT,
                         .error = error};
    compiler.is_from_pydantic = json_is(json_get(compiler.root, "title"), JSON_STRING);
    compiler.is_from_library = compiler.is_from_pydantic || json_get(compiler.root, "$schema");
    languages_init(&compiler.languages);
    compiler.languages.work += *work;
    compiler.languages.is_raw = delimiter != NULL;
    if (delimiter) compiler.delimitable = language_without(&compiler.languages, delimiter->text);
    write_rules(&compiler, schema);
    *work = compiler.languages.work + (long)compiler.gbnf.size; // for check_rules
    bool is_empty = false, ok = !compiler.failed && check_and_complete(&compiler, &is_empty, error);
    if (compiler.is_past_limit && compiler.branching != KEY_COUNT)
        error_prefix(error, "with the cases that '%s' makes", keyword_name(compiler.branching));
    if (ok) buffer_append_text(gbnf, buffer_text(&compiler.gbnf));

    arena_free(&compiler.arena);
    languages_free(&compiler.languages);
    interner_free(&compiler.known);
    interner_free(&compiler.rules);
    buffer_free(&compiler.known_values);
    buffer_free(&compiler.scratch);
    buffer_free(&compiler.gbnf);
    if (is_empty && mode == SCHEMA_FORGIVING) {
        const Json *type = json_get(schema, "type");
        Json only_type = {JSON_OBJECT, .count = type != NULL, .items = type};
        return schema_append_delimited(work, gbnf, rule, &only_type, NULL, mode, delimiter, error);
    }
    return ok && (!gbnf->failed || error_memory(error));
}
