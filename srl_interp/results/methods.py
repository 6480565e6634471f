"""The paragraph that a paper's methods section needs, from a result's settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from .causal_methods import CAUSAL_METHODS
from .provenance import is_published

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
