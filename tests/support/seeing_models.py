"""Small random models with a tower, and what transformers makes of a conversation with them."""

import json
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import tokenizers
import torch
import transformers as hf
from support.accuracy import F16_ROUNDOFF
from support.families.usual import HYBRID, SHAPE, gemma3, gemma4
from support.random_models import redraw
from support.tiny_models import IM_END, byte_spellings
from transformers.models.gemma4_unified import modeling_gemma4_unified

# After the tokens of tiny_models. One vocabulary serves all families.
MARKS = [
    *["<image>", "<fake_token_around_image>", "<global-img>", "<|vision_start|>", "<|vision_end|>"],
    *[
        "<|image_pad|>",
        "<start_of_image>",
        "<end_of_image>",
        "<image_soft_token>",
        "<|image>",
        "<image|>",
    ],
    *["<|image|>", "[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    *(f"<row_{row}_col_{column}>" for row in range(1, 4) for column in range(1, 4)),
]
SPELLINGS = [*byte_spellings(), "ab", "<|im_start|>", "<|im_end|>", *MARKS]
ID = {spelling: index for index, spelling in enumerate(SPELLINGS)}
TEXT = {"vocab_size": len(SPELLINGS), "eos_token_id": IM_END, "max_position_embeddings": 2048}
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ 'MARK' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
# Heads of 24 channels, like the published 72, fill no whole vector.
TOWER = {"hidden_size": 48, "intermediate_size": 100}
LAYERS = TOWER | {"num_hidden_layers": 3, "num_attention_heads": 2}
HALVES = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.3, 0.6]}


class Family(NamedTuple):
    config: hf.PreTrainedConfig
    pictures: object  # the image processor
    mark: str  # what the template writes
    placeholder: str  # what the processor replaces
    processor: str  # the name of the class that does that
    settings: dict  # those of its attributes that it needs


def smolvlm():
    config = hf.Idefics3Config(
        text_config=hf.LlamaConfig(**SHAPE | TEXT).to_dict(),
        vision_config=LAYERS | {"image_size": 48, "patch_size": 8},
        scale_factor=2,
        image_token_id=ID["<image>"],
        pad_token_id=0,
    )
    sizes = {"size": {"longest_edge": 144}, "max_image_size": {"longest_edge": 48}}
    pictures = hf.Idefics3ImageProcessorPil(**sizes, **HALVES, return_row_col_info=True)
    settings = {"fake_image_token": "<fake_token_around_image>", "image_token": "<image>"}
    settings |= {"global_image_tag": "<global-img>", "image_seq_len": 9}
    return Family(config, pictures, "<image>", "<image>", "Idefics3Processor", settings)


def qwen(kind, text, taps):
    rope = {"rope_type": "default", "rope_theta": 1e3, "mrope_interleaved": True}
    rope["mrope_section"] = [2, 1, 1] if "linear_key_head_dim" in text else [8, 5, 3]
    vision = TOWER | {"depth": 3, "num_heads": 2, "patch_size": 8, "num_position_embeddings": 25}
    vision |= {"out_hidden_size": text["hidden_size"], "deepstack_visual_indexes": taps}
    config = kind(
        text_config=text | TEXT | {"rope_parameters": rope},
        vision_config=vision,
        image_token_id=ID["<|image_pad|>"],
        vision_start_token_id=ID["<|vision_start|>"],
    )
    size = {"shortest_edge": 48 * 48, "longest_edge": 16 * 16 * 90}
    pictures = hf.Qwen2VLImageProcessorPil(patch_size=8, size=size, **HALVES)
    mark, settings = "<|vision_start|><|image_pad|><|vision_end|>", {"image_token": "<|image_pad|>"}
    return Family(config, pictures, mark, "<|image_pad|>", "Qwen3VLProcessor", settings)


def gemma3_with_tower():
    # Its 64 tokens are more than the window.
    config = hf.Gemma3Config(
        text_config=gemma3(**TEXT).to_dict(),
        vision_config=LAYERS | {"image_size": 112, "patch_size": 7, "vision_use_head": False},
        mm_tokens_per_image=64,
        image_token_index=ID["<image_soft_token>"],
    )
    pictures = hf.Gemma3ImageProcessorPil(size={"height": 112, "width": 112}, **HALVES)
    whole = f"\n\n<start_of_image>{'<image_soft_token>' * 64}<end_of_image>\n\n"
    mark = "<start_of_image>"
    return Family(config, pictures, mark, mark, "Gemma3Processor", {"full_image_sequence": whole})


def gemma4_with_tower(text, vision, unified=False):
    kinds = (hf.Gemma4Config, hf.Gemma4TextConfig)
    if unified:
        kinds = hf.Gemma4UnifiedConfig, hf.Gemma4UnifiedTextConfig
    text = gemma4(kinds[1], **TEXT, vocab_size_per_layer_input=len(SPELLINGS), **text)
    vision |= {"patch_size": 4, "pooling_kernel_size": 3}
    config = kinds[0](text_config=text, vision_config=vision, image_token_id=ID["<|image|>"])
    # The unified model's own processor needs torchvision. It joins each square into one patch.
    sizes = {"patch_size": 12, "pooling_kernel_size": 1} if unified else {"patch_size": 4}
    pictures = hf.Gemma4ImageProcessorPil(**sizes, max_soft_tokens=70)
    settings = {"boi_token": "<|image>", "image_token": "<|image|>", "eoi_token": "<image|>"}
    return Family(config, pictures, "<|image|>", "<|image|>", "Gemma4Processor", settings)


def mistral_small():
    vision = LAYERS | {"image_size": 140, "patch_size": 7, "hidden_act": "silu", "head_dim": 24}
    config = hf.Mistral3Config(
        text_config=hf.MistralConfig(**SHAPE | TEXT, sliding_window=None).to_dict(),
        vision_config=vision | {"model_type": "pixtral"},
        image_token_index=ID["[IMG]"],
        tie_word_embeddings=False,
    )
    pictures = hf.PixtralImageProcessorPil(size={"longest_edge": 140}, patch_size=14)
    return Family(config, pictures, "[IMG]", "[IMG]", None, {})


def spell_pixtral(_, inputs, index):
    """Its processor's class cannot be had without torchvision."""
    rows, columns = (int(side) // 14 for side in inputs["image_sizes"][index])
    return "[IMG_BREAK]".join(["[IMG]" * columns] * rows) + "[IMG_END]"


QWEN3 = SHAPE | {"head_dim": 32, "num_hidden_layers": 3}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 48}
GEMMA4 = LAYERS | {"num_key_value_heads": 2, "head_dim": 24, "position_embedding_size": 256}
TWO_WAY = {"use_bidirectional_attention": "vision"}
SEEING = {
    "smolvlm-shape": smolvlm(),
    "qwen3-vl": qwen(hf.Qwen3VLConfig, QWEN3, [0, 2]),
    "qwen3-vl-moe": qwen(hf.Qwen3VLMoeConfig, QWEN3 | EXPERTS, [1]),
    "qwen3.5": qwen(hf.Qwen3_5Config, HYBRID, []),
    "gemma3": gemma3_with_tower(),
    "gemma4-small": gemma4_with_tower(
        {"num_kv_shared_layers": 3, "hidden_size_per_layer_input": 24},
        GEMMA4 | {"use_clipped_linears": True},
    ),
    "gemma4-large": gemma4_with_tower(TWO_WAY, GEMMA4 | {"standardize": True}),
    "gemma4-unified": gemma4_with_tower(
        TWO_WAY, {"mm_embed_dim": 56, "output_proj_dims": 56, "mm_posemb_size": 80}, True
    ),
    "mistral-small": mistral_small(),
}


def byte_tokenizer():
    plain = {spelling: index for spelling, index in ID.items() if index < IM_END - 1}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(plain, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPELLINGS[len(plain) :])
    return tokenizer


def template_of(name):
    return TEMPLATE.replace("MARK", SEEING[name].mark)


@torch.no_grad()
def random_model(name):
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(SEEING[name].config, dtype=torch.float32)
    width = model.config.text_config.hidden_size
    parts = SimpleNamespace(modules=model.modules, named_buffers=model.named_buffers)
    redraw(SimpleNamespace(**vars(parts), config=SimpleNamespace(hidden_size=width)))
    for key, values in (*model.named_parameters(), *model.named_buffers()):
        if "pos_embed" in key or "position_embedding" in key or key.endswith("std_bias"):
            values.normal_(0, 0.5)
        elif key.endswith(("_min", "_max", "std_scale")):
            values.uniform_(0.7, 1.5).mul_(-1 if key.endswith("_min") else 1)
        elif "vision" in key and key.endswith("q_norm.weight"):  # which has to scale the scores
            values *= len(values) ** -0.5
    return model.eval()


def write_seeing_folder(folder, name, dtype=torch.float32):
    random_model(name).to(dtype).save_pretrained(folder)
    SEEING[name].pictures.save_pretrained(folder)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    (folder / "chat_template.jinja").write_text(template_of(name))
    return folder


def inputs_of(name, items):
    """For a user's message of texts and pictures."""
    family = SEEING[name]
    pictures = [item for item in items if not isinstance(item, str)]
    inputs = dict(family.pictures([pictures], return_tensors="pt"))
    processor = SimpleNamespace(**family.settings, image_processor=family.pictures)
    replace = (
        getattr(hf, family.processor).replace_image_token if family.processor else spell_pixtral
    )
    marks = (
        family.mark.replace(family.placeholder, replace(processor, inputs, index))
        for index in range(len(pictures))
    )
    content = "".join(item if isinstance(item, str) else next(marks) for item in items)
    text = f"<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n"
    tokens = inputs["input_ids"] = torch.tensor([byte_tokenizer().encode(text).ids])
    kinds = {
        "gemma3": "token_type_ids",
        "gemma4": "mm_token_type_ids",
        "qwen3": "mm_token_type_ids",
    }
    for key in (key for start, key in kinds.items() if name.startswith(start)):
        inputs[key] = (tokens == family.config.image_token_id).long()
    for key in ("rows", "cols", "num_crops", "num_soft_tokens_per_image"):
        inputs.pop(key, None)
    return inputs


def unified_masks(**arguments):
    """A picture is seen both ways only in the layers with a window. transformers documents that
    and does it with a static cache, but otherwise lets all layers of this model see both ways."""
    return modeling_gemma4_unified.create_masks_for_vision_model(**arguments)


@torch.inference_mode()
def greedy(model, inputs, count, forced=None):
    """The next tokens, or the `forced` ones, and the log probabilities of all tokens at each."""
    start = inputs["input_ids"].shape[1]
    steer = forced and (lambda _, tokens: [forced[len(tokens) - start]])
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    with mock.patch.object(modeling_gemma4_unified, "create_masks_for_generate", unified_masks):
        output = model.generate(
            **inputs,
            **options,
            max_new_tokens=count,
            prefix_allowed_tokens_fn=steer,
            pad_token_id=0,
        )
    return output.sequences[0, start:].tolist(), torch.cat(output.logits).float().log_softmax(-1)


def with_worst_rounding():
    """Moves the keys and values of all attention, up or down, by the most that f16 could."""
    attend = torch.nn.functional.scaled_dot_product_attention
    generator = torch.Generator().manual_seed(0)

    def disturb(values):
        signs = 2 * torch.randint(2, values.shape, generator=generator) - 1
        return (values * (1 + F16_ROUNDOFF * signs)).to(values.dtype)

    def disturbed(queries, keys, values, *more, **options):
        return attend(queries, disturb(keys), disturb(values), *more, **options)

    return mock.patch("torch.nn.functional.scaled_dot_product_attention", disturbed)
