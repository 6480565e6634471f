"""`surprisal` on prompts or events: does the model's own answer follow who did what?

`surprisal`: how unexpected each word is to a model, and whether it tells two conditions apart.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from srl_interp.ablation.verdict import SIGNS, by_construction
from srl_interp.arguments import DataSource, ModelSource
from srl_interp.behaviour.results import Answers, Surprisal
from srl_interp.behaviour.words import SIDES, Scored, SurprisalTables, score_sentences
from srl_interp.data.stimuli.loading import BUNDLED, load_stimuli
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.stimuli.sentences import Stimuli, Stimulus
from srl_interp.data.stimuli.text import oddity_notes
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.engine.texts import UNKNOWN_REGION, as_turn, cut_warnings, has_unknown_region, unknown_warnings
from srl_interp.errors import DataError, OptionError, caveats, check_choice, skip_warnings
from srl_interp.ledger import Options
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Protocol, Split, Unit
from srl_interp.results.provenance import versions
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.answers import Choice, PromptTask, open_task
from srl_interp.scoring.scorer import Sides, Values
from srl_interp.scoring.splits import sameness
from srl_interp.stats.bootstrap import share_interval
from srl_interp.stats.verdicts import size_warnings, too_few

ROUNDING = 1e-4
"""A score within this of zero is not taken for more, however narrow its interval."""
MOST_GROUPS = 30


def _group_rows(task: PromptTask, items: Sequence[Choice], margins: Values) -> Iterator[dict[str, Any]]:
    labels = ([item.column(name) for name in ("condition", "construction", "voice")] for item in items)
    names = np.array([", ".join(str(part) for part in parts if part is not None) for parts in labels])
    known = [name for name in dict.fromkeys(names.tolist()) if name and 1 < len(set(names)) <= MOST_GROUPS]
    bootstrap = task.bootstrap(items)
    for number, (name, among) in enumerate(
        [("all", np.ones(len(items), bool)), *((name, names == name) for name in known)]
    ):
        low, high = bootstrap.interval(margins, among, comparisons=len(known) if number else 1)
        means = {"margin": margins[among].mean(), "low": low, "high": high}
        right = margins[among] > 1e-6
        own = task.bootstrap([item for item, kept in zip(items, among, strict=True) if kept])
        accuracy_low, accuracy_high = share_interval(right, own)
        accuracy = {"accuracy": right.mean(), "accuracy_low": accuracy_low, "accuracy_high": accuracy_high}
        yield {"group": name, "n": int(among.sum()), "items": own.count, **means, **accuracy}


def _score_rows(
    task: PromptTask, items: Sequence[Choice], sides: Sides, margins: Values, twin: Values | None
) -> Iterator[dict[str, Any]]:
    bootstrap, groups = task.bootstrap(items), list(by_construction(task, items, sides))
    orders = np.array([str(item.column("order")) for item in items])
    for number, (name, subject, elsewhere) in enumerate(groups):
        scores = {score: (margins, subject, elsewhere, sign) for score, sign in SIGNS.items()}
        if {"first", "second"} <= set(orders[both := subject | elsewhere]):
            scores["order"] = margins, both & (orders == "first"), both & (orders == "second"), -1
        if twin is not None:
            scores["twin_role"] = twin, subject, elsewhere, 1
        row: dict[str, Any] = {"construction": name, "n": int(both.sum())}
        for score, (values, one, other, sign) in scores.items():
            found = bootstrap.half_sum(values, one, other, sign, len(groups) - 1 if number else 1)
            row |= dict(zip((f"{score}_score", f"{score}_low", f"{score}_high"), found, strict=True))
        yield row


def _tracks(row: dict[str, Any]) -> str:
    """What the intervals of the scores over all constructions show."""
    if row["role_high"] < -ROUNDING:
        return "reversed"
    tracks_position = any(
        row.get(f"{name}_low", 0) > ROUNDING or row.get(f"{name}_high", 0) < -ROUNDING for name in ("position", "order")
    )
    if row["role_low"] > ROUNDING:
        return "both" if tracks_position else "roles"
    return "position" if tracks_position else "neither"


def _size_warnings_answers(task: PromptTask, units: int) -> list[str]:
    """The warning that few items were scored, with the likely cause if the stimuli have more rows than that."""
    warnings = size_warnings(units, task.unit_noun)
    rows = len(task.pool) // task.prompts_per_row
    if task.limit is not None and len(task.pool) >= task.limit:
        return [f"{warning} A higher limit= scores more of them." for warning in warnings]
    if units < rows:
        return [f"{warning} {sameness(task.row_noun)}" for warning in warnings]
    return list(warnings)


def score_answers(task: PromptTask, scale: float, *, twin: bool, **settings: Any) -> Answers:
    """Each prompt's margin, in nats over `scale`, and where role is crossed with function, the two scores."""
    design = task.plan(task.role)
    if not twin and not design.crossing:
        raise OptionError(f"twin= does not apply, since {design.obstacle}. Leave it out.")

    def margins_in(one: PromptTask, label: str) -> Values:
        found: Values = one.score(design.items, [None], label)[0][MARGIN.name][0] / scale
        return found

    items, tracks, margins = design.items, None, margins_in(task, "Scoring")
    units = task.bootstrap(items).count
    rows = [item.row({"margin": margin}) for item, margin in zip(items, margins, strict=True)]
    tables = {"main": tabulate(_group_rows(task, items, margins)), "examples": tabulate(rows)}
    if design.crossing:
        untrained = margins_in(task.untrained(), "Scoring an untrained model") if twin else None
        scores = list(_score_rows(task, items, task.sides(items, design.crossing), margins, untrained))
        tables["roles"] = tabulate(scores)
        tracks = None if too_few(units, task.unit_noun) else _tracks(scores[0])
    about = {"model": task.runner.identity, **task.describe(), "sentences": None, "versions": versions()}
    return Answers(
        unit=settings["unit"],
        masked=not task.model.causal,
        tracks=tracks,
        tables=tables,
        settings=about | settings | {"twin": twin},
        warnings=caveats([*task.warnings(), *_size_warnings_answers(task, units)]),
    )


_NATS = {"bits": math.log(2), "nats": 1.0}
_NAME_OR_PATH = re.compile(r"[-A-Za-z0-9_~./\\:]*[A-Za-z0-9/]|.*\.(?i:csv|tsv|txt|xlsx?|jsonl?|gz|zip)")


def _plain_sentences(source: Any) -> list[str] | None:
    """The texts, if the source is a sentence or a list of them and not a table or a path."""
    if isinstance(source, str):
        return None if source in BUNDLED or os.path.exists(source) or _NAME_OR_PATH.fullmatch(source) else [source]
    if isinstance(source, Stimuli | Mapping) or hasattr(source, "columns") or not hasattr(source, "__len__"):
        return None
    return list(source) if len(source) and all(isinstance(text, str) for text in source) else None


def _as_stimuli(texts: Sequence[str], reading: Mapping[str, Any]) -> Stimuli:
    if unused := [name for name, value in reading.items() if value is not None]:
        raise OptionError(f"{unused[0]}= says how to read a table, and these are plain sentences.")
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


def _size_warnings_surprisal(tables: Mapping[str, Mapping[str, Sequence[Any]]]) -> tuple[str, ...]:
    """The warning that the comparisons rest on few items. Plain sentences are compared with nothing, and get none."""
    counts = [tables[name]["items"][0] for name in ("contrasts", "factors", "predictions") if tables.get(name)]
    return size_warnings(min(counts), "items") if counts else ()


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
    asked = Options(surprisal, locals())
    check_choice("unit", unit, _NATS)
    texts = _plain_sentences(stimuli)
    reading: dict[str, Any] = {"columns": columns, "contrast": contrast, "sheet": sheet}
    loaded = load_stimuli(stimuli, **reading) if texts is None else _as_stimuli(texts, reading)
    asked.use("model", "stimuli", "unit", "chat", "seed", *reading)
    runner, scale = Runner(load_model(model).in_chat() if chat else load_model(model), Cache(None)), _NATS[unit]
    if isinstance(loaded, Prompts):
        task = open_task(runner, Protocol.named("crossed", others=0), loaded, "Agent", asked, selects=False)
        asked.use("twin")
        asked.refuse_unused("prompts")
        assert isinstance(task, PromptTask)
        return score_answers(task, scale, twin=twin, unit=unit, chat=chat)
    asked.use("correct_spaces", *["bos"] * (not chat))
    asked.refuse_unused("sentences" + " in a chat template" * chat)
    if not bos and not runner.model.causal:
        raise OptionError("bos= applies to decoders. A masked model's input always has its frame.")
    if not (fitting := score_sentences(runner, loaded.rows, bos=bos, correct_spaces=correct_spaces)):
        raise DataError(f"No sentence fits the model's context of {runner.model.context} tokens. Use shorter ones.")
    scored = [one for one in fitting if not has_unknown_region(runner.model, one.framed, one.stimulus.region)]
    if not scored:
        raise DataError(f"{runner.model.name} can score no sentence: in each, {UNKNOWN_REGION}. Use another model.")
    measured = SurprisalTables(loaded, scored, runner.model.causal, scale, seed)
    tables = {"main": tabulate(measured.means()), "contrasts": tabulate(measured.contrasts())}
    cells, factors = measured.factorial()
    further = {"groups": measured.groups(), "cells": cells, "factors": factors, "predictions": measured.predictions()}
    tables |= {name: table for name, rows in further.items() if (table := tabulate(rows))}
    tables["sentences"] = tabulate(_sentence_rows(runner.model, scored, scale))
    tables["words"] = tabulate(_word_rows(scored, scale))
    warnings = [
        *loaded.notes,
        *skip_warnings(len(loaded.rows) - len(fitting), "sentences", "they are longer than the model's context"),
        *skip_warnings(len(fitting) - len(scored), "sentences", UNKNOWN_REGION),
        *unknown_warnings(runner.model, (one.framed for one in scored)),
        *_size_warnings_surprisal(tables),
        *cut_warnings([(one.framed, one.stimulus.region) for one in scored]),
        *measured.warnings,
        *["Without a BOS the first word has no value, and a sentence's sum leaves out its first token."] * (not bos),
    ]
    options = {
        "unit": unit,
        "correct_spaces": correct_spaces,
        "bos": bos,
        "chat": chat,
        "seed": seed,
        "versions": versions(),
    }
    overall = measured.overall()
    return Surprisal(
        interval=None if overall["items"] < 2 else (max(float(overall["low"]), 0.0), float(overall["high"])),
        unit=unit,
        masked=not runner.model.causal,
        tables=tables,
        settings={"model": runner.identity, "data": loaded.describe(), "sentences": texts, **options},
        warnings=caveats(warnings),
    )
