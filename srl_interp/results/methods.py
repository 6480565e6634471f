"""The paragraph that a paper's methods section needs, from a result's settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from .provenance import is_published

_CORPORA = {
    "qasrl": "QA-SRL (He, Lewis and Zettlemoyer, 2015)",
    "qasrl-bank": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-gs": "the QA-SRL gold standard (Roit et al., 2020)",
    "qasrl-v2": "the QA-SRL Bank (FitzGerald et al., 2018)",
    "propbank-ewt": "PropBank (Palmer, Gildea and Kingsbury, 2005)",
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


def _removal(settings: Mapping[str, Any], protocol: Mapping[str, Any]) -> Iterator[str]:
    target, where = settings.get("target", "neurons"), f"at the positions {protocol['positions']!r}"
    split = "training data" if protocol["select_on"] == "train" else "the scored split, which can inflate their effect"
    if target == "subspace":
        yield f"The role was erased from the stream {where} by LEACE (Belrose et al., 2023), fitted on {split}."
    else:
        chosen = (
            f"were selected {_SELECTIONS[select]} on {split}" if (select := settings.get("select")) else "were given"
        )
        yield f"The {target} {chosen}, and {where} their values were replaced by {_REPLACEMENTS[protocol['method']]}."
    if protocol["controls"]:
        match = "change" if target == "subspace" else protocol["match"]
        matched = {
            "count": "in block and number",
            "variance": "in block, number and size",
            "change": "in block and number, and rescaled to change the residual stream by as much",
        }[match]
        yield (
            f"The effect was compared with that of {protocol['controls']} random sets matched {matched}, by a 95% "
            "interval that covers both the variation between sets and a bootstrap over sentences or items. An effect "
            f"within {protocol['margin']:g} nats was taken as negligible."
        )


def describe_methods(kind: str, title: str, settings: Mapping[str, Any], masked: bool) -> str:
    """What was run, on what, and by whose methods."""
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
    if protocol and kind in ("ablation", "ablation-matrix", "dose-curve"):
        lines += (
            ["The neurons were zeroed, and the model was then fine-tuned."]
            if settings.get("retrain")
            else _removal(settings, protocol)
        )
    if settings.get("revisions") or settings.get("checkpoints"):
        lines.append(f"These states of the model were probed: {', '.join(settings['models'])}.")
    if settings.get("rule") in _RULES:
        lines.append(f"Contributions were computed by {_RULES[settings['rule']]}.")
    if kind == "surprisal":
        measure = (
            "pseudo-log-likelihoods, each with the rest of its word masked (Kauf and Ivanova, 2023)"
            if masked
            else f"surprisals, each given the tokens before it{' and a BOS' if settings['bos'] else ''}"
        )
        lines.append(f"A word's value, in {settings['unit']}, is the sum of its tokens' {measure}.")
        lines += (
            ["Leading spaces were corrected for (Oh and Schuler, 2024; Pimentel and Meister, 2024)."]
            if settings["correct_spaces"]
            else []
        )
    lines += ["Each text was a user's turn in the tokenizer's chat template."] * bool(settings.get("chat"))
    lines += {
        "mechanism": [
            "Activations were exchanged with those of a twin whose roles are swapped (Geiger et al., 2021). The share "
            "is the fall in the margin, over that from the sentence to its twin."
        ],
        "edge-circuit": [
            "Edges were ranked by attribution patching (Syed, Rager and Conmy, 2023), and circuits judged by their "
            "faithfulness (Mueller et al., 2025)."
        ],
        "steering-curve": ["A difference of means was added to the residual stream, toward the other role."],
        "interchange": [
            "Subspaces were learned on training pairs by distributed alignment search (Geiger et al., 2024)."
        ],
        "patching": [
            "The residual stream of one sentence of each pair was copied into the other, at one layer and one region "
            "of words at a time (activation patching; Vig et al., 2020)."
        ],
        "similarity": ["Layers were compared by linear centred kernel alignment (Kornblith et al., 2019)."],
    }.get(kind, [])
    return " ".join([*lines, *([f"The seed was {settings['seed']}."] if "seed" in settings else [])])
