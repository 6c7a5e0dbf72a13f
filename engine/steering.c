#include "engine/steering.h"

#include <math.h>

#include "base/common.h"

static bool penalizes_repeats(const Penalties *penalties) {
    return penalties->repetition != 0 && penalties->repetition != 1;
}

static bool steering_copy_adjustments(Steering *steering, const Request *request, int max_tokens,
                                      int32_t vocabulary_size, Error *error) {
    const Penalties *penalties = &request->penalties;
    if (!(penalties->repetition >= 0 &&
          isfinite(penalties->repetition + penalties->frequency + penalties->presence))) {
        return error_set(error, ERROR_INVALID, "a penalty is out of its range");
    }
    size_t most = request->bias_count;
    if (penalizes_repeats(penalties)) most += request->prompt_size;
    if (penalizes_repeats(penalties) || penalties->frequency != 0 || penalties->presence != 0)
        most += (size_t)max_tokens;
    if (!most) return true;
    steering->penalties = *penalties;
    steering->adjustments =
        ARENA_NEW(&steering->arena, Adjustment, MIN(most, (size_t)vocabulary_size));
    steering->biases = ARENA_NEW(&steering->arena, TokenBias, request->bias_count);
    if (!steering->adjustments || !steering->biases) return error_memory(error);
    for (; steering->bias_count < request->bias_count; steering->bias_count++) {
        TokenBias bias = steering->biases[steering->bias_count] =
            request->biases[steering->bias_count];
        if (bias.token >= 0 && bias.token < vocabulary_size && bias.bias < INFINITY) continue;
        return error_set(error, ERROR_INVALID,
                         "cannot bias token id %d by %g in a vocabulary of %d tokens", bias.token,
                         bias.bias, vocabulary_size);
    }
    return true;
}

static bool steering_copy_thinking(Steering *steering, const ThinkingLimit *limit, Error *error) {
    steering->thinking_state = THINKING_OVER;
    if (!limit->close.size) return true;
    steering->thinking_state = limit->starts_open ? THINKING_OPEN : THINKING_AHEAD;
    steering->thinking = *limit;
    steering->thinking.open.data = arena_copy(&steering->arena, limit->open);
    steering->thinking.close.data = arena_copy(&steering->arena, limit->close);
    if (!steering->thinking.open.data || !steering->thinking.close.data) return error_memory(error);
    TokenizerInput input = {limit->closing.size ? limit->closing : limit->close, true};
    return tokenizer_encode(steering->tokenizer, &input, &steering->closing_tokens, error);
}

bool steering_create(Steering *steering, const Request *request, int max_tokens,
                     const Vocabulary *vocabulary, Error *error) {
    *steering =
        (Steering){.tokenizer = vocabulary->tokenizer, .prompt_size = (int)request->prompt_size};
    if (!vocabulary->tokenizer && (request->grammar.size || request->thinking.close.size)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "a grammar or a thinking limit needs a tokenizer");
    }
    if (request->grammar.size) {
        steering->matcher = matcher_create(vocabulary->grammars, request->grammar, error);
        if (!steering->matcher) return false;
    }
    return steering_copy_adjustments(steering, request, max_tokens, vocabulary->size, error) &&
           steering_copy_thinking(steering, &request->thinking, error);
}

void steering_free(Steering *steering) {
    if (steering->matcher) matcher_free(steering->matcher);
    buffer_free(&steering->closing_tokens);
    buffer_free(&steering->recent);
    arena_free(&steering->arena);
}

bool steering_start(Steering *steering, Error *error) {
    if (!steering->matcher) return true;
    steering->allowed = matcher_mask(steering->matcher, error);
    return steering->allowed != NULL;
}

static void steering_follow_thinking(Steering *steering, int32_t token) {
    if (steering->thinking_state == THINKING_OVER) return;
    Text open = steering->thinking.open, close = steering->thinking.close;
    Buffer *recent = &steering->recent;
    buffer_append_text(recent, tokenizer_piece(steering->tokenizer, token));
    if (steering->thinking_state == THINKING_OPEN) {
        steering->thought_count++;
        if (memmem(buffer_text(recent).data, recent->size, close.data, close.size))
            steering->thinking_state = THINKING_OVER;
        buffer_drop_front(recent, recent->size - MIN(recent->size, close.size));
        return;
    }
    // Only blanks may come before thinking: later, its marker is part of the answer.
    buffer_drop_front(recent, strspn(buffer_text(recent).data, " \t\r\n"));
    if (text_starts_with(buffer_text(recent), open)) {
        steering->thinking_state = THINKING_OPEN;
    } else if (!text_starts_with(open, buffer_text(recent))) {
        steering->thinking_state = THINKING_OVER;
    }
}

bool steering_advance(Steering *steering, int32_t token, Error *error) {
    steering_follow_thinking(steering, token);
    return !steering->matcher ||
           (matcher_accept(steering->matcher, token, error) && steering_start(steering, error));
}

bool steering_may_end(const Steering *steering) {
    if (!steering->matcher) return true;
    int32_t end = tokenizer_eos(steering->tokenizer);
    return end >= 0 && mask_allows(steering->allowed, end);
}

bool steering_close_thinking(Steering *steering, Sequence *sequence, Error *error) {
    if (steering->thinking_state != THINKING_OPEN ||
        steering->thought_count < steering->thinking.budget)
        return true;
    steering->thinking_state = THINKING_OVER;
    size_t room = (size_t)(sequence->token_capacity - sequence->token_count);
    for (size_t i = 0; i < MIN(room, BUFFER_COUNT(&steering->closing_tokens, int32_t)); i++) {
        int32_t token = BUFFER_ITEMS(&steering->closing_tokens, int32_t)[i];
        if (!steering_advance(steering, token, error)) return false;
        sequence_append(sequence, token);
    }
    return true;
}

// The run's adjustment for `token`, which is added if it has none.
static Adjustment *adjustment_for(Steering *steering, Run *run, int32_t *places, int32_t token) {
    if (!places[token]) {
        steering->adjustments[run->adjustment_count] = (Adjustment){token, .repetition = 1};
        places[token] = ++run->adjustment_count;
    }
    return &steering->adjustments[places[token] - 1];
}

// Worked out afresh from the tokens, so that a preemption or a forced token cannot put it out of
// step.
void steering_apply(Steering *steering, Run *run, int32_t *places) {
    run->allowed = steering->allowed;
    run->adjustments = steering->adjustments;
    if (!steering->adjustments) return;
    const Penalties *penalties = &steering->penalties;
    int end = run->token_count;
    if (penalties->frequency != 0 || penalties->presence != 0) {
        for (int i = steering->prompt_size; i < end; i++) {
            float presence = places[run->tokens[i]] ? 0 : penalties->presence;
            adjustment_for(steering, run, places, run->tokens[i])->penalty +=
                presence + penalties->frequency;
        }
    }
    if (penalizes_repeats(penalties)) {
        int window = penalties->repetition_window;
        for (int i = window > 0 ? MAX(0, end - window) : 0; i < end; i++) {
            adjustment_for(steering, run, places, run->tokens[i])->repetition =
                penalties->repetition;
        }
    }
    for (size_t i = 0; i < steering->bias_count; i++) {
        adjustment_for(steering, run, places, steering->biases[i].token)->bias =
            steering->biases[i].bias;
    }
    for (int i = 0; i < run->adjustment_count; i++) places[run->adjustments[i].token] = 0;
}
