"""No scored item shares its event, sentence or counterfactual with one that selection saw.

Every text here has a verb of its own event, such as "v7ed". That is the judge of which items are the same.
"""

import random
import re

import pytest

import srl_interp as si
from srl_interp.rounds import plan_rounds
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.study import TargetRequest, open_study

KINDS = ["events", "prompts", "chained prompts", "pairs", "corpus"]


def rows_of(kind, number):
    """The rows that tell one event. Only their texts show that they belong together, except in a corpus."""
    verb = f"v{number}ed"
    active, passive, cleft = f"Ann {verb} Tom.", f"Ann was {verb} by Tom.", f"It was Ann whom Tom {verb}."
    if kind == "events":
        cues = ("We pitied", "We felt for")
        return [{"verb": verb, "participle": verb, "agent_cue": "We praised", "theme_cue": cue} for cue in cues]
    if kind == "pairs":
        return [{"good": active, "bad": passive}, {"good": cleft, "bad": passive}]
    if kind == "corpus":
        told = ((active, "Ann"), (passive, "Tom"), (cleft, "Tom"))
        asked = {"question": f"Who {verb} someone?", "predicate": verb, "role": "Agent"}
        return [{"sentence": sentence, "answer": answer, **asked} for sentence, answer in told]
    other = (passive, active) if kind == "prompts" else (cleft, active)
    return [
        {"prompt": f"{prompt} We praised", "corrupted": f"{twin} We praised", "answer": answer, "foil": foil}
        for (prompt, twin), answer, foil in (((active, passive), "Ann", "Tom"), (other, "Tom", "Ann"))
    ]


def table(kind, numbers, draw, *, splits=(), share=1.0):
    """Some events' rows in a random order, with `item` as a row number. A split is drawn for each row by itself."""
    rows = [row | {"event": number} for number in numbers for row in rows_of(kind, number) if draw.random() < share]
    draw.shuffle(rows)
    for line, row in enumerate(rows):
        row["item"] = row["event"] if kind == "corpus" else line
        if splits:
            row["split"] = splits[row["event"] % 2] if draw.random() < 0.85 else draw.choice(splits)
    return rows


def events_in(items):
    return {found for item in items for found in re.findall(r"v\d+ed", item.sentence)}


def opened(model, **options):
    """The study that `ablate` would run, before anything costly."""
    return open_study(model, "Agent", protocol="crossed", target=TargetRequest(), **options)


def assert_held_out(selector, scorer):
    seen, scored = events_in(selector.items.selected_on), events_in(scorer.items.scored("Agent"))
    assert seen and scored and seen.isdisjoint(scored)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("way", ["halves", "column", "folds", "score_on", "score_on with splits"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_scored_item_is_one_that_selection_saw(gpt2, kind, way, seed):
    draw = random.Random(f"{kind} {way} {seed}")
    count = {"events": 6, "corpus": 100}.get(kind, 30)
    options = {"seed": seed, "seeds": 2, "limit": (None, 64)[seed]}
    splits = ("train", "dev") if way in ("column", "score_on with splits") else ()
    options["data"] = table(kind, range(count), draw, splits=splits)
    if way == "folds":
        options["folds"] = 3
    if way.startswith("score_on"):
        again = range(count // 2, 2 * count)
        options["score_on"] = table(kind, again, draw, splits=splits[::-1], share=0.7)

    study = opened(gpt2, **options)
    rounds = plan_rounds(study, study.scorer.items.scored("Agent"))
    assert len(rounds) >= (4 if study.folds else 2)
    for round in rounds:
        seen, scored = events_in(round.study.selector.items.selected_on), events_in(round.items)
        assert seen and scored and seen.isdisjoint(scored)


@pytest.mark.parametrize(("selects", "scores"), [("corpus", "pairs"), ("pairs", "pairs"), ("prompts", "prompts")])
def test_a_saved_target_is_not_scored_on_what_chose_it(gpt2, selects, scores):
    draw = random.Random(0)
    options = {"data": table(selects, range(60), draw), "layer": 1 if selects == "corpus" else None}
    seen = events_in(opened(gpt2, **options).selector.items.selected_on)
    first = si.ablate(gpt2, count=2, controls=0, **options)
    again = si.ablate(gpt2, data=table(scores, range(80), draw, share=0.7), target=first.target, controls=0)
    examples = again.examples().query("role != 'number agreement'")
    assert len(examples) and seen.isdisjoint(f"v{number:.0f}ed" for number in examples["event"])


def test_training_events_under_other_names_are_left_out(gpt2):
    bundled = si.load_stimuli("who-did-what").rows
    columns = ("verb", "participle", "agent_cue", "theme_cue")
    events = [dict(zip(columns, event.content, strict=True)) for event in (*bundled[:10], *bundled[-3:])]
    study = opened(gpt2, data="who-did-what", score_on=events)
    assert {item.item for item in study.scorer.items.scored("Agent")} == {event.verb for event in bundled[-3:]}
    assert "10 events were left out" in " ".join(study.scorer.items.warnings())


def test_an_items_other_conditions_are_not_held_out(gpt2):
    rows = [
        {"item": number, "condition": name, "sentence": f"{name} v{number}ed it."}
        for number in range(20)
        for name in "wxyz"
    ]
    first, second = (si.load_stimuli(rows, contrast=pair) for pair in (("w", "x"), ("y", "z")))
    study = opened(gpt2, data=first, score_on=second)
    assert_held_out(study.selector, study.scorer)


@pytest.mark.parametrize("kind", ["prompts", "chained prompts"])
def test_a_prompt_and_its_mirror_image_are_resampled_as_one(gpt2, kind):
    result = si.surprisal(gpt2, table(kind, range(12), random.Random(0)))
    assert result.to_frame()["items"][0] == Bootstrap.of_rows(result.examples(), seed=0).count == 12


def test_train_and_test_events_are_not_scored_together(gpt2):
    events = [rows_of("events", number)[0] | {"split": ("train", "test")[number % 2]} for number in range(4)]
    with pytest.raises(si.SrlInterpError, match="Say which to score"):
        si.surprisal(gpt2, events)
    assert set(si.surprisal(gpt2, events, split="test", twin=False).examples()["split"]) == {"test"}


def test_events_with_one_verb_are_told_that_they_are_one_item(gpt2):
    events = [rows_of("events", 0)[0] | {"agent_cue": f"Prize {number} went to"} for number in range(6)]
    with pytest.raises(si.SrlInterpError, match="Events with one verb count as one item"):
        si.ablate(gpt2, data=events)
