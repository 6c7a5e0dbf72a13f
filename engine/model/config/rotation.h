// RoPE: a model's frequencies, with the scalings that stretch them over a longer context.
#pragma once

#include "engine/model/config/config.h"

enum { USUAL_BASE = 10000, USUAL_FAST_TURNS = 32 };

// What a family's RoPE is like where its files are silent. Zeroes give Llama's.
typedef struct {
    double base;
    // The part of a head that rotates. If it is 0, all does, and a folder may not say otherwise.
    double rotated_share;
    bool windows_rotate_apart; // windowed layers have frequencies of their own
    bool windows_share_base;   // which then only lack the scaling
    bool has_temperature;      // the family reads its key among RoPE's
    bool scales_scores;        // YaRN also multiplies the channels that do not rotate
    bool needs_parameters;     // a folder without rope_parameters is refused
    bool assumes_yarn;         // in a GGUF file that has a factor, but names no scaling
} Rope;

// Gives each layer of attention its rotation, once its window and its heads are known.
void read_rope(const Reader *reader, ModelConfig *config, Rope usual);

// ---- For file_kinds.c: each fills the model's `rotation`, and perhaps `windowed_rotation` ----

void rotation_read_folder(const Reader *reader, ModelConfig *config, const Rope *usual);
void rotation_read_gguf(const Reader *reader, ModelConfig *config, const Rope *usual);

// ---- What those two share ----

// The first layer of attention with a window, or without one. If there is none, the first of the
// other kind.
const LayerConfig *first_attention(const ModelConfig *config, bool is_windowed);

// Puts what the user asked for in the place of what the files state.
void stretch_override(ModelConfig *config, Stretch *stretch);
// What the stretch slows all frequencies by.
static inline double stretch_slowdown(const Stretch *stretch) {
    return stretch->kind == STRETCH_LINEAR ? stretch->factor : 1;
}

// For `width` channels of a head.
void rotation_fill(Rotation *rotation, int width, double base, double slowdown);
void rotation_scale_as_llama3(const Reader *scaling, double slowdown, Rotation *rotation);
void rotation_scale_as_yarn(Stretch yarn, bool truncates, Rotation *rotation);
// The weights are DeepSeek's mscale and mscale_all_dim. With 1 and 0 it is YaRN's own.
double yarn_magnitude(double factor, double own_weight, double all_weight);
// What queries and keys are then both multiplied by as a whole, squared.
float yarn_score_factor(double factor, double all_weight);
// Starts LongRoPE's second table as a copy of the first. False if no sequence can get that long.
bool rotation_start_long_table(Rotation *rotation, double original_context, int context_size);
