"""An ablation's verdict, and the tables behind it.

The verdict answers three questions, each by an effect beyond that of the controls (`Outcome.judge`):

1. Does the target matter? `Outcome.finding`, on the role's items.
2. Is it specific? `judge_specificity`: the role's loss, less that of the other roles.
3. Role or position? `read_role`: the loss of the margin with the role as subject and elsewhere, beside that of a
   contrast that needs no roles.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srl_interp.ablation.design import Cell, Design, cell_of, group_items
from srl_interp.ablation.text import Verdict
from srl_interp.data.crossing import ELSEWHERE, FUNCTIONS, SUBJECT, Crossing
from srl_interp.data.splits import items_where
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.engine.inputs import Question
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import seed_series
from srl_interp.results.wording import MARGIN, UNRELATED, bracket, signed
from srl_interp.scoring.answers import AnswerScorer
from srl_interp.scoring.outcome import (
    SCORE_SIGNS,
    Outcome,
    Term,
    baseline_warnings,
    by_construction,
    margin_groups,
    others_name,
    role_name,
)
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import ItemMask, column_texts, role_mask
from srl_interp.stats.verdicts import MIN_ITEMS, SMALL_GROUP, Finding, Reading, judge_reading

SMALLER = 0.8
"""For `role`, the unrelated contrast has to lose clearly less than this part of the share that the margin loses.

For `general` it has to lose clearly more. With enough items, any two shares differ clearly, even 99% and 100%.
"""
LOPSIDED = 0.25
"""A function whose margin loses clearly less than this part of the other's share counts as unharmed."""

Rows = list[dict[str, Any]]


# Is it specific?


def _has_margin(outcome: Outcome) -> ItemMask:
    """The questions whose verb has another phrase, over which their answer has a margin."""
    return np.array([isinstance(item, Question) and bool(item.foils) for item in outcome.items])


def _compare_margins(outcome: Outcome, groups: Sequence[ItemMask], others: ItemMask) -> Finding:
    """The share of their margin that the role's groups lose, less that of the others, in the role's nats."""
    margins = outcome.intact[MARGIN.name].mean(0)
    lowest_margin, _ = outcome.bootstrap.interval(margins, others)
    if not lowest_margin > 0:
        return outcome.inconclusive("the intact probe has no clear margin for the other roles")
    weight = np.mean([margins[group].mean() for group in groups]) / margins[others].mean()
    own = [Term(1 / len(groups), MARGIN.name, group) for group in groups]
    return outcome.judge([*own, Term(-float(weight), MARGIN.name, others)])


def _compare_answers(outcome: Outcome, own: ItemMask, others: ItemMask) -> Finding:
    """The loss on the role's own answers, less that on the others'."""
    scorer, judged = outcome.scorer, outcome.scorer.judged.name
    if reason := outcome.missing_preference(own):
        return outcome.inconclusive(reason)
    if not others.any():
        return outcome.inconclusive(f"no {scorer.items.noun} of {others_name(scorer)} were scored")
    if reason := outcome.missing_preference(others):
        return outcome.inconclusive(f"on the comparison set, {reason}")

    weight = 1.0
    if isinstance(scorer, AnswerScorer):  # general damage shrinks every preference by a share of itself
        preferences = outcome.intact[judged].mean(0)
        weight = float(preferences[own].mean() / preferences[others].mean())
    return outcome.judge([Term(1.0, judged, own), Term(-weight, judged, others)])


def judge_specificity(outcome: Outcome, own: ItemMask, others: ItemMask, matter: Finding, rival: str | None) -> Finding:
    """Whether the role loses more than the other roles. It gives no answer that `matter` would seem to contradict."""
    groups = margin_groups(outcome.scorer, outcome.items, own)
    comparable = others & _has_margin(outcome)
    by_margin = bool(groups) and comparable.sum() >= MIN_ITEMS
    if groups and by_margin:
        specific = matter if matter.interval is None else _compare_margins(outcome, groups, comparable)
    else:
        specific = _compare_answers(outcome, own, others)

    if rival and not others.any() and not own.all():
        reason = f"no role was scored but its rival, the {rival}, which suffers with it"
    elif specific.answer == "harms" and matter.answer != "harms":
        reason = "there is no clear harm to be specific about"
    elif specific.answer == "negligible" and not by_margin and _only_the_margin_suffers(outcome, own, matter):
        reason = "the probe stays too sure of every role for their losses to be compared, so ablate more"
    else:
        return specific
    return replace(specific, answer="inconclusive", reason=reason)


def _only_the_margin_suffers(outcome: Outcome, own: ItemMask, matter: Finding) -> bool:
    return matter.answer == "harms" and outcome.answer_finding(own).answer != "harms"


# Role or position?


@dataclass(frozen=True)
class Contrasts:
    """The three contrasts that tell role from position, on the crossed items.

    Attributes:
        subject: The margin with the role as subject, and `elsewhere` that with it elsewhere.
        unrelated: A contrast that has nothing to do with the two roles, and `unrelated_name` what results call it.
    """

    subject: Term
    elsewhere: Term
    unrelated: Term
    unrelated_name: str


def _cell_masks(outcome: Outcome, crossing: Crossing) -> dict[Cell, ItemMask]:
    own_cells = [cell_of(item, crossing) for item in outcome.items]
    return {cell: np.array([own == cell for own in own_cells]) for cell in crossing.cells}


def find_contrasts(outcome: Outcome, crossing: Crossing) -> Contrasts | str:
    """The contrasts that some crossed items have, or why they have none."""
    scorer, role = outcome.scorer, crossing.role
    if isinstance(scorer, ProbeScorer):
        if not issubclass(scorer.kind, SpanProbe):
            return "this probe gives no margin over a rival phrase"
        has_rival = np.array([bool(question.rival) for question in outcome.items])
        cells = {cell: mask & has_rival for cell, mask in _cell_masks(outcome, crossing).items()}
        subject, elsewhere = cells[role, SUBJECT], cells[role, ELSEWHERE]
        if min(subject.sum(), elsewhere.sum()) < MIN_ITEMS:
            return f"too few sentences have questions on both the {role} and the {crossing.rival} of one verb"
        # The rival's questions took no part in the selection, and do not need whatever marks this role alone.
        unrelated = Term(1.0, UNRELATED, cells[crossing.rival, SUBJECT] | cells[crossing.rival, ELSEWHERE])
        name = "finding either phrase at all"
    else:
        functions = np.array([choice.function_of(role) for choice in outcome.items])
        subject, elsewhere = functions == SUBJECT, functions == ELSEWHERE
        unrelated = Term(1.0, MARGIN.name, ~role_mask(outcome.items, role))
        name = others_name(scorer)
    return Contrasts(Term(1.0, MARGIN.name, subject), Term(1.0, MARGIN.name, elsewhere), unrelated, name)


def _clear_level(outcome: Outcome, contrast: Term) -> float:
    """A contrast's intact value, or 0 unless that is clearly positive. A loss is a share only of a clear one."""
    values = outcome.intact[contrast.measure].mean(0)
    lowest, _ = outcome.bootstrap.interval(values, contrast.among)
    return float(values[contrast.among].mean()) if lowest > 0 else 0.0


def _margin_keeps_to(outcome: Outcome, harmed: Term, spared: Term) -> bool:
    """Whether one function's margin is harmed, and the other's loses a clearly much smaller share."""
    harmed_level, spared_level = _clear_level(outcome, harmed), _clear_level(outcome, spared)
    if not (harmed_level and spared_level) or outcome.judge([harmed]).answer != "harms":
        return False
    gap = outcome.judge([spared._replace(weight=harmed_level), harmed._replace(weight=-LOPSIDED * spared_level)])
    return gap.interval is not None and gap.interval[0] > 0


def _both_roles_keep_to_a_function(outcome: Outcome, crossing: Crossing) -> bool:
    """Whether both roles are harmed in the same function, and each clearly loses under half as much in the other."""
    cells, measure = _cell_masks(outcome, crossing), outcome.scorer.judged.name
    if not all(mask.any() for mask in cells.values()):
        return False

    def keeps_to(role: str, function: str, other: str) -> bool:
        is_harmed = outcome.answer_finding(cells[role, function]).answer == "harms"
        gap = outcome.judge([Term(1.0, measure, cells[role, other]), Term(-0.5, measure, cells[role, function])])
        return is_harmed and gap.interval is not None and gap.interval[0] > 0

    return any(
        keeps_to(crossing.role, function, other) and keeps_to(crossing.rival, function, other)
        for function, other in (FUNCTIONS, FUNCTIONS[::-1])
    )


def _why_undecided(subject: Finding, elsewhere: Finding, role: str, unrelated_name: str) -> str:
    if subject.answer == elsewhere.answer == "harms":
        return f"the margin falls in both functions, but more items must show whether {unrelated_name} suffers as much"
    if "harms" in (subject.answer, elsewhere.answer):
        shown, unclear = ("is", "is not") if subject.answer == "harms" else ("is not", "is")
        return f"the margin falls where the {role} {shown} the subject, but not clearly where it {unclear}"
    return "the margin does not clearly fall in either function"


def read_role(outcome: Outcome, crossing: Crossing, contrasts: Contrasts, corpus: str) -> tuple[Reading, str]:
    """What the harm follows, and the evidence for that in words. `corpus` names the crossed items' data."""
    margins = outcome.intact[MARGIN.name].mean(0)
    role_score, low, high = outcome.bootstrap.half_sum(margins, contrasts.subject.among, contrasts.elsewhere.among)
    if not low > 0:
        reader = "probe" if isinstance(outcome.scorer, ProbeScorer) else "model"
        fault = "has the two roles clearly reversed" if high < 0 else "does not tell the two roles apart clearly"
        figure = f"{signed(role_score, 2)} nats {bracket((low, high), 2)}"
        return "inconclusive", f"the intact {reader} {fault}: its role score is {figure}"
    if not contrasts.unrelated.among.any():
        return "inconclusive", "no unrelated contrast was scored, so general damage cannot be ruled out"

    terms = (contrasts.subject, contrasts.elsewhere, contrasts.unrelated)
    subject, elsewhere, unrelated = findings = [outcome.judge([term]) for term in terms]
    if subject.interval is None or elsewhere.interval is None:
        return "inconclusive", subject.reason or elsewhere.reason or ""

    # The share that the role score loses, times SMALLER, against the share that the unrelated contrast loses.
    shares_gap = outcome.inconclusive("the intact unrelated contrast is not clear")
    if unrelated_level := _clear_level(outcome, contrasts.unrelated):
        margin_terms = [term._replace(weight=SMALLER / 2 / role_score) for term in terms[:2]]
        shares_gap = outcome.judge([*margin_terms, contrasts.unrelated._replace(weight=-1 / unrelated_level)])
    keeps_to_a_function = (
        _margin_keeps_to(outcome, contrasts.subject, contrasts.elsewhere)
        or _margin_keeps_to(outcome, contrasts.elsewhere, contrasts.subject)
        or _both_roles_keep_to_a_function(outcome, crossing)
    )
    reading = judge_reading(subject, elsewhere, unrelated, shares_gap, keeps_to_a_function)
    if reading == "inconclusive":
        return reading, _why_undecided(subject, elsewhere, crossing.role, contrasts.unrelated_name)

    changes = []
    for finding, term in zip(findings, terms, strict=True):
        level = _clear_level(outcome, term)
        changes.append(f"{(finding.estimate or 0) / level:+.0%}" if level else f"{signed(finding.estimate, 2)} nats")
    return reading, (
        f"on {corpus} and beyond random sets, the margin changes by {changes[0]} with the {crossing.role} as subject "
        f"and by {changes[1]} elsewhere, and {contrasts.unrelated_name} by {changes[2]}"
    )


# The tables.


def _cell_rows(outcome: Outcome, crossing: Crossing, corpus: str) -> Iterator[dict[str, Any]]:
    """The effect on each role in each function."""
    cells = {cell: mask for cell, mask in _cell_masks(outcome, crossing).items() if mask.any()}
    outcome = replace(outcome, comparisons=max(1, len(cells)))
    for (role, function), mask in cells.items():
        effect = outcome.judged_row(mask, outcome.answer_finding(mask))
        yield {"role": role, "function": function, **effect, **outcome.baseline_row(mask), "corpus": corpus}


def _score_rows(outcome: Outcome, contrasts: Contrasts) -> Iterator[dict[str, Any]]:
    """The change in the role score and the position score beyond the controls', in all and then by construction."""
    groups = list(by_construction(outcome.items, contrasts.subject.among, contrasts.elsewhere.among))
    for name, subject, elsewhere in groups:
        corrected = outcome if name == "all" else replace(outcome, comparisons=len(groups) - 1)
        as_subject, as_other = outcome.effect(MARGIN.name, subject), outcome.effect(MARGIN.name, elsewhere)
        row: dict[str, Any] = {"construction": name, "n": int((subject | elsewhere).sum())}
        for score, sign in SCORE_SIGNS.items():
            intact = (as_subject.baseline + sign * as_other.baseline) / 2
            ablated = (as_subject.ablated + sign * as_other.ablated) / 2
            finding = corrected.judge([Term(0.5, MARGIN.name, subject), Term(sign / 2, MARGIN.name, elsewhere)])
            row[f"{score}_score"] = ablated - intact if finding.estimate is None else finding.estimate
            row[f"{score}_low"], row[f"{score}_high"] = finding.interval or (None, None)
            row[f"intact_{score}_score"] = intact
            row[f"ablated_{score}_score"] = ablated
        yield row


def _contrast_rows(outcome: Outcome, role: str, contrasts: Contrasts) -> Iterator[dict[str, Any]]:
    """The three contrasts. `share` is what each loses beyond the controls, of what it had."""
    named = {
        f"{role} as subject": contrasts.subject,
        f"{role} elsewhere": contrasts.elsewhere,
        contrasts.unrelated_name: contrasts.unrelated,
    }
    for name, term in named.items():
        if not term.among.any():
            continue
        effect, finding = outcome.effect_row(term.measure, term.among), outcome.judge([term])
        low, high = finding.interval or (None, None)
        lost = (effect["control_delta"] or 0) - effect["delta"]
        yield {
            "contrast": name,
            "n": int(term.among.sum()),
            **effect,
            "baseline_low": outcome.bootstrap.interval(outcome.intact[term.measure].mean(0), term.among)[0],
            "beyond": finding.estimate,
            "beyond_low": low,
            "beyond_high": high,
            "share": lost / effect["baseline"] if effect["baseline"] > 0 else None,
            "answer": finding.answer,
        }


def _margin_columns(outcome: Outcome, among: ItemMask) -> dict[str, Any]:
    """The effect on some items' margin. For a role with a rival, its two functions count alike, as in the verdict."""
    groups = margin_groups(outcome.scorer, outcome.items, among) or [among & _has_margin(outcome)]
    if not groups[0].any():
        return {}
    rows = [outcome.effect_row(MARGIN.name, group) for group in groups]
    names = [name for name in rows[0] if all(row[name] is not None for row in rows)]
    columns = {name: np.mean([row[name] for row in rows]) for name in names}
    intact, changes = outcome.intact[MARGIN.name].mean(0), outcome.changes(MARGIN.name)[0].mean(0)
    _, columns["low"], columns["high"] = outcome.bootstrap.half_sum(changes, groups[0], groups[-1])
    _, columns["baseline_low"], _ = outcome.bootstrap.half_sum(intact, groups[0], groups[-1])
    return {f"margin_{name}": value for name, value in columns.items()}


def _control_rows(outcome: Outcome, groups: dict[str, ItemMask]) -> Iterator[dict[str, Any]]:
    shown, judged = outcome.scorer.shown.name, outcome.scorer.judged.name
    shown_changes = {name: outcome.mean_changes(shown, among).mean(1) for name, among in groups.items()}
    judged_changes = {name: outcome.mean_changes(judged, among).mean(1) for name, among in groups.items()}
    for number in range(1, len(outcome.controls) + 1):
        for name in groups:
            changes = {"delta": shown_changes[name][number], "log_prob_delta": judged_changes[name][number]}
            yield {"set": number, "group": name, **changes}


def _seed_rows(outcome: Outcome, among: ItemMask) -> Iterator[dict[str, Any]]:
    scorer, shown = outcome.scorer, outcome.scorer.shown.name
    columns = {shown: ("baseline", "delta")}
    if isinstance(scorer, ProbeScorer):
        columns |= {name: (name, f"{name}_delta") for name in scorer.kind.also}
    for index, seed in enumerate(seed_series(scorer.seed, len(outcome.intact[shown]))):
        row = {"seed": seed}
        for measure, (intact_column, change_column) in columns.items():
            row[intact_column] = outcome.intact[measure][index, among].mean()
            row[change_column] = outcome.changes(measure)[0, index, among].mean()
        yield row


def _group_rows(outcome: Outcome, design: Design, column: str) -> Iterator[dict[str, Any]]:
    """The effect for each value of a column."""
    part, groups = group_items(design, column)
    outcome = replace(outcome.only(part), comparisons=len(groups))
    for value, among in groups.items():
        yield {column: value, "group": "(blank)" if value is None else value, **outcome.judged_row(among)}


def _other_role_rows(outcome: Outcome, roles: dict[str, ItemMask], by_margin: bool) -> Iterator[dict[str, Any]]:
    outcome = replace(outcome, comparisons=max(1, len(roles)))
    for role, among in roles.items():
        with_margin = among & _has_margin(outcome)
        if not by_margin:
            finding = outcome.answer_finding(among)
        elif with_margin.any():
            finding = outcome.judge([Term(1.0, MARGIN.name, with_margin)])
        else:
            finding = outcome.inconclusive("none of these questions has another phrase to be told from")
        yield {"role": role, **outcome.judged_row(among, finding)}


def _has_several_candidates(outcome: Outcome, scorer: ProbeScorer) -> ItemMask:
    """Whether a question's sentence has another answer of the same role, so that the probe has to heed the verb."""
    answers = defaultdict(set)
    for example in scorer.items.splits.scored:
        answers[example.sentence, example.role].add(example.answers[0])
    return np.array([len(answers[question.sentence, question.role]) > 1 for question in outcome.items])


def _confounds(outcome: Outcome) -> dict[str, ItemMask]:
    """Parts of the items that expose a known confound."""
    scorer, parts = outcome.scorer, {}
    if isinstance(scorer, AnswerScorer) and isinstance(scorer.items.stimuli, Prompts):
        return {}
    if isinstance(scorer, ProbeScorer):
        several = _has_several_candidates(outcome, scorer)
        parts = {"several candidates": several, "one candidate": ~several}
    voices = np.char.lower(column_texts(outcome.items, "voice"))
    return parts | {voice: voices == voice for voice in ("active", "passive")}


def _example_rows(outcome: Outcome) -> Rows:
    scorer, columns = outcome.scorer, {}
    if isinstance(scorer, ProbeScorer):
        columns["several_candidates"] = _has_several_candidates(outcome, scorer).tolist()
        for name, scores in (("baseline_answer", outcome.intact), ("ablated_answer", outcome.ablated)):
            if answers := scorer.kind.answers(outcome.items, scores):
                columns[name] = answers
    return outcome.example_rows(**columns)


def _main_tables(outcome: Outcome, name: str, own: ItemMask, others: ItemMask, rival: str | None) -> dict[str, Rows]:
    """The tables of the design's main items."""
    scorer, items = outcome.scorer, outcome.items
    compared = {name: own, others_name(scorer): others}
    if rival:
        compared[rival] = role_mask(items, rival)
    compared = {group: among for group, among in compared.items() if among.any()}

    each_other = {}
    if isinstance(scorer, ProbeScorer):
        counts = Counter(sorted(item.role for item in items_where(items, others)))
        each_other = {role: role_mask(items, role) for role, count in counts.most_common() if count >= MIN_ITEMS}

    parts = {f"{name}, {part}": own & among for part, among in _confounds(outcome).items()}
    parts = {part: among for part, among in parts.items() if 0 < among.sum() < own.sum()}
    large_parts = {part: among for part, among in parts.items() if among.sum() >= SMALL_GROUP}

    by_margin, main = margin_groups(scorer, items, own) is not None, []
    for group, among in (compared | each_other | large_parts).items():
        margin = _margin_columns(outcome, among) if by_margin else {}
        main.append({"group": group, **outcome.row(among), **margin})
    return {
        "main": main,
        "controls": list(_control_rows(outcome, compared | each_other)),
        "seeds": list(_seed_rows(outcome, own)),
        "examples": _example_rows(outcome),
        "too_small": [{"group": part, "n": among.sum()} for part, among in parts.items() if part not in large_parts],
        "other_roles": list(_other_role_rows(outcome, each_other, by_margin)),
    }


def reach_verdict(design: Design, outcome: Outcome, noun: str) -> tuple[Verdict, dict[str, Rows]]:
    """The verdict on the outcome of a design's items, and the tables behind it. `noun` is what was ablated."""
    scorer, main = outcome.scorer, outcome.only(design.main)
    has_probe = isinstance(scorer, ProbeScorer)
    name = role_name(scorer, design.role)
    rival = scorer.items.rival_of(design.role) if isinstance(scorer, ProbeScorer) else None
    own = role_mask(main.items, design.role)
    others = ~own & ~role_mask(main.items, rival) if rival else ~own
    tables = _main_tables(main, name, own, others, rival)

    matter = main.finding(own)
    specific = judge_specificity(main, own, others, matter, rival)

    reading: Reading = "inconclusive"
    evidence = design.obstacle
    if design.crossing and design.crossed.any():
        crossed = outcome.only(design.crossed)
        tables["cells"] = list(_cell_rows(crossed, design.crossing, design.crossed_on))
        contrasts = find_contrasts(crossed, design.crossing)
        if isinstance(contrasts, str):
            evidence = contrasts
        else:
            reading, evidence = read_role(crossed, design.crossing, contrasts, design.crossed_on)
            tables["roles"] = list(_score_rows(crossed, contrasts))
            tables["margins"] = list(_contrast_rows(crossed, design.role, contrasts))
    if design.by is not None:
        tables["groups"] = list(_group_rows(outcome, design, design.by))

    verdict = Verdict(
        role=name,
        matter=matter,
        specific=specific,
        noun=noun,
        unit=scorer.judged.unit,
        reads=reading,
        evidence=evidence,
        others=others_name(scorer),
        rival=design.crossing.rival if design.crossing else rival,
        about="probe" if has_probe else "model",
        weak_probe=has_probe and bool(baseline_warnings(main, design.role)),
        also_harmed=tuple(row["role"] for row in tables["other_roles"] if row["answer"] == "harms"),
    )
    return verdict, tables
