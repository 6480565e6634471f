"""Which stimuli select a target and which are scored: by their column `split`, in halves, or in folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from srl_interp.data.corpus import SPLIT_NAMES, SPLITS, find_split
from srl_interp.data.splits import Sampled, apart_from, partition, units_of
from srl_interp.data.tables import column_key
from srl_interp.errors import DataError, OptionError, check_count
from srl_interp.ledger import Options

ALL = "all"


class Row(Sampled, Protocol):
    """A pair of sentences, a prompt or an event, with the user's other columns."""

    @property
    def extra(self) -> Mapping[str, Any]: ...


T = TypeVar("T", bound=Row)


@dataclass(frozen=True)
class Splits(Generic[T]):
    """The rows that selection may see and those that are scored.

    Attributes:
        split: The name of what is scored, or "all".
        folds: If it is not 0, every row is scored, in one of this many folds.
    """

    split: str
    train: Sequence[T]
    scored: Sequence[T]
    folds: int = 0
    notes: tuple[str, ...] = ()


def sameness(noun: str) -> str:
    """The sentence that says which of these count as one item."""
    if noun == "events":
        return "Events with one verb count as one item, unless they have other cues and a column item tells them apart."
    return f"{noun.capitalize()} count as one item if they share their item, a sentence or a counterfactual."


def _by_column(rows: Sequence[T], name: str) -> dict[str, list[T]]:
    """Split → its rows, by the column `split`. It is empty if there is no such column."""
    given = [next((value for key, value in row.extra.items() if column_key(key) == "split"), None) for row in rows]
    if not any(given):
        return {}
    parts: dict[str, list[T]] = {}
    for row, value in zip(rows, given, strict=True):
        split = SPLIT_NAMES.get(str(value).casefold())
        if split is None:
            raise DataError(f"The column split of {name} must say train, dev or test, not {value!r:.40}.")
        parts.setdefault(split, []).append(row)
    return parts


def _in_halves(rows: Sequence[T], name: str, noun: str) -> dict[str, list[T]]:
    train, dev = partition(rows, (0.5, 0.5), "split")
    if not dev:
        raise DataError(
            f"The {len(rows)} {noun} of {name} are all one item, so they cannot be divided into some that select and "
            f"some that are scored. {sameness(noun)} Add other items, or pass these as score_on=."
        )
    return {"train": train, "dev": dev}


def _require(parts: Mapping[str, Sequence[T]], split: str, name: str, cure: str) -> Sequence[T]:
    if split not in parts:
        raise DataError(f"{name} has no {split} items, only {_listed(parts)}. {cure}")
    return parts[split]


def _listed(parts: Mapping[str, Any]) -> str:
    return " and ".join(split for split in SPLITS if split in parts)


def _only_scored(rows: Sequence[T], name: str, options: Options) -> Splits[T]:
    """The splits of stimuli on which nothing is selected. Means may still be taken on their training rows."""
    parts, asked = _by_column(rows, name), options.peek("split")
    if len(parts) < 2 or asked == ALL:
        if SPLIT_NAMES.get(asked) in parts:
            options.use("split")
        return Splits(ALL, rows, rows)
    if asked is None and "dev" not in parts:
        raise OptionError(f"{name} has the splits {_listed(parts)}. Say which to score, as with split='test'.")
    split = find_split(options["split"] or "dev")
    scored = _require(parts, split, name, "Say which to score with split=.")
    return Splits(split, parts.get("train", scored), scored)


def divide_rows(rows: Sequence[T], name: str, noun: str, options: Options, *, selects: bool) -> Splits[T]:
    """The splits of some rows. No unit is on both sides, unless the caller asks to score the training split.

    Args:
        noun: What the rows are: "pairs", "prompts" or "events".
        selects: Whether a target will be selected on them.
    """
    if not selects:
        return _only_scored(rows, name, options)
    parts = _by_column(rows, name)
    if options.peek("folds") is not None:
        folds, units = check_count("folds", options["folds"], 2), len(set(units_of(rows)))
        if units < folds:
            raise DataError(f"{name} has {units} items, too few for {folds} folds. {sameness(noun)}")
        return Splits(ALL, rows, rows, folds)

    scored_elsewhere = options.peek("score_on") is not None
    if scored_elsewhere and not parts and len(set(units_of(rows))) == 1:
        parts = {"train": list(rows)}
    parts = parts or _in_halves(rows, name, noun)
    split = find_split(options["split"] or "dev")
    train = _require(parts, "train", name, "A target is selected on those, so add some.")
    if scored_elsewhere and split not in parts:
        return Splits("train", train, train)
    scored = _require(parts, split, name, "Say which to score with split=.")
    if split == "train":
        return Splits(
            split, train, scored, notes=("The training split was scored, so these figures are not held out.",)
        )

    kept = apart_from(train, scored)
    if not kept:
        raise DataError(
            f"Every training item of {name} is also scored. {sameness(noun)} Give the splits different items."
        )
    if len(kept) == len(train):
        return Splits(split, kept, scored)
    note = f"{len(train) - len(kept)} training {noun} of {name} were left out, since their items are also in {split}."
    return Splits(split, kept, scored, notes=(note,))
