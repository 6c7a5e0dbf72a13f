// Llama, Mistral and Mixtral. GGUF calls all three llama. Ministral 3 and Devstral 2 add a
// temperature.
#include "engine/model/families/family.h"

const Convention LLAMA_GGUF = {
    &ANY_GGUF,
    .tensors = NAMES({"attn_q|attn_k", .storage = STORED_PAIRS_ADJACENT}),
};

static const Convention LLAMA_FOLDER = {
    &USUAL_FOLDER,
    .part_defaults = DEFAULTS(SIZES(32, 4096, 11008, 32, 2048)),
};

static const Convention MISTRAL_FOLDER = {
    &USUAL_FOLDER,
    .defaults = DEFAULTS({"attention.sliding_window", 4096}),
    .part_defaults = DEFAULTS(SIZES(32, 4096, 14336, 32, 131072), {"attention.head_count_kv", 8}),
};

static const Convention MINISTRAL3_FOLDER = {
    &USUAL_FOLDER,
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}, {"attention.key_length", 128}),
    .part_defaults = DEFAULTS(SIZES(34, 4096, 14336, 32, 262144), {"attention.head_count_kv", 8}),
};

static const Convention MIXTRAL_FOLDER = {
    &MIXTURE_FOLDER,
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}, {"rope_theta", 1e6}),
};

static void read_layers(const Reader *reader, ModelConfig *config, Rope rope) {
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_mixture(reader, config);
    read_rope(reader, config, rope);
}

static void read_llama(const Reader *reader, ModelConfig *config) {
    read_layers(reader, config, (Rope){0});
}

static void read_mistral(const Reader *reader, ModelConfig *config) {
    read_windows(reader, config, (FullLayers){0});
    read_llama(reader, config);
}

static void read_ministral3(const Reader *reader, ModelConfig *config) {
    read_windows(reader, config, (FullLayers){0});
    read_layers(reader, config, (Rope){.has_temperature = true, .needs_parameters = true});
    read_temperature(reader, config);
}

void llama_decoder(Builder *b) {
    Value x = take_pictures(b, embed_tokens(b));
    while (next_layer(b)) {
        x = add(b, x, attention(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x, feed_forward(b, rms_norm(b, x, "ffn_norm")));
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture LLAMA[] = {
    {.name = "llama",
     .text_part_of = "llava|llava_next|llava_next_video|vipllava|idefics3|smolvlm",
     .gguf = &LLAMA_GGUF,
     .folder = &LLAMA_FOLDER,
     .read = read_llama,
     .decoder = llama_decoder},
    {.name = "mistral",
     .text_part_of = "idefics2|mistral3",
     .gguf = &LLAMA_GGUF,
     .folder = &MISTRAL_FOLDER,
     .read = read_mistral,
     .decoder = llama_decoder},
    {.name = "mixtral",
     .gguf = &LLAMA_GGUF,
     .folder = &MIXTRAL_FOLDER,
     .read = read_mistral,
     .decoder = llama_decoder},
    // GGUF also gives this name to the text part of any Mistral that takes images.
    {.name = "mistral3",
     .other_name = "ministral3",
     .gguf = &LLAMA_GGUF,
     .folder = &MINISTRAL3_FOLDER,
     .read = read_ministral3,
     .decoder = llama_decoder},
    {0},
};
