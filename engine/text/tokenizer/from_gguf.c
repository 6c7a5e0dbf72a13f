// Reads the tokenizer.ggml.* keys of a GGUF file.
#include "base/common.h"
#include "base/log.h"
#include "engine/text/tokenizer/internal.h"
#include "engine/text/tokenizer/unicode.h"

#define KEY(name) "tokenizer.ggml." name

// The parts that most patterns share.
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define WORDS(digits)                                                                              \
    CONTRACTION "|" WORD_LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                                \
    WORD_LEAD UPPER "*" LOWER "+" ending "|" WORD_LEAD UPPER "+" LOWER "*" ending "|" digits       \
                    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES
#define DEEPSEEK_IDEOGRAPHS "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"
#define DEEPSEEK_LETTERS                                                                           \
    "A-Za-z\\x{b5}\\x{c0}-\\x{d6}\\x{d8}-\\x{f6}\\x{f8}-\\x{1ba}\\x{1bc}-\\x{1bf}"                 \
    "\\x{1c4}-\\x{293}\\x{295}-\\x{2af}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37b}-\\x{37d}\\x{37f}" \
    "\\x{386}\\x{388}-\\x{38a}\\x{38c}\\x{38e}-\\x{3a1}\\x{3a3}-\\x{3f5}\\x{3f7}-\\x{481}"         \
    "\\x{48a}-\\x{52f}\\x{531}-\\x{556}\\x{10a0}-\\x{10c5}\\x{13a0}-\\x{13f5}\\x{13f8}-\\x{13fd}"  \
    "\\x{1c90}-\\x{1cba}\\x{1cbd}-\\x{1cbf}\\x{1d00}-\\x{1d2b}\\x{1d6b}-\\x{1d77}"                 \
    "\\x{1d79}-\\x{1d9a}\\x{1e00}-\\x{1f15}\\x{1f18}-\\x{1f1d}\\x{1f20}-\\x{1f45}"                 \
    "\\x{1f48}-\\x{1f4d}\\x{1f50}-\\x{1f57}\\x{1f59}\\x{1f5b}\\x{1f5d}\\x{1f5f}-\\x{1f7d}"         \
    "\\x{1f80}-\\x{1fb4}\\x{1fb6}-\\x{1fbc}\\x{1fbe}\\x{1fc2}-\\x{1fc4}\\x{1fc6}-\\x{1fcc}"        \
    "\\x{1fd0}-\\x{1fd3}\\x{1fd6}-\\x{1fdb}\\x{1fe0}-\\x{1fec}\\x{1ff2}-\\x{1ff4}"                 \
    "\\x{1ff6}-\\x{1ffc}\\x{2102}\\x{2107}\\x{210a}-\\x{2113}\\x{2115}\\x{2119}-\\x{211d}"         \
    "\\x{2124}\\x{2126}\\x{2128}\\x{212a}-\\x{212d}\\x{212f}-\\x{2134}\\x{2139}"                   \
    "\\x{213c}-\\x{213f}\\x{2145}-\\x{2149}\\x{214e}\\x{2183}\\x{2184}\\x{2c00}-\\x{2c7b}"         \
    "\\x{2c7e}-\\x{2ce4}\\x{2ceb}-\\x{2cee}\\x{2cf2}\\x{2cf3}\\x{a640}-\\x{a66d}"                  \
    "\\x{a680}-\\x{a69b}\\x{a722}-\\x{a76f}\\x{a771}-\\x{a787}\\x{a78b}-\\x{a78e}"                 \
    "\\x{ab70}-\\x{abbf}\\x{fb00}-\\x{fb06}\\x{fb13}-\\x{fb17}\\x{ff21}-\\x{ff3a}"                 \
    "\\x{ff41}-\\x{ff5a}\\x{10400}-\\x{1044f}\\x{104b0}-\\x{104d3}\\x{104d8}-\\x{104fb}"           \
    "\\x{10c80}-\\x{10cb2}\\x{10cc0}-\\x{10cf2}\\x{118a0}-\\x{118df}\\x{1e900}-\\x{1e943}"

// GGUF names a byte-level tokenizer's steps, and leaves it to the reader to know them.
typedef struct {
    const char *names;       // with a space between them
    const char *patterns[6]; // each splits what the one before it left
    bool composes;           // normalizes to NFC
    bool whole_words;
    bool adds_bos; // unless the file says otherwise
} PreTokenizer;

static const PreTokenizer PRE_TOKENIZERS[] = {
    {.names = "default gpt-2 phi-2 jais gigachat a.x-4.0 mellum exaone4 trillion granite-docling "
              "roberta-bpe",
     .patterns = {GPT2_PATTERN}},
    {.names = "mpt olmo", .patterns = {GPT2_PATTERN}, .composes = true},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
     .patterns = {"\\p{N}", GPT2_PATTERN}},
    {.names = "falcon", .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2_PATTERN, "[0-9]{3}"}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2",
     .patterns = {WORDS("\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = "dbrx smaug-bpe glm4 chatglm-bpe", .patterns = {WORDS("\\p{N}{1,3}")}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {WORDS("\\p{N}")}, .composes = true},
    {.names = "stablelm2 hunyuan megrez kormo solar-open grok-2", .patterns = {WORDS("\\p{N}")}},
    {.names = "qwen35",
     .patterns = {CONTRACTION "|" WORD_LEAD "[\\p{L}\\p{M}]+|\\p{N}"
                              "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
     .composes = true},
    {.names = "tekken",
     .patterns = {CASED_WORDS("", "\\p{N}")},
     .whole_words = true,
     .adds_bos = true},
    {.names = "gpt-4o llama4 kanana2 minimax-m2",
     .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {.names = "deepseek-coder",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_IDEOGRAPHS, "\\p{N}"}},
    {.names = "deepseek-llm",
     .patterns = {"[\\r\\n]", "\\s?[" DEEPSEEK_LETTERS "]+",
                  "\\s?[!-/:-~！-／：-～‘-‟\\x{3000}-。]+", "\\s+$", DEEPSEEK_IDEOGRAPHS,
                  "\\p{N}+"}},
    {.names = "deepseek-v3 hunyuan-dense joyai-llm",
     .patterns = {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+",
                  "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
                  "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES}},
};

// By the numbers in tokenizer.ggml.token_type.
static const uint8_t TYPE_FLAGS[] = {
    [1] = TOKEN_ORDINARY,               // normal
    [2] = TOKEN_ADDED | TOKEN_CONTROL,  // unknown
    [3] = TOKEN_ADDED | TOKEN_CONTROL,  // control
    [4] = TOKEN_ADDED | TOKEN_ORDINARY, // user-defined
    [5] = 0,                            // unused
    [6] = TOKEN_ORDINARY,               // byte
};

// A GGUF file has room for fewer end tokens than many models have.
static const char *const END_SPELLINGS[] = {
    "<|eot_id|>",    "<|eom_id|>",      "<|eot|>",
    "<|eom|>",       "<|im_end|>",      "<end_of_turn>",
    "<|endoftext|>", "<|end_of_text|>", "<|END_OF_TURN_TOKEN|>",
    "<|return|>",    "<|call|>",        "<|calls|>",
    "<|flush|>",     "<|EOT|>",         "<｜end▁of▁sentence｜>",
};

static bool read_switch(const Json *metadata, const char *key, bool otherwise) {
    const Json *value = json_get(metadata, key);
    return value ? json_true(value) : otherwise;
}

static int32_t read_id(const Tokenizer *tokenizer, const Json *metadata, const char *key,
                       int32_t otherwise) {
    const Json *id = json_get(metadata, key);
    if (id) return tokenizer_read_id(tokenizer, id);
    return otherwise < tokenizer_size(tokenizer) ? otherwise : NO_TOKEN;
}

static bool check_column(const Json *column, const char *key, size_t count, Error *error) {
    if (json_is(column, JSON_ARRAY) && column->count >= count) return true;
    return error_set(error, ERROR_INVALID, "%s does not have an entry for each token", key);
}

static bool read_tokens(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    const Json *tokens = json_get(metadata, KEY("tokens"));
    const Json *types = json_get(metadata, KEY("token_type"));
    if (!json_is(tokens, JSON_ARRAY))
        return error_set(error, ERROR_INVALID, KEY("tokens") " is missing");
    if (types && !check_column(types, KEY("token_type"), tokens->count, error)) return false;
    for (size_t id = 0; id < tokens->count; id++) {
        const Json *token = &tokens->items[id];
        double type = types ? types->items[id].number : 1;
        if (token->kind != JSON_STRING)
            return error_set(error, ERROR_INVALID, "token %zu is not a string", id);
        if (!(type >= 0 && type < (double)sizeof TYPE_FLAGS))
            return error_set(error, ERROR_INVALID, "token %zu has the unknown type %g", id, type);
        if (!vocabulary_set(&tokenizer->vocabulary, (int64_t)id, token->text, TYPE_FLAGS[(int)type],
                            error))
            return false;
    }
    return vocabulary_index(&tokenizer->vocabulary, error);
}

// An encoder needs its frames, whatever the file says. `separator_count` stand between a pair.
static bool add_encoder_frames(Tokenizer *tokenizer, int separator_count, Error *error) {
    bool ok = tokenizer_add_to_frame(tokenizer, &tokenizer->before, tokenizer->bos, error) &&
              tokenizer_add_to_frame(tokenizer, &tokenizer->after, tokenizer->eos, error);
    while (ok && separator_count--)
        ok = tokenizer_add_to_frame(tokenizer, &tokenizer->between, tokenizer->eos, error);
    return ok;
}

// `usual_bos` and `usual_eos` are for a file that names none.
static bool read_frames(Tokenizer *tokenizer, const Json *metadata, int32_t usual_bos,
                        int32_t usual_eos, bool adds_bos, Error *error) {
    tokenizer->bos = read_id(tokenizer, metadata, KEY("bos_token_id"), usual_bos);
    tokenizer->eos = read_id(tokenizer, metadata, KEY("eos_token_id"), usual_eos);
    if (text_is(json_text(json_get(metadata, "general.architecture")), "bert"))
        return add_encoder_frames(tokenizer, 2, error); // RoBERTa
    adds_bos = read_switch(metadata, KEY("add_bos_token"), adds_bos && tokenizer->bos != NO_TOKEN);
    bool adds_eos = read_switch(metadata, KEY("add_eos_token"), false);
    return (!adds_bos ||
            tokenizer_add_to_frame(tokenizer, &tokenizer->before, tokenizer->bos, error)) &&
           (!adds_eos ||
            tokenizer_add_to_frame(tokenizer, &tokenizer->after, tokenizer->eos, error));
}

static const PreTokenizer *find_pre_tokenizer(Text name) {
    for (size_t i = 0; i < COUNT_OF(PRE_TOKENIZERS); i++) {
        for (const char *at = PRE_TOKENIZERS[i].names; *at; at += strspn(at, " ")) {
            Text known = {at, strcspn(at, " ")};
            if (text_equal(name, known)) return &PRE_TOKENIZERS[i];
            at += known.size;
        }
    }
    return NULL;
}

static bool add_byte_level_steps(Tokenizer *tokenizer, const PreTokenizer *pre, bool adds_space,
                                 Error *error) {
    Step compose = {.kind = STEP_NORMALIZE, .form = UNICODE_COMPOSED};
    Step space = {.kind = STEP_ENSURE, .text = TEXT(" ")};
    if (pre->composes && !tokenizer_add_step(tokenizer, compose, error)) return false;
    if (adds_space && !tokenizer_add_step(tokenizer, space, error)) return false;
    for (size_t i = 0; i < COUNT_OF(pre->patterns) && pre->patterns[i]; i++)
        if (!tokenizer_add_pattern_step(tokenizer, (Step){.kind = STEP_SPLIT},
                                        text_of(pre->patterns[i]), false, error))
            return false;
    return tokenizer_add_step(tokenizer, (Step){.kind = STEP_SPELL_BYTES}, error);
}

static bool read_byte_level(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    Text name = json_text(json_get(metadata, KEY("pre")));
    if (!name.size) {
        log_warning("the model does not name its pre-tokenizer, so GPT-2's is used");
        name = TEXT("default");
    }
    const PreTokenizer *pre = find_pre_tokenizer(name);
    if (!pre)
        return error_set(error, ERROR_UNSUPPORTED, "the pre-tokenizer \"%.*s\" is not supported",
                         TEXT_ARGS(name));
    tokenizer->vocabulary.unknown = NO_TOKEN;
    tokenizer->vocabulary.whole_words = pre->whole_words;
    bool adds_space = read_switch(metadata, KEY("add_space_prefix"), false);
    return add_byte_level_steps(tokenizer, pre, adds_space, error) &&
           read_tokens(tokenizer, metadata, error) &&
           tokenizer_add_merges(tokenizer, json_get(metadata, KEY("merges")), error) &&
           read_frames(tokenizer, metadata, NO_TOKEN, NO_TOKEN, pre->adds_bos, error);
}

// The higher the score, the lower the rank.
static uint32_t rank_of_score(float score) {
    union {
        float score;
        uint32_t bits;
    } value = {score + 0.0f}; // turns -0 into 0
    return value.bits >> 31 ? value.bits : INT32_MAX - value.bits;
}

// Phi-3's added tokens swallow the white space after them, which GGUF has no way to say.
static void strip_like_phi3(Tokenizer *tokenizer) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    int32_t end_of_text = vocabulary_find(vocabulary, TEXT("<|endoftext|>"));
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        bool exempt = id == vocabulary->unknown || id == tokenizer->bos || id == end_of_text;
        if (!exempt && vocabulary_flags(vocabulary, id) & TOKEN_ADDED)
            tokenizer_add_flags(tokenizer, id, TOKEN_STRIPS_RIGHT);
    }
}

static bool add_space_steps(Tokenizer *tokenizer, bool adds_space, Error *error) {
    Step prepend = {.kind = STEP_PREPEND, .text = TEXT(SPACE_MARK)};
    Step replace = {.kind = STEP_REPLACE, .text = TEXT(SPACE_MARK)};
    return (!adds_space || tokenizer_add_step(tokenizer, prepend, error)) &&
           tokenizer_add_pattern_step(tokenizer, replace, TEXT(" "), true, error);
}

static bool read_sentencepiece(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    enum { USUAL_UNKNOWN, USUAL_BOS, USUAL_EOS };
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (read_switch(metadata, KEY("remove_extra_whitespaces"), false))
        return error_set(error, ERROR_UNSUPPORTED,
                         KEY("remove_extra_whitespaces") " is not supported");
    const Json *scores = json_get(metadata, KEY("scores"));
    if (!read_tokens(tokenizer, metadata, error) ||
        !check_column(scores, KEY("scores"), (size_t)tokenizer_size(tokenizer), error) ||
        !read_frames(tokenizer, metadata, USUAL_BOS, USUAL_EOS, true, error))
        return false;
    Token *tokens = BUFFER_ITEMS(&vocabulary->tokens, Token);
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++)
        tokens[id].rank = rank_of_score((float)scores->items[id].number);
    vocabulary->scored = vocabulary->byte_fallback = vocabulary->fuse_unknown = true;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), USUAL_UNKNOWN);
    if (text_is(json_text(json_get(metadata, "general.architecture")), "phi3"))
        strip_like_phi3(tokenizer);
    return add_space_steps(tokenizer, read_switch(metadata, KEY("add_space_prefix"), true), error);
}

// SentencePiece's spellings, with a list of merges in place of scores.
static bool read_gemma4(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!read_tokens(tokenizer, metadata, error) ||
        !tokenizer_add_merges(tokenizer, json_get(metadata, KEY("merges")), error) ||
        !read_frames(tokenizer, metadata, NO_TOKEN, NO_TOKEN, true, error))
        return false;
    vocabulary->byte_fallback = vocabulary->fuse_unknown = true;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), NO_TOKEN);
    // The model needs its BOS, which the first files that were published turn off.
    bool lacks_bos = !tokenizer->before.count && tokenizer->bos != NO_TOKEN;
    return (!lacks_bos ||
            tokenizer_add_to_frame(tokenizer, &tokenizer->before, tokenizer->bos, error)) &&
           add_space_steps(tokenizer, false, error);
}

static bool read_wordpiece(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    enum { USUAL_UNKNOWN = 100, USUAL_FIRST, USUAL_SEPARATOR };
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!read_tokens(tokenizer, metadata, error)) return false;
    vocabulary->cutting = CUT_AS_WORDPIECE;
    vocabulary->marks_starts = true;
    vocabulary->longest_word = WORDPIECE_LONGEST_WORD;
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), USUAL_UNKNOWN);
    tokenizer->bos = read_id(tokenizer, metadata, KEY("cls_token_id"),
                             read_id(tokenizer, metadata, KEY("bos_token_id"), USUAL_FIRST));
    tokenizer->eos = read_id(tokenizer, metadata, KEY("seperator_token_id"), USUAL_SEPARATOR);
    bool lowers = read_switch(metadata, KEY("normalizer.lowercase"), true);
    BertNormalizer wanted = {
        true, true, read_switch(metadata, KEY("normalizer.strip_accents"), lowers), lowers};
    return add_encoder_frames(tokenizer, 1, error) &&
           tokenizer_add_bert_normalizer(tokenizer, wanted, error) &&
           tokenizer_add_word_split(tokenizer, true, error);
}

static bool read_character_map(Tokenizer *tokenizer, const Json *bytes, Error *error) {
    Buffer map = {0};
    for (size_t i = 0; bytes && i < bytes->count; i++) {
        int64_t byte = 0;
        json_integer(&bytes->items[i], &byte);
        buffer_append(&map, &(uint8_t){(uint8_t)byte}, 1);
    }
    bool ok =
        (!map.failed || error_memory(error)) &&
        (!map.size || tokenizer_add_step(tokenizer, (Step){STEP_MAP, buffer_text(&map)}, error));
    buffer_free(&map);
    return ok;
}

// As XLM-RoBERTa has it.
static bool read_unigram(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    enum { USUAL_BOS, USUAL_EOS = 2, USUAL_UNKNOWN };
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    const Json *scores = json_get(metadata, KEY("scores"));
    if (!read_tokens(tokenizer, metadata, error) ||
        !check_column(scores, KEY("scores"), (size_t)tokenizer_size(tokenizer), error))
        return false;
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++)
        vocabulary_token(vocabulary, id)->score = (float)scores->items[id].number;
    unigram_finish(vocabulary);
    vocabulary->unknown = read_id(tokenizer, metadata, KEY("unknown_token_id"), USUAL_UNKNOWN);
    tokenizer->bos = read_id(tokenizer, metadata, KEY("bos_token_id"), USUAL_BOS);
    tokenizer->eos = read_id(tokenizer, metadata, KEY("eos_token_id"), USUAL_EOS);
    return add_encoder_frames(tokenizer, 2, error) &&
           read_character_map(tokenizer, json_get(metadata, KEY("precompiled_charsmap")), error) &&
           (!read_switch(metadata, KEY("remove_extra_whitespaces"), false) ||
            tokenizer_add_word_split(tokenizer, false, error)) &&
           tokenizer_add_replacement(tokenizer, " ", SPACE_MARK, error) &&
           (!read_switch(metadata, KEY("add_space_prefix"), true) ||
            tokenizer_add_step(tokenizer, (Step){STEP_ENSURE, TEXT(SPACE_MARK)}, error));
}

static void mark_end_tokens(Tokenizer *tokenizer, const Json *metadata) {
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    tokenizer_add_flags(tokenizer, read_id(tokenizer, metadata, KEY("eot_token_id"), NO_TOKEN),
                        TOKEN_END);
    tokenizer_add_flags(tokenizer, read_id(tokenizer, metadata, KEY("eom_token_id"), NO_TOKEN),
                        TOKEN_END);
    // Some converters did not mark these as control tokens either.
    unsigned flags = TOKEN_ADDED | TOKEN_CONTROL | TOKEN_END;
    for (size_t i = 0; i < COUNT_OF(END_SPELLINGS); i++)
        tokenizer_add_flags(tokenizer, vocabulary_find(vocabulary, text_of(END_SPELLINGS[i])),
                            flags);
    // Where an answer ends with one of these, <|end|> only closes one of its messages.
    if (vocabulary_find(vocabulary, TEXT("<|return|>")) == NO_TOKEN &&
        vocabulary_find(vocabulary, TEXT("<|flush|>")) == NO_TOKEN)
        tokenizer_add_flags(tokenizer, vocabulary_find(vocabulary, TEXT("<|end|>")), flags);
}

bool tokenizer_read_gguf(Tokenizer *tokenizer, const Json *metadata, Error *error) {
    Text model = json_text(json_get(metadata, KEY("model")));
    if (!model.size) return error_set(error, ERROR_INVALID, KEY("model") " is missing");
    __auto_type read = text_is(model, "gpt2")     ? read_byte_level
                       : text_is(model, "llama")  ? read_sentencepiece
                       : text_is(model, "gemma4") ? read_gemma4
                       : text_is(model, "bert")   ? read_wordpiece
                       : text_is(model, "t5")     ? read_unigram
                                                  : NULL;
    if (!read)
        return error_set(error, ERROR_UNSUPPORTED, "the tokenizer model \"%.*s\" is not supported",
                         TEXT_ARGS(model));
    if (!read(tokenizer, metadata, error)) return false;
    mark_end_tokens(tokenizer, metadata);
    return true;
}
