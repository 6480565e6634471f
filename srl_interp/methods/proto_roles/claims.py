"""Judging the second paper's two claims: agenthood comes from the argument, and patienthood from the verb.

A large contribution need not be evidence for anything. So a part is judged by its *separation*: how many more logits
it gives a property where the raters found that property than where they did not.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from srl_interp.data.ratings.items import POSITIVE, PROPERTIES, PROTO_AGENT, PROTO_PATIENT, Item
from srl_interp.stats.bootstrap import Bootstrap, t_interval
from srl_interp.stats.sample_size import too_few

from .item_parts import is_animate

CLAIMS = {"proto-agent": (PROTO_AGENT, "argument"), "proto-patient": (PROTO_PATIENT, "predicate")}
"""Each kind of property, with its members and the part that the paper finds it in."""


def _centred(values: Float[np.ndarray, "item property"], strata: Sequence[bool]) -> Float[np.ndarray, "item property"]:
    frame = pd.DataFrame(values)
    return np.asarray((frame - frame.groupby(np.array(strata)).transform("mean")).fillna(0))


def judge_claims(
    items: Sequence[Item],
    parts: dict[str, Float[np.ndarray, "item property"]],
    bootstrap: Bootstrap,
    animacy: Sequence[str] = ("free", "fixed"),
) -> Iterator[dict[str, Any]]:
    """Each part's separation, and the argument's less the predicate's, for each kind of property.

    A separation is the slope of a contribution on the share of positive ratings, pooled over the kind's properties.
    With animacy "fixed", animate arguments are compared only with animate ones, and inanimate with inanimate.
    """
    rated = np.array(
        [[np.mean(np.array(scores) >= POSITIVE) if scores else np.nan for scores in i.ratings] for i in items]
    )
    for held in animacy:
        strata = [held == "fixed" and is_animate(item) for item in items]
        for kind, (members, claimed) in CLAIMS.items():
            columns = [PROPERTIES.index(name) for name in members]
            labels = _centred(rated[:, columns], strata)
            if not (spread := np.square(labels).sum(1)).any():
                continue
            products = {name: (_centred(part[:, columns], strata) * labels).sum(1) for name, part in parts.items()}
            slopes = {name: product.sum() / spread.sum() for name, product in products.items()}
            gaps, spreads = bootstrap.means(np.stack([products["argument"] - products["predicate"], spread]))
            difference = slopes["argument"] - slopes["predicate"]
            draws = gaps / np.where(spreads > 0, spreads, np.nan)
            low, high = t_interval(difference, draws, bootstrap.count, comparisons=len(CLAIMS))
            found = "argument" if low > 0 else "predicate" if high < 0 else None
            if too_few(bootstrap.count, "sentences"):
                found = None
            yield {
                **{"properties": kind, "animacy": held, "n": len(items), **slopes},
                **{"difference": difference, "low": low, "high": high},
                "claim": "undecided" if found is None else "holds" if found == claimed else "fails",
            }
