"""The types of options that are more than a number or a choice of words."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from srl_interp.support.files import PathLike

from .choices import PresetName
from .parsing import FromText, parse_neurons, parse_numbers, parse_phrase, parse_target, parse_token
from .protocols import Protocol

ANALYSED = "analysed"
"""Marks a model that is only read. Commands and recipes may then say how to load it."""

ModelSource = Annotated[Any, ANALYSED]
"""A hub id, a short name, a folder, a `transformers` module, a TransformerLens model or a `Model`."""
PlainSource = Any
"""A hub id, a short name, a folder or a `transformers` module: a model that TransformerLens has not wrapped."""
DataSource = Any
"""A corpus's name, a path, a table in memory, or what `load_data` or `load_ratings` returned."""
TextSource = Annotated[Any, FromText(list, "Repeatable.", repeats=True)]
"""A text corpus's name, a file, a folder, or a list of files and folders."""
Preset = PresetName | Protocol | Mapping[str, Any]
"""A protocol's name, a `Protocol`, or a mapping with a name and changes, as in a result's settings."""
CacheOption = bool | PathLike
NeuronSet = Annotated[Any, FromText(parse_neurons, "Write '3:17,240;4:5', or the path of a saved result.")]
"""Block → indices, or a result that holds neurons."""
HeadSet = Annotated[Any, FromText(parse_neurons, "Write '3:1,7;4:5'.")]
"""Block → head numbers."""
TargetOption = Annotated[Any, FromText(parse_target, "Write neurons, heads, subspace, or the path of a saved result.")]
"""A kind of target by name, `Features`, or a result's `target`."""
Ranks = Annotated[int | Sequence[int] | None, FromText(parse_numbers, "Split by commas.", repeats=True)]
Phrase = Annotated[Any, FromText(parse_phrase, "Write a span as '(4, 10)'.")]
"""Words of a sentence, or their character span."""
Token = Annotated[str | int | None, FromText(parse_token, "Write an id as id:464.")]
