"""The presets of the pipeline. Each of their fields is also an option of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args, get_origin

from srl_interp.support.errors import OptionError, check_choice, check_count

from .choices import Aim, Fit, Layer, Match, Method, Metric, Pooling, Positions, PresetName, SelectOn, Uncertainty

READOUT_NAMES = ["predicate", "per-role", "single", "own"]
"""What `Protocol.readout` may be. Defining a subclass of `Readout` adds its name."""


_BEFORE_VERSION_3 = {"question": True, "select_for": "answer"}
"""What the studies did whose stored settings have every field but these."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How roles are read, and how neurons are chosen, removed and judged. The defaults are `standard`'s.

    Pass `protocol=Protocol(metric="subwords")` to change a row of `standard`, or
    `protocol=Protocol.named("crossed", controls=39)` to change one of another preset.

    Attributes:
        name: The preset that it starts from. "crossed" also sets role against grammatical function, in selection and
            in the verdict. "paper" also sets QA-SRL's labels and CKA's estimator.
        readout: One that knows the predicate, a linear one for each role, a single linear one, or a fine-tuned
            model's own.
        question: Whether the question is put before the sentence. Without it, each sentence is run once for all its
            questions. `named` turns it on for a linear readout and for positions="question".
        layer: The layer read: "best" (chosen on training sentences), "final", or a number of blocks.
        fit: How a linear readout is fitted: regularised and to convergence, or by the paper's AdamW schedule.
        metric: F1 in words against the best gold answer, or in subwords against the first.
        pooling: A neuron's activation for a question is its mean over the answer, or over the sequence.
        select_on: The split on which neurons are chosen and AdamW stops early. "scored" is the paper's flaw.
        select_for: What selection by effect goes by: the margin over the rival role where there is one, or the
            role's own answer.
        method: What replaces an activation: zero, its training mean, or that of a random training token.
        positions: Where it is replaced. "after-first" spares position 0, an attention sink.
        controls: The number of random sets.
        match: Whether they match in block and "count" alone, or in "variance" too, or are also rescaled to "change"
            the stream by as much as the target does.
        seeds: The number of readouts fitted by AdamW, with seeds `seed + 1000 k`.
        uncertainty: A 95% bootstrap interval over sentences, or mean ± sd over seeds.
        others: About how many questions of other roles are scored, to judge specificity.
        margin: An effect on log-probability within this many nats of zero is negligible.

    Examples:
        >>> si.Protocol.named("paper", select_on="train").changes
        {'select_on': 'train'}
    """

    name: PresetName = "standard"
    readout: str = "per-role"
    question: bool = True
    layer: Layer = "best"
    fit: Fit = "converged"
    metric: Metric = "words"
    pooling: Pooling = "answer"
    select_on: SelectOn = "train"
    select_for: Aim = "answer"
    method: Method = "mean"
    positions: Positions = "after-first"
    controls: int = 20
    match: Match = "variance"
    seeds: int = 1
    uncertainty: Uncertainty = "bootstrap"
    others: int = 300
    margin: float = 0.05

    def __post_init__(self) -> None:
        check_choice("readout", self.readout, READOUT_NAMES)
        for field in fields(self):
            if get_origin(field.type) is Literal:
                check_choice(field.name, getattr(self, field.name), get_args(field.type))
        for option, least in (("controls", 0), ("others", 0), ("seeds", 1)):
            object.__setattr__(self, option, check_count(option, getattr(self, option), least))
        if self.layer not in ("best", "final"):
            if isinstance(self.layer, str):
                raise OptionError(f"layer must be 'best', 'final' or a number, not {self.layer!r}.")
            object.__setattr__(self, "layer", "final" if self.layer == -1 else check_count("layer", self.layer, 0))
        if not isinstance(self.margin, int | float) or not 0 < self.margin < float("inf"):
            raise OptionError(f"margin must be a positive number of nats, not {self.margin!r}.")
        if not isinstance(self.question, bool):
            raise OptionError(f"question must be True or False, not {self.question!r:.40}.")
        if not self.question and (self.positions == "question" or self.readout in ("single", "own")):
            needy = "positions='question'" if self.positions == "question" else f"readout={self.readout!r}"
            raise OptionError(f"{needy} needs the question in the input. Set question=True.")
        if self.uncertainty == "seeds" and self.seeds < 2:
            raise OptionError("uncertainty='seeds' needs at least 2 seeds. Raise seeds, or use 'bootstrap'.")

    @classmethod
    def named(cls, preset: "str | Protocol | Mapping[str, Any]", /, **changes: Any) -> "Protocol":
        """A preset with some fields changed. A change of None keeps the preset's value.

        The preset may also be the mapping in a result's `settings["protocol"]`.
        """
        if isinstance(preset, Mapping):
            if preset.keys() == {field.name for field in fields(cls)} - _BEFORE_VERSION_3.keys():
                preset = {**preset, **_BEFORE_VERSION_3}
            changes = {**preset, **{key: value for key, value in changes.items() if value is not None}}
            preset = changes.pop("name", "standard")
        if not isinstance(preset, Protocol):
            check_choice("protocol", preset, PRESETS)
            preset = PRESETS[preset]
        for option in changes:
            check_choice("protocol option", option, [field.name for field in fields(cls)])
        changes = {option: value for option, value in changes.items() if value is not None}
        if preset.crossed and (
            changes.get("readout", "predicate") != "predicate" or changes.get("positions") == "question"
        ):
            changes = {"question": True} | changes
        return replace(preset, **changes)

    @property
    def crossed(self) -> bool:
        """Whether role is set against grammatical function."""
        return self.name == "crossed"

    @property
    def changes(self) -> dict[str, Any]:
        """The fields that differ from the preset of the same name."""
        preset = PRESETS[self.name]
        return {key: value for key, value in vars(self).items() if value != getattr(preset, key)}


PRESETS: dict[str, Protocol] = {
    "crossed": Protocol(
        name="crossed", readout="predicate", question=False, select_for="margin", match="change", controls=10
    ),
    "standard": Protocol(),
    "paper": Protocol(
        name="paper",
        readout="single",
        layer="final",
        fit="adamw",
        metric="subwords",
        pooling="sequence",
        select_on="scored",
        method="zero",
        positions="all",
        controls=5,
        match="count",
        seeds=5,
        uncertainty="seeds",
    ),
}


def seed_series(seed: int, count: int) -> list[int]:
    """The seeds of a study with several: `seed + 1000 k`, as in the paper."""
    return [seed + 1000 * index for index in range(count)]


def is_preset_value(protocol: "str | Protocol | Mapping[str, Any]", field: str) -> bool:
    """Whether the caller left this field to the preset, so that a verb may give it a default of its own."""
    return isinstance(protocol, str) or (isinstance(protocol, Mapping) and field not in protocol)
