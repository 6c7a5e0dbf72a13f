// A tokenizer's tokens and merges, and the three ways to cut one word into tokens.
//
// A token has two texts. Its spelling is what the model's files call it ("Ġthe", "▁the", "<0x0A>"),
// and is what merging works on. Its piece is the bytes that it stands for (" the", "\n").
//
// Start from `Vocabulary vocabulary = {0}`; call vocabulary_set for each token, vocabulary_index,
// vocabulary_add_merge for each merge, and vocabulary_finish. From then on it is only read, by any
// thread.
#pragma once

#include "base/buffer.h"

#define SPACE_MARK "▁" // how SentencePiece spells a space

enum { NO_TOKEN = -1, VOCABULARY_MAX_TOKENS = 1 << 21, TOKEN_MAX_BYTES = 1 << 14 };

typedef enum {
    TOKEN_ORDINARY = 1 << 0, // merging may produce it, unless it is a control token
    TOKEN_ADDED = 1 << 1,    // its spelling is looked for in the text, before any merging
    TOKEN_CONTROL = 1 << 2,
    TOKEN_END = 1 << 3,
    TOKEN_NORMALIZED = 1 << 4,   // added, and looked for only after the normalizers
    TOKEN_STRIPS_LEFT = 1 << 5,  // added, and swallows the white space before it
    TOKEN_STRIPS_RIGHT = 1 << 6, // or after it
    TOKEN_INFILL = 1 << 7,       // frames or ends a text that is filled in
} TokenFlag;

typedef struct {
    uint32_t spelling_offset, piece_offset; // in Vocabulary.texts
    uint16_t spelling_size, piece_size;
    uint8_t flags; // none for an id that the files leave unused
    union {
        uint32_t rank;       // if Vocabulary.scored; the lowest merges first
        float score;         // for Unigram, in place of either
        uint32_t last_merge; // if not: the head of its list in Vocabulary.merges, from 1
    };
} Token;

typedef enum { CUT_BY_MERGES, CUT_AS_WORDPIECE, CUT_AS_UNIGRAM } Cutting;

typedef struct {
    Cutting cutting;
    bool marks_starts;    // WordPiece: with SPACE_MARK, and not what continues a word with "##"
    size_t longest_word;  // WordPiece: in characters; a longer one is `unknown`
    double unknown_score; // Unigram
    bool
        scored; // as in SentencePiece and tiktoken: any two neighbours that spell a token may merge
    bool whole_words; // a word that spells a token is that token, whatever the merges say
    // A character that is no token becomes its bytes' tokens, or else `unknown`, or else nothing.
    bool byte_fallback;
    bool fuse_unknown; // one `unknown` for a whole run
    int32_t unknown;
    int32_t byte_tokens[256];

    Buffer tokens, texts, merges;
    size_t longest_piece_bytes;
    uint32_t *slots; // a hash table from spelling to id
    size_t slot_mask;
    uint8_t byte_pairs[256][256 / 8]; // a bit for each two bytes that are neighbours in a spelling
} Vocabulary;

bool vocabulary_set(Vocabulary *vocabulary, int64_t id, Text spelling, unsigned flags,
                    Error *error);
bool vocabulary_index(Vocabulary *vocabulary, Error *error);
// A lower rank merges first.
bool vocabulary_add_merge(Vocabulary *vocabulary, Text left, Text right, uint32_t rank,
                          Error *error);
// Works out the pieces. `byte_level` spellings are in the alphabet of vocabulary_spell_bytes.
bool vocabulary_finish(Vocabulary *vocabulary, bool byte_level, Error *error);
void vocabulary_free(Vocabulary *vocabulary);

// NO_TOKEN if there is none.
int32_t vocabulary_find(const Vocabulary *vocabulary, Text spelling);
// Whether a spelling may merge from its first `left_size` bytes and the rest; if so, into what and
// how early.
bool vocabulary_find_merge(const Vocabulary *vocabulary, Text spelling, size_t left_size,
                           int32_t *id, uint32_t *rank);
// Appends one printable character for each byte, as GPT-2 spells them.
void vocabulary_spell_bytes(Text bytes, Buffer *out);

static inline int32_t vocabulary_size(const Vocabulary *vocabulary) {
    return (int32_t)BUFFER_COUNT(&vocabulary->tokens, Token);
}

// NULL for an id outside the vocabulary.
static inline Token *vocabulary_token(const Vocabulary *vocabulary, int64_t id) {
    bool inside = id >= 0 && id < vocabulary_size(vocabulary);
    return inside ? BUFFER_ITEMS(&vocabulary->tokens, Token) + id : NULL;
}

static inline unsigned vocabulary_flags(const Vocabulary *vocabulary, int64_t id) {
    const Token *token = vocabulary_token(vocabulary, id);
    return token ? token->flags : 0;
}

// Whether merging may produce the token. It never gives a control token, so that no text can spell
// its way to one.
static inline bool vocabulary_is_ordinary(const Vocabulary *vocabulary, int32_t id) {
    return (vocabulary_flags(vocabulary, id) & (TOKEN_ORDINARY | TOKEN_CONTROL)) == TOKEN_ORDINARY;
}

// False if no merge can ever join a text that ends in `left` to one that starts with `right`.
static inline bool vocabulary_may_join(const Vocabulary *vocabulary, uint8_t left, uint8_t right) {
    return vocabulary->byte_pairs[left][right / 8] >> (right % 8) & 1;
}

// `id` is inside the vocabulary.
static inline Text vocabulary_spelling(const Vocabulary *vocabulary, int32_t id) {
    const Token *token = BUFFER_ITEMS(&vocabulary->tokens, Token) + id;
    return (Text){vocabulary->texts.data + token->spelling_offset, token->spelling_size};
}

// Room that these three reuse from word to word. Start from zero; one thread at a time.
typedef struct {
    Buffer word, symbols, queue;
} MergeScratch;

// Each appends the ids of `word`, which is UTF-8. It may stop early once `tokens` is above
// `limit_bytes`.
bool merge_word(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                size_t limit_bytes, Error *error);
// The longest token first, again and again.
bool wordpiece_cut(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                   size_t limit_bytes, Error *error);
// The tokens with the highest sum of scores.
bool unigram_cut(const Vocabulary *vocabulary, Text word, MergeScratch *scratch, Buffer *tokens,
                 size_t limit_bytes, Error *error);
// Makes the vocabulary one for Unigram, once each token has its score.
void unigram_finish(Vocabulary *vocabulary);
void merge_scratch_free(MergeScratch *scratch);
