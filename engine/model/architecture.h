// The table of architectures: how each family of models differs, and what its files call things.
#pragma once

#include "engine/load/checkpoint.h"
#include "kernels/program.h"

// What a tensor does in the model.
typedef enum {
    ROLE_EMBEDDING,
    ROLE_POSITIONS,
    ROLE_ATTENTION_NORM,
    ROLE_QUERY,
    ROLE_KEY,
    ROLE_VALUE,
    ROLE_QUERY_KEY_VALUE, // the three above in one tensor
    ROLE_QUERY_NORM,
    ROLE_KEY_NORM,
    ROLE_ATTENTION_OUTPUT,
    ROLE_ATTENTION_POST_NORM,
    ROLE_FEED_FORWARD_NORM,
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,
    ROLE_FEED_FORWARD_POST_NORM,
    ROLE_OUTPUT_NORM,
    ROLE_OUTPUT,
    ROLE_COUNT,
} Role;

// A number that a model's files state.
typedef enum {
    KEY_LAYER_COUNT,
    KEY_WIDTH,
    KEY_HIDDEN_WIDTH,
    KEY_HEAD_COUNT,
    KEY_KV_HEAD_COUNT,
    KEY_HEAD_SIZE,
    KEY_CONTEXT_SIZE,
    KEY_NORM_EPSILON,
    KEY_FUNCTION,
    KEY_WINDOW,
    KEY_QUERY_SIZE, // scores are divided by its root
    KEY_COUNT,
} Key;

// What the files of one kind call things. Tensors go without ".weight" and ".bias", and '#' stands
// for the layer's number.
typedef struct {
    const char *keys[KEY_COUNT];
    const char *tensors[ROLE_COUNT];
    const char *optional_prefix; // of tensors
    int defaults[KEY_COUNT];
} Names;

// Which layers see only a window, if the files state one.
typedef enum {
    WINDOWS_NONE,
    WINDOWS_ALL,
    WINDOWS_IF_ASKED, // by use_sliding_window, and then all after max_window_layers
    WINDOWS_IN_TURN,  // all but every sixth
} Windows;

typedef struct {
    const char *name;        // GGUF's general.architecture and config.json's model_type
    const char *folder_name; // a second model_type
    NormKind norm;
    Function function;
    bool gated;             // the feed-forward has a gate
    bool learned_positions; // and no rotation
    bool fused_qkv;
    bool fused_gate;       // ROLE_UP has the gate's rows, and then its own
    bool norms_heads;      // of queries and keys, before they rotate
    bool post_norms;       // attention and feed-forward each end in a norm
    bool scales_embedding; // by the root of its width
    bool rotates_part;     // config.json's partial_rotary_factor counts
    Windows windows;
    bool windows_rotate_apart;      // windowed layers have frequencies of their own
    double rope_base, norm_epsilon; // unless config.json says otherwise
    // A few channels of the last norm are hundreds of times the others, which int8 would round
    // away.
    bool output_needs_floats;
    Pairing gguf_pairing;   // in a folder it is always halves
    bool folder_transposes; // a folder stores the layers' matrices with one row for each input
    bool folder_ties;       // unless config.json says otherwise, the embedding is the output matrix
    bool folder_norms_lack_one; // a folder stores each norm's scale less 1
    const Names *folder_names;
} Architecture;

// GGUF has one set of names. Its keys go without the architecture's name before them.
extern const Names GGUF_NAMES;

// The metadata, or of a model that also takes images, the part about its text.
const Json *architecture_text_part(const Checkpoint *checkpoint);
// The checkpoint's architecture. An unknown one is refused with its name and the known ones.
const Architecture *architecture_find(const Checkpoint *checkpoint, Error *error);
