"""Stimuli as a corpus whose examples are pairs of sentences, so that they are split and resampled like questions."""

from dataclasses import dataclass, replace
from typing import Any

from srl_interp.data.examples import Corpus, Example
from srl_interp.data.sampling import partition
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict

from .sets import Stimuli, Stimulus


@dataclass(frozen=True, slots=True, kw_only=True)
class SentencePair(Example):
    """The sentence that should be the likelier, and the other. `by_region` compares only their regions."""

    preferred: Stimulus
    other: Stimulus
    by_region: bool


@dataclass(frozen=True, kw_only=True, repr=False)
class PairCorpus(Corpus):
    """Half of the items are for selection, and half are scored."""

    stimuli: Stimuli

    def describe(self) -> dict[str, Any]:
        return self.stimuli.describe()


def pair_corpus(stimuli: Stimuli, role: str) -> PairCorpus:
    """The contrast's pairs, as examples of the role that is studied."""
    if not stimuli.contrast:
        raise DataError(f"{stimuli.name} leaves open which conditions to compare. Pass contrast= to load_stimuli.")
    examples, by_region = [], stimuli.compares == "region"
    for preferred, other in stimuli.pairs:
        pair = SentencePair(
            sentence=preferred.sentence,
            question=other.sentence,  # so that a pair is the same evidence only if both its sentences are
            answers=(preferred.region or (0, len(preferred.sentence)),),
            role=role,
            sentence_id=preferred.item or "",
            item=preferred.item,
            extra=FrozenDict(preferred.extra),
            origin=preferred.origin,
            preferred=preferred,
            other=other,
            by_region=by_region,
        )
        voice = next((value for name, value in pair.extra.items() if name.casefold() == "voice"), None)
        examples.append(replace(pair, voice=voice and str(voice).casefold()))
    train, dev = partition(examples, (0.5, 0.5), "split")
    return PairCorpus(name=stimuli.name, train=train, dev=dev, split_given=False, notes=stimuli.notes, stimuli=stimuli)
