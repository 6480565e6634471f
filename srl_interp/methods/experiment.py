"""A model, its questions and a protocol, with the cached steps that every study shares."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from srl_interp.engine.cache import Cache
from srl_interp.engine.encoding import Encoded, hash_items
from srl_interp.models.model import Model
from srl_interp.readouts.spans import Scores, SpanReadout, find_span_head
from srl_interp.support.errors import DataError, OptionError
from srl_interp.support.hashing import digest

from .interventions import Intervention
from .probing import MIN_QUESTIONS, fit_readouts, head_roles, score_layers, score_variants
from .protocols import Protocol
from .recording import Profile, Recorder
from .samples import Samples, hold_out, resample

LAYER_SAMPLE = 1200
"""Training questions on which the layer is chosen; a third of them are held out to judge."""
PROFILE_SAMPLE = 8000
"""The most questions whose activations are kept for means and selection."""
VARIANTS_AT_ONCE = 32
"""Scores are cached after this many variants, so that an interrupted run loses no more."""


class Experiment:
    """Each step runs when it is first needed, and at most once for the same content.

    `lowest` is the lowest layer that may be read.
    """

    def __init__(
        self,
        model: Model,
        samples: Samples,
        protocol: Protocol,
        cache: Cache,
        *,
        lowest: int = 1,
    ) -> None:
        self.model, self.samples, self.protocol, self.lowest = model, samples, protocol, lowest
        self.head = find_span_head(model) if protocol.readout == "own" else None
        self.identity = model.describe()
        self.cache = Cache(None) if self.identity["user_hooks"] else cache
        self.seed = samples.seed
        self._profiles: dict[tuple[str, str, int], Profile] = {}
        self._profiled: dict[str, list[Encoded]] = {}
        if protocol.fit == "converged" and protocol.seeds > 1 and self.head is None:
            raise OptionError("A converged head is the same for every seed. Use seeds=1, or fit='adamw'.")
        used = chain(samples.pool, samples.corpus.train)
        if protocol.positions == "predicate" and not all(example.predicate_span for example in used):
            raise DataError("positions='predicate' needs the predicate's place in every training and scored sentence.")

    def key(self, items: Sequence[Encoded], *parts: Any) -> list[Any]:
        return [self.identity["fingerprint"], hash_items(items), *parts]

    @cached_property
    def layer(self) -> int:
        """The layer read. The best is the one whose heads give held-out training answers the most probability."""
        asked, top = self.protocol.layer, self.model.n_layers
        if self.head is not None and asked not in ("best", "final", top):
            raise OptionError("A fine-tuned model's own head reads the final layer. Drop layer=, or fit a new readout.")
        if asked == "final" or self.head is not None or (asked == "best" and self.lowest == top):
            return top
        if isinstance(asked, int):
            if not self.lowest <= asked <= top:
                raise OptionError(
                    f"layer must be from {self.lowest} to {top}, not {asked}. It counts the blocks that run before "
                    f"the readout, so block {self.lowest - 1} has no effect on any lower layer."
                )
            return asked
        items = resample(self.samples.train, LAYER_SAMPLE, "layer", self.seed)
        rule = Protocol(readout=self.protocol.readout)

        def compute() -> dict[str, np.ndarray]:
            fit, held = hold_out(items, 1 / 3, "layer", self.seed)
            roles = head_roles(fit, rule, least=1)
            held = [item for item in held if not roles or item.example.role in roles]
            if not held:
                raise DataError("There are too few training sentences to choose a layer. Pass layer=.")
            readouts = fit_readouts(self.model, fit, range(1, top + 1), roles, rule, seed=self.seed)
            scores = score_layers(self.model, held, readouts, rule.metric)
            return {"log_prob": np.array([layer.log_prob.mean() for layer in scores.values()])}

        quality = self.cache.fetch("layers", self.key(items, rule.readout, self.seed), compute)["log_prob"]
        return self.lowest + int(quality[self.lowest - 1 :].argmax())

    def fit(
        self, layers: Sequence[int], *, variant: Intervention | None = None, recorders: Sequence[Recorder] = ()
    ) -> dict[int, SpanReadout]:
        """The protocol's readout at each layer, of the model as it is or under an intervention."""
        protocol, samples = self.protocol, self.samples
        items, held = samples.stopping(protocol.select_on) if protocol.fit == "adamw" else (samples.train, [])
        present = {item.example.role for item in items}
        roles = tuple(role for role in head_roles(samples.train, protocol) if role in present)
        if protocol.readout == "per-role" and not roles:
            raise DataError(f"No role of {samples.corpus.name} has {MIN_QUESTIONS} training questions. Add some.")
        stopping = [hash_items(held), self.seed, protocol.seeds] if protocol.fit == "adamw" else None
        key = self.key(items, roles, stopping, variant and variant.key())
        found = {layer: self.cache.get("probe", [*key, layer]) for layer in layers}
        readouts = {layer: SpanReadout(torch.from_numpy(hit["weight"]), roles) for layer, hit in found.items() if hit}
        if missing := [layer for layer in layers if layer not in readouts]:
            readouts |= fit_readouts(
                self.model,
                items,
                missing,
                roles,
                protocol,
                seed=self.seed,
                held_out=held,
                recorders=recorders,
                variant=variant,
            )
            for layer in missing:
                self.cache.put("probe", [*key, layer], {"weight": readouts[layer].weight.numpy()})
        return {layer: readouts[layer] for layer in layers}

    @cached_property
    def readout(self) -> SpanReadout:
        return self.head or self.fit([self.layer])[self.layer]

    def prepare(self, *sites: str) -> None:
        """Fit the readout and profile these sites below it (the neurons, by default) in one pass, not one each."""
        on = "train" if sites else self.protocol.select_on
        recorders = {site: self._recorder(site, on, range(self.layer)) for site in sites or ["neurons"]}
        if self.head is None:
            self.readout = self.fit([self.layer], recorders=list(recorders.values()))[self.layer]
        for recorder in recorders.values():
            self._keep(recorder, on)

    def profiled(self, on: str) -> list[Encoded]:
        """The questions behind a profile, in the order of its pooled rows."""
        if on not in self._profiled:
            items = self.samples.train if on == "train" else self.samples.scored
            self._profiled[on] = resample(items, PROFILE_SAMPLE, "profile", self.seed, per_role=MIN_QUESTIONS)
        return self._profiled[on]

    def _recorder(self, site: str, on: str, blocks: Sequence[int]) -> Recorder:
        """Take what the cache has of these profiles, and give a recorder for the rest."""
        items, pooling = self.profiled(on), self.protocol.pooling if site == "neurons" else None
        key, missing = self.key(items, site, pooling), []
        for block in blocks:
            if (site, on, block) not in self._profiles:
                if hit := self.cache.get("activations", [*key, block]):
                    self._profiles[site, on, block] = Profile(**hit)
                else:
                    missing.append(block)
        return Recorder(items, site, missing, pooling)

    def _keep(self, recorder: Recorder, on: str) -> None:
        if profiles := recorder.finish(self.model):
            key = self.key(self.profiled(on), recorder.site, recorder.pooling)
            for block, profile in profiles.items():
                self.cache.put("activations", [*key, block], vars(profile))
                self._profiles[recorder.site, on, block] = profile

    def profiles(self, site: str, on: str, blocks: Sequence[int]) -> dict[int, Profile]:
        """The site's statistics in each block, over the "train" or the "scored" questions."""
        if any((site, on, block) not in self._profiles for block in blocks):
            self._keep(self._recorder(site, on, blocks), on)
        return {block: self._profiles[site, on, block] for block in blocks}

    def intervention(self, targets: Mapping[int, Sequence[int] | None], site: str = "neurons") -> Intervention:
        method = self.protocol.method
        profiles = {} if method == "zero" else self.profiles(site, "train", list(targets))
        in_place = not self.identity["user_hooks"]
        return Intervention(site, targets, method, self.protocol.positions, profiles, self.seed, in_place)

    def score(
        self,
        items: Sequence[Encoded],
        variants: Sequence[Intervention | None],
        label: str = "Scoring",
        readout: SpanReadout | None = None,
    ) -> list[Scores]:
        """The scores under each variant; None is the unedited model."""
        readout, metric = readout or self.readout, self.protocol.metric
        base = self.key(items, self.layer, metric, readout.roles, digest(readout.weight.numpy()))
        keys = [[*base, variant and variant.key()] for variant in variants]
        found = {index: Scores(**hit) for index, key in enumerate(keys) if (hit := self.cache.get("scores", key))}
        while some := [index for index in range(len(variants)) if index not in found][:VARIANTS_AT_ONCE]:
            fresh = score_variants(self.model, items, self.layer, readout, [variants[i] for i in some], metric, label)
            for index, scores in zip(some, fresh, strict=True):
                self.cache.put("scores", keys[index], vars(scores))
                found[index] = scores
        return [found[index] for index in range(len(variants))]

    def others(self, role: str) -> list[Encoded]:
        """A sample of the other roles' scored questions."""
        fitted = head_roles(self.samples.train, self.protocol)
        rest = [i for i in self.samples.scorable if i.example.role != role and (not fitted or i.example.role in fitted)]
        size = min(self.protocol.others, self.samples.limit or self.protocol.others)
        return resample(rest, size, "others", self.seed) if size else []
