"""Lists of answers, the files of EAP-IG and auto-circuit, and the calls that refusals suggest."""

import ast
import copy
import json
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import processors

import srl_interp as si
from tests import planted_answers as planted
from tests import tiny
from tests.behaviour.test_answers import plain_log_prob

PROMPT = "The doctor praised the"
LISTS = [
    {"prompt": PROMPT, "answer": ["nurse", "pilot", " nurse"], "foil": ["doctor", "farmer", "lawyer"]},
    {"prompt": PROMPT, "answer": ["old nurse", "pilot"], "foil": "Bartholomew"},
    {"prompt": PROMPT, "answer": "nurse", "foil": ["pilot"]},
]


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_the_probabilities_of_a_list_add(family):
    tokenizer = copy.deepcopy(tiny.tokenizer(family))
    if family == "roberta":
        tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))

    def log_total(answers):
        distinct = {text.strip() for text in ([answers] if isinstance(answers, str) else answers)}
        each = [plain_log_prob(tiny.module(family), tokenizer, PROMPT, text) for text in distinct]
        return np.logaddexp.reduce(each)

    found = si.surprisal(tiny.load(family), LISTS, unit="nats").examples()["margin"]
    np.testing.assert_allclose(found, [log_total(row["answer"]) - log_total(row["foil"]) for row in LISTS], atol=1e-3)


def test_a_list_is_read_from_a_cell_as_python_or_json_writes_it():
    pd.DataFrame(LISTS).to_csv("python.csv")
    pd.DataFrame(LISTS).map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell)).to_csv("json.csv")
    assert si.load_stimuli("python.csv").hash == si.load_stimuli("json.csv").hash == si.load_stimuli(LISTS).hash


@pytest.mark.parametrize("cell", ["[nurse, pilot]", "['nurse' 'pilot']", "[12 13]", "c('nurse', 'pilot')", "[“a”]"])
def test_a_list_that_is_written_in_another_way_is_not_scored_as_text(cell):
    with pytest.raises(si.SrlInterpError, match="looks like a list"):
        si.load_stimuli([{"prompt": PROMPT, "answer": cell, "foil": "doctor"}])


def test_an_answer_that_is_also_a_foil_is_skipped():
    stimuli = si.load_stimuli([*LISTS, {"prompt": PROMPT, "answer": ["a", "b"], "foil": ["c", " b"]}])
    assert stimuli.skipped == {"one of its answers is also a foil": 1}


def as_ids(rows, tokenizer):
    """Prompts as EAP-IG has them."""
    return pd.DataFrame(
        {
            "clean": row["prompt"],
            "corrupted": row["corrupted"],
            "correct_idx": tokenizer.encode(f" {row['answer']}")[0],
            "incorrect_idx": tokenizer.encode(f" {row['foil']}")[0],
        }
        for row in rows
    )


def as_json(rows, path):
    """Prompts as auto-circuit has them."""
    prompts = [
        {"clean": row["prompt"], "corrupt": row["corrupted"]}
        | {"answers": [f" {row['answer']}"], "wrong_answers": [f" {row['foil']}"]}
        for row in rows
    ]
    Path(path).write_text(json.dumps({"seq_labels": ["a", "b"], "word_idxs": {"end": 5}, "prompts": prompts}, indent=2))
    return path


def test_both_forms_and_lists_find_the_planted_path():
    model, rows = planted.two_step_path(), planted.path_prompts()
    as_ids(rows, model.tokenizer.source).to_csv("eap.csv")
    with_lists = [row | {"answer": [row["answer"], "Praise"], "foil": [row["foil"], "Pity"]} for row in rows]

    margins = si.surprisal(model, rows).examples()["margin"]
    for source in ("eap.csv", as_json(rows, "auto.json")):
        np.testing.assert_allclose(si.surprisal(model, source).examples()["margin"], margins, atol=1e-5)
    for source in ("eap.csv", "auto.json", with_lists):
        result = si.patch(model, data=source, target="heads", count=2, controls=0, brief=True)
        assert result.target.places == {0: (1,), 1: (2,)}

    # Patching the path turns the margin of the lists, as `surprisal` gives it, into its negative.
    scored = si.surprisal(model, with_lists, unit="nats").examples().set_index("prompt")["margin"]
    held_out = result.examples()
    expected = scored[held_out["prompt"]].to_numpy() + scored[held_out["corrupted"]].to_numpy()
    assert result.full_shift == pytest.approx(expected.mean(), rel=0.02)


def test_lists_of_longer_answers_are_ablated_and_not_patched():
    model = planted.two_step_path()
    rows = [row | {"answer": [row["answer"], "The person"]} for row in planted.path_prompts()]
    result = si.ablate(model, data=rows, target="heads", count=2, controls=0, protocol={"others": 0})
    scored = si.surprisal(model, rows, unit="nats").examples().set_index("prompt")["margin"]
    found = result.examples()
    np.testing.assert_allclose(found["baseline_margin"], scored[found["prompt"]], atol=1e-4)
    with pytest.raises(si.SrlInterpError, match="not single tokens"):
        si.patch(model, data=rows, target="heads")


def test_auto_circuits_answers_follow_the_prompt_without_a_space():
    prompt = {"clean": "From 1732 to 17", "corrupt": "From 1701 to 17", "answers": ["33"], "wrong_answers": ["31"]}
    (row,) = si.load_stimuli({"prompts": [prompt]}).rows
    assert row.content == ("From 1732 to 17[MASK]", "33", "31", "From 1701 to 17[MASK]")


def test_ids_of_another_tokenizer_are_refused_where_that_can_be_told(gpt2):
    model = planted.two_step_path()
    table = as_ids(planted.path_prompts(), model.tokenizer.source)
    ids = ["correct_idx", "incorrect_idx"]
    with pytest.raises(si.SrlInterpError, match="its tokenizer has only"):
        si.surprisal(model, table.assign(**{name: table[name] + 1000 for name in ids}))
    with pytest.raises(si.SrlInterpError, match="comes with just the prompts that have 'Anna'"):
        si.surprisal(model, table.assign(**{name: table[name] + 10 for name in ids}))

    def scored(answer, foil):
        answer, foil = (tiny.tokenizer("gpt2").encode(text)[0] for text in (answer, foil))
        return si.surprisal(gpt2, [{"clean": PROMPT, "correct_idx": answer, "incorrect_idx": foil}])

    with pytest.raises(si.SrlInterpError, match="only pieces of words"):
        scored("q", " nurse")
    assert "has the answer ' nurse'. Check" in " ".join(scored(" nurse", " pilot").warnings)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [{"clean": PROMPT, "corrupted_answer_idx": 7, "clean_answer_idx": 12}],
            {"correct_idx": "clean_answer_idx", "incorrect_idx": "corrupted_answer_idx"},
        ),
        (
            [{"text": PROMPT, "distractor": "pilot", "gold": "nurse"}],
            {"prompt": "text", "answer": "gold", "foil": "distractor"},
        ),
        (
            [{"Satz": f"It was {word} {n}.", "Art": word, "Nr": n} for n in range(8) for word in ("good", "bad")],
            {"item": "Nr", "condition": "Art", "sentence": "Satz"},
        ),
    ],
)
def test_a_refusal_lists_the_columns_and_gives_a_call_that_works(rows, expected):
    pd.DataFrame(rows).to_csv("theirs.csv", index=False)
    with pytest.raises(si.SrlInterpError, match=f"it has {', '.join(rows[0])}") as refusal:
        si.load_stimuli("theirs.csv")
    columns = ast.literal_eval(re.search(r"load_stimuli\('theirs.csv', columns=(.*)\)", str(refusal.value))[1])
    assert columns == expected and len(si.load_stimuli("theirs.csv", columns=columns)) == len(rows)


def ioi_prompts(count):
    """The indirect object is the answer. In the counterfactual, the other name is the one that is repeated."""
    draw, rows = random.Random(0), []
    for number in range(count):
        answer, foil = draw.sample("Mary John Tom Anna Paul Kate Mark Sarah James Laura".split(), 2)
        first, second = (answer, foil) if number % 2 else (foil, answer)
        opening = f"When {first} and {second} went to the {draw.choice(['store', 'park', 'office', 'school'])},"
        prompt, corrupted = (f"{opening} {giver} gave a drink to" for giver in (foil, answer))
        rows.append({"prompt": prompt, "corrupted": corrupted, "answer": answer, "foil": foil})
    return rows


@pytest.mark.real
def test_gpt2_has_its_known_margins_and_heads_on_ioi_in_both_forms(pythia):
    module = transformers.AutoModelForCausalLM.from_pretrained("gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2")
    rows = ioi_prompts(24)
    table = as_ids(rows, tokenizer)
    table.to_csv("ioi.csv")
    with torch.no_grad():
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(prompt)] for prompt in table["clean"]])
        logits = module(ids, logits_to_keep=1).logits[:, -1]
    expected = -logits.gather(1, torch.tensor(table[["correct_idx", "incorrect_idx"]].to_numpy())).diff()[:, 0]

    model = si.load_model(module, tokenizer=tokenizer)
    for source in ("ioi.csv", as_json(rows, "ioi.json")):
        np.testing.assert_allclose(si.surprisal(model, source, unit="nats").examples()["margin"], expected, atol=1e-3)
        heads = si.patch(model, data=source, target="heads", count=5, controls=0, brief=True).target.places
        assert 9 in heads[9] and 6 in heads[8]
    with pytest.raises(si.SrlInterpError, match="do not seem to be those of"):
        si.surprisal(pythia, "ioi.csv")
