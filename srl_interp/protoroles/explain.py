"""`explain`: which words make an argument an agent, or a patient?"""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, get_args

import numpy as np
import pandas as pd
import scipy.special

from srl_interp.arguments import DataSource, ModelSource, Phrase
from srl_interp.data.corpus import Span
from srl_interp.data.formats.reading import read_records
from srl_interp.data.tables import Record, column_key, is_blank
from srl_interp.data.words import clean_phrase, clean_text
from srl_interp.errors import DataError, OptionError, caveats, check_choice
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import WordRule
from srl_interp.protoroles.classifier import (
    GROUPS,
    ORDERS,
    Classifier,
    Donors,
    group_masks,
    group_values,
    stand_ins,
    word_gains,
)
from srl_interp.protoroles.decompose import DEFAULT_RULE, Health
from srl_interp.protoroles.head import Asked, contrast
from srl_interp.protoroles.ratings import PROPERTIES, as_rated, find_property, voice_of
from srl_interp.protoroles.results import Explanation, Explanations
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.stats.structure import rank_agreement
from srl_interp.support.progress import progress
from srl_interp.support.values import freeze, generator

WEAK = 0.4
"""The κ with raters below which an explanation calls its classifier unreliable."""
_PHRASES = ("predicate", "argument", "others")
POOR = 0.3
"""The rank correlation with removal below which an explanation warns."""


def _locate(classifier: Classifier, sentence: str, **phrases: Any) -> dict[str, list[Span]]:
    if phrases["predicate"] is None or phrases["argument"] is None:
        raise OptionError("explain needs predicate= and argument=, such as predicate='followed', argument='The dog'.")
    plain = classifier.readout.read(classifier.model, sentence)
    located = {
        name: [] if phrase is None else plain.locate(phrase, name, whole_words=True) for name, phrase in phrases.items()
    }
    if len(located["predicate"]) != 1 or len(located["argument"]) != 1:
        raise OptionError("The predicate and the argument are each one stretch of the sentence.")
    plain.require_apart([span for spans in located.values() for span in spans], "The predicate and the argument")
    return located


def _shapley(
    classifier: Classifier, asked: Asked, words: np.ndarray, groups: np.ndarray, index: int, seed: int
) -> tuple[np.ndarray, np.ndarray, float, list[dict[str, Any]]]:
    """The words' values and errors, the logit with no word present, and the groups' exact values."""
    model, random = classifier.model, generator("shapley", seed, asked.sentence.text)
    donors = Donors.bundled(model) if model.causal or model.tokenizer.mask is None else None
    absent = stand_ins(model, donors, asked, groups, None, random, ORDERS)
    (values, errors), (by_group, _, empty) = (
        word_gains(classifier, asked, words, absent, random),
        group_values(classifier, asked, groups, absent),
    )
    rows = [
        {"group": name, "contribution": value} for name, value in zip(GROUPS, contrast(by_group)[:, index], strict=True)
    ]
    return values[:, index], errors[:, index], contrast(empty)[index], rows


def _explain_one(
    classifier: Classifier, sentence: Any, phrases: Mapping[str, Any], index: int, rule: str, seed: int
) -> tuple[dict[str, Any], dict[str, list[Span]], list[str]]:
    """The measured fields of an `Explanation`, the phrases' places, and the warnings."""
    if isinstance(sentence, str):  # as the classifier's training sentences were
        phrases, sentence = {name: clean_phrase(sentence, own) for name, own in phrases.items()}, clean_text(sentence)
    located = _locate(classifier, sentence, **phrases)
    (given,), (phrase,), name = located["predicate"], located["argument"], PROPERTIES[index]
    verb = as_rated(sentence, given, [phrase, *located["others"]], passives=classifier.saw_passives)
    located["predicate"] = [verb]
    asked = classifier.readout.ask(classifier.model, sentence, verb, phrase)
    words = asked.sentence.require_fit(classifier.model).words()
    masks, health, tables = asked.sentence.word_masks(), Health(rule), {}
    seen = asked.reaching(masks, classifier.model.causal)
    without = classifier.without_words(asked, np.vstack([masks[:1] & False, masks])).double().numpy()
    columns = {"removal": contrast(without[0] - without[1:])[:, index]}
    if rule == "shapley":
        groups, logits = group_masks(asked.sentence, [phrase], verb, located["others"]), without[0]
        scores, columns["error"], bias, by_group = _shapley(classifier, asked, masks, groups, index, seed)
        tables["groups"] = tabulate(by_group)
    else:
        (scores,), logits, delta = classifier.word_scores(asked, masks, [index], health)
        bias = contrast(delta)[index]
    parts = [
        next((key for key, spans in located.items() for span in spans if start < span[1] and end > span[0]), "")
        for start, end in words
    ]
    rows = (
        {"word": sentence[start:end], "start": start, "end": end, "part": parts[n], "contribution": scores[n]}
        | {
            "per_token": scores[n] / masks[n].sum(),
            **{key: column[n] for key, column in columns.items()},
            "seen": seen[n],
        }
        for n, (start, end) in enumerate(words)
    )
    warnings = health.warnings()
    agreement = rank_agreement(scores[seen], columns["removal"][seen])
    if agreement is not None and agreement < POOR:
        cure = "" if rule == "shapley" else " Trust the column removal, or use rule='shapley'."
        warnings.append(
            f"The contributions agree poorly with really removing each word (Spearman ρ {agreement:.2f}).{cure}"
        )
    voice = voice_of(sentence, given)
    record = classifier.reliability(name, voice)
    if record and not (record["kappa"] or 0) >= WEAK:
        warnings.append(
            f"The classifier is unreliable for {name} in the {voice}: its κ with raters is {record['kappa'] or 0:.2f}."
        )
    fields = {
        "sentence": sentence,
        "predicate": sentence[slice(*verb)],
        "given_predicate": None if given == verb else sentence[slice(*given)],
        "argument": sentence[slice(*phrase)],
        "properties": dict(zip(PROPERTIES, scipy.special.softmax(logits, -1)[:, 2], strict=True)),
        "predicted": tuple(compress(PROPERTIES, classifier.readout.predicts(logits))),
        "logit": contrast(logits)[index],
        "bias": bias,
        "completeness_error": health.error,
        "growth": health.growth,
        "agreement": agreement,
        "reliability": record and {key: record[key] for key in ("set", "n", "accuracy", "majority", "kappa")},
        "tables": {"main": tabulate(rows), **tables},
    }
    return fields, located, warnings


def _explain_table(
    classifier: Classifier, records: Sequence[Record], default: int, rule: str, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """A long table of all rows' words and one of their probabilities, each with the user's other columns."""
    words, probabilities, notes = [], [], Counter[str]()
    for number, (line, record) in enumerate(progress("Explaining", records)):
        cells = {column_key(key): None if is_blank(value := freeze(cell)) else value for key, cell in record.items()}
        phrases = {key: cells.get(key) for key in _PHRASES}
        try:
            index = find_property(str(cells["property"])) if cells.get("property") else default
            found, _, warnings = _explain_one(classifier, cells.get("sentence"), phrases, index, rule, seed)
        except (OptionError, DataError) as error:
            notes[f"Row {line} was skipped. {error}"] += 1
            continue
        notes.update(re.sub(r" \(Spearman[^)]*\)", "", warning) for warning in warnings)
        about = {"sentence_number": number, **{key: found[key] for key in ("sentence", "predicate", "argument")}}
        about["property"] = PROPERTIES[index]
        extra = {
            key: freeze(value)
            for key, value in record.items()
            if column_key(key) not in ("sentence", "property", *_PHRASES)
        }
        rows = [about | row for row in pd.DataFrame(found["tables"]["main"]).to_dict("records")]
        rows.append(about | found["properties"] | {key: found[key] for key in ("logit", "agreement")})
        *own, last = (
            row | {f"user_{key}" if key in row else key: value for key, value in extra.items()} for row in rows
        )
        words += own
        probabilities.append(last)
    if not words:
        raise DataError(f"No row can be explained. {next(iter(notes))}")
    tables = {"main": tabulate(words), "probabilities": tabulate(probabilities)}
    return tables, [note if count == 1 else f"In {count} sentences: {note}" for note, count in notes.items()]


@plain_torch()
def explain(
    model: ModelSource,
    sentence: DataSource,
    *,
    predicate: Phrase = None,
    argument: Phrase = None,
    others: Phrase = None,
    property: str = "instigation",
    rule: WordRule | None = None,
    head: Any = None,
    seed: int = 42,
    device: str | None = None,
    dtype: str | None = None,
) -> Explanation | Explanations:
    """Predict an argument's ten properties, and give each word's signed contribution to one of them.

    Beside each contribution stands what really removing the word does, and the result warns when the two disagree.

    Args:
        model: gpt2, gpt2-medium, roberta-base or roberta-large, with a bundled head; or a `train_proto_roles` run.
        sentence: The sentence; or a table or file with the columns sentence, predicate and argument, and perhaps
            others and property.
        predicate: The verb, as a substring or a character span. It is read in the form that the classifier was
            trained on, so "warned" in "was warned by" stands for all three words.
        argument: The noun phrase, likewise.
        others: The verb's other arguments, for a group of their own among the Shapley values.
        property: One of the ten proto-role properties.
        rule: The rules of the decomposition, as in `decompose`; or shapley, which measures by replacing words.
            By default anchored.
        head: A frozen-backbone run, for a `model` that is its backbone.
        seed: Fixes what shapley draws.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        An `Explanation`, with a row for each word. For a table, `Explanations`.

    Examples:
        >>> result = si.explain("gpt2", "The cook burned the rice.", predicate="burned", argument="The cook")
        >>> "instigation" in result.predicted
        True
    """
    index, phrases = find_property(property), dict(zip(_PHRASES, (predicate, argument, others), strict=True))
    if rule is not None:
        check_choice("rule", rule, get_args(WordRule))
    is_table = not isinstance(sentence, str) or os.path.isfile(sentence)
    records = read_records(sentence, ("sentence", "predicate", "argument")) if is_table else []
    columns = {column_key(key) for _, record in records for key in record}
    unused = [name for name, phrase in phrases.items() if is_table and phrase is not None]
    if unused := unused + ["property"] * ("property" in columns and index != find_property("instigation")):
        raise OptionError(f"{unused[0]}= does not apply to this table, whose columns say that for each row.")
    classifier = Classifier.open(model, head, rule, device, dtype)
    rule = rule or DEFAULT_RULE
    settings = {
        **classifier.describe(),
        "property": PROPERTIES[index],
        "rule": rule,
        "seed": seed,
        "versions": versions(),
    }
    if is_table:
        tables, warnings = _explain_table(classifier, records, index, rule, seed)
        return Explanations(
            settings=settings | {"sentence": [row for _, row in records]}, warnings=caveats(warnings), tables=tables
        )
    fields, located, warnings = _explain_one(classifier, sentence, phrases, index, rule, seed)
    places = {
        "predicate": located["predicate"][0],
        "argument": located["argument"][0],
        "others": located["others"] or None,
    }
    return Explanation(
        **fields, settings=settings | {"sentence": fields["sentence"], **places}, warnings=caveats(warnings)
    )
