"""All that an ablation measured on its scored questions, in a form that adds up over folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from srl_interp.engine.encoding import Encoded
from srl_interp.readouts.base import Scores
from srl_interp.stats.bootstrap import Bootstrap

from .baselines import Baselines
from .contrast import Contrast


@dataclass(frozen=True)
class Measured:
    """The scores of one corpus's questions. `refitted` are those of a readout that was fitted after the removal."""

    contrast: Contrast
    baselines: Baselines
    refitted: Scores | None = None


def join_folds(
    parts: Sequence[Measured], items: Sequence[Encoded], bootstrap: Callable[[Sequence[Encoded]], Bootstrap]
) -> Measured:
    """One `Measured` of the folds' questions, in the order of `items`. Each fold's nth control counts as one set."""
    places = {id(item): place for place, item in enumerate(item for part in parts for item in part.contrast.items)}
    items = [item for item in items if id(item) in places]
    order = [places[id(item)] for item in items]

    def join(scores: Sequence[Scores]) -> Scores:
        shared = [name for name in scores[0] if all(name in own for own in scores)]
        return {name: np.concatenate([own[name] for own in scores], -1)[..., order] for name in shared}

    sets = ([part.contrast.baseline, part.contrast.ablated, *part.contrast.controls] for part in parts)
    baseline, ablated, *controls = map(join, zip(*sets, strict=False))
    contrast = replace(
        parts[0].contrast,
        items=items,
        baseline=baseline,
        ablated=ablated,
        controls=controls,
        bootstrap=bootstrap(items),
    )
    twins = [{"twin": part.baselines.twin} for part in parts if part.baselines.twin is not None]
    refitted = [part.refitted for part in parts if part.refitted]
    baselines = Baselines(join([part.baselines.floors for part in parts]), join(twins)["twin"] if twins else None)
    return Measured(contrast, baselines, join(refitted) if refitted else None)
