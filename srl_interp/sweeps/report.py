"""Set many results side by side: in a `report`, in figures by model size, and in the `Sweep` that sums up a grid.

This imports no torch, so that saved results open quickly.
"""

import html
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from srl_interp.ablation.results import Ablation, Circuit
from srl_interp.errors import OptionError
from srl_interp.probing.results import LayerProbes
from srl_interp.results.base import KINDS, Result, load_result
from srl_interp.results.page import Section, write_page
from srl_interp.results.plots import DASHES, DELTA_F1, F1, GREY, ROLE_COLOURS, error_bars, finish, series_colour
from srl_interp.results.provenance import is_published, named_revision, short_data_name, study_choices
from srl_interp.results.wording import counted
from srl_interp.support.files import PathLike, is_finished, result_file
from srl_interp.support.text import label
from srl_interp.support.values import digest
from srl_interp.training.results import Emergence, Training

Saved = Result | PathLike

DRAWN = ("role_score", "position_score", "margin", "difference", "share", "readout_score", "beyond", "best_f1", "score")
"""The measures that a sweep draws against size and training step."""

_NAMING_COLUMNS = ("Label", "Study", "Model", "Data", "Seed", "Role", "Target")
_ROLE_SCORE_COLUMNS = ["role_score", "role_score_low", "role_score_high"]
_STATUS_COLOURS = {"done": "#332288", "failed": "#CC6677", "pending": "#BBBBBB"}
_AXIS_TITLES = {"parameters": "Parameters (count)", "step": "Training step"}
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
_BESIDE_THE_EFFECT = ("others", "controls", "margin", "seeds")
"""The protocol's fields that bear on an effect's verdict or its precision, and not on what is measured."""
_USUAL_LABELS = {"paper": "propbank", "standard": "slots", "crossed": "slots"}
"""The labels that QA-SRL has under each protocol, unless others are asked for."""


# The report


def report(
    results: Saved | Iterable[Saved] | Mapping[str, Saved | Iterable[Saved]],
    path: PathLike = "report.html",
    *,
    title: str | None = None,
) -> Path:
    """Write one interactive HTML page that works offline: a table of the studies, then a section for each.

    Results that differ in nothing but the size of their model are also compared by size.

    Args:
        results: Results, their files, or folders of them. To label them, pass a dict from your labels to those.
        path: The page to write.
        title: The page's title. By default it names the model.

    Returns:
        The page's path.

    Examples:
        >>> si.report([si.decompose("pythia-70m", "The cook left")], "page.html").name
        'page.html'
    """
    by_label = results if isinstance(results, Mapping) else {"": results}
    labelled = [(str(name), result) for name, entry in by_label.items() for result in gather_results(entry)]
    if not labelled:
        raise OptionError("There are no results to report. Pass results, their files, or a folder of them.")
    labelled.sort(key=lambda pair: _place_in_report(pair[1]))
    loaded = [result for _, result in labelled]

    sections = []
    for name, result in labelled:
        section = result.section()
        sections.append(replace(section, overview={**section.overview, "Label": name}))
    sections = _tell_apart(sections, loaded) + _size_sections(loaded)
    return write_page(path, title or _default_title(loaded), sections)


def _tell_apart(sections: Sequence[Section], results: Sequence[Result]) -> list[Section]:
    """The sections, of which those that the first table would name alike also say in which settings they differ."""
    alike = defaultdict(list)
    for number, section in enumerate(sections):
        alike[tuple(section.overview.get(column) for column in _NAMING_COLUMNS)].append(number)

    told_apart = list(sections)
    for numbers in alike.values():
        choices = [study_choices(results[number].settings) for number in numbers]
        for own, number in zip(choices, numbers, strict=True):
            # Two checkpoints or runs can have one name.
            own["fingerprint"] = (results[number].settings.get("model") or {}).get("fingerprint")
        for number, differences in zip(numbers, _describe_differences(choices), strict=True):
            overview = {**sections[number].overview, "Differs in": differences}
            told_apart[number] = replace(sections[number], overview=overview)
    return told_apart


def _describe_differences(all_choices: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each study, those of its choices that the studies do not all share, as in "limit=200, method=zero"."""
    names = {name for choices in all_choices for name in choices}
    varied = {name for name in names if len({digest(choices.get(name)) for choices in all_choices}) > 1}
    return [
        ", ".join(f"{name}={value!s:.40}" for name, value in choices.items() if name in varied)
        for choices in all_choices
    ]


def _size_sections(results: Sequence[Result]) -> list[Section]:
    """The figures by size, each of results that differ only in their model's size. A role is a series within one."""
    comparable = defaultdict(list)
    for result in results:
        if any(_points(result)):
            comparable[digest(result.kind, _choices_beside_size(result))].append(result)

    drawn = [(group[0], figure) for group in comparable.values() for figure in draw_sizes(group)]
    sections = []
    for result, figure in drawn:
        settings, title = result.settings, html.unescape(figure.layout.title.text)
        overview = {"Model": _family(result), "Data": short_data_name(settings), "Seed": str(settings.get("seed", ""))}
        source = ", ".join(f"{name}={value}" for name, value in _choices_beside_size(result).items())
        sections.append(Section(title, source, figures=[figure], overview={"Study": title, **overview}))
    return _tell_apart(sections, [result for result, _ in drawn])


def _choices_beside_size(result: Result) -> dict[str, Any]:
    # The learning rate of full fine-tuning follows the model's width.
    left_out = ("role", "full_learning_rate")
    choices = {name: value for name, value in study_choices(result.settings).items() if name not in left_out}
    return {"family": _family(result), **choices}


def _family(result: Result) -> str:
    model = result.settings["model"]
    family: str = model.get("family") or "model"
    return family if is_published(model) else f"local {family}"


def gather_results(results: Saved | Iterable[Saved]) -> list[Result]:
    """Results as they are, saved ones by path, and for a folder its `result.json` or else all its JSON files.

    A saved sweep comes with the results of its finished cells.
    """
    if isinstance(results, Result):
        return [results]
    if isinstance(results, str | os.PathLike):
        return _load_path(Path(results).expanduser())
    if not isinstance(results, Iterable):
        raise OptionError(f"Expected results, or the paths of saved ones, not {type(results).__name__}.")
    return [result for entry in results for result in gather_results(entry)]


def _load_path(path: Path) -> list[Result]:
    if path.is_dir() and not is_finished(path):
        in_subfolders = [result_file(folder) for folder in path.glob("*") if is_finished(folder)]
        return [load_result(file) for file in sorted([*path.glob("*.json"), *in_subfolders])]

    result = load_result(path)
    if not isinstance(result, Sweep):
        return [result]

    root = path if path.is_dir() else path.parent
    folders = [root / "cells" / name for name in result.to_frame().query("status == 'done'")["cell"]]
    return [result, *(load_result(result_file(folder)) for folder in folders if is_finished(folder))]


def _default_title(results: Sequence[Result]) -> str:
    models = {result.settings["model"]["name"] for result in results if result.settings.get("model")}
    if len(models) == 1:
        return f"Semantic roles in {models.pop()}"
    return f"Semantic roles in {len(models)} models"


def _place_in_report(result: Result) -> tuple[int, bool, bool]:
    """Ablations come first and training runs last. Within a kind, the crossed protocol leads, then published models."""
    kind_order = len(KINDS) if isinstance(result, Training) else list(KINDS).index(result.kind)
    protocol = result.settings.get("protocol") or {}
    model = result.settings.get("model") or {}
    return kind_order, protocol.get("name") != "crossed", not is_published(model)


# Any results, by model size


@dataclass(frozen=True)
class _Point:
    """One of a result's numbers, with the figure and the series in which it is drawn."""

    title: str
    axis: str
    series: str
    value: float | None
    interval: tuple[float | None, float | None] | None = None


def draw_sizes(results: Sequence[Result]) -> list[go.Figure]:
    """A figure for each kind of result and protocol that comes from models of at least two sizes."""
    rows = []
    for result in results:
        rows += [_size_row(result, point) for point in _points(result) if point.value is not None]
    if not rows:
        return []

    figures = []
    for (title, axis, protocol), part in pd.DataFrame(rows).groupby(["title", "axis", "protocol"], sort=False):
        if part["parameters"].nunique() > 1:
            grouped = part.assign(group=_name_groups(list(part["traits"])))
            figures.append(draw_by_size(grouped, str(axis), f"{title}, {protocol} protocol"))
    return figures


def _points(result: Result) -> Iterator[_Point]:
    """The numbers of a result that can be compared between models."""
    if isinstance(result, Ablation):
        if result.measures[0].name == "f1" and result.verdict.noun == "neurons":
            study = "Retrain ablation" if result.settings.get("retrain") else "Ablation"
            yield _Point(f"{study} by model size", DELTA_F1, result.role, result.delta, result.interval)
    elif isinstance(result, Circuit):
        axis = "Components for 80% (share of all)"
        yield _Point("Concentration by model size", axis, result.role, result.concentration, result.interval)
    elif isinstance(result, LayerProbes):
        yield _Point("Best probing depth by model size", "Depth (share of the layers)", "all", result.depth)
    elif isinstance(result, Emergence):
        yield _Point("Emergence by model size", "Emergence score (ratio)", "score", result.score, result.interval)
        for row in result.to_frame().to_dict("records"):
            yield _Point("Regimes by model size", F1, row["regime"], row["f1"], (row["low"], row["high"]))


def _size_row(result: Result, point: _Point) -> dict[str, Any]:
    low, high = point.interval or (None, None)
    return {
        "title": point.title,
        "axis": point.axis,
        "series": point.series,
        "traits": _traits(result),
        "protocol": result.settings["protocol"]["name"],
        "data": result.settings["data"]["name"],
        "model": result.source,
        "parameters": result.settings["model"]["parameters"],
        "value": point.value,
        "low": low,
        "high": high,
    }


def _traits(result: Result) -> dict[str, str]:
    """What must be equal for a line to join two results, each in the words that a legend would show.

    That is everything but the model's size and the sample's.
    """
    settings = result.settings
    model = settings["model"]
    traits = {}

    if model.get("family"):
        traits["family"] = _family(result)
    revision = named_revision(model)
    if revision:
        traits["revision"] = revision

    traits["data"] = settings["data"]["name"]
    labels = settings["data"].get("labels")
    if labels and labels != _USUAL_LABELS.get(settings["protocol"]["name"]):
        traits["labels"] = labels
    if settings.get("score_on"):
        traits["score_on"] = f"scored on {settings['score_on']['name']}"

    if settings.get("neurons"):
        traits["neurons"] = "given neurons"
    if settings.get("train_embeddings"):
        traits["train_embeddings"] = "trained embeddings"
    if settings.get("checkpoints"):
        traits["checkpoints"] = "last checkpoint"
    if "after" in settings.get("models", ()):
        traits["after"] = "after training"

    for option in ("split", "select", "unit"):
        if settings.get(option):
            traits[option] = settings[option]
    for field, value in settings["protocol_changes"].items():
        if field not in _BESIDE_THE_EFFECT:
            traits[field] = f"{field}={value}"
    for option in ("seed", "count"):
        if settings.get(option) is not None:
            traits[option] = f"{option} {settings[option]}"

    # The concentration ratio's bias depends on the number of questions.
    if isinstance(result, Circuit) and settings["limit"]:
        traits["limit"] = f"limit {settings['limit']}"
    return traits


def _name_groups(all_traits: Sequence[dict[str, str]]) -> list[str]:
    """A name for each result, made of the traits in which the results differ."""
    keys = {key for traits in all_traits for key in traits}
    varied = {key for key in keys if len({traits.get(key) for traits in all_traits}) > 1}
    return [", ".join(words for key, words in traits.items() if key in varied) for traits in all_traits]


def draw_by_size(rows: pd.DataFrame, axis: str, title: str) -> go.Figure:
    """Draw each row's `value`, between `low` and `high`, against its `parameters`.

    Each `group` of comparable models has a colour, a line style and a shape, and each `series` has a panel. With only
    one group, the series share a panel, and the colours and shapes tell them apart instead.
    """
    all_series = list(rows["series"].unique())
    groups = sorted(rows["group"].unique())
    has_panels = len(groups) > 1 and len(all_series) > 1
    figure = make_subplots(
        rows=1,
        cols=len(all_series) if has_panels else 1,
        shared_yaxes=True,
        subplot_titles=[label(series) for series in all_series] if has_panels else None,
        horizontal_spacing=0.03,
    )

    ticks = _size_ticks(rows["parameters"].unique())
    rows = rows.sort_values("group", ignore_index=True)
    rows["x"] = _spread_sizes(rows, ticks, has_panels)

    for (series, group), curve in rows.sort_values("parameters").groupby(["series", "group"], sort=False):
        series_index = all_series.index(series)
        group_index = groups.index(group)
        if len(groups) > 1:
            legend_key = group
            legend_name = group or "default"
            in_legend = series == rows[rows["group"] == group]["series"].iloc[0]  # once, and not for every panel
            colour = series_colour(group_index)
            symbol = _SYMBOLS[group_index % len(_SYMBOLS)]
        else:
            legend_key = series
            legend_name = series
            in_legend = True
            colour = ROLE_COLOURS.get(series) or series_colour(series_index)
            symbol = _SYMBOLS[series_index % len(_SYMBOLS)]

        figure.add_scatter(
            x=curve["x"],
            y=curve["value"],
            error_y=error_bars(curve, "value", width=3),
            name=label(legend_name, 40),
            legendgroup=label(legend_key),
            legendrank=group_index,
            showlegend=in_legend,
            mode="lines+markers" if curve["parameters"].is_unique and len(curve) > 1 else "markers",
            line={"color": colour, "dash": DASHES[group_index % len(DASHES)], "width": 1.5},
            marker={"symbol": symbol, "size": 10, "color": colour},
            hovertext=[label(model) for model in curve["model"]],
            hovertemplate="%{hovertext}: %{y:.3~f}<extra></extra>",
            row=1,
            col=series_index + 1 if has_panels else 1,
        )

    tick_labels = [f"{size / 1e6:.3g}M" for size in ticks]
    figure.update_xaxes(title=_AXIS_TITLES["parameters"], type="log", matches="x", tickvals=ticks, ticktext=tick_labels)
    figure.update_yaxes(zerolinecolor=GREY, zerolinewidth=1)
    figure.update_yaxes(title=axis, col=1)

    if len(all_series) == 1 and all_series != ["all"]:
        title += f": {all_series[0]}"
    source = "; ".join(rows["data"].unique())
    return finish(figure, title, source, height=max(520, 200 + 40 * len(groups)), showlegend=True)


def _size_ticks(sizes: Iterable[float]) -> list[float]:
    """A tick for each size, unless its label would run into the one before."""
    ordered = sorted(sizes)
    least_ratio = (ordered[-1] / ordered[0]) ** 0.09  # 9% of the logarithmic axis
    ticks = [ordered[0]]
    for size in ordered:
        if size > least_ratio * ticks[-1]:
            ticks.append(size)
    return ticks


def _spread_sizes(rows: pd.DataFrame, ticks: Sequence[float], has_panels: bool) -> pd.Series:
    """Each row's place on the axis. Points at one tick stand slightly apart, so that their intervals all show."""
    ratio = (rows["parameters"].max() / rows["parameters"].min()) ** 0.018
    tick_of_row = np.searchsorted(ticks, rows["parameters"], "right")
    neighbours = rows.groupby([tick_of_row, "series"] if has_panels else [tick_of_row])
    steps_from_middle = neighbours.cumcount() - (neighbours["value"].transform("size") - 1) / 2
    return rows["parameters"] * ratio**steps_from_middle


# A sweep's result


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
        if self.settings["dry_run"]:
            headline = f"{counts}. Nothing was run."
        else:
            headline = f"{counts}. table.csv and report.html are in {self.folder}."

        failures = [f"{row.cell} failed: {row.error}" for row in rows.dropna(subset="error").itertuples()]
        return [headline, *failures]

    def figures(self) -> dict[str, go.Figure]:
        cells = self.to_frame()
        options = list(self.settings.get("options_varied", []))
        finished = _finished_cells(cells, options)

        figures = {}
        pairs = _pair_decoded_with_used(finished, options)
        if not pairs.empty:
            figures["decoded and used"] = _draw_decoded_against_used(pairs, self.source)
        figures.update(_draw_trends(finished, self.source))
        figures["status"] = _draw_status(cells, self.title, self.source)
        return figures


def _finished_cells(cells: pd.DataFrame, options: list[str]) -> pd.DataFrame:
    """The finished cells whose model has a size, or an empty table, with three more columns.

    `name` is the model without its revision, and `step` the training step that the revision names. `variant` joins the
    values of the other options that set a cell apart.
    """
    if "parameters" not in cells:
        return pd.DataFrame(columns=["verb", "step"])
    rows = cells.query("status == 'done'").dropna(subset=["parameters", "model"])
    if rows.empty:
        return pd.DataFrame(columns=["verb", "step"])

    steps = rows["revision"].astype(str).str.extract(r"step[-_]?([0-9]+)")[0]
    variants = []
    for values in rows[options].astype(object).to_numpy():
        variants.append(", ".join(str(value) for value in values if pd.notna(value) and value != ""))
    return rows.assign(step=pd.to_numeric(steps), name=rows["model"].str.partition("@")[0], variant=variants)


def _varies(values: pd.Series) -> bool:
    return values.nunique(dropna=False) > 1


def _draw_status(cells: pd.DataFrame, title: str, source: str) -> go.Figure:
    figure = go.Figure()
    for status, colour in _STATUS_COLOURS.items():
        counts = cells[cells["status"] == status]["verb"].value_counts()
        figure.add_bar(x=counts.index, y=counts, name=status, marker_color=colour)
    figure.update_xaxes(title="Verb")
    figure.update_yaxes(title="Cells (count)")
    return finish(figure, title, source, height=340, barmode="stack")


# A sweep's measures, by size and by training step


def _draw_trends(finished: pd.DataFrame, source: str) -> dict[str, go.Figure]:
    """Each verb's measures by size if the models have several sizes, and by step if they have several steps."""
    figures = {}
    for verb, cells in finished.groupby("verb"):
        for measure in DRAWN:
            if measure not in cells:
                continue
            measured = cells.dropna(subset=measure)
            subject = f"{verb}: {measure.replace('_', ' ')}"

            without_step = measured[measured["step"].isna()]
            if without_step["parameters"].nunique() > 1:
                title = f"{subject} by parameters"
                figures[title] = _draw_trend(
                    _assign_lines(without_step, "family"), measure, "parameters", title, source
                )

            with_step = measured.dropna(subset="step")
            final = measured[measured["revision"].isna() & measured["name"].isin(with_step["name"])]
            if with_step["step"].nunique() > 1 or not final.empty:
                title = f"{subject} by step"
                along_training = _assign_lines(pd.concat([with_step, final]), "name")
                figures[title] = _draw_trend(along_training, measure, "step", title, source)
    return figures


def _assign_lines(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add the column `line`. A line joins the cells that agree in `column`, and differ in nothing but the model."""
    if _varies(rows["variant"]):
        return rows.assign(line=rows[column] + ", " + rows["variant"])
    return rows.assign(line=rows[column])


def _draw_trend(rows: pd.DataFrame, measure: str, by: str, title: str, source: str) -> go.Figure:
    """A measure against "parameters" or "step", with a line for each value of the column `line`.

    A row without a step is the final model. Its step is not known, so it stands at the end, after a dotted line.
    """
    figure = go.Figure()
    end = 10 * max(rows[by].max(), 1)
    for index, (line, curve) in enumerate(rows.sort_values(by).groupby("line")):
        colour = series_colour(index)
        numbered = curve.dropna(subset=by)
        solid = _make_curve(numbered, measure, numbered[by])
        figure.add_trace(solid.update(name=label(line, 40), legendgroup=str(index), line={"color": colour}))

        final = curve[curve[by].isna()]
        if not final.empty:
            last_stretch = pd.concat([numbered.tail(1), final])
            dotted = _make_curve(last_stretch, measure, last_stretch[by].fillna(end))
            dotted.update(name=label(line, 40), legendgroup=str(index), line={"color": colour, "dash": "dot"})
            figure.add_trace(dotted.update(showlegend=numbered.empty))

    figure.update_xaxes(title=_AXIS_TITLES[by], type="log")
    if rows[by].isna().any():
        digit_count = len(str(int(end)))
        ticks = [10**power for power in range(digit_count - 1)]
        figure.update_xaxes(tickvals=[*ticks, end], ticktext=[*(f"{tick:,}" for tick in ticks), "final"])
    figure.update_yaxes(title=label(measure.replace("_", " ").capitalize()), zerolinecolor=GREY)
    return finish(figure, title, source, showlegend=True)


def _make_curve(rows: pd.DataFrame, measure: str, x: pd.Series) -> go.Scatter:
    has_interval = f"{measure}_low" in rows
    return go.Scatter(
        x=x.clip(lower=1),  # step 0 has no place on a logarithmic axis
        y=rows[measure],
        error_y=error_bars(rows, measure, f"{measure}_low", f"{measure}_high") if has_interval else None,
        mode="lines+markers" if x.is_unique else "markers",
        hovertext=[label(model) for model in rows["model"]],
    )


# What a probe can decode, against what the model uses


def _pair_decoded_with_used(finished: pd.DataFrame, options: Sequence[str]) -> pd.DataFrame:
    """A row for each probe of the Agent, with the same model's role score, which is about the Agent too.

    `decoded` is the probe's score above its strongest baseline, and `point` is the row's name in the figure.
    """
    if "role_score" not in finished or "readout_twin" not in finished:
        return pd.DataFrame()

    final = finished[finished["step"].isna()]
    probed_role = final["probed_role"] if "probed_role" in final else final["role"].fillna("Agent")
    probes = final[probed_role == "Agent"].dropna(subset="readout_twin").drop(columns=_ROLE_SCORE_COLUMNS)
    scores = final.dropna(subset="role_score")

    # An option that varies on both sides, such as the seed, has to agree within a pair.
    keys = ["model", *(option for option in options if _varies(probes[option]) and _varies(scores[option]))]
    pairs = probes.merge(scores[[*keys, *_ROLE_SCORE_COLUMNS, "variant"]], on=keys, suffixes=("", "_used"))
    if pairs.empty:
        return pairs

    pairs["decoded"] = pairs["readout_score"] - pairs[["readout_twin", "readout_floor"]].max(axis=1)
    pairs["point"] = pairs["model"].str.rpartition("/")[2]
    for variant in ("variant", "variant_used"):
        if pairs.groupby("model")[variant].nunique().max() > 1:
            pairs["point"] += ", " + pairs[variant]
    return pairs


def _draw_decoded_against_used(pairs: pd.DataFrame, source: str) -> go.Figure:
    figure = go.Figure()
    places = _label_places(pairs["decoded"], pairs["role_score"])
    for index, (family, models) in enumerate(pairs.groupby("family")):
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
    figure.update_xaxes(title="Decoded: the probe's score above its strongest baseline (F1 points)", zerolinecolor=GREY)
    figure.update_yaxes(title="Used: the role score", zerolinecolor=GREY)
    return finish(figure, "What can be decoded, and what is used", source, height=560, meta={"width": "text"})


def _label_places(x: pd.Series, y: pd.Series) -> pd.Series:
    """A label stands to the top right of its point, unless another point is just to the right."""
    to_the_right = _pairwise_offsets(x)
    above = _pairwise_offsets(y)
    is_in_the_way = (to_the_right > 0) & (to_the_right < 0.06) & (abs(above) < 0.1)
    return pd.Series(np.where(is_in_the_way.any(axis=1), "bottom left", "top right").tolist(), index=x.index)


def _pairwise_offsets(values: pd.Series) -> np.ndarray:
    """At [i, j], how far value j lies beyond value i, as a share of the range of all."""
    extent = (values.max() - values.min()) or 1
    scaled = values.to_numpy(float) / extent
    return scaled - scaled[:, None]
