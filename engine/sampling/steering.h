// Steering is what other engines call logits processors: biases, penalties and DRY, the model's and
// the request's rules for tokens, a grammar's mask, and a limit on thinking. It is created on any
// thread, and used on the engine's alone.
#pragma once

#include "engine/kv/sequence.h"
#include "engine/requests/request.h"
#include "engine/sampling/repeats.h"
#include "engine/text/grammar/grammar.h"
#include "kernels/ops/batch.h"

typedef struct {
    Arena arena;
    const Tokenizer *tokenizer;
    int prompt_size;

    Penalties penalties;
    RepeatFinder repeats;
    const TokenBias *biases;
    size_t bias_count;
    const TokenRules *rules; // the model's
    const TokenRules *bans;  // the request's, which see only the answer
    int32_t vocabulary_size;
    bool rules_vary;         // from one draw to the next
    size_t most_adjustments; // for one token

    Matcher *matcher;        // NULL without a grammar
    const uint32_t *allowed; // its mask for the token after the sequence's last, once found
    Text grammar_prefix;
    bool stops_anywhere;

    ThinkingLimit thinking;
    enum { THINKING_AHEAD, THINKING_OPEN, THINKING_CLOSED, THINKING_OVER } thinking_state;
    bool has_answered; // a Harmony message that is no thought has begun
    int thought_count;
    size_t thought_size; // how many of the last token's bytes are thinking, or markup and blanks
    Buffer closing_tokens;
    Buffer recent; // the last bytes, in which a marker may have begun
} Steering;

// What it needs of the model. `grammars` is NULL if `tokenizer` is.
typedef struct {
    const Tokenizer *tokenizer;
    GrammarCache *grammars;
    int32_t size;
} Vocabulary;

bool penalties_are_on(const Penalties *penalties);

// The request's `max_tokens` bounds the answer. It borrows the biases, the breakers and the bans.
// Free the steering even if this fails.
bool steering_create(Steering *steering, const Request *request, const TokenRules *bans,
                     const Vocabulary *vocabulary, Error *error);
void steering_free(Steering *steering);

// Follows what the prompt has of the answer. It comes before all that is below.
bool steering_start(Steering *steering, Sequence *sequence, Error *error);

// Whether steering_find_mask has to come before the next token is sampled.
static inline bool steering_lacks_mask(const Steering *steering) {
    return steering->matcher && !steering->allowed;
}

bool steering_find_mask(Steering *steering, Error *error);
// Whether it has to see the token that is being drawn before the one after that can be.
bool steering_needs_next_token(const Steering *steering);
// Follows a token that joins the answer.
bool steering_advance(Steering *steering, int32_t token, Error *error);
// Whether the grammar, if there is one, lets the answer end here.
bool steering_may_end(Steering *steering);
// Whether a stop string may end it here.
bool steering_may_stop(Steering *steering);
// If thinking has used up its budget, appends the tokens that close it, as far as there is room.
bool steering_close_thinking(Steering *steering, Sequence *sequence, Error *error);

typedef enum {
    STEERING_BIASES = 1, // and rules
    STEERING_PENALTIES = 2,
    STEERING_DRY = 4,
    STEERING_ALL = 7,
} SteeringParts;

// The adjustments for the token after the first `count`, for which `room` holds `most_adjustments`.
Steer steering_adjust(const Steering *steering, SteeringParts parts, const int32_t *tokens,
                      int count, Adjustment *room, const RepeatScratch *scratch);
