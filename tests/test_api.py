"""What an editor shows of the package: its types, and its docstrings with their examples."""

import doctest
import inspect
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import srl_interp as si
from srl_interp.data.catalogue import SOURCES
from srl_interp.data.formats.reading import open_documents
from srl_interp.models.names import SHORT_NAMES
from srl_interp.results.base import KINDS
from tests import ratings, tiny

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(si, name) for name in si.__all__ if name != "hooks"}
PUBLIC |= {f"hooks.{name}": getattr(si.hooks, name) for name in si.hooks.__all__}


def with_examples():
    for name, value in PUBLIC.items():
        if ">>>" in value.__doc__:
            yield pytest.param(name, marks=[pytest.mark.real] if '("gpt2"' in value.__doc__ else [])


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    models = {"pythia-70m": "pythia", "roberta-base": "roberta"}
    return {name: str(tiny.save(family, tmp_path_factory.mktemp(family))) for name, family in models.items()}


def test_verbs_that_train_have_the_standard_protocol():
    for verb in (si.finetune, si.emergence):
        assert inspect.signature(verb).parameters["protocol"].default == "standard"


def test_every_result_type_is_exported_and_every_function_is_documented():
    assert all(PUBLIC[name].kind == kind for kind, name in KINDS.items())
    for name, function in PUBLIC.items():
        if inspect.isfunction(function):
            parts = ["Args:", *(f"{option}: " for option in inspect.signature(function).parameters), "Returns:", ">>>"]
            assert [part for part in parts if part not in function.__doc__] == [], name


@pytest.mark.parametrize("name", list(with_examples()))
def test_a_docstrings_example_prints_what_it_says(name, stand_ins, shared_cache, monkeypatch, request):
    text = inspect.getdoc(PUBLIC[name])
    if '"spr2"' in text.partition(">>>")[2] and name not in ("load_ratings", "Ratings"):
        monkeypatch.setitem(SOURCES, "spr2", SimpleNamespace(open=lambda: open_documents(ratings.write(Path("spr")))))
    elif any(f'"{corpus}"' in text.partition(">>>")[2] for corpus in ("spr2", "propbank-ewt")):
        request.getfixturevalue("data_folder")
    for short, folder in stand_ins.items():
        monkeypatch.setitem(SHORT_NAMES, short, folder)
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {"si": si}, name, None, 0))
    assert outcome.attempted and not outcome.failed


def test_a_type_checker_knows_results_and_choices(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text('import srl_interp as si\n\nreveal_type(si.ablate("gpt2"))\nsi.ablate("gpt2", method="zeros")\n')
    said = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True).stdout
    assert 'script.py:3: note: Revealed type is "srl_interp.ablation.results.Ablation"' in said
    assert 'script.py:4: error: Argument "method"' in said and "Found 1 error" in said
