"""`load_ratings`: people's ratings of ten proto-role properties, joined to the sentences that they rated.

The ratings hold no text. V2 points into the UD English Web Treebank, and V1 into the user's own Penn Treebank.
"""

import html
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from srl_interp.data.catalogue import SOURCES, SPR1, open_download
from srl_interp.data.corpus import SPLITS, Span, find_split
from srl_interp.data.files import Document
from srl_interp.data.formats.reading import open_documents
from srl_interp.data.formats.universal import Tree, read_trees
from srl_interp.data.words import join_tokens
from srl_interp.errors import DataError, OptionError, check_choice, check_count, warn
from srl_interp.protocol import Subset
from srl_interp.protoroles.passives import Passive, passivise
from srl_interp.support.files import PathLike
from srl_interp.support.values import FrozenDict, digest, generator

PROTO_AGENT = ("awareness", "existed_after", "existed_before", "existed_during", "instigation", "sentient", "volition")
PROTO_PATIENT = ("change_of_location", "change_of_possession", "change_of_state")
PROPERTIES = tuple(sorted(PROTO_AGENT + PROTO_PATIENT))
POSITIVE = 4
"""A rating from here up is positive. One that the annotator marked as not applicable never is."""
NAMES = ("spr2", "spr1", "spr1+spr2")
V2_HASH = "a01f653c8aaa293b"
"""Of the items behind our figures. The treebank's archives have no stable checksum, so its content is checked."""

WordRange = tuple[int, int]
"""The index of a phrase's first word, and that of the word after its last."""


def find_property(name: str) -> int:
    """A property's index in `PROPERTIES`, however it is spelled."""
    name = str(name).strip().lower().replace(" ", "_").replace("-", "_").replace("changes_", "change_of_")
    check_choice("property", name, PROPERTIES)
    return PROPERTIES.index(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """A predicate and one of its arguments, as people rated them.

    Attributes:
        core: The argument without its modifiers. V1 marks no heads, so there it is the whole argument.
        ratings: For each of `PROPERTIES`, every annotator's rating from 1 to 5.
        function: The argument's place on the surface: subject, object or other. A generated passive's "by" phrase is
            its object.
        original_function: Its place in the sentence that was rated.
        generated: Whether this is a passive that was made from a rated active sentence, whose ratings it carries.
        stilted: Whether it is a generated passive whose agent is a pronoun, as in "by me".
    """

    sentence: str
    predicate: Span
    argument: Span
    core: tuple[Span, ...]
    ratings: tuple[tuple[int, ...], ...]
    sentence_id: str
    split: str
    voice: str
    function: str
    original_function: str
    subset: str
    annotators: int
    generated: bool = False
    stilted: bool = False


def item_row(item: Item) -> dict[str, Any]:
    """The columns that describe an item in a result's examples."""
    return {
        "sentence_id": item.sentence_id,
        "sentence": item.sentence,
        "predicate": item.sentence[slice(*item.predicate)],
        "argument": item.sentence[slice(*item.argument)],
        "voice": item.voice,
        "function": item.function,
        "original_function": item.original_function,
        "generated": item.generated,
        "stilted": item.stilted,
    }


def is_animate(item: Item) -> bool:
    """Whether most raters found the argument sentient."""
    ratings = item.ratings[PROPERTIES.index("sentient")]
    return 2 * sum(rating >= POSITIVE for rating in ratings) > len(ratings)


def positive_shares(items: Sequence[Item]) -> Float[np.ndarray, "item property"]:
    """The share of the ratings that are positive, or NaN where there are none."""
    shares = np.full((len(items), len(PROPERTIES)), np.nan)
    for row, item in enumerate(items):
        for column, ratings in enumerate(item.ratings):
            if ratings:
                shares[row, column] = sum(rating >= POSITIVE for rating in ratings) / len(ratings)
    return shares


def other_arguments(items: Sequence[Item]) -> dict[Item, list[Span]]:
    """For each item, the other rated arguments of its predicate."""
    spans = defaultdict(set)
    for item in items:
        spans[item.sentence, item.predicate].add(item.argument)
    return {item: sorted(spans[item.sentence, item.predicate] - {item.argument}) for item in items}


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
        """A split's items. With a `limit`, about that many, by whole sentences together with their passives."""
        name = find_split(name)
        items = [item for item in self.items if item.split == name]
        if not items:
            raise DataError(f"{self.name} has no {name} items.")
        if limit is None:
            return items

        room = check_count("limit", limit)
        sizes = Counter(item.sentence_id for item in items)
        chosen = set()
        for sentence_id in generator("ratings", seed).permutation(sorted(sizes)):
            if room <= 0:
                break
            chosen.add(sentence_id)
            room -= sizes[sentence_id]
        return [item for item in items if item.sentence_id in chosen]

    def describe(self) -> dict[str, Any]:
        content = [(item.sentence, item.predicate, item.argument, item.ratings, item.split) for item in self.items]
        return {
            "name": self.name,
            "hash": digest(*content)[:16],
            "skipped": self.skipped,
            "treebank": self.treebank,
            "passives": self.passives,
        }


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
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
    if not is_folder:
        check_choice("ratings", source, NAMES)
    name = os.fspath(source)
    has_v1 = name in ("spr1", "spr1+spr2")
    if has_v1 and treebank is None:
        raise OptionError("V1 has no text, so 'spr1' and 'spr1+spr2' need treebank=, a Penn Treebank folder.")
    if treebank is not None and not has_v1:
        raise OptionError("treebank= applies only to 'spr1' and 'spr1+spr2', since V2 has its own. Leave it out.")

    items: list[Item] = []
    skipped: Counter[str] = Counter()
    if treebank is not None:
        items += read_v1(open_download(SPR1)[0], Path(treebank).expanduser(), skipped)
    if name != "spr1":
        documents = SOURCES["spr2"].open() if name in NAMES else open_documents(Path(name))
        items += [item for item in read_v2(documents, skipped, passives) if subset in ("all", item.subset)]

    kept = _keep_in_last_split(items)
    if len(kept) < len(items):
        skipped["sentence also stands in a later split"] = len(items) - len(kept)
    ratings = Ratings(
        name=f"{name} (filtered)" if subset == "filtered" else name,
        items=kept,
        skipped=FrozenDict(skipped),
        treebank=None if treebank is None else os.fspath(treebank),
        passives=passives,
    )
    if name == "spr2" and subset == "all" and passives:
        _warn_unless_ours(ratings)
    return ratings


def _keep_in_last_split(items: Sequence[Item]) -> tuple[Item, ...]:
    """Drop the sentences that also stand in a later split, each with its passives."""
    last_split = {item.sentence.casefold(): item.split for split in SPLITS for item in items if item.split == split}
    strays = {item.sentence_id for item in items if last_split.get(item.sentence.casefold()) != item.split}
    return tuple(item for item in items if item.sentence_id not in strays)


def _warn_unless_ours(ratings: Ratings) -> None:
    found = ratings.describe()["hash"]
    if found != V2_HASH:
        warn(
            f"These ratings have the hash {found}, not {V2_HASH}, so figures will differ a little from ours. Ours use "
            "the training file of UD English EWT 1.4, and the dev and test files of 1.2."
        )


# The table of ratings, which has the same form in both versions

_FUNCTIONS = {"nsubj": "subject", "nsubjpass": "subject", "subj": "subject", "dobj": "object", "obj": "object"}


@dataclass
class _Rated:
    """All the rows about one item. `cells` and `line` are those of the first."""

    cells: Mapping[str, str]
    line: int
    ratings: list[list[int]] = field(default_factory=lambda: [[] for _ in PROPERTIES])
    annotators: set[str] = field(default_factory=set)

    @property
    def function(self) -> str:
        return _FUNCTIONS.get(self.cells["Gram.Func"], "other")


def _read_table(document: Document, key: Sequence[str]) -> list[_Rated]:
    """Gather the ten properties' ratings by the `key` columns, which identify an item. Null responses are left out."""
    header = document.lines[0].split("\t")
    for name in (*key, "Property", "Response", "Applicable"):
        if name not in header:
            raise document.fault(1, f"no column {name!r}. These are not the proto-role ratings.")
    indices = {name: index for index, name in enumerate(PROPERTIES)}
    indices["changes_possession"] = indices["change_of_possession"]
    token_columns = [name for name in key if "Token" in name]

    items: dict[tuple[str, ...], _Rated] = {}
    for line, text in enumerate(document.lines[1:], 2):
        if not text.strip():
            continue
        cells = text.split("\t")
        if len(cells) != len(header):
            raise document.fault(line, f"{len(cells)} cells under a header of {len(header)}.")
        row = dict(zip(header, cells, strict=True))
        if row["Property"] not in indices or row["Response"] == "nan" or row.get("Is.Pilot") == "True":
            continue
        if row["Response"] not in ("1", "2", "3", "4", "5"):
            raise document.fault(line, "a rating must be from 1 to 5.")
        if not all(row[name].isdecimal() for name in token_columns):
            raise document.fault(line, "a token's place must be a number.")

        rating = int(row["Response"])
        if row["Applicable"] not in ("yes", "True"):
            rating = min(rating, POSITIVE - 1)
        identity = tuple(row[name] for name in key)
        if identity not in items:
            items[identity] = _Rated(row, line)
        items[identity].ratings[indices[row["Property"]]].append(rating)
        items[identity].annotators.add(row.get("Annotator.ID", ""))
    return list(items.values())


def _characters(places: Sequence[Span], words: WordRange) -> Span:
    """The characters of a range of words, given each word's own."""
    first, end = words
    return places[first][0], places[end - 1][1]


# V2

_V2_KEY = (
    "Dataset",
    "Split",
    "Sentence.ID",
    "Pred.Token",
    "Arg.Tokens.Begin",
    "Arg.Tokens.End",
    "Gram.Func",
    "Arg.Phrase",
)


def read_v2(documents: Sequence[Document], skipped: Counter[str], passives: bool) -> Iterator[Item]:
    """The bulk items, each followed by its passive if it has one. Those left out are counted in `skipped`."""
    tables = [document for document in documents if document.path.name.startswith("protoroles_eng_ud")]
    trees = {document.path.name: read_trees(document) for document in documents if document.path.suffix == ".conllu"}
    if len(tables) != 1 or not trees:
        raise DataError("A folder of V2 ratings needs one protoroles_eng_ud*.tsv and its en-ud-*.conllu files.")

    for rated in _read_table(tables[0], _V2_KEY):
        tree, verb, argument = _find_in_treebank(rated, trees, tables[0])
        if verb in range(*argument):
            skipped["argument contains its predicate"] += 1
            continue

        sentence, places = join_tokens(tree.words, tree.glued)
        core = tree.core(range(*argument))
        item = Item(
            sentence=sentence,
            predicate=places[verb],
            argument=_characters(places, argument),
            core=tuple(places[index] for index in core),
            ratings=tuple(map(tuple, rated.ratings)),
            sentence_id=rated.cells["Sentence.ID"],
            split=rated.cells["Split"],
            voice="passive" if rated.cells["Gram.Func"] == "nsubjpass" else "active",
            function=rated.function,
            original_function=rated.function,
            subset=rated.cells["Dataset"].removeprefix("bulk"),
            annotators=len(rated.annotators),
        )
        yield item

        passive = passivise(tree, verb) if passives else None
        if isinstance(passive, Passive):
            generated = _in_passive(item, passive, argument, core)
            if generated is not None:
                yield generated


def _find_in_treebank(
    rated: _Rated, trees: Mapping[str, Sequence[Tree]], table: Document
) -> tuple[Tree, int, WordRange]:
    """An item's tree, verb and argument, once the argument's words are seen to be those that were rated."""
    sentence_id = rated.cells["Sentence.ID"]
    verb = int(rated.cells["Pred.Token"])
    start = int(rated.cells["Arg.Tokens.Begin"])
    end = int(rated.cells["Arg.Tokens.End"]) + 1
    expected = html.unescape(rated.cells["Arg.Phrase"])

    file, _, number = sentence_id.partition(" ")
    in_file = trees.get(file, ())
    found = ""
    if number.isdecimal() and 1 <= int(number) <= len(in_file):
        tree = in_file[int(number) - 1]
        found = " ".join(tree.words[start:end])
        if verb < len(tree.words) and found.lower() == expected.lower():
            return tree, verb, (start, end)
    raise table.fault(
        rated.line,
        f"the treebank does not match the ratings: {sentence_id} should have {expected[:40]!r}, but has "
        f"{found[:40]!r}. Use UD English EWT release 1.2.",
    )


def _in_passive(item: Item, passive: Passive, argument: WordRange, core: Sequence[int]) -> Item | None:
    """The item in its clause's passive. One whose argument is not a whole phrase that moved has no place there."""
    moved = [passive.old_to_new.get(index, -1) for index in range(*argument)]
    new_argument = (min(moved), max(moved) + 1)
    if new_argument == passive.subject:
        function = "subject"
    elif new_argument == passive.agent:
        function = "object"
    else:
        return None

    sentence, places = join_tokens(passive.words, passive.glued)
    return replace(
        item,
        sentence=sentence,
        predicate=_characters(places, passive.predicate),
        argument=_characters(places, new_argument),
        core=tuple(places[passive.old_to_new[index]] for index in core),
        voice="passive",
        function=function,
        generated=True,
        stilted=passive.stilted,
    )


# V1, and the Penn Treebank's `.mrg` files that it points into

_V1_KEY = ("Sentence.ID", "Pred.Token", "Arg.Pos", "Gram.Func", "Roleset")
_PASSIVE_AUXILIARIES = {"be", "been", "being", "is", "are", "was", "were", "am", "get", "got"}
_TERMINAL_OR_BRACKET = re.compile(r"\(\s*([^\s()]+)\s+([^\s()]+)\s*\)|([()])")
_NO_SPACE_BEFORE = (";", ":", "%", "n't", "'s", "'re", "'ve", "'ll", "'d", "'m")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}
_MAX_HEIGHT = 64
"""The nodes that are kept above a terminal, so that a very deep tree cannot fill the memory."""


@dataclass
class _PennTree:
    """A parsed sentence. Traces are terminals with no word.

    `ancestors` has, for each terminal, the word ranges of itself and of the nodes above it, from the lowest up.
    """

    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    ancestors: list[list[list[int]]] = field(default_factory=list)

    @property
    def glued(self) -> set[int]:
        """The words that no space follows in ordinary text. The treebank does not record it, so tags decide."""
        glued = set()
        for index, (word, tag) in enumerate(zip(self.words, self.tags, strict=True)):
            if tag in (".", ",", "''", "-RRB-", "POS") or word in _NO_SPACE_BEFORE:
                glued.add(index - 1)
            if tag in ("``", "-LRB-", "$"):
                glued.add(index)
        return glued

    def locate(self, pointer: str) -> WordRange | None:
        """The words at PropBank's `terminal:height`.

        Of a chain of traces (`*`), the first link with words is taken. The parts of a split phrase (`,`) must touch.
        """
        for link in pointer.split("*"):
            words: set[int] = set()
            for terminal, height in re.findall(r"([0-9]+):([0-9]+)", link):
                if int(terminal) >= len(self.ancestors) or int(height) >= len(self.ancestors[int(terminal)]):
                    return None
                words.update(range(*self.ancestors[int(terminal)][int(height)]))
            if words:
                is_continuous = max(words) - min(words) < len(words)
                return (min(words), max(words) + 1) if is_continuous else None
        return None


def _find_penn_files(folder: Path) -> dict[str, Path]:
    """Each file's path, by its number."""
    files = {}
    for path in folder.rglob("*"):
        match = re.fullmatch(r"wsj_(\d{4})\.mrg", path.name, re.IGNORECASE)
        if match:
            files[match[1]] = path
    if not files:
        raise DataError(f"There are no wsj_NNNN.mrg files in {folder}. Pass the Penn Treebank's parsed/mrg/wsj folder.")
    return files


def _read_penn_trees(document: Document) -> list[_PennTree]:
    trees: list[_PennTree] = []
    # A node's range is a list, since its terminals refer to it before its closing bracket sets its end.
    open_nodes: list[list[int]] = []
    for match in _TERMINAL_OR_BRACKET.finditer(document.text):
        tag, word, bracket = match.groups()
        if not open_nodes:
            if bracket != "(":
                raise document.fault(document.text.count("\n", 0, match.start()) + 1, "text outside any tree.")
            trees.append(_PennTree())

        tree = trees[-1]
        place = len(tree.words)
        if bracket == "(":
            open_nodes.append([place, place])
        elif bracket == ")":
            open_nodes.pop()[1] = place
        else:
            if tag != "-NONE-":
                tree.words.append(_ESCAPES.get(word, word.replace("\\/", "/")))
                tree.tags.append(tag)
            tree.ancestors.append([[place, len(tree.words)], *reversed(open_nodes[-_MAX_HEIGHT:])])

    if open_nodes:
        raise document.fault(len(document.lines), "the last tree is not closed. Is the file cut short?")
    return trees


def read_v1(document: Document, treebank: Path, skipped: Counter[str]) -> Iterator[Item]:
    """The items whose sentences are in the `treebank` folder. Those left out are counted in `skipped`."""
    files = _find_penn_files(treebank)
    by_file = defaultdict(list)
    for rated in _read_table(document, _V1_KEY):
        file_number = rated.cells["Sentence.ID"].partition("_")[0]
        by_file[file_number].append(rated)

    matches = 0
    mismatches = 0
    for file_number, entries in by_file.items():
        if file_number not in files:
            skipped["sentence is not in the treebank folder"] += len(entries)
            continue
        trees = _read_penn_trees(Document.open(files[file_number]))
        for rated in entries:
            found = _find_v1_verb(rated, trees)
            if found is None:
                mismatches += 1
                skipped["predicate does not match the treebank"] += 1
                continue

            matches += 1
            tree, verb = found
            argument = tree.locate(rated.cells["Arg.Pos"])
            if argument is None or verb in range(*argument):
                skipped["argument is empty, discontinuous or contains its predicate"] += 1
            else:
                yield _v1_item(rated, tree, verb, argument)

    if mismatches >= matches / 4:
        raise DataError(
            f"The treebank in {treebank} does not match the ratings: {mismatches} of {matches + mismatches} predicates "
            "are not where they should be. Pass the Penn Treebank's parsed/mrg/wsj folder."
        )


def _find_v1_verb(rated: _Rated, trees: Sequence[_PennTree]) -> tuple[_PennTree, int] | None:
    """An item's tree and verb, if the word in the verb's place is a form of the verb that was rated."""
    import lemminflect

    number = rated.cells["Sentence.ID"].partition("_")[2]
    if not number.isdecimal() or int(number) >= len(trees):
        return None
    tree = trees[int(number)]
    place = tree.locate(f"{rated.cells['Pred.Token']}:0")
    if place is None:
        return None

    verb = place[0]
    word = tree.words[verb].lower()
    lemma = rated.cells["Roleset"].partition(".")[0]
    if word[:3] == lemma[:3] or lemma in lemminflect.getAllLemmas(word).get("VERB", ()):
        return tree, verb
    return None


def _v1_item(rated: _Rated, tree: _PennTree, verb: int, argument: WordRange) -> Item:
    sentence, places = join_tokens(tree.words, tree.glued)
    preceding = {word.lower() for word in tree.words[max(0, verb - 3) : verb]}
    is_passive = tree.tags[verb] == "VBN" and bool(preceding & _PASSIVE_AUXILIARIES)
    # V1's own split has most test sentences in training too, so sentences are split afresh, 80/10/10.
    tenth = int(digest(sentence)[:8], 16) % 10
    return Item(
        sentence=sentence,
        predicate=places[verb],
        argument=_characters(places, argument),
        core=(_characters(places, argument),),
        ratings=tuple(map(tuple, rated.ratings)),
        sentence_id=f"wsj {rated.cells['Sentence.ID']}",
        split={0: "dev", 1: "test"}.get(tenth, "train"),
        voice="passive" if is_passive else "active",
        function=rated.function,
        original_function=rated.function,
        subset="v1",
        annotators=1,
    )
