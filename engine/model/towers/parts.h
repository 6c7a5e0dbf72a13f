// What a kind of tower is made of: readers for its settings, and blocks for its program. Tensors
// have their names in GGUF, without "v.blk.N." before those of a layer.
#pragma once

#include <math.h>

#include "engine/model/blocks/blocks.h"
#include "engine/model/config/layers.h"
#include "engine/model/towers/tower.h"

extern const Convention TOWER_GGUF, TOWER_FOLDER; // the bases to start from

// ---- Settings (settings.c) ----

// The layers, their heads and the size of a patch.
void read_tower_layers(const TowerFiles *files, Tower *tower, Function usual);
// The filter and the colours, where the files state other ones than `tower` has.
void read_tower_colours(const TowerFiles *files, Tower *tower);
// A member of one of the processor's objects, such as size.longest_edge.
int read_processor_size(const TowerFiles *files, const char *object, const char *key, int fallback);
// RoPE whose first half of frequencies turns by one axis, and the second by the other. With
// `interleaves`, the second half lies between the first one's.
void read_tower_rope(const TowerFiles *files, Tower *tower, double usual_base, Axis first,
                     bool interleaves);
// Makes a size smaller, by whole squares, until it has at most so many.
Size size_within(Size size, int square_pixels, int most_tokens);

// ---- Blocks (stages.c) ----

// Starts the program with each patch's pixels, and with its learned position if it has one.
typedef struct {
    Value pixels, position;
} Patches;

Patches take_patches(Builder *b);
// The convolution `name` as a product. The tensor may hold several frames of a video.
Value embed_patches(Builder *b, Value pixels, const char *name, int frame, int frame_count);
// Attention of all patches to all, without its output matrix. It starts a new stage, to which it
// carries `*x`. If the layer before is tapped, that is stashed too.
Value attend_to_view(Builder *b, Value *x, Qkv qkv);
// The plain layers that most towers have, with layer norms.
Value tower_layers(Builder *b, Value x, Qkv (*project)(Builder *b, Value x));
// Ends the layers with `x`, which is `last` or made from it.
void end_patches(Builder *b, Value last, Value x);
// After that: a stash, with one row for each square.
Value take_squares(Builder *b, Stash stash, int width);
// Ends the program.
void give_features(Builder *b, const Value *parts, int count);
// output[i] = x[source(i)], where `source` gets the derivation's sizes.
Value reorder(Builder *b, Value x, Derive *source, int size);

// Each ends with an empty one.
extern const TowerKind SIGLIP_TOWERS[], QWEN_TOWERS[], GEMMA4_TOWERS[], PIXTRAL_TOWERS[];
