"""The paragraph that `Result.methods()` gives for a paper's methods section.

It is written from the result's settings, in this order: the tool and the model, the data, how answers were scored, and
then what the study did. Each kind of study has its own function for that last part, in `_STUDIES`. It has to name what
was run, and nothing that was not.
"""

from collections.abc import Callable, Iterator
from typing import Any

from srl_interp.results.provenance import Settings, is_published, target_was_given

_CORPORA = {
    "qasrl": "QA-SRL (He, Lewis and Zettlemoyer, 2015)",
    "qasrl-bank": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-gs": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-v2": "the QA-SRL Bank (FitzGerald et al., 2018)",
    "propbank-ewt": "PropBank (Palmer, Gildea and Kingsbury, 2005)",
    "everyday": "the model-labelled everyday corpus",
    "who-did-what": "the model-labelled who-did-what events",
    "who-feels-what": "the model-labelled who-feels-what events",
    "who-gave-what": "the model-labelled who-gave-what events",
    "spr2": "the proto-role ratings of White et al. (2016)",
    "spr1": "the proto-role ratings of Reisinger et al. (2015)",
}
_LABELS = {"slots": ", with roles read from the questions' form", "propbank": ", with PropBank's roles"}
_OWN_SCORES = {
    "preference": "The evidence was the model's own log-probability of each expected sentence, less that of its pair.",
    "answers": "The evidence was the model's own log-probability of each prompt's answer, less that of its foil.",
}
_PROBES = {
    "predicate": "a span probe that adds a low-rank product with the predicate's state to a linear map for each role",
    "per-role": "a linear span probe for each role",
    "single": "one linear span probe, as in Griffiths and Musolesi",
    "own": "the model's own fine-tuned span head",
}
_LAYERS = {"best": "the layer that did best on held-out training sentences", "final": "the final layer"}
_RULES = {
    "paper": "Generalized Contextual Decomposition (Jumelet et al., 2019), as in Li, Lynch and van Schijndel",
    "stable": "Generalized Contextual Decomposition (Jumelet et al., 2019), with norms split bias-first",
    "anchored": "Generalized Contextual Decomposition (Jumelet et al., 2019), with norms split bias-first, and with "
    "position embeddings and special tokens counted as bias",
    "secant": "a contextual decomposition (Murdoch, Liu and Yu, 2018) that holds scales and slopes fixed",
    "shapley": "Shapley values (Shapley, 1953), from running the model with groups of words replaced",
}
_SELECTIONS = {
    "contrast": "by their least contrast with each rival role",
    "pca": "by principal components that separate the roles (Griffiths and Musolesi)",
    "attribution": "by gradient attribution",
}
_REPLACEMENTS = {
    "word-mean": "their training mean on the same token",
    "mean": "their training mean",
    "zero": "zero",
    "resample": "those of random training tokens",
}
_MATCHES = {
    "count": "in block and number",
    "variance": "in block, number and size",
    "change": "in block and number, and in how much they change the residual stream",
}
_COMPONENTS = {"layer": "attention layer and MLP", "attention": "attention layer", "mlp": "MLP", "head": "head"}
_SHARE = "The share is the fall in the margin, over that from the sentence to its counterfactual."
_NOTHING_TO_TRACE = "The margin did not clearly follow the counterfactual, so nothing was selected or patched."


def describe_methods(result: Any) -> str:
    """What a result ran, on what, and by whose methods."""
    settings = result.settings
    lines = [_opening(result.title, settings), *_data(settings), *_scoring(result.kind, settings)]

    if result.kind in _STUDIES:
        lines += _STUDIES[result.kind](result)
    # A training run has a setting "checkpoints" too, but probes none of them.
    if "models" in settings and (settings.get("revisions") or settings.get("checkpoints")):
        lines.append(f"These states of the model were probed: {', '.join(settings['models'])}.")
    if settings.get("rule") in _RULES:
        lines.append(f"Contributions were computed by {_RULES[settings['rule']]}.")

    if settings.get("chat"):
        lines.append("Each text was a user's turn in the tokenizer's chat template.")
    if "seed" in settings:
        lines.append(f"The seed was {settings['seed']}.")
    return " ".join(lines)


# What every study states.


def _opening(title: str, settings: Settings) -> str:
    text = f"{title}: we ran this"
    models = [_model(settings[key]) for key in ("model", "other_model") if settings.get(key)]
    if models:
        text += f" in {' and '.join(models)}"

    text += " with srl-interp"
    if versions := settings.get("versions"):
        text += f" {versions['srl-interp']} on TransformerLens {versions['transformer-lens']} (Nanda and Bloom, 2022)"
    return f"{text}."


def _model(model: Settings) -> str:
    details = []
    if is_published(model):
        details.append(f"revision {model['revision'][:10]}")
    if model.get("parameters"):
        details.append(f"{model['parameters']:,} parameters")
    if model.get("dtype"):
        details.append(model["dtype"])

    if not details:
        return str(model["name"])
    return f"{model['name']} ({', '.join(details)})"


def _corpus(data: Settings) -> str:
    name: str = data["name"]
    return _CORPORA.get(name, name)


def _data(settings: Settings) -> Iterator[str]:
    data = settings.get("data")
    if not data:
        return

    text = f"The data were {_corpus(data)}{_LABELS.get(data.get('labels'), '')}"
    if companion := settings.get("companion"):
        text += f", and {_corpus(companion)} joined the fit and the selection"
    yield f"{text}."

    split = settings.get("split")
    if not split:
        return
    part = "all" if split == "all" else f"the {split} split"
    scored = _corpus(settings["score_on"]) if settings.get("score_on") else "them"
    text = f"We scored {part} of {scored}"
    if settings.get("fold") is not None:  # a lens has the probes of only one of a study's folds
        text = f"We fitted without fold {settings['fold']} of {scored}, and scored that fold"
    if settings.get("folds"):
        text += f", each item once in {settings['folds']} folds"
    if settings.get("limit"):
        text += f", with samples of about {settings['limit']} for each job"
    yield f"{text}."


def _scoring(kind: str, settings: Settings) -> Iterator[str]:
    """How answers were scored: by the model's own probabilities, or by a probe."""
    scorer = settings.get("readout") or {}
    if scorer.get("name") in _OWN_SCORES:
        yield _OWN_SCORES[scorer["name"]]
        return

    protocol = settings.get("protocol")
    # CKA has a protocol for its inputs, but fits no probe.
    if not protocol or kind == "similarity" or protocol["readout"] not in _PROBES:
        return

    layer = _LAYERS.get(protocol["layer"], f"layer {protocol['layer']}")
    if kind in ("layer-probes", "lens") and protocol["readout"] != "own":
        layer = "each layer"
    yield f"Under the {protocol['name']} protocol, answers were read from {layer} by {_PROBES[protocol['readout']]}."
    if not protocol.get("question", True):
        yield "The model read each sentence without its question."


# Phrases that several causal studies share.


def _selection_data(settings: Settings) -> str:
    if settings["protocol"]["select_on"] == "train":
        return "training data"
    return "the scored split, which can inflate their effect"


def _selection(settings: Settings) -> str:
    units = settings.get("target", "neurons")
    if target_was_given(settings) or not settings.get("select"):
        return f"The {units} were given"
    return f"The {units} were selected {_SELECTIONS[settings['select']]} on {_selection_data(settings)}"


def _positions(settings: Settings) -> str:
    return f"at the positions {settings['protocol']['positions']!r}"


def _replacement(settings: Settings) -> str:
    return f"{_positions(settings)} their values were replaced by {_REPLACEMENTS[settings['protocol']['method']]}"


def _is_direction(result: Any) -> bool:
    """Whether the subspace is a difference of means, as it is when it was found on prompts or events."""
    if target := getattr(result, "target", None):
        return bool(target.directions)

    # A matrix and a dose curve keep no target. Of all stimuli, only pairs of sentences record what they compare.
    data = result.settings["data"]
    on_prompts = bool(data.get("stimuli")) and "compares" not in data
    return on_prompts and not target_was_given(result.settings)


def _direction(settings: Settings) -> str:
    origin = "from an earlier study" if target_was_given(settings) else "taken on training items"
    return f"The direction was the difference of means between prompts and their counterfactuals, {origin}."


# Ablation.


def _ablation(result: Any) -> Iterator[str]:
    settings = result.settings
    protocol = settings["protocol"]
    if settings.get("retrain"):
        yield f"{_selection(settings)}. They were zeroed, and the model was then fine-tuned."
        return

    if settings.get("target") == "subspace":
        yield _erasure(result)
    else:
        yield f"{_selection(settings)}, and {_replacement(settings)}."

    # A single ablation keeps its random sets and its verdict. A matrix and a dose curve have only the protocol.
    is_single = result.kind == "ablation"
    count = len(result.controls) if is_single else protocol["controls"]
    if not count:
        return
    yield (
        f"The effect was compared with that of {count} {_ablation_controls(result)}, by a 95% interval that covers "
        "both the variation between sets and a bootstrap over sentences or items."
    )
    if is_single:
        yield f"An effect within {result.verdict.matter.margin:.2g} nats was taken as negligible."
    else:
        yield f"The bound for a negligible effect was the protocol's, {protocol['margin']:g}."


def _erasure(result: Any) -> str:
    settings = result.settings
    if _is_direction(result):
        return f"{_direction(settings)} The residual stream was held at its mean along it, {_positions(settings)}."
    if target_was_given(settings):
        return f"A subspace from an earlier study was erased from the stream {_positions(settings)}."
    return (
        f"The role was erased from the stream {_positions(settings)} by LEACE (Belrose et al., 2023), fitted on "
        f"{_selection_data(settings)}."
    )


def _ablation_controls(result: Any) -> str:
    settings = result.settings
    match = settings["protocol"]["match"]
    if settings.get("control_sets") == "redirected":
        return "random sets that made the target's own change to the residual stream in other directions"
    if settings.get("target") != "subspace":
        return f"random sets matched {_MATCHES[match]}"
    if _is_direction(result) and match != "change":
        return "random directions at the same layers"
    return "random subspaces of the same rank and layers, scaled to change the residual stream by as much"


def _component_ablation(result: Any) -> Iterator[str]:
    settings = result.settings
    yield f"Each {_COMPONENTS[settings['unit']]} was ablated in turn: {_replacement(settings)}."


# Activation patching and steering.


def _stream_patching(result: Any) -> Iterator[str]:
    if not result.tables["main"]["layer"]:
        yield _NOTHING_TO_TRACE
        return
    yield (
        "The residual stream of one sentence of each pair was copied into the other, at one layer and one region "
        "of words at a time (activation patching; Vig et al., 2020)."
    )


def _unit_patching(result: Any) -> Iterator[str]:
    settings = result.settings
    target = result.target
    if target is None:
        yield _NOTHING_TO_TRACE
        return

    if target.directions:
        yield _direction(settings)
    elif target.kind == "subspace":
        yield "The subspace came from an earlier study."
    else:
        yield f"{_selection(settings)}."

    patched = "The coordinates along it" if target.kind == "subspace" else "Their activations"
    yield f"{patched} were patched with those of a counterfactual whose roles are swapped (Geiger et al., 2021)."
    yield _SHARE

    # A file of version 3 has only the controls' share, and not their shift.
    main = result.tables["main"]
    if main.get("control_shift", main["control_share"])[0] is not None:
        yield f"It was compared with that of {settings['protocol']['controls']} random {_patching_controls(result)}."
    if "searches" in result.tables:
        yield "Beside it, subspaces were learned by distributed alignment search (Geiger et al., 2024)."


def _patching_controls(result: Any) -> str:
    if result.target.directions:
        return "directions at the same layers"
    if result.settings["protocol"]["match"] == "count":
        return f"sets matched {_MATCHES['count']}"
    return f"sets matched {_MATCHES['variance']}"


def _edge_patching(result: Any) -> Iterator[str]:
    if not result.tables["edges"]["source"]:
        yield _NOTHING_TO_TRACE
        return
    yield (
        "Edges were ranked on training items by attribution patching (Syed, Rager and Conmy, 2023), and circuits "
        "were judged on held-out items by their faithfulness (Mueller et al., 2025), beside random ones."
    )


def _learned_subspaces(result: Any) -> Iterator[str]:
    yield (
        "Subspaces were learned on training pairs by distributed alignment search (Geiger et al., 2024), and compared "
        "with a random subspace and with the same search in an untrained model."
    )


def _steering(result: Any) -> Iterator[str]:
    settings = result.settings
    yield _direction(settings)
    strengths = ", ".join(f"{strength:g}" for strength in settings["strengths"])
    yield f"It was added to the residual stream, toward the other role, in the multiples {strengths}."
    if result.tables["main"]["random_flipped"][0] is not None:
        yield "Random directions of the same length were added in the same way."


# Studies that change nothing in the model.


def _surprisal(result: Any) -> Iterator[str]:
    settings = result.settings
    if result.masked:
        measure = "pseudo-log-likelihoods, each with the rest of its word masked (Kauf and Ivanova, 2023)"
    elif settings["bos"]:
        measure = "surprisals, each given the tokens before it and a BOS"
    else:
        measure = "surprisals, each given the tokens before it"
    yield f"A word's value, in {settings['unit']}, is the sum of its tokens' {measure}."

    if settings["correct_spaces"]:
        yield "Leading spaces were corrected for (Oh and Schuler, 2024; Pimentel and Meister, 2024)."


def _lens(result: Any) -> Iterator[str]:
    yield (
        "Each layer's probe was then applied to our own sentences. A phrase's probability is that of its first token "
        "as the span's start, times that of its last token as the end."
    )
    if ablation := result.settings["ablation"]:
        yield f"The same probes read the model again after the ablation of {ablation['amount']} of an earlier study."


def _similarity(result: Any) -> Iterator[str]:
    yield "Layers were compared by linear centred kernel alignment (Kornblith et al., 2019)."


_STUDIES: dict[str, Callable[[Any], Iterator[str]]] = {
    "ablation": _ablation,
    "ablation-matrix": _ablation,
    "dose-curve": _ablation,
    "circuit": _component_ablation,
    "patching": _stream_patching,
    "mechanism": _unit_patching,
    "edge-circuit": _edge_patching,
    "interchange": _learned_subspaces,
    "steering-curve": _steering,
    "lens": _lens,
    "surprisal": _surprisal,
    "similarity": _similarity,
}
"""For each kind of result, the function that says what its study did."""
