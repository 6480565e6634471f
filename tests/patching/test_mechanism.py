"""Interchanges, edges and steering: on a planted path, and against plain torch hooks and TransformerLens."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.scoring.counterfactuals import Counterfactuals
from tests import planted_answers as planted
from tests import tiny

PATH = {0: (1,), 1: (2,)}
NOUNS = [("doctor", "nurse"), ("nurse", "teacher"), ("pilot", "doctor"), ("lawyer", "pilot")]
TWINS = [
    {
        "prompt": f"The {a} had just praised the {b}. It",
        "corrupted": f"The {a} was praised by the {b}. It",
        "answer": "was",
        "foil": "by",
        "split": split,
    }
    for (a, b), split in zip(NOUNS, ["train", "dev"] * 2, strict=True)
]
path_model = cache(planted.two_step_path)


@cache
def on_path(target, **options):
    return si.patch(path_model(), data=planted.path_prompts(), target=target, **options)


@pytest.mark.core
def test_the_planted_heads_and_their_words_are_recovered():
    result = on_path("heads", count=2)
    assert (
        result.target.places == PATH and result.share == pytest.approx(1, abs=0.02) and abs(result.control_share) < 0.02
    )
    assert result.finding.answer == "harms" and abs(result.twin_full_shift) < 0.05 * result.full_shift
    heads = result.to_frame("heads").query("voice == 'all'").set_index("block")
    assert list(heads.loc[0, ["at", "from", "travels_in"]]) == ["second name", "between", "values"]
    assert list(heads.loc[1, ["at", "travels_in"]]) == ["cue", "pattern"] and heads["from"][1].endswith(" name")
    assert "Head 0.1 carries" in str(result) and result.to_frame("counts")["share"].min() > 0.95
    active, passive = (button.args[1]["xaxis.ticktext"] for button in result.plot().layout.updatemenus[0].buttons)
    assert "had just" in active[2] and "by" in passive[2]


def test_a_brief_study_gives_the_same_share_and_nothing_else():
    whole, brief = on_path("heads", count=2), on_path("heads", count=2, brief=True)
    assert (brief.target, brief.finding.answer) == (whole.target, whole.finding.answer)
    assert (brief.share, *brief.interval) == pytest.approx((whole.share, *whole.interval), abs=1e-5)
    assert set(brief.tables) == {"main", "examples"} and "untrained" not in str(brief)
    assert si.rerun(brief, model=path_model(), data=planted.path_prompts()) == brief
    assert on_path("subspace", brief=True).learned is None


def test_the_stream_shows_the_planted_steps():
    moved = on_path("stream").to_frame().query("recovered > 50")
    assert list(zip(moved["layer"], moved["region"], strict=True)) == [(0, "between"), (1, "second name")]


@tiny.needs_bridge
def test_the_planted_edges_are_recovered():
    result = si.circuit(path_model(), data=planted.path_prompts(), unit="edge")
    edges, curve = result.to_frame("edges"), result.to_frame("faithfulness").set_index("edges")
    assert {tuple(row) for row in edges[["source", "destination", "input"]][:3].to_numpy()} == {
        ("embeddings", "head 0.1", "value"),
        ("head 0.1", "head 1.2", "key"),
        ("head 1.2", "output", "input"),
    }
    assert edges["share"][:3].min() > 0.95 and edges["share"][3:].abs().max() < 0.05 and len(edges) == 110
    assert curve["faithfulness"][2] < 0.05 and curve["faithfulness"][6] > 0.95 and curve["random"][6] < 0.05
    assert curve["faithfulness"][110] == pytest.approx(1)


@pytest.mark.full_fit
def test_the_planted_direction_is_recovered_saved_and_steers():
    model, result = path_model(), si.load_result(on_path("subspace", rank=1).save("direction.json"))
    direction, mark = result.target.directions[1], planted.feature(planted.MARK).numpy()
    assert abs(direction @ mark) / np.linalg.norm(direction) / np.linalg.norm(mark) > 0.99 and result.share > 0.95
    assert si.patch(model, data=planted.path_prompts(), target=result.learned, controls=0).share > 0.5
    searches = result.to_frame("searches").set_index("search")["share"]
    assert searches["learned"] > 0.9 and searches.drop(["learned", "difference of means"]).abs().max() < 0.3
    tokens = torch.tensor([[planted.WORDS.index(word) for word in "<s> Anna had just v0ed Tom . Praise to".split()]])
    said = []
    for strength in (0, np.sign(direction @ mark)):
        with model.hooked.hooks(fwd_hooks=si.hooks.steer(model, result, strength=strength, positions=[5])):
            said += [
                model.hooked(tokens)[0, -1].argmax(),
                model.hooked.generate(tokens, max_new_tokens=2, do_sample=False, verbose=False)[0, 9],
            ]
    assert [planted.WORDS[token] for token in said] == ["Anna", "Anna", "Tom", "Tom"]
    curve = si.dose_curve(model, data=planted.path_prompts(), target=result.target, strengths=[0.2, 1]).to_frame()
    assert list(curve["flipped"]) == [0, 1] and curve["random_flipped"].max() < 0.5
    assert (
        si.ablate(
            model, data=planted.path_prompts(), target=result.target, protocol={"name": "crossed", "others": 0}
        ).ablated
        < 70
    )


def test_steer_needs_a_direction_and_positions_that_exist():
    with pytest.raises(si.SrlInterpError, match="needs a direction"):
        si.hooks.steer(path_model(), on_path("heads", count=2))
    hooks = si.hooks.steer(path_model(), on_path("subspace"), positions=7)
    with pytest.raises(si.SrlInterpError, match="reaches beyond"):
        path_model().hooked.run_with_hooks(torch.zeros(1, 4, dtype=torch.long), fwd_hooks=hooks)


@pytest.mark.parametrize("target", ["heads", "subspace"])
def test_nothing_is_found_with_shuffled_roles(target):
    result = si.patch(path_model(), data=planted.path_prompts(shuffled=True), target=target)
    assert result.finding.answer == "inconclusive" and "nothing to trace" in str(result)
    assert not {"heads", "searches"} & set(result.tables)


@tiny.needs_bridge
def test_no_circuit_is_found_with_shuffled_roles():
    assert "nothing to trace" in str(si.circuit(path_model(), data=planted.path_prompts(shuffled=True), unit="edge"))


def test_a_found_target_goes_back_into_patch_and_rerun():
    found = on_path("heads", count=2)
    again = si.patch(path_model(), data=planted.path_prompts(), target=found.target)
    assert (
        again.share == pytest.approx(found.share)
        and si.rerun(again, model=path_model(), data=planted.path_prompts()).share == again.share
    )


def test_a_counterfactual_that_does_not_line_up_is_skipped_with_its_line(gpt2):
    rows = [*TWINS, TWINS[1] | {"prompt": "The doctor left. It"}]
    assert "1 as its counterfactual's tokens do not line up with its own (line 5)" in str(
        si.patch(gpt2, data=rows, heads={0: [1]}, controls=0).warnings
    )
    with pytest.raises(si.SrlInterpError, match="no counterfactual in the column corrupted"):
        si.patch(gpt2, data=[row | {"corrupted": ""} for row in TWINS], target="heads")


def plain_margin(module, tokenizer, text, **inputs):
    if module.config.model_type in tiny.ENCODERS:
        ids, place = (
            [tokenizer.cls_token_id, *tokenizer.encode(text), tokenizer.mask_token_id, tokenizer.sep_token_id],
            -2,
        )
    else:
        ids, place = [tokenizer.bos_token_id or 0, *tokenizer.encode(text)], -1
    logits = module(torch.tensor([ids]), **inputs).logits[0, place]
    return (logits[tokenizer.encode(" was")] - logits[tokenizer.encode(" by")]).item()


@pytest.mark.parametrize("family", [pytest.param("gpt2", marks=pytest.mark.core), "pythia", "roberta", *tiny.NEWER])
@torch.no_grad()
def test_an_interchange_is_the_same_edit_in_plain_torch_hooks(family, model):
    module, tokenizer = tiny.module(family), tiny.tokenizer(family)
    width, blocks = model.hooked.cfg.d_head, module.base_model.get_submodule(model.family.paths.blocks)
    direction = torch.nn.functional.normalize(torch.randn(1, tiny.WIDTH), dim=1)
    about = {"method": "mean", "positions": "after-first", "seed": 0, "model": model.describe()}
    subspace = si.Removal(
        kind="subspace", site="input", places={1: (0,)}, erasers={1: direction.repeat(3, 1).numpy()}, **about
    )
    for site, target, columns in (
        ("heads", {"heads": {0: [1], 1: [1]}}, slice(width, 2 * width)),
        ("neurons", {"neurons": {0: range(9), 1: range(9)}}, slice(9)),
        ("input", {"target": subspace}, None),
    ):
        rows = si.patch(model, data=TWINS, controls=0, **target).examples()
        for row in rows.itertuples():
            stored = {}

            def exchange(block, value, columns=columns, stored=stored):
                theirs = stored.setdefault(block, value.clone())
                if columns is None:
                    return value + (theirs - value) @ direction.T @ direction
                value[..., columns] = theirs[..., columns]
                return value

            with (
                blocks[1].register_forward_pre_hook(lambda _, args: (exchange(1, args[0]), *args[1:]))
                if site == "input"
                else tiny.torch_edits(
                    module, site, {block: lambda x, block=block: exchange(block, x) for block in (0, 1)}
                )
            ):
                expected = [plain_margin(module, tokenizer, text) for text in (row.corrupted, row.prompt)]
            assert [row.twin_margin, row.exchanged_margin] == pytest.approx(expected, abs=1e-4), site
        assert (rows["margin"] - rows["exchanged_margin"]).abs().max() > 2e-4, site


@pytest.mark.parametrize("family", ["gpt2", "roberta", "llama"])
def test_exchanging_every_head_moves_everything_and_patterns_are_the_plain_models(family):
    model, module = tiny.load(family), tiny.module(family)
    scored = si.patch(model, data=TWINS, target="heads", count=12).examples()
    np.testing.assert_allclose(scored["exchanged_margin"], scored["twin_margin"], atol=1e-5)
    arrays, rows = si.activations(
        model, tiny.pairs().dev[:1], site="pattern", pooling="tokens", question=False, split=None
    )
    ids = model.tokenizer.frame(model.causal)[0] or [model.tokenizer.separator]
    ids += [*tiny.tokenizer(family).encode(rows["sentence"][0]), *model.tokenizer.frame(model.causal)[1]]
    module.set_attn_implementation("eager")
    expected = module(torch.tensor([ids]), output_attentions=True).attentions[1][0].detach().transpose(0, 1)
    np.testing.assert_allclose(arrays[1], expected[1 : 1 + len(rows)], atol=1e-5)


@pytest.mark.full_fit
def test_heads_are_exchanged_through_a_readout(gpt2):
    options = {"limit": 30, "layer": 2, "controls": 2}
    result, stream = si.patch(gpt2, target="heads", **options), si.patch(gpt2, limit=30, layer=2)
    assert result.full_shift == pytest.approx(stream.full_shift, abs=1e-4) and max(result.target.places) < 2


def graph_of(model):
    from srl_interp.patching.edges import Graph
    from srl_interp.scoring.counterfactuals import PatchScorer

    scorer = PatchScorer(tiny.answer_scorer(model, TWINS))
    return Graph(scorer), scorer.items.scored("Agent")


@tiny.needs_bridge
@pytest.mark.parametrize("family", ["gpt2", "pythia", "llama", "qwen3"])
def test_an_edges_estimate_is_its_exact_patch_where_the_model_is_linear(family):
    """Any model is linear between two inputs that are close enough, so all tokens' embeddings are drawn together."""
    module = tiny.module(family, layers=2).double()
    with torch.no_grad():
        module.set_output_embeddings(torch.nn.Linear(tiny.WIDTH, len(tiny.tokenizer(family)), bias=False).double())
        module.config.tie_word_embeddings, table = False, module.get_input_embeddings().weight
        table.copy_(table[0] + 3e-3 * table)
    graph, items = graph_of(si.load_model(module, tokenizer=tiny.tokenizer(family)))
    estimates = graph.estimate(items)
    strongest = np.argsort(-np.abs(estimates), axis=None)[:12]
    cuts = [np.arange(estimates.size).reshape(estimates.shape) == edge for edge in (-1, *strongest)]
    intact, *cut, empty = graph.margins(items, [*cuts, graph.exists]).mean(1)
    np.testing.assert_allclose(
        intact - np.array(cut), estimates.flat[strongest], rtol=0.05, atol=0.02 * np.abs(estimates).max()
    )
    assert empty == pytest.approx(graph.patcher.counterfactual_margins(items).mean(), abs=1e-5)


@tiny.needs_bridge
def test_the_edges_estimates_are_those_of_transformer_lens():
    from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

    graph, (item, *_) = graph_of(tiny.load("gpt2", layers=2))
    row, expected = item.inputs[0], np.zeros(graph.exists.shape)
    ours, twin = (torch.tensor(ids[None]).long() for ids in (row.ids, row.counterfactual))
    answer, foil = row.predicts[1]
    judged = attribution_patch(
        tiny.load("gpt2", layers=2).hooked,
        twin,
        ours,
        lambda logits: logits[0, -1, foil] - logits[0, -1, answer],
        EdgeAttributionConfig("edge"),
    )
    inputs = {"q_input": "query", "k_input": "key", "v_input": "value"}

    def name(node):
        kinds = {
            "embed": "embeddings",
            "logits": "output",
            "mlp_in": f"mlp {node.layer}",
            "mlp_out": f"mlp {node.layer}",
        }
        return kinds.get(node.kind, f"head {node.layer}.{node.head}")

    for (source, reader), score in judged.edge_scores.items():
        expected[
            graph.readers.index((name(reader), inputs.get(reader.kind, "input"))), graph.writers.index(name(source))
        ] += score
    np.testing.assert_allclose(graph.estimate([item]), expected, atol=2e-5)


@pytest.mark.core
@pytest.mark.parametrize("family", ["roberta", "gemma2", "gpt2"])
def test_a_model_without_edges_is_told_which_capability_it_lacks(family):
    if family == "gemma2" and tiny.has_hooked_transformer():
        pytest.skip("needs TransformerLens 4")
    model = tiny.load(family)
    if family == "gpt2" and not tiny.has_hooked_transformer():
        model.hooked.add_hook("hook_embed", lambda value, hook: value)
    with pytest.raises(si.SrlInterpError, match="lacks the capability 'edges'"):
        si.circuit(model, data=TWINS, unit="edge")


def test_steering_goes_toward_the_other_role_whichever_way_the_direction_points():
    saved = on_path("subspace").target
    rows = [row | {"order": "first" if row["voice"] == "active" else "second"} for row in planted.path_prompts()]
    for target in (saved, replace(saved, directions={1: -saved.directions[1]})):
        assert si.dose_curve(path_model(), data=rows, target=target, strengths=[1]).to_frame()["flipped"][0] == 1


def test_a_prompt_and_its_counterfactual_are_one_item_and_keep_the_names_in_place():
    rows = [{key: value for key, value in row.items() if key != "item"} for row in planted.path_prompts()]
    scored = si.patch(path_model(), data=rows, heads=PATH, controls=0).examples()
    assert set(scored["prompt"]) == set(scored["corrupted"])
    moved = [
        row | {"prompt": row["prompt"].replace("had just ", "").replace(" .", " once again .")} for row in rows[::2]
    ]
    with pytest.raises(si.SrlInterpError, match="do not line up"):
        si.patch(path_model(), data=moved)


def test_the_names_after_an_encoders_mask_are_found():
    rows = [row | {key: f"[MASK] won, as {row[key]}" for key in ("prompt", "corrupted")} for row in TWINS]
    rows = [row | {"answer": first, "foil": second} for row, (first, second) in zip(rows, NOUNS, strict=True)]
    model = tiny.load("roberta")
    item = Counterfactuals(tiny.answer_scorer(model, rows).items).training("Agent")[0]
    words = {
        part: model.tokenizer.source.decode(item.inputs[0].ids[np.array(item.inputs[0].parts) == part])
        for part in ("first name", "second name")
    }
    assert words == {"first name": " doctor", "second name": " nurse"}
