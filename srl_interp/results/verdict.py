"""The answers to an ablation's three questions, and their wording."""

from collections.abc import Mapping
from dataclasses import dataclass

from srl_interp.stats.verdicts import Finding, Reading

from .wording import bracket, signed

_MATTER = {
    "harms": "Yes. Removing them harms {role} more than removing matched random {noun} does",
    "helps": "In reverse. Removing them helps {role}, compared with removing matched random {noun}",
    "negligible": "No. Their effect on {role} is negligible: within {margin:g} {unit} of that of matched random {noun}",
    "inconclusive": "Inconclusive. Their effect on {role} cannot be told from that of matched random {noun}",
}
_SPECIFIC = {
    "harms": "Yes. Removing them harms {role} more than it harms {others}",
    "helps": "No. Removing them costs {role} less than it costs {others}",
    "negligible": "No. The difference between {role} and {others} is negligible: within {margin:g} {unit}",
    "inconclusive": "Inconclusive. The loss on {role} cannot be told from the loss on {others}",
}
_READS = {
    "role": "The role. The harm follows {role} in both grammatical functions",
    "position": "Position. The harm follows the grammatical function, whichever role has it",
    "general": "Neither. The damage is general",
    "inconclusive": "Inconclusive",
}


@dataclass(frozen=True)
class Verdict:
    """The answers to an ablation's three questions. `str()` gives them in plain words.

    Attributes:
        matter: Whether removing the `noun` costs the role more than removing matched random ones does.
        specific: Whether it costs the role more than it costs the `others`.
        reads: Whether the harm follows the role or the grammatical position, or is general. `evidence` says why.
    """

    role: str
    matter: Finding
    specific: Finding
    noun: str = "neurons"
    unit: str = "nats"
    reads: Reading = "inconclusive"
    evidence: str = "this run did not cross role with function"
    others: str = "other roles"

    def _answer(self, finding: Finding, wording: Mapping[str, str], figures: bool) -> str:
        if finding.estimate is None:
            return f"Inconclusive: {finding.reason}."
        others = f"the {self.others}" if self.others.endswith("s") else self.others
        rank = "" if finding.rank_p is None else f", rank p = {finding.rank_p:.3g}"
        names = {"role": self.role, "noun": self.noun, "unit": self.unit, "others": others}
        answer = wording[finding.answer].format(margin=finding.margin, **names)
        if not figures:
            return f"{answer}."
        return (
            f"{answer} ({signed(finding.estimate, 3)} {self.unit}, 95% interval {bracket(finding.interval, 3)}{rank}). "
            f"This run could detect about {finding.detectable:.2g} {self.unit}."
        )

    def lines(self, *, figures: bool = True) -> tuple[str, str, str]:
        """Each question with its answer, and with `figures` the estimate that the first two rest on."""
        return (
            f"Do the {self.noun} matter? {self._answer(self.matter, _MATTER, figures)}",
            f"Are they specific to {self.role}? {self._answer(self.specific, _SPECIFIC, figures)}",
            f"Role or position? {_READS[self.reads].format(role=self.role)}: {self.evidence}.",
        )

    def __str__(self) -> str:
        return "\n".join(self.lines())
