"""The proto-role ratings: V2 joined to its UD treebank, and V1 to a user's Penn Treebank."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from srl_interp.data.examples import Span
from srl_interp.data.files.documents import Document
from srl_interp.data.spans import join_tokens
from srl_interp.data.treebank import Tree
from srl_interp.support.errors import DataError
from srl_interp.support.hashing import digest

from .items import POSITIVE, PROPERTIES, Item
from .passives import passivise
from .penn import find_files, read_sentences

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
