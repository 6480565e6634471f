"""The command line's options: one entry for each keyword of the verbs, under the same name."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from srl_interp.support.errors import OptionError


@dataclass(frozen=True)
class Option:
    """`parse` turns the text of the command line into the verb's argument."""

    kind: Any
    help: str
    parse: Callable[[Any], Any] | None = None


def number_or_word(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else text


def parse_value(text: str) -> Any:
    """JSON if it is JSON, else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def parse_pairs(texts: list[str]) -> dict[str, Any]:
    if stray := [text for text in texts if "=" not in text]:
        raise OptionError(f"Expected KEY=VALUE, not {stray[0]!r}.")
    return {key.strip(): parse_value(value) for key, value in (text.split("=", 1) for text in texts)}


def parse_words(texts: list[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",")]


def parse_numbers(texts: list[str]) -> list[Any]:
    return [parse_value(word) for word in parse_words(texts)]


def parse_phrase(text: str) -> str | tuple[int, int]:
    return (int(span[1]), int(span[2])) if (span := re.fullmatch(r"\(([0-9]+), ?([0-9]+)\)", text)) else text


def parse_token(text: str) -> str | int:
    return int(text[3:]) if re.fullmatch(r"id:[0-9]+", text) else text


def parse_neurons(text: str) -> Any:
    if os.path.exists(text):
        from srl_interp.results.base import load_result

        return load_result(text)
    if isinstance(value := parse_value(text), dict):
        return value
    if not re.fullmatch(r"([0-9]+:[0-9]+(,[0-9]+)*[; ]*)+", text):
        raise OptionError(f"Neurons are written '3:17,240;4:5', or as the path of a saved result; not {text!r:.60}.")
    neurons: dict[int, list[int]] = {}
    for layer, indices in re.findall(r"([0-9]+):([0-9,]+)", text):
        neurons.setdefault(int(layer), []).extend(map(int, indices.split(",")))
    return neurons


_MODEL = "A hub id (NAME@REVISION works), a short name such as pythia-70m, or a folder."
_WORDS = list[str]

OPTIONS = {
    "model": Option(str, _MODEL),
    "a": Option(str, "The first of the two."),
    "b": Option(str, "The second of the two."),
    "sentence": Option(str, "The sentence, in quotes."),
    "question": Option(str, "The question, in quotes."),
    "revision": Option(str, "A branch, tag or commit on the hub."),
    "tokenizer": Option(str, "A tokenizer's name or folder, for a model that names none."),
    "device": Option(str, "cpu, cuda, cuda:1, mps. Chosen automatically by default."),
    "dtype": Option(str, "float32 (default), bfloat16, float16 or float64."),
    "data": Option(str, "A name from `srl-interp data`, a file or a folder."),
    "labels": Option(str, "slots, propbank, or a label table or tagger's predictions for --data."),
    "role": Option(str, "Agent (default), Theme, Time, ... or one of your data's."),
    "roles": Option(_WORDS, "Roles, split by commas.", parse_words),
    "protocol": Option(str, "standard (default) or paper."),
    "change": Option(_WORDS, "Change a row of the protocol, as in metric=subwords. Repeatable.", parse_pairs),
    "method": Option(str, "zero, mean or resample."),
    "select": Option(str, "pca (default) or attribution."),
    "neurons": Option(str, "Your own set, as '3:17,240;4:5', or a saved result.", parse_neurons),
    "silence": Option(str, "Neurons to zero before training, as '3:17,240;4:5', or a saved result.", parse_neurons),
    "count": Option(int, "How many neurons attribution selects."),
    "counts": Option(_WORDS, "Doses as numbers of neurons, split by commas.", parse_numbers),
    "fractions": Option(_WORDS, "Doses as shares of the neurons, split by commas.", parse_numbers),
    "layer": Option(str, "A layer's number; where a readout is fitted, also best or final.", number_or_word),
    "positions": Option(str, "all, after-first, question, sentence, answer or predicate."),
    "controls": Option(int, "The number of matched random sets."),
    "split": Option(str, "The scored split."),
    "score_on": Option(str, "Score this corpus instead."),
    "refit": Option(bool, "Also fit the probe again after the ablation."),
    "lm_loss": Option(bool, "Also measure the change in language-model loss."),
    "retrain": Option(bool, "Zero the neurons first, then fine-tune fully."),
    "train_embeddings": Option(bool, "Train the token embeddings together with the head."),
    "training": Option(_WORDS, "An option of finetune for those two, as in epochs=3. Repeatable.", parse_pairs),
    "limit": Option(int, "Sample about this many examples for each job."),
    "seed": Option(int, "42 by default."),
    "sample_seed": Option(int, "Fixes the samples apart from --seed."),
    "seeds": Option(int, "How many seeds to run."),
    "cache": Option(bool, "Use the cache of probes and activations (default)."),
    "unit": Option(str, "layer (default), attention, mlp or head."),
    "twin": Option(bool, "Also probe an untrained twin (default)."),
    "revisions": Option(_WORDS, "Hub branches to probe, split by commas.", parse_words),
    "after": Option(str, "A second model to set beside the first."),
    "top": Option(int, "Top-activating examples kept for each neuron."),
    "points": Option(int, "The most questions in the PCA and t-SNE plots."),
    "debiased": Option(bool, "The estimator. By default it follows the protocol."),
    "text": Option(_WORDS, "wikitext-103 (default), a text file or a folder. Repeatable."),
    "validation": Option(_WORDS, "Held-out text. Repeatable."),
    "regime": Option(str, "full (default), frozen, random, sep-only or head."),
    "regimes": Option(_WORDS, "Regimes, split by commas.", parse_words),
    "untrained": Option(bool, "Start from fresh weights."),
    "epochs": Option(int, "The most epochs."),
    "patience": Option(int, "Stop after this many epochs without a gain."),
    "samples_per_epoch": Option(int, "Windows in an epoch."),
    "sequence_length": Option(int, "Tokens in a window."),
    "batch_size": Option(int, "Examples a step, over all processes."),
    "learning_rate": Option(float, "AdamW's rate."),
    "full_learning_rate": Option(float, "The rate of the full regime."),
    "warmup_steps": Option(int, "Steps over which the rate rises."),
    "decay": Option(bool, "Let the rate fall linearly to zero."),
    "label_smoothing": Option(float, "0.1 by default."),
    "max_steps": Option(int, "Stop after this many steps."),
    "checkpoints": Option(str, "Keep a model every N epochs, or 'log'.", number_or_word),
    "accumulation": Option(int, "Cut each batch into this many parts, to save memory."),
    "precision": Option(str, "no, fp16 or bf16."),
    "save_every": Option(float, "Seconds between saves of the state to resume from."),
    "predicates": Option(str, "verbs (default) or all."),
    "dropout": Option(bool, "Train with dropout (default)."),
    "focus": Option(str, "The words in focus, or a character span as '(4, 10)'. By default, each word.", parse_phrase),
    "rule": Option(str, "stable (default), paper or secant."),
    "rules": Option(_WORDS, "Rules to compare, split by commas.", parse_words),
    "special": Option(str, "The part that special tokens go to: gamma (default) or delta."),
    "target": Option(str, "The next token whose logit is split, or id:464. By default, the likeliest.", parse_token),
    "predicate": Option(str, "The verb as it stands in the sentence, or a span as '(4, 10)'.", parse_phrase),
    "argument": Option(str, "The noun phrase as it stands in the sentence, or a span.", parse_phrase),
    "modifiers": Option(bool, "Put the whole argument in focus, with its modifiers."),
    "property": Option(str, "A proto-role property; instigation by default."),
    "head": Option(str, "A frozen-backbone run of train-proto-roles, in place of the bundled head."),
    "mode": Option(str, "full (default) or frozen."),
    "upper_layers": Option(int, "Train only this many of the top blocks."),
    "treebank": Option(str, "A Penn Treebank folder, for the V1 ratings."),
    "subset": Option(str, "all (default), or filtered for the authors' subset."),
    "passives": Option(bool, "Add generated passives (default)."),
}
