"""`explain`: which words make an argument an agent, or a patient?"""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, get_args

import numpy as np
import scipy.special
from jaxtyping import Float

from srl_interp.arguments import DataSource, ModelSource, Phrase
from srl_interp.data.corpus import Span
from srl_interp.data.formats.reading import read_records
from srl_interp.data.tables import Record, column_key, is_blank
from srl_interp.data.words import clean_phrase, clean_text
from srl_interp.errors import DataError, OptionError, caveats, check_choice
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import WordRule
from srl_interp.protoroles.classifier import GROUPS, ORDERS, Classifier, Donors, group_masks, group_values, word_values
from srl_interp.protoroles.decompose import DEFAULT_RULE, Health, rank_agreement
from srl_interp.protoroles.head import HIGH, HeadInput, WordMasks, contrast
from srl_interp.protoroles.passives import as_rated, voice_of
from srl_interp.protoroles.ratings import PROPERTIES, find_property
from srl_interp.protoroles.results import Explanation, Explanations
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.support.progress import progress
from srl_interp.support.values import freeze, generator

LEAST_KAPPA = 0.4
"""The κ with raters below which an explanation calls its classifier unreliable."""
LEAST_AGREEMENT = 0.3
"""The rank correlation with removal below which an explanation warns."""
_OWN_COLUMNS = ("sentence", "predicate", "argument", "others", "property")
"""The columns of a table that `explain` reads. Any other is the user's, and is carried over."""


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
    property_name = PROPERTIES[find_property(property)]
    if rule is None:
        rule = DEFAULT_RULE
    check_choice("rule", rule, get_args(WordRule))

    records = None
    if not isinstance(sentence, str) or os.path.isfile(sentence):
        records = read_records(sentence, ("sentence", "predicate", "argument"))
        _refuse_options_of_one_sentence(records, predicate, argument, others, property_name)

    classifier = Classifier.open(model, head, rule, device, dtype)
    settings = {**classifier.describe(), "property": property_name, "rule": rule, "seed": seed, "versions": versions()}
    explainer = _Explainer(classifier, rule, seed, settings)

    result: Explanation | Explanations
    if records is None:
        result = explainer.explain_sentence(sentence, predicate, argument, others, property_name)
    else:
        result = explainer.explain_table(records, property_name)
    caveats(result.warnings)
    return result


def _refuse_options_of_one_sentence(
    records: Sequence[Record], predicate: Any, argument: Any, others: Any, property_name: str
) -> None:
    has_property_column = any(column_key(key) == "property" for _, record in records for key in record)
    is_given = {
        "predicate": predicate is not None,
        "argument": argument is not None,
        "others": others is not None,
        "property": has_property_column and property_name != "instigation",
    }
    for name, given in is_given.items():
        if given:
            raise OptionError(f"{name}= does not apply to this table, whose columns say that for each row.")


@dataclass(frozen=True)
class _Phrases:
    """Where the user's phrases stand. `predicate` is `given_predicate` in the form that the classifier knows."""

    sentence: str
    given_predicate: Span
    predicate: Span
    argument: Span
    others: list[Span]

    def part_of(self, word: Span) -> str:
        """The phrase that a word belongs to, or the empty string."""
        start, end = word
        for name, spans in (("predicate", [self.predicate]), ("argument", [self.argument]), ("others", self.others)):
            if any(start < last and end > first for first, last in spans):
                return name
        return ""


class _Attribution(NamedTuple):
    """Each word's part in one property's logit. Only Shapley values have standard `errors` and exact `groups`."""

    contributions: Float[np.ndarray, " word"]
    bias: float
    logits: Float[np.ndarray, "property class"]
    errors: Float[np.ndarray, " word"] | None = None
    groups: Float[np.ndarray, " group"] | None = None


@dataclass(frozen=True)
class _Explainer:
    """What all the sentences of one call share. Its results hold their warnings, and `explain` raises them."""

    classifier: Classifier
    rule: str
    seed: int
    settings: Mapping[str, Any]

    def explain_sentence(
        self, sentence: Any, predicate: Any, argument: Any, others: Any, property_name: str
    ) -> Explanation:
        classifier = self.classifier
        index = PROPERTIES.index(property_name)
        phrases = self._locate(sentence, predicate, argument, others)
        encoded = classifier.readout.encode(classifier.model, phrases.sentence, phrases.predicate, phrases.argument)
        encoded.sentence.require_fit(classifier.model)
        words = encoded.sentence.word_masks()

        # The first row removes nothing, so that the intact logits come from the same kind of pass as the others.
        removed = classifier.without_words(encoded, np.vstack([np.zeros_like(words[0]), words])).double().numpy()
        removal = contrast(removed[0] - removed[1:])[:, index]

        health = Health(self.rule)
        if self.rule == "shapley":
            found = self._shapley_values(encoded, phrases, words, index, logits=removed[0])
        else:
            scores = classifier.word_scores(encoded, words, [index], health)
            found = _Attribution(scores.beta[0], bias=contrast(scores.delta)[index], logits=scores.logits)

        seen = encoded.visible_words(words, classifier.model.causal)
        agreement = rank_agreement(found.contributions[seen], removal[seen])
        reliability = classifier.reliability(property_name, voice_of(phrases.sentence, phrases.given_predicate))
        warnings = [
            *health.warnings(),
            *_agreement_warnings(agreement, self.rule),
            *_reliability_warnings(reliability, property_name),
        ]

        tables = {"main": tabulate(_word_rows(encoded, phrases, words, found, removal, seen))}
        if found.groups is not None:
            tables["groups"] = {"group": GROUPS, "contribution": tuple(found.groups)}
        text_of = encoded.sentence.text_of
        probabilities = scipy.special.softmax(found.logits, -1)[:, HIGH]
        return Explanation(
            sentence=phrases.sentence,
            predicate=text_of(phrases.predicate),
            given_predicate=None if phrases.given_predicate == phrases.predicate else text_of(phrases.given_predicate),
            argument=text_of(phrases.argument),
            properties=dict(zip(PROPERTIES, probabilities, strict=True)),
            predicted=tuple(compress(PROPERTIES, classifier.readout.predict(found.logits))),
            logit=contrast(found.logits)[index],
            bias=found.bias,
            completeness_error=health.error,
            growth=health.growth,
            agreement=agreement,
            reliability=reliability,
            settings={
                **self.settings,
                "property": property_name,
                "sentence": phrases.sentence,
                "predicate": phrases.predicate,
                "argument": phrases.argument,
                "others": phrases.others or None,
            },
            warnings=tuple(warnings),
            tables=tables,
        )

    def explain_table(self, records: Sequence[Record], default_property: str) -> Explanations:
        """A long table of all rows' words and one of their probabilities, each with the user's other columns."""
        word_rows = []
        sentence_rows = []
        warnings: Counter[str] = Counter()
        for number, (line, record) in enumerate(progress("Explaining", records)):
            try:
                one = self._explain_record(record, default_property)
            except (OptionError, DataError) as error:
                warnings[f"Row {line} was skipped. {error}"] += 1
                continue
            # Without its own ρ, a warning is the same for every sentence, and they can be counted.
            warnings.update(re.sub(r" \(Spearman[^)]*\)", "", warning) for warning in one.warnings)

            about = {
                "sentence_number": number,
                "sentence": one.sentence,
                "predicate": one.predicate,
                "argument": one.argument,
                "property": one.settings["property"],
            }
            for word in one.to_frame().to_dict("records"):
                word_rows.append(_with_user_columns({**about, **word}, record))
            sentence_row = {**about, **one.properties, "logit": one.logit, "agreement": one.agreement}
            sentence_rows.append(_with_user_columns(sentence_row, record))

        if not word_rows:
            raise DataError(f"No row can be explained. {next(iter(warnings))}")
        return Explanations(
            settings={**self.settings, "sentence": [record for _, record in records]},
            warnings=tuple(text if count == 1 else f"In {count} sentences: {text}" for text, count in warnings.items()),
            tables={"main": tabulate(word_rows), "probabilities": tabulate(sentence_rows)},
        )

    def _explain_record(self, record: Mapping[str, Any], default_property: str) -> Explanation:
        cells = {}
        for key, cell in record.items():
            value = freeze(cell)
            cells[column_key(key)] = None if is_blank(value) else value
        property_name = PROPERTIES[find_property(cells.get("property") or default_property)]
        return self.explain_sentence(
            cells.get("sentence"), cells.get("predicate"), cells.get("argument"), cells.get("others"), property_name
        )

    def _locate(self, sentence: Any, predicate: Any, argument: Any, others: Any) -> _Phrases:
        if predicate is None or argument is None:
            raise OptionError(
                "explain needs predicate= and argument=, such as predicate='followed', argument='The dog'."
            )
        if isinstance(sentence, str):  # The text is cleaned as the classifier's training sentences were.
            predicate = clean_phrase(sentence, predicate)
            argument = clean_phrase(sentence, argument)
            others = clean_phrase(sentence, others)
            sentence = clean_text(sentence)

        tokenized = self.classifier.readout.tokenize(self.classifier.model, sentence)
        predicates = tokenized.locate(predicate, "predicate", whole_words=True)
        arguments = tokenized.locate(argument, "argument", whole_words=True)
        other_spans = [] if others is None else tokenized.locate(others, "others", whole_words=True)
        for name, spans in (("predicate", predicates), ("argument", arguments)):
            if len(spans) != 1:
                raise OptionError(f"The {name} is one stretch of the sentence. Give one substring or one span.")
        tokenized.require_apart([*predicates, *arguments, *other_spans], "The predicate and the argument")

        rated = as_rated(sentence, predicates[0], [*arguments, *other_spans], passives=self.classifier.saw_passives)
        return _Phrases(
            sentence=sentence, given_predicate=predicates[0], predicate=rated, argument=arguments[0], others=other_spans
        )

    def _shapley_values(
        self,
        encoded: HeadInput,
        phrases: _Phrases,
        words: WordMasks,
        index: int,
        logits: Float[np.ndarray, "property class"],
    ) -> _Attribution:
        model = self.classifier.model
        random = generator("shapley", self.seed, phrases.sentence)
        groups = group_masks(encoded.sentence, phrases.argument, phrases.predicate, phrases.others)
        if model.causal or model.tokenizer.mask is None:
            donors = Donors.bundled(model)
            stand_ins = [donors.stand_in(encoded.sentence, groups, None, random) for _ in range(ORDERS)]
        else:
            stand_ins = [np.where(groups.any(0), model.tokenizer.mask, encoded.sentence.ids)] * ORDERS

        values, errors = word_values(self.classifier, encoded, words, stand_ins, random)
        by_group = group_values(self.classifier, encoded, groups, stand_ins)
        return _Attribution(
            contributions=values[:, index],
            bias=contrast(by_group.all_replaced)[index],
            logits=logits,
            errors=errors[:, index],
            groups=contrast(by_group.values)[:, index],
        )


def _word_rows(
    encoded: HeadInput, phrases: _Phrases, words: WordMasks, found: _Attribution, removal: np.ndarray, seen: np.ndarray
) -> list[dict[str, Any]]:
    rows = []
    for number, (start, end) in enumerate(encoded.sentence.words()):
        row = {
            "word": phrases.sentence[start:end],
            "start": start,
            "end": end,
            "part": phrases.part_of((start, end)),
            "contribution": found.contributions[number],
            "per_token": found.contributions[number] / words[number].sum(),
            "removal": removal[number],
        }
        if found.errors is not None:
            row["error"] = found.errors[number]
        row["seen"] = seen[number]
        rows.append(row)
    return rows


def _with_user_columns(row: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """A user's column that is named like one of ours gets the prefix `user_`."""
    joined = dict(row)
    for key, value in record.items():
        if column_key(key) not in _OWN_COLUMNS:
            joined[f"user_{key}" if key in row else key] = freeze(value)
    return joined


def _agreement_warnings(agreement: float | None, rule: str) -> list[str]:
    if agreement is None or agreement >= LEAST_AGREEMENT:
        return []
    warning = f"The contributions agree poorly with really removing each word (Spearman ρ {agreement:.2f})."
    if rule != "shapley":
        warning += " Trust the column removal, or use rule='shapley'."
    return [warning]


def _reliability_warnings(reliability: Mapping[str, Any] | None, property_name: str) -> list[str]:
    if reliability is None:
        return []
    kappa = reliability["kappa"]
    if kappa is None or math.isnan(kappa):  # It and the raters always gave one answer, which shows no skill.
        kappa = 0
    if kappa >= LEAST_KAPPA:
        return []
    voice = reliability["set"]
    return [f"The classifier is unreliable for {property_name} in the {voice}: its κ with raters is {kappa:.2f}."]
