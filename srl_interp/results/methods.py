"""The sentences of `methods()` that say how a causal study changed the model. Each kind of study has its own.

The paragraph that a paper's methods section needs, from a result's settings.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from srl_interp.results.provenance import is_published

Settings = Mapping[str, Any]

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
_DIFFERENCE_OF_MEANS = "the difference of means between prompts and their counterfactuals"
_SHARE = "The share is the fall in the margin, over that from the sentence to its counterfactual."
_NOTHING_TO_TRACE = "The margin did not clearly follow the counterfactual, so nothing was selected or patched."


def _is_given(settings: Settings) -> bool:
    return any(settings.get(key) for key in ("target_given", "neurons", "heads"))


def _selected_on(settings: Settings) -> str:
    if settings["protocol"]["select_on"] == "train":
        return "training data"
    return "the scored split, which can inflate their effect"


def _where(settings: Settings) -> str:
    return f"at the positions {settings['protocol']['positions']!r}"


def _replacement(settings: Settings) -> str:
    return f"{_where(settings)} their values were replaced by {_REPLACEMENTS[settings['protocol']['method']]}"


def _is_direction(result: Any) -> bool:
    """Whether the subspace is a difference of means, as it is when it was found on prompts or events."""
    if target := getattr(result, "target", None):
        return bool(target.directions)
    data = result.settings["data"]
    return bool(data.get("stimuli")) and "compares" not in data and not _is_given(result.settings)


def _selection(settings: Settings) -> str:
    units = settings.get("target", "neurons")
    if _is_given(settings) or not settings.get("select"):
        return f"The {units} were given"
    return f"The {units} were selected {_SELECTIONS[settings['select']]} on {_selected_on(settings)}"


def _direction(settings: Settings) -> str:
    origin = "from an earlier study" if _is_given(settings) else "taken on training items"
    return f"The direction was {_DIFFERENCE_OF_MEANS}, {origin}."


def _erasure(result: Any) -> str:
    settings = result.settings
    if _is_direction(result):
        return f"{_direction(settings)} The residual stream was held at its mean along it, {_where(settings)}."
    if _is_given(settings):
        return f"A subspace from an earlier study was erased from the stream {_where(settings)}."
    return (
        f"The role was erased from the stream {_where(settings)} by LEACE (Belrose et al., 2023), fitted on "
        f"{_selected_on(settings)}."
    )


def _ablation_controls(result: Any) -> str:
    settings, protocol = result.settings, result.settings["protocol"]
    if settings.get("control_sets") == "redirected":
        return "random sets that made the target's own change to the residual stream in other directions"
    if settings.get("target") != "subspace":
        return f"random sets matched {_MATCHES[protocol['match']]}"
    if _is_direction(result) and protocol["match"] != "change":
        return "random directions at the same layers"
    return "random subspaces of the same rank and layers, scaled to change the residual stream by as much"


def _ablation(result: Any) -> Iterator[str]:
    settings, protocol = result.settings, result.settings["protocol"]
    if settings.get("retrain"):
        yield f"{_selection(settings)}. They were zeroed, and the model was then fine-tuned."
        return

    if settings.get("target") == "subspace":
        yield _erasure(result)
    else:
        yield f"{_selection(settings)}, and {_replacement(settings)}."

    if count := len(getattr(result, "controls", range(protocol["controls"]))):
        yield (
            f"The effect was compared with that of {count} {_ablation_controls(result)}, by a 95% interval that covers "
            "both the variation between sets and a bootstrap over sentences or items."
        )
        if verdict := getattr(result, "verdict", None):
            yield f"An effect within {verdict.matter.margin:.2g} nats was taken as negligible."
        else:
            yield f"The bound for a negligible effect was the protocol's, {protocol['margin']:g}."


def _components(result: Any) -> Iterator[str]:
    settings = result.settings
    yield f"Each {_COMPONENTS[settings['unit']]} was ablated in turn: {_replacement(settings)}."


def _interchange(result: Any) -> Iterator[str]:
    settings = result.settings
    if result.target is None:
        yield _NOTHING_TO_TRACE
        return

    if result.target.directions:
        yield _direction(settings)
    elif result.target.kind == "subspace":
        yield "The subspace came from an earlier study."
    else:
        yield f"{_selection(settings)}."
    patched = "The coordinates along it" if result.target.kind == "subspace" else "Their activations"
    yield f"{patched} were exchanged with those of a counterfactual whose roles are swapped (Geiger et al., 2021)."
    yield _SHARE

    if result.tables["main"]["control_shift"][0] is not None:
        match = "count" if settings["protocol"]["match"] == "count" else "variance"
        controls = "directions at the same layers" if result.target.directions else f"sets matched {_MATCHES[match]}"
        yield f"It was compared with that of {settings['protocol']['controls']} random {controls}."
    if "searches" in result.tables:
        yield "Beside it, subspaces were learned by distributed alignment search (Geiger et al., 2024)."


def _edges(result: Any) -> Iterator[str]:
    if not result.tables["edges"]["source"]:
        yield _NOTHING_TO_TRACE
        return
    yield (
        "Edges were ranked on training items by attribution patching (Syed, Rager and Conmy, 2023), and circuits "
        "were judged on held-out items by their faithfulness (Mueller et al., 2025), beside random ones."
    )


def _steering(result: Any) -> Iterator[str]:
    settings = result.settings
    yield _direction(settings)
    strengths = ", ".join(f"{strength:g}" for strength in settings["strengths"])
    yield f"It was added to the residual stream, toward the other role, in the multiples {strengths}."
    if result.tables["main"]["random_flipped"][0] is not None:
        yield "Random directions of the same length were added in the same way."


def _learned_subspaces(result: Any) -> Iterator[str]:
    yield (
        "Subspaces were learned on training pairs by distributed alignment search (Geiger et al., 2024), and compared "
        "with a random subspace and with the same search in an untrained model."
    )


def _stream(result: Any) -> Iterator[str]:
    if not result.tables["main"]["layer"]:
        yield _NOTHING_TO_TRACE
        return
    yield (
        "The residual stream of one sentence of each pair was copied into the other, at one layer and one region "
        "of words at a time (activation patching; Vig et al., 2020)."
    )


CAUSAL_METHODS: dict[str, Callable[[Any], Iterator[str]]] = {
    "ablation": _ablation,
    "ablation-matrix": _ablation,
    "dose-curve": _ablation,
    "circuit": _components,
    "mechanism": _interchange,
    "edge-circuit": _edges,
    "steering-curve": _steering,
    "interchange": _learned_subspaces,
    "patching": _stream,
}
"""For each kind of result, what writes its sentences."""


_CORPORA = {
    "qasrl": "QA-SRL (He, Lewis and Zettlemoyer, 2015)",
    "qasrl-bank": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-gs": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-v2": "the QA-SRL Bank (FitzGerald et al., 2018)",
    "propbank-ewt": "PropBank (Palmer, Gildea and Kingsbury, 2005)",
    "everyday": "the model-labelled everyday corpus",
    "who-did-what": "the model-labelled who-did-what events",
    "spr2": "the proto-role ratings of White et al. (2016)",
    "spr1": "the proto-role ratings of Reisinger et al. (2015)",
}
_READOUTS = {
    "predicate": "a span readout that adds a low-rank product with the predicate's state to a linear map for each role",
    "per-role": "a linear span readout for each role",
    "single": "one linear span readout, as in Griffiths and Musolesi",
    "own": "the model's own fine-tuned span head",
}
_RULES = {
    "paper": "Generalized Contextual Decomposition (Jumelet et al., 2019), as in Li, Lynch and van Schijndel",
    "stable": "Generalized Contextual Decomposition (Jumelet et al., 2019), with norms split bias-first",
    "anchored": "Generalized Contextual Decomposition (Jumelet et al., 2019), with norms split bias-first, and with "
    "position embeddings and special tokens counted as bias",
    "secant": "a contextual decomposition (Murdoch, Liu and Yu, 2018) that holds scales and slopes fixed",
    "shapley": "Shapley values (Shapley, 1953), from running the model with groups of words replaced",
}


def _model(about: Mapping[str, Any]) -> str:
    details = [f"revision {about['revision'][:10]}"] if is_published(about) else []
    details += [f"{about['parameters']:,} parameters"] if about.get("parameters") else []
    details += [about["dtype"]] if about.get("dtype") else []
    return f"{about['name']} ({', '.join(details)})" if details else str(about["name"])


def _data(settings: Mapping[str, Any]) -> Iterator[str]:
    names = {
        key: _CORPORA.get(own["name"], own["name"])
        for key in ("data", "score_on", "companion")
        if (own := settings.get(key))
    }
    if "data" not in names:
        return
    labels = {"slots": ", with roles read from the questions' form", "propbank": ", with PropBank's roles"}
    added = f", and {names['companion']} joined the fit and the selection" if "companion" in names else ""
    yield f"The data were {names['data']}{labels.get(settings['data'].get('labels'), '')}{added}."
    if split := settings.get("split"):
        part = "all" if split == "all" else f"the {split} split"
        limit = f", with samples of about {settings['limit']} for each job" if settings.get("limit") else ""
        folds = f", each item once in {settings['folds']} folds" if settings.get("folds") else ""
        yield f"We scored {part} of {names.get('score_on', 'them')}{folds}{limit}."


def describe_methods(result: Any) -> str:
    """What a result ran, on what, and by whose methods."""
    kind, title, settings = result.kind, result.title, result.settings
    versions, protocol = settings.get("versions", {}), settings.get("protocol")
    models = " and ".join(_model(settings[key]) for key in ("model", "other_model") if settings.get(key))
    lens = f" on TransformerLens {versions['transformer-lens']} (Nanda and Bloom, 2022)" if versions else ""
    tool = f"srl-interp {versions.get('srl-interp', '')}".strip()
    lines = [f"{title}: we ran this{f' in {models}' if models else ''} with {tool}{lens}.", *_data(settings)]
    if (settings.get("readout") or {}).get("name") == "preference":
        lines.append(
            "The evidence was the model's own log-probability of each expected sentence, less that of its pair."
        )
    elif (settings.get("readout") or {}).get("name") == "answers":
        lines.append("The evidence was the model's own log-probability of each prompt's answer, less that of its foil.")
    elif protocol and kind != "similarity" and protocol["readout"] in _READOUTS:
        layer = {"best": "the layer that did best on held-out training sentences", "final": "the final layer"}
        read = "each layer" if kind == "layer-probes" else layer.get(protocol["layer"], f"layer {protocol['layer']}")
        lines.append(
            f"Under the {protocol['name']} protocol, answers were read from {read} by {_READOUTS[protocol['readout']]}."
        )
        lines += ["The model read each sentence without its question."] * (not protocol.get("question", True))
    if kind in CAUSAL_METHODS:
        lines += CAUSAL_METHODS[kind](result)
    if settings.get("revisions") or settings.get("checkpoints"):
        lines.append(f"These states of the model were probed: {', '.join(settings['models'])}.")
    if settings.get("rule") in _RULES:
        lines.append(f"Contributions were computed by {_RULES[settings['rule']]}.")
    if kind == "surprisal":
        measure = (
            "pseudo-log-likelihoods, each with the rest of its word masked (Kauf and Ivanova, 2023)"
            if result.masked
            else f"surprisals, each given the tokens before it{' and a BOS' if settings['bos'] else ''}"
        )
        lines.append(f"A word's value, in {settings['unit']}, is the sum of its tokens' {measure}.")
        lines += (
            ["Leading spaces were corrected for (Oh and Schuler, 2024; Pimentel and Meister, 2024)."]
            if settings["correct_spaces"]
            else []
        )
    lines += ["Each text was a user's turn in the tokenizer's chat template."] * bool(settings.get("chat"))
    if kind == "similarity":
        lines.append("Layers were compared by linear centred kernel alignment (Kornblith et al., 2019).")
    return " ".join([*lines, *([f"The seed was {settings['seed']}."] if "seed" in settings else [])])
