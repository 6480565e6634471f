"""The effect in the four cells of role × function.

The role score and the position score: what they are in a model, and what a removal does to them.

role score     = (margin with the role as subject + margin with it elsewhere) / 2
position score = (margin with the role as subject − margin with it elsewhere) / 2

An ablation's verdict and tables, from its outcome.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from srl_interp.ablation.text import Verdict
from srl_interp.data.crossing import FUNCTIONS, Crossing
from srl_interp.errors import OptionError, suggest
from srl_interp.protocol import seed_series
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN, bracket, signed
from srl_interp.scoring.outcome import Outcome, check_baselines, doubts_about
from srl_interp.scoring.scorer import Among, Design, Sides, Task, role_mask
from srl_interp.stats.verdicts import MIN_ITEMS, SMALL_GROUP, Finding, Reading, judge_reading


def cell_rows(outcome: Outcome, crossing: Crossing) -> list[dict[str, Any]]:
    """A row for each cell that has items. Their answers are corrected for their number."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = {cell: np.array([home == cell for home in homes]) for cell in crossing.cells if cell in homes}
    corpus, outcome = outcome.task.corpus_name(outcome.items[0]), replace(outcome, comparisons=max(1, len(masks)))
    return [
        {
            "role": role,
            "function": function,
            **outcome.judged_row(mask, outcome.own_finding(mask)),
            **outcome.baseline_row(mask),
            "corpus": corpus,
        }
        for (role, function), mask in masks.items()
    ]


def follows_function(outcome: Outcome, crossing: Crossing) -> bool:
    """Whether both roles are harmed in the same function, and each clearly loses under half as much in the other."""
    homes = [outcome.task.cell_of(item, crossing) for item in outcome.items]
    masks = {cell: np.array([home == cell for home in homes]) for cell in crossing.cells}
    if not all(mask.any() for mask in masks.values()):
        return False
    measure = outcome.task.judged.name

    def keeps_to(role: str, function: str, other: str) -> bool:
        harmed = outcome.own_finding(masks[role, function]).answer == "harms"
        gap = outcome.judge([(1.0, measure, masks[role, other]), (-0.5, measure, masks[role, function])])
        return harmed and gap.interval is not None and gap.interval[0] > 0

    return any(
        keeps_to(crossing.role, function, other) and keeps_to(crossing.rival, function, other)
        for function, other in (FUNCTIONS, FUNCTIONS[::-1])
    )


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


def _control_rows(outcome: Outcome, groups: dict[str, Among]) -> Iterator[dict[str, Any]]:
    columns = {"delta": outcome.task.shown.name, "log_prob_delta": outcome.task.judged.name}
    means = {
        (name, column): outcome.mean_changes(measure, among).mean(1)
        for name, among in groups.items()
        for column, measure in columns.items()
    }
    for index in range(1, len(outcome.controls) + 1):
        for name in groups:
            yield {"set": index, "group": name, **{column: means[name, column][index] for column in columns}}


def _margin_columns(outcome: Outcome, among: Among) -> dict[str, Any]:
    """The effect on some items' margin. For a role with a rival, its two functions count alike, as in the verdict."""
    groups = outcome.task.margin_groups(outcome.items, among) or [among & outcome.task.with_margin(outcome.items)]
    if not groups[0].any():
        return {}
    rows = [outcome.effect_row(MARGIN.name, group) for group in groups]
    names = [name for name in rows[0] if all(row[name] is not None for row in rows)]
    columns = {name: np.mean([row[name] for row in rows]) for name in names}
    changes = outcome.changes(MARGIN.name)[0].mean(0)
    _, columns["low"], columns["high"] = outcome.bootstrap.half_sum(changes, groups[0], groups[-1])
    return {f"margin_{name}": value for name, value in columns.items()}


def _seed_rows(outcome: Outcome, among: Among) -> Iterator[dict[str, Any]]:
    shown = outcome.task.shown.name
    columns = {shown: ("baseline", "delta"), **{name: (name, f"{name}_delta") for name in outcome.task.also}}
    for index, number in enumerate(seed_series(outcome.task.seed, len(outcome.baseline[shown]))):
        row = {"seed": number}
        for name, (before, change) in columns.items():
            row[before] = outcome.baseline[name][index, among].mean()
            row[change] = outcome.changes(name)[0, index, among].mean()
        yield row


def group_by(task: Task, design: Design, column: str) -> dict[Any, list[Any]]:
    """The role's items by their value in a column. If only the crossed items have the column, it is those."""
    candidates = [[item for item in part if item.role == design.role] for part in (design.items, design.crossed)]
    for items in candidates:
        groups = defaultdict(list)
        for item in items:
            groups[task.column(item, column)].append(item)
        if groups.keys() - {None}:
            order = sorted(
                groups, key=lambda name: (0, name, "") if isinstance(name, int | float) else (1, 0, str(name))
            )
            return {name: groups[name] for name in order}
    known = dict.fromkeys(name for items in candidates for item in items[:1] for name in item.row({}))
    known = {
        name: None for name in known if any(task.column(items[0], name) is not None for items in candidates if items)
    }
    raise OptionError(f"No scored {design.role} item has a value in the column {column!r}. {suggest(column, known)}")


def _group_rows(outcome: Outcome, groups: dict[Any, list[Any]], column: str) -> Iterator[dict[str, Any]]:
    outcome = replace(outcome, comparisons=max(1, len(groups)))
    for name, items in groups.items():
        members = set(map(id, items))
        if (among := np.array([id(item) in members for item in outcome.items])).any():
            yield {column: name, "group": "(blank)" if name is None else name, **outcome.judged_row(among)}


def _other_roles(outcome: Outcome, others: Among) -> dict[str, Among]:
    """Each of the other roles that has enough questions to be shown, commonest first."""
    if not outcome.task.has_probe:
        return {}
    counts = Counter(sorted(item.role for item in compress(outcome.items, others)))
    return {role: role_mask(outcome.items, role) for role, count in counts.most_common() if count >= MIN_ITEMS}


def _role_rows(outcome: Outcome, roles: dict[str, Among], by_margin: bool) -> Iterator[dict[str, Any]]:
    outcome = replace(outcome, comparisons=max(1, len(roles)))
    for role, among in roles.items():
        finding = outcome.margin_finding(among) if by_margin else outcome.own_finding(among)
        yield {"role": role, **outcome.judged_row(among, finding)}


def _judge_specificity(outcome: Outcome, among: Among, others: Among, matter: Finding, rival: str | None) -> Finding:
    """Whether the role loses more than the other roles. It gives no answer that `matter` would seem to contradict."""
    groups = outcome.task.margin_groups(outcome.items, among)
    comparable = others & outcome.task.with_margin(outcome.items)
    by_margin = bool(groups) and comparable.sum() >= MIN_ITEMS
    if groups and by_margin:
        specific = matter if matter.interval is None else outcome.margin_contrast(groups, comparable)
    else:
        specific = outcome.own_finding(among, others)

    if rival and not others.any() and not among.all():
        reason = f"no role was scored but its rival, the {rival}, which suffers with it"
    elif specific.answer == "harms" and matter.answer != "harms":
        reason = "there is no clear harm to be specific about"
    elif (
        specific.answer == "negligible"
        and not by_margin
        and matter.answer == "harms" != outcome.own_finding(among).answer
    ):
        reason = "the probe stays too sure of every role for their losses to be compared, so ablate more"
    else:
        return specific
    return replace(specific, answer="inconclusive", reason=reason)


def summarise(
    design: Design, outcome: Outcome, crossed: Outcome | None, noun: str, by: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of an `Ablation`, and its warnings.

    Args:
        outcome: What was measured on the design's items, and `crossed` on those that cross role with function.
        noun: What was removed, such as "neurons".
        by: A column, each value of which gets a row.
    """
    task, items, name = outcome.task, outcome.items, outcome.task.name_of(design.role)
    among, rival = role_mask(items, design.role), task.rival_of(design.role)
    rivals = role_mask(items, rival) if rival else np.zeros(len(items), bool)
    others = ~among & ~rivals
    compared = {name: among, task.others_name: others} | ({rival: rivals} if rival else {})
    compared = {group: mask for group, mask in compared.items() if mask.any()}
    each_other = _other_roles(outcome, others)

    parts = {f"{name}, {part}": among & mask for part, mask in task.subgroups(items).items()}
    parts = {part: mask for part, mask in parts.items() if 0 < mask.sum() < among.sum()}
    small = [{"group": part, "n": mask.sum()} for part, mask in parts.items() if mask.sum() < SMALL_GROUP]
    groups = compared | each_other | {part: mask for part, mask in parts.items() if mask.sum() >= SMALL_GROUP}

    by_margin = task.margin_groups(items, among) is not None
    main = [{"group": group, **outcome.row(mask)} for group, mask in groups.items()]
    if by_margin:
        main = [row | _margin_columns(outcome, groups[row["group"]]) for row in main]

    checked, warnings = check_baselines(outcome, [design.role])
    tables = {
        "main": tabulate(main),
        "controls": tabulate(_control_rows(outcome, compared | each_other)),
        "seeds": tabulate(_seed_rows(outcome, among)),
        "readout": tabulate(checked),
        "examples": tabulate(outcome.example_rows(**task.example_columns(items, outcome.baseline, outcome.ablated))),
    }
    further = {"too_small": small, "other_roles": list(_role_rows(outcome, each_other, by_margin))}

    reading: Reading = "inconclusive"
    sides = task.sides(crossed.items, design.crossing) if crossed and design.crossing else design.obstacle
    evidence = sides if isinstance(sides, str) else ""
    if crossed and design.crossing:
        further["cells"] = cell_rows(crossed, design.crossing)
        if not isinstance(sides, str):
            reading, evidence = read_role(crossed, design.crossing, sides)
            further["roles"] = list(role_rows(crossed, sides))
            further["margins"] = list(margin_rows(crossed, design.role, sides))

    by_value = group_by(task, design, by) if by is not None else {}
    for source in filter(None, (outcome, crossed)):
        further["groups"] = further.get("groups") or list(_group_rows(source, by_value, by or ""))

    matter = outcome.finding(among)
    verdict = Verdict(
        role=name,
        matter=matter,
        specific=_judge_specificity(outcome, among, others, matter, rival),
        noun=noun,
        unit=task.judged.unit,
        reads=reading,
        evidence=evidence,
        others=task.others_name,
        rival=design.crossing.rival if design.crossing else rival,
        about="probe" if task.has_probe else "model",
        weak_probe=task.has_probe and bool(doubts_about(outcome, design.role)),
        also_harmed=tuple(row["role"] for row in further["other_roles"] if row["answer"] == "harms"),
    )
    refitted = outcome.refitted and replace(outcome, ablated=outcome.refitted, controls=[])
    fields = {
        "role": design.role,
        **vars(outcome.effect(task.shown.name, among)),
        "log_prob": outcome.effect(task.judged.name, among),
        "floors": {rule: float(values[among].mean()) for rule, values in outcome.floors.items()},
        "twin": checked[0]["twin"],
        "refit": refitted.effect(task.shown.name, among) if refitted else None,
        "verdict": verdict,
        "tables": tables | {table: tabulate(rows) for table, rows in further.items() if rows},
    }
    return fields, warnings
