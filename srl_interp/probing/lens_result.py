"""The result of `lens`, and its pictures: plotly figures for a page or a paper, and plain HTML for a notebook.

Both pictures of the phrases are drawn from the same `_Panel`s. This module imports no torch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from srl_interp.results.base import Result
from srl_interp.results.page import Section, escape
from srl_interp.results.plots import F1, LAYER, SERIES, TEXT_WIDTH, add_curve, finish, role_colour
from srl_interp.support.text import label

_VALUE_NAMES = {"neurons": "Activation", "features": "Activation", "heads": "Output norm", "directions": "Coordinate"}
_OUTSIDE = "(outside)"
"""What a picture calls the tokens that are not the sentence's, such as the one that opens the input."""
_POSITIVE = "#2166AC"
_NEGATIVE = "#B2182B"
_MOST_WORDS_QUOTED = 15
_MOST_UNITS_DRAWN = 40
_MOST_HEADS_DRAWN = 6


@dataclass(frozen=True)
class TypedSentence:
    """A sentence as it was read. Its `words` include punctuation, and `verb_words` has the numbers of the verb's."""

    text: str
    words: tuple[str, ...]
    verb_words: tuple[int, ...]


@dataclass(frozen=True)
class _Stripe:
    """One role at one layer: each word's probability of lying in the phrase, and the likeliest phrase's words."""

    layer: int
    role: str
    shades: Float[np.ndarray, " word"]
    first: int
    last: int
    phrase: str
    probability: float


@dataclass(frozen=True)
class _Panel:
    """One sentence in the intact or the ablated model."""

    heading: str
    sentence: TypedSentence
    stripes: Sequence[_Stripe]


@dataclass(frozen=True)
class _Grid:
    """Values from -1 to 1 over a sentence's tokens, with a named row each. `values` has them before scaling."""

    heading: str
    rows: Sequence[str]
    tokens: Sequence[str]
    values: Float[np.ndarray, "row token"]
    shades: Float[np.ndarray, "row token"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Lens(Result):
    """Which phrase each layer's probe takes for each role in some sentences.

    `study_layer` is the layer that an ablation was judged at, if it was judged by a probe.

    Tables:

    - "main" has a row for each sentence, layer and role, with the likeliest `phrase`, its `probability`, and its
      `first` and `last` token. For an ablation, the same four follow with the prefix `ablated_`.
    - "tokens" has each token's `start_probability` and `end_probability`. Any phrase's probability is their product.
    - "probes" has each probe's `f1` on held-out sentences with its interval, and in `floor` the best no-model baseline.
    - "activations" has the `value` of each ablated `unit` on each `token`, in the intact model. For a head it is the
      norm of its output, and for a direction the state's coordinate along it.
    - "attention" has, for heads, how much each `token` attends to each `key_token`. The `key_position` -1 stands for
      all that is outside the sentence.
    """

    kind = "lens"
    rows_printed = None

    sentences: tuple[TypedSentence, ...]
    roles: tuple[str, ...]
    study_layer: int | None = None

    @property
    def title(self) -> str:
        if ablation := self.settings["ablation"]:
            return f"Role lens, before and after the ablation of {ablation['amount']}"
        return f"Role lens for {' and '.join(self.roles)}"

    def examples(self) -> pd.DataFrame:
        """The main table, since a lens has no other examples than its sentences."""
        return self.to_frame()

    def _conditions(self) -> dict[str, str]:
        """The prefix of each set of columns → what a heading calls it."""
        return {"": "intact", "ablated_": "ablated"} if self.settings["ablation"] else {"": ""}

    def _quality(self) -> dict[int, float]:
        """Each layer's held-out F1, as a mean over the roles. It is empty if none of them had a question held out."""
        if "probes" not in self.tables:
            return {}
        return dict(self.to_frame("probes").groupby("layer")["f1"].mean())

    def _quoted_layer(self) -> int:
        """The study's layer, or else the one whose probes do best on held-out sentences."""
        if self.study_layer is not None:
            return self.study_layer
        quality = self._quality()
        return int(max(quality, key=quality.__getitem__, default=max(self.tables["main"]["layer"])))

    # Text.

    def findings(self) -> list[str]:
        layer = self._quoted_layer()
        rows = self.to_frame().query("layer == @layer")

        lines = []
        for _, own in rows.groupby("sentence_id"):
            first = own.iloc[0]
            verb = f" of “{first['verb']}”" if first["verb"] else ""
            line = f"In {_quoted(first['sentence'])}, the probe at layer {layer} takes {_list_phrases(own, '')}{verb}."
            if self.settings["ablation"]:
                line += f" After the ablation it takes {_list_phrases(own, 'ablated_')}."
            lines.append(line)

        if "probes" in self.tables:
            reason = "the one that the study read" if self.study_layer is not None else "the one with the best probes"
            probes = self.to_frame("probes").query("layer == @layer")
            scores = [
                f"{row.f1:.0f} F1 for the {row.role} (no-model baseline {row.floor:.0f})" for row in _rows(probes)
            ]
            lines.append(f"Layer {layer} is {reason}. On held-out sentences it scores {' and '.join(scores)}.")
        lines.append("A probe always names a phrase, even if the sentence has none in that role.")
        return lines

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        quality = self._quality()

        table = []
        for number, own in rows.groupby("sentence_id"):
            for layer, at_layer in own.groupby("layer"):
                for prefix, condition in self._conditions().items():
                    line: dict[str, Any] = {"sentence": number + 1} if len(self.sentences) > 1 else {}
                    line |= {"layer": layer, "held-out F1": f"{quality[layer]:.0f}" if quality else ""}
                    if condition:
                        line["model"] = condition
                    for row in at_layer.to_dict("records"):
                        line[row["role"]] = f"{row[prefix + 'phrase']} ({row[prefix + 'probability']:.0%})"
                    table.append(line)
        return pd.DataFrame(table)

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if "activations" not in self.tables:
            return {}
        values = self.to_frame("activations")
        peaks = values.loc[values.groupby("unit", sort=False)["value"].idxmax()]
        table = peaks[["unit", "token", "value"]].copy()
        if len(self.sentences) > 1:
            table.insert(1, "sentence", peaks["sentence_id"] + 1)
        return {f"Where each of the ablated {self.settings['ablation']['noun']} is highest": table}

    def measured(self) -> dict[str, Any]:
        return {"layer": self._quoted_layer()}

    # What the pictures show.

    def _heading(self, number: int, *parts: str) -> str:
        sentence = f"sentence {number + 1}" if len(self.sentences) > 1 else ""
        heading = ", ".join(part for part in (sentence, *parts) if part)
        return heading[:1].upper() + heading[1:]

    def _panels(self) -> list[_Panel]:
        phrases = self.to_frame()
        tokens = dict(list(self.to_frame("tokens").groupby(["sentence_id", "layer", "role"])))

        panels = []
        for number, sentence in enumerate(self.sentences):
            rows = phrases[phrases["sentence_id"] == number].to_dict("records")
            for prefix, condition in self._conditions().items():
                stripes = [_stripe(row, tokens[number, row["layer"], row["role"]], prefix) for row in rows]
                panels.append(_Panel(self._heading(number, condition), sentence, stripes))
        return panels

    def _layer_names(self) -> dict[int, str]:
        """Each layer's number, with its held-out F1. An arrow marks the study's layer."""
        quality = self._quality()
        names = {}
        for layer in sorted(set(self.tables["main"]["layer"])):
            mark = "▸ " if layer == self.study_layer else ""
            names[layer] = f"{mark}{layer} ({quality[layer]:.0f})" if quality else f"{mark}{layer}"
        return names

    def _activation_grids(self) -> list[_Grid]:
        """All units share one scale, so that one which hardly fires looks pale."""
        values = self.to_frame("activations")
        units = list(dict.fromkeys(values["unit"]))[:_MOST_UNITS_DRAWN]
        largest = values["value"].abs().max() or 1.0

        grids = []
        for number, own in values.groupby("sentence_id"):
            table = own.pivot(index="unit", columns="position", values="value").loc[units].to_numpy()
            tokens = own.drop_duplicates("position")["token"].tolist()
            grids.append(_Grid(self._heading(number), units, tokens, table, table / largest))
        return grids

    def _attention_grids(self) -> list[_Grid]:
        weights = self.to_frame("attention")
        heads = list(dict.fromkeys(weights["unit"]))[:_MOST_HEADS_DRAWN]

        grids = []
        for (number, head), own in weights[weights["unit"].isin(heads)].groupby(["sentence_id", "unit"], sort=False):
            table = own.pivot(index="position", columns="key_position", values="attention").to_numpy()
            tokens = own.drop_duplicates("position")["token"].tolist()
            grids.append(_Grid(self._heading(number, f"head {head}"), tokens, [_OUTSIDE, *tokens], table, table))
        return grids

    def _units_title(self, table: str) -> str:
        """The title of the picture of "activations" or of "attention". It says if only some units are drawn."""
        noun = self.settings["ablation"]["noun"]
        count = len(set(self.tables[table]["unit"]))
        most = _MOST_HEADS_DRAWN if table == "attention" else _MOST_UNITS_DRAWN
        units = f"the first {most} of the {count} {noun}" if count > most else f"the ablated {noun}"
        if table == "attention":
            return f"Where {units} attend"
        return f"{_VALUE_NAMES.get(noun, 'Value')} of {units} on each token"

    def figures(self) -> dict[str, go.Figure]:
        figures = {"lens": _draw_lens(self._panels(), self.roles, self._layer_names(), self.title, self.source)}
        if "attention" in self.tables:
            axes = ("Token attended to", "Attending token")
            figures["attention"] = _draw_grids(
                self._attention_grids(), axes, self._units_title("attention"), self.source
            )
        if "activations" in self.tables:
            largest = max(map(abs, self.tables["activations"]["value"]))
            axes = (f"Token (full blue is {largest:.2g}, and red is negative)", "Block and number")
            figures["activations"] = _draw_grids(
                self._activation_grids(), axes, self._units_title("activations"), self.source
            )
        if "probes" in self.tables:
            figures["probes"] = _draw_quality(self.to_frame("probes"), self.roles, self.source)
        return figures

    def section(self, *, figures: bool = True) -> Section:
        section = super().section(figures=figures)
        return replace(section, question="Which phrase does each layer's probe take for each role?")

    def _repr_html_(self) -> str:
        """A notebook gets the pictures in place of the tables, as plain HTML that needs no script."""
        colours = _role_colours(self.roles)
        legend = " ".join(f'<span style="color:{colours[role]}">■</span> {escape(role)}' for role in self.roles)
        names = self._layer_names()
        parts = [
            _STYLE,
            f"<p>{legend}. Layers run upward, with their held-out F1 in brackets.</p>",
            _side_by_side([_panel_html(panel, colours, names) for panel in self._panels()]),
        ]
        for table, make_grids in (("attention", self._attention_grids), ("activations", self._activation_grids)):
            if table in self.tables:
                parts.append(f"<p>{escape(self._units_title(table))}</p>")
                parts.append(_side_by_side([_grid_html(grid) for grid in make_grids()]))
        return replace(self.section(figures=False), table="".join(parts)).notebook_html()


def _rows(table: pd.DataFrame) -> Iterator[Any]:
    return iter(table.itertuples())


def _quoted(text: str) -> str:
    """A text in quotes, without its middle if it is long."""
    words = text.split()
    if len(words) > _MOST_WORDS_QUOTED:
        text = " ".join([*words[:6], "…", *words[-4:]])
    return f"“{text}”"


def _list_phrases(rows: pd.DataFrame, prefix: str) -> str:
    parts = [
        f"{_quoted(row[prefix + 'phrase'])} ({row[prefix + 'probability']:.0%}) for the {row['role']}"
        for row in rows.to_dict("records")
    ]
    return " and ".join(parts)


def _stripe(row: Mapping[Any, Any], tokens: pd.DataFrame, prefix: str) -> _Stripe:
    """A word lies in the phrase if that starts no later than the word, and ends no earlier."""
    by_word = tokens.groupby("word")[[f"{prefix}start_probability", f"{prefix}end_probability"]].sum()
    starts, ends = by_word.to_numpy().T
    word_of_token = tokens["word"].tolist()
    return _Stripe(
        layer=row["layer"],
        role=row["role"],
        shades=(starts.cumsum() * ends[::-1].cumsum()[::-1]).clip(0, 1),
        first=word_of_token[row[prefix + "first"]],
        last=word_of_token[row[prefix + "last"]],
        phrase=row[prefix + "phrase"],
        probability=row[prefix + "probability"],
    )


def _role_colours(roles: Sequence[str]) -> dict[str, str]:
    """Each role's usual colour, unless an earlier role has it already."""
    colours: dict[str, str] = {}
    for role in roles:
        free = [colour for colour in (role_colour(role), *SERIES) if colour not in colours.values()]
        colours[role] = free[0] if free else role_colour(role)
    return colours


def _tint(colour: str, strength: float) -> str:
    """The colour mixed with white. At full strength, black text can still be read on it."""
    red, green, blue = (round(255 - (255 - part) * 0.75 * strength) for part in hex_to_rgb(colour))
    return f"#{red:02x}{green:02x}{blue:02x}"


def _signed_tint(shade: float) -> str:
    return _tint(_POSITIVE if shade >= 0 else _NEGATIVE, abs(shade))


# Figures. Lengths are in pixels.

_LONGEST_WORD = 11
_FEW_WORDS = 11
"""Two sentences of up to so many words stand side by side."""
_WORDS_ON_A_PHONE = 18
"""A longer sentence gets a figure of a fixed width, which a narrow screen scrolls."""
_WORD_WIDTH = 21
_ROW_GAP = 135
_MOST_TICKS = 13
_FAINTEST = 0.02


def _shortened(word: str) -> str:
    return label(word if len(word) <= _LONGEST_WORD else f"{word[: _LONGEST_WORD - 1]}…")


def _lay_out(headings: Sequence[str], words: int, panel_height: int) -> tuple[go.Figure, list[dict[str, int]]]:
    """An empty figure with a panel for each heading, and each panel's `row` and `col`. `words` is the most in any."""
    columns = 2 if words <= _FEW_WORDS and len(headings) > 1 else 1
    rows = math.ceil(len(headings) / columns)
    height = rows * (panel_height + _ROW_GAP) - _ROW_GAP
    places = [{"row": index // columns + 1, "col": index % columns + 1} for index in range(len(headings))]

    specs: list[list[Any]] = [[None] * columns for _ in range(rows)]
    for place in places:
        specs[place["row"] - 1][place["col"] - 1] = {}
    figure = make_subplots(
        rows=rows,
        cols=columns,
        specs=specs,
        subplot_titles=[label(heading) for heading in headings],
        vertical_spacing=_ROW_GAP / height if rows > 1 else 0,
        horizontal_spacing=0.1,
    )
    figure.update_annotations(font_size=14)
    figure.update_layout(height=height + 225, meta={**TEXT_WIDTH, "panel_height": panel_height})
    if words > _WORDS_ON_A_PHONE:
        figure.update_layout(width=max(850, 150 + _WORD_WIDTH * words))
    return figure, places


def _side_title(figure: go.Figure, place: Mapping[str, int], heading: str, title: str) -> str | None:
    """The title of a panel's rows. Where the figure scrolls, it repeats the heading, which may be out of sight."""
    if figure.layout.width and heading:
        return f"{label(heading)}<br>{title}"
    return title if place["col"] == 1 else None


def _write_along_bottom(figure: go.Figure, place: Mapping[str, int], ticks: Sequence[str], title: str) -> None:
    figure.update_xaxes(
        tickvals=list(range(len(ticks))),
        ticktext=ticks,
        range=[-0.5, len(ticks) - 0.5],
        autotickangles=[0, -45, -90],
        showgrid=False,
        zeroline=False,
        title={"text": title, "standoff": 4},
        **place,
    )


def _draw_lens(
    panels: Sequence[_Panel], roles: Sequence[str], layer_names: Mapping[int, str], title: str, source: str
) -> go.Figure:
    """The words along the bottom and the layers upward. Each layer has a stripe for each role."""
    layers = list(layer_names)
    stripe_height = 19 if len(layers) <= _MOST_TICKS else 14
    most_words = max(len(panel.sentence.words) for panel in panels)
    panel_height = max(120, stripe_height * len(layers) * len(roles))
    figure, places = _lay_out([panel.heading for panel in panels], most_words, panel_height)

    # Of many layers only some are named, and the study's is among them.
    stride = math.ceil(len(layers) / _MOST_TICKS)
    anchor = next((layer for layer, name in layer_names.items() if name.startswith("▸")), 0)
    named = [layer for layer in layers if (layer - anchor) % stride == 0]

    colours = _role_colours(roles)
    for panel, place in zip(panels, places, strict=True):
        for index, role in enumerate(roles):
            stripes = [stripe for stripe in panel.stripes if stripe.role == role]
            thickness = 0.9 / len(roles)
            shift = 0.45 - (index + 0.5) * thickness
            for trace in _stripe_traces(stripes, panel.sentence, colours[role], shift, thickness):
                figure.add_trace(trace, **place)

        words = [_shortened(word) for word in panel.sentence.words]
        ticks = [f"<b>{word}</b>" if index in panel.sentence.verb_words else word for index, word in enumerate(words)]
        _write_along_bottom(figure, place, ticks, "Word")
        figure.update_yaxes(
            tickvals=named,
            ticktext=[layer_names[layer] for layer in named],
            range=[layers[0] - 0.5, layers[-1] + 0.5],
            showgrid=False,
            zeroline=False,
            ticklabelstandoff=4,
            minor={"tickvals": [layer + 0.5 for layer in layers], "showgrid": True, "gridcolor": "#DDE3EA"},
            title=_side_title(figure, place, panel.heading, "Layer (held-out F1)"),
            **place,
        )

    # The bars have many tints, so the legend gets entries of its own.
    for role in roles:
        marker = {"color": _tint(colours[role], 1), "symbol": "square", "size": 14}
        figure.add_scatter(x=[None], y=[None], mode="markers", name=label(role), legendgroup=label(role), marker=marker)
    legend = {"orientation": "h", "x": 1, "xanchor": "right", "yref": "container", "y": 0.995, "yanchor": "top"}
    figure.update_layout(barmode="overlay", showlegend=True, legend=legend)
    return finish(figure, title, source, height=figure.layout.height)


def _stripe_traces(
    stripes: Sequence[_Stripe], sentence: TypedSentence, colour: str, shift: float, thickness: float
) -> list[go.Bar]:
    """One role in one panel: a tinted cell for each word, and a frame with its probability round the best phrase."""
    common = {"orientation": "h", "width": thickness, "showlegend": False, "legendgroup": label(stripes[0].role)}
    cells = [(one, word, shade) for one in stripes for word, shade in enumerate(one.shades) if shade >= _FAINTEST]
    tints = go.Bar(
        base=[word - 0.5 for _, word, _ in cells],
        x=[1] * len(cells),
        y=[stripe.layer + shift for stripe, _, _ in cells],
        marker={"color": [_tint(colour, shade) for _, _, shade in cells], "line": {"width": 0}},
        hovertext=[f"{label(sentence.words[word])}: in the phrase with {shade:.0%}" for _, word, shade in cells],
        hoverinfo="text",
        **common,
    )
    frames = go.Bar(
        base=[stripe.first - 0.5 for stripe in stripes],
        x=[stripe.last - stripe.first + 1 for stripe in stripes],
        y=[stripe.layer + shift for stripe in stripes],
        marker={"color": "rgba(0,0,0,0)", "line": {"color": colour, "width": 1}},
        text=[f"{stripe.probability:.0%}" for stripe in stripes],
        textposition="inside",
        insidetextanchor="middle",
        textangle=0,
        textfont={"color": "#111111", "size": 10},
        constraintext="none",
        hovertext=[
            f"{label(one.role)}, layer {one.layer}: {label(one.phrase, 50)} ({one.probability:.0%})" for one in stripes
        ],
        hoverinfo="text",
        **common,
    )
    return [tints, frames]


def _draw_grids(grids: Sequence[_Grid], axes: tuple[str, str], title: str, source: str) -> go.Figure:
    """A panel of tinted cells for each grid. `axes` has the titles of the tokens' axis and of the rows'."""
    most_tokens = max(len(grid.tokens) for grid in grids)
    panel_height = max(120, 18 * max(len(grid.rows) for grid in grids))
    figure, places = _lay_out([grid.heading for grid in grids], most_tokens, panel_height)

    for grid, place in zip(grids, places, strict=True):
        rows, columns = np.nonzero(np.abs(grid.shades) >= _FAINTEST)
        figure.add_bar(
            base=columns - 0.5,
            x=np.ones(len(rows)),
            y=rows,
            orientation="h",
            width=1,
            marker={"color": [_signed_tint(shade) for shade in grid.shades[rows, columns]]},
            hovertext=[
                f"{label(grid.rows[row])} on {label(grid.tokens[column])}: {grid.values[row, column]:.3g}"
                for row, column in zip(rows.tolist(), columns.tolist(), strict=True)
            ],
            hoverinfo="text",
            **place,
        )
        _write_along_bottom(figure, place, [_shortened(token) for token in grid.tokens], axes[0])
        figure.update_yaxes(
            tickvals=list(range(len(grid.rows))),
            ticktext=[_shortened(name) for name in grid.rows],
            range=[len(grid.rows) - 0.5, -0.5],
            showgrid=False,
            zeroline=False,
            ticklabelstandoff=4,
            title=_side_title(figure, place, grid.heading, axes[1]),
            **place,
        )
    return finish(figure, title, source, height=figure.layout.height, barmode="overlay", showlegend=False)


def _draw_quality(probes: pd.DataFrame, roles: Sequence[str], source: str) -> go.Figure:
    figure = go.Figure()
    colours = _role_colours(roles)
    for role, rows in probes.groupby("role", sort=False):
        add_curve(figure, rows, "layer", "f1", role, colours[role])
        add_curve(figure, rows, "layer", "floor", f"{role}, no model", colours[role], band=None, dash="dash")
    return finish(figure, "The probes on held-out sentences", source, xaxis_title=LAYER, yaxis_title=F1)


# The notebook's view. Each table scrolls sideways by itself, and its first column stays in sight.

_STYLE = """<style>
.srl-lens { display: flex; flex-wrap: wrap; gap: 1em 2em; background: white; color: #111; padding: .5em }
.srl-lens > div { max-width: 100%; overflow-x: auto }
.srl-lens.srl-lens table { border-collapse: collapse; table-layout: auto; width: auto; margin: 0; color: #111 }
.srl-lens.srl-lens table tr { background: white; border: 0 }
.srl-lens.srl-lens table :is(td, th) {
  padding: 0 .25em; border: 0; font: 11px/15px system-ui, sans-serif; height: 15px; text-align: center;
  white-space: nowrap; max-width: none
}
.srl-lens.srl-lens table th { position: sticky; left: 0; background: white; text-align: right; vertical-align: middle }
.srl-lens.srl-lens table tr.layer { border-top: 1px solid #dde3ea }
.srl-lens.srl-lens table tr.words td { font-size: 13px; padding-top: .3em }
.srl-lens caption { caption-side: top; text-align: left; color: #111; font-weight: 600 }
</style>"""


def _side_by_side(tables: Sequence[str]) -> str:
    return f'<div class="srl-lens">{"".join(f"<div>{table}</div>" for table in tables)}</div>'


def _table_html(heading: str, rows: Sequence[str], words: Sequence[str], strong: Sequence[int] = ()) -> str:
    """Some rows, above the words that their columns stand for."""
    shown = [f"<strong>{escape(word)}</strong>" if n in strong else escape(word) for n, word in enumerate(words)]
    bottom = "".join(f"<td>{word}</td>" for word in shown)
    return f'<table><caption>{escape(heading)}</caption>{"".join(rows)}<tr class="words"><th></th>{bottom}</tr></table>'


def _panel_html(panel: _Panel, colours: Mapping[str, str], layer_names: Mapping[int, str]) -> str:
    rows = []
    upward = sorted(panel.stripes, key=lambda stripe: -stripe.layer)
    for layer, stripes in groupby(upward, key=lambda stripe: stripe.layer):
        first, *others = (_stripe_html(stripe, colours[stripe.role]) for stripe in stripes)
        rows.append(f'<tr class="layer"><th rowspan="{len(colours)}">{layer_names[layer]}</th>{first}</tr>')
        rows += [f"<tr>{cells}</tr>" for cells in others]
    return _table_html(panel.heading, rows, panel.sentence.words, panel.sentence.verb_words)


def _stripe_html(stripe: _Stripe, colour: str) -> str:
    """The best phrase is underlined, and its last word has its probability."""
    cells = []
    for word, shade in enumerate(stripe.shades):
        style = f"background:{_tint(colour, shade)}"
        if stripe.first <= word <= stripe.last:
            text = f"{stripe.probability:.0%}" if word == stripe.last else ""
            cells.append(f'<td style="{style};box-shadow:inset 0 -2px {colour}">{text}</td>')
        else:
            cells.append(f'<td style="{style}"></td>' if shade >= _FAINTEST else "<td></td>")
    return "".join(cells)


def _grid_html(grid: _Grid) -> str:
    rows = []
    for name, values, shades in zip(grid.rows, grid.values, grid.shades, strict=True):
        cells = [
            f'<td style="background:{_signed_tint(shade)}">{f"{value:.2g}" if abs(shade) >= 0.5 else ""}</td>'
            for value, shade in zip(values, shades, strict=True)
        ]
        rows.append(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>")
    return _table_html(grid.heading, rows, grid.tokens)
