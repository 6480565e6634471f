"""Dependency trees of the UD English Web Treebank, release 1."""

from dataclasses import dataclass, replace
from functools import cached_property

import conllu

from srl_interp.data.files.documents import Document
from srl_interp.support.errors import DataError, first_line

_CORE = ("det", "det:predet", "name", "mwe", "goeswith", "conj", "cc")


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
            found += [child for child in self.children(index, *_CORE) if child in words and child not in found]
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
