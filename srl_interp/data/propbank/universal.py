"""Universal Propositions 1.0 (Akbik et al. 2015): CoNLL-U with a column for each predicate, labelled on head words.

English has CoNLL-U's ten columns and then the sense. The other languages have eight, a Y for a predicate, and the
sense. A question is only its predicate's word, since any wording would be in one language. The role says which answer
is meant.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from srl_interp.data.examples import Example, Note, Skip
from srl_interp.data.files.documents import Document
from srl_interp.data.roles import canonical_role
from srl_interp.data.spans import clean_text, is_unspaced, join_tokens
from srl_interp.data.treebank import Tree
from srl_interp.support.errors import DataError
from srl_interp.support.frozen import FrozenDict

_FIRST_ROW = re.compile(r"1(-[0-9]+)?(\t[^\t]*){9,}")
_CORE = re.compile(r"A(RG)?[0-6A]")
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
    core = sorted(head for head, label in labels.items() if _CORE.fullmatch(label))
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
