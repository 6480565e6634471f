"""The default ablation, on a model in which planted neurons know a noun's role only from its context."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import srl_interp as si
from tests import planted_context as planted
from tests import tiny

pytestmark = [pytest.mark.full_fit, pytest.mark.usefixtures("shared_cache")]
MARKING = {1: (*planted.FIRST[1], *planted.SECOND[1])}


@pytest.fixture(scope="module")
def model():
    return planted.model()


@cache
def select_four(model):
    return si.ablate(model, data=planted.lines("role"), layer=2, count=4, cache=False)


@pytest.fixture
def selected(model):
    """A fixture of the whole module would be made before the marker `full_fit` takes effect."""
    return select_four(model)


@pytest.mark.core
def test_the_neurons_that_read_the_context_are_selected_and_the_detector_of_by_is_not(model, selected):
    assert selected.neurons == MARKING and selected.verdict.reads == "role"
    assert selected.settings["protocol"]["method"] == "word-mean" and selected.settings["protocol_changes"] == {
        "layer": 2
    }
    by_plain_mean = si.ablate(model, data=planted.lines("role"), layer=2, count=4, method="mean")
    assert by_plain_mean.neurons[0] == planted.BY_DETECTOR[0]


def test_a_given_detector_of_by_does_not_read_as_the_role_and_its_plain_mean_is_shown(model):
    result = si.ablate(model, data=planted.lines("role"), layer=2, neurons=planted.BY_DETECTOR)
    agent = result.to_frame().iloc[0]
    assert result.verdict.matter.answer == "negligible" and result.verdict.reads == "inconclusive"
    assert result.to_frame("neurons")["word_share"][0] > 0.99
    assert agent["margin_plain_mean_delta"] < -0.5 * agent["margin_baseline"] and "plain mean" in str(result)


@pytest.mark.parametrize("constant", [0.0, 3.0])
@pytest.mark.parametrize("reading", ["role", "position", "general"])
def test_planted_neurons_read_as_what_they_are_whatever_constant_they_write(reading, constant):
    if reading == "general":
        model, neurons = planted.model(constant, gated=True), planted.GATE
        rows = planted.lines("role", bystanders=4, fillers=18)
    else:
        model, neurons = planted.model(constant), planted.FIRST
        rows = planted.lines("role" if reading == "role" else "subject")
    verdict = si.ablate(model, data=rows, layer=2, neurons=neurons).verdict
    assert (verdict.matter.answer, verdict.reads) == ("harms", reading)


def test_the_means_and_the_word_shares_are_those_of_plain_torch(gpt2):
    corpus, neurons = si.load_data(tiny.pairs().train[:400] + tiny.pairs().dev[:60]), [3, 17]
    result = si.ablate(gpt2, data=corpus, neurons={1: neurons}, layer=2, controls=0, cache=False)
    plain, values, tokens = tiny.module("gpt2"), [], []
    with tiny.torch_edits(plain, "neurons", {1: lambda tensor: values.append(tensor[0, 1:, neurons]) or tensor}):
        for ids in gpt2.tokenizer.encode_ids(list({example.sentence for example in corpus.train})):
            tiny.hidden_states(plain, [gpt2.tokenizer.separator, *ids])
            tokens += list(ids)
    table, tokens = pd.DataFrame(torch.cat(values).numpy()), pd.Series(tokens)
    words = tokens.where(tokens.map(tokens.value_counts()) >= 5, np.inf)
    means = table.groupby(words).mean()
    assert list(result.target.words) == list(means.index[:-1])
    np.testing.assert_allclose(result.target.values[1], means, atol=1e-4)
    explained = table.groupby(words).transform("mean").var() / table.var()
    np.testing.assert_allclose(result.to_frame("neurons").sort_values("neuron")["word_share"], explained, atol=1e-3)

    # The saved target repeats the edit, on common tokens and on one that it has never seen.
    unseen = next(token for token in range(50, 900) if token not in set(tokens))
    ids = torch.tensor([[0, *map(int, means.index[:3]), unseen]])
    replacement = torch.tensor(means.to_numpy()[[0, 1, 2, -1]])
    with tiny.torch_edits(plain, "neurons", {1: tiny.setter(neurons, replacement, start=1)}):
        expected = tiny.hidden_states(plain, ids[0])[-1]
    hooks = si.hooks.ablate_target(gpt2, si.load_result(result.save("result.json")).target)
    with torch.no_grad():
        torch.testing.assert_close(gpt2.run(ids, ids >= 0, hooks=hooks)[0], expected, atol=2e-4, rtol=0)


def test_the_printed_answer_fits_a_small_terminal_and_names_what_was_removed(selected):
    lines = str(selected).splitlines()
    assert len(lines) <= 20 and max(map(len, lines)) <= 100
    assert "1.5 1.9 1.20 1.21" in lines[1] and any(line.startswith("Theme, its rival") for line in lines)


def test_the_verdict_says_when_the_probe_has_not_been_shown_to_read_the_role(gpt2, selected):
    result = si.ablate(gpt2, neurons={0: range(40)}, layer=1, limit=150, controls=2)
    assert result.verdict.weak_probe and "has not been shown to read the role" in str(result.verdict)
    assert not selected.verdict.weak_probe


def test_folds_say_what_each_removed_and_give_no_overlap_of_given_neurons(model):
    lines = [row["sentence"] for row in planted.lines("role", 160)]
    options = {"data": lines, "folds": 2, "layer": 2, "controls": 2}
    given, found = si.ablate(model, neurons=planted.FIRST, **options), si.ablate(model, count=4, **options)
    assert given.stability is None and "overlap" not in str(given)
    assert list(found.to_frame("folds")["units"]) == ["1.5 1.9 1.20 1.21"] * 2 and "4 neurons a fold" in str(found)
    assert si.ablate(model, target="subspace", **options).stability is None
