"""What the makers of heads and their references share."""

import json

import torch
import transformers
from safetensors.torch import save_file
from support.gguf_forms import folder_tensors, write_gguf
from support.random_models import write_folder
from support.tiny_models import VOCABULARY_SIZE, add_byte_tokenizer, write_tokenizer_files

BRANCH_ENDS = "o_proj", "out_proj", "down_proj"
GEMMA_BRANCH_ENDS = "post_attention_layernorm", "post_feedforward_layernorm", "post_per_layer"


def save_tensors(folder, tensors, name="model.safetensors"):
    copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    save_file(copies, folder / name, {"format": "pt"})


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def changed(config, **changes):
    return type(config).from_dict(config.to_dict() | changes)


def weaken_layers(tensors, is_gemma, factor):
    ends = GEMMA_BRANCH_ENDS if is_gemma else BRANCH_ENDS
    for name, tensor in tensors.items():
        if any(end in name for end in ends):
            tensor *= factor
        if name.endswith("layer_scalar"):
            tensor.fill_(1)


def write_model(folder, config, agrees):
    """Returns its tensors. If it `agrees`, its next token depends mostly on the last one."""
    own = {"vocab_size": VOCABULARY_SIZE} | ({"tie_word_embeddings": False} if agrees else {})
    is_gemma = config.model_type.startswith("gemma4")
    if is_gemma:
        own["vocab_size_per_layer_input"] = VOCABULARY_SIZE
    if is_gemma and agrees:
        own["final_logit_softcapping"] = 30.0
    write_tokenizer_files(write_folder(folder, changed(config, **own)))
    tensors = folder_tensors(folder)
    if agrees:
        is_qwen = config.model_type.startswith("qwen3_")  # whose norms are twice as large
        weaken_layers(tensors, is_gemma, 0.04 if is_qwen else 0.08 if is_gemma else 0.2)
        tensors["model.embed_tokens.weight"] *= 50 / (config.hidden_size**0.5 if is_gemma else 1)
        tensors["lm_head.weight"] *= 3
        save_tensors(folder, tensors)
    return tensors


def write_model_gguf(folder):
    return write_gguf(folder.with_name(folder.name + ".gguf"), folder, add_byte_tokenizer)


def rename_architecture(writer, name):
    keys = writer.kv_data[0]
    for key in [key for key in keys if key.startswith(f"{writer.arch}.")]:
        keys[name + key.removeprefix(writer.arch)] = keys.pop(key)
    keys["general.architecture"].value = writer.arch = name


class Reference:
    """A model and its head in float32. Nothing is kept from one call to the next."""

    def __init__(self, model):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self.cache_kind = transformers.DynamicCache  # a test may put in one that rounds

    def run_model(self, tokens, **options):
        cache = self.cache_kind(config=self.model.config)
        return self.model(torch.tensor([tokens]), cache=cache, output_hidden_states=True, **options)

    def features(self, tokens):
        """The rows that the head takes from the model."""
        raise NotImplementedError

    def run_head(self, features, tokens):
        """Row i takes features[i] and tokens[i]. Returns all rows' logits and next features."""
        raise NotImplementedError

    @torch.inference_mode()
    def draft(self, tokens, count, choose=lambda step, logits: int(logits.argmax())):
        """The logits of `count` steps after `tokens`, behind those of any earlier rows."""
        features, tokens = self.features(tokens[:-1]), tokens[1:]
        for step in range(count):
            logits, following = self.run_head(features, torch.tensor(tokens))
            features = torch.cat([features, following[-1:]])
            tokens = [*tokens, choose(step, logits[-1])]
        return logits.numpy()
