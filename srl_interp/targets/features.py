"""A sparse dictionary's features as a target."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay
from srl_interp.hooks.directions import decode_site, encode_site, replace_features
from srl_interp.hooks.sites import bind
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.interventions import Intervention
from srl_interp.methods.recording import Profile
from srl_interp.models.model import Hook, Model
from srl_interp.options.choices import Site
from srl_interp.results.removal import Removal
from srl_interp.support.errors import OptionError, check_choice, check_count

from .attribution import rank_by_attribution
from .contexts import context_rows
from .rivals import Margins, margins_of
from .units import UnitTarget

DEFAULT_COUNT = 10


@dataclass(frozen=True, eq=False)
class Features:
    """A sparse dictionary of one site, to pass as `target=`. Its error is kept, so removing nothing changes nothing.

    Attributes:
        dictionary: Any object with `encode` and `decode`, from [token, width] to [token, feature] and back.
        site: What it was trained on: "residual" (after the block), "input" (before it), "mlp", "attention",
            "neurons" or "heads".
        block: The block, from 0.
        features: The features to remove, or a saved result's `target`. By default they are selected.

    Examples:
        >>> class Axes:
        ...     encode = decode = staticmethod(lambda x: x)
        >>> target = si.Features(Axes(), site="mlp", block=0, features=[3])
        >>> si.ablate("pythia-70m", data="minimal-pairs", limit=40, target=target).target.places
        {0: (3,)}
    """

    dictionary: Any
    site: Site = field(default="residual", kw_only=True)
    block: int = field(kw_only=True)
    features: Sequence[int] | Removal | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not all(callable(getattr(self.dictionary, name, None)) for name in ("encode", "decode")):
            raise OptionError(f"A dictionary needs encode and decode, which a {type(self.dictionary).__name__} lacks.")
        check_choice("site", self.site, get_args(Site))
        check_count("block", self.block, 0)


@dataclass(frozen=True, eq=False)
class FeatureEdit(Intervention):
    """An intervention whose coordinates are a dictionary's features."""

    dictionary: Any = None

    def key(self) -> None:
        """Nothing describes a user's object, so its scores are not cached."""

    def columns(self, block: int) -> None:
        """A feature writes to every coordinate of its site."""

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        values, where = self.replacement(block, batch, lay), lay(batch.positions(self.positions))
        return replace_features(model, self.dictionary, self.site, block, self.coordinates[block] or (), values, where)

    def tracking_hooks(self, model: Model, store: dict[int, tuple[Tensor, Tensor]]) -> list[Hook]:
        def track(value: Tensor) -> Tensor:
            features = encode_site(self.dictionary, value.detach()).detach()
            store[self.first_block] = features, torch.zeros_like(features, requires_grad=True)
            decoded = decode_site(self.dictionary, features + store[self.first_block][1])
            return value + (decoded - decoded.detach()).to(value.dtype).view(value.shape)

        return [bind(model, self.site, self.first_block, track)]


@dataclass(frozen=True, kw_only=True)
class FeatureTarget(UnitTarget):
    """Features of one block's dictionary. Controls match in how often they fire and in how much they then write."""

    noun, trait = "features", "size"

    source: Features
    selection: str = "contrast"
    shared: dict[str, Any] = field(default_factory=dict, compare=False)
    """What is worked out once for the dictionary, and handed on to the controls."""

    @property
    def lowest_layer(self) -> int:
        return self.source.block + 1

    def _profile(self, experiment: Experiment, on: str = "train") -> Profile:
        source = self.source
        experiment.model.backend.site_name(source.site, source.block)
        encode = self.shared.setdefault("encode", partial(encode_site, source.dictionary))
        return experiment.profiles.of_transformed(source.site, on, source.block, encode)

    def width(self, experiment: Experiment) -> int:
        return len(self._profile(experiment).mean)

    @torch.no_grad()
    def _norms(self, experiment: Experiment) -> np.ndarray:
        """The norm of what each feature decodes to."""
        if "norms" not in self.shared:
            model, dictionary, count, norms = experiment.model, self.source.dictionary, self.width(experiment), []
            widths = {"neurons": model.d_mlp, "heads": model.n_heads * model.hooked.cfg.d_head}
            ramp = torch.linspace(
                -1, 1, widths.get(self.source.site, model.d_model), device=model.device, dtype=model.dtype
            )
            for rows in torch.arange(count, device=model.device).split(512):
                features = torch.zeros_like(encode_site(dictionary, ramp.repeat(1, len(rows) + 1, 1)))
                features[0, torch.arange(len(rows)) + 1, rows] = 1
                decoded = decode_site(dictionary, features)[0].float()
                norms.append((decoded[1:] - decoded[0]).norm(dim=1))
            self.shared["norms"] = torch.cat(norms).cpu().numpy()
        found: np.ndarray = self.shared["norms"]
        return found

    def traits(self, experiment: Experiment) -> dict[int, np.ndarray]:
        profile = self._profile(experiment)
        size = np.sqrt((profile.variance + profile.mean**2) / profile.rate.clip(1e-12)) * self._norms(experiment)
        return {self.source.block: np.stack([profile.rate, size])}

    def _margins(self, experiment: Experiment, role: str) -> Margins:
        return margins_of(
            experiment, role, [self._profile(experiment, experiment.protocol.select_on)], [self._norms(experiment)]
        )

    def rank(self, experiment: Experiment, role: str) -> list[tuple[int, int]]:
        if self.selection == "attribution":
            return rank_by_attribution(experiment, role, self._edit(experiment, None, experiment.protocol.positions))
        return self._in_block(self._margins(experiment, role))

    def _in_block(self, margins: Margins) -> list[tuple[int, int]]:
        return [(self.source.block, index) for _, index in margins.ranking()]

    def select(self, experiment: Experiment, role: str) -> Self:
        count, width = self.count or DEFAULT_COUNT, self.width(experiment)
        if self.chosen:
            if (highest := max(self.chosen[self.source.block])) >= width:
                raise OptionError(f"There is no feature {highest}: the dictionary has features 0 to {width - 1}.")
            return self
        if self.selection == "attribution":
            if not (pairs := self.confirmed(experiment, role, count)):
                raise self.none_found(experiment, role, self.selection, "a larger limit")
            return self.holding(pairs)
        margins = self._margins(experiment, role)
        return self.clearest(role, self._in_block(margins), int(margins.clear.sum()), count)

    def _edit(self, experiment: Experiment, indices: Sequence[int] | None, positions: str) -> FeatureEdit:
        source, method = self.source, experiment.protocol.method
        profiles = {source.block: self._profile(experiment)}
        return FeatureEdit(
            source.site,
            {source.block: indices},
            method,
            positions,
            profiles,
            experiment.seed,
            dictionary=source.dictionary,
        )

    def edit(self, experiment: Experiment, positions: str) -> FeatureEdit:
        return self._edit(experiment, self.chosen[self.source.block], positions)

    def tables(self, experiment: Experiment, role: str) -> dict[str, list[dict[str, Any]]]:
        profiles = {self.source.block: self._profile(experiment, experiment.protocol.select_on)}
        return {"contexts": list(context_rows(experiment, self.chosen, profiles))}

    def saved(self, experiment: Experiment, **parts: Any) -> Removal:
        return super().saved(experiment, dictionary=self.source.dictionary)
