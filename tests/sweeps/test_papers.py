"""The sweeps that replicate the two papers."""

import runpy
import sys
import tomllib
from itertools import product
from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.models.names import SHORT_NAMES
from srl_interp.sweeps.calls import takes_option
from tests import tiny

pytestmark = pytest.mark.usefixtures("few_pairs_by_name")

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["emergent-roles", "proto-roles"])
def test_the_papers_sweeps_are_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert len(si.sweep(f"analyses/{name}.toml", dry_run=True).to_frame()) >= 10


def shrunk(verb, options):
    """A cell of the first paper's sweep, at a size for a test."""
    small = {"data": "minimal-pairs", "limit": 12, "epochs": 1, "seeds": 2, "points": 10, "training": {"epochs": 1}}
    if verb == "pretrain":
        text = {"text": "text.txt", "validation": "text.txt", "sequence_length": 16, "batch_size": 4, "checkpoints": 1}
        return {"model": "./gpt2", "out": options["out"], "epochs": 1, "samples_per_epoch": 8, **text}
    small["training"] |= options.get("training", {})
    known = [key for key in small if takes_option(getattr(si, verb), key) and (key != "training" or verb == "ablate")]
    options = options | {key: small[key] for key in known}
    if not (options.get("retrain") or options.get("train_embeddings")):
        options.pop("training", None)
    if verb == "ablate":
        options |= {"neurons": {"0": [1]}, "controls": 0, "seeds": 1}
    return options | {"protocol": si.Protocol.named(options["protocol"], seeds=2).to_dict()}


def test_the_first_papers_sweep_feeds_every_script(monkeypatch):
    """The sweep's own cells, for its smallest custom model and two published ones, each replaced by a tiny model."""
    for family in ("gpt2", "pythia"):
        monkeypatch.setitem(
            SHORT_NAMES, {"pythia": "pythia-70m"}.get(family, family), str(tiny.save(family, Path(family).resolve()))
        )
    tiny.save("gpt2", Path("medium"), layers=4)
    monkeypatch.setitem(SHORT_NAMES, "gpt2-medium", str(Path("medium").resolve()))
    monkeypatch.setattr("srl_interp.models.plain._commit", lambda name, *rest: None if "runs" in name else "0" * 40)
    Path("text.txt").write_text("\n".join(example.sentence for example in tiny.pairs().train[:160]))
    sweep = tomllib.loads((ROOT / "analyses" / "emergent-roles.toml").read_text())
    cells = []
    for grid in sorted(sweep["grid"], key=lambda grid: grid.get("stage", 1)):
        recipes = [tomllib.loads((ROOT / name).read_text()) for name in grid.get("recipes", ()) if "tiny" in name]
        cells += [(own.pop("verb"), {key: value for key, value in own.items() if key != "version"}) for own in recipes]
        models = [
            name for name in grid.get("models", ()) if name in ("gpt2", "gpt2-medium", "pythia-70m") or "tiny" in name
        ]
        for model, verb in product(models, grid.get("verbs", ())):
            options = {"protocol": "paper", **grid.get("options", {}), "a" if verb == "cka" else "model": model}
            if model != "gpt2-medium" or (verb, grid.get("protocols") is None) == ("ablate", False):
                cells.append(
                    (verb, {key: value for key, value in options.items() if takes_option(getattr(si, verb), key)})
                )
    for number, (verb, options) in enumerate(cells):
        getattr(si, verb)(**shrunk(verb, options)).save(f"results/{number}.json")
    monkeypatch.syspath_prepend(ROOT / "analyses" / "paper")
    scripts = sorted((ROOT / "analyses" / "paper").glob("*_*.py"))
    for script in scripts:
        monkeypatch.setattr(sys, "argv", [str(script), str(Path("results").resolve())])
        runpy.run_path(str(script))
    assert sorted(made.stem for made in Path("out/paper").iterdir()) == [script.stem for script in scripts]
