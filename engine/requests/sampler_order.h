// Which samplers apply, and in which order: llama-server's `samplers`. Plain values and pure
// functions, for any thread.
#pragma once

#include "base/text.h"

// Each is llama.cpp's letter for it.
typedef enum {
    SAMPLER_PENALTIES = 'e',
    SAMPLER_DRY = 'd',
    SAMPLER_TEMPERATURE = 't',
    SAMPLER_TOP_N_SIGMA = 's',
    SAMPLER_TOP_K = 'k',
    SAMPLER_TYPICAL = 'y',
    SAMPLER_TOP_P = 'p',
    SAMPLER_MIN_P = 'm',
    SAMPLER_XTC = 'x',
} Sampler;

#define SAMPLER_DEFAULT_LETTERS "edtskypmx"

// All zero is the default order.
typedef struct {
    bool is_given; // then a sampler that `letters` lacks is off
    char letters[sizeof SAMPLER_DEFAULT_LETTERS];
} SamplerOrder;

static inline const char *sampler_order_letters(const SamplerOrder *order) {
    return order->is_given ? order->letters : SAMPLER_DEFAULT_LETTERS;
}

static inline bool sampler_order_has(const SamplerOrder *order, Sampler sampler) {
    return strchr(sampler_order_letters(order), (int)sampler) != NULL;
}

// Appends a sampler, unless the order has it already.
void sampler_order_add(SamplerOrder *order, Sampler sampler);
// The same by any of llama.cpp's names for it. False if it has no such name.
bool sampler_order_add_name(SamplerOrder *order, Text name);
// Reads names, as in "top_k;temperature", or letters, as in "kt". False if it had to skip one.
bool sampler_order_parse(SamplerOrder *order, Text text);
const char *sampler_name(Sampler sampler);
