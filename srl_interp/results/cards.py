"""The cards of neurons or features as HTML, from the tables that `targets/cards.py` measures.

They need no script, so that a notebook shows them too. Every token is escaped here.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from srl_interp.results.page import escape
from srl_interp.results.tables import Table
from srl_interp.results.wording import percent

UNFOLDED = 6
"""The cards that show at first. The others are folded away."""

_POSITIVE = "230,130,0"
_NEGATIVE = "0,130,220"
_STYLE = """<style>
.srl-cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 25em), 1fr)); gap: .7em;
  margin: .6em 0 }
.srl-card { border: 1px solid #8886; border-radius: 6px; padding: .5em .7em; font-size: .92em; line-height: 1.55;
  overflow-wrap: anywhere; text-align: left }
.srl-card dl { display: grid; grid-template-columns: 6.2em minmax(0, 1fr); gap: .15em .5em; margin: .35em 0 0;
  padding-top: .35em; border-top: 1px solid #8883 }
.srl-card dl :is(dt, dd) { margin: 0; padding: 0; width: auto; float: none; font-weight: normal }
.srl-card :is(dt, small) { opacity: .75 }
.srl-card dl.contexts { grid-template-columns: 3.5em minmax(0, 1fr) }
.srl-card .chip { display: inline-block; padding: 0 .3em; margin-bottom: 2px; border-radius: 3px }
</style>"""

Row = Mapping[str, Any]
_Unit = tuple[int, int]


def cards_html(tables: Mapping[str, Table], noun: str, count: int) -> str:
    """How to read the cards, and then each of them. It is empty for a result that has none.

    Args:
        noun: What the units are, in the plural.
        count: How many units the result has, of which perhaps only the best have a card.
    """
    if not tables.get("cards"):
        return ""
    cards = _rows(tables["cards"])
    words, means, contexts, tokens = (
        _rows_by_unit(tables.get(name, {})) for name in ("top_words", "means", "contexts", "context_tokens")
    )

    drawn = []
    for card in cards:
        unit = card["block"], card["number"]
        # A card has one scale of colour, so that a faint mean cannot look like a strong one.
        values = [row["activation"] for row in contexts[unit]] + [row["mean"] for row in words[unit] + means[unit]]
        scale = max(abs(value) for value in values) or 1
        parts = [
            _heading(card, noun),
            _contexts_html(contexts[unit], tokens[unit], scale),
            _definitions({"top words": _word_chips(words[unit], scale), **_mean_chips(means[unit], scale)}),
        ]
        drawn.append(f'<div class="srl-card">{"".join(parts)}</div>')

    grids = _grid(drawn[:UNFOLDED])
    if rest := drawn[UNFOLDED:]:
        grids += f"<details><summary>The other {len(rest)}</summary>{_grid(rest)}</details>"
    explanation = _explanation(cards, noun, count, has_text="contexts" in tables)
    return f'{_STYLE}<p class="source">{escape(explanation)}</p>{grids}'


def _rows(table: Table) -> list[Row]:
    return [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]


def _rows_by_unit(table: Table) -> dict[_Unit, list[Row]]:
    by_unit = defaultdict(list)
    for row in _rows(table):
        by_unit[row["block"], row["number"]].append(row)
    return by_unit


def _grid(cards: Sequence[str]) -> str:
    return f'<div class="srl-cards">{"".join(cards)}</div>'


def _explanation(cards: Sequence[Row], noun: str, count: int, *, has_text: bool) -> str:
    first = cards[0]
    split = "training" if first["split"] == "train" else "scored"
    sentences = []
    if len(cards) < count:
        sentences.append(f"The best {len(cards)} of the {count} {noun} have a card.")

    if has_text:
        sentences.append(
            f"Each card has the strongest of {first['sentences']} {split} sentences, with the peak's value and every "
            "token coloured: orange above zero and blue below. Below them are its means on its top words, on phrases "
            "and on verbs."
        )
    else:
        sentences.append(
            f"Each card has means on the phrases and verbs of {first['sentences']} {split} sentences. The sentences "
            "and words were not saved."
        )
    sentences.append("The word share is the share of its variance that the token alone explains.")

    if estimated := next((card for card in cards if card.get("estimated_effect") is not None), None):
        sentences.append(
            f"The effect is a gradient's estimate, on {estimated['estimated_on']} {split} items, of how ablating it "
            f"alone would change the {estimated['measure']}, which is {_number(estimated['intact'])} "
            f"{estimated['unit']} when intact. The effects of several need not add up."
        )
    if "effect_size" in first:
        sentences.append("The effect size d says how far it sets its role apart. Nothing was ablated.")
    return " ".join(sentences)


def _heading(card: Row, noun: str) -> str:
    name = f"{noun.removesuffix('s').capitalize()} {card['block']}.{card['number']}"
    facts = [f"word share {percent(card['word_share'])}"]
    if card.get("estimated_effect") is not None:
        facts.append(f"estimated effect {_number(card['estimated_effect'], sign='+')}")
    if card.get("effect_size") is not None:
        facts.insert(0, f"{card['role']}, d = {card['effect_size']:.2f}")
    return f"<div><strong>{escape(name)}</strong><br><small>{escape(' · '.join(facts))}</small></div>"


def _contexts_html(contexts: Sequence[Row], tokens: Sequence[Row], scale: float) -> str:
    """A line for each context: the value at its peak, and its tokens."""
    if not contexts:
        return ""

    lines = []
    for context in contexts:
        coloured = "".join(_token_html(token, scale) for token in tokens if token["rank"] == context["rank"])
        lines.append(f'<dt>{_number(context["activation"])}</dt><dd dir="auto">{coloured}</dd>')
    return f'<dl class="contexts">{"".join(lines)}</dl>'


def _token_html(token: Row, scale: float) -> str:
    text, value = token["token"], token["activation"]
    if value is None:
        return _visible(text)
    # The space before a word is left uncoloured, unless the token is nothing else.
    word = text.lstrip(" ") or text
    space = text.removesuffix(word)
    return f'{space}<span title="{_number(value)}"{_background(value, scale)}>{_visible(word)}</span>'


def _word_chips(words: Sequence[Row], scale: float) -> str:
    return " ".join(_chip(word["word"].replace(" ", "␣"), word["mean"], scale) for word in words)


def _mean_chips(means: Sequence[Row], scale: float) -> dict[str, str]:
    """A line for the phrases in each function, one for the verbs, and one for all tokens."""
    names = ("as subject", "elsewhere", "phrases", "verbs", "verbs, by subject", "all tokens")
    lines: dict[str, list[str]] = {name: [] for name in names}
    for row in means:
        if row["part"] == "phrase":
            line = {"subject": "as subject", "elsewhere": "elsewhere"}.get(row["function"], "phrases")
            name = row["role"]
        elif row["part"] == "verb":
            line = "verbs" if row["voice"] else "verbs, by subject"
            name = row["voice"] or row["role"]
        else:
            line = "all tokens"
            name = ""
        lines[line].append(_chip(name, row["mean"], scale, hint=f"n = {row['n']}"))
    return {line: " ".join(chips) for line, chips in lines.items()}


def _definitions(lines: Mapping[str, str]) -> str:
    return "<dl>" + "".join(f"<dt>{name}</dt><dd>{chips}</dd>" for name, chips in lines.items() if chips) + "</dl>"


def _chip(name: str, value: float, scale: float, hint: str = "") -> str:
    title = f' title="{hint}"' if hint else ""
    content = f"<bdi>{_visible(name)}</bdi> <small>{_number(value)}</small>"
    return f'<span class="chip"{title}{_background(value, scale)}>{content}</span>'


def _background(value: float, scale: float) -> str:
    """The attribute that colours a value. The colour is translucent, so that it also suits a dark notebook."""
    opacity = round(0.7 * min(1, abs(value) / scale), 2)
    if not opacity:
        return ""
    return f' style="background:rgba({_POSITIVE if value > 0 else _NEGATIVE},{opacity})"'


def _number(value: float, sign: str = "") -> str:
    digits = 3 if sign and abs(value) < 0.1 else 2
    # Adding zero turns -0.0 into 0.0.
    return f"{round(value, digits) + 0.0:{sign}.{digits}f}".replace("-", "−")


def _visible(text: str) -> str:
    """A token as HTML. A dollar sign stands in an element of its own, or a notebook would pair two as mathematics."""
    return escape(text).replace("\n", "↵").replace("\t", "⇥").replace("$", "<span>$</span>")
