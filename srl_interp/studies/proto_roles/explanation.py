"""`explain`: which words make an argument an agent, or a patient?"""

from typing import Any

import numpy as np
import scipy.special

from srl_interp.data.ratings import PROPERTIES, find_property
from srl_interp.data.spans import clean_phrase
from srl_interp.hooks.rules import RULES
from srl_interp.methods.classifier import Classifier
from srl_interp.methods.decomposition import Health
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Rule
from srl_interp.options.kinds import ModelSource, Phrase
from srl_interp.readouts.properties import contrast, is_predicted
from srl_interp.results.decomposition import Explanation
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import versions
from srl_interp.support.errors import OptionError, caveats, check_choice


@plain_torch()
def explain(
    model: ModelSource,
    sentence: str,
    *,
    predicate: Phrase = None,
    argument: Phrase = None,
    property: str = "instigation",
    rule: Rule = "stable",
    head: Any = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Explanation:
    """Predict an argument's ten properties, and give each word's signed contribution to one of them.

    Args:
        model: gpt2 or roberta-base, which have bundled heads, or a run of `train_proto_roles`.
        sentence: The sentence.
        predicate: The verb, as a substring or a character span. In a passive, include its auxiliary and "by".
        argument: The noun phrase, likewise.
        property: One of the ten proto-role properties.
        rule: The rules of the decomposition. See `decompose`.
        head: A frozen-backbone run, for a `model` that is its backbone.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        An `Explanation`, with a row for each word.

    Example:
        >>> result = si.explain("gpt2", "The cook burned the rice.", predicate="burned", argument="The cook")
        >>> "instigation" in result.predicted
        True
    """
    index = find_property(property)
    check_choice("rule", rule, RULES)
    if predicate is None or argument is None:
        raise OptionError("explain needs predicate= and argument=, such as predicate='followed', argument='The dog'.")
    if isinstance(sentence, str):  # as the classifier's training sentences were
        predicate, argument, sentence = (clean_phrase(sentence, part) for part in (predicate, argument, sentence))
    classifier = Classifier.open(model, head, rule, device, dtype)
    plain = classifier.readout.read(classifier.model, sentence)
    located = {
        name: plain.locate(phrase, name, whole_words=True)
        for name, phrase in (("predicate", predicate), ("argument", argument))
    }
    if any(len(spans) != 1 for spans in located.values()):
        raise OptionError("The predicate and the argument are each one stretch of the sentence.")
    (verb,), (phrase,) = located.values()
    plain.require_apart([verb, phrase], "The predicate and the argument")
    asked = classifier.readout.ask(classifier.model, sentence, verb, phrase)
    words = asked.sentence.require_fit(classifier.model).words()
    masks, health = np.stack([asked.sentence.positions([span]) for span in words]), Health(rule)
    scores, logits, bias = classifier.word_scores(asked, masks, index, health)
    rows = (
        {
            "word": sentence[start:end],
            "start": start,
            "end": end,
            "part": next((name for name, (span,) in located.items() if start < span[1] and end > span[0]), ""),
            "contribution": score,
            "per_token": score / tokens,
        }
        for (start, end), score, tokens in zip(words, scores, masks.sum(1), strict=True)
    )
    options = {"sentence": sentence, "predicate": verb, "argument": phrase, "property": PROPERTIES[index], "rule": rule}
    return Explanation(
        sentence=sentence,
        predicate=sentence[slice(*verb)],
        argument=sentence[slice(*phrase)],
        properties=dict(zip(PROPERTIES, scipy.special.softmax(logits, -1)[:, 2], strict=True)),
        predicted=tuple(name for name, own in zip(PROPERTIES, logits, strict=True) if is_predicted(own)),
        logit=contrast(logits)[index],
        bias=contrast(bias)[index],
        completeness_error=health.error,
        growth=health.growth,
        settings={**classifier.describe(), **options, "versions": versions()},
        warnings=caveats(health.warnings()),
        tables={"main": tabulate(rows)},
    )
