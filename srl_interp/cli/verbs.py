"""A command for each verb. Nothing here imports torch until a command runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

import srl_interp

from .options import OPTIONS, Option
from .output import Json, Out, check_out, emit

LOADING = "revision tokenizer device dtype"
"""Options of `load_model`, for verbs that take its result."""
_STUDY = f"data labels protocol change split limit seed cache {LOADING}"
_EDIT = "method layer positions score_on"
_STEPS = "epochs batch_size learning_rate max_steps accumulation precision save_every seed tokenizer"
_RATINGS = "data treebank subset passives limit"


@dataclass(frozen=True)
class Verb:
    """`arguments` are positional; one that ends in "?" may be left out. `special` overrides entries of `OPTIONS`."""

    help: str
    arguments: str
    options: str
    special: dict[str, Option] = field(default_factory=dict)


VERBS = {
    "ablate": Verb(
        "Find a role's neurons, remove them, and judge the loss against matched random neurons.",
        "model",
        f"role select neurons count controls {_EDIT} refit lm_loss retrain train_embeddings training {_STUDY}",
    ),
    "ablation_matrix": Verb(
        "Roles ablated against roles scored.", "model", f"roles select count controls {_EDIT} {_STUDY}"
    ),
    "dose_curve": Verb(
        "The effect against the number of neurons removed.",
        "model",
        f"role counts fractions select controls {_EDIT} {_STUDY}",
    ),
    "circuit": Verb("Ablate each attention layer and MLP, or each head.", "model", f"role unit {_EDIT} {_STUDY}"),
    "patch": Verb("Activation patching on paired sentences.", "model", f"role layer score_on {_STUDY}"),
    "compare": Verb("The paired difference of two saved ablations.", "a b", "role seed"),
    "probe_layers": Verb(
        "F1 by layer and role, beside the floors and an untrained twin.",
        "model",
        f"twin checkpoints revisions after score_on {_STUDY}",
        {"checkpoints": Option(bool, "MODEL is a training run: probe each of its checkpoints.")},
    ),
    "find_neurons": Verb(
        "Role-selective neurons, their co-activation and geometry.", "model", f"layer top points {_STUDY}"
    ),
    "cka": Verb(
        "The similarity of two models' layers, or along a run.", "a b?", "debiased data protocol split limit seed"
    ),
    "pretrain": Verb(
        "Train a language model: tiny, small, base, medium, or any decoder.",
        "model",
        "text validation samples_per_epoch sequence_length label_smoothing patience warmup_steps decay checkpoints "
        + _STEPS,
    ),
    "finetune": Verb(
        "Train a span head, and what the regime adds.",
        "model",
        f"regime data labels protocol untrained silence patience checkpoints split limit sample_seed {_STEPS}",
    ),
    "emergence": Verb(
        "Every regime over seeds, and the emergence score.",
        "model",
        "regimes seeds data labels protocol epochs patience batch_size full_learning_rate accumulation precision split "
        "limit seed tokenizer",
    ),
    "ask": Verb("Put a question to a fine-tuned model.", "model sentence question", ""),
    "train_tagger": Verb("Train a PropBank tagger.", "model", f"data predicates warmup_steps dropout limit {_STEPS}"),
    "tag": Verb("Give a corpus PropBank labels, as a table that --labels reads.", "model", "data device"),
    "decompose": Verb(
        "Split hidden states and a next-token logit into focus, other tokens and bias.",
        "model sentence",
        f"focus rule special target {LOADING}",
    ),
    "train_proto_roles": Verb(
        "Train a classifier of the ten proto-role properties.",
        "model",
        f"mode upper_layers layer warmup_steps {_RATINGS} {_STEPS}",
    ),
    "explain": Verb(
        "Each word's contribution to a proto-role property.",
        "model sentence",
        f"predicate argument property rule head {LOADING}",
    ),
    "contributions": Verb(
        "Predicate against argument contributions over a corpus.",
        "model",
        f"rule modifiers head split seed {_RATINGS} {LOADING}",
    ),
    "faithfulness": Verb(
        "How well each rule predicts what removing a word does.",
        "model",
        f"property rules head split seed {_RATINGS} {LOADING}",
    ),
}


def describe(verb: Verb) -> list[inspect.Parameter]:
    """The parameters from which typer builds a command. None stands for the verb's own default."""
    known, parameters = OPTIONS | verb.special, []
    for word in [*verb.arguments.split(), *verb.options.split()]:
        name, positional = word.rstrip("?"), word in verb.arguments.split()
        style = (typer.Argument if positional else typer.Option)(help=known[name].help, show_default=False)
        required = positional and word == name
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if required else None,
                annotation=Annotated[known[name].kind if required else known[name].kind | None, style],
            )
        )
    return parameters


def parse(verb: Verb, values: dict[str, Any]) -> dict[str, Any]:
    known = OPTIONS | verb.special
    given = {name: value for name, value in values.items() if value is not None and value != []}
    return {name: parser(value) if (parser := known[name].parse) else value for name, value in given.items()}


def with_options(command: Callable[..., None], verb: Verb) -> Callable[..., None]:
    """Declare the verb's options on a command that takes them as `**values`, before the command's own."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is p.KEYWORD_ONLY]
    parameters = [*describe(verb), *own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__doc__ = verb.help
    return command


def execute(function: Any, options: dict[str, Any], out: Path | None, as_json: bool) -> None:
    from srl_interp.studies.options import fold_options, takes

    if out and takes(function, "out"):
        options["out"] = out
    elif out:
        check_out(out)
    table_only = function.__name__ == "tag" and out and out.suffix.lower() == ".csv"
    emit(function(**fold_options(function, options)), None if table_only else out, as_json)


def build_command(name: str) -> Callable[..., None]:
    def command(*, out: Out = None, as_json: Json = False, **values: Any) -> None:
        execute(getattr(srl_interp, name), parse(VERBS[name], values), out, as_json)

    return with_options(command, VERBS[name])
