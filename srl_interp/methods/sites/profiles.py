"""The statistics of a model's sites over a task's inputs, each recorded at most once."""

from collections.abc import Callable, Sequence
from functools import cache

from srl_interp.engine.encoding import Input
from srl_interp.engine.runner import Runner
from srl_interp.options.protocols import Protocol

from .recording import Profile, Recorder, Transform

POOLED_SITES = ("neurons", "input")
"""The sites at which selection compares inputs."""


class Profiles:
    """Gives a site's `Profile` in any block, from the cache if it can.

    Attributes:
        inputs: From "train" or "scored" to the inputs behind a profile, in the order of its pooled rows.
    """

    def __init__(self, runner: Runner, inputs: Callable[[str], Sequence[Input]], protocol: Protocol) -> None:
        self.runner, self.inputs, self.select_on = runner, cache(inputs), protocol.select_on
        self.poolings = (protocol.pooling, "sentence") if protocol.crossed else (protocol.pooling,)
        self._known: dict[tuple[str, str, int], Profile] = {}
        self._transformed: dict[tuple[str, str, int, Transform], Profile] = {}

    def split_for(self, site: str) -> str:
        """Which inputs a site's profile is first needed on."""
        return self.select_on if site in POOLED_SITES else "train"

    def _has(self, site: str, on: str, block: int, pooled: bool) -> bool:
        profile = self._known.get((site, on, block))
        return profile is not None and (len(profile.pooled) > 0 or not pooled)

    def recorder(self, site: str, on: str, blocks: Sequence[int], *, pooled: bool = False) -> Recorder:
        """Take what the cache has of these profiles, and give a recorder for the rest, to join another job's pass."""
        pooled = pooled and site in POOLED_SITES
        items, poolings = self.inputs(on), self.poolings if pooled else ()
        key, missing = self.runner.key(items, site, poolings), []
        for block in blocks:
            if not self._has(site, on, block, pooled):
                if hit := self.runner.cache.get("activations", [*key, block]):
                    self._known[site, on, block] = Profile(**hit)
                else:
                    missing.append(block)
        return Recorder(items, site, missing, poolings)

    def keep(self, recorder: Recorder, on: str) -> None:
        """Let a recorder finish, and keep its profiles."""
        if profiles := recorder.finish(self.runner.model):
            key = self.runner.key(self.inputs(on), recorder.site, recorder.poolings)
            for block, profile in profiles.items():
                self.runner.cache.put("activations", [*key, block], vars(profile))
                self._known[recorder.site, on, block] = profile

    def of_transformed(self, site: str, on: str, block: int, transform: Transform) -> Profile:
        """The profile of a function of a site, such as a dictionary's features. It is not cached on disk."""
        if (key := (site, on, block, transform)) not in self._transformed:
            recorder = Recorder(self.inputs(on), site, [block], self.poolings, transform)
            self._transformed[key] = recorder.finish(self.runner.model)[block]
        return self._transformed[key]

    def of(self, site: str, on: str, blocks: Sequence[int], *, pooled: bool = False) -> dict[int, Profile]:
        """The site's profile in each of these blocks. A row for each input takes much memory, so `pooled` asks."""
        if not all(self._has(site, on, block, pooled) for block in blocks):
            self.keep(self.recorder(site, on, blocks, pooled=pooled), on)
        return {block: self._known[site, on, block] for block in blocks}
