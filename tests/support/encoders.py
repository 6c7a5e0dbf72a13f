"""Small random encoders, as sentence-transformers folders and as GGUF files."""

import json

import gguf
import numpy as np
import torch
import transformers
from safetensors.numpy import load_file
from support.random_models import redraw
from support.tiny_models import finish
from support.tokenizer_driver import varied_texts
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WIDTH, CONTEXT = 96, 300
SHAPE = {
    "hidden_size": WIDTH,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
}
SPECIALS = {
    "bert": {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]"},
    "xlm-roberta": {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>"},
}


def train_tokenizer(family):
    options = {
        "vocab_size": 600,
        "special_tokens": list(SPECIALS[family].values()),
        "show_progress": False,
    }
    if family == "bert":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        trainer = trainers.WordPieceTrainer(**options)
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        trainer = trainers.UnigramTrainer(**options, unk_token="<unk>")
    tokenizer.train_from_iterator(varied_texts(2, 12), trainer)
    return tokenizer


def add_modules(folder, mode, *more_modules):
    """Makes a folder one of sentence-transformers, in the layout of its most used models."""
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    pooling = {
        "word_embedding_dimension": WIDTH,
        "pooling_mode_mean_tokens": False,
        f"pooling_mode_{mode}": True,
    }
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def write_encoder(folder, family, label_count=0):
    """With labels it is a cross-encoder."""
    tokenizer = train_tokenizer(family)
    own = {"max_position_embeddings": CONTEXT}
    if family != "bert":
        own = {"max_position_embeddings": CONTEXT + 2, "type_vocab_size": 1}
    config = transformers.AutoConfig.for_model(
        family, **SHAPE, **own, vocab_size=601, num_labels=label_count or 2
    )
    kind = (
        transformers.AutoModelForSequenceClassification if label_count else transformers.AutoModel
    )
    torch.manual_seed(0)
    redraw(kind.from_config(config)).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class EncoderOracle:
    """A folder as `tokenizers` and `transformers` run it, one text at a time."""

    def __init__(self, folder, kind=transformers.AutoModel, encode=None):
        self.tokenizer = None if encode else Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.encode = encode or (lambda *texts: self.tokenizer.encode(*texts).ids)
        self.model = kind.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def run(self, *texts):
        parts = {}
        if self.model.config.model_type == "bert":
            parts["token_type_ids"] = torch.tensor([self.tokenizer.encode(*texts).type_ids])
        return self.model(torch.tensor([self.encode(*texts)]), **parts)[0][0].numpy()


def write_encoder_gguf(path, folder, pooling=None):
    """With the keys, names and spellings of llama.cpp's converter. Matrices stay floats."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    is_bert, first_position = config.model_type == "bert", 0 if config.model_type == "bert" else 2
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings - first_position)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    writer.add_token_type_count(config.type_vocab_size)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    add_vocabulary(writer, model, is_bert)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for name, values in load_file(folder / "model.safetensors").items():
        if not name.startswith("pooler"):
            values = values[first_position:] if "position_embeddings" in name else values
            writer.add_tensor(
                names.get_name(name.removeprefix("roberta."), (".weight", ".bias")),
                np.ascontiguousarray(values),
            )
    finish(writer)
    return path


def add_vocabulary(writer, model, is_bert):
    specials = SPECIALS["bert" if is_bert else "xlm-roberta"]
    tokens = (
        sorted(model["vocab"], key=model["vocab"].get)
        if is_bert
        else [token for token, _ in model["vocab"]]
    )
    for role, add in {
        "unk": writer.add_unk_token_id,
        "cls": writer.add_bos_token_id,
        "sep": writer.add_sep_token_id,
    }.items():
        add(tokens.index(specials[role]))
    count = len(specials)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * count + [gguf.TokenType.NORMAL] * (len(tokens) - count)
    )
    writer.add_tokenizer_model("bert" if is_bert else "t5")
    if is_bert:
        tokens[count:] = [t[2:] if t.startswith("##") else "▁" + t for t in tokens[count:]]
    else:
        writer.add_token_scores([score for _, score in model["vocab"]])
        writer.add_remove_extra_whitespaces(True)
    writer.add_token_list(tokens)


def vectors_of(server, given, **fields):
    data = server.json("/v1/embeddings", {"input": given} | fields)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return np.array([item["embedding"] for item in data], np.float32)


def scores_of(server, query, documents, **fields):
    """In the order of the documents."""
    results = server.json("/v1/rerank", {"query": query, "documents": documents} | fields)[
        "results"
    ]
    return np.array(
        [item["relevance_score"] for item in sorted(results, key=lambda item: item["index"])]
    )


def least_cosine(first, second):
    first, second = (np.asarray(each, np.float64) for each in (first, second))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return ((first * second).sum(axis=1) / lengths).min()
