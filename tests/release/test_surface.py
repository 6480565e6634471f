"""A program written against a release keeps working: nothing that it could name is gone or has moved."""

import inspect
import json
from pathlib import Path

import pytest

import srl_interp as si
from tests import ratings, tiny
from tests.release import surface
from tests.results.kinds import build

# A later default, and what it was in earlier releases. The old value can still be passed.
EARLIER_DEFAULTS = {
    ("rule", "None"): "'stable'",
    ("rules", "('stable', 'paper', 'secant', 'anchored')"): "('stable', 'paper', 'secant')",
    ("protocol", "'crossed'"): "'standard'",
    ("select", "None"): "'pca'",
}


@pytest.fixture(params=["v1", "v2", "v3"])
def pinned(request):
    folder = Path(__file__).parents[1] / "fixtures" / request.param / "surface"
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


def assert_accepts(now, released, name):
    """Every call that the released parameters allowed means the same to the present ones."""
    earlier = [{**p, "default": EARLIER_DEFAULTS.get((p["name"], p["default"]), p["default"])} for p in now]
    now = [old if old in released else p for p, old in zip(now, earlier, strict=True)]
    positional = [p for p in released if p["kind"] != "KEYWORD_ONLY"]
    assert [p["name"] for p in now[: len(positional)]] == [p["name"] for p in positional], name
    assert [p for p in released if p not in now] == [], name
    assert all(p["default"] is not None or p["kind"].startswith("VAR") for p in now if p not in released), name


def assert_members(now, released, name):
    assert set(released) <= set(now), name
    for member, parameters in released.items():
        if parameters is not None:
            assert_accepts(now[member], parameters, f"{name}.{member}")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return build(tmp_path_factory.mktemp("surface"))


def test_functions_and_hooks(pinned):
    now = surface.functions()
    for name, parameters in pinned["functions"].items():
        assert_accepts(now[name], parameters, name)


def test_verbs_that_train_keep_their_protocol():
    for verb in (si.finetune, si.emergence):
        assert inspect.signature(verb).parameters["protocol"].default == "standard"


def test_classes_and_what_functions_return(pinned, samples, tmp_path):
    ablation, rated = samples[0], si.load_ratings(ratings.write(tmp_path / "spr"))
    values = tiny.load("gpt2"), rated, ablation.verdict, ablation.verdict.matter, ablation.log_prob
    now = surface.classes() | {type(value).__name__: surface.members(type(value)) for value in values}
    for name, members in pinned["classes"].items():
        assert_members(now[name], members, name)


def test_results_keep_their_fields_settings_tables_and_figures(pinned, samples):
    now = surface.results(samples)
    for kind, released in pinned["results"].items():
        assert_members(now[kind]["members"], released["members"], kind)
        assert set(released["settings"]) <= set(now[kind]["settings"]), kind
        assert set(released["figures"]) <= set(now[kind]["figures"]), kind
        for table, columns in released["tables"].items():
            assert set(columns) <= set(now[kind]["tables"][table]), (kind, table)


def test_commands_keep_their_arguments_and_flags(pinned):
    now = surface.commands()
    for name, released in pinned["commands"].items():
        assert [p for p in released if p not in now[name]] == [], name
        before, after = ([p["flags"] for p in own if p["kind"] == "argument"] for own in (released, now[name]))
        assert after[: len(before)] == before and not any(p["required"] for p in now[name] if p not in released), name
