// A model's settings, read from its files and checked. They are the same for any kind of file.
#pragma once

#include "engine/model/config/architecture.h"
#include "engine/model/config/speech.h"
#include "engine/model/config/stretch.h"
#include "kernels/ops/program.h"

// No dimension of a model may be larger, which keeps every product of two within 64 bits.
enum { MAX_DIMENSION = 1 << 24 };

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_OWN_SETTINGS = 8 };

// RoPE's frequencies.
typedef struct {
    int count;          // of rotated pairs in a head
    float magnitude;    // what they are multiplied by; 0 stands for 1
    float score_factor; // of whole scores, in a family that `scales_scores`; 0 stands for 1
    float frequencies[MAX_HEAD_SIZE / 2];
    // LongRoPE: a sequence of more tokens than this takes the second table at all of its positions.
    // 0 if there is only one table.
    int short_context;
    float long_frequencies[MAX_HEAD_SIZE / 2];
    bool has_axes; // pictures have several coordinates, and each frequency turns by one Axis
    float axes[MAX_HEAD_SIZE / 2];
} Rotation;

// What a layer looks at other positions with.
typedef enum { MIXER_ATTENTION, MIXER_DELTA, MIXER_CONVOLUTION, MIXER_MAMBA, MIXER_NONE } Mixer;

typedef struct {
    Mixer mixer;
    int hidden_width; // of its dense feed-forward network
    // The rest is for attention.
    int head_count, kv_head_count, head_size;
    int window;               // how many positions a token sees; 0 for all
    int kv_layer;             // whose keys and values it attends to: its own, or an earlier one's
    float score_scale;        // 0 stands for 1 / sqrt(head_size)
    float score_cap;          // 0 for none
    const Rotation *rotation; // one of the model's, or NULL
} LayerConfig;

typedef struct {
    int count, chosen_count; // 0 without experts
    int width;               // hidden
    bool among_chosen;       // the shares of the chosen experts add up to 1
    // As in RouteOp.
    bool is_sigmoid;
    int group_count, chosen_group_count;
    float share_factor; // 0 stands for 1
} Mixture;

// Latent attention. A layer's `head_size` is then that of the rotated part of its queries and keys.
typedef struct {
    int size;       // of the latent; 0 without one
    int query_rank; // 0 if one matrix makes the queries
    int plain_size; // the channels of a head's query and key that are not rotated
    int value_size;
} Latent;

// Queries are multiplied by 1 + slope * ln(1 + floor(position / period)).
typedef struct {
    double slope; // 0 for none
    int period;
    int period_count; // that the context spans
} Temperature;

// What a decoder does with pictures.
typedef struct {
    // The first part of a row's features takes the embedding's place, and each further one is added
    // after a layer. 0 if the model has no tower.
    int part_count;
    // The layers in which a picture's rows also see its later ones.
    enum { TWO_WAY_NEVER, TWO_WAY_IN_WINDOWS, TWO_WAY_ALWAYS } two_way;
} Sight;

// It points into itself, so it must not move.
typedef struct ModelConfig {
    const Architecture *architecture;
    const Checkpoint *checkpoint;
    const Convention *convention; // the architecture's, for that kind of file
    int layer_count, width;
    int first_layer;        // the number that the files give to layer 0
    int context_size;       // that it was trained for
    int asked_context_size; // the longest sequence that it will be given
    float norm_epsilon;
    float residual_factor; // the true residual is so many times the program's; 0 stands for 1
    Function function;     // of the feed-forward networks
    float function_limit;
    bool is_tied; // the files say that the output matrix is the embedding
    bool may_tie; // the embedding stands in if they have no output matrix
    // Rounding the output matrix's input to int8 would cost too much.
    bool output_needs_floats;
    bool classifies_mean; // an encoder's classifier takes the mean, and not the first token
    bool has_learned_positions;
    int first_position; // the row of the learned positions that a text starts at
    Mixture mixture;
    Latent latent;
    Temperature temperature;
    Sight sight;
    Speech speech;
    Recurrence recurrence; // the sizes of one recurrent layer
    int tap_count;         // the positions that Mamba's or LFM2's convolutions span
    Stretch asked_stretch;
    Rotation rotation, windowed_rotation;
    double own[MAX_OWN_SETTINGS]; // settings of one family, indexed by an enum in its file
    LayerConfig layers[MAX_LAYERS];
} ModelConfig;

// Zeroes leave all to the files.
typedef struct {
    int context_size; // the longest sequence that is asked for
    Stretch stretch;
} ConfigOptions;

#define FOR_EACH_LAYER(layer, config)                                                              \
    for (__typeof__(*(config)->layers) *(layer) = (config)->layers;                                \
         (layer) < (config)->layers + (config)->layer_count; (layer)++)

// Reads the sizes that all models have, calls the architecture's `read`, and refuses the keys that
// are left over.
bool config_read(ModelConfig *config, const Architecture *architecture,
                 const Checkpoint *checkpoint, const ConfigOptions *options, Error *error);

// The metadata or, of a model that also takes images, the part about its text.
const Json *config_text_part(const Checkpoint *checkpoint);
