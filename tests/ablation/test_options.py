"""An option changes the study or is refused, beside each kind of data and of target."""

import inspect
import random
from functools import cache

import pytest

import srl_interp as si
from tests import planted_answers as planted
from tests import tiny

pytestmark = pytest.mark.usefixtures("few_pairs_by_name", "shared_cache")

NOUNS = ["doctor", "nurse", "teacher", "pilot", "lawyer", "farmer", "artist"]
DATA = {
    "questions": {"data": "minimal-pairs", "protocol": {"name": "standard", "others": 10, "controls": 2}, "limit": 12},
    "pairs": {"data": "role-reversals", "protocol": {"name": "crossed", "others": 0, "controls": 2}, "limit": 10},
    "prompts": {
        "data": [
            row | {"function": "subject" if row["voice"] == "active" else "object"}
            for row in planted.path_prompts()[:24]
        ],
        "protocol": {"name": "crossed", "others": 0, "controls": 2},
        "limit": 10,
    },
}
VALUES = {
    "role": "Theme",
    "roles": ["Theme"],
    "method": "zero",
    "select": ("contrast", "attribution"),
    "neurons": {0: [7]},
    "heads": {0: [2]},
    "erase_at": (1, 2),
    "count": (1, 5, 12),
    "counts": [3],
    "fractions": [0.4],
    "layer": (1, 3),
    "chat": True,
    "strengths": [3.0],
    "positions": "answer",
    "controls": (0, 4),
    "split": "test",
    "score_on": "number-agreement",
    "by": "voice",
    "folds": 2,
    "seeds": 2,
    "refit": True,
    "lm_loss": True,
    "training": {"epochs": 1},
    "limit": (40, 2),
    "seed": 7,
    "unit": "head",
    "rank": 2,
    "brief": True,
}
"""What each option is set to. Of several, one may happen to be what the study would have chosen."""
ALWAYS = {"model", "data", "protocol", "target", "cache", "tokenizer", "retrain", "train_embeddings"}
"""What the cases themselves vary, what changes no figure by design, and what tests/training covers."""
CALLED = {"positions": ["editing it"], "score_on": ["prompts or events"]}
"""What else a refusal may call an option."""
VERBS = (si.ablate, si.dose_curve, si.ablation_matrix, si.circuit, si.patch)


@cache
def model():
    return tiny.load("gpt2")


@cache
def targets(verb):
    if verb in (si.circuit, si.patch):
        return {"whole": {}} | ({"heads": {"target": "heads"}} if verb is si.patch else {})
    saved = si.ablate(model(), **DATA["questions"], neurons={0: [1, 2, 3, 4]}).target
    named = {name: {"target": name} for name in ("neurons", "heads", "subspace")}
    return named | {"features": {"target": si.Features(tiny.Dictionary(), block=0)}, "saved": {"target": saved}}


def outcome(verb, data, target, **options):
    """All that the study measured, or the message with which it was refused."""
    try:
        content = verb(model(), **DATA[data] | targets(verb)[target] | options).to_dict()
    except si.SrlInterpError as error:
        return str(error)
    return {key: value for key, value in content.items() if key not in ("settings", "warnings")}


default = cache(outcome)


def took_effect(option, found, without_it):
    """Whether an option changed the study, or was refused in a message that speaks of it."""
    if isinstance(found, str):
        print(option, "was refused:", found)
        return any(word in found for word in (option, *CALLED.get(option, ())))
    return found != without_it


@pytest.fixture(autouse=True)
def _no_refits(monkeypatch):
    monkeypatch.setattr("srl_interp.targets.subspaces._recovery_rows", lambda *_: [])


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.__name__)
def test_an_option_changes_the_study_or_is_refused(verb, data):
    """The options that name a target meet every kind, and each of the others a kind that is drawn."""
    kinds = list(targets(verb))
    for option in inspect.signature(verb).parameters.keys() - ALWAYS:
        every = verb is si.ablate and option in ("method", "select", "neurons", "heads", "erase_at", "count")
        for kind in kinds if every else [random.Random(f"{verb.__name__} {data} {option}").choice(kinds)]:
            values = VALUES[option] if isinstance(VALUES[option], tuple) else [VALUES[option]]
            if isinstance(default(verb, data, kind), str):  # the verb does not take such data, whatever the option
                continue
            changed = (outcome(verb, data, kind, **{option: value}) for value in values)
            assert any(took_effect(option, found, default(verb, data, kind)) for found in changed), (option, kind)


@pytest.mark.parametrize(
    ("options", "dropped"),
    [
        ({"neurons": {0: [1]}, "count": 3}, "count"),
        ({"neurons": {0: [1]}, "select": "pca"}, "select"),
        ({"target": "subspace", "method": "zero"}, "method"),
        ({"folds": 2, "split": "test"}, "split"),
        ({"data": "role-reversals", "layer": 1}, "layer"),
    ],
)
def test_the_refusal_names_the_option(gpt2, options, dropped):
    with pytest.raises(si.SrlInterpError, match=f"{dropped}= does not apply"):
        si.ablate(gpt2, **{"data": "minimal-pairs"} | options)


def test_a_stimulus_files_own_splits_are_kept(gpt2):
    table = [
        {"good": f"The {a} saw the {b}.", "bad": f"The {a} see the {b}.", "split": "dev" if a == "nurse" else "train"}
        for a in NOUNS
        for b in NOUNS
    ]
    scored = si.ablate(gpt2, data=table, count=2, protocol={"name": "crossed", "others": 0, "controls": 2}).examples()
    assert list(scored["split"]) == ["dev"] * len(NOUNS)


def test_find_neurons_has_no_scored_split(gpt2):
    with pytest.raises(si.SrlInterpError, match="split= does not apply"):
        si.find_neurons(gpt2, data="minimal-pairs", split="test")
