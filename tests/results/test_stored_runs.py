"""Run folders, heads and tables of format version 1, as a user would have stored them."""

import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import srl_interp as si
from srl_interp.models.weights import load_tensors
from srl_interp.protoroles.head import PropertyHead
from srl_interp.sweeps.calls import read_recipe
from srl_interp.training.runs import Run
from tests import tiny

STORED = Path(__file__).parents[1] / "fixtures" / "v1"


def answer_by_hand(sentence, question):
    """The stored head's best span, from the plain transformers model and the file's own weights."""
    tokenizer = tiny.tokenizer("gpt2")
    prefix = [*tokenizer.encode(question), tokenizer.eos_token_id]
    tokens = tokenizer.encode(sentence)
    with torch.no_grad():
        states = tiny.module("gpt2").base_model(torch.tensor([prefix + tokens])).last_hidden_state[0, len(prefix) :]

    starts, ends = safetensors.torch.load_file(STORED / "span-head.safetensors")["weight"] @ states.T
    spans = [(first, last) for last in range(len(tokens)) for first in range(last + 1)]
    first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])

    # An answer is given in whole words.
    start, end = len(tokenizer.decode(tokens[:first])), len(tokenizer.decode(tokens[: last + 1]))
    return " ".join(word[0] for word in re.finditer(r"\w+", sentence) if word.start() < end and word.end() > start)


def test_a_span_head_gives_the_answer_that_its_weights_imply(tmp_path):
    folder = tiny.save("gpt2", tmp_path / "model")
    shutil.copy(STORED / "span-head.safetensors", folder)
    for sentence in ("The doctor praised the nurse.", "The nurse was praised by the doctor."):
        expected = answer_by_hand(sentence, "Who praised someone?")
        assert expected not in ("", sentence.rstrip("."))
        assert si.ask(folder, sentence, "Who praised someone?").rstrip(".") == expected


def test_heads_open():
    assert PropertyHead.load(STORED / "proto-role-head.safetensors").out.weight.shape == (30, 8)
    assert len(PropertyHead.load(STORED.parent / "v2" / "proto-role-head.safetensors").thresholds) == 10
    weights, about = load_tensors(STORED / "tagger-head.safetensors", "tagger-head")
    assert about["tags"] == ["O", "B-ARG0", "I-ARG0"] and weights["out.bias"].tolist() == [0, 1, 2]


def test_weights_are_as_readable_as_any_other_file():
    PropertyHead.load(STORED / "proto-role-head.safetensors").save(Path("head.safetensors"))
    Path("other").touch()
    assert len({path.stat().st_mode for path in Path().iterdir()}) == 1


def test_a_runs_settings_and_state_open():
    run = Run.at(STORED / "run", "pretrain", {"epochs": 3})
    run.check()
    tensors, progress = run.load_state()
    assert tensors["weights/w"].tolist() == [1, 2] and progress["history"]["step"] == 7
    with pytest.raises(si.SrlInterpError, match="epochs was 3"):
        Run.at(STORED / "run", "pretrain", {"epochs": 4}).check()


def test_a_label_table_a_recipe_and_a_sweep_open():
    corpus = si.load_data(STORED.parent / "formats" / "bank.jsonl", labels=STORED / "labels.csv")
    assert [example.raw_role for example in corpus.examples] == ["ARG0", "ARG1"]
    assert read_recipe(STORED / "recipe.toml", {}) == (si.pretrain, {"model": "tiny", "epochs": 3})
    assert len(si.sweep(STORED / "sweep.toml", dry_run=True).to_frame()) == 6
