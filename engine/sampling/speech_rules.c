#include "engine/sampling/speech_rules.h"

#include <math.h>

#include "base/common.h"

// A logit so far below the largest adds nothing that a float would show.
#define NEGLIGIBLE_LOGIT (-24.0f)

// Consecutive tokens.
typedef struct {
    int32_t first, end;
} Tokens;

// The first of the largest. Its logit is -INFINITY if there is none.
static TokenLogprob find_largest(const float *logits, Tokens range) {
    TokenLogprob best = {SAMPLE_NONE_ALLOWED, -INFINITY};
    for (int32_t token = range.first; token < range.end; token++) {
        if (logits[token] > best.logprob) best = (TokenLogprob){token, logits[token]};
    }
    return best;
}

static float weight_of(float logit, float largest, float temperature) {
    float distance = logit - largest;
    return distance > NEGLIGIBLE_LOGIT * temperature ? expf(distance / temperature) : 0;
}

static double sum_weights(const float *logits, Tokens range, float largest, float temperature) {
    double total = 0;
    for (int32_t token = range.first; token < range.end; token++) {
        float weight = weight_of(logits[token], largest, temperature);
        if (weight) total += weight;
    }
    return total;
}

float speech_silence_probability(const Speech *speech, const float *logits) {
    Tokens all = {0, speech->vocabulary_size};
    float largest = find_largest(logits, all).logprob;
    return (float)(expf(logits[speech->tokens.no_speech] - largest) /
                   sum_weights(logits, all, largest, 1));
}

int32_t speech_likeliest_language(const Speech *speech, const float *logits) {
    int32_t first = speech->tokens.first_language;
    return MAX(first, find_largest(logits, (Tokens){first, first + speech->language_count}).token);
}

// ---- What is allowed ----

static void suppress(float *logits, const SuppressedTokens *list) {
    for (int i = 0; i < list->count; i++) logits[list->items[i]] = -INFINITY;
}

// A segment is a timestamp, text and a later timestamp. The next starts there or later.
static void narrow_by_timestamps(const Speech *speech, const SpeechDraw *draw, Tokens *text,
                                 Tokens *times) {
    int32_t first = speech->tokens.first_timestamp;
    int count = draw->drawn_count, last = count - 1;
    if (!count) {
        *text = (Tokens){0};
        *times = (Tokens){first, first + speech->latest_first_timestamp + 1};
        return;
    }
    while (last > 0 && draw->drawn[last] < first) last--;
    bool ends_in_time = last == count - 1;
    bool has_closed = ends_in_time && last > 0 && draw->drawn[last - 1] < first;
    if (has_closed) text->first = speech->tokens.end;
    if (has_closed || !ends_in_time)
        *times = (Tokens){draw->drawn[last] + !has_closed, first + SPEECH_TIMESTAMPS};
}

// ---- Drawing ----

static int32_t pick_at_random(const float *logits, Tokens text, Tokens times, TokenLogprob best,
                              const SpeechDraw *draw) {
    float temperature = draw->temperature;
    double left = draw->random * (sum_weights(logits, text, best.logprob, temperature) +
                                  sum_weights(logits, times, best.logprob, temperature));
    const Tokens ranges[] = {text, times};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        for (int32_t token = ranges[i].first; token < ranges[i].end; token++) {
            left -= weight_of(logits[token], best.logprob, temperature);
            if (left < 0) return token;
        }
    }
    return best.token;
}

TokenLogprob speech_draw(const Speech *speech, const SpeechDraw *draw, float *logits) {
    Tokens text = {0, speech->tokens.end + 1}, times = {0};
    suppress(logits, &speech->never);
    if (!draw->drawn_count) suppress(logits, &speech->not_first);
    if (draw->has_timestamps) narrow_by_timestamps(speech, draw, &text, &times);
    TokenLogprob best = find_largest(logits, text), best_time = find_largest(logits, times);
    // A timestamp is due if they are likelier together than any one token of text.
    if (best_time.token >= 0 &&
        best_time.logprob + log(sum_weights(logits, times, best_time.logprob, 1)) > best.logprob) {
        text = (Tokens){0};
        best = best_time;
    }
    if (best.token < 0) return best;
    int32_t token =
        draw->temperature > 0 ? pick_at_random(logits, text, times, best, draw) : best.token;
    double total =
        sum_weights(logits, text, best.logprob, 1) + sum_weights(logits, times, best.logprob, 1);
    return (TokenLogprob){token, (float)(logits[token] - best.logprob - log(total))};
}
