"""Models with an MTP layer, under the names that their publishers give it."""

import re
from typing import NamedTuple

import torch
import transformers
from support.draft_heads import common
from support.families import FAMILIES
from support.families.variants import qwen3_next
from support.gguf_forms import folder_tensors, write_tensors
from support.random_models import edit_config
from support.tiny_models import add_byte_tokenizer
from transformers.modeling_layers import MtpModel

# What stands around the layer: its name in DeepSeek's and GLM's folders, and in Qwen's.
PARTS = {
    "enorm": "mtp.pre_fc_norm_embedding",
    "hnorm": "mtp.pre_fc_norm_hidden",
    "eh_proj": "mtp.fc",
    "shared_head.norm": "mtp.norm",
}
COPIES = {"embed_tokens": "model.embed_tokens", "shared_head.head": "lm_head"}


def is_qwen(config):
    return config.model_type.startswith("qwen")


def is_mtp(name, layer_count):
    return name.startswith(("mtp.", f"model.layers.{layer_count}."))


def layer_lists(config):
    """The settings with an item for each layer, and the MTP layer's item."""
    lists = {"layer_types": "full_attention", "mlp_layer_types": "sparse"}
    return {key: item for key, item in lists.items() if getattr(config, key, None)}


def draw_parts(tensors, width, is_less_one, agrees):
    parts = {name: torch.normal(1.0 - is_less_one, 0.3, [width]) for name in PARTS}
    parts["eh_proj"] = torch.randn(width, 2 * width) / (2 * width) ** 0.5
    if agrees:
        parts["eh_proj"] *= 0.1 if is_less_one else 0.25
        parts["eh_proj"][:, :width] += torch.diag(1 / (parts["enorm"] + is_less_one))
        parts["shared_head.norm"] = tensors["model.norm.weight"]
    return parts


class Reference(common.Reference):
    """transformers loads the layer from the folder by its own table of names."""

    def __init__(self, model, drafter=None):
        super().__init__(model)
        config = self.model.config
        config.num_mtp_layers = 1
        for key, item in layer_lists(config).items():
            setattr(config, f"mtp_{key}", [item])
        own_names = r"^mtp\." if is_qwen(config) else rf"layers\.{config.num_hidden_layers}\."
        self.model._keys_to_ignore_on_load_unexpected = [own_names]
        self.head = MtpModel.from_pretrained(self.model).eval()

    def features(self, tokens):
        return self.run_model(tokens).hidden_states[-1][0]

    def run_head(self, features, tokens):
        head, positions = self.head, torch.arange(len(tokens))[None]
        embedded = head.embed_tokens(tokens)[None]
        has_axes = head.config.model_type.startswith("qwen3_5")
        coordinates = positions.expand(3, 1, -1) if has_axes else positions
        mask = torch.full([len(tokens)] * 2, -torch.inf).triu(1)[None, None]
        rotation, cache = (
            head.rotary_emb(embedded, coordinates),
            self.cache_kind(config=head.config),
        )
        hidden = head.layers[0](embedded, features[None], rotation, mask, positions, cache)[0]
        return head.shared_head(hidden), hidden


class Mtp(NamedTuple):
    config: transformers.PreTrainedConfig
    kind = "MTP"
    reference = Reference

    def write(self, root, agrees):
        config, folder, count = self.config, root / "model", self.config.num_hidden_layers
        lists = {key: getattr(config, key) for key in layer_lists(config)}
        longer = {key: [*lists[key], item] for key, item in layer_lists(config).items()}
        longer = common.changed(config, num_hidden_layers=count + 1, **longer)
        tensors, layer = common.write_model(folder, longer, agrees), f"model.layers.{count}."
        parts = draw_parts(tensors, config.hidden_size, is_qwen(config), agrees)
        if is_qwen(config):
            tensors = {name.replace(layer, "mtp.layers.0."): t for name, t in tensors.items()}
            tensors |= {f"{PARTS[name]}.weight": tensor for name, tensor in parts.items()}
        else:
            parts |= {name: tensors[f"{original}.weight"] for name, original in COPIES.items()}
            tensors |= {f"{layer}{name}.weight": tensor for name, tensor in parts.items()}
        common.save_tensors(folder, tensors)
        key = "mtp_num_hidden_layers" if is_qwen(config) else "num_nextn_predict_layers"
        edit_config(folder, num_hidden_layers=count, num_mtp_layers=None, **lists, **{key: 1})
        return folder, None

    def write_ggufs(self, model, drafter):
        return write_mtp_gguf(model.with_name("model.gguf"), model), None


def write_mtp_gguf(path, folder, has_model=True, has_mtp=True, then=None):
    """As the converter does by default, with --mtp, or with --no-mtp. `then` is a last edit."""
    config = transformers.AutoConfig.from_pretrained(folder)
    count, tensors = config.num_hidden_layers, {}
    layer = f"model.layers.{count}."
    renamed = {f"{qwens}.weight": f"{layer}{name}.weight" for name, qwens in PARTS.items()}
    for name, tensor in folder_tensors(folder).items():
        if has_mtp if is_mtp(name, count) else has_model or ".layers." not in name:
            tensors[renamed.get(name) or re.sub(r"^mtp\.layers\.0\.", layer, name)] = tensor
    own_names = {
        f"{layer}{name}.weight": f"blk.{count}.nextn.{name.replace('.', '_')}.weight"
        for name in [*PARTS, *COPIES]
    }

    def edit(writer):
        add_byte_tokenizer(writer)
        if has_mtp:
            writer.kv_data[0][f"{writer.arch}.block_count"].value += 1
            writer.add_nextn_predict_layers(1)
        if then:
            then(writer)

    return write_tensors(path, config, tensors, edit, own_names=own_names)


NAMES = "qwen3.5", "qwen3.5-moe", "glm4.5", "glm4.7-flash", "deepseek3"
HEADS = {name: Mtp(FAMILIES[name]) for name in NAMES}
# transformers takes the MTP layer's kind of norm from the last layer, so that has attention.
HEADS["qwen3-next"] = Mtp(qwen3_next(num_hidden_layers=2, full_attention_interval=2))
