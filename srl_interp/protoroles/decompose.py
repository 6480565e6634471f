"""Running a decomposition, and checking that it can be trusted.

`decompose`: split hidden states, and a next-token logit, into focus, other tokens and bias.
"""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.arguments import ModelSource, Phrase, Token
from srl_interp.engine.batching import token_budget
from srl_interp.engine.runner import checked
from srl_interp.errors import ModelError, OptionError, caveats, check_choice
from srl_interp.hooks.decomposition import (
    BOUNDED,
    RULES,
    Focus,
    apply_linearised,
    decompose_states,
    linearise,
    project,
    unstack,
)
from srl_interp.models.loading import choose_device, load_model
from srl_interp.models.model import Hook, Mask, Model, States, Tokens, is_wrapped, processing_warnings
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Rule, SpecialPart
from srl_interp.protoroles.head import Sentence
from srl_interp.protoroles.results import Decomposition
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.scoring.profiles import empty_array

DEFAULT_RULE: Rule = "anchored"
"""It ranks words best in every classifier in which the rules were compared."""
GROWTH_LIMIT = 10.0
ERROR_LIMIT = 1e-3
Stacks = Float[Tensor, "row batch position width"]


def load_for_rule(source: Any, rule: str, device: str | None = None, dtype: str | None = None) -> Model:
    """`paper` runs in float64, as its authors ran it, unless the model is already loaded or the device has none.

    No rule runs in half precision, in which the parts would not add up.
    """
    unloaded = not isinstance(source, Model) and not is_wrapped(source)
    if rule == "paper" and unloaded and choose_device(device).type != "mps":
        dtype = dtype or "float64"
    model = load_model(source, device=device, dtype=dtype)
    if model.dtype.itemsize < 4:
        model = load_model(model, dtype="float32")
    model.backend.wiring()
    return model


@dataclass
class Health:
    """For each input, the worst over the layers seen so far.

    An error is max |β + γ + δ − z| over max |z| in a layer, and a growth is ‖β‖ / ‖z‖. Unless `strict`, an input whose
    parts do not add up raises nothing: it is not `sound`, and the caller drops it.
    """

    rule: str
    strict: bool = True
    errors: Float[np.ndarray, " input"] = field(default_factory=lambda: np.zeros(1))
    growths: Float[np.ndarray, " input"] = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def gather(cls, parts: Sequence[tuple[list[int], "Health"]]) -> "Health":
        """One for all inputs, from each batch's row numbers and health."""
        errors, growths = np.empty((2, sum(len(rows) for rows, _ in parts)))
        for rows, part in parts:
            errors[rows], growths[rows] = part.errors, part.growths
        return cls(parts[0][1].rule, False, errors, growths)

    @property
    def sound(self) -> Bool[np.ndarray, " input"]:
        return self.errors <= ERROR_LIMIT

    @property
    def error(self) -> float:
        return float(self.errors[self.sound].max(initial=0))

    @property
    def growth(self) -> float:
        return float(self.growths[self.sound].max(initial=0))

    def observe(self, rows: Stacks, mask: Mask) -> None:
        def worst(values: Float[Tensor, "batch position"]) -> np.ndarray:
            return values.where(mask, 0).amax(1).cpu().double().numpy()

        (z, delta, beta, gamma), norms = unstack(rows), torch.linalg.vector_norm
        gaps = (beta + gamma + (delta - z)).abs().amax((0, 3))
        self.errors = np.maximum(self.errors, worst(gaps) / worst(z.abs().amax(-1)))
        self.growths = np.maximum(self.growths, worst(norms(beta, dim=-1).amax(0) / norms(z, dim=-1).clamp(min=1e-30)))
        if self.strict:
            self.require(self.sound.all())

    def require(self, enough: bool | np.bool) -> None:
        if not enough:
            raise ModelError(
                f"The parts do not add up: the completeness error is {self.errors.max():.1e}, with β up to "
                f"{self.growths.max():.3g} times the state. Use "
                + ("dtype='float64'." if self.rule in BOUNDED else "rule='anchored'.")
            )

    def warnings(self) -> list[str]:
        notes, growths = [], self.growths[self.sound]
        if count := int((growths > GROWTH_LIMIT).sum()):
            place = f"in {count} of {len(growths)} items (median growth {np.median(growths):.3g})"
            notes.append(
                f"The rule {self.rule!r} diverges {place if len(self.growths) > 1 else 'here'}: β grows to "
                f"{self.growth:.3g} times the state that it is part of, so contributions are large numbers that nearly "
                "cancel. Do not interpret them" + ("." if self.rule in BOUNDED else "; use rule='anchored'.")
            )
        if dropped := int((~self.sound).sum()):
            notes.append(f"Under the rule {self.rule!r}, {dropped} items were dropped: their parts do not add up.")
        return notes


@torch.no_grad()
def run_decomposition(
    model: Model, tokens: Tokens, mask: Mask, focus: Focus, health: Health, layer: int, to_bias: Mask | None = None
) -> Iterator[dict[int, Stacks]]:
    """The stacks of every layer up to `layer`, for as many focus sets at a time as the token budget allows."""
    for part in focus.split(max(4, 2 * token_budget(model.device) // tokens.numel())):
        store: dict[int, Tensor] = {}
        hooks = decompose_states(model, part, store, rule=health.rule, to_bias=to_bias, layer=layer)
        copies = 2 + 2 * len(part)
        model.run(tokens.repeat(copies, 1), mask.repeat(copies, 1), hooks=hooks, layer=layer)
        for index, rows in store.items():
            checked(model, rows[0], index)
            health.observe(rows, mask)
        yield store


def join_stacks(stacks: Sequence[Tensor]) -> Tensor:
    """The stacks of several groups of focus sets, as one."""
    parts = [unstack(rows) for rows in stacks]
    return (
        torch.cat([stacks[0][:2], *(part[2] for part in parts), *(part[3] for part in parts)])
        if stacks[1:]
        else stacks[0]
    )


def gradients_of(scores: Float[Tensor, "batch score"], leaf: Tensor) -> Float[Tensor, "score ..."]:
    """Each score's gradient, from the one forward pass that made them all."""
    return torch.stack([torch.autograd.grad(score, leaf, retain_graph=True)[0] for score in scores.sum(0)])


def gradient_times_input(
    model: Model, tokens: Tokens, mask: Mask, layer: int, score: Callable[[States], Tensor], *, secant: bool
) -> Float[Tensor, "score batch position"]:
    """Each token's embedding times the gradient of each score: the plain baseline, or with `secant` that rule's β.

    The rule's input includes the position's embedding. The baseline's does not: RoBERTa's first norm ignores the scale
    of the sum, which would make the product zero.
    """
    wiring, kept = model.backend.wiring(), []

    def track(value: Tensor, hook: Any) -> Tensor:
        kept.append(value.detach().requires_grad_())
        return kept[0]

    def keep(value: Tensor, hook: Any) -> None:
        kept.append(value)

    hooks: list[Hook] = [(wiring.embeddings, track), *(linearise(model, layer=layer) if secant else [])]
    norm = wiring.final_norm if secant and layer == model.n_layers else None
    hooks += [(model.backend.site_name("residual", layer - 1), keep)] if norm else []
    with torch.enable_grad():
        state = model.run(tokens, mask, hooks=hooks, layer=layer)
        state = apply_linearised(kept[1], norm) if norm else state
        gradient = gradients_of(score(checked(model, state, layer)), kept[0])
    return (gradient * (kept[0] if secant else wiring.embed(tokens)).detach()).sum(-1)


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
