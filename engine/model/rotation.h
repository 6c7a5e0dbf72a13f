// RoPE: a model's frequencies, with the scalings that stretch them over a longer context.
#pragma once

#include "engine/model/config.h"
#include "engine/model/reader.h"

enum { USUAL_BASE = 10000 };

// The keys that rotation_read_gguf looks at, or knows not to matter. Parted by '|'.
extern const char ROTATION_GGUF_KEYS[];

// Each fills the config's pairing and rotations, once its sizes and window are known.
void rotation_read_folder(const Reader *reader, int context_size, ModelConfig *config);
void rotation_read_gguf(const Reader *reader, const Checkpoint *checkpoint, int context_size,
                        ModelConfig *config);

// ---- What those two share ----

typedef struct {
    double base, factor, original_context;
    double fast_turns, slow_turns; // over the original context
    bool truncates;
} Yarn;

// For `width` channels of a head.
void rotation_fill(Rotation *rotation, int width, double base, double slowdown);
void rotation_scale_as_llama3(const Reader *scaling, Rotation *rotation);
void rotation_scale_as_yarn(Yarn yarn, Rotation *rotation);
// The weights are DeepSeek's mscale and mscale_all_dim. With 1 and 0 it is YaRN's own.
double yarn_magnitude(double factor, double own_weight, double all_weight);
// Starts LongRoPE's second table as a copy of the first. False if no sequence can get that long.
bool rotation_start_long_table(Rotation *rotation, double original_context, int context_size);
