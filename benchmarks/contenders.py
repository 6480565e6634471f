"""What a user would write instead. Each contender gives the same thing: every question's gold log-probability."""

from functools import partial

import numpy as np
import torch
from transformer_lens.model_bridge.sources import build_bridge_from_module

from srl_interp.engine.batching import Batch
from srl_interp.probes.spans import gold_log_prob

BATCH = 32


def batches(items, padding, device, sort):
    """Few questions go into smaller sorted batches, or sorting would save less padding than on a whole corpus."""
    order = sorted(range(len(items)), key=lambda row: len(items[row])) if sort else list(range(len(items)))
    size = min(BATCH if device.type == "cpu" else 256, max(8, len(items) // 6)) if sort else BATCH
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        yield rows, Batch.of([items[row] for row in rows], padding, device)


@torch.no_grad()
def collect(items, model, readout, final_state, sort):
    scores = torch.empty(len(items))
    for rows, batch in batches(items, model.tokenizer.padding, model.device, sort):
        scores[rows] = gold_log_prob(readout.log_probs(final_state(batch), batch), batch).mean(0).cpu()
    return scores.numpy()


class Lens:
    """TransformerLens on its own copy of the model. An edit is a list of (hook name, index of what is zeroed)."""

    def __init__(self, model, module):
        self.model = model
        self.bridge = build_bridge_from_module(
            module, type(module).__name__, hf_config=module.config, device=model.device
        ).eval()

    def hooks(self, edit):
        def zero(value, hook, index):
            value[:, :, index] = 0
            return value

        return [(name, lambda value, hook, index=index: zero(value, hook, index)) for name, index in edit]

    def plain_state(self, batch, layer, edit):
        kept, final = [], layer == self.model.n_layers
        site = "unembed.hook_in" if final else f"blocks.{layer}.hook_resid_pre"
        hooks = [*self.hooks(edit), (site, lambda value, hook: kept.append(value))]
        self.bridge.run_with_hooks(batch.tokens, attention_mask=batch.mask.long(), fwd_hooks=hooks)
        return kept[0]

    def expert_state(self, batch, layer, edit):
        with self.bridge.hooks(fwd_hooks=self.hooks(edit)):
            residual = self.bridge(batch.tokens, attention_mask=batch.mask.long(), stop_at_layer=layer)
        return self.bridge.ln_final(residual) if layer == self.model.n_layers else residual

    def run(self, way, items, readout, layer, edits):
        state = self.plain_state if way == "plain" else self.expert_state
        return np.stack(
            [
                collect(items, self.model, readout, partial(state, layer=layer, edit=edit), way != "plain")
                for edit in edits
            ]
        )


class Traced:
    """nnsight on the bare backbone, so with no unembedding, and with fused attention and sorted batches."""

    def __init__(self, model, backbone):
        import nnsight

        self.model, self.traced = model, nnsight.NNsight(backbone)
        blocks = self.traced.h if model.family.name == "gpt2" else self.traced.layers
        self.activations = [block.mlp.act for block in blocks]

    def state(self, batch, neurons):
        with self.traced.trace(input_ids=batch.tokens, attention_mask=batch.mask.long(), use_cache=False):
            for block, indices in neurons.items():
                self.activations[block].output[..., list(indices)] = 0
            state = self.traced.output.last_hidden_state.save()
        return state

    def run(self, items, readout, neurons):
        return collect(items, self.model, readout, lambda batch: self.state(batch, neurons), sort=True)


def matrix_products(model, tokens):
    """For each back end, a function that does only the blocks' matrix products for so many tokens."""
    device = model.device
    width, neurons, rows = (
        model.d_model,
        model.d_mlp,
        min(tokens, 1024 if device.type == "cpu" else 16384),
    )
    shapes = [(width, 3 * width), (width, width), (width, neurons), (neurons, width)]
    pairs = [(torch.randn(rows, a, device=device), torch.randn(b, a, device=device)) for a, b in shapes]
    repeats = round(tokens / rows * model.n_layers)
    ways = {"default": (torch.nn.functional.linear, pairs)}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        packed = [(x, torch.ops.mkldnn._reorder_linear_weight(weight, rows)) for x, weight in pairs]
        ways["oneDNN"] = (lambda x, weight: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""), packed)

    def timed(product, operands):
        for _ in range(repeats):
            for x, weight in operands:
                product(x, weight)
        x.sum().item()  # wait for the device

    return {f"matrix products, {name}": lambda way=way: timed(*way) for name, way in ways.items()}
