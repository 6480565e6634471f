"""Prompts and events, as they are read."""

from collections import Counter

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.stimuli.events import NAMES, cross

PROMPT = {"prompt": "Anna beat Tom. The cup went to", "answer": "Anna", "foil": "Tom"}
EVENT = {"verb": "beat", "participle": "beaten", "agent_cue": "The cup went to", "theme_cue": "We pitied"}


def saved(rows, name="table.csv"):
    pd.DataFrame(rows).to_csv(name, index=False)
    return name


def test_a_prompt_keeps_its_text_its_counterfactual_and_its_other_columns():
    row = {**PROMPT, "prompt": "Q:\nWho [won]? ", "corrupted": "Q:\nWho [lost]?", "List": "b"}
    (prompt,) = si.load_stimuli(saved([row])).rows
    assert prompt.content == ("Q:\nWho [won]?", " Anna", " Tom", "Q:\nWho [lost]?") and prompt.extra == {"List": "b"}


@pytest.mark.parametrize(
    ("good", "change", "reason"),
    [
        (PROMPT, {"foil": "Anna"}, "its answer equals its foil"),
        (PROMPT, {"foil": " "}, "its foil is empty"),
        (PROMPT, {"prompt": "[MASK] beat [MASK]"}, "its prompt has more than one mask"),
        (PROMPT, {"corrupted": PROMPT["prompt"]}, "its counterfactual equals its prompt"),
        (PROMPT, {}, "it repeats another row"),
        (EVENT, {"theme_cue": ""}, "its theme_cue is empty"),
        (EVENT, {"theme_cue": "The cup went to"}, "its two cues are the same"),
        (EVENT, {"theme_cue": "We pitied ___"}, "a cue does not stop just before the name"),
    ],
)
def test_a_bad_row_is_skipped_with_its_line(good, change, reason):
    with pytest.warns(si.SrlInterpWarning, match=reason):
        stimuli = si.load_stimuli(saved([good, good | change]))
    assert len(stimuli) == 1 and stimuli.skipped == {reason: 1} and stimuli.skips[0].line in ({3} if change else {2, 3})
    if change:
        with pytest.raises(si.SrlInterpError, match=reason):
            si.load_stimuli([good | change])


@pytest.mark.parametrize(("row", "lacking"), [(PROMPT, "foil"), (PROMPT, "answer"), (EVENT, "participle")])
def test_a_missing_column_is_named_and_can_be_mapped(row, lacking):
    renamed = [{("Mine" if key == lacking else key): value for key, value in row.items()}]
    with pytest.raises(si.SrlInterpError, match=f"no '{lacking}' column"):
        si.load_stimuli(renamed)
    assert si.load_stimuli(renamed, columns={lacking: "Mine"}).hash == si.load_stimuli([row]).hash


def test_a_cue_that_repeats_the_verb_is_pointed_out():
    with pytest.warns(si.SrlInterpWarning, match="repeats the verb"):
        si.load_stimuli([EVENT | {"theme_cue": "The one who was beaten was"}])


def test_an_events_prompts_are_counterbalanced_and_each_counterfactual_is_another_of_them():
    prompts = list(cross(si.load_stimuli([EVENT]).rows[0], ["Ann", "Bob", "Cy"]))
    by_text = {prompt.prompt: prompt for prompt in prompts}
    cells = Counter((p.extra["function"], p.extra["order"], p.extra["cue"], p.answer) for p in prompts)
    assert len(by_text) == 32 and len(cells) == 16 and set(cells.values()) == {2}
    for prompt in prompts:
        counterfactual = by_text[prompt.corrupted]
        places = [
            [text.split().index(w) for w in text.split() if w.strip(".") in ("Ann", "Bob")]
            for text in (prompt.prompt, counterfactual.prompt)
        ]
        assert (counterfactual.answer, counterfactual.foil) == (prompt.foil, prompt.answer) and places[0] == places[1]
    assert by_text["The person who had just beaten Ann was Bob. The cup went to"].answer == "Bob"
    assert by_text["It was Ann whom Bob had just beaten. We pitied"].answer == "Ann"
    assert by_text["It was Ann who once again beat Bob. The cup went to"].answer == "Ann"


def test_the_bundled_events_share_no_verb_cue_or_name():
    stimuli = si.load_stimuli("who-did-what")
    texts = [text for event in stimuli.rows for text in {*event.content}] + " ".join(NAMES.values()).split()
    assert len(stimuli) >= 80 and len(set(texts)) == len(texts) and not stimuli.notes
    assert {event.name_pool for event in stimuli.rows} == {tuple(names.split()) for names in NAMES.values()}
    assert not any(
        form in cue.split() for event in stimuli.rows for form in event.content[:2] for cue in event.content[2:]
    )


def test_words_beside_a_prompt_are_never_dropped_in_silence():
    with pytest.raises(si.SrlInterpError, match="may hold words"):
        si.load_stimuli([PROMPT | {"context": "It was a close match."}])
    assert len(si.load_stimuli([PROMPT | {"context": "high"}], columns={"context": None})) == 1
    with pytest.raises(si.SrlInterpError, match="no 'answer' or 'foil' column"):
        si.load_stimuli([{"prompt": "The cup went to", "correct": "Anna", "incorrect": "Tom"}])
