// A convention is how one kind of file stores one architecture: what it calls keys and tensors,
// what it may leave out, and how it lays tensors out.
//
// All other code asks for keys and tensors by their names in GGUF, without the architecture's name
// or "blk.N." before them, and without ".weight" after them. A convention lists what differs, and
// takes the rest from its base. A '|' separates the items of each list in a string.
#pragma once

#include "base/text.h"

// How a tensor differs from what the blocks expect.
typedef enum {
    STORED_TRANSPOSED = 1,   // floats with one row for each input
    STORED_LESS_ONE = 2,     // a norm's scale, less 1
    STORED_AS_LOGARITHM = 4, // of the negated number
    // It shares its tensor with another matrix of the same size.
    STORED_FIRST_HALF = 8,
    STORED_SECOND_HALF = 16,
    STORED_INTERLEAVED = 32, // the rows of two matrices take turns
    // RoPE turns channel 2i of a head with 2i + 1, and not i with i + half.
    STORED_PAIRS_ADJACENT = 64,
    // The delta rule's value heads that share a key head lie apart, and not side by side.
    STORED_HEADS_APART = 128,
} Storage;

typedef struct {
    const char *name; // a list, if the row only gives `storage`
    // The file's names, of which the first that is there counts. '@' stands for an expert's number.
    // One that starts with '/' has no layer's prefix, even if it is asked for in a layer.
    const char *spellings;
    unsigned storage;
} Name;

typedef struct {
    const char *key;
    double value;
} Default;

#define NAMES(...) ((const Name[]){__VA_ARGS__, {0}})
#define DEFAULTS(...) ((const Default[]){__VA_ARGS__, {0}})
// clang-format off
#define SIZES(layer_count, width, hidden_width, head_count, context_size)                          \
    {"block_count", layer_count}, {"embedding_length", width},                                     \
    {"feed_forward_length", hidden_width}, {"attention.head_count", head_count},                   \
    {"context_length", context_size}
// clang-format on

typedef struct Convention {
    const struct Convention *base;
    const Name *keys, *tensors;
    const char *model_prefix; // a list; one may stand before each tensor's name
    const char *layer_prefix; // stands before a layer's number, and its tensors' names
    const Default *defaults;  // of keys that the file leaves out
    // The same for sizes that only the text part of a larger config.json leaves out.
    const Default *part_defaults;
    // Keys about arithmetic that are known not to matter, as the file spells them. Any other such
    // key is refused unless it is read.
    const char *ignored_keys;
} Convention;

// The bases to start from.
extern const Convention ANY_GGUF;
extern const Convention LAYER_NORM_GGUF; // of a model with layer norms, and not RMS norms
extern const Convention ANY_FOLDER;
extern const Convention USUAL_FOLDER;   // with Llama's names
extern const Convention MIXTURE_FOLDER; // with those, and Mixtral's or Qwen's for experts
extern const Convention SIGMOID_FOLDER; // with those, and DeepSeek V3's for routing

// These two return the name itself if the convention does not list it.
const char *convention_key(const Convention *convention, const char *key);
Name convention_tensor(const Convention *convention, const char *name);

const char *convention_model_prefix(const Convention *convention);
const char *convention_layer_prefix(const Convention *convention);
// NULL if the key has none.
const Default *convention_default(const Convention *convention, const char *key, bool is_part);
bool convention_ignores(const Convention *convention, Text key);
