#include "engine/text/grammar/custom.h"

#include "engine/text/grammar/cfg.h"
#include "engine/text/grammar/gbnf.h"

Json custom_grammar_schema(CustomGrammar grammar) {
    static const Json type = {JSON_STRING, .key = TEXT("type"), .text = TEXT("string")};
    return (Json){JSON_OBJECT, .number = grammar.syntax, .text = grammar.definition, .count = 1,
                  .items = &type};
}

CustomGrammar custom_grammar_of(const Json *schema) {
    return json_is(schema, JSON_OBJECT)
               ? (CustomGrammar){(CustomSyntax)schema->number, schema->text}
               : (CustomGrammar){0};
}

static bool check_rules(Text gbnf, const char *rule, Text terminator, Error *error) {
    Grammar grammar;
    if (!gbnf_parse(gbnf, rule, NULL, &grammar, error))
        return error_prefix(error, "the grammar is too large");
    buffer_free(&grammar.nodes);
    if (grammar.root != NODE_NOTHING) return true;
    if (!terminator.size) return error_set(error, ERROR_INVALID, "no text matches the grammar");
    return error_set(
        error, ERROR_INVALID,
        "no text without '%.*s', which ends this model's arguments, matches the grammar",
        TEXT_ARGS(text_trim(terminator)));
}

static bool append_rules(long *work, Buffer *gbnf, const char *rule, CustomGrammar grammar,
                         bool is_raw, const Text *terminators, size_t count, Error *error) {
    if (grammar.definition.size > CUSTOM_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "the grammar is larger than the limit of %d bytes",
                         CUSTOM_MAX_BYTES);
    Cfg cfg = {.error = error};
    languages_init(&cfg.languages);
    cfg.languages.work += *work;
    cfg.languages.is_raw = is_raw;
    cfg.start = grammar.syntax == CUSTOM_LARK ? cfg_read_lark(&cfg, grammar.definition)
                                              : cfg_read_regex(&cfg, grammar.definition, false);
    cfg_remove_left_recursion(&cfg);
    for (size_t i = 0; i < count; i++) cfg_avoid_terminator(&cfg, terminators[i]);
    Buffer rules = {0};
    cfg_write(&cfg, rule, &rules);
    bool ok = cfg_spend(&cfg, rules.size) &&
              check_rules(buffer_text(&rules), rule, count ? *terminators : TEXT(""), error);
    if (ok) buffer_append_text(gbnf, buffer_text(&rules));
    *work = cfg.languages.work;
    buffer_free(&rules);
    cfg_free(&cfg);
    return ok && (!gbnf->failed || error_memory(error));
}

bool custom_grammar_append(long *work, Buffer *gbnf, const char *rule, CustomGrammar grammar,
                           const Text *terminators, size_t count, Error *error) {
    return append_rules(work, gbnf, rule, grammar, count > 0, terminators, count, error);
}

bool custom_grammar_append_root(Buffer *gbnf, CustomGrammar grammar, Error *error) {
    return append_rules(&(long){0}, gbnf, "root", grammar, true, NULL, 0, error);
}
