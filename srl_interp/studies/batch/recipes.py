"""Recipes: a verb and its options in a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from srl_interp.data.files.documents import Document
from srl_interp.results.base import Result
from srl_interp.support.errors import OptionError
from srl_interp.support.files import PathLike

from .calls import check_options, find_verb, fold_options

VERSION = 1


def read_toml(path: PathLike) -> dict[str, Any]:
    """A recipe or sweep file, without its `version`, which is 1 unless it says otherwise."""
    try:
        content = tomllib.loads(Document.open(Path(path).expanduser()).text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from error
    version = content.pop("version", VERSION)
    if not isinstance(version, int):
        raise OptionError(f"{path}: version must be a whole number without quotes, as in version = {VERSION}.")
    if not 1 <= version <= VERSION:
        raise OptionError(f"{path} has format version {version!r}; this release reads {VERSION}. Upgrade srl-interp.")
    return content


def read_recipe(path: PathLike, overrides: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    options = {**read_toml(path), **overrides}
    verb = find_verb(options.pop("verb", None), path)
    check_options(verb, options, path)
    return verb, options


def run_recipe(path: PathLike, **overrides: Any) -> Result:
    """Run the verb that a TOML file names, with that file's options.

    Args:
        path: The recipe: a line such as `verb = "pretrain"`, then options by name. Its paths are relative to the
            working directory.
        **overrides: Options that replace the file's.

    Returns:
        The verb's result.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("recipe.toml").write_text('verb = "circuit"\\nmodel = "pythia-70m"')
        >>> si.run_recipe("recipe.toml", data="minimal-pairs", limit=40).kind
        'circuit'
    """
    verb, options = read_recipe(path, overrides)
    result: Result = verb(**fold_options(verb, options))
    return result
