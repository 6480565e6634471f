"""Programs from the user docs of each earlier release still run.

`programs/` has a folder for each release. Each file is the text of the pages that it names, cut down to a tiny model
and a small limit. Change one only by a step that CHANGELOG.md tells users to take.
"""

import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from srl_interp.cli.main import main
from srl_interp.data.catalogue import SOURCES
from srl_interp.models.names import SHORT_NAMES
from tests import ratings, tiny

pytestmark = pytest.mark.usefixtures("few_pairs_by_name", "shared_cache")

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
STAND_INS = {"pythia-70m": "pythia", "pythia-160m": "gpt2", "gpt2": "gpt2", "google-bert/bert-base-uncased": "bert"}


def name_of(program):
    return program.relative_to(PROGRAMS).as_posix()


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    families = set(STAND_INS.values())
    return {family: str(tiny.save(family, tmp_path_factory.mktemp(family))) for family in families}


@pytest.fixture(autouse=True)
def _no_downloads(tiny_models, monkeypatch):
    for name, family in STAND_INS.items():
        monkeypatch.setitem(SHORT_NAMES, name, tiny_models[family])
    monkeypatch.setattr("srl_interp.training.pretrain._BERT_VOCABULARY", len(tiny.tokenizer("bert")))
    monkeypatch.setitem(SOURCES, "qasrl", SOURCES["minimal-pairs"])


@pytest.fixture(autouse=True)
def _files_that_the_docs_assume(_own_folder):
    for name in ("examples/stimuli.csv", "training/tagger-bert-base.toml"):
        Path(name).parent.mkdir()
        shutil.copy(ROOT / name, name)
    shutil.copy(PROGRAMS / "0.1" / "sweep.toml", ".")
    ratings.write(Path("spr"))

    Path("my-texts").mkdir()
    Path("my-texts/text.txt").write_text("\n".join(example.sentence for example in tiny.pairs().train[:200]))

    frame = (ROOT / "tests" / "fixtures" / "formats" / "ontonotes.conll").read_text()
    Path("frames.conll").write_text("".join(frame.replace("rice", f"w{number}") for number in range(30)))

    rows = []
    for item, (agent, theme) in enumerate([("cook", "onion"), ("child", "ball"), ("pilot", "plane")]):
        rows.append({"ItemNum": item, "condition": "Plausible", "sentence": f"The {agent} took the {theme}."})
        rows.append({"ItemNum": item, "condition": "Implausible", "sentence": f"The {theme} took the {agent}."})
    pd.DataFrame(rows).to_excel("lab.xlsx", index=False)


@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("*/*.py")), ids=name_of)
def test_a_program_runs(program):
    runpy.run_path(str(program))


@pytest.mark.parametrize("script", sorted(PROGRAMS.glob("*/*.sh")), ids=name_of)
def test_the_commands_run(script):
    lines = [shlex.split(line, comments=True) for line in script.read_text().splitlines()]
    commands = [words for words in lines if words]
    assert commands

    for program, *arguments in commands:
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        assert (program, stop.value.code) == ("srl-interp", 0), arguments
