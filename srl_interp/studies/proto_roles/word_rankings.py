"""`faithfulness`: does a rule's ranking of words predict what removing them does?"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy.stats

from srl_interp.data.examples import find_split
from srl_interp.data.rating_corpus import load_ratings
from srl_interp.data.ratings import PROPERTIES, find_property
from srl_interp.engine.encoding import TOO_LONG
from srl_interp.hooks.rules import RULES
from srl_interp.methods.classifier import Classifier, ask_items
from srl_interp.methods.decomposition import Health
from srl_interp.methods.rows import item_row
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Rule, Split, Subset
from srl_interp.options.kinds import DataSource, ModelSource
from srl_interp.readouts.properties import contrast
from srl_interp.results.property_studies import Faithfulness
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.studies.setup import versions
from srl_interp.support.errors import DataError, caveats, check_choice
from srl_interp.support.files import PathLike
from srl_interp.support.hashing import generator
from srl_interp.support.progress import progress


@plain_torch()
def faithfulness(
    model: ModelSource,
    *,
    property: str = "instigation",
    rules: Sequence[Rule] = RULES,
    head: Any = None,
    data: DataSource = "spr2",
    treebank: PathLike | None = None,
    subset: Subset = "all",
    passives: bool = True,
    split: Split = "test",
    limit: int | None = 100,
    seed: int = 42,
    device: str | None = None,
    dtype: str | None = None,
) -> Faithfulness:
    """Rank each item's words by each rule, by gradient × input and at random, and compare with really removing them.

    A word is removed by zeroing its token embeddings, so that positions and spans stay where they are.

    Args:
        model: gpt2 or roberta-base, which have bundled heads, or a run of `train_proto_roles`.
        property: One of the ten proto-role properties.
        rules: The rules to compare.
        head: A frozen-backbone run of `train_proto_roles`, in place of the bundled head.
        data: spr2, spr1, spr1+spr2, a folder of V2 ratings, or what `load_ratings` returned.
        treebank: The Penn Treebank's `wsj` folder, which the V1 ratings point into.
        subset: Of the V2 ratings: all bulk items, or the authors' filtered ones.
        passives: Add a passive for each V2 item whose clause has one.
        split: The split whose items are ranked.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        A `Faithfulness`, with a row for each way of ranking words.

    Example:
        >>> si.faithfulness("gpt2", data="spr2", rules=["secant"], limit=4).to_frame()["method"][0]
        'secant'
    """
    index, rules = find_property(property), [cast("Rule", rules)] if isinstance(rules, str) else list(rules)
    for rule in rules:
        check_choice("rule", rule, RULES)
    ratings = load_ratings(data, treebank=treebank, subset=subset, passives=passives)
    wanted, base = ratings.split(split, limit, seed), Classifier.open(model, head, "stable", device, dtype)
    wider = "paper" if dtype is None else None  # that rule has a dtype of its own
    classifiers = {rule: Classifier.open(model, head, rule, device) if rule == wider else base for rule in rules}
    checks: dict[str, list[tuple[list[int], Health]]] = {rule: [] for rule in rules}
    rows, ranked = [], 0
    items, inputs = ask_items(base.model, base.readout, wanted)
    for row, (item, asked) in enumerate(progress("Ranking words", list(zip(items, inputs, strict=True)))):
        words = np.stack([asked.sentence.positions([span]) for span in asked.sentence.words()])
        intact, *removed = contrast(base.without_words(asked, np.vstack([words[:1] & False, words])))[:, index].numpy()
        effects = intact - np.array(removed)
        rankings: dict[str, np.ndarray] = {}
        for rule in rules:
            checks[rule].append(([row], own := Health(rule, strict=False)))
            scores = classifiers[rule].word_scores(asked, words, index, own)[0]
            rankings |= {rule: scores} if own.sound.all() else {}
        rankings["gradient × input"] = words @ base.gradient_scores(asked, index, secant=False)
        rankings["random"] = generator("ranking", seed, item.sentence, item.argument).random(len(words))
        # A decoder's pooled spans see nothing after them. Such words tie at zero, which would flatter every method.
        seen = words[:, : np.flatnonzero(asked.pooling.any(0))[-1] + 1 if base.model.causal else None].any(1)
        if seen.sum() >= 3 and all(np.ptp(values[seen]) for values in (effects, *rankings.values())):
            ranked += 1
            for method, scores in rankings.items():
                spearman = scipy.stats.spearmanr(scores[seen], effects[seen]).statistic
                top = 100.0 * (scores[seen].argmax() == effects[seen].argmax())
                rows.append({**item_row(item), "method": method, "spearman": spearman, "top_word": top})
    if not rows:
        raise DataError("No item has three words that can reach the head, so there is nothing to rank.")
    frame, table, healths = pd.DataFrame(rows), [], {rule: Health.gather(parts) for rule, parts in checks.items()}
    for method, part in frame.groupby("method", sort=False):
        low, high = Bootstrap(list(part["sentence_id"]), seed).interval(part["spearman"].to_numpy())
        health = healths.get(str(method))
        table.append(
            {"method": method, "n": len(part), "spearman": part["spearman"].mean(), "low": low, "high": high}
            | {"top_word": part["top_word"].mean(), "growth": health and health.growth}
            | {"completeness_error": health and health.error}
        )
    notes = [warning for health in healths.values() for warning in health.warnings()]
    if left := len(wanted) - ranked:
        notes.append(f"{left} items were skipped: fewer than three words reach the head, or {TOO_LONG}.")
    options: dict[str, Any] = {
        "data": ratings.describe(),
        "split": find_split(split),
        "property": PROPERTIES[index],
        "rules": rules,
    }
    widened = any(own.model.dtype != base.model.dtype for own in classifiers.values())
    options["dtype"] = None if widened else str(base.model.dtype).removeprefix("torch.")
    return Faithfulness(
        settings={**base.describe(), **options, "limit": limit, "seed": seed, "versions": versions()},
        warnings=caveats(notes),
        tables={"main": tabulate(table), "examples": tabulate(frame)},
    )
