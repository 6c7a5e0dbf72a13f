// A tokenizer's life, what its readers share, and the questions that it answers.
#include <nettle/base64.h>
#include <stdlib.h>

#include "engine/text/tokenizer/character_map.h"
#include "engine/text/tokenizer/internal.h"

bool tokenizer_add_step(Tokenizer *tokenizer, Step step, Error *error) {
    if (tokenizer->step_count == MAX_STEPS)
        return error_set(error, ERROR_UNSUPPORTED, "there are more than %d steps", MAX_STEPS);
    if (step.kind == STEP_MAP && !character_map_check(step.text, error)) return false;
    if (step.kind != STEP_MAP && step.text.size > STEP_MAX_TEXT_BYTES)
        return error_set(error, ERROR_UNSUPPORTED, "a step inserts more than %d bytes",
                         STEP_MAX_TEXT_BYTES);
    step.text.data = arena_copy(&tokenizer->arena, step.text);
    if (!step.text.data) return error_memory(error);
    tokenizer->steps[tokenizer->step_count++] = step;
    return true;
}

bool tokenizer_add_pattern_step(Tokenizer *tokenizer, Step step, Text pattern, bool literal,
                                Error *error) {
    step.pattern = pattern_compile(pattern, literal, error);
    if (step.pattern && tokenizer_add_step(tokenizer, step, error)) return true;
    pcre2_code_free(step.pattern);
    return false;
}

bool tokenizer_add_replacement(Tokenizer *tokenizer, const char *pattern, const char *text,
                               Error *error) {
    Step step = {.kind = STEP_REPLACE, .text = text_of(text)};
    return tokenizer_add_pattern_step(tokenizer, step, text_of(pattern), false, error);
}

Text tokenizer_decode_base64(Text base64, Buffer *room) {
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t size = BASE64_DECODE_LENGTH(base64.size);
    uint8_t *bytes = buffer_extend(room, size);
    bool ok = bytes && base64_decode_update(&decoder, &size, bytes, base64.size, base64.data);
    return ok ? (Text){(const char *)bytes, size} : TEXT("");
}

bool tokenizer_add_base64_map(Tokenizer *tokenizer, Text spelled, Error *error) {
    if (!spelled.size) return true;
    Buffer map = {0};
    Step step = {STEP_MAP, tokenizer_decode_base64(spelled, &map)};
    bool ok = map.failed ? error_memory(error) : tokenizer_add_step(tokenizer, step, error);
    buffer_free(&map);
    return ok;
}

#define IDEOGRAPH                                                                                  \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"              \
    "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

bool tokenizer_add_bert_normalizer(Tokenizer *tokenizer, BertNormalizer wanted, Error *error) {
    const char *unseen = "[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}](?<![\\t\\n\\r])";
    return (!wanted.cleans || (tokenizer_add_replacement(tokenizer, unseen, "", error) &&
                               tokenizer_add_replacement(tokenizer, "\\s(?<! )", " ", error))) &&
           (!wanted.parts_ideographs ||
            tokenizer_add_replacement(tokenizer, "(?=" IDEOGRAPH ")|(?<=" IDEOGRAPH ")", " ",
                                      error)) &&
           (!wanted.strips_accents ||
            (tokenizer_add_step(tokenizer, (Step){.kind = STEP_NORMALIZE}, error) &&
             tokenizer_add_replacement(tokenizer, "\\p{Mn}", "", error))) &&
           (!wanted.lowers || tokenizer_add_step(tokenizer, (Step){.kind = STEP_LOWER}, error));
}

bool tokenizer_add_word_split(Tokenizer *tokenizer, bool at_punctuation, Error *error) {
    Step spaces = {.kind = STEP_SPLIT, .behavior = SPLIT_REMOVED}, marks = {.kind = STEP_SPLIT};
    return tokenizer_add_pattern_step(tokenizer, spaces, TEXT("\\s+"), false, error) &&
           (!at_punctuation ||
            tokenizer_add_pattern_step(tokenizer, marks, TEXT(PUNCTUATION_PATTERN), false, error));
}

bool tokenizer_add_merges(Tokenizer *tokenizer, const Json *merges, Error *error) {
    if (!json_is(merges, JSON_ARRAY))
        return error_set(error, ERROR_INVALID, "the list of merges is missing");
    for (size_t i = 0; i < merges->count; i++) {
        const Json *merge = &merges->items[i];
        Text line = json_text(merge), left, right;
        const char *space = memchr(line.data, ' ', line.size);
        if (space) {
            left = text_slice(line, 0, (size_t)(space - line.data));
            right = text_slice(line, left.size + 1, line.size);
        } else if (merge->kind == JSON_ARRAY && merge->count == 2) {
            left = json_text(&merge->items[0]);
            right = json_text(&merge->items[1]);
        } else {
            return error_set(error, ERROR_INVALID, "merge %zu is not a pair", i);
        }
        if (!vocabulary_add_merge(&tokenizer->vocabulary, left, right, (uint32_t)i, error))
            return false;
    }
    return true;
}

bool tokenizer_add_to_frame(Tokenizer *tokenizer, Frame *frame, int32_t token, Error *error) {
    const char *side = frame == &tokenizer->before ? "before" : "after";
    if (token == NO_TOKEN)
        return error_set(error, ERROR_INVALID,
                         "the token to put %s a text is not in the vocabulary", side);
    if (frame->count == MAX_FRAME_TOKENS)
        return error_set(error, ERROR_UNSUPPORTED, "more than %d tokens are to be put %s a text",
                         MAX_FRAME_TOKENS, side);
    frame->tokens[frame->count++] = token;
    return true;
}

int32_t tokenizer_read_id(const Tokenizer *tokenizer, const Json *id) {
    int64_t value;
    bool known = json_integer(id, &value) && vocabulary_token(&tokenizer->vocabulary, value);
    return known ? (int32_t)value : NO_TOKEN;
}

void tokenizer_add_flags(Tokenizer *tokenizer, int32_t token, unsigned flags) {
    Token *entry = vocabulary_token(&tokenizer->vocabulary, token);
    if (entry) entry->flags |= flags;
}

static bool index_added_token(Tokenizer *tokenizer, int32_t id, Buffer *scratch, Error *error) {
    unsigned flags = vocabulary_flags(&tokenizer->vocabulary, id);
    if (!(flags & TOKEN_ADDED)) return true;
    Text spelling = vocabulary_spelling(&tokenizer->vocabulary, id);
    // Control tokens are always found in the raw text: only there is each byte's origin known.
    if (!(flags & TOKEN_NORMALIZED) || flags & TOKEN_CONTROL)
        return added_insert(&tokenizer->added, spelling, id) || error_memory(error);
    buffer_truncate(scratch, 0);
    return tokenizer_normalize(tokenizer, spelling, scratch, error) &&
           (added_insert(&tokenizer->normalized_added, buffer_text(scratch), id) ||
            error_memory(error));
}

static bool finish(Tokenizer *tokenizer, Error *error) {
    tokenizer_add_flags(tokenizer, tokenizer->eos, TOKEN_END);
    tokenizer_correct_markers(tokenizer);
    bool byte_level = false;
    for (size_t i = 0; i < tokenizer->step_count; i++)
        byte_level |= tokenizer->steps[i].kind == STEP_SPELL_BYTES;
    bool ok = vocabulary_finish(&tokenizer->vocabulary, byte_level, error);
    Buffer scratch = {0};
    for (int32_t id = 0; ok && id < tokenizer_size(tokenizer); id++)
        ok = index_added_token(tokenizer, id, &scratch, error);
    buffer_free(&scratch);
    return ok;
}

Tokenizer *tokenizer_load(const Checkpoint *checkpoint, Error *error) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        error_memory(error);
        return NULL;
    }
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    bool ok = is_gguf ? tokenizer_read_gguf(tokenizer, checkpoint->metadata, error)
              : checkpoint->kind == CHECKPOINT_FOLDER
                  ? tokenizer_read_folder(tokenizer, checkpoint, error)
                  : tokenizer_read_whisper_cpp(tokenizer, checkpoint->metadata, error);
    if (ok) tokenizer_find_infill(tokenizer, is_gguf ? checkpoint->metadata : NULL);
    if (ok && finish(tokenizer, error) && tokenizer_read_rules(tokenizer, checkpoint, error))
        return tokenizer;
    error_prefix(error, "cannot load the tokenizer of %s", checkpoint->path);
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (size_t i = 0; i < tokenizer->step_count; i++) pcre2_code_free(tokenizer->steps[i].pattern);
    vocabulary_free(&tokenizer->vocabulary);
    added_free(&tokenizer->added);
    added_free(&tokenizer->normalized_added);
    buffer_free(&tokenizer->rule_list);
    arena_free(&tokenizer->arena);
    free(tokenizer);
}

int32_t tokenizer_size(const Tokenizer *tokenizer) {
    return vocabulary_size(&tokenizer->vocabulary);
}

Text tokenizer_piece(const Tokenizer *tokenizer, int32_t token) {
    const Token *entry = vocabulary_token(&tokenizer->vocabulary, token);
    if (!entry) return TEXT("");
    return (Text){tokenizer->vocabulary.texts.data + entry->piece_offset, entry->piece_size};
}

bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t token) {
    return vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_CONTROL;
}

bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t token) {
    return vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_ADDED;
}

bool tokenizer_is_end(const Tokenizer *tokenizer, int32_t token) {
    return vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_END;
}

const TokenRules *tokenizer_rules(const Tokenizer *tokenizer) {
    return &tokenizer->rules;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->eos;
}

bool tokenizer_adds_space(const Tokenizer *tokenizer) {
    for (size_t i = 0; i < tokenizer->step_count; i++) {
        const Step *step = &tokenizer->steps[i];
        bool is_space = text_is(step->text, " ") || text_is(step->text, SPACE_MARK);
        if (is_space && step->kind != STEP_REPLACE) return true;
    }
    return tokenizer->vocabulary.cutting == CUT_AS_WORDPIECE;
}
