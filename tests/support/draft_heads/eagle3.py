"""EAGLE-3 heads, as SpecForge and Speculators save them. transformers has no class for them."""

import json
from typing import NamedTuple

import torch
import transformers
from support.draft_heads import common
from support.families import FAMILIES
from support.gguf_forms import folder_tensors, write_tensors
from support.random_models import llama_config
from support.tiny_models import VOCABULARY_SIZE, add_byte_tokenizer
from transformers.models.llama import modeling_llama

TAPS_KEY = "eagle_aux_hidden_state_layer_ids"
HEAD_COUNT, HEAD_SIZE, HIDDEN_WIDTH = 4, 32, 104
NO_CHANCE = -1e30
OWN_NAMES = {
    "fc.weight": "fc.weight",
    "input_norm.weight": "enc.output_norm.weight",
    "model.layers.0.hidden_norm.weight": "blk.0.attn_norm_2.weight",
}


def read_head(folder):
    """Its settings, those of its layer, and its tensors with one name for that layer."""
    settings = common.read_config(folder)
    layer = settings.get("transformer_layer_config", settings)
    tensors = {k.replace("midlayer.", "layers.0."): v for k, v in folder_tensors(folder).items()}
    return settings, transformers.LlamaConfig(**layer), tensors


def taps_of(settings, layer_count):
    if "eagle_config" in settings:
        return [layer + 1 for layer in settings["eagle_config"][TAPS_KEY]]
    return settings.get(TAPS_KEY) or [2, layer_count // 2, layer_count - 3]


class Reference(common.Reference):
    def __init__(self, model, drafter):
        super().__init__(model)
        self.settings, self.config, self.tensors = read_head(drafter)

    def linear(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T

    def norm(self, name, x):
        """It does nothing if the head has no such tensor."""
        scale = self.tensors.get(f"{name}.weight")
        return (
            x if scale is None else torch.rms_norm(x, scale.shape, scale, self.config.rms_norm_eps)
        )

    def features(self, tokens):
        self.model.config.tie_last_hidden_states = False  # the last is then before the norm
        residuals = self.run_model(tokens).hidden_states
        taps = sorted(taps_of(self.settings, self.model.config.num_hidden_layers))
        taps = [self.norm(f"fc_norm.{i}", residuals[layer][0]) for i, layer in enumerate(taps)]
        return self.linear("fc", self.norm("input_norm", torch.cat(taps, -1)))

    def attention(self, x):
        def heads(letter):
            rows = self.linear(f"layers.0.self_attn.{letter}_proj", x).unflatten(1, (-1, HEAD_SIZE))
            return self.norm(f"layers.0.self_attn.{letter}_norm", rows).transpose(0, 1)[None]

        rotation = modeling_llama.LlamaRotaryEmbedding(self.config)(x, torch.arange(len(x))[None])
        queries, keys = modeling_llama.apply_rotary_pos_emb(heads("q"), heads("k"), *rotation)
        keys, values = self.cache_kind(config=self.config).update(keys, heads("v"), 0)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, enable_gqa=True
        )
        return self.linear("layers.0.self_attn.o_proj", mixed[0].transpose(0, 1).flatten(1))

    def run_head(self, features, tokens):
        table = self.tensors.get("embed_tokens.weight", self.model.get_input_embeddings().weight)
        hidden = self.norm("layers.0.hidden_norm", features)
        x = self.attention(
            torch.cat([self.norm("layers.0.input_layernorm", table[tokens]), hidden], 1)
        )
        x += hidden if self.settings.get("norm_before_residual") else features
        normed = self.norm("layers.0.post_attention_layernorm", x)
        gates, ups = (self.linear(f"layers.0.mlp.{part}_proj", normed) for part in ("gate", "up"))
        x += self.linear("layers.0.mlp.down_proj", torch.nn.functional.silu(gates) * ups)
        normed = self.norm("norm", x)
        logits = normed @ self.tensors.get("lm_head.weight", self.model.lm_head.weight).T
        if (offsets := self.tensors.get("d2t")) is not None:
            known = offsets + torch.arange(len(offsets))
            logits = torch.full([len(x), VOCABULARY_SIZE], NO_CHANCE).index_copy(1, known, logits)
        return logits, normed if self.settings.get("norm_output") else x


def draw(shape):
    if len(shape) == 1:
        return torch.normal(1.0, 0.3, shape)
    return torch.randn(shape) / shape[1] ** 0.5


def make_agree(tensors, model_tensors, known):
    """The token comes in only by attention, so each row is made to attend mostly to itself."""
    width = len(tensors["norm.weight"])
    common.weaken_layers(tensors, False, 0.1)
    tensors["fc.weight"] *= 0.2
    tensors["layers.0.input_layernorm.weight"].fill_(1)
    for letter, gain in {"q": 1.5, "k": 1.5, "v": 1, "o": 1}.items():
        matrix = tensors[f"layers.0.self_attn.{letter}_proj.weight"].mul_(0.1)
        matrix[:width, :width] += gain * torch.eye(width)
    tensors["norm.weight"] = model_tensors["model.norm.weight"]
    tensors["lm_head.weight"] = model_tensors["lm_head.weight"][known]


class Eagle3(NamedTuple):
    config: transformers.PreTrainedConfig
    settings: dict = {}  # noqa: RUF012
    is_speculators: bool = False
    token_count: int = 245  # 0 for the model's own output matrix
    has_embedding: bool = False
    kv_head_count: int = 2
    norms_heads: bool = False
    kind = "EAGLE-3"
    reference = Reference

    def shapes(self):
        width, queries = self.config.hidden_size, HEAD_COUNT * HEAD_SIZE
        norms = "input_layernorm", "hidden_norm", "post_attention_layernorm"
        layer = {name: [width] for name in norms}
        layer |= {f"self_attn.{x}_proj": [self.kv_head_count * HEAD_SIZE, 2 * width] for x in "kv"}
        layer |= {"self_attn.q_proj": [queries, 2 * width], "self_attn.o_proj": [width, queries]}
        layer |= {f"mlp.{part}_proj": [HIDDEN_WIDTH, width] for part in ("gate", "up")}
        layer |= {"mlp.down_proj": [width, HIDDEN_WIDTH]}
        layer |= {f"self_attn.{x}_norm": [HEAD_SIZE] for x in "qk" if self.norms_heads}
        shapes = {f"layers.0.{name}": shape for name, shape in layer.items()}
        shapes |= {"fc": [width, 3 * width], "norm": [width]}
        shapes |= {f"fc_norm.{i}": [width] for i in range(3) if self.settings.get("fc_norm")}
        if self.settings.get("norm_before_fc"):
            shapes["input_norm"] = [3 * width]
        if self.has_embedding:
            shapes["embed_tokens"] = [VOCABULARY_SIZE, width]
        if self.token_count:
            shapes["lm_head"] = [self.token_count, width]
        return shapes

    def stated(self):
        layer = {
            "model_type": "qwen3" if self.norms_heads else "llama",
            "hidden_act": "silu",
            "hidden_size": self.config.hidden_size,
            "intermediate_size": HIDDEN_WIDTH,
            "head_dim": HEAD_SIZE,
            "num_attention_heads": HEAD_COUNT,
            "num_key_value_heads": self.kv_head_count,
            "num_hidden_layers": 1,
            "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-6,
            "rope_theta": 500000.0,
            "vocab_size": VOCABULARY_SIZE,
        }
        own = {"draft_vocab_size": self.token_count or VOCABULARY_SIZE} | self.settings
        if not self.is_speculators:
            idle_window = {"sliding_window": 16, "use_sliding_window": False}
            return {"architectures": ["LlamaForCausalLMEagle3"]} | layer | idle_window | own
        return own | {
            "architectures": ["Eagle3Speculator"],
            "speculators_model_type": "eagle3",
            "target_hidden_size": None,
            "transformer_layer_config": layer,
        }

    def write(self, root, agrees):
        tensors = common.write_model(root / "model", self.config, agrees)
        return root / "model", self.write_head(root / "eagle3", tensors if agrees else None)

    def write_head(self, drafter, model_tensors=None):
        """It agrees with the model whose tensors are given."""
        tensors = {f"{name}.weight": draw(shape) for name, shape in self.shapes().items()}
        known = torch.randperm(VOCABULARY_SIZE)[: self.token_count].sort().values
        if self.token_count:
            tensors["d2t"] = known - torch.arange(self.token_count)
            tensors["t2d"] = torch.isin(torch.arange(VOCABULARY_SIZE), known)
        if model_tensors:
            make_agree(tensors, model_tensors, known)
        if not self.is_speculators:
            tensors = {name.replace("layers.0.", "midlayer."): t for name, t in tensors.items()}
        drafter.mkdir()
        common.save_tensors(drafter, tensors)
        (drafter / "config.json").write_text(json.dumps(self.stated()))
        return drafter

    def write_ggufs(self, model, drafter):
        settings, config, tensors = read_head(drafter)
        offsets, _ = tensors.pop("d2t", None), tensors.pop("t2d", None)
        tensors = {
            f"model.{name}" if name.startswith(("layers", "embed", "norm")) else name: tensor
            for name, tensor in tensors.items()
        }

        def edit(writer):
            add_byte_tokenizer(writer)
            writer.add_vocab_size(VOCABULARY_SIZE)
            common.rename_architecture(writer, "eagle3")
            writer.add_array(
                "eagle3.target_layers", taps_of(settings, self.config.num_hidden_layers)
            )
            writer.add_uint32("eagle3.target_hidden_size", self.config.hidden_size)
            for key in "norm_before_residual", "norm_before_fc":
                writer.add_bool(f"eagle3.{key}", settings.get(key, False))
            if offsets is not None:
                writer.add_tensor("d2t", (offsets + torch.arange(len(offsets))).numpy())

        path = drafter.with_name("eagle3-head.gguf")
        write_tensors(path, config, tensors, edit, own_names=OWN_NAMES)
        return common.write_model_gguf(model), path


LLAMA = llama_config(num_hidden_layers=8, hidden_size=128, num_attention_heads=4)
HEADS = {
    "eagle3": Eagle3(LLAMA, kv_head_count=HEAD_COUNT),
    "eagle3-speculators": Eagle3(
        FAMILIES["qwen3.5"],
        {"norm_before_residual": True, "norm_before_fc": True, TAPS_KEY: [1, 2, 4]},
        is_speculators=True,
        has_embedding=True,
    ),
    # GGUF cannot state this one.
    "eagle3.1": Eagle3(
        FAMILIES["qwen3"],
        {"fc_norm": True, "norm_output": True, "eagle_config": {TAPS_KEY: [0, 0, 1]}},
        token_count=0,
        norms_heads=True,
    ),
}
