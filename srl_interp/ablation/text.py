"""The answers to an ablation's three questions, and their wording.

An ablation in words: what is printed, and the further sentences of `details()`.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from srl_interp.results.wording import LOG_PROB, bracket, signed, with_interval
from srl_interp.stats.verdicts import Finding, Reading

if TYPE_CHECKING:
    from srl_interp.ablation.results import Ablation


_MEASURES: dict[str | None, str] = {"margin": "margin", "preference": "preference", "log_prob": "log-probability"}
_READS = {
    "role": "The role. The {about}'s margin falls whether or not the {role} is the subject",
    "position": "Position. The harm to the {about} follows the grammatical function, whichever role has it",
    "general": "Neither. The {about} loses about as much of a contrast that needs no roles",
}


@dataclass(frozen=True)
class Verdict:
    """The answers to an ablation's three questions. `str()` gives them in plain words, with their figures.

    Attributes:
        matter: Whether ablating the `noun` costs the role more than ablating random ones does.
        specific: Whether it costs the role more than it costs the `others`. The `rival` is not among those.
        reads: Whether the harm follows the role or the grammatical position, or is general. `evidence` says why.
        about: What was scored: a "probe" on the model's states, or the "model" by its own answer.
        weak_probe: Whether the probe failed to beat a baseline, so that it has not been shown to read the role.
        also_harmed: Those of the other roles that are clearly harmed too.
    """

    role: str
    matter: Finding
    specific: Finding
    noun: str = "neurons"
    unit: str = "nats"
    reads: Reading = "inconclusive"
    evidence: str = "this run did not cross role with function"
    others: str = "other roles"
    rival: str | None = None
    about: str = "probe"
    weak_probe: bool = False
    also_harmed: tuple[str, ...] = ()

    def _amount(self, finding: Finding, nats: float) -> str:
        """A size without its sign: as a share of what was intact if there is one, and else in nats."""
        return f"{abs(nats / finding.intact):.0%}" if finding.intact else f"{abs(nats):.2f} {self.unit}"

    def _too_wide(self, finding: Finding) -> str:
        reach = self._amount(finding, finding.detectable or 0)
        return f"Inconclusive. An effect under {reach} could go unseen; more items or controls would decide"

    def _matter(self) -> str:
        matter = self.matter
        if matter.reason or matter.estimate is None:
            return f"Inconclusive: {matter.reason}"
        amount = self._amount(matter, matter.estimate)
        measure = _MEASURES.get(matter.measure, "score")
        average = "On average, its" if self.reads == "position" else "Its"
        return {
            "harms": f"Yes. Its {measure} falls by {amount} more than with random sets",
            "helps": f"In reverse. {average} {measure} is {amount} higher than with random sets",
            "negligible": f"No. {average} {measure} is within {self._amount(matter, matter.margin)} of that with "
            "random sets",
            "inconclusive": self._too_wide(matter),
        }[matter.answer]

    def _specific(self) -> str:
        specific = self.specific
        if specific.reason or specific.estimate is None:
            return f"Inconclusive: {specific.reason}"
        amount = self._amount(specific, specific.estimate)
        of_what = f" of its {_MEASURES.get(specific.measure, 'score')}" if specific.intact else ""
        too = ""
        if len(self.also_harmed) > 2:
            too = f", although {len(self.also_harmed)} of those clearly suffer too"
        elif self.also_harmed:
            too = f", although it also loses some for {' and '.join(self.also_harmed)}"
        return {
            "harms": f"Yes. The {self.about} loses {amount} more{of_what} there than for {self.others}{too}",
            "helps": f"No. The {self.about} loses {amount} less{of_what} there than for {self.others}",
            "negligible": f"No. The {self.about} loses as much there as for {self.others}, to within "
            + self._amount(specific, specific.margin),
            "inconclusive": self._too_wide(specific),
        }[specific.answer]

    def _reading(self, figures: bool) -> str:
        if self.reads == "inconclusive":
            return f"Inconclusive: {self.evidence}"
        answer = _READS[self.reads].format(about=self.about, role=self.role)
        return f"{answer}: {self.evidence}" if figures else answer

    def _figures(self, finding: Finding) -> str:
        if finding.interval is None:
            return ""
        rank = "" if finding.rank_p is None else f", rank p = {finding.rank_p:.3g}"
        return (
            f" The effect is {signed(finding.estimate, 3)} {self.unit} (95% interval {bracket(finding.interval, 3)}"
            f"{rank}), and this run could detect about {finding.detectable:.2g} {self.unit}."
        )

    def lines(self, *, figures: bool = True) -> tuple[str, str, str]:
        """Each question with its answer, and with `figures` the estimates that they rest on."""
        matter, specific = (self._figures(found) if figures else "" for found in (self.matter, self.specific))
        caveat = " But this probe has not been shown to read the role." if self.weak_probe else ""
        return (
            f"Do the {self.noun} matter to the {self.about}? {self._matter()}.{matter}{caveat}",
            f"Are they specific to {self.role}? {self._specific()}.{specific}",
            f"Role or position? {self._reading(figures)}.",
        )

    def __str__(self) -> str:
        return "\n".join(self.lines())


WIDTH = 100
MOST_NAMED = 24
_UNBROKEN = "\u00a0"
_MARGIN = "The margin is the probe's log-odds for the right phrase over its rival, or else the next best."
_REPLACED = {
    "word-mean": "each set to its mean on that word",
    "mean": "each set to its mean",
    "zero": "each set to zero",
    "resample": "each given a random token's value",
}


def _wrap(text: str, indent: str = "", first: str = "") -> list[str]:
    lines = textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace(_UNBROKEN, " ") for line in lines]


def _removed(result: "Ablation") -> list[str]:
    """What was ablated, in which model and how, and each unit as block.number."""
    settings, noun = result.settings, result.verdict.noun
    given = any(settings.get(key) for key in ("target_given", "neurons", "heads"))
    whose = "as given" if given else f"for {result.verdict.role}"
    opening = f"Ablated {result.amount} of {result.overview()['Model']} {whose}"
    if noun == "directions":
        return _wrap(f"{opening}, at layer {', '.join(map(str, sorted(result.places)))}.")

    names = [f"{block}.{unit}" for block, units in sorted(result.places.items()) for unit in units]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    how = "zeroed before fine-tuning" if settings.get("retrain") else _REPLACED[settings["protocol"]["method"]]
    which = f"block.{noun.removesuffix('s')}"
    if result.stability is not None:
        which = f"most folds chose, as {which}"
    listed = _wrap(" ".join(names[:MOST_NAMED]) + more, "  ", "  ")
    return [*_wrap(f"{opening}, {how} ({which}):"), *listed]


def _change(row: Mapping[str, Any], column: str, whole: float | None) -> str:
    """A change in nats, or as a share of a `whole`."""
    value = row.get(column)
    if whole is None:
        return signed(value, 2)
    return "n/a" if pd.isna(value) or not whole > 0 else f"{signed(100 * row[column] / whole, 0)}%"


def _cells(row: Mapping[str, Any], prefix: str, *, as_share: bool) -> dict[str, str]:
    """A row's change with its interval, the random sets' change, and the plain mean's if that was measured."""
    whole = (row.get(f"{prefix}baseline") or 0.0) if as_share else None
    delta, low, high = (_change(row, prefix + name, whole) for name in ("delta", "low", "high"))
    cells = {"ablated": delta if low == "n/a" else f"{delta} [{low}, {high}]"}
    cells["random"] = _change(row, f"{prefix}control_delta", whole)
    if f"{prefix}plain_mean_delta" in row:
        cells["plain mean"] = _change(row, f"{prefix}plain_mean_delta", whole)
    return cells


def _table(result: "Ablation") -> list[str]:
    """The loss for the role, its rival and the other roles, and that of the margin in each function."""
    verdict, (shown, judged) = result.verdict, result.measures
    groups = {row["group"]: row for row in result.to_frame().to_dict("records")}
    by_margin = "margin_delta" in result.tables["main"]
    prefix = "margin_" if by_margin else "log_prob_"

    def group_cells(name: str) -> dict[str, str]:
        row = groups[name]
        cells = _cells(row, prefix, as_share=by_margin)
        if by_margin:
            cells["log-prob"] = signed(row["log_prob_delta"], 2)
        return cells | {shown.label: f"{row['baseline']:.1f} to {row['ablated']:.1f}"}

    lines: list[tuple[str, dict[str, str]] | str] = [(verdict.role, group_cells(verdict.role))]
    if "margins" in result.tables:
        companion = (result.settings.get("companion") or {}).get("name")
        what = "" if by_margin else f"margin on {companion}, " if companion else "margin "
        rows = result.to_frame("margins").to_dict("records")
        for place, row in zip(("as subject", "elsewhere"), rows, strict=False):
            lines.append((f"  {what}{place}", _cells(row, "", as_share=True)))
    if verdict.rival and verdict.rival in groups:
        lines.append((f"{verdict.rival}, its rival", group_cells(verdict.rival)))
    if verdict.others in groups:
        lines.append((verdict.others, group_cells(verdict.others)))
    if "other_roles" in result.tables:
        losses = {role: group_cells(role)["ablated"].split()[0] for role in result.tables["other_roles"]["role"]}
        lines += _wrap(", ".join(f"{role}{_UNBROKEN}{loss}" for role, loss in losses.items()), "  ", "  ")

    measure = "log-probability" if judged == LOG_PROB else judged.name
    title = "Change in margin" if by_margin else f"Change in {measure} ({judged.unit})"
    spread = "± sd" if result.settings["protocol"]["uncertainty"] == "seeds" else "95% interval"
    headings = {name: name for name in group_cells(verdict.role)} | {"ablated": f"ablated [{spread}]"}
    return _aligned([(title, headings), *lines])


def _aligned(lines: Sequence[tuple[str, dict[str, str]] | str]) -> list[str]:
    """Rows of a name and its cells, in columns. A line that is only text stays as it is."""
    rows = [line for line in lines if not isinstance(line, str)]
    widths = {column: 2 + max(len(cells.get(column, "")) for _, cells in rows) for column in rows[0][1]}
    room = min(max(len(name) for name, _ in rows), WIDTH - sum(widths.values()))

    def align(name: str, cells: dict[str, str]) -> str:
        name = name if len(name) <= room else f"{name[: room - 1]}…"
        return (name.ljust(room) + "".join(cells.get(column, "").rjust(n) for column, n in widths.items())).rstrip()

    return [line if isinstance(line, str) else align(*line) for line in lines]


def _strength(result: "Ablation") -> str:
    """How well the probe or the model does with nothing ablated, and on what."""
    settings, label = result.settings, result.measures[0].label
    data = Path((settings.get("score_on") or settings["data"])["name"]).name
    scored = f"{data} ({settings['split']})"
    if result.verdict.about == "model":
        return f"On {scored} the intact model's {label} is {result.baseline:.1f}%, where chance is 50%."
    baselines = [] if result.twin is None else [f"an untrained model {result.twin:.1f}"]
    if result.floors:
        baselines.append(f"the best rule {max(result.floors.values()):.1f}")
    against = f"; {', '.join(baselines)}" if baselines else ""
    return f"The probe on layer {result.layer} scores {result.baseline:.1f} {label} on {scored}{against}."


def _wider(result: "Ablation") -> str:
    if "wider" not in result.tables:
        return ""
    row = result.to_frame("wider").to_dict("records")[0]
    if pd.isna(row["beyond"]):
        return f" Ablating the best {row['count']} costs {signed(row['log_prob_delta'], 2)} {result.verdict.unit}."
    change = with_interval(row["beyond"], row["beyond_low"], row["beyond_high"], 2)
    return f" Ablating the best {row['count']} changes it by {change} {result.verdict.unit}."


def brief(result: "Ablation") -> list[str]:
    """What was ablated, a table of what that cost, how good the probe is, and the three answers."""
    matter, specific, reads = result.verdict.lines(figures=False)
    lines = [*_removed(result), "", *_table(result)]
    if "margins" in result.tables and result.verdict.about == "probe":
        lines.append(_MARGIN)
    lines += [*_wrap(_strength(result)), ""]
    for answer in (matter + _wider(result), specific, reads):
        lines += _wrap(answer, "  ")
    return lines


def notes(result: "Ablation") -> list[str]:
    """The lines that follow the answers, if there are any: further measurements, and warnings."""
    sentences = [*requested(result), *(f"Warning: {warning}" for warning in result.warnings)]
    return [line for sentence in sentences for line in _wrap(sentence, "  ")]


def requested(result: "Ablation") -> Iterator[str]:
    """A sentence for each further measurement that the call asked for."""
    if result.settings.get("control_sets") == "redirected":
        yield f"No other {result.verdict.noun} push as hard, so the random sets make their change in other directions."
    if fit := result.tables.get("dictionary"):
        yield f"The dictionary explains {fit['variance_explained'][0]:.0%} of its site's variance."
    if folds := result.settings.get("folds"):
        yield f"Each item was scored once, in one of {folds} folds."
    if result.stability is not None:
        yield f"Two folds' selections overlap by {result.stability:.0%} on average (Jaccard's index)."
    if refit := result.refit:
        yield (
            f"A probe fitted again after the ablation scores {refit.ablated:.1f} {result.measures[0].label}: "
            f"{signed(refit.delta)} {bracket(refit.interval)} from the intact model's."
        )
    if loss := result.lm_loss:
        yield (
            f"Language-model loss goes from {loss.baseline:.3f} to {loss.ablated:.3f} nats a token: "
            f"{signed(loss.delta, 3)} {bracket(loss.interval, 3)}; random sets {signed(loss.control_delta, 3)}."
        )


def evidence(result: "Ablation") -> Iterator[str]:
    """The verdict with its figures, and what it should be read beside."""
    matter, specific, reads = result.verdict.lines()
    if (
        (rows := result.to_frame()).shape[0] > 1
        and "chance" in result.floors
        and (rows["log_prob_baseline"][:2] > 0).all()
    ):
        shares = ((row.log_prob_delta / row.log_prob_baseline, row.group) for row in rows[:2].itertuples())
        specific += " As shares of what they were: " + ", ".join(f"{name} {share:+.0%}" for share, name in shares) + "."
    yield from (matter + _wider(result), specific, reads)
    twin = "" if result.twin is None else f" The same probe on an untrained model: {result.twin:.1f}."
    yield result.floors_line(result.floors, result.measures[0].label) + twin
    if result.tables.get("too_small"):
        small = ", ".join(f"{row.group} ({row.n})" for row in result.to_frame("too_small").itertuples())
        yield f"Too few questions to show apart: {small}."
