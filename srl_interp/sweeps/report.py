"""A sweep's cells: their state, and their measures against size and training step.

The result of `sweep`.

A measure against model size.

Results of several models, side by side by size.

`report`: results as one self-contained page. This imports no torch.
"""

import html
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.ablation.effect_results import Circuit
from srl_interp.ablation.results import Ablation
from srl_interp.errors import OptionError
from srl_interp.probing.results import LayerProbes
from srl_interp.results.base import KINDS, Result, load_result
from srl_interp.results.page import Section, write_page
from srl_interp.results.plots import DASHES, DELTA_F1, F1, GREY, ROLE_COLOURS, error_bars, finish, series_colour
from srl_interp.results.provenance import is_published, named_revision
from srl_interp.results.wording import counted
from srl_interp.support.files import PathLike, is_finished, result_file
from srl_interp.support.text import label
from srl_interp.training.results import Emergence, Training


def draw_status(cells: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for status, colour in {"done": "#332288", "failed": "#CC6677", "pending": "#BBBBBB"}.items():
        counts = cells[cells["status"] == status]["verb"].value_counts()
        figure.add_bar(x=counts.index, y=counts, name=status, marker_color=colour)
    figure.update_xaxes(title="Verb")
    figure.update_yaxes(title="Cells (count)")
    return finish(figure, title, source, height=340, barmode="stack")


def _add_curve(figure: go.Figure, curve: pd.DataFrame, measure: str, x: pd.Series, **style: Any) -> None:
    bounded = f"{measure}_low" in curve
    figure.add_scatter(
        x=x.clip(lower=1),
        y=curve[measure],
        error_y=error_bars(curve, measure, f"{measure}_low", f"{measure}_high") if bounded else None,
        mode="lines+markers" if x.is_unique else "markers",
        hovertext=[label(model) for model in curve["model"]],
        **style,
    )


def draw_trend(rows: pd.DataFrame, measure: str, by: str, title: str, source: str) -> go.Figure:
    """A measure against "parameters" or "step", with a line for each value of the column `line`.

    A row without a step is the final model. Its step is not known, so it stands at the end, after a dotted line.
    """
    figure, end = go.Figure(), 10 * max(rows[by].max(), 1)
    for index, (name, curve) in enumerate(rows.sort_values(by).groupby("line")):
        numbered, final = curve.dropna(subset=by), curve[curve[by].isna()]
        colour, legend = series_colour(index), {"name": label(name, 40), "legendgroup": str(index)}
        _add_curve(figure, numbered, measure, numbered[by], line={"color": colour}, **legend)
        if len(final):
            last = pd.concat([numbered.tail(1), final])
            dotted = {"color": colour, "dash": "dot"}
            _add_curve(figure, last, measure, last[by].fillna(end), line=dotted, showlegend=numbered.empty, **legend)

    figure.update_xaxes(title={"parameters": "Parameters (count)", "step": "Training step"}[by], type="log")
    if rows[by].isna().any():
        ticks = [10**power for power in range(len(str(int(end))) - 1)]
        figure.update_xaxes(tickvals=[*ticks, end], ticktext=[*(f"{tick:,}" for tick in ticks), "final"])
    figure.update_yaxes(title=label(measure.replace("_", " ").capitalize()), zerolinecolor=GREY)
    return finish(figure, title, source, showlegend=True)


def _label_places(x: pd.Series, y: pd.Series) -> pd.Series:
    """A label stands to the top right of its point, unless another point is just to the right."""
    across, up = (values.to_numpy(float) / ((values.max() - values.min()) or 1) for values in (x, y))
    ahead, above = across - across[:, None], up - up[:, None]
    crowded = ((ahead > 0) & (ahead < 0.06) & (abs(above) < 0.1)).any(axis=1)
    return pd.Series(["bottom left" if near else "top right" for near in crowded], index=x.index)


def draw_decoded_against_used(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Each model's role score against how far its readout is above its strongest baseline."""
    figure, places = go.Figure(), _label_places(rows["decoded"], rows["role_score"])
    for index, (family, models) in enumerate(rows.groupby("family")):
        figure.add_scatter(
            x=models["decoded"],
            y=models["role_score"],
            error_y=error_bars(models, "role_score", "role_score_low", "role_score_high"),
            mode="markers+text",
            text=[label(point) for point in models["point"]],
            textposition=list(places[models.index]),
            textfont={"size": 10},
            cliponaxis=False,
            name=label(family),
            marker={"color": series_colour(index), "size": 10},
        )
    figure.update_xaxes(title="Decoded: the readout's lead over its strongest baseline (F1 points)", zerolinecolor=GREY)
    figure.update_yaxes(title="Used: the role score", zerolinecolor=GREY)
    return finish(figure, title, source, height=560, meta={"width": "text"})


DRAWN = ("role_score", "position_score", "margin", "difference", "share", "readout_score", "beyond", "best_f1", "score")
"""The measures that are drawn against size and training step."""


def _varies(values: pd.Series) -> bool:
    return values.nunique(dropna=False) > 1


def _in_lines(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows with a column `line`: the column `name`, and the options that set its cells apart."""
    if _varies(rows["variant"]):
        return rows.assign(line=rows[name] + ", " + rows["variant"])
    return rows.assign(line=rows[name])


@dataclass(frozen=True, kw_only=True, repr=False)
class Sweep(Result):
    """What `sweep` returns: the state of every cell.

    "main" has a row for each cell: its status, its headline figures, and its error if it failed. Its figures set
    those against the models' size and training step.
    """

    kind = "sweep"
    rows_printed = None

    folder: str
    failed: int

    @property
    def title(self) -> str:
        return f"Sweep of {counted(len(self.tables['main']['cell']), 'cell')}"

    @property
    def source(self) -> str:
        return str(self.settings["file"])

    def summary(self) -> pd.DataFrame:
        return self.to_frame().filter(["cell", "status", "baseline", "delta", *DRAWN, "matter", "reads", "f1"])

    def findings(self) -> list[str]:
        rows = self.to_frame()
        counts = ", ".join(f"{count} {status}" for status, count in rows["status"].value_counts().items())
        place = "Nothing was run." if self.settings["dry_run"] else f"table.csv and report.html are in {self.folder}."
        return [
            f"{counts}. {place}",
            *(f"{row.cell} failed: {row.error}" for row in rows.dropna(subset="error").itertuples()),
        ]

    def _models(self) -> pd.DataFrame:
        """The finished cells, each with its model's name and step, and the other options that set it apart."""
        rows = self.to_frame().query("status == 'done'")
        if "parameters" not in rows or (rows := rows.dropna(subset=["parameters", "model"])).empty:
            return pd.DataFrame(columns=["verb", "step"])
        steps = pd.to_numeric(rows["revision"].astype(str).str.extract(r"step[-_]?([0-9]+)")[0])
        options = (
            rows[list(self.settings.get("options_varied", []))].astype(object).where(lambda table: table.notna(), "")
        )
        return rows.assign(
            step=steps,
            name=rows["model"].str.partition("@")[0],
            variant=[", ".join(filter(None, map(str, row))) for row in options.to_numpy()],
        )

    def _trends(self, rows: pd.DataFrame) -> Iterator[tuple[str, go.Figure]]:
        """A line joins only cells that differ in nothing but the model."""
        for verb, cells in rows.groupby("verb"):
            for measure in (name for name in DRAWN if name in cells):
                known = cells.dropna(subset=measure)
                title = f"{verb}: {measure.replace('_', ' ')} by"

                sizes = known[known["step"].isna()]
                if sizes["parameters"].nunique() > 1:
                    name = f"{title} parameters"
                    yield name, draw_trend(_in_lines(sizes, "family"), measure, "parameters", name, self.source)

                steps = known.dropna(subset="step")
                final = known[known["revision"].isna() & known["name"].isin(steps["name"])]
                if steps["step"].nunique() > 1 or len(final):
                    name = f"{title} step"
                    yield (
                        name,
                        draw_trend(_in_lines(pd.concat([steps, final]), "name"), measure, "step", name, self.source),
                    )

    def _decoded_and_used(self, rows: pd.DataFrame) -> Iterator[tuple[str, go.Figure]]:
        """For the models that have both a role score and a probe of the Agent, whose role that score is about."""
        if not {"role_score", "readout_twin"} <= set(rows):
            return
        final, scores = rows[rows["step"].isna()], ["role_score", "role_score_low", "role_score_high"]
        probed = final["probed_role"] if "probed_role" in final else final["role"].fillna("Agent")
        read = final[probed == "Agent"].dropna(subset="readout_twin").drop(columns=scores)
        used = final.dropna(subset="role_score")

        options = self.settings.get("options_varied", [])
        axes = ["model", *(name for name in options if _varies(read[name]) and _varies(used[name]))]
        both = read.merge(used[[*axes, *scores, "variant"]], on=axes, suffixes=("", "_used"))
        if both.empty:
            return
        both["decoded"] = both["readout_score"] - both[["readout_twin", "readout_floor"]].max(axis=1)
        both["point"] = both["model"].str.rpartition("/")[2]
        for variant in ("variant", "variant_used"):
            if both.groupby("model")[variant].nunique().max() > 1:
                both["point"] += ", " + both[variant]
        title = "What can be decoded, and what is used"
        yield "decoded and used", draw_decoded_against_used(both, title, self.source)

    def figures(self) -> dict[str, go.Figure]:
        rows, status = self._models(), draw_status(self.to_frame(), self.title, self.source)
        return dict([*self._decoded_and_used(rows), *self._trends(rows), ("status", status)])


_SYMBOLS = (
    "circle",
    "square-open",
    "diamond",
    "triangle-up-open",
    "x",
    "circle-open",
    "star",
    "square",
    "diamond-open",
)


def _size_ticks(sizes: Iterable[float]) -> dict[str, list[Any]]:
    """A tick for each size, unless its label would run into the one before."""
    ordered = sorted(sizes)
    gap, ticks = (ordered[-1] / ordered[0]) ** 0.09, ordered[:1]
    for size in ordered:
        if size > gap * ticks[-1]:
            ticks.append(size)
    return {"tickvals": ticks, "ticktext": [f"{size / 1e6:.3g}M" for size in ticks]}


def draw_by_size(rows: pd.DataFrame, axis: str, title: str) -> go.Figure:
    """A colour, a line style and a shape for each `group` of comparable models, with a panel for each `series`.

    With one group, the series share a panel. Points of one size stand slightly apart, so that their intervals do
    not hide each other.
    """
    series, groups = list(rows["series"].unique()), sorted(rows["group"].unique())
    split = len(groups) > 1
    titles = [label(name) for name in series] if split and len(series) > 1 else None
    figure = make_subplots(
        1, len(titles) if titles else 1, shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.03
    )
    step = (rows["parameters"].max() / rows["parameters"].min()) ** 0.018
    ticks, rows = _size_ticks(rows["parameters"].unique()), rows.sort_values("group", ignore_index=True)
    tick = np.searchsorted(ticks["tickvals"], rows["parameters"], "right")
    places = rows.groupby([tick, "series"] if titles else [tick])
    rows["x"] = rows["parameters"] * step ** (places.cumcount() - (places["value"].transform("size") - 1) / 2)
    for (name, group), curve in rows.sort_values("parameters").groupby(["series", "group"], sort=False):
        index = groups.index(group)
        colour = series_colour(index) if split else ROLE_COLOURS.get(name) or series_colour(series.index(name))
        figure.add_scatter(
            x=curve["x"],
            y=curve["value"],
            error_y=error_bars(curve, "value", width=3),
            name=label(group or "default" if split else name, 40),
            legendgroup=label(group if split else name),
            legendrank=index,
            showlegend=not split or name == rows[rows["group"] == group]["series"].iloc[0],
            mode="lines+markers" if curve["parameters"].is_unique and len(curve) > 1 else "markers",
            line={"color": colour, "dash": DASHES[index % len(DASHES)], "width": 1.5},
            marker={
                "symbol": _SYMBOLS[(index if split else series.index(name)) % len(_SYMBOLS)],
                "size": 10,
                "color": colour,
            },
            hovertext=[label(model) for model in curve["model"]],
            hovertemplate="%{hovertext}: %{y:.3~f}<extra></extra>",
            row=1,
            col=series.index(name) + 1 if titles else 1,
        )
    figure.update_xaxes(title="Parameters (count)", type="log", matches="x", **ticks)
    figure.update_yaxes(zerolinecolor=GREY, zerolinewidth=1)
    figure.update_yaxes(title=axis, col=1)
    if len(series) == 1 and series != ["all"]:
        title += f": {series[0]}"
    return finish(
        figure, title, "; ".join(dict.fromkeys(rows["data"])), height=max(520, 200 + 40 * len(groups)), showlegend=True
    )


Point = tuple[tuple[str, str], str, float | None, tuple[float | None, float | None] | None]
"""The figure's title and axis, the series, the value and its interval."""
_BESIDE_THE_EFFECT = ("others", "controls", "margin", "seeds")
_USUAL_LABELS = {"paper": "propbank", "standard": "slots", "crossed": "slots"}


def _points(result: Result) -> Iterator[Point]:
    if isinstance(result, Ablation):
        way = "Retrain ablation" if result.settings.get("retrain") else "Ablation"
        if result.measures[0].name != "f1" or result.verdict.noun != "neurons":
            return
        yield (f"{way} by model size", DELTA_F1), result.role, result.delta, result.interval
    elif isinstance(result, Circuit):
        axis = "Components for 80% (share of all)"
        yield ("Concentration by model size", axis), result.role, result.concentration, result.interval
    elif isinstance(result, LayerProbes):
        yield ("Best probing depth by model size", "Depth (share of the layers)"), "all", result.depth, None
    elif isinstance(result, Emergence):
        yield ("Emergence by model size", "Emergence score (ratio)"), "score", result.score, result.interval
        for row in result.to_frame().to_dict("records"):
            yield ("Regimes by model size", F1), row["regime"], row["f1"], (row["low"], row["high"])


def _traits(result: Result) -> dict[str, str]:
    """What must be equal for a line to join two results: all but the model's size and the sample's."""
    settings, model = result.settings, result.settings["model"]
    changes = {key: value for key, value in settings["protocol_changes"].items() if key not in _BESIDE_THE_EFFECT}
    traits = {
        "family": model.get("family") and (model["family"] if is_published(model) else f"local {model['family']}"),
        "revision": named_revision(model),
        "data": settings["data"]["name"],
        "labels": (labels := settings["data"].get("labels")) != _USUAL_LABELS.get(settings["protocol"]["name"])
        and labels,
        "score_on": settings.get("score_on") and f"scored on {settings['score_on']['name']}",
        "neurons": settings.get("neurons") and "given neurons",
        "train_embeddings": settings.get("train_embeddings") and "trained embeddings",
        "checkpoints": settings.get("checkpoints") and "last checkpoint",
        "after": "after" in settings.get("models", ()) and "after training",
        **{key: settings.get(key) for key in ("split", "select", "unit")},
        **{key: f"{key}={value}" for key, value in changes.items()},
        **{key: f"{key} {settings[key]}" for key in ("seed", "count") if settings.get(key) is not None},
        # The concentration ratio's bias depends on the number of questions.
        "limit": isinstance(result, Circuit) and settings["limit"] and f"limit {settings['limit']}",
    }
    return {key: value for key, value in traits.items() if value}


def _groups(traits: Sequence[dict[str, str]]) -> list[str]:
    """A name for each result, from the traits in which the results differ."""
    varied = {key for own in traits for key in own if any(other.get(key) != own[key] for other in traits)}
    return [", ".join(value for key, value in own.items() if key in varied) for own in traits]


def draw_sizes(results: Sequence[Result]) -> list[go.Figure]:
    """A figure for each kind of result and protocol that comes from models of at least two sizes."""
    rows = pd.DataFrame(
        {
            "figure": figure,
            "series": series,
            "traits": _traits(result),
            "protocol": result.settings["protocol"]["name"],
            "data": result.settings["data"]["name"],
            "model": result.source,
            "parameters": result.settings["model"]["parameters"],
            "value": value,
            **dict(zip(("low", "high"), interval or (None, None), strict=True)),
        }
        for result in results
        for figure, series, value, interval in _points(result)
        if value is not None
    )
    return [
        draw_by_size(part.assign(group=_groups(list(part["traits"]))), axis, f"{title}, {protocol} protocol")
        for ((title, axis), protocol), part in (rows.groupby(["figure", "protocol"], sort=False) if len(rows) else [])
        if part["parameters"].nunique() > 1
    ]


Saved = Result | PathLike


def gather_results(results: Saved | Iterable[Saved]) -> list[Result]:
    """Results as they are, saved ones by path, and for a folder its `result.json` or else all its JSON files.

    A saved sweep comes with the results of its finished cells.
    """
    if isinstance(results, Result):
        return [results]
    if not isinstance(results, str | os.PathLike):
        if not isinstance(results, Iterable):
            raise OptionError(f"Expected results, or the paths of saved ones, not {type(results).__name__}.")
        return [result for entry in results for result in gather_results(entry)]
    path = Path(results).expanduser()
    if not path.is_dir() or is_finished(path):
        result = load_result(path)
        cells = result.to_frame().query("status == 'done'")["cell"] if isinstance(result, Sweep) else ()
        files = (result_file((path if path.is_dir() else path.parent) / "cells" / cell) for cell in cells)
        return [result, *(load_result(file) for file in files if file.exists())]
    return [
        load_result(file)
        for file in sorted([*path.glob("*.json"), *map(result_file, filter(is_finished, path.glob("*")))])
    ]


def _place(result: Result) -> tuple[int, bool, bool]:
    """Ablations come first and training runs last; of each kind, those that cross role with function lead."""
    crossed = (result.settings.get("protocol") or {}).get("name") == "crossed"
    published = is_published(result.settings.get("model") or {})
    return len(KINDS) if isinstance(result, Training) else list(KINDS).index(result.kind), not crossed, not published


def report(results: Saved | Iterable[Saved], path: PathLike = "report.html", *, title: str | None = None) -> Path:
    """Write one interactive HTML page that works offline: a table of the studies, then a section for each.

    Results of models of different sizes are also compared by size.

    Args:
        results: Results, their files, or folders of them.
        path: The page to write.
        title: The page's title. By default it names the model.

    Returns:
        The page's path.

    Examples:
        >>> si.report([si.decompose("pythia-70m", "The cook left")], "page.html").name
        'page.html'
    """
    loaded = gather_results(results)
    if not loaded:
        raise OptionError("There are no results to report. Pass results, their files, or a folder of them.")
    names = list(dict.fromkeys(result.settings["model"]["name"] for result in loaded if result.settings.get("model")))
    title = title or f"Semantic roles in {names[0] if len(names) == 1 else f'{len(names)} models'}"
    sizes = [Section(html.unescape(figure.layout.title.text), figures=[figure]) for figure in draw_sizes(loaded)]
    return write_page(path, title, [*(result.section() for result in sorted(loaded, key=_place)), *sizes])
