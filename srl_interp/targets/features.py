"""A sparse dictionary's features as a target."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay
from srl_interp.errors import OptionError, check_choice, check_count
from srl_interp.hooks.sites import add_at, bind
from srl_interp.hooks.targets import Dictionary, replace_features
from srl_interp.ledger import Options
from srl_interp.models.model import Hook, Model
from srl_interp.models.names import SHORT_NAMES
from srl_interp.protocol import Site
from srl_interp.results.removal import Removal
from srl_interp.scoring.edits import Intervention, Redirect
from srl_interp.scoring.profiles import Profile
from srl_interp.scoring.scorer import Task
from srl_interp.targets.attribution import Scores, attribution_scores, rank_units
from srl_interp.targets.contrast import Margins, margins_of
from srl_interp.targets.units import UnitTarget, context_rows, redirect_by_norm

DEFAULT_COUNT = 10
_AS_TRAINED: Any = None
MISFIT, POOR_FIT = 0.25, 0.5
"""The shares of a site's variance below which a trained dictionary is refused, and any dictionary is doubted."""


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


@dataclass(frozen=True, kw_only=True)
class FeatureTarget(UnitTarget):
    """Features of one block's dictionary. Their `traits` are how often they fire and how much they then write."""

    noun, trait, selections, doses = "features", "size", ("contrast", "attribution"), (1, 3, 10, 30, 100, 300)

    counts_shown = (1, 3, 10, 30)

    source: Features
    shared: dict[str, Any] = field(default_factory=dict, compare=False)
    """What is worked out once for the dictionary, and handed on to the controls."""

    @classmethod
    def from_options(cls, source: Features, options: Options, selection: str) -> Self:
        """The features that were given with a dictionary, or those to be selected from it."""
        return cls.to_select(options, selection, source=source) if source.features is None else cls._given(source)

    @classmethod
    def from_saved(cls, model: Model, saved: Removal) -> Self:
        if saved.dictionary is None:
            raise OptionError(
                "A saved result does not hold its dictionary. Pass Features(dictionary, ..., features=target)."
            )
        site: Any = saved.site
        return cls._given(Features(saved.dictionary, site=site, block=next(iter(saved.places)), features=saved))

    @classmethod
    def _given(cls, source: Features) -> Self:
        given: Any = source.features
        if isinstance(given, Removal):
            if (given.kind, given.site, list(given.places)) != ("features", source.site, [source.block]):
                raise OptionError(
                    f"That target holds {given.kind} of the site {given.site!r} in block {min(given.places)}."
                )
            given = given.places[source.block]
        if not (numbers := sorted({check_count("A feature", number, 0) for number in given})):
            raise OptionError("features= is empty. Name at least one, or leave it out to have them selected.")
        return cls(source=source, chosen={source.block: tuple(numbers)})

    @property
    def lowest_layer(self) -> int:
        return self.source.block + 1

    @cached_property
    def dictionary(self) -> Dictionary:
        """The user's dictionary, ready to run."""
        return self.shared.setdefault("dictionary", Dictionary(self.source.dictionary))

    def suited(self, model: Model) -> Model:
        """The model with the BOS that the dictionary was trained with. Another published model's is refused."""
        model.backend.site_name(self.source.site, self.source.block)
        if (name := self.dictionary.model_name) and model.revision and _bare_name(name) != _bare_name(model.name):
            raise OptionError(f"The dictionary was trained on {name}, and this model is {model.name}.")
        return replace(model, bos_first=True) if self.dictionary.needs_bos else model

    def afresh(self) -> Self:
        return replace(self, shared={})

    def _site(self, task: Task) -> str:
        return self.dictionary.site_in(task.model, self.source.site)

    def _profile(self, task: Task, on: str = "train") -> Profile:
        encode = self.shared.setdefault("encode", partial(self.dictionary.encode, self.source.site))
        return task.profiles.of_transformed(self._site(task), on, self.source.block, encode)

    def width(self, task: Task) -> int:
        return len(self._profile(task).mean)

    def _tokens(self, task: Task) -> Tensor:
        """Some training tokens' values at the site, shaped as a hook gets them."""
        model, site, block = task.model, self._site(task), self.source.block
        tokens = torch.from_numpy(task.profiles.of(site, "train", [block])[block].bank).to(model.device)[None]
        return tokens.unflatten(2, (model.n_heads, -1)) if site == "heads" else tokens

    @torch.no_grad()
    def explained(self, task: Task) -> float:
        """The share of the site's variance over training tokens that the dictionary reconstructs."""
        tokens, site = self._tokens(task), self.source.site
        states, rebuilt = (
            self.dictionary.as_trained(site, tokens),
            self.dictionary.decode(self.dictionary.encode(site, tokens)),
        )
        return float(1 - (states - rebuilt).square().sum() / (states - states.mean(1)).square().sum())

    @torch.no_grad()
    def _norms(self, task: Task) -> np.ndarray:
        """The norm of what each feature decodes to."""
        if "norms" not in self.shared:
            token, norms = self._tokens(task)[:, :1], []
            for rows in torch.arange(self.width(task), device=token.device).split(512):
                codes = torch.zeros_like(
                    self.dictionary.encode(self.source.site, token.repeat_interleave(len(rows) + 1, 1))
                )
                codes[0, torch.arange(len(rows)) + 1, rows] = 1
                decoded = self.dictionary.decode(codes)[0].float()
                norms.append((decoded[1:] - decoded[0]).norm(dim=1))
            self.shared["norms"] = torch.cat(norms).cpu().numpy()
        return self.shared["norms"]

    def _check_fit(self, task: Task) -> None:
        if self.dictionary.from_library and (share := self.explained(task)) < MISFIT:
            raise OptionError(
                f"The dictionary explains {share:.0%} of the variance at the site {self.source.site!r} of block "
                f"{self.source.block}, so it does not fit. Was it trained on this model, at this place?"
            )

    def warnings(self, task: Task, controls: Sequence[Self]) -> list[str]:
        notes, share = super().warnings(task, controls), self.explained(task)
        notes += _origin_warnings(self.dictionary.model_name, task.model)
        return notes + [f"The dictionary explains only {share:.0%} of its site's variance."] * (share < POOR_FIT)

    def traits(self, task: Task) -> dict[int, np.ndarray]:
        profile = self._profile(task)
        size = np.sqrt((profile.variance + profile.mean**2) / profile.rate.clip(1e-12)) * self._norms(task)
        return {self.source.block: np.stack([profile.rate, size])}

    def pushes(self, task: Task) -> dict[int, np.ndarray]:
        return {self.source.block: self._profile(task).change_size(task.protocol.method) * self._norms(task) ** 2}

    def redirect(self, task: Task, block: int, outlets: Sequence[int], random: np.random.Generator) -> Redirect:
        return redirect_by_norm(self._norms(task), self.chosen[block], outlets, random)

    def attribution(self, task: Task, role: str) -> tuple[Scores, Sequence[int]]:
        return attribution_scores(task, role, self._edit(task, None, task.protocol.positions)), [self.source.block]

    def _margins(self, task: Task, role: str) -> Margins:
        return margins_of(task, role, [self._profile(task, task.protocol.select_on)], [self._norms(task)])

    def rank(self, task: Task, role: str) -> list[tuple[int, int]]:
        self._check_fit(task)
        if self.selection == "attribution":
            return rank_units(*self.attribution(task, role))
        return self._in_block(self._margins(task, role))

    def _in_block(self, margins: Margins) -> list[tuple[int, int]]:
        return [(self.source.block, index) for _, index in margins.ranking()]

    def select(self, task: Task, role: str) -> Self:
        self._check_fit(task)
        count, width = self.count or DEFAULT_COUNT, self.width(task)
        if self.chosen:
            if (highest := max(self.chosen[self.source.block])) >= width:
                raise OptionError(f"There is no feature {highest}: the dictionary has features 0 to {width - 1}.")
            return self
        if self.selection == "attribution":
            return self.by_attribution(task, role, count)
        margins = self._margins(task, role)
        return self.clearest(role, self._in_block(margins), int(margins.clear.sum()), count)

    def _edit(self, task: Task, indices: Sequence[int] | None, positions: str) -> FeatureEdit:
        source, (method, positions) = self.source, task.way_of_editing(positions)
        profiles = {source.block: self._profile(task)}
        return FeatureEdit(
            self._site(task),
            {source.block: indices},
            method,
            positions,
            profiles,
            task.seed,
            dictionary=self.dictionary,
        )

    def removing(self, task: Task, positions: str) -> FeatureEdit:
        return self._edit(task, self.chosen[self.source.block], positions)

    def tables(self, task: Task, role: str) -> dict[str, list[dict[str, Any]]]:
        site = self._site(task)
        contexts = context_rows(task, role, self.chosen, site, partial(self.dictionary.encode, site))
        fit = {"site": self._site(task), "block": self.source.block, "variance_explained": self.explained(task)}
        return {"contexts": list(contexts), "dictionary": [fit]}

    def saved(self, task: Task, **parts: Any) -> Removal:
        return replace(super().saved(task, dictionary=self.source.dictionary), site=self.source.site)
