"""The parts that groups of words have in a classifier's logits, over rated items: decomposed, or measured."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from srl_interp.data.examples import Span
from srl_interp.data.ratings.items import POSITIVE, PROPERTIES, Item
from srl_interp.data.ratings.loading import Ratings
from srl_interp.engine.batching import map_rows
from srl_interp.readouts.properties import CLASSES, Asked
from srl_interp.support.hashing import generator
from srl_interp.support.progress import progress

from .classifier import Classifier
from .coalitions import Donors, Masks, group_values, stand_ins
from .passes import Health

DONOR_ITEMS = 1500


def is_animate(item: Item) -> bool:
    """Whether most raters found the argument sentient."""
    ratings = item.ratings[PROPERTIES.index("sentient")]
    return 2 * sum(rating >= POSITIVE for rating in ratings) > len(ratings)


def other_arguments(items: Sequence[Item]) -> dict[Item, list[Span]]:
    """For each item, the other rated arguments of its predicate."""
    spans = defaultdict(set)
    for item in items:
        spans[item.sentence, item.predicate].add(item.argument)
    return {item: sorted(spans[item.sentence, item.predicate] - {item.argument}) for item in items}


def donor_kind(item: Item, same_animacy: bool) -> Hashable:
    """What an item has in common with those that lend it words."""
    return item.voice, item.function, same_animacy and is_animate(item)


def rated_donors(classifier: Classifier, ratings: Ratings, same_animacy: bool, seed: int) -> Donors:
    """Donors from the training items, or from all items if there is no such split."""
    items = (
        ratings.split("train", DONOR_ITEMS, seed)
        if any(item.split == "train" for item in ratings.items)
        else ratings.items
    )
    others = other_arguments(items)
    return Donors(
        classifier.model, ((i.sentence, i.argument, i.predicate, others[i], donor_kind(i, same_animacy)) for i in items)
    )


def shapley_parts(
    classifier: Classifier,
    ratings: Ratings,
    items: Sequence[Item],
    asked: Sequence[Asked],
    groups: Sequence[Masks],
    same_animacy: bool,
    draws: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's value and that of all the others, as [group, item, property, class]; and the logits."""
    donors, found = rated_donors(classifier, ratings, same_animacy, seed), []
    for item, one, players in progress("Running coalitions", list(zip(items, asked, groups, strict=True))):
        random = generator("shapley", seed, item.sentence, item.argument)
        absent = stand_ins(classifier.model, donors, one, players, donor_kind(item, same_animacy), random, draws)
        found.append(group_values(classifier, one, players, absent))
    values = np.stack([valued[0] for valued in found], 1)
    return values, values.sum(0) - values, np.stack([valued[1] for valued in found])


def decomposed_parts(
    classifier: Classifier, asked: Sequence[Asked], focus: Sequence[Masks], rule: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Health]:
    """β and γ as [part, item, property, class], the logits, ‖β‖ / ‖z‖ as [part, layer, item], and the items' health."""

    def work(rows: list[int]) -> tuple[Health, list[np.ndarray], tuple[np.ndarray, ...]]:
        checked, shares = Health(rule, strict=False), list[np.ndarray]()
        return (
            checked,
            shares,
            classifier.decompose([asked[row] for row in rows], [focus[row] for row in rows], checked, shares),
        )

    count = len(focus[0])
    (beta, gamma), logits = (
        np.empty((2, count, len(asked), len(PROPERTIES), CLASSES)),
        np.empty((len(asked), len(PROPERTIES), CLASSES)),
    )
    by_layer, healths = np.empty((count, classifier.readout.layer + 1, len(asked))), []
    for rows, (checked, shares, (z, _, *parts)) in map_rows(
        asked, work, classifier.model.device, "Decomposing", weight=2 + 2 * count
    ):
        (beta[:, rows], gamma[:, rows]), logits[rows], by_layer[..., rows] = parts, z, shares[0]
        healths.append((rows, checked))
    return beta, gamma, logits, by_layer, Health.gather(healths)
