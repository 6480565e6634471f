import itertools
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.special
import sklearn.metrics
import torch

import srl_interp as si
from srl_interp.models.names import SHORT_NAMES
from srl_interp.models.plain import load_plain
from srl_interp.protoroles.classifier import (
    Classifier,
    all_coalitions,
    encode_items,
    exact_values,
    growing_coalitions,
    sampled_values,
)
from srl_interp.protoroles.contributions import judge_claims
from srl_interp.protoroles.decompose import Health
from srl_interp.protoroles.head import PropertyHead, collate, contrast, pool
from srl_interp.protoroles.ratings import PROPERTIES, PROTO_PATIENT
from srl_interp.protoroles.train import EncodedSplits, FrozenTask, choose_thresholds, class_shares
from srl_interp.stats.bootstrap import Bootstrap
from tests import ratings, tiny

SENTENCE = "The doctor praised the pilot"
PHRASES = {"predicate": "praised", "argument": "The doctor"}
INSTIGATION = PROPERTIES.index("instigation")


def encode(classifier):
    return classifier.readout.encode(classifier.model, SENTENCE, predicate=(11, 18), argument=(0, 10))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return si.load_ratings(ratings.write(tmp_path_factory.mktemp("v2")))


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    @cache
    def train(family, mode):
        root = tmp_path_factory.mktemp("proto")
        if mode == "frozen":
            options = {"epochs": 12, "learning_rate": 0.03, "layer": 1}
        else:  # No test asks how good this one is, only that its weights have moved.
            options = {"epochs": 1, "learning_rate": 0.003, "limit": 48}
        return si.train_proto_roles(
            tiny.save(family, root / "base"), mode=mode, data=data, out=root / "run", warmup_steps=2, **options
        )

    return train


@pytest.fixture(scope="module")
def studied(trained, data):
    """`contributions` of a family's frozen head."""
    return cache(lambda family: si.contributions(trained(family, "frozen"), data=data))


@pytest.fixture(scope="module")
def explained(trained):
    """`explain` of `SENTENCE` by a family's frozen head."""
    return cache(lambda family, **options: si.explain(trained(family, "frozen"), SENTENCE, **PHRASES, **options))


def test_a_frozen_head_learns_the_planted_rule_which_the_argument_carries(family, trained, explained, studied):
    run = trained(family, "frozen")
    row = run.to_frame("properties").query("set == 'active' and property == 'instigation'").iloc[0]
    assert row["accuracy"] > 90 > row["by_function"] and row["human"] == 100 and "It is accuracy" in str(run)
    result = explained(family)
    assert result.predicted == ("instigation",)
    assert result.to_frame().set_index("part")["contribution"].idxmax() == "argument"
    study = studied(family)
    spread = study.examples().groupby("part")["instigation"].std()
    assert spread["argument"] > spread["predicate"]
    (constant,) = (warning for warning in study.warnings if "the same answer" in warning)
    assert "volition" in constant and "instigation" not in constant


@pytest.mark.core
@pytest.mark.parametrize("mode", ["frozen", "full"])
def test_an_explanation_splits_the_plain_models_logit(family, trained, mode):
    run = trained(family, mode)
    classifier = Classifier.open(run, None, "secant")
    encoded = encode(classifier)
    plain = load_plain(run).module if mode == "full" else tiny.module(family)
    states = tiny.hidden_states(plain, encoded.sentence.ids)[classifier.readout.layer]
    logit = contrast(classifier.readout(pool(states[None], collate([encoded], 0, "cpu")[2])))[0, INSTIGATION]
    results = {rule: si.explain(run, SENTENCE, rule=rule, **PHRASES) for rule in ("stable", "paper", "secant")}
    assert [result.logit for result in results.values()] == pytest.approx([float(logit)] * 3, abs=1e-3)
    secant, health = results["secant"], Health("secant")
    specials = classifier.decompose([encoded], [encoded.sentence.special[None]], health).beta
    total = secant.to_frame()["contribution"].sum() + secant.bias + contrast(specials)[0, 0, INSTIGATION]
    assert total == pytest.approx(secant.logit, abs=1e-3)
    if mode == "full":
        argument, predicate = classifier.readout.markers
        assert [token for token in encoded.sentence.ids if token in (argument, predicate)] == [argument] * 2 + [
            predicate
        ] * 2


def test_a_fine_tuned_classifier_is_explained_with_its_markers_in_the_bias(trained):
    run = trained("gpt2", "full")
    chosen = [si.explain(run, SENTENCE, **PHRASES).settings["rule"], "stable"]
    classifier = Classifier.open(run, None, None)
    encoded = encode(classifier)
    rest = [classifier.decompose([encoded], [~encoded.sentence.special[None]], Health(rule)).gamma for rule in chosen]
    assert chosen == ["anchored", "stable"] and not rest[0].any() and rest[1].any()


def test_faithfulness_can_keep_to_short_sentences(trained, data):
    result = si.faithfulness(trained("gpt2", "frozen"), data=data, rules="secant", max_words=5, limit=4)
    assert set(result.examples()["voice"]) == {"active"}
    with pytest.raises(si.SrlInterpError, match="at most 4 words, has no test items"):
        si.faithfulness(trained("gpt2", "frozen"), data=data, max_words=4)


def test_upper_layers_leaves_the_lower_ones_alone(folder, data):
    run = si.train_proto_roles(folder, data=data, upper_layers=1, epochs=1, limit=32)
    before, after = (load_plain(source).module.transformer for source in (folder, run))
    changed = {
        name.split(".")[1]
        for name, weight in before.h.named_parameters("h")
        if not weight.equal(after.get_parameter(name))
    }
    assert changed == {"2"} and after.wte.weight[:-2].equal(before.wte.weight)


def test_removing_a_word_is_zeroing_its_embeddings_and_rules_beat_chance(trained, data):
    run = trained("gpt2", "frozen")
    classifier, plain = Classifier.open(run, None, "stable"), tiny.module("gpt2")
    encoded = encode(classifier)
    word = encoded.sentence.positions([(4, 10)])
    with plain.transformer.wte.register_forward_hook(lambda _, args, out: out * torch.tensor(~word)[:, None]):
        expected = classifier.readout(
            pool(tiny.hidden_states(plain, encoded.sentence.ids)[1], torch.tensor(encoded.pooling))
        )
    np.testing.assert_allclose(classifier.without_words(encoded, word[None])[0], expected, atol=1e-3)
    rows = si.faithfulness(run, data=data, limit=24).to_frame().set_index("method")["spearman"]
    rankings = {"stable", "paper", "secant", "anchored", "gradient × input", "random", "integrated gradients"}
    assert set(rows.index) == rankings | {"replacing the word"} and rows["stable"] > rows["random"] + 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"property": "instigator"}, "Did you mean 'instigation'"),
        ({"argument": "doctor praised"}, "overlap"),
        ({"argument": "the lawyer"}, "not in the sentence"),
        ({"predicate": None}, "needs predicate="),
        ({"rule": "lime"}, "Unknown rule"),
    ],
)
def test_bad_input_is_named(trained, options, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.explain(trained("gpt2", "frozen"), SENTENCE, **{**PHRASES, **options})


def test_a_head_is_refused_on_other_weights(trained, gpt2):
    run = trained("gpt2", "frozen")
    assert si.explain(gpt2, SENTENCE, head=run, **PHRASES).logit == pytest.approx(
        si.explain(run, SENTENCE, **PHRASES).logit
    )
    with pytest.raises(si.SrlInterpError, match="trained on another model"):
        si.explain(tiny.load("gpt2", seed=1), SENTENCE, head=run, **PHRASES)


def test_kept_lower_states_give_the_whole_models_predictions(family, data):
    base, options = tiny.save(family, Path("base")), {"upper_layers": 1, "epochs": 1, "learning_rate": 0.01}
    run = si.train_proto_roles(base, data=data, limit=40, warmup_steps=0, **options)
    classifier, dev = Classifier.open(run, None, "stable"), data.split("dev", 40)
    tokens, mask, pooling = collate(encode_items(classifier.model, classifier.readout, dev)[1], 0, "cpu")
    logits = classifier.readout(pool(load_plain(run).module.base_model(tokens, attention_mask=mask)[0], pooling))
    loss = -(logits.log_softmax(-1) * class_shares(dev)).sum(-1).mean()
    assert run.to_frame()["loss"][0] == pytest.approx(loss.item(), abs=1e-5)


def test_gradient_times_input_is_the_slope_of_removing_a_token(family, trained):
    classifier = Classifier.open(trained(family, "frozen"), None, "stable", dtype="float64")
    encoded, index = encode(classifier), INSTIGATION
    word = encoded.sentence.positions([(4, 10)])
    intact, nudged = contrast(classifier.without_words(encoded, np.stack([0.0 * word, 1e-4 * word])))[:, index]
    slope = classifier.gradient_scores(encoded, [index], secant=False)[0, word].sum()
    assert slope == pytest.approx(float(intact - nudged) / 1e-4, rel=0.05) and abs(slope) > 1e-4


def test_an_item_whose_parts_do_not_add_up_is_dropped_and_counted(trained, studied, data, monkeypatch):
    run = trained("gpt2", "frozen")
    whole = studied("gpt2")
    monkeypatch.setattr("srl_interp.protoroles.decompose.ERROR_LIMIT", 0.999 * whole.completeness_error)
    rest = si.contributions(run, data=data)
    lost = (len(whole.examples()) - len(rest.examples())) // 2
    assert 0 < lost < 10 and f"{lost} items were dropped" in " ".join(rest.warnings)


def test_a_folder_named_like_a_model_does_not_lend_it_its_head(trained, folder, monkeypatch):
    shutil.copytree(trained("gpt2", "full").folder, "gpt2")
    monkeypatch.setitem(SHORT_NAMES, "gpt2", str(folder))
    with pytest.raises(si.SrlInterpError, match="has no proto-role head"):
        si.explain("gpt2", SENTENCE, **PHRASES)


def test_options_that_loaded_ratings_cannot_take_are_refused(trained, data):
    with pytest.raises(si.SrlInterpError, match="already loaded"):
        si.contributions(trained("gpt2", "frozen"), data=data, passives=False)
    with pytest.raises(si.SrlInterpError, match="Unknown subset"):
        si.load_ratings("spr1", subset="filtered", treebank=".")


def test_exact_shapley_values_equal_brute_force_over_orders():
    worths, present = np.random.default_rng(0).normal(size=16), all_coalitions(4).tolist()
    orders = np.array(list(itertools.permutations(range(4))))
    paths = np.array([[worths[present.index(own)] for own in growing_coalitions(order).tolist()] for order in orders])
    by_hand = [
        np.mean(
            [
                worths[sum(1 << p for p in order[: order.index(player) + 1])]
                - worths[sum(1 << p for p in order[: order.index(player)])]
                for order in orders.tolist()
            ]
        )
        for player in range(4)
    ]
    np.testing.assert_allclose(exact_values(worths), by_hand)
    np.testing.assert_allclose(sampled_values(orders, paths)[0], by_hand)


def test_shapley_values_add_up_and_removal_stands_beside_them(family, explained):
    result = explained(family, rule="shapley")
    decomposed = explained(family)
    words, change = result.to_frame(), result.logit - result.bias
    assert (words["contribution"].sum(), result.to_frame("groups")["contribution"].sum()) == pytest.approx(
        (change, change), abs=1e-4
    )
    assert result.logit == pytest.approx(decomposed.logit, abs=1e-4) and words["error"].max() > 0
    np.testing.assert_allclose(words["removal"], decomposed.to_frame()["removal"], atol=1e-5)
    assert result.reliability["set"] == "active" and "constant answer" in str(result)


def test_shapley_finds_a_planted_dependence_on_the_verb(trained, monkeypatch):
    def only_the_verb(self, encoded):
        """A stand-in classifier whose logits are a function of the predicate's tokens."""
        return np.array([np.sin(one.sentence.ids @ one.pooling[1]) * np.ones((10, 1)) * [0, 0, 1] for one in encoded])

    monkeypatch.setattr(Classifier, "logits", only_the_verb)
    groups = si.explain(trained("gpt2", "frozen"), SENTENCE, rule="shapley", **PHRASES).to_frame("groups")
    assert list(groups["contribution"].abs() > 1e-6) == [False, True, False, False]


def test_shapley_contributions_cover_four_groups_and_hold_animacy_fixed(trained, data):
    result = si.contributions(trained("gpt2", "frozen"), data=data, rule="shapley", same_animacy=True)
    parts = result.to_frame("parts").query("properties == 'proto-agent'").set_index("part")["size"]
    assert parts.idxmax() == "argument" and "Shapley" in str(result)
    assert result.to_frame("claims")[["animacy", "claim"]].values.tolist() == [["fixed", "holds"]]
    with pytest.raises(si.SrlInterpError, match="apply to rule='shapley'"):
        si.contributions(trained("gpt2", "frozen"), data=data, same_animacy=True)


def test_an_argument_that_only_tells_animacy_loses_to_the_verb_once_that_is_fixed(data):
    draw, sentient = np.random.default_rng(0), PROPERTIES.index("sentient")
    animate = draw.random(400) < 0.5
    labels = draw.random((400, 10)) < np.where(animate, 0.8, 0.2)[:, None]
    labels[:, sentient] = animate
    items = [replace(data.items[0], ratings=tuple((1 + 4 * int(own),) for own in row)) for row in labels]
    noise = draw.normal(size=(2, 400, 10))
    parts = {"argument": 4 * animate[:, None] + noise[0], "predicate": labels + noise[1]}
    rows = pd.DataFrame(judge_claims(items, parts, Bootstrap(range(400), 0)))
    assert list(rows["claim"]) == ["holds", "fails", "fails", "holds"]
    # Least squares, with an intercept for each property and animacy.
    columns = [PROPERTIES.index(name) for name in PROTO_PATIENT]
    intercepts = np.eye(6)[(3 * animate[:, None] + np.arange(3)).ravel()]
    design = np.column_stack([labels[:, columns].ravel(), intercepts])
    slope = np.linalg.lstsq(design, parts["predicate"][:, columns].ravel(), rcond=None)[0][0]
    assert rows["predicate"].iloc[-1] == pytest.approx(slope)


def test_class_weights_leave_the_probabilities_calibrated(data):
    """With nothing to go by, the best probability is the share of positives, however the classes are weighted."""
    items = data.split("train")
    splits = EncodedSplits(train=items, dev=(), test=(), inputs=())
    task = FrozenTask(PropertyHead(1, 1, True), splits, tunes_thresholds=False, head_pace=1)
    task.set_features(torch.zeros(len(items), 2))
    task.weight_classes()
    index, rows = INSTIGATION, np.arange(len(items))
    torch.nn.init.zeros_(task.head.out.bias)
    adam = torch.optim.Adam(task.parameters(), 0.1)
    for _ in range(300):
        adam.zero_grad()
        task(rows).backward()
        adam.step()
    share = float(task.targets[:, index, 2].mean())
    assert task.class_weights[index, 2] > 1.5 * task.class_weights[index, 0]
    assert task.logits(rows).softmax(-1)[0, index, 2].item() == pytest.approx(share, abs=0.01)


def test_the_head_learns_at_its_own_rate(folder, data):
    """Adam's first step moves each weight by its rate."""
    rates = {"learning_rate": 1e-5, "head_learning_rate": 1e-2, "warmup_steps": 1}
    run = si.train_proto_roles(folder, data=data, max_steps=1, limit=20, **rates)
    before, after = (load_plain(source).module.transformer.ln_f.weight for source in (folder, run))
    assert Classifier.open(run, None, "stable").readout.out.weight.abs().max() == pytest.approx(1e-2, rel=0.01)
    assert (before - after).abs().max() <= 1e-5
    with pytest.raises(si.SrlInterpError, match="head_learning_rate must be a positive number"):
        si.train_proto_roles(folder, data=data, head_learning_rate=-1)


def test_integrated_gradients_add_up_to_the_change_from_zeros(trained):
    classifier = Classifier.open(trained("gpt2", "frozen"), None, "stable")
    encoded = encode(classifier)
    intact, empty = contrast(
        classifier.without_words(encoded, np.stack([encoded.sentence.special & False, ~encoded.sentence.special]))
    )[:, 3]
    words = ~encoded.sentence.special
    assert classifier.integrated_gradients(encoded, [0, 3], 200)[1, words].sum() == pytest.approx(
        float(intact - empty), rel=0.02
    )


def test_an_explanation_warns_when_removal_disagrees(trained, monkeypatch):
    run, scores = trained("roberta", "frozen"), Classifier.word_scores
    removal = si.explain(run, SENTENCE, **PHRASES).to_frame()["removal"].to_numpy()
    monkeypatch.setattr(Classifier, "word_scores", lambda *args: scores(*args)._replace(beta=-removal[None]))
    result = si.explain(run, SENTENCE, **PHRASES)
    assert result.agreement == pytest.approx(-1) and any("agree poorly" in warning for warning in result.warnings)


def test_a_table_gives_each_sentences_own_explanation(trained):
    run, row = trained("gpt2", "frozen"), {"sentence": SENTENCE, **PHRASES, "List": "a"}
    pd.DataFrame([row | {"argument": "the lawyer"}, row]).to_csv("rows.csv", index=False)
    table, one = si.explain(run, "rows.csv"), si.explain(run, SENTENCE, **PHRASES)
    assert (
        list(table.to_frame()["contribution"]) == list(one.to_frame()["contribution"]) and "Row 2" in table.warnings[0]
    )
    assert table.to_frame("probabilities").iloc[0][["volition", "List"]].tolist() == [one.properties["volition"], "a"]


def test_thresholds_bring_out_a_rare_property_within_the_budget():
    draw = np.random.default_rng(0)
    chances = scipy.special.expit(draw.normal(size=(4000, 10)) - np.eye(1, 10) * 3)
    positive, margins = (draw.random(chances.shape) < chances).astype(float), scipy.special.logit(chances)
    before, after = margins > 0, margins > choose_thresholds(margins, positive, np.ones_like(margins))
    f1 = [sklearn.metrics.f1_score(positive[:, 0], own[:, 0]) for own in (before, after)]
    assert f1[1] > f1[0] + 0.1 and (after == positive).mean() >= (before == positive).mean() - 0.005


def test_words_that_a_decoders_head_cannot_see_are_marked_and_shapley_values_add_up(trained, explained):
    result = explained("gpt2")
    assert list(result.to_frame()["seen"]) == [True] * 3 + [False] * 2 and "unseen" in str(result)
    assert "a threshold of its own" in str(result)
    values = si.explain(trained("gpt2", "frozen"), "The doctor 7 praised 9", **PHRASES, rule="shapley")
    assert values.to_frame()["contribution"].sum() == pytest.approx(values.logit - values.bias, abs=1e-3)


def test_a_table_to_explain_names_its_properties_takes_no_argument_and_saves_without_its_text(trained):
    run, rows = trained("gpt2", "frozen"), [{"sentence": SENTENCE, **PHRASES, "property": "volition"}]
    result = si.explain(run, rows)
    alone = si.explain(run, SENTENCE, **PHRASES, property="volition")
    assert list(result.to_frame()["contribution"]) == pytest.approx(list(alone.to_frame()["contribution"]))
    assert "doctor" not in result.save("bare.json", examples=False).read_text()
    with pytest.raises(si.SrlInterpError, match="argument"):
        si.explain(run, rows, argument="the pilot")


@pytest.mark.real
def test_a_bundled_head_defaults_to_the_more_faithful_rule():
    assert si.explain("gpt2", SENTENCE, **PHRASES).settings["rule"] == "anchored"


def test_every_verb_defaults_to_the_anchored_rule(explained, studied, gpt2):
    results = explained("gpt2"), studied("gpt2")
    parts = si.decompose(gpt2, SENTENCE, focus=SENTENCE)
    assert {result.settings["rule"] for result in (*results, parts)} == {"anchored"}
    positions = tiny.module("gpt2").transformer.wpe.weight[: len(parts.tokens)].detach()
    np.testing.assert_allclose(parts.delta[0], positions, atol=1e-6)


def test_a_passive_is_explained_alike_however_its_predicate_is_named(trained, data):
    run, sentence = trained("gpt2", "frozen"), "The pilot was praised by the doctor"
    short, whole = (
        si.explain(run, sentence, predicate=p, argument="the doctor") for p in ("praised", "was praised by")
    )
    assert short.properties == whole.properties and short.predicate == "was praised by"
    assert "'praised' was read as 'was praised by'" in str(short) and "was read as" not in str(whole)
    assert si.explain(run, sentence, predicate="praised", argument="by the doctor").predicate == "was praised"

    actives = {"mode": "frozen", "data": replace(data, passives=False), "epochs": 1, "limit": 8}
    run = si.train_proto_roles(tiny.save("gpt2", Path("base")), **actives)
    assert si.explain(run, sentence, predicate="was praised by", argument="the doctor").predicate == "praised"


def test_words_that_cannot_reach_the_head_are_marked_and_not_drawn_as_zeros(explained):
    result = explained("gpt2")
    figure = result.plot()
    for trace in figure.data:
        assert list(np.isnan(trace.y)) == [False, False, False, True, True]
    assert "unseen" in [note.text for note in figure.layout.annotations]
    assert 'title="unseen">pilot<' in result._repr_html_()
