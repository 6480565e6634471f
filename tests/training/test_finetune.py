from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import srl_interp as si
from srl_interp.models.plain import load_plain
from srl_interp.models.weights import reinitialise
from srl_interp.training.spans import REGIMES, SpanObjective
from tests import tiny


@pytest.fixture
def objectives(monkeypatch):
    """Each objective that a fine-tuning made."""
    made = []
    initialise = SpanObjective.__init__

    def record(objective, *arguments, **options):
        made.append(objective)
        initialise(objective, *arguments, **options)

    monkeypatch.setattr(SpanObjective, "__init__", record)
    return made


@pytest.mark.parametrize("regime", REGIMES)
def test_each_regime_changes_exactly_what_it_names(family, regime, quick):
    plain, tokenizer = tiny.module(family, dropout=0.1), tiny.tokenizer(family)
    run = si.finetune(plain, regime, tokenizer=tokenizer, **quick)
    start = (reinitialise(plain, 42) if regime == "random" else plain).base_model
    before, after = start.state_dict(), load_plain(run).module.base_model.state_dict()
    table = next(name for name, weight in start.named_parameters() if weight is start.get_input_embeddings().weight)
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {"full": set(before), "head": set()}.get(regime, {table})
    if regime == "sep-only":
        rows = (before[table] != after[table]).any(1).nonzero().flatten().tolist()
        assert rows == [tokenizer.sep_token_id or tokenizer.eos_token_id]


def test_silenced_neurons_stay_silent(family, quick):
    options = {"silence": {0: [3, 9], 2: [1]}, "learning_rate": 0.01, **quick}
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


def test_standard_stops_on_training_sentences_and_paper_on_the_scored_ones(folder, objectives, quick):
    for protocol in ("standard", "paper"):
        si.finetune(folder, "head", protocol=protocol, **quick)
    standard, paper = objectives
    assert {item.example.split for item in standard.held} == {"train"}
    assert {item.example.split for item in paper.held} == {"dev"}
    assert not {item.example.unit for item in standard.held} & {item.example.unit for item in standard.items}


@pytest.mark.core
def test_a_wrapped_model_is_refused(gpt2, quick):
    for wrapped in (gpt2, gpt2.hooked, getattr(gpt2.hooked, "original_model", gpt2)):
        with pytest.raises(si.SrlInterpError, match=r"already wrapped.*plain transformers module"):
            si.finetune(wrapped, **quick)


def test_retrain_ablation_compares_runs_of_the_same_seed(folder, few_pairs):
    training = {"epochs": 1, "learning_rate": 0.01}
    shared = {"data": few_pairs}
    result = si.ablate(folder, neurons={0: range(30)}, retrain=True, controls=0, training=training, **shared)
    intact, silenced = (
        si.finetune(folder, silence=silence, **training, **shared)
        .examples()
        .query("role == 'Agent'")["log_prob"]
        .mean()
        for silence in (None, result.neurons)
    )
    assert len(list(Path("runs").iterdir())) == 2 and result.title.startswith("Retrain")
    assert abs(intact - silenced) > 1e-3
    assert (result.log_prob.baseline, result.log_prob.ablated) == pytest.approx((intact, silenced), abs=1e-4)


def test_the_trained_embeddings_reading_ablates_the_frozen_run(folder, few_pairs):
    shared = {"data": few_pairs, "limit": 40, "neurons": {1: range(9)}, "controls": 0, "protocol": "standard"}
    result = si.ablate(folder, train_embeddings=True, training={"epochs": 1, "out": "study"}, **shared)
    assert result.log_prob == si.ablate("study/frozen/seed-42", **shared).log_prob


def test_retraining_leaves_out_the_scored_sentences(folder, pairs, objectives):
    stimuli = pairs.train[:60]
    data = {"data": replace(pairs, train=pairs.train[:200], dev=pairs.dev[:20]), "score_on": stimuli}
    si.ablate(folder, neurons={0: [1]}, retrain=True, controls=0, training={"max_steps": 1}, **data)
    trained_on = {item.example.sentence for objective in objectives for item in objective.items}
    assert trained_on and not trained_on & {example.sentence for example in stimuli}


def test_a_moved_run_is_still_its_own_model_and_numpy_seeds_work(folder, quick):
    run = si.finetune(folder, "head", out="first", seed=np.int64(3), **quick)
    Path("first").rename("second")
    assert si.load_result("second").model == Path("second/model")
    assert si.finetune(folder, "head", out="second", seed=3, **quick).metrics == run.metrics
