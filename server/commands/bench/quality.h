// `pagoda bench --quality`: what KV types cost in a model's predictions. For the main thread.
#pragma once

#include "config/settings.h"
#include "server/commands/bench/scoring.h"

enum { SIDE_KEYS, SIDE_VALUES, SIDE_COUNT };

typedef struct {
    const char *name;
    double bits;
    Score score;
} QualityRow;

typedef struct {
    int window_size;
    QualityRow rows[CACHE_TYPE_COUNT + 1]; // f16 first
    int row_count;
    // The narrowest types that were asked for, and the divergence with each side of each layer
    // alone in its type, on `probed_count` tokens.
    CacheLayer *layers;
    double (*sensitivities)[SIDE_COUNT];
    int layer_count, probed_count;
    Buffer suggestion; // flags, or nothing if no layer stands out
} Quality;

// Appends the report.
bool quality_run(const Settings *settings, Buffer *out, Error *error);

// Widens the sides that stand out, worst first, for at most half a bit a value more. It uses up
// `sensitivities`, and returns whether it changed a layer.
bool quality_widen(CacheLayer *layers, double (*sensitivities)[SIDE_COUNT], int count);
void quality_report_text(const Quality *quality, Buffer *out);
void quality_report_json(const Quality *quality, Buffer *out);

static inline uint8_t *layer_side(CacheLayer *layer, int side) {
    return side == SIDE_KEYS ? &layer->key_type : &layer->value_type;
}
