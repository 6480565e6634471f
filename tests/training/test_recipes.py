"""The recipes in `training/`."""

from pathlib import Path

import pytest

import srl_interp as si
from srl_interp.sweeps.calls import read_recipe

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("recipe", sorted((ROOT / "training").glob("*.toml")), ids=lambda path: path.stem)
def test_every_recipe_is_valid(recipe):
    assert read_recipe(recipe, {})[1]["out"].startswith("runs/")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('verb = "pretrain"\nlearning_rte = 0.1', "Did you mean 'learning_rate'"),
        ('verb = "pretrain"\nepochs = "3"', "epochs = '3' is wrong"),
        ('verb = "finetune"', "needs 'model'"),
        ("epochs = 3", "no verb"),
        ('version = 2\nverb = "pretrain"', "Upgrade"),
        ("verb = ", "not valid TOML"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    path = tmp_path / "recipe.toml"
    path.write_text(text)
    with pytest.raises(si.SrlInterpError, match=message):
        si.run_recipe(path)
