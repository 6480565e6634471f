"""`explain`: which words make an argument an agent, or a patient?"""

from typing import Any

import numpy as np
import scipy.special

from srl_interp.data.ratings import PROPERTIES, find_property
from srl_interp.hooks.rules import RULES
from srl_interp.methods.decomposition import Health
from srl_interp.methods.proto_roles import Classifier
from srl_interp.readouts.proto_roles import contrast
from srl_interp.results.base import tabulate
from srl_interp.results.decomposition import Explanation
from srl_interp.support.errors import OptionError, caveats, check_choice

from .setup import versions


def explain(
    model: Any,
    sentence: str,
    *,
    predicate: Any = None,
    argument: Any = None,
    property: str = "instigation",
    rule: str = "stable",
    head: Any = None,
    device: str | None = None,
    dtype: str | None = None,
) -> Explanation:
    """Predict an argument's ten properties, and give each word's signed contribution to one of them.

    Args:
        model: "gpt2" or "roberta-base", which have bundled heads, or a run of `train_proto_roles`.
        predicate: The verb, as a substring or a character span. In a passive, include its auxiliary and "by".
        argument: The noun phrase, likewise.
        rule: As in `decompose`.
        head: A frozen-backbone run, for a `model` that is its backbone.
        device, dtype: As in `load_model`.
    """
    index = find_property(property)
    check_choice("rule", rule, RULES)
    if predicate is None or argument is None:
        raise OptionError("explain needs predicate= and argument=, such as predicate='followed', argument='The dog'.")
    classifier = Classifier.open(model, head, rule, device, dtype)
    plain = classifier.head.read(classifier.model, sentence)
    located = {name: plain.locate(phrase, name) for name, phrase in (("predicate", predicate), ("argument", argument))}
    if any(len(spans) != 1 for spans in located.values()):
        raise OptionError("The predicate and the argument are each one stretch of the sentence.")
    (verb,), (phrase,) = located.values()
    plain.require_apart([verb, phrase], "The predicate and the argument")
    asked = classifier.head.ask(classifier.model, sentence, verb, phrase)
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
        predicted=tuple(name for name, own in zip(PROPERTIES, logits, strict=True) if own.argmax() == 2),
        logit=contrast(logits)[index],
        bias=contrast(bias)[index],
        completeness_error=health.error,
        growth=health.growth,
        settings={**classifier.describe(), **options, "versions": versions()},
        warnings=caveats(health.warnings()),
        tables={"main": tabulate(rows)},
    )
