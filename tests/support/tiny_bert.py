"""A tiny random BERT that needs no torch. encoders.py has those that transformers makes."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WIDTH, HIDDEN_WIDTH, CONTEXT_SIZE = 32, 64, 64
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]


def bert_tensors(is_reranker):
    random = np.random.default_rng(0)
    tables = {"word": len(TOKENS), "position": CONTEXT_SIZE, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    layer = {
        **{f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")},
        "attention.output.dense": (WIDTH, WIDTH),
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (HIDDEN_WIDTH, WIDTH),
        "output.dense": (WIDTH, HIDDEN_WIDTH),
        "output.LayerNorm": (WIDTH,),
    }
    modules = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    modules |= {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    if is_reranker:
        shapes = {f"bert.{name}": shape for name, shape in shapes.items()}
        shapes |= {"classifier.weight": (1, WIDTH), "classifier.bias": (1,)}
    return {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def write_bert(folder, is_reranker=False):
    """A Hugging Face folder of one layer, whose words are single letters."""
    folder.mkdir()
    save_file(bert_tensors(is_reranker), folder / "model.safetensors")
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification" if is_reranker else "BertModel"],
        "id2label": {"0": "LABEL_0"},
        "vocab_size": len(TOKENS),
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN_WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": CONTEXT_SIZE,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {token: id for id, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(TOKENS[:4])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
