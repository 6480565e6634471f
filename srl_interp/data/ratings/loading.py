"""The proto-role corpus: V2, V1, or the two combined."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from srl_interp.data.catalogue import SOURCES, SPR1, open_download
from srl_interp.data.examples import SPLITS, find_split
from srl_interp.data.files.documents import Document
from srl_interp.data.questions.formats import open_documents
from srl_interp.data.treebank import read_trees
from srl_interp.options.choices import Subset
from srl_interp.support.errors import DataError, OptionError, check_choice, check_count, warn
from srl_interp.support.files import PathLike
from srl_interp.support.frozen import FrozenDict
from srl_interp.support.hashing import digest, generator

from .items import Item
from .spr import read_v1, read_v2

NAMES = ("spr2", "spr1", "spr1+spr2")
V2_HASH = "a01f653c8aaa293b"
"""Of the items behind our figures. The treebank's archives have no stable checksum, so its content is checked."""


@dataclass(frozen=True, repr=False)
class Ratings:
    """Proto-role items, with the reasons for those left out."""

    name: str
    items: tuple[Item, ...]
    skipped: Mapping[str, int]
    treebank: str | None = None
    passives: bool = True

    def __repr__(self) -> str:
        return f"Ratings({self.name!r}, {dict(Counter(item.split for item in self.items))})"

    def split(self, name: str, limit: int | None = None, seed: int = 42) -> list[Item]:
        """With a `limit`, about that many items, by whole sentences together with their passives."""
        name = find_split(name)
        items = [item for item in self.items if item.split == name]
        if not items:
            raise DataError(f"{self.name} has no {name} items.")
        if limit is None:
            return items
        limit, sizes, chosen = check_count("limit", limit), Counter(item.sentence_id for item in items), set()
        for sentence in generator("ratings", seed).permutation(sorted(sizes)):
            if limit > 0:
                chosen.add(sentence)
                limit -= sizes[sentence]
        return [item for item in items if item.sentence_id in chosen]

    def describe(self) -> dict[str, Any]:
        content = digest(*((i.sentence, i.predicate, i.argument, i.ratings, i.split) for i in self.items))
        return {
            "name": self.name,
            "hash": content[:16],
            "skipped": self.skipped,
            "treebank": self.treebank,
            "passives": self.passives,
        }


def _v2(documents: Sequence[Document], skipped: Counter[str], passives: bool) -> list[Item]:
    tables = [document for document in documents if document.path.name.startswith("protoroles_eng_ud")]
    trees = {d.path.name: read_trees(d) for d in documents if d.path.suffix == ".conllu"}
    if len(tables) != 1 or not trees:
        raise DataError("A folder of V2 ratings needs one protoroles_eng_ud*.tsv and its en-ud-*.conllu files.")
    return list(read_v2(tables[0], trees, skipped, passives))


def load_ratings(
    source: Any = "spr2", *, treebank: PathLike | None = None, subset: Subset = "all", passives: bool = True
) -> Ratings:
    """Read the proto-role ratings with their sentences.

    Args:
        source: "spr2", "spr1", "spr1+spr2", or a folder with V2's ratings and treebank.
        treebank: The Penn Treebank's `wsj` folder, which V1 points into.
        subset: Of V2: "all" bulk items, or the authors' "filtered" ones.
        passives: Add a passive for each V2 item whose clause has one.

    Returns:
        The `Ratings`. A sentence that stands in several splits is kept only in the last of train, dev and test.

    Examples:
        >>> si.load_ratings("spr2", passives=False).split("dev")[0].generated
        False
    """
    if isinstance(source, Ratings):
        if treebank is not None or subset != "all" or not passives:
            raise OptionError(
                "These ratings are already loaded. Give treebank=, subset= and passives= to load_ratings."
            )
        return source
    check_choice("subset", subset, ("all",) if source == "spr1" else ("all", "filtered"))
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):
        check_choice("ratings", source, NAMES)
    name, skipped, items = os.fspath(source), Counter[str](), list[Item]()
    if (name in NAMES and "spr1" in name) != (treebank is not None):
        raise OptionError(
            "V1 has no text, so 'spr1' and 'spr1+spr2' need treebank=, a Penn Treebank folder; others take none."
        )
    if treebank is not None:
        items += read_v1(open_download(SPR1)[0], Path(treebank).expanduser(), skipped)
    if name != "spr1":
        documents = SOURCES["spr2"].open() if name in NAMES else open_documents(Path(name))
        items += [item for item in _v2(documents, skipped, passives) if subset in ("all", item.subset)]
    home = {item.sentence.casefold(): item.split for split in SPLITS for item in items if item.split == split}
    strays = {item.sentence_id for item in items if home.get(item.sentence.casefold()) != item.split}
    kept = tuple(item for item in items if item.sentence_id not in strays)
    if strays:
        skipped["sentence also stands in a later split"] = len(items) - len(kept)
    ratings = Ratings(
        f"{name} (filtered)" if subset == "filtered" else name,
        kept,
        FrozenDict(skipped),
        None if treebank is None else os.fspath(treebank),
        passives,
    )
    if (name, subset, passives) == ("spr2", "all", True) and (found := ratings.describe()["hash"]) != V2_HASH:
        warn(
            f"These ratings have the hash {found}, not {V2_HASH}, so figures will differ a little from ours. Ours use "
            "the training file of UD English EWT 1.4, and the dev and test files of 1.2."
        )
    return ratings
