"""Dependency trees of the UD English Web Treebank, release 1.

Universal Propositions 1.0 (Akbik et al. 2015): CoNLL-U with a column for each predicate, labelled on head words.

English has CoNLL-U's ten columns and then the sense. The other languages have eight, a Y for a predicate, and the
sense. A question is only its predicate's word, since any wording would be in one language. The role says which answer
is meant.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import conllu

from srl_interp.data.corpus import Example, Note, Skip, canonical_role
from srl_interp.data.files import Document
from srl_interp.data.words import clean_text, is_unspaced, join_tokens
from srl_interp.errors import DataError, first_line
from srl_interp.support.values import FrozenDict

_TREEBANK_CORE = ("det", "det:predet", "name", "mwe", "goeswith", "conj", "cc")


@dataclass(frozen=True)
class Tree:
    """Columns by word. `heads` count from 0, and the root's is −1. No space follows a `glued` word."""

    words: tuple[str, ...]
    lemmas: tuple[str, ...]
    classes: tuple[str, ...]
    tags: tuple[str, ...]
    heads: tuple[int, ...]
    relations: tuple[str, ...]
    glued: frozenset[int] = frozenset()

    @cached_property
    def _children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in range(len(self.words) + 1)]
        for index, head in enumerate(self.heads):
            children[head].append(index)
        return children

    def children(self, head: int, *relations: str) -> list[int]:
        return [index for index in self._children[head] if not relations or self.relations[index] in relations]

    def subtree(self, head: int) -> list[int]:
        found = [head]
        for index in found:
            found += [child for child in self._children[index] if child != head]
        return sorted(found)

    def core(self, words: range) -> list[int]:
        """A phrase without its modifiers: its head and conjuncts, their determiners, and the other parts of a name."""
        heads = [index for index in words if self.heads[index] not in words and self.relations[index] != "punct"]
        found = heads[:1] or list(words)
        for index in found:
            found += [child for child in self.children(index, *_TREEBANK_CORE) if child in words and child not in found]
        return sorted(found)


def read_trees(document: Document) -> list[Tree]:
    trees = []
    for block in document.blocks():
        try:
            (sentence,) = conllu.parse("\n".join(line for _, line in block), field_parsers={"feats": lambda *_: None})
            words = [word for word in sentence if isinstance(word["id"], int)]
            glued = {index for index, word in enumerate(words) if (word["misc"] or {}).get("SpaceAfter") == "No"}
            rows = [
                (
                    word["form"],
                    word["lemma"].lower(),
                    word["upos"],
                    word["xpos"] or "",
                    word["head"] - 1,
                    word["deprel"],
                )
                for word in words
            ]
            if not all(-1 <= row[4] < len(rows) for row in rows):
                raise ValueError("a head lies outside its sentence")
        except (conllu.exceptions.ParseException, KeyError, TypeError, ValueError) as error:
            raise document.fault(block[0][0], f"this sentence is not valid CoNLL-U ({first_line(error)}).") from error
        if rows:
            trees.append(replace(Tree(*zip(*rows, strict=True)), glued=frozenset(glued)))
    if not trees:
        raise DataError(f"{document.name} holds no sentences.")
    return trees


_FIRST_ROW = re.compile(r"1(-[0-9]+)?(\t[^\t]*){9,}")
_UNIVERSAL_CORE = re.compile(r"A(RG)?[0-6A]")
_ORDERS = ("first", "second", "third")
_FUNCTIONS = {"nsubj": "subject", "csubj": "subject", "dobj": "object", "obj": "object", "iobj": "object"}

Rows = list[tuple[int, list[str]]]


def recognise(document: Document) -> bool:
    """Whether the first row is one of CoNLL-U."""
    first = next((line for line in document.lines[:200] if line.strip() and not line.startswith("#")), "")
    return bool(_FIRST_ROW.fullmatch(first))


def phrase_of(tree: Tree, head: int, predicate: int, others: set[int]) -> range:
    """The words that hang from a head, without the predicate's clause or its other arguments."""
    words = set(tree.subtree(head))
    if predicate in words and predicate != head:
        for child in tree.children(head):
            below = set(tree.subtree(child))
            if below & {predicate, *others} or tree.relations[child].startswith(("aux", "mark")):
                words -= below
    elif predicate == head:
        words = {head}
    first = last = head
    while first - 1 in words:
        first -= 1
    while last + 1 in words:
        last += 1
    inside = [index for index in range(first, last + 1) if index == head or tree.relations[index] != "punct"]
    return range(inside[0], inside[-1] + 1)


def _tree(document: Document, rows: Rows) -> Tree:
    for number, (line, cells) in enumerate(rows, 1):
        if cells[0] != str(number) or len(cells) != len(rows[0][1]) or len(cells) < 10:
            raise document.fault(
                line, f"expected word {number} with {max(10, len(rows[0][1]))} columns. Is a line cut or missing?"
            )
        if not cells[6].isdecimal() or int(cells[6]) > len(rows):
            raise document.fault(line, f"the head {cells[6][:9]!r} is no word of this sentence. Is it cut short?")
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    return Tree(columns[1], columns[2], columns[3], columns[4], tuple(int(head) - 1 for head in columns[6]), columns[7])


def _surface(block: Rows, tree: Tree) -> tuple[str, list[tuple[int, int]]]:
    """The sentence as it is written, and each word's place. German "im" is the place of both "in" and "dem"."""
    ranges = {
        int(m[1]) - 1: (int(m[2]), cells[1]) for _, cells in block if (m := re.fullmatch("([0-9]+)-([0-9]+)", cells[0]))
    }
    tokens: list[str] = []
    owners: list[int] = []
    while (word := len(owners)) < len(tree.words):
        end, text = ranges.get(word, (word + 1, tree.words[word]))
        owners += [len(tokens)] * max(1, min(end, len(tree.words)) - word)
        tokens.append(clean_text(text) or "_")
    glued = [n for n, (left, right) in enumerate(pairwise(tokens)) if is_unspaced(left[-1]) or is_unspaced(right[0])]
    sentence, places = join_tokens(tokens, glued)
    return sentence, [places[owner] for owner in owners]


def _function(tree: Tree, head: int, predicate: int) -> str | None:
    """An argument's grammatical function toward this predicate. One that hangs from another word has none."""
    if tree.heads[head] != predicate:
        return None
    return _FUNCTIONS.get(tree.relations[head].partition(":")[0].removesuffix("pass"), "oblique")


def _questions(
    block: Rows, tree: Tree, predicate: int, labels: Mapping[int, str], name: str, origin: tuple[str, int]
) -> Iterator[Example | Skip]:
    sentence, places = _surface(block, tree)
    core = sorted(head for head, label in labels.items() if _UNIVERSAL_CORE.fullmatch(label))
    passive = any("pass" in tree.relations[child] for child in tree.children(predicate))
    passive |= any(cells[0] == str(predicate + 1) and "Voice=Pass" in cells[5].split("|") for _, cells in block)
    for head, label in labels.items():
        role = canonical_role(label)
        if label.startswith(("R-", "C-")) or (role == "Other" and head not in core) or role == label:
            yield Skip("label has no question (a modal, a negation, a reference, ...)", *origin)
            continue
        words, verb = phrase_of(tree, head, predicate, set(labels) - {head}), sentence[slice(*places[predicate])]
        order = _ORDERS[min(core.index(head), 2)] if head in core else None
        yield Example(
            sentence=sentence,
            question=verb,
            answers=((places[words[0]][0], places[words[-1]][1]),),
            role=role,
            raw_role=label,
            role_source="propbank",
            sentence_id=name,
            predicate=verb,
            predicate_span=places[predicate],
            voice="passive" if passive else "active",
            extra=FrozenDict(
                function=_function(tree, head, predicate), order=order, predicate_class=tree.classes[predicate]
            ),
            origin=origin,
        )


def read(document: Document) -> Iterator[Example | Skip | Note]:
    """A question for each argument of each predicate."""
    blocks = [
        [(n, line.rstrip().split("\t")) for n, line in lines if not line.startswith("#")] for lines in document.blocks()
    ]
    sentences = [
        (block, [row for row in block if not re.fullmatch("[0-9]+[-.][0-9]+", row[1][0])]) for block in blocks if block
    ]
    projected = any(cells[8:9] == ["Y"] for _, rows in sentences for _, cells in rows)
    sense = 9 if projected else 10
    if not projected and all(len(cells) <= 11 for _, rows in sentences for _, cells in rows):
        raise DataError(
            f"{document.name} is CoNLL-U without roles. Universal Propositions adds a column for each predicate."
        )
    if projected:
        yield Note(f"The roles of {document.path.name} were projected automatically from English, so some are wrong.")
    for index, (block, rows) in enumerate(sentences):
        tree, origin = _tree(document, rows), (document.name, block[0][0])
        predicates = [word for word, (_, cells) in enumerate(rows) if cells[sense:] and cells[sense] != "_"]
        columns = list(zip(*(cells[sense + 1 :] for _, cells in rows), strict=True))
        if len(columns) != len(predicates) and any(cell != "_" for column in columns for cell in column):
            raise document.fault(origin[1], f"{len(predicates)} predicates, but {len(columns)} columns of roles.")
        for predicate, column in zip(predicates, columns, strict=False):
            labels = {word: label for word, label in enumerate(column) if label not in ("_", "V", "C-V")}
            yield from _questions(
                block, tree, predicate, labels, f"{document.path.name.partition('.')[0]}:{index}", origin
            )
