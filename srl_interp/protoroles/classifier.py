"""A proto-role head on its model, and the ways of asking which words its logits come from.

A `Classifier` decomposes its logits, takes their gradients, and runs with words zeroed. For Shapley values it runs with
words replaced: a missing stretch gets as many tokens of the same kind from another sentence, or an encoder's mask
token. So positions, spans and markers stay where they are, and the model sees no input of a sort that is new to it.
"""

import json
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from srl_interp.data.corpus import Span
from srl_interp.data.loading import load_data
from srl_interp.engine.batching import map_rows, pad
from srl_interp.engine.inputs import Reader
from srl_interp.engine.runner import checked
from srl_interp.errors import DataError, ModelError
from srl_interp.hooks.decomposition import unstack
from srl_interp.models.loading import check_batch, load_model
from srl_interp.models.model import Mask, Model, Tokens
from srl_interp.models.names import is_short_name
from srl_interp.models.weights import tensor_path
from srl_interp.protoroles.decompose import (
    DEFAULT_RULE,
    Health,
    gradient_times_input,
    gradients_of,
    join_stacks,
    load_for_rule,
    run_decomposition,
)
from srl_interp.protoroles.head import (
    KIND,
    HeadInput,
    Logits,
    PropertyHead,
    Sentence,
    WordMasks,
    collate,
    contrast,
    pad_positions,
    pool,
)
from srl_interp.protoroles.ratings import Item, Ratings, is_animate, other_arguments
from srl_interp.results.base import Result, load_result
from srl_interp.support.files import is_finished
from srl_interp.support.values import digest

BUNDLED = Path(__file__).parent / "bundled"

Masks = Bool[np.ndarray, "part position"]
"""The tokens of each of several parts of a sentence."""


class LogitParts(NamedTuple):
    """A decomposition of the logits. `shares` is ‖β‖ / ‖z‖ of what the head pools, at each layer up to its own."""

    logits: Float[np.ndarray, "item property class"]
    delta: Float[np.ndarray, "item property class"]
    beta: Float[np.ndarray, "focus item property class"]
    gamma: Float[np.ndarray, "focus item property class"]
    shares: Float[np.ndarray, "focus layer item"]


class WordScores(NamedTuple):
    """Each word's β in the properties that were asked for, with z and δ of all the logits."""

    beta: Float[np.ndarray, "chosen word"]
    logits: Float[np.ndarray, "property class"]
    delta: Float[np.ndarray, "property class"]


@dataclass(frozen=True)
class Classifier:
    """A model with a head that was trained on it. `name` is the head's path, or "bundled" and its model's name."""

    model: Model
    readout: PropertyHead
    name: str

    @classmethod
    def open(
        cls, source: Any, head: Any, rule: str | None, device: str | None = None, dtype: str | None = None
    ) -> "Classifier":
        """`source` is a run of `train_proto_roles`, or a model with `head` such a run, or one with a bundled head."""
        own_head = None if is_short_name(source) else _find_head_file(source)
        head_file = own_head
        if head is not None:
            head_file = _find_head_file(head)
            if head_file is None:
                raise ModelError(
                    f"{head!s:.80} holds no proto-role head. Pass the folder that train_proto_roles wrote."
                )

        if own_head and not (own_head.parent / "config.json").exists():  # A frozen run holds only its head.
            source = PropertyHead.load(own_head).backbone["source"]
            if source is None:
                raise ModelError("This head was trained on a model in memory. Pass that model, and this run as head=.")
        if rule == "shapley":
            model = load_model(source, device=device, dtype=dtype)
        else:
            model = load_for_rule(source, rule or DEFAULT_RULE, device, dtype)

        if head_file is None:
            readout, name = _find_bundled_head(model)
        else:
            readout = PropertyHead.load(head_file)
            name = str(head_file)
            if not _was_trained_on(readout, model, saved_together=head_file == own_head):
                raise ModelError(
                    f"The head {head_file} was trained on another model than {model.name}. Pass its own backbone."
                )
        return cls(model, readout.to(model.device, torch.promote_types(model.dtype, torch.float32)), name)

    @property
    def is_bundled(self) -> bool:
        return self.name.startswith("bundled ")

    @cached_property
    def training(self) -> Result | None:
        """The result of the run that trained the head, if it is still in that run's folder."""
        if self.is_bundled:
            return None
        for folder in Path(self.name).parents[:2]:
            if is_finished(folder):
                return load_result(folder)
        return None

    @property
    def saw_passives(self) -> bool:
        """Whether its training items included generated passives, as they do by default. V1 has none."""
        if self.training is None:
            return True
        data = self.training.settings["data"]
        return bool(data.get("passives", True)) and data.get("name") != "spr1"

    def reliability(self, property_name: str, voice: str) -> dict[str, Any] | None:
        """How the classifier did on its test items of this voice, for this property, if that is on record."""
        if self.is_bundled:
            by_model = json.loads((BUNDLED / "reliability.json").read_text("utf-8"))
            rows = by_model[self.name.removeprefix("bundled ")]
        elif self.training is not None:
            rows = self.training.to_frame("properties").to_dict("records")
        else:
            return None

        for row in rows:
            if row["set"] == voice and row["property"] == property_name:
                return {key: row[key] for key in ("set", "n", "accuracy", "majority", "kappa")}
        return None

    def describe(self) -> dict[str, Any]:
        weights = [value.float().cpu().numpy() for value in self.readout.state_dict().values()]
        return {
            "model": self.model.describe(),
            "head": {"name": self.name, "fingerprint": digest(*weights)[:16], "layer": self.readout.layer},
        }

    @torch.no_grad()
    def logits(self, inputs: Sequence[HeadInput]) -> Float[np.ndarray, "item property class"]:
        """The logits from an ordinary pass."""
        features = pooled_features(self.model, inputs, self.readout.layer)
        return _as_array(self.readout(features.to(self.readout.out.weight)))

    @torch.no_grad()
    def without_words(self, encoded: HeadInput, words: WordMasks) -> Logits:
        """The logits with each word's token embeddings zeroed in turn. Positions, spans and markers stay."""

        def run_without(rows: list[int]) -> Logits:
            removed = torch.from_numpy(words[rows]).to(self.model.device)[..., None]

            def zero(value: Tensor, hook: Any) -> Tensor:
                return value - value * removed.to(value.dtype)

            return self._run_copies(encoded, len(rows), zero).cpu()

        batches = map_rows([encoded] * len(words), run_without, self.model.device, "Removing words")
        return torch.cat([logits for _, logits in batches])

    @torch.no_grad()
    def decompose(self, inputs: Sequence[HeadInput], focus: Sequence[Masks], health: Health) -> LogitParts:
        """Split the logits by the rule of `health`. Each input has its own focus sets, and all have as many."""
        tokens, mask, pooling = self._collate(inputs)
        length = tokens.shape[1]
        focus_sets = torch.from_numpy(np.stack([pad_positions(masks, length) for masks in focus], 1)).to(mask.device)
        to_bias = None
        if health.rule == "anchored":
            special = np.stack([pad_positions(one.sentence.special, length) for one in inputs])
            to_bias = torch.from_numpy(special).to(mask.device)

        top = self.readout.layer
        dtype = self.readout.out.weight.dtype
        groups = [
            torch.stack([pool(by_layer[layer].to(dtype), pooling) for layer in range(top + 1)], 1)
            for by_layer in run_decomposition(self.model, tokens, mask, focus_sets, health, top, to_bias)
        ]
        pooled = join_stacks(groups)

        state_norms, _, beta_norms, _ = unstack(torch.linalg.vector_norm(pooled, dim=-1))
        logits, delta, beta, gamma = unstack(self.readout.decompose(pooled[:, -1].contiguous(), health.rule))
        return LogitParts(
            logits=_as_array(logits),
            delta=_as_array(delta),
            beta=_as_array(beta),
            gamma=_as_array(gamma),
            shares=_as_array(beta_norms / state_norms),
        )

    def word_scores(
        self, encoded: HeadInput, words: WordMasks, properties: Sequence[int], health: Health
    ) -> WordScores:
        """Each word's β in some properties' logits, by the rule of `health`."""
        if health.rule == "secant":
            # This rule adds up over words. So one backward pass gives every word's β, and one decomposition with all
            # the words in focus gives δ and the checks.
            parts = self.decompose([encoded], [np.asarray(words.any(0))[None]], health)
            beta = self.gradient_scores(encoded, properties, secant=True) @ words.T
        else:
            parts = self.decompose([encoded], [words], health)
            beta = contrast(parts.beta)[:, 0, list(properties)].T
        return WordScores(beta, parts.logits[0], parts.delta[0])

    def gradient_scores(
        self, encoded: HeadInput, properties: Sequence[int], *, secant: bool
    ) -> Float[np.ndarray, "chosen position"]:
        """Gradient × input of some properties' logits. With `secant`, that is the rule's β for every token at once."""
        tokens, mask, pooling = self._collate([encoded])

        def score(states: Tensor) -> Tensor:
            logits = self.readout(pool(states, pooling), secant=secant)
            return contrast(logits)[:, list(properties)]

        scores = gradient_times_input(self.model, tokens, mask, self.readout.layer, score, secant=secant)
        return _as_array(scores[:, 0])

    def integrated_gradients(
        self, encoded: HeadInput, properties: Sequence[int], steps: int
    ) -> Float[np.ndarray, "chosen position"]:
        """Each token embedding's part in some properties' logits, along the straight path from zeros."""
        device = self.model.device
        midpoints = (torch.arange(steps, device=device) + 0.5) / steps
        is_text = ~torch.from_numpy(encoded.sentence.special).to(device)
        scales = midpoints[:, None].repeat(1, len(encoded)).where(is_text, 1).requires_grad_()

        def scale(value: Tensor, hook: Any) -> Tensor:
            return value * scales[..., None].to(value.dtype)

        with torch.enable_grad():
            logits = contrast(self._run_copies(encoded, steps, scale))
            gradients = gradients_of(logits[:, list(properties)], scales)
        return _as_array(gradients.mean(1))

    def _collate(self, inputs: Sequence[HeadInput]) -> tuple[Tokens, Mask, Tensor]:
        return collate(inputs, self.model.tokenizer.padding, self.model.device)

    def _run_copies(self, encoded: HeadInput, copies: int, edit_embeddings: Any) -> Logits:
        """The logits of several copies of one input, with a hook on their token embeddings."""
        tokens, mask, pooling = self._collate([encoded])
        layer = self.readout.layer
        hooks = [(self.model.backend.token_site, edit_embeddings)]
        states = self.model.run(tokens.repeat(copies, 1), mask.repeat(copies, 1), hooks=hooks, layer=layer)
        logits: Tensor = self.readout(pool(checked(self.model, states, layer), pooling))
        return logits


def _as_array(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def encode_items(model: Reader, head: PropertyHead, items: Sequence[Item]) -> tuple[list[Item], list[HeadInput]]:
    """The items that fit the model's context, with their inputs."""
    fitting = []
    inputs = []
    for item in items:
        encoded = head.encode(model, item.sentence, item.predicate, item.argument)
        if len(encoded) <= model.context:
            fitting.append(item)
            inputs.append(encoded)
    if not fitting:
        raise DataError(f"No sentence fits the model's context of {model.context} tokens. Use shorter sentences.")
    return fitting, inputs


@torch.no_grad()
def pooled_features(model: Model, inputs: Sequence[HeadInput], layer: int) -> Float[Tensor, "item feature"]:
    """What the head reads of each input. Each distinct sentence runs once, however many items it has."""
    by_sentence = defaultdict(list)
    for index, one in enumerate(inputs):
        by_sentence[one.sentence.ids.tobytes()].append(index)
    members = list(by_sentence.values())
    sentences = [inputs[indices[0]].sentence.ids for indices in members]

    def run(rows: list[int]) -> Tensor:
        tokens, mask = pad([sentences[row] for row in rows], model.tokenizer.padding, model.device)
        return checked(model, model.run(tokens, mask, layer=layer), layer).cpu()

    features = torch.empty(len(inputs), len(inputs[0].pooling) * model.d_model)
    for rows, states in map_rows(sentences, run, model.device, "Reading sentences"):
        for row, padded in zip(rows, states, strict=True):
            for index in members[row]:
                features[index] = pool(padded[: len(sentences[row])], torch.from_numpy(inputs[index].pooling))
    return features


# Finding a model's head


@torch.no_grad()
def signature(model: Model, layer: int) -> list[float]:
    """A few numbers that the model computes. Unlike a hash of its weights, they hold across back ends and dtypes."""
    states = model.run(*check_batch(model.hooked.cfg.d_vocab, model.device), layer=layer)
    values: list[float] = states[0, -1, :32].float().tolist()
    return values


def _was_trained_on(head: PropertyHead, model: Model, *, saved_together: bool) -> bool:
    if head.width != model.d_model or head.layer > model.n_layers:
        return False
    if head.markers:  # Its model was fine-tuned with it, and lies in the same folder.
        return saved_together
    if model.has_user_hooks():  # They change what the model computes, so only its name can tell.
        return bool(head.backbone["name"] == model.name)

    stored = np.array(head.backbone["signature"])
    tolerance = 0.01 if model.dtype.itemsize >= 4 else 0.3
    return bool(np.linalg.norm(signature(model, head.layer) - stored) < tolerance * np.linalg.norm(stored))


def _find_head_file(source: Any) -> Path | None:
    """The head in a run, in a run's folder, in its model's folder, or at this very path."""
    source = getattr(source, "folder", None) or source
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if path.suffix == ".safetensors":
        candidates = [path]
    else:
        candidates = [tensor_path(path, KIND), tensor_path(path / "model", KIND)]
    return next((candidate for candidate in candidates if os.path.isfile(candidate)), None)


def _find_bundled_head(model: Model) -> tuple[PropertyHead, str]:
    for path in sorted(BUNDLED.glob("*.safetensors")):
        head = PropertyHead.load(path)
        if _was_trained_on(head, model, saved_together=False):
            return head, f"bundled {path.stem}"
    raise ModelError(
        f"{model.name} has no proto-role head: those that are bundled are for gpt2, gpt2-medium, roberta-base and "
        "roberta-large as published. Make one with train_proto_roles(model, mode='frozen'), and pass its folder."
    )


# The words that stand in for missing ones

GROUPS = ("argument", "predicate", "other arguments", "rest")
DONOR_ITEMS = 1500
"""About this many training items lend their words."""

TokenIds = Int[np.ndarray, " position"]


def group_masks(sentence: Sentence, argument: Span, predicate: Span, others: Sequence[Span]) -> Masks:
    """The tokens of each of `GROUPS`. Every token of the text is in exactly one: the first that covers it."""
    masks = []
    free = ~sentence.special
    for spans in ([argument], [predicate], others):
        covered = sentence.positions(spans)
        masks.append(covered & free)
        free = free & ~covered
    return np.stack([*masks, free])


def donor_kind(item: Item, same_animacy: bool) -> Hashable:
    """What an item has in common with those that lend it words."""
    animacy = is_animate(item) if same_animacy else None
    return item.voice, item.function, animacy


class Donors:
    """Stretches of other sentences, by their group and by their sentence's kind, which is whatever has to be alike."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.stretches: dict[Hashable, list[tuple[str, TokenIds]]] = defaultdict(list)

    @classmethod
    def bundled(cls, model: Model) -> "Donors":
        """For a sentence that comes without a corpus: the phrases and verbs of minimal-pairs."""
        donors = cls(model)
        for example in load_data("minimal-pairs").dev:
            if example.role in ("Agent", "Theme"):
                predicate = example.predicate_span or (0, 0)
                donors.add(example.sentence, example.answers[0], predicate, others=(), kind=None)
        return donors

    @classmethod
    def rated(cls, model: Model, ratings: Ratings, *, same_animacy: bool, seed: int) -> "Donors":
        """From the training items, or from all items if there is no such split."""
        items: Sequence[Item] = ratings.items
        if any(item.split == "train" for item in items):
            items = ratings.split("train", DONOR_ITEMS, seed)
        others = other_arguments(items)

        donors = cls(model)
        for item in items:
            donors.add(item.sentence, item.argument, item.predicate, others[item], donor_kind(item, same_animacy))
        return donors

    def add(self, text: str, argument: Span, predicate: Span, others: Sequence[Span], kind: Hashable) -> None:
        # The space keeps the sentence's first word from sticking to the word that it will follow.
        spaced = Sentence.encode(self.model, f" {text}")
        sentence = replace(spaced, offsets=(spaced.offsets - 1).clip(0))
        for group, mask in enumerate(group_masks(sentence, argument, predicate, others)):
            if mask.any():
                for key in self._keys(group, kind):
                    self.stretches[key].append((text, sentence.ids[mask]))

    def stand_in(self, sentence: Sentence, groups: Masks, kind: Hashable, random: np.random.Generator) -> TokenIds:
        """The sentence's tokens with every group replaced, by a stretch of the same length if there is one."""
        ids = sentence.ids.copy()
        for group, mask in enumerate(groups):
            length = mask.sum()
            candidates = self._candidates(group, kind, sentence.text)
            if not length or not candidates:
                continue

            # A longer stretch is cut, which beats repeating a shorter one. The draw is among the five that fit best.
            excess = np.array([len(stretch) for stretch in candidates]) - length
            costs = np.where(excess < 0, -100 * excess, excess)
            best = np.flatnonzero(costs <= np.sort(costs)[:5].max())
            chosen = candidates[random.choice(best)]
            ids[mask] = np.resize(chosen[-length:], length)
        return ids

    @staticmethod
    def _keys(group: int, kind: Hashable) -> tuple[Hashable, ...]:
        """From the most alike to the least: the same group and kind, the same group, and anything."""
        return (group, kind), group, None

    def _candidates(self, group: int, kind: Hashable, own_text: str) -> list[TokenIds]:
        for key in self._keys(group, kind):
            stretches = [stretch for text, stretch in self.stretches.get(key, ()) if text != own_text]
            if stretches:
                return stretches
        return []


# Shapley values: each player's mean gain over the orders in which all can join

DRAWS = 4
"""The stand-ins that exact values are averaged over."""
ORDERS = 16
"""The orders that are sampled where the players are words, of which there are too many for exact values."""

Coalitions = Bool[np.ndarray, "coalition player"]
"""Who is present in each coalition."""


def all_coalitions(players: int) -> Coalitions:
    """Coalition i holds the players whose bits are set in i. So the first is empty, and the last has everyone."""
    numbers = np.arange(2**players)[:, None]
    return ((numbers >> np.arange(players)) & 1).astype(bool)


def growing_coalitions(order: Int[np.ndarray, " player"]) -> Coalitions:
    """The coalitions as the players join in this order, from nobody to everyone."""
    turns = np.argsort(order)
    return np.asarray(turns < np.arange(len(order) + 1)[:, None])


def exact_values(worths: Float[np.ndarray, " coalition *rest"]) -> Float[np.ndarray, " player *rest"]:
    """From the worth of each of `all_coalitions`. The values add up to the last one's less the first one's."""
    players = len(worths).bit_length() - 1
    present = all_coalitions(players)
    others_present = present.sum(1, keepdims=True) - present
    weight_by_size = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    signed_weights = weight_by_size[others_present] * np.where(present, 1, -1)
    return np.tensordot(signed_weights.T, worths, 1)


def sampled_values(
    orders: Int[np.ndarray, "order player"], worths: Float[np.ndarray, "order coalition *rest"]
) -> tuple[Float[np.ndarray, " player *rest"], Float[np.ndarray, " player *rest"]]:
    """Each player's mean gain over some orders, and its standard error. The means add up exactly."""
    gains = np.stack([np.diff(path, axis=0)[np.argsort(order)] for order, path in zip(orders, worths, strict=True)])
    return gains.mean(0), gains.std(0, ddof=1) / np.sqrt(len(gains))


def run_coalitions(
    classifier: Classifier,
    encoded: HeadInput,
    players: Masks,
    coalitions: Sequence[Coalitions],
    stand_ins: Sequence[TokenIds],
) -> Float[np.ndarray, "draw coalition property class"]:
    """The logits with each draw's coalitions present, and the other players' tokens from that draw's stand-in."""
    inputs = []
    for present, stand_in in zip(coalitions, stand_ins, strict=True):
        missing_tokens = ~present @ players
        for ids in np.where(missing_tokens, stand_in, encoded.sentence.ids):
            inputs.append(replace(encoded, sentence=replace(encoded.sentence, ids=ids)))
    logits = classifier.logits(inputs)
    return logits.reshape(len(stand_ins), -1, *logits.shape[1:])


class GroupValues(NamedTuple):
    """Each group's exact Shapley value, with the logits as they are and as they are with every group replaced."""

    values: Float[np.ndarray, "group property class"]
    logits: Float[np.ndarray, "property class"]
    all_replaced: Float[np.ndarray, "property class"]


def group_values(
    classifier: Classifier, encoded: HeadInput, groups: Masks, stand_ins: Sequence[TokenIds]
) -> GroupValues:
    coalitions = [all_coalitions(len(groups))] * len(stand_ins)
    worths = run_coalitions(classifier, encoded, groups, coalitions, stand_ins).mean(0)
    return GroupValues(exact_values(worths), logits=worths[-1], all_replaced=worths[0])


def word_values(
    classifier: Classifier,
    encoded: HeadInput,
    words: WordMasks,
    stand_ins: Sequence[TokenIds],
    random: np.random.Generator,
) -> tuple[Float[np.ndarray, "word property"], Float[np.ndarray, "word property"]]:
    """Each word's Shapley value and its standard error, from one order for each stand-in."""
    orders = np.stack([random.permutation(len(words)) for _ in stand_ins])
    coalitions = [growing_coalitions(order) for order in orders]
    worths = run_coalitions(classifier, encoded, words, coalitions, stand_ins)
    return sampled_values(orders, contrast(worths))
