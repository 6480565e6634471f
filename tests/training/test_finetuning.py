from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import srl_interp as si
from srl_interp.models.plain import load_plain
from srl_interp.models.weights import reinitialise
from srl_interp.sweeps.calls import read_recipe
from srl_interp.training.spans import REGIMES, SpanTask
from tests import tiny

QUICK = {"data": "minimal-pairs", "limit": 40, "epochs": 1, "batch_size": 16}
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("regime", REGIMES)
def test_each_regime_changes_exactly_what_it_names(family, regime):
    plain, tokenizer = tiny.module(family, dropout=0.1), tiny.tokenizer(family)
    run = si.finetune(plain, regime, tokenizer=tokenizer, **QUICK)
    start = (reinitialise(plain, 42) if regime == "random" else plain).base_model
    before, after = start.state_dict(), load_plain(run).module.base_model.state_dict()
    table = next(name for name, weight in start.named_parameters() if weight is start.get_input_embeddings().weight)
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {"full": set(before), "head": set()}.get(regime, {table})
    if regime == "sep-only":
        rows = (before[table] != after[table]).any(1).nonzero().flatten().tolist()
        assert rows == [tokenizer.sep_token_id or tokenizer.eos_token_id]


def test_silenced_neurons_stay_silent(family):
    options = {"silence": {0: [3, 9], 2: [1]}, "learning_rate": 0.01, **QUICK}
    trained, seen = load_plain(si.finetune(tiny.module(family), tokenizer=tiny.tokenizer(family), **options)).module, {}
    with tiny.torch_edits(trained, "neurons", {block: lambda t, b=block: seen.setdefault(b, t) for block in (0, 2)}):
        tiny.hidden_states(trained, range(5, 60))
    assert [(seen[block][0] == 0).all(0).nonzero().flatten().tolist() for block in (0, 2)] == [[3, 9], [1]]


@pytest.mark.core
def test_a_finetuned_model_learns_and_can_be_loaded_ablated_and_asked(folder):
    rows = [
        {**row, "sentence": " ".join(row["sentence"].split()[:8])}
        for row in tiny.planted_rows()
        if row["role"] == "Agent"
    ]
    run = si.finetune(folder, data=rows, epochs=6, batch_size=16, learning_rate=0.01)
    result = si.ablate(run.model, data=rows, neurons={0: [1]}, controls=0)
    assert run.metrics["f1"] > 80 and result.baseline == pytest.approx(run.metrics["f1"])
    assert result.settings["protocol"]["readout"] == "own"
    first = run.examples().iloc[0]
    assert si.ask(run, first["sentence"], first["question"]) == first["predicted"]
    with pytest.raises(si.SrlInterpError, match="no span head"):
        si.ask(folder, "It rained.", "What?")


def test_standard_stops_on_training_sentences_and_paper_on_the_scored_ones(folder, pairs, monkeypatch):
    tasks, start = [], SpanTask.__init__
    monkeypatch.setattr(SpanTask, "__init__", lambda self, *args: tasks.append(self) or start(self, *args))
    for protocol in ("standard", "paper"):
        si.finetune(folder, "head", protocol=protocol, **QUICK)
    assert [{item.example.split for item in task.held} for task in tasks] == [{"train"}, {"dev"}]
    assert not {item.example.unit for item in tasks[0].held} & {item.example.unit for item in tasks[0].items}


@pytest.mark.core
def test_a_wrapped_model_is_refused(gpt2):
    for wrapped in (gpt2, gpt2.hooked, getattr(gpt2.hooked, "original_model", gpt2)):
        with pytest.raises(si.SrlInterpError, match=r"already wrapped.*plain transformers module"):
            si.finetune(wrapped, **QUICK)


def test_emergence_runs_each_seed_once(folder, monkeypatch):
    with pytest.raises(si.SrlInterpError, match="epochs must be"):
        si.emergence(folder, out="study", **{**QUICK, "epochs": 0})
    si.emergence(folder, out="study", seeds=1, **QUICK)
    stamp = Path("study/full/seed-42/result.json").stat().st_mtime_ns
    result = si.emergence(folder, out="study", seeds=2, **QUICK)
    f1 = result.to_frame().set_index("regime")["f1"]
    assert Path("study/full/seed-42/result.json").stat().st_mtime_ns == stamp and len(result.to_frame("runs")) == 10
    assert result.pretraining.estimate == pytest.approx(f1["frozen"] - f1["random"])
    assert result.sep_only.estimate == pytest.approx(f1["sep-only"] - f1["sep-only-untrained"])
    assert result.score is None and "No emergence score" in str(result) and "whole sentence" in result.floors
    with pytest.raises(si.SrlInterpError, match="other settings"):
        si.emergence(folder, out="study", seeds=2, **{**QUICK, "epochs": 2})


def test_retrain_ablation_compares_runs_of_the_same_seed(folder):
    training, shared = {"epochs": 1, "learning_rate": 0.01}, {"data": "minimal-pairs", "limit": 900}
    result = si.ablate(folder, neurons={0: range(30)}, retrain=True, controls=0, training=training, **shared)
    intact, silenced = (
        si.finetune(folder, silence=silence, **training, **shared)
        .examples()
        .query("role == 'Agent'")["log_prob"]
        .mean()
        for silence in (None, result.neurons)
    )
    assert len(list(Path("runs").iterdir())) == 2 and result.title.startswith("Retrain")
    assert (result.log_prob.baseline, result.log_prob.ablated) == pytest.approx((intact, silenced), abs=1e-4)


def test_the_trained_embeddings_reading_ablates_the_frozen_run(folder):
    shared = {"data": "minimal-pairs", "limit": 40, "neurons": {1: range(9)}, "controls": 0, "protocol": "standard"}
    result = si.ablate(folder, train_embeddings=True, training={"epochs": 1, "out": "study"}, **shared)
    assert result.log_prob == si.ablate("study/frozen/seed-42", **shared).log_prob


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
    (path := tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(si.SrlInterpError, match=message):
        si.run_recipe(path)


def test_retraining_leaves_out_the_scored_sentences(folder, pairs, monkeypatch):
    tasks, start, stimuli = [], SpanTask.__init__, pairs.train[:60]
    monkeypatch.setattr(SpanTask, "__init__", lambda self, *args: tasks.append(self) or start(self, *args))
    data = {"data": replace(pairs, train=pairs.train[:200], dev=pairs.dev[:20]), "score_on": stimuli}
    si.ablate(folder, neurons={0: [1]}, retrain=True, controls=0, training={"max_steps": 1}, **data)
    assert not {item.example.sentence for task in tasks for item in task.items} & {e.sentence for e in stimuli}


def test_a_moved_run_is_still_its_own_model_and_numpy_seeds_work(folder):
    run = si.finetune(folder, "head", out="first", seed=np.int64(3), **QUICK)
    Path("first").rename("second")
    assert si.load_result("second").model == Path("second/model")
    assert si.finetune(folder, "head", out="second", seed=3, **QUICK).metrics == run.metrics
