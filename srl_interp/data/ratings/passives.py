"""Turning an active clause into a passive, from its dependency parse."""

import re
from dataclasses import dataclass

from srl_interp.data.treebank import Tree

from .passive_rules import find_obstacle, verb_group

_OBJECT_CASE = {"i": "me", "we": "us", "he": "him", "she": "her", "they": "them"}
_SUBJECT_CASE = {value: key for key, value in _OBJECT_CASE.items()} | {"me": "I", "'em": "they", "em": "they"}
_PLURAL = {"us", "them", "'em", "em", "you", "u", "these", "those", "both", "many", "several", "few"}
_QUANTITIES = {
    "lot",
    "lots",
    "couple",
    "some",
    "all",
    "most",
    "half",
    "none",
    "plenty",
    "dozen",
    "%",
    "percent",
    "rest",
}
_EXPANDED = {
    "n't": "not",
    "nt": "not",
    "n’t": "not",
    "ca": "can",
    "wo": "will",
    "'ll": "will",
    "ll": "will",
    "'d": "would",
}
_FINITE = {
    ("be", False): ("am", "is", "are"),
    ("be", True): ("was", "was", "were"),
    ("have", False): ("have", "has", "have"),
    ("have", True): ("had", "had", "had"),
}


@dataclass(frozen=True)
class Passive:
    """Word ranges are end exclusive. `predicate` runs from the first auxiliary to "by"."""

    words: tuple[str, ...]
    glued: frozenset[int]
    old_to_new: dict[int, int]
    subject: tuple[int, int]
    predicate: tuple[int, int]
    agent: tuple[int, int]
    stilted: bool


def _person(tree: Tree, head: int) -> int:
    """0 for "I", 1 for a singular and 2 for a plural: the column of `_FINITE`."""
    word = tree.words[head].lower()
    if any(tree.words[index].lower() in ("and", "&") for index in tree.children(head, "cc")):
        return 2
    if word in _QUANTITIES and (whole := tree.children(head, "nmod")):
        return _person(tree, whole[0])
    if word == "me":
        return 0
    number = tree.tags[head] == "CD" and word not in ("one", "1")
    counted = any(
        tree.words[index].lower() not in ("one", "1") for index in tree.children(head, "nummod") if index < head
    )
    return 2 if tree.tags[head] in ("NNS", "NNPS") or word in _PLURAL or number or counted else 1


def _participle(tree: Tree, verb: int) -> str:
    import lemminflect

    word = tree.words[verb].lower()
    if word == tree.lemmas[verb] and tree.tags[verb] == "VBD" and word.endswith("ed"):  # the lemma is faulty
        return word
    forms = lemminflect.getInflection(tree.lemmas[verb], "VBN")
    return word if tree.tags[verb] == "VBN" or word in forms or not forms else str(forms[0])


def _auxiliaries(tree: Tree, verb: int, person: int) -> list[tuple[str, int | None]]:
    """The words between the new subject and the participle, each with the old word that it stands for."""
    helpers, between = verb_group(tree, verb)
    kinds = ["modal" if tree.tags[index] == "MD" else tree.lemmas[index] for index in helpers]
    words: list[tuple[str, int | None]] = [
        (_EXPANDED.get(tree.words[index].lower().replace("’", "'"), tree.words[index]), index) for index in between
    ]
    past = tree.tags[helpers[0] if helpers else verb] == "VBD"
    if not helpers:
        return [(_FINITE["be", past][person], None), *words]
    if kinds[0] != "modal":
        words[between.index(helpers[0])] = (_FINITE["have" if kinds[0] == "have" else "be", past][person], helpers[0])
    elif kinds[-1] == "have":
        words[between.index(helpers[-1])] = ("have", helpers[-1])
    if helpers[0] != between[0]:  # "I really do like it": the adverb follows the new auxiliary
        words.insert(0, words.pop(between.index(helpers[0])))
    if added := {"modal": "be", "have": "been", "be": "being"}.get(kinds[-1]):
        words.append((added, None))
    return words


def _phrase(tree: Tree, head: int, case: dict[str, str]) -> list[tuple[str, int | None]]:
    """A noun phrase, with the case of its head and conjuncts swapped."""
    swapped = {head, *tree.children(head, "conj")}
    return [
        (case.get(tree.words[index].lower(), tree.words[index]) if index in swapped else tree.words[index], index)
        for index in tree.subtree(head)
    ]


def passivise(tree: Tree, verb: int) -> Passive | str:
    """The sentence with this verb's clause in the passive, or the reason why it has none."""
    if obstacle := find_obstacle(tree, verb):
        return obstacle
    (subject,), (theme,) = tree.children(verb, "nsubj"), tree.children(verb, "dobj")
    agent, front = _phrase(tree, subject, _OBJECT_CASE), _phrase(tree, theme, _SUBJECT_CASE)
    start, particles = tree.subtree(subject)[0], tree.children(verb, "compound:prt")
    end = max([tree.subtree(theme)[-1], *particles]) + 1
    word = agent[0][0]
    opens = not any(re.search(r"\w", text) for text in tree.words[:start])
    if not tree.tags[start].startswith("NNP") and word != "I" and (word.istitle() or word == "A"):
        agent[0] = (word.lower(), start)
    if opens or (word.istitle() and tree.words[start] != "I" and not tree.tags[start].startswith("NNP")):
        front[0] = (front[0][0][0].upper() + front[0][0][1:], front[0][1])
    group = [*_auxiliaries(tree, verb, _person(tree, theme)), (_participle(tree, verb), verb)]
    group += [*((tree.words[index], index) for index in particles), ("by", None)]
    kept = list(zip(tree.words, range(len(tree.words)), strict=True))
    pieces = [*kept[:start], *front, *group, *agent, *kept[end:]]
    middle = start + len(front)
    # Each phrase keeps its own spacing, and the clause that of its two edges. The new verb group is spaced.
    spaced = range(middle - 1, middle + len(group))
    edges = {start - 1: start - 1, spaced.stop + len(agent) - 1: end - 1}
    glued = (new for new, (_, old) in enumerate(pieces) if new not in spaced and edges.get(new, old) in tree.glued)
    return Passive(
        words=tuple(text for text, _ in pieces),
        glued=frozenset(glued),
        old_to_new={old: new for new, (_, old) in enumerate(pieces) if old is not None},
        subject=(start, middle),
        predicate=(middle, middle + len(group)),
        agent=(middle + len(group), middle + len(group) + len(agent)),
        stilted=tree.tags[subject] == "PRP",
    )
