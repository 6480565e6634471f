"""`compare`: the paired difference of two ablations, and the overlap of their neurons."""

import pandas as pd

from srl_interp.data.identity import text_key
from srl_interp.data.roles import canonical_role
from srl_interp.results.ablation import Ablation
from srl_interp.results.base import Result
from srl_interp.results.effects import Comparison
from srl_interp.results.loading import load_result
from srl_interp.results.provenance import same_model
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.sample_size import size_warnings
from srl_interp.support.errors import OptionError, caveats, check_count, skip_warnings
from srl_interp.support.files import PathLike


def _open(source: Result | PathLike) -> Ablation:
    result = source if isinstance(source, Result) else load_result(source)
    if not isinstance(result, Ablation):
        raise OptionError(f"compare takes two results of ablate, not a {result.kind} result.")
    return result


def given_target(result: Result) -> Removal | None:
    """A result's target, if it was given and not selected."""
    given = any(result.settings.get(key) for key in ("target_given", "neurons", "heads"))
    return getattr(result, "target", None) if given else None


def _questions(result: Ablation) -> pd.DataFrame:
    """The rows by example, under an index that is the same for a question however its text is spelled."""
    rows = result.examples().drop_duplicates(["id", "role"]).sort_values(["id", "role"])
    texts = rows.filter(["sentence", "question", "answer", "other_sentence"]).map(text_key).agg("\n".join, axis=1)
    return rows.set_index((texts + "\n" + texts.groupby(texts).cumcount().astype(str)).to_numpy())


def compare(a: Result | PathLike, b: Result | PathLike, *, role: str | None = None, seed: int = 42) -> Comparison:
    """Compare two ablations on the questions that both scored.

    Args:
        a: A result of `ablate`, or its file.
        b: Another.
        role: The role whose questions are compared; a's by default. So Agent neurons and Time neurons are compared on
            Agent questions.
        seed: Fixes everything that is drawn at random.

    Returns:
        A `Comparison`: the paired difference, and the overlap of the neurons.

    Examples:
        >>> options = {"data": "minimal-pairs", "limit": 40, "layer": 2}
        >>> a, b = (si.ablate("pythia-70m", neurons={0: [1, n]}, **options) for n in (2, 3))
        >>> si.compare(a, b).shared_neurons
        1
    """
    first, second = _open(a), _open(b)
    if first.measures != second.measures:
        raise OptionError("The two results come from readouts with different measures, so they cannot be paired.")
    role, (shown, judged) = role or first.role, first.measures
    measures = {f"delta_{shown.name}": shown.change_axis, f"delta_{judged.name}": judged.change_axis}
    measures[f"baseline_{shown.name}"] = f"Intact {shown.label} ({shown.unit})"
    left, right = (_questions(result) for result in (first, second))
    wanted = role.casefold(), canonical_role(role).casefold()
    both = left.index.intersection(right.index).sort_values()
    in_a, in_b = (rows.loc[both, "role"].str.casefold().isin(wanted).to_numpy() for rows in (left, right))
    if len(shared := both[in_a & in_b]) < 2:
        raise OptionError(
            f"The two results share {len(shared)} {role} questions. Run both with the same data, split, limit and seed."
        )
    left, right = left.loc[shared], right.loc[shared]
    bootstrap, rows = Bootstrap.of_rows(left, check_count("seed", seed, 0)), []
    differences = pd.DataFrame({f"{column}_difference": left[column] - right[column] for column in measures})
    for column, name in measures.items():
        gap = differences[f"{column}_difference"].to_numpy(float)
        low, high = bootstrap.interval(gap)
        means = {"a": left[column].mean(), "b": right[column].mean(), "difference": gap.mean()}
        rows.append({"measure": name, **means, "low": low, "high": high})
    warnings = [f"{name}: {warning}" for name, result in (("a", first), ("b", second)) for warning in result.warnings]
    warnings += skip_warnings(int((in_a != in_b).sum()), "questions", f"only one of the results labels them {role}")
    warnings += size_warnings(len(set(bootstrap.units)), "sentences or items that both results share")
    if first.settings["protocol"]["metric"] != second.settings["protocol"]["metric"]:
        warnings.append("One result measures F1 in words and the other in subwords, which adds to their difference.")
    if any(result.settings["protocol"]["seeds"] > 1 for result in (first, second)):
        warnings.append("Scores are means over seeds, and the intervals leave out the variation between seeds.")
    ours, theirs = ({(k, i) for k, indices in r.places.items() for i in indices} for r in (first, second))
    alike = first.verdict.noun == second.verdict.noun and first.verdict.noun in ("neurons", "heads")
    same = alike and same_model(first.settings["model"], second.settings["model"])
    sides = {name: {"source": f"{r.role}, {r.source}", **r.settings} for name, r in (("a", first), ("b", second))}
    questions = left.drop(
        columns=[name for name in left if name.startswith(("baseline_", "ablated_", "delta_", "control_"))]
    )
    return Comparison(
        questions=len(shared),
        difference=rows[0]["difference"],
        interval=(rows[0]["low"], rows[0]["high"]),
        shared_neurons=len(ours & theirs) if same else None,
        jaccard=len(ours & theirs) / len(ours | theirs) if same else None,
        targets=(given_target(first), given_target(second)),
        settings={**sides, "readout": first.settings.get("readout"), "role": role, "seed": seed},
        warnings=caveats(warnings),
        tables={"main": tabulate(rows), "examples": tabulate(questions.join(differences))},
    )
