"""What a user would write instead. Each contender gives the same thing: every question's gold log-probability."""

import torch
import transformers
from transformer_lens.model_bridge import TransformerBridge

from srl_interp.engine.batching import Batch
from srl_interp.readouts.spans import gold_log_prob

BATCH = 32


def batches(items, padding, device, sort):
    """Few questions go into smaller sorted batches, or sorting would save less padding than on a whole corpus."""
    order = sorted(range(len(items)), key=lambda row: len(items[row])) if sort else list(range(len(items)))
    size = min(BATCH, max(8, len(items) // 6)) if sort else BATCH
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
    """TransformerLens as it loads by name. An edit is (hook name, coordinates to zero)."""

    def __init__(self, model):
        self.model, self.bridge = model, TransformerBridge.boot_transformers(model.name, device=model.device)

    def hooks(self, edits):
        def zero(value, hook, indices):
            value[..., indices] = 0
            return value

        return [(name, lambda value, hook, indices=indices: zero(value, hook, indices)) for name, indices in edits]

    def plain_state(self, batch, edits=()):
        kept = []
        hooks = [*self.hooks(edits), ("unembed.hook_in", lambda value, hook: kept.append(value))]
        self.bridge.run_with_hooks(batch.tokens, attention_mask=batch.mask.long(), fwd_hooks=hooks)
        return kept[0]

    def expert_state(self, batch, edits=()):
        with self.bridge.hooks(fwd_hooks=self.hooks(edits)):
            residual = self.bridge(batch.tokens, attention_mask=batch.mask.long(), stop_at_layer=self.model.n_layers)
        return self.bridge.ln_final(residual)

    def plain(self, items, readout, edits):
        return collect(items, self.model, readout, lambda batch: self.plain_state(batch, edits), sort=False)

    def expert(self, items, readout, edits):
        return collect(items, self.model, readout, lambda batch: self.expert_state(batch, edits), sort=True)


class Traced:
    """nnsight on the bare backbone, so with no unembedding, and with fused attention and sorted batches."""

    def __init__(self, model):
        import nnsight

        backbone = transformers.AutoModel.from_pretrained(model.name, dtype=torch.float32).to(model.device).eval()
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
    width, neurons, device, rows = model.d_model, model.d_mlp, model.device, min(tokens, 1024)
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

    return {f"matrix products, {name}": lambda way=way: timed(*way) for name, way in ways.items()}
