"""The text in which an answer is scored is the one that the user meant, judged by plain `transformers`."""

import copy
import datetime
import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers.utils import chat_template_utils

import srl_interp as si
from srl_interp.data.stimuli.events import NAMES
from tests import planted_answers as planted
from tests import tiny

EVENT = {"verb": "hit", "participle": "hit", "agent_cue": "The police arrested", "theme_cue": "We pitied"}
TEMPLATES = {
    "thinks": (
        "{% for m in messages %}<{{ m.role }}>\n{% if m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
        "{{ m.content }}<end>\n{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
    ),
    "opens a thought only to generate": (
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<assistant><think>\n{% endif %}"
    ),
    "trims": (
        "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    ),
    "adds no space": (
        "{% for m in messages %}{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    ),
    "writes the date": (
        "{% if strftime_now is defined %}Today: {{ strftime_now('%d %b %Y') }}\n{% endif %}"
        "{% for m in messages %}{{ m.role }}\n{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant\n{% endif %}"
    ),
}


@torch.no_grad()
def log_prob(text, opening=(0,), family="gpt2"):
    ids = torch.tensor([*opening, *tiny.tokenizer(family).encode(text, add_special_tokens=False)])
    log_probs = tiny.module(family, context=128)(ids[None]).logits[0, :-1].double().log_softmax(1)
    return log_probs.gather(1, ids[1:, None]).sum().item()


def in_template(name):
    tokenizer = copy.deepcopy(tiny.tokenizer("gpt2"))
    tokenizer.chat_template = TEMPLATES[name]
    return si.load_model(tiny.module("gpt2", context=128), tokenizer=tokenizer), tokenizer


def set_date(monkeypatch, *day):
    class Clock(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(*day)

    monkeypatch.setattr(chat_template_utils, "datetime", Clock)


def scored(model, prompt, answer, foil, **options):
    rows = [{"prompt": prompt, "answer": answer, "foil": foil}]
    return si.surprisal(model, rows, unit="nats", **options).examples().iloc[0]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("prompt", ["Who won?", "Who won?\n", "\nThe ___ won. Who?"])
def test_a_reply_is_scored_where_the_template_renders_it(monkeypatch, name, prompt):
    model, tokenizer = in_template(name)
    set_date(monkeypatch, 2024, 7, 26)
    texts = []
    for answer in ("Tom", "the nurse"):
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        rendered = tokenizer.apply_chat_template(messages, tokenize=False)
        texts.append(rendered[: rendered.rindex(answer) + len(answer)])

    set_date(monkeypatch, 2031, 2, 3)
    row = scored(model, prompt, "Tom", "the nurse", chat=True)
    assert [row["scored_text"], row["scored_foil"]] == texts
    assert row["margin"] == pytest.approx(log_prob(texts[0], ()) - log_prob(texts[1], ()), abs=1e-3)


def test_a_sentence_is_scored_as_a_template_trims_it():
    model, _ = in_template("trims")
    result = si.surprisal(model, ["\nThe doctor left.\n"], unit="nats", chat=True)
    assert list(result.to_frame("words")["word"]) == ["The", "doctor", "left."]
    assert result.examples()["scored_text"][0] == "user: The doctor left."
    expected = log_prob("user:", ()) - log_prob("user: The doctor left.", ())
    assert result.examples()["surprisal"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("prompt", "answer", "foil"),
    [("from 1732 to the year 17", 45, 12), ("Pi is 3.", "14", "41"), ("They walk", "ed", "s"), ("2+2=", "4", "5")],
)
def test_a_space_that_may_or_may_not_be_meant_is_asked_about(gpt2, prompt, answer, foil):
    with pytest.raises(si.SrlInterpError, match=r"may or may not be meant.*\[MASK\]"):
        scored(gpt2, prompt, answer, foil)
    with pytest.raises(si.SrlInterpError, match="may or may not be meant"):
        si.load_stimuli([{"prefix": prompt, "good": answer, "bad": foil}])


@pytest.mark.parametrize(
    ("prompt", "answer", "foil", "text", "other"),
    [
        ("to the year 17[MASK]", 45, 12, "to the year 1745", "to the year 1712"),
        ("Count 16 17 [MASK]", 18, 12, "Count 16 17 18", "Count 16 17 12"),
        ("Count 16 17 ", 18, 12, "Count 16 17 18", "Count 16 17 12"),
        ("It went to<mask>.", " Tom", " Anna", "It went to Tom", "It went to Anna"),
        ("It went to <mask>.", " Tom", " Anna", "It went to Tom", "It went to Anna"),
        ("It went to ___.", "Tom", "Anna", "It went to Tom", "It went to Anna"),
        ("It went to [NAME]", "Tom", "Anna", "It went to Tom", "It went to Anna"),
        ("It went to...", "Tom", "Anna", "It went to Tom", "It went to Anna"),
        ("A ___ b. Fill in: [MASK]", "Tom", "Anna", "A ___ b. Fill in: Tom", "A ___ b. Fill in: Anna"),
        ("The value is", "NULL", "NA", "The value is NULL", "The value is NA"),
        ("The version is", 4.0, 4.5, "The version is 4.0", "The version is 4.5"),
    ],
)
def test_the_joined_text_is_scored_and_shown(prompt, answer, foil, text, other):
    row = scored(tiny.load("gpt2", context=128), prompt, answer, foil)
    assert (row["scored_text"], row["scored_foil"]) == (text, other)
    assert row["margin"] == pytest.approx(log_prob(text) - log_prob(other), abs=1e-3)


def test_a_blank_is_the_answers_place_for_an_encoder_and_a_decoder_refuses_it(gpt2):
    roberta = tiny.load("roberta")
    blank, mask = (scored(roberta, f"The {gap} won the cup.", "doctor", "nurse") for gap in ("___", "<mask>"))
    assert blank["margin"] == mask["margin"] and blank["scored_text"] == "The doctor won the cup."
    with pytest.raises(si.SrlInterpError, match="left to right"):
        scored(gpt2, "The ___ won the cup.", "doctor", "nurse")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (EVENT | {"agent_cue": "The police arrested X"}, "placeholder"),
        (EVENT | {"agent_cue": "The police arrested [NAME]"}, "placeholder"),
        (EVENT | {"agent_cue": "Then {agent} was arrested by"}, "placeholder"),
        (EVENT | {"participle": "was hit by"}, "auxiliary"),
        (EVENT | {"participle": "hit by"}, "auxiliary"),
        (EVENT | {"verb": "had hit"}, "auxiliary"),
        ({"prompt": "The police arrested X", "answer": "Tom", "foil": "Anna"}, "placeholder"),
        ({"prompt": "___ beat ___", "answer": "Tom", "foil": "Anna"}, "more than one blank"),
    ],
)
def test_a_placeholder_is_never_scored_as_words(row, cause):
    with pytest.raises(si.SrlInterpError, match=cause):
        si.load_stimuli([row])


def test_names_in_the_cues_are_not_drawn():
    mentioned = NAMES["train"].split()[:15]
    cues = {"agent_cue": " ".join(mentioned[:8]) + " Praise to", "theme_cue": " ".join(mentioned[8:]) + " Pity for"}
    events = [event | cues | {"split": "train"} for event in planted.EVENTS]
    drawn = si.surprisal(planted.two_step_path(), events, twin=False).examples()["answer"]
    assert len(drawn) == 32 * len(events) and set(drawn).isdisjoint(mentioned)


@pytest.mark.parametrize("headers", [("answer", "foil"), ("correct_idx", "incorrect_idx")])
def test_token_ids_are_not_scored_as_numbers(gpt2, headers):
    ids = [tiny.tokenizer("gpt2").encode(word)[0] for word in (" doctor", " nurse")]
    pd.DataFrame(
        [{"clean": "The doctor and the nurse met. It went to the", **dict(zip(headers, ids, strict=True))}]
    ).to_csv("ioi.csv")
    with pytest.raises(si.SrlInterpError, match="token ids"):
        si.surprisal(gpt2, "ioi.csv", columns={"answer": headers[0], "foil": headers[1]})


def test_ids_of_words_that_no_prompt_mentions_are_asked_about_and_spaced_numbers_are_scored(gpt2):
    ids = [tiny.tokenizer("gpt2").encode(word)[0] for word in (" doctor", " nurse")]
    with pytest.raises(si.SrlInterpError, match="token ids"):
        scored(gpt2, "It went to", *ids)
    assert scored(gpt2, "It went to", *(f" {token}" for token in ids))["scored_text"] == f"It went to {ids[0]}"


def test_an_answer_or_a_region_that_is_an_unknown_token_is_skipped_and_counted():
    bert = tiny.load("bert")
    rows = [{"prompt": "The doctor praised the", "answer": answer, "foil": "nurse"} for answer in ("pilot", "☃")]
    result = si.surprisal(bert, rows)
    assert list(result.examples()["answer"]) == ["pilot"]
    assert [count for reason, count in result.settings["skipped"].items() if "unknown token" in reason] == [1]

    pairs = si.surprisal(bert, [{"prefix": "We praised the", "good": row["answer"], "bad": "nurse"} for row in rows])
    assert pairs.to_frame("contrasts")["pairs"][0] == 1 and "unknown token" in str(pairs.warnings)


def test_only_a_word_of_the_sentence_counts_as_an_unknown_token():
    tokenizer = copy.deepcopy(tiny.tokenizer("gpt2"))
    tokenizer.unk_token = tokenizer.bos_token  # as in GPT-2 and Pythia
    assert not si.surprisal(si.load_model(tiny.module("gpt2"), tokenizer=tokenizer), ["The doctor left."]).warnings
    assert "unknown token" in str(si.surprisal(tiny.load("bert"), ["The doctor left ☃"]).warnings)


def test_na_and_null_are_words_in_a_suites_region(tmp_path):
    conditions = [
        {"condition_name": name, "regions": [{"region_number": n, "content": text} for n, text in enumerate(texts, 1)]}
        for name, texts in (("a", ["It is", "NULL", "now"]), ("b", ["It is", "NA", "now"]))
    ]
    (tmp_path / "suite.json").write_text(
        json.dumps({"meta": {}, "items": [{"item_number": 1, "conditions": conditions}]})
    )
    assert [row.sentence for row in si.load_stimuli("suite.json").rows] == ["It is NULL now", "It is NA now"]


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
@pytest.mark.parametrize("pooling", ["sentence", "sequence", "answer", "tokens"])
def test_activations_hold_no_trace_of_the_answer(family, pooling):
    model = tiny.load(family)
    found = [
        si.activations(model, [{"prompt": "It went to", "answer": answer, "foil": foil}], pooling=pooling).arrays[2]
        for answer, foil in (("Bartholomew the old doctor", "him"), ("him", "Bartholomew the old doctor"))
    ]
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        ({"answer": "Tom."}, "only one of the answer and the foil ends in a punctuation mark"),
        ({"foil": "n/a"}, "scored as that word"),
        ({"prompt": "\x1b[32mIt went\x1b[0m to"}, "control character"),
        ({"prompt": "It ended.. It went to"}, "doubled full stop"),
    ],
)
def test_text_that_was_probably_not_meant_is_named(cells, note):
    row = {"prompt": "Well... It went to", "answer": "Tom", "foil": "Anna"}
    assert not si.load_stimuli([row]).notes and note in " ".join(si.load_stimuli([row | cells]).notes)
