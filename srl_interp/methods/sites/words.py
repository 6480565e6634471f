"""The tokens that are common enough to have a mean of their own under `method="word-mean"`."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from srl_interp.engine.encoding import Input

FEWEST_OCCURRENCES = 5


def common_tokens(inputs: Sequence[Input]) -> Int[np.ndarray, " word"]:
    """The ids that occur often enough after position 0, in rising order. Each sentence counts once."""
    by_sentence = {item.sentence or item.run_key: item.ids[1:] for item in inputs}
    ids, counts = np.unique(np.concatenate(list(by_sentence.values())), return_counts=True)
    return ids[counts >= FEWEST_OCCURRENCES].astype(np.int64)
