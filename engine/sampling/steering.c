#include "engine/sampling/steering.h"

#include <math.h>

#include "base/common.h"
#include "engine/sampling/endings.h"
#include "engine/text/turn/harmony.h"

_Static_assert((int)TOKEN_RULE_MAX_STOP_BYTES <= (int)ENDING_MAX_BYTES, "a stop could be missed");

static bool penalizes_repeats(const Penalties *penalties) {
    return penalties->repetition != 0 && penalties->repetition != 1;
}

static bool penalizes_answer(const Penalties *penalties) {
    return penalties->frequency != 0 || penalties->presence != 0;
}

bool penalties_are_on(const Penalties *penalties) {
    return penalizes_repeats(penalties) || penalizes_answer(penalties);
}

static bool rules_vary(const TokenRules *rules) {
    for (size_t i = 0; i < rules->count; i++) {
        const TokenRule *rule = &rules->items[i];
        if (rule->tokens.count > 1 || rule->answer_below || rule->sequence_below) return true;
    }
    return rules->unique_ngram_size || rules->stop_count;
}

static void steering_take_rules(Steering *steering, const TokenRules *bans) {
    static const TokenRules NO_RULES;
    steering->rules = steering->tokenizer ? tokenizer_rules(steering->tokenizer) : &NO_RULES;
    steering->bans = bans;
    steering->rules_vary = rules_vary(steering->rules) || rules_vary(bans);
}

static bool steering_plan_adjustments(Steering *steering, const Request *request, Error *error) {
    const Penalties *penalties = &request->penalties;
    const TokenRules *rules = steering->rules;
    int32_t vocabulary_size = steering->vocabulary_size;
    size_t most =
        request->bias_count + rules->count + (rules->stop_count > 0) + steering->bans->count;
    // Each of these adjusts only tokens that the sequence has.
    bool adjusts_prompt =
        rules->unique_ngram_size || penalizes_repeats(penalties) || dry_is_on(&request->dry);
    if (adjusts_prompt) most += request->prompt_size;
    if (adjusts_prompt || penalizes_answer(penalties)) most += (size_t)request->max_tokens;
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
    return repeats_create(&steering->repeats, &request->dry, steering->tokenizer, vocabulary_size,
                          &steering->arena) ||
           error_memory(error);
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

bool steering_create(Steering *steering, const Request *request, const TokenRules *bans,
                     const Vocabulary *vocabulary, Error *error) {
    *steering = (Steering){.tokenizer = vocabulary->tokenizer,
                           .prompt_size = (int)request->prompt_size,
                           .vocabulary_size = vocabulary->size};
    steering_take_rules(steering, bans);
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
    return steering_plan_adjustments(steering, request, error) &&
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
           penalties_are_on(&steering->penalties) || dry_is_on(&steering->repeats.dry);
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

// ---- Adjustments ----

// A draw that is being steered.
typedef struct {
    const Steering *steering;
    const int32_t *tokens;
    int count;
    Adjustment *room;
    int adjustment_count;
    int32_t *places; // of each token's adjustment, counted from 1
} Draw;

// The adjustment for `token`, which is added if it has none.
static Adjustment *draw_adjustment(Draw *draw, int32_t token) {
    if (!draw->places[token]) {
        draw->room[draw->adjustment_count] = (Adjustment){token, .repetition = 1};
        draw->places[token] = ++draw->adjustment_count;
    }
    return &draw->room[draw->places[token] - 1];
}

static void draw_add_bias(Draw *draw, int32_t token, float bias) {
    if (token >= 0 && token < draw->steering->vocabulary_size)
        draw_adjustment(draw, token)->bias += bias;
}

// Whether the tokens from position `start` on end in these.
static bool draw_follows(const Draw *draw, int start, const int32_t *tokens, size_t count) {
    return (int)count <= draw->count - start &&
           !memcmp(draw->tokens + draw->count - count, tokens, count * sizeof *tokens);
}

static bool draw_meets_rule(const Draw *draw, int start, const TokenRule *rule) {
    return (!rule->answer_below ||
            draw->count - draw->steering->prompt_size < rule->answer_below) &&
           (!rule->sequence_below || draw->count < rule->sequence_below) &&
           draw_follows(draw, start, rule->tokens.items, rule->tokens.count - 1);
}

// Whether a stop string of the rules' ends inside the answer's last token.
static bool draw_follows_stop(const Draw *draw, const TokenRules *rules) {
    int start = draw->steering->prompt_size;
    TokenList answer = {draw->tokens + start, (size_t)MAX(0, draw->count - start)};
    return ending_is_in_last_token(draw->steering->tokenizer, answer, rules->stops,
                                   rules->stop_count);
}

// The rules see the tokens from position `start` on.
static void draw_apply_rules(Draw *draw, const TokenRules *rules, int start) {
    for (size_t i = 0; i < rules->count; i++) {
        const TokenRule *rule = &rules->items[i];
        if (draw_meets_rule(draw, start, rule))
            draw_add_bias(draw, rule->tokens.items[rule->tokens.count - 1], rule->bias);
    }
    int size = rules->unique_ngram_size;
    for (int at = start; size && at <= draw->count - size; at++) {
        if (draw_follows(draw, start, draw->tokens + at, (size_t)size - 1))
            draw_add_bias(draw, draw->tokens[at + size - 1], -TOKEN_RULE_STRONG_BIAS);
    }
    if (draw_follows_stop(draw, rules))
        draw_add_bias(draw, tokenizer_eos(draw->steering->tokenizer), TOKEN_RULE_STRONG_BIAS);
}

static void draw_apply_biases(Draw *draw) {
    const Steering *steering = draw->steering;
    for (size_t i = 0; i < steering->bias_count; i++)
        draw_adjustment(draw, steering->biases[i].token)->bias = steering->biases[i].bias;
    draw_apply_rules(draw, steering->rules, 0);
    draw_apply_rules(draw, steering->bans, steering->prompt_size);
}

// This comes first, since it takes a token without an adjustment for one that it has not met.
static void draw_apply_penalties(Draw *draw) {
    const Penalties *penalties = &draw->steering->penalties;
    const int32_t *tokens = draw->tokens;
    if (penalizes_answer(penalties)) {
        for (int i = draw->steering->prompt_size; i < draw->count; i++) {
            float presence = draw->places[tokens[i]] ? 0 : penalties->presence;
            draw_adjustment(draw, tokens[i])->penalty += presence + penalties->frequency;
        }
    }
    if (penalizes_repeats(penalties)) {
        int window = penalties->repetition_window;
        for (int i = window > 0 ? MAX(0, draw->count - window) : 0; i < draw->count; i++)
            draw_adjustment(draw, tokens[i])->repetition = penalties->repetition;
    }
}

// Worked out afresh from the tokens, so that a preemption, a draft or a forced token cannot put it
// out of step.
Steer steering_adjust(const Steering *steering, SteeringParts parts, const int32_t *tokens,
                      int count, Adjustment *room, const RepeatScratch *scratch) {
    const RepeatFinder *finder = &steering->repeats;
    int repeat_count = parts & STEERING_DRY && dry_is_on(&finder->dry)
                           ? repeats_find(finder, tokens, count, scratch)
                           : 0;
    Draw draw = {steering, tokens, count, room, .places = scratch->places};
    if (parts & STEERING_PENALTIES) draw_apply_penalties(&draw);
    for (int i = 0; i < repeat_count; i++) {
        Repeat repeat = scratch->repeats[i];
        draw_adjustment(&draw, repeat.token)->penalty += repeats_penalty(finder, repeat.length);
    }
    if (parts & STEERING_BIASES) draw_apply_biases(&draw);
    for (int i = 0; i < draw.adjustment_count; i++) draw.places[room[i].token] = 0;
    return (Steer){room, draw.adjustment_count};
}
