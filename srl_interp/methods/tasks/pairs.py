"""The task of preferring one sentence of a pair to the other."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from srl_interp.data.identity import text_key
from srl_interp.data.sampling import sample
from srl_interp.data.stimuli.loading import load_stimuli
from srl_interp.data.stimuli.sets import Stimuli
from srl_interp.engine.encoding import TOO_LONG, Input
from srl_interp.engine.runner import Runner
from srl_interp.engine.scored_sentences import (
    UNKNOWN_REGION,
    cut_warnings,
    frame_sentence,
    has_unknown_region,
    scoring_rows,
    unknown_warnings,
)
from srl_interp.options.ledger import Options
from srl_interp.options.protocols import Protocol
from srl_interp.stats.sample_size import MIN_ITEMS
from srl_interp.support.errors import DataError, skip_warnings
from srl_interp.support.hashing import digest

from .base import Among
from .choices import Choice, ChoiceTask
from .samples import REPEATED


def _compared(text: Input, stimuli: Stimuli) -> range:
    return range(text.gold[0], text.gold[1] + 1) if stimuli.compares == "region" else range(text.size)


def _frame(task: ChoiceTask, stimuli: Stimuli, role: str, skipped: Counter[str]) -> list[Choice]:
    """The pairs that the task's model can score. The others are counted in `skipped`, by reason."""
    model, choices, regions = task.model, [], list[tuple[Input, Any]]()
    for right, wrong in stimuli.pairs:
        texts = [text for row in (right, wrong) if (text := frame_sentence(model, row.sentence, row.region, row.item))]
        if len(texts) < 2:
            skipped[TOO_LONG] += 1
            continue
        if has_unknown_region(model, texts[0], right.region) or has_unknown_region(model, texts[1], wrong.region):
            skipped[UNKNOWN_REGION] += 1
            continue
        regions += zip(texts, (right.region, wrong.region), strict=True)
        signed = zip(texts, (1.0, -1.0), strict=True)
        inputs = [row for text, sign in signed for row in scoring_rows(model, text, _compared(text, stimuli), sign)]
        columns = {"condition": right.condition, "region": right.region_text}
        columns["id"] = digest(right.sentence, wrong.sentence, right.region or (0, len(right.sentence)), None)[:12]
        columns |= {"other_sentence": wrong.sentence, "other_condition": wrong.condition}
        about: dict[str, Any] = {"item": right.item, "sentence": right.sentence, "role": role, "extra": right.extra}
        known_by = right.sentence, wrong.sentence
        choices.append(Choice(inputs=inputs, texts=texts, known_by=known_by, columns=columns, **about))
    task.notes += unknown_warnings(model, (text for text, _ in regions))
    task.notes += cut_warnings(regions) * (stimuli.compares == "region")
    return choices


def agreement_pairs(task: ChoiceTask) -> list[Choice]:
    """A sample of `number-agreement`, a contrast that has nothing to do with roles."""
    pairs = _frame(task, load_stimuli("number-agreement"), task.others_name, Counter())
    return sample(pairs, task.limit and max(task.limit, MIN_ITEMS), "others", task.seed)


class PairTask(ChoiceTask):
    """The preference is the expected sentence's log-probability less the other's, over the region or over all."""

    noun, others_name = "pairs", "number agreement"

    def __init__(
        self, runner: Runner, protocol: Protocol, stimuli: Stimuli, role: str, options: Options, *, selects: bool
    ) -> None:
        super().__init__(runner, protocol, seed=options["seed"], limit=options["limit"])
        if not stimuli.contrast:
            raise DataError(
                f"{stimuli.name} leaves open which condition should be likelier. Pass contrast= to load_stimuli."
            )
        self.stimuli, self.name, self.role = stimuli, stimuli.name, role
        self.contrast = "{} over {}".format(*stimuli.contrast)
        self.skipped = Counter[str]()
        pairs = _frame(self, stimuli, role, self.skipped)
        if not pairs:
            raise DataError(f"{self.name} has no pair that {self.model.name} can score: {'; '.join(self.skipped)}.")
        distinct = list({tuple(text_key(text.sentence) for text in pair.texts): pair for pair in pairs}.values())
        self.skipped[REPEATED] = len(pairs) - len(distinct)
        self.notes += stimuli.notes
        self.notes += [note for reason, count in self.skipped.items() for note in skip_warnings(count, "pairs", reason)]
        splits = self.deal(distinct, "pairs", options, selects=selects)
        self.train, self.pool = splits.train, splits.scored

    @staticmethod
    def takes_role(role: str) -> bool:
        """Pairs have a contrast and no roles, so only the default passes."""
        return role == "Agent"

    def seen(self) -> list[str]:
        """An item's sentences in other conditions tell the same event, so they count as seen too."""
        seen = set(super().seen())
        items = {row.item for row in self.stimuli.rows if row.sentence in seen}
        return [row.sentence for row in self.stimuli.rows if row.item in items]

    def scored_tokens(self, text: Input) -> range:
        """The tokens of one sentence of a pair on which the two are compared."""
        return _compared(text, self.stimuli)

    @cached_property
    def _agreement(self) -> list[Choice]:
        return agreement_pairs(self)

    def others(self, role: str) -> Sequence[Choice]:
        """Pairs that differ in something other than roles. General damage shrinks their preference too."""
        return self._agreement if self.protocol.others else []

    def name_of(self, role: str) -> str:
        return self.contrast if role == self.role else role

    def subgroups(self, items: Sequence[Choice]) -> dict[str, Among]:
        voices = np.array([str(item.column("voice")).casefold() for item in items])
        return {voice: voices == voice for voice in ("active", "passive")}

    def describe(self) -> dict[str, Any]:
        about = super().describe()
        skipped = {reason: count for reason, count in self.skipped.items() if count}
        return about | {
            "data": self.stimuli.describe(),
            "skipped": skipped,
            "readout": about["readout"] | {"name": "preference"},
        }
