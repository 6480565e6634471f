"""The statistics of a model's sites over a run's questions, each recorded at most once."""

from collections.abc import Sequence

from srl_interp.engine.encoding import Encoded
from srl_interp.engine.runner import Runner
from srl_interp.options.protocols import Protocol

from .recording import Profile, Recorder, Transform
from .samples import MIN_QUESTIONS, Samples, subsample

PROFILE_SAMPLE = 8000
"""The most questions whose activations are kept for means and selection."""
CROSSED_SAMPLE = 2000
"""The same under `crossed`, which keeps two rows for each question and adds as many of its companion's."""
POOLED_SITES = ("neurons", "input")
"""The sites at which selection compares questions."""


class Profiles:
    """Gives a site's `Profile` in any block, over the "train" or the "scored" questions, from the cache if it can."""

    def __init__(self, runner: Runner, samples: Samples, protocol: Protocol) -> None:
        self.runner, self.samples, self.crossed = runner, samples, protocol.crossed
        self.poolings = (protocol.pooling, "sentence") if protocol.crossed else (protocol.pooling,)
        self._known: dict[tuple[str, str, int], Profile] = {}
        self._transformed: dict[tuple[str, str, int, Transform], Profile] = {}
        self._questions: dict[str, list[Encoded]] = {}

    def questions(self, on: str) -> list[Encoded]:
        """The questions behind a profile, in the order of its pooled rows."""
        if on not in self._questions:
            items = self.samples.train if on == "train" else self.samples.in_order(self.samples.scored)
            size, companion = CROSSED_SAMPLE if self.crossed else PROFILE_SAMPLE, self.samples.companion
            own = subsample(items, size, "profile", self.samples.seed, per_role=MIN_QUESTIONS)
            added = subsample(companion.train, size, "profile", self.samples.seed) if companion else []
            self._questions[on] = self.samples.profiled(own) + added
        return self._questions[on]

    def recorder(self, site: str, on: str, blocks: Sequence[int]) -> Recorder:
        """Take what the cache has of these profiles, and give a recorder for the rest, to join another job's pass."""
        items, poolings = self.questions(on), self.poolings if site in POOLED_SITES else ()
        key, missing = self.runner.key(items, site, poolings), []
        for block in blocks:
            if (site, on, block) not in self._known:
                if hit := self.runner.cache.get("activations", [*key, block]):
                    self._known[site, on, block] = Profile(**hit)
                else:
                    missing.append(block)
        return Recorder(items, site, missing, poolings)

    def keep(self, recorder: Recorder, on: str) -> None:
        """Let a recorder finish, and keep its profiles."""
        if profiles := recorder.finish(self.runner.model):
            key = self.runner.key(self.questions(on), recorder.site, recorder.poolings)
            for block, profile in profiles.items():
                self.runner.cache.put("activations", [*key, block], vars(profile))
                self._known[recorder.site, on, block] = profile

    def of_transformed(self, site: str, on: str, block: int, transform: Transform) -> Profile:
        """The profile of a function of a site, such as a dictionary's features. It is not cached on disk."""
        if (key := (site, on, block, transform)) not in self._transformed:
            recorder = Recorder(self.questions(on), site, [block], self.poolings, transform)
            self._transformed[key] = recorder.finish(self.runner.model)[block]
        return self._transformed[key]

    def of(self, site: str, on: str, blocks: Sequence[int]) -> dict[int, Profile]:
        """The site's profile in each of these blocks."""
        if any((site, on, block) not in self._known for block in blocks):
            self.keep(self.recorder(site, on, blocks), on)
        return {block: self._known[site, on, block] for block in blocks}
