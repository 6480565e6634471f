"""An ablation in plain sentences: the five lines that are printed, and those that an option asked for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .wording import bracket, signed

if TYPE_CHECKING:
    from .ablation import Ablation

_CHOSEN = {
    "attribution": "chosen by their effect",
    "contrast": "chosen as the most active for it",
    "pca": "chosen by principal components",
}


def _removed(result: "Ablation") -> str:
    settings, blocks = result.settings, sorted(result.places)
    given = any(settings.get(key) for key in ("target_given", "neurons", "heads"))
    data = "the scored data" if settings["protocol"]["select_on"] == "scored" else "training data"
    how = "as given" if given else f"{_CHOSEN.get(settings.get('select') or '', 'fitted')} on {data}"
    place = "layer" if result.verdict.noun == "directions" else "block"
    where = f"{place}s {blocks[0]} to {blocks[-1]}" if blocks[1:] else f"{place} {blocks[0] if blocks else 0}"
    return f"Removed for {result.verdict.role}: {result.amount} in {where}, {how} ({result.source})."


def _cost(result: "Ablation") -> str:
    (shown, judged), matter, noun = result.measures, result.verdict.matter, result.verdict.noun
    line = f"Cost: {shown.label} goes from {result.baseline:.1f} to {result.ablated:.1f}"
    if result.control_delta is None:
        return f"{line}. No random {noun} were removed to compare with."
    kind = "that push as hard" if result.settings["protocol"]["match"] == "change" else "that match them"
    line += f", and to {result.baseline + result.control_delta:.1f} if random {noun} {kind} are removed instead."
    if matter.estimate is not None:
        change = f"{signed(matter.estimate, 2)} {judged.unit} {bracket(matter.interval, 2)}"
        line += f" Compared with those, the {judged.label} changes by {change}."
    return line


def _wider(result: "Ablation") -> str:
    if "wider" not in result.tables:
        return ""
    row = result.to_frame("wider").to_dict("records")[0]
    beyond = f"{signed(row['beyond'], 2)} {bracket((row['beyond_low'], row['beyond_high']), 2)} beyond random ones"
    change = f"{signed(row['log_prob_delta'], 2)} {result.verdict.unit}"
    against = "with no random set to match" if row["beyond"] is None else f"or {beyond}"
    return f" Removing the best {row['count']} gives {change}, {against}."


def _strength(result: "Ablation") -> str:
    baselines = {f"a rule with no model: {name}": value for name, value in result.floors.items()}
    baselines |= {} if result.twin is None else {"the same readout on an untrained model": result.twin}
    shown = result.measures[0]
    if "chance" in result.floors:
        return (
            f"With nothing removed, the model chooses rightly in {result.baseline:.1f}% of cases, where chance is 50%."
        )
    line = f"With nothing removed, the readout at layer {result.layer} scores {result.baseline:.1f} {shown.label}"
    if not baselines:
        return f"{line}."
    best = max(baselines, key=baselines.__getitem__)
    twin = "" if result.twin in (None, baselines[best]) else f" On an untrained model it scores {result.twin:.1f}."
    return f"{line}. Its strongest baseline scores {baselines[best]:.1f} ({best}).{twin}"


def brief(result: "Ablation") -> list[str]:
    """What was removed, what that cost, what it means in two lines, and how good the readout is."""
    matter, specific, reads = result.verdict.lines(figures=False)
    return [_removed(result), _cost(result), f"{matter}{_wider(result)} {specific}", reads, _strength(result)]


def requested(result: "Ablation") -> Iterator[str]:
    """A sentence for each further measurement that the call asked for."""
    if fit := result.tables.get("dictionary"):
        yield f"The dictionary explains {fit['variance_explained'][0]:.0%} of its site's variance."
    if result.stability is not None:
        yield (
            f"Each question was scored once, in one of {result.settings['folds']} folds. Two folds' selections "
            f"overlap by {result.stability:.0%} on average (Jaccard's index)."
        )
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
    twin = "" if result.twin is None else f" The same readout on an untrained model: {result.twin:.1f}."
    yield result.floors_line(result.floors, result.measures[0].label) + twin
    if result.tables.get("too_small"):
        small = ", ".join(f"{row.group} ({row.n})" for row in result.to_frame("too_small").itertuples())
        yield f"Too few questions to show apart: {small}."
