"""A folder's model as GGUF, with the keys, names and layouts of llama.cpp's converter.

tests/oracle/test_converter.py holds this to what that converter itself writes.
"""

import gguf
import torch
import transformers
from safetensors.torch import load_file
from support.gguf_forms import latent, mixers, routed, usual, variants
from support.tiny_models import finish

# For each model_type a Form, or a function that picks one by the configuration.
FORMS = usual.FORMS | variants.FORMS | routed.FORMS | latent.FORMS | mixers.FORMS


def folder_tensors(folder):
    shards = map(load_file, sorted(folder.glob("*.safetensors")))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def write_gguf(path, folder, edit=None, family=None, **writer_options):
    """It has no tokenizer. `edit` may change the writer before it writes. Returns the file, or the
    last of its parts."""
    config = transformers.AutoConfig.from_pretrained(folder)
    return write_tensors(path, config, folder_tensors(folder), edit, family, **writer_options)


def write_tensors(path, config, tensors, edit=None, family=None, own_names=None, **writer_options):
    """The same from a folder's parts. `own_names` has the GGUF names that `gguf` does not know."""
    form = FORMS.get(config.model_type) or usual.Form(config.model_type)
    form = form if isinstance(form, usual.Form) else form(config)
    family = family or form.family
    writer = gguf.GGUFWriter(path, family, **writer_options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    form.add_keys(writer, config)

    kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.TensorNameMap(kinds[family], config.num_hidden_layers + 1)
    for name, tensor in form.convert(tensors, family, config):
        stored = {torch.float16: "F16", torch.bfloat16: "BF16"}.get(tensor.dtype, "F32")
        kind = gguf.GGMLQuantizationType[stored if tensor.ndim > 1 else "F32"]
        values = gguf.quantize(tensor.float().contiguous().numpy(), kind)
        gguf_name = (own_names or {}).get(name) or names.get_name(
            name, (".weight", ".bias", ".scale")
        )
        assert gguf_name, name
        writer.add_tensor(gguf_name, values, raw_dtype=kind)
    if edit:
        edit(writer)
    finish(writer)
    return writer.format_shard_names(path)[-1]
