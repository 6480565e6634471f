"""Heads, subspaces and features: planted signals, the same edits in plain torch, and targets as values."""

from dataclasses import replace

import numpy as np
import pytest
import sklearn.linear_model
import torch

import srl_interp as si
from srl_interp.engine.cache import Cache
from srl_interp.engine.inputs import encode
from srl_interp.engine.runner import Runner
from srl_interp.models.weights import blocks_of
from srl_interp.patching.subspaces import learn_basis, random_basis, swaps
from srl_interp.scoring.counterfactuals import Paired, PatchScorer
from srl_interp.targets.subspaces import SubspaceTarget, eraser_along
from tests import tiny

pytestmark = pytest.mark.usefixtures("shared_cache")

SMALL = {"limit": 30, "layer": 3, "controls": 0, "protocol": "standard"}


class Dictionary(torch.nn.Module):
    """Features 0 and 1 read the planted marks of Agent and Time. The rest read random directions, badly."""

    def __init__(self, count=60):
        super().__init__()
        directions = torch.randn(count, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
        directions[:, :8] = directions[:2] = 0
        directions[0, 2:4] = directions[1, 6:8] = torch.tensor([1.0, -1.0])
        self.directions = torch.nn.Parameter(directions / directions.norm(dim=1, keepdim=True))

    def encode(self, x):
        return (x @ self.directions.T).relu()

    def decode(self, features):
        return features @ self.directions


def with_planted_head():
    """Head 2 of block 1 copies the Agent's mark to other coordinates, on which a readout then leans too."""
    model = tiny.planted_model("gpt2")
    block = model.hooked.blocks[1]
    with torch.no_grad():
        q, k, v, o = (getattr(block.attn, name).original_component for name in "qkvo")
        q.weight[16, 2:4] = k.weight[16, 2:4] = v.weight[16, 2:4] = torch.tensor([4.0, -4.0])
        o.weight[16, 12:14] = torch.tensor([0.3, -0.3])
    return model


@pytest.mark.parametrize("kind", ["subspace", "features"])
def test_a_planted_signal_is_found_and_harms(planted, planted_data, kind):
    target = si.Features(Dictionary(), site="residual", block=0) if kind == "features" else kind
    result = si.ablate(
        planted,
        data=planted_data,
        protocol=tiny.LINEAR,
        target=target,
        layer=2,
        erase_at=1 if kind == "subspace" else None,
    )
    assert result.verdict.matter.answer == "harms" and result.delta < -20 and result.target.kind == kind
    assert 0 in result.places[int(kind == "subspace")] and not result.neurons
    if kind == "subspace":
        assert list(result.to_frame("recovery")["layer"]) == [2] and result.to_frame("recovery")["delta"][0] < -10


def test_idle_features_and_a_subspace_of_shuffled_roles_do_not_harm(planted, planted_data):
    idle = si.Features(Dictionary(), site="residual", block=0, features=[7, 30])
    assert (
        si.ablate(planted, data=planted_data, protocol=tiny.LINEAR, target=idle, layer=2).verdict.matter.answer
        != "harms"
    )
    shuffled = si.ablate(planted, data=tiny.crossed_rows("nothing"), target="subspace", layer=2)
    assert shuffled.verdict.reads == "inconclusive"


@tiny.needs_bridge
def test_a_planted_head_is_found_and_an_idle_one_is_not_blamed(planted_data):
    model = with_planted_head()
    result = si.ablate(model, data=planted_data, protocol=tiny.LINEAR, target="heads", layer=2, count=1)
    assert result.places == {1: (2,)} and result.verdict.matter.answer == "harms"
    assert all(list(own) == [1] and own[1] != (2,) for own in result.controls)
    assert (
        si.ablate(model, data=planted_data, protocol=tiny.LINEAR, heads={0: [1]}, layer=2).verdict.matter.answer
        == "negligible"
    )


@pytest.mark.parametrize("family", [*tiny.FAMILIES[:3], *tiny.NEWER])
@pytest.mark.parametrize("kind", ["heads", "subspace", "features"])
def test_each_edit_equals_torch_hooks_and_its_own_plain_hooks(family, model, kind):
    dictionary, pairs = Dictionary().requires_grad_(False), tiny.fewest_pairs()
    options = {
        "heads": {"heads": {1: [1, 3]}},
        "subspace": {"target": "subspace", "erase_at": 1},
        "features": {"target": si.Features(dictionary, site="residual", block=0, features=[0, 5])},
    }[kind]
    result = si.ablate(model, data=pairs, **SMALL, **options)
    target, plain = result.target, tiny.module(family)

    def edit(x):
        if kind == "subspace":
            centre, reads, writes = torch.tensor(target.erasers[1])
            change = -((x - centre) @ reads)[..., None] * writes
        else:
            change = (torch.tensor(target.values[0][0]) - dictionary.encode(x)[..., [0, 5]]) @ dictionary.directions[
                [0, 5]
            ]
        return torch.cat([x[:, :1], (x + change)[:, 1:]], 1)

    if kind == "heads":
        size = model.hooked.cfg.d_head
        columns = [*range(size, 2 * size), *range(3 * size, 4 * size)]
        edited = tiny.torch_edits(plain, "heads", {1: tiny.setter(columns, torch.tensor(target.values[1][0]), start=1)})
    else:
        edited = blocks_of(plain)[1].register_forward_pre_hook(lambda _, args: (edit(args[0]), *args[1:]))
    tokens = torch.tensor([[5, 60, 33, 90, 41]])
    with edited, torch.no_grad():
        found = model.run(tokens, tokens > 0, hooks=si.hooks.ablate_target(model, target))
        torch.testing.assert_close(found[0], tiny.hidden_states(plain, tokens[0])[-1], atol=2e-4, rtol=0)
    scorer = tiny.fitted_scorer(
        model, pairs, si.Protocol(name="standard", layer=3), split="dev", limit=30, seed=42, cache=True
    )
    items, readout = scorer.items.scored("Agent"), scorer.probe
    with model.hooked.hooks(fwd_hooks=si.hooks.ablate_target(model, target)):
        (scores,) = Runner(model, Cache(None)).run(items, 3, [None], readout.evidence, "")
    assert result.log_prob.ablated == pytest.approx(scores["log_prob"].mean(), abs=1e-4) and result.log_prob.delta != 0


def test_after_erasure_the_class_means_agree_and_nothing_linear_is_left(gpt2, pairs):
    corpus = si.load_data(pairs.train[:1200] + pairs.dev[:200])
    result = si.ablate(gpt2, data=corpus, target="subspace", erase_at=1, layer=3, controls=0, protocol="standard")

    def fit():
        arrays, rows = si.activations(gpt2, corpus, site="input", layers=1, split="train", question=True)
        states, agent = arrays[1], (rows["role"] == "Agent").to_numpy()
        accuracy = sklearn.linear_model.LogisticRegression(max_iter=500).fit(states, agent).score(states, agent)
        return np.abs(states[agent].mean(0) - states[~agent].mean(0)).max(), accuracy - 1 + agent.mean()

    before = fit()
    with gpt2.hooked.hooks(fwd_hooks=si.hooks.ablate_target(gpt2, result)):
        after = fit()
    assert before[0] > 0.1 and before[1] > 0.01 and after[0] < 1e-4 and after[1] < 1e-9


def test_erasing_at_the_layer_read_is_refused(gpt2, pairs):
    with pytest.raises(si.SrlInterpError, match="layer must be from 3"):
        si.ablate(gpt2, data=pairs, target="subspace", erase_at=2, layer=2)


def test_subspace_controls_change_the_states_by_as_much(gpt2, pairs):
    scorer = tiny.fitted_scorer(
        gpt2, pairs, si.Protocol.named("crossed", layer=3, controls=3), split="dev", limit=200, seed=0, cache=False
    )
    target = SubspaceTarget(layer=1).select(scorer, "Agent")
    states, sizes = si.activations(gpt2, pairs, layers=1, pooling="tokens", limit=200).arrays[1], []
    for own in (target, *target.controls(scorer)):
        reads, writes = np.split(own.erasers[1][1:], 2)
        sizes.append(np.linalg.norm((states - own.erasers[1][0]) @ reads.T @ writes))
        assert len(reads) == 2
    np.testing.assert_allclose(sizes, sizes[0], rtol=0.25)


@pytest.mark.parametrize("kind", ["neurons", "heads", "subspace", "features"])
def test_a_saved_target_goes_back_in(gpt2, kind):
    dictionary, options = Dictionary(), {"data": tiny.fewest_pairs(), "limit": 30, "layer": 2, "controls": 0}
    options |= {} if kind == "subspace" else {"method": "resample"}
    first = si.ablate(gpt2, target=si.Features(dictionary, block=0) if kind == "features" else kind, **options)
    loaded = si.load_result(first.save("result.json"))
    assert loaded == first
    target = si.Features(dictionary, block=0, features=loaded.target) if kind == "features" else loaded.target
    assert si.ablate(gpt2, target=target, **options).log_prob == first.log_prob
    assert si.ablate(gpt2, target=first.target, score_on="constructions", **options).places == first.places
    other = si.ablate(tiny.load("gpt2", seed=1), target=first.target, **options)
    assert any("another model" in warning for warning in other.warnings)


@pytest.mark.parametrize("kind", ["heads", "subspace", "features"])
def test_dose_curves_and_matrices_take_every_kind(gpt2, pairs, kind):
    options = {"data": pairs, "limit": 30, "layer": 3, "controls": 2}
    options["target"] = si.Features(Dictionary(), block=1) if kind == "features" else kind
    curve = si.dose_curve(gpt2, counts=[1, 2], **options)
    assert curve.to_frame()["log_prob_delta"].nunique() == 2 and "neurons" not in str(curve)
    matrix = si.ablation_matrix(gpt2, roles=["Agent"], **options)
    assert matrix.neurons["Agent"] == si.ablate(gpt2, **options).places


def pairs_of(questions):
    """Each question with the next as its counterfactual, in which the two nouns have changed places."""
    return [
        Paired(own, [replace(own, rival=other.gold, counterfactual=other.ids)], [])
        for own, other in zip(questions[::2], questions[1::2], strict=True)
    ]


@pytest.mark.full_fit
def test_the_learned_subspace_swaps_a_planted_role(planted):
    rows = []
    for n, row in enumerate(tiny.crossed_rows("role")[::2]):
        before = f"w{n % 20} w{n // 20}"
        for first in ("actor dawn", "dawn actor"):
            sentence = f"{before} w3 {first} helps w7"
            rows.append(
                {**row, "sentence": sentence, "answer": "actor", "predicate": "helps", "item": n, "voice": None}
            )
    corpus = si.load_data(rows)
    protocol = si.Protocol(name="standard", layer=2)
    patcher = PatchScorer(tiny.fitted_scorer(planted, corpus, protocol, cache=False))
    train, scored = (
        pairs_of(sorted(part, key=lambda q: q.item))
        for part in (patcher.inner.items.train, patcher.inner.items.scorable)
    )
    bases = learn_basis(patcher, train, 1, 1), random_basis(planted, 1)
    targets = [SubspaceTarget(erasers={1: eraser_along(basis, np.zeros(tiny.WIDTH))}) for basis in bases]
    intact, learned, random = swaps(patcher, scored, targets).mean(1)
    assert learned > 0.9 and max(intact, random) < 0.1


def test_patch_reports_a_subspace_on_held_out_words_and_constructions(gpt2):
    result = si.patch(gpt2, target="subspace", rank=[1, 32], layer=1, limit=60)
    rows = result.to_frame().set_index(["held_out", "rank"])
    assert rows["accuracy"][:, 32].equals(rows["random"][:, 32]) and rows["twin"].between(0, 1).all()
    clefts = result.examples().query("construction == 'cleft'")
    assert len(clefts) and clefts["sentence"].str.match("It was the .* who ").all() and result.plot().data


def test_activations_are_the_plain_models_with_a_row_each(family, model, pairs):
    arrays, rows = si.activations(model, pairs.dev[:6], layers=[0, 3], pooling="answer", question=True)
    examples = {example.id: example for example in pairs.dev[:6]}
    for index, item in enumerate(encode(model, [examples[own] for own in rows["id"]])[0]):
        states = tiny.hidden_states(tiny.module(family), item.ids)[:, item.start :]
        np.testing.assert_allclose(arrays[3][index], states[3, item.gold[0] : item.gold[1] + 1].mean(0), atol=1e-4)


@pytest.mark.usefixtures("few_pairs_by_name")
def test_a_given_target_keeps_its_edit_in_a_dose_curve_a_rerun_and_generation(gpt2, pairs):
    options = {"data": pairs, "limit": 30, "layer": 2, "controls": 0, "protocol": "standard"}
    erased = si.ablate(gpt2, target="subspace", positions="all", **options).target
    curve = si.dose_curve(gpt2, "Theme", target=erased, counts=[1], **options)
    assert curve.to_frame()["log_prob_delta"][0] == pytest.approx(
        si.ablate(gpt2, "Theme", target=erased, **options).log_prob.delta
    )
    with pytest.raises(si.SrlInterpError, match="as target="):
        si.rerun(curve, model=gpt2)
    features = si.ablate(gpt2, target=si.Features(Dictionary(), block=0), **options)
    assert si.rerun(features, model=gpt2) == features and curve.settings["protocol"]["positions"] == "all"
