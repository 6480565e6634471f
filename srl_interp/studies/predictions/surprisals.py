"""`surprisal`: how unexpected each word is to a model, and whether it tells two conditions apart."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from srl_interp.data.identity import link_units, text_key
from srl_interp.data.spans import clean_text
from srl_interp.data.stimuli import Stimuli, Stimulus
from srl_interp.data.stimulus_loading import BUNDLED, load_stimuli
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.methods.surprisal import Scored, score_sentences
from srl_interp.models.loading import load_model
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Unit
from srl_interp.options.kinds import DataSource, ModelSource
from srl_interp.results.surprisal import Surprisal
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import Bootstrap, share_interval
from srl_interp.studies.setup import versions
from srl_interp.support.errors import DataError, caveats, check_choice

_NATS = {"bits": math.log(2), "nats": 1.0}
_SIDES = ("before", "region", "after")


def _plain_sentences(source: Any) -> list[str] | None:
    """The texts, if the source is a sentence or a list of them and not a table or a path."""
    if isinstance(source, str):
        is_file = source in BUNDLED or os.path.exists(source) or " " not in source or Path(source).suffix[1:].isalpha()
        return None if is_file else [source]
    if (
        isinstance(source, Stimuli | os.PathLike | Mapping)
        or hasattr(source, "columns")
        or not hasattr(source, "__len__")
    ):
        return None
    return list(source) if len(source) and all(isinstance(text, str) for text in source) else None


def _word_rows(scored: Sequence[Scored], scale: float) -> Iterator[dict[str, Any]]:
    for number, own in enumerate(scored):
        region = own.stimulus.region
        for position, ((start, end), tokens) in enumerate(own.words(), 1):
            side = region and _SIDES[(end > region[0]) + (start >= region[1])]
            measures = {"sentence_number": number, "position": position, "word": own.stimulus.sentence[start:end]}
            value = own.tokens[tokens].sum() / scale if len(tokens) else None
            yield own.stimulus.row({**measures, "part": side, "tokens": len(tokens), "surprisal": value})


def _compare(pairs: Sequence[tuple[Scored, Scored]], part: str, scale: float, seed: int) -> dict[str, Any]:
    """How often, and by how much, the first of each pair is the less surprising. A pair counts once."""
    distinct = {(text_key(a.stimulus.sentence), text_key(b.stimulus.sentence)): (a, b) for a, b in pairs}.values()
    gaps = np.array([b.total(part) - a.total(part) for a, b in distinct]) / scale
    units = link_units((a.stimulus.item, a.stimulus.sentence) for a, _ in distinct)
    units, gaps = [unit for unit, gap in zip(units, gaps, strict=True) if np.isfinite(gap)], gaps[np.isfinite(gaps)]
    row: dict[str, Any] = {"compares": part, "items": len(set(units)), "pairs": len(gaps)}
    if not len(gaps):
        return row | dict.fromkeys(("accuracy", "accuracy_low", "accuracy_high", "difference", "low", "high"))
    bootstrap, right = Bootstrap(units, seed, by_name=True), gaps > 1e-6
    row |= dict(
        zip(
            ("accuracy", "accuracy_low", "accuracy_high"),
            (right.mean(), *share_interval(right, bootstrap)),
            strict=True,
        )
    )
    return row | dict(zip(("difference", "low", "high"), (gaps.mean(), *bootstrap.interval(gaps)), strict=True))


def _contrast_tables(stimuli: Stimuli, scored: Sequence[Scored], scale: float, seed: int) -> dict[str, Any]:
    found = {id(own.stimulus): own for own in scored}
    pairs = [(found[id(a)], found[id(b)]) for a, b in stimuli.pairs if id(a) in found and id(b) in found]
    if not pairs or not stimuli.contrast:
        return {"contrasts": tabulate([])}
    names = {"expected": stimuli.contrast[0], "other": stimuli.contrast[1]}
    groups = [
        {
            "group": level,
            **_compare([pair for pair in pairs if pair[0].stimulus.within == level], stimuli.compares, scale, seed),
        }
        for level in sorted({a.stimulus.within for a, _ in pairs if a.stimulus.within})
    ]
    if any(a.stimulus.region for a, _ in pairs):
        groups.append(
            {"group": "all", **_compare(pairs, "sentence" if stimuli.compares == "region" else "region", scale, seed)}
        )
    contrasts = tabulate([names | _compare(pairs, stimuli.compares, scale, seed)])
    return {"contrasts": contrasts, **({"groups": tabulate(groups)} if groups else {})}


def _part_rows(scored: Sequence[Scored], stimuli: Stimuli, scale: float, seed: int) -> Iterator[dict[str, Any]]:
    """Each condition's mean surprisal before, in and after the region, and in the whole sentence."""
    for condition in stimuli.conditions or [None]:
        own = [one for one in scored if one.stimulus.condition == condition]
        sums = {"sentence": [(one, one.total("sentence")) for one in own]}
        for index, side in enumerate(_SIDES):
            parts = ((one, np.split(one.tokens, [one.framed.gold[0], one.framed.gold[1] + 1])[index]) for one in own)
            sums[side] = [(one, part.sum()) for one, part in parts if one.stimulus.region and len(part)]
        for part in (*_SIDES, "sentence"):
            if kept := [(one.stimulus, total / scale) for one, total in sums[part] if np.isfinite(total)]:
                values, units = (
                    np.array([total for _, total in kept]),
                    link_units((s.item, s.sentence) for s, _ in kept),
                )
                low, high = Bootstrap(units, seed, by_name=True).interval(values)
                place = {"condition": condition, "part": part, "n": len(kept)}
                yield place | {"surprisal": values.mean(), "low": np.maximum(low, 0), "high": high}


@plain_torch()
def surprisal(
    model: ModelSource,
    stimuli: DataSource,
    *,
    unit: Unit = "bits",
    correct_spaces: bool = False,
    bos: bool = True,
    columns: Mapping[str, str] | None = None,
    contrast: Sequence[str] | None = None,
    seed: int = 42,
) -> Surprisal:
    """Measure how unexpected each word is to a model, and compare the conditions of some stimuli.

    A word's surprisal is minus the log of its probability, summed over its tokens. A masked model sees the whole
    sentence but for the token and the rest of its word, so its values are pseudo-log-likelihoods.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        stimuli: What `load_stimuli` reads or returns, or a list of sentences.
        unit: The unit of surprisal.
        correct_spaces: Count the probability that a word ends, in place of that of the space before it.
        bos: Start a decoder's input with its BOS token. Without it the first word has no value.
        columns: For a table with headers of its own, our name for a column → the table's, such as item → ItemNum.
        contrast: The condition that should be the likelier, and the one to compare it with.
        seed: Fixes the bootstrap.

    Returns:
        A `Surprisal`, with the tables "words", "sentences" and "contrasts".

    Examples:
        >>> list(si.surprisal("pythia-70m", ["The cook left early."]).to_frame("words")["word"])
        ['The', 'cook', 'left', 'early.']
    """
    check_choice("unit", unit, _NATS)
    if (texts := _plain_sentences(stimuli)) is None:
        loaded = load_stimuli(stimuli, columns=columns, contrast=contrast)
    elif blank := [number for number, text in enumerate(texts, 1) if not clean_text(text)]:
        raise DataError(f"Sentence {blank[0]} is empty.")
    else:
        loaded = Stimuli(name="sentences", rows=tuple(Stimulus(sentence=clean_text(text)) for text in texts))
    runner, scale, warnings = Runner(load_model(model), Cache(None)), _NATS[unit], list(loaded.notes)
    if not (scored := score_sentences(runner, loaded.rows, bos=bos, correct_spaces=correct_spaces)):
        raise DataError(f"No sentence fits the model's context of {runner.model.context} tokens. Use shorter ones.")
    if lost := len(loaded.rows) - len(scored):
        warnings.append(
            f"{lost} sentences were skipped, and their contrasts: they are longer than the model's context."
        )
    if not bos and runner.model.causal:
        warnings.append("Without a BOS the first word has no value, and a sentence's sum leaves out its first token.")
    sums = [
        {"surprisal": own.total("sentence") / scale, "region_surprisal": own.total("region") / scale} for own in scored
    ]
    sentences = tabulate(
        own.stimulus.row({"sentence_number": number, "tokens": own.framed.size, **sums[number]})
        for number, own in enumerate(scored)
    )
    tables = {
        "main": tabulate(_part_rows(scored, loaded, scale, seed)),
        **_contrast_tables(loaded, scored, scale, seed),
    }
    options = {"unit": unit, "correct_spaces": correct_spaces, "bos": bos, "seed": seed, "versions": versions()}
    return Surprisal(
        unit=unit,
        masked=not runner.model.causal,
        tables=tables | {"sentences": sentences, "words": tabulate(_word_rows(scored, scale))},
        settings={"model": runner.identity, "data": loaded.describe(), "sentences": texts, **options},
        warnings=caveats(warnings),
    )
