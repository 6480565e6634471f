"""Scoring stimuli by the model's own answer: its log-probability of the right text, less that of a wrong one.

Stimuli are pairs of sentences, prompts with an answer and a foil, or events, each of which gives counterbalanced
prompts. Each pair or prompt becomes a `Choice`. Nothing is fitted.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import Float

from srl_interp.data.corpus import SPLIT_NAMES, SPLITS, Skip, find_split, with_user_columns
from srl_interp.data.crossing import ELSEWHERE, SUBJECT, named_function
from srl_interp.data.splits import (
    ALL,
    FEWEST_UNITS,
    REPEATED,
    Splits,
    partition,
    sameness,
    sample,
    shuffled_units,
    text_key,
    units_of,
    whole_units,
)
from srl_interp.data.stimuli.events import Event, Events, cross
from srl_interp.data.stimuli.prompts import Prompt, Prompts, same_role
from srl_interp.data.stimuli.sentences import Stimuli, describe_skips
from srl_interp.data.stimuli.text import fill
from srl_interp.data.tables import column_key
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import TOO_LONG, Input
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.engine.texts import (
    UNKNOWN_REGION,
    Alternatives,
    answer_rows,
    answer_tokens,
    cut_warnings,
    frame_sentence,
    has_its_token_ids,
    has_unknown_region,
    prompt_rows,
    rows_of_each,
    scored_text,
    scoring_rows,
    summed_log_probs,
    unknown_warnings,
    with_words,
)
from srl_interp.errors import DataError, ModelError, OptionError, check_count, skip_warnings
from srl_interp.models.loading import untrained_model
from srl_interp.models.model import Model, States
from srl_interp.probes.base import Scores
from srl_interp.protocol import Protocol
from srl_interp.results.wording import ACCURACY, MARGIN, PREFERENCE
from srl_interp.scoring.scorer import Items, ItemValues, Scorer, TrainingSample
from srl_interp.stats.verdicts import MIN_ITEMS
from srl_interp.support.values import digest, generator

PROFILE_SAMPLE = 2000
"""The most choices whose activations give means and select units."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """A right text and a wrong one, for the model to choose between.

    Attributes:
        inputs: The rows whose signed log-probabilities add up to the preference for the right text.
        texts: The same texts with nothing masked, the right one first.
        known_by: The texts by which it is known again, in its own table or in another.
        columns: What its row in a result begins with, and `extra` what the user's table added.
        prompt: The prompt that it came from, unless it is a pair of sentences.
        alternatives: If it has lists of answers that are not single tokens, the inputs of each answer and of each foil.
            It is scored from these, and its `inputs` only serve to rank units by their gradient.
    """

    item: str | None
    sentence: str
    role: str
    inputs: Sequence[Input]
    texts: Sequence[Input]
    known_by: Sequence[str]
    columns: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    prompt: Prompt | None = None
    alternatives: tuple[Sequence[Sequence[Input]], Sequence[Sequence[Input]]] | None = None

    def row(self, measures: Mapping[str, Any]) -> dict[str, Any]:
        """Its row in a result's table of examples."""
        about = {"item": self.item, "sentence": self.sentence, **self.columns, "role": self.role}
        return with_user_columns({**about, **measures}, self.extra)

    def column(self, name: str) -> Any:
        """Its value in a column, whose name may be spelled as loosely as in a file."""
        cells = {**self.columns, **self.extra}
        return next((value for key, value in cells.items() if column_key(key) == column_key(name)), None)

    def function_of(self, role: str) -> str | None:
        """Whether the studied role is the subject in this prompt. The column `function` has the first role's."""
        named = self.column("function")
        if self.role != role or self.prompt is None or named is None:
            return None
        first_is_subject = named_function(named) == SUBJECT
        is_subject = not first_is_subject if same_role(role, self.prompt.roles[1]) else first_is_subject
        return SUBJECT if is_subject else ELSEWHERE


Row = TypeVar("Row", Choice, Prompt, Event)


def _by_split_column(rows: Sequence[Row], name: str) -> dict[str, list[Row]]:
    """Split → its rows, by the column `split`. It is empty if there is no such column."""
    values = [next((value for key, value in row.extra.items() if column_key(key) == "split"), None) for row in rows]
    if not any(values):
        return {}
    parts: dict[str, list[Row]] = {}
    for row, value in zip(rows, values, strict=True):
        split = SPLIT_NAMES.get(str(value).casefold())
        if split is None:
            raise DataError(f"The column split of {name} must say train, dev or test, not {value!r:.40}.")
        parts.setdefault(split, []).append(row)
    return parts


def split_stimuli(rows: Sequence[Row], name: str, noun: str, *, split: str | None, use: str) -> Splits[Row]:
    """Divide stimuli by their column `split`. Without one, half of the items select, if anything is selected.

    Args:
        noun: What the rows are: "pairs", "prompts" or "events".
        split: The scored split, "all" for every row, or None if the caller named none.
        use: What is done with the stimuli: "score", "select", or "select and score".
    """
    parts = _by_split_column(rows, name)
    listed = " and ".join(part for part in SPLITS if part in parts)
    if split == ALL or (use == "score" and len(parts) < 2):
        if split is not None and split != ALL and find_split(split) not in parts:
            raise OptionError(f"split= does not apply to {name}, whose {noun} are all scored. Leave it out.")
        return Splits(name, noun, ALL, rows, rows)
    if split is None and use == "score" and "dev" not in parts:
        raise OptionError(f"{name} has the splits {listed}. Say which to score, as with split='test'.")
    split = find_split(split or "dev")

    if not parts and use == "select" and len(set(units_of(rows))) == 1:
        parts = {"train": list(rows)}
    elif not parts:
        parts["train"], parts["dev"] = partition(rows, (0.5, 0.5), "split")
        listed = "train and dev"
        if not parts["dev"]:
            raise DataError(
                f"The {len(rows)} {noun} of {name} are all one item, so they cannot be divided into some that select "
                f"and some that are scored. {sameness(noun)} Add other items, or pass these as score_on=."
            )

    if use != "score" and "train" not in parts:
        raise DataError(f"{name} has no train items, only {listed}. A target is selected on those, so add some.")
    if use == "select" and split not in parts:
        return Splits(name, noun, "train", parts["train"], parts["train"])
    if split not in parts:
        raise DataError(f"{name} has no {split} items, only {listed}. Say which to score with split=.")
    if use == "score":  # means may still be taken on the training rows
        return Splits(name, noun, split, parts.get("train", parts[split]), parts[split])
    return Splits(name, noun, split, parts["train"], parts[split]).held_apart()


def compared_tokens(text: Input, stimuli: Stimuli) -> range:
    """The tokens of one sentence of a pair on which the two are compared."""
    return range(text.gold[0], text.gold[1] + 1) if stimuli.compares == "region" else range(text.size)


def frame_pairs(model: Model, stimuli: Stimuli, role: str) -> tuple[list[Choice], Counter[str], list[str]]:
    """The pairs that the model can score, the reasons for which the others were skipped, and warnings."""
    choices, skipped, regions = [], Counter[str](), []
    for right, wrong in stimuli.pairs:
        right_text = frame_sentence(model, right.sentence, right.region, right.item)
        wrong_text = frame_sentence(model, wrong.sentence, wrong.region, wrong.item)
        if right_text is None or wrong_text is None:
            skipped[TOO_LONG] += 1
            continue
        if has_unknown_region(model, right_text, right.region) or has_unknown_region(model, wrong_text, wrong.region):
            skipped[UNKNOWN_REGION] += 1
            continue

        regions += [(right_text, right.region), (wrong_text, wrong.region)]
        inputs = scoring_rows(model, right_text, compared_tokens(right_text, stimuli), 1.0)
        inputs += scoring_rows(model, wrong_text, compared_tokens(wrong_text, stimuli), -1.0)
        columns = {
            "condition": right.condition,
            "region": right.region_text,
            "id": digest(right.sentence, wrong.sentence, right.region or (0, len(right.sentence)), None)[:12],
            "other_sentence": wrong.sentence,
            "other_condition": wrong.condition,
        }
        choice = Choice(
            item=right.item,
            sentence=right.sentence,
            role=role,
            inputs=inputs,
            texts=(right_text, wrong_text),
            known_by=(right.sentence, wrong.sentence),
            columns=columns,
            extra=right.extra,
        )
        choices.append(choice)

    warnings = unknown_warnings(model, (text for text, _ in regions))
    if stimuli.compares == "region":
        warnings += cut_warnings(regions)
    return choices, skipped, warnings


def frame_prompt(model: Model, prompt: Prompt, role: str, weights: Mapping[str, float] | None = None) -> Choice | str:
    """A prompt as a choice, or why it cannot be scored. `weights` has each answer's sign: by default +1 and −1."""
    if not has_its_token_ids(model, prompt):
        return "its answer or its foil is a token that the tokenizer never gives after this prompt"
    rows = (
        answer_rows(model, prompt.prompt, weights, prompt.item)
        if weights
        else prompt_rows(model, prompt.prompt, prompt)
    )
    if isinstance(rows, str):
        return rows

    first_answer, *_, last_answer = weights or (prompt.answer, prompt.foil)
    _, answers, foils, _ = prompt.content
    columns = {
        "prompt": prompt.prompt,
        "answer": answers,
        "foil": foils,
        "corrupted": prompt.corrupted,
        "scored_text": scored_text(model, prompt.prompt, first_answer),
        "scored_foil": scored_text(model, prompt.prompt, last_answer),
        "id": digest(prompt.content)[:12],
    }
    return Choice(
        item=prompt.item,
        sentence=prompt.prompt,
        role=role,
        inputs=rows,
        texts=rows[:1],
        known_by=prompt.known_by,
        columns=columns,
        extra=prompt.extra,
        prompt=prompt,
        alternatives=rows_of_each(model, prompt)
        if prompt.has_lists and not isinstance(rows[0], Alternatives)
        else None,
    )


class _PromptFramer:
    """Turns prompts or events into choices. Only the rows that are drawn are tokenised, and each of them once."""

    def __init__(self, model: Model, stimuli: Prompts, role: str, seed: int) -> None:
        self.model = model
        self.name = stimuli.name
        self.role = role
        self.seed = seed
        self.skips: list[Skip] = []
        self._ending = "" if model.causal else " [MASK]."
        self._framed: dict[tuple[object, ...], list[Choice]] = {}
        self._names: dict[Sequence[str], list[str]] = {}

    def draw(self, rows: Sequence[Any], size: int | None, purpose: str) -> list[Choice]:
        """About `size` prompts of these rows, by whole items and in the rows' order."""
        drawn: dict[int, list[Choice]] = {}
        prompts = units = 0
        for numbers in shuffled_units(rows, purpose, self.seed):
            if size is not None and prompts >= size and units >= FEWEST_UNITS:
                break
            drawn |= {number: self._frame(rows[number]) for number in numbers}
            added = sum(len(drawn[number]) for number in numbers)
            prompts += added
            units += added > 0
        if not prompts:
            raise DataError(f"{self.name} has nothing that {self.model.name} can score: {describe_skips(self.skips)}.")
        return [choice for number in sorted(drawn) for choice in drawn[number]]

    def _frame(self, row: Prompt | Event) -> list[Choice]:
        """A row's choices. One that cannot be scored whole is counted in `skips`, and has none."""
        key = row.content, row.item, row.origin
        if key not in self._framed:
            choices = self._choices_or_reason(row)
            if isinstance(choices, str):
                self.skips.append(Skip(choices, *row.origin))
                choices = []
            self._framed[key] = choices
        return self._framed[key]

    def _choices_or_reason(self, row: Prompt | Event) -> list[Choice] | str:
        prompts: Iterable[Prompt]
        if isinstance(row, Event):
            pool = row.names or self._names_alike(row.name_pool)
            shuffled = generator("names", row.content).permutation(pool).tolist()
            names = list(islice((name for name in shuffled if not row.mentions(name)), 3))
            if len(names) < min(3, len(pool)):
                return "its cues mention so many names that too few are left for its participants"
            prompts = cross(row, names, self._ending)
        else:
            prompts = [row]

        choices = []
        for prompt in prompts:
            choice = frame_prompt(self.model, prompt, self.role)
            if isinstance(choice, str):
                return choice
            choices.append(choice)
        return choices

    def _names_alike(self, pool: Sequence[str]) -> list[str]:
        """The names of a pool that have equally few tokens, both in the sentence and as an answer."""
        if pool not in self._names:
            tokens = {}
            for name in pool:
                as_answer = answer_tokens(self.model, f"It was{self._ending}", name)
                tokens[name] = as_answer, tuple(self.model.tokenizer.encode_ids([f" {name}"])[0])
            copies = Counter(tokens.values())
            sizes = {name: (len(own[0]), len(own[1])) for name, own in tokens.items() if copies[own] == 1}
            common_sizes = [size for size, count in Counter(sizes.values()).items() if count >= 3]
            if not common_sizes:
                raise ModelError(
                    f"The tokenizer of {self.model.name} does not cut three of our English names alike. Pass your own "
                    "to load_stimuli as names=."
                )
            self._names[pool] = [name for name, size in sizes.items() if size == min(common_sizes)]
        return self._names[pool]


@dataclass(eq=False, kw_only=True)
class Choices(Items[Choice]):
    """Stimuli as one model reads them.

    Attributes:
        splits: The choices that selection may see, and those that could be scored.
        scored_sample: Those of the latter that are scored, under the limit.
        skipped: Reason → the number of rows that the model cannot score.
    """

    model: Model
    protocol: Protocol
    stimuli: Stimuli
    role: str
    splits: Splits[Choice]
    scored_sample: Sequence[Choice]
    skipped: Mapping[str, int]
    notes: list[str]
    limit: int | None
    seed: int

    def __post_init__(self) -> None:
        self.name = self.stimuli.name
        self.split = self.splits.split
        self.noun = "prompts" if isinstance(self.stimuli, Prompts) else "pairs"
        self.unit_noun = "events" if isinstance(self.stimuli, Events) else "items"

    def scored(self, role: str) -> Sequence[Choice]:
        if len(self.splits.scored) < 2 and self.split != ALL:
            raise DataError(f"{self.name} has only {len(self.splits.scored)} of its {self.noun} to score. Add items.")
        return self.scored_sample

    def _sample_of(self, split: str) -> list[Choice]:
        choices = self.splits.train if split == "train" else self.scored_sample
        if isinstance(self.stimuli, Events):  # the other constructions are held out
            familiar = [choice for choice in choices if choice.extra["construction"] == self.stimuli.constructions[0]]
            return whole_units(sorted(familiar, key=lambda choice: choice.sentence), self.limit, "train", self.seed)
        if split == "train":
            ordered = sorted(choices, key=lambda choice: [text.sentence for text in choice.texts])
            choices = sample(ordered, self.limit, "train", self.seed, per_role=3 * MIN_ITEMS)
        return sample(choices, PROFILE_SAMPLE, "profile", self.seed, per_role=MIN_ITEMS)

    @property
    def selected_on(self) -> list[Choice]:
        """The choices that selection may see."""
        return self._sample_of(self.protocol.select_on)

    def training_sample(self, role: str, size: int) -> TrainingSample:
        # A prompt's liking for a name or a place is cancelled only by its item's other prompts, so no item is cut.
        draw = whole_units if isinstance(self.stimuli, Prompts) else sample
        return TrainingSample([draw(self.selected_on, size, "attribution", self.seed)])

    def profiled(self, split: str) -> list[Input]:
        return [text for choice in self._sample_of(split) for text in choice.texts]

    def seen_sentences(self) -> list[str]:
        seen = [text for choice in self.selected_on for text in choice.known_by]
        if isinstance(self.stimuli, Prompts):
            return seen
        # An item's sentences in other conditions tell the same event, so they count as seen too.
        seen_texts = set(seen)
        seen_items = {row.item for row in self.stimuli.rows if row.sentence in seen_texts}
        return [row.sentence for row in self.stimuli.rows if row.item in seen_items]

    def plain_texts(self) -> list[Input]:
        """A pair's right sentence, or a prompt with its answer and without any chat template."""
        model, texts = replace(self.model, chat=False), []
        for choice in self.splits.scored:
            if choice.prompt is None:
                texts.append(choice.texts[0])
            elif text := frame_sentence(model, "".join(fill(choice.sentence, choice.prompt.answer)), None, choice.item):
                texts.append(text)
        return texts

    def warnings(self) -> list[str]:
        return [*self.notes, *self.splits.warnings()]

    def describe(self) -> dict[str, Any]:
        return {
            "data": self.stimuli.describe(),
            "score_on": None,
            "split": self.split,
            "limit": self.limit,
            "seed": self.seed,
            "skipped": dict(Counter(self.skipped) + Counter(self.splits.skipped)),
        }


def open_choices(
    model: Model,
    protocol: Protocol,
    stimuli: Stimuli,
    role: str = "Agent",
    *,
    split: str | None = None,
    use: str = "score",
    limit: int | None = None,
    seed: int = 42,
    was_seen: Callable[[str], bool] | None = None,
) -> Choices:
    """The choices of some stimuli.

    Args:
        split: The scored split, "all" for every row, or None if the caller named none.
        use: What is done with the stimuli: "score", "select", or "select and score".
        was_seen: Whether a sentence helped to choose the target. Those are not scored.
    """
    seed = check_count("seed", seed, 0)
    limit = None if limit is None else check_count("limit", limit)
    notes = list(stimuli.notes)

    if isinstance(stimuli, Prompts):
        noun = "events" if isinstance(stimuli, Events) else "prompts"
        given_rows: Sequence[Any] = stimuli.rows
        if noun == "prompts":
            given_rows, doubts = with_words(model, stimuli)
            notes += doubts
        rows = split_stimuli(given_rows, stimuli.name, noun, split=split, use=use)
        if was_seen:
            rows = rows.without_seen(was_seen)

        # Selection sees one construction of each event. In folds, every row is needed to select on.
        in_folds = split == ALL and use != "score"
        framer = _PromptFramer(model, stimuli, role, seed)
        scored = framer.draw(rows.scored, None if in_folds else limit, "scored")
        training_size = None
        if limit is not None and not in_folds:
            training_size = (
                limit * len(stimuli.constructions) if isinstance(stimuli, Events) else max(limit, 3 * MIN_ITEMS)
            )
        splits: Splits[Choice] = replace(rows, train=framer.draw(rows.train, training_size, "train"), scored=scored)
        if was_seen:  # an event's own prompts may have been seen as plain prompts
            splits = splits.without_seen(was_seen)

        scored_sample = whole_units(splits.scored, limit, "scored", seed) if in_folds else splits.scored
        skipped = Counter(skip.reason for skip in framer.skips)
        notes += skip_warnings(len(framer.skips), f"rows of {stimuli.name}", describe_skips(framer.skips))
    else:
        pairs, skipped, warnings = _distinct_pairs(model, stimuli, role)
        splits = split_stimuli(pairs, stimuli.name, "pairs", split=split, use=use)
        if was_seen:
            splits = splits.without_seen(was_seen)
        scored_sample = sample(splits.scored, limit, "scored", seed, per_role=MIN_ITEMS)
        notes += warnings

    return Choices(
        model=model,
        protocol=protocol,
        stimuli=stimuli,
        role=role,
        splits=splits,
        scored_sample=scored_sample,
        skipped=skipped,
        notes=notes,
        limit=limit,
        seed=seed,
    )


def _distinct_pairs(model: Model, stimuli: Stimuli, role: str) -> tuple[list[Choice], Counter[str], list[str]]:
    """`frame_pairs` without repeats, and with a warning for each reason for which pairs were skipped."""
    if not stimuli.contrast:
        raise DataError(
            f"{stimuli.name} leaves open which condition should be likelier. Pass contrast= to load_stimuli."
        )
    pairs, skipped, warnings = frame_pairs(model, stimuli, role)
    if not pairs:
        raise DataError(f"{stimuli.name} has no pair that {model.name} can score: {'; '.join(skipped)}.")

    distinct = {tuple(text_key(text.sentence) for text in pair.texts): pair for pair in pairs}
    skipped[REPEATED] = len(pairs) - len(distinct)
    for reason, count in skipped.items():
        warnings += skip_warnings(count, "pairs", reason)
    return list(distinct.values()), +skipped, warnings


def _margin_of_alternatives(choice: Choice, values: Float[np.ndarray, " alternative"]) -> float:
    """A choice's margin, from the log-probability of each answer and then of each foil. Without lists it is given."""
    if choice.alternatives is None:
        return float(values[0])
    answers, foils = np.split(values, [len(choice.alternatives[0])])
    return float(np.logaddexp.reduce(answers) - np.logaddexp.reduce(foils))


class AnswerScorer(Scorer):
    """Scores choices by the model's own probabilities, after all its blocks."""

    items: Choices
    shown = ACCURACY
    reads = "predicting"

    def __init__(self, runner: Runner, protocol: Protocol, choices: Choices) -> None:
        if protocol.positions in ("question", "predicate"):
            raise OptionError(f"Stimuli have no {protocol.positions}. Use positions='sentence'.")
        if protocol.positions == "answer" and runner.model.causal:
            raise OptionError(
                "A decoder predicts a region from what precedes it, so editing it shows nothing. Use 'sentence'."
            )
        super().__init__(runner, Protocol.named(protocol, seeds=1, uncertainty="bootstrap"), choices)
        has_prompts = isinstance(choices.stimuli, Prompts)
        self.name = "answers" if has_prompts else "preference"
        self.judged = MARGIN if has_prompts else PREFERENCE

    def evidence(self, states: States, batch: Batch) -> Evidence:
        preference = summed_log_probs(self.model, states, batch, self.runner.identity["user_hooks"])
        return {self.judged.name: preference[None]}

    def key(self) -> Any:
        return self.judged.name

    def measure(self, evidence: Arrays, items: Sequence[Choice]) -> Scores:
        return {**evidence, self.shown.name: 100.0 * (evidence[self.judged.name] > 1e-6)}

    def score(self, items: Sequence[Any], edits: Sequence[Edit | None], label: str = "Scoring") -> list[Scores]:
        if not any(item.alternatives for item in items):
            return super().score(items, edits, label)

        # Each alternative is scored as if it were an item, and then the probabilities of an item's are added.
        parts = []
        for item in items:
            answers, foils = item.alternatives or ([item.inputs], [])
            parts.append([replace(item, inputs=rows) for rows in (*answers, *foils)])
        ends = np.cumsum([len(own) for own in parts])

        by_edit = []
        for scores in super().score([part for own in parts for part in own], edits, label):
            by_item = np.split(scores[self.judged.name][0], ends[:-1])
            margins = [_margin_of_alternatives(item, values) for item, values in zip(items, by_item, strict=True)]
            by_edit.append(self.measure({self.judged.name: np.array([margins])}, items))
        return by_edit

    def untrained(self) -> Self:
        runner = Runner(untrained_model(self.model, self.seed), self.runner.cache)
        return type(self)(runner, self.protocol, self.items)

    def no_model_baselines(self, items: Sequence[Choice]) -> dict[str, ItemValues]:
        return {"chance": np.full(len(items), 50.0)}
