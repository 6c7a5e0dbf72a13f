// Finds the tokens with which a model fills in the middle of a text. Only GGUF has keys for them,
// and many files leave those out, so they are mostly known by their spellings.
#include "base/common.h"
#include "engine/text/tokenizer/internal.h"

typedef struct {
    const char *prefix, *suffix, *middle;
    bool is_suffix_first;
} Spellings;

// The first row whose tokens the vocabulary has is taken.
static const Spellings FAMILIES[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},       // Qwen, Granite 4, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},             // StarCoder, Granite 3
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},             // SantaCoder
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},       // DeepSeek
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                               // Code Llama
    {"<PRE>", "<SUF>", "<MID>"},                                  // the same, without the mark
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},    // GLM
    {"<|prefix|>", "<|suffix|>", "<|middle|>"},                   // Falcon-H1
    {"<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", true}, // Seed-Coder
    {"[PREFIX]", "[SUFFIX]", NULL, true},                         // Codestral
};

// These have a space between two spellings, and the first that the vocabulary has is taken.
static const char REPOSITORY_SPELLINGS[] =
    "<|repo_name|> <|fim_repo|> <|reponame|> <repo_name> <reponame> <fim-repo>";
static const char FILE_SPELLINGS[] =
    "<|file_sep|> <|file_separator|> <file_sep> <|filename|> <filename>";
// Each of these ends the middle, also where a chat model's files name other end tokens.
static const char END_SPELLINGS[] =
    "<|fim_pad|> <fim_pad> <fim-pad> ▁<EOT> <EOT> [MIDDLE] <|endoftext|>";

static int32_t find_first(const Vocabulary *vocabulary, const char *spellings) {
    int32_t token = NO_TOKEN;
    for (Text rest = text_of(spellings ?: ""); rest.size && token == NO_TOKEN;)
        token = vocabulary_find(vocabulary, text_take_until(&rest, ' '));
    return token;
}

static bool is_complete(const InfillTokens *infill, bool needs_middle) {
    return infill->prefix != NO_TOKEN && infill->suffix != NO_TOKEN &&
           (infill->middle != NO_TOKEN || !needs_middle);
}

static bool find_by_spelling(const Vocabulary *vocabulary, InfillTokens *infill) {
    for (const Spellings *row = FAMILIES; row < FAMILIES + COUNT_OF(FAMILIES); row++) {
        *infill = (InfillTokens){
            find_first(vocabulary, row->prefix), find_first(vocabulary, row->suffix),
            find_first(vocabulary, row->middle), .is_suffix_first = row->is_suffix_first};
        if (is_complete(infill, row->middle)) return true;
    }
    return false;
}

#define KEY(name) "tokenizer.ggml." name "_token_id"

static int32_t read_key(const Tokenizer *tokenizer, const Json *metadata, const char *key,
                        const char *older_key) {
    return tokenizer_read_id(tokenizer, json_get(metadata, key) ?: json_get(metadata, older_key));
}

// The keys say nothing of the order, so where they name a known family's tokens, its row stands.
static bool find_frame(const Tokenizer *tokenizer, const Json *metadata, InfillTokens *infill) {
    InfillTokens named = {read_key(tokenizer, metadata, KEY("fim_pre"), KEY("prefix")),
                          read_key(tokenizer, metadata, KEY("fim_suf"), KEY("suffix")),
                          read_key(tokenizer, metadata, KEY("fim_mid"), KEY("middle"))};
    bool is_known = find_by_spelling(&tokenizer->vocabulary, infill);
    if (!is_complete(&named, true) || (is_known && named.prefix == infill->prefix)) return is_known;
    *infill = named;
    return true;
}

static int32_t find_role(const Tokenizer *tokenizer, const Json *metadata, const char *key,
                         const char *spellings) {
    int32_t token = tokenizer_read_id(tokenizer, json_get(metadata, key));
    return token != NO_TOKEN ? token : find_first(&tokenizer->vocabulary, spellings);
}

static void add_end(Tokenizer *tokenizer, int32_t token) {
    InfillTokens *infill = &tokenizer->infill;
    if (token == NO_TOKEN || infill->end_count == INFILL_MAX_ENDS) return;
    infill->ends[infill->end_count++] = token;
    tokenizer_add_flags(tokenizer, token, TOKEN_INFILL);
}

void tokenizer_find_infill(Tokenizer *tokenizer, const Json *metadata) {
    InfillTokens *infill = &tokenizer->infill;
    if (!find_frame(tokenizer, metadata, infill)) return;
    infill->repository = find_role(tokenizer, metadata, KEY("fim_rep"), REPOSITORY_SPELLINGS);
    infill->file = find_role(tokenizer, metadata, KEY("fim_sep"), FILE_SPELLINGS);
    int32_t marks[] = {infill->prefix, infill->suffix,
                       infill->middle, infill->repository,
                       infill->file,   find_role(tokenizer, metadata, KEY("fim_pad"), NULL)};
    for (size_t i = 0; i < COUNT_OF(marks); i++) add_end(tokenizer, marks[i]);
    for (Text rest = text_of(END_SPELLINGS); rest.size;)
        add_end(tokenizer, vocabulary_find(&tokenizer->vocabulary, text_take_until(&rest, ' ')));
}

const InfillTokens *tokenizer_infill(const Tokenizer *tokenizer) {
    return tokenizer->infill.end_count ? &tokenizer->infill : NULL;
}
