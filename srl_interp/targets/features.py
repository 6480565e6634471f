"""A sparse dictionary's features as a target."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay
from srl_interp.errors import OptionError, check_choice, check_count
from srl_interp.hooks.sites import add_at, bind
from srl_interp.hooks.targets import Dictionary, replace_features
from srl_interp.models.model import Hook, Model
from srl_interp.models.names import SHORT_NAMES
from srl_interp.protocol import Site
from srl_interp.results.base import Removal
from srl_interp.scoring.edits import Intervention, Neurons, Redirect, edited_positions
from srl_interp.scoring.profiles import Profile, Transform
from srl_interp.scoring.scorer import Scorer
from srl_interp.targets.base import Unit
from srl_interp.targets.cards import measure_cards
from srl_interp.targets.selection import Attribution, attribute, contrast_units
from srl_interp.targets.units import (
    UnitSizes,
    UnitTarget,
    cards_with_effects,
    keep_clearest,
    keep_lowest,
    redirect_by_norm,
)

DEFAULT_COUNT = 10
_AS_TRAINED: Any = None
MISFIT = 0.25
"""The share of a site's variance below which a trained dictionary is refused."""
POOR_FIT = 0.5
"""The share below which any dictionary gets a warning."""


@dataclass(frozen=True, eq=False)
class Features:
    """A sparse dictionary of one site, to pass as `target=`. Its error is kept, so removing nothing changes nothing.

    Attributes:
        dictionary: A dictionary of SAELens or sparsify, or any object with `encode` and `decode`, from [token, width]
            to [token, feature] and back. One of SAELens is run as its metadata says that it was trained.
        site: What it was trained on: "residual" (after the block), "input" (before it), "mlp", "attention",
            "neurons" or "heads". By default what it names itself, or else "residual".
        block: The block, from 0. By default the one that it names itself.
        features: The features to remove, or a saved result's `target`. By default they are selected.

    Examples:
        >>> class Axes:
        ...     encode = decode = staticmethod(lambda x: x)
        >>> target = si.Features(Axes(), site="mlp", block=0, features=[3])
        >>> si.ablate("pythia-70m", data="minimal-pairs", limit=40, target=target).target.places
        {0: (3,)}
    """

    dictionary: Any
    site: Site = field(default=_AS_TRAINED, kw_only=True)
    block: int = field(default=_AS_TRAINED, kw_only=True)
    features: Sequence[int] | Removal | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        trained = Dictionary(self.dictionary).place
        if trained is None and self.block is None:
            raise OptionError("This dictionary does not say where it was trained. Pass block=, and perhaps site=.")
        site, block = trained or ("residual", 0)
        object.__setattr__(self, "site", self.site or site)
        object.__setattr__(self, "block", check_count("block", block if self.block is None else self.block, 0))
        check_choice("site", self.site, get_args(Site))
        if trained and _in_stream(self.site, self.block) != _in_stream(*trained):
            raise OptionError(
                f"The dictionary was trained at the site {site!r} of block {block}, not at {self.site!r} of block "
                f"{self.block}. Leave out site= and block=."
            )


def _in_stream(site: str, block: int) -> tuple[str, int]:
    """One name for each place: the stream after a block is the input of the next."""
    return ("input", block + 1) if site == "residual" else (site, block)


def _bare_name(name: str) -> str:
    return SHORT_NAMES.get(name.lower(), name).rstrip("/").rpartition("/")[2].lower()


def _origin_warnings(trained_on: str | None, model: Model) -> list[str]:
    """A warning unless this is known to be the model that a dictionary names. Only a hub's names prove that."""
    if not trained_on:
        return []
    if model.folder and os.path.realpath(os.path.expanduser(trained_on)) == os.path.realpath(model.folder):
        return []
    if model.revision and not model.branch:
        return []  # another published model has been refused
    name = f"{model.name}@{model.branch}" if model.branch else model.name
    return [
        f"The dictionary was trained on {trained_on}, and nothing shows that {name} has the same weights. Its features "
        "mean nothing in another model."
    ]


@dataclass(frozen=True, eq=False)
class FeatureEdit(Intervention):
    """An intervention whose coordinates are a dictionary's features."""

    dictionary: Any = None

    def key(self) -> None:
        """Nothing describes a user's object, so its scores are not cached."""

    def columns(self, block: int) -> None:
        """A feature writes to every coordinate of its site."""

    def coordinates_of(self, value: Tensor) -> Tensor:
        features: Tensor = self.dictionary.encode(self.site, value)
        return features

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        values, where = self.replacement(model, block, batch, lay), lay(batch.positions(self.positions))
        if self.redirects:

            def redirect(value: Tensor) -> Tensor:
                features = self.dictionary.encode(self.site, value)
                after = self.dictionary.decode(self.redirected(block, features, values, where))
                return add_at(value, after - self.dictionary.decode(features), None)

            return [bind(model, self.site, block, redirect)]
        return replace_features(model, self.dictionary, self.site, block, self.coordinates[block] or (), values, where)

    def tracking_hooks(self, model: Model, store: dict[int, tuple[Tensor, Tensor]]) -> list[Hook]:
        def track(value: Tensor) -> Tensor:
            features = self.dictionary.encode(self.site, value.detach()).detach()
            store[self.first_block] = features, torch.zeros_like(features, requires_grad=True)
            decoded = self.dictionary.decode(features + store[self.first_block][1])
            return value + (decoded - decoded.detach()).to(value.dtype).view(value.shape)

        return [bind(model, self.site, self.first_block, track)]


def given_features(source: Features) -> Neurons:
    """Block → the features that were given with a dictionary. It is empty if they are to be selected."""
    given = source.features
    if given is None:
        return {}
    if isinstance(given, Removal):
        if (given.kind, given.site, list(given.places)) != ("features", source.site, [source.block]):
            raise OptionError(
                f"That target holds {given.kind} of the site {given.site!r} in block {min(given.places)}."
            )
        given = given.places[source.block]
    numbers = sorted({check_count("A feature", number, 0) for number in given})
    if not numbers:
        raise OptionError("features= is empty. Name at least one, or leave it out to have them selected.")
    return {source.block: tuple(numbers)}


class PlacedDictionary:
    """A user's dictionary at its place in a model. A target and its controls share one."""

    def __init__(self, source: Features) -> None:
        self.source = source
        self.block = source.block
        self.dictionary = Dictionary(source.dictionary)
        self.encode: Transform = partial(self.dictionary.encode, source.site)
        self._norms: np.ndarray | None = None

    def prepare(self, model: Model) -> Model:
        """The model with the BOS that the dictionary was trained with. Another published model's is refused."""
        model.backend.site_name(self.source.site, self.block)
        trained_on = self.dictionary.model_name
        if trained_on and model.revision and _bare_name(trained_on) != _bare_name(model.name):
            raise OptionError(f"The dictionary was trained on {trained_on}, and this model is {model.name}.")
        return replace(model, bos_first=True) if self.dictionary.needs_bos else model

    def site_in(self, model: Model) -> str:
        return self.dictionary.site_in(model, self.source.site)

    def profile(self, scorer: Scorer, split: str = "train") -> Profile:
        """The profile of its features."""
        return scorer.profiles.of_transformed(self.site_in(scorer.model), split, self.block, self.encode)

    def _tokens(self, scorer: Scorer) -> Tensor:
        """Some training tokens' values at the site, shaped as a hook gets them."""
        model, site = scorer.model, self.site_in(scorer.model)
        bank = scorer.profiles.of(site, "train", [self.block])[self.block].bank
        tokens = torch.from_numpy(bank).to(model.device)[None]
        return tokens.unflatten(2, (model.n_heads, -1)) if site == "heads" else tokens

    @torch.no_grad()
    def explained(self, scorer: Scorer) -> float:
        """The share of the site's variance over training tokens that the dictionary reconstructs."""
        tokens = self._tokens(scorer)
        states = self.dictionary.as_trained(self.source.site, tokens)
        rebuilt = self.dictionary.decode(self.encode(tokens))
        return float(1 - (states - rebuilt).square().sum() / (states - states.mean(1)).square().sum())

    def check_fit(self, scorer: Scorer) -> None:
        if self.dictionary.from_library and (share := self.explained(scorer)) < MISFIT:
            raise OptionError(
                f"The dictionary explains {share:.0%} of the variance at the site {self.source.site!r} of block "
                f"{self.block}, so it does not fit. Was it trained on this model, at this place?"
            )

    @torch.no_grad()
    def norms(self, scorer: Scorer) -> np.ndarray:
        """The norm of what each feature decodes to."""
        if self._norms is None:
            token, norms = self._tokens(scorer)[:, :1], []
            for features in torch.arange(len(self.profile(scorer).mean), device=token.device).split(512):
                # The first code is empty, and each of the others has one feature.
                codes = torch.zeros_like(self.encode(token.repeat_interleave(len(features) + 1, 1)))
                codes[0, torch.arange(len(features)) + 1, features] = 1
                decoded = self.dictionary.decode(codes)[0].float()
                norms.append((decoded[1:] - decoded[0]).norm(dim=1))
            self._norms = torch.cat(norms).cpu().numpy()
        return self._norms

    def overwrite(self, scorer: Scorer, features: Sequence[int] | None, positions: str | None = None) -> FeatureEdit:
        """The edit that overwrites these features, or with None all of them."""
        return FeatureEdit(
            site=self.site_in(scorer.model),
            coordinates={self.block: features},
            method=scorer.method,
            positions=edited_positions(scorer, positions),
            profiles={self.block: self.profile(scorer)},
            seed=scorer.seed,
            dictionary=self.dictionary,
        )


@dataclass(frozen=True, kw_only=True)
class FeatureTarget(UnitTarget):
    """Features of one block's dictionary."""

    noun = "features"
    size_name = "size"
    doses = (1, 3, 10, 30, 100, 300)
    counts_shown = (1, 3, 10, 30)

    placed: PlacedDictionary

    def lowest_layer(self) -> int:
        return self.placed.block + 1

    def _attribute(self, scorer: Scorer, role: str) -> Attribution:
        return attribute(scorer, role, self.placed.overwrite(scorer, None))

    def _by_contrast(self, scorer: Scorer, role: str) -> tuple[list[Unit], int]:
        """The ranking, and how many of its features are clear."""
        profile = self.placed.profile(scorer, scorer.protocol.select_on)
        contrasts = contrast_units(scorer, role, [profile], [self.placed.norms(scorer)])
        return [(self.placed.block, feature) for _, feature in contrasts.ranking()], int(contrasts.clear.sum())

    def ranked(self, scorer: Scorer, role: str) -> Self:
        self.placed.check_fit(scorer)
        if self.selection == "attribution":
            return replace(self, ranking=self._attribute(scorer, role).ranking())
        return replace(self, ranking=self._by_contrast(scorer, role)[0])

    def select(self, scorer: Scorer, role: str) -> Self:
        self.placed.check_fit(scorer)
        if self.chosen:
            highest, width = max(self.chosen[self.placed.block]), self.width(scorer)
            if highest >= width:
                raise OptionError(f"There is no feature {highest}: the dictionary has features 0 to {width - 1}.")
            return self
        count = self.count or DEFAULT_COUNT
        if self.selection == "attribution":
            return keep_lowest(self, scorer, role, self._attribute(scorer, role), count)
        ranking, clear = self._by_contrast(scorer, role)
        return keep_clearest(self, role, ranking, clear, count)

    def width(self, scorer: Scorer) -> int:
        return len(self.placed.profile(scorer).mean)

    def sizes(self, scorer: Scorer, match: str) -> UnitSizes:
        """For the match "variance", features match in how often they fire and in how much they then write."""
        profile, norms = self.placed.profile(scorer), self.placed.norms(scorer)
        if match == "variance":
            when_firing = np.sqrt((profile.variance + profile.mean**2) / profile.rate.clip(1e-12)) * norms
            return UnitSizes({self.placed.block: np.stack([profile.rate, when_firing])})
        return UnitSizes({self.placed.block: profile.change_size(scorer.protocol.method) * norms**2})

    def redirect(self, scorer: Scorer, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        return redirect_by_norm(self.placed.norms(scorer), self.chosen[block], outlets, random)

    def overwrite(self, scorer: Scorer, positions: str) -> FeatureEdit:
        return self.placed.overwrite(scorer, self.chosen[self.placed.block], positions)

    def warnings(self, scorer: Scorer, controls: Sequence[Self]) -> list[str]:
        warnings = super().warnings(scorer, controls)
        warnings += _origin_warnings(self.placed.dictionary.model_name, scorer.model)
        if (share := self.placed.explained(scorer)) < POOR_FIT:
            warnings.append(f"The dictionary explains only {share:.0%} of its site's variance.")
        return warnings

    def tables(self, scorer: Scorer, role: str) -> dict[str, list[dict[str, Any]]]:
        site = self.placed.site_in(scorer.model)
        cards = cards_with_effects(self, scorer, role, self.placed.overwrite(scorer, None))
        profiles = {self.placed.block: self.placed.profile(scorer, scorer.protocol.select_on)}
        fit = {"site": site, "block": self.placed.block, "variance_explained": self.placed.explained(scorer)}
        return {
            **measure_cards(scorer, cards, profiles, site, partial(self.placed.dictionary.encode, site)),
            "dictionary": [fit],
        }

    def saved(self, scorer: Scorer) -> Removal:
        source = self.placed.source
        return replace(super().saved(scorer), site=source.site, dictionary=source.dictionary)
