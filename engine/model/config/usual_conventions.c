// The conventions that most families build on.
#include "engine/model/config/convention.h"

// clang-format off

// Its ignored keys repeat what the tensors' shapes say, or are checked where they matter.
const Convention ANY_GGUF = {
    .keys = NAMES(
        {"norm_epsilon", "attention.layer_norm_rms_epsilon"},
        {"layer_pattern",
         "attention.recurrent_layers|attention.sliding_window_pattern|full_attention_interval"},
        {"rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_fast|rope.scaling.beta_fast"},
        {"rope.scaling.yarn_beta_slow", "rope.scaling.yarn_beta_slow|rope.scaling.beta_slow"},
        {"expert_feed_forward_length", "expert_feed_forward_length|feed_forward_length"},
        {"expert_weights_norm", "expert_weights_norm|norm_top_k_prob"}),
    .tensors = NAMES(
        {"ffn_gate_exps", "ffn_gate_exps|ffn_gate.@"},
        {"ffn_up_exps", "ffn_up_exps|ffn_up.@"},
        {"ffn_down_exps", "ffn_down_exps|ffn_down.@"}),
    .model_prefix = "",
    .layer_prefix = "blk.",
    .ignored_keys =
        "attention.layer_norm_epsilon|attention.layer_norm_rms_epsilon|attention.head_dim|"
        "attention.value_length|attention.key_length_swa|attention.value_length_swa|"
        "attention.sliding_window_pattern|expert_shared_count|expert_shared_feed_forward_length|"
        "leading_dense_block_count|normalize_embeddings",
};

const Convention LAYER_NORM_GGUF = {
    &ANY_GGUF,
    .keys = NAMES({"norm_epsilon", "attention.layer_norm_epsilon"}),
};

const Convention ANY_FOLDER = {
    .keys = NAMES(
        {"block_count", "num_hidden_layers"},
        {"embedding_length", "hidden_size"},
        {"feed_forward_length", "intermediate_size"},
        {"context_length", "max_position_embeddings"},
        {"attention.head_count", "num_attention_heads"},
        {"attention.causal", "is_causal"},
        {"activation", "hidden_act"}),
    .tensors = NAMES({"output", "lm_head"}),
    .model_prefix = "model.",
    .layer_prefix = "layers.",
    .ignored_keys =
        "use_sliding_window|max_window_layers|_sliding_window_pattern|is_causal|attention_bias|"
        "attn_bias|qkv_bias|original_max_position_embeddings|output_attentions|"
        "output_router_logits|num_logits_to_keep|scale_attn_weights|use_bidirectional_attention|"
        "dual_chunk_attention_config",
};

const Convention USUAL_FOLDER = {
    &ANY_FOLDER,
    .keys = NAMES(
        {"attention.head_count_kv", "num_key_value_heads"},
        {"attention.key_length", "head_dim"},
        {"attention.sliding_window", "sliding_window"},
        {"layer_pattern", "layer_types"},
        {"norm_epsilon", "rms_norm_eps"}),
    .tensors = NAMES(
        {"token_embd", "embed_tokens"},
        {"attn_norm", "input_layernorm"},
        {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},
        {"attn_v", "self_attn.v_proj"},
        {"attn_q_norm", "self_attn.q_norm"},
        {"attn_k_norm", "self_attn.k_norm"},
        {"attn_output", "self_attn.o_proj"},
        {"ffn_norm", "post_attention_layernorm"},
        {"ffn_gate", "mlp.gate_proj"},
        {"ffn_up", "mlp.up_proj"},
        {"ffn_down", "mlp.down_proj"},
        {"output_norm", "norm"}),
    .defaults = DEFAULTS({"norm_epsilon", 1e-6}),
};

const Convention MIXTURE_FOLDER = {
    &USUAL_FOLDER,
    .keys = NAMES(
        {"expert_count", "num_experts|num_local_experts"},
        {"expert_used_count", "num_experts_per_tok"},
        {"expert_feed_forward_length", "moe_intermediate_size|intermediate_size"}),
    .tensors = NAMES(
        {"ffn_gate_inp", "mlp.gate|mlp.router|block_sparse_moe.gate"},
        {"ffn_gate_exps", "mlp.experts.@.gate_proj|block_sparse_moe.experts.@.w1"},
        {"ffn_up_exps", "mlp.experts.@.up_proj|block_sparse_moe.experts.@.w3"},
        {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
        {"ffn_down_exps",
         "mlp.experts.down_proj|mlp.experts.@.down_proj|block_sparse_moe.experts.@.w2"}),
    .ignored_keys = "experts_per_token|shared_expert_intermediate_size",
};

// Its ignored keys repeat what the tensors say, or count the layers that only guess further tokens.
const Convention SIGMOID_FOLDER = {
    &MIXTURE_FOLDER,
    .keys = NAMES(
        {"expert_count", "n_routed_experts|num_experts|num_local_experts"},
        {"expert_gating_func", "scoring_func"},
        {"expert_group_count", "n_group"},
        {"expert_group_used_count", "topk_group"},
        {"expert_weights_norm", "norm_topk_prob"},
        {"expert_weights_scale", "routed_scaling_factor"}),
    .tensors = NAMES(
        {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
        {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
        {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
        {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
        {"nextn.embed_tokens", "embed_tokens"},
        {"nextn.enorm", "enorm"},
        {"nextn.hnorm", "hnorm"},
        {"nextn.eh_proj", "eh_proj"},
        {"nextn.shared_head_norm", "shared_head.norm"},
        {"nextn.shared_head_head", "shared_head.head"}),
    .ignored_keys =
        "n_shared_experts|first_k_dense_replace|moe_layer_freq|mlp_layer_types|"
        "num_nextn_predict_layers",
};
