"""The commands: their flags, what they print, and what they write."""

import errno
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import typer

import srl_interp as si
from srl_interp.cli.main import build_app, main
from srl_interp.cli.output import as_flags
from srl_interp.sweeps.calls import list_verbs

SAMPLE = Path(__file__).parents[1] / "fixtures" / "formats" / "sample.qa"
QUICK = ["--data", "minimal-pairs", "--limit", "30"]


@pytest.fixture
def cli(capsys):
    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return stop.value.code, *capsys.readouterr()

    return run


def test_help_and_the_light_commands_import_no_torch():
    script = """
import contextlib, sys
from srl_interp.cli.main import main
for args in (["--help"], ["ablate", "--help"], ["data"], ["cache"]):
    with contextlib.suppress(SystemExit):
        main(args)
    assert "--help" not in args or "pandas" not in sys.modules
assert "torch" not in sys.modules
"""
    assert (
        "--score-on"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_a_command_has_its_verbs_options():
    commands = typer.main.get_command(build_app()).commands
    for name in list_verbs():
        parameters = commands[name.replace("_", "-")].params
        flags = {flag.lstrip("-").replace("-", "_") for parameter in parameters for flag in parameter.opts}
        assert set(inspect.signature(getattr(si, name)).parameters) <= flags, name


@pytest.mark.usefixtures("few_pairs_by_name")
def test_ablate_prints_json_and_writes_its_folder(cli, folder, pairs):
    options = ["--neurons", "0:1,2;1:3", "--layer", 2, "--no-cache", "--device", "cpu", "--change", "controls=2"]
    code, out, _ = cli("ablate", folder, *QUICK, *options, "--json", "--out", "made")
    expected = si.ablate(folder, data=pairs, limit=30, neurons={0: [1, 2], 1: [3]}, layer=2, controls=2)
    assert code == 0 and json.loads(out)["delta"] == expected.delta and si.load_result("made") == expected
    assert {path.name for path in Path("made").iterdir()} == {"result.json", "figure.html", "examples.csv"}
    assert json.loads(cli("rerun", "made", "--json")[1])["delta"] == expected.delta
    assert cli("compare", "made", "made/result.json")[0] == cli("report", "made", "--out", "page.html")[0] == 0


def test_a_change_keeps_the_papers_three_seeds_for_a_circuit(cli, folder):
    options = ["--data", "minimal-pairs", "--limit", 12, "--split", "validation", "--json"]
    _, out, _ = cli("circuit", folder, "--protocol", "paper", "--change", "margin=0.1", *options)
    settings = json.loads(out)["settings"]
    assert (settings["protocol"]["seeds"], settings["split"]) == (3, "dev")


def test_report_studies_a_model(cli, folder):
    assert cli("report", folder, *QUICK, "--change", "controls=2", "--out", "study")[0] == 0
    kinds = {si.load_result(path).kind for path in Path("study").glob("*.json")}
    assert kinds >= {"layer-probes", "neuron-map", "circuit", "patching"} and Path("study/report.html").exists()


def test_a_span_and_a_token_id_can_be_given(cli, folder):
    code, out, _ = cli(
        "decompose", folder, "the cook saw the cook", "--focus", "(13, 16)", "--target", "id:5", "--json"
    )
    assert code == 0 and (json.loads(out)["settings"]["focus"], json.loads(out)["settings"]["target"]) == ([13, 16], 5)


def test_an_error_is_a_line_and_exits_2(cli, folder):
    code, out, error = cli("ablate", folder, *QUICK, "--role", "Agnet")
    assert (code, out) == (2, "") and error.count("\n") == 1 and "Did you mean 'Agent'" in error


def test_data_lists_skipped_rows_and_cache_clears(cli, folder):
    assert f"{SAMPLE}, line 7: answer not in the sentence" in cli("data", "describe", SAMPLE, "--skipped")[1]
    Path("own.csv").write_text("sentence,verb,Giver,Gift\nAnn gave it.,gave,Ann,it\n")
    assert "  Gift" in cli("data", "describe", "own.csv", "--roles", "Giver,Gift")[1]
    assert "minimal-pairs  bundled" in cli("data")[1] and cli("data", "fetch", "qsarl")[0] == 2
    cli("ablate", folder, *QUICK, "--neurons", "0:1", "--controls", 0)
    assert (
        json.loads(cli("cache", "--json")[1])["entries"]
        > 0
        == json.loads(cli("cache", "clear", "--json")[1])["entries"]
    )


def test_advice_uses_the_commands_own_flags_and_each_warning_comes_once(cli, folder):
    Path("a.csv").write_text("item,condition,sentence\n1,x,A b.\n1,y,A c.\n2,x,D e.\n2,y,D f.\n")
    _, printed, warned = cli("surprisal", folder, "a.csv")
    assert (printed + warned).count("leaves open") == 1 and "--contrast" in printed + warned
    assert "--sheet" in cli("surprisal", "--help")[1]


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("failure", ["full disk", "folder in the way"])
def test_out_keeps_every_earlier_file_when_one_cannot_be_written(cli, folder, monkeypatch, failure):
    assert cli("decompose", folder, "The cook left", "--out", "out")[0] == 0
    if failure == "full disk":
        monkeypatch.setattr("pandas.DataFrame.to_csv", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    else:
        Path("out/words.csv").mkdir()
    before = files_in("out")
    code, _, error = cli("surprisal", folder, "The nurse left early.", "--out", "out")
    assert code == 2 and "Earlier files are intact" in error and ".partial" not in error
    assert files_in("out") == before


def test_out_loses_an_earlier_studys_files_and_keeps_the_users_own(cli, folder):
    cli("surprisal", folder, "The nurse left early.", "--out", "out")
    assert "words.csv" in files_in("out")
    cli("decompose", folder, "The cook left", "--out", "out")
    assert files_in("out").keys() == {"result.json", "figure.html"}
    Path("out/words.csv").write_text("mine")
    cli("decompose", folder, "The cook left", "--out", "out")
    assert Path("out/words.csv").read_text() == "mine"


@pytest.mark.parametrize("path", ["runs/seed=1/my.csv", "seed=1/my.csv", "limit=3.csv", "my seed=1", "a,role=Agent"])
def test_a_path_that_looks_like_an_option_is_shown_as_it_is(cli, path):
    code, _, error = cli("data", "describe", path)
    assert code == 2 and path in error


def test_advice_is_given_as_flags_beside_a_path_from_a_file():
    assert as_flags("runs/seed=7/a.csv is small. Try folds=5.") == "runs/seed=7/a.csv is small. Try --folds 5."


def test_the_python_of_the_installation_check_runs():
    script = (Path(__file__).parents[2] / "scripts" / "try_install.sh").read_text()
    (program,) = re.findall(r'python -c "(.*)"', script)
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
