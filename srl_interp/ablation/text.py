"""An ablation in words: its `Verdict`, the text that `print` shows, and the longer findings of `details()`.

Nothing is decided here. `verdict.py` reaches the answers, and this file only says them.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from srl_interp.results.provenance import resampled, short_model_name, target_was_given
from srl_interp.results.wording import LOG_PROB, baselines_line, bracket, signed, stability_lines, with_interval
from srl_interp.stats.verdicts import Finding, Reading
from srl_interp.support.text import printable

if TYPE_CHECKING:
    from srl_interp.ablation.results import Ablation

WIDTH = 100
"""The longest line that is printed."""
MOST_UNITS_NAMED = 24

_NO_BREAK = "\u00a0"
_MEASURES: dict[str | None, str] = {"margin": "margin", "preference": "preference", "log_prob": "log-probability"}
_READS = {
    "role": "The role. The {about}'s margin falls whether or not the {role} is the subject",
    "position": "Position. The harm to the {about} follows the grammatical function, whichever role has it",
    "general": "Neither. The {about} loses about as much of a contrast that needs no roles",
}
_WHAT_THE_MARGIN_IS = (
    "The margin is the log-odds of the right phrase over the rival's (with no rival, over the runner-up)."
)
_REPLACED = {
    "word-mean": "each set to its mean on that word",
    "mean": "each set to its mean",
    "zero": "each set to zero",
    "resample": "each given a random token's value",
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

    def lines(self, *, figures: bool = True) -> tuple[str, str, str]:
        """Each question with its answer, and with `figures` the estimates that they rest on."""
        matter = f"Do the {self.noun} matter to the {self.about}? {self._matter_answer()}."
        specific = f"Are they specific to {self.role}? {self._specific_answer()}."
        reads = f"Role or position? {self._reading_answer(figures=figures)}."

        if figures:
            matter += self._estimate_sentence(self.matter)
            specific += self._estimate_sentence(self.specific)
        if self.weak_probe:
            matter += " But this probe has not been shown to read the role."
        return matter, specific, reads

    def short_answers(self) -> tuple[str, str, str]:
        """The words with which each answer opens, such as "Yes" or "The role"."""
        answers = self._matter_answer(), self._specific_answer(), self._reading_answer(figures=False)
        matter, specific, reads = (answer.partition(".")[0].partition(":")[0] for answer in answers)
        return matter, specific, reads

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def _matter_answer(self) -> str:
        finding = self.matter
        if finding.reason or finding.estimate is None:
            return f"Inconclusive: {finding.reason}"

        size = self._size(finding, finding.estimate)
        measure = _MEASURES.get(finding.measure, "score")
        if finding.answer == "harms":
            return f"Yes. It loses {size} of its {measure} beyond what random sets cost"

        # Where the harm follows position, a loss in one function can hide behind a gain in the other.
        its = "On average, its" if self.reads == "position" else "Its"
        if finding.answer == "helps":
            return f"In reverse. {its} {measure} is {size} higher than with random sets"
        if finding.answer == "negligible":
            return f"No. {its} {measure} is within {self._size(finding, finding.margin)} of that with random sets"
        return self._too_wide_answer(finding)

    def _specific_answer(self) -> str:
        finding = self.specific
        if finding.reason or finding.estimate is None:
            return f"Inconclusive: {finding.reason}"

        gap = self._size(finding, finding.estimate).replace("%", " percentage points")
        if finding.answer == "harms":
            return f"Yes. Its loss is {gap} larger than that of {self.others}{self._although()}"
        if finding.answer == "helps":
            return f"No. Its loss is {gap} smaller than that of {self.others}"
        if finding.answer == "negligible":
            bound = self._size(finding, finding.margin)
            return f"No. The {self.about} loses as much there as for {self.others}, to within {bound}"
        return self._too_wide_answer(finding)

    def _reading_answer(self, *, figures: bool) -> str:
        if self.reads == "inconclusive":
            return f"Inconclusive: {self.evidence}"
        answer = _READS[self.reads].format(about=self.about, role=self.role)
        return f"{answer}: {self.evidence}" if figures else answer

    def _too_wide_answer(self, finding: Finding) -> str:
        size = self._size(finding, finding.detectable or 0)
        measure = _MEASURES.get(finding.measure, "score")
        return f"Inconclusive. This run could miss {size} of the {measure}; more items or controls would decide"

    def _although(self) -> str:
        """The clause on the other roles that are harmed too, if any are."""
        if len(self.also_harmed) > 2:
            return f", although {len(self.also_harmed)} of those clearly suffer too"
        if self.also_harmed:
            return f", although there is a clear loss for {' and '.join(self.also_harmed)} too"
        return ""

    def _size(self, finding: Finding, change: float) -> str:
        """A change without its sign: as a share of the intact measure if the finding has one, and else in nats."""
        if finding.intact:
            return f"{abs(change / finding.intact):.0%}"
        return f"{abs(change):.2f} {self.unit}"

    def _estimate_sentence(self, finding: Finding) -> str:
        if finding.interval is None:
            return ""
        rank = "" if finding.rank_p is None else f", rank p = {finding.rank_p:.3g}"
        return (
            f" The effect is {signed(finding.estimate, 3)} {self.unit} (95% interval {bracket(finding.interval, 3)}"
            f"{rank}), and this run could detect about {finding.detectable:.2g} {self.unit}."
        )


def describe_amount(result: "Ablation", units: str) -> str:
    """How much was ablated, as in "20 Agent neurons". `units` is what they are called, in the plural."""
    count = sum(len(numbers) or 1 for numbers in result.places.values())

    if "folds" in result.tables:
        # Each fold or seed is scored with its own selection, so where those differ, their sizes are what was ablated.
        sizes = result.tables["folds"]["removed"]
        each = "a fold" if result.settings.get("folds") else "a seed"
        if min(sizes) != max(sizes):
            return f"{min(sizes)} to {max(sizes)} {units} {each}"
        if sizes[0] != count or result.stability is not None:
            return f"{sizes[0]} {units} {each}"

    if count == 1:
        return f"1 {units.removesuffix('s')}"
    return f"{count} {units}"


# What `print` shows.


def printed_text(result: "Ablation", by_group: pd.DataFrame | None) -> str:
    """What was ablated, a table of what that cost, how good the probe is, the three answers, and any notes.

    Args:
        by_group: The table for the option `by`, if that was given.
    """
    evidence = _cost_table(result)
    if any("n/a" in line for line in evidence):
        evidence.append("n/a: it was not measured, or the intact margin is not clearly above zero there.")
    if "margins" in result.tables and result.verdict.about == "probe":
        evidence.append(_WHAT_THE_MARGIN_IS)
    evidence.append(_wrap(_intact_score_sentence(result)))

    answers = [_wrap(answer, indent="  ") for answer in _answers(result, figures=False)]
    paragraphs = [_what_was_ablated(result), evidence, answers]
    if by_group is not None:
        paragraphs.append([by_group.to_string(index=False)])

    notes = [*_further_measurements(result), *(f"Warning: {warning}" for warning in result.warnings)]
    if notes:
        paragraphs.append([_wrap(note, indent="  ") for note in notes])
    return printable("\n\n".join("\n".join(lines) for lines in paragraphs))


def _wrap(text: str, *, indent: str = "", first_indent: str = "") -> str:
    wrapped = textwrap.fill(text, WIDTH, initial_indent=first_indent, subsequent_indent=indent, break_on_hyphens=False)
    return wrapped.replace(_NO_BREAK, " ")


def _what_was_ablated(result: "Ablation") -> list[str]:
    """What was ablated, in which model and how, and then each unit as block.number."""
    settings = result.settings
    noun = result.verdict.noun
    origin = "as given" if target_was_given(settings) else f"for {result.verdict.role}"
    opening = f"Ablated {result.amount} of {short_model_name(settings['model'])} {origin}"
    if noun == "directions":
        layers = ", ".join(str(layer) for layer in sorted(result.places))
        return [_wrap(f"{opening}, at layer {layers}.")]

    how = ""
    if settings.get("retrain"):
        how = ", zeroed before fine-tuning"
    elif noun in ("neurons", "heads", "features"):  # any other kind of target has an edit of its own
        how = f", {_REPLACED[settings['protocol']['method']]}"
    key = f"block.{noun.removesuffix('s')}" if all(result.places.values()) else "block"
    if result.stability is not None:
        key = f"listed are those that most {'folds' if settings.get('folds') else 'seeds'} chose, as {key}"
    lines = [_wrap(f"{opening}{how} ({key}):")]

    names = []
    for block, units in sorted(result.places.items()):
        names += [f"{block}.{unit}" for unit in units] or [str(block)]
    listed = " ".join(names[:MOST_UNITS_NAMED])
    if len(names) > MOST_UNITS_NAMED:
        listed += f" and {len(names) - MOST_UNITS_NAMED} more"
    if listed:
        lines.append(_wrap(listed, indent="  ", first_indent="  "))
    return lines


Cells = dict[str, str]
"""A printed row's texts, by their columns."""


def _cost_table(result: "Ablation") -> list[str]:
    """The change for the role, for its margin in each function, for its rival and for the other roles."""
    verdict = result.verdict
    groups = {row["group"]: row for row in result.to_frame().to_dict("records")}
    by_margin = "margin_delta" in result.tables["main"]

    def cells_of(group: str) -> Cells:
        return _group_cells(groups[group], result.measures[0].label, by_margin=by_margin)

    role_cells = cells_of(verdict.role)
    rows = [_heading_row(result, role_cells, by_margin=by_margin), (verdict.role, role_cells)]
    if "margins" in result.tables:
        rows += _function_rows(result, by_margin=by_margin)
    if verdict.rival in groups:
        rows.append((f"{verdict.rival}, its rival", cells_of(str(verdict.rival))))
    if verdict.others in groups:
        rows.append((verdict.others, cells_of(verdict.others)))
    lines = _align(rows)

    # Each of the other roles gets only its change, without the interval, so that they fit a line or two.
    if other_roles := result.tables.get("other_roles", {}).get("role"):
        changes = [f"{role}{_NO_BREAK}{cells_of(role)['ablated'].split()[0]}" for role in other_roles]
        lines.append(_wrap(", ".join(changes), indent="  ", first_indent="  "))
    return lines


def _heading_row(result: "Ablation", cells: Cells, *, by_margin: bool) -> tuple[str, Cells]:
    _, judged = result.measures
    if by_margin:
        title = "Change in margin"
    elif judged == LOG_PROB:
        title = f"Change in log-probability ({judged.unit})"
    else:
        title = f"Change in {judged.name} ({judged.unit})"

    headings = {column: column for column in cells}
    spread = "± sd" if result.settings["protocol"]["uncertainty"] == "seeds" else "95% interval"
    headings["ablated"] = f"ablated [{spread}]"
    return title, headings


def _function_rows(result: "Ablation", *, by_margin: bool) -> list[tuple[str, Cells]]:
    """The change in the margin with the role as subject, and with it elsewhere."""
    companion = result.settings.get("companion")
    if by_margin:
        measure = ""
    elif companion:
        measure = f"margin on {companion['name']}, "
    else:
        measure = "margin "

    contrasts = result.to_frame("margins").to_dict("records")
    return [
        (f"  {measure}{function}", _change_cells(contrast, "", as_share=True))
        for function, contrast in zip(("as subject", "elsewhere"), contrasts, strict=False)
    ]


def _group_cells(row: Mapping[Any, Any], score_label: str, *, by_margin: bool) -> Cells:
    """The cells for a row of the table "main"."""
    if by_margin:
        cells = _change_cells(row, "margin_", as_share=True)
        cells["log-prob"] = signed(row["log_prob_delta"], 2)
    else:
        cells = _change_cells(row, "log_prob_", as_share=False)
    cells[score_label] = f"{row['baseline']:.1f} to {row['ablated']:.1f}"
    return cells


def _change_cells(row: Mapping[Any, Any], prefix: str, *, as_share: bool) -> Cells:
    """A row's change with its interval, the random sets' change, and the plain mean's if that was measured."""
    intact = row.get(f"{prefix}baseline") or 0.0
    is_clear = (row.get(f"{prefix}baseline_low", intact) or 0.0) > 0  # a share of next to nothing would mislead

    def change(column: str) -> str:
        value = row.get(prefix + column)
        if not as_share:
            return signed(value, 2)
        if value is not None and pd.notna(value) and is_clear:
            return f"{signed(100 * value / intact, 0)}%"
        return "n/a"

    cells = {"ablated": change("delta"), "random": change("control_delta")}
    if change("low") != "n/a":
        cells["ablated"] += f" [{change('low')}, {change('high')}]"
    if f"{prefix}plain_mean_delta" in row:
        cells["plain mean"] = change("plain_mean_delta")
    return cells


def _align(rows: Sequence[tuple[str, Cells]]) -> list[str]:
    """Rows of a name and its cells, in the columns of the first row. A name is cut if its line would be too long."""
    _, headings = rows[0]
    widths = {column: 2 + max(len(cells.get(column, "")) for _, cells in rows) for column in headings}
    longest_name = max(len(name) for name, _ in rows)
    name_width = min(longest_name, WIDTH - sum(widths.values()))

    lines = []
    for name, cells in rows:
        if len(name) > name_width:
            name = f"{name[: name_width - 1]}…"
        columns = "".join(cells.get(column, "").rjust(width) for column, width in widths.items())
        lines.append((name.ljust(name_width) + columns).rstrip())
    return lines


def _intact_score_sentence(result: "Ablation") -> str:
    """How well the probe or the model does with nothing ablated, and on what."""
    settings = result.settings
    label = result.measures[0].label
    data = settings.get("score_on") or settings["data"]
    scored = f"{Path(data['name']).name} ({settings['split']})"
    if result.verdict.about == "model":
        return f"On {scored} the intact model's {label} is {result.baseline:.1f}%, where chance is 50%."

    baselines = []
    if result.twin is not None:
        baselines.append(f"an untrained model {result.twin:.1f}")
    if result.floors:
        baselines.append(f"the best rule {max(result.floors.values()):.1f}")
    against = f"; {', '.join(baselines)}" if baselines else ""
    return f"The probe on layer {result.layer} scores {result.baseline:.1f} {label} on {scored}{against}."


# What `print` and `details()` both show.


def _answers(result: "Ablation", *, figures: bool) -> tuple[str, str, str]:
    """The verdict's three answers. The first also says what ablating more units does, if that was tried."""
    matter, specific, reads = result.verdict.lines(figures=figures)
    if "wider" not in result.tables:
        return matter, specific, reads

    row = result.to_frame("wider").to_dict("records")[0]
    if pd.isna(row["beyond"]):
        effect = f"costs {signed(row['log_prob_delta'], 2)}"
    else:
        effect = f"changes it by {with_interval(row['beyond'], row['beyond_low'], row['beyond_high'], 2)}"
    return f"{matter} Ablating the best {row['count']} {effect} {result.verdict.unit}.", specific, reads


def _further_measurements(result: "Ablation") -> Iterator[str]:
    """A sentence for each further measurement that the call asked for."""
    if result.settings.get("control_sets") == "redirected":
        noun = result.verdict.noun
        yield f"No other {noun} are as strong, so each random set sends these ones' change through other {noun}."
    if fit := result.tables.get("dictionary"):
        yield f"The dictionary explains {fit['variance_explained'][0]:.0%} of its site's variance."
    if folds := result.settings.get("folds"):
        yield f"The study was cross-validated: each item was scored once, in one of {folds} folds."
    if "overlap" in result.tables or result.stability is None:
        yield from stability_lines(result.tables, result.settings, result.verdict.noun)
    else:  # a file of version 2 or 3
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


# What `details()` shows.


def detailed_findings(result: "Ablation") -> list[str]:
    """The verdict with its figures, and what it should be read beside."""
    matter, specific, reads = _answers(result, figures=True)
    lines = [matter, specific + _relative_changes(result), reads]

    baselines = baselines_line(result.floors, result.measures[0].label)
    if result.twin is not None:
        baselines += f" The same probe on an untrained model: {result.twin:.1f}."
    lines.append(baselines)

    if result.tables.get("too_small"):
        groups = ", ".join(f"{row.group} ({row.n})" for row in result.to_frame("too_small").itertuples())
        lines.append(f"Too few questions to show apart: {groups}.")
    lines += _further_measurements(result)

    if result.settings["protocol"]["uncertainty"] == "seeds":
        lines.append("The table's intervals are mean ± sd over seeds, and hold the questions and the selection fixed.")
    elif result.settings.get("seeds"):
        lines.append(f"Intervals are 95%, over {resampled(result.settings)} and over the seeds' fits and selections.")
    else:
        lines.append(
            f"Intervals are 95%, over {resampled(result.settings)}, with the selection and training data fixed."
        )
    return lines


def _relative_changes(result: "Ablation") -> str:
    """For the model's own answers, a sentence with the first two groups' changes as shares of their intact values."""
    rows = result.to_frame()[:2]
    if "chance" not in result.floors or len(rows) < 2 or not (rows["log_prob_baseline"] > 0).all():
        return ""
    shares = [f"{row.group} {row.log_prob_delta / row.log_prob_baseline:+.0%}" for row in rows.itertuples()]
    return f" As shares of what they were: {', '.join(shares)}."
