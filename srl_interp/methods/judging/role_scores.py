"""The role score and the position score: what they are in a model, and what a removal does to them.

role score     = (margin with the role as subject + margin with it elsewhere) / 2
position score = (margin with the role as subject − margin with it elsewhere) / 2
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.data.questions.crossing import Crossing
from srl_interp.methods.tasks.base import Among, Sides, Task
from srl_interp.results.measures import MARGIN
from srl_interp.results.wording import bracket, signed
from srl_interp.stats.verdicts import Finding, Reading, judge_reading

from .cells import follows_function
from .outcome import Outcome

SIGNS = {"role": 1, "position": -1}
SMALLER = 0.8
"""For `role`, the unrelated contrast has to lose clearly less than this part of the share that the margin loses.

For `general` it has to lose clearly more. With enough items, any two shares differ clearly, even 99% and 100%.
"""
LOPSIDED = 0.25
"""A function that loses clearly less than this part of the other's share counts as unharmed."""
MOST_CONSTRUCTIONS = 30


def by_construction(task: Task, items: Sequence[Any], sides: Sides) -> Iterator[tuple[str, Among, Among]]:
    """All the items, and then each construction that has both functions: its name, and its items in each."""
    yield "all", sides.subject, sides.elsewhere
    names = np.array([str(task.column(item, "construction") or "") for item in items])
    for name in known if 1 < len(known := dict.fromkeys(filter(None, names.tolist()))) <= MOST_CONSTRUCTIONS else ():
        subject, elsewhere = (among & (names == name) for among in (sides.subject, sides.elsewhere))
        if subject.any() and elsewhere.any():
            yield name, subject, elsewhere


def _change(outcome: Outcome, subject: Among, elsewhere: Among, sign: int = 1) -> Finding:
    return outcome.judge([(0.5, MARGIN.name, subject), (sign / 2, MARGIN.name, elsewhere)])


def role_rows(outcome: Outcome, sides: Sides) -> Iterator[dict[str, Any]]:
    """The change in both scores beyond the controls', over everything and then by construction."""
    groups = list(by_construction(outcome.task, outcome.items, sides))
    for number, (name, subject, elsewhere) in enumerate(groups):
        part = replace(outcome, comparisons=len(groups) - 1) if number else outcome
        row: dict[str, Any] = {"construction": name, "n": int((subject | elsewhere).sum())}
        for score, sign in SIGNS.items():
            found = _change(part, subject, elsewhere, sign)
            margins = outcome.baseline[MARGIN.name].mean(0)
            intact = (margins[subject].mean() + sign * margins[elsewhere].mean()) / 2
            by_function = [outcome.effect(MARGIN.name, among) for among in (subject, elsewhere)]
            ablated = (by_function[0].ablated + sign * by_function[1].ablated) / 2
            low, high = found.interval or (None, None)
            change = ablated - intact if found.estimate is None else found.estimate
            row |= {f"{score}_score": change, f"{score}_low": low, f"{score}_high": high}
            row |= {f"intact_{score}_score": intact, f"ablated_{score}_score": ablated}
        yield row


def _contrasts(role: str, sides: Sides) -> dict[str, tuple[str, Among]]:
    margins = {f"{role} as subject": sides.subject, f"{role} elsewhere": sides.elsewhere}
    return {name: (MARGIN.name, among) for name, among in margins.items()} | {sides.unrelated_name: sides.unrelated}


def margin_rows(outcome: Outcome, role: str, sides: Sides) -> Iterator[dict[str, Any]]:
    """The three contrasts that `reads` rests on. `share` is what each loses beyond the controls, of what it had."""
    for name, (measure, among) in _contrasts(role, sides).items():
        if among.any():
            effect, found = outcome.effect_row(measure, among), outcome.judge([(1.0, measure, among)])
            low, high = found.interval or (None, None)
            lost = (effect["control_delta"] or 0) - effect["delta"]
            yield {
                "contrast": name,
                "n": int(among.sum()),
                **effect,
                "beyond": found.estimate,
                "beyond_low": low,
                "beyond_high": high,
                "share": lost / effect["baseline"] if effect["baseline"] > 0 else None,
                "answer": found.answer,
            }


def _undecided(subject: Finding, elsewhere: Finding, role: str, unrelated_name: str) -> str:
    """Which interval fails to show a reading."""
    harmed = [found.answer == "harms" for found in (subject, elsewhere)]
    if all(harmed):
        return f"the margin falls in both functions, but more items must show whether {unrelated_name} suffers as much"
    if any(harmed):
        where = "is the subject" if harmed[0] else "is not the subject"
        return f"the margin falls where the {role} {where}, and more items must show whether it does elsewhere"
    return "the margin does not clearly fall in either function"


def read_role(outcome: Outcome, crossing: Crossing, sides: Sides) -> tuple[Reading, str]:
    """What the harm follows, and the evidence for that in words."""
    bootstrap, role = outcome.bootstrap, crossing.role
    contrasts = list(_contrasts(role, sides).values())
    score, *interval = bootstrap.half_sum(outcome.baseline[MARGIN.name].mean(0), sides.subject, sides.elsewhere)
    if not interval[0] > 0:
        figure = f"its role score is {signed(score, 2)} nats {bracket(interval, 2)}"
        reader = "probe" if outcome.task.has_probe else "model"
        if interval[1] < 0:
            return "inconclusive", f"the intact {reader} has the two roles clearly reversed: {figure}"
        return "inconclusive", f"the intact {reader} does not tell the two roles apart clearly: {figure}"
    if not sides.unrelated[1].any():
        return "inconclusive", "no unrelated contrast was scored, so general damage cannot be ruled out"
    subject, elsewhere, unrelated = (outcome.judge([(1.0, *contrast)]) for contrast in contrasts)
    if subject.interval is None or elsewhere.interval is None:
        return "inconclusive", subject.reason or elsewhere.reason or ""
    # A loss is a share only of a contrast that the intact model clearly shows.
    intact = [(outcome.baseline[measure].mean(0), among) for measure, among in contrasts]
    levels = [values[among].mean() * (bootstrap.interval(values, among)[0] > 0) for values, among in intact]

    def spared(weak: int, strong: int) -> bool:
        gap = outcome.judge([(levels[strong], *contrasts[weak]), (-LOPSIDED * levels[weak], *contrasts[strong])])
        harmed = (subject, elsewhere)[strong].answer == "harms"
        return bool(harmed and min(levels[:2]) > 0 and gap.interval and gap.interval[0] > 0)

    lead = Finding("inconclusive", 0.0)
    if levels[2] > 0:
        lead = outcome.judge(
            [*((SMALLER / 2 / score, *side) for side in contrasts[:2]), (-1 / levels[2], *contrasts[2])]
        )
    reading = judge_reading(
        subject, elsewhere, unrelated, lead, spared(0, 1) or spared(1, 0) or follows_function(outcome, crossing)
    )
    if reading == "inconclusive":
        return reading, _undecided(subject, elsewhere, role, sides.unrelated_name)
    changes = [
        f"{(found.estimate or 0) / level:+.0%}" if level > 0 else f"{signed(found.estimate, 2)} nats"
        for found, level in zip((subject, elsewhere, unrelated), levels, strict=True)
    ]
    return reading, (
        f"on {outcome.task.corpus_name(outcome.items[0])} and beyond random sets, the margin changes "
        f"by {changes[0]} with the {role} as subject and by {changes[1]} elsewhere, "
        f"and {sides.unrelated_name} by {changes[2]}"
    )
