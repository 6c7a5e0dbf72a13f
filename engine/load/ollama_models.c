// How Ollama's text models differ from the standard ones. A key that only has another name, in any
// family, is read under both where it is needed.
#include <stdio.h>

#include "engine/load/ollama.h"

// ---- Gemma ----

static bool is_between(Text token, char first, char last) {
    return token.size > 2 && token.data[0] == first && token.data[token.size - 1] == last;
}

// From tokenizer.model, the converter makes ordinary tokens of the pieces that are matched whole,
// such as "<table>" and "<start_of_image>". Only their score of 0 is left to tell them by.
static void mend_gemma_tokens(HeaderEdit *edit) {
    enum { NORMAL = 1, CONTROL = 3, USER_DEFINED = 4 };
    const Json *tokens = header_get(edit, "tokenizer.ggml.tokens");
    const Json *scores = header_get(edit, "tokenizer.ggml.scores");
    const Json *types = header_get(edit, "tokenizer.ggml.token_type");
    // llama.cpp's converter writes no merges for these families.
    if (!tokens || !scores || !types || !header_get(edit, "tokenizer.ggml.merges")) return;
    for (size_t i = 0; i < MIN(tokens->count, MIN(scores->count, types->count)); i++) {
        Text token = json_text(&tokens->items[i]);
        Json *type = (Json *)&types->items[i]; // the loader's own
        if (text_is_listed(token, "<start_of_image>|<end_of_image>|<image_soft_token>", '|'))
            type->number = CONTROL;
        else if (type->number == NORMAL && !scores->items[i].number &&
                 (is_between(token, '<', '>') || is_between(token, '[', ']')))
            type->number = USER_DEFINED;
    }
}

static void mend_gemma3(HeaderEdit *edit) {
    enum { SCALED_CONTEXT = 131072, ROPE_FACTOR = 8 };
    const char *epsilon = "attention.layer_norm_rms_epsilon";
    bool has_global_base = header_get(edit, "rope.global.freq_base");
    bool is_ollamas =
        has_global_base || !header_get(edit, epsilon) || header_get(edit, "rope.local.freq_base") ||
        header_get(edit, "vision.block_count") || header_get(edit, "mm.tokens_per_image");
    if (!is_ollamas) return;
    if (!header_get(edit, epsilon)) header_set_number(edit, epsilon, 1e-6);
    // The models with a long context have a linear scaling, which the converter leaves out.
    if (header_get_size(edit, "context_length") >= SCALED_CONTEXT &&
        !header_get(edit, "rope.scaling.type") && !header_get(edit, "rope.scaling.factor"))
        header_set_number(edit, "rope.scaling.factor", ROPE_FACTOR);
    // gemma3:1b states a cap that the model does not have. Ollama drops it too.
    if (has_global_base) header_remove(edit, "final_logit_softcapping");
}

static void mend_embedding_gemma(HeaderEdit *edit) {
    header_remove(edit, "attention.causal"); // it looks both ways, whatever the file says
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        if (text_is(tensor->name, "norm.weight")) tensor->name = TEXT("output_norm.weight");
    }
}

// ---- gpt-oss ----

// The first files have a type number of their own for MXFP4, and a folder's order in its blocks.
static void mend_gpt_oss(HeaderEdit *edit) {
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        if (!tensor_is(tensor, "GGML type 4") || tensor->width % FORMATS[FORMAT_MXFP4].block_width)
            continue;
        tensor->unsupported_type = NULL;
        tensor->format = FORMAT_MXFP4;
        tensor->repair = REPAIR_NIBBLES;
    }
}

// ---- Qwen ----

// "mlp.experts.7.up_proj.weight" becomes "ffn_up.7.weight".
static void rename_mtp_experts(HeaderEdit *edit) {
    Text start = TEXT("mtp.layers.0.mlp.experts.");
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        if (!text_starts_with(tensor->name, start)) continue;
        Text rest = text_slice(tensor->name, start.size, tensor->name.size);
        Text number = text_take_until(&rest, '.'), part = text_take_until(&rest, '_');
        if (!text_is(rest, "proj.weight")) continue;
        const char *name = arena_printf(&edit->loader->arena, "mtp.layers.0.ffn_%.*s.%.*s.weight",
                                        TEXT_ARGS(part), TEXT_ARGS(number));
        edit->failed |= !name;
        tensor->name = text_of(name ?: "");
    }
}

// The converter has the MTP layer under a folder's names. It adds 1 to the norms inside that layer,
// and not to the three around it.
static void mend_qwen_mtp(HeaderEdit *edit) {
    static const char *const NORMS[][2] = {
        {"mtp.pre_fc_norm_embedding.weight", "mtp.layers.0.nextn.enorm.weight"},
        {"mtp.pre_fc_norm_hidden.weight", "mtp.layers.0.nextn.hnorm.weight"},
        {"mtp.norm.weight", "mtp.layers.0.nextn.shared_head_norm.weight"}};
    if (header_find_tensor(edit, ".nextn.eh_proj.weight")) return; // it has the standard layer too
    for (size_t i = 0; i < COUNT_OF(NORMS); i++) {
        Tensor *norm = header_find_tensor(edit, NORMS[i][0]);
        if (!norm || !tensor_is(norm, "F32")) return; // the model then runs without the layer
        norm->name = text_of(NORMS[i][1]);
        norm->repair = REPAIR_ADD_ONE;
    }
    header_rename_tensors(edit, "mtp.", "mtp.fc.", "mtp.layers.0.nextn.eh_proj.");
    rename_mtp_experts(edit);
    char layer[32];
    snprintf(layer, sizeof layer, "blk.%d.", header_get_size(edit, "block_count"));
    header_rename_tensors(edit, "mtp.layers.0.", "mtp.layers.0.", layer);
}

// Most files do not state the sections of M-RoPE, which all published sizes share, or the experts'
// width.
static void mend_qwen3_vl(HeaderEdit *edit) {
    static const Json SECTIONS[] = {
        {JSON_NUMBER, .number = 24}, {JSON_NUMBER, .number = 20}, {JSON_NUMBER, .number = 20}};
    const Tensor *up = header_find_tensor(edit, ".ffn_up_exps.weight");
    if (up && !header_get(edit, "expert_feed_forward_length"))
        header_set_number(edit, "expert_feed_forward_length", (double)up->matrix_rows);
    if (header_get(edit, "rope.dimension_sections")) return;
    const Json *stated = header_get(edit, "rope.mrope_section");
    header_set(edit, "rope.dimension_sections",
               stated && stated->count
                   ? *stated
                   : (Json){JSON_ARRAY, .count = COUNT_OF(SECTIONS), .items = SECTIONS});
}

// ---- Sizes that only the tensors state rightly ----

// These keys have the cache's sizes, where the standard has a head's. The keys without "_mla" have
// a head's, as in older standard files.
static void mend_glm(HeaderEdit *edit) {
    header_remove(edit, "attention.key_length_mla");
    header_remove(edit, "attention.value_length_mla");
}

// Some files have the width from before LFM2's adjustment.
static void mend_lfm2(HeaderEdit *edit) {
    const Tensor *up = header_find_tensor(edit, "blk.0.ffn_up.weight");
    if (up && header_get_size(edit, "feed_forward_length"))
        header_set_number(edit, "feed_forward_length", (double)up->row_count);
}

static void mend_nemotron(HeaderEdit *edit) {
    const Tensor *down = header_find_tensor(edit, ".ffn_latent_down.weight");
    if (down && !header_get(edit, "moe_latent_size"))
        header_set_number(edit, "moe_latent_size", (double)down->row_count);
}

// A model without LongRoPE has empty tables. One that rotates a part of each head, as Phi-4 mini
// does, is said to rotate all of it.
static void mend_phi3(HeaderEdit *edit) {
    header_drop_empty_tensors(edit);
    const Tensor *table = header_find_tensor(edit, "rope_factors_short.weight");
    if (table && 2 * table->width < (size_t)header_get_size(edit, "rope.dimension_count"))
        header_set_number(edit, "rope.dimension_count", 2 * (double)table->width);
}

// clang-format off
const OllamaVariant OLLAMA_MODELS[] = {
    {"gemma2|gemma3|gemma-embedding", .mend = mend_gemma_tokens},
    {"gemma3", .mend = mend_gemma3},
    {"gemma3", "dense.0.weight", "gemma-embedding",
     .tensors = TENSOR_RENAMES({"dense.", "dense.0.", "dense_2."}, {"dense.", "dense.1.", "dense_3."}),
     .mend = mend_embedding_gemma},
    {"gemma4", ".ffn_gate_inp.per_expert_scale",
     .tensors = TENSOR_RENAMES({"blk.", ".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"})},
    {"gptoss", .standard_architecture = "gpt-oss",
     .tensors = TENSOR_RENAMES(
         {"blk.", ".attn_out.", ".attn_output."},
         {"blk.", ".ffn_norm.", ".post_attention_norm."}),
     .pre_tokenizer = "gpt-4o", .mend = mend_gpt_oss},
    // The converter gives Qwen3-Next the name of Qwen3.5, and leaves its tensors as they are.
    {"qwen35moe", ".ssm_ba.weight", "qwen3next", .pre_tokenizer = "qwen2"},
    {"qwen35|qwen35moe|qwen3next", "mtp.fc.weight", .mend = mend_qwen_mtp},
    {"qwen3vl|qwen3vlmoe", .mend = mend_qwen3_vl},
    {"glm4moelite", .standard_architecture = "deepseek2", .pre_tokenizer = "glm4", .mend = mend_glm},
    {"lfm2|lfm2moe", .mend = mend_lfm2},
    // Its tower and its sound are left unused.
    {"nemotron_h_omni", .standard_architecture = "nemotron_h_moe"},
    {"nemotron_h_moe", ".ffn_latent_in.weight",
     .tensors = TENSOR_RENAMES(
         {"blk.", ".ffn_latent_in.", ".ffn_latent_down."},
         {"blk.", ".ffn_latent_out.", ".ffn_latent_up."}),
     .mend = mend_nemotron},
    {"phi3", "rope_factors_short.weight", .mend = mend_phi3},
    {0},
};
// clang-format on
