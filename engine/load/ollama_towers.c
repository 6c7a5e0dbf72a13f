// The towers that Ollama keeps inside a model's file, as projectors.
#include <math.h>
#include <stdio.h>

#include "engine/load/ollama.h"

#define VISION_KEYS                                                                                \
    { "vision.", "clip.vision." }

// It states the tokens of a picture, where a projector states the patches along a token's side.
static void mend_gemma3(HeaderEdit *edit) {
    int token_count = header_get_size(edit, "mm.tokens_per_image");
    int patch_side = header_get_size(edit, "clip.vision.patch_size");
    if (!token_count || !patch_side) return;
    int side =
        header_get_size(edit, "clip.vision.image_size") / patch_side / (int)sqrt(token_count);
    header_set_number(edit, "clip.vision.projector.scale_factor", side);
}

// Early files may have the bounds of all products only in one tensor, which is not read. Without
// its bounds, the tower would see wrongly.
static void mend_gemma4(HeaderEdit *edit) {
    if (header_find_tensor(edit, "v.clamp_data") &&
        !header_find_tensor(edit, "v.blk.0.attn_q.input_min"))
        header_set_string(edit, "clip.projector_type", "gemma4v with v.clamp_data");
}

// Its taps are counted from 0, where a projector names each after its layer.
static void mend_qwen(HeaderEdit *edit) {
    enum { MOST_TAPS = 64 }; // far more than a tower may have, which it checks
    const Tensor *up = header_find_tensor(edit, "v.blk.0.ffn_up.weight");
    if (up) header_set_number(edit, "clip.vision.feed_forward_length", (double)up->row_count);
    const Json *layers = header_get(edit, "clip.vision.deepstack_visual_indexes");
    for (size_t i = 0; layers && i < MIN(layers->count, MOST_TAPS); i++) {
        char from[64], to[64];
        snprintf(from, sizeof from, "v.deepstack_merger.%zu.", i);
        snprintf(to, sizeof to, "v.deepstack.%g.", layers->items[i].number);
        header_rename_tensors(edit, from, from, to);
    }
}

// The converter reorders the queries and keys of the text model, and not those of the tower.
static void mend_mistral(HeaderEdit *edit) {
    header_set(edit, "clip.use_silu", (Json){JSON_BOOL, .boolean = true});
    header_set_number(edit, "clip.vision.attention.layer_norm_epsilon", 1e-5);
    int size = header_get_size(edit, "clip.vision.attention.head_dim")
                   ?: header_get_size(edit, "clip.vision.embedding_length") /
                          MAX(1, header_get_size(edit, "clip.vision.attention.head_count"));
    header_set_number(edit, "clip.vision.attention.head_dim", size);
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        Text name = tensor->name;
        bool rotates = text_starts_with(name, TEXT("v.blk.")) &&
                       (text_ends_with(name, TEXT(".attn_q.weight")) ||
                        text_ends_with(name, TEXT(".attn_k.weight")));
        if (rotates && size && size % 2 == 0 && tensor->row_count % (size_t)size == 0)
            tensor->repair = REPAIR_PAIRS, tensor->head_size = size;
    }
}

// clang-format off
const OllamaVariant OLLAMA_TOWERS[] = {
    {"gemma3", "v.patch_embedding.weight",
     .keys = KEY_RENAMES(VISION_KEYS),
     .tensors = TENSOR_RENAMES(
         {"v.", "v.patch_embedding.", "v.patch_embd."},
         {"v.", "v.position_embedding.", "v.position_embd."},
         {"v.", "v.post_layernorm.", "v.post_ln."},
         {"v.", ".layer_norm", ".ln"},
         {"v.", ".attn_output.", ".attn_out."},
         {"v.", ".mlp.fc1.", ".ffn_up."},
         {"v.", ".mlp.fc2.", ".ffn_down."},
         {"mm.", "mm.mm_", "mm."}),
     .projector_type = "gemma3", .mend = mend_gemma3},
    {"gemma4", "v.patch_embd.weight", .keys = KEY_RENAMES(VISION_KEYS),
     .projector_type = "gemma4v", .mend = mend_gemma4},
    {"qwen3vl|qwen3vlmoe|qwen35|qwen35moe", "v.patch_embed.weight",
     .keys = KEY_RENAMES(VISION_KEYS),
     .tensors = TENSOR_RENAMES(
         {"v.", "v.patch_embed.", "v.patch_embd."},
         {"v.", "v.pos_embed.", "v.position_embd."},
         {"v.", "v.merger.norm.", "v.post_ln."},
         {"v.", "v.merger.linear_fc1.", "mm.0."},
         {"v.", "v.merger.linear_fc2.", "mm.2."},
         {"v.blk.", ".norm", ".ln"},
         {"v.blk.", ".mlp.linear_fc1.", ".ffn_up."},
         {"v.blk.", ".mlp.linear_fc2.", ".ffn_down."},
         {"v.deepstack_merger.", ".linear_fc", ".fc"}),
     .projector_type = "qwen3vl_merger", .mend = mend_qwen},
    {"mistral3", "v.patch_conv.weight",
     .keys = KEY_RENAMES(
         {"vision.attention.key_length", "vision.attention.head_dim"},
         {"vision.rope.", "clip.rope."},
         {"spatial_merge_size", "vision.spatial_merge_size"},
         VISION_KEYS),
     .tensors = TENSOR_RENAMES(
         {"v.", "v.patch_conv.", "v.patch_embd."},
         {"v.", "v.encoder_norm.", "v.pre_ln."},
         {"v.", ".attn_norm.", ".ln1."},
         {"v.", ".ffn_norm.", ".ln2."},
         {"v.", ".attn_output.", ".attn_out."},
         {"mm.", "mm.linear_", "mm."},
         {"mm.", "mm.norm.", "mm.input_norm."},
         {"mm.", ".merging_layer.", "."}),
     .projector_type = "pixtral", .mend = mend_mistral},
    {0},
};
// clang-format on
