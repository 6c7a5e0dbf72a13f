// Reads a Hugging Face folder's tokenizer.json, and the files beside it that name special tokens.
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/tokenizer/internal.h"
#include "engine/text/tokenizer/pre_tokenizers.h"

enum { MAX_TIKTOKEN_BYTES = 64 << 20 };

// Any may be NULL.
typedef struct {
    const Json *tokenizer, *settings, *special_tokens, *generation, *model_config, *sentences;
} Files;

static bool check_merging(const Json *model, Error *error) {
    static const char *const REFUSED[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        const Json *value = json_get(model, REFUSED[i]);
        if (value && (json_text(value).size || value->number != 0))
            return error_set(error, ERROR_UNSUPPORTED, "the BPE option \"%s\" is not supported",
                             REFUSED[i]);
    }
    return true;
}

static int64_t id_or_none(const Json *json) {
    int64_t id;
    return json_integer(json, &id) ? id : NO_TOKEN;
}

static bool read_added_token(Vocabulary *vocabulary, int64_t id, const Json *json, Error *error) {
    static const struct {
        const char *key;
        TokenFlag flag;
    } SWITCHES[] = {{"special", TOKEN_CONTROL},
                    {"normalized", TOKEN_NORMALIZED},
                    {"lstrip", TOKEN_STRIPS_LEFT},
                    {"rstrip", TOKEN_STRIPS_RIGHT}};
    const Json *content = json_get(json, "content");
    if (!json_is(content, JSON_STRING))
        return error_set(error, ERROR_INVALID, "an added token has no content");
    if (json_true(json_get(json, "single_word")))
        return error_set(error, ERROR_UNSUPPORTED,
                         "the option \"single_word\" of token \"%.*s\" is not supported",
                         TEXT_ARGS(content->text));
    unsigned flags = TOKEN_ADDED;
    for (size_t i = 0; i < COUNT_OF(SWITCHES); i++)
        if (json_true(json_get(json, SWITCHES[i].key))) flags |= SWITCHES[i].flag;
    return vocabulary_set(vocabulary, id, content->text, flags, error);
}

static bool read_scored_token(Vocabulary *vocabulary, size_t id, const Json *json, Error *error) {
    if (json->kind != JSON_ARRAY || json->count != 2 || json->items[0].kind != JSON_STRING)
        return error_set(error, ERROR_INVALID, "token %zu is not a spelling and a score", id);
    if (!vocabulary_set(vocabulary, (int64_t)id, json->items[0].text, TOKEN_ORDINARY, error))
        return false;
    vocabulary_token(vocabulary, (int64_t)id)->score = (float)json->items[1].number;
    return true;
}

// tokenizer_config.json repeats the added tokens, and sometimes knows of more.
static bool finish_tokens(Vocabulary *vocabulary, const Files *files, Error *error) {
    const Json *tokens = json_get(files->settings, "added_tokens_decoder");
    for (size_t i = 0; json_is(tokens, JSON_OBJECT) && i < tokens->count; i++) {
        char *end;
        int64_t id = strtoll(tokens->items[i].key.data, &end, 10);
        if (vocabulary_flags(vocabulary, id) & TOKEN_ADDED) continue;
        if (!read_added_token(vocabulary, *end ? NO_TOKEN : id, &tokens->items[i], error))
            return false;
    }
    return vocabulary_index(vocabulary, error);
}

static bool read_tokens(Vocabulary *vocabulary, const Files *files, Error *error) {
    const Json *tokens = json_get(json_get(files->tokenizer, "model"), "vocab");
    bool is_scored = vocabulary->cutting == CUT_AS_UNIGRAM;
    if (!json_is(tokens, is_scored ? JSON_ARRAY : JSON_OBJECT))
        return error_set(error, ERROR_INVALID, "tokenizer.json has no vocabulary");
    for (size_t i = 0; i < tokens->count; i++) {
        const Json *token = &tokens->items[i];
        if (is_scored
                ? !read_scored_token(vocabulary, i, token, error)
                : !vocabulary_set(vocabulary, id_or_none(token), token->key, TOKEN_ORDINARY, error))
            return false;
    }
    tokens = json_get(files->tokenizer, "added_tokens");
    for (size_t i = 0; tokens && i < tokens->count; i++) {
        const Json *token = &tokens->items[i];
        if (!read_added_token(vocabulary, id_or_none(json_get(token, "id")), token, error))
            return false;
    }
    return finish_tokens(vocabulary, files, error);
}

static bool read_wordpiece(Vocabulary *vocabulary, const Json *model, Error *error) {
    Text mark = json_text(json_get(model, "continuing_subword_prefix"));
    const Json *longest = json_get(model, "max_input_chars_per_word");
    vocabulary->longest_word =
        longest ? (size_t)MAX(0, id_or_none(longest)) : WORDPIECE_LONGEST_WORD;
    return text_is(mark, "##") ||
           error_set(error, ERROR_UNSUPPORTED, "the WordPiece prefix \"%.*s\" is not supported",
                     TEXT_ARGS(mark));
}

static bool read_cutting(Vocabulary *vocabulary, const Json *model, Error *error) {
    if (!model) return error_set(error, ERROR_INVALID, "tokenizer.json has no model");
    Text type = json_text(json_get(model, "type"));
    if (!type.size) // older files leave it to their fields
        type = json_get(model, "merges")                       ? TEXT("BPE")
               : json_is(json_get(model, "vocab"), JSON_ARRAY) ? TEXT("Unigram")
                                                               : TEXT("WordPiece");
    if (text_is(type, "BPE")) return check_merging(model, error);
    vocabulary->cutting = text_is(type, "Unigram") ? CUT_AS_UNIGRAM : CUT_AS_WORDPIECE;
    if (text_is(type, "WordPiece")) return read_wordpiece(vocabulary, model, error);
    return text_is(type, "Unigram") ||
           error_set(error, ERROR_UNSUPPORTED, "the tokenizer model \"%.*s\" is not supported",
                     TEXT_ARGS(type));
}

static bool read_model(Tokenizer *tokenizer, const Files *files, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *model = json_get(files->tokenizer, "model");
    if (!read_cutting(vocabulary, model, error) || !read_tokens(vocabulary, files, error))
        return false;
    vocabulary->whole_words = json_true(json_get(model, "ignore_merges"));
    vocabulary->byte_fallback = json_true(json_get(model, "byte_fallback"));
    vocabulary->fuse_unknown = json_true(json_get(model, "fuse_unk"));
    vocabulary->unknown = vocabulary_find(vocabulary, json_text(json_get(model, "unk_token")));
    if (vocabulary->cutting == CUT_AS_UNIGRAM) {
        vocabulary->unknown = tokenizer_read_id(tokenizer, json_get(model, "unk_id"));
        unigram_finish(vocabulary);
    }
    return vocabulary->cutting != CUT_BY_MERGES ||
           tokenizer_add_merges(tokenizer, json_get(model, "merges"), error);
}

// The token that has a role, such as "bos_token". The files give its spelling, bare or in an
// object. Having a role makes it a control token, whatever tokenizer.json says.
static int32_t read_role(Tokenizer *tokenizer, const Files *files, const char *key) {
    const Json *json = json_get(files->settings, key);
    if (!json) json = json_get(files->special_tokens, key);
    if (json_is(json, JSON_OBJECT)) json = json_get(json, "content");
    int32_t token = vocabulary_find(&tokenizer->vocabulary, json_text(json));
    tokenizer_add_flags(tokenizer, token, TOKEN_ADDED | TOKEN_CONTROL);
    return token;
}

// eos_token_id is one id or a list.
static void read_end_tokens(Tokenizer *tokenizer, const Json *config) {
    const Json *ids = json_get(config, "eos_token_id");
    bool list = json_is(ids, JSON_ARRAY);
    for (size_t i = 0; i < (list ? ids->count : 1); i++) {
        int32_t token = tokenizer_read_id(tokenizer, list ? &ids->items[i] : ids);
        tokenizer_add_flags(tokenizer, token, TOKEN_END);
        if (tokenizer->eos == NO_TOKEN) tokenizer->eos = token;
    }
}

// Tokens that the files list as special, and tokenizer.json has as ordinary ones.
static void read_more_special_tokens(Tokenizer *tokenizer, const Files *files, const char *key) {
    const Json *list = json_get(files->settings, key) ?: json_get(files->special_tokens, key);
    for (size_t i = 0; list && i < list->count; i++) {
        Text spelling = json_text(json_get(&list->items[i], "content") ?: &list->items[i]);
        int32_t token = vocabulary_find(&tokenizer->vocabulary, spelling);
        if (!(vocabulary_flags(&tokenizer->vocabulary, token) & TOKEN_ADDED))
            tokenizer_add_flags(tokenizer, token, TOKEN_ADDED | TOKEN_CONTROL);
    }
}

static void read_special_tokens(Tokenizer *tokenizer, const Files *files) {
    read_more_special_tokens(tokenizer, files, "additional_special_tokens");
    read_more_special_tokens(tokenizer, files, "extra_special_tokens");
    tokenizer->bos = read_role(tokenizer, files, "bos_token");
    tokenizer->eos = read_role(tokenizer, files, "eos_token");
    // Settings that name an EOS and no BOS mean it, although config.json may carry a number.
    if (tokenizer->bos == NO_TOKEN && !json_get(files->settings, "eos_token"))
        tokenizer->bos =
            tokenizer_read_id(tokenizer, json_get(files->model_config, "bos_token_id"));
}

static bool read_files(const Checkpoint *checkpoint, Arena *arena, Files *files, Error *error) {
    files->model_config = checkpoint->metadata;
    return checkpoint_side_file(checkpoint, "tokenizer.json", arena, &files->tokenizer, error) &&
           checkpoint_side_file(checkpoint, "tokenizer_config.json", arena, &files->settings,
                                error) &&
           checkpoint_side_file(checkpoint, "special_tokens_map.json", arena,
                                &files->special_tokens, error) &&
           checkpoint_side_file(checkpoint, "sentence_bert_config.json", arena, &files->sentences,
                                error) &&
           checkpoint_side_file(checkpoint, "generation_config.json", arena, &files->generation,
                                error);
}

// ---- Keys of tokenizer_config.json that beat tokenizer.json, as they do in `transformers` ----

static bool class_starts_with(const Files *files, const char *start) {
    return text_starts_with(json_text(json_get(files->settings, "tokenizer_class")),
                            text_of(start));
}

// Does nothing without a value.
static void changes_add(StepChanges *changes, const char *type, const char *key,
                        const Json *value) {
    if (!value) return;
    changes->overrides[changes->override_count].type = type;
    changes->overrides[changes->override_count].member = *value;
    changes->overrides[changes->override_count++].member.key = text_of(key);
}

static bool is_mistral(const Files *files) {
    Text type = json_text(json_get(files->model_config, "model_type"));
    return text_starts_with(type, TEXT("mistral")) || text_starts_with(type, TEXT("ministral"));
}

// Which keys count depends on the tokenizer's class; the two general ones take the file as it is.
static bool read_steps(Tokenizer *tokenizer, const Files *files, Error *error) {
    const Json *settings = files->settings, *prefix = json_get(settings, "add_prefix_space");
    if (json_true(json_get(settings, "split_special_tokens")))
        return error_set(error, ERROR_UNSUPPORTED, "split_special_tokens is not supported");
    // This class drops spare white space, which many of its files forget to say.
    StepChanges changes = {.splits_words = class_starts_with(files, "XLMRoberta")};
    if (!class_starts_with(files, "PreTrained") && !class_starts_with(files, "TokenizersBackend")) {
        changes_add(&changes, "BertNormalizer", "lowercase", json_get(settings, "do_lower_case"));
        changes_add(&changes, "BertNormalizer", "strip_accents",
                    json_get(settings, "strip_accents"));
        changes_add(&changes, "BertNormalizer", "handle_chinese_chars",
                    json_get(settings, "tokenize_chinese_chars"));
    }
    if (class_starts_with(files, "GPT2") || class_starts_with(files, "Roberta") ||
        class_starts_with(files, "Qwen2"))
        changes_add(&changes, "ByteLevel", "add_prefix_space", prefix);
    if (class_starts_with(files, "Llama") && prefix && !json_true(prefix)) {
        changes_add(&changes, "Metaspace", "add_prefix_space", prefix);
        changes_add(&changes, "Prepend", "prepend", &(Json){JSON_STRING, .text = TEXT("")});
    }
    Json tekken = {JSON_STRING, .key = TEXT("Regex"),
                   .text = text_of(pre_tokenizer_named(TEXT("tekken"))->patterns[0])};
    if (json_true(json_get(settings, "fix_mistral_regex")) && is_mistral(files))
        changes_add(&changes, "Split", "pattern",
                    &(Json){JSON_OBJECT, .count = 1, .items = &tekken});
    return tokenizer_read_steps(tokenizer, files->tokenizer, &changes, error);
}

// ---- The kinds of folder ----

static bool read_tokenizer_json(Tokenizer *tokenizer, const Files *files, Error *error) {
    bool ok = read_model(tokenizer, files, error) &&
              (!json_true(json_get(files->sentences, "do_lower_case")) ||
               tokenizer_add_step(tokenizer, (Step){.kind = STEP_LOWER}, error)) &&
              read_steps(tokenizer, files, error);
    if (ok) read_special_tokens(tokenizer, files);
    return ok;
}

// The pattern is only in the Python class that Moonshot's folders bring.
static bool read_tiktoken(Tokenizer *tokenizer, const char *path, const Files *files,
                          Error *error) {
    Text pattern = text_of(pre_tokenizer_named(TEXT("kimi-k2"))->patterns[0]);
    Buffer lines = {0};
    bool ok =
        (path ? buffer_read_file(&lines, path, MAX_TIKTOKEN_BYTES, error) : error_memory(error)) &&
        tokenizer_read_tiktoken(tokenizer, buffer_text(&lines), pattern, error) &&
        finish_tokens(&tokenizer->vocabulary, files, error);
    if (ok) read_special_tokens(tokenizer, files);
    buffer_free(&lines);
    return ok;
}

// added_tokens.json gives each token's id under its spelling.
static bool read_added_ids(Vocabulary *vocabulary, const Json *file, Error *error) {
    for (size_t i = 0; json_is(file, JSON_OBJECT) && i < file->count; i++) {
        const Json *token = &file->items[i];
        if (!vocabulary_set(vocabulary, id_or_none(token), token->key, TOKEN_ADDED | TOKEN_CONTROL,
                            error))
            return false;
    }
    return true;
}

// Other families have a vocab.json too, but their steps are only in their Python classes.
static bool read_whisper(Tokenizer *tokenizer, const Checkpoint *checkpoint, Arena *arena,
                         const Files *files, Error *error) {
    const Json *vocab, *added;
    if (!checkpoint_side_file(checkpoint, "vocab.json", arena, &vocab, error) ||
        !checkpoint_side_file(checkpoint, "added_tokens.json", arena, &added, error))
        return false;
    if (!vocab)
        return error_set(error, ERROR_NOT_FOUND, "there is no tokenizer.json or vocab.json");
    bool ok = tokenizer_read_whisper_vocab(tokenizer, vocab, error) &&
              read_added_ids(&tokenizer->vocabulary, added, error) &&
              finish_tokens(&tokenizer->vocabulary, files, error);
    if (ok) read_special_tokens(tokenizer, files);
    return ok;
}

static bool read_any_kind(Tokenizer *tokenizer, const Checkpoint *checkpoint, Arena *arena,
                          const Files *files, Error *error) {
    const Json *tekken;
    if (files->tokenizer) return read_tokenizer_json(tokenizer, files, error);
    if (text_is(json_text(json_get(files->model_config, "model_type")), "whisper"))
        return read_whisper(tokenizer, checkpoint, arena, files, error);
    if (class_starts_with(files, "TikTokenTokenizer"))
        return read_tiktoken(tokenizer, arena_printf(arena, "%s/tiktoken.model", checkpoint->path),
                             files, error);
    return checkpoint_side_file(checkpoint, "tekken.json", arena, &tekken, error) &&
           (tekken ? tokenizer_read_tekken(tokenizer, tekken, error)
                   : error_set(error, ERROR_NOT_FOUND, "there is no tokenizer.json"));
}

bool tokenizer_read_folder(Tokenizer *tokenizer, const Checkpoint *checkpoint, Error *error) {
    Arena arena = {0};
    Files files = {0};
    bool ok = read_files(checkpoint, &arena, &files, error) &&
              read_any_kind(tokenizer, checkpoint, &arena, &files, error);
    if (ok) {
        read_end_tokens(tokenizer, files.generation);
        read_end_tokens(tokenizer, files.model_config);
        read_end_tokens(tokenizer, json_get(files.model_config, "text_config"));
    }
    arena_free(&arena);
    return ok;
}
