"""PropBank frames by split, for training a tagger."""

import os
from dataclasses import replace
from typing import Any

from srl_interp.data.examples import SPLITS
from srl_interp.data.questions.loading import read_source
from srl_interp.support.errors import DataError
from srl_interp.support.hashing import digest, generator

from .propositions import Framed


def read_frames(data: Any, predicates: str, limit: int | None, seed: int) -> dict[str, list[Framed]]:
    """Each split's sentences that have such predicates, shuffled.

    With no given split, dev and test get a tenth each. The seed has no part in that, so that a tagger which is trained
    further is never scored on its own training sentences.
    """
    rows: list[Any] = list(read_source(data)) if isinstance(data, str | os.PathLike) else [data]
    if not all(isinstance(row, Framed) for row in rows):
        raise DataError(f"{data!s:.80} has no PropBank frames. Pass 'propbank-ewt', or CoNLL-2012 files.")
    sentences = sorted({row.words for row in rows if row.frames}, key=digest)
    home = {words: ("dev", "test", "train")[min(rank % 10, 2)] for rank, words in enumerate(sentences)}
    splits: dict[str, list[Framed]] = {split: [] for split in SPLITS}
    for index in generator("frames", seed).permutation(len(rows)):
        framed = rows[index]
        if frames := tuple(frame for frame in framed.frames if frame.verbal or predicates == "all"):
            splits[framed.split or home[framed.words]].append(replace(framed, frames=frames))
    if not splits["train"] or not splits["dev"]:
        raise DataError(f"{data} has too few sentences with predicates for a training and a dev split. Add more.")
    return {split: own[:limit] for split, own in splits.items()}
