"""Finding one's way: the groups of `--help`, and what an unknown option is told."""

import inspect
import pickle
import re
from pathlib import Path

import pytest
import typer

import srl_interp as si
from srl_interp.cli.main import build_app, main
from srl_interp.sweeps.calls import list_verbs


def run(capsys, *args):
    with pytest.raises(SystemExit):
        main(list(args))
    return "".join(capsys.readouterr())


def test_help_has_every_command_in_a_group_with_the_main_job_first(capsys):
    printed = run(capsys, "--help")
    listed = re.findall(r"^  ([a-z][a-z-]+)  ", printed, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(build_app()).commands)
    assert listed[0] == "ablate" and listed[-1] == "faithfulness" and "Other commands" not in printed


@pytest.mark.parametrize("name", [*list_verbs(), "activations", "load_data", "load_model", "survey", "sweep"])
def test_an_unknown_option_names_the_nearest_known_one(name):
    verb = getattr(si, name)
    known = list(inspect.signature(verb).parameters)[-1]
    with pytest.raises(TypeError, match=f"{name} has no option '{known}x'. Did you mean '{known}'") as caught:
        verb(**{f"{known}x": 1})
    assert isinstance(caught.value, si.SrlInterpError) and pickle.loads(pickle.dumps(verb)) is verb


def test_so_does_a_command_a_recipe_and_a_sweep(capsys, folder):
    assert "--controls" in run(capsys, "ablate", "gpt2", "--contrls", "3")
    Path("recipe.toml").write_text('verb = "ablate"\nmodel = "gpt2"\ncontrls = 3')
    Path("sweep.toml").write_text(f"models = ['{folder}']\nverbs = ['ablate']\n[options]\ncontrls = 3")
    assert "Did you mean 'controls'" in run(capsys, "run", "recipe.toml")
    assert "Did you mean 'controls'" in run(capsys, "sweep", "sweep.toml", "--dry-run")


def test_compare_takes_any_number_of_results(capsys, gpt2):
    study = {"data": "minimal-pairs", "limit": 12, "layer": 1, "controls": 0, "protocol": "standard"}
    files = [str(si.ablate(gpt2, neurons={0: [1, n]}, **study).save(f"{n}.json")) for n in (2, 3, 4)]
    run(capsys, "compare", *files, "--seed", "1", "--out", "compared")
    assert si.load_result("compared") == si.compare(*files, seed=1)
