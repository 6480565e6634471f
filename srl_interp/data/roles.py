"""Role names, and the role that a QA-SRL question's form implies."""

import re
from dataclasses import dataclass

ROLES = ("Agent", "Theme", "Other", "Location", "Time", "Manner", "Cause", "Direction")
UNKNOWN = "Unknown"
ODD_QUESTION = "not a QA-SRL question word"

_MODIFIERS = {"LOC": "Location", "TMP": "Time", "MNR": "Manner", "CAU": "Cause", "DIR": "Direction"}
_NAMES = {role.casefold(): role for role in (*ROLES, UNKNOWN)} | {"patient": "Theme"}
_PROPBANK = re.compile(r"(?:[RC]-)?A(?:RG)?(?:(?P<number>[0-6A])(?:-\w+)?|M-(?P<modifier>[A-Z]{3}))", re.IGNORECASE)
_ADJUNCTS = {"when": "Time", "where": "Location", "how": "Manner", "why": "Cause"}
_BE = {"be", "been", "being", "am", "is", "are", "was", "were"}


def canonical_role(name: str) -> str:
    """Collapse a known role or a PropBank label. Any other name is a user's own role, and is kept."""
    name = name.strip()
    if match := _PROPBANK.fullmatch(name):
        if match["modifier"]:
            return _MODIFIERS.get(match["modifier"].upper(), "Other")
        return {"0": "Agent", "1": "Theme"}.get(match["number"], "Other")
    return _NAMES.get(name.casefold(), name)


@dataclass(frozen=True)
class Slots:
    """The seven slots of a QA-SRL question. An empty slot is an empty string."""

    wh: str
    aux: str
    subject: str
    verb: str
    object: str
    preposition: str
    second_object: str

    @classmethod
    def parse(cls, *slots: str) -> "Slots":
        return cls(*("" if slot.strip() == "_" else slot.strip().lower() for slot in slots))

    @property
    def question(self) -> str:
        text = " ".join(slot for slot in vars(self).values() if slot).replace(" n't", "n't")
        return f"{text[:1].upper()}{text[1:]}?"

    @property
    def known(self) -> bool:
        """Whether the question word is one of QA-SRL's. Any other would be taken for Other without a sign."""
        return self.wh in (*_ADJUNCTS, "who", "what", "how much", "how long")

    @property
    def looks_passive(self) -> bool:
        """A form of *be* before a verb that is not an -ing form."""
        *helpers, verb = [*self.aux.replace("n't", "").split(), *(self.verb or "_").split()]
        return bool(_BE.intersection(helpers)) and not verb.endswith("ing")

    def role(self, passive: bool) -> str:
        if self.wh in _ADJUNCTS:
            return _ADJUNCTS[self.wh]
        if self.wh not in ("who", "what"):
            return "Other"
        if not self.subject:
            return "Theme" if passive else "Agent"
        stranded = bool(self.preposition) and not self.second_object
        if passive:
            return "Agent" if stranded and self.preposition == "by" else "Other"
        return "Other" if self.object or stranded else "Theme"
