#include "engine/sampling/steering.h"

#include <math.h>

#include "base/common.h"
#include "engine/text/turn/harmony.h"

static bool penalizes_repeats(const Penalties *penalties) {
    return penalties->repetition != 0 && penalties->repetition != 1;
}

static bool penalizes_answer(const Penalties *penalties) {
    return penalties->frequency != 0 || penalties->presence != 0;
}

static void steering_take_rules(Steering *steering) {
    static const TokenRules NO_RULES;
    const TokenRules *rules =
        steering->tokenizer ? tokenizer_rules(steering->tokenizer) : &NO_RULES;
    steering->rules = rules;
    steering->rules_vary = rules->unique_ngram_size || rules->stop_count;
    for (size_t i = 0; i < rules->count; i++) {
        const TokenRule *rule = &rules->items[i];
        steering->rules_vary |=
            rule->tokens.count > 1 || rule->answer_below || rule->sequence_below;
    }
}

static bool steering_plan_adjustments(Steering *steering, const Request *request, int max_tokens,
                                      int32_t vocabulary_size, Error *error) {
    const Penalties *penalties = &request->penalties;
    const TokenRules *rules = steering->rules;
    size_t most = request->bias_count + rules->count + (rules->stop_count > 0);
    if (rules->unique_ngram_size) most += request->prompt_size + (size_t)max_tokens;
    if (penalizes_repeats(penalties)) most += request->prompt_size;
    if (penalizes_repeats(penalties) || penalizes_answer(penalties)) most += (size_t)max_tokens;
    steering->most_adjustments = MIN(most, (size_t)vocabulary_size);
    steering->penalties = *penalties;
    steering->biases = request->biases;
    steering->bias_count = request->bias_count;
    for (size_t i = 0; i < request->bias_count; i++) {
        TokenBias bias = request->biases[i];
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
    steering->thinking_state = limit->starts_open     ? THINKING_OPEN
                               : limit->starts_closed ? THINKING_CLOSED
                                                      : THINKING_AHEAD;
    if (limit->has_headers && limit->starts_closed) steering->thinking_state = THINKING_AHEAD;
    steering->has_answered = limit->starts_closed;
    steering->thinking = *limit;
    steering->thinking.open.data = arena_copy(&steering->arena, limit->open);
    steering->thinking.close.data = arena_copy(&steering->arena, limit->close);
    if (!steering->thinking.open.data || !steering->thinking.close.data) return error_memory(error);
    TokenizerInput input = {limit->closing.size ? limit->closing : limit->close, true};
    return tokenizer_encode(steering->tokenizer, &input, &steering->closing_tokens, error);
}

bool steering_create(Steering *steering, const Request *request, int max_tokens,
                     const Vocabulary *vocabulary, Error *error) {
    *steering = (Steering){.tokenizer = vocabulary->tokenizer,
                           .prompt_size = (int)request->prompt_size,
                           .vocabulary_size = vocabulary->size};
    steering_take_rules(steering);
    if (!vocabulary->tokenizer && (request->grammar.size || request->thinking.close.size)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "a grammar or a thinking limit needs a tokenizer");
    }
    if (request->grammar.size) {
        steering->matcher = matcher_create(vocabulary->grammars, request->grammar, error);
        if (!steering->matcher) return false;
        steering->stops_anywhere = request->stops_anywhere;
    }
    if (request->grammar_prefix.size) {
        steering->grammar_prefix = (Text){arena_copy(&steering->arena, request->grammar_prefix),
                                          request->grammar_prefix.size};
        if (!steering->grammar_prefix.data) return error_memory(error);
    }
    return steering_plan_adjustments(steering, request, max_tokens, vocabulary->size, error) &&
           steering_copy_thinking(steering, &request->thinking, error);
}

void steering_free(Steering *steering) {
    if (steering->matcher) matcher_free(steering->matcher);
    buffer_free(&steering->closing_tokens);
    buffer_free(&steering->recent);
    arena_free(&steering->arena);
}

bool steering_start(Steering *steering, Sequence *sequence, Error *error) {
    Text prefix = steering->grammar_prefix;
    if (prefix.size && matcher_accept_text(steering->matcher, prefix, error) < prefix.size)
        return error->kind
                   ? false
                   : error_set(error, ERROR_INVALID, "the prefill does not fit the grammar");
    return steering_close_thinking(steering, sequence, error);
}

bool steering_find_mask(Steering *steering, Error *error) {
    steering->allowed = matcher_mask(steering->matcher, error);
    return steering->allowed != NULL;
}

bool steering_needs_next_token(const Steering *steering) {
    bool may_close = steering->thinking_state <= THINKING_OPEN && steering->thinking.budget >= 0 &&
                     steering->thought_count + 1 >= steering->thinking.budget;
    return steering->matcher || may_close || steering->rules_vary ||
           penalizes_repeats(&steering->penalties) || penalizes_answer(&steering->penalties);
}

static void drop_blanks(Buffer *text) {
    buffer_drop_front(text, strspn(buffer_text(text).data, " \t\r\n"));
}

// Only blanks may come before thinking: later, its marker is part of the answer.
static void steering_seek_open(Steering *steering) {
    Text open = steering->thinking.open;
    Buffer *recent = &steering->recent;
    drop_blanks(recent);
    if (text_starts_with(buffer_text(recent), open)) {
        steering->thinking_state = THINKING_OPEN;
    } else if (!text_starts_with(open, buffer_text(recent))) {
        steering->thinking_state = THINKING_OVER;
    }
}

static bool steering_pass_close(Steering *steering) {
    Text close = steering->thinking.close, recent = buffer_text(&steering->recent);
    const char *found = memmem(recent.data, recent.size, close.data, close.size);
    buffer_drop_front(&steering->recent, found ? (size_t)(found - recent.data) + close.size
                                               : recent.size - MIN(recent.size, close.size));
    return found != NULL;
}

static bool steering_pass_header(Steering *steering) {
    HarmonyHeader header;
    if (!harmony_read_header(buffer_text(&steering->recent), &header)) return false;
    steering->has_answered |= !header.is_analysis || header.function.size;
    steering->thinking_state = steering->has_answered ? THINKING_CLOSED : THINKING_OPEN;
    buffer_drop_front(&steering->recent, header.size);
    return true;
}

// Each header puts the state back to THINKING_AHEAD.
static void steering_follow_messages(Steering *steering, size_t piece_size) {
    Buffer *recent = &steering->recent;
    while (steering->thinking_state != THINKING_AHEAD || steering_pass_header(steering)) {
        if (steering->thinking_state == THINKING_CLOSED) drop_blanks(recent);
        if (steering->thinking_state == THINKING_CLOSED && recent->size)
            steering->thinking_state = THINKING_OVER;
        size_t content_size = steering->thinking_state == THINKING_OVER ? recent->size : 0;
        steering->thought_size = piece_size - MIN(piece_size, content_size);
        if (!steering_pass_close(steering)) return;
        steering->thinking_state = THINKING_AHEAD;
        steering->thought_size = piece_size;
    }
}

static void steering_follow_thinking(Steering *steering, int32_t token) {
    steering->thought_size = 0;
    if (steering->thinking_state == THINKING_OVER && !steering->thinking.has_headers) return;
    Text piece = tokenizer_piece(steering->tokenizer, token);
    buffer_append_text(&steering->recent, piece);
    steering->thought_count += steering->thinking_state == THINKING_OPEN;
    if (steering->thinking.has_headers) {
        steering_follow_messages(steering, piece.size);
        return;
    }
    if (steering->thinking_state == THINKING_AHEAD) steering_seek_open(steering);
    if (steering->thinking_state == THINKING_OPEN && steering_pass_close(steering))
        steering->thinking_state = THINKING_CLOSED;
    if (steering->thinking_state == THINKING_OPEN) steering->thought_size = piece.size;
    if (steering->thinking_state != THINKING_CLOSED) return;
    drop_blanks(&steering->recent);
    steering->thought_size = piece.size - steering->recent.size;
    if (steering->recent.size) steering->thinking_state = THINKING_OVER;
}

bool steering_advance(Steering *steering, int32_t token, Error *error) {
    steering_follow_thinking(steering, token);
    steering->allowed = NULL;
    return !steering->matcher || matcher_accept(steering->matcher, token, error);
}

bool steering_may_end(Steering *steering) {
    return !steering->matcher || matcher_is_complete(steering->matcher);
}

bool steering_may_stop(Steering *steering) {
    return steering->stops_anywhere || steering_may_end(steering);
}

bool steering_close_thinking(Steering *steering, Sequence *sequence, Error *error) {
    if (steering->thinking_state != THINKING_OPEN || steering->thinking.budget < 0 ||
        steering->thought_count < steering->thinking.budget)
        return true;
    size_t room = (size_t)(sequence->token_capacity - sequence->token_count);
    for (size_t i = 0; i < MIN(room, BUFFER_COUNT(&steering->closing_tokens, int32_t)); i++) {
        int32_t token = BUFFER_ITEMS(&steering->closing_tokens, int32_t)[i];
        if (!steering_advance(steering, token, error)) return false;
        sequence_append(sequence, token);
    }
    return true;
}

// The adjustment for `token`, which is added if it has none.
static Adjustment *adjustment_for(Adjustment *room, Steer *steer, int32_t *places, int32_t token) {
    if (!places[token]) {
        room[steer->adjustment_count] = (Adjustment){token, .repetition = 1};
        places[token] = ++steer->adjustment_count;
    }
    return &room[places[token] - 1];
}

// ---- The model's own rules ----

// A draw that is being steered.
typedef struct {
    const Steering *steering;
    const int32_t *tokens;
    int count;
    Adjustment *room;
    Steer *steer;
    int32_t *places;
} Draw;

static void draw_add_bias(const Draw *draw, int32_t token, float bias) {
    if (token >= 0 && token < draw->steering->vocabulary_size)
        adjustment_for(draw->room, draw->steer, draw->places, token)->bias += bias;
}

static bool draw_follows(const Draw *draw, const int32_t *tokens, size_t count) {
    return count <= (size_t)draw->count &&
           !memcmp(draw->tokens + draw->count - count, tokens, count * sizeof *tokens);
}

static bool draw_meets_rule(const Draw *draw, const TokenRule *rule) {
    return (!rule->answer_below ||
            draw->count - draw->steering->prompt_size < rule->answer_below) &&
           (!rule->sequence_below || draw->count < rule->sequence_below) &&
           draw_follows(draw, rule->tokens.items, rule->tokens.count - 1);
}

// Whether a stop string of the model's ends inside the answer's last token.
static bool draw_follows_stop(const Draw *draw) {
    const Steering *steering = draw->steering;
    enum { SIDE = TOKEN_RULE_MAX_STOP_BYTES };
    if (draw->count <= steering->prompt_size) return false;
    Text last = tokenizer_piece(steering->tokenizer, draw->tokens[draw->count - 1]);
    // The bytes on either side of that token's start, which is in the middle.
    char seam[2 * SIDE];
    size_t before = 0, after = MIN(last.size, SIDE);
    memcpy(seam + SIDE, last.data, after);
    for (int i = draw->count - 2; i >= MAX(steering->prompt_size, draw->count - SIDE - 1); i--) {
        Text piece = tokenizer_piece(steering->tokenizer, draw->tokens[i]);
        size_t size = MIN(piece.size, SIDE - before);
        before += size;
        memcpy(seam + SIDE - before, piece.data + piece.size - size, size);
    }
    for (size_t i = 0; i < steering->rules->stop_count; i++) {
        Text stop = steering->rules->stops[i];
        size_t lead = MIN(before, stop.size - 1);
        if (memmem(seam + SIDE - lead, lead + after, stop.data, stop.size) ||
            memmem(last.data, last.size, stop.data, stop.size))
            return true;
    }
    return false;
}

static void draw_apply_rules(const Draw *draw) {
    const TokenRules *rules = draw->steering->rules;
    for (size_t i = 0; i < rules->count; i++) {
        const TokenRule *rule = &rules->items[i];
        if (draw_meets_rule(draw, rule))
            draw_add_bias(draw, rule->tokens.items[rule->tokens.count - 1], rule->bias);
    }
    int size = rules->unique_ngram_size;
    for (int start = 0; size && start <= draw->count - size; start++) {
        if (draw_follows(draw, draw->tokens + start, (size_t)size - 1))
            draw_add_bias(draw, draw->tokens[start + size - 1], -TOKEN_RULE_STRONG_BIAS);
    }
    if (rules->stop_count && draw_follows_stop(draw))
        draw_add_bias(draw, tokenizer_eos(draw->steering->tokenizer), TOKEN_RULE_STRONG_BIAS);
}

// Worked out afresh from the tokens, so that a preemption, a draft or a forced token cannot put it
// out of step.
Steer steering_adjust(const Steering *steering, const int32_t *tokens, int count, Adjustment *room,
                      int32_t *places) {
    Steer steer = {room};
    const Penalties *penalties = &steering->penalties;
    if (penalizes_answer(penalties)) {
        for (int i = steering->prompt_size; i < count; i++) {
            float presence = places[tokens[i]] ? 0 : penalties->presence;
            adjustment_for(room, &steer, places, tokens[i])->penalty +=
                presence + penalties->frequency;
        }
    }
    if (penalizes_repeats(penalties)) {
        int window = penalties->repetition_window;
        for (int i = window > 0 ? MAX(0, count - window) : 0; i < count; i++) {
            adjustment_for(room, &steer, places, tokens[i])->repetition = penalties->repetition;
        }
    }
    for (size_t i = 0; i < steering->bias_count; i++) {
        adjustment_for(room, &steer, places, steering->biases[i].token)->bias =
            steering->biases[i].bias;
    }
    draw_apply_rules(&(Draw){steering, tokens, count, room, &steer, places});
    for (int i = 0; i < steer.adjustment_count; i++) places[room[i].token] = 0;
    return steer;
}
