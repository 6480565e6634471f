"""CoNLL-U: the dependency trees of Universal Dependencies, and the roles that Universal Propositions adds to them.

Universal Propositions 1.0 (Akbik et al. 2015) has a column for each predicate, with labels on head words. English has
CoNLL-U's ten columns and then the sense. The other languages have eight, a Y for a predicate, and the sense. A question
is only its predicate's word, since any wording would be in one language. The role says which answer is meant.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import conllu

from srl_interp.data.corpus import Example, Note, Skip, Span, canonical_role
from srl_interp.data.files import Document
from srl_interp.data.formats.propbank import NO_QUESTION
from srl_interp.data.words import clean_tokens, is_unspaced, join_tokens
from srl_interp.errors import DataError, first_line
from srl_interp.support.values import FrozenDict

_CORE_RELATIONS = ("det", "det:predet", "name", "mwe", "goeswith", "conj", "cc")


@dataclass(frozen=True)
class Tree:
    """A sentence's columns, each by word.

    Attributes:
        classes: The universal parts of speech.
        tags: The treebank's own parts of speech.
        heads: They count from 0, and the root's is −1.
        glued: The words that no space follows.
    """

    words: tuple[str, ...]
    lemmas: tuple[str, ...]
    classes: tuple[str, ...]
    tags: tuple[str, ...]
    heads: tuple[int, ...]
    relations: tuple[str, ...]
    glued: frozenset[int] = frozenset()

    @cached_property
    def _children(self) -> list[list[int]]:
        # There is one list more than words, so that −1 finds the root.
        children: list[list[int]] = [[] for _ in range(len(self.words) + 1)]
        for index, head in enumerate(self.heads):
            children[head].append(index)
        return children

    def children(self, head: int, *relations: str) -> list[int]:
        """The words that hang directly from a head: by one of these relations, if any are given."""
        return [index for index in self._children[head] if not relations or self.relations[index] in relations]

    def subtree(self, head: int) -> list[int]:
        """A head and all the words below it, in order."""
        found = [head]
        for index in found:  # it grows as it is walked
            found += [child for child in self._children[index] if child != head]
        return sorted(found)

    def core(self, words: range) -> list[int]:
        """A phrase without its modifiers: its head and conjuncts, their determiners, and the other parts of a name."""
        heads = [index for index in words if self.heads[index] not in words and self.relations[index] != "punct"]
        found = heads[:1] or list(words)
        for index in found:
            children = self.children(index, *_CORE_RELATIONS)
            found += [child for child in children if child in words and child not in found]
        return sorted(found)


# Plain CoNLL-U


def read_trees(document: Document) -> list[Tree]:
    """The trees of a treebank, such as the English Web Treebank."""
    trees = []
    for block in document.blocks():
        try:
            tree = _parse_tree("\n".join(line for _, line in block))
        except (conllu.exceptions.ParseException, KeyError, TypeError, ValueError) as error:
            raise document.fault(block[0][0], f"this sentence is not valid CoNLL-U ({first_line(error)}).") from error
        if tree.words:
            trees.append(tree)
    if not trees:
        raise DataError(f"{document.name} holds no sentences.")
    return trees


def _parse_tree(text: str) -> Tree:
    (sentence,) = conllu.parse(text, field_parsers={"feats": lambda *_: None})  # features are not needed
    words = [word for word in sentence if isinstance(word["id"], int)]
    glued = [index for index, word in enumerate(words) if (word["misc"] or {}).get("SpaceAfter") == "No"]
    tree = Tree(
        words=tuple(word["form"] for word in words),
        lemmas=tuple(word["lemma"].lower() for word in words),
        classes=tuple(word["upos"] for word in words),
        tags=tuple(word["xpos"] or "" for word in words),
        heads=tuple(word["head"] - 1 for word in words),
        relations=tuple(word["deprel"] for word in words),
        glued=frozenset(glued),
    )
    if not all(-1 <= head < len(words) for head in tree.heads):
        raise ValueError("a head lies outside its sentence")
    return tree


# Universal Propositions

# The columns, counted from 0. A column of roles for each predicate follows the sense.
_ID = 0
_FORM = 1
_LEMMA = 2
_CLASS = 3
_TAG = 4
_FEATURES = 5
_HEAD = 6
_RELATION = 7
_PREDICATE_MARK = 8
_PROJECTED_SENSE = 9
_ENGLISH_SENSE = 10
_FEWEST_COLUMNS = 10

_FIRST_ROW = re.compile(r"1(-[0-9]+)?(\t[^\t]*){9,}")
_NOT_A_WORD = re.compile("[0-9]+[-.][0-9]+")
"""The id of a contraction, such as 6-7, or of an empty node, such as 8.1."""
_CONTRACTION = re.compile("([0-9]+)-([0-9]+)")
_NUMBERED_ARGUMENT = re.compile(r"A(RG)?[0-6A]")
_ORDERS = ("first", "second", "third")
_FUNCTIONS = {"nsubj": "subject", "csubj": "subject", "dobj": "object", "obj": "object", "iobj": "object"}

Rows = list[tuple[int, list[str]]]
"""A sentence: each row's line, and its cells."""


def is_conllu(document: Document) -> bool:
    """Whether the first row is one of CoNLL-U."""
    return bool(_FIRST_ROW.fullmatch(document.first_data_line(within=200)))


def read_propositions(document: Document) -> Iterator[Example | Skip | Note]:
    """A question for each argument of each predicate."""
    blocks = []
    for lines in document.blocks():
        block = [(number, line.rstrip().split("\t")) for number, line in lines if not line.startswith("#")]
        if block:
            blocks.append(block)
    sentences = [[(line, cells) for line, cells in block if not _NOT_A_WORD.fullmatch(cells[_ID])] for block in blocks]

    all_words = [cells for words in sentences for _, cells in words]
    is_projected = any(len(cells) > _PREDICATE_MARK and cells[_PREDICATE_MARK] == "Y" for cells in all_words)
    if is_projected:
        yield Note(f"The roles of {document.path.name} were projected automatically from English, so some are wrong.")
    elif all(len(cells) <= _ENGLISH_SENSE + 1 for cells in all_words):
        raise DataError(
            f"{document.name} is CoNLL-U without roles. Universal Propositions adds a column for each predicate."
        )
    sense_column = _PROJECTED_SENSE if is_projected else _ENGLISH_SENSE

    corpus_name = document.path.name.partition(".")[0]
    for index, (block, words) in enumerate(zip(blocks, sentences, strict=True)):
        line, _ = block[0]
        tree = _checked_tree(document, words, line)
        for predicate, labels in _labels_by_predicate(document, words, sense_column, line):
            yield from _questions(block, tree, predicate, labels, f"{corpus_name}:{index}", (document.name, line))


def _checked_tree(document: Document, words: Rows, start: int) -> Tree:
    if not words:
        raise document.fault(start, "this sentence has no words. Is it cut short?")
    width = max(_FEWEST_COLUMNS, len(words[0][1]))
    for number, (line, cells) in enumerate(words, 1):
        if cells[_ID] != str(number) or len(cells) != width:
            raise document.fault(line, f"expected word {number} with {width} columns. Is a line cut or missing?")
        if not cells[_HEAD].isdecimal() or int(cells[_HEAD]) > len(words):
            raise document.fault(line, f"the head {cells[_HEAD][:9]!r} is no word of this sentence. Is it cut short?")

    columns = list(zip(*(cells for _, cells in words), strict=True))
    return Tree(
        words=columns[_FORM],
        lemmas=columns[_LEMMA],
        classes=columns[_CLASS],
        tags=columns[_TAG],
        heads=tuple(int(head) - 1 for head in columns[_HEAD]),
        relations=columns[_RELATION],
    )


def _labels_by_predicate(
    document: Document, words: Rows, sense_column: int, line: int
) -> Iterator[tuple[int, dict[int, str]]]:
    """Each predicate's word, with the head word of each of its arguments → that argument's label."""
    rows = [cells for _, cells in words]
    predicates = [word for word, cells in enumerate(rows) if len(cells) > sense_column and cells[sense_column] != "_"]
    columns = list(zip(*(cells[sense_column + 1 :] for cells in rows), strict=True))

    has_labels = any(cell != "_" for column in columns for cell in column)
    if has_labels and len(columns) != len(predicates):
        raise document.fault(line, f"{len(predicates)} predicates, but {len(columns)} columns of roles.")
    for predicate, column in zip(predicates, columns, strict=False):
        yield predicate, {word: label for word, label in enumerate(column) if label not in ("_", "V", "C-V")}


def _questions(
    block: Rows, tree: Tree, predicate: int, labels: Mapping[int, str], sentence_id: str, origin: tuple[str, int]
) -> Iterator[Example | Skip]:
    """A question for each argument of one predicate."""
    sentence, places = _written_sentence(block, tree)
    verb = sentence[slice(*places[predicate])]
    voice = "passive" if _is_passive(block, tree, predicate) else "active"
    numbered = sorted(head for head, label in labels.items() if _NUMBERED_ARGUMENT.fullmatch(label))

    for head, label in labels.items():
        role = canonical_role(label)
        is_unknown_label = role == label
        is_other_modifier = role == "Other" and head not in numbered
        if is_unknown_label or is_other_modifier or label.startswith(("R-", "C-")):
            yield Skip(NO_QUESTION, *origin)
            continue

        words = _phrase(tree, head, predicate, other_heads=set(labels) - {head})
        order = _ORDERS[min(numbered.index(head), 2)] if head in numbered else None
        yield Example(
            sentence=sentence,
            question=verb,
            answers=((places[words[0]][0], places[words[-1]][1]),),
            role=role,
            raw_role=label,
            role_source="propbank",
            sentence_id=sentence_id,
            predicate=verb,
            predicate_span=places[predicate],
            voice=voice,
            extra=FrozenDict(
                function=_function(tree, head, predicate), order=order, predicate_class=tree.classes[predicate]
            ),
            origin=origin,
        )


def _written_sentence(block: Rows, tree: Tree) -> tuple[str, list[Span]]:
    """The sentence as it is written, and each word's place. German "im" is the place of both "in" and "dem"."""
    contractions = {}
    for _, cells in block:
        if ids := _CONTRACTION.fullmatch(cells[_ID]):
            contractions[int(ids[1]) - 1] = (int(ids[2]), cells[_FORM])

    texts: list[str] = []
    token_of_word: list[int] = []
    while len(token_of_word) < len(tree.words):
        word = len(token_of_word)
        end, text = contractions.get(word, (word + 1, tree.words[word]))
        word_count = max(1, min(end, len(tree.words)) - word)
        token_of_word += [len(texts)] * word_count
        texts.append(text)

    tokens = clean_tokens(texts)
    glued = [
        index for index, (left, right) in enumerate(pairwise(tokens)) if is_unspaced(left[-1]) or is_unspaced(right[0])
    ]
    sentence, places = join_tokens(tokens, glued)
    return sentence, [places[token] for token in token_of_word]


def _is_passive(block: Rows, tree: Tree, predicate: int) -> bool:
    """Whether the predicate has a passive subject or auxiliary, or is itself marked as passive."""
    if any("pass" in tree.relations[child] for child in tree.children(predicate)):
        return True
    cells = next(cells for _, cells in block if cells[_ID] == str(predicate + 1))
    return "Voice=Pass" in cells[_FEATURES].split("|")


def _phrase(tree: Tree, head: int, predicate: int, other_heads: set[int]) -> range:
    """The words that hang from a head, without the predicate's clause or its other arguments."""
    words = {head} if head == predicate else set(tree.subtree(head))
    if predicate in words and head != predicate:  # as "barked" hangs from "dog" in "the dog that barked"
        for child in tree.children(head):
            below = set(tree.subtree(child))
            if below & {predicate, *other_heads} or tree.relations[child].startswith(("aux", "mark")):
                words -= below

    # An answer is one stretch of words, with no punctuation at its ends.
    first = head
    while first - 1 in words:
        first -= 1
    last = head
    while last + 1 in words:
        last += 1
    inside = [index for index in range(first, last + 1) if index == head or tree.relations[index] != "punct"]
    return range(inside[0], inside[-1] + 1)


def _function(tree: Tree, head: int, predicate: int) -> str | None:
    """An argument's grammatical function toward this predicate. One that hangs from another word has none."""
    if tree.heads[head] != predicate:
        return None
    relation = tree.relations[head].partition(":")[0].removesuffix("pass")
    return _FUNCTIONS.get(relation, "oblique")
