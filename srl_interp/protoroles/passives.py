"""Which clauses have no good passive, and why.

Turning an active clause into a passive, from its dependency parse.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from srl_interp.data.formats.universal import Tree

_STATIVE = set(
    "be have get lack cost weigh resemble fit suit mean equal last become want wish thank total "
    "say include comprise contain deserve".split()
)
_POLARITY = set("no nobody nothing none neither any anything anyone anybody".split())
_MEASURES = set(
    "second minute hour day week month year time while forever mile meter metre foot inch pound percent % way".split()
)
_LIGHT_VERBS = set("take make give do pay keep lose hit catch play go run come see feel say think hold".split())
_IDIOMS = {
    tuple(pair.split("_"))
    for pair in "take_place take_care take_part take_look take_toll make_sense make_way make_day make_living "
    "give_birth give_way give_damn do_best do_trick hit_road hit_spot beg_question kick_bucket bite_bullet "
    "break_ice cut_mustard stand_chance fit_bill change_hand shake_hand lend_hand give_hand name_it do_it make_it "
    "hit_nail work_wonder do_wonder call_bluff bite_dust leave_lot join_wagon toe_line take_cake take_leave take_shape "
    "take_root take_turn take_chance take_shot take_walk take_nap take_seat take_break take_shower make_face make_bank "
    "make_friend make_love make_fun make_difference make_point catch_eye catch_cold catch_fire catch_breath keep_eye "
    "keep_track keep_pace lose_mind lose_heart lose_face lose_sight lose_track lose_temper change_mind blow_mind "
    "blow_whistle ring_bell hit_hay hit_roof hit_nerve hit_wall pull_leg shoot_breeze face_music rock_boat miss_boat "
    "jump_gun go_mile set_foot set_sail turn_corner turn_eye bear_fruit hold_water give_try give_shot give_rise".split()
}
_WITH_COMPLEMENT = set("put place lay set keep leave make turn hit hoist render hold".split())
"""What follows their object belongs with the verb, and a "by" phrase would cut it off."""
_OWNERS = {"my": "i", "our": "we", "your": "you", "ur": "you"}
_GROUPS = {
    (): "VBD VBP VBZ",
    ("do",): "VB",
    ("modal",): "VB",
    ("have",): "VBN",
    ("modal", "have"): "VBN",
    ("be",): "VBG",
}


def verb_group(tree: Tree, verb: int) -> tuple[list[int], list[int]]:
    """The auxiliaries, and all the words between the subject and the verb."""
    (subject,) = tree.children(verb, "nsubj")
    return tree.children(verb, "aux"), list(range(tree.subtree(subject)[-1] + 1, verb))


def _is_bound(tree: Tree, subject: int, words: list[int]) -> bool:
    """Whether a pronoun among `words` may point back to the subject, which will come after it."""
    owner = tree.words[subject].lower()
    speaker = owner in ("i", "we", "you", "u")
    for word in (tree.words[index].lower() for index in words if tree.tags[index] in ("PRP$", "PRP")):
        if (word in _OWNERS and speaker) or (word in ("his", "her", "its", "their") and not speaker):
            return True
    return any(tree.words[index].lower() == "own" for index in words)


def _is_definite(tree: Tree, head: int) -> bool:
    """An indefinite would leave the scope of a negation, and so change the meaning, by becoming the subject."""
    determiners = {tree.words[index].lower() for index in (head, *tree.children(head, "det"))}
    named = tree.tags[head] in ("PRP", "NNP", "NNPS") or bool(tree.children(head, "nmod:poss"))
    return named or bool(determiners & {"the", "this", "that", "these", "those"})


def _is_balanced(words: list[str]) -> bool:
    return words.count('"') % 2 == 0 and all(words.count(a) == words.count(b) for a, b in ("()", "[]", "“”"))


def _obstacles(tree: Tree, verb: int) -> Iterator[tuple[bool, str]]:
    """In order. Each test may rely on those before it having passed."""
    subjects, objects = tree.children(verb, "nsubj"), tree.children(verb, "dobj")
    yield bool(tree.children(verb, "nsubjpass", "auxpass", "csubjpass")), "already passive"
    yield not objects, "no direct object"
    yield tree.classes[verb] != "VERB" or len(subjects) != 1 or len(objects) != 1, "not one subject and one object"
    yield tree.lemmas[verb] in _STATIVE, "a verb with no passive"
    subject, theme = subjects[0], objects[0]
    left, right = tree.subtree(subject), tree.subtree(theme)
    helpers, between = verb_group(tree, verb)
    broken = any(part[-1] - part[0] >= len(part) for part in (left, right))
    questions = any(
        tree.tags[i].startswith("W") for head in (subject, theme) for i in (head, *tree.children(head, "det"))
    )
    ordered = left[-1] < verb < right[0] and set(helpers) <= set(between)
    yield broken or questions or not ordered, "marked word order, or a wh-argument"
    yield bool(tree.children(verb, "iobj", "xcomp", "ccomp", "expl")), "a further complement"
    sharing = (index for index in tree.children(verb, "conj") if not tree.children(index, "nsubj", "nsubjpass", "expl"))
    yield any(index > verb for index in sharing), "a conjoined predicate shares the subject"
    words = [tree.words[index].lower() for index in tree.subtree(verb)]
    reciprocal = tree.words[theme].lower() in ("other", "another", "eachother")
    yield reciprocal or any(word.endswith(("self", "selves")) for word in words), "a reflexive or reciprocal"
    yield any(tree.words[index].lower() in _POLARITY for index in left + right), "a negative or polarity argument"
    particles = tree.children(verb, "compound:prt")
    gap = set(range(verb + 1, max([right[-1], *particles]))) - set(right)
    yield not gap <= set(particles), "words between the verb and its object"
    kinds = tuple("modal" if tree.tags[index] == "MD" else tree.lemmas[index] for index in helpers)
    plain = all(tree.heads[i] == verb and tree.relations[i] in ("aux", "neg", "advmod") for i in between)
    finite = not helpers or tree.tags[helpers[0]] in ("MD", "VBD", "VBP", "VBZ")
    yield tree.tags[verb] not in _GROUPS.get(kinds, "").split() or not plain or not finite, "an unusual verb group"
    set_off = any(
        tree.words[index] in (",", "-", "--", ":", ";") and tree.tags[index] != "HYPH" for index in left + right
    )
    yield set_off or any(tree.relations[index] == "appos" for index in left + right), "an apposition or aside"
    light = tree.lemmas[verb] in _LIGHT_VERBS and tree.tags[theme] == "NN" and not tree.children(theme)
    yield light or (tree.lemmas[verb], tree.lemmas[theme]) in _IDIOMS, "an idiom"
    yield tree.lemmas[theme] in _MEASURES or tree.tags[theme] == "$", "a measure as object"
    yield _is_bound(tree, subject, right), "a possessive bound by the subject"
    yield "remnant" in tree.relations, "gapping"
    dangling = (
        index for index in tree.children(verb, "advcl") if not tree.children(index, "nsubj", "nsubjpass", "expl")
    )
    yield (
        any(not tree.children(index, "mark") or tree.tags[index] != "VB" for index in dangling),
        "a dangling participle",
    )
    yield (
        tree.words[subject].lower() in ("all", "each", "both") or bool(tree.children(verb, "det")),
        "a floating quantifier",
    )
    follows = any(index > right[-1] for index in tree.children(verb, "nmod", "advmod", "advcl", "acl", "amod"))
    yield follows and tree.lemmas[verb] in _WITH_COMPLEMENT, "a complement after the object"
    yield bool(tree.children(verb, "neg")) and not _is_definite(tree, theme), "an indefinite object under negation"
    relative = tree.relations[verb] == "acl:relcl" and any(tree.tags[i].startswith("W") for i in left + right)
    yield relative, "a relative pronoun inside an argument"
    yield not all(_is_balanced([tree.words[i] for i in part]) for part in (left, right)), "an unclosed quote or bracket"
    yield not tree.words[verb].replace("-", "").isalpha(), "a verb that is not a word"


def find_obstacle(tree: Tree, verb: int) -> str | None:
    return next((reason for blocked, reason in _obstacles(tree, verb) if blocked), None)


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
