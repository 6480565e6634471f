"""`decompose`: split hidden states, and a next token's logit, into the parts of the focus, other tokens and biases.

A state z is β + γ + δ. The rules that carry those parts through a model are in `hooks/decomposition.py`. This file runs
them, for the other proto-role verbs too, and checks that the parts can be trusted.
"""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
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
from srl_interp.protoroles.head import Positions, Sentence
from srl_interp.protoroles.results import Decomposition
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.scoring.profiles import empty_array

DEFAULT_RULE: Rule = "anchored"
"""It ranks words best in every classifier in which the rules were compared."""
ERROR_LIMIT = 1e-3
GROWTH_LIMIT = 10.0

Stacks = Float[Tensor, "row batch position width"]
"""The rows are z, δ, each focus set's β and each focus set's γ."""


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
    predicts_tokens = loaded.causal and loaded.has_language_head
    if target is not None and not predicts_tokens:
        raise OptionError(f"{loaded.name} predicts no next token, so target= does not apply. Leave it out.")
    encoded = Sentence.encode(loaded, sentence)
    encoded.require_fit(loaded)
    focus_sets = _focus_sets(encoded, focus)

    health = Health(rule)
    masks = np.stack([mask for _, mask in focus_sets])
    states = _decompose_sentence(loaded, encoded, masks, health, special_in_delta=special == "delta")
    rows: list[dict[str, Any]] = [{"focus": name, "tokens": int(mask.sum())} for name, mask in focus_sets]
    warnings = [*health.warnings(), *processing_warnings(loaded)]

    token = None
    logit = None
    if predicts_tokens:
        token = _target_token(loaded, target, final_state=states.final[0])
        whole, delta, betas, gammas = unstack(project(states.final, *loaded.unembedding(token))[:, 0])
        logit = float(whole)
        for row, beta, gamma in zip(rows, betas.tolist(), gammas.tolist(), strict=True):
            row.update(beta=beta, gamma=gamma, delta=float(delta))
        if loaded.backend.logit_cap:
            warnings.append("The logit is split before the model's soft cap, which is not linear.")

    has_focus_axis = focus is None or isinstance(focus, Mapping)
    return Decomposition(
        tokens=tuple(loaded.tokenizer.decode(token_id) for token_id in encoded.ids.tolist()),
        token_ids=tuple(encoded.ids.tolist()),
        beta=states.beta if has_focus_axis else states.beta[0],
        gamma=states.gamma if has_focus_axis else states.gamma[0],
        delta=states.delta,
        hidden=states.hidden,
        completeness_error=health.error,
        growth=health.growth,
        target=None if token is None else loaded.tokenizer.decode(token),
        logit=logit,
        settings={
            "model": loaded.describe(),
            "sentence": sentence,
            "focus": focus,
            "rule": rule,
            "special": special,
            "target": target,
            "versions": versions(),
        },
        warnings=caveats(warnings),
        tables={"main": tabulate(rows)},
    )


def _focus_sets(sentence: Sentence, focus: Any) -> list[tuple[str, Positions]]:
    """Each focus set's name and tokens."""
    if focus is None:
        return [(sentence.text_of(span), sentence.positions([span])) for span in sentence.words()]
    if isinstance(focus, Mapping):
        if not focus:
            raise OptionError("focus is an empty mapping. Name at least one focus set.")
        return [(str(name), sentence.positions(sentence.locate(part, "focus"))) for name, part in focus.items()]
    spans = sentence.locate(focus, "focus")
    return [(" … ".join(sentence.text_of(span) for span in spans), sentence.positions(spans))]


class _SentenceStates(NamedTuple):
    """The parts of a sentence's states. `final` is the stack of the last layer's last position."""

    hidden: Float[np.ndarray, "layer position width"]
    delta: Float[np.ndarray, "layer position width"]
    beta: Float[np.ndarray, "focus layer position width"]
    gamma: Float[np.ndarray, "focus layer position width"]
    final: Float[Tensor, "row width"]


def _decompose_sentence(
    model: Model,
    sentence: Sentence,
    masks: Bool[np.ndarray, "focus position"],
    health: "Health",
    *,
    special_in_delta: bool,
) -> _SentenceStates:
    tokens = torch.from_numpy(sentence.ids).to(model.device)[None]
    focus = torch.from_numpy(masks).to(model.device)[:, None]
    special = torch.from_numpy(sentence.special).to(model.device)[None]
    to_bias = special if special_in_delta else None

    # A long sentence's β and γ may not fit in memory, so each group of focus sets is written out as it comes.
    done = 0
    finals = []
    for by_layer in run_decomposition(model, tokens, torch.ones_like(special), focus, health, model.n_layers, to_bias):
        rows = torch.stack([by_layer.pop(layer)[:, 0] for layer in range(model.n_layers + 1)], 1)
        finals.append(rows[:, -1, -1].clone())
        hidden, delta, beta, gamma = (part.numpy() for part in unstack(rows.cpu()))
        if done == 0:
            betas = empty_array((len(masks), *hidden.shape), hidden.dtype)
            gammas = empty_array((len(masks), *hidden.shape), hidden.dtype)
        betas[done : done + len(beta)] = beta
        gammas[done : done + len(gamma)] = gamma
        done += len(beta)
    return _SentenceStates(hidden.copy(), delta.copy(), betas, gammas, join_stacks(finals))


def _target_token(model: Model, target: str | int | None, final_state: Float[Tensor, " width"]) -> int:
    if target is None:
        return int(model.unembed(final_state).argmax())
    if not isinstance(target, str):
        if isinstance(target, numbers.Integral) and 0 <= int(target) < len(model.tokenizer):
            return int(target)
        raise OptionError(
            f"The target {target!r} is not a token's id in {model.name}. "
            f"Give a word, or an id from 0 to {len(model.tokenizer) - 1}."
        )

    # A word follows a space, and punctuation does not.
    text = f" {target}" if target[:1].isalnum() else target
    (ids,) = model.tokenizer.encode_ids([text])
    if len(ids) != 1:
        raise OptionError(
            f"The target {target!r} is not one token of {model.name}. Choose a shorter word, or give an id."
        )
    return ids[0]


# What the other proto-role verbs use too


def load_for_rule(source: Any, rule: str, device: str | None = None, dtype: str | None = None) -> Model:
    """Load a model in the precision that a rule needs.

    `paper` runs in float64, as its authors ran it, unless the model is already loaded or the device has none.
    No rule runs in half precision, in which the parts would not add up.
    """
    is_loaded = isinstance(source, Model) or is_wrapped(source)
    if rule == "paper" and dtype is None and not is_loaded and choose_device(device).type != "mps":
        dtype = "float64"
    model = load_model(source, device=device, dtype=dtype)
    if model.dtype.itemsize < 4:
        model = load_model(model, dtype="float32")
    model.backend.wiring()  # This refuses a family that cannot be decomposed, before any work is done.
    return model


@dataclass
class Health:
    """Whether each input's parts can be trusted, by the worst of the layers seen so far.

    Attributes:
        strict: Raise as soon as an input's parts do not add up. Otherwise it is not `sound`, and the caller drops it.
        errors: The completeness error: max |β + γ + δ − z| over max |z| in a layer.
        growths: ‖β‖ / ‖z‖.
    """

    rule: str
    strict: bool = True
    errors: Float[np.ndarray, " input"] = field(default_factory=lambda: np.zeros(1))
    growths: Float[np.ndarray, " input"] = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def gather(cls, rule: str, batches: Sequence[tuple[list[int], "Health"]]) -> "Health":
        """One for all inputs, from each batch's row numbers and health."""
        count = sum(len(rows) for rows, _ in batches)
        errors = np.empty(count)
        growths = np.empty(count)
        for rows, health in batches:
            errors[rows] = health.errors
            growths[rows] = health.growths
        return cls(rule, strict=False, errors=errors, growths=growths)

    @property
    def sound(self) -> Bool[np.ndarray, " input"]:
        """The inputs whose parts add up."""
        return self.errors <= ERROR_LIMIT

    @property
    def error(self) -> float:
        """The largest error of a sound input."""
        return float(self.errors[self.sound].max(initial=0))

    @property
    def growth(self) -> float:
        """The largest growth of a sound input."""
        return float(self.growths[self.sound].max(initial=0))

    def observe(self, rows: Stacks, mask: Mask) -> None:
        """Take one more layer into account."""

        def worst(values: Float[Tensor, "batch position"]) -> Float[np.ndarray, " batch"]:
            return values.where(mask, 0).amax(1).cpu().double().numpy()

        z, delta, beta, gamma = unstack(rows)
        gaps = (beta + gamma + (delta - z)).abs().amax((0, 3))
        self.errors = np.maximum(self.errors, worst(gaps) / worst(z.abs().amax(-1)))

        beta_norms = torch.linalg.vector_norm(beta, dim=-1).amax(0)
        state_norms = torch.linalg.vector_norm(z, dim=-1).clamp(min=1e-30)
        self.growths = np.maximum(self.growths, worst(beta_norms / state_norms))

        if self.strict and not self.sound.all():
            raise self.failure()

    def failure(self) -> ModelError:
        """The error for parts that do not add up."""
        cure = "dtype='float64'" if self.rule in BOUNDED else "rule='anchored'"
        return ModelError(
            f"The parts do not add up: the completeness error is {self.errors.max():.1e}, with β up to "
            f"{self.growths.max():.3g} times the state. Use {cure}."
        )

    def warnings(self) -> list[str]:
        warnings = []
        growths = self.growths[self.sound]
        diverging = int((growths > GROWTH_LIMIT).sum())
        if diverging:
            place = "here"
            if len(self.growths) > 1:
                place = f"in {diverging} of {len(growths)} items (median growth {np.median(growths):.3g})"
            cure = "" if self.rule in BOUNDED else "; use rule='anchored'"
            warnings.append(
                f"The rule {self.rule!r} diverges {place}: β grows to {self.growth:.3g} times the state that it is "
                f"part of, so contributions are large numbers that nearly cancel. Do not interpret them{cure}."
            )

        dropped = int((~self.sound).sum())
        if dropped:
            warnings.append(f"Under the rule {self.rule!r}, {dropped} items were dropped: their parts do not add up.")
        return warnings


@torch.no_grad()
def run_decomposition(
    model: Model, tokens: Tokens, mask: Mask, focus: Focus, health: Health, layer: int, to_bias: Mask | None = None
) -> Iterator[dict[int, Stacks]]:
    """The stacks of every layer up to `layer`, for as many focus sets at a time as the token budget allows.

    The rule is that of `health`, which observes each layer. The tokens in `to_bias` go to δ.
    """
    sets_at_a_time = max(4, 2 * token_budget(model.device) // tokens.numel())
    for group in focus.split(sets_at_a_time):
        by_layer: dict[int, Tensor] = {}
        hooks = decompose_states(model, group, by_layer, rule=health.rule, to_bias=to_bias, layer=layer)
        copies = 2 + 2 * len(group)  # one for each row of a stack
        model.run(tokens.repeat(copies, 1), mask.repeat(copies, 1), hooks=hooks, layer=layer)
        for index, rows in by_layer.items():
            checked(model, rows[0], index)
            health.observe(rows, mask)
        yield by_layer


def join_stacks(stacks: Sequence[Tensor]) -> Tensor:
    """The stacks of several groups of focus sets, as one. They all have the same z and δ."""
    if len(stacks) == 1:
        return stacks[0]
    _, _, betas, gammas = zip(*map(unstack, stacks), strict=True)
    return torch.cat([stacks[0][:2], *betas, *gammas])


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
    wiring = model.backend.wiring()
    kept: dict[str, Tensor] = {}

    def track_embeddings(value: Tensor, hook: Any) -> Tensor:
        kept["embeddings"] = value.detach().requires_grad_()
        return kept["embeddings"]

    def keep_residual(value: Tensor, hook: Any) -> None:
        kept["residual"] = value

    hooks: list[Hook] = [(wiring.embeddings, track_embeddings)]
    if secant:
        hooks += linearise(model, layer=layer)
    # `linearise` covers the blocks. The norm after the last one is linearised here, from the state that enters it.
    final_norm = wiring.final_norm if secant and layer == model.n_layers else None
    if final_norm:
        hooks.append((model.backend.site_name("residual", layer - 1), keep_residual))

    with torch.enable_grad():
        states = model.run(tokens, mask, hooks=hooks, layer=layer)
        if final_norm:
            states = apply_linearised(kept["residual"], final_norm)
        gradients = gradients_of(score(checked(model, states, layer)), kept["embeddings"])

    inputs = kept["embeddings"] if secant else wiring.embed(tokens)
    return (gradients * inputs.detach()).sum(-1)


def rank_agreement(first: np.ndarray, second: np.ndarray) -> float | None:
    """Spearman's ρ, or None if there are under three values or either side is constant."""
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return None
    return float(scipy.stats.spearmanr(first, second).statistic)
