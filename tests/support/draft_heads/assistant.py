"""Gemma 4 and its assistant."""

from typing import NamedTuple

import torch
import transformers
from support.draft_heads import common
from support.families import FAMILIES
from support.families.usual import gemma4
from support.gguf_forms import folder_tensors, write_tensors
from support.random_models import redraw
from support.tiny_models import VOCABULARY_SIZE, add_byte_tokenizer

WIDTH = 96
CENTROID_COUNT = 37  # it divides the vocabulary


class Reference(common.Reference):
    def __init__(self, model, drafter):
        super().__init__(model)
        self.head = transformers.Gemma4AssistantForCausalLM.from_pretrained(drafter)

    @torch.inference_mode()
    def draft(self, tokens, count, choose=lambda step, logits: int(logits.argmax())):
        """The window is that of a token at the last one's position, as in llama.cpp."""
        output = self.run_model(tokens[:-1], return_shared_kv_states=True)
        shared, hidden = dict(output.shared_kv_states), output.hidden_states[-1][:, -1:]
        seen_count = self.model.config.sliding_window - 1
        shared["sliding_attention"] = [x[:, :, -seen_count:] for x in shared["sliding_attention"]]
        token, position, rows = tokens[-1], torch.tensor([[len(tokens) - 1]]), []
        for step in range(count):
            embedded = self.model.get_input_embeddings()(torch.tensor([[token]]))
            both = torch.cat([embedded, hidden], -1)
            output = self.head(inputs_embeds=both, position_ids=position, shared_kv_states=shared)
            hidden, logits = output.last_hidden_state, output.logits[0, 0]
            if self.head.masked_embedding:  # which gives one number to all that it passes over
                logits[logits == logits.min()] = torch.nan
            rows.append(logits)
            token = choose(step, logits)
        return torch.stack(rows).numpy()


def make_agree(tensors, model_tensors, model_width):
    common.weaken_layers(tensors, True, 0.08)
    tensors["pre_projection.weight"] *= 0.25
    tensors["pre_projection.weight"][:model_width, :model_width] += torch.eye(model_width)
    tensors["model.norm.weight"][:model_width] = model_tensors["model.norm.weight"]
    tensors["model.embed_tokens.weight"][:, :model_width] = model_tensors["lm_head.weight"]


class Assistant(NamedTuple):
    config: transformers.PreTrainedConfig
    settings: dict  # of its layers
    has_centroids: bool = False
    kind = "assistant"
    reference = Reference

    def write(self, root, agrees):
        tensors = common.write_model(root / "model", self.config, agrees)
        agreeing = tensors if agrees else None
        return root / "model", self.write_head(root / "assistant", VOCABULARY_SIZE, agreeing)

    def write_head(self, drafter, token_count, model_tensors=None):
        """It agrees with the model whose tensors are given."""
        width = self.config.hidden_size
        layers = gemma4(
            hidden_size=WIDTH,
            vocab_size=token_count,
            vocab_size_per_layer_input=0,
            num_hidden_layers=3,
            num_kv_shared_layers=3,
            layer_types=["sliding_attention", "sliding_attention", "full_attention"],
            final_logit_softcapping=None,
            **self.settings,
        )
        config = transformers.Gemma4AssistantConfig(
            text_config=layers,
            backbone_hidden_size=width,
            use_ordered_embeddings=self.has_centroids,
            num_centroids=CENTROID_COUNT,
            centroid_intermediate_top_k=CENTROID_COUNT // 2,
        )
        head = transformers.Gemma4AssistantForCausalLM(config)
        head.config.hidden_size = WIDTH  # for `redraw`
        redraw(head)
        del head.config.hidden_size
        if self.has_centroids:
            head.masked_embedding.token_ordering.copy_(torch.randperm(VOCABULARY_SIZE))
        if model_tensors:
            make_agree(head.state_dict(), model_tensors, width)
        head.save_pretrained(drafter)
        return drafter

    def write_ggufs(self, model, drafter):
        config = transformers.AutoConfig.from_pretrained(drafter)
        tensors = {k: v for k, v in folder_tensors(drafter).items() if "masked_embedding" not in k}
        names = {f"{k}_projection.weight": f"nextn.{k}_projection.weight" for k in ("pre", "post")}

        def edit(writer):
            add_byte_tokenizer(writer)
            writer.add_embedding_length_out(config.backbone_hidden_size)
            writer.add_nextn_predict_layers(config.text_config.num_hidden_layers)
            common.rename_architecture(writer, "gemma4-assistant")

        path = drafter.with_name("mtp-assistant.gguf")
        write_tensors(path, config.text_config, tensors, edit, own_names=names)
        return common.write_model_gguf(model), path


# E2B's and E4B's have centroids, and half as many heads as their models.
HEADS = {
    "assistant": Assistant(
        FAMILIES["gemma4-moe"], {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    ),
    "assistant-small": Assistant(FAMILIES["gemma4"], {"num_attention_heads": 2}, True),
}
