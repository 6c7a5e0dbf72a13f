// All that steers a generation beyond its sampling settings: biases and penalties, a grammar, and a
// limit on thinking. It is created on any thread, and used on the engine's alone.
#pragma once

#include "engine/engine.h"
#include "engine/kv/sequence.h"
#include "engine/text/grammar.h"
#include "kernels/batch.h"

typedef struct {
    Arena arena;
    const Tokenizer *tokenizer;
    int prompt_size;

    Penalties penalties;
    TokenBias *biases;
    size_t bias_count;
    Adjustment *adjustments; // NULL if there is nothing to adjust

    Matcher *matcher;        // NULL without a grammar
    const uint32_t *allowed; // its mask for the token after the sequence's last

    ThinkingLimit thinking;
    enum { THINKING_AHEAD, THINKING_OPEN, THINKING_OVER } thinking_state;
    int thought_count;
    Buffer closing_tokens;
    Buffer recent; // the last bytes, in which a marker may have begun
} Steering;

// What it needs of the model. `grammars` is NULL if `tokenizer` is.
typedef struct {
    const Tokenizer *tokenizer;
    GrammarCache *grammars;
    int32_t size;
} Vocabulary;

// `max_tokens` bounds the answer. Free the steering even if this fails.
bool steering_create(Steering *steering, const Request *request, int max_tokens,
                     const Vocabulary *vocabulary, Error *error);
void steering_free(Steering *steering);

// Before the first step.
bool steering_start(Steering *steering, Error *error);
// Follows a token that joins the answer.
bool steering_advance(Steering *steering, int32_t token, Error *error);
// Whether the grammar, if there is one, lets the answer end here.
bool steering_may_end(const Steering *steering);
// If thinking has used up its budget, appends the tokens that close it, as far as there is room.
bool steering_close_thinking(Steering *steering, Sequence *sequence, Error *error);

// Fills the run's mask and adjustments. `places` has a zero for each token of the vocabulary, and
// is left that way.
void steering_apply(Steering *steering, Run *run, int32_t *places);
