"""Keys that many models have and that a model's settings do not depend on, by the reason.

Each list is a verbose regular expression. GGUF's keys go without the architecture's name.
"""

IDLE_KEYS = {
    "it describes the file, or the program that wrote it": r"""
        general\..* | quantize\..* | split\..* | _name_or_path | _commit_hash | auto_map
        | transformers_version | transformers\.js_config | unsloth_\w+ | \w*dtype
        | is_llama_config | tokenizer_class | finetuning_task | task_specific_params""",
    "only training uses it": r"""
        \w*dropout\w* | \w*pdrop | initializer_\w+ | gradient_checkpointing | \w*aux_loss\w*
        | router_jitter_noise | output_router_logits | pretraining_tp | init_method
        | neftune_noise_alpha | problem_type | tf_legacy_loss | seq_aux | \w+_init_scale
        | \w+_xavier_init | time_step_(floor|max|min) | rescale_prenorm_residual
        | dense_seq_output | use_xentropy""",
    "it says how a library computes the same numbers": r"""
        use_cache | cache_implementation | _?attn_implementation\w* | num_logits_to_keep
        | _flash_attn_2_enabled | (mamba_)?chunk_size | chunk_size_feed_forward | torchscript
        | use_bfloat16 | return_dict\w* | output_(attentions|hidden_states|scores) | ep_size
        | residual_in_fp32 | use_mamba_kernels | moe_shared_expert_overlap | fused_bias_fc
        | use_flash_attn | reorder_and_upcast_attn""",
    "it is about choosing tokens, which the sampling defaults and token rules see to": r"""
        do_sample | temperature | top_[kp] | typical_p | \w+_penalty | (min|max)_length | prefix
        | bad_words_ids | \w*suppress_tokens | \w*no_repeat_ngram_size | forced_\w+_token_id
        | num_beam\w+ | num_return_sequences | early_stopping | remove_invalid_values""",
    "old versions of transformers wrote it for every model": r"""
        is_decoder | is_encoder_decoder | tie_encoder_decoder | decoder_start_token_id
        | pruned_heads""",
    "the text part names its own": r"model_type",
    "it is about pictures or sound": r"""
        (mm|image|video|vision|audio|bo[ia]|eo[ia])[_.].+ | language_model_only""",
    "it splits RoPE among a picture's axes, which text gives one position": r"""
        (rope\.)?mrope_(sections?|interleaved) | rope\.dimension_sections""",
    "it is about the layers that guess further tokens, which the tensors show": r"""
        num_nextn_predict_layers | mtp_\w+ | use_mtp | num_mtp_modules""",
    "it is about GPT-2's head for multiple choice": r"summary_\w+",
    "the tokenizer reads it": r"(bos|eos|pad|sep|cls|unk)_token_id",
    "the loader reads it": r"quantization_config",
    "the readout reads it": r"architectures | id2label | label2id | pooling_type",
    "the tensors show the size": r"""
        vocab_size | type_vocab_size | vocab_size_per_layer_input | linear_value_head_dim
        | attention\.value_length(_swa)?""",
    "the tensors show which biases there are": r"""
        (attention|mlp|qkv|conv|mamba_conv|mamba_proj|use|use_conv|use_expert)_bias""",
    "the tensors show which layers have experts": r"""
        leading_dense_block_count | first_k_dense_replace | moe_layer_freq | num_dense_layers
        | decoder_sparse_step | mlp_only_layers | enable_moe_block""",
    "the tensors show the shared expert": r"""
        n_shared_experts | expert_shared_(count|feed_forward_length)
        | (moe_)?shared_expert_intermediate_size""",
}
