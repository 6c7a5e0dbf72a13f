// Text to token ids and back: BPE, SentencePiece, WordPiece and Unigram, from GGUF or
// tokenizer.json.
//
// A tokenizer copies what it needs, so it outlives its checkpoint. It never changes once loaded:
// any number of threads may use it at once.
#pragma once

#include "base/buffer.h"
#include "engine/load/checkpoint.h"

typedef struct Tokenizer Tokenizer;

// Whose a byte of a prompt is. A token that would cover a byte which it may not is ordinary text.
typedef enum {
    ORIGIN_TEMPLATE,
    ORIGIN_USER,   // no control token may cover it
    ORIGIN_MODEL,  // the same, for the assistant's words that a client has sent back
    ORIGIN_QUOTED, // a user's copy of one of the template's markers: no added token may
} Origin;

typedef struct {
    Text text;
    // Control tokens, such as <|im_end|>, are matched only where this is set.
    bool parse_control;
    // If not NULL, an Origin for each byte of `text`.
    const uint8_t *from_user;
    // Add what the tokenizer's files put around a text (BOS, mostly), unless it is there already.
    bool add_special;
    bool is_unfinished; // so nothing is put after it
    bool continues;     // it follows a control token, so it does not count as the text's start
    // If not 0, encoding fails soon after it has appended more tokens than this, and leaves them;
    // or at once, if tokenizer_least_count is above it.
    size_t token_limit;
    bool stops_quietly; // past that limit it succeeds, and never stops at once
    // It stands between fill-in tokens. Neither those nor end tokens are matched in it, even if
    // they are no control tokens, and no space is put before it.
    bool is_code;
} TokenizerInput;

Tokenizer *tokenizer_load(const Checkpoint *checkpoint, Error *error);
void tokenizer_free(Tokenizer *tokenizer);

// Appends int32_t ids to `tokens`.
bool tokenizer_encode(const Tokenizer *tokenizer, const TokenizerInput *input, Buffer *tokens,
                      Error *error);
// How many of the longest token it would take to spell as many bytes.
size_t tokenizer_least_count(const Tokenizer *tokenizer, Text text);

typedef struct {
    const int32_t *items;
    size_t count;
} TokenList;

// Of a buffer of int32_t.
static inline TokenList token_list_of(const Buffer *tokens) {
    return (TokenList){BUFFER_ITEMS(tokens, int32_t), BUFFER_COUNT(tokens, int32_t)};
}

// How many tokens both start with.
static inline size_t tokens_shared_count(TokenList left, TokenList right) {
    size_t count = 0;
    while (count < left.count && count < right.count && left.items[count] == right.items[count])
        count++;
    return count;
}

// How many tokens the tokenizer's files put before a text.
size_t tokenizer_start_count(const Tokenizer *tokenizer);
// Each appends ids and what the tokenizer's files put around them, and cuts the ids so that all is
// at most `most` tokens, as far as the rest allows. They return how many there would be without
// that.
size_t tokenizer_frame(const Tokenizer *tokenizer, TokenList text, size_t most, Buffer *tokens);
// The longer text is cut first. `second_start` is counted from the first token that it appends.
size_t tokenizer_frame_pair(const Tokenizer *tokenizer, TokenList first, TokenList second,
                            size_t most, Buffer *tokens, size_t *second_start);

int32_t tokenizer_size(const Tokenizer *tokenizer);
// The bytes that a token stands for, which may be part of a character; a control token's spelling;
// nothing for an id outside the vocabulary.
Text tokenizer_piece(const Tokenizer *tokenizer, int32_t token);
bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t token);
// Whether its spelling is looked for in a text, before any merging.
bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t token);
// Whether the token ends an answer, by any of the model's files.
bool tokenizer_is_end(const Tokenizer *tokenizer, int32_t token);
// -1 if there is none.
int32_t tokenizer_bos(const Tokenizer *tokenizer);
int32_t tokenizer_eos(const Tokenizer *tokenizer);
// Whether encoding puts a space before the text, which decoding a whole text has to take off again.
bool tokenizer_adds_space(const Tokenizer *tokenizer);

enum { INFILL_MAX_ENDS = 16 };

// How a model is asked for the text between a prefix and a suffix. A token that it lacks is -1.
typedef struct {
    int32_t prefix, suffix;   // each opens that part
    int32_t middle;           // opens the answer
    int32_t repository, file; // each comes before a name
    bool is_suffix_first;
    int32_t ends[INFILL_MAX_ENDS]; // all of these, and the others that end such an answer
    size_t end_count;
} InfillTokens;

// NULL if the model has no such tokens.
const InfillTokens *tokenizer_infill(const Tokenizer *tokenizer);

// A bias that outweighs any logit, and still yields to a grammar that allows nothing else.
#define TOKEN_RULE_STRONG_BIAS 1e4f
enum { TOKEN_RULE_MAX_STOP_BYTES = 256 };

// Biases the last of `tokens` wherever the others end the sequence. Its ids may lie outside the
// vocabulary.
typedef struct {
    TokenList tokens;
    float bias; // -INFINITY bans the token
    // If not 0, it holds only while the answer, or the whole sequence, has fewer tokens.
    int answer_below, sequence_below;
} TokenRule;

// What the model's files say of the tokens that it may write, whatever a request says.
typedef struct {
    const TokenRule *items;
    size_t count;
    int unique_ngram_size; // if not 0, no run of so many tokens comes twice
    const Text *stops;     // an answer ends once it has written one of these
    size_t stop_count;
} TokenRules;

const TokenRules *tokenizer_rules(const Tokenizer *tokenizer);
