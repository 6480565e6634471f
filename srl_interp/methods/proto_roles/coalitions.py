"""Really running a classifier with some of a sentence's words replaced, for Shapley values.

A missing stretch gets as many tokens of the same kind from another sentence, or an encoder's mask token. So positions,
spans and markers stay where they are, and the model sees no input of a sort that it has never seen.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from srl_interp.data.examples import Span
from srl_interp.data.questions.loading import load_data
from srl_interp.engine.sentences import Sentence
from srl_interp.models.model import Model
from srl_interp.readouts.properties import Asked, contrast
from srl_interp.stats.shapley import all_coalitions, exact_values, growing_coalitions, sampled_values

from .classifier import Classifier

GROUPS = ("argument", "predicate", "other arguments", "rest")
DRAWS, ORDERS = 4, 16
Masks = Bool[np.ndarray, "player position"]


def group_masks(sentence: Sentence, argument: Sequence[Span], predicate: Span, others: Sequence[Span]) -> Masks:
    """The positions of each of `GROUPS`. Every token of the text is in exactly one."""
    masks, free = [], ~sentence.special
    for group in (*map(sentence.positions, (argument, [predicate], others)), free):
        masks.append(group & free)
        free = free & ~group
    return np.stack(masks)


class Donors:
    """Stretches of other sentences by their group, and by whatever else has to be held fixed."""

    def __init__(self, model: Model, sentences: Iterable[tuple[str, Span, Span, Sequence[Span], Hashable]]) -> None:
        """Each sentence comes with its argument, its predicate, its other arguments and its kind."""
        self.stretches: dict[Hashable, list[tuple[str, np.ndarray]]] = defaultdict(list)
        for text, argument, predicate, others, kind in sentences:
            spaced = Sentence.encode(model, f" {text}")  # so that its first word does not stick to a word before it
            sentence = replace(spaced, offsets=(spaced.offsets - 1).clip(0))
            for group, mask in enumerate(group_masks(sentence, [argument], predicate, others)):
                for key in ((group, kind), group, None) if mask.any() else ():
                    self.stretches[key].append((text, sentence.ids[mask]))

    @classmethod
    def bundled(cls, model: Model) -> "Donors":
        """For a sentence that comes without a corpus: the phrases and verbs of minimal-pairs."""
        examples = [example for example in load_data("minimal-pairs").dev if example.role in ("Agent", "Theme")]
        return cls(model, ((e.sentence, e.answers[0], e.predicate_span or (0, 0), (), None) for e in examples))

    def stand_in(self, sentence: Sentence, masks: Masks, kind: Hashable, random: np.random.Generator) -> np.ndarray:
        """The sentence's tokens with every group replaced, by a stretch of the same length if there is one."""
        ids = sentence.ids.copy()
        for group, mask in enumerate(masks):
            pools = (
                [stretch for text, stretch in self.stretches.get(key, ()) if text != sentence.text]
                for key in ((group, kind), group, None)
            )
            if mask.any() and (pool := next(filter(None, pools), None)):
                gaps = np.array([len(stretch) for stretch in pool]) - mask.sum()
                costs = np.where(
                    gaps < 0, -100 * gaps, gaps
                )  # a longer stretch is cut, which beats repeating a shorter
                chosen = pool[random.choice(np.flatnonzero(costs <= np.sort(costs)[:5].max()))]
                ids[mask] = np.resize(chosen[-mask.sum() :], mask.sum())
        return ids


def stand_ins(
    model: Model,
    donors: Donors | None,
    asked: Asked,
    groups: Masks,
    kind: Hashable,
    random: np.random.Generator,
    count: int,
) -> list[np.ndarray]:
    """`count` versions of the input with no word of its own left. Without donors, each has the mask token."""
    if donors is None:
        return [np.where(groups.any(0), model.tokenizer.mask or 0, asked.sentence.ids)] * count
    return [donors.stand_in(asked.sentence, groups, kind, random) for _ in range(count)]


def run_coalitions(
    classifier: Classifier, asked: Asked, players: Masks, coalitions: Sequence[np.ndarray], absent: Sequence[np.ndarray]
) -> Float[np.ndarray, "draw coalition property class"]:
    """The logits with each draw's coalitions present, and the other players' tokens from that draw's `absent`."""
    missing = (~present @ players for present in coalitions)
    inputs = np.concatenate(
        [np.where(gone, stand_in, asked.sentence.ids) for gone, stand_in in zip(missing, absent, strict=True)]
    )
    logits = classifier.logits([replace(asked, sentence=replace(asked.sentence, ids=ids)) for ids in inputs])
    return logits.reshape(len(absent), -1, *logits.shape[1:])


def group_values(
    classifier: Classifier, asked: Asked, groups: Masks, absent: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's exact Shapley value for every logit; then the logits as they are, and with no group present."""
    worths = run_coalitions(classifier, asked, groups, [all_coalitions(len(groups))] * len(absent), absent).mean(0)
    return exact_values(worths), worths[-1], worths[0]


def word_gains(
    classifier: Classifier, asked: Asked, words: Masks, absent: Sequence[np.ndarray], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's Shapley value for each property's logit, from an order for each of `absent`, and its error."""
    orders = np.stack([random.permutation(len(words)) for _ in absent])
    worths = run_coalitions(classifier, asked, words, [growing_coalitions(order) for order in orders], absent)
    return sampled_values(orders, contrast(worths))
