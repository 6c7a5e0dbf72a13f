// Reads what a model's files say of the tokens that it may write: tokenizer.ggml.suppress_tokens,
// and the keys of generation_config.json that name tokens. Each means what it does in
// `transformers`.
#include <limits.h>
#include <math.h>

#include "base/common.h"
#include "engine/text/tokenizer/internal.h"

enum { MAX_RULE_TOKENS = 1 << 20, MAX_STOP_STRINGS = 64 };

typedef struct {
    Tokenizer *tokenizer;
    const Json *file;
    size_t token_count; // of all rules so far
    Error *error;
} Reader;

static bool refuse(const Reader *reader, const char *key, const char *form) {
    return error_set(reader->error, ERROR_INVALID, "%s must be %s", key, form);
}

// An id outside the vocabulary is kept: it is never drawn, and never matches.
static bool add_rule(Reader *reader, const char *key, const Json *ids, size_t count,
                     TokenRule rule) {
    if ((reader->token_count += count) > MAX_RULE_TOKENS)
        return error_set(reader->error, ERROR_UNSUPPORTED, "%s names more than %d tokens", key,
                         MAX_RULE_TOKENS);
    int32_t *tokens = ARENA_NEW(&reader->tokenizer->arena, int32_t, count);
    if (!tokens) return error_memory(reader->error);
    for (size_t i = 0; i < count; i++) {
        int64_t id;
        if (!json_integer(&ids[i], &id)) return refuse(reader, key, "made of token ids");
        tokens[i] = id >= 0 && id <= INT32_MAX ? (int32_t)id : NO_TOKEN;
    }
    rule.tokens = (TokenList){tokens, count};
    buffer_append(&reader->tokenizer->rule_list, &rule, sizeof rule);
    return true;
}

// A list of ids, or one id. Each gets a rule of its own.
static bool read_ids(Reader *reader, const char *key, TokenRule rule) {
    const Json *ids = json_get(reader->file, key);
    if (!json_is(ids, JSON_ARRAY)) return !ids || add_rule(reader, key, ids, 1, rule);
    for (size_t i = 0; i < ids->count; i++)
        if (!add_rule(reader, key, &ids->items[i], 1, rule)) return false;
    return true;
}

static bool is_filled_list(const Json *json) {
    return json_is(json, JSON_ARRAY) && json->count;
}

static bool read_bad_words(Reader *reader) {
    const char *key = "bad_words_ids", *form = "a list of lists of token ids";
    const Json *words = json_get(reader->file, key);
    if (words && words->kind != JSON_ARRAY) return refuse(reader, key, form);
    for (size_t i = 0; words && i < words->count; i++) {
        const Json *word = &words->items[i];
        if (!is_filled_list(word)) return refuse(reader, key, form);
        const Tokenizer *tokenizer = reader->tokenizer;
        if (word->count == 1 &&
            tokenizer_is_end(tokenizer, tokenizer_read_id(tokenizer, word->items)))
            continue; // an answer may always end
        if (!add_rule(reader, key, word->items, word->count, (TokenRule){.bias = -INFINITY}))
            return false;
    }
    return true;
}

static bool read_sequence_biases(Reader *reader) {
    const char *key = "sequence_bias", *form = "a list of pairs of token ids and a number";
    const Json *pairs = json_get(reader->file, key);
    if (pairs && pairs->kind != JSON_ARRAY) return refuse(reader, key, form);
    for (size_t i = 0; pairs && i < pairs->count; i++) {
        const Json *pair = &pairs->items[i];
        if (pair->kind != JSON_ARRAY || pair->count != 2 || !is_filled_list(pair->items) ||
            pair->items[1].kind != JSON_NUMBER || isnan(pair->items[1].number))
            return refuse(reader, key, form);
        TokenRule rule = {.bias = (float)fmin(pair->items[1].number, TOKEN_RULE_STRONG_BIAS)};
        if (!add_rule(reader, key, pair->items->items, pair->items->count, rule)) return false;
    }
    return true;
}

static bool read_count(const Reader *reader, const char *key, int *count) {
    const Json *json = json_get(reader->file, key);
    int64_t value = 0;
    if (json && !json_integer(json, &value)) return refuse(reader, key, "a whole number");
    *count = (int)MIN(MAX(value, 0), INT_MAX);
    return true;
}

// Holds the end tokens back until the answer, or the whole sequence, is long enough.
static bool read_least_length(Reader *reader) {
    Tokenizer *tokenizer = reader->tokenizer;
    TokenRule rule = {.bias = -TOKEN_RULE_STRONG_BIAS};
    if (!read_count(reader, "min_new_tokens", &rule.answer_below) ||
        (!rule.answer_below && !read_count(reader, "min_length", &rule.sequence_below)))
        return false;
    if (!rule.answer_below && rule.sequence_below <= 1) return true;
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        if (!tokenizer_is_end(tokenizer, id)) continue;
        int32_t *token = ARENA_NEW(&tokenizer->arena, int32_t, 1);
        if (!token) return error_memory(reader->error);
        *token = id;
        rule.tokens = (TokenList){token, 1};
        buffer_append(&tokenizer->rule_list, &rule, sizeof rule);
    }
    return true;
}

static bool read_stop_strings(Reader *reader) {
    Tokenizer *tokenizer = reader->tokenizer;
    const char *key = "stop_strings";
    const Json *json = json_get(reader->file, key);
    const Json *items = json_is(json, JSON_ARRAY) ? json->items : json;
    size_t count = json_is(json, JSON_ARRAY) ? json->count : json != NULL;
    if (!count) return true;
    if (count > MAX_STOP_STRINGS || tokenizer->eos == NO_TOKEN)
        return error_set(reader->error, ERROR_UNSUPPORTED,
                         "%s needs an end token, and may have at most %d strings", key,
                         MAX_STOP_STRINGS);
    Text *stops = ARENA_NEW(&tokenizer->arena, Text, count);
    if (!stops) return error_memory(reader->error);
    for (size_t i = 0; i < count; i++) {
        Text text = json_text(&items[i]);
        if (!text.size || text.size > TOKEN_RULE_MAX_STOP_BYTES)
            return error_set(reader->error, ERROR_INVALID, "%s must be strings of 1 to %d bytes",
                             key, TOKEN_RULE_MAX_STOP_BYTES);
        stops[i] = (Text){arena_copy(&tokenizer->arena, text), text.size};
        if (!stops[i].data) return error_memory(reader->error);
    }
    tokenizer->rules.stops = stops;
    tokenizer->rules.stop_count = count;
    return true;
}

static bool read_generation_config(Reader *reader) {
    return read_ids(reader, "suppress_tokens", (TokenRule){.bias = -INFINITY}) &&
           read_ids(reader, "begin_suppress_tokens",
                    (TokenRule){.bias = -INFINITY, .answer_below = 1}) &&
           read_ids(reader, "forced_bos_token_id",
                    (TokenRule){.bias = TOKEN_RULE_STRONG_BIAS, .sequence_below = 2}) &&
           read_bad_words(reader) && read_sequence_biases(reader) && read_least_length(reader) &&
           read_count(reader, "no_repeat_ngram_size",
                      &reader->tokenizer->rules.unique_ngram_size) &&
           read_stop_strings(reader);
}

// Folders from before generation_config.json have its keys in config.json.
static bool read_folder(Reader *reader, const Checkpoint *checkpoint) {
    Arena arena = {0};
    bool ok = checkpoint_side_file(checkpoint, "generation_config.json", &arena, &reader->file,
                                   reader->error);
    reader->file = reader->file ?: checkpoint->metadata;
    ok = ok && read_generation_config(reader);
    arena_free(&arena);
    return ok;
}

bool tokenizer_read_rules(Tokenizer *tokenizer, const Checkpoint *checkpoint, Error *error) {
    Reader reader = {tokenizer, checkpoint->metadata, .error = error};
    bool ok =
        checkpoint->kind == CHECKPOINT_GGUF
            ? read_ids(&reader, "tokenizer.ggml.suppress_tokens", (TokenRule){.bias = -INFINITY})
            : read_folder(&reader, checkpoint);
    tokenizer->rules.items = BUFFER_ITEMS(&tokenizer->rule_list, TokenRule);
    tokenizer->rules.count = BUFFER_COUNT(&tokenizer->rule_list, TokenRule);
    return ok && (!tokenizer->rule_list.failed || error_memory(error));
}
