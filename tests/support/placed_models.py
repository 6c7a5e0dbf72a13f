"""Models that are small enough for an emulated card, and have layers to cut across devices."""

import transformers
from support.families import FAMILIES
from support.families.usual import SHAPE, qwen3_moe

SMALL = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 272}
CONFIGS = {
    "dense": transformers.Qwen3Config(**SHAPE | SMALL | {"num_hidden_layers": 3}, head_dim=32),
    "experts": qwen3_moe(**SMALL, num_experts=5, num_experts_per_tok=2, norm_topk_prob=True),
    "hybrid": FAMILIES["qwen3.5-moe"],
    "gemma4": FAMILIES["gemma4"],
}
