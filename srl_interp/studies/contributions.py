"""`contributions`: over a corpus, does evidence for a property come from the argument or from the verb?"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from srl_interp.data.proto_roles import load_ratings
from srl_interp.data.ratings import PROPERTIES, PROTO_AGENT, PROTO_PATIENT, Item
from srl_interp.engine.batching import map_rows
from srl_interp.engine.encoding import TOO_LONG
from srl_interp.hooks.rules import RULES
from srl_interp.methods.decomposition import Health
from srl_interp.methods.proto_roles import Classifier, ask_items
from srl_interp.results.base import tabulate
from srl_interp.results.proto_roles import KINDS, Contributions
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.contributions import SCORES, evidence
from srl_interp.support.errors import caveats, check_choice
from srl_interp.support.files import PathLike

from .proto_roles import item_row
from .setup import versions

PARTS = ("argument", "predicate")
_GROUPS = {
    name: [PROPERTIES.index(member) for member in members]
    for name, members in (*zip(KINDS, (PROTO_AGENT, PROTO_PATIENT), strict=True), *((p, [p]) for p in PROPERTIES))
}


def contributions(
    model: Any,
    *,
    rule: str = "stable",
    head: Any = None,
    data: Any = "spr2",
    treebank: PathLike | None = None,
    subset: str = "all",
    passives: bool = True,
    split: str = "test",
    limit: int | None = None,
    seed: int = 42,
) -> Contributions:
    """Decompose each item's logits with its whole argument in focus, and with its predicate.

    `model`, `rule` and `head` are as in `explain`, and the data options as in `load_ratings`.
    """
    check_choice("rule", rule, RULES)
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted, classifier, health = ratings.split(split, limit, seed), Classifier.open(model, head, rule), Health(rule)
    items, asked = ask_items(classifier.model, classifier.head, wanted)
    focus = [
        np.stack([one.sentence.positions([getattr(item, part)]) for part in PARTS])
        for item, one in zip(items, asked, strict=True)
    ]

    def work(rows: list[int]) -> tuple[np.ndarray, ...]:
        return classifier.decompose([asked[row] for row in rows], [focus[row] for row in rows], health)[2:]

    beta, gamma = np.empty((2, len(PARTS), len(items), len(PROPERTIES), 3))
    for rows, parts in map_rows(asked, work, classifier.model.device, "Decomposing", weight=2 + 2 * len(PARTS)):
        beta[:, rows], gamma[:, rows] = parts
    tokens = np.array([one.sum(1) for one in focus]).T[..., None]
    scores = {name: evidence(name, beta, gamma, tokens) for name in SCORES}
    bootstrap, net = Bootstrap([item.sentence_id for item in items], seed), scores["per token"]["net"]
    examples = (
        {**item_row(item), "part": part, **dict(zip(PROPERTIES, net[side, index], strict=True))}
        for (index, item), (side, part) in product(enumerate(items), enumerate(PARTS))
    )
    skipped = [f"{len(wanted) - len(items)} items were skipped: {TOO_LONG}."] * (len(items) < len(wanted))
    options = {"data": ratings.describe(), "split": split, "rule": rule, "limit": limit, "seed": seed}
    return Contributions(
        completeness_error=health.error,
        growth=health.growth,
        settings={**classifier.describe(), **options, "versions": versions()},
        warnings=caveats([*health.warnings(), *skipped]),
        tables={
            "main": tabulate(_cells(items, scores, bootstrap)),
            "origin": tabulate(_origins(scores["per token"], bootstrap)),
            "examples": tabulate(examples),
        },
    )


def _cells(
    items: Sequence[Item], scores: dict[str, dict[str, np.ndarray]], bootstrap: Bootstrap
) -> Iterator[dict[str, Any]]:
    for voice, function in product(("active", "passive"), ("subject", "object")):
        cell = np.array([(item.voice, item.function) == (voice, function) for item in items])
        for (group, members), (side, part), score in product(_GROUPS.items(), enumerate(PARTS), SCORES):
            for kind, values in scores[score].items() if cell.any() else ():
                own = values[side][:, members]
                counts = np.isfinite(own).sum(1)
                by_item, among = np.nansum(own, 1) / counts.clip(1), cell & (counts > 0)
                row: dict[str, Any] = {
                    "properties": group,
                    "voice": voice,
                    "function": function,
                    "part": part,
                    "score": score,
                }
                row |= {"evidence": kind, "n": among.sum(), "dropped": np.isnan(own[cell]).sum()}
                if among.any():
                    row |= dict(zip(("low", "high"), bootstrap.interval(by_item, among), strict=True))
                    row |= {"mean": by_item[among].mean(), "median": np.median(by_item[among])}
                yield row


def _origins(scores: dict[str, np.ndarray], bootstrap: Bootstrap) -> Iterator[dict[str, Any]]:
    """The authors' measure, and one that does not depend on the logits' arbitrary level."""
    measures = {"positive evidence": scores["positive"], "size of net": np.abs(scores["net"])}
    for kind, (measure, values) in product(KINDS, measures.items()):
        argument, predicate = values[..., _GROUPS[kind]].mean(-1)
        low, high = bootstrap.interval(argument - predicate, comparisons=len(KINDS) * len(measures))
        answer = (
            "more from the argument" if low > 0 else "more from the verb" if high < 0 else "from neither clearly more"
        )
        means = {
            "argument": argument.mean(),
            "predicate": predicate.mean(),
            "difference": (argument - predicate).mean(),
        }
        yield {"properties": kind, "measure": measure, **means, "low": low, "high": high, "answer": answer}
