"""The columns that describe a rated item, in a result's rows by example."""

from typing import Any

from srl_interp.data.ratings.items import Item


def item_row(item: Item) -> dict[str, Any]:
    return {
        "sentence_id": item.sentence_id,
        "sentence": item.sentence,
        "predicate": item.sentence[slice(*item.predicate)],
        "argument": item.sentence[slice(*item.argument)],
        **{name: getattr(item, name) for name in ("voice", "function", "original_function", "generated", "stilted")},
    }
