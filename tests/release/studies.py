"""Small studies whose figures a release fixes, and the calls that made its stored folders."""

import re
from pathlib import Path

import pytest

import srl_interp as si
from tests import ratings, tiny

INTERRUPTED = {"regime": "sep-only", "data": "questions.csv", "epochs": 3, "batch_size": 8, "out": "interrupted"}
EMERGENCE = {"data": "minimal-pairs", "limit": 12, "epochs": 1, "regimes": ["full", "frozen", "random"]}
NEURONS = {0: (3, 17, 40), 1: (5,)}


def _on_questions(verb, family, protocol, **options):
    fixed = si.Protocol.named(protocol, controls=5)
    return lambda: getattr(si, verb)(tiny.load(family), data="minimal-pairs", protocol=fixed, limit=60, **options)


def _classifier():
    tiny.save("gpt2", Path("base"))
    data = si.load_ratings(ratings.write(Path("spr")))
    return si.train_proto_roles("base", mode="frozen", data=data, epochs=2, thresholds="argmax", out="proto"), data


def _on_ratings(verb):
    run, data = _classifier()
    return verb(run, data=data, limit=8)


STUDIES = {
    "decompose": lambda: si.decompose(tiny.load("gpt2"), "The doctor praised the nurse"),
    "explain": lambda: si.explain(_classifier()[0], "The doctor left", predicate="left", argument="doctor"),
    "contributions": lambda: _on_ratings(si.contributions),
    "faithfulness": lambda: _on_ratings(si.faithfulness),
}
for name in ("standard", "paper"):
    for family in ("gpt2", "pythia", "roberta"):
        layer = "final" if family == "pythia" else None
        STUDIES[f"ablate {family} {name}"] = _on_questions(
            "ablate", family, name, role="Theme", lm_loss=True, layer=layer
        )
    STUDIES |= {
        f"given {name}": _on_questions("ablate", "custom", name, neurons=NEURONS, refit=True),
        f"attribution {name}": _on_questions("ablate", "gpt2", name, select="attribution", count=3),
        f"matrix {name}": _on_questions(
            "ablation_matrix", "gpt2", name, roles=["Theme"], select="attribution", count=2
        ),
        f"dose {name}": _on_questions("dose_curve", "pythia", name, counts=[1, 5]),
        f"circuit {name}": _on_questions("circuit", "pythia", name),
        f"heads {name}": _on_questions("circuit", "gpt2", name, unit="head"),
        f"patch {name}": _on_questions("patch", "gpt2", name),
        f"layers {name}": _on_questions("probe_layers", "gpt2", name),
        f"neurons {name}": _on_questions("find_neurons", "gpt2", name, points=10),
        f"cka {name}": _on_questions("cka", "gpt2", name, b=tiny.load("gpt2", seed=1)),
    }


def _crossed(verb, family, **options):
    protocol = {"name": "crossed", "controls": 3, **SECOND_CROSSED}
    return lambda: getattr(si, verb)(tiny.load(family), data="minimal-pairs", protocol=protocol, limit=60, **options)


SECOND_CROSSED = {"question": True, "select_for": "answer", "match": "variance"}
"""The changes to today's `crossed` that give the second release's."""
SECOND_STUDIES = {
    "ablate crossed": _crossed("ablate", "gpt2", select="contrast", lm_loss=True),
    "encoder crossed": _crossed("ablate", "roberta", select="contrast", layer=2, refit=True),
    "given heads crossed": _crossed("ablate", "pythia", heads={1: [0]}, layer=3),
    "subspace crossed": _crossed("ablate", "gpt2", target="subspace", erase_at=1, layer=2),
    "folds crossed": _crossed("ablate", "gpt2", select="contrast", layer=1, folds=2),
    "dose crossed": _crossed("dose_curve", "pythia", select="contrast", counts=[1, 5], layer=2),
    "matrix crossed": _crossed("ablation_matrix", "gpt2", select="contrast", roles=["Theme"], layer=2),
    "patch crossed": _crossed("patch", "gpt2", layer=2),
    "swap crossed": _crossed("patch", "gpt2", target="subspace", rank=1, layer=1),
    "neurons crossed": _crossed("find_neurons", "gpt2", points=10),
    "on stimuli": lambda: si.ablate(
        tiny.load("gpt2"),
        data="role-reversals",
        count=3,
        controls=3,
        limit=40,
        protocol={"name": "crossed", **SECOND_CROSSED},
    ),
    "scored on stimuli": _crossed("ablate", "roberta", select="contrast", layer=2, score_on="role-reversals"),
    "surprisal": lambda: si.surprisal(tiny.load("pythia"), "role-reversals"),
}


def figures(result):
    """All that was measured, apart from the verdict's width and its words, which a better test may change."""
    content = result.to_dict()
    tables = {name: content["tables"][name] for name in ("main", "controls", "floors") if name in content["tables"]}
    rows = range(60)
    if result.kind == "faithfulness":  # the rankings that the first release had
        rows = [row for row, name in enumerate(tables["main"]["method"]) if name not in ("anchored", "shapley")][:5]
    columns = {name: values for name, values in tables["main"].items() if name != "answer"}
    tables["main"] = {
        name: [value for row, value in enumerate(values) if row in rows] for name, values in columns.items()
    }
    left_out = ("settings", "warnings", "tables", "format", "version", "beta", "gamma", "hidden", "verdict")
    fields = {key: value for key, value in content.items() if key not in left_out and not isinstance(value, str)}
    if verdict := content.get("verdict"):
        fields["estimates"] = [verdict[question]["estimate"] for question in ("matter", "specific")]
    return {**fields, "tables": tables}


def assert_holds(now, released, place, exact=False):
    """`now` has all that `released` has, and may have more."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value, f"{place}.{key}", exact)
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for index, (value, expected) in enumerate(zip(now, released, strict=True)):
            assert_holds(value, expected, f"{place}[{index}]", exact)
    elif exact or not isinstance(released, float):
        assert now == released, place
    else:
        # Among a circuit's hundreds of answers, rounding can break a tie between two spans the other way.
        if re.match(r"(layers|matrix) .*main\.(low|high)", place):  # intervals are now cut to what F1 can be
            released = min(max(released, 0 if place.startswith("layers") else -100), 100)
        tie = re.match(r"(circuit|heads) .*main\.(ablated|delta|low|high|importance)", place)
        assert now == pytest.approx(released, rel=1e-3, abs=2 if tie else 5e-4), place
