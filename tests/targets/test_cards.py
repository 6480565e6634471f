"""The cards of neurons and features, judged by a planted neuron and by plain torch hooks."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import srl_interp as si
from tests import tiny

STOP, DOWNWARD = 7, 9
"""Neurons of block 0. The first fires on the full stop alone."""
HOSTILE = "<img src=x onerror=alert(1)> $5 & $6 Жук"
NOUNS = ("cook", "pilot", "nurse", "judge", "farmer", "lawyer", "baker", "guard")


def lines():
    """Every event in both voices. Only the scored sentences begin with "Today"."""
    rows = []
    events = [(agent, theme) for agent in NOUNS for theme in NOUNS if agent != theme]
    for number, (agent, theme) in enumerate(events):
        split, opening = ("train", "Then") if number % 4 else ("dev", "Today")
        for voice, text in {
            "active": f"[Agent, subject: the {agent}] [V: helped] [Theme: the {theme}]",
            "passive": f"[Theme, subject: the {theme}] was [V: helped] by [Agent: the {agent}]",
        }.items():
            rows.append({"sentence": f"{opening} {text} {HOSTILE}.", "split": split, "voice": voice})
    return rows


@pytest.fixture(scope="module")
def plain():
    module = tiny.module("gpt2", layers=2)
    block, direction = module.transformer.h[0], torch.tensor([1.0, -1.0]).repeat(tiny.WIDTH // 2)
    with torch.no_grad():
        module.transformer.wte.weight[tiny.tokenizer("gpt2").convert_tokens_to_ids(".")] = 20 * direction
        block.mlp.c_fc.weight[:, STOP] = direction
        block.mlp.c_fc.bias[STOP] = -24
        block.mlp.c_fc.weight[:, DOWNWARD] *= 0.1
        block.mlp.c_fc.bias[DOWNWARD] = -0.7
    return module


@pytest.fixture(scope="module")
def loaded(plain):
    return si.load_model(plain, tokenizer=tiny.tokenizer("gpt2"), device="cpu")


@pytest.fixture(scope="module")
def result(loaded):
    return si.ablate(loaded, data=lines(), neurons={0: [STOP, DOWNWARD], 1: [3]}, layer=2, controls=2)


def hooked_values(plain, sentence, block, neuron):
    """A neuron on a sentence's tokens, after the token that opens the input."""
    tokenizer, kept = tiny.tokenizer("gpt2"), []
    with tiny.torch_edits(plain, "neurons", {block: lambda value: kept.append(value) or value}):
        tiny.hidden_states(plain, [tokenizer.eos_token_id, *tokenizer.encode(sentence)])
    return kept[0][0, 1:, neuron].numpy()


def test_a_full_stop_neurons_card_shows_the_full_stop(result):
    own = f"block == 0 and number == {STOP}"
    assert list(result.to_frame("contexts").query(own)["token"]) == ["."] * 5
    assert result.to_frame("top_words").query(own)["word"].iloc[0] == "."
    assert result.to_frame("cards").query(own)["word_share"].item() > 0.99

    card = re.search(rf"Neuron 0\.{STOP}<.*?</dl>", result._repr_html_())[0]
    assert re.findall(r'style="background[^>]*>([^<]*)<', card) == ["."] * 5


def test_contexts_are_the_strongest_training_sentences_and_have_the_values_of_torch_hooks(result, plain):
    training = {example.sentence for example in si.load_data(lines()).train}
    peaks = sorted((hooked_values(plain, sentence, 1, 3).max() for sentence in training), reverse=True)
    contexts = result.to_frame("contexts")
    assert set(contexts["sentence"]) <= training
    assert list(contexts.query("block == 1")["activation"]) == pytest.approx(peaks[:5], abs=1e-4)

    best = contexts.query("block == 1").iloc[0]
    tokens = result.to_frame("context_tokens").query("block == 1 and rank == 1").dropna()
    assert "".join(tokens["token"]) in best["sentence"]
    assert (
        np.abs(tokens["activation"].to_numpy()[:, None] - hooked_values(plain, best["sentence"], 1, 3)).min(1).max()
        < 1e-3
    )


def test_a_neuron_that_fires_downward_is_shown_where_it_is_lowest(result):
    own = f"block == 0 and number == {DOWNWARD}"
    assert (result.to_frame("contexts").query(own)["activation"] < -0.16).all()
    assert result.to_frame("top_words").query(own)["mean"].is_monotonic_increasing


def test_the_means_by_role_function_and_voice_are_those_of_torch_hooks(result, plain):
    def mean_on(examples, span_of):
        means = []
        for example in examples:
            start, end = span_of(example)
            offsets = tiny.tokenizer("gpt2")(example.sentence, return_offsets_mapping=True)["offset_mapping"]
            inside = [first < end and last > start for first, last in offsets]
            means.append(hooked_values(plain, example.sentence, 1, 3)[inside].mean())
        return pytest.approx(np.mean(means), abs=1e-4)

    agents = [one for one in si.load_data(lines()).train if one.role == "Agent" and one.voice == "passive"]
    means = result.to_frame("means").query("block == 1")
    by_phrase = means.query("role == 'Agent' and function == 'elsewhere'")
    assert by_phrase["n"].item() == len(agents)
    assert by_phrase["mean"].item() == mean_on(agents, lambda example: example.answers[0])
    assert means.query("voice == 'passive'")["mean"].item() == mean_on(agents, lambda example: example.verb_span)


def test_the_estimated_effect_is_near_that_of_really_ablating_the_neuron(loaded):
    options = {"data": lines(), "layer": 2, "controls": 0, "method": "mean"}
    best = si.ablate(loaded, count=3, **options).to_frame("cards").iloc[0]
    alone = si.ablate(loaded, neurons={best["block"]: [best["number"]]}, split="train", **options).to_frame().iloc[0]
    assert best["measure"] == "margin" and best["estimated_effect"] < 0
    assert best["intact"] == pytest.approx(alone["margin_baseline"], rel=0.01)
    assert best["estimated_effect"] == pytest.approx(alone["margin_delta"], rel=0.3)


def test_a_users_text_stays_text(result):
    page = result._repr_html_()
    cards = page[page.index('<div class="srl-cards">') : page.index("The examples that changed most")]
    assert set(re.findall(r"<(\w+)", cards)) <= {"div", "strong", "br", "small", "dl", "dt", "dd", "span", "bdi", "p"}
    assert "&amp; $6 Жук." in re.sub(r"<[^>]*>", "", cards)


def test_without_examples_no_text_is_saved_and_the_cards_still_draw(result):
    assert si.load_result(result.save("whole.json"))._repr_html_() == result._repr_html_()
    bare = si.load_result(result.save("bare.json", examples=False))
    assert not re.search(
        "|".join([*NOUNS, "helped", "Then", "onerror"]), Path("bare.json").read_text().replace("judged", "")
    )
    assert f"Neuron 0.{STOP}" in bare._repr_html_() and "were not saved" in bare._repr_html_()


def test_features_have_cards(loaded):
    found = si.ablate(
        loaded, data=lines(), target=si.Features(tiny.Dictionary(), block=0), layer=2, count=2, controls=0
    )
    assert list(found.to_frame("cards")["number"].sort_values()) == list(found.places[0])
    assert found._repr_html_().count("<strong>Feature 0.") == 2 and (found.to_frame("contexts")["activation"] > 0).all()


def test_find_neurons_has_a_card_for_each_neuron_with_the_roles_in_turn(planted, planted_data):
    found = si.find_neurons(planted, data=planted_data, protocol="standard", points=10)
    cards = found.to_frame("cards")
    assert len(cards) == len(found.to_frame()) and set(cards["role"][:2]) == {"Agent", "Time"}
    assert set(found.to_frame("contexts").query("block == 0 and number == 5")["token"]) == {"actor"}
    assert found._repr_html_().count('class="srl-card"') == len(cards)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_an_old_table_of_contexts_is_still_shown(version):
    old = si.load_result(Path(__file__).parents[1] / "fixtures" / version / "results" / "ablation.json")
    page = old.export("old.html").read_text()
    assert "Other tokens were not looked at" in page and old.to_frame("contexts")["answer"][0] in page


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_on_stimuli_the_cards_show_the_text_that_the_model_read(family):
    rows = [
        {"prompt": f"The {agent} helped the {theme}. The helper was the", "answer": agent, "foil": theme}
        for agent in NOUNS
        for theme in NOUNS
        if agent != theme
    ]
    model, stimuli = tiny.load(family), si.load_stimuli(rows)
    found = si.ablate(model, data=stimuli, count=1, controls=0)
    read = "".join(found.to_frame("context_tokens").query("rank == 1")["token"])
    assert "helped" in read.replace(" ##", "") and found.to_frame("cards")["estimated_effect"].notna().all()
    assert set(found.to_frame("contexts")["sentence"]).isdisjoint(found.examples()["sentence"])

    # Neurons that are given are scored on all the stimuli, and the cards must then say so.
    assert "scored sentences" in si.ablate(model, data=stimuli, neurons={0: [1]}, controls=0)._repr_html_()
