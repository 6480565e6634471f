"""Shapley values: each player's mean gain over the orders in which all can join.

The columns that describe a rated item, in a result's rows by example.

A proto-role head on its backbone: finding the two, predicting, and decomposing the logits.

Really running a classifier with some of a sentence's words replaced, for Shapley values.

A missing stretch gets as many tokens of the same kind from another sentence, or an encoder's mask token. So positions,
spans and markers stay where they are, and the model sees no input of a sort that it has never seen.
"""

import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.data.corpus import Span
from srl_interp.data.loading import load_data
from srl_interp.engine.batching import map_rows, pad
from srl_interp.engine.inputs import Reader
from srl_interp.engine.runner import checked
from srl_interp.errors import DataError, ModelError
from srl_interp.hooks.decomposition import unstack
from srl_interp.models.loading import check_batch, load_model
from srl_interp.models.model import Model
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
from srl_interp.protoroles.head import BUNDLED, KIND, Asked, Logits, PropertyReadout, Sentence, collate, contrast, pool
from srl_interp.protoroles.ratings import Item
from srl_interp.results.base import Result, load_result
from srl_interp.support.files import is_finished
from srl_interp.support.values import digest


def all_coalitions(players: int) -> Bool[np.ndarray, "coalition player"]:
    """Who is present in each coalition. The first is empty, and the last has everyone."""
    return (np.arange(1 << players)[:, None] >> np.arange(players) & 1).astype(bool)


def exact_values(worths: Float[np.ndarray, " coalition *rest"]) -> Float[np.ndarray, " player *rest"]:
    """From the worth of each of `all_coalitions`. They add up to the last one's less the first one's."""
    players = len(worths).bit_length() - 1
    present = all_coalitions(players)
    others = present.sum(1, keepdims=True) - present
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])[others]
    values: np.ndarray = np.tensordot((weights * np.where(present, 1, -1)).T, worths, 1)
    return values


def growing_coalitions(order: np.ndarray) -> Bool[np.ndarray, "coalition player"]:
    """Who is present as the players join in this order, from nobody to everyone."""
    return np.asarray(np.argsort(order) < np.arange(len(order) + 1)[:, None])


def sampled_values(
    orders: np.ndarray, worths: Float[np.ndarray, "order coalition *rest"]
) -> tuple[np.ndarray, np.ndarray]:
    """Each player's mean gain over some orders, and its standard error. The means add up exactly."""
    gains = np.stack([np.diff(own, axis=0)[np.argsort(order)] for order, own in zip(orders, worths, strict=True)])
    return gains.mean(0), gains.std(0, ddof=1) / np.sqrt(len(gains))


def item_row(item: Item) -> dict[str, Any]:
    return {
        "sentence_id": item.sentence_id,
        "sentence": item.sentence,
        "predicate": item.sentence[slice(*item.predicate)],
        "argument": item.sentence[slice(*item.argument)],
        **{name: getattr(item, name) for name in ("voice", "function", "original_function", "generated", "stilted")},
    }


@torch.no_grad()
def signature(model: Model, layer: int) -> list[float]:
    """A few numbers that the model computes. Unlike a hash of its weights, they hold across back ends and dtypes."""
    state = model.run(*check_batch(model.hooked.cfg.d_vocab, model.device), layer=layer)
    values: list[float] = state[0, -1, :32].float().tolist()
    return values


def _fits(readout: PropertyReadout, model: Model) -> bool:
    if readout.about["width"] != model.d_model or readout.layer > model.n_layers:
        return False
    if readout.markers or model.has_user_hooks():
        return bool(readout.markers) or readout.about["backbone"]["name"] == model.name
    stored = np.array(readout.about["backbone"]["signature"])
    tolerance = 0.01 if model.dtype.itemsize >= 4 else 0.3
    return bool(np.linalg.norm(signature(model, readout.layer) - stored) < tolerance * np.linalg.norm(stored))


def _readout_file(source: Any) -> Path | None:
    source = getattr(source, "folder", None) or source
    if not isinstance(source, str | os.PathLike):
        return None
    folder = Path(source).expanduser()
    places = [folder] if folder.suffix == ".safetensors" else [tensor_path(f, KIND) for f in (folder, folder / "model")]
    return next((path for path in places if os.path.isfile(path)), None)


def ask_items(model: Reader, readout: PropertyReadout, items: Sequence[Item]) -> tuple[list[Item], list[Asked]]:
    """The items that fit the model's context, with their inputs."""
    asked = [(item, readout.ask(model, item.sentence, item.predicate, item.argument)) for item in items]
    fitting = [(item, one) for item, one in asked if len(one) <= model.context]
    if not fitting:
        raise DataError(f"No sentence fits the model's context of {model.context} tokens.")
    return [item for item, _ in fitting], [one for _, one in fitting]


@torch.no_grad()
def pooled_features(model: Model, asked: Sequence[Asked], layer: int) -> Float[Tensor, "item feature"]:
    """Each distinct sentence runs once, however many items it has."""
    groups = defaultdict(list)
    for index, one in enumerate(asked):
        groups[one.sentence.ids.tobytes()].append(index)
    members = list(groups.values())
    inputs = [asked[group[0]].sentence.ids for group in members]
    features = torch.empty(len(asked), len(asked[0].pooling) * model.d_model)

    def work(rows: list[int]) -> Tensor:
        tokens, mask = pad([inputs[row] for row in rows], model.tokenizer.padding, model.device)
        return checked(model, model.run(tokens, mask, layer=layer), layer).cpu()

    for rows, states in map_rows(inputs, work, model.device, "Reading sentences"):
        for row, state in zip(rows, states, strict=True):
            for index in members[row]:
                features[index] = pool(state[: len(inputs[row])], torch.from_numpy(asked[index].pooling))
    return features


@dataclass(frozen=True)
class Classifier:
    model: Model
    readout: PropertyReadout
    name: str

    @classmethod
    def open(
        cls, source: Any, head: Any, rule: str | None, device: str | None = None, dtype: str | None = None
    ) -> "Classifier":
        """`source` is a run of `train_proto_roles`, or a backbone with `head` such a run, or with a bundled head."""
        its_head = None if is_short_name(source) else _readout_file(source)
        given = None if head is None else _readout_file(head)
        if head is not None and given is None:
            raise ModelError(f"{head!s:.80} holds no proto-role head. Pass the folder that train_proto_roles wrote.")
        if its_head and not (its_head.parent / "config.json").exists():  # a frozen run holds only its head
            source = PropertyReadout.load(its_head).about["backbone"]["source"]
            if source is None:
                raise ModelError("This head was trained on a model in memory. Pass that model, and this run as head=.")
        model = (
            load_model(source, device=device, dtype=dtype)
            if rule == "shapley"
            else load_for_rule(source, rule or DEFAULT_RULE, device, dtype)
        )
        chosen = given or its_head
        for path in [chosen] if chosen else sorted(BUNDLED.glob("*.safetensors")):
            if _fits(found := PropertyReadout.load(path), model) and (path == its_head or not found.markers):
                found = found.to(model.device, torch.promote_types(model.dtype, torch.float32))
                return cls(model, found, str(path) if chosen else f"bundled {path.stem}")
        if chosen:
            raise ModelError(
                f"The head {chosen} was trained on another model than {model.name}. Pass its own backbone."
            )
        raise ModelError(
            f"{model.name} has no proto-role head: those that are bundled are for gpt2, gpt2-medium, roberta-base and "
            "roberta-large as published. "
            "Make one with train_proto_roles(model, mode='frozen'), and pass its folder."
        )

    @cached_property
    def run(self) -> Result | None:
        """The result of the run that trained it, if the head is still in that run's folder."""
        if self.name.startswith("bundled "):
            return None
        folders = [folder for folder in Path(self.name).parents[:2] if is_finished(folder)]
        return load_result(folders[0]) if folders else None

    @property
    def saw_passives(self) -> bool:
        """Whether its training items included generated passives, as they do by default. V1 has none."""
        data = self.run.settings["data"] if self.run else {}
        return bool(data.get("passives", True)) and data.get("name") != "spr1"

    def describe(self) -> dict[str, Any]:
        weights = digest(*(value.float().cpu().numpy() for value in self.readout.state_dict().values()))[:16]
        return {
            "model": self.model.describe(),
            "head": {"name": self.name, "fingerprint": weights, "layer": self.readout.layer},
        }

    @torch.no_grad()
    def logits(self, asked: Sequence[Asked]) -> Float[np.ndarray, "item property class"]:
        """The classifier's logits, from an ordinary pass."""
        features = pooled_features(self.model, asked, self.readout.layer).to(self.readout.out.weight)
        logits: np.ndarray = self.readout(features).cpu().double().numpy()
        return logits

    def reliability(self, name: str, voice: str) -> dict[str, Any] | None:
        """How the classifier did on its test items of this voice, for this property, if that is on record."""
        if self.name.startswith("bundled "):
            rows = json.loads((BUNDLED / "reliability.json").read_text("utf-8"))[self.name.removeprefix("bundled ")]
        else:
            rows = self.run.to_frame("properties").to_dict("records") if self.run else []
        return next((row for row in rows if (row["set"], row["property"]) == (voice, name)), None)

    def integrated_gradients(
        self, asked: Asked, indices: Sequence[int], steps: int = 16
    ) -> Float[np.ndarray, "property position"]:
        """Each token embedding's part in some properties' logits, along the straight path from zeros."""
        tokens, mask, pooling = self._collate([asked])
        shares = ((torch.arange(steps, device=mask.device) + 0.5) / steps)[:, None].repeat(1, len(asked))
        shares = shares.where(~torch.from_numpy(asked.sentence.special).to(mask.device), 1).requires_grad_()
        with torch.enable_grad():
            hooks = [(self.model.backend.token_site, lambda value, hook: value * shares[..., None].to(value.dtype))]
            states = self.model.run(
                tokens.repeat(steps, 1), mask.repeat(steps, 1), hooks=hooks, layer=self.readout.layer
            )
            logits = contrast(self.readout(pool(checked(self.model, states, self.readout.layer), pooling)))
            gradients = gradients_of(logits[:, list(indices)], shares)
        return gradients.mean(1).cpu().double().numpy()

    def _collate(self, asked: Sequence[Asked]) -> tuple[Tensor, Tensor, Tensor]:
        return collate(asked, self.model.tokenizer.padding, self.model.device)

    @torch.no_grad()
    def decompose(
        self,
        asked: Sequence[Asked],
        focus: Sequence[Bool[np.ndarray, "focus position"]],
        health: Health,
        shares: list[np.ndarray] | None = None,
    ) -> tuple[np.ndarray, ...]:
        """z and δ [item, property, class], and β and γ with a first axis for the focus sets.

        `shares` is given ‖β‖ / ‖z‖ of what the readout pools, as [focus, layer, item].
        """
        tokens, mask, pooling = self._collate(asked)
        sets = np.stack([np.pad(one, ((0, 0), (0, tokens.shape[1] - one.shape[1]))) for one in focus], 1)
        layer, dtype = self.readout.layer, self.readout.out.weight.dtype
        special = np.stack([np.pad(one.sentence.special, (0, tokens.shape[1] - len(one))) for one in asked])
        to_bias = torch.from_numpy(special).to(mask.device) if health.rule == "anchored" else None
        groups = run_decomposition(
            self.model, tokens, mask, torch.from_numpy(sets).to(mask.device), health, layer, to_bias
        )
        pooled = join_stacks(
            [torch.stack([pool(store[depth].to(dtype), pooling) for depth in range(layer + 1)], 1) for store in groups]
        )
        if shares is not None:
            z, _, beta, _ = unstack(torch.linalg.vector_norm(pooled, dim=-1))
            shares.append((beta / z).cpu().numpy())
        rows = self.readout.decompose(pooled[:, -1].contiguous(), health.rule)
        return tuple(part.cpu().double().numpy() for part in unstack(rows))

    def gradient_scores(
        self, asked: Asked, indices: Sequence[int], *, secant: bool
    ) -> Float[np.ndarray, "property position"]:
        """Gradient × input of some properties' logits. With `secant`, that is the rule's β for every token at once."""
        tokens, mask, pooling = self._collate([asked])

        def score(states: Tensor) -> Tensor:
            return contrast(self.readout(pool(states, pooling), secant=secant))[:, list(indices)]

        scores = gradient_times_input(self.model, tokens, mask, self.readout.layer, score, secant=secant)
        return scores[:, 0].cpu().double().numpy()

    def word_scores(
        self, asked: Asked, words: Bool[np.ndarray, "word position"], indices: Sequence[int], health: Health
    ) -> tuple[Float[np.ndarray, "property word"], np.ndarray, np.ndarray]:
        """Each word's β in some properties' logits, then z and δ of all logits."""
        additive = health.rule == "secant"
        # There, one stacked pass over all the words gives δ and the checks, and one backward pass gives each word.
        z, delta, beta, _ = self.decompose([asked], [np.asarray(words.any(0))[None] if additive else words], health)
        scores = (
            self.gradient_scores(asked, indices, secant=True) @ words.T
            if additive
            else contrast(beta)[:, 0, list(indices)].T
        )
        return scores, z[0], delta[0]

    @torch.no_grad()
    def without_words(self, asked: Asked, words: Bool[np.ndarray, "word position"]) -> Logits:
        """The logits with each word's token embeddings zeroed in turn. Positions, spans and markers stay."""
        tokens, mask, pooling = self._collate([asked])
        layer = self.readout.layer

        def work(rows: list[int]) -> Tensor:
            removed = torch.from_numpy(words[rows]).to(mask.device)[..., None]
            hooks = [(self.model.backend.token_site, lambda value, hook: value - value * removed.to(value.dtype))]
            states = self.model.run(tokens.repeat(len(rows), 1), mask.repeat(len(rows), 1), hooks=hooks, layer=layer)
            logits: Tensor = self.readout(pool(checked(self.model, states, layer), pooling))
            return logits.cpu()

        return torch.cat(
            [part for _, part in map_rows([asked] * len(words), work, self.model.device, "Removing words")]
        )


GROUPS = ("argument", "predicate", "other arguments", "rest")
DRAWS, ORDERS = 4, 16
Masks = Bool[np.ndarray, "player position"]


def group_masks(sentence: Sentence, argument: Sequence[Span], predicate: Span, others: Sequence[Span]) -> Masks:
    """The positions of each of `GROUPS`. Every token of the text is in exactly one."""
    masks, free = [], ~sentence.special
    for group in (*map(sentence.positions, (argument, [predicate], others)), free):
        masks.append(group & free)
        free = free & ~group
    return np.stack(masks)


class Donors:
    """Stretches of other sentences by their group, and by whatever else has to be held fixed."""

    def __init__(self, model: Model, sentences: Iterable[tuple[str, Span, Span, Sequence[Span], Hashable]]) -> None:
        """Each sentence comes with its argument, its predicate, its other arguments and its kind."""
        self.stretches: dict[Hashable, list[tuple[str, np.ndarray]]] = defaultdict(list)
        for text, argument, predicate, others, kind in sentences:
            spaced = Sentence.encode(model, f" {text}")  # so that its first word does not stick to a word before it
            sentence = replace(spaced, offsets=(spaced.offsets - 1).clip(0))
            for group, mask in enumerate(group_masks(sentence, [argument], predicate, others)):
                for key in ((group, kind), group, None) if mask.any() else ():
                    self.stretches[key].append((text, sentence.ids[mask]))

    @classmethod
    def bundled(cls, model: Model) -> "Donors":
        """For a sentence that comes without a corpus: the phrases and verbs of minimal-pairs."""
        examples = [example for example in load_data("minimal-pairs").dev if example.role in ("Agent", "Theme")]
        return cls(model, ((e.sentence, e.answers[0], e.predicate_span or (0, 0), (), None) for e in examples))

    def stand_in(self, sentence: Sentence, masks: Masks, kind: Hashable, random: np.random.Generator) -> np.ndarray:
        """The sentence's tokens with every group replaced, by a stretch of the same length if there is one."""
        ids = sentence.ids.copy()
        for group, mask in enumerate(masks):
            pools = (
                [stretch for text, stretch in self.stretches.get(key, ()) if text != sentence.text]
                for key in ((group, kind), group, None)
            )
            if mask.any() and (pool := next(filter(None, pools), None)):
                gaps = np.array([len(stretch) for stretch in pool]) - mask.sum()
                costs = np.where(
                    gaps < 0, -100 * gaps, gaps
                )  # a longer stretch is cut, which beats repeating a shorter
                chosen = pool[random.choice(np.flatnonzero(costs <= np.sort(costs)[:5].max()))]
                ids[mask] = np.resize(chosen[-mask.sum() :], mask.sum())
        return ids


def stand_ins(
    model: Model,
    donors: Donors | None,
    asked: Asked,
    groups: Masks,
    kind: Hashable,
    random: np.random.Generator,
    count: int,
) -> list[np.ndarray]:
    """`count` versions of the input with no word of its own left. Without donors, each has the mask token."""
    if donors is None:
        return [np.where(groups.any(0), model.tokenizer.mask or 0, asked.sentence.ids)] * count
    return [donors.stand_in(asked.sentence, groups, kind, random) for _ in range(count)]


def run_coalitions(
    classifier: Classifier, asked: Asked, players: Masks, coalitions: Sequence[np.ndarray], absent: Sequence[np.ndarray]
) -> Float[np.ndarray, "draw coalition property class"]:
    """The logits with each draw's coalitions present, and the other players' tokens from that draw's `absent`."""
    missing = (~present @ players for present in coalitions)
    inputs = np.concatenate(
        [np.where(gone, stand_in, asked.sentence.ids) for gone, stand_in in zip(missing, absent, strict=True)]
    )
    logits = classifier.logits([replace(asked, sentence=replace(asked.sentence, ids=ids)) for ids in inputs])
    return logits.reshape(len(absent), -1, *logits.shape[1:])


def group_values(
    classifier: Classifier, asked: Asked, groups: Masks, absent: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's exact Shapley value for every logit; then the logits as they are, and with no group present."""
    worths = run_coalitions(classifier, asked, groups, [all_coalitions(len(groups))] * len(absent), absent).mean(0)
    return exact_values(worths), worths[-1], worths[0]


def word_gains(
    classifier: Classifier, asked: Asked, words: Masks, absent: Sequence[np.ndarray], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's Shapley value for each property's logit, from an order for each of `absent`, and its error."""
    orders = np.stack([random.permutation(len(words)) for _ in absent])
    worths = run_coalitions(classifier, asked, words, [growing_coalitions(order) for order in orders], absent)
    return sampled_values(orders, contrast(worths))
