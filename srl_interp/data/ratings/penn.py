"""Penn Treebank `.mrg` files, and PropBank's pointers into them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from srl_interp.data.files.documents import Document
from srl_interp.support.errors import DataError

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
