#include "engine/model/names.h"

const Names GGUF_NAMES = {
    .keys = {[KEY_LAYER_COUNT] = "block_count",
             [KEY_WIDTH] = "embedding_length",
             [KEY_HIDDEN_WIDTH] = "feed_forward_length",
             [KEY_HEAD_COUNT] = "attention.head_count",
             [KEY_KV_HEAD_COUNT] = "attention.head_count_kv",
             [KEY_HEAD_SIZE] = "attention.key_length",
             [KEY_CONTEXT_SIZE] = "context_length",
             [KEY_WINDOW] = "attention.sliding_window",
             [KEY_PERIOD] = ("attention.recurrent_layers|attention.sliding_window_pattern|"
                             "full_attention_interval"),
             [KEY_LOGIT_CAP] = "final_logit_softcapping",
             [KEY_SHARING_LAYER_COUNT] = "attention.shared_kv_layers",
             [KEY_EXTRA_WIDTH] = "embedding_length_per_layer_input",
             [KEY_EXPERT_COUNT] = "expert_count",
             [KEY_CHOSEN_COUNT] = "expert_used_count",
             [KEY_EXPERT_WIDTH] = "expert_feed_forward_length|feed_forward_length",
             [KEY_AMONG_CHOSEN] = "expert_weights_norm|norm_top_k_prob",
             [KEY_DELTA_KEY_HEAD_COUNT] = "ssm.group_count",
             [KEY_DELTA_VALUE_HEAD_COUNT] = "ssm.time_step_rank",
             [KEY_DELTA_HEAD_SIZE] = "ssm.state_size",
             [KEY_TAP_COUNT] = "ssm.conv_kernel"},
    .tensors = {[ROLE_EMBEDDING] = "token_embd",
                [ROLE_POSITIONS] = "position_embd",
                [ROLE_ATTENTION_NORM] = "blk.#.attn_norm",
                [ROLE_QUERY] = "blk.#.attn_q",
                [ROLE_KEY] = "blk.#.attn_k",
                [ROLE_VALUE] = "blk.#.attn_v",
                [ROLE_QUERY_KEY_VALUE] = "blk.#.attn_qkv",
                [ROLE_QUERY_NORM] = "blk.#.attn_q_norm",
                [ROLE_KEY_NORM] = "blk.#.attn_k_norm",
                [ROLE_ATTENTION_POST_NORM] = "blk.#.post_attention_norm",
                [ROLE_FEED_FORWARD_POST_NORM] = "blk.#.post_ffw_norm",
                [ROLE_ATTENTION_OUTPUT] = "blk.#.attn_output",
                [ROLE_FEED_FORWARD_NORM] = "blk.#.ffn_norm",
                [ROLE_GATE] = "blk.#.ffn_gate",
                [ROLE_UP] = "blk.#.ffn_up",
                [ROLE_DOWN] = "blk.#.ffn_down",
                [ROLE_OUTPUT_NORM] = "output_norm",
                [ROLE_OUTPUT] = "output",
                [ROLE_SINKS] = "blk.#.attn_sinks",
                [ROLE_LAYER_SCALE] = "blk.#.layer_output_scale",
                [ROLE_ROUTER] = "blk.#.ffn_gate_inp",
                [ROLE_EXPERT_GATE] = "blk.#.ffn_gate_exps|blk.#.ffn_gate.@",
                [ROLE_EXPERT_UP] = "blk.#.ffn_up_exps|blk.#.ffn_up.@",
                [ROLE_EXPERT_GATE_UP] = "blk.#.ffn_gate_up_exps",
                [ROLE_EXPERT_DOWN] = "blk.#.ffn_down_exps|blk.#.ffn_down.@",
                [ROLE_SHARED_GATE] = "blk.#.ffn_gate_shexp",
                [ROLE_SHARED_UP] = "blk.#.ffn_up_shexp",
                [ROLE_SHARED_DOWN] = "blk.#.ffn_down_shexp",
                [ROLE_SHARED_ROUTER] = "blk.#.ffn_gate_inp_shexp",
                [ROLE_ROUTER_NORM] = "blk.#.ffn_gate_inp.scale",
                [ROLE_EXPERT_SCALES] =
                    "blk.#.ffn_down_exps.scale|blk.#.ffn_gate_inp.per_expert_scale",
                [ROLE_EXPERT_NORM] = "blk.#.pre_ffw_norm_2",
                [ROLE_EXPERT_POST_NORM] = "blk.#.post_ffw_norm_2",
                [ROLE_DENSE_POST_NORM] = "blk.#.post_ffw_norm_1",
                [ROLE_DELTA_INPUT] = "blk.#.attn_qkv",
                [ROLE_DELTA_GATE] = "blk.#.attn_gate",
                [ROLE_DELTA_DECAYS] = "blk.#.ssm_alpha",
                [ROLE_DELTA_GAINS] = "blk.#.ssm_beta",
                [ROLE_DELTA_TAPS] = "blk.#.ssm_conv1d",
                [ROLE_DELTA_RATES] = "blk.#.ssm_a",
                [ROLE_DELTA_BIAS] = "blk.#.ssm_dt.bias|blk.#.ssm_dt",
                [ROLE_DELTA_NORM] = "blk.#.ssm_norm",
                [ROLE_DELTA_OUTPUT] = "blk.#.ssm_out",
                [ROLE_EXTRA_EMBEDDING] = "per_layer_token_embd",
                [ROLE_EXTRA_PROJECTION] = "per_layer_model_proj",
                [ROLE_EXTRA_NORM] = "per_layer_proj_norm",
                [ROLE_EXTRA_GATE] = "blk.#.inp_gate",
                [ROLE_EXTRA_OUTPUT] = "blk.#.proj",
                [ROLE_EXTRA_POST_NORM] = "blk.#.post_norm",
                [ROLE_PARTS] = "token_types",
                [ROLE_EMBEDDING_NORM] = "token_embd_norm",
                [ROLE_MIXED_NORM] = "blk.#.attn_output_norm",
                [ROLE_LAYER_NORM] = "blk.#.layer_output_norm",
                [ROLE_POOLER] = "cls",
                [ROLE_SCORE] = "cls.output"},
    .optional_prefix = "",
};

// What most folders have in common.
#define USUAL_KEYS                                                                                 \
    [KEY_LAYER_COUNT] = "num_hidden_layers", [KEY_WIDTH] = "hidden_size",                          \
    [KEY_HIDDEN_WIDTH] = "intermediate_size", [KEY_HEAD_COUNT] = "num_attention_heads",            \
    [KEY_KV_HEAD_COUNT] = "num_key_value_heads", [KEY_HEAD_SIZE] = "head_dim",                     \
    [KEY_CONTEXT_SIZE] = "max_position_embeddings", [KEY_NORM_EPSILON] = "rms_norm_eps",           \
    [KEY_WINDOW] = "sliding_window"
#define USUAL_TENSORS                                                                              \
    [ROLE_EMBEDDING] = "embed_tokens", [ROLE_ATTENTION_NORM] = "layers.#.input_layernorm",         \
    [ROLE_QUERY] = "layers.#.self_attn.q_proj", [ROLE_KEY] = "layers.#.self_attn.k_proj",          \
    [ROLE_VALUE] = "layers.#.self_attn.v_proj",                                                    \
    [ROLE_QUERY_KEY_VALUE] = "layers.#.self_attn.qkv_proj",                                        \
    [ROLE_QUERY_NORM] = "layers.#.self_attn.q_norm",                                               \
    [ROLE_KEY_NORM] = "layers.#.self_attn.k_norm",                                                 \
    [ROLE_ATTENTION_OUTPUT] = "layers.#.self_attn.o_proj", [ROLE_GATE] = "layers.#.mlp.gate_proj", \
    [ROLE_DOWN] = "layers.#.mlp.down_proj", [ROLE_OUTPUT_NORM] = "norm", [ROLE_OUTPUT] = "lm_head"

#define LLAMA_KEYS USUAL_KEYS, [KEY_FUNCTION] = "hidden_act"
#define LLAMA_TENSORS                                                                              \
    USUAL_TENSORS, [ROLE_FEED_FORWARD_NORM] = "layers.#.post_attention_layernorm",                 \
                   [ROLE_UP] = "layers.#.mlp.up_proj"
#define EXPERT_KEYS                                                                                \
    [KEY_EXPERT_COUNT] = "num_experts|num_local_experts",                                          \
    [KEY_CHOSEN_COUNT] = "num_experts_per_tok",                                                    \
    [KEY_EXPERT_WIDTH] = "moe_intermediate_size|intermediate_size"
#define EXPERT_TENSORS                                                                             \
    [ROLE_ROUTER] = "layers.#.mlp.gate|layers.#.mlp.router|layers.#.block_sparse_moe.gate",        \
    [ROLE_EXPERT_GATE] =                                                                           \
        "layers.#.mlp.experts.@.gate_proj|layers.#.block_sparse_moe.experts.@.w1",                 \
    [ROLE_EXPERT_UP] = "layers.#.mlp.experts.@.up_proj|layers.#.block_sparse_moe.experts.@.w3",    \
    [ROLE_EXPERT_GATE_UP] = "layers.#.mlp.experts.gate_up_proj",                                   \
    [ROLE_EXPERT_DOWN] = ("layers.#.mlp.experts.down_proj|layers.#.mlp.experts.@.down_proj|"       \
                          "layers.#.block_sparse_moe.experts.@.w2")

// The tensors say which layers have experts, and how wide a shared one is.
#define OTHER_EXPERT_KEYS "experts_per_token|shared_expert_intermediate_size"
#define SIZES(layer_count, width, hidden_width, head_count, context_size)                          \
    [KEY_LAYER_COUNT] = (layer_count), [KEY_WIDTH] = (width), [KEY_HIDDEN_WIDTH] = (hidden_width), \
    [KEY_HEAD_COUNT] = (head_count), [KEY_CONTEXT_SIZE] = (context_size)

const Names LLAMA_NAMES = {
    .keys = {LLAMA_KEYS},
    .tensors = {LLAMA_TENSORS},
    .optional_prefix = "model.",
    .part_defaults = {SIZES(32, 4096, 11008, 32, 2048)},
};

const Names MISTRAL_NAMES = {
    .keys = {LLAMA_KEYS},
    .tensors = {LLAMA_TENSORS},
    .optional_prefix = "model.",
    .defaults = {[KEY_WINDOW] = 4096},
    .part_defaults = {SIZES(32, 4096, 14336, 32, 131072), [KEY_KV_HEAD_COUNT] = 8},
};

const Names QWEN2_NAMES = {
    .keys = {LLAMA_KEYS},
    .tensors = {LLAMA_TENSORS},
    .optional_prefix = "model.",
    .defaults = {[KEY_WINDOW] = 4096},
    .part_defaults = {SIZES(32, 4096, 22016, 32, 32768), [KEY_KV_HEAD_COUNT] = 32},
};

const Names QWEN3_NAMES = {
    .keys = {LLAMA_KEYS},
    .tensors = {LLAMA_TENSORS},
    .optional_prefix = "model.",
    .defaults = {[KEY_WINDOW] = 4096},
    .part_defaults =
        {SIZES(32, 4096, 22016, 32, 32768), [KEY_KV_HEAD_COUNT] = 32, [KEY_HEAD_SIZE] = 128},
};

const Names MIXTURE_NAMES = {
    .keys = {LLAMA_KEYS, EXPERT_KEYS},
    .tensors = {LLAMA_TENSORS, EXPERT_TENSORS},
    .optional_prefix = "model.",
};

const Names QWEN3_MOE_NAMES = {
    .keys = {LLAMA_KEYS, EXPERT_KEYS, [KEY_AMONG_CHOSEN] = "norm_topk_prob"},
    .tensors = {LLAMA_TENSORS, EXPERT_TENSORS},
    .optional_prefix = "model.",
    .other_keys = OTHER_EXPERT_KEYS,
    .defaults = {[KEY_WINDOW] = 4096},
};

// Its hidden_act names a function that it does not use.
const Names GPT_OSS_NAMES = {
    .keys = {USUAL_KEYS, EXPERT_KEYS},
    .tensors = {LLAMA_TENSORS, EXPERT_TENSORS, [ROLE_SINKS] = "layers.#.self_attn.sinks"},
    .optional_prefix = "model.",
    .other_keys = OTHER_EXPERT_KEYS "|swiglu_limit|swiglu_alpha",
    .defaults = {[KEY_WINDOW] = 128},
};

const Names QWEN3_5_NAMES = {
    .keys =
        {LLAMA_KEYS, EXPERT_KEYS, [KEY_PERIOD] = "full_attention_interval",
         [KEY_DELTA_KEY_HEAD_COUNT] = "linear_num_key_heads",
         [KEY_DELTA_VALUE_HEAD_COUNT] = "linear_num_value_heads",
         [KEY_DELTA_HEAD_SIZE] = "linear_key_head_dim", [KEY_TAP_COUNT] = "linear_conv_kernel_dim"},
    .tensors = {LLAMA_TENSORS,
                EXPERT_TENSORS, [ROLE_SHARED_GATE] = "layers.#.mlp.shared_expert.gate_proj",
                [ROLE_SHARED_UP] = "layers.#.mlp.shared_expert.up_proj",
                [ROLE_SHARED_DOWN] = "layers.#.mlp.shared_expert.down_proj",
                [ROLE_SHARED_ROUTER] = "layers.#.mlp.shared_expert_gate",
                [ROLE_DELTA_INPUT] = "layers.#.linear_attn.in_proj_qkv",
                [ROLE_DELTA_GATE] = "layers.#.linear_attn.in_proj_z",
                [ROLE_DELTA_DECAYS] = "layers.#.linear_attn.in_proj_a",
                [ROLE_DELTA_GAINS] = "layers.#.linear_attn.in_proj_b",
                [ROLE_DELTA_TAPS] = "layers.#.linear_attn.conv1d",
                [ROLE_DELTA_RATES] = "layers.#.linear_attn.A_log",
                [ROLE_DELTA_BIAS] = "layers.#.linear_attn.dt_bias",
                [ROLE_DELTA_NORM] = "layers.#.linear_attn.norm",
                [ROLE_DELTA_OUTPUT] = "layers.#.linear_attn.out_proj"},
    .optional_prefix = "model.",
    .other_keys = OTHER_EXPERT_KEYS "|partial_rotary_factor",
    .defaults = {[KEY_HEAD_SIZE] = 256},
};

const Names PHI3_NAMES = {
    .keys = {LLAMA_KEYS},
    .tensors = {USUAL_TENSORS, [ROLE_FEED_FORWARD_NORM] = "layers.#.post_attention_layernorm",
                [ROLE_UP] = "layers.#.mlp.gate_up_proj"},
    .optional_prefix = "model.",
    .other_keys = "partial_rotary_factor",
    .part_defaults = {SIZES(32, 3072, 8192, 32, 4096)},
};

#define GEMMA_KEYS                                                                                 \
    USUAL_KEYS, [KEY_FUNCTION] = "hidden_activation", [KEY_PERIOD] = "sliding_window_pattern",     \
                [KEY_LOGIT_CAP] = "final_logit_softcapping"
#define GEMMA_TENSORS                                                                              \
    USUAL_TENSORS, [ROLE_ATTENTION_POST_NORM] = "layers.#.post_attention_layernorm",               \
                   [ROLE_FEED_FORWARD_NORM] = "layers.#.pre_feedforward_layernorm",                \
                   [ROLE_UP] = "layers.#.mlp.up_proj",                                             \
                   [ROLE_FEED_FORWARD_POST_NORM] = "layers.#.post_feedforward_layernorm"

const Names GEMMA3_NAMES = {
    .keys = {GEMMA_KEYS, [KEY_QUERY_SIZE] = "query_pre_attn_scalar"},
    .tensors = {GEMMA_TENSORS},
    .optional_prefix = "model.",
    .other_keys = "rope_local_base_freq",
    .part_defaults = {SIZES(26, 2304, 9216, 8, 131072)},
    .defaults = {[KEY_HEAD_COUNT] = 8,
                 [KEY_KV_HEAD_COUNT] = 4,
                 [KEY_HEAD_SIZE] = 256,
                 [KEY_CONTEXT_SIZE] = 131072,
                 [KEY_WINDOW] = 4096,
                 [KEY_QUERY_SIZE] = 256},
};

#define OTHER_GEMMA4_KEYS "rope_local_base_freq|attention_k_eq_v|enable_moe_block"

const Names GEMMA4_NAMES = {
    .keys = {GEMMA_KEYS, [KEY_SHARING_LAYER_COUNT] = "num_kv_shared_layers",
             [KEY_EXTRA_WIDTH] = "hidden_size_per_layer_input", [KEY_EXPERT_COUNT] = "num_experts",
             [KEY_CHOSEN_COUNT] = "top_k_experts",
             [KEY_EXPERT_WIDTH] = "moe_intermediate_size|expert_intermediate_size"},
    .tensors = {GEMMA_TENSORS, [ROLE_LAYER_SCALE] = "layers.#.layer_scalar",
                [ROLE_ROUTER] = "layers.#.router.proj",
                [ROLE_EXPERT_GATE] = "layers.#.experts.@.gate_proj",
                [ROLE_EXPERT_UP] = "layers.#.experts.@.up_proj",
                [ROLE_EXPERT_GATE_UP] = "layers.#.experts.gate_up_proj",
                [ROLE_EXPERT_DOWN] = "layers.#.experts.down_proj|layers.#.experts.@.down_proj",
                [ROLE_ROUTER_NORM] = "layers.#.router.scale",
                [ROLE_EXPERT_SCALES] = "layers.#.router.per_expert_scale",
                [ROLE_EXPERT_NORM] = "layers.#.pre_feedforward_layernorm_2",
                [ROLE_EXPERT_POST_NORM] = "layers.#.post_feedforward_layernorm_2",
                [ROLE_DENSE_POST_NORM] = "layers.#.post_feedforward_layernorm_1",
                [ROLE_EXTRA_EMBEDDING] = "embed_tokens_per_layer",
                [ROLE_EXTRA_PROJECTION] = "per_layer_model_projection",
                [ROLE_EXTRA_NORM] = "per_layer_projection_norm",
                [ROLE_EXTRA_GATE] = "layers.#.per_layer_input_gate",
                [ROLE_EXTRA_OUTPUT] = "layers.#.per_layer_projection",
                [ROLE_EXTRA_POST_NORM] = "layers.#.post_per_layer_input_norm"},
    .optional_prefix = "model.",
    .other_keys = OTHER_GEMMA4_KEYS,
    .defaults = {[KEY_HEAD_COUNT] = 8,
                 [KEY_KV_HEAD_COUNT] = 4,
                 [KEY_HEAD_SIZE] = 256,
                 [KEY_CONTEXT_SIZE] = 131072,
                 [KEY_WINDOW] = 512,
                 [KEY_EXTRA_WIDTH] = 256},
};

const Names GEMMA4_UNIFIED_NAMES = {
    .keys = {GEMMA_KEYS, [KEY_SHARING_LAYER_COUNT] = "num_kv_shared_layers"},
    .tensors = {GEMMA_TENSORS, [ROLE_LAYER_SCALE] = "layers.#.layer_scalar"},
    .optional_prefix = "model.",
    .other_keys = OTHER_GEMMA4_KEYS,
    .defaults = {[KEY_HEAD_COUNT] = 8,
                 [KEY_KV_HEAD_COUNT] = 4,
                 [KEY_HEAD_SIZE] = 256,
                 [KEY_CONTEXT_SIZE] = 262144,
                 [KEY_WINDOW] = 1024},
};

const Names GPT2_NAMES = {
    .keys = {[KEY_LAYER_COUNT] = "n_layer",
             [KEY_WIDTH] = "n_embd",
             [KEY_HIDDEN_WIDTH] = "n_inner",
             [KEY_HEAD_COUNT] = "n_head",
             [KEY_CONTEXT_SIZE] = "n_positions",
             [KEY_NORM_EPSILON] = "layer_norm_epsilon",
             [KEY_FUNCTION] = "activation_function"},
    .tensors = {[ROLE_EMBEDDING] = "wte",
                [ROLE_POSITIONS] = "wpe",
                [ROLE_ATTENTION_NORM] = "h.#.ln_1",
                [ROLE_QUERY_KEY_VALUE] = "h.#.attn.c_attn",
                [ROLE_ATTENTION_OUTPUT] = "h.#.attn.c_proj",
                [ROLE_FEED_FORWARD_NORM] = "h.#.ln_2",
                [ROLE_UP] = "h.#.mlp.c_fc",
                [ROLE_DOWN] = "h.#.mlp.c_proj",
                [ROLE_OUTPUT_NORM] = "ln_f",
                [ROLE_OUTPUT] = "lm_head"},
    .optional_prefix = "transformer.",
};

#define BERT_KEYS                                                                                  \
    [KEY_LAYER_COUNT] = "num_hidden_layers", [KEY_WIDTH] = "hidden_size",                          \
    [KEY_HIDDEN_WIDTH] = "intermediate_size", [KEY_HEAD_COUNT] = "num_attention_heads",            \
    [KEY_CONTEXT_SIZE] = "max_position_embeddings", [KEY_NORM_EPSILON] = "layer_norm_eps",         \
    [KEY_FUNCTION] = "hidden_act"
#define BERT_TENSORS                                                                               \
    [ROLE_EMBEDDING] = "embeddings.word_embeddings",                                               \
    [ROLE_POSITIONS] = "embeddings.position_embeddings",                                           \
    [ROLE_PARTS] = "embeddings.token_type_embeddings",                                             \
    [ROLE_EMBEDDING_NORM] = "embeddings.LayerNorm",                                                \
    [ROLE_QUERY] = "encoder.layer.#.attention.self.query",                                         \
    [ROLE_KEY] = "encoder.layer.#.attention.self.key",                                             \
    [ROLE_VALUE] = "encoder.layer.#.attention.self.value",                                         \
    [ROLE_ATTENTION_OUTPUT] = "encoder.layer.#.attention.output.dense",                            \
    [ROLE_MIXED_NORM] = "encoder.layer.#.attention.output.LayerNorm",                              \
    [ROLE_UP] = "encoder.layer.#.intermediate.dense",                                              \
    [ROLE_DOWN] = "encoder.layer.#.output.dense",                                                  \
    [ROLE_LAYER_NORM] = "encoder.layer.#.output.LayerNorm"

const Names BERT_NAMES = {
    .keys = {BERT_KEYS},
    .tensors = {BERT_TENSORS, [ROLE_POOLER] = "pooler.dense", [ROLE_SCORE] = "classifier"},
    .optional_prefix = "bert.",
    .other_keys = "position_embedding_type",
};

const Names ROBERTA_NAMES = {
    .keys = {BERT_KEYS},
    .tensors =
        {BERT_TENSORS, [ROLE_POOLER] = "classifier.dense", [ROLE_SCORE] = "classifier.out_proj"},
    .optional_prefix = "roberta.",
    .other_keys = "position_embedding_type",
};
