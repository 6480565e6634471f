"""The bundled `everyday` corpus: varied English prose in which word order and "by" do not give the role away.

A language model wrote and labelled the sentences of `everyday.tsv`, each from its meaning. None was made from a
template, and none was kept or dropped for any model's score.
"""

from collections.abc import Iterator
from pathlib import Path

from srl_interp.data.questions.formats import Row, read_path

NAME = "everyday"


def read() -> Iterator[Row]:
    """A question for each marked phrase."""
    return read_path(Path(__file__).with_suffix(".tsv"))
