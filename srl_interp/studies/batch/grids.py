"""From a sweep file's grids to the list of its cells."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from srl_interp.support.errors import OptionError, suggest
from srl_interp.support.files import PathLike

from .calls import check_options, find_verb, takes
from .cells import Cell
from .recipes import read_toml

AXES = {"models": "model", "revisions": "revision", "roles": "role", "protocols": "protocol", "seeds": "seed"}
GRID_KEYS = ("verbs", "recipes", *AXES, "options", "stage")
_OWN_KEYS = ("out", "executor", "workers", "slurm", "grid")


def check_keys(table: Any, known: tuple[str, ...], place: str) -> None:
    if not isinstance(table, dict):
        raise OptionError(f"{place} must be a table of keys and values.")
    for key in table:
        if key not in known:
            raise OptionError(f"{place}: unknown key {key!r}. {suggest(key, known)} A verb's own go under [options].")


def _own_name(verb: Any, key: str) -> str:
    """The verb's name for a shared option. `surprisal` calls its data `stimuli`."""
    return "stimuli" if key == "data" and takes(verb, "stimuli") else key


def expand_grid(grid: Mapping[str, Any], place: str, inherited: Collection[str] = ()) -> Iterator[Cell]:
    """Every combination. An axis or a shared option goes only to the verbs that take it.

    One that none takes is an error, unless it is `inherited` from the top of the file.
    """
    for key in ("verbs", "recipes", *AXES):
        if key in grid and (not isinstance(grid[key], list) or not grid[key]):
            raise OptionError(
                f"{place}: {key} must be a list with at least one entry, such as {key} = [{grid[key]!r}]."
            )
    shared, stage = grid.get("options", {}), grid.get("stage", 1)
    if not isinstance(shared, dict) or not isinstance(stage, int):
        raise OptionError(f"{place}: options must be a table, and stage a whole number.")
    bases = [{"verb": verb} for verb in grid.get("verbs", ())] + [read_toml(str(p)) for p in grid.get("recipes", ())]
    if not bases:
        raise OptionError(f'{place} names no verbs. Add a line such as verbs = ["ablate"].')
    verbs = [find_verb(base.pop("verb", None), place) for base in bases]
    for key in shared:
        if key not in inherited and not any(takes(verb, _own_name(verb, key)) for verb in verbs):
            check_options(verbs[0], {key: shared[key]}, place)
    for key in ("roles", "protocols", "seeds"):
        if key in grid and key not in inherited and not any(takes(verb, AXES[key]) for verb in verbs):
            raise OptionError(f"{place}: no verb here takes a {AXES[key]}, so {key} would have no effect. Remove it.")
    axes = {AXES[key]: grid[key] for key in AXES if key in grid}
    for values, (verb, base) in product(product(*axes.values()), zip(verbs, bases, strict=True)):
        point = dict(zip(axes, values, strict=True))
        if revision := point.pop("revision", None):
            point["model"] = f"{point.get('model') or base.get('model') or shared.get('model')}@{revision}"
        if "model" in point and takes(verb, "a"):
            point["a"] = point.pop("model")
        options = base | {key: value for key, value in (shared | point).items() if takes(verb, key)}
        if "data" in shared and takes(verb, name := _own_name(verb, "data")):
            options.setdefault(name, shared["data"])
        check_options(verb, options, place)
        yield Cell(verb.__name__, options, stage)


def list_cells(content: dict[str, Any], path: PathLike) -> list[Cell]:
    """Keys at the top of the file are a grid, or with `[[grid]]` tables, their defaults."""
    check_keys(content, (*GRID_KEYS, *_OWN_KEYS), str(path))
    defaults, grids = {key: content[key] for key in GRID_KEYS if key in content}, content.get("grid", [{}])
    inherited = list(defaults["options"]) if "grid" in content and isinstance(defaults.get("options"), dict) else []
    shared_axes = list(defaults) if "grid" in content else []
    cells: dict[str, Cell] = {}
    for number, grid in enumerate(grids if isinstance(grids, list) else [grids], 1):
        place = f"{path}, grid {number}" if "grid" in content else str(path)
        check_keys(grid, GRID_KEYS, place)
        merged = defaults | grid
        if all(isinstance(part.get("options"), dict) for part in (defaults, grid)):
            merged["options"] = defaults["options"] | grid["options"]
        cells |= {cell.name: cell for cell in expand_grid(merged, place, [*inherited, *shared_axes])}
    used = {key for cell in cells.values() for key in cell.options}
    if "stimuli" in used:
        used.add("data")
    if unused := [key for key in inherited if key not in used]:
        raise OptionError(f"{path}: no verb has an option {unused[0]!r}. Check its spelling.")
    for out, count in Counter(cell.options.get("out") for cell in cells.values()).items():
        if out and count > 1:
            raise OptionError(f"{path}: {count} cells would train in {out}. Remove out, and each gets its own folder.")
    return sorted(cells.values(), key=lambda cell: cell.stage)
