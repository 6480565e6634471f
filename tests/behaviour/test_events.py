"""Events for any two roles, in our frames and in a user's own, against models that follow a planted rule."""

import re
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

import srl_interp as si
from srl_interp.data.splits import units_of
from srl_interp.data.stimuli.events import cross
from tests import planted_answers as planted

NAMES = ["Aki", "Ken", "Yui", "Sho"]
VERBS = [f"v{number}" for number in range(10)]
WORDS = ["<s>", *"ga wo ni ta rareta . had was to by it Thanks Joy".split(), *NAMES, *VERBS]
EVENTS = [{"stem": verb, "giver_cue": "Thanks", "getter_cue": "Joy"} for verb in VERBS]
FRAMES = {
    "dative": ("{Giver} had {stem} it to {Getter} .", "{Getter} was {stem} it by {Giver} ."),
    "verb-final": ("{Giver} ga {Getter} wo {stem} ta .", "{Getter} ga {Giver} ni {stem} rareta ."),
    "scrambled": ("{Getter} wo {Giver, subject} ga {stem} ta .", "{Giver} ni {Getter, subject} ga {stem} rareta ."),
}


def untrained():
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<s>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    torch.manual_seed(0)
    sizes = {
        "n_embd": 32,
        "initializer_range": 0.2,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 16,
        "vocab_size": len(WORDS),
    }
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, tie_word_embeddings=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")
    return transformers.GPT2LMHeadModel(config).eval(), tokenizer


def following(rule):
    """A model that answers by the "role", the "subject" or the "order". It parses the words itself."""
    plain, tokenizer = untrained()
    with torch.no_grad():
        plain.transformer.wte.weight.copy_(torch.eye(len(WORDS), 32))
        plain.lm_head.weight.copy_(torch.eye(len(WORDS), 32))
    model, seen = si.load_model(plain, tokenizer=tokenizer, device="cpu"), {}

    def answer(value, hook):
        for row, ids in enumerate(seen["ids"].tolist()):
            words = [WORDS[token] for token in ids]
            names = [word for word in words if word in NAMES]
            subject = words[words.index("ga") - 1] if "ga" in words else names[0]
            functions = [subject, *(name for name in names if name != subject)]
            is_passive = "by" in words or "rareta" in words
            by_cue = {"role": functions[::-1] if is_passive else functions, "subject": functions, "order": names}
            value[row] = torch.eye(32)[WORDS.index(by_cue[rule]["Joy" in words])]
        return value

    model.hooked.add_hook("hook_embed", lambda value, hook: seen.update(ids=value.argmax(-1)))
    model.hooked.add_hook("blocks.1.hook_resid_post", answer)
    return model


@pytest.mark.parametrize(
    ("rule", "position", "order", "tracks"),
    [
        ("role", [0, 0, 0], [0, 0, 0], "roles"),
        ("subject", [1, 1, 1], [1, 1, -1], "position"),
        ("order", [1, 1, -1], [1, 1, 1], "position"),
    ],
)
def test_planted_rules_get_their_scores_in_a_users_frames(rule, position, order, tracks):
    events = si.load_stimuli(EVENTS, frames=FRAMES, names=NAMES)
    result = si.surprisal(following(rule), events, unit="nats", twin=False)
    scores = result.to_frame("roles").set_index("construction").loc[list(FRAMES)]
    lead = result.examples()["margin"].abs().mean()

    assert lead > 1 and result.tracks == tracks and result.roles == ("Giver", "Getter")
    np.testing.assert_allclose(scores["role_score"], lead * (rule == "role"), atol=1e-4)
    np.testing.assert_allclose(scores["position_score"], lead * np.array(position), atol=1e-4)
    np.testing.assert_allclose(scores["order_score"], lead * np.array(order), atol=1e-4)


def test_a_column_subject_says_which_verbs_are_like_frighten():
    """The planted model takes the active subject for whoever gets the praise, which suits only the first verbs."""
    rows = [
        {"verb": verb, "participle": f"{verb}n", "experiencer_cue": "Praise to", "stimulus_cue": "Pity for"}
        | {"subject": "experiencer" if number < 4 else "Stimulus"}
        for number, verb in enumerate(planted.VERBS[:8])
    ]
    result = si.surprisal(planted.following("role"), rows, by="subject", twin=False)
    groups = result.to_frame("groups").set_index("group")
    assert groups.loc["Experiencer", "role_score"] == pytest.approx(-groups.loc["Stimulus", "role_score"])
    assert list(groups["accuracy"]) == [1, 0] and "By subject" in str(result)
    with pytest.warns(si.SrlInterpWarning, match="the Experiencer, whose cue comes first, is taken for the subject"):
        si.load_stimuli(pd.DataFrame(rows).drop(columns="subject"))
    with pytest.raises(si.SrlInterpError, match="Write Experiencer or Stimulus"):
        si.load_stimuli([row | {"subject": "exp"} for row in rows])


@pytest.fixture(scope="module")
def taught():
    """A tiny model that has learned who has which role, in the first two pairs of frames."""
    plain, tokenizer = untrained()
    event = si.load_stimuli(EVENTS[:1], frames=list(FRAMES.values())[:2]).rows[0]
    prompts = [prompt for names in combinations(NAMES, 2) for prompt in cross(event, names)]
    ids = torch.tensor([[0, *tokenizer.encode(f"{prompt.prompt} {prompt.answer}")] for prompt in prompts])
    is_verb = ids == WORDS.index("v0")
    optimizer = torch.optim.Adam(plain.parameters(), 5e-3)
    for _ in range(100):
        told = ids + is_verb * torch.randint(len(VERBS), ids.shape)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain(told[:, :-1]).logits[:, -1], ids[:, -1]).backward()
        optimizer.step()
    return si.load_model(plain, tokenizer=tokenizer, device="cpu")


def under_names(first, second):
    """The same events and frames, with the two roles called otherwise."""
    frames = [
        [text.format(Giver=f"{{{first}}}", Getter=f"{{{second}}}", stem="{stem}") for text in FRAMES[name]]
        for name in ("dative", "verb-final")
    ]
    columns = {f"{first}_cue": "giver_cue", f"{second}_cue": "getter_cue"}
    return si.load_stimuli(EVENTS, columns=columns, frames=frames, names=NAMES)


@pytest.fixture(scope="module")
def studies(taught):
    @cache
    def run(first, second, asked):
        events, role = under_names(first, second), (first, second)[asked]
        return [
            si.surprisal(taught, events, twin=False),
            si.ablate(taught, role, data=events, target="heads", count=2, controls=3, folds=2),
            si.patch(taught, role, data=events, target="heads", count=2, controls=3, brief=True),
        ]

    return run


ROLE_NAMES = ["Experiencer", "Stimulus", "Recipient", "Source", "Theme", "Agent", "Käufer", "Proto patient"]


@settings(max_examples=4, phases=[Phase.generate])
@given(roles=st.lists(st.sampled_from(ROLE_NAMES), min_size=2, max_size=2, unique=True), asked=st.integers(0, 1))
def test_renaming_the_roles_of_events_changes_no_effect_or_verdict(studies, roles, asked):
    renamed, usual = studies(*roles, asked), studies("Agent", "Theme", asked)
    for found, expected in zip(renamed, usual, strict=True):
        for name in expected.tables:
            figures = (result.to_frame(name).select_dtypes("number") for result in (found, expected))
            pd.testing.assert_frame_equal(*figures)
        assert not any(role in str(found) for role in {"Agent", "Theme"} - set(roles))

    assert renamed[0].tracks == usual[0].tracks and usual[0].tracks in ("roles", "both")
    assert renamed[1].verdict.matter == usual[1].verdict.matter and usual[1].verdict.matter.estimate < 0
    assert renamed[1].verdict.reads == usual[1].verdict.reads
    assert list(renamed[1].to_frame("cells")["role"].unique()) == [roles[asked], roles[1 - asked]]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        (si.patch, {}),
        (si.patch, {"target": "heads", "controls": 2}),
        (si.patch, {"target": "subspace", "controls": 2}),
        (si.dose_curve, {"target": "subspace", "controls": 2, "strengths": [2]}),
        (si.circuit, {"unit": "edge"}),
        (si.circuit, {}),
    ],
)
def test_every_verb_calls_the_roles_by_their_own_names(taught, verb, options):
    result = verb(taught, data=si.load_stimuli(EVENTS, frames=FRAMES["verb-final"], names=NAMES), **options)
    shown = str(result) + "".join(figure.to_json() for figure in result.figures().values())
    assert result.role == "Giver" and len(result.to_frame()) and "Agent" not in shown and "Theme" not in shown
    if options.get("target") == "subspace":
        assert result.target.orientation == "makes the second name the Giver"


def test_a_direction_is_read_at_the_verb_if_nothing_before_it_shows_the_roles(taught):
    events = si.load_stimuli(EVENTS, frames=FRAMES["verb-final"], names=NAMES)
    prompt = next(cross(events.rows[0], NAMES))
    parts = {name: prompt.prompt[slice(*span)] for name, span in prompt.parts.items()}
    assert parts == {"opening": "", "first name": "Aki", "second name": "Ken", "verb": "wo v0 ta", "cue": "Thanks"}
    found = si.ablate(taught, data=events, target="subspace", erase_at=1, controls=0)
    assert np.linalg.norm(found.target.directions[1]) > 0.01


def test_frames_that_do_not_line_up_are_scored_and_not_patched(taught):
    frames = ("{Giver} {stem} it to {Getter} .", FRAMES["dative"][1])
    events = si.load_stimuli(EVENTS, frames=frames, names=NAMES[:2])
    assert len(si.surprisal(taught, events, twin=False).examples()) == 80
    with pytest.raises(si.SrlInterpError, match="Lengthen the shorter frame"):
        si.patch(taught, data=events, target="heads")


def test_rerun_repeats_the_frames_and_the_names(folder):
    pd.DataFrame(EVENTS[:3]).to_csv("events.csv", index=False)
    frames = {"z": FRAMES["dative"], "a": FRAMES["scrambled"]}
    first = si.surprisal(folder, si.load_stimuli("events.csv", frames=frames, names=NAMES), by="stem", twin=False)
    second = si.rerun(first.save("first.json"))
    assert second.examples().equals(first.examples()) and second.settings == first.settings
    assert first.settings["data"]["hash"] != si.load_stimuli("events.csv", frames=frames).hash


def test_text_without_spaces_gets_none():
    rows = [{"verb": "褒め", "Agent Cue": "優しいのは", "ThemeCue": "嬉しいのは"}]
    frames = ("{Agent}が{Theme}を{verb}た。", "{Theme}が{Agent}に{verb}られた。")
    prompts = list(cross(si.load_stimuli(rows, frames=frames).rows[0], ["太郎", "花子"]))
    assert (prompts[5].prompt, prompts[5].answer) == ("太郎が花子に褒められた。嬉しいのは", "太郎")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": "{Giver} {stem} {Getter}"}, "pairs of sentences"),
        ({"frames": ("{Giver} {stem} {Theme}.", "{Theme} by {Giver}.")}, "{Giver} and {Getter} once each"),
        ({"frames": ("{Giver} {stem} {Getter}.", "{Giver} by {Getter}.")}, "both name the Giver first"),
        ({"frames": ("{Giver} {stem} {Getter}.", "{Getter} {stem} {Giver}.")}, "have the same words"),
        ({"frames": ("{Giver} {stem} {Getter}.", "{Getter} by {Giver, subject}.")}, "mark no subject"),
        ({"frames": ("{Giver} {stm} {Getter}.", "{Getter} by {Giver}.")}, "Did you mean 'stem'"),
        ({"frames": ("{Giver} {stem {Getter}.", "{Getter} by {Giver}.")}, "curly bracket"),
        ({"frames": FRAMES, "names": "Aki"}, "list of two or more"),
        ({"frames": FRAMES, "names": ["Aki", "Aki "]}, "twice"),
        ({}, "no 'verb' or 'participle' column"),
    ],
)
def test_frames_and_names_that_cannot_work_are_refused(options, message):
    with pytest.raises(si.SrlInterpError, match=re.escape(message)):
        si.load_stimuli(EVENTS, **options)


@pytest.mark.parametrize("source", ["role-reversals", [{"prompt": "It is", "answer": "a", "foil": "b"}]])
def test_frames_are_refused_where_there_are_no_events(source):
    with pytest.raises(si.SrlInterpError, match="frames= says how a table of events is told"):
        si.load_stimuli(source, frames=FRAMES)


@pytest.mark.parametrize(
    ("name", "roles", "told"),
    [
        ("who-feels-what", ("Experiencer", "Stimulus"), "It was Ann whom Bob was upset by. Someone handed a tissue to"),
        ("who-gave-what", ("Agent", "Recipient"), "That day, Ann was extended an invitation by Bob. The host would be"),
    ],
)
def test_the_bundled_events_are_distinct_and_half_of_them_give_a_verdict(gpt2, name, roles, told):
    events = si.load_stimuli(name)
    cues = [cue for event in events.rows for cue in event.cues]
    assert events.roles == roles and not events.notes
    assert len(set(units_of(events.rows))) == len(events) >= 48 and len(set(cues)) == len(cues)
    assert {prompt.prompt: prompt.answer for prompt in cross(events.rows[-1], ["Ann", "Bob"])}[told] == "Bob"
    with pytest.raises(si.SrlInterpError, match=f"ask for the {roles[0]} and the {roles[1]}, not for Theme"):
        si.ablate(gpt2, "Theme", data=name)
