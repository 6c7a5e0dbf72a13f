// Reads tokenizers that run on tiktoken: Mistral's tekken.json, Moonshot's tiktoken.model, and
// Whisper's, from vocab.json or from a file of whisper.cpp's.
//
// They need no merges. Any two neighbours that spell a token may merge, the lowest rank first.
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/load/whisper_cpp.h"
#include "engine/text/tokenizer/internal.h"

// For a tekken.json from before they were listed in it.
static const char TEKKEN_SPECIAL_TOKENS[] =
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

static bool add_spelled_token(Vocabulary *vocabulary, int64_t id, Text spelling, Error *error) {
    if (!vocabulary_set(vocabulary, id, spelling, TOKEN_ORDINARY, error)) return false;
    vocabulary_token(vocabulary, id)->rank = (uint32_t)id;
    return true;
}

static bool add_raw_token(Vocabulary *vocabulary, int64_t id, Text bytes, Error *error) {
    Buffer spelling = {0};
    vocabulary_spell_bytes(bytes, &spelling);
    bool ok = spelling.failed ? error_memory(error)
                              : add_spelled_token(vocabulary, id, buffer_text(&spelling), error);
    buffer_free(&spelling);
    return ok;
}

static bool add_base64_token(Vocabulary *vocabulary, int64_t id, Text base64, Error *error) {
    Buffer room = {0};
    Text bytes = tokenizer_decode_base64(base64, &room);
    bool ok = room.failed  ? error_memory(error)
              : bytes.size ? add_raw_token(vocabulary, id, bytes, error)
                           : error_set(error, ERROR_INVALID, "token %d is not in base64", (int)id);
    buffer_free(&room);
    return ok;
}

static bool add_steps(Tokenizer *tokenizer, Text pattern, Error *error) {
    tokenizer->vocabulary.scored = tokenizer->vocabulary.whole_words = true;
    tokenizer->vocabulary.unknown = NO_TOKEN;
    return tokenizer_add_pattern_step(tokenizer, (Step){.kind = STEP_SPLIT}, pattern, false,
                                      error) &&
           tokenizer_add_step(tokenizer, (Step){.kind = STEP_SPELL_BYTES}, error);
}

// They have the first ids. Those that the file does not name are only numbered.
static bool add_tekken_special_tokens(Vocabulary *vocabulary, const Json *list, int64_t count,
                                      Error *error) {
    Text usual = text_of(list ? "" : TEKKEN_SPECIAL_TOKENS);
    for (int64_t id = 0; id < count; id++) {
        char numbered[32];
        snprintf(numbered, sizeof numbered, "<SPECIAL_%d>", (int)id);
        Text name = list && (size_t)id < list->count
                        ? json_text(json_get(&list->items[id], "token_str"))
                        : text_take_until(&usual, ' ');
        if (!vocabulary_set(vocabulary, id, name.size ? name : text_of(numbered),
                            TOKEN_ADDED | TOKEN_CONTROL, error))
            return false;
    }
    return true;
}

bool tokenizer_read_tekken(Tokenizer *tokenizer, const Json *file, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *config = json_get(file, "config"), *tokens = json_get(file, "vocab");
    int64_t size, special_count;
    if (!json_is(tokens, JSON_ARRAY) ||
        !json_integer(json_get(config, "default_vocab_size"), &size) ||
        !json_integer(json_get(config, "default_num_special_tokens"), &special_count))
        return error_set(error, ERROR_INVALID, "tekken.json lacks its vocabulary or its sizes");
    if (special_count < 0 || size < special_count || size > VOCABULARY_MAX_TOKENS ||
        (size_t)(size - special_count) > tokens->count)
        return error_set(error, ERROR_INVALID,
                         "the sizes in tekken.json do not fit its vocabulary");
    bool ok = add_tekken_special_tokens(vocabulary, json_get(file, "special_tokens"), special_count,
                                        error);
    // The file has more tokens than the model.
    for (int64_t id = special_count; ok && id < size; id++) {
        const Json *token = &tokens->items[id - special_count];
        ok = add_base64_token(vocabulary, id, json_text(json_get(token, "token_bytes")), error);
    }
    if (!ok || !vocabulary_index(vocabulary, error)) return false;
    tokenizer->bos = vocabulary_find(vocabulary, TEXT("<s>"));
    tokenizer->eos = vocabulary_find(vocabulary, TEXT("</s>"));
    return add_steps(tokenizer, json_text(json_get(config, "pattern")), error) &&
           tokenizer_add_to_frame(tokenizer, &tokenizer->before, tokenizer->bos, error);
}

bool tokenizer_read_tiktoken(Tokenizer *tokenizer, Text lines, Text pattern, Error *error) {
    for (int number = 1; lines.size; number++) {
        Text line = text_trim(text_take_until(&lines, '\n'));
        if (!line.size) continue;
        Text base64 = text_take_until(&line, ' ');
        char *end = NULL;
        int64_t rank = line.size ? strtoll(line.data, &end, 10) : 0;
        if (!end || end != line.data + line.size)
            return error_set(error, ERROR_INVALID,
                             "line %d of tiktoken.model is not a token and its rank", number);
        if (!add_base64_token(&tokenizer->vocabulary, rank, base64, error)) return false;
    }
    return add_steps(tokenizer, pattern, error);
}

bool tokenizer_read_whisper_vocab(Tokenizer *tokenizer, const Json *file, Error *error) {
    if (file->kind != JSON_OBJECT)
        return error_set(error, ERROR_INVALID, "vocab.json is not a JSON object");
    for (const Json *token = file->items; token < file->items + file->count; token++) {
        int64_t id = NO_TOKEN;
        json_integer(token, &id);
        if (!add_spelled_token(&tokenizer->vocabulary, id, token->key, error)) return false;
    }
    return add_steps(tokenizer, TEXT(GPT2_PATTERN), error);
}

// The file does not spell the tokens after the end token, none of which is ever text.
bool tokenizer_read_whisper_cpp(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *tokens = json_get(metadata, WHISPER_CPP_TOKENS);
    for (size_t id = 0; tokens && id < tokens->count; id++) {
        if (!add_raw_token(vocabulary, (int64_t)id, tokens->items[id].text, error)) return false;
    }
    tokenizer->bos = tokenizer->eos = vocabulary_size(vocabulary);
    return vocabulary_set(vocabulary, tokenizer->eos, TEXT(WHISPER_END_TOKEN),
                          TOKEN_ADDED | TOKEN_CONTROL, error) &&
           vocabulary_index(vocabulary, error) && add_steps(tokenizer, TEXT(GPT2_PATTERN), error);
}
