"""Oracles for quantized and BF16 weights, whose products round their input."""

import torch
from support.accuracy import Distance, Oracle, WorstRoundingCache


class Int8Oracle(Oracle):
    """Its tolerance also moves each matrix's input, up or down, by the most that int8 could."""

    def __init__(self, folder, block_width):
        super().__init__(folder)
        self.block_width, self.generator = block_width, torch.Generator().manual_seed(0)

    def disturb(self, _, inputs):
        blocks = inputs[0].reshape(-1, self.block_width)
        signs = 2 * torch.randint(2, blocks.shape, generator=self.generator) - 1
        return (blocks + signs * blocks.abs().amax(1, keepdim=True) / 254).view_as(inputs[0])

    def expect(self, tokens):
        exact = self.logits(tokens)
        matrices = [m for m in self.model.modules() if isinstance(m, torch.nn.Linear)]
        hooks = [matrix.register_forward_pre_hook(self.disturb) for matrix in matrices]
        worst = self.logits(tokens, WorstRoundingCache(self.model.config))
        for hook in hooks:
            hook.remove()
        return exact, Distance.between(exact, worst)


class FloatOracle(Int8Oracle):
    """Its tolerance moves each matrix's input by the most that rounding to a float could."""

    def __init__(self, folder, roundoff):
        super().__init__(folder, None)
        self.roundoff = roundoff

    def disturb(self, _, inputs):
        signs = 2 * torch.randint(2, inputs[0].shape, generator=self.generator) - 1
        return inputs[0] * (1 + self.roundoff * signs)


class BfloatOracle(Oracle):
    """Its tolerance is what transformers itself loses when it runs in bfloat16."""

    def __init__(self, folder):
        super().__init__(folder)
        self.halved = type(self.model).from_pretrained(folder, dtype=torch.bfloat16)

    @torch.inference_mode()
    def expect(self, tokens):
        exact, halved = self.logits(tokens), self.halved(torch.tensor([tokens[:-1]])).logits[0]
        return exact, Distance.between(exact, halved.float().numpy())
