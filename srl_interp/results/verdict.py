"""The answers to an ablation's three questions, and their wording."""

from dataclasses import dataclass

from srl_interp.stats.verdicts import Finding, Reading

from .wording import bracket, signed

_MEASURES: dict[str | None, str] = {"margin": "margin", "preference": "preference", "log_prob": "log-probability"}
_READS = {
    "role": "The role. The {about}'s margin falls whether or not the {role} is the subject",
    "position": "Position. The harm to the {about} follows the grammatical function, whichever role has it",
    "general": "Neither. The {about} loses about as much of a contrast that needs no roles",
}


@dataclass(frozen=True)
class Verdict:
    """The answers to an ablation's three questions. `str()` gives them in plain words, with their figures.

    Attributes:
        matter: Whether ablating the `noun` costs the role more than ablating random ones does.
        specific: Whether it costs the role more than it costs the `others`. The `rival` is not among those.
        reads: Whether the harm follows the role or the grammatical position, or is general. `evidence` says why.
        about: What was scored: a "probe" on the model's states, or the "model" by its own answer.
        weak_probe: Whether the probe failed to beat a baseline, so that it has not been shown to read the role.
        also_harmed: Those of the other roles that are clearly harmed too.
    """

    role: str
    matter: Finding
    specific: Finding
    noun: str = "neurons"
    unit: str = "nats"
    reads: Reading = "inconclusive"
    evidence: str = "this run did not cross role with function"
    others: str = "other roles"
    rival: str | None = None
    about: str = "probe"
    weak_probe: bool = False
    also_harmed: tuple[str, ...] = ()

    def _amount(self, finding: Finding, nats: float) -> str:
        """A size without its sign: as a share of what was intact if there is one, and else in nats."""
        return f"{abs(nats / finding.intact):.0%}" if finding.intact else f"{abs(nats):.2f} {self.unit}"

    def _too_wide(self, finding: Finding) -> str:
        reach = self._amount(finding, finding.detectable or 0)
        return f"Inconclusive. An effect under {reach} could go unseen; more items or controls would decide"

    def _matter(self) -> str:
        matter = self.matter
        if matter.reason or matter.estimate is None:
            return f"Inconclusive: {matter.reason}"
        amount = self._amount(matter, matter.estimate)
        measure = _MEASURES.get(matter.measure, "score")
        average = "On average, its" if self.reads == "position" else "Its"
        return {
            "harms": f"Yes. Its {measure} falls by {amount} more than with random sets",
            "helps": f"In reverse. {average} {measure} is {amount} higher than with random sets",
            "negligible": f"No. {average} {measure} is within {self._amount(matter, matter.margin)} of that with "
            "random sets",
            "inconclusive": self._too_wide(matter),
        }[matter.answer]

    def _specific(self) -> str:
        specific = self.specific
        if specific.reason or specific.estimate is None:
            return f"Inconclusive: {specific.reason}"
        amount = self._amount(specific, specific.estimate)
        of_what = f" of its {_MEASURES.get(specific.measure, 'score')}" if specific.intact else ""
        too = ""
        if len(self.also_harmed) > 2:
            too = f", although {len(self.also_harmed)} of those clearly suffer too"
        elif self.also_harmed:
            too = f", although it also loses some for {' and '.join(self.also_harmed)}"
        return {
            "harms": f"Yes. The {self.about} loses {amount} more{of_what} there than for {self.others}{too}",
            "helps": f"No. The {self.about} loses {amount} less{of_what} there than for {self.others}",
            "negligible": f"No. The {self.about} loses as much there as for {self.others}, to within "
            + self._amount(specific, specific.margin),
            "inconclusive": self._too_wide(specific),
        }[specific.answer]

    def _reading(self, figures: bool) -> str:
        if self.reads == "inconclusive":
            return f"Inconclusive: {self.evidence}"
        answer = _READS[self.reads].format(about=self.about, role=self.role)
        return f"{answer}: {self.evidence}" if figures else answer

    def _figures(self, finding: Finding) -> str:
        if finding.interval is None:
            return ""
        rank = "" if finding.rank_p is None else f", rank p = {finding.rank_p:.3g}"
        return (
            f" The effect is {signed(finding.estimate, 3)} {self.unit} (95% interval {bracket(finding.interval, 3)}"
            f"{rank}), and this run could detect about {finding.detectable:.2g} {self.unit}."
        )

    def lines(self, *, figures: bool = True) -> tuple[str, str, str]:
        """Each question with its answer, and with `figures` the estimates that they rest on."""
        matter, specific = (self._figures(found) if figures else "" for found in (self.matter, self.specific))
        caveat = " But this probe has not been shown to read the role." if self.weak_probe else ""
        return (
            f"Do the {self.noun} matter to the {self.about}? {self._matter()}.{matter}{caveat}",
            f"Are they specific to {self.role}? {self._specific()}.{specific}",
            f"Role or position? {self._reading(figures)}.",
        )

    def __str__(self) -> str:
        return "\n".join(self.lines())
