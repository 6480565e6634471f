"""The English passive: making one from a parsed active clause, and recognising one in a user's sentence.

`passivise` makes them, for the clauses in which `find_obstacle` finds nothing. `voice_of` and `as_rated` have no parse
to go by, and read the auxiliaries around the verb.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from srl_interp.data.corpus import Span
from srl_interp.data.formats.universal import Tree

# Which clauses have a good passive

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
_SPEAKERS = {"i", "we", "you", "u"}
_SPEAKERS_POSSESSIVES = {"my", "our", "your", "ur"}
_OTHER_POSSESSIVES = {"his", "her", "its", "their"}
_VERB_TAGS = {
    (): ("VBD", "VBP", "VBZ"),
    ("do",): ("VB",),
    ("modal",): ("VB",),
    ("have",): ("VBN",),
    ("modal", "have"): ("VBN",),
    ("be",): ("VBG",),
}
"""The sequences of auxiliaries that can be made passive, with the tags that the verb may have after each."""


@dataclass(frozen=True)
class _Clause:
    """A verb with one subject and one direct object. Every number is the index of a word of `tree`."""

    tree: Tree
    verb: int
    subject: int
    object: int

    @classmethod
    def of(cls, tree: Tree, verb: int) -> "_Clause":
        (subject,) = tree.children(verb, "nsubj")
        (direct_object,) = tree.children(verb, "dobj")
        return cls(tree, verb, subject, direct_object)

    @property
    def subject_words(self) -> list[int]:
        return self.tree.subtree(self.subject)

    @property
    def object_words(self) -> list[int]:
        return self.tree.subtree(self.object)

    @property
    def argument_words(self) -> list[int]:
        return self.subject_words + self.object_words

    @property
    def auxiliaries(self) -> list[int]:
        return self.tree.children(self.verb, "aux")

    @property
    def auxiliary_kinds(self) -> tuple[str, ...]:
        """Each auxiliary's lemma, or "modal"."""
        tree = self.tree
        return tuple("modal" if tree.tags[index] == "MD" else tree.lemmas[index] for index in self.auxiliaries)

    @property
    def before_verb(self) -> list[int]:
        """The words between the subject and the verb."""
        return list(range(self.subject_words[-1] + 1, self.verb))

    @property
    def particles(self) -> list[int]:
        return self.tree.children(self.verb, "compound:prt")

    @property
    def last_word(self) -> int:
        """The end of the object, or a particle after it."""
        return max([self.object_words[-1], *self.particles])


def _has_own_subject(tree: Tree, verb: int) -> bool:
    return bool(tree.children(verb, "nsubj", "nsubjpass", "expl"))


def _has_marked_order(clause: _Clause) -> bool:
    tree = clause.tree
    for head in (clause.subject, clause.object):
        words = tree.subtree(head)
        is_interrupted = words[-1] - words[0] >= len(words)
        is_wh_phrase = any(tree.tags[index].startswith("W") for index in (head, *tree.children(head, "det")))
        if is_interrupted or is_wh_phrase:
            return True
    if not clause.subject_words[-1] < clause.verb < clause.object_words[0]:
        return True
    return not set(clause.auxiliaries) <= set(clause.before_verb)


def _has_further_complement(clause: _Clause) -> bool:
    return bool(clause.tree.children(clause.verb, "iobj", "xcomp", "ccomp", "expl"))


def _shares_its_subject(clause: _Clause) -> bool:
    conjuncts = clause.tree.children(clause.verb, "conj")
    return any(index > clause.verb and not _has_own_subject(clause.tree, index) for index in conjuncts)


def _is_reflexive(clause: _Clause) -> bool:
    tree = clause.tree
    if tree.words[clause.object].lower() in ("other", "another", "eachother"):
        return True
    return any(tree.words[index].lower().endswith(("self", "selves")) for index in tree.subtree(clause.verb))


def _has_polarity_argument(clause: _Clause) -> bool:
    return any(clause.tree.words[index].lower() in _POLARITY for index in clause.argument_words)


def _has_words_before_object(clause: _Clause) -> bool:
    after_verb = set(range(clause.verb + 1, clause.last_word))
    return bool(after_verb - set(clause.object_words) - set(clause.particles))


def _has_unusual_verb_group(clause: _Clause) -> bool:
    tree = clause.tree
    if tree.tags[clause.verb] not in _VERB_TAGS.get(clause.auxiliary_kinds, ()):
        return True
    for index in clause.before_verb:
        if tree.heads[index] != clause.verb or tree.relations[index] not in ("aux", "neg", "advmod"):
            return True
    if not clause.auxiliaries:
        return False
    return tree.tags[clause.auxiliaries[0]] not in ("MD", "VBD", "VBP", "VBZ")


def _has_aside(clause: _Clause) -> bool:
    tree = clause.tree
    for index in clause.argument_words:
        sets_off = tree.words[index] in (",", "-", "--", ":", ";") and tree.tags[index] != "HYPH"
        if sets_off or tree.relations[index] == "appos":
            return True
    return False


def _is_idiom(clause: _Clause) -> bool:
    tree = clause.tree
    verb = tree.lemmas[clause.verb]
    is_bare_noun = tree.tags[clause.object] == "NN" and not tree.children(clause.object)
    return (verb in _LIGHT_VERBS and is_bare_noun) or (verb, tree.lemmas[clause.object]) in _IDIOMS


def _has_measure_object(clause: _Clause) -> bool:
    return clause.tree.lemmas[clause.object] in _MEASURES or clause.tree.tags[clause.object] == "$"


def _has_bound_possessive(clause: _Clause) -> bool:
    """Whether a pronoun in the object may point back to the subject, which will come after it."""
    tree = clause.tree
    is_speaker = tree.words[clause.subject].lower() in _SPEAKERS
    possessives = _SPEAKERS_POSSESSIVES if is_speaker else _OTHER_POSSESSIVES
    for index in clause.object_words:
        word = tree.words[index].lower()
        if word == "own" or (tree.tags[index] in ("PRP$", "PRP") and word in possessives):
            return True
    return False


def _has_gapping(clause: _Clause) -> bool:
    return "remnant" in clause.tree.relations


def _has_dangling_participle(clause: _Clause) -> bool:
    tree = clause.tree
    for index in tree.children(clause.verb, "advcl"):
        is_infinitive = bool(tree.children(index, "mark")) and tree.tags[index] == "VB"
        if not _has_own_subject(tree, index) and not is_infinitive:
            return True
    return False


def _has_floating_quantifier(clause: _Clause) -> bool:
    tree = clause.tree
    return tree.words[clause.subject].lower() in ("all", "each", "both") or bool(tree.children(clause.verb, "det"))


def _has_complement_after_object(clause: _Clause) -> bool:
    tree = clause.tree
    if tree.lemmas[clause.verb] not in _WITH_COMPLEMENT:
        return False
    modifiers = tree.children(clause.verb, "nmod", "advmod", "advcl", "acl", "amod")
    return any(index > clause.object_words[-1] for index in modifiers)


def _negates_an_indefinite(clause: _Clause) -> bool:
    """An indefinite would leave the scope of the negation, and so change the meaning, by becoming the subject."""
    tree = clause.tree
    if not tree.children(clause.verb, "neg"):
        return False
    if tree.tags[clause.object] in ("PRP", "NNP", "NNPS") or tree.children(clause.object, "nmod:poss"):
        return False
    determiners = {tree.words[index].lower() for index in (clause.object, *tree.children(clause.object, "det"))}
    return not determiners & {"the", "this", "that", "these", "those"}


def _has_relative_pronoun(clause: _Clause) -> bool:
    tree = clause.tree
    is_relative = tree.relations[clause.verb] == "acl:relcl"
    return is_relative and any(tree.tags[index].startswith("W") for index in clause.argument_words)


def _has_unclosed_bracket(clause: _Clause) -> bool:
    for phrase in (clause.subject_words, clause.object_words):
        words = [clause.tree.words[index] for index in phrase]
        if words.count('"') % 2:
            return True
        if any(words.count(opening) != words.count(closing) for opening, closing in ("()", "[]", "“”")):
            return True
    return False


def _verb_is_no_word(clause: _Clause) -> bool:
    return not clause.tree.words[clause.verb].replace("-", "").isalpha()


_OBSTACLES = {
    "marked word order, or a wh-argument": _has_marked_order,
    "a further complement": _has_further_complement,
    "a conjoined predicate shares the subject": _shares_its_subject,
    "a reflexive or reciprocal": _is_reflexive,
    "a negative or polarity argument": _has_polarity_argument,
    "words between the verb and its object": _has_words_before_object,
    "an unusual verb group": _has_unusual_verb_group,
    "an apposition or aside": _has_aside,
    "an idiom": _is_idiom,
    "a measure as object": _has_measure_object,
    "a possessive bound by the subject": _has_bound_possessive,
    "gapping": _has_gapping,
    "a dangling participle": _has_dangling_participle,
    "a floating quantifier": _has_floating_quantifier,
    "a complement after the object": _has_complement_after_object,
    "an indefinite object under negation": _negates_an_indefinite,
    "a relative pronoun inside an argument": _has_relative_pronoun,
    "an unclosed quote or bracket": _has_unclosed_bracket,
    "a verb that is not a word": _verb_is_no_word,
}
"""Each reason with its test. They run in this order, so a test may rely on those before it having found nothing."""


def find_obstacle(tree: Tree, verb: int) -> str | None:
    """The first reason why this verb's clause has no good passive, or None if it has one."""
    subjects = tree.children(verb, "nsubj")
    objects = tree.children(verb, "dobj")
    if tree.children(verb, "nsubjpass", "auxpass", "csubjpass"):
        return "already passive"
    if not objects:
        return "no direct object"
    if tree.classes[verb] != "VERB" or len(subjects) != 1 or len(objects) != 1:
        return "not one subject and one object"
    if tree.lemmas[verb] in _STATIVE:
        return "a verb with no passive"

    clause = _Clause.of(tree, verb)
    for reason, applies in _OBSTACLES.items():
        if applies(clause):
            return reason
    return None


# Making the passive

_OBJECT_CASE = {"i": "me", "we": "us", "he": "him", "she": "her", "they": "them"}
_SUBJECT_CASE = {"me": "I", "us": "we", "him": "he", "her": "she", "them": "they", "'em": "they", "em": "they"}
_PLURAL = set("us them 'em em you u these those both many several few".split())
_QUANTITIES = set("lot lots couple some all most half none plenty dozen % percent rest".split())
_CONTRACTIONS = {"n't": "not", "nt": "not", "ca": "can", "wo": "will", "'ll": "will", "ll": "will", "'d": "would"}
_FINITE_FORMS = {
    ("be", "present"): {"I": "am", "singular": "is", "plural": "are"},
    ("be", "past"): {"I": "was", "singular": "was", "plural": "were"},
    ("have", "present"): {"I": "have", "singular": "has", "plural": "have"},
    ("have", "past"): {"I": "had", "singular": "had", "plural": "had"},
}
_BE_AFTER = {"modal": "be", "have": "been", "be": "being"}
"""The form of "be" that follows each kind of auxiliary. "Do" is replaced by it."""


@dataclass(frozen=True)
class Passive:
    """A sentence with one clause in the passive. Ranges of words exclude their end.

    Attributes:
        glued: The words that no space follows.
        old_to_new: Where each word of the active sentence now stands.
        predicate: From the first auxiliary to "by".
        stilted: Whether the agent is a pronoun, as in "by me".
    """

    words: tuple[str, ...]
    glued: frozenset[int]
    old_to_new: dict[int, int]
    subject: tuple[int, int]
    predicate: tuple[int, int]
    agent: tuple[int, int]
    stilted: bool


class _Word(NamedTuple):
    """A word of the passive, with the index of the active sentence's word that it stands for, if any."""

    text: str
    old: int | None = None


def _person(tree: Tree, head: int) -> str:
    """What a verb agrees with once this phrase is its subject: "I", "singular" or "plural"."""
    word = tree.words[head].lower()
    if any(tree.words[index].lower() in ("and", "&") for index in tree.children(head, "cc")):
        return "plural"
    wholes = tree.children(head, "nmod")
    if word in _QUANTITIES and wholes:  # "A lot of dogs are", but "a lot of water is".
        return _person(tree, wholes[0])
    if word == "me":
        return "I"
    if tree.tags[head] in ("NNS", "NNPS") or word in _PLURAL:
        return "plural"

    numerals = [tree.words[index].lower() for index in tree.children(head, "nummod") if index < head]
    if tree.tags[head] == "CD":
        numerals.append(word)
    return "plural" if set(numerals) - {"one", "1"} else "singular"


def _participle(tree: Tree, verb: int) -> str:
    import lemminflect

    word = tree.words[verb].lower()
    has_faulty_lemma = word == tree.lemmas[verb] and tree.tags[verb] == "VBD" and word.endswith("ed")
    if has_faulty_lemma or tree.tags[verb] == "VBN":
        return word
    forms = lemminflect.getInflection(tree.lemmas[verb], "VBN")
    if not forms or word in forms:
        return word
    return str(forms[0])


def _passive_auxiliaries(clause: _Clause) -> list[_Word]:
    """The words between the new subject and the participle."""
    tree = clause.tree
    auxiliaries = clause.auxiliaries
    kinds = clause.auxiliary_kinds
    finite_verb = auxiliaries[0] if auxiliaries else clause.verb
    tense = "past" if tree.tags[finite_verb] == "VBD" else "present"
    person = _person(tree, clause.object)

    words = []
    for index in clause.before_verb:
        spelling = tree.words[index].lower().replace("’", "'")
        words.append(_Word(_CONTRACTIONS.get(spelling, tree.words[index]), index))
    if not auxiliaries:
        return [_Word(_FINITE_FORMS["be", tense][person]), *words]

    first = clause.before_verb.index(auxiliaries[0])
    if kinds[0] != "modal":
        lemma = "have" if kinds[0] == "have" else "be"
        words[first] = _Word(_FINITE_FORMS[lemma, tense][person], auxiliaries[0])
    elif kinds[-1] == "have":
        words[clause.before_verb.index(auxiliaries[-1])] = _Word("have", auxiliaries[-1])

    # "I really do like it" becomes "It is really liked": an adverb follows the new auxiliary.
    words.insert(0, words.pop(first))
    if kinds[-1] in _BE_AFTER:
        words.append(_Word(_BE_AFTER[kinds[-1]]))
    return words


def _in_case(tree: Tree, head: int, case: dict[str, str]) -> list[_Word]:
    """A noun phrase, with its head and that head's conjuncts in another case."""
    inflected = {head, *tree.children(head, "conj")}
    words = []
    for index in tree.subtree(head):
        text = tree.words[index]
        if index in inflected:
            text = case.get(text.lower(), text)
        words.append(_Word(text, index))
    return words


def _swap_arguments(clause: _Clause) -> tuple[list[_Word], list[_Word]]:
    """The new subject and the agent. A capital that only opened the clause moves to its new first word."""
    tree = clause.tree
    subject = _in_case(tree, clause.object, _SUBJECT_CASE)
    agent = _in_case(tree, clause.subject, _OBJECT_CASE)

    start = clause.subject_words[0]
    first = agent[0].text
    opens_sentence = not any(re.search(r"\w", word) for word in tree.words[:start])
    has_capital = first.istitle() and not tree.tags[start].startswith("NNP")
    if has_capital and first != "I":
        agent[0] = _Word(first.lower(), start)
    if opens_sentence or (has_capital and tree.words[start] != "I"):
        text, old = subject[0]
        subject[0] = _Word(text[0].upper() + text[1:], old)
    return subject, agent


def passivise(tree: Tree, verb: int) -> Passive | str:
    """The sentence with this verb's clause in the passive, or the reason why it has none."""
    obstacle = find_obstacle(tree, verb)
    if obstacle:
        return obstacle

    clause = _Clause.of(tree, verb)
    subject, agent = _swap_arguments(clause)
    predicate = [
        *_passive_auxiliaries(clause),
        _Word(_participle(tree, verb), verb),
        *(_Word(tree.words[index], index) for index in clause.particles),
        _Word("by"),
    ]

    start = clause.subject_words[0]
    active = [_Word(text, index) for index, text in enumerate(tree.words)]
    words = [*active[:start], *subject, *predicate, *agent, *active[clause.last_word + 1 :]]
    predicate_start = start + len(subject)
    agent_start = predicate_start + len(predicate)
    agent_end = agent_start + len(agent)

    # Each phrase keeps its own spacing, and the clause keeps that of its two edges. The new verb group is spaced.
    glued = set()
    for new, word in enumerate(words):
        if predicate_start - 1 <= new < agent_start:
            continue
        spaced_like = clause.last_word if new == agent_end - 1 else word.old
        if spaced_like in tree.glued:
            glued.add(new)

    return Passive(
        words=tuple(word.text for word in words),
        glued=frozenset(glued),
        old_to_new={word.old: new for new, word in enumerate(words) if word.old is not None},
        subject=(start, predicate_start),
        predicate=(predicate_start, agent_start),
        agent=(agent_start, agent_end),
        stilted=tree.tags[clause.subject] == "PRP",
    )


# Recognising a passive

_PASSIVE_AUXILIARY = r"(?:am|is|are|was|were|be|been|being|get|gets|getting|got|gotten)(?:n't)?"
_OTHER_AUXILIARY = r"(?:(?:has|have|had|having|do|does|did|would|could|should|might|must)(?:n't)?|will|shall|may|can)"
_AUXILIARY = rf"(?:\b(?:{_PASSIVE_AUXILIARY}|{_OTHER_AUXILIARY}|cannot|can't|won't)|'(?:s|re|m|ve|ll|d))"
_ADVERB = r"(?:\w+ly|not|never|just|then|also|often|always|already|still|once|soon|later|again|all|both|even|now)"
_PARTICLE = r"(?:up|down|off|out|in|on|over|away|back|around|aside|apart)"
_AUXILIARIES = rf"{_AUXILIARY} (?:(?:{_AUXILIARY}|{_ADVERB}) )*"

_VERB_GROUP = re.compile(rf"(?:{_AUXILIARIES})?(?P<verb>[\w-]+)(?: {_PARTICLE})?(?: by)?", re.IGNORECASE)
_AUXILIARIES_BEFORE = re.compile(rf"{_AUXILIARIES}$", re.IGNORECASE)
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
    if _PASSIVE_BEFORE.search(sentence, 0, start) and not is_progressive:
        return "passive"
    return "active"


def as_rated(sentence: str, predicate: Span, arguments: Sequence[Span], *, passives: bool = True) -> Span:
    """A user's predicate, in the form that the rated items give theirs.

    That is the verb alone, except in a passive that "by" follows. There it runs from the first auxiliary to "by", as it
    does in the generated passives. For ratings without such `passives`, it is always the verb.
    """
    verb = _main_verb(sentence, predicate)
    if not passives or voice_of(sentence, verb) != "passive":
        return verb
    verb_start, verb_end = verb
    auxiliaries = _AUXILIARIES_BEFORE.search(sentence, 0, verb_start)
    by = _BY_AFTER.match(sentence, verb_end)
    if auxiliaries is None or by is None:
        return verb

    # An argument keeps its own words, as "by the auditor" does, or a name such as "Will".
    start = max([auxiliaries.start(), *(last for _, last in arguments if last <= verb_start)])
    end = min([by.end(), *(first for first, _ in arguments if first >= verb_end)])
    words = sentence[start:end]
    return end - len(words.lstrip()), start + len(words.rstrip())
