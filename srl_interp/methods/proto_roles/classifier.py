"""A proto-role head on its backbone: finding the two, predicting, and decomposing the logits."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.data.ratings.items import Item
from srl_interp.engine.batching import map_rows, pad
from srl_interp.engine.encoding import Reader
from srl_interp.engine.passes import checked
from srl_interp.hooks.rules import unstack
from srl_interp.models.checks import check_batch
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.names import is_short_name
from srl_interp.readouts.properties import BUNDLED, KIND, Asked, Logits, PropertyReadout, collate, contrast, pool
from srl_interp.readouts.tensor_files import tensor_path
from srl_interp.results.base import Result
from srl_interp.results.loading import load_result
from srl_interp.support.errors import DataError, ModelError
from srl_interp.support.folders import is_finished
from srl_interp.support.hashing import digest

from .passes import (
    DEFAULT_RULE,
    Health,
    gradient_times_input,
    gradients_of,
    join_stacks,
    load_for_rule,
    run_decomposition,
)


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
