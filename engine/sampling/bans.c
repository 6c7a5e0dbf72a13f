#include "engine/sampling/bans.h"

#include <math.h>

static bool add_rule(Buffer *rules, TokenRule rule, Arena *arena, Error *error) {
    Text ids = {(const char *)rule.tokens.items, rule.tokens.count * sizeof(int32_t)};
    if (!ids.size) return true;
    rule.tokens.items = (const int32_t *)arena_copy(arena, ids);
    buffer_append(rules, &rule, sizeof rule);
    return (rule.tokens.items && !rules->failed) || error_memory(error);
}

static bool ban_text(Buffer *rules, Text text, const Tokenizer *tokenizer, Arena *arena,
                     Error *error) {
    // As code, it gets no space before it that it does not have.
    TokenizerInput input = {text, true, .is_code = tokenizer_adds_space(tokenizer)};
    Buffer tokens = {0};
    bool ok = tokenizer_encode(tokenizer, &input, &tokens, error) &&
              add_rule(rules, (TokenRule){token_list_of(&tokens), -INFINITY}, arena, error);
    buffer_free(&tokens);
    return ok;
}

// A word has other tokens in the middle of a sentence than at its start.
static bool ban_word(Buffer *rules, Text word, const Tokenizer *tokenizer, Arena *arena,
                     Error *error) {
    while (word.size > 1 && *word.data == ' ') word = text_slice(word, 1, word.size);
    Buffer spaced = {0};
    buffer_append_text(&spaced, TEXT(" "));
    buffer_append_text(&spaced, word);
    bool ok = (!spaced.failed || error_memory(error)) &&
              ban_text(rules, word, tokenizer, arena, error) &&
              ban_text(rules, buffer_text(&spaced), tokenizer, arena, error);
    buffer_free(&spaced);
    return ok;
}

// No outright ban, so that an answer can end where its grammar allows nothing else.
static bool delay_end(Buffer *rules, int32_t token, int min_tokens, Arena *arena, Error *error) {
    return add_rule(rules, (TokenRule){{&token, 1}, -TOKEN_RULE_STRONG_BIAS, min_tokens}, arena,
                    error);
}

static bool delay_ends(Buffer *rules, const Request *request, const Tokenizer *tokenizer,
                       Arena *arena, Error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < request->stop_token_count; i++)
        ok = delay_end(rules, request->stop_tokens[i], request->min_tokens, arena, error);
    for (int32_t token = 0; ok && tokenizer && token < tokenizer_size(tokenizer); token++) {
        if (tokenizer_is_end(tokenizer, token))
            ok = delay_end(rules, token, request->min_tokens, arena, error);
    }
    return ok;
}

bool bans_create(TokenRules *bans, const Request *request, const Tokenizer *tokenizer, Arena *arena,
                 Error *error) {
    if (request->bad_word_count && !tokenizer)
        return error_set(error, ERROR_UNSUPPORTED, "bad words need a tokenizer");
    Buffer rules = {0};
    bool ok = request->min_tokens <= 0 || delay_ends(&rules, request, tokenizer, arena, error);
    for (size_t i = 0; ok && i < request->bad_word_count; i++)
        ok = ban_word(&rules, request->bad_words[i], tokenizer, arena, error);
    *bans = (TokenRules){(const TokenRule *)arena_copy(arena, buffer_text(&rules)),
                         BUFFER_COUNT(&rules, TokenRule)};
    buffer_free(&rules);
    return ok && (bans->items || error_memory(error));
}
