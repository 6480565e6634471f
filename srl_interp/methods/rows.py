"""The columns that describe a question or an item, in a result's rows by example."""

from collections.abc import Mapping
from typing import Any

from srl_interp.data.examples import Example
from srl_interp.data.ratings import Item
from srl_interp.data.stimuli.pairs import SentencePair


def example_row(example: Example, measures: Mapping[str, Any]) -> dict[str, Any]:
    """A question's own columns, then the measures, then the user's columns under names that do not clash."""
    if isinstance(example, SentencePair):
        own = {"id": example.id, "role": example.role, "other_sentence": example.other.sentence}
        return example.preferred.row({**own, "other_condition": example.other.condition, **measures})
    row = {
        "id": example.id,
        "sentence_id": example.sentence_id,
        "item": example.item,
        "sentence": example.sentence,
        "question": example.question,
        "answer": example.answer,
        "role": example.role,
        "predicate": example.predicate,
        "voice": example.voice,
        **measures,
    }
    return row | {f"user_{name}" if name in row else name: value for name, value in example.extra.items()}


def item_row(item: Item) -> dict[str, Any]:
    return {
        "sentence_id": item.sentence_id,
        "sentence": item.sentence,
        "predicate": item.sentence[slice(*item.predicate)],
        "argument": item.sentence[slice(*item.argument)],
        **{name: getattr(item, name) for name in ("voice", "function", "original_function", "generated", "stilted")},
    }
