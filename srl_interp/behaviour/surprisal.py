"""`surprisal`: the model's own probabilities of sentences word by word, or of the answers to prompts and events."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from srl_interp.arguments import DataSource, FromText, ModelSource, parse_words
from srl_interp.behaviour.results import Answers, Surprisal, clear_sign
from srl_interp.behaviour.words import SIDES, Scored, SurprisalTables, score_sentences
from srl_interp.data.crossing import ELSEWHERE, SUBJECT
from srl_interp.data.splits import items_where, sameness
from srl_interp.data.stimuli.columns import in_natural_order, levels_of_column
from srl_interp.data.stimuli.designs import stimuli_by
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.loading import BUNDLED, load_stimuli
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus
from srl_interp.data.stimuli.text import oddity_notes
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.engine.texts import UNKNOWN_REGION, as_turn, cut_warnings, has_unknown_region, unknown_warnings
from srl_interp.errors import DataError, OptionError, caveats, check_choice, skip_warnings, suggest
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Protocol, Split, Unit
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.answers import AnswerScorer, Choice, Choices, open_choices
from srl_interp.scoring.outcome import SCORE_SIGNS, by_construction
from srl_interp.scoring.scorer import ItemMask, ItemValues, bootstrap_of, column_texts
from srl_interp.stats.bootstrap import Bootstrap, share_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.study import describe_scorer, refuse_options

MOST_GROUPS = 30
_NATS = {"bits": math.log(2), "nats": 1.0}
_NAME_OR_PATH = re.compile(r"[-A-Za-z0-9_~./\\:]*[A-Za-z0-9/]|.*\.(?i:csv|tsv|txt|xlsx?|jsonl?|gz|zip)")

Columns = Annotated[str | Sequence[str] | None, FromText(parse_words, "Split by commas.", repeats=True)]
"""A column of the stimuli, or several."""


@plain_torch()
def surprisal(
    model: ModelSource,
    stimuli: DataSource,
    *,
    unit: Unit = "bits",
    correct_spaces: bool = False,
    bos: bool = True,
    chat: bool = False,
    twin: bool = True,
    split: Split | None = None,
    limit: int | None = None,
    by: Columns = None,
    columns: Mapping[str, str | None] | None = None,
    contrast: Sequence[str] | None = None,
    sheet: str | None = None,
    seed: int = 42,
) -> Surprisal | Answers:
    """Measure how unexpected each word is to a model, compare conditions, or score its answers to prompts.

    A word's surprisal is minus the log of its probability, summed over its tokens. A masked model sees the whole
    sentence but for the token and the rest of its word, so its values are pseudo-log-likelihoods.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        stimuli: What `load_stimuli` reads or returns, or a list of sentences.
        unit: The unit of surprisal.
        correct_spaces: Count the probability that a word ends, in place of that of the space before it.
        bos: Start a decoder's input with its BOS token. Without it the first word has no value.
        chat: Give each text to the model as a user's turn, in its tokenizer's own template.
        twin: For events, also score an untrained model of the same architecture.
        split: For prompts or events with a column split, the one to score. By default it is dev, or the only one.
        limit: For prompts or events, sample about this many prompts.
        by: A column, or several. The table "groups" then has the result for each of its values. A design with more
            than two factors gets its 2 × 2 tables at each level of the factors that are named here.
        columns: For a table with headers of its own, our name for a column → the table's, such as item → ItemNum.
        contrast: The condition that should be the likelier, and the one to compare it with.
        sheet: For a workbook, the sheet to read.
        seed: Fixes the bootstrap.

    Returns:
        A `Surprisal`, with the tables "words", "sentences" and "contrasts". For prompts or events, `Answers`.

    Examples:
        >>> list(si.surprisal("pythia-70m", ["The cook left early."]).to_frame("words")["word"])
        ['The', 'cook', 'left', 'early.']
    """
    check_choice("unit", unit, _NATS)
    by_columns = _check_by(by)
    texts = _plain_sentences(stimuli)
    if texts is None:
        loaded = load_stimuli(stimuli, columns=columns, contrast=contrast, sheet=sheet)
    else:
        loaded = _as_stimuli(texts, {"columns": columns, "contrast": contrast, "sheet": sheet, "by": by})

    if isinstance(loaded, Prompts):
        refuse_options("prompts", correct_spaces=correct_spaces, bos=not bos)
    else:
        refuse_options("sentences", twin=not twin, split=split, limit=limit)
        if chat:
            refuse_options("sentences in a chat template", bos=not bos)
    groups = stimuli_by(loaded, by_columns) if by_columns and not isinstance(loaded, Prompts) else {}
    reader = load_model(model)
    runner = Runner(reader.in_chat() if chat else reader, Cache(None))

    if isinstance(loaded, Prompts):
        protocol = Protocol(others=0)
        choices = open_choices(
            runner.model, protocol, loaded, loaded.find_role(None), split=split, limit=limit, seed=seed
        )
        return _score_answers(AnswerScorer(runner, protocol, choices), unit, by=by_columns, with_untrained=twin)
    return _score_sentences(
        runner, loaded, texts, unit, by=by_columns, groups=groups, bos=bos, correct_spaces=correct_spaces, seed=seed
    )


def _check_by(by: Any) -> tuple[str, ...]:
    if by is None:
        return ()
    columns = [by] if isinstance(by, str) else by
    if not isinstance(columns, list | tuple) or not columns or not all(isinstance(name, str) for name in columns):
        raise OptionError(f"by= names a column of the stimuli or several, as in by='voice'; not {by!r:.60}.")
    return tuple(dict.fromkeys(columns))


# Sentences.


def _plain_sentences(source: Any) -> list[str] | None:
    """The texts, if the source is a sentence or a list of them and not a table or a path."""
    if isinstance(source, str):
        return None if source in BUNDLED or os.path.exists(source) or _NAME_OR_PATH.fullmatch(source) else [source]
    if isinstance(source, Stimuli | Mapping) or hasattr(source, "columns") or not hasattr(source, "__len__"):
        return None
    return list(source) if len(source) and all(isinstance(text, str) for text in source) else None


def _as_stimuli(texts: Sequence[str], reading: Mapping[str, Any]) -> Stimuli:
    if unused := [name for name, value in reading.items() if value is not None]:
        raise OptionError(f"{unused[0]}= is for a table, and these are plain sentences.")
    if blank := [number for number, text in enumerate(texts, 1) if not text.strip()]:
        raise DataError(f"Sentence {blank[0]} is empty.")
    notes = oddity_notes([(text, number) for number, text in enumerate(texts, 1)], "The sentences")
    return Stimuli(name="sentences", rows=tuple(Stimulus(sentence=text) for text in texts), notes=tuple(notes))


def _word_rows(scored: Sequence[Scored], scale: float) -> Iterator[dict[str, Any]]:
    for number, one in enumerate(scored):
        region, numbered = one.stimulus.region, one.stimulus.numbered
        for position, ((start, end), tokens) in enumerate(one.words(), 1):
            row = {"sentence_number": number, "position": position, "word": one.stimulus.sentence[start:end]}
            row["part"] = region and SIDES[(end > region[0]) + (start >= region[1])]
            if numbered:
                row["region_number"] = max((key for key, span in numbered.items() if span[0] <= start), default=None)
            value = one.tokens[tokens].sum() / scale if len(tokens) else None
            yield one.stimulus.row({**row, "tokens": len(tokens), "surprisal": value})


def _sentence_rows(model: Model, scored: Sequence[Scored], scale: float) -> Iterator[dict[str, Any]]:
    numbers = sorted({number for one in scored for number in one.stimulus.numbered})
    for number, one in enumerate(scored):
        parts = {"surprisal": "sentence", "region_surprisal": "region", **{f"region_{n}": n for n in numbers}}
        totals = {column: one.total(part) / scale for column, part in parts.items()}  # type: ignore[arg-type]
        row: dict[str, Any] = {"sentence_number": number, "tokens": one.framed.size, **totals}
        if model.chat:
            row["scored_text"] = "".join(as_turn(model.tokenizer, one.stimulus.sentence))
        yield one.stimulus.row(row)


def _sentence_size_warnings(tables: Mapping[str, Mapping[str, Sequence[Any]]]) -> tuple[str, ...]:
    """The warning that the comparisons rest on few items. Plain sentences are compared with nothing, and get none."""
    counts = [tables[name]["items"][0] for name in ("contrasts", "factors", "predictions") if tables.get(name)]
    return size_warnings(min(counts), "items") if counts else ()


def _score_sentences(
    runner: Runner,
    stimuli: Stimuli,
    texts: list[str] | None,
    unit: Unit,
    *,
    by: Sequence[str],
    groups: Mapping[str, Stimuli],
    bos: bool,
    correct_spaces: bool,
    seed: int,
) -> Surprisal:
    """Each word's surprisal, and the conditions' contrasts.

    Args:
        texts: The sentences, if they came as strings.
        groups: The stimuli at each level of the columns `by`.
    """
    model, scale = runner.model, _NATS[unit]
    if not bos and not model.causal:
        raise OptionError("bos= applies to decoders. A masked model's input always has its frame.")
    fitting = score_sentences(runner, stimuli.rows, bos=bos, correct_spaces=correct_spaces)
    if not fitting:
        raise DataError(f"No sentence fits the model's context of {model.context} tokens. Use shorter ones.")
    scored = [one for one in fitting if not has_unknown_region(model, one.framed, one.stimulus.region)]
    if not scored:
        raise DataError(f"{model.name} can score no sentence: in each, {UNKNOWN_REGION}. Use another model.")

    measured = SurprisalTables(stimuli, scored, model.causal, scale, seed)
    tables = {"main": tabulate(measured.means()), "contrasts": tabulate(measured.contrasts())}
    if by:
        contrasts, cells, factors = measured.by_level(groups)
    else:
        contrasts = list(measured.groups())
        cells, factors = measured.factorial()
    further = {"groups": contrasts, "cells": cells, "factors": factors, "predictions": list(measured.predictions())}
    tables |= {name: table for name, rows in further.items() if (table := tabulate(rows))}
    tables["sentences"] = tabulate(_sentence_rows(model, scored, scale))
    tables["words"] = tabulate(_word_rows(scored, scale))

    warnings = [
        *stimuli.notes,
        *skip_warnings(len(stimuli.rows) - len(fitting), "sentences", "they are longer than the model's context"),
        *skip_warnings(len(fitting) - len(scored), "sentences", UNKNOWN_REGION),
        *unknown_warnings(model, (one.framed for one in scored)),
        *_sentence_size_warnings(tables),
        *cut_warnings([(one.framed, one.stimulus.region) for one in scored]),
        *measured.warnings,
    ]
    if not bos:
        warnings.append("Without a BOS the first word has no value, and a sentence's sum leaves out its first token.")
    settings = {
        "model": runner.identity,
        "data": stimuli.describe(),
        "sentences": texts,
        "unit": unit,
        "correct_spaces": correct_spaces,
        "bos": bos,
        "by": by or None,
        "chat": model.chat,
        "seed": seed,
        "versions": versions(),
    }
    overall = measured.overall()
    return Surprisal(
        interval=None if overall["items"] < 2 else (max(float(overall["low"]), 0.0), float(overall["high"])),
        unit=unit,
        masked=not model.causal,
        tables=tables,
        settings=settings,
        warnings=caveats(warnings),
    )


# Prompts and events.


def _margin_row(
    items: Sequence[Choice], margins: ItemValues, among: ItemMask, seed: int, comparisons: int
) -> dict[str, Any]:
    """The margin and the accuracy of some of the prompts."""
    low, high = bootstrap_of(items, seed).interval(margins, among, comparisons=comparisons)
    is_right = margins[among] > 1e-6
    own_bootstrap = bootstrap_of(items_where(items, among), seed)
    accuracy_low, accuracy_high = share_interval(is_right, own_bootstrap)
    return {
        "n": int(among.sum()),
        "items": own_bootstrap.count,
        "margin": margins[among].mean(),
        "low": low,
        "high": high,
        "accuracy": is_right.mean(),
        "accuracy_low": accuracy_low,
        "accuracy_high": accuracy_high,
    }


def _main_rows(items: Sequence[Choice], margins: ItemValues, seed: int) -> Iterator[dict[str, Any]]:
    """The margin and the accuracy of all the prompts, and of each condition, construction and voice or frame."""
    columns = ["condition", "construction", "voice"]
    if items[0].prompt and items[0].prompt.event:
        columns.append("frame")
    labels = ([item.column(name) for name in columns] for item in items)
    names = np.array([", ".join(str(part) for part in parts if part is not None) for parts in labels])

    yield {"group": "all", **_margin_row(items, margins, np.ones(len(items), bool), seed, comparisons=1)}
    if 1 < len(set(names)) <= MOST_GROUPS:
        groups = [name for name in dict.fromkeys(names.tolist()) if name]
        for name in groups:
            yield {"group": name, **_margin_row(items, margins, names == name, seed, comparisons=len(groups))}


def _score_columns(
    bootstrap: Bootstrap, halves: Mapping[str, tuple[ItemValues, ItemMask, ItemMask, int]], comparisons: int
) -> dict[str, Any]:
    """Each score with its interval. A score is half the sum or the difference of some values' means in two groups."""
    columns: dict[str, Any] = {}
    for score, (values, one, other, sign) in halves.items():
        estimate, low, high = bootstrap.half_sum(values, one, other, sign, comparisons)
        columns |= {f"{score}_score": estimate, f"{score}_low": low, f"{score}_high": high}
    return columns


def _score_rows(
    items: Sequence[Choice], functions: np.ndarray, margins: ItemValues, untrained: ItemValues | None, seed: int
) -> Iterator[dict[str, Any]]:
    """The role, position and order scores, over all the prompts and then by construction."""
    bootstrap, orders = bootstrap_of(items, seed), column_texts(items, "order")
    groups = list(by_construction(items, functions == SUBJECT, functions == ELSEWHERE))
    for number, (name, subject, elsewhere) in enumerate(groups):
        both = subject | elsewhere
        halves = {score: (margins, subject, elsewhere, sign) for score, sign in SCORE_SIGNS.items()}
        if {"first", "second"} <= set(orders[both]):
            halves["order"] = margins, both & (orders == "first"), both & (orders == "second"), -1
        if untrained is not None:
            halves["twin_role"] = untrained, subject, elsewhere, 1

        scores = _score_columns(bootstrap, halves, comparisons=len(groups) - 1 if number else 1)
        yield {"construction": name, "n": int(both.sum()), **scores}


def _prompts_by(items: Sequence[Choice], by: Sequence[str]) -> dict[str, ItemMask]:
    """The prompts at each level of some columns. Those without a value have the level "none"."""
    levels = []
    for column in by:
        values = [item.column(column) for item in items]
        if all(value is None for value in values):
            known = [name for name in items[0].row({}) if items[0].column(name) is not None]
            raise OptionError(f"No scored prompt has a value in the column {column!r}. {suggest(column, known)}")
        levels.append(levels_of_column(values))
    names = np.array([", ".join(parts) for parts in zip(*levels, strict=True)])
    return {name: names == name for name in in_natural_order(names.tolist())}


def _rows_by(
    items: Sequence[Choice], groups: Mapping[str, ItemMask], functions: np.ndarray, margins: ItemValues, seed: int
) -> Iterator[dict[str, Any]]:
    """Each group's margin and accuracy, and its role and position scores if it has both functions."""
    for name, among in groups.items():
        row = {"group": name, **_margin_row(items, margins, among, seed, comparisons=len(groups))}
        subject, elsewhere = among & (functions == SUBJECT), among & (functions == ELSEWHERE)
        if subject.any() and elsewhere.any():
            halves = {score: (margins, subject, elsewhere, sign) for score, sign in SCORE_SIGNS.items()}
            row |= _score_columns(bootstrap_of(items, seed), halves, comparisons=len(groups))
        yield row


def _tracks(row: dict[str, Any]) -> str:
    """What the intervals of the scores over all constructions show."""
    if clear_sign(row, "role") < 0:
        return "reversed"
    tracks_position = clear_sign(row, "position") or clear_sign(row, "order")
    if clear_sign(row, "role") > 0:
        return "both" if tracks_position else "roles"
    return "position" if tracks_position else "neither"


def _prompt_size_warnings(choices: Choices, units: int) -> list[str]:
    """The warning that few items were scored, with the likely cause if the stimuli have more rows than that."""
    warnings, prompts = size_warnings(units, choices.unit_noun), len(choices.splits.scored)
    rows = prompts // choices.stimuli.prompts_per_event if isinstance(choices.stimuli, Events) else prompts
    if choices.limit is not None and prompts >= choices.limit:
        return [f"{warning} A higher limit= scores more of them." for warning in warnings]
    if units < rows:
        return [f"{warning} {sameness(choices.splits.noun)}" for warning in warnings]
    return list(warnings)


def _score_answers(scorer: AnswerScorer, unit: Unit, *, by: Sequence[str], with_untrained: bool) -> Answers:
    """Each prompt's margin, and where role is crossed with function, whether the model follows role or position."""
    choices, seed = scorer.items, scorer.seed
    items = choices.scored(choices.role)
    functions = np.array([item.function_of(choices.role) for item in items])
    is_crossed = {SUBJECT, ELSEWHERE} <= set(functions)
    if not is_crossed and not with_untrained:
        raise OptionError(
            f"twin= does not apply, since {choices.name} has no column function with the Agent as subject and "
            "elsewhere. Leave it out."
        )

    groups = _prompts_by(items, by) if by else {}

    def margins_of(one: AnswerScorer, label: str) -> ItemValues:
        return np.asarray(one.score(items, [None], label)[0][MARGIN.name][0] / _NATS[unit])

    margins, units = margins_of(scorer, "Scoring"), bootstrap_of(items, seed).count
    examples = [item.row({"margin": margin}) for item, margin in zip(items, margins, strict=True)]
    tables = {"main": tabulate(_main_rows(items, margins, seed)), "examples": tabulate(examples)}
    if by:
        tables["groups"] = tabulate(_rows_by(items, groups, functions, margins, seed))
    tracks = None
    if is_crossed:
        untrained = margins_of(scorer.untrained(), "Scoring an untrained model") if with_untrained else None
        scores = list(_score_rows(items, functions, margins, untrained, seed))
        tables["roles"] = tabulate(scores)
        tracks = None if too_few(units, choices.unit_noun) else _tracks(scores[0])

    settings = {
        "model": scorer.runner.identity,
        **choices.describe(),
        "readout": describe_scorer(scorer),
        "sentences": None,
        "unit": unit,
        "chat": scorer.model.chat,
        "twin": with_untrained,
        "by": by or None,
        "versions": versions(),
    }
    return Answers(
        unit=unit,
        masked=not scorer.model.causal,
        tracks=tracks,
        tables=tables,
        settings=settings,
        warnings=caveats([*choices.warnings(), *_prompt_size_warnings(choices, units)]),
    )
