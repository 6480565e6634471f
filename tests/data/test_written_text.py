"""The text that is scored is the text that was written, and nothing that decides a finding is guessed."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import srl_interp as si
from tests import tiny

LONG = [
    ("1", "good", "The cook ate"),
    ("1", "bad", "The soup ate"),
    ("2", "good", "A dog ran"),
    ("2", "bad", "A rug ran"),
]


def rows(**columns):
    listed = {name: values if isinstance(values, list) else [values] * 4 for name, values in columns.items()}
    return [
        {"item": i, "condition": c, **{name: values[n] for name, values in listed.items()}}
        for n, (i, c, _) in enumerate(LONG)
    ]


def sentences(source, **options):
    return [row.sentence for row in si.load_stimuli(source, **options).rows]


@torch.no_grad()
def direct(text, family="gpt2"):
    """The tokens' count and their surprisal after one BOS, in plain transformers."""
    ids = [0, *tiny.tokenizer(family).encode(text, add_special_tokens=False)]
    ids = torch.tensor([ids[1:] if ids[1] == 0 else ids])
    return ids.shape[1] - 1, float(
        -tiny.module(family)(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[:, 1:].T).sum()
    )


WORDS = ["The", "cook", "ate", "soup", ".", ",", "'s", "<|endoftext|>", "x < 3", "y > 2", "汤", "(now)", "é", "12"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(WORDS), st.sampled_from([" ", " ", "\n", "  ", "\n\n"])), min_size=4, max_size=9
    ),
    st.data(),
)
def test_any_cut_of_a_text_that_keeps_its_spaces_scores_the_tokenizers_tokens(_gpt2, pieces, data):
    text = "A " + "".join(word + space for word, space in pieces) + "end"
    places = [n for n in range(1, len(text)) if text[n - 1].isspace() != text[n].isspace()]
    a, b, c = sorted(data.draw(st.lists(st.sampled_from(places), min_size=3, max_size=3, unique=True)))
    parts = {"context": text[:a], "prefix": text[a:b], "target": text[b:c], "suffix": text[c:]}
    assume(all(part.strip() for part in parts.values()))
    stimuli = si.load_stimuli(rows(**parts), columns={name: name for name in parts})
    row, (count, total) = si.surprisal(_gpt2, stimuli, unit="nats").examples().iloc[0], direct(text)
    assert (row["sentence"], row["tokens"]) == (text, count) and row["surprisal"] == pytest.approx(total, abs=1e-3)


@pytest.fixture(scope="module")
def _gpt2():
    return tiny.load("gpt2")


@pytest.mark.parametrize("text", ["<|endoftext|>The cook ate.", "user\nHi<|endoftext|>\nassistant\nThe cook"])
def test_special_tokens_and_line_breaks_are_those_of_a_direct_pass(gpt2, text):
    row = si.surprisal(gpt2, [text], unit="nats").examples().iloc[0]
    assert (row["tokens"], row["surprisal"]) == pytest.approx(direct(text), abs=1e-3)


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ({"prefix": "The boy slept", "target": "."}, "The boy slept."),
        ({"prefix": "I like the", "target": "cook", "suffix": "'s soup"}, "I like the cook's soup"),
        ({"prefix": "厨师吃了", "target": "汤"}, "厨师吃了汤"),
        ({"sentence": "<|user|> The cook ate."}, "<|user|> The cook ate."),
        ({"sentence": "If x < 3 then y > 2."}, "If x < 3 then y > 2."),
        ({"sentence": "The cook ate", "continuation": "the soup."}, "The cook ate the soup."),
    ],
)
def test_parts_are_joined_as_a_writer_would(parts, whole):
    assert set(sentences(rows(**parts))) == {whole}


@pytest.mark.parametrize(
    ("bad", "scored"),
    [
        ("*[The cooks] ates it.", "The cooks ates it."),
        ("%[The] a.", "The a."),
        ("???[The] a.", "The a."),
        ('*"[The] a."', '"The a."'),
    ],
)
def test_a_judgement_mark_is_taken_off(bad, scored):
    assert sentences([{"good": "[The cooks] ate it.", "bad": bad}]) == ["The cooks ate it.", scored]


def test_the_words_beside_two_alternatives_are_joined_to_each():
    assert sentences([{"sentence": "The cook ate the", "expected": "soup", "unexpected": "chair"}]) == [
        "The cook ate the soup",
        "The cook ate the chair",
    ]
    assert sentences([{"prefix": "He", "good": "runs", "bad": "run"}]) == ["He runs", "He run"]


def test_a_context_is_filled_down_and_labels_are_asked_about():
    texts = [text + "." for *_, text in LONG]
    assert (
        sentences(rows(context=["It rained.", "", "It was hot.", ""], sentence=texts))[1] == "It rained. The soup ate."
    )
    labelled = rows(context=["high constraint", "low constraint"] * 2, sentence=texts)
    with pytest.raises(si.SrlInterpError, match="words to score or the labels"):
        si.load_stimuli(labelled)
    assert sentences(labelled, columns={"context": None}) == texts


def test_tokenised_text_and_a_region_inside_a_token_are_pointed_out(gpt2):
    assert "look tokenised" in si.surprisal(gpt2, ["Patty 's door ."]).warnings[0]
    assert "cuts a token" in str(
        si.surprisal(gpt2, [{"good": "The doc*tor* left", "bad": "The nur*se* left"}]).warnings
    )


def test_chinese_has_a_row_for_its_region_and_is_no_files_name(gpt2):
    words = si.surprisal(gpt2, rows(prefix="厨师吃了", target="汤")).to_frame("words")
    assert set(words.query("part == 'region'")["word"]) == {"汤"}
    assert si.surprisal(gpt2, "厨师吃了汤").examples()["sentence"][0] == "厨师吃了汤"


def test_a_tokenizer_without_a_bos_opens_with_the_configs():
    plain = tiny.module("qwen2")
    plain.config.bos_token_id, ids = 7, torch.tensor([[7, *tiny.tokenizer("qwen2").encode("The cook")]])
    expected = -plain(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[:, 1:].T).sum().item()
    found = si.surprisal(si.load_model(plain, tokenizer=tiny.tokenizer("qwen2")), ["The cook"], unit="nats")
    assert found.examples()["surprisal"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("names", [(1, 0), (True, False), ("normal", "anomalous"), ("plaus", "implaus")])
def test_conditions_of_unknown_order_get_no_accuracy_and_words_that_follow_the_sign(gpt2, names):
    result = si.surprisal(gpt2, [{"item": i, "condition": names[c == "bad"], "sentence": s} for i, c, s in LONG])
    assert "accuracy" not in result.to_frame("contrasts").dropna(axis=1) and "by -" not in str(result)


def test_a_contrast_finds_its_pairs_among_fillers_and_names_a_stray_label():
    table = [{"item": i, "condition": {"good": "null", "bad": "overt"}[c], "sentence": s} for i, c, s in LONG]
    table += [{"item": n, "condition": name, "sentence": f"Filler {n} {name}."} for n in range(3, 9) for name in "xy"]
    assert len(si.load_stimuli(table, contrast=("null", "overt")).pairs) == 2
    table[1]["condition"] = "ovret"
    assert "'ovret'" in str(si.load_stimuli(table, contrast=("null", "overt")).notes)


def test_an_unknown_function_is_refused_with_its_name(gpt2):
    table = [row | {"function": "sujet"} for row in tiny.crossed_rows("role", 60)]
    with pytest.raises(si.SrlInterpError, match="sujet"):
        si.ablate(gpt2, data=table)


def test_a_cell_of_many_brackets_is_text():
    assert sentences([{"good": "[" * 40000, "bad": "x"}])[0] == "[" * 40000


def test_a_workbooks_sheet_can_be_named():
    with pd.ExcelWriter("two.xlsx") as book:
        for name in ("first", "second"):
            pd.DataFrame([{"good": f"The {name} ran.", "bad": "Ran the."}]).to_excel(book, sheet_name=name, index=False)
    assert sentences(Path("two.xlsx"), sheet="second")[0] == "The second ran."


@pytest.mark.real
@pytest.mark.parametrize("name", ["mvrr.csv", "mvrr.json"])
def test_a_syntaxgym_suite_is_scored_at_its_critical_region(data_folder, pythia, name):
    result = si.surprisal(pythia, data_folder / "stimuli" / name, contrast=("unreduced_ambig", "reduced_ambig"))
    row = result.to_frame("contrasts").set_index("compares").loc["region 5"]
    assert (row["difference"], row["accuracy"], row["pairs"]) == pytest.approx((4.32, 1, 28), abs=0.005)
