"""`decompose`: split hidden states, and a next-token logit, into focus, other tokens and bias."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.sentences import Sentence
from srl_interp.hooks.rules import RULES, project, unstack
from srl_interp.methods.proto_roles.passes import Health, join_stacks, load_for_rule, run_decomposition
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Rule, SpecialPart
from srl_interp.options.kinds import ModelSource, Phrase, Token
from srl_interp.results.decomposition import Decomposition
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import processing_warnings, versions
from srl_interp.support.errors import OptionError, caveats, check_choice
from srl_interp.support.spill import empty_array


def _focus_sets(sentence: Sentence, focus: Any) -> list[tuple[str, np.ndarray]]:
    if focus is None:
        return [(sentence.text[slice(*span)], sentence.positions([span])) for span in sentence.words()]
    if isinstance(focus, Mapping):
        if not focus:
            raise OptionError("focus is an empty mapping. Name at least one focus set.")
        return [(str(name), sentence.positions(sentence.locate(part, "focus"))) for name, part in focus.items()]
    spans = sentence.locate(focus, "focus")
    return [(" … ".join(sentence.text[slice(*span)] for span in spans), sentence.positions(spans))]


def _target_token(model: Model, target: str | int | None, final: Tensor) -> int:
    if target is None:
        return int(model.unembed(final).argmax())
    if isinstance(target, numbers.Integral) and 0 <= int(target) < len(model.tokenizer):
        return int(target)
    # A word follows a space, and punctuation does not.
    (ids,) = model.tokenizer.encode_ids([f" {target}" if str(target)[:1].isalnum() else str(target)])
    if len(ids) != 1 or not isinstance(target, str):
        raise OptionError(
            f"The target {target!r} is not one token of {model.name}. Choose a shorter word, or give an id."
        )
    return ids[0]


@plain_torch()
@torch.no_grad()
def decompose(
    model: ModelSource,
    sentence: str,
    *,
    focus: Phrase = None,
    rule: Rule = "anchored",
    special: SpecialPart | None = None,
    target: Token = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Decomposition:
    """Split every hidden state into β (from the focus), γ (from the other tokens) and δ (from the biases).

    This is Generalized Contextual Decomposition.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        sentence: The sentence.
        focus: A substring, a character span, or a list of them. For several focus sets that share one reference pass, a
            mapping from names to those, or None for each word in turn; `beta` and `gamma` then gain a first axis.
        rule: Ours, which has the position embeddings in δ (anchored) or with their words (stable); the published one,
            which can diverge (paper); or one that adds up over words (secant).
        special: The part that special tokens go to: an encoder's, and the BOS of a decoder that needs one. By default
            delta under anchored, and gamma under the other rules.
        target: For a decoder, the next token whose logit is split. By default, the likeliest.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        A `Decomposition`, with the parts of every state.

    Examples:
        >>> parts = si.decompose("pythia-70m", "The cook left", focus="cook")
        >>> bool(abs(parts.beta + parts.gamma + parts.delta - parts.hidden).max() < 0.05)
        True
    """
    check_choice("rule", rule, RULES)
    if special is None:
        special = "delta" if rule == "anchored" else "gamma"
    check_choice("special", special, ("gamma", "delta"))
    if rule == "anchored" and special == "gamma":
        raise OptionError("The rule anchored puts special tokens in δ. To have them in γ, pass rule='stable'.")
    loaded = load_for_rule(model, rule, device, dtype)
    predicts = loaded.causal and loaded.has_language_head
    if target is not None and not predicts:
        raise OptionError(f"{loaded.name} predicts no next token, so target= does not apply.")
    encoded = Sentence.encode(loaded, sentence).require_fit(loaded)
    names, masks = zip(*_focus_sets(encoded, focus), strict=True)
    tokens, inside, specials = (
        torch.from_numpy(a).to(loaded.device) for a in (encoded.ids, np.stack(masks), encoded.special)
    )
    health, top = Health(rule), loaded.n_layers
    to_bias = specials[None] if special == "delta" else None
    groups = run_decomposition(
        loaded, tokens[None], torch.ones_like(specials)[None], inside[:, None], health, top, to_bias
    )
    arrays, finals, done = list[np.ndarray](), [], 0
    for store in groups:
        rows = torch.stack([store.pop(layer)[:, 0] for layer in range(top + 1)], 1)
        finals.append(rows[:, -1, -1].clone())
        hidden, delta, *parts = unstack(rows.cpu())
        arrays = arrays or [empty_array((len(names), *part.shape[1:]), part.numpy().dtype) for part in parts]
        for array, part in zip(arrays, parts, strict=True):
            array[done : done + len(part)] = part.numpy()
        done += len(parts[0])
    final, (beta, gamma) = join_stacks(finals), arrays
    table: dict[str, Any] = {"focus": names, "tokens": inside.sum(1).tolist()}
    logit = token = None
    if predicts:
        token = _target_token(loaded, target, final[0])
        parts = list(unstack(project(final, *loaded.unembedding(token))[:, 0]))
        logit = float(parts[0])
        table |= {"beta": parts[2].tolist(), "gamma": parts[3].tolist(), "delta": [float(parts[1])] * len(names)}
    warnings = [*health.warnings(), *processing_warnings(loaded)]
    if predicts and loaded.backend.logit_cap:
        warnings.append("The logit is split before the model's soft cap, which is not linear.")
    single = focus is not None and not isinstance(focus, Mapping)
    options = {"sentence": sentence, "focus": focus, "rule": rule, "special": special, "target": target}
    return Decomposition(
        tokens=tuple(loaded.tokenizer.decode(token) for token in encoded.ids.tolist()),
        token_ids=tuple(encoded.ids.tolist()),
        beta=beta[0] if single else beta,
        gamma=gamma[0] if single else gamma,
        delta=delta.numpy().copy(),
        hidden=hidden.numpy().copy(),
        completeness_error=health.error,
        growth=health.growth,
        target=None if token is None else loaded.tokenizer.decode(token),
        logit=logit,
        settings={"model": loaded.describe(), **options, "versions": versions()},
        warnings=caveats(warnings),
        tables={"main": tabulate(dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))},
    )
