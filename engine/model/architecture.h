// The table of architectures: how each family of models differs, and what its files call things.
#pragma once

#include "engine/load/checkpoint.h"
#include "kernels/ops/program.h"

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
    ROLE_SINKS,
    ROLE_LAYER_SCALE,

    ROLE_ROUTER,
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_GATE_UP, // the two above in one tensor
    ROLE_EXPERT_DOWN,
    // An expert that every token takes, and how much of it.
    ROLE_SHARED_GATE,
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_ROUTER,
    // For experts that stand beside a dense feed-forward.
    ROLE_ROUTER_NORM,
    ROLE_EXPERT_SCALES,
    ROLE_EXPERT_NORM,
    ROLE_EXPERT_POST_NORM,
    ROLE_DENSE_POST_NORM,

    ROLE_DELTA_INPUT,
    ROLE_DELTA_GATE,
    ROLE_DELTA_DECAYS,
    ROLE_DELTA_GAINS,
    ROLE_DELTA_TAPS,
    ROLE_DELTA_RATES,
    ROLE_DELTA_BIAS,
    ROLE_DELTA_NORM,
    ROLE_DELTA_OUTPUT,

    // A second embedding, which has a part for each layer.
    ROLE_EXTRA_EMBEDDING,
    ROLE_EXTRA_PROJECTION,
    ROLE_EXTRA_NORM,
    ROLE_EXTRA_GATE,
    ROLE_EXTRA_OUTPUT,
    ROLE_EXTRA_POST_NORM,

    // An encoder's. Its norms take the sums of the embeddings, of attention and of the
    // feed-forward.
    ROLE_PARTS, // a row for each text of a pair
    ROLE_EMBEDDING_NORM,
    ROLE_MIXED_NORM,
    ROLE_LAYER_NORM,
    ROLE_POOLER,
    ROLE_SCORE,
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
    KEY_PERIOD,     // of the layers that see everything
    KEY_LOGIT_CAP,
    KEY_SHARING_LAYER_COUNT,
    KEY_EXTRA_WIDTH,
    KEY_EXPERT_COUNT,
    KEY_CHOSEN_COUNT,
    KEY_EXPERT_WIDTH,
    KEY_AMONG_CHOSEN, // without this name, shares are always a softmax among the chosen
    KEY_DELTA_KEY_HEAD_COUNT,
    KEY_DELTA_VALUE_HEAD_COUNT,
    KEY_DELTA_HEAD_SIZE,
    KEY_TAP_COUNT,
    KEY_COUNT,
} Key;

// What the files of one kind call things. A '|' parts names of which any will do. Tensors go
// without
// ".weight" and ".bias"; '#' stands for the layer's number, and '@' for an expert's.
typedef struct {
    const char *keys[KEY_COUNT];
    const char *tensors[ROLE_COUNT];
    const char *optional_prefix; // of tensors
    // Further keys that are read, or that are known not to matter. See unread_keys.h.
    const char *other_keys;
    int defaults[KEY_COUNT];
    // The same for sizes that only the text part of a larger config.json leaves out.
    int part_defaults[KEY_COUNT];
} Names;

// Which layers see only a window, if the files state one.
typedef enum {
    WINDOWS_NONE,
    WINDOWS_ALL,
    WINDOWS_LATER,   // all after max_window_layers
    WINDOWS_IN_TURN, // all but the last of each period
} Windows;

typedef struct Architecture {
    const char *name;        // GGUF's general.architecture and config.json's model_type
    const char *folder_name; // a second model_type
    NormKind norm;
    Function function;
    bool gated;             // the feed-forward has a gate
    bool learned_positions; // and no rotation
    bool is_encoder;        // each token sees the whole text, and norms follow the sums
    bool is_like_roberta;   // a folder's positions start after pad_token_id, and a pair is one part
    bool fused_qkv;
    bool fused_gate;       // ROLE_UP has the gate's rows, and then its own
    bool norms_heads;      // of queries and keys, before they rotate
    bool post_norms;       // attention and feed-forward each end in a norm
    bool scales_embedding; // by the root of its width
    bool has_sinks;
    bool
        gates_attention; // ROLE_QUERY has each head's rows, and then those of a gate for its output
    // Values are normed too, and may be the keys; scores are not scaled.
    bool norms_values;
    bool scales_layers; // each layer ends by multiplying all by a number
    bool has_dense_beside_experts;
    bool is_recurrent;    // in all layers but the last of each period
    int period;           // unless the files say otherwise
    double rotated_share; // likewise, of a head; if 0, partial_rotary_factor does not count
    Windows windows;
    bool windows_need_asking;       // by use_sliding_window
    bool heads_differ;              // between windowed layers and the others
    bool windows_rotate_apart;      // windowed layers have frequencies of their own
    double rope_base, norm_epsilon; // unless the files say otherwise
    // A few channels of the last norm are hundreds of times the others, which int8 would round
    // away.
    bool output_needs_floats;
    bool needs_rope_keys;     // its RoPE has no defaults here
    bool gguf_yarn_is_smooth; // its ramp does not start and end at whole channels
    // GGUF does not state KEY_QUERY_SIZE. With so many layers it is the width over the heads.
    int gguf_narrow_layer_count;
    bool gguf_may_lack_epsilon; // as Ollama's files do
    // Ollama's GGUF files leave out this linear scaling, which models with a long context have.
    double ollama_rope_factor;
    Pairing gguf_pairing;   // in a folder it is always halves
    bool folder_transposes; // a folder stores the layers' matrices with one row for each input
    bool folder_ties;       // unless config.json says otherwise, the embedding is the output matrix
    bool folder_norms_lack_one; // a folder stores each norm's scale less 1
    // A folder's float experts have one row for each input, and gate and up take turns.
    bool folder_interleaves_experts;
    const Names *folder_names;
} Architecture;

// The metadata, or of a model that also takes images, the part about its text.
const Json *architecture_text_part(const Checkpoint *checkpoint);
// The checkpoint's architecture. An unknown one is refused with its name and the known ones.
const Architecture *architecture_find(const Checkpoint *checkpoint, Error *error);
