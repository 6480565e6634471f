"""The protocol of a study: how roles are read, and how targets are chosen, ablated and judged.

A protocol is one of three presets, with any changes to its fields. The file begins with the words that options choose
from, which a type checker, a recipe and the command line all check.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

from srl_interp.errors import OptionError, check_choice, check_count

PresetName = Literal["crossed", "standard", "paper"]
Split = Literal["train", "dev", "validation", "test"]
Layer = int | Literal["best", "final"]
Fit = Literal["converged", "adamw"]
Metric = Literal["words", "subwords"]
Pooling = Literal["answer", "sequence"]
SelectOn = Literal["train", "scored"]
Selection = Literal["contrast", "pca", "attribution"]
Method = Literal["word-mean", "mean", "zero", "resample"]
Positions = Literal["all", "after-first", "question", "sentence", "answer", "predicate"]
Match = Literal["change", "variance", "count"]
Aim = Literal["margin", "answer"]
Uncertainty = Literal["bootstrap", "seeds"]
Component = Literal["layer", "attention", "mlp", "head", "edge"]
Unit = Literal["bits", "nats"]
TargetName = Literal["neurons", "heads", "subspace"]
Site = Literal["neurons", "mlp", "heads", "attention", "residual", "input"]
"""A place in a block. "neurons" is the MLP after its nonlinearity, and "mlp" is its output. "heads" is each head's
output before they are projected, and "attention" is the layer's output. "input" and "residual" are the residual stream
before and after the block."""

Size = Literal["tiny", "small", "base", "medium"]
Regime = Literal["full", "frozen", "random", "sep-only", "head"]
Precision = Literal["no", "fp16", "bf16"]
Checkpoints = int | Literal["log"]
Predicates = Literal["verbs", "all"]
Executor = Literal["local", "slurm"]

Rule = Literal["stable", "paper", "secant", "anchored"]
WordRule = Literal["stable", "paper", "secant", "anchored", "shapley"]
Thresholds = Literal["dev", "argmax"]
SpecialPart = Literal["gamma", "delta"]
ClassifierMode = Literal["full", "frozen"]
Subset = Literal["all", "filtered"]


PROBE_NAMES = ["predicate", "per-role", "single", "own"]
"""What `Protocol.readout` may be. Defining a subclass of `Probe` adds its name."""


_PRESET: Any = None
"""The default of every field, which stands for the preset's value."""

_STANDARD: dict[str, Any] = {
    "readout": "per-role",
    "question": True,
    "layer": "best",
    "fit": "converged",
    "metric": "words",
    "pooling": "answer",
    "select_on": "train",
    "select_for": "answer",
    "method": "mean",
    "positions": "after-first",
    "controls": 20,
    "match": "variance",
    "seeds": 1,
    "uncertainty": "bootstrap",
    "others": 300,
    "margin": 0.05,
}
PRESETS: dict[str, dict[str, Any]] = {
    "crossed": {
        **_STANDARD,
        "readout": "predicate",
        "question": False,
        "select_for": "margin",
        "method": "word-mean",
        "controls": 10,
        "match": "change",
    },
    "standard": _STANDARD,
    "paper": {
        **_STANDARD,
        "readout": "single",
        "layer": "final",
        "fit": "adamw",
        "metric": "subwords",
        "pooling": "sequence",
        "select_on": "scored",
        "method": "zero",
        "positions": "all",
        "controls": 5,
        "match": "count",
        "seeds": 5,
        "uncertainty": "seeds",
    },
}


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What a preset decides beyond its fields.

    Attributes:
        crossed: Whether role is set against grammatical function, in selection and in the verdict.
        selection: How units are selected through a probe, unless `select=` says.
        corpus: The default corpus.
        qasrl_labels: Where QA-SRL's roles come from, if not from its questions.
        debiased_cka: Whether `cka` uses the debiased estimator, unless `debiased=` says.
        circuit_seeds: The number of probes that `circuit` fits, if that is not the field `seeds`.
        counts_every_loss: Whether `circuit` counts a loss as importance even if it cannot be told from noise.
    """

    crossed: bool = False
    selection: Selection = "pca"
    corpus: str = "everyday"
    qasrl_labels: str | None = None
    debiased_cka: bool = True
    circuit_seeds: int | None = None
    counts_every_loss: bool = False


_CONVENTIONS = {
    "crossed": Conventions(crossed=True, selection="attribution"),
    "standard": Conventions(),
    "paper": Conventions(
        corpus="qasrl", qasrl_labels="propbank", debiased_cka=False, circuit_seeds=3, counts_every_loss=True
    ),
}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How roles are read, and how neurons are chosen, ablated and judged: a preset, with any changes to it.

    `Protocol(controls=39)` changes one field of the verb's default preset, which for `ablate` is `crossed`.
    `Protocol(name="paper", select_on="train")`, or `Protocol.named("paper", select_on="train")`, changes another's.

    Attributes:
        name: The preset that it starts from. "crossed" also sets role against grammatical function, in selection and
            in the verdict. "paper" also sets QA-SRL's labels and CKA's estimator.
        readout: The probe: one that knows the predicate, a linear one for each role, a single linear one, or a
            fine-tuned model's own.
        question: Whether the question is put before the sentence. Without it, each sentence is run once for all its
            questions. A linear probe and positions="question" turn it on.
        layer: The layer read: "best" (chosen on training sentences), "final", or a number of blocks.
        fit: How a linear probe is fitted: regularised and to convergence, or by the paper's AdamW schedule.
        metric: F1 in words against the best gold answer, or in subwords against the first.
        pooling: A neuron's activation for a question is its mean over the answer, or over the sequence.
        select_on: The split on which neurons are chosen and AdamW stops early. "scored" is the paper's flaw.
        select_for: What selection by effect goes by: the margin over the rival role where there is one, or the
            role's own answer.
        method: What replaces an activation: its mean on that token ("word-mean"), its training mean, zero, or that of
            a random training token. Left to `crossed`, it is "word-mean" for neurons and features that are found
            through a probe, and "mean" for everything else.
        positions: Where it is replaced. "after-first" spares position 0, an attention sink.
        controls: The number of random sets.
        match: Whether they match in block and "count" alone, or in "variance" too, or in how much their ablation
            would "change" the residual stream.
        seeds: The number of probes fitted by AdamW, with seeds `seed + 1000 k`.
        uncertainty: A 95% bootstrap interval over sentences, or mean ± sd over seeds.
        others: About how many questions of other roles are scored, to judge specificity.
        margin: An effect within this share of what is intact is negligible. For a log-probability, that is as many
            nats.

    Examples:
        >>> si.Protocol.named("paper", select_on="train").changes
        {'select_on': 'train'}
    """

    name: PresetName = _PRESET
    readout: str = _PRESET
    question: bool = _PRESET
    layer: Layer = _PRESET
    fit: Fit = _PRESET
    metric: Metric = _PRESET
    pooling: Pooling = _PRESET
    select_on: SelectOn = _PRESET
    select_for: Aim = _PRESET
    method: Method = _PRESET
    positions: Positions = _PRESET
    controls: int = _PRESET
    match: Match = _PRESET
    seeds: int = _PRESET
    uncertainty: Uncertainty = _PRESET
    others: int = _PRESET
    margin: float = _PRESET
    _given: Mapping[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        given = {name: value for name, value in self.to_dict().items() if value is not None}
        object.__setattr__(self, "_given", given)

        name = given.get("name", "crossed")
        check_choice("protocol", name, PRESETS)
        values = {"name": name, **PRESETS[name]}
        if given.get("readout", "predicate") != "predicate" or given.get("positions") == "question":
            values["question"] = True
        for option, value in (values | given).items():
            object.__setattr__(self, option, value)
        self._check()

    def _check(self) -> None:
        check_choice("readout", self.readout, PROBE_NAMES)
        for option in fields(self):
            if get_origin(option.type) is Literal:
                check_choice(option.name, getattr(self, option.name), get_args(option.type))
        for count, least in (("controls", 0), ("others", 0), ("seeds", 1)):
            object.__setattr__(self, count, check_count(count, getattr(self, count), least))
        if self.layer not in ("best", "final"):
            if isinstance(self.layer, str):
                raise OptionError(f"layer must be 'best', 'final' or a number, not {self.layer!r}.")
            object.__setattr__(self, "layer", "final" if self.layer == -1 else check_count("layer", self.layer, 0))
        if not isinstance(self.margin, int | float) or not 0 < self.margin < float("inf"):
            raise OptionError(f"margin must be a positive share, such as 0.05, not {self.margin!r}.")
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
        fields_given = given_fields(preset)
        for option in (*fields_given, *changes):
            check_choice("protocol option", option, ["name", *_STANDARD])
        changes = {option: value for option, value in changes.items() if value is not None}
        if changes.get("readout", "predicate") != "predicate" or changes.get("positions") == "question":
            fields_given.pop("question", None)  # these changes need the question, whatever was recorded before
        return cls(**(fields_given | changes))

    def to_dict(self) -> dict[str, Any]:
        """Every field, as a result's settings hold them."""
        return {name: getattr(self, name) for name in ("name", *_STANDARD)}

    @property
    def conventions(self) -> Conventions:
        """What its preset decides beyond the fields."""
        return _CONVENTIONS[self.name]

    @property
    def crossed(self) -> bool:
        """Whether role is set against grammatical function."""
        return self.conventions.crossed

    @property
    def changes(self) -> dict[str, Any]:
        """The fields that differ from the preset of the same name."""
        return {key: getattr(self, key) for key, value in PRESETS[self.name].items() if getattr(self, key) != value}


def given_fields(protocol: "str | Protocol | Mapping[str, Any]") -> dict[str, Any]:
    """The fields that the caller chose. The others are left to the preset, or to a verb's own default."""
    if isinstance(protocol, Protocol):
        return dict(protocol._given)
    if isinstance(protocol, Mapping):
        return {name: value for name, value in protocol.items() if value is not None}
    check_choice("protocol", protocol, PRESETS)
    return {"name": protocol}


def with_defaults(protocol: "str | Protocol | Mapping[str, Any]", **defaults: Any) -> Protocol:
    """The protocol with a verb's own defaults, such as its preset's `name`, in the fields that the caller left open."""
    chosen = given_fields(protocol)
    return Protocol.named(protocol, **{name: value for name, value in defaults.items() if name not in chosen})


def seed_series(seed: int, count: int) -> list[int]:
    """The seeds of a study with several: `seed + 1000 k`, as in the paper."""
    return [seed + 1000 * index for index in range(count)]


def is_preset_value(protocol: "str | Protocol | Mapping[str, Any]", field: str) -> bool:
    """Whether the caller left this field to the preset, so that a verb may give it a default of its own."""
    return field not in given_fields(protocol)
