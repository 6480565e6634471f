"""Proto-role items: a predicate, one of its arguments, and people's ratings of ten properties.

A user's predicate, in the form that the rated items give theirs.

That is the verb alone, except in a passive that "by" follows. There it runs from the first auxiliary to "by".

Penn Treebank `.mrg` files, and PropBank's pointers into them.

The proto-role ratings: V2 joined to its UD treebank, and V1 to a user's Penn Treebank.

The proto-role corpus: V2, V1, or the two combined.
"""

import html
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from srl_interp.data.catalogue import SOURCES, SPR1, open_download
from srl_interp.data.corpus import SPLITS, Span, find_split
from srl_interp.data.files import Document
from srl_interp.data.formats.reading import open_documents
from srl_interp.data.formats.universal import Tree, read_trees
from srl_interp.data.words import join_tokens
from srl_interp.errors import DataError, OptionError, check_choice, check_count, warn
from srl_interp.protocol import Subset
from srl_interp.protoroles.passives import passivise
from srl_interp.support.files import PathLike
from srl_interp.support.values import FrozenDict, digest, generator

PROTO_AGENT = ("awareness", "existed_after", "existed_before", "existed_during", "instigation", "sentient", "volition")
PROTO_PATIENT = ("change_of_location", "change_of_possession", "change_of_state")
PROPERTIES = tuple(sorted(PROTO_AGENT + PROTO_PATIENT))
POSITIVE = 4
"""A rating from here up is positive. One that the annotator marked as not applicable never is."""


def find_property(name: str) -> int:
    name = str(name).strip().lower().replace(" ", "_").replace("-", "_").replace("changes_", "change_of_")
    check_choice("property", name, PROPERTIES)
    return PROPERTIES.index(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """`ratings` has, for each of `PROPERTIES`, every annotator's rating from 1 to 5.

    `function` is the argument's place on the surface: subject, object or other. In a generated passive the "by" phrase
    is the object, `original_function` is its place in the active sentence, and the ratings are that sentence's.
    `core` is the argument without its modifiers. V1 marks no heads, so there it is the whole argument.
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
    """A generated passive whose agent is a pronoun, as in "by me"."""


_PASSIVE_AUXILIARY = r"(?:am|is|are|was|were|be|been|being|get|gets|getting|got|gotten)(?:n't)?"
_OTHER_AUXILIARY = r"(?:(?:has|have|had|having|do|does|did|would|could|should|might|must)(?:n't)?|will|shall|may|can)"
_AUXILIARY = rf"(?:\b(?:{_PASSIVE_AUXILIARY}|{_OTHER_AUXILIARY}|cannot|can't|won't)|'(?:s|re|m|ve|ll|d))"
_ADVERB = r"(?:\w+ly|not|never|just|then|also|often|always|already|still|once|soon|later|again|all|both|even|now)"
_PARTICLE = r"(?:up|down|off|out|in|on|over|away|back|around|aside|apart)"
_HELPERS = rf"{_AUXILIARY} (?:(?:{_AUXILIARY}|{_ADVERB}) )*"

_VERB_GROUP = re.compile(rf"(?:{_HELPERS})?(?P<verb>[\w-]+)(?: {_PARTICLE})?(?: by)?", re.IGNORECASE)
_HELPERS_BEFORE = re.compile(rf"{_HELPERS}$", re.IGNORECASE)
_PASSIVE_BEFORE = re.compile(rf"(?:\b{_PASSIVE_AUXILIARY}|'s|'re|'m) (?:{_ADVERB} )*$", re.IGNORECASE)
_BY_AFTER = re.compile(rf"(?: {_PARTICLE})? by\b", re.IGNORECASE)


def _main_verb(sentence: str, predicate: Span) -> Span:
    """The predicate without its auxiliaries, its particle and "by". Any other phrase stays whole."""
    group = _VERB_GROUP.fullmatch(sentence, *predicate)
    return group.span("verb") if group else predicate


def voice_of(sentence: str, predicate: Span) -> str:
    """The voice is "passive" after a form of "be" or "get", unless the verb ends in -ing."""
    start, end = _main_verb(sentence, predicate)
    is_progressive = sentence[start:end].lower().endswith("ing")
    return "passive" if _PASSIVE_BEFORE.search(sentence, 0, start) and not is_progressive else "active"


def as_rated(sentence: str, predicate: Span, arguments: Sequence[Span], *, passives: bool = True) -> Span:
    """The predicate's span as a rated item would have it. Without generated `passives`, that is always the verb."""
    verb = _main_verb(sentence, predicate)
    helpers = _HELPERS_BEFORE.search(sentence, 0, verb[0])
    by = _BY_AFTER.match(sentence, verb[1])
    if not (passives and helpers and by and voice_of(sentence, verb) == "passive"):
        return verb
    # An argument keeps its own words, as "by the auditor" does, or a name such as "Will".
    start = max([helpers.start(), *(last for _, last in arguments if last <= verb[0])])
    end = min([by.end(), *(first for first, _ in arguments if first >= verb[1])])
    words = sentence[start:end]
    return end - len(words.lstrip()), start + len(words.rstrip())


MAX_HEIGHT = 64
_PIECE = re.compile(r"\(\s*([^\s()]+)\s+([^\s()]+)\s*\)|([()])")
_ATTACHED = (";", ":", "%", "n't", "'s", "'re", "'ve", "'ll", "'d", "'m")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}


@dataclass
class Parsed:
    """`ladders` has, for each terminal, the word ranges of the nodes above it. Traces are terminals with no word."""

    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    ladders: list[list[list[int]]] = field(default_factory=list)

    @property
    def glued(self) -> set[int]:
        """The words that no space follows in ordinary text. The treebank does not record it, so tags decide."""
        closing = {
            index - 1
            for index, (word, tag) in enumerate(zip(self.words, self.tags, strict=True))
            if tag in (".", ",", "''", "-RRB-", "POS") or word in _ATTACHED
        }
        return closing | {index for index, tag in enumerate(self.tags) if tag in ("``", "-LRB-", "$")}

    def locate(self, pointer: str) -> tuple[int, int] | None:
        """The words at `terminal:height`. Of a trace chain (`*`), the first link with words; parts (`,`) must touch."""
        for link in pointer.split("*"):
            words: set[int] = set()
            for terminal, height in re.findall(r"([0-9]+):([0-9]+)", link):
                if int(terminal) >= len(self.ladders) or int(height) >= len(self.ladders[int(terminal)]):
                    return None
                words.update(range(*self.ladders[int(terminal)][int(height)]))
            if words:
                return (min(words), max(words) + 1) if max(words) - min(words) < len(words) else None
        return None


def find_files(folder: Path) -> dict[str, Path]:
    """File number → path."""
    files = {
        match[1]: path for path in folder.rglob("*") if (match := re.fullmatch(r"(?i)wsj_(\d{4})\.mrg", path.name))
    }
    if not files:
        raise DataError(f"There are no wsj_NNNN.mrg files in {folder}. Pass the Penn Treebank's parsed/mrg/wsj folder.")
    return files


def read_sentences(document: Document) -> list[Parsed]:
    sentences: list[Parsed] = []
    above: list[list[int]] = []
    for match in _PIECE.finditer(document.text):
        tag, word, bracket = match.groups()
        if not above and bracket != "(":
            raise document.fault(document.text.count("\n", 0, match.start()) + 1, "text outside any tree.")
        if not above:
            sentences.append(Parsed())
        parsed = sentences[-1]
        place = len(parsed.words)
        if bracket == "(":
            above.append([place, place])
        elif bracket:
            above.pop()[1] = place
        else:
            if tag != "-NONE-":
                parsed.words.append(_BRACKETS.get(word, word.replace("\\/", "/")))
                parsed.tags.append(tag)
            parsed.ladders.append([[place, len(parsed.words)], *above[: -MAX_HEIGHT - 1 : -1]])
    if above:
        raise document.fault(len(document.lines), "the last tree is not closed. Is the file cut short?")
    return sentences


_FUNCTIONS = {"nsubj": "subject", "nsubjpass": "subject", "subj": "subject", "dobj": "object", "obj": "object"}
_V2 = ("Dataset", "Split", "Sentence.ID", "Pred.Token", "Arg.Tokens.Begin", "Arg.Tokens.End", "Gram.Func", "Arg.Phrase")
_V1 = ("Sentence.ID", "Pred.Token", "Arg.Pos", "Gram.Func", "Roleset")
_AUXILIARIES = {"be", "been", "being", "is", "are", "was", "were", "am", "get", "got"}


@dataclass
class _Rated:
    line: int
    ratings: list[list[int]] = field(default_factory=lambda: [[] for _ in PROPERTIES])
    annotators: set[str] = field(default_factory=set)


def _group(document: Document, key: Sequence[str]) -> dict[tuple[str, ...], _Rated]:
    """The ten properties' ratings, by the columns that identify an item. Null responses are left out."""
    header = document.lines[0].split("\t")
    if missing := [name for name in (*key, "Property", "Response", "Applicable") if name not in header]:
        raise document.fault(1, f"no column {missing[0]!r}. These are not the proto-role ratings.")
    numbers = {name: index for index, name in enumerate(PROPERTIES)}
    numbers["changes_possession"] = numbers["change_of_possession"]
    items: dict[tuple[str, ...], _Rated] = {}
    for line, text in enumerate(document.lines[1:], 2):
        if not text.strip():
            continue
        if len(cells := text.split("\t")) != len(header):
            raise document.fault(line, f"{len(cells)} cells under a header of {len(header)}.")
        row = dict(zip(header, cells, strict=True))
        if row["Property"] not in numbers or row["Response"] == "nan" or row.get("Is.Pilot") == "True":
            continue
        if row["Response"] not in tuple("12345") or not all(row[n].isdecimal() for n in key if "Token" in n):
            raise document.fault(line, "a rating must be from 1 to 5, and a token's place a number.")
        if (identity := tuple(row[name] for name in key)) not in items:
            items[identity] = _Rated(line)
        cap = 5 if row["Applicable"] in ("yes", "True") else POSITIVE - 1
        items[identity].ratings[numbers[row["Property"]]].append(min(int(row["Response"]), cap))
        items[identity].annotators.add(row.get("Annotator.ID", ""))
    return items


def _characters(places: Sequence[Span], words: tuple[int, int]) -> Span:
    return places[words[0]][0], places[words[1] - 1][1]


def read_v2(
    document: Document, trees: Mapping[str, Sequence[Tree]], skipped: Counter[str], passives: bool
) -> Iterator[Item]:
    """The bulk items, each followed by its passive if it has one. Sentences count from 1; span ends are inclusive."""
    for (subset, split, name, *numbers, function, phrase), rated in _group(document, _V2).items():
        (file, _, number), (verb, begin, last) = name.partition(" "), map(int, numbers)
        in_file = trees.get(file, ())
        tree = in_file[int(number) - 1] if number.isdecimal() and 0 < int(number) <= len(in_file) else None
        found = " ".join(tree.words[begin : last + 1]) if tree else ""
        if tree is None or verb >= len(tree.words) or found.lower() != html.unescape(phrase).lower():
            raise document.fault(
                rated.line,
                f"the treebank does not match the ratings: {name} should have {html.unescape(phrase)[:40]!r}, but has "
                f"{found[:40]!r}. Use UD English EWT release 1.2.",
            )
        if begin <= verb <= last:
            skipped["argument contains its predicate"] += 1
            continue
        (sentence, places), core = join_tokens(tree.words, tree.glued), tree.core(range(begin, last + 1))
        item = Item(
            sentence=sentence,
            predicate=places[verb],
            argument=_characters(places, (begin, last + 1)),
            core=tuple(places[index] for index in core),
            ratings=tuple(map(tuple, rated.ratings)),
            sentence_id=name,
            split=split,
            voice="passive" if function == "nsubjpass" else "active",
            function=_FUNCTIONS.get(function, "other"),
            original_function=_FUNCTIONS.get(function, "other"),
            subset=subset.removeprefix("bulk"),
            annotators=len(rated.annotators),
        )
        yield item
        if passives and not isinstance(passive := passivise(tree, verb), str):
            new = sorted(passive.old_to_new.get(index, -1) for index in range(begin, last + 1))
            sides = {passive.subject: "subject", passive.agent: "object"}
            # A rated span that is not the whole phrase that moved has no place in the passive.
            if side := sides.get((new[0], new[-1] + 1)):
                sentence, places = join_tokens(passive.words, passive.glued)
                yield replace(
                    item,
                    sentence=sentence,
                    predicate=_characters(places, passive.predicate),
                    argument=_characters(places, (new[0], new[-1] + 1)),
                    core=tuple(places[passive.old_to_new[index]] for index in core),
                    voice="passive",
                    function=side,
                    generated=True,
                    stilted=passive.stilted,
                )


def read_v1(document: Document, treebank: Path, skipped: Counter[str]) -> Iterator[Item]:
    """V1's own split has most test sentences in training too, so sentences are split afresh, 80/10/10."""
    import lemminflect

    files, by_file = find_files(treebank), defaultdict(list)
    for key, rated in _group(document, _V1).items():
        by_file[key[0].partition("_")[0]].append((key, rated))
    checks: Counter[bool] = Counter()
    for file, entries in by_file.items():
        if file not in files:
            skipped["sentence is not in the treebank folder"] += len(entries)
            continue
        sentences = read_sentences(Document.open(files[file]))
        for (name, token, pointer, function, roleset), rated in entries:
            number = name.partition("_")[2]
            parsed = sentences[int(number)] if number.isdecimal() and int(number) < len(sentences) else None
            verb = parsed and parsed.locate(f"{token}:0")
            word = parsed.words[verb[0]].lower() if parsed and verb else ""
            lemma = roleset.partition(".")[0]
            matches = bool(word) and (word[:3] == lemma[:3] or lemma in lemminflect.getAllLemmas(word).get("VERB", ()))
            checks[matches] += 1
            argument = parsed and parsed.locate(pointer)
            if not (parsed and verb and matches):
                skipped["predicate does not match the treebank"] += 1
            elif not argument or argument[0] <= verb[0] < argument[1]:
                skipped["argument is empty, discontinuous or contains its predicate"] += 1
            else:
                sentence, places = join_tokens(parsed.words, parsed.glued)
                helpers = {text.lower() for text in parsed.words[max(0, verb[0] - 3) : verb[0]]}
                yield Item(
                    sentence=sentence,
                    predicate=places[verb[0]],
                    argument=_characters(places, argument),
                    core=(_characters(places, argument),),
                    ratings=tuple(map(tuple, rated.ratings)),
                    sentence_id=f"wsj {name}",
                    split=("dev", "test", "train")[min(int(digest(sentence)[:8], 16) % 10, 2)],
                    voice="passive" if parsed.tags[verb[0]] == "VBN" and helpers & _AUXILIARIES else "active",
                    function=_FUNCTIONS.get(function, "other"),
                    original_function=_FUNCTIONS.get(function, "other"),
                    subset="v1",
                    annotators=1,
                )
    if checks[False] >= checks[True] / 4:
        raise DataError(
            f"The treebank in {treebank} does not match the ratings: {checks[False]} of {checks.total()} predicates "
            "are not where they should be. Pass the Penn Treebank's parsed/mrg/wsj folder."
        )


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
